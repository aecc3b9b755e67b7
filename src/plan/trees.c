#include "plan/trees.h"

#include "base/numbers.h"
#include "proto/order.h"

#include <string.h>

/* The most trees at one aggregator. If ranks must fold beneath it, they take turns, tree by
 * tree. */
#define TURNS_MAX 4
/* Without aggregators, trees are added for taking turns only up to this many lanes, since thinner
 * lanes have smaller batches. */
#define LANES_FOR_TURNS 16
/* Operations up to this size stay on the lead lane. They fill one batch, and stripes of them would
 * fill none. */
#define SMALL_BYTES (16 * NF_KIB)
#define DIRECTIONS 2

struct builder {
    struct nf_plan *plan;
    enum nf_lane_kind kind;
    uint32_t lanes_max;
    struct nf_order order;
    uint32_t trees;
};

/* The flows that threads have added all pass one gateway, so they spare no turns. */
static uint64_t flows_of_thread(const struct builder *builder, uint32_t flows)
{
    return nf_divide_up(flows, nf_plan_threads(builder->plan));
}

/* Adds a tree, as `flows` lanes. */
static bool add_tree(struct builder *builder, struct nf_tree_shape shape, uint32_t flows)
{
    size_t participants = builder->plan->participants;

    for (uint32_t flow = 0; flow < flows; flow++) {
        struct nf_plan_lane *lane = nf_plan_add_lane(builder->plan);

        if (!lane)
            return false;
        lane->flow = flow;
        lane->kind = builder->kind;
        lane->turn = builder->trees;
        if (flow == 0) {
            nf_order_build_tree(&builder->order, lane, shape);
        } else {
            memcpy(lane->parents, lane[-1].parents, participants * sizeof *lane->parents);
            memcpy(lane->levels, lane[-1].levels, participants * sizeof *lane->levels);
        }
    }
    builder->trees++;
    return true;
}

static bool add_rank_trees(struct builder *builder, uint32_t flows)
{
    struct nf_order *order = &builder->order;
    uint32_t roots = (uint32_t)nf_min(order->machines, builder->lanes_max);

    flows = (uint32_t)nf_min(flows, builder->lanes_max / roots);
    uint64_t room = nf_min(LANES_FOR_TURNS / flows_of_thread(builder, flows),
                           nf_max(builder->lanes_max / flows, 1));
    uint32_t turns = (uint32_t)nf_max(nf_min(order->fullest, room / roots), 1);
    /* The roots' loads count from the start, so that the other machines run the lower nodes. */
    for (uint32_t root = 0; root < roots; root++)
        order->loads[root * order->machines / roots] =
            turns * order->machines / nf_order_group_size(order);
    for (uint32_t tree = 0; tree < roots * turns; tree++) {
        struct nf_tree_shape shape = {NF_ABSENT, tree / turns * order->machines / roots};

        if (!add_tree(builder, shape, flows))
            return false;
    }
    return true;
}

static uint32_t count_usable(const struct nf_plan *plan, const struct nf_tree_options *options)
{
    uint32_t count = 0;

    for (uint32_t participant = plan->ranks; participant < plan->participants; participant++)
        count += nf_tree_options_use(options, participant - plan->ranks);
    return count;
}

/* Returns how many times each of `count` aggregators has its trees, within so many lanes. */
static uint32_t count_directions(const struct nf_tree_options *options, uint32_t count,
                                 uint32_t lanes)
{
    return options->duplex && count > 0 && lanes / count >= DIRECTIONS ? DIRECTIONS : 1;
}

static bool add_aggregator_trees(struct builder *builder, const struct nf_tree_options *options,
                                 uint32_t count, uint32_t flows)
{
    uint32_t directions = count_directions(options, count, builder->lanes_max);
    /* The lanes available to each aggregator, in each direction. */
    uint32_t room = builder->lanes_max / count / directions;
    uint32_t turns = (uint32_t)nf_max(
        nf_order_group_size(&builder->order),
        nf_divide_up(builder->order.fullest, count * flows_of_thread(builder, flows)));

    flows = (uint32_t)nf_min(flows, room);
    turns = directions * (uint32_t)nf_min(nf_min(turns, TURNS_MAX), room / flows);
    for (uint32_t i = 0; count > 0; count -= nf_tree_options_use(options, i++)) {
        for (uint32_t turn = 0; nf_tree_options_use(options, i) && turn < turns; turn++) {
            if (!add_tree(builder, (struct nf_tree_shape){builder->plan->ranks + i}, flows))
                return false;
        }
    }
    return true;
}

