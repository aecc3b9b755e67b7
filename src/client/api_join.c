/* The public functions that join a job. */
#include "client/api.h"
#include "client/lifetime.h"
#include "client/torchrun.h"

#include <openssl/crypto.h>

/* Hands out the outcome of joining. */
static netfold_status conclude(netfold_comm *joined, const struct nf_error *error,
                               netfold_comm **comm)
{
    /* OpenSSL would otherwise free this thread's state as the thread ends, under a global lock. A
     * child that was forked in that moment would wait for the lock when it exits. */
    OPENSSL_thread_stop();
    *comm = joined;
    if (!joined)
        return nf_api_fail(error);
    nf_lifetime_begin(joined);
    return NETFOLD_OK;
}

netfold_status nf_api_create(const struct nf_identity *identity, struct nf_exchange exchange,
                             netfold_comm **comm)
{
    struct nf_error error;

    return conclude(nf_join(identity, exchange, &error), &error, comm);
}

netfold_status netfold_attempt_check(void)
{
    struct nf_error error;

    return nf_attempt_check(&error) ? NETFOLD_OK : nf_api_fail(&error);
}

static bool take_identity(struct nf_identity *identity, int rank, int size, struct nf_error *error)
{
    *identity = (struct nf_identity){.rank = (uint32_t)rank, .size = (uint32_t)size};
    return (size >= 1 && size <= NF_RANKS_MAX && rank >= 0 && rank < size) ||
           nf_fail(error, NETFOLD_ERR_INVALID,
                   "there is no rank %d in a job of size %d; sizes go from 1 to %d", rank, size,
                   NF_RANKS_MAX);
}

netfold_status netfold_comm_create_from(const netfold_options *options, int rank, int size,
                                        netfold_exchange_fn exchange, void *context,
                                        netfold_comm **comm)
{
    struct nf_identity identity;
    struct nf_error error;

    if (!comm)
        return nf_api_refuse_null("the place for the communicator");
    *comm = NULL;
    netfold_environment_check(exchange ? rank : 0);
    if (!(exchange ? take_identity(&identity, rank, size, &error)
                   : nf_identity_read(&identity, &error)))
        return nf_api_fail(&error);
    /* A process from before a restart stays away, since even its failure would end the new job. */
    if (identity.size > 1 && !nf_attempt_check(&error))
        return nf_api_fail(&error);
    return nf_api_create(&identity, (struct nf_exchange){exchange, context, .options = options},
                         comm);
}

netfold_status netfold_comm_create(netfold_comm **comm)
{
    return netfold_comm_create_from(NULL, 0, 0, NULL, NULL, comm);
}

netfold_status netfold_comm_create_with(int rank, int size, netfold_exchange_fn exchange,
                                        void *context, netfold_comm **comm)
{
    if (comm && !exchange) {
        *comm = NULL;
        return nf_api_refuse_null("the exchange function");
    }
    return netfold_comm_create_from(NULL, rank, size, exchange, context, comm);
}

/* ---- In two steps ---- */

netfold_status netfold_listen(const netfold_options *options, void *handle,
                              netfold_listener **listener)
{
    struct nf_peer_info info;
    struct nf_error error;

    if (listener)
        *listener = NULL;
    if (!handle || !listener)
        return nf_api_refuse_null("the place for the handle or the listener");
    *listener = nf_join_listen(options, &info, &error);
    OPENSSL_thread_stop();
    if (!*listener)
        return nf_api_fail(&error);
    nf_peer_to_handle(&info, handle);
    return NETFOLD_OK;
}

netfold_status netfold_comm_connect(netfold_listener *listener, int rank, int size,
                                    const void *const *handles, netfold_comm **comm)
{
    struct nf_identity identity;
    struct nf_error error;

    if (!comm)
        return nf_api_refuse_null("the place for the communicator");
    *comm = NULL;
    if (!listener || !handles)
        return nf_api_refuse_null(listener ? "the list of handles" : "the listener");
    netfold_environment_check(rank);
    if (!take_identity(&identity, rank, size, &error))
        return nf_api_fail(&error);
    for (int i = 0; i < size; i++) {
        if (!handles[i])
            return nf_api_refuse_null("a rank's handle");
    }
    return conclude(nf_join_connect(listener, &identity, handles, &error), &error, comm);
}

void netfold_listener_close(netfold_listener *listener)
{
    nf_join_close(listener);
}
