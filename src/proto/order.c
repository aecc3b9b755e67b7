#include "proto/order.h"

#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>

/* Below the root, a narrow fan-in spreads the folding over more ranks. */
#define FAN_IN 16

static void number_machines(struct nf_order *order, const struct nf_plan *plan, bool in_runs)
{
    for (uint32_t rank = 0; rank < plan->ranks; rank++) {
        uint32_t machine = nf_plan_machine(plan, rank);

        if (in_runs && rank > 0)
            machine = order->machine_of[rank - 1] + !nf_plan_is_local(plan, rank - 1, rank);
        order->machine_of[rank] = machine;
        order->machines = (uint32_t)nf_max(order->machines, machine + 1);
    }
}

/* A counting sort, in which `ends` first has the machines' sizes, and then their starts. */
static void sort_ranks(struct nf_order *order)
{
    for (uint32_t rank = 0; rank < order->rank_count; rank++)
        order->fullest = (uint32_t)nf_max(order->fullest, ++order->ends[order->machine_of[rank]]);
    for (uint32_t machine = 0, start = 0; machine < order->machines; machine++) {
        uint32_t size = order->ends[machine];

        order->ends[machine] = start;
        start += size;
    }
    for (uint32_t rank = 0; rank < order->rank_count; rank++)
        order->ranks[order->ends[order->machine_of[rank]]++] = rank;
}

bool nf_order_init(struct nf_order *order, const struct nf_plan *plan, bool in_runs)
{
    size_t count = plan->ranks;

    *order = (struct nf_order){.rank_count = plan->ranks};
    order->loads = calloc(6 * count, sizeof *order->loads);
    if (!order->loads)
        return false;
    order->machine_of = order->loads + count;
    order->ranks = order->machine_of + count;
    order->ends = order->ranks + count;
    order->heads = order->ends + count;
    order->heights = order->heads + count;
    number_machines(order, plan, in_runs);
    sort_ranks(order);
    return true;
}

void nf_order_free(struct nf_order *order)
{
    free(order->loads);
}

uint32_t nf_order_group_size(const struct nf_order *order)
{
    uint32_t size = 1;

    while (size * NF_CHILDREN_MAX < order->machines)
        size *= 2;
    return size;
}

/* Adds a node that folds `count` subtrees, and is run by the head of one of them. */
static void add_node(struct nf_order *order, struct nf_plan_lane *lane, const uint32_t *heads,
                     uint32_t count, uint32_t runner)
{
    for (uint32_t i = 0; i < count; i++) {
        if (heads[i] == runner)
            continue;
        lane->parents[heads[i]] = runner;
        lane->levels[heads[i]] = (uint8_t)order->heights[runner];
    }
    order->heights[runner] += count > 1;
}

/* Leaves the gateway, which has the total of the machine's `count` ranks, in `heads[0]`. */
static void fold_machine(struct nf_order *order, struct nf_plan_lane *lane, uint32_t *heads,
                         uint32_t count)
{
    for (; count > 1; count = (uint32_t)nf_divide_up(count, FAN_IN)) {
        for (uint32_t first = 0; first < count; first += FAN_IN) {
            uint32_t size = (uint32_t)nf_min(FAN_IN, count - first);
            uint32_t runner = heads[first + lane->turn % size];

            add_node(order, lane, heads + first, size, runner);
            heads[first / FAN_IN] = runner;
        }
    }
}

/* Returns the gateway of the root's machine if that is among the heads, and otherwise the least
 * loaded head. */
static uint32_t pick_runner(const struct nf_order *order, const uint32_t *heads, uint32_t count,
                            struct nf_tree_shape shape)
{
    uint32_t best = heads[shape.machine % nf_max(count, 1)];

    for (uint32_t i = 0; i < count; i++) {
        uint32_t machine = order->machine_of[heads[i]];

        if (shape.aggregator == NF_ABSENT && machine == shape.machine)
            return heads[i];
        if (order->loads[machine] < order->loads[order->machine_of[best]])
            best = heads[i];
    }
    return best;
}

/* Folds the first `count` heads in groups of `width`, and returns the number of groups. */
static uint32_t fold_groups(struct nf_order *order, struct nf_plan_lane *lane, uint32_t count,
                            uint32_t width, struct nf_tree_shape shape)
{
    for (uint32_t first = 0; first < count; first += width) {
        uint32_t size = (uint32_t)nf_min(width, count - first);
        uint32_t runner = pick_runner(order, order->heads + first, size, shape);

        add_node(order, lane, order->heads + first, size, runner);
        order->loads[order->machine_of[runner]] += size - 1;
        order->heads[first / width] = runner;
    }
    return (uint32_t)nf_divide_up(count, width);
}

void nf_order_build_tree(struct nf_order *order, struct nf_plan_lane *lane,
                         struct nf_tree_shape shape)
{
    uint32_t count = order->machines;

    memset(order->heights, 0, order->rank_count * sizeof *order->heights);
    for (uint32_t machine = 0, start = 0; machine < count; start = order->ends[machine++]) {
        uint32_t size = order->ends[machine] - start;

        memcpy(order->heads + machine, order->ranks + start, size * sizeof *order->heads);
        fold_machine(order, lane, order->heads + machine, size);
    }
    while (shape.binary && count > 1)
        count = fold_groups(order, lane, count, 2, shape);
    for (uint32_t size = nf_order_group_size(order); size > 1; size /= FAN_IN)
        count = fold_groups(order, lane, count, (uint32_t)nf_min(size, FAN_IN), shape);

    uint32_t root = shape.aggregator;
    if (root == NF_ABSENT) {
        root = pick_runner(order, order->heads, count, shape);
        add_node(order, lane, order->heads, count, root);
    }
    for (uint32_t i = 0; root == shape.aggregator && i < count; i++)
        lane->parents[order->heads[i]] = root;
    lane->parents[root] = NF_ROOT;
}
