#include "proto/plan.h"

#include "base/numbers.h"

#include <stdlib.h>

uint32_t nf_plan_machine_count(const struct nf_plan *plan)
{
    uint64_t count = 0;

    for (uint32_t rank = 0; rank < plan->ranks; rank++)
        count = nf_max(count, nf_plan_machine(plan, rank) + 1);
    return (uint32_t)count;
}

bool nf_plan_empty_tree(const struct nf_plan *plan, struct nf_plan_lane *lane)
{
    uint32_t *parents = calloc(plan->participants, sizeof *lane->parents + sizeof *lane->levels);

    if (!parents)
        return false;
    for (uint32_t participant = 0; participant < plan->participants; participant++)
        parents[participant] = NF_ABSENT;
    lane->parents = parents;
    lane->levels = (uint8_t *)(parents + plan->participants);
    return true;
}

struct nf_plan_lane *nf_plan_add_lane(struct nf_plan *plan)
{
    struct nf_plan_lane lane = {0};

    if (plan->lane_count == NF_LANES_MAX || !nf_plan_empty_tree(plan, &lane))
        return NULL;
    plan->lanes[plan->lane_count] = lane;
    return &plan->lanes[plan->lane_count++];
}

void nf_plan_free(struct nf_plan *plan)
{
    while (plan->lane_count > 0)
        free(plan->lanes[--plan->lane_count].parents);
    plan->set_count = 0;
}

static uint32_t count_under(const struct nf_plan *plan, const uint32_t *parents, uint32_t parent)
{
    uint32_t count = 0;

    for (uint32_t participant = 0; participant < plan->participants; participant++)
        count += parents[participant] == parent;
    return count;
}

/* Returns for each participant how many others send to its lowest node, or NULL without memory. The
 * caller frees the array. */
static uint32_t *count_all_under(const struct nf_plan *plan, uint32_t lane)
{
    const uint32_t *parents = plan->lanes[lane].parents;
    uint32_t *below = calloc(plan->participants, sizeof *below);

    for (uint32_t participant = 0; below && participant < plan->participants; participant++) {
        if (parents[participant] < plan->participants && plan->lanes[lane].levels[participant] == 0)
            below[parents[participant]]++;
    }
    return below;
}

uint32_t nf_plan_height(const struct nf_plan *plan, uint32_t lane, uint32_t participant)
{
    const struct nf_plan_lane *tree = &plan->lanes[lane];
    uint64_t height = tree->parents[participant] == NF_ROOT;

    for (uint32_t child = 0; child < plan->participants; child++) {
        if (tree->parents[child] == participant)
            height = nf_max(height, tree->levels[child] + 1U);
    }
    return (uint32_t)height;
}

uint32_t nf_plan_children(const struct nf_plan *plan, uint32_t lane, uint32_t participant)
{
    return count_under(plan, plan->lanes[lane].parents, participant) +
           (participant < plan->ranks ? nf_plan_height(plan, lane, participant) : 0);
}

/* A node's children in their places. What a rank passes to a node of its own, which is its data or
 * the total of the level below, is listed as the rank itself. */
struct family {
    uint32_t count;
    uint32_t participants[NF_CHILDREN_MAX];
    uint32_t lowest[NF_CHILDREN_MAX]; /* The lowest rank below each child. */
};

static uint32_t place_in(const struct family *family, uint32_t child)
{
    uint32_t place = 0;

    while (place < family->count && family->participants[place] != child)
        place++;
    return place;
}

static struct family family_of(const struct nf_plan *plan, uint32_t lane, uint32_t participant,
                               uint32_t level)
{
    const struct nf_plan_lane *tree = &plan->lanes[lane];
    struct family family = {0};

    for (uint32_t rank = 0; rank < plan->ranks && family.count < NF_CHILDREN_MAX; rank++) {
        uint32_t child = rank;

        while (child != participant && child < plan->participants &&
               tree->parents[child] != participant)
            child = tree->parents[child];
        if (child >= plan->participants || (child != participant && tree->levels[child] > level))
            continue;
        child = tree->levels[child] < level ? participant : child;
        if (place_in(&family, child) == family.count) {
            family.participants[family.count] = child;
            family.lowest[family.count++] = rank;
        }
    }
    return family;
}

static uint16_t place_at(const struct nf_plan *plan, uint32_t lane, uint32_t parent, uint32_t level,
                         uint32_t child)
{
    struct family family = family_of(plan, lane, parent, level);

    return (uint16_t)(level << NF_LEVEL_SHIFT | place_in(&family, child));
}

uint16_t nf_plan_place(const struct nf_plan *plan, uint32_t lane, uint32_t parent, uint32_t child)
{
    return place_at(plan, lane, parent, child == parent ? 0 : plan->lanes[lane].levels[child],
                    child);
}

uint32_t nf_plan_rank_below(const struct nf_plan *plan, uint32_t lane, uint32_t participant,
                            uint32_t level, uint32_t child)
{
    struct family family = family_of(plan, lane, participant, level);

    return child < family.count ? family.lowest[child] : NF_ABSENT;
}

