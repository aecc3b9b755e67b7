#include "base/clock.h"
#include "client/control_private.h"

#include <string.h>

/* ---- Failing and leaving ---- */

void nf_control_abort(struct nf_control *control, const struct nf_error *error)
{
    pthread_mutex_lock(&nf_runtime_lock);
    if (!nf_runtime_has_halted(control->member.runtime)) {
        nf_session_abort(control->session, error, nf_now());
        nf_runtime_step(&control->member);
    }
    pthread_mutex_unlock(&nf_runtime_lock);
}

void nf_control_leave(struct nf_control *control)
{
    pthread_mutex_lock(&nf_runtime_lock);
    nf_session_leave(control->session, nf_now());
    nf_runtime_step(&control->member);
    pthread_mutex_unlock(&nf_runtime_lock);
}

void nf_control_await_end(struct nf_control *control)
{
    struct nf_error error;

    pthread_mutex_lock(&nf_runtime_lock);
    while (nf_session_state(control->session) != NF_SESSION_ENDED) {
        if (!nf_runtime_wait(&control->member, NF_NEVER))
            break;
    }
    pthread_mutex_unlock(&nf_runtime_lock);
    nf_error_set(&error, NETFOLD_ERR_PEER, "rank %u has left the job", control->own.rank);
    nf_control_abort(control, &error);
}

/* ---- Shrinking ---- */

/* With the lock. */
static bool await_shrinking(struct nf_control *control, struct nf_error *error)
{
    nf_runtime_step(&control->member);
    while (control->shrink->state == NF_SHRINK_WORKING) {
        if (!nf_control_wait(control, NF_NEVER, error))
            return false;
    }
    *error = control->shrink->error;
    return control->shrink->state != NF_SHRINK_FAILED;
}

bool nf_control_find_survivors(struct nf_control *control, struct nf_identity *identity,
                               struct nf_error *error)
{
    bool ok = false;

    pthread_mutex_lock(&nf_runtime_lock);
    if (control->has_shrunk || nf_runtime_has_halted(control->member.runtime)) {
        nf_error_set(error, NETFOLD_ERR_INVALID, "the communicator has been %s already",
                     control->has_shrunk ? "shrunk" : "left");
    } else {
        control->shrink = nf_session_shrink(control->session, nf_now());
        ok = await_shrinking(control, error);
        *identity = (struct nf_identity){control->shrink->rank, control->shrink->size};
    }
    pthread_mutex_unlock(&nf_runtime_lock);
    return ok;
}

bool nf_control_exchange_with_survivors(struct nf_control *control, const struct nf_peer_info *own,
                                        void *table, struct nf_error *error)
{
    pthread_mutex_lock(&nf_runtime_lock);
    nf_session_shrink_exchange(control->session, own, nf_now());
    bool ok = await_shrinking(control, error);
    if (ok)
        memcpy(table, control->shrink->table->data, control->shrink->table->size);
    pthread_mutex_unlock(&nf_runtime_lock);
    return ok;
}

void nf_control_end_shrinking(struct nf_control *control, bool succeeded)
{
    pthread_mutex_lock(&nf_runtime_lock);
    control->has_shrunk |= succeeded;
    if (control->shrink) {
        control->shrink = NULL;
        nf_session_shrink_end(control->session);
        nf_runtime_step(&control->member);
    }
    pthread_mutex_unlock(&nf_runtime_lock);
}
