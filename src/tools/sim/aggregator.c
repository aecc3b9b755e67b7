#include "tools/sim/aggregator.h"

#include "proto/bundle.h"
#include "tools/sim/operators.h"
#include "tools/sim/server.h"
#include "tools/sim/site.h"

#include <stdlib.h>

#define ORPHAN_KEPT (2 * NF_SECOND)

/* A lane's way to its parent. */
struct path {
    struct nf_route route;
    uint16_t epoch;
    struct nf_echoes echoes;
    struct nf_path_test test;
};

struct lease {
    struct lease *next;
    struct nf_channel *channel; /* NULL once the leader has vanished. */
    nf_time ends_at;
    uint64_t token;
    struct path paths[NF_LANES_MAX];
    struct nf_node *nodes[NF_LANES_MAX];
    struct aggregator *aggregator;
    struct nf_sealer sealer;
};

struct aggregator {
    struct nf_sim_host host;
    struct nf_sim_owner owner;
    struct nf_sim_server server;
    struct lease *leases;
    struct nf_reassembly *reassembly; /* NULL while it is down. */
    nf_time drains_until;
    bool refuses_nodes;
};

static struct aggregator *aggregator_of(const struct nf_sim_host *host)
{
    return NF_CONTAINER(host, struct aggregator, host);
}

static void reply(struct aggregator *aggregator, const struct lease *lease,
                  const struct nf_message *message)
{
    if (lease->channel)
        aggregator->owner.io.send(&aggregator->owner.io, lease->channel, message);
}

static struct lease *find_lease(const struct aggregator *aggregator, uint64_t token)
{
    struct lease *lease = aggregator->leases;

    while (lease && lease->token != token)
        lease = lease->next;
    return lease;
}

static void remove_nodes(struct lease *lease)
{
    for (uint32_t lane = 0; lane < NF_LANES_MAX; lane++) {
        nf_node_destroy(lease->nodes[lane]);
        lease->nodes[lane] = NULL;
    }
}

static void end_lease(struct aggregator *aggregator, struct lease *lease)
{
    struct lease **link = &aggregator->leases;

    while (*link != lease)
        link = &(*link)->next;
    *link = lease->next;
    nf_io_close(&aggregator->owner.io, &lease->channel, false);
    remove_nodes(lease);
    nf_sealer_free(&lease->sealer);
    free(lease);
}

static void refuse(struct aggregator *aggregator, struct lease *lease, const char *why)
{
    struct nf_message refusal = {NF_MSG_REFUSAL};

    nf_error_set(&refusal.refusal.error, NETFOLD_ERR_SYSTEM, "%s", why);
    reply(aggregator, lease, &refusal);
    end_lease(aggregator, lease);
}

/* ---- Requests ---- */

/* Returns the aggregator's --job-memory, or 0 if it has the default. */
static uint64_t memory_of(const struct nf_sim_host *host)
{
    const struct nf_scenario *scenario = host->world->scenario;

    if (scenario->site)
        return nf_sim_site_memory(scenario->site, host->number);
    return scenario->window == 0 ? 0 : INT32_MAX;
}

/* A leader that comes again has lost its last channel, though this side may not know yet. */
static void open_lease(struct aggregator *aggregator, struct nf_channel *channel,
                       const struct nf_open *request)
{
    struct lease *earlier = find_lease(aggregator, request->token);
    struct lease *lease = nf_need(calloc(1, sizeof *lease));
    struct nf_opened offer = {1, memory_of(&aggregator->host), UINT32_MAX,
                              request->operators_count > 0 ? NF_SIM_LACKING : 0};
    struct nf_error error;

    if (offer.memory == 0) {
        offer.memory = NF_JOB_MEMORY_DEFAULT;
        offer.loan = NF_LOAN_MAX;
    }
    if (earlier)
        end_lease(aggregator, earlier);
    *lease = (struct lease){aggregator->leases, channel, NF_NEVER, request->token,
                            .aggregator = aggregator};
    aggregator->leases = lease;
    nf_sealer_init(&lease->sealer, &aggregator->host.sink);
    if (!nf_sealing_open(&request->sealing, &lease->sealer, 0, &error))
        refuse(aggregator, lease, error.message);
    else if (aggregator->host.world->now < aggregator->drains_until)
        refuse(aggregator, lease, "it is draining");
    else
        reply(aggregator, lease, NF_MESSAGE(OPENED, .opened = offer));
}

