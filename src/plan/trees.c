#include "plan/trees.h"

#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>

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
    enum nf_lane_kind kind;
    uint32_t lanes_max;
    struct ranks *machines;
    struct ranks gateways; /* of the tree in the making, one for each machine */
    uint32_t *loads;       /* for each rank, its children in all trees so far */
    uint32_t fullest;      /* the most ranks on one machine */
    uint32_t trees;
};

static void grow(struct builder *builder, uint32_t *parents, uint32_t root, struct ranks ranks,
                 uint32_t top);

static uint32_t least_loaded(const struct builder *builder, struct ranks ranks)
{
    uint32_t best = ranks.numbers[0];

    for (uint32_t i = 1; i < ranks.count; i++) {
        if (builder->loads[ranks.numbers[i]] < builder->loads[best])
            best = ranks.numbers[i];
    }
    return best;
}

/* Cuts the ranks into even runs. The one of each that folds least so far hangs under `parent`, and
 * has the rest of its run below it. */
// NOLINTNEXTLINE(misc-no-recursion): each level has a sixteenth of the ranks
static void hang(struct builder *builder, uint32_t *parents, uint32_t parent, struct ranks ranks,
                 uint32_t runs)
{
    for (uint32_t i = 0; i < runs; i++) {
        uint32_t first = ranks.count * i / runs;
        struct ranks run = {ranks.numbers + first, ranks.count * (i + 1) / runs - first};
        uint32_t head = least_loaded(builder, run);

        parents[head] = parent;
        grow(builder, parents, head, run, DEEP_FAN_IN);
    }
}

/* Hangs the ranks under `root`, which takes at most `top` children, and may be among them. Every
 * subtree is a run of the list, so consecutive ranks give a tree that keeps their order. */
// NOLINTNEXTLINE(misc-no-recursion)
static void grow(struct builder *builder, uint32_t *parents, uint32_t root, struct ranks ranks,
                 uint32_t top)
{
    struct ranks before = {ranks.numbers, 0};

    while (before.count < ranks.count && ranks.numbers[before.count] != root)
        before.count++;
    uint32_t skipped = (uint32_t)nf_min(before.count + 1, ranks.count);
    struct ranks after = {ranks.numbers + skipped, ranks.count - skipped};
    uint32_t others = before.count + after.count;
    if (others == 0)
        return;
    uint32_t children = (uint32_t)nf_min(others, top);
    uint32_t runs_before = (uint32_t)nf_min(nf_divide_up((uint64_t)children * before.count, others),
                                            children - (after.count > 0));
    if (root < builder->plan->ranks)
        builder->loads[root] += children;
    hang(builder, parents, root, before, runs_before);
    hang(builder, parents, root, after, children - runs_before);
}

/* The root is `aggregator`, or else machine `first`. */
static void grow_tree(struct builder *builder, uint32_t *parents, uint32_t aggregator,
                      uint32_t first)
{
    struct ranks gateways = builder->gateways;

    for (uint32_t i = 0; i < gateways.count; i++) {
        struct ranks machine = builder->machines[i];

        gateways.numbers[i] = machine.numbers[builder->trees % machine.count];
        grow(builder, parents, gateways.numbers[i], machine, DEEP_FAN_IN);
    }
    uint32_t root = aggregator == NF_ABSENT ? gateways.numbers[first] : aggregator;
    bool flat = root == aggregator ||
                gateways.count + nf_min(builder->fullest - 1, DEEP_FAN_IN) <= NF_CHILDREN_MAX;

    parents[root] = NF_ROOT;
    grow(builder, parents, root, gateways, flat ? NF_CHILDREN_MAX : DEEP_FAN_IN);
}

/* Adds a tree, as `flows` lanes. */
static bool add_tree(struct builder *builder, uint32_t aggregator, uint32_t first, uint32_t flows)
{
    for (uint32_t flow = 0; flow < flows; flow++) {
        struct nf_plan_lane *lane = nf_plan_add_lane(builder->plan);

        if (!lane)
            return false;
        lane->flow = flow;
        lane->kind = builder->kind;
        if (flow == 0)
            grow_tree(builder, lane->parents, aggregator, first);
        else
            memcpy(lane->parents, lane[-1].parents, builder->plan->hosts * sizeof *lane->parents);
    }
    builder->trees++;
    return true;
}

