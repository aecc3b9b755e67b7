#include "proto/duplex.h"

/* A smaller operation's time is mostly latency, which sharing the link does not shorten. */
#define LARGE_BYTES (256 * NF_KIB)
#define FIRST_SIZE (128 * NF_KIB)
#define SIZE_MAX_BYTES (64 * NF_MIB)
#define SIZE_MAX_IN_OPERATIONS 4
/* Filler that takes this long, and so many round trips, outlasts bursts and scheduling. */
#define TRIAL_TIME (15 * NF_MILLISECOND)
#define TRIAL_ROUND_TRIPS 8
/* A disturbance only ever slows a side, so the best of several rounds counts. */
#define ROUNDS_MIN 2
#define ROUNDS_MAX 4
/* An allgather by itself may take this percentage of its time on the ranks' trees. */
#define TOLERATED 115
#define HOPELESS 200 /* From this percentage on, further rounds are not worth their time. */
/* A result holds for so many seconds of operations. */
#define VALID_SECONDS 60
#define FIRST_BACKOFF_SECONDS 4

static bool is_large(const struct nf_operation *operation)
{
    return operation->bytes >= LARGE_BYTES;
}

static bool is_candidate(const struct nf_operation *operation)
{
    return is_large(operation) &&
           (operation->collective == NF_ALLGATHER || operation->collective == NF_REDUCE_SCATTER);
}

bool nf_overlap_detect(struct nf_overlap_detector *detector, const struct nf_operation *operation,
                       uint64_t number, uint64_t ended)
{
    if (!is_candidate(operation))
        return false;
    if (operation->collective == NF_ALLGATHER)
        detector->allgather = number;
    else
        detector->reduce_scatter = number;
    return nf_min(detector->allgather, detector->reduce_scatter) > ended;
}

void nf_duplex_init(struct nf_duplex *duplex, const struct nf_plan *plan)
{
    *duplex = (struct nf_duplex){plan, .follows_gather = true, .backoff = FIRST_BACKOFF_SECONDS};
    for (const struct nf_plan_set *set = plan->sets; set < plan->sets + plan->set_count; set++) {
        duplex->has_sets |= set->duplex;
        duplex->has_choice |= set->measured;
    }
    duplex->is_on = duplex->has_sets && !duplex->has_choice;
}

/* ---- The trial ---- */

static void start_rounds(struct nf_duplex_trial *trial, uint64_t size)
{
    trial->size = nf_min(size, trial->size_max);
    trial->rounds = 0;
    trial->best[NF_THROUGH_AGGREGATORS] = trial->best[NF_AMONG_RANKS] = NF_NEVER;
}

bool nf_duplex_begin_trial(struct nf_duplex *duplex, const struct nf_operation *operation)
{
    if (!duplex->has_sets || !duplex->has_choice || duplex->bytes_left > 0 ||
        !is_candidate(operation))
        return false;
    duplex->trial.side = NF_THROUGH_AGGREGATORS;
    duplex->trial.size_max = nf_min(SIZE_MAX_IN_OPERATIONS * operation->bytes, SIZE_MAX_BYTES);
    start_rounds(&duplex->trial, FIRST_SIZE);
    return true;
}

/* Returns an allgather's time through the aggregators, as a percentage of that among the ranks. It
 * loads a link with (n - 1) / n of what an allreduce does. */
static uint64_t relative_time(const struct nf_duplex *duplex)
{
    const nf_time *best = duplex->trial.best;
    uint64_t machines = nf_plan_machine_count(duplex->plan);

    return 100 * best[NF_THROUGH_AGGREGATORS] * (machines - 1) / machines / best[NF_AMONG_RANKS];
}

/* Other traffic may have slowed the aggregators, so after a loss they soon get another chance. */
static void conclude(struct nf_duplex *duplex, bool is_on)
{
    const struct nf_duplex_trial *trial = &duplex->trial;
    uint64_t rate = trial->size * NF_SECOND / trial->best[NF_AMONG_RANKS];
    uint64_t stretch = nf_max(duplex->plan->long_rtt / NF_LONG_RTT, 1);

    duplex->is_on = is_on;
    duplex->bytes_left = nf_max((is_on ? VALID_SECONDS : duplex->backoff) * stretch * rate, 1);
    duplex->backoff = is_on ? FIRST_BACKOFF_SECONDS : nf_min(2 * duplex->backoff, VALID_SECONDS);
}

static bool end_round(struct nf_duplex *duplex)
{
    struct nf_duplex_trial *trial = &duplex->trial;
    nf_time enough = TRIAL_TIME + TRIAL_ROUND_TRIPS * duplex->plan->long_rtt;
    nf_time slower = nf_max(trial->best[NF_THROUGH_AGGREGATORS], trial->best[NF_AMONG_RANKS]);
    uint64_t percent = relative_time(duplex);

    if (slower < enough && trial->size < trial->size_max) {
        start_rounds(trial, trial->size * (slower < enough / 2 ? 4 : 2));
        return true;
    }
    bool is_clear = percent <= TOLERATED || percent >= HOPELESS;
    if (++trial->rounds < (is_clear ? ROUNDS_MIN : ROUNDS_MAX))
        return true;
    conclude(duplex, percent <= TOLERATED);
    return false;
}

bool nf_duplex_record(struct nf_duplex *duplex, nf_time time)
{
    struct nf_duplex_trial *trial = &duplex->trial;

    trial->best[trial->side] = nf_min(trial->best[trial->side], nf_max(time, NF_MICROSECOND));
    trial->side = (trial->side + 1) % NF_TRIAL_SIDES;
    return trial->side == NF_AMONG_RANKS || end_round(duplex);
}

/* ---- Operations ---- */

/* An allgather loses nothing by taking the aggregators. A reduce-scatter that must send its own
 * segment does, so it takes them only right behind an allgather. In a series of pairs, that also
 * holds for one that starts ahead of its partner.
 *
 * A barrier behind an allgather, with which the MPI shim confirms it, would hold up lane 0 and the
 * reduce-scatter on it. So it takes the allgather's set too. */
void nf_duplex_place(struct nf_duplex *duplex, struct nf_operation *operation)
{
    bool gathers = operation->collective == NF_ALLGATHER;

    if (duplex->is_on && duplex->follows_gather && operation->collective == NF_BARRIER)
        nf_operation_prepare_duplex(operation, duplex->plan);
    if (!is_large(operation))
        return;
    if (is_candidate(operation))
        duplex->bytes_left -= nf_min(duplex->bytes_left, operation->bytes);
    if (duplex->is_on && is_candidate(operation) && !operation->spare &&
        (gathers || duplex->follows_gather))
        nf_operation_prepare_duplex(operation, duplex->plan);
    duplex->follows_gather = gathers;
}
