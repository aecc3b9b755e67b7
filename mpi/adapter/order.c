#include "order.h"

#include "base/numbers.h"
#include "world.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define SHARED_TAG 0

/* A rank, on its way through a sort. */
struct entry {
    double key;
    int value;
};

struct builder {
    struct nf_order *order;
    struct entry *entries;
    int *owners; /* for each subtree so far, its list of owners, from its first position on */
    int *starts;
    bool ok;
};

static int by_key(const void *first, const void *second)
{
    const struct entry *a = first;
    const struct entry *b = second;

    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->value - b->value;
}

/* ---- Tags ---- */

static atomic_bool tags_taken[NF_UNUSED_TAG];

static int take_tag(void)
{
    for (int tag = SHARED_TAG + 1; tag < NF_UNUSED_TAG; tag++) {
        if (!tags_taken[tag] && !atomic_exchange(&tags_taken[tag], true))
            return tag;
    }
    return SHARED_TAG;
}

/* ---- Positions ---- */

/* Fills in `ranks` with the communicator's ranks in MPI_COMM_WORLD. */
static void find_world_ranks(MPI_Comm comm, int size, int *numbers, int *ranks)
{
    MPI_Group members;
    MPI_Group world;

    for (int rank = 0; rank < size; rank++)
        numbers[rank] = ranks[rank] = rank;
    if (comm == MPI_COMM_WORLD)
        return;
    PMPI_Comm_group(comm, &members);
    PMPI_Comm_group(MPI_COMM_WORLD, &world);
    PMPI_Group_translate_ranks(members, size, numbers, world, ranks);
    PMPI_Group_free(&world);
    PMPI_Group_free(&members);
}

/* Hosts go in the order of their first ranks. Each entry gets that rank as its key. */
static void sort_by_host(struct entry *entries, const int *world_ranks, int size)
{
    for (int rank = 0; rank < size; rank++)
        entries[rank] = (struct entry){nf_world.hosts[world_ranks[rank]], rank};
    qsort(entries, (size_t)size, sizeof *entries, by_key);
    for (int first = 0, end = 0; first < size; first = end) {
        for (double host = entries[first].key; end < size && entries[end].key == host; end++)
            entries[end].key = entries[first].value;
    }
    qsort(entries, (size_t)size, sizeof *entries, by_key);
}

static void place_ranks(const struct builder *builder, MPI_Comm comm, bool own_tags)
{
    struct nf_order *order = builder->order;
    const struct entry *entries = builder->entries;
    int *world_ranks = builder->owners;
    int *tags = builder->starts;
    int rank = 0;

    PMPI_Comm_rank(comm, &rank);
    find_world_ranks(comm, order->size, order->positions, world_ranks);
    sort_by_host(builder->entries, world_ranks, order->size);
    if (own_tags) {
        tags[rank] = take_tag();
        nf_real.Allgather(MPI_IN_PLACE, 1, MPI_INT, tags, 1, MPI_INT, comm);
    }
    for (int position = 0; position < order->size; position++) {
        int member = entries[position].value;

        order->positions[member] = position;
        order->peers[position] = (struct nf_peer){world_ranks[member], tags[member]};
        if (position == 0 || entries[position].key != entries[position - 1].key) {
            order->leaders[order->hosts] = order->peers[position];
            order->host_starts[order->hosts++] = position;
        }
        if (member == rank)
            order->host = order->hosts - 1;
    }
    order->host_starts[order->hosts] = order->size;
    order->position = order->positions[rank];
}

/* ---- Steps ---- */

static int place_in(const int *list, int position)
{
    int place = 0;

    while (list[place] != position)
        place++;
    return place;
}

