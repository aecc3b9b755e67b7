/* Small vectors travel whole: up a binomial tree within each host, by recursive doubling between
 * the hosts, and down again. */
#include "base/numbers.h"
#include "ordered.h"
#include "world.h"

#include <stdlib.h>
#include <string.h>

#define RUN_MAX 4 /* The most members in a run. */
#define BUFFERS 4
#define STACK_BYTES 1024 /* The stack space for each member. Larger vectors use the heap. */

/* Ranks whose vectors are folded in one pairwise tree. */
struct row {
    const struct nf_peer *members;
    int count;
    int own;
};

struct work {
    struct nf_ordered *fold;
    size_t bytes;
    char *total; /* Each of these buffers has room for two vectors. */
    char *other;
    char *heap;
    _Alignas(NF_CACHE_LINE) char stack[BUFFERS * STACK_BYTES];
};

static bool begin(struct work *work, struct nf_ordered *fold)
{
    work->fold = fold;
    work->bytes = nf_ordered_bytes(fold);
    work->heap = work->bytes > STACK_BYTES ? malloc(BUFFERS * work->bytes) : NULL;
    work->total = work->bytes > STACK_BYTES ? work->heap : work->stack;
    if (!work->total) {
        nf_ordered_check(fold, MPI_ERR_NO_MEM);
        return false;
    }
    work->other = work->total + 2 * work->bytes;
    memcpy(work->total, fold->input, work->bytes);
    return true;
}

static int own_tag(const struct work *work)
{
    return work->fold->tree->peers[work->fold->tree->position].tag;
}

static void send_to(struct work *work, struct nf_peer peer, const char *vector)
{
    nf_ordered_check(work->fold, nf_real.Send(vector, (int)work->bytes, MPI_BYTE, peer.rank,
                                              peer.tag, nf_world.all));
}

static void receive_from(struct work *work, struct nf_peer peer, char *vector)
{
    nf_ordered_check(work->fold, nf_real.Recv(vector, (int)work->bytes, MPI_BYTE, peer.rank,
                                              own_tag(work), nf_world.all, MPI_STATUS_IGNORE));
}

static void combine(const struct work *work, char *left, const char *right)
{
    work->fold->combine(left, right, work->fold->count);
}

/* The row's first member gets the total. */
static void reduce(struct work *work, struct row row)
{
    for (int distance = 1; distance < row.count; distance *= 2) {
        if (row.own & distance) {
            send_to(work, row.members[row.own - distance], work->total);
            return;
        }
        if (row.own + distance < row.count) {
            receive_from(work, row.members[row.own + distance], work->other);
            combine(work, work->total, work->other);
        }
    }
}

static void broadcast(struct work *work, struct row row)
{
    int span = row.own ? row.own & -row.own : 2 * (int)nf_power_below((uint64_t)row.count);

    if (row.own > 0)
        receive_from(work, row.members[row.own - span], work->total);
    for (int distance = span / 2; distance > 0; distance /= 2) {
        if (row.own + distance < row.count)
            send_to(work, row.members[row.own + distance], work->total);
    }
}

/* One step of recursive doubling, with `sent` and `received` vectors. Both partners put the lower
 * one's on the left, so that they get the same bits. */
static void exchange(struct work *work, struct nf_peer partner, bool partner_is_lower, int sent,
                     int received)
{
    char *lower = partner_is_lower ? work->other : work->total;
    char *upper = partner_is_lower ? work->total : work->other;

    nf_ordered_check(work->fold,
                     nf_real.Sendrecv(work->total, sent * (int)work->bytes, MPI_BYTE, partner.rank,
                                      partner.tag, work->other, received * (int)work->bytes,
                                      MPI_BYTE, partner.rank, own_tag(work), nf_world.all,
                                      MPI_STATUS_IGNORE));
    combine(work, lower, upper);
    if (sent + received == 4)
        combine(work, lower + work->bytes, upper + work->bytes);
    work->total = lower;
    work->other = upper;
}

/* The row is cut into runs of `span` members, and the last member of each stands for it. */
static struct nf_peer last_of_run(struct row row, int span, int run)
{
    int end = (run + 1) * span;

    return row.members[(end < row.count ? end : row.count) - 1];
}

/* Folds the lowest levels of the pairwise tree first, up to runs of `top` members. The number of
 * those runs is a power of two, and they go on by recursive doubling. */
static void allreduce_in_runs(struct work *work, struct row row, int top)
{
    int span = 1;

    for (; span < top; span *= 2) {
        int run = row.own / span;

        if (run % 2) {
            receive_from(work, last_of_run(row, span, run - 1), work->other);
            work->fold->combine_on_the_left(work->total, work->other, work->fold->count);
        } else if ((run + 1) * span < row.count) {
            send_to(work, last_of_run(row, span, run + 1), work->total);
            receive_from(work, last_of_run(row, span, run + 1), work->total);
            break;
        }
    }
    for (int distance = 1; span == top && distance * top < row.count; distance *= 2)
        exchange(work, last_of_run(row, top, row.own / top ^ distance), row.own / top & distance, 1,
                 1);
    for (span /= 2; span > 0; span /= 2) {
        if (row.own / span % 2)
            send_to(work, last_of_run(row, span, row.own / span - 1), work->total);
    }
}

/* Members past the largest power of two are extra, and send to the first ones. In the pairwise tree
 * they are a subtree of their own, so their total travels as a second vector, and is folded in
 * last. A run of members has that vector if it starts below the number of extra ones. */
static void allreduce_with_extra(struct work *work, struct row row)
{
    int core = (int)nf_power_below((uint64_t)row.count);
    int extra = row.count - core;

    if (row.own >= core) {
        send_to(work, row.members[row.own - core], work->total);
        receive_from(work, row.members[row.own - core], work->total);
        return;
    }
    if (row.own < extra)
        receive_from(work, row.members[row.own + core], work->total + work->bytes);
    for (int distance = 1; distance < core; distance *= 2) {
        int partner = row.own ^ distance;

        exchange(work, row.members[partner], partner < row.own, 1 + ((row.own & -distance) < extra),
                 1 + ((partner & -distance) < extra));
    }
    combine(work, work->total, work->total + work->bytes);
    if (row.own < extra)
        send_to(work, row.members[row.own + core], work->total);
}

/* Each level of runs adds a step, so beyond a few it is quicker to send a second vector. */
static void allreduce(struct work *work, struct row row)
{
    for (int top = 1; top <= RUN_MAX; top *= 2) {
        uint64_t runs = nf_divide_up((uint64_t)row.count, (uint64_t)top);

        if (runs == nf_power_below(runs)) {
            allreduce_in_runs(work, row, top);
            return;
        }
    }
    allreduce_with_extra(work, row);
}

static struct row own_host(const struct nf_fold_tree *tree)
{
    int first = tree->host_starts[tree->host];

    return (struct row){tree->peers + first, tree->host_starts[tree->host + 1] - first,
                        tree->position - first};
}

static struct row all_hosts(const struct nf_fold_tree *tree)
{
    return (struct row){tree->leaders, tree->hosts, tree->host};
}

void nf_ordered_allreduce_small(struct nf_ordered *fold)
{
    struct row host = own_host(fold->tree);
    struct work work;

    if (!begin(&work, fold))
        return;
    if (fold->tree->hosts == 1) {
        allreduce(&work, host);
    } else {
        reduce(&work, host);
        if (host.own == 0)
            allreduce(&work, all_hosts(fold->tree));
        broadcast(&work, host);
    }
    memcpy(fold->output, work.total, work.bytes);
    free(work.heap);
}
