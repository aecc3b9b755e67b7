#include "plan/trees.h"

#include "base/numbers.h"

#include <stdlib.h>

/* When there are more ranks than trees, a narrow fan-in spreads the folding over all of them. */
#define DEEP_FAN_IN 16
/* Trees at one aggregator when ranks must fold beneath it, so that they take turns. */
#define TURNS_MAX 4
/* Without aggregators, turns stop at this many lanes: thinner lanes have smaller batches. */
#define LANES_FOR_TURNS 16
/* Smaller operations stay on the lead lane: they fill one batch, and stripes would fill none. */
#define SMALL_BYTES (16 * NF_KIB)

struct ranks {
    uint32_t *numbers;
    uint32_t count;
};

struct builder {
    struct nf_plan *plan;
    struct ranks *machines;
    struct ranks gateways; /* of the tree in the making, one for each machine */
    uint32_t fullest;      /* the most ranks on one machine */
    uint32_t trees;
};

/* Hangs the ranks under `root`, from place `first` on and wrapping round. If the root is among
 * them, it has that place. It takes `top` children, and each further level is dealt out evenly over
 * the one above. */
static void grow(uint32_t *parents, uint32_t root, struct ranks ranks, uint32_t first, uint32_t top)
{
    uint32_t placed = ranks.numbers[first % ranks.count] == root;
    uint32_t above = 0; /* where the level above starts, and its size */
    uint32_t above_size = 0;

    while (placed < ranks.count) {
        uint32_t room = above_size == 0 ? top : above_size * DEEP_FAN_IN;
        uint32_t size = (uint32_t)nf_min(room, ranks.count - placed);

        for (uint32_t i = 0; i < size; i++)
            parents[ranks.numbers[(first + placed + i) % ranks.count]] =
                above_size == 0 ? root
                                : ranks.numbers[(first + above + i % above_size) % ranks.count];
        above = placed;
        above_size = size;
        placed += size;
    }
}

/* The root is `aggregator`, with machine `first` as its first child, or else that machine. */
static void grow_tree(struct builder *builder, uint32_t *parents, uint32_t aggregator,
                      uint32_t first)
{
    struct ranks gateways = builder->gateways;

    for (uint32_t i = 0; i < gateways.count; i++) {
        struct ranks machine = builder->machines[i];

        gateways.numbers[i] = machine.numbers[builder->trees % machine.count];
        grow(parents, gateways.numbers[i], machine, builder->trees, DEEP_FAN_IN);
    }
    uint32_t root = aggregator == NF_ABSENT ? gateways.numbers[first] : aggregator;
    bool flat = root == aggregator ||
                gateways.count + nf_min(builder->fullest - 1, DEEP_FAN_IN) <= NF_CHILDREN_MAX;

    parents[root] = NF_ROOT;
    grow(parents, root, gateways, first, flat ? NF_CHILDREN_MAX : DEEP_FAN_IN);
}

/* Adds a tree, as `flows` lanes. */
static bool add_tree(struct builder *builder, uint32_t aggregator, uint32_t first, uint32_t flows)
{
    for (uint32_t flow = 0; flow < flows; flow++) {
        struct nf_plan_lane *lane = nf_plan_add_lane(builder->plan);

        if (!lane)
            return false;
        lane->flow = flow;
        grow_tree(builder, lane->parents, aggregator, first);
    }
    builder->trees++;
    return true;
}

static bool add_rank_trees(struct builder *builder, uint32_t flows)
{
    uint32_t machines = builder->gateways.count;
    uint32_t roots = (uint32_t)nf_min(machines, NF_LANES_MAX);

    flows = (uint32_t)nf_min(flows, NF_LANES_MAX / roots);
    uint64_t turns = nf_max(nf_min(builder->fullest, LANES_FOR_TURNS / (roots * flows)), 1);
    for (uint32_t tree = 0; tree < roots * turns; tree++) {
        if (!add_tree(builder, NF_ABSENT, (uint32_t)(tree / turns * machines / roots), flows))
            return false;
    }
    return true;
}

static bool add_aggregator_trees(struct builder *builder, uint64_t usable, uint32_t flows)
{
    uint32_t machines = builder->gateways.count;
    uint32_t count = (uint32_t)__builtin_popcountll(usable);
    uint32_t room = NF_LANES_MAX / count; /* lanes for each aggregator */
    uint32_t turns = (uint32_t)nf_max(nf_divide_up(machines, NF_CHILDREN_MAX),
                                      nf_divide_up(builder->fullest, (uint64_t)count * flows));

    flows = (uint32_t)nf_min(flows, room);
    turns = (uint32_t)nf_min(nf_min(turns, TURNS_MAX), room / flows);
    for (; usable; usable &= usable - 1) {
        uint32_t root = builder->plan->ranks + (uint32_t)__builtin_ctzll(usable);

        for (uint32_t turn = 0; turn < turns; turn++) {
            if (!add_tree(builder, root, builder->trees * machines / (count * turns), flows))
                return false;
        }
    }
    return true;
}

/* Lists each machine's ranks, in `room`. */
static void sort_ranks(struct builder *builder, uint32_t *room)
{
    const struct nf_plan *plan = builder->plan;

    for (uint32_t rank = 0; rank < plan->ranks; rank++)
        builder->gateways.count += builder->machines[nf_plan_machine(plan, rank)].count++ == 0;
    for (uint32_t i = 0; i < builder->gateways.count; i++) {
        uint32_t count = builder->machines[i].count;

        builder->fullest = (uint32_t)nf_max(builder->fullest, count);
        builder->machines[i] = (struct ranks){room, 0};
        room += count;
    }
    for (uint32_t rank = 0; rank < plan->ranks; rank++) {
        struct ranks *machine = &builder->machines[nf_plan_machine(plan, rank)];

        machine->numbers[machine->count++] = rank;
    }
}

static bool add_trees(struct nf_plan *plan, uint64_t usable, uint32_t flows)
{
    uint32_t *numbers = calloc(2 * (size_t)plan->ranks, sizeof *numbers);
    struct builder builder = {plan, calloc(plan->ranks, sizeof(struct ranks)), {numbers, 0}};
    bool ok = numbers && builder.machines;

    if (ok)
        sort_ranks(&builder, numbers + plan->ranks);
    if (ok && builder.gateways.count > 0 && flows > 0) {
        ok = usable ? add_aggregator_trees(&builder, usable, flows)
                    : add_rank_trees(&builder, flows);
    }
    free(builder.machines);
    free(numbers);
    return ok;
}

bool nf_plan_make_trees(struct nf_plan *plan, uint64_t usable, uint32_t flows,
                        struct nf_error *error)
{
    if (!add_trees(plan, usable, flows))
        return nf_fail_memory(error);
    plan->set_count = 2;
    plan->sets[0] = (struct nf_plan_set){.bytes_max = SMALL_BYTES, .shares[NF_LEAD_LANE] = 1};
    plan->sets[1] = (struct nf_plan_set){.bytes_max = UINT64_MAX};
    for (uint32_t lane = 0; lane < plan->lane_count; lane++)
        plan->sets[1].shares[lane] = 1;
    return true;
}
