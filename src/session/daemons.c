#include "session/daemons.h"

#include <stdio.h>

/* A daemon that has not completed its handshake by then may be frozen. The job takes it in later,
 * if it answers. */
#define HANDSHAKE_TIMEOUT (3 * NF_SECOND)

struct nf_reconnect nf_daemon_channel(const struct nf_session *session, const char *kind,
                                      const struct nf_endpoint *endpoint)
{
    struct nf_reconnect channel = {session->driver->io, *endpoint, nf_session_timeout(session)};

    snprintf(channel.name, sizeof channel.name, "%s %s", kind, endpoint->name);
    return channel;
}

static void warn(struct nf_session *session, const char *name, const struct nf_error *why,
                 const char *remark)
{
    struct nf_unreachable_cache *cache = &session->config.notes->unreachable;
    char line[1024];

    if (why->status != NETFOLD_ERR_SYSTEM)
        nf_unreachable_add(cache, name, nf_session_real_now(session));
    if (!nf_unreachable_report(cache, name))
        return;
    snprintf(line, sizeof line, "warning: running without %s: %s%s", name, why->message, remark);
    session->driver->log(session->driver, line);
}

/* A job goes on without a daemon that is away, full, or of another version. A wrong key is a
 * mistake that the user must see. */
void nf_daemon_note_loss(struct nf_session *session, const char *name, const struct nf_error *why,
                         const char *remark, struct nf_error *refusal)
{
    bool is_dispensable = nf_error_is_transient(why) || why->status == NETFOLD_ERR_SYSTEM ||
                          why->status == NETFOLD_ERR_VERSION;

    if (session->started || (is_dispensable && !session->config.require))
        warn(session, name, why, remark);
    else if (refusal->status == NETFOLD_OK)
        nf_error_set(refusal, why->status, "%s: %s", name, why->message);
}

void nf_daemon_note_return(struct nf_session *session, const char *name)
{
    char line[NF_DAEMON_NAME_SIZE + 16];

    if (!nf_unreachable_remove(&session->config.notes->unreachable, name))
        return;
    snprintf(line, sizeof line, "%s is back", name);
    session->driver->log(session->driver, line);
}

bool nf_daemon_is_awaited(struct nf_session *session, const struct nf_reconnect *daemon,
                          nf_time since, nf_time timeout)
{
    const struct nf_session_config *config = &session->config;

    if (config->require)
        return !nf_session_is_past(session, since + nf_max(timeout, 2 * daemon->timeout));
    if (!nf_unreachable_has(&config->notes->unreachable, daemon->name,
                            nf_session_real_now(session)) &&
        !nf_session_is_past(session, since + (daemon->ready ? timeout : HANDSHAKE_TIMEOUT)))
        return true;
    if (!daemon->ready)
        warn(session, daemon->name, &NF_NO_ANSWER, "");
    return false;
}
