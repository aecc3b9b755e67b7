#include "tools/sim/audit.h"

#include "proto/mirror.h"
#include "tools/sim/aggregator.h"
#include "tools/sim/plans.h"
#include "tools/sim/rank.h"

#include <inttypes.h>

/* The bytes that the nodes fold for a plain operation, if each contribution counts once. */
static uint64_t bytes_to_fold(const struct nf_plan *plan, const struct nf_operation *operation,
                              const uint64_t *children)
{
    uint64_t total = 0;

    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        struct nf_span stripe = nf_operation_stripe(operation, lane);

        for (uint64_t i = 0; i < nf_span_size(stripe); i++)
            total += children[lane] * nf_span_size(nf_operation_block(operation, stripe, i));
    }
    return total;
}

/* The least and the most bytes that all nodes may fold. A task, a collective that only copies, or
 * one that keeps the ranks' own segments has payload on some of the edges. For coded, quantized,
 * sparse and measured ones, only the result shows a contribution counted twice. Two machines may
 * each fold a small one. */
static struct nf_span folding_bounds(const struct nf_sim_world *world)
{
    const struct nf_plan *plan = &world->plans->first;
    uint64_t children[NF_LANES_MAX] = {0};
    struct nf_span bounds = {0};

    for (uint32_t i = 0; i < plan->lane_count * plan->participants; i++)
        children[i / plan->participants] +=
            nf_plan_children(plan, i / plan->participants, i % plan->participants);
    for (uint32_t i = 0; i < world->scenario->operations; i++) {
        struct nf_operation operation = world->jobs[0].calls[i].shape;

        nf_operation_lay_out(&operation, plan, 0);
        nf_operation_prepare(&operation, plan, i + 1);
        bool plain = !operation.codec && !operation.quantized && !operation.set->measured &&
                     operation.collective != NF_SPARSE_ALLREDUCE;
        uint64_t bytes = plain ? bytes_to_fold(plan, &operation, children) : UINT32_MAX;
        bool everywhere = !nf_operation_copies(&operation) && operation.collective != NF_TASK &&
                          !operation.keeps_own;
        bounds.first += plain && everywhere ? bytes : 0;
        bool is_mirrored = nf_plan_machine_count(plan) == 2 && nf_mirror_takes(&operation, plan);
        bounds.end += bytes + (is_mirrored ? 2 * operation.bytes : 0);
    }
    return bounds;
}

static void audit_traffic(struct nf_sim_world *world, const struct nf_sim_report *report)
{
    const struct nf_sim_links *links = &world->scenario->links;
    const struct nf_counters *total = &report->counters;
    struct nf_span bounds = folding_bounds(world);

    if (!world->scenario->mismatch &&
        (total->folded_bytes < bounds.first || total->folded_bytes > bounds.end))
        NF_SIM_FAIL(world, "%" PRIu64 " bytes were folded, not %" PRIu64 " to %" PRIu64,
                    total->folded_bytes, bounds.first, bounds.end);
    if (report->dropped == 0 && links->reordering == 0 && links->duplication == 0 &&
        total->resent_bytes > 0)
        NF_SIM_FAIL(world, "%" PRIu64 " bytes were sent again, but none was lost",
                    total->resent_bytes);
}

/* Survivors must go on if they are most of the ranks that may still run. A split that heals leaves
 * open who counts. Behind NAT, only the side with the daemons can meet. */
static void audit_survivors(struct nf_sim_world *world, bool is_beyond_cut)
{
    const struct nf_sim_network *network = &world->network;
    bool is_split = world->tally.faults[NF_FAULT_SPLIT] > 0;
    const struct nf_sim_host *left_out = NULL;
    uint32_t survivors = 0;

    if (is_split && (network->cut_until[NF_SIM_CONTROL] != NF_NEVER ||
                     (world->scenario->nat && !is_beyond_cut)))
        return;
    for (uint32_t rank = 0; rank < world->scenario->ranks; rank++) {
        enum nf_sim_shrinking shrinking = nf_sim_rank_fate(world->hosts[rank])->shrinking;

        if (is_split && network->places[rank].is_beyond_cut != is_beyond_cut)
            continue;
        survivors += shrinking != NF_SIM_NOT_SHRUNK;
        left_out = shrinking == NF_SIM_LEFT_OUT ? world->hosts[rank] : left_out;
    }
    if (left_out && 2 * survivors > world->scenario->ranks)
        NF_SIM_FAIL(world, "rank %u is one of %u survivors, and cannot shrink the job: %s",
                    left_out->number, survivors, nf_sim_rank_fate(left_out)->shrink_error.message);
}

static void audit_leases(struct nf_sim_world *world)
{
    for (uint32_t i = 0; i < world->scenario->aggregators; i++) {
        if (nf_sim_aggregator_has_lease(world->hosts[world->scenario->ranks + i]))
            NF_SIM_FAIL(world, "aggregator %u keeps a lease after the job", i);
    }
}

/* After a failover or a new plan, only the results show what was folded twice. */
void nf_sim_audit(struct nf_sim_world *world, const struct nf_sim_report *report)
{
    const struct nf_sim_tally *tally = &report->tally;

    audit_survivors(world, false);
    audit_survivors(world, true);
    if (nf_sim_count_faults(tally) > 0)
        return;
    audit_leases(world);
    if (tally->failovers + tally->replans == 0)
        audit_traffic(world, report);
}