/* Counts the machines that hold a root, whose trees are adjacent. Returns 0 with an aggregator, and
 * for two machines, which have no third to forward to. */
static uint32_t count_forwarders(const struct nf_plan *plan, enum nf_lane_kind kind)
{
    uint32_t machines = 0;
    uint32_t previous = NF_ABSENT;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        if (plan->lanes[lane].kind != kind)
            continue;
        if (nf_plan_has_aggregator(plan, lane))
            return 0;
        uint32_t root = nf_plan_root(plan, lane);
        machines += !nf_plan_is_local(plan, root, previous);
        previous = root;
    }
    return machines > 2 ? machines : 0;
}

static struct nf_plan_set *add_set(struct nf_plan *plan, enum nf_lane_kind kind)
{
    struct nf_plan_set *set = &plan->sets[plan->set_count++];

    *set = (struct nf_plan_set){.bytes_max = UINT64_MAX, .spare = kind == NF_SPARE};
    for (uint32_t lane = 0; lane < plan->lane_count; lane++)
        set->shares[lane] = plan->lanes[lane].kind == kind;
    return set;
}

/* Returns a bit for each collective in which an aggregator takes nothing off the busiest link.
 * Between two machines, it would only add a hop to a broadcast or a reduce. */
static uint32_t unaided_collectives(const struct nf_plan *plan)
{
    uint32_t segmented = 1U << NF_REDUCE_SCATTER | 1U << NF_ALLGATHER;
    uint32_t rooted = 1U << NF_BROADCAST | 1U << NF_REDUCE;

    return nf_plan_machine_count(plan) == 2 ? segmented | rooted : segmented;
}

/* If the ranks have trees of their own, those carry the collectives that aggregators cannot speed
 * up. */
struct nf_plan_set *nf_plan_add_sets(struct nf_plan *plan, uint32_t first, enum nf_lane_kind kind)
{
    struct nf_plan_set *small = &plan->sets[plan->set_count++];

    *small = (struct nf_plan_set){.bytes_max = SMALL_BYTES, .spare = kind == NF_SPARE};
    small->shares[first] = 1;
    if (plan->lanes[plan->lane_count - 1].kind == NF_EXTRA) {
        struct nf_plan_set *unaided = add_set(plan, NF_EXTRA);

        unaided->excluded = ~unaided_collectives(plan);
        unaided->forwarders = count_forwarders(plan, NF_EXTRA);
        unaided->joins_two = nf_plan_machine_count(plan) == 2;
    }
    return add_set(plan, kind);
}

/* The aggregators' trees alternate between the directions. Allgathers take the odd ones, because
 * every operation starts on lane 0. There, a reduce-scatter that follows an allgather waits for
 * only one block. */
static void add_duplex_sets(struct nf_plan *plan)
{
    uint32_t gathering = 1U << NF_ALLGATHER | 1U << NF_BARRIER;

    for (uint32_t gathers = 0; gathers < DIRECTIONS; gathers++) {
        struct nf_plan_set *set = add_set(plan, NF_USUAL);

        set->duplex = true;
        set->excluded = gathers ? ~gathering : gathering;
        for (uint32_t lane = 0; lane < plan->lane_count; lane++)
            set->shares[lane] &= plan->lanes[lane].turn % DIRECTIONS == gathers;
    }
}

/* If `options` is NULL, the trees use only ranks. */
static bool add_trees(struct builder builder, const struct nf_tree_options *options, uint32_t flows,
                      struct nf_error *error)
{
    uint32_t aggregators =
        options ? (uint32_t)nf_min(count_usable(builder.plan, options), builder.lanes_max) : 0;
    bool ok = nf_order_init(&builder.order, builder.plan, builder.kind == NF_SPARE);

    if (ok && builder.order.machines > 0 && flows > 0) {
        ok = aggregators > 0 ? add_aggregator_trees(&builder, options, aggregators, flows)
                             : add_rank_trees(&builder, flows);
    }
    nf_order_free(&builder.order);
    return ok || nf_fail_memory(error);
}

/* Whether every lane, and every stand-in for one, folds the ranks from the lowest to the highest.
 */
static bool keeps_rank_order(const struct nf_plan *plan)
{
    for (uint32_t rank = 1; rank < plan->ranks; rank++) {
        if (nf_plan_machine(plan, rank) < nf_plan_machine(plan, rank - 1))
            return false;
    }
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        if (!nf_plan_keeps_order(plan, lane))
            return false;
    }
    return true;
}

