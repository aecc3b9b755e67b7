/* Rank 0 decides when the job takes a new plan or leaves an aggregator, and announces the steps. */
#ifndef NF_SESSION_LEADER_H
#define NF_SESSION_LEADER_H

#include "session/state.h"

/* Once the session has its peers. It dials the daemons while the ranks are still connecting. False
 * without memory. */
bool nf_leader_start(struct nf_session *session);

/* Ends the leases, and the registration with the controller. It does nothing a second time. */
void nf_leader_stop(struct nf_session *session);

/* Returns whether the channel is one to a daemon. */
bool nf_leader_handle(struct nf_session *session, const struct nf_channel_event *event);

/* Keeps the channels to the daemons, and makes at most one decision. Returns whether it has. */
bool nf_leader_advance(struct nf_session *session);

/* Sends the latest diagnosis to the daemons that lack it. */
void nf_leader_tell_daemons(struct nf_session *session);

#endif
