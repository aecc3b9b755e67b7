#include "plan/limits.h"

#include "base/numbers.h"

#include <stdlib.h>

#define PORTS_FOR_NEIGHBOURS 8
/* The payload in all lanes' windows together. A node takes about four times its window, so this
 * also bounds a rank's memory. */
#define WINDOW_BYTES (6 * NF_MIB)
#define WINDOW_BLOCKS 4096
#define THIN_WINDOW 16 /* The window of a lane with the smallest share. */
/* Workspaces for each block in flight: two for 16-bit floats, and one while a loss is repaired. */
#define POOL_FOR_CREDIT 3
#define POOL_STEPS 128 /* A pool that is too large shrinks in steps of one part in this many. */
/* An aggregator's usual window fills a gigabit link up to about this round trip. */
#define USUAL_RTT (5 * NF_MILLISECOND)
#define STRETCH_MAX 1024
/* The ranks' usual windows are this many times an aggregator's. They grow by at most as much. */
#define RANKS_HEADROOM 4

/* Returns how many times the usual blocks in flight the plan's longest path needs. */
static uint32_t stretch_of(const struct nf_plan *plan)
{
    return (uint32_t)nf_min(nf_max(nf_divide_up(plan->long_rtt, USUAL_RTT), 1), STRETCH_MAX);
}

uint32_t nf_plan_stretch_credit(const struct nf_plan *plan, uint32_t credit)
{
    return (uint32_t)nf_min(nf_max(credit, 1) * stretch_of(plan), UINT32_MAX);
}

uint64_t nf_plan_stretch_memory(const struct nf_plan *plan, uint64_t region, uint64_t loan)
{
    return region + nf_min(region * (stretch_of(plan) - 1), loan);
}

uint32_t nf_plan_port_count(uint32_t ranks, uint32_t flows)
{
    return (uint32_t)nf_max(flows, nf_min(ranks, PORTS_FOR_NEIGHBOURS));
}

uint32_t nf_plan_port(const struct nf_plan *plan, uint32_t lane, uint32_t neighbour, uint32_t ports)
{
    uint32_t threads = nf_plan_threads(plan);
    uint32_t shard = plan->lanes[lane].shard;
    uint32_t own = (uint32_t)nf_divide_up(ports - shard, threads);

    return shard + threads * ((plan->lanes[lane].flow / threads + neighbour) % own);
}

/* Returns the most edges of one kind of lane that share a socket at any rank, or 0 if memory runs
 * out. */
static uint32_t busiest_port(const struct nf_plan *plan, enum nf_lane_kind kind, uint32_t ports)
{
    uint16_t *edges = calloc((size_t)plan->ranks * ports, sizeof *edges);
    uint64_t most = 1;

    if (!edges)
        return 0;
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        for (uint32_t child = 0; plan->lanes[lane].kind == kind && child < plan->participants;
             child++) {
            uint32_t parent = plan->lanes[lane].parents[child];

            if (nf_plan_is_local(plan, child, parent))
                continue;
            if (child < plan->ranks && parent < plan->participants)
                most =
                    nf_max(most, ++edges[child * ports + nf_plan_port(plan, lane, parent, ports)]);
            if (parent < plan->ranks)
                most =
                    nf_max(most, ++edges[parent * ports + nf_plan_port(plan, lane, child, ports)]);
        }
    }
    free(edges);
    return (uint32_t)most;
}

/* Returns the lane's largest share in any set. */
static uint64_t share_of(const struct nf_plan *plan, uint32_t lane)
{
    uint64_t share = 1;

    for (uint32_t set = 0; set < plan->set_count; set++)
        share = nf_max(share, plan->sets[set].shares[lane]);
    return share;
}

