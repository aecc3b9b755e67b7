#include "client/request.h"

#include "client/progress.h"

#define CONNECT_PATIENCE (10 * NF_SECOND) /* or NETFOLD_TIMEOUT, if that is less */
#define FIRST_RETRY (2 * NF_MILLISECOND)
#define LAST_RETRY (250 * NF_MILLISECOND)

static bool await_reply(netfold_comm *comm, struct nf_link *link, nf_time patience, json_t **reply,
                        struct nf_error *error)
{
    nf_time deadline = nf_comm_now(comm) + patience;

    while (!(*reply = nf_link_take(link))) {
        if (nf_link_ended(link))
            return nf_fail(error, link->ended.status, "%s: %s", link->name, link->ended.message);
        if (comm->now >= deadline)
            return nf_fail(error, NETFOLD_ERR_PEER, "%s: it does not answer", link->name);
        if (!nf_progress_pause(comm, deadline, error))
            return false;
    }
    return true;
}

json_t *nf_request_on(netfold_comm *comm, struct nf_link *link, struct nf_request request,
                      struct nf_error *error)
{
    json_t *reply = NULL;

    nf_link_send(link, request.message);
    if (!await_reply(comm, link, request.patience, &reply, error))
        return NULL;
    if (nf_message_is(reply, request.answer))
        return reply;
    if (!nf_message_to_error(reply, error))
        (void)nf_fail_message(error);
    nf_error_set(error, error->status, "%s: %s", link->name, error->message);
    json_decref(reply);
    return NULL;
}

static bool rest(netfold_comm *comm, nf_time span, struct nf_error *error)
{
    for (nf_time end = comm->now + span; comm->now < end;) {
        if (!nf_progress_pause(comm, end, error))
            return false;
    }
    return true;
}

json_t *nf_request_at(netfold_comm *comm, struct nf_link *link, const struct nf_endpoint *endpoint,
                      nf_time persistence, struct nf_request request, struct nf_address *address,
                      struct nf_error *error)
{
    nf_time deadline = nf_comm_now(comm) + persistence;
    nf_time patience = nf_min(CONNECT_PATIENCE, comm->settings.timeout);
    nf_time retry = FIRST_RETRY;
    json_t *reply = NULL;

    nf_error_set(error, NETFOLD_ERR_NETWORK, "%s: its name does not resolve", link->name);
    for (unsigned i = 0; i < endpoint->count; i = (i + 1) % endpoint->count) {
        *address = endpoint->addresses[i];
        nf_link_dial(link, comm->hub, *address, &comm->settings.key, patience);
        json_incref(request.message);
        reply = nf_request_on(comm, link, request, error);
        if (reply || error->status != NETFOLD_ERR_NETWORK)
            break;
        if (i + 1 < endpoint->count)
            continue;
        if (comm->now >= deadline || !rest(comm, retry, error))
            break;
        retry = nf_min(2 * retry, LAST_RETRY);
    }
    json_decref(request.message);
    return reply;
}
