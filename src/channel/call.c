#include "channel/call.h"

#include "base/clock.h"

#include <poll.h>

/* Waits for an event or the deadline, by nf_now(), and handles it. */
static void turn(struct nf_hub *hub, nf_time deadline)
{
    poll(&(struct pollfd){nf_hub_fd(hub), POLLIN}, 1,
         nf_poll_timeout(nf_min(deadline, nf_hub_deadline(hub))));
    nf_hub_run(hub);
}

bool nf_call_dial(struct nf_hub *hub, struct nf_link *link, const struct nf_endpoint *endpoint,
                  const struct nf_key *key, nf_time patience, struct nf_error *error)
{
    nf_error_set(&link->ended, NETFOLD_ERR_NETWORK, "its name does not resolve");
    for (unsigned i = 0; i < endpoint->count && link->ended.status == NETFOLD_ERR_NETWORK; i++) {
        nf_link_dial(link, hub, endpoint->addresses[i], key, patience);
        while (!nf_link_ready(link) && !nf_link_ended(link))
            turn(hub, NF_NEVER);
    }
    return nf_link_ready(link) ||
           nf_fail(error, link->ended.status, "%s: %s", link->name, link->ended.message);
}

json_t *nf_call(struct nf_hub *hub, struct nf_link *link, json_t *message, const char *answer,
                nf_time patience, struct nf_error *error)
{
    nf_time deadline = nf_now() + patience;
    json_t *reply = NULL;

    nf_link_send(link, message);
    while (!(reply = nf_link_take(link)) && !nf_link_ended(link) && nf_now() < deadline)
        turn(hub, deadline);
    return nf_call_conclude(link, reply, answer, error);
}

json_t *nf_call_conclude(const struct nf_link *link, json_t *reply, const char *answer,
                         struct nf_error *error)
{
    if (nf_message_is(reply, answer))
        return reply;
    if (!reply && nf_link_ended(link))
        *error = link->ended;
    else if (!reply)
        nf_error_set(error, NETFOLD_ERR_PEER, "it does not answer");
    else if (!nf_message_to_error(reply, error))
        (void)nf_fail_message(error);
    nf_error_set(error, error->status, "%s: %s", link->name, error->message);
    json_decref(reply);
    return NULL;
}
