#include "fold_tree.h"

#include "base/numbers.h"
#include "world.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define SHARED_TAG 0

/* A rank with its sort key. */
struct entry {
    double key;
    int value;
};

struct builder {
    struct nf_fold_tree *tree;
    struct entry *entries;
    int *owners; /* Each subtree's list of owners, stored from the subtree's first position on. */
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
    struct nf_fold_tree *tree = builder->tree;
    const struct entry *entries = builder->entries;
    int *world_ranks = builder->owners;
    int *tags = builder->starts;
    int rank = 0;

    PMPI_Comm_rank(comm, &rank);
    find_world_ranks(comm, tree->size, tree->positions, world_ranks);
    sort_by_host(builder->entries, world_ranks, tree->size);
    if (own_tags) {
        tags[rank] = take_tag();
        nf_real.Allgather(MPI_IN_PLACE, 1, MPI_INT, tags, 1, MPI_INT, comm);
    }
    for (int position = 0; position < tree->size; position++) {
        int member = entries[position].value;

        tree->positions[member] = position;
        tree->peers[position] = (struct nf_peer){world_ranks[member], tags[member]};
        if (position == 0 || entries[position].key != entries[position - 1].key) {
            tree->leaders[tree->hosts] = tree->peers[position];
            tree->host_starts[tree->hosts++] = position;
        }
        if (member == rank)
            tree->host = tree->hosts - 1;
    }
    tree->host_starts[tree->hosts] = tree->size;
    tree->position = tree->positions[rank];
}

/* ---- Steps ---- */

static int place_in(const int *list, int position)
{
    int place = 0;

    while (list[place] != position)
        place++;
    return place;
}

/* Call this before the builder's owners are replaced by the node's. */
static void add_step(struct builder *builder, const int *starts, int children)
{
    struct nf_fold_tree *tree = builder->tree;
    struct nf_fold_step *step = &tree->steps[tree->step_count];
    int size = starts[children] - starts[0];

    step->before = calloc(2 * (size_t)size, sizeof *step->before);
    builder->ok &= step->before != NULL;
    if (!step->before)
        return;
    tree->step_count++;
    step->after = step->before + size;
    step->children = children;
    for (int i = 0; i < size; i++) {
        step->before[i] = builder->owners[starts[0] + i];
        step->after[i] = builder->entries[starts[0] + i].value;
    }
    for (int child = 0; child <= children; child++) {
        step->starts[child] = starts[child] - starts[0];
        if (starts[child] <= tree->position)
            step->own_child = child;
    }
    step->own_before = place_in(step->before + step->starts[step->own_child], tree->position);
    step->own_after = place_in(step->after, tree->position);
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
    if (children > 1 && first <= builder->tree->position && builder->tree->position < end)
        add_step(builder, starts, children);
    for (int i = first; i < end; i++)
        builder->owners[i] = builder->entries[i].value;
}

/* Joins subtrees in pairs, which takes the fewest messages. A few odd ones meet at one node,
 * because the one that has no partner would have to send more than the others. */
static void add_tree(struct builder *builder, int *starts, int count)
{
    while (count > 1) {
        int radix = count % 2 && count <= NF_FOLD_RADIX_MAX ? count : 2;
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
    const struct nf_fold_tree *tree = builder->tree;

    for (int position = 0; position < tree->size; position++)
        builder->owners[position] = position;
    for (int host = 0; host < tree->hosts; host++) {
        int ranks = tree->host_starts[host + 1] - tree->host_starts[host];

        for (int i = 0; i <= ranks; i++)
            builder->starts[i] = tree->host_starts[host] + i;
        add_tree(builder, builder->starts, ranks);
    }
    memcpy(builder->starts, tree->host_starts, ((size_t)tree->hosts + 1) * sizeof(int));
    add_tree(builder, builder->starts, tree->hosts);
}

struct nf_fold_tree *nf_fold_tree_create(MPI_Comm comm, bool own_tags)
{
    struct nf_fold_tree *tree = calloc(1, sizeof *tree);

    if (!tree)
        return NULL;
    PMPI_Comm_size(comm, &tree->size);
    size_t length = (size_t)tree->size + 1;
    struct entry *entries = calloc(length, sizeof *entries);
    int *numbers = calloc(2 * length, sizeof *numbers);
    struct builder builder = {tree, entries, numbers, numbers ? numbers + length : NULL};
    tree->positions = calloc(length, sizeof *tree->positions);
    tree->peers = calloc(length, sizeof *tree->peers);
    tree->host_starts = calloc(length, sizeof *tree->host_starts);
    tree->leaders = calloc(length, sizeof *tree->leaders);
    builder.ok =
        entries && numbers && tree->positions && tree->peers && tree->host_starts && tree->leaders;
    if (builder.ok) {
        place_ranks(&builder, comm, own_tags);
        add_trees(&builder);
    }
    free(entries);
    free(numbers);
    if (builder.ok)
        return tree;
    nf_fold_tree_destroy(tree);
    return NULL;
}

void nf_fold_tree_destroy(struct nf_fold_tree *tree)
{
    if (!tree)
        return;
    if (tree->peers)
        tags_taken[tree->peers[tree->position].tag] = false;
    for (int i = 0; i < tree->step_count; i++)
        free(tree->steps[i].before);
    free(tree->positions);
    free(tree->peers);
    free(tree->host_starts);
    free(tree->leaders);
    free(tree);
}
