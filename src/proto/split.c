#include "proto/split.h"

#include <string.h>

#define WHOLE 60000 /* the shares add up to about this */
#define FIRST_SLICE (128 * NF_KIB)
#define SLICE_MAX (64 * NF_MIB)
/* Long enough to outlast bursts, scheduling and the pipeline's two ends. */
#define SLICE_TIME (30 * NF_MILLISECOND)
#define GLIMPSE_TIME (6 * NF_MILLISECOND) /* enough to see that the ranks have nothing to add */
#define SLICES_MIN 3                      /* the first only warms up */
#define SHORT_SLICES 5                    /* where operations are too small for longer ones */
#define TRUSTED_SECONDS 60                /* of operations, before it measures again */
#define MUCH_LARGER 8

/* In percent. */
#define UNEVEN 130        /* aggregators that differ by less count as equal */
#define LINK_FILLED 88    /* by the aggregators, so that ranks could add too little */
#define LEAD 103          /* over the aggregators alone, to be chosen */
#define SHORT_LEAD 120    /* the same where the slices were short, and so less sure */
#define MIX_ALLOWANCE 104 /* the mix is expected to win, so it gets the benefit of the doubt */

static void enter(struct nf_split *split, enum nf_split_phase phase)
{
    split->phase = phase;
    split->slices = 0;
    split->last_rate = 0;
    if (phase != NF_MIX)
        split->slice = FIRST_SLICE;
}

static void restart(struct nf_split *split, enum nf_collective collective)
{
    enter(split, NF_AGGREGATORS_ALONE);
    memset(split->rates, 0, sizeof split->rates);
    split->collective = collective;
    split->short_of = 0;
    for (uint32_t lane = 0; lane < split->plan->lane_count; lane++)
        split->parts[lane] = split->plan->lanes[lane].kind == NF_USUAL ? WHOLE : 0;
}

void nf_split_init(struct nf_split *split, struct nf_plan *plan)
{
    *split = (struct nf_split){plan};
    for (uint32_t i = 0; i < plan->set_count; i++)
        split->set = plan->sets[i].measured ? &plan->sets[i] : split->set;
    for (uint32_t rank = 0; split->set && rank < plan->ranks; rank++)
        split->machines = (uint32_t)nf_max(split->machines, nf_plan_machine(plan, rank) + 1);
    for (uint32_t lane = 0; split->set && lane < plan->lane_count; lane++) {
        split->roots[lane] = nf_plan_root(plan, lane);
        split->several |=
            plan->lanes[lane].kind == NF_USUAL && split->roots[lane] != split->roots[0];
    }
    restart(split, NF_BARRIER);
}

/* Reduce and broadcast stand in until the first large allreduce. */
bool nf_split_wants(struct nf_split *split, const struct nf_operation *operation)
{
    enum nf_collective collective = operation->collective;

    if (operation->set != split->set || operation->sparse || collective > NF_BROADCAST)
        return false;
    if (split->collective == NF_BARRIER ||
        (collective == NF_ALLREDUCE && split->collective != NF_ALLREDUCE))
        restart(split, collective);
    if (collective != split->collective)
        return false;
    if (split->phase != NF_SETTLED)
        return true;
    if (split->trusted == 0 ||
        (split->short_of > 0 && operation->bytes >= MUCH_LARGER * split->short_of))
        restart(split, collective);
    split->trusted -= nf_min(split->trusted, operation->bytes);
    return split->phase != NF_SETTLED;
}

/* ---- Shares ---- */

/* What the ranks' trees can carry beside the aggregators. Each byte on them takes 2(n-1)/n of a
 * host's link, and one on an aggregator's takes 1. */
static uint64_t room_for_ranks(const struct nf_split *split, uint64_t percent)
{
    uint64_t machines = nf_max(split->machines, 2);
    uint64_t taken = split->rates[NF_AGGREGATORS_ALONE] * machines / (2 * (machines - 1));
    uint64_t link = split->rates[NF_RANKS_ALONE] * percent / 100;

    return link > taken ? link - taken : 0;
}

static enum nf_split_phase winner(const struct nf_split *split)
{
    uint64_t scores[NF_SETTLED] = {
        split->rates[NF_AGGREGATORS_ALONE] * (split->short_of > 0 ? SHORT_LEAD : LEAD),
        split->rates[NF_RANKS_ALONE] * 100,
        split->rates[NF_MIX] * MIX_ALLOWANCE,
    };
    enum nf_split_phase best = NF_AGGREGATORS_ALONE;

