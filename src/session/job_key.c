#include "session/job_key.h"

#include <string.h>

_Static_assert(NF_PEER_SECRET_SIZE == NF_FINGERPRINT_SIZE, "peer info holds a fingerprint");

static bool open_sealer(struct nf_session *session, struct nf_error *error)
{
    const uint8_t *key = session->has_job_key ? session->job_key : NULL;
    bool ok = true;

    NF_EACH_SHARD (each, nf_session_lock(session)) {
        uint64_t sender = nf_rank_sender(session->config.rank, each->shard.index);

        ok = ok && nf_sealer_open(&each->sealer, key, sender, error);
    }
    nf_session_unlock(session, false);
    return ok;
}

bool nf_job_key_start(struct nf_session *session, struct nf_error *error)
{
    if (!session->config.is_clear && session->config.rank != NF_LEADER)
        return true;
    session->has_job_key = !session->config.is_clear;
    memcpy(session->job_key, session->config.random_key, sizeof session->job_key);
    return open_sealer(session, error);
}

static struct nf_key_wrap wrap_for(const struct nf_session *session, const struct nf_link *link,
                                   const uint8_t *public_key)
{
    return (struct nf_key_wrap){session->config.key_pair, public_key, link->peer.secret,
                                session->template.token};
}

static bool blame(const struct nf_session *session, const struct nf_link *link,
                  struct nf_error *error)
{
    return nf_fail(error, error->status, "rank %u cannot agree on the job's key with rank %u: %s",
                   session->config.rank, link->rank, error->message);
}

bool nf_job_key_wrap(const struct nf_session *session, const struct nf_link *child,
                     struct nf_job_key *message, struct nf_error *error)
{
    struct nf_key_wrap wrap = wrap_for(session, child, child->public_key);

    memcpy(message->public_key, wrap.own->public_key, sizeof message->public_key);
    return nf_wrap_secret(&wrap, session->job_key, message->wrapped, error) ||
           blame(session, child, error);
}

bool nf_job_key_take(struct nf_session *session, const struct nf_link *parent,
                     const struct nf_job_key *message, struct nf_error *error)
{
    struct nf_key_wrap wrap = wrap_for(session, parent, message->public_key);

    session->has_job_key = nf_unwrap_secret(&wrap, message->wrapped, session->job_key, error);
    return session->has_job_key ? open_sealer(session, error) : blame(session, parent, error);
}

struct nf_sealing nf_job_key_for_lease(struct nf_session *session)
{
    struct nf_sealing sealing = {session->config.is_clear, .lease = session->leases_asked++};

    if (session->has_job_key)
        memcpy(sealing.key, session->job_key, sizeof sealing.key);
    return sealing;
}
