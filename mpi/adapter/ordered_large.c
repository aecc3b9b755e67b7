/* Large vectors are cut into parts, as in Rabenseifner's algorithm: at each node on the way up, the
 * ranks below it share out its total, and on the way down they gather the parts again. */
#include "base/numbers.h"
#include "ordered.h"
#include "world.h"

#include <stdlib.h>
#include <string.h>

/* Bytes of the vector, from `first` up to `end`. */
struct range {
    size_t first;
    size_t end;
};

/* Ranks that own equal parts of the vector, by their positions. */
struct owners {
    const int *positions;
    int count;
};

/* Messages that are on their way together. */
struct batch {
    struct nf_ordered *fold;
    MPI_Request *requests;
    int count;
};

/* A step has at most a message from and to each rank. */
static bool open_batch(struct batch *batch, struct nf_ordered *fold)
{
    *batch = (struct batch){fold, malloc(2 * (size_t)fold->tree->size * sizeof(MPI_Request))};
    if (!batch->requests)
        nf_ordered_check(fold, MPI_ERR_NO_MEM);
    return batch->requests != NULL;
}

static void post_send(struct batch *batch, int position, const char *bytes, size_t size)
{
    struct nf_peer peer = batch->fold->tree->peers[position];
    int result = PMPI_Isend(bytes, (int)size, MPI_BYTE, peer.rank, peer.tag, nf_world.all,
                            &batch->requests[batch->count]);

    batch->count += result == MPI_SUCCESS;
    nf_ordered_check(batch->fold, result);
}

static void post_receive(struct batch *batch, int position, char *bytes, size_t size)
{
    const struct nf_fold_tree *tree = batch->fold->tree;
    int result =
        PMPI_Irecv(bytes, (int)size, MPI_BYTE, tree->peers[position].rank,
                   tree->peers[tree->position].tag, nf_world.all, &batch->requests[batch->count]);

    batch->count += result == MPI_SUCCESS;
    nf_ordered_check(batch->fold, result);
}

static void finish(struct batch *batch)
{
    for (int i = 0; i < batch->count; i++)
        nf_ordered_check(batch->fold, nf_real.Wait(&batch->requests[i], MPI_STATUS_IGNORE));
    batch->count = 0;
}

/* ---- Parts ---- */

static size_t size_of(struct range range)
{
    return range.end - range.first;
}

static struct range overlap(struct range a, struct range b)
{
    size_t first = nf_max(a.first, b.first);

    return (struct range){first, nf_max(nf_min(a.end, b.end), first)};
}

static struct range part_of(const struct nf_ordered *fold, struct owners owners, int place)
{
    size_t count = (size_t)owners.count;

    return (struct range){fold->count * (size_t)place / count * fold->element,
                          fold->count * ((size_t)place + 1) / count * fold->element};
}

static struct owners child_owners(const struct nf_fold_step *step, int child)
{
    return (struct owners){step->before + step->starts[child],
                           step->starts[child + 1] - step->starts[child]};
}

static struct owners node_owners(const struct nf_fold_step *step)
{
    return (struct owners){step->after, step->starts[step->children]};
}

/* Sends each other owner its part of a range from `from`, or receives it in `to`. The one that is
 * not NULL points at the range's first byte. */
static void post_parts(struct batch *batch, struct owners owners, struct range range,
                       const char *from, char *to)
{
    const struct nf_ordered *fold = batch->fold;

    for (int place = (int)(range.first * (size_t)owners.count / nf_ordered_bytes(fold));
         place < owners.count && part_of(fold, owners, place).first < range.end; place++) {
        struct range part = overlap(part_of(fold, owners, place), range);
        int position = owners.positions[place];

        if (size_of(part) == 0 || position == fold->tree->position)
            continue;
        if (from)
            post_send(batch, position, from + (part.first - range.first), size_of(part));
        else
            post_receive(batch, position, to + (part.first - range.first), size_of(part));
    }
}

/* Folds operands in the pairwise tree, and leaves the total in the first pointer. If `preferred` is
 * among them, the total ends up there. */
static void fold_pairwise(const struct nf_ordered *fold, char **operands, int count, size_t bytes,
                          const char *preferred)
{
    for (int distance = 1; distance < count; distance *= 2) {
        for (char **left = operands; left + distance < operands + count; left += 2L * distance) {
            if (left[distance] == preferred) {
                fold->combine_on_the_left(left[distance], *left, bytes / fold->element);
                *left = left[distance];
            } else {
                fold->combine(*left, left[distance], bytes / fold->element);
            }
        }
    }
}

/* ---- Steps ---- */

/* The usual first step, out of place. The other child's part goes straight into the output, and
 * this rank's input is folded into that, which spares a copy. */
