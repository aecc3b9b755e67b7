#include "proto/calibration.h"

#include <string.h>

#define WHOLE 60000 /* The shares add up to about this. */
#define FIRST_SLICE (128 * NF_KIB)
#define SLICE_MIN (64 * NF_KIB)
#define SLICE_MAX (64 * NF_MIB)
#define SLICES_IN_OPERATION 10
#define SMALL_SLICE NF_MIB /* Below this size, a brief slice is not to be trusted. */
/* A slice of this length outlasts bursts and scheduling. */
#define SLICE_TIME (30 * NF_MILLISECOND)
/* A slice of this length is enough to show that a phase has nothing to add. */
#define EARLY_STOP_TIME (6 * NF_MILLISECOND)
/* On a long path, slices start from what this rate carries in a round trip, in bytes a second. */
#define LONG_PATH_RATE 50000000
#define SLICES_MIN 3 /* A phase has at least so many. The first only warms up. */
#define BALANCING_SLICES_MAX 10
#define VALID_SECONDS 60 /* A result holds for this many seconds of operations. */
#define FIRST_SPOT_CHECK_SECONDS 2
#define MUCH_LARGER 4

/* These are percentages. */
#define UNEVEN 130     /* Aggregators whose times differ by less count as equal. */
#define FAR_BEHIND 200 /* The same limit for a short slice. */
#define NEGLIGIBLE                                                                \
    5 /* An aggregator with less of the largest part would only hold up the rest. \
       */
#define MOSTLY_FILLED 60 /* With the link this full, the ranks' gain may be only noise. */
#define SLOPE_MAX 140    /* A slope further above the plain rate comes from a disturbed slice. */
#define LINK_FILLED 88   /* With the link this full, the ranks could add too little. */
#define CAUTION 103      /* Too much for the ranks costs less than too much for the aggregators. */
#define LEAD 103         /* What another phase needs of the aggregators' rate to be chosen. */
#define UNSURE_LEAD 115
#define MIX_ALLOWANCE 108 /* The mix is expected to win, and short slices suit it least. */
#define MUCH_FASTER 140   /* What a spot check needs of the measured rate to overturn it. */
/* The ranks' trees load a link at most twice as much as the aggregators'. If they reached less than
 * this of the aggregators' rate, something else may have slowed them. */
#define IMPLAUSIBLY_SLOW 40

static uint64_t equal_part(const struct nf_calibration *calibration, uint32_t lane)
{
    return calibration->plan->lanes[lane].kind == NF_USUAL ? WHOLE : 0;
}

/* A slice that does not fill a long path times only its latency. */
static uint64_t first_slice(const struct nf_calibration *calibration)
{
    return nf_max(calibration->plan->long_rtt / NF_MICROSECOND * (LONG_PATH_RATE / 1000000),
                  FIRST_SLICE);
}

/* Each slice leaves the links idle for two round trips, so on a long path results hold longer. */
static uint64_t in_seconds(const struct nf_calibration *calibration, uint64_t usual)
{
    return usual * nf_max(calibration->plan->long_rtt / NF_LONG_RTT, 1);
}

static void enter(struct nf_calibration *calibration, enum nf_calibration_phase phase)
{
    calibration->phase = phase;
    calibration->slices = 0;
}

static void restart(struct nf_calibration *calibration, enum nf_collective collective,
                    enum nf_slicing slicing)
{
    enter(calibration, NF_AGGREGATORS_ALONE);
    calibration->spot_check.active = false;
    calibration->slicing = slicing;
    calibration->slice = first_slice(calibration);
    memset(calibration->rates, 0, sizeof calibration->rates);
    calibration->collective = collective;
    calibration->limiting_slice_max = calibration->straggler = 0;
    calibration->unsure = calibration->rechecked = false;
    memset(calibration->slopes, 0, sizeof calibration->slopes);
    for (uint32_t lane = 0; lane < calibration->plan->lane_count; lane++)
        calibration->parts[lane] = equal_part(calibration, lane);
}

