#include "base/memory.h"
#include "proto/mirror.h"
#include "proto/own_segment.h"
#include "proto/rank_private.h"

#include <stdlib.h>

/* A lane probes at least this often before it times out. */
#define PROBES_IN_TIMEOUT 30
/* A lane's silence time is this, or half the timeout if that is less. */
#define SILENCE_TIME (3 * NF_SECOND)

/* The header names the node, which itself knows only its children's places. */
static enum nf_verdict pass_up(struct nf_rank *rank, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    const struct nf_chain *chain = &rank->chains[packet->header.lane];
    uint32_t level = packet->header.child >> NF_LEVEL_SHIFT;

    if (level >= chain->height)
        return NF_MALFORMED;
    if (level == 0)
        return nf_node_receive(chain->nodes[0], packet, from);
    struct nf_packet placed = *packet;
    placed.header.child &= (1U << NF_LEVEL_SHIFT) - 1;
    return nf_node_receive(chain->nodes[level], &placed, from);
}

enum nf_verdict nf_rank_pass_down(struct nf_rank *rank, const struct nf_packet *packet,
                                  uint32_t step, const struct nf_route *from)
{
    uint32_t lane = packet->header.lane;

    return step > 0 ? nf_node_receive(rank->chains[lane].nodes[step - 1], packet, from)
                    : nf_lane_receive(&rank->lanes[lane], packet, rank->now);
}

static void route_packet(struct nf_sink *sink, const struct nf_send *send)
{
    struct nf_rank *rank = NF_CONTAINER(sink, struct nf_rank, loopback);

    if (rank->mirror && send->header->lane == NF_LEAD_LANE && nf_mirror_send(rank, send))
        return;
    if (send->route->transport != NF_TRANSPORT_LOOPBACK) {
        rank->network->send(rank->network, send);
        return;
    }
    struct nf_packet packet = {*send->header, send->payload, send->length};
    uint32_t step = send->route->remote.port;
    struct nf_route from = nf_loopback_route(nf_goes_up(&packet.header) ? step - 1 : step + 1);
    if (nf_goes_up(&packet.header))
        pass_up(rank, &packet, &from);
    else
        nf_rank_pass_down(rank, &packet, step, &from);
}

/* A lane with an aggregator is exempt, since the aggregator's results would still be too large.
 * An isolated job has no other lanes, and tells its aggregators. */
static void apply_datagram_limit(struct nf_rank *rank, uint32_t index)
{
    struct nf_lane *lane = &rank->lanes[index];
    uint32_t size =
        lane->offloaded && !rank->plan.is_isolated ? rank->plan.block : rank->datagram_limit;

    lane->bundler.room = (uint32_t)nf_min(size, rank->plan.block);
    for (uint32_t level = 0; level < rank->chains[index].height; level++)
        nf_node_limit_datagrams(rank->chains[index].nodes[level], size);
}

/* A call that changes nothing must not restart the timeouts, or the job could wait for ever. */
void nf_rank_limit_datagrams(struct nf_rank *rank, uint32_t size)
{
    size = (uint32_t)nf_max(size, NF_BLOCK_MIN);
    if (size >= rank->datagram_limit)
        return;
    rank->datagram_limit = size;
    if (rank->mirror)
        nf_mirror_limit_datagrams(rank);
    rank->congestion.rate_limit = (struct nf_rate_limit){0}; /* No policer caused those losses. */
    for (uint32_t i = 0; i < rank->plan.lane_count; i++) {
        apply_datagram_limit(rank, i);
        nf_lane_reset_timers(&rank->lanes[i], rank->now);
    }
}

static void destroy_chain(struct nf_chain *chain)
{
    while (chain->height > 0)
        nf_node_destroy(chain->nodes[--chain->height]);
}

static bool create_chain(struct nf_rank *rank, uint32_t index, uint32_t height)
{
    struct nf_chain *chain = &rank->chains[index];

    destroy_chain(chain);
    for (uint32_t level = 0; level < height; level++) {
        struct nf_node_config node = nf_plan_node(&rank->plan, index, rank->rank, level);

        node.epoch = rank->lanes[index].header.epoch;
        node.first_sequence = rank->lanes[index].base;
        node.parent =
            level + 1 < height ? nf_loopback_route(level + 2) : rank->uplinks[index].route;
        chain->nodes[level] = nf_node_create(&node, &rank->loopback, &rank->counters);
        if (!chain->nodes[level]) {
            destroy_chain(chain);
            return false;
        }
        chain->height++;
    }
    return true;
}

