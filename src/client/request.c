#include "client/request.h"

#include "channel/call.h"
#include "client/progress.h"

#define PATIENCE_A_RANK (10 * NF_MILLISECOND) /* a meeting point shakes one hand at a time */
#define FIRST_RETRY (2 * NF_MILLISECOND)
#define LAST_RETRY (250 * NF_MILLISECOND)

static bool is_open(const struct nf_link *link, struct nf_error *error)
{
    return !nf_link_ended(link) ||
           nf_fail(error, link->ended.status, "%s: %s", link->name, link->ended.message);
}

static bool dial(netfold_comm *comm, struct nf_link *link, struct nf_address address,
                 struct nf_error *error)
{
    nf_link_dial(link, comm->hub, address, &comm->settings.key,
                 nf_patience(comm->settings.timeout) + comm->size * PATIENCE_A_RANK);
    while (is_open(link, error)) {
        if (nf_channel_ready(link->channel))
            return true;
        if (!nf_progress_pause(comm, NF_NEVER, error))
            break;
    }
    return false;
}

static bool rest(netfold_comm *comm, nf_time span, struct nf_error *error)
{
    for (nf_time end = comm->now + span; comm->now < end;) {
        if (!nf_progress_pause(comm, end, error))
            return false;
    }
    return true;
}

bool nf_reach(netfold_comm *comm, struct nf_link *link, const struct nf_endpoint *endpoint,
              nf_time persistence, struct nf_address *address, struct nf_error *error)
{
    nf_time deadline = nf_comm_now(comm) + persistence;

    if (endpoint->count == 0)
        return nf_fail(error, NETFOLD_ERR_NETWORK, "%s: its name does not resolve", link->name);
    for (nf_time retry = FIRST_RETRY;; retry = nf_min(2 * retry, LAST_RETRY)) {
        for (unsigned i = 0; i < endpoint->count; i++) {
            if (dial(comm, link, endpoint->addresses[i], error)) {
                *address = endpoint->addresses[i];
                return true;
            }
            if (error->status != NETFOLD_ERR_NETWORK)
                return false;
        }
        if (comm->now >= deadline || !rest(comm, retry, error))
            return false;
    }
}

json_t *nf_request(netfold_comm *comm, struct nf_link *link, json_t *message, const char *answer,
                   nf_time patience, struct nf_error *error)
{
    nf_time deadline = nf_comm_now(comm) + patience;
    json_t *reply = NULL;

    nf_link_send(link, message);
    while (!(reply = nf_link_take(link)) && !nf_link_ended(link) && comm->now < deadline) {
        if (!nf_progress_pause(comm, deadline, error))
            return NULL;
    }
    return nf_call_conclude(link, reply, answer, error);
}
