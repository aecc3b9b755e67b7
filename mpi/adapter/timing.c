#include "timing.h"

#include "base/clock.h"
#include "ordered.h"
#include "world.h"

#include <stdlib.h>
#include <string.h>

/* Size class c holds the vectors of up to 16 * 4^c bytes, and is timed at half of that. The last
 * also holds all larger ones. */
#define CLASSES 11
#define FIRST_CLASS 4                     /* The class that starts after NF_LATENCY_BYTES. */
#define FIRST_LARGE_CLASS 7               /* From here on, the smaller class is timed first. */
#define SLOW_CALL (5 * NF_MILLISECOND)    /* A class is slow if its faster way takes this long. */
#define SLOWER_CALL (25 * NF_MILLISECOND) /* It is also slow if its slower way takes this long. */

#define WARM_UP_SIZE (256 * NF_KIB)
#define WARM_UP_CALLS 16
#define WARM_UP_TIME (500 * NF_MILLISECOND)

#define ROUNDS 3
#define ROUND_TIME (3 * NF_MILLISECOND)
#define REPEATS_MAX 64    /* Enough to outlast the burst that a shaped link allows. */
#define MARGIN_PERCENT 97 /* netfold must stay below this share of MPI's time. */

static uint64_t class_end(unsigned size_class)
{
    return UINT64_C(16) << 2 * size_class;
}

static unsigned class_of(uint64_t size)
{
    unsigned size_class = 0;

    while (size_class < CLASSES - 1 && size > class_end(size_class))
        size_class++;
    return size_class;
}

static int64_t most_of(int64_t value, const struct nf_group *group)
{
    nf_real.Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_MAX, group->comm);
    return value;
}

/* ---- Ways to carry a call ---- */

typedef void way_fn(const struct nf_call *call, struct nf_group *group);

static void by_mpi(const struct nf_call *call, struct nf_group *group)
{
    if (nf_world.keeps_order && nf_call_folds(call))
        nf_call_by_ordered(call, group);
    else
        nf_call_by_mpi(call);
}

static void by_netfold(const struct nf_call *call, struct nf_group *group)
{
    struct nf_call copy = *call;

    if (group->netfold)
        nf_call_by_netfold(&copy, group);
}

static void by_doubling(const struct nf_call *call, struct nf_group *group)
{
    nf_world.halving_sizes &= ~call->size;
    nf_call_by_ordered(call, group);
}

static void by_halving(const struct nf_call *call, struct nf_group *group)
{
    nf_world.halving_sizes |= call->size;
    nf_call_by_ordered(call, group);
}

/* ---- Timing ---- */

/* The time of one call, on the slowest rank. Finding that also lines the ranks up for the next. */
static nf_time time_calls(const struct nf_call *call, struct nf_group *group, way_fn *way,
                          uint64_t repeats)
{
    nf_time start = nf_now();

    for (uint64_t i = 0; i < repeats; i++)
        way(call, group);
    return (nf_time)most_of((int64_t)((nf_now() - start) / repeats), group);
}

/* After two first calls of each, the two take turns, and the best round of each counts. */
static void time_both(const struct nf_call *call, struct nf_group *group, way_fn *const ways[2],
                      nf_time best[2])
{
    nf_time first = NF_NEVER;

    for (int i = 0; i < 4; i++)
        first = nf_min(first, time_calls(call, group, ways[i % 2], 1));
    uint64_t repeats = 1 + nf_min(ROUND_TIME / (first + 1), REPEATS_MAX - 1);
    for (int i = 0; i < 2 * ROUNDS; i++)
        best[i % 2] = nf_min(best[i % 2], time_calls(call, group, ways[i % 2], repeats));
}

/* Makes up a call on a vector of that size, and returns its memory. If any rank has none, all get
 * NULL. Its bits are random, since netfold would compress zeros, and win calls that it loses. */
static double *make_scratch_call(struct nf_call *call, struct nf_group *group,
                                 enum nf_call_kind kind, uint64_t size)
{
    *call = (struct nf_call){.kind = kind,
                             .type = MPI_DOUBLE,
                             .op = MPI_SUM,
                             .comm = group->comm,
                             .send_type = MPI_DOUBLE};
    uint64_t segments = nf_group_segments(group, call);

