#include "channel/rpc.h"

#include "base/clock.h"

#include <poll.h>
#include <stdio.h>

static void handle(struct nf_handler *handler, const struct nf_channel_event *event)
{
    struct nf_rpc *rpc = NF_CONTAINER(handler, struct nf_rpc, handler);
    enum nf_reconnect_outcome outcome = nf_reconnect_handle(&rpc->server, event, nf_now());

    rpc->lost |= outcome == NF_RECONNECT_LOST;
    if (outcome == NF_RECONNECT_MESSAGE && !rpc->reply) {
        rpc->reply = nf_message_copy(event->message);
        rpc->lost |= !rpc->reply && !nf_fail_memory(&rpc->server.why);
    }
}

/* Returns whether the daemon is still there. */
static bool turn(struct nf_rpc *rpc, nf_time deadline)
{
    struct nf_loop *loop = rpc->dialer.loop;

    rpc->lost = rpc->lost || nf_reconnect_step(&rpc->server, nf_now()) == NF_RECONNECT_LOST;
    if (rpc->lost)
        return false;
    deadline = nf_min(nf_min(deadline, nf_reconnect_deadline(&rpc->server)), nf_loop_flush(loop));
    poll(&(struct pollfd){nf_loop_fd(loop), POLLIN}, 1, nf_poll_timeout(deadline));
    nf_loop_run(loop);
    return !rpc->lost;
}

static bool fail_with(const struct nf_rpc *rpc, struct nf_error why, struct nf_error *error)
{
    return nf_fail(error, why.status, "%s: %s", rpc->server.name, why.message);
}

bool nf_rpc_open(struct nf_rpc *rpc, const char *kind, const struct nf_endpoint *endpoint,
                 const struct nf_key *key, struct nf_ports ports, nf_time timeout,
                 struct nf_error *error)
{
    *rpc = (struct nf_rpc){
        .handler = {handle},
        .dialer = nf_dialer_make(nf_loop_create(error), key, ports, &rpc->handler),
        .server = {&rpc->dialer.io, *endpoint, timeout},
    };
    snprintf(rpc->server.name, sizeof rpc->server.name, "%s %s", kind, endpoint->name);
    if (!rpc->dialer.loop)
        return false;
    while (!rpc->server.ready && turn(rpc, NF_NEVER))
        continue;
    return rpc->server.ready || fail_with(rpc, rpc->server.why, error);
}

const struct nf_message *nf_rpc_call(struct nf_rpc *rpc, const struct nf_message *request,
                                     enum nf_message_type answer, struct nf_error *error)
{
    nf_time deadline = nf_now() + rpc->server.timeout;

    nf_message_free(rpc->reply);
    rpc->reply = NULL;
    nf_reconnect_send(&rpc->server, request);
    while (!rpc->reply && nf_now() < deadline && turn(rpc, deadline))
        continue;
    if (rpc->reply && rpc->reply->type == answer)
        return rpc->reply;
    if (rpc->reply)
        fail_with(rpc, nf_message_unexpected(rpc->reply), error);
    else
        fail_with(rpc, rpc->lost ? rpc->server.why : NF_NO_ANSWER, error);
    return NULL;
}

void nf_rpc_close(struct nf_rpc *rpc)
{
    nf_message_free(rpc->reply);
    nf_loop_destroy(rpc->dialer.loop);
}
