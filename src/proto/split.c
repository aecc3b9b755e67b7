#include "proto/split.h"

#include <string.h>

#define WHOLE 60000 /* the shares add up to about this */
#define FIRST_SLICE (128 * NF_KIB)
#define SLICE_MIN (64 * NF_KIB)
#define SLICE_MAX (64 * NF_MIB)
#define SLICES_IN_OPERATION 10
#define SMALL_SLICE NF_MIB /* Below this size, a brief slice is not to be trusted. */
/* Long enough to outlast bursts and scheduling. */
#define SLICE_TIME (30 * NF_MILLISECOND)
#define GLIMPSE_TIME (6 * NF_MILLISECOND) /* enough to see that the ranks have nothing to add */
#define SLICES_MIN 3                      /* in a phase; the first only warms up */
#define EVENINGS_MAX 10
#define TRUSTED_SECONDS 60 /* of operations, before it measures again */
#define MUCH_LARGER 4

/* In percent. */
#define UNEVEN 130       /* aggregators that differ by less count as equal */
#define FAR_BEHIND 200   /* the same in a short slice */
#define NEGLIGIBLE 5     /* of the largest part: such an aggregator would only hold up the others */
#define MOSTLY_FILLED 60 /* so that a disturbance could be all that the ranks seem to add */
#define SLOPE_MAX 140    /* of the plain rate; more is a disturbed slice */
#define LINK_FILLED 88   /* by the aggregators, so that ranks could add too little */
#define CAUTION 103      /* too much for the ranks costs less than too much for the aggregators */
#define LEAD 103         /* over the aggregators alone, to be chosen */
#define UNSURE_LEAD 115
#define MIX_ALLOWANCE 108 /* the mix is expected to win, and short slices suit it least */

static void enter(struct nf_split *split, enum nf_split_phase phase)
{
    split->phase = phase;
    split->slices = 0;
}

static void restart(struct nf_split *split, enum nf_collective collective, enum nf_slicing slicing)
{
    enter(split, NF_AGGREGATORS_ALONE);
    split->slicing = slicing;
    split->slice = FIRST_SLICE;
    memset(split->rates, 0, sizeof split->rates);
    split->collective = collective;
    split->short_of = split->laggard = 0;
    split->unsure = split->rechecked = false;
    memset(split->slopes, 0, sizeof split->slopes);
    for (uint32_t lane = 0; lane < split->plan->lane_count; lane++)
        split->parts[lane] = split->plan->lanes[lane].kind == NF_USUAL ? WHOLE : 0;
}

void nf_split_init(struct nf_split *split, struct nf_plan *plan)
{
    *split = (struct nf_split){plan};
    for (struct nf_plan_set *set = plan->sets; set < plan->sets + plan->set_count; set++) {
        split->set = set->measured ? set : split->set;
        split->forwarding = set->forwarders > 0 ? set : split->forwarding;
    }
    split->machines = nf_plan_machine_count(plan);
    for (uint32_t lane = 0; split->set && lane < plan->lane_count; lane++) {
        split->roots[lane] = nf_plan_root(plan, lane);
        split->several |=
            plan->lanes[lane].kind == NF_USUAL && split->roots[lane] != split->roots[0];
    }
    restart(split, NF_BARRIER, NF_PARTS);
}

/* Reduce, broadcast and tasks stand in until the first large allreduce. */
static bool takes_over(const struct nf_split *split, enum nf_collective collective)
{
    return split->collective == NF_BARRIER ||
           (collective == NF_ALLREDUCE && split->collective != NF_ALLREDUCE);
}

static bool is_measured(const struct nf_split *split, const struct nf_operation *operation)
{
    enum nf_collective collective = operation->collective;

    if (operation->set != split->set || operation->sparse ||
        (collective > NF_BROADCAST && !operation->role.may_measure))
        return false;
    return collective == split->collective || takes_over(split, collective);
}