    call->count = (MPI_Count)nf_divide_up(size, sizeof(double) * segments);
    size_t length = (size_t)call->count * segments + 1;
    double *scratch = calloc(2 * length, sizeof *scratch);
    if (most_of(!scratch, group) || !scratch) {
        free(scratch);
        return NULL;
    }
    for (uint64_t i = 0, random = (uint64_t)group->rank; i < length; i++)
        memcpy(&scratch[i], &(uint64_t){nf_random(&random)}, sizeof *scratch);
    call->send = scratch;
    call->receive = scratch + length;
    call->send_count = call->count;
    nf_call_translate(call, group);
    return scratch;
}

/* Blocks take the slots in turn, so the first megabytes pay for each slot's pages. Timed on those,
 * netfold would lose classes that it wins ever after. */
static void warm_up(struct nf_group *group)
{
    struct nf_call call;
    double *scratch = make_scratch_call(&call, group, NF_CALL_ALLREDUCE, WARM_UP_SIZE);
    nf_time spent = 0;

    for (int i = 0; scratch && i < WARM_UP_CALLS && spent < WARM_UP_TIME; i++)
        spent += time_calls(&call, group, by_netfold, 1);
    free(scratch);
    group->warm = true;
}

static void measure(struct nf_group *group, enum nf_call_kind kind, unsigned size_class)
{
    struct nf_call call;
    nf_time best[2] = {NF_NEVER, NF_NEVER}; /* MPI's time, and netfold's. */

    if (!group->warm)
        warm_up(group);
    double *scratch = make_scratch_call(&call, group, kind, class_end(size_class) / 2);
    if (scratch)
        time_both(&call, group, (way_fn *[]){by_mpi, by_netfold}, best);
    free(scratch);

    struct nf_timings *timings = &group->timings[kind];
    timings->faster &= ~(1U << size_class);
    timings->faster |= (uint32_t)(best[1] < best[0] / 100 * MARGIN_PERCENT) << size_class;
    if (nf_min(best[0], best[1]) > SLOW_CALL || nf_max(best[0], best[1]) > SLOWER_CALL)
        timings->slow |= 1U << size_class;
    if (!group->netfold) /* netfold failed meanwhile, so the times mean nothing. */
        timings->known &= ~(1U << size_class);
}

/* Once a call is slow, bandwidth decides, and larger classes go the same way untimed. */
static void learn(struct nf_group *group, enum nf_call_kind kind, unsigned wanted)
{
    struct nf_timings *timings = &group->timings[kind];

    for (unsigned size_class = (unsigned)nf_min(wanted, FIRST_LARGE_CLASS);
         size_class <= wanted && group->netfold; size_class++) {
        uint32_t bit = 1U << size_class;

        if (timings->known & bit)
            continue;
        timings->known |= bit;
        if (size_class > FIRST_LARGE_CLASS && timings->slow & bit >> 1) {
            timings->slow |= bit;
            timings->faster = (timings->faster & ~bit) | (timings->faster << 1 & bit);
        } else {
            measure(group, kind, size_class);
        }
    }
}

static void choose_ordered_algorithms(struct nf_group *world)
{
    for (uint64_t size = NF_HALVING_BYTES_MIN; size <= NF_DOUBLING_BYTES_MAX; size *= 2) {
        struct nf_call call;
        nf_time best[2] = {NF_NEVER, NF_NEVER};
        double *scratch = make_scratch_call(&call, world, NF_CALL_ALLREDUCE, size);

        if (scratch)
            time_both(&call, world, (way_fn *[]){by_doubling, by_halving}, best);
        free(scratch);
        nf_world.halving_sizes = (nf_world.halving_sizes & ~size) | (best[1] < best[0] ? size : 0);
    }
}

void nf_timing_survey(struct nf_group *world)
{
    if (nf_world.keeps_order)
        choose_ordered_algorithms(world);
    if (world->on_one_host)
        return;
    world->traffic = NF_TRAFFIC_TO_JOIN;
    netfold_comm_expect(world->netfold, "Init", 0); /* To the verdict, all this is one call. */
    for (unsigned size_class = FIRST_CLASS; size_class < CLASSES; size_class++)
        learn(world, NF_CALL_ALLREDUCE, size_class);
    if (world->netfold)
        netfold_comm_expect(world->netfold, NULL, 0);
    nf_world.faster_sizes = world->timings[NF_CALL_ALLREDUCE].faster;
}

void nf_timing_learn(struct nf_group *group, const struct nf_call *call)
{
    learn(group, call->kind, class_of(nf_group_vector_size(group, call)));
}

bool nf_timing_favours_netfold(const struct nf_group *group, const struct nf_call *call)
{
    return group->timings[call->kind].faster >> class_of(nf_group_vector_size(group, call)) & 1;
}
