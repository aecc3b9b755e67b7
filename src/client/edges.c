#include "client/edges.h"

#include "client/leader.h"
#include "client/progress.h"

#include <string.h>

#define FIRST_INTERVAL (5 * NF_MILLISECOND)
#define FIRST_QUESTION NF_MILLISECOND /* to an aggregator, about its echoes */
#define LAST_INTERVAL (100 * NF_MILLISECOND)
#define PATIENCE (2500 * NF_MILLISECOND) /* once the job runs */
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
    bool tested;
    uint32_t parent;
    uint32_t ceiling; /* the block that the route's MTU allows; 0 without a route */
    struct nf_echoes echoes;
    nf_time rtt;
};

struct nf_edges {
    const struct nf_plan *plan;
    uint32_t child;
    const struct nf_uplink *uplinks;
    struct edge of[NF_LANES_MAX];
};

static bool settled(const struct edge *edge)
{
    return edge->echoes.block == edge->ceiling || edge->echoes.count >= ECHOES_TO_SETTLE;
}

enum nf_verdict nf_edges_receive(struct nf_edges *edges, const struct nf_packet *echo, nf_time now)
{
    struct note note;

    if (echo->header.lane >= NF_LANES_MAX || echo->length < NF_BLOCK_MIN)
        return NF_MALFORMED;
    struct edge *edge = &edges->of[echo->header.lane];
    memcpy(&note, echo->payload, sizeof note);
    if (edges->child >= edges->plan->ranks || echo->header.epoch != edges->plan->epoch ||
        note.parent != edge->parent || echo->length > edge->ceiling)
        return NF_STALE; /* from the test of another plan */
    edge->rtt = nf_min(edge->rtt, now - note.sent_at);
    nf_echoes_add(&edge->echoes, echo);
    return NF_ACCEPTED;
}

static void send_hello(netfold_comm *comm, uint32_t lane, const struct nf_route *route,
                       uint32_t size)
{
    struct nf_sink *sink = &comm->transport.sink;
    const struct nf_plan *plan = comm->edges->plan;
    struct note payload[NF_BLOCK_MAX / sizeof(struct note)] = {0};
    struct nf_header header = {
        .token = comm->blank.token,
        .epoch = plan->epoch,
        .lane = (uint8_t)lane,
        .flow = (uint8_t)plan->lanes[lane].flow,
        .child = nf_plan_place(plan, lane, comm->edges->of[lane].parent, comm->rank),
        .version = NF_PROTOCOL_VERSION,
        .kind = NF_HELLO,
    };

    payload->sent_at = comm->now;
    payload->parent = comm->edges->of[lane].parent;
    sink->send(sink, &(struct nf_send){route, &header, payload, size, 1, false});
}

struct sizes {
    uint32_t count;
    uint32_t of[1 + NF_LENGTH(common_mtus)];
};

/* The first round tries only the full size, which is nearly always enough. */
static struct sizes sizes_to_try(const struct nf_edges *edges, uint32_t lane, bool first)
{
    const struct edge *edge = &edges->of[lane];
    struct sizes sizes = {!settled(edge), {edge->ceiling}};

    for (size_t i = 0; sizes.count > 0 && !first && i < NF_LENGTH(common_mtus); i++) {
        uint32_t size = nf_block_for_mtu(common_mtus[i], &edges->uplinks[lane].route.remote);

        if (size < edge->ceiling && size >= edge->echoes.block)
            sizes.of[sizes.count++] = size;
    }
    return sizes;
}

static void send_round(netfold_comm *comm, bool first)
{
    for (uint32_t lane = 0; lane < comm->edges->plan->lane_count; lane++) {
        struct sizes sizes = sizes_to_try(comm->edges, lane, first);

        for (uint32_t i = 0; i < sizes.count; i++)
            send_hello(comm, lane, &comm->edges->uplinks[lane].route, sizes.of[i]);
    }
    nf_transports_flush(&comm->transport);
}

static json_t *describe_greeting(const struct nf_edges *edges, uint32_t lane, bool first)
{
    const struct nf_address *parent = &edges->uplinks[lane].route.remote;
    struct sizes sizes = sizes_to_try(edges, lane, first);
    json_t *list = json_array();

    for (uint32_t i = 0; i < sizes.count; i++)
        json_array_append_new(list, json_integer(sizes.of[i]));
    return json_pack("{si si so so}", "lane", (int)lane, "flow", (int)edges->plan->lanes[lane].flow,
                     "parent", nf_json_address(parent), "sizes", list);
}

/* Has an aggregator send the round, and learns what came back of the earlier ones. */
static void ask_for_round(netfold_comm *comm, bool first, nf_time deadline)
{
    struct nf_edges *edges = comm->edges;
    struct nf_echoes *asked[NF_LANES_MAX];
    json_t *lanes = json_array();
    size_t count = 0;

    for (uint32_t lane = 0; lane < edges->plan->lane_count; lane++) {
        if (!settled(&edges->of[lane])) {
            json_array_append_new(lanes, describe_greeting(edges, lane, first));
            asked[count++] = &edges->of[lane].echoes;
        }
    }
    const json_t *reply = nf_leader_ask(
        comm, edges->child,
        json_pack("{ss si so}", "type", "greet", "epoch", edges->plan->epoch, "lanes", lanes),
        "echoes", deadline);
    for (size_t i = 0; reply && i < count; i++) {
        const json_t *echoes = json_array_get(json_object_get(reply, "lanes"), i);

        nf_message_number(echoes, "block", 0, NF_BLOCK_MAX, &asked[i]->block);
        nf_message_number(echoes, "count", 0, UINT32_MAX, &asked[i]->count);
    }
}

