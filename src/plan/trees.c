#include "plan/trees.h"

#include "base/numbers.h"

/* When there are more ranks than trees, a narrow fan-in spreads the folding over all of them. */
#define DEEP_FAN_IN 16
/* Trees at one aggregator when ranks must fold beneath it, so that they take turns. */
#define TURNS_MAX 4
/* Smaller operations stay on the lead lane: they fill one batch, and stripes would fill none. */
#define SMALL_BYTES (16 * NF_KIB)

/* Hangs `count` ranks under `root`, from rank `first` on and wrapping round. The root takes `top`
 * of them. Each further level is dealt out evenly over the one above. */
static void grow(const struct nf_plan *plan, uint32_t *parents, uint32_t root, uint32_t first,
                 uint32_t count, uint32_t top)
{
    uint32_t above = 0; /* where the level above starts, and its size */
    uint32_t above_size = 0;

    parents[root] = NF_ROOT;
    for (uint32_t placed = 0; placed < count;) {
        uint32_t room = placed == 0 ? top : above_size * DEEP_FAN_IN;
        uint32_t size = (uint32_t)nf_min(room, count - placed);

        for (uint32_t i = 0; i < size; i++) {
            uint32_t parent = placed == 0 ? root : (first + above + i % above_size) % plan->ranks;

            parents[(first + placed + i) % plan->ranks] = parent;
        }
        above = placed;
        above_size = size;
        placed += size;
    }
}

/* Adds a tree, as `flows` lanes. With an aggregator as root, `first` is its first child. */
static bool add_tree(struct nf_plan *plan, uint32_t root, uint32_t first, uint32_t flows)
{
    for (uint32_t flow = 0; flow < flows; flow++) {
        struct nf_plan_lane *lane = nf_plan_add_lane(plan);

        if (!lane)
            return false;
        lane->flow = flow;
        if (root >= plan->ranks)
            grow(plan, lane->parents, root, first, plan->ranks, NF_CHILDREN_MAX);
        else
            grow(plan, lane->parents, root, root + 1, plan->ranks - 1,
                 plan->ranks <= NF_CHILDREN_MAX ? NF_CHILDREN_MAX : DEEP_FAN_IN);
    }
    return true;
}

static bool add_rank_trees(struct nf_plan *plan, uint32_t flows)
{
    uint32_t trees = (uint32_t)nf_min(plan->ranks, NF_LANES_MAX);

    flows = (uint32_t)nf_min(flows, NF_LANES_MAX / trees);
    for (uint32_t tree = 0; tree < trees; tree++) {
        if (!add_tree(plan, tree * plan->ranks / trees, 0, flows))
            return false;
    }
    return true;
}

static bool add_aggregator_trees(struct nf_plan *plan, uint64_t usable, uint32_t flows)
{
    uint32_t count = (uint32_t)__builtin_popcountll(usable);
    uint32_t room = NF_LANES_MAX / count; /* lanes for each aggregator */
    uint32_t turns = (uint32_t)nf_divide_up(plan->ranks, NF_CHILDREN_MAX);
    uint32_t tree = 0;

    flows = (uint32_t)nf_min(flows, room);
    turns = (uint32_t)nf_min(nf_min(turns, TURNS_MAX), room / flows);
    for (; usable; usable &= usable - 1) {
        uint32_t root = plan->ranks + (uint32_t)__builtin_ctzll(usable);

        for (uint32_t turn = 0; turn < turns; turn++, tree++) {
            if (!add_tree(plan, root, tree * plan->ranks / (count * turns), flows))
                return false;
        }
    }
    return true;
}

bool nf_plan_make_trees(struct nf_plan *plan, uint64_t usable, uint32_t flows,
                        struct nf_error *error)
{
    if (!(usable ? add_aggregator_trees(plan, usable, flows) : add_rank_trees(plan, flows)))
        return nf_fail_memory(error);
    plan->set_count = 2;
    plan->sets[0] = (struct nf_plan_set){.bytes_max = SMALL_BYTES, .shares[NF_LEAD_LANE] = 1};
    plan->sets[1] = (struct nf_plan_set){.bytes_max = UINT64_MAX};
    for (uint32_t lane = 0; lane < plan->lane_count; lane++)
        plan->sets[1].shares[lane] = 1;
    return true;
}
