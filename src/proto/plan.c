#include "proto/plan.h"

#include <stdlib.h>

struct nf_plan_lane *nf_plan_add_lane(struct nf_plan *plan)
{
    if (plan->lane_count == NF_LANES_MAX)
        return NULL;
    uint32_t *parents = malloc(plan->hosts * sizeof *parents);
    if (!parents)
        return NULL;
    for (uint32_t host = 0; host < plan->hosts; host++)
        parents[host] = NF_ABSENT;
    plan->lanes[plan->lane_count] = (struct nf_plan_lane){.parents = parents};
    return &plan->lanes[plan->lane_count++];
}

void nf_plan_free(struct nf_plan *plan)
{
    while (plan->lane_count > 0)
        free(plan->lanes[--plan->lane_count].parents);
}

/* The hosts numbered below `end` whose parent is `parent`. */
static uint32_t count_under(const uint32_t *parents, uint32_t parent, uint32_t end)
{
    uint32_t count = 0;

    for (uint32_t host = 0; host < end; host++)
        count += parents[host] == parent;
    return count;
}

uint32_t nf_plan_children(const struct nf_plan *plan, uint32_t lane, uint32_t host)
{
    const uint32_t *parents = plan->lanes[lane].parents;
    uint32_t others = count_under(parents, host, plan->hosts);
    bool folds_own_data = host < plan->ranks && (others > 0 || parents[host] == NF_ROOT);

    return others + folds_own_data;
}

uint32_t nf_plan_place(const struct nf_plan *plan, uint32_t lane, uint32_t host)
{
    const uint32_t *parents = plan->lanes[lane].parents;

    return count_under(parents, parents[host], host) + (parents[host] < plan->ranks);
}

uint32_t nf_plan_rank_below(const struct nf_plan *plan, uint32_t lane, uint32_t host,
                            uint32_t child)
{
    const uint32_t *parents = plan->lanes[lane].parents;

    while (host < plan->hosts && !(host < plan->ranks && child == 0)) {
        uint32_t place = host < plan->ranks;
        uint32_t below = 0;

        while (below < plan->hosts && !(parents[below] == host && place++ == child))
            below++;
        host = below;
        child = 0;
    }
    return host < plan->ranks ? host : NF_ABSENT;
}

bool nf_plan_has_aggregator(const struct nf_plan *plan, uint32_t lane)
{
    for (uint32_t host = plan->ranks; host < plan->hosts; host++) {
        if (plan->lanes[lane].parents[host] != NF_ABSENT)
            return true;
    }
    return false;
}

struct nf_node_config nf_plan_node(const struct nf_plan *plan, uint32_t lane, uint32_t host)
{
    bool root = plan->lanes[lane].parents[host] == NF_ROOT;

    return (struct nf_node_config){
        .token = plan->token,
        .epoch = plan->epoch,
        .lane = (uint16_t)lane,
        .host = host,
        .children = nf_plan_children(plan, lane, host),
        .window = plan->lanes[lane].window,
        .block = plan->block,
        .first_sequence = plan->first_sequence,
        .root = root,
        .child = root ? 0 : (uint16_t)nf_plan_place(plan, lane, host),
    };
}

static bool reaches_root(const struct nf_plan *plan, const uint32_t *parents, uint32_t host)
{
    for (uint32_t steps = 0; steps < plan->hosts && host < plan->hosts; steps++)
        host = parents[host];
    return host == NF_ROOT;
}

/* `below` holds, for each host, how many others have it as their parent. */
static bool check_tree(const struct nf_plan *plan, uint32_t lane, const uint32_t *below,
                       struct nf_error *error)
{
    const uint32_t *parents = plan->lanes[lane].parents;

    if (count_under(parents, NF_ROOT, plan->hosts) != 1)
        return nf_fail(error, NETFOLD_ERR_INVALID, "lane %u needs exactly one root", lane);
    for (uint32_t host = 0; host < plan->hosts; host++) {
        bool rank = host < plan->ranks;

        if (!rank && parents[host] == NF_ABSENT)
            continue;
        if (!reaches_root(plan, parents, host))
            return nf_fail(error, NETFOLD_ERR_INVALID, "lane %u: host %u does not reach the root",
                           lane, host);
        if (below[host] + rank == 0 || below[host] + rank > NF_CHILDREN_MAX)
            return nf_fail(error, NETFOLD_ERR_INVALID,
                           "lane %u: host %u has %u children, not 1 to %d", lane, host,
                           below[host] + rank, NF_CHILDREN_MAX);
    }
    return true;
}

static bool check_lane(const struct nf_plan *plan, uint32_t index, struct nf_error *error)
{
    const struct nf_plan_lane *lane = &plan->lanes[index];

    if (__builtin_popcount(lane->window) != 1 || lane->window > NF_WINDOW_MAX || lane->credit == 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "lane %u has a window of %u and a credit of %u",
                       index, lane->window, lane->credit);
    uint32_t *below = calloc(plan->hosts, sizeof *below);
    if (!below)
        return nf_fail_memory(error);
    for (uint32_t host = 0; host < plan->hosts; host++) {
        if (lane->parents[host] < plan->hosts)
            below[lane->parents[host]]++;
    }
    bool ok = check_tree(plan, index, below, error);
    free(below);
    return ok;
}

bool nf_plan_check(const struct nf_plan *plan, struct nf_error *error)
{
    if (plan->block < NF_BLOCK_MIN || plan->block > NF_BLOCK_MAX || plan->block % NF_BLOCK_ALIGN)
        return nf_fail(error, NETFOLD_ERR_INVALID, "a block cannot hold %u bytes", plan->block);
    if (plan->ranks == 0 || plan->hosts < plan->ranks || plan->set_count == 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the plan has no rank or no set of lanes");
    for (uint32_t set = 0; set < plan->set_count; set++) {
        uint32_t total = 0;

        for (uint32_t lane = 0; lane < plan->lane_count; lane++)
            total += plan->sets[set].shares[lane];
        if (total == 0)
            return nf_fail(error, NETFOLD_ERR_INVALID, "set %u gives no lane a share", set);
    }
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        if (!check_lane(plan, lane, error))
            return false;
    }
    return true;
}