void nf_calibration_init(struct nf_calibration *calibration, struct nf_plan *plan)
{
    *calibration = (struct nf_calibration){plan};
    for (struct nf_plan_set *set = plan->sets; set < plan->sets + plan->set_count; set++) {
        calibration->set = set->measured ? set : calibration->set;
        calibration->forwarding = set->forwarders > 0 ? set : calibration->forwarding;
    }
    calibration->machines = nf_plan_machine_count(plan);
    for (uint32_t lane = 0; calibration->set && lane < plan->lane_count; lane++) {
        calibration->roots[lane] = nf_plan_root(plan, lane);
        calibration->several |=
            plan->lanes[lane].kind == NF_USUAL && calibration->roots[lane] != calibration->roots[0];
    }
    restart(calibration, NF_BARRIER, NF_PARTS);
}

/* Returns the rate at which the ranks' trees would load a host's link as the aggregators do. Each
 * byte on them takes 2(n-1)/n of the link, and one on an aggregator's tree takes 1. */
static uint64_t taken_by_aggregators(const struct nf_calibration *calibration)
{
    uint64_t machines = nf_max(calibration->machines, 2);

    return calibration->slopes[NF_AGGREGATORS_ALONE] * machines / (2 * (machines - 1));
}

/* Returns the rate that the ranks' trees can add, until the link is so many percent full. */
static uint64_t room_for_ranks(const struct nf_calibration *calibration, uint64_t percent)
{
    uint64_t taken = taken_by_aggregators(calibration);
    uint64_t link = calibration->slopes[NF_RANKS_ALONE] * percent / 100;

    return link > taken ? link - taken : 0;
}

static enum nf_calibration_phase winner(const struct nf_calibration *calibration)
{
    /* On a long path, one loss near its end adds two round trips to a slice. */
    bool unsure = calibration->unsure || calibration->plan->long_rtt > 0;
    uint64_t scores[NF_SETTLED] = {
        calibration->rates[NF_AGGREGATORS_ALONE] * (unsure ? UNSURE_LEAD : LEAD),
        calibration->rates[NF_RANKS_ALONE] * 100,
        calibration->rates[NF_MIX] * MIX_ALLOWANCE,
    };
    enum nf_calibration_phase best = NF_AGGREGATORS_ALONE;

    for (enum nf_calibration_phase phase = NF_RANKS_ALONE; phase < NF_SETTLED; phase++)
        best = scores[phase] > scores[best] ? phase : best;
    return best;
}

static bool is_small(const struct nf_calibration *calibration)
{
    return calibration->slice_max < SMALL_SLICE;
}

/* A series is not bound by the size of its operations. */
static void lift_limit(struct nf_calibration *calibration)
{
    if (calibration->slicing == NF_SERIES && is_small(calibration))
        calibration->slice_max = SLICE_MAX;
}

/* Whether a slice of this size could not have been larger. */
static bool is_cut_short(const struct nf_calibration *calibration, uint64_t bytes)
{
    return bytes < calibration->slice || calibration->slice == calibration->slice_max;
}

/* ---- Spot checks ---- */

static bool has_uneven_parts(const struct nf_calibration *calibration)
{
    for (uint32_t lane = 0; lane < calibration->plan->lane_count; lane++) {
        if (calibration->parts[lane] != equal_part(calibration, lane))
            return true;
    }
    return false;
}

/* Whether the job would be losing much if other traffic had slowed this phase. A job whose
 * aggregators fill its links is therefore never checked. */
static bool is_suspect(const struct nf_calibration *calibration, enum nf_calibration_phase phase)
{
    const uint64_t *rates = calibration->rates;

    switch (winner(calibration)) {
    case NF_MIX:
        return phase != NF_MIX;
    case NF_RANKS_ALONE:
        return phase != NF_RANKS_ALONE && rates[phase] > 0;
    default:
        if (phase == NF_AGGREGATORS_ALONE)
            return has_uneven_parts(calibration) && room_for_ranks(calibration, LINK_FILLED) > 0;
        return phase == NF_RANKS_ALONE &&
               rates[phase] * 100 < rates[NF_AGGREGATORS_ALONE] * IMPLAUSIBLY_SLOW;
    }
}

