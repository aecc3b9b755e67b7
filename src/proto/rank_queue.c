#include "proto/mirror.h"
#include "proto/mismatch.h"
#include "proto/rank_private.h"
#include "proto/sparse.h"

/* ---- Starting ---- */

/* Operations behind one that is being timed are prepared later, since it decides their shares. */
static void admit(struct nf_rank *rank, struct nf_operation *operation)
{
    for (; operation && !rank->calibration_run.operation; operation = operation->next) {
        if (rank->direct && nf_direct_prepare(rank->direct, operation))
            continue;
        rank->last_on_lanes = operation->ordinal;
        nf_operation_prepare(operation, &rank->plan, operation->number);
        nf_calibration_run_consider(&rank->calibration_run, operation, rank->rank);
        operation->mirrored = rank->mirror && nf_mirror_takes(operation, &rank->plan);
    }
}

void nf_rank_start(struct nf_rank *rank, struct nf_operation *operation)
{
    operation->number = ++rank->calls;
    operation->ordinal = ++rank->started;
    if (rank->first_rounded == 0 && nf_operation_rounds_on_edges(operation, &rank->plan))
        rank->first_rounded = operation->ordinal;
    nf_rank_queue(rank, operation);
}

/* The caller checked the element against an earlier plan, whose block may have been larger. */
static void fail_oversized(struct nf_rank *rank, const struct nf_operation *operation)
{
    struct nf_error error;

    nf_error_set(&error, NETFOLD_ERR_NETWORK,
                 "the path's MTU has fallen: an element of %u bytes no longer fits its packets, "
                 "which hold %u",
                 operation->size, rank->plan.block);
    nf_rank_fail(rank, &error);
}

/* An isolated job has no spare trees. */
static void check_operator(struct nf_rank *rank, const struct nf_operation *operation)
{
    const struct nf_catalog *catalog = rank->plan.catalog;
    const struct nf_operator *plugin = nf_catalog_get(catalog, operation->op);
    struct nf_error error;

    if (!plugin || !(rank->plan.spare_operators >> (plugin - catalog->operators) & 1))
        return;
    nf_error_set(&error, NETFOLD_ERR_NETWORK,
                 "the ranks cannot reach each other to fold %s themselves: each aggregator needs "
                 "version %u of it in its --plugins%s",
                 plugin->name, plugin->version,
                 plugin->commutative ? "" : ", and each host's ranks must be consecutive");
    nf_rank_fail(rank, &error);
}

void nf_rank_queue(struct nf_rank *rank, struct nf_operation *operation)
{
    if (rank->plan.is_isolated)
        check_operator(rank, operation);
    if (operation->size > rank->plan.block)
        fail_oversized(rank, operation);
    operation->state = nf_rank_error(rank) ? NF_FAILED : NF_RUNNING;
    if (operation->state == NF_FAILED)
        return;
    operation->next = NULL;
    if (rank->oldest) {
        rank->newest->next = operation;
    } else {
        rank->oldest = operation;
        nf_congestion_restart(&rank->congestion);
    }
    rank->newest = operation;
    if (!nf_rank_is_further(rank))
        admit(rank, operation);
    if (nf_rank_has_further(rank) && !rank->unshared)
        rank->unshared = operation;
    for (uint32_t i = 0; !nf_operation_is_direct(operation) && i < rank->plan.lane_count; i++) {
        if (nf_rank_runs(rank, i) && !rank->lanes[i].operation)
            nf_lane_begin(&rank->lanes[i], operation);
    }
}

void nf_rank_skip(struct nf_rank *rank)
{
    rank->calls++;
}

/* ---- Ending ---- */

void nf_rank_fail(struct nf_rank *rank, const struct nf_error *error)
{
    if (nf_rank_error(rank))
        return;
    rank->error = *error;
    rank->unshared = NULL;
    if (nf_rank_has_further(rank))
        nf_shard_recall(rank);
    for (; rank->oldest; rank->oldest = rank->oldest->next)
        rank->oldest->state = NF_FAILED;
    /* With empty windows, no late result can reach a buffer that the caller has back. */
    for (uint32_t i = 0; i < rank->plan.lane_count; i++)
        rank->lanes[i].base = rank->lanes[i].next;
}

static bool advance_calibration(struct nf_rank *rank, struct nf_operation *operation)
{
    struct nf_lane_times times[NF_LANES_MAX];

    for (uint32_t i = 0; i < rank->plan.lane_count; i++) {
        times[i] = (struct nf_lane_times){rank->lanes[i].quiet_since, rank->lanes[i].busy_time};
        rank->lanes[i].busy_time = 0;
    }
    if (rank->shard)
        nf_shard_take_times(rank, times);
    bool goes_on = nf_calibration_run_advance(&rank->calibration_run, times, rank->rank, rank->now);
    admit(rank, operation->next);
    return goes_on;
}

/* Every lane waits at the oldest operation, if that is staged. */
static bool next_stage(struct nf_rank *rank, struct nf_operation *operation)
{
    bool goes_on = operation->sparse ? nf_sparse_advance(operation, &rank->plan, rank->rank)
                                     : advance_calibration(rank, operation);

    if (operation->sparse && operation->sparse->error.status == NETFOLD_ERR_SYSTEM)
        nf_rank_fail(rank, &operation->sparse->error);
    if (!rank->oldest)
        return true;
    struct nf_operation *next = goes_on ? operation : operation->next;
    for (uint64_t lanes = rank->own_lanes; lanes; lanes &= lanes - 1)
        nf_lane_begin(&rank->lanes[__builtin_ctzll(lanes)], next);
    rank->unshared = rank->shard ? next : NULL;
    rank->awaits_stage = false;
    return goes_on;
}

/* On the direct path, every operation has at least the round that compares the calls. */
static bool has_had_its_rounds(struct nf_rank *rank, struct nf_operation *operation)
{
    return !rank->direct ||
           (operation->ordinal <= rank->last && nf_direct_advance(rank->direct, operation));
}

bool nf_rank_is_ready(const struct nf_rank *rank)
{
    return rank->direct && rank->oldest && nf_direct_is_ready(rank->direct);
}

bool nf_rank_end_finished(struct nf_rank *rank)
{
    bool released = false;

    while (rank->oldest && has_had_its_rounds(rank, rank->oldest) && rank->oldest->lead_done) {
        struct nf_operation *operation = rank->oldest;

        if (operation->mismatched) {
            struct nf_error error;

            if (operation->calibrating)
                nf_calibration_run_end(&rank->calibration_run, rank->rank);
            nf_mismatch_explain(operation, &rank->plan, rank->rank, &error);
            nf_rank_fail(rank, &error);
            break;
        }
        if (operation->missing > 0)
            break;
        released |= nf_operation_is_staged(operation);
        if (nf_operation_is_staged(operation) && next_stage(rank, operation))
            break;
        rank->oldest = operation->next;
        released |= rank->oldest && rank->oldest->collective == NF_BARRIER;
        rank->counters.operations++;
        operation->state =
            operation->sparse && operation->sparse->error.status ? NF_REFUSED : NF_SUCCEEDED;
    }
    return released;
}