static bool add_rank_trees(struct builder *builder, uint32_t flows)
{
    uint32_t machines = builder->gateways.count;
    uint32_t roots = (uint32_t)nf_min(machines, builder->lanes_max);

    flows = (uint32_t)nf_min(flows, builder->lanes_max / roots);
    uint64_t turns = nf_max(nf_min(builder->fullest, LANES_FOR_TURNS / (roots * flows)), 1);
    for (uint32_t tree = 0; tree < roots * turns; tree++) {
        if (!add_tree(builder, NF_ABSENT, (uint32_t)(tree / turns * machines / roots), flows))
            return false;
    }
    return true;
}

static uint32_t count_usable(const struct nf_plan *plan, const struct nf_tree_wishes *wishes)
{
    uint32_t count = 0;

    for (uint32_t host = plan->ranks; wishes && host < plan->hosts; host++)
        count += nf_wishes_use(wishes, host - plan->ranks);
    return count;
}

static bool add_aggregator_trees(struct builder *builder, const struct nf_tree_wishes *wishes,
                                 uint32_t count, uint32_t flows)
{
    uint32_t machines = builder->gateways.count;
    uint32_t room = builder->lanes_max / count; /* lanes for each aggregator */
    uint32_t turns = (uint32_t)nf_max(nf_divide_up(machines, NF_CHILDREN_MAX),
                                      nf_divide_up(builder->fullest, (uint64_t)count * flows));

    flows = (uint32_t)nf_min(flows, room);
    turns = (uint32_t)nf_min(nf_min(turns, TURNS_MAX), room / flows);
    for (uint32_t i = 0; count > 0; count -= nf_wishes_use(wishes, i++)) {
        for (uint32_t turn = 0; nf_wishes_use(wishes, i) && turn < turns; turn++) {
            if (!add_tree(builder, builder->plan->ranks + i, 0, flows))
                return false;
        }
    }
    return true;
}

/* For spare trees, each run of consecutive ranks on a machine counts as a machine of its own. */
static void number_machines(const struct builder *builder, uint32_t *machines)
{
    const struct nf_plan *plan = builder->plan;

    for (uint32_t rank = 0; rank < plan->ranks; rank++) {
        if (builder->kind == NF_SPARE && rank > 0)
            machines[rank] = machines[rank - 1] + !nf_plan_is_local(plan, rank - 1, rank);
        else
            machines[rank] = nf_plan_machine(plan, rank);
    }
}

/* Lists each machine's ranks, in `room`. */
static void sort_ranks(struct builder *builder, uint32_t *machines, uint32_t *room)
{
    const struct nf_plan *plan = builder->plan;

    number_machines(builder, machines);
    for (uint32_t rank = 0; rank < plan->ranks; rank++)
        builder->gateways.count += builder->machines[machines[rank]].count++ == 0;
    for (uint32_t i = 0; i < plan->ranks; i++) {
        uint32_t count = builder->machines[i].count;

        builder->fullest = (uint32_t)nf_max(builder->fullest, count);
        builder->machines[i] = (struct ranks){room, 0};
        room += count;
    }
    for (uint32_t rank = 0; rank < plan->ranks; rank++) {
        struct ranks *machine = &builder->machines[machines[rank]];

        machine->numbers[machine->count++] = rank;
    }
}

static struct nf_plan_set *add_set(struct nf_plan *plan, enum nf_lane_kind kind)
{
    struct nf_plan_set *set = &plan->sets[plan->set_count++];

    *set = (struct nf_plan_set){.bytes_max = UINT64_MAX, .spare = kind == NF_SPARE};
    for (uint32_t lane = 0; lane < plan->lane_count; lane++)
        set->shares[lane] = plan->lanes[lane].kind == kind;
    return set;
}

