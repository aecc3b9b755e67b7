#include "plan/limits.h"

#include "base/numbers.h"

#include <stdlib.h>

#define PORTS_FOR_NEIGHBOURS 8
/* The payload in all lanes' windows together. A node takes about four times its window, so this
 * also bounds a rank's memory. */
#define WINDOW_BYTES (6 * NF_MIB)
#define WINDOW_BLOCKS 4096

uint32_t nf_plan_port_count(uint32_t ranks, uint32_t flows)
{
    return (uint32_t)nf_max(flows, nf_min(ranks, PORTS_FOR_NEIGHBOURS));
}

uint32_t nf_plan_port(const struct nf_plan *plan, uint32_t lane, uint32_t neighbour, uint32_t ports)
{
    return (plan->lanes[lane].flow + neighbour) % ports;
}

/* The most edges of one kind of lane that share a socket at any rank. 0 without memory. */
static uint32_t busiest_port(const struct nf_plan *plan, bool spare, uint32_t ports)
{
    uint16_t *edges = calloc((size_t)plan->ranks * ports, sizeof *edges);
    uint64_t most = 1;

    if (!edges)
        return 0;
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        for (uint32_t child = 0; plan->lanes[lane].spare == spare && child < plan->hosts; child++) {
            uint32_t parent = plan->lanes[lane].parents[child];

            if (nf_plan_is_local(plan, child, parent))
                continue;
            if (child < plan->ranks && parent < plan->hosts)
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

static bool limit_lanes(struct nf_plan *plan, bool spare, uint32_t ports, uint32_t capacity)
{
    uint64_t blocks = nf_min(WINDOW_BYTES / plan->block, WINDOW_BLOCKS);
    uint32_t sharing = busiest_port(plan, spare, ports);
    uint32_t lanes = 0;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++)
        lanes += plan->lanes[lane].spare == spare;
    for (uint32_t lane = 0; sharing > 0 && lanes > 0 && lane < plan->lane_count; lane++) {
        if (plan->lanes[lane].spare != spare)
            continue;
        plan->lanes[lane].window = (uint32_t)nf_power_below(blocks / lanes);
        plan->lanes[lane].credit = (uint32_t)nf_max(capacity / sharing, 1);
    }
    return sharing > 0;
}

/* An operation uses the usual lanes or the spare ones, so each kind gets the whole allowance. */
bool nf_plan_set_limits(struct nf_plan *plan, uint32_t ports, uint32_t capacity,
                        struct nf_error *error)
{
    return (limit_lanes(plan, false, ports, capacity) &&
            limit_lanes(plan, true, ports, capacity)) ||
           nf_fail_memory(error);
}
