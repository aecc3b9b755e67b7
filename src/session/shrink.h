/* The survivors of a failed job make a new one. Each goes to the lowest rank that still answers.
 * That one, the coordinator, waits until every higher rank has either come or stopped answering,
 * tells them who they are, and passes their new peer info on.
 *
 * They go on only as a majority of the ranks that have not ended, so two sides of a split network
 * cannot both. A rank has ended if nothing listens on its control port, or if its process says that
 * the communicator is gone and was not shrunk. In an isolated job, it has ended if a relay says
 * so. */
#ifndef NF_SESSION_SHRINK_H
#define NF_SESSION_SHRINK_H

#include "session/state.h"

/* Takes over a channel whose first message is "survive". */
void nf_shrink_accept(struct nf_session *session, struct nf_channel *channel,
                      const struct nf_message *message);

/* For an event of any channel that the rest of the session does not own. */
void nf_shrink_handle(struct nf_session *session, const struct nf_channel_event *event);

/* Returns NULL without memory. */
const struct nf_shrink_outcome *nf_shrink_begin(struct nf_session *session);
void nf_shrink_exchange(struct nf_session *session, const struct nf_peer_info *info);
void nf_shrink_step(struct nf_session *session);
void nf_shrink_end(struct nf_session *session);

#endif