/* Before the builder's owners become those of the node. */
static void add_step(struct builder *builder, const int *starts, int children)
{
    struct nf_order *order = builder->order;
    struct nf_order_step *step = &order->steps[order->step_count];
    int size = starts[children] - starts[0];

    step->before = calloc(2 * (size_t)size, sizeof *step->before);
    builder->ok &= step->before != NULL;
    if (!step->before)
        return;
    order->step_count++;
    step->after = step->before + size;
    step->children = children;
    for (int i = 0; i < size; i++) {
        step->before[i] = builder->owners[starts[0] + i];
        step->after[i] = builder->entries[starts[0] + i].value;
    }
    for (int child = 0; child <= children; child++) {
        step->starts[child] = starts[child] - starts[0];
        if (starts[child] <= order->position)
            step->own_child = child;
    }
    step->own_before = place_in(step->before + step->starts[step->own_child], order->position);
    step->own_after = place_in(step->after, order->position);
}

/* The node's owners are in the order of their parts' middles, so that a rank's new part lies within
 * its old one where the children are equally large. */
static void add_node(struct builder *builder, const int *starts, int children)
{
    int first = starts[0];
    int end = starts[children];

    for (int child = 0; child < children; child++) {
        for (int i = starts[child]; i < starts[child + 1]; i++)
            builder->entries[i] =
                (struct entry){(i - starts[child] + 0.5) / (starts[child + 1] - starts[child]),
                               builder->owners[i]};
    }
    qsort(builder->entries + first, (size_t)(end - first), sizeof *builder->entries, by_key);
    if (children > 1 && first <= builder->order->position && builder->order->position < end)
        add_step(builder, starts, children);
    for (int i = first; i < end; i++)
        builder->owners[i] = builder->entries[i].value;
}

/* Joins subtrees in pairs, which takes the fewest messages. A few odd ones meet at one node,
 * because the one that has no partner would have to send more than the others. */
static void add_tree(struct builder *builder, int *starts, int count)
{
    while (count > 1) {
        int radix = count % 2 && count <= NF_ORDER_RADIX_MAX ? count : 2;
        int nodes = 0;

        for (int i = 0; i < count; i += radix) {
            add_node(builder, starts + i, count - i < radix ? count - i : radix);
            starts[nodes++] = starts[i];
        }
        starts[nodes] = starts[count];
        count = nodes;
    }
}

static void add_trees(struct builder *builder)
{
    const struct nf_order *order = builder->order;

    for (int position = 0; position < order->size; position++)
        builder->owners[position] = position;
    for (int host = 0; host < order->hosts; host++) {
        int ranks = order->host_starts[host + 1] - order->host_starts[host];

        for (int i = 0; i <= ranks; i++)
            builder->starts[i] = order->host_starts[host] + i;
        add_tree(builder, builder->starts, ranks);
    }
    memcpy(builder->starts, order->host_starts, ((size_t)order->hosts + 1) * sizeof(int));
    add_tree(builder, builder->starts, order->hosts);
}

struct nf_order *nf_order_create(MPI_Comm comm, bool own_tags)
{
    struct nf_order *order = calloc(1, sizeof *order);

    if (!order)
        return NULL;
    PMPI_Comm_size(comm, &order->size);
    size_t length = (size_t)order->size + 1;
    struct entry *entries = calloc(length, sizeof *entries);
    int *numbers = calloc(2 * length, sizeof *numbers);
    struct builder builder = {order, entries, numbers, numbers ? numbers + length : NULL};
    order->positions = calloc(length, sizeof *order->positions);
    order->peers = calloc(length, sizeof *order->peers);
    order->host_starts = calloc(length, sizeof *order->host_starts);
    order->leaders = calloc(length, sizeof *order->leaders);
    builder.ok = entries && numbers && order->positions && order->peers && order->host_starts &&
                 order->leaders;
    if (builder.ok) {
        place_ranks(&builder, comm, own_tags);
        add_trees(&builder);
    }
    free(entries);
    free(numbers);
    if (builder.ok)
        return order;
    nf_order_destroy(order);
    return NULL;
}

void nf_order_destroy(struct nf_order *order)
{
    if (!order)
        return;
    if (order->peers)
        tags_taken[order->peers[order->position].tag] = false;
    for (int i = 0; i < order->step_count; i++)
        free(order->steps[i].before);
    free(order->positions);
    free(order->peers);
    free(order->host_starts);
    free(order->leaders);
    free(order);
}
