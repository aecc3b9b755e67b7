#include "client/edges.h"

#include "client/progress.h"

#include <string.h>

#define FIRST_INTERVAL (5 * NF_MILLISECOND)
#define LAST_INTERVAL (100 * NF_MILLISECOND)
#define PATIENCE (10 * NF_SECOND) /* or NETFOLD_TIMEOUT, if that is less */
/* Echoes of one size, and none of a larger, that rule out plain loss as the reason. */
#define ECHOES_TO_SETTLE 12

/* The MTUs to try below the route's own. A switch or the far host may have a smaller one, and may
 * drop larger packets without a word. */
static const uint32_t common_mtus[] = {8000, 4000, 1500, 1450, 1400, 1280, 576};

/* The start of a hello's payload, which only its sender reads. */
struct note {
    nf_time sent_at;
    uint32_t parent;
};

struct edge {
    uint32_t parent;
    uint32_t answerer;
    uint32_t ceiling; /* the block that the route's MTU allows; 0 without a route */
    uint32_t block;   /* the largest that came back */
    uint32_t echoes;  /* of that size */
    nf_time rtt;
};

struct nf_edges {
    const struct nf_plan *plan;
    const struct nf_uplink *uplinks;
    struct edge of[NF_LANES_MAX];
};

static bool settled(const struct edge *edge)
{
    return edge->block == edge->ceiling || edge->echoes >= ECHOES_TO_SETTLE;
}

enum nf_verdict nf_edges_receive(struct nf_edges *edges, const struct nf_packet *echo, nf_time now)
{
    struct note note;

    if (echo->header.lane >= NF_LANES_MAX || echo->length < NF_BLOCK_MIN)
        return NF_MALFORMED;
    struct edge *edge = &edges->of[echo->header.lane];
    memcpy(&note, echo->payload, sizeof note);
    if (note.parent != edge->parent || echo->length > edge->ceiling)
        return NF_STALE; /* from the test of another plan */
    edge->answerer = echo->header.host;
    edge->rtt = nf_min(edge->rtt, now - note.sent_at);
    if (echo->length > edge->block) {
        edge->block = echo->length;
        edge->echoes = 0;
    }
    edge->echoes += echo->length == edge->block;
    return NF_ACCEPTED;
}

static void send_hello(netfold_comm *comm, uint32_t lane, const struct nf_route *route,
                       uint32_t size)
{
    struct nf_sink *sink = nf_outbox_sink(comm->transport.outbox);
    const struct nf_plan *plan = comm->edges->plan;
    struct note payload[NF_BLOCK_MAX / sizeof(struct note)] = {0};
    struct nf_header header = {
        .token = comm->plan.token,
        .lane = (uint8_t)lane,
        .flow = (uint8_t)plan->lanes[lane].flow,
        .child = (uint16_t)nf_plan_place(plan, lane, comm->edges->of[lane].parent, comm->rank),
        .version = NF_PROTOCOL_VERSION,
        .kind = NF_HELLO,
    };

    payload->sent_at = comm->now;
    payload->parent = comm->edges->of[lane].parent;
    sink->send(sink, &(struct nf_send){route, &header, payload, size, 1, false});
}

/* The first round tries only the full size, which is nearly always enough. */
static void send_round(netfold_comm *comm, bool first)
{
    for (uint32_t lane = 0; lane < comm->edges->plan->lane_count; lane++) {
        const struct edge *edge = &comm->edges->of[lane];
        const struct nf_route *route = &comm->edges->uplinks[lane].route;

        if (settled(edge))
            continue;
        send_hello(comm, lane, route, edge->ceiling);
        for (size_t i = 0; !first && i < NF_LENGTH(common_mtus); i++) {
            uint32_t size = nf_udp_block(common_mtus[i], &route->remote);

            if (size < edge->ceiling && size >= edge->block)
                send_hello(comm, lane, route, size);
        }
    }
    nf_outbox_flush(comm->transport.outbox);
}

static bool route_block(const struct nf_address *remote, uint32_t *block, struct nf_error *error)
{
    struct nf_address local;
    uint32_t mtu = 0;

    if (!nf_route_lookup(remote, &local, &mtu, error))
        return false;
    *block = nf_udp_block(mtu, remote);
    return true;
}

uint32_t nf_edges_guess(const netfold_comm *comm)
{
    const struct nf_card *next = &comm->cards[(comm->rank + 1) % comm->size];
    struct nf_address remote = nf_card_address(next, next->ports[0]);
    struct nf_error ignored;
    uint32_t block = NF_BLOCK_MAX;

    route_block(&remote, &block, &ignored);
    return block;
}

static bool find_ceilings(struct nf_edges *edges, uint32_t rank, uint32_t block,
                          struct nf_error *error)
{
    for (uint32_t lane = 0; lane < edges->plan->lane_count; lane++) {
        struct edge *edge = &edges->of[lane];

        edge->parent = edges->plan->lanes[lane].parents[rank];
        if (edge->parent == NF_ROOT || nf_plan_is_local(edges->plan, rank, edge->parent))
            continue;
        if (!route_block(&edges->uplinks[lane].route.remote, &edge->ceiling, error))
            return nf_fail(error, error->status, "rank %u has %s", rank, error->message);
        edge->ceiling = (uint32_t)nf_min(edge->ceiling, block);
        edge->rtt = NF_NEVER;
    }
    return true;
}

static bool all_settled(const netfold_comm *comm)
{
    for (uint32_t lane = 0; lane < comm->edges->plan->lane_count; lane++) {
        if (!settled(&comm->edges->of[lane]))
            return false;
    }
    return true;
}

static bool send_until_settled(netfold_comm *comm, struct nf_error *error)
{
    nf_time deadline = nf_comm_now(comm) + nf_min(PATIENCE, comm->settings.timeout);
    nf_time interval = FIRST_INTERVAL;
    nf_time round_at = 0;

    while (!all_settled(comm) && comm->now < deadline) {
        if (comm->now >= round_at) {
            send_round(comm, round_at == 0);
            round_at = comm->now + interval;
            interval = nf_min(2 * interval, LAST_INTERVAL);
        }
        if (!nf_progress_pause(comm, round_at, error))
            return false;
    }
    return true;
}

bool nf_edges_test(netfold_comm *comm, const struct nf_plan *plan, struct nf_uplink *uplinks,
                   uint32_t *block, struct nf_error *error)
{
    struct nf_edges edges = {.plan = plan, .uplinks = uplinks};

    comm->edges = &edges;
    bool ok = find_ceilings(&edges, comm->rank, *block, error) && send_until_settled(comm, error);
    comm->edges = NULL;
    for (uint32_t lane = 0; ok && lane < plan->lane_count; lane++) {
        const struct edge *edge = &edges.of[lane];

        if (edge->ceiling == 0)
            continue;
        if (edge->block == 0)
            return nf_fail(error, NETFOLD_ERR_NETWORK,
                           "UDP is blocked between rank %u and %s at %s, though TCP gets through",
                           comm->rank, nf_comm_host_name(comm, edge->parent).text,
                           nf_address_format(&uplinks[lane].route.remote).text);
        if (edge->answerer != edge->parent)
            return nf_fail(
                error, NETFOLD_ERR_MISMATCH,
                "ranks 0 and %u disagree on NETFOLD_AGG: they list %s in different places",
                comm->rank, nf_comm_host_name(comm, edge->parent).text);
        *block = (uint32_t)nf_min(*block, edge->block);
        uplinks[lane].rtt = edge->rtt;
    }
    return ok;
}