static bool limit_lanes(struct nf_plan *plan, enum nf_lane_kind kind, uint32_t ports,
                        uint32_t capacity)
{
    uint64_t blocks = nf_min(WINDOW_BYTES / plan->block, WINDOW_BLOCKS) *
                      nf_min(nf_divide_up(stretch_of(plan), RANKS_HEADROOM), RANKS_HEADROOM);
    uint32_t sharing = busiest_port(plan, kind, ports);
    uint64_t total = 0;
    uint64_t lanes = 0;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        total += plan->lanes[lane].kind == kind ? share_of(plan, lane) : 0;
        lanes += plan->lanes[lane].kind == kind;
    }
    for (uint32_t lane = 0; sharing > 0 && lanes > 0 && total > 0 && lane < plan->lane_count;
         lane++) {
        if (plan->lanes[lane].kind != kind)
            continue;
        plan->lanes[lane].window = (uint32_t)nf_power_below(
            nf_max(blocks * share_of(plan, lane) / total, nf_min(THIN_WINDOW, blocks / lanes)));
        plan->lanes[lane].credit = nf_plan_stretch_credit(plan, capacity / sharing);
        plan->lanes[lane].pool = (uint32_t)nf_min(
            plan->lanes[lane].window, POOL_FOR_CREDIT * (uint64_t)plan->lanes[lane].credit);
    }
    return sharing > 0;
}

/* An operation may use the lanes of one kind alone, so each kind gets the whole allowance. */
bool nf_plan_set_limits(struct nf_plan *plan, uint32_t ports, uint32_t capacity,
                        struct nf_error *error)
{
    for (enum nf_lane_kind kind = 0; kind < NF_LANE_KINDS; kind++) {
        if (!limit_lanes(plan, kind, ports, capacity))
            return nf_fail_memory(error);
    }
    return true;
}

static uint64_t memory_of(const struct nf_node_config *nodes, uint32_t count)
{
    uint64_t total = 0;

    for (uint32_t i = 0; i < count; i++)
        total += nf_node_memory(&nodes[i]);
    return total;
}

/* Each round halves the windows that are widest for their shares. */
static void fit_windows(const struct nf_plan *plan, struct nf_node_config *nodes, uint32_t count,
                        uint64_t memory)
{
    while (memory_of(nodes, count) > memory) {
        uint64_t widths[NF_LANES_MAX];
        uint64_t widest = 0;

        for (uint32_t i = 0; i < count; i++) {
            uint64_t window = nodes[i].window;

            widths[i] =
                window > THIN_WINDOW ? (window << 32) / share_of(plan, nodes[i].lane) : window;
            widest = nf_max(widest, widths[i]);
        }
        if (widest <= 1)
            return;
        for (uint32_t i = 0; i < count; i++)
            nodes[i].window /= widths[i] == widest ? 2 : 1;
    }
}

/* The pools get what the windows leave. */
static void fit_pools(const struct nf_plan *plan, struct nf_node_config *nodes, uint32_t count,
                      uint64_t memory)
{
    for (uint32_t i = 0; i < count; i++)
        nodes[i].pool = (uint32_t)nf_min(plan->lanes[nodes[i].lane].pool, nodes[i].window);
    for (bool any = true; any && memory_of(nodes, count) > memory;) {
        any = false;
        for (uint32_t i = 0; i < count; i++) {
            nodes[i].pool -= (uint32_t)nf_divide_up(nodes[i].pool, POOL_STEPS);
            any |= nodes[i].pool > 0;
        }
    }
}

void nf_plan_fit_memory(struct nf_plan *plan, uint32_t participant, uint64_t memory)
{
    struct nf_node_config nodes[NF_LANES_MAX];
    uint32_t count = 0;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        if (plan->lanes[lane].parents[participant] != NF_ABSENT)
            nodes[count++] =
                (struct nf_node_config){.lane = (uint8_t)lane,
                                        .children = nf_plan_children(plan, lane, participant),
                                        .window = plan->lanes[lane].window,
                                        .block = plan->block};
    }
    fit_windows(plan, nodes, count, memory);
    fit_pools(plan, nodes, count, memory);
    for (const struct nf_node_config *node = nodes; node < nodes + count; node++) {
        struct nf_plan_lane *lane = &plan->lanes[node->lane];

        lane->window = node->window;
        lane->pool = (uint32_t)nf_min(lane->pool, nf_node_pool(node));
    }
}