/* Whether an operation that is not measured would spoil the time of the series around it. */
static bool spoils_series(const struct nf_split *split, const struct nf_operation *operation)
{
    return split->slicing == NF_SERIES && split->phase != NF_SETTLED &&
           (operation->sparse || operation->bytes > split->plan->sets[0].bytes_max);
}

static bool is_small(const struct nf_split *split)
{
    return split->slice_max < SMALL_SLICE;
}

/* A series is not bound by the size of its operations. */
static void lift_limit(struct nf_split *split)
{
    if (split->slicing == NF_SERIES && is_small(split))
        split->slice_max = SLICE_MAX;
}

bool nf_split_wants(struct nf_split *split, const struct nf_operation *operation)
{
    enum nf_collective collective = operation->collective;

    if (!is_measured(split, operation)) {
        if (spoils_series(split, operation))
            restart(split, split->collective, NF_PARTS_ONLY);
        return false;
    }
    uint64_t slices = collective == NF_TASK ? 1 : SLICES_IN_OPERATION; /* it is but a piece */
    split->slice_max = nf_min(nf_max(operation->bytes / slices, SLICE_MIN), SLICE_MAX);
    bool outgrown = split->short_of > 0 && split->slice_max >= MUCH_LARGER * split->short_of;
    if (takes_over(split, collective) || outgrown ||
        (split->phase == NF_SETTLED && split->trusted == 0))
        restart(split, collective, NF_PARTS);
    lift_limit(split);
    split->slice = nf_min(split->slice, split->slice_max);
    split->trusted -= nf_min(split->trusted, operation->bytes);
    return split->phase != NF_SETTLED;
}

/* ---- Shares ---- */

/* What the ranks' trees can carry beside the aggregators. Each byte on them takes 2(n-1)/n of a
 * host's link, and one on an aggregator's takes 1. */
static uint64_t room_for_ranks(const struct nf_split *split, uint64_t percent)
{
    uint64_t machines = nf_max(split->machines, 2);
    uint64_t taken = split->slopes[NF_AGGREGATORS_ALONE] * machines / (2 * (machines - 1));
    uint64_t link = split->slopes[NF_RANKS_ALONE] * percent / 100;

    return link > taken ? link - taken : 0;
}

static enum nf_split_phase winner(const struct nf_split *split)
{
    uint64_t scores[NF_SETTLED] = {
        split->rates[NF_AGGREGATORS_ALONE] * (split->unsure ? UNSURE_LEAD : LEAD),
        split->rates[NF_RANKS_ALONE] * 100,
        split->rates[NF_MIX] * MIX_ALLOWANCE,
    };
    enum nf_split_phase best = NF_AGGREGATORS_ALONE;

    for (enum nf_split_phase phase = NF_RANKS_ALONE; phase < NF_SETTLED; phase++)
        best = scores[phase] > scores[best] ? phase : best;
    return best;
}

/* The ranks forward a broadcast at the link's whole rate, though it takes them longer to start. So
 * aggregators keep broadcasts only if they fill the links too. */
static void place_broadcasts(struct nf_split *split)
{
    if (!split->forwarding || split->phase != NF_SETTLED)
        return;
    if (room_for_ranks(split, LINK_FILLED) == 0)
        split->forwarding->excluded |= 1U << NF_BROADCAST;
    else
        split->forwarding->excluded &= ~(1U << NF_BROADCAST);
}

