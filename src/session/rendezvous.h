/* A rank's side of the rendezvous. It registers with every server up to the first that answers, and
 * keeps trying the earlier ones. So all ranks end up at one server, whichever restart or freeze. */
#ifndef NF_SESSION_RENDEZVOUS_H
#define NF_SESSION_RENDEZVOUS_H

#include "session/state.h"

/* False without memory. */
bool nf_rendezvous_start(struct nf_session *session);

/* Returns whether the channel is one of the rendezvous'. */
bool nf_rendezvous_handle(struct nf_session *session, const struct nf_channel_event *event);
void nf_rendezvous_step(struct nf_session *session);

/* Withdraws from the servers that have not answered. It does nothing a second time. */
void nf_rendezvous_end(struct nf_session *session);

#endif
