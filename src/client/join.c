#include "client/join.h"

#include "client/lifetime.h"
#include "client/own_address.h"
#include "client/torchrun.h"
#include "client/trace.h"

#include <stdlib.h>
#include <string.h>

/* A communicator that has its peer info, and waits for the others'. */
struct netfold_listener {
    netfold_comm *comm; /* NULL once it has been used. */
    struct nf_peer_info info;
    struct nf_error error; /* Why it cannot start. Its peer info says so too. */
};

static netfold_comm *allocate(struct nf_error *error)
{
    netfold_comm *comm = calloc(1, sizeof *comm);

    if (comm)
        nf_lifetime_prepare(comm);
    else
        (void)nf_fail_memory(error);
    return comm;
}

static bool prepare(netfold_comm *comm, const netfold_options *options, struct nf_error *error)
{
    bool ok = nf_settings_read(&comm->settings, options, error) &&
              ((comm->requests = nf_requests_create()) || nf_fail_memory(error)) &&
              (comm->control = nf_control_create(&comm->settings, &comm->peers, error));

    if (ok)
        nf_lifetime_watch_exit();
    if (ok && comm->settings.trace)
        nf_trace_start(comm->settings.trace, comm->settings.trace_limit);
    return ok;
}

/* Returns the communicator if it has joined, and otherwise frees it. */
static netfold_comm *conclude(netfold_comm *comm, const struct nf_identity *identity, bool joined)
{
    if (!joined) {
        nf_comm_free(comm);
        return NULL;
    }
    struct nf_address own = nf_peer_address(&comm->peers.of[identity->rank], 0, NULL);
    comm->data = nf_control_job(comm->control);
    comm->rank = identity->rank;
    comm->size = identity->size;
    comm->template = nf_session_template(nf_control_session(comm->control));
    comm->address = nf_address_format(&own);
    return comm;
}

/* ---- With the caller's exchange ---- */

/* A rank that cannot start still has peer info, which says why. */
static void open_listener(netfold_listener *listener, bool is_prepared, uint32_t size,
                          const struct nf_exchange *exchange)
{
    const netfold_comm *parent = exchange->parent;
    netfold_comm *comm = listener->comm;

    if (is_prepared) {
        struct nf_route_hints hints = parent
                                          ? *nf_session_hints(nf_control_session(parent->control))
                                          : nf_route_hints_find(&comm->settings);

        if (nf_control_open(comm->control, size, &hints, parent ? parent->control : NULL,
                            exchange->succeeds_parent, &listener->info, &listener->error))
            return;
    }
    listener->info = nf_peer_blank();
    nf_peer_set_failure(&listener->info, &listener->error);
}

/* Takes the reference to the table, which is NULL after an error. */
static netfold_comm *connect_listener(netfold_listener *listener,
                                      const struct nf_identity *identity, struct nf_blob *table,
                                      struct nf_error *error)
{
    netfold_comm *comm = listener->comm;

    listener->comm = NULL;
    if (listener->info.status != NETFOLD_OK)
        *error = listener->error;
    else if (table && (identity->size == 1 || nf_attempt_check(error)))
        return conclude(comm, identity,
                        nf_control_join(comm->control, &listener->info, table, error));
    nf_blob_release(table);
    return conclude(comm, identity, false);
}

/* The others are inside a collective call, which has no timeout of ours. So even a rank that cannot
 * start takes part. */
static netfold_comm *exchange_and_join(netfold_listener *listener, bool is_prepared,
                                       const struct nf_identity *identity,
                                       const struct nf_exchange *exchange, struct nf_blob *table,
                                       struct nf_error *error)
{
    open_listener(listener, is_prepared, identity->size, exchange);
    listener->info.rank = identity->rank;
    listener->info.size = identity->size;
    int failure =
        exchange->function(exchange->context, &listener->info, table->data, sizeof listener->info);
    if (failure) {
        nf_error_set(error, NETFOLD_ERR_PEER, "the exchange function returned %d", failure);
        nf_blob_release(table);
    }
    return connect_listener(listener, identity, failure ? NULL : table, error);
}

/* A single rank without a daemon has nobody to meet. */
static int exchange_with_self(void *context, const void *mine, void *all, size_t size)
{
    (void)context;
    memcpy(all, mine, size);
    return 0;
}

netfold_comm *nf_join(const struct nf_identity *identity, struct nf_exchange exchange,
                      struct nf_error *error)
{
    netfold_listener listener = {allocate(error)};
    netfold_comm *comm = listener.comm;

    if (!comm)
        return NULL;
    bool is_prepared = prepare(comm, exchange.options, &listener.error);
    *error = identity->conflict.status != NETFOLD_OK ? identity->conflict : listener.error;
    if (!exchange.function && identity->size == 1 && !nf_settings_daemon(&comm->settings, 0) &&
        identity->conflict.status == NETFOLD_OK)
        exchange.function = exchange_with_self;
    if (!exchange.function)
        return conclude(comm, identity,
                        is_prepared && nf_control_meet(comm->control, identity, error));
    struct nf_blob *table = nf_blob_create(NULL, (size_t)identity->size * NF_PEER_INFO_SIZE);
    if (!table)
        return conclude(comm, identity, nf_fail_memory(error));
    return exchange_and_join(&listener, is_prepared, identity, &exchange, table, error);
}

/* ---- In two steps ---- */

netfold_listener *nf_join_listen(const netfold_options *options, struct nf_peer_info *info,
                                 struct nf_error *error)
{
    netfold_listener *listener = calloc(1, sizeof *listener);

    if (listener ? !(listener->comm = allocate(error)) : !nf_fail_memory(error)) {
        free(listener);
        return NULL;
    }
    /* It opens as many ports as a job of any size needs. */
    open_listener(listener, prepare(listener->comm, options, &listener->error), NF_RANKS_MAX,
                  &(struct nf_exchange){0});
    *info = listener->info;
    return listener;
}

netfold_comm *nf_join_connect(netfold_listener *listener, const struct nf_identity *identity,
                              const void *const *handles, struct nf_error *error)
{
    if (!listener->comm || nf_lifetime_is_inherited(listener->comm)) {
        nf_error_set(error, NETFOLD_ERR_INVALID, "the listener %s",
                     listener->comm ? "belongs to the process that forked this one"
                                    : "has been used before");
        return NULL;
    }
    struct nf_blob *table = nf_blob_create(NULL, (size_t)identity->size * NF_PEER_INFO_SIZE);
    if (!table)
        (void)nf_fail_memory(error);
    for (uint32_t rank = 0; table && rank < identity->size; rank++) {
        struct nf_peer_info info = nf_peer_from_handle(handles[rank], rank, identity->size);

        memcpy(table->data + rank * sizeof info, &info, sizeof info);
    }
    listener->info.rank = identity->rank;
    listener->info.size = identity->size;
    return connect_listener(listener, identity, table, error);
}

void nf_join_close(netfold_listener *listener)
{
    if (listener && listener->comm && !nf_lifetime_is_inherited(listener->comm))
        nf_comm_free(listener->comm);
    free(listener);
}