void nf_split_apply(struct nf_split *split)
{
    struct nf_plan *plan = split->plan;
    enum nf_split_phase phase = split->phase == NF_SETTLED ? winner(split) : split->phase;
    uint64_t theirs = split->slopes[NF_AGGREGATORS_ALONE];
    uint64_t offloaded = phase == NF_MIX
                             ? WHOLE * theirs / (theirs + room_for_ranks(split, CAUTION))
                         : phase == NF_AGGREGATORS_ALONE ? WHOLE
                                                         : 0;
    uint64_t parts = 0;
    uint64_t extra = 0;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        parts += split->parts[lane];
        extra += plan->lanes[lane].kind == NF_EXTRA;
    }
    plan->revision = 0;
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        uint64_t share = plan->lanes[lane].kind == NF_EXTRA
                             ? (WHOLE - offloaded) / nf_max(extra, 1)
                             : offloaded * split->parts[lane] / nf_max(parts, 1);

        split->set->shares[lane] = (uint16_t)share;
        plan->revision = (uint32_t)nf_mix(plan->revision + share + 1);
    }
    place_broadcasts(split);
    split->set->in_step = phase == NF_MIX;
    bool paced = phase == NF_AGGREGATORS_ALONE ? split->several
                                               : split->phase != NF_SETTLED || phase == NF_MIX;
    /* Until a slice has been timed, it is not known what small batches would cost. */
    uint64_t expected = theirs + room_for_ranks(split, 100);
    split->set->paced = !paced ? 0 : expected > 0 ? expected : UINT64_MAX;
}

/* ---- The aggregators' parts ---- */

/* The largest value over the least, in percent, among the lanes that have a part. */
static uint64_t spread_of(const struct nf_split *split, const uint64_t *values, uint32_t *largest)
{
    uint64_t least = UINT64_MAX;
    uint64_t most = 0;

    for (uint32_t lane = 0; lane < split->plan->lane_count; lane++) {
        if (split->parts[lane] == 0)
            continue;
        *largest = values[lane] > most ? lane : *largest;
        least = nf_min(least, values[lane]);
        most = nf_max(most, values[lane]);
    }
    return most * 100 / nf_max(least, 1);
}

static void follow_rates(struct nf_split *split, const nf_time *times)
{
    uint64_t *parts = split->parts;
    uint32_t lanes = split->plan->lane_count;
    uint32_t largest = 0;

    for (uint32_t lane = 0; lane < lanes; lane++)
        parts[lane] = nf_divide_up(parts[lane] << 30, nf_max(times[lane], NF_MICROSECOND));
    spread_of(split, parts, &largest);
    uint64_t most = nf_max(parts[largest], 1);
    for (uint32_t lane = 0; lane < lanes; lane++)
        parts[lane] = parts[lane] * 100 < most * NEGLIGIBLE ? 0 : parts[lane] * WHOLE / most;
    bool alike = spread_of(split, parts, &largest) <= UNEVEN;
    for (uint32_t lane = 0; alike && lane < lanes; lane++)
        parts[lane] = parts[lane] > 0 ? WHOLE : 0;
}

/* Each aggregator's part follows its rate, so that all finish together. Short slices are noisy, so
 * there one must fall far behind twice running. Returns whether the parts are still in doubt. */
static bool even_out(struct nf_split *split, const nf_time *times, bool is_long)
{
    uint32_t lanes = split->plan->lane_count;
    nf_time own[NF_LANES_MAX] = {0}; /* of the slowest lane at each lane's aggregator */
    uint32_t slowest = 0;
    uint32_t before = split->laggard;

    for (uint32_t i = 0; i < lanes * lanes; i++) {
        if (split->roots[i / lanes] == split->roots[i % lanes])
            own[i / lanes] = nf_max(own[i / lanes], times[i % lanes]);
    }
    bool uneven = spread_of(split, own, &slowest) > (is_long ? UNEVEN : FAR_BEHIND);
    split->laggard = uneven ? split->roots[slowest] : 0;
    if (uneven && (is_long || split->laggard == before))
        follow_rates(split, own);
    return uneven;
}

/* ---- Rates ---- */