/* 0 without a route. */
static uint32_t route_block(const netfold_comm *comm, const struct nf_route *route)
{
    return nf_transports_capacity(&comm->transport, route, NF_BLOCK_MAX).block;
}

uint32_t nf_edges_guess(const netfold_comm *comm)
{
    const struct nf_card *next = &comm->cards[(comm->rank + 1) % comm->size];
    struct nf_address remote = nf_card_address(next, next->ports[0]);
    uint32_t block = route_block(comm, &(struct nf_route){remote});

    return block > 0 ? block : NF_BLOCK_MAX;
}

/* An aggregator's own MTU shows by trial. */
static void find_ceilings(netfold_comm *comm, uint32_t block)
{
    struct nf_edges *edges = comm->edges;
    const struct nf_plan *plan = edges->plan;
    uint32_t child = edges->child;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        struct edge *edge = &edges->of[lane];

        edge->parent = plan->lanes[lane].parents[child];
        if (edge->parent >= plan->hosts || nf_plan_is_local(plan, child, edge->parent) ||
            (comm->core && child < plan->ranks && edge->parent < plan->ranks))
            continue;
        edge->tested = true;
        edge->ceiling =
            child < plan->ranks
                ? (uint32_t)nf_min(route_block(comm, &edges->uplinks[lane].route), block)
                : block;
        edge->rtt = NF_NEVER;
    }
}

static bool all_settled(const netfold_comm *comm)
{
    for (uint32_t lane = 0; lane < comm->edges->plan->lane_count; lane++) {
        if (!settled(&comm->edges->of[lane]))
            return false;
    }
    return true;
}

static bool is_overtaken(netfold_comm *comm)
{
    return comm->leader ? nf_leader_is_overtaken(comm) : json_array_size(comm->control.steps) > 0;
}

static bool send_until_settled(netfold_comm *comm, struct nf_error *error)
{
    nf_time deadline = nf_comm_now(comm) + nf_min(comm->core ? PATIENCE : NF_NEVER,
                                                  nf_patience(comm->settings.timeout));
    nf_time interval = comm->edges->child == comm->rank ? FIRST_INTERVAL : FIRST_QUESTION;
    nf_time round_at = 0;

    while (!all_settled(comm) && comm->now < deadline && !is_overtaken(comm)) {
        if (comm->now >= round_at) {
            if (comm->edges->child == comm->rank)
                send_round(comm, round_at == 0);
            else
                ask_for_round(comm, round_at == 0, deadline + LAST_INTERVAL);
            round_at = comm->now + interval;
            interval = nf_min(2 * interval, LAST_INTERVAL);
        }
        if (!all_settled(comm) && !nf_progress_pause(comm, round_at, error))
            return false;
    }
    return true;
}

static bool blame(const netfold_comm *comm, const struct nf_edges *edges, uint32_t lane,
                  struct nf_findings *findings, struct nf_error *error)
{
    const struct edge *edge = &edges->of[lane];
    uint32_t culprit = edges->child == comm->rank ? edge->parent : edges->child;

    if (culprit < comm->size || (comm->settings.require && !comm->core))
        return nf_fail(error, NETFOLD_ERR_NETWORK, "%s between %s and %s at %s%s",
                       edge->ceiling > 0 ? "UDP is blocked" : "there is no route",
                       nf_epoch_host_name(&comm->draft, edges->child).text,
                       nf_epoch_host_name(&comm->draft, edge->parent).text,
                       nf_address_format(&edges->uplinks[lane].route.remote).text,
                       edges->child == comm->rank && edge->ceiling > 0 ? ", though TCP gets through"
                                                                       : "");
    nf_bits_set(findings->unreached, culprit - comm->size);
    findings->any_unreached = true;
    return true;
}

bool nf_edges_test(netfold_comm *comm, const struct nf_plan *plan, uint32_t child,
                   struct nf_uplink *uplinks, struct nf_findings *findings, struct nf_error *error)
{
    struct nf_edges edges = {plan, child, uplinks};

    comm->edges = &edges;
    find_ceilings(comm, findings->block);
    bool ok = findings->any_unreached || send_until_settled(comm, error);
    comm->edges = NULL;
    if (findings->any_unreached || is_overtaken(comm))
        return ok;
    for (uint32_t lane = 0; ok && lane < plan->lane_count; lane++) {
        const struct edge *edge = &edges.of[lane];

        if (!edge->tested)
            continue;
        if (edge->echoes.block < (comm->core ? findings->block : NF_BLOCK_MIN)) {
            ok = blame(comm, &edges, lane, findings, error);
            continue;
        }
        findings->block = (uint32_t)nf_min(findings->block, edge->echoes.block);
        uplinks[lane].rtt = edge->rtt;
        if (child == comm->rank && !comm->core)
            comm->rtt = nf_max(comm->rtt, edge->rtt);
    }
    return ok;
}