bool nf_rank_attach(struct nf_rank *rank, uint32_t index, uint16_t epoch)
{
    const struct nf_plan *plan = &rank->plan;
    struct nf_lane *lane = &rank->lanes[index];
    uint32_t height = nf_plan_height(plan, index, rank->rank);
    uint32_t parent = height > 0 ? rank->rank : plan->lanes[index].parents[rank->rank];

    nf_bundler_flush(&lane->bundler);
    lane->parent = height > 0 ? nf_loopback_route(1) : rank->uplinks[index].route;
    lane->header = (struct nf_header){
        .token = plan->token,
        .epoch = epoch,
        .lane = (uint8_t)index,
        .flow = (uint8_t)plan->lanes[index].flow,
        .child = nf_plan_place(plan, index, parent, rank->rank),
        .version = NF_PROTOCOL_VERSION,
    };
    lane->offloaded = nf_plan_has_aggregator(plan, index);
    lane->is_remote = !nf_plan_is_local(plan, rank->rank, nf_plan_root(plan, index));
    lane->rtt = nf_rtt_start(rank->uplinks[index].rtt);
    lane->quickest = NF_NEVER;
    if (!create_chain(rank, index, height))
        return false;
    apply_datagram_limit(rank, index);
    return true;
}

static bool allocate_lane(struct nf_lane *lane, uint32_t index)
{
    const struct nf_plan *plan = lane->plan;
    const struct nf_codec *codec = nf_codec_choose(plan->modes, NETFOLD_FLOAT32, NETFOLD_SUM);
    bool keeps = nf_lane_takes_subtrees(plan, index);
    bool scaled = codec && codec->measure && plan->lanes[index].kind != NF_SPARE;
    bool offloaded = nf_plan_has_aggregator(plan, index);
    size_t window = lane->window;

    lane->bundler.buffer = malloc(plan->block);
    lane->blocks = calloc(window, sizeof *lane->blocks);
    lane->scales = scaled ? calloc(2 * window, plan->block) : NULL;
    lane->subtotals = keeps ? malloc(2 * window * plan->block) : NULL;
    lane->subtotal_counts = keeps ? calloc(2 * window, 1) : NULL;
    lane->history = offloaded ? calloc(window, sizeof *lane->history) : NULL;
    lane->history_payloads = offloaded ? malloc(window * plan->block) : NULL;
    return lane->bundler.buffer && lane->blocks && (!scaled || lane->scales) &&
           (!keeps || (lane->subtotals && lane->subtotal_counts)) &&
           (!offloaded || (lane->history && lane->history_payloads));
}

/* Another shard's lane has only its limits. */
static bool add_lane(struct nf_rank *rank, uint32_t index)
{
    const struct nf_plan *plan = &rank->plan;
    struct nf_lane *lane = &rank->lanes[index];
    uint32_t window = plan->lanes[index].window;
    uint32_t max_in_flight = (uint32_t)nf_divide_up((uint64_t)window * NF_EIGHTHS_IN_FLIGHT, 8);

    *lane = (struct nf_lane){
        .plan = plan,
        .bundler = {&rank->loopback},
        .compression = &rank->compression,
        .congestion = &rank->congestion,
        .counters = &rank->counters,
        .window = window,
        .max_in_flight = (uint32_t)nf_min(max_in_flight, plan->lanes[index].credit),
        .slots_percent = 100,
        .pool = (uint32_t)nf_max(plan->lanes[index].pool, NF_POOL_MIN),
        .max_probe_interval = nf_min(NF_SECOND, rank->timeout / PROBES_IN_TIMEOUT),
        .silence_time = nf_min(SILENCE_TIME, rank->timeout / 2),
        .hurry_time = rank->timeout - rank->timeout / 4,
        .base = plan->first_sequence,
        .next = plan->first_sequence,
        .scan_at = NF_NEVER,
    };
    if (plan->lanes[index].shard != (rank->shard ? rank->shard->index : 0))
        return true;
    rank->own_lanes |= UINT64_C(1) << index;
    return allocate_lane(lane, index) && nf_rank_attach(rank, index, plan->epoch);
}

static bool open_direct(struct nf_rank *rank, struct nf_direct_memory *memory)
{
    if (memory)
        rank->direct = nf_direct_create(&rank->plan, rank->rank, memory, &rank->counters);
    return !memory || rank->direct;
}

struct nf_rank *nf_rank_create(const struct nf_rank_config *config)
{
    const struct nf_plan *plan = config->plan;
    struct nf_rank *rank = calloc(1, sizeof *rank + plan->lane_count * sizeof *rank->lanes);
    uint32_t in_flight_by_kind[NF_LANE_KINDS] = {0};
    uint64_t max_in_flight = 0;
    uint32_t lanes = 0; /* Extra lanes are not counted, since they may never get a share. */