/* Returns the operators that the plan's current lanes cannot carry. */
static uint64_t find_spare_operators(const struct nf_plan *plan, uint64_t lacking)
{
    uint64_t ordered = 0;

    for (uint32_t i = 0; plan->catalog && i < plan->catalog->count; i++)
        ordered |= (uint64_t)!plan->catalog->operators[i].commutative << i;
    return ordered && !keeps_rank_order(plan) ? lacking | ordered : lacking;
}

bool nf_plan_add_spare_trees(struct nf_plan *plan, uint64_t lacking, struct nf_error *error)
{
    uint32_t first = plan->lane_count;

    plan->spare_operators = find_spare_operators(plan, lacking);
    if (!plan->spare_operators || plan->is_isolated)
        return true;
    if (!add_trees((struct builder){plan, NF_SPARE, NF_LANES_MAX - first}, NULL, 1, error))
        return false;
    nf_plan_add_sets(plan, first, NF_SPARE);
    return true;
}

/* Uses at most `room` lanes. If the ranks get trees of their own too, the aggregators take half, or
 * one lane each if that is more. */
static bool add_usual_trees(struct nf_plan *plan, const struct nf_tree_options *options,
                            uint32_t room, struct nf_error *error)
{
    uint32_t aggregators = count_usable(plan, options);
    bool measures = options->measures && aggregators > 0 && aggregators < room;
    uint32_t lanes = measures ? (uint32_t)nf_max(room / 2, aggregators) : room;

    if (!add_trees((struct builder){plan, NF_USUAL, lanes}, options, options->flows, error) ||
        (measures && !add_trees((struct builder){plan, NF_EXTRA, room - plan->lane_count}, NULL,
                                nf_plan_threads(plan), error)))
        return false;
    struct nf_plan_set *set = nf_plan_add_sets(plan, NF_LEAD_LANE, NF_USUAL);
    set->measured = measures;
    set->forwarders = count_forwarders(plan, NF_USUAL);
    set->joins_two = aggregators == 0 && nf_plan_machine_count(plan) == 2;
    if (count_directions(options, aggregators, lanes) == DIRECTIONS)
        add_duplex_sets(plan);
    return true;
}

bool nf_plan_make_trees(struct nf_plan *plan, const struct nf_tree_options *options,
                        struct nf_error *error)
{
    if (!add_usual_trees(plan, options, NF_LANES_MAX, error))
        return false;
    if (plan->lane_count > NF_LANES_MAX / 2 && find_spare_operators(plan, options->lacking)) {
        nf_plan_free(plan);
        if (!add_usual_trees(plan, options, NF_LANES_MAX / 2, error))
            return false;
    }
    return nf_plan_add_spare_trees(plan, options->lacking, error);
}

/* The aggregators that take part follow each other in a ring. */
static uint32_t next_usable(const struct nf_plan *plan, const struct nf_tree_options *options,
                            uint32_t aggregator)
{
    do
        aggregator = (aggregator + 1) % (plan->participants - plan->ranks);
    while (!nf_tree_options_use(options, aggregator));
    return aggregator;
}

bool nf_plan_move_roots(struct nf_plan *plan, const struct nf_plan *old,
                        const struct nf_tree_options *options, struct nf_error *error)
{
    uint32_t participants = plan->participants;
    uint32_t aggregator = participants - plan->ranks - 1;
    uint16_t epoch = plan->epoch;

    if (count_usable(plan, options) == 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "no aggregator stands in");
    *plan = *old;
    plan->epoch = epoch;
    plan->participants = participants;
    for (plan->lane_count = 0; plan->lane_count < old->lane_count; plan->lane_count++) {
        const struct nf_plan_lane *from = &old->lanes[plan->lane_count];
        struct nf_plan_lane *lane = &plan->lanes[plan->lane_count];

        if (!nf_plan_empty_tree(plan, lane))
            return nf_fail_memory(error);
        aggregator = next_usable(plan, options, aggregator);
        lane->parents[plan->ranks + aggregator] = NF_ROOT;
        for (uint32_t rank = 0; rank < plan->ranks; rank++) {
            lane->parents[rank] =
                from->parents[rank] < plan->ranks ? from->parents[rank] : plan->ranks + aggregator;
            lane->levels[rank] = from->levels[rank];
        }
    }
    return nf_plan_check(plan, error);
}
