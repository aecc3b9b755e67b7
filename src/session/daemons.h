/* What the leader does about any daemon that goes away or comes back. */
#ifndef NF_SESSION_DAEMONS_H
#define NF_SESSION_DAEMONS_H

#include "session/reconnect.h"
#include "session/state.h"

/* Makes the channel to a daemon. `kind` is "aggregator" or "controller". */
struct nf_reconnect nf_daemon_channel(const struct nf_session *session, const char *kind,
                                      const struct nf_endpoint *endpoint);

/* Sets `refusal` if the job may not start without the daemon. Otherwise it warns the user, once in
 * the process, and adds the `remark`. */
void nf_daemon_note_loss(struct nf_session *session, const char *name, const struct nf_error *why,
                         const char *remark, struct nf_error *refusal);

/* Tells the user, if the daemon had been missing. */
void nf_daemon_note_return(struct nf_session *session, const char *name);

/* Whether the first plan still waits for a daemon that was first dialled at `since`, and has not
 * answered. One that has completed its handshake gets `timeout`. If the wait is over, the user is
 * warned. */
bool nf_daemon_is_awaited(struct nf_session *session, const struct nf_reconnect *daemon,
                          nf_time since, nf_time timeout);

#endif
