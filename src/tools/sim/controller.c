#include "tools/sim/controller.h"

#include "tools/sim/server.h"

#include <stdio.h>

struct controller {
    struct nf_sim_host host;
    struct nf_sim_owner owner;
    struct nf_sim_server server;
    struct nf_channel *leader; /* Or NULL. */
    uint64_t aggregators;
    uint32_t assignments;
    struct nf_clear clear; /* The latest. */
};

static struct controller *controller_of(struct nf_sim_host *host)
{
    return NF_CONTAINER(host, struct controller, host);
}

static void tell(struct controller *controller, const struct nf_message *message)
{
    if (controller->leader)
        controller->owner.io.send(&controller->owner.io, controller->leader, message);
}

/* The reason differs each time, so that even the same aggregators mean a new plan. */
static void send_assignment(struct controller *controller)
{
    const struct nf_sim_world *world = controller->host.world;
    struct nf_assigned_aggregator aggregators[64];
    struct nf_message message = {NF_MSG_ASSIGN, .assign = {aggregators}};

    for (uint32_t i = 0; i < nf_min(world->scenario->aggregators, NF_LENGTH(aggregators)); i++) {
        if (controller->aggregators >> i & 1)
            aggregators[message.assign.aggregators_count++].address =
                world->daemons[i].addresses[0];
    }
    snprintf(message.assign.why, sizeof message.assign.why, "assignment %u",
             controller->assignments);
    tell(controller, &message);
}

static void send_clear(struct controller *controller, bool hold)
{
    controller->clear = (struct nf_clear){controller->clear.number + 1, hold};
    tell(controller, NF_MESSAGE(CLEAR, .clear = controller->clear));
}

static void handle(struct nf_sim_owner *owner, const struct nf_channel_event *event)
{
    struct controller *controller = controller_of(owner->host);
    const struct nf_message *message = event->message;

    if (event->kind == NF_CHANNEL_CLOSED)
        controller->leader = NULL;
    else if (message->type == NF_MSG_HEARTBEAT)
        tell(controller, message);
    else if (message->type == NF_MSG_RANKS)
        send_assignment(controller);
    else if (message->type == NF_MSG_CLOSE)
        nf_io_close(&owner->io, &controller->leader, false);
    else if (!nf_message_is_periodic(message))
        NF_SIM_FAIL(owner->host->world, "the controller got '%s'", nf_message_name(message));
    else if (message->type == NF_MSG_REPORT && controller->clear.hold &&
             message->report.cleared == controller->clear.number)
        send_clear(controller, false);
}

/* ---- The process ---- */

static void start(struct nf_sim_host *host)
{
    controller_of(host)->aggregators = UINT64_MAX;
}

static void stop(struct nf_sim_host *host)
{
    struct controller *controller = controller_of(host);

    nf_io_close(&controller->owner.io, &controller->leader, false);
    nf_sim_server_clear(&controller->server, NULL);
}

static bool listens(struct nf_sim_host *host, uint16_t port)
{
    return port == host->address.port;
}

static bool accept_channel(struct nf_sim_host *host, struct nf_channel *channel, uint16_t port,
                           const struct nf_message *message)
{
    struct controller *controller = controller_of(host);

    (void)port;
    if (message->type == NF_MSG_ADMIT) {
        nf_io_close(&controller->owner.io, &controller->leader, false);
        nf_sim_channel_adopt(channel, &controller->owner);
        controller->leader = channel;
    } else {
        nf_sim_server_accept(&controller->server, channel, message);
    }
    return true;
}

static nf_time step_control(struct nf_sim_host *host)
{
    return nf_sim_server_step(&controller_of(host)->server);
}

static enum nf_verdict receive(struct nf_sim_host *host, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    (void)host;
    (void)packet;
    (void)from;
    return NF_UNKNOWN_JOB;
}

void nf_sim_controller_create(struct nf_sim_world *world, uint32_t number, nf_time starts_at)
{
    static const struct nf_sim_host_kind kind = {
        start, stop, listens, accept_channel, step_control, receive, nf_sim_host_flush};
    struct controller *controller = NF_NEW(&world->arena, struct controller, 1);

    nf_sim_host_init(&controller->host, &kind, world, number, starts_at);
    nf_sim_owner_init(&controller->owner, &controller->host, handle);
    nf_sim_server_init(&controller->server, &controller->host);
}

/* ---- What the scenario has it do ---- */

void nf_sim_controller_assign(struct nf_sim_host *host, uint64_t aggregators)
{
    struct controller *controller = controller_of(host);

    controller->aggregators = aggregators;
    controller->assignments++;
    send_assignment(controller);
}

void nf_sim_controller_set_weight(struct nf_sim_host *host, uint32_t weight)
{
    tell(controller_of(host), NF_MESSAGE(WEIGHT, .weight = {weight}));
}

void nf_sim_controller_hold(struct nf_sim_host *host)
{
    send_clear(controller_of(host), true);
}