static void validate(struct aggregator *aggregator, struct lease *lease,
                     const struct nf_validate *request)
{
    static const char zeros[NF_BLOCK_MAX];
    struct nf_sink *sink = &lease->sealer.sink;
    struct nf_path_result results[NF_LANES_MAX];

    for (uint32_t i = 0; i < request->paths_count; i++) {
        const struct nf_path_probe *probe = &request->paths[i];
        struct path *path = &lease->paths[probe->lane];
        struct nf_header hello = {lease->token, .epoch = (uint16_t)request->epoch,
                                  .lane = (uint8_t)probe->lane, .version = NF_PROTOCOL_VERSION,
                                  .kind = NF_HELLO};

        if (path->epoch != hello.epoch)
            *path = (struct path){{probe->parent}, hello.epoch};
        results[i] = (struct nf_path_result){path->echoes.block, path->echoes.count,
                                             path->test.tested, path->test.faults};
        for (uint32_t j = 0; j < probe->sizes_count; j++)
            sink->send(sink, &(struct nf_send){&path->route, &hello, zeros, probe->sizes[j], 1});
        nf_path_test_send(&path->test, sink,
                          (struct nf_send){&path->route, &hello, zeros, path->echoes.block});
    }
    nf_sim_host_flush(&aggregator->host);
    reply(aggregator, lease, NF_MESSAGE(VALIDATED, .validated = {results, request->paths_count}));
}

static void add_node(struct nf_sim_host *host, struct lease *lease,
                     const struct nf_install *request, const struct nf_node_spec *node)
{
    const struct path *path = &lease->paths[node->lane];
    struct nf_node_config config = {
        .token = lease->token,
        .epoch = (uint16_t)request->epoch,
        .lane = (uint8_t)node->lane,
        .flow = (uint8_t)node->flow,
        .participant = request->participant,
        .children = node->children,
        .window = node->window,
        .block = request->block,
        .pool = (uint32_t)nf_min(node->pool, NF_POOL_MAX),
        .first_sequence = request->first_sequence + node->skipped,
        .datagram_max = request->datagram_max,
        .root = node->root,
        .child = (uint16_t)node->place,
        .pins = !host->world->scenario->encrypts,
        .parent = {path->route.remote, .participant = (uint16_t)node->parent},
        .catalog = host->world->scenario->plugins ? &nf_sim_aggregators_catalog : NULL,
    };

    if (!node->root && (path->epoch != config.epoch || path->echoes.count == 0))
        NF_SIM_FAIL(host->world, "host %u is given a parent that it has not validated",
                    host->number);
    lease->nodes[node->lane] =
        nf_need(nf_node_create(&config, &lease->sealer.sink, &host->counters));
}

static void install(struct aggregator *aggregator, struct lease *lease,
                    const struct nf_install *request)
{
    if (aggregator->refuses_nodes && nf_sim_host_may_be_absent(&aggregator->host, 0)) {
        aggregator->refuses_nodes = false;
        refuse(aggregator, lease, "it has no memory for the nodes");
        return;
    }
    remove_nodes(lease);
    nf_sealer_begin_plan(&lease->sealer, request->participant);
    lease->sealer.path_faults = request->path_faults;
    for (uint32_t i = 0; i < request->nodes_count; i++)
        add_node(&aggregator->host, lease, request, &request->nodes[i]);
    reply(aggregator, lease, NF_MESSAGE(GRANT, .grant = {UINT32_MAX}));
}

static void handle(struct nf_sim_owner *owner, const struct nf_channel_event *event)
{
    struct aggregator *aggregator = aggregator_of(owner->host);
    const struct nf_message *message = event->message;
    struct lease *lease = aggregator->leases;

    while (lease->channel != event->channel)
        lease = lease->next;
    if (event->kind == NF_CHANNEL_CLOSED) {
        lease->channel = NULL;
        lease->ends_at = owner->host->world->now + ORPHAN_KEPT;
    } else if (message->type == NF_MSG_HEARTBEAT) {
        reply(aggregator, lease, message);
    } else if (message->type == NF_MSG_VALIDATE) {
        validate(aggregator, lease, &message->validate);
    } else if (message->type == NF_MSG_INSTALL) {
        install(aggregator, lease, &message->install);
    } else if (message->type == NF_MSG_CLOSE || message->type == NF_MSG_REFUSAL) {
        end_lease(aggregator, lease);
    } else if (message->type != NF_MSG_DIAGNOSIS) {
        NF_SIM_FAIL(owner->host->world, "an aggregator got '%s'", nf_message_name(message));
    }
}