static void swap_halves(struct batch *batch, const struct nf_fold_step *step, struct range before,
                        struct range after)
{
    struct nf_ordered *fold = batch->fold;
    nf_combine_fn combine = step->own_child == 0 ? fold->combine_on_the_left : fold->combine;

    post_parts(batch, child_owners(step, !step->own_child), after, NULL,
               fold->output + after.first);
    post_parts(batch, node_owners(step), before, fold->input + before.first, NULL);
    finish(batch);
    combine(fold->output + after.first, fold->input + after.first, size_of(after) / fold->element);
}

/* `source` has this rank's part of its child's total. The output gets its part of the node's. */
static void step_up(struct batch *batch, const struct nf_fold_step *step, const char *source)
{
    struct nf_ordered *fold = batch->fold;
    struct range before = part_of(fold, child_owners(step, step->own_child), step->own_before);
    struct range after = part_of(fold, node_owners(step), step->own_after);
    struct range kept = overlap(before, after);
    char *total = fold->output + after.first;
    char *operands[NF_FOLD_RADIX_MAX] = {0};

    if (source != fold->output && step->children == 2) {
        swap_halves(batch, step, before, after);
        return;
    }
    char *room = malloc(((size_t)step->children - 1) * size_of(after) + 1);
    if (!room) {
        nf_ordered_check(fold, MPI_ERR_NO_MEM);
        return;
    }
    for (int child = 0; child < step->children; child++) {
        size_t others = (size_t)child - (child > step->own_child);

        operands[child] = child == step->own_child ? total : room + others * size_of(after);
        post_parts(batch, child_owners(step, child), after, NULL, operands[child]);
    }
    post_parts(batch, node_owners(step), before, source + before.first, NULL);
    if (source != fold->output)
        memcpy(fold->output + kept.first, source + kept.first, size_of(kept));
    finish(batch);
    fold_pairwise(fold, operands, step->children, size_of(after), total);
    free(room);
}

static void step_down(struct batch *batch, const struct nf_fold_step *step)
{
    struct nf_ordered *fold = batch->fold;
    struct range before = part_of(fold, child_owners(step, step->own_child), step->own_before);
    struct range after = part_of(fold, node_owners(step), step->own_after);

    post_parts(batch, node_owners(step), before, NULL, fold->output + before.first);
    for (int child = 0; child < step->children; child++)
        post_parts(batch, child_owners(step, child), after, fold->output + after.first, NULL);
    finish(batch);
}

void nf_ordered_allreduce_large(struct nf_ordered *fold)
{
    struct batch batch;

    if (!open_batch(&batch, fold))
        return;
    for (int i = 0; i < fold->tree->step_count; i++)
        step_up(&batch, &fold->tree->steps[i], i == 0 ? fold->input : fold->output);
    for (int i = fold->tree->step_count - 1; i >= 0; i--)
        step_down(&batch, &fold->tree->steps[i]);
    free(batch.requests);
}

/* ---- Reduce-scatter ---- */

/* Each rank sends every other its segment. They start at different ranks, so as not to crowd one.
 */
static void swap_segments(struct batch *batch, char **operands, size_t stride)
{
    const struct nf_ordered *fold = batch->fold;
    const struct nf_fold_tree *tree = fold->tree;
    size_t bytes = nf_ordered_bytes(fold);

    for (int position = 0; position < tree->size; position++) {
        if (position != tree->position)
            post_receive(batch, position, operands[position], bytes);
    }
    for (int i = 0; i < tree->size; i++) {
        int rank = (tree->position + i) % tree->size;
        const char *segment = fold->input + (size_t)rank * stride;

        if (tree->positions[rank] == tree->position)
            memcpy(operands[tree->position], segment, bytes);
        else
            post_send(batch, tree->positions[rank], segment, bytes);
    }
    finish(batch);
}

void nf_ordered_reduce_scatter(struct nf_ordered *fold, size_t stride)
{
    const struct nf_fold_tree *tree = fold->tree;
    size_t bytes = nf_ordered_bytes(fold);
    char *room = malloc((size_t)tree->size * bytes);
    char **operands = calloc((size_t)tree->size, sizeof *operands);
    struct batch batch;

    if (!room || !operands) {
        nf_ordered_check(fold, MPI_ERR_NO_MEM);
    } else if (open_batch(&batch, fold)) {
        for (int position = 0; position < tree->size; position++)
            operands[position] = room + (size_t)position * bytes;
        swap_segments(&batch, operands, stride);
        for (int host = 0; host < tree->hosts; host++) {
            int first = tree->host_starts[host];

            fold_pairwise(fold, operands + first, tree->host_starts[host + 1] - first, bytes, NULL);
            operands[host] = operands[first];
        }
        fold_pairwise(fold, operands, tree->hosts, bytes, NULL);
        memcpy(fold->output, room, bytes);
        free(batch.requests);
    }
    free(operands);
    free(room);
}