/* A disturbance only ever slows a slice, so the better of the last two counts. */
static void estimate(struct nf_split *split, uint64_t bytes, nf_time time)
{
    uint64_t rate = nf_max(bytes * NF_SECOND / time, 1);
    uint64_t slope = 0;

    if (split->slices >= SLICES_MIN)
        rate = nf_max(rate, split->last_bytes * NF_SECOND / split->last_time);
    if (split->slices >= SLICES_MIN && bytes >= split->last_bytes * 3 / 2 &&
        time > split->last_time)
        slope = (bytes - split->last_bytes) * NF_SECOND / (time - split->last_time);
    slope = nf_min(nf_max(slope, rate), rate * SLOPE_MAX / 100);
    if (!split->rechecked || split->phase == NF_MIX || rate > split->slopes[split->phase]) {
        split->rates[split->phase] = rate;
        split->slopes[split->phase] = slope;
    }
    split->last_bytes = bytes;
    split->last_time = time;
}

/* Slices grow until one is long enough. The second leaves the third room to be larger. */
static void resize(struct nf_split *split, nf_time time)
{
    uint64_t growth = time < SLICE_TIME / 4 ? 4 : time < SLICE_TIME || split->slices == 2 ? 2 : 1;
    uint64_t most = split->slices == 1 ? split->slice_max / 2 : split->slice_max;

    split->slice = nf_min(split->slice * growth, nf_max(most, SLICE_MIN));
}

static void end_phase(struct nf_split *split, nf_time time, bool cut_short)
{
    bool both_timed = split->rates[NF_RANKS_ALONE] > 0;

    split->unsure |= time < GLIMPSE_TIME && split->last_bytes < SMALL_SLICE;
    if (cut_short && time < SLICE_TIME)
        split->short_of = nf_max(split->short_of, split->slice_max);
    if (!both_timed) {
        enter(split, NF_RANKS_ALONE);
        split->slice = nf_min(FIRST_SLICE, split->slice_max);
    } else if (split->phase == NF_MIX || room_for_ranks(split, LINK_FILLED) == 0) {
        enter(split, NF_SETTLED);
    } else if (!split->rechecked && room_for_ranks(split, MOSTLY_FILLED) == 0) {
        enter(split, NF_AGGREGATORS_ALONE);
        split->rechecked = true;
        split->slices = 1;
    } else {
        enter(split, NF_MIX);
    }
    split->trusted = TRUSTED_SECONDS * split->rates[winner(split)];
}

static void take_slice(struct nf_split *split, uint64_t bytes, const nf_time *times)
{
    nf_time time = NF_MICROSECOND;

    for (uint32_t lane = 0; lane < split->plan->lane_count; lane++)
        time = nf_max(time, times[lane]);
    split->slices++;
    estimate(split, bytes, time);

    bool in_doubt = split->phase == NF_AGGREGATORS_ALONE && split->slices < EVENINGS_MAX &&
                    even_out(split, times, time >= SLICE_TIME);
    bool cut_short = bytes < split->slice || split->slice == split->slice_max;
    bool glimpsed = split->phase == NF_RANKS_ALONE && time >= GLIMPSE_TIME &&
                    room_for_ranks(split, LINK_FILLED) == 0;
    bool is_last = split->phase == NF_MIX || split->rechecked; /* to keep the slices' size */
    bool enough = time >= SLICE_TIME || cut_short || glimpsed || is_last;
    if (!in_doubt && split->slices >= SLICES_MIN && enough)
        end_phase(split, time, cut_short);
    else if (!is_last && !(in_doubt && split->slices > 1))
        resize(split, time);
}

/* One stall can decide between the parts of small operations. Series are long enough to trust, but
 * cost more, so they only check a result that would take work from the aggregators. */
static bool needs_check(const struct nf_split *split)
{
    return split->phase == NF_SETTLED && winner(split) != NF_AGGREGATORS_ALONE &&
           split->slicing == NF_PARTS && is_small(split) && split->collective == NF_ALLREDUCE;
}

void nf_split_record(struct nf_split *split, uint64_t bytes, const nf_time *times, bool overlaps)
{
    take_slice(split, bytes, times);
    if (overlaps && needs_check(split)) {
        restart(split, split->collective, NF_SERIES);
        lift_limit(split);
    }
    nf_split_apply(split);
}