/* ---- The process ---- */

static void start(struct nf_sim_host *host)
{
    aggregator_of(host)->drains_until = 0;
    aggregator_of(host)->reassembly = nf_need(nf_reassembly_create(host->world->scenario->block));
}

static void stop(struct nf_sim_host *host)
{
    struct aggregator *aggregator = aggregator_of(host);

    while (aggregator->leases)
        end_lease(aggregator, aggregator->leases);
    nf_sim_server_clear(&aggregator->server, NULL);
    free(aggregator->reassembly);
    aggregator->reassembly = NULL;
}

static bool listens(struct nf_sim_host *host, uint16_t port)
{
    return port == host->address.port;
}

static bool accept_channel(struct nf_sim_host *host, struct nf_channel *channel, uint16_t port,
                           const struct nf_message *message)
{
    struct aggregator *aggregator = aggregator_of(host);

    (void)port;
    if (message->type == NF_MSG_OPEN) {
        nf_sim_channel_adopt(channel, &aggregator->owner);
        open_lease(aggregator, channel, &message->open);
    } else {
        nf_sim_server_accept(&aggregator->server, channel, message);
    }
    return true;
}

static nf_time step_control(struct nf_sim_host *host)
{
    struct aggregator *aggregator = aggregator_of(host);
    nf_time deadline = nf_sim_server_step(&aggregator->server);

    for (struct lease *lease = aggregator->leases, *next = NULL; lease; lease = next) {
        next = lease->next;
        if (lease->ends_at <= host->world->now)
            end_lease(aggregator, lease);
        else
            deadline = nf_min(deadline, lease->ends_at);
    }
    return deadline;
}

static enum nf_verdict deliver(void *node, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    return nf_node_receive(node, packet, from);
}

static enum nf_verdict take_unsealed(void *context, const struct nf_packet *packet,
                                     const struct nf_route *from)
{
    const struct nf_header *header = &packet->header;
    struct lease *lease = context;
    struct path *path = &lease->paths[header->lane];

    if (header->kind == NF_HELLO)
        return nf_echo(&lease->sealer.sink, packet, from);
    if (header->kind == NF_ECHO && path->epoch == header->epoch &&
        !nf_path_test_take_echo(&path->test, packet))
        nf_echoes_add(&path->echoes, packet);
    if (header->kind == NF_ECHO || !lease->nodes[header->lane])
        return NF_STALE;
    return nf_unbundle(lease->aggregator->reassembly, packet, from, deliver,
                       lease->nodes[header->lane]);
}

static enum nf_verdict receive(struct nf_sim_host *host, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    struct lease *lease = find_lease(aggregator_of(host), packet->header.token);

    return lease ? nf_unseal(&lease->sealer, packet, from, take_unsealed, lease) : NF_STALE;
}

static void step_data(struct nf_sim_host *host)
{
    for (const struct lease *lease = aggregator_of(host)->leases; lease; lease = lease->next) {
        for (uint32_t lane = 0; lane < NF_LANES_MAX; lane++) {
            if (lease->nodes[lane])
                nf_node_flush(lease->nodes[lane]);
        }
    }
    nf_sim_host_flush(host);
}

void nf_sim_aggregator_create(struct nf_sim_world *world, uint32_t number, nf_time starts_at)
{
    static const struct nf_sim_host_kind kind = {start,        stop,    listens,  accept_channel,
                                                 step_control, receive, step_data};
    struct aggregator *aggregator = NF_NEW(&world->arena, struct aggregator, 1);

    nf_sim_host_init(&aggregator->host, &kind, world, number, starts_at);
    nf_sim_owner_init(&aggregator->owner, &aggregator->host, handle);
    nf_sim_server_init(&aggregator->server, &aggregator->host);
}

void nf_sim_aggregator_drain(struct nf_sim_host *host, nf_time until)
{
    struct aggregator *aggregator = aggregator_of(host);

    aggregator->drains_until = until;
    for (const struct lease *lease = aggregator->leases; lease; lease = lease->next)
        reply(aggregator, lease, NF_MESSAGE(DRAIN));
}

void nf_sim_aggregator_refuse_nodes(struct nf_sim_host *host)
{
    aggregator_of(host)->refuses_nodes = true;
}

bool nf_sim_aggregator_has_lease(const struct nf_sim_host *host)
{
    return aggregator_of(host)->leases != NULL;
}