/* Where the ranks have trees of their own, those take what aggregators cannot speed up. */
struct nf_plan_set *nf_plan_add_sets(struct nf_plan *plan, uint32_t first, enum nf_lane_kind kind)
{
    struct nf_plan_set *small = &plan->sets[plan->set_count++];

    *small = (struct nf_plan_set){.bytes_max = SMALL_BYTES, .spare = kind == NF_SPARE};
    small->shares[first] = 1;
    if (plan->lanes[plan->lane_count - 1].kind == NF_EXTRA)
        add_set(plan, NF_EXTRA)->segmented = true;
    return add_set(plan, kind);
}

/* Without wishes, they are trees of ranks. */
static bool add_trees(struct builder builder, const struct nf_tree_wishes *wishes, uint32_t flows,
                      struct nf_error *error)
{
    uint32_t aggregators = (uint32_t)nf_min(count_usable(builder.plan, wishes), builder.lanes_max);
    size_t ranks = builder.plan->ranks;
    uint32_t *numbers = calloc(4 * ranks, sizeof *numbers);

    builder.machines = calloc(ranks, sizeof *builder.machines);
    bool ok = numbers && builder.machines;
    if (ok) {
        builder.gateways.numbers = numbers;
        builder.loads = numbers + ranks;
        sort_ranks(&builder, numbers + 2 * ranks, numbers + 3 * ranks);
    }
    if (ok && builder.gateways.count > 0 && flows > 0) {
        ok = aggregators > 0 ? add_aggregator_trees(&builder, wishes, aggregators, flows)
                             : add_rank_trees(&builder, flows);
    }
    free(builder.machines);
    free(numbers);
    return ok || nf_fail_memory(error);
}

/* The operators that the plan's lanes so far cannot take. */
static uint64_t find_spare_operators(const struct nf_plan *plan, uint64_t lacking)
{
    uint64_t ordered = 0;

    for (uint32_t i = 0; plan->catalog && i < plan->catalog->count; i++)
        ordered |= (uint64_t)!plan->catalog->operators[i].commutative << i;
    for (uint32_t lane = 0; ordered && lane < plan->lane_count; lane++) {
        if (!nf_plan_keeps_order(plan, lane))
            return lacking | ordered;
    }
    return lacking;
}

bool nf_plan_add_spare_trees(struct nf_plan *plan, uint64_t lacking, struct nf_error *error)
{
    uint32_t first = plan->lane_count;

    plan->spare_operators = find_spare_operators(plan, lacking);
    if (!plan->spare_operators)
        return true;
    if (!add_trees((struct builder){plan, NF_SPARE, NF_LANES_MAX - first}, NULL, 1, error))
        return false;
    nf_plan_add_sets(plan, first, NF_SPARE);
    return true;
}

/* Within so many lanes. The aggregators leave the ranks' own trees at least half of them. */
static bool add_usual_trees(struct nf_plan *plan, const struct nf_tree_wishes *wishes,
                            uint32_t room, struct nf_error *error)
{
    uint32_t aggregators = count_usable(plan, wishes);
    bool measures = wishes->measures && aggregators > 0 && aggregators < room;
    uint32_t lanes = measures ? (uint32_t)nf_max(room / 2, aggregators) : room;

    if (!add_trees((struct builder){plan, NF_USUAL, lanes}, wishes, wishes->flows, error) ||
        (measures &&
         !add_trees((struct builder){plan, NF_EXTRA, room - plan->lane_count}, NULL, 1, error)))
        return false;
    nf_plan_add_sets(plan, NF_LEAD_LANE, NF_USUAL)->measured = measures;
    return true;
}

bool nf_plan_make_trees(struct nf_plan *plan, const struct nf_tree_wishes *wishes,
                        struct nf_error *error)
{
    if (!add_usual_trees(plan, wishes, NF_LANES_MAX, error))
        return false;
    if (plan->lane_count > NF_LANES_MAX / 2 && find_spare_operators(plan, wishes->lacking)) {
        nf_plan_free(plan);
        if (!add_usual_trees(plan, wishes, NF_LANES_MAX / 2, error))
            return false;
    }
    return nf_plan_add_spare_trees(plan, wishes->lacking, error);
}
