#include "tools/doctor/edges.h"

#include "plan/limits.h"

#include <string.h>

struct reader {
    struct nf_edges *edges;
    const netfold_comm *comm;
    const struct nf_epoch *epoch;
};

/* ---- Routes ---- */

static struct nf_address address_of(const struct reader *reader, uint32_t peer, bool over_tcp)
{
    const netfold_comm *comm = reader->comm;
    const struct nf_route_hints *hints = nf_session_hints(nf_control_session(comm->control));

    if (peer < comm->size) {
        const struct nf_peer_info *info = &comm->peers.of[peer];

        return nf_peer_address(info, over_tcp ? info->control_port : info->ports[0], hints);
    }
    struct nf_address remote = nf_epoch_aggregator(reader->epoch, peer)->remote;
    return nf_address_is_loopback(&remote)
               ? nf_peer_address(&comm->peers.of[NF_LEADER], remote.port, hints)
               : remote;
}

static struct nf_route new_route(const struct reader *reader, uint32_t peer, bool over_tcp)
{
    return (struct nf_route){address_of(reader, peer, over_tcp),
                             .transport = over_tcp ? NF_TRANSPORT_TCP : NF_TRANSPORT_UDP,
                             .participant = (uint16_t)peer};
}

/* Returns the job's own route to that peer, by preference on `lane`, or NULL if it has none. */
static const struct nf_route *find_route(const struct reader *reader, uint32_t lane, uint32_t peer)
{
    const struct nf_plan *plan = &reader->epoch->plan;

    for (uint32_t i = 0; i < plan->lane_count; i++) {
        uint32_t each = (lane + i) % plan->lane_count;

        if (plan->lanes[each].parents[reader->comm->rank] == peer)
            return &reader->epoch->uplinks[each].route;
    }
    return NULL;
}

static void add_edge(const struct reader *reader, struct nf_edge edge, struct nf_header hello)
{
    struct nf_edges *edges = reader->edges;
    enum nf_transport_setting transport = reader->comm->settings.transport;
    const struct nf_route *known = find_route(reader, hello.lane, edge.peer);

    if (!known && transport == NF_UDP_OR_TCP)
        edge.fallback = new_route(reader, edge.peer, true);
    edges->paths[edges->count] = (struct nf_probed_path){
        known ? *known : new_route(reader, edge.peer, transport == NF_ONLY_TCP), hello};
    edges->at[edges->count++] = edge;
}

/* ---- The plan's trees ---- */

static bool is_first_child(const uint32_t *parents, uint32_t child)
{
    for (uint32_t other = 0; other < child; other++) {
        if (parents[other] == parents[child])
            return false;
    }
    return true;
}

/* An aggregator starts no stream. So the stream of its first child goes on to its parent, which
 * loads the same links if the aggregator lies on that route, as a switch does. Returns the last
 * participant for whose edge this rank's stream stands. */
static uint32_t find_last_child(const struct nf_plan *plan, const uint32_t *parents, uint32_t rank)
{
    uint32_t child = rank;

    while (parents[child] >= plan->ranks && parents[parents[child]] != NF_ROOT &&
           is_first_child(parents, child) && !nf_plan_is_local(plan, rank, parents[parents[child]]))
        child = parents[child];
    return child;
}

static void add_lane(const struct reader *reader, uint32_t index, enum nf_way way, double share)
{
    const struct nf_plan *plan = &reader->epoch->plan;
    const struct nf_plan_lane *lane = &plan->lanes[index];
    uint32_t rank = reader->comm->rank;

    if (lane->parents[rank] == NF_ROOT || nf_plan_is_local(plan, rank, lane->parents[rank]))
        return;
    uint32_t child = find_last_child(plan, lane->parents, rank);
    uint32_t peer = lane->parents[child];
    uint64_t window = nf_min(lane->window * NF_EIGHTHS_IN_FLIGHT / 8, lane->credit);

    add_edge(reader, (struct nf_edge){way, peer, share, (uint32_t)window},
             (struct nf_header){.lane = (uint8_t)index,
                                .flow = (uint8_t)lane->flow,
                                .child = nf_plan_place(plan, index, peer, child)});
}

/* Every plan has such a set. */
static const struct nf_plan_set *find_large_set(const struct nf_plan *plan)
{
    const struct nf_plan_set *set = plan->sets;

    while (set + 1 < plan->sets + plan->set_count &&
           (set->bytes_max < UINT64_MAX || set->excluded & 1U << NF_ALLREDUCE))
        set++;
    return set;
}

/* Calibration starts from equal shares. */
static void add_trees(const struct reader *reader, enum nf_way way, enum nf_lane_kind kind)
{
    const struct nf_plan *plan = &reader->epoch->plan;
    const struct nf_plan_set *set = find_large_set(plan);
    double shares[NF_LANES_MAX] = {0};
    double total = 0;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        if (plan->lanes[lane].kind == kind)
            shares[lane] = set->measured ? 1 : set->shares[lane];
        total += shares[lane];
    }
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        if (shares[lane] > 0)
            add_lane(reader, lane, way, shares[lane] / total);
    }
}

/* ---- The ring ---- */

static uint32_t first_rank_of(const struct nf_peer_table *peers, uint32_t host)
{
    uint32_t rank = 0;

    while (peers->machines[rank] != host)
        rank++;
    return rank;
}

/* A ring sends 2(n-1)/n of the vector one way round. Half of that each way loads every link alike.
 */
static void add_ring(const struct reader *reader)
{
    const struct nf_peer_table *peers = &reader->comm->peers;
    const struct nf_plan *plan = &reader->epoch->plan;
    uint32_t hosts = peers->machine_count;
    uint32_t host = peers->machines[reader->comm->rank];
    struct nf_edge edge = {
        .way = NF_WAY_RING,
        .peer = first_rank_of(peers, (host + 1) % hosts),
        .share = (hosts - 1.0) / hosts,
        .window = nf_plan_stretch_credit(plan, nf_packets_for_buffer(peers->buffer, plan->block)),
    };

    if (first_rank_of(peers, host) == reader->comm->rank)
        add_edge(reader, edge, (struct nf_header){0});
}

/* ---- All ---- */

static void copy_plan(struct nf_edges *edges, const struct nf_epoch *epoch, struct nf_arena *arena)
{
    const struct nf_proposal *proposal = &epoch->description->proposal;

    edges->plan = epoch->plan;
    edges->calibrates = find_large_set(&epoch->plan)->measured;
    edges->unaided = epoch->unaided;
    memset(edges->plan.lanes, 0, sizeof edges->plan.lanes);
    edges->aggregators = NF_NEW(arena, struct nf_aggregator_info, proposal->aggregators_count);
    for (uint32_t i = 0; i < proposal->aggregators_count; i++) {
        edges->aggregators[i] = proposal->aggregators[i];
        edges->aggregators[i].subnets = NULL;
        edges->aggregators[i].subnets_count = 0;
    }
}

void nf_edges_read(struct nf_edges *edges, netfold_comm *comm, struct nf_arena *arena)
{
    const struct nf_datapath *datapath = nf_data_job_lock(comm->data);
    struct reader reader = {edges, comm, datapath->epoch};

    edges->count = 0;
    copy_plan(edges, datapath->epoch, arena);
    memcpy(edges->job_key, datapath->sealer.job_key, sizeof edges->job_key);
    add_trees(&reader, NF_WAY_PLAN, NF_USUAL);
    if (edges->calibrates)
        add_trees(&reader, NF_WAY_RANKS, NF_EXTRA);
    if (nf_edges_have_ring(edges, comm))
        add_ring(&reader);
    nf_data_job_unlock(comm->data);
}