static void settle(struct nf_calibration *calibration)
{
    struct nf_spot_check *check = &calibration->spot_check;

    enter(calibration, NF_SETTLED);
    check->active = false;
    check->bytes_left = check->interval * calibration->rates[winner(calibration)];
}

/* Checks the first suspect phase from `phase` on, or settles if there is none. */
static void check_from(struct nf_calibration *calibration, enum nf_calibration_phase phase)
{
    while (phase < NF_SETTLED && !is_suspect(calibration, phase))
        phase++;
    enter(calibration, phase);
    calibration->slice = calibration->plan->long_rtt > 0 ? first_slice(calibration) : SLICE_MIN;
    if (phase == NF_SETTLED)
        settle(calibration);
}

/* The first slice is a part of an operation, because shares cannot change within a series. */
static void begin_spot_check(struct nf_calibration *calibration)
{
    struct nf_spot_check *check = &calibration->spot_check;

    *check = (struct nf_spot_check){true, calibration->slicing, 2 * check->interval};
    check_from(calibration, NF_AGGREGATORS_ALONE);
    if (check->active)
        calibration->slicing = NF_PARTS;
}

/* Returns the rate above which the current phase would change the result. Faster ranks do so only
 * if they show that the aggregators leave the links idle. */
static uint64_t rate_to_beat(const struct nf_calibration *calibration)
{
    uint64_t rate = calibration->rates[calibration->phase] * MUCH_FASTER / 100;

    if (calibration->phase != NF_RANKS_ALONE)
        return rate;
    return nf_max(rate, taken_by_aggregators(calibration) * 100 / LINK_FILLED);
}

/* A check costs little, because it stops at the first slice that is long enough to show no gain.
 * A gain counts only if it holds for as many slices, and as long, as a phase takes. */
static void take_spot_check(struct nf_calibration *calibration, uint64_t bytes, nf_time time)
{
    bool cut_short = ++calibration->slices > 1 && is_cut_short(calibration, bytes);
    bool gains = bytes * NF_SECOND / time > rate_to_beat(calibration);

    calibration->slicing = calibration->spot_check.slicing;
    lift_limit(calibration);
    if (!gains && (time >= EARLY_STOP_TIME || cut_short))
        check_from(calibration, calibration->phase + 1);
    else if (calibration->slices >= SLICES_MIN && (time >= SLICE_TIME || cut_short))
        restart(calibration, calibration->collective, NF_PARTS);
    else
        calibration->slice *= time < EARLY_STOP_TIME / 2 ? 4 : 2;
    calibration->slice = nf_min(calibration->slice, calibration->slice_max);
}

/* ---- Which operations are timed ---- */

/* Reduce, broadcast and tasks stand in until the first large allreduce. */
static bool takes_over(const struct nf_calibration *calibration, enum nf_collective collective)
{
    return calibration->collective == NF_BARRIER ||
           (collective == NF_ALLREDUCE && calibration->collective != NF_ALLREDUCE);
}

static bool is_measured(const struct nf_calibration *calibration,
                        const struct nf_operation *operation)
{
    enum nf_collective collective = operation->collective;

    if (operation->set != calibration->set || operation->sparse || operation->skipped ||
        (collective > NF_BROADCAST && !operation->role.may_measure))
        return false;
    return collective == calibration->collective || takes_over(calibration, collective);
}

/* Whether an operation that is not measured would spoil the time of the series around it. */
static bool disturbs_series(const struct nf_calibration *calibration,
                            const struct nf_operation *operation)
{
    return calibration->slicing == NF_SERIES && calibration->phase != NF_SETTLED &&
           (operation->sparse ||
            nf_operation_load(operation, operation->bytes) > calibration->plan->sets[0].bytes_max);
}