    for (enum nf_split_phase phase = NF_RANKS_ALONE; phase < NF_SETTLED; phase++)
        best = scores[phase] > scores[best] ? phase : best;
    return best;
}

void nf_split_apply(struct nf_split *split)
{
    struct nf_plan *plan = split->plan;
    enum nf_split_phase phase = split->phase == NF_SETTLED ? winner(split) : split->phase;
    uint64_t theirs = split->rates[NF_AGGREGATORS_ALONE];
    uint64_t offloaded = phase == NF_MIX ? WHOLE * theirs / (theirs + room_for_ranks(split, 100))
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
    split->set->in_step = phase == NF_MIX;
    split->set->fine = phase == NF_MIX || (phase == NF_AGGREGATORS_ALONE &&
                                           (split->several || split->phase != NF_SETTLED));
}

/* ---- Measuring ---- */

static bool is_uneven(const struct nf_split *split, const uint64_t *values)
{
    uint64_t least = UINT64_MAX;
    uint64_t most = 0;

    for (uint32_t lane = 0; lane < split->plan->lane_count; lane++) {
        if (split->plan->lanes[lane].kind == NF_USUAL) {
            least = nf_min(least, values[lane]);
            most = nf_max(most, values[lane]);
        }
    }
    return most * 100 > least * UNEVEN;
}

/* Each aggregator's part follows its rate, so that all finish together. */
static bool even_out(struct nf_split *split, const nf_time *times)
{
    const struct nf_plan *plan = split->plan;
    nf_time own[NF_LANES_MAX] = {0}; /* of the slowest lane at each lane's aggregator */
    uint64_t most = 1;

    for (uint32_t i = 0; i < plan->lane_count * plan->lane_count; i++) {
        if (split->roots[i / plan->lane_count] == split->roots[i % plan->lane_count])
            own[i / plan->lane_count] =
                nf_max(own[i / plan->lane_count], times[i % plan->lane_count]);
    }
    if (!is_uneven(split, own))
        return false;
    for (uint32_t lane = 0; lane < plan->lane_count; lane++)
        most = nf_max(most, split->parts[lane] =
                                (split->parts[lane] << 30) / nf_max(own[lane], NF_MICROSECOND));
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        if (plan->lanes[lane].kind == NF_USUAL)
            split->parts[lane] = nf_max(split->parts[lane] * WHOLE / most, WHOLE / 1000);
    }
    bool alike = !is_uneven(split, split->parts);
    for (uint32_t lane = 0; alike && lane < plan->lane_count; lane++)
        split->parts[lane] = plan->lanes[lane].kind == NF_USUAL ? WHOLE : 0;
    return true;
}

static void end_phase(struct nf_split *split)
{
    bool pointless = split->phase == NF_RANKS_ALONE && room_for_ranks(split, LINK_FILLED) == 0;

    enter(split, pointless ? NF_SETTLED : split->phase + 1);
    split->trusted = TRUSTED_SECONDS * split->rates[winner(split)];
}

void nf_split_record(struct nf_split *split, uint64_t bytes, const nf_time *times)
{
    nf_time time = NF_MICROSECOND;
    bool is_short = bytes < split->slice;

    for (uint32_t lane = 0; lane < split->plan->lane_count; lane++)
        time = nf_max(time, times[lane]);
    /* A disturbance only ever slows a slice, so the better of the last two counts. */
    uint64_t rate = split->slices++ == 0 ? 0 : nf_max(bytes * NF_SECOND / time, 1);
    split->rates[split->phase] = nf_max(rate, split->last_rate);
    split->last_rate = rate;

    bool moved = split->phase == NF_AGGREGATORS_ALONE && split->slices < 2 * SHORT_SLICES &&
                 time >= SLICE_TIME && even_out(split, times);
    bool long_enough = time >= SLICE_TIME || bytes >= SLICE_MAX;
    bool glimpsed = split->phase == NF_RANKS_ALONE && time >= GLIMPSE_TIME &&
                    room_for_ranks(split, LINK_FILLED) == 0;
    if (is_short && !long_enough)
        split->short_of = nf_max(split->short_of, bytes);
    if (!is_short && !long_enough)
        split->slice = nf_min(split->slice * (time < GLIMPSE_TIME / 2 ? 4 : 2), SLICE_MAX);
    if (!moved && (split->slices >= (long_enough || glimpsed ? SLICES_MIN : SHORT_SLICES)) &&
        (long_enough || glimpsed || is_short))
        end_phase(split);
    nf_split_apply(split);
}