bool nf_plan_keeps_order(const struct nf_plan *plan, uint32_t lane)
{
    const uint32_t *parents = plan->lanes[lane].parents;
    /* For each participant, one past the last rank that was seen below it. */
    uint32_t *ends = calloc(plan->participants, sizeof *ends);
    bool ok = ends != NULL;

    for (uint32_t rank = 0; ok && rank < plan->ranks; rank++) {
        for (uint32_t participant = rank; participant < plan->participants;
             participant = parents[participant]) {
            ok &= ends[participant] == 0 || ends[participant] == rank;
            ends[participant] = rank + 1;
        }
    }
    free(ends);
    return ok;
}

uint32_t nf_plan_root(const struct nf_plan *plan, uint32_t lane)
{
    uint32_t participant = 0;

    while (plan->lanes[lane].parents[participant] != NF_ROOT)
        participant = plan->lanes[lane].parents[participant];
    return participant;
}

bool nf_plan_has_aggregator(const struct nf_plan *plan, uint32_t lane)
{
    for (uint32_t participant = plan->ranks; participant < plan->participants; participant++) {
        if (plan->lanes[lane].parents[participant] != NF_ABSENT)
            return true;
    }
    return false;
}

uint64_t nf_plan_lanes_of(const struct nf_plan *plan, uint32_t participant)
{
    uint64_t lanes = 0;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++)
        lanes |= (uint64_t)(plan->lanes[lane].parents[participant] != NF_ABSENT) << lane;
    return lanes;
}

uint64_t nf_plan_lanes_sharing_aggregators(const struct nf_plan *plan, uint64_t lanes)
{
    uint64_t kin = 0;

    for (uint32_t participant = plan->ranks; participant < plan->participants; participant++) {
        uint64_t own = nf_plan_lanes_of(plan, participant);

        kin |= own & lanes ? own : 0;
    }
    return kin;
}

struct nf_node_config nf_plan_node(const struct nf_plan *plan, uint32_t lane, uint32_t participant,
                                   uint32_t level)
{
    const uint32_t *parents = plan->lanes[lane].parents;
    uint32_t parent = parents[participant];
    struct nf_node_config config = {
        .token = plan->token,
        .epoch = plan->epoch,
        .lane = (uint8_t)lane,
        .flow = (uint8_t)plan->lanes[lane].flow,
        .participant = participant,
        .level = level,
        .children = family_of(plan, lane, participant, level).count,
        .window = plan->lanes[lane].window,
        .block = plan->block,
        .pool = plan->lanes[lane].pool,
        .first_sequence = plan->first_sequence,
        .pins = plan->is_clear,
        .catalog = plan->catalog,
    };

    if (level + 1 < nf_plan_height(plan, lane, participant)) {
        config.child = place_at(plan, lane, participant, level + 1, participant);
    } else if (parent == NF_ROOT) {
        config.root = true;
    } else {
        config.child = nf_plan_place(plan, lane, parent, participant);
        config.finishes = parents[parent] == NF_ROOT && nf_plan_children(plan, lane, parent) == 1;
    }
    return config;
}

static bool reaches_root(const struct nf_plan *plan, const uint32_t *parents, uint32_t participant)
{
    for (uint32_t steps = 0; steps < plan->participants && participant < plan->participants;
         steps++)
        participant = parents[participant];
    return participant == NF_ROOT;
}

static bool check_tree(const struct nf_plan *plan, uint32_t lane, const uint32_t *below,
                       struct nf_error *error)
{
    const uint32_t *parents = plan->lanes[lane].parents;

    if (count_under(plan, parents, NF_ROOT) != 1)
        return nf_fail(error, NETFOLD_ERR_INVALID, "lane %u needs exactly one root", lane);
    for (uint32_t participant = 0; participant < plan->participants; participant++) {
        bool rank = participant < plan->ranks;

        if (!rank && parents[participant] == NF_ABSENT)
            continue;
        if (!reaches_root(plan, parents, participant))
            return nf_fail(error, NETFOLD_ERR_INVALID,
                           "lane %u: participant %u does not reach the root", lane, participant);
        if (below[participant] + rank == 0 || below[participant] + rank > NF_CHILDREN_MAX)
            return nf_fail(error, NETFOLD_ERR_INVALID,
                           "lane %u: participant %u has %u children, not 1 to %d", lane,
                           participant, below[participant] + rank, NF_CHILDREN_MAX);
    }
    return true;
}

static bool check_lane(const struct nf_plan *plan, uint32_t index, struct nf_error *error)
{
    const struct nf_plan_lane *lane = &plan->lanes[index];

    if (__builtin_popcount(lane->window) != 1 || lane->window > NF_WINDOW_MAX ||
        lane->credit == 0 || lane->pool > NF_POOL_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "lane %u has a window of %u, a credit of %u and a pool of %u", index,
                       lane->window, lane->credit, lane->pool);
    uint32_t *below = count_all_under(plan, index);
    if (!below)
        return nf_fail_memory(error);
    bool ok = check_tree(plan, index, below, error);
    free(below);
    return ok;
}

bool nf_plan_check(const struct nf_plan *plan, struct nf_error *error)
{
    if (plan->block < NF_BLOCK_MIN || plan->block > NF_BLOCK_MAX || plan->block % NF_BLOCK_ALIGN)
        return nf_fail(error, NETFOLD_ERR_INVALID, "a block cannot hold %u bytes", plan->block);
    if (plan->ranks == 0 || plan->participants < plan->ranks || plan->set_count == 0)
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