bool nf_calibration_wants(struct nf_calibration *calibration, const struct nf_operation *operation)
{
    enum nf_collective collective = operation->collective;
    uint64_t load = nf_operation_load(operation, operation->bytes);

    if (!is_measured(calibration, operation)) {
        if (disturbs_series(calibration, operation) && calibration->spot_check.active)
            calibration->slicing = calibration->spot_check.slicing = NF_PARTS_ONLY;
        else if (disturbs_series(calibration, operation))
            restart(calibration, calibration->collective, NF_PARTS_ONLY);
        return false;
    }
    /* A task's operation is already a small piece of the task. */
    uint64_t slices = collective == NF_TASK ? 1 : SLICES_IN_OPERATION;
    calibration->slice_max = nf_min(nf_max(load / slices, SLICE_MIN), SLICE_MAX);
    bool outgrown = calibration->limiting_slice_max > 0 &&
                    calibration->slice_max >= MUCH_LARGER * calibration->limiting_slice_max;
    if (takes_over(calibration, collective) || outgrown ||
        (calibration->phase == NF_SETTLED && calibration->valid_bytes == 0)) {
        restart(calibration, collective, NF_PARTS);
        calibration->spot_check.interval = in_seconds(calibration, FIRST_SPOT_CHECK_SECONDS);
    } else if (calibration->phase == NF_SETTLED && calibration->spot_check.bytes_left == 0) {
        begin_spot_check(calibration);
    }
    lift_limit(calibration);
    calibration->slice = nf_min(calibration->slice, calibration->slice_max);
    calibration->valid_bytes -= nf_min(calibration->valid_bytes, load);
    calibration->spot_check.bytes_left -= nf_min(calibration->spot_check.bytes_left, load);
    return calibration->phase != NF_SETTLED;
}

/* ---- Shares ---- */

/* The ranks forward a broadcast at the link's whole rate, though it takes them longer to start. So
 * aggregators keep broadcasts only if they fill the links too. */
static void place_broadcasts(struct nf_calibration *calibration)
{
    if (!calibration->forwarding || calibration->phase != NF_SETTLED)
        return;
    if (room_for_ranks(calibration, LINK_FILLED) == 0)
        calibration->forwarding->excluded |= 1U << NF_BROADCAST;
    else
        calibration->forwarding->excluded &= ~(1U << NF_BROADCAST);
}

/* A spot check of the aggregators gives a slow one another chance. */
static uint64_t part_of(const struct nf_calibration *calibration, uint32_t lane)
{
    bool equal = calibration->spot_check.active && calibration->phase == NF_AGGREGATORS_ALONE;

    return equal ? equal_part(calibration, lane) : calibration->parts[lane];
}

void nf_calibration_apply(struct nf_calibration *calibration)
{
    struct nf_plan *plan = calibration->plan;
    enum nf_calibration_phase phase =
        calibration->phase == NF_SETTLED ? winner(calibration) : calibration->phase;
    uint64_t theirs = calibration->slopes[NF_AGGREGATORS_ALONE];
    uint64_t offloaded = phase == NF_MIX
                             ? WHOLE * theirs / (theirs + room_for_ranks(calibration, CAUTION))
                         : phase == NF_AGGREGATORS_ALONE ? WHOLE
                                                         : 0;
    uint64_t parts = 0;
    uint64_t extra = 0;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        parts += part_of(calibration, lane);
        extra += plan->lanes[lane].kind == NF_EXTRA;
    }
    plan->revision = 0;
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        uint64_t share = plan->lanes[lane].kind == NF_EXTRA
                             ? (WHOLE - offloaded) / nf_max(extra, 1)
                             : offloaded * part_of(calibration, lane) / nf_max(parts, 1);

        calibration->set->shares[lane] = (uint16_t)share;
        plan->revision = (uint32_t)nf_mix(plan->revision + share + 1);
    }
    place_broadcasts(calibration);
    calibration->set->in_step = phase == NF_MIX;
    bool paced = phase == NF_AGGREGATORS_ALONE
                     ? calibration->several
                     : calibration->phase != NF_SETTLED || phase == NF_MIX;
    /* Until a slice has been timed, it is not known what small batches would cost. */
    uint64_t expected = theirs + room_for_ranks(calibration, 100);
    calibration->set->paced = !paced ? 0 : expected > 0 ? expected : UINT64_MAX;
}

