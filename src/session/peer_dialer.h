/* Channels to other ranks, by whichever way leads there. The links and the shrinking dial through
 * this, and so need not know of relays.
 *
 * Behind NAT, a rank's address may lead nowhere, to a stranger, or to the caller itself. So until
 * the job knows that its ranks reach each other, a refusal or a wrong key proves nothing. A dial is
 * then a call, which tries the address and soon the relays too, and stands for the channel that
 * wins. The direct way is preferred. In an isolated job, a call tries only the relays. */
#ifndef NF_SESSION_PEER_DIALER_H
#define NF_SESSION_PEER_DIALER_H

#include "session/state.h"

/* Sets up the session's `peer_dialer`, whose dials must name their `peer`. */
void nf_peer_dialer_init(struct nf_session *session);

/* A rank has been due to dial this one since then. If it is late, it may be unable to, so this
 * rank registers with the relays. */
void nf_peer_dialer_expect(struct nf_session *session, const struct nf_peer_info *peer,
                           nf_time since);

/* Makes an event of a call's channel into one of the call. Returns false if it has used it up. */
bool nf_peer_dialer_translate(struct nf_session *session, struct nf_channel_event *event);

/* Works on the calls. Returns true with the event of one that has ended, and is then called
 * again. */
bool nf_peer_dialer_step(struct nf_session *session, struct nf_channel_event *event);

#endif