    if (!rank)
        return NULL;
    rank->loopback.send = route_packet;
    rank->network = config->sink;
    rank->plan = *plan;
    nf_calibration_run_init(&rank->calibration_run, &rank->plan);
    rank->rank = rank->next_lane = config->rank;
    rank->timeout = config->timeout;
    rank->silent_parent = NF_ABSENT;
    rank->last = UINT64_MAX;
    rank->datagram_limit = UINT32_MAX;
    rank->compression = nf_compression_start(plan->modes.compress, config->rank);
    rank->shard = plan->threads > 1 ? config->shard : NULL;
    rank->compression.holds_trials &= !nf_rank_is_further(rank);
    for (uint32_t i = 0; i < plan->lane_count; i++) {
        rank->uplinks[i] = config->uplinks[i];
        if (!add_lane(rank, i)) {
            nf_rank_destroy(rank);
            return NULL;
        }
        max_in_flight = nf_max(max_in_flight, in_flight_by_kind[plan->lanes[i].kind] +=
                                              rank->lanes[i].max_in_flight);
        lanes += plan->lanes[i].kind != NF_EXTRA;
    }
    if (!open_direct(rank, config->direct) || !nf_mirror_open(rank)) {
        nf_rank_destroy(rank);
        return NULL;
    }
    nf_congestion_init(&rank->congestion, lanes, (uint32_t)max_in_flight, plan->long_rtt,
                       &rank->counters);
    if (nf_rank_is_further(rank))
        rank->congestion.shards = plan->threads;
    return rank;
}

void nf_rank_destroy(struct nf_rank *rank)
{
    if (!rank)
        return;
    for (uint32_t i = 0; i < rank->plan.lane_count; i++) {
        free(rank->lanes[i].bundler.buffer);
        free(rank->lanes[i].blocks);
        nf_free_large(rank->lanes[i].scales);
        nf_free_large(rank->lanes[i].subtotals);
        free(rank->lanes[i].subtotal_counts);
        free(rank->lanes[i].history);
        nf_free_large(rank->lanes[i].history_payloads);
        free(rank->lanes[i].replay);
        destroy_chain(&rank->chains[i]);
        if (rank->plan.lanes[i].stands_in)
            free(rank->plan.lanes[i].parents);
    }
    nf_shard_free_parts(rank);
    nf_mirror_close(rank);
    free(rank->direct);
    free(rank->reassembly);
    free(rank);
}

static enum nf_verdict dispatch(void *context, const struct nf_packet *packet,
                                const struct nf_route *from)
{
    struct nf_rank *rank = context;
    enum nf_verdict verdict = NF_ACCEPTED;

    rank->counters.received_bytes += packet->length;
    if (packet->length > 0)
        rank->congestion.heard_at = rank->now;
    if (rank->mirror && packet->header.lane == NF_LEAD_LANE &&
        nf_mirror_receive(rank, packet, from, &verdict))
        return verdict;
    return nf_goes_up(&packet->header)
               ? pass_up(rank, packet, from)
               : nf_rank_pass_down(rank, packet, rank->chains[packet->header.lane].height, from);
}

static bool prepare_reassembly(struct nf_rank *rank)
{
    struct nf_error error;

    if (!rank->reassembly)
        rank->reassembly = nf_reassembly_create(rank->plan.block);
    if (!rank->reassembly) {
        nf_error_set(&error, NETFOLD_ERR_SYSTEM, "rank %u has no memory to reassemble packets",
                     rank->rank);
        nf_rank_fail(rank, &error);
    }
    return rank->reassembly != NULL;
}

enum nf_verdict nf_rank_receive(struct nf_rank *rank, const struct nf_packet *packet,
                                const struct nf_route *from, nf_time now)
{
    uint32_t lane = packet->header.lane;

    if (packet->header.token != rank->plan.token)
        return NF_UNKNOWN_JOB;
    if (lane >= rank->plan.lane_count)
        return packet->header.epoch == rank->plan.epoch ? NF_MALFORMED : NF_STALE;
    if (packet->header.epoch != rank->lanes[lane].header.epoch || !nf_rank_runs(rank, lane))
        return NF_STALE;
    if (nf_is_bundle(&packet->header) && !prepare_reassembly(rank))
        return NF_STALE;
    rank->now = now;
    enum nf_verdict verdict = nf_unbundle(rank->reassembly, packet, from, dispatch, rank);
    rank->counters.malformed_packets += verdict == NF_MALFORMED;
    return verdict;
}

const struct nf_error *nf_rank_error(const struct nf_rank *rank)
{
    return rank->error.status == NETFOLD_OK ? NULL : &rank->error;
}

uint32_t nf_rank_silent_parent(const struct nf_rank *rank)
{
    return rank->silent_parent;
}

bool nf_rank_sees_black_hole(const struct nf_rank *rank)
{
    for (uint32_t i = 0; i < rank->plan.lane_count; i++) {
        if (nf_lane_sees_black_hole(&rank->lanes[i], rank->now))
            return true;
    }
    return false;
}

const struct nf_counters *nf_rank_counters(const struct nf_rank *rank)
{
    return &rank->counters;
}

const struct nf_operation *nf_rank_oldest(const struct nf_rank *rank)
{
    return rank->oldest;
}

void nf_rank_count_damage(struct nf_rank *rank)
{
    rank->counters.damaged_packets++;
}