/* ---- The aggregators' parts ---- */

/* Returns the largest value as a percentage of the least, among the lanes that have a part. */
static uint64_t spread_of(const struct nf_calibration *calibration, const uint64_t *values,
                          uint32_t *largest)
{
    uint64_t least = UINT64_MAX;
    uint64_t most = 0;

    for (uint32_t lane = 0; lane < calibration->plan->lane_count; lane++) {
        if (calibration->parts[lane] == 0)
            continue;
        *largest = values[lane] > most ? lane : *largest;
        least = nf_min(least, values[lane]);
        most = nf_max(most, values[lane]);
    }
    return most * 100 / nf_max(least, 1);
}

static void follow_rates(struct nf_calibration *calibration, const nf_time *times)
{
    uint64_t *parts = calibration->parts;
    uint32_t lanes = calibration->plan->lane_count;
    uint32_t largest = 0;

    for (uint32_t lane = 0; lane < lanes; lane++)
        parts[lane] = nf_divide_up(parts[lane] << 30, nf_max(times[lane], NF_MICROSECOND));
    spread_of(calibration, parts, &largest);
    uint64_t most = nf_max(parts[largest], 1);
    for (uint32_t lane = 0; lane < lanes; lane++)
        parts[lane] = parts[lane] * 100 < most * NEGLIGIBLE ? 0 : parts[lane] * WHOLE / most;
    bool alike = spread_of(calibration, parts, &largest) <= UNEVEN;
    for (uint32_t lane = 0; alike && lane < lanes; lane++)
        parts[lane] = parts[lane] > 0 ? WHOLE : 0;
}

/* Each aggregator's part follows its rate, so that all finish together. Short slices are noisy, so
 * there one must fall far behind twice running. Returns whether the parts are still in doubt. */
static bool balance_parts(struct nf_calibration *calibration, const nf_time *times, bool is_long)
{
    uint32_t lanes = calibration->plan->lane_count;
    nf_time own[NF_LANES_MAX] = {0}; /* For each lane, the slowest time at its aggregator. */
    uint32_t slowest = 0;
    uint32_t before = calibration->straggler;

    for (uint32_t i = 0; i < lanes * lanes; i++) {
        if (calibration->roots[i / lanes] == calibration->roots[i % lanes])
            own[i / lanes] = nf_max(own[i / lanes], times[i % lanes]);
    }
    bool uneven = spread_of(calibration, own, &slowest) > (is_long ? UNEVEN : FAR_BEHIND);
    calibration->straggler = uneven ? calibration->roots[slowest] : 0;
    if (uneven && (is_long || calibration->straggler == before))
        follow_rates(calibration, own);
    return uneven;
}

/* ---- Rates ---- */

/* A disturbance only ever slows a slice, so the better of the last two counts. */
static void estimate(struct nf_calibration *calibration, uint64_t bytes, nf_time time)
{
    uint64_t rate = nf_max(bytes * NF_SECOND / time, 1);
    uint64_t slope = 0;

    if (calibration->slices >= SLICES_MIN)
        rate = nf_max(rate, calibration->last_bytes * NF_SECOND / calibration->last_time);
    if (calibration->slices >= SLICES_MIN && bytes >= calibration->last_bytes * 3 / 2 &&
        time > calibration->last_time)
        slope = (bytes - calibration->last_bytes) * NF_SECOND / (time - calibration->last_time);
    slope = nf_min(nf_max(slope, rate), rate * SLOPE_MAX / 100);
    if (!calibration->rechecked || calibration->phase == NF_MIX ||
        rate > calibration->slopes[calibration->phase]) {
        calibration->rates[calibration->phase] = rate;
        calibration->slopes[calibration->phase] = slope;
    }
    calibration->last_bytes = bytes;
    calibration->last_time = time;
}

/* Slices grow until one is long enough. The second leaves the third room to be larger. */
static void resize(struct nf_calibration *calibration, nf_time time)
{
    uint64_t growth = time < SLICE_TIME / 4                           ? 4
                      : time < SLICE_TIME || calibration->slices == 2 ? 2
                                                                      : 1;
    uint64_t most = calibration->slices == 1 ? calibration->slice_max / 2 : calibration->slice_max;

    calibration->slice = nf_min(calibration->slice * growth, nf_max(most, SLICE_MIN));
}

static void end_phase(struct nf_calibration *calibration, nf_time time, bool cut_short)
{
    bool both_timed = calibration->rates[NF_RANKS_ALONE] > 0;
    /* On a long path, a small gain is within the noise, and takes many round trips to check. */
    uint64_t filled = calibration->plan->long_rtt > 0 ? MOSTLY_FILLED : LINK_FILLED;

    calibration->unsure |= time < EARLY_STOP_TIME && calibration->last_bytes < SMALL_SLICE;
    if (cut_short && time < SLICE_TIME)
        calibration->limiting_slice_max =
            nf_max(calibration->limiting_slice_max, calibration->slice_max);
    if (!both_timed) {
        enter(calibration, NF_RANKS_ALONE);
        calibration->slice = nf_min(first_slice(calibration), calibration->slice_max);
    } else if (calibration->phase == NF_MIX || room_for_ranks(calibration, filled) == 0) {
        settle(calibration);
    } else if (!calibration->rechecked && room_for_ranks(calibration, MOSTLY_FILLED) == 0) {
        enter(calibration, NF_AGGREGATORS_ALONE);
        calibration->rechecked = true;
        calibration->slices = 1;
    } else {
        enter(calibration, NF_MIX);
    }
    calibration->valid_bytes =
        in_seconds(calibration, VALID_SECONDS) * calibration->rates[winner(calibration)];
}

static void take_slice(struct nf_calibration *calibration, uint64_t bytes, const nf_time *times,
                       nf_time time)
{
    calibration->slices++;
    estimate(calibration, bytes, time);

    bool in_doubt = calibration->phase == NF_AGGREGATORS_ALONE &&
                    calibration->slices < BALANCING_SLICES_MAX &&
                    balance_parts(calibration, times, time >= SLICE_TIME);
    bool cut_short = is_cut_short(calibration, bytes);
    bool stops_early = calibration->phase == NF_RANKS_ALONE && time >= EARLY_STOP_TIME &&
                       room_for_ranks(calibration, LINK_FILLED) == 0;
    /* These phases keep the size of the slices before them, so that the rates compare. */
    bool is_last = calibration->phase == NF_MIX || calibration->rechecked;
    bool enough = time >= SLICE_TIME || cut_short || stops_early || is_last;
    if (!in_doubt && calibration->slices >= SLICES_MIN && enough)
        end_phase(calibration, time, cut_short);
    else if (!is_last && !(in_doubt && calibration->slices > 1))
        resize(calibration, time);
}

/* One stall can decide between the parts of small operations. Series are long enough to trust, but
 * cost more, so they only check a result that would take work from the aggregators. */
static bool needs_series(const struct nf_calibration *calibration)
{
    return calibration->phase == NF_SETTLED && winner(calibration) != NF_AGGREGATORS_ALONE &&
           calibration->slicing == NF_PARTS && is_small(calibration) &&
           calibration->collective == NF_ALLREDUCE;
}

void nf_calibration_record(struct nf_calibration *calibration, uint64_t bytes, const nf_time *times,
                           bool overlaps)
{
    bool is_spot_check = calibration->spot_check.active;
    nf_time time = NF_MICROSECOND;

    for (uint32_t lane = 0; lane < calibration->plan->lane_count; lane++)
        time = nf_max(time, times[lane]);
    if (is_spot_check)
        take_spot_check(calibration, bytes, time);
    else
        take_slice(calibration, bytes, times, time);
    if (!is_spot_check && overlaps && needs_series(calibration)) {
        restart(calibration, calibration->collective, NF_SERIES);
        lift_limit(calibration);
    }
    nf_calibration_apply(calibration);
}
