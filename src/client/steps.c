#include "client/steps.h"

#include "client/draft.h"
#include "client/progress.h"
#include "client/sharing.h"
#include "proto/congestion.h"

#include <stdlib.h>
#include <string.h>

struct step {
    netfold_comm *comm;
    json_t *body;
    uint64_t round;
    struct nf_offer offer;
    bool deferred; /* the offer comes later */
    struct nf_error error;
};

/* ---- A new plan ---- */

static bool draft(struct step *step)
{
    return nf_draft_make(step->comm, step->body, &step->offer, &step->error) &&
           nf_sharing_attach(step->comm, &step->error);
}

/* The least offer is of the rank that has begun the most. */
static bool hold(struct step *step)
{
    uint64_t begun = nf_rank_begun(step->comm->core);

    nf_rank_hold(step->comm->core, begun);
    step->offer.least = INT64_MAX - begun;
    return true;
}

static bool finish(struct step *step)
{
    netfold_comm *comm = step->comm;

    comm->finish_at = nf_message_count(step->body, "operations");
    comm->finish_round = step->round;
    nf_rank_hold(comm->core, comm->finish_at);
    step->deferred = true;
    return true;
}

static bool read_limits(struct nf_plan *plan, const json_t *limits, struct nf_error *error)
{
    if (!nf_message_number(limits, "block", 0, UINT32_MAX, &plan->block))
        return nf_fail_message(error);
    for (uint32_t i = 0; i < plan->lane_count; i++) {
        const json_t *lane = json_array_get(json_object_get(limits, "lanes"), i);

        if (!nf_message_number(lane, "window", 0, UINT32_MAX, &plan->lanes[i].window) ||
            !nf_message_number(lane, "credit", 0, UINT32_MAX, &plan->lanes[i].credit) ||
            !nf_message_number(lane, "pool", 0, UINT32_MAX, &plan->lanes[i].pool))
            return nf_fail_message(error);
    }
    return nf_plan_check(plan, error);
}

static bool build(struct step *step)
{
    netfold_comm *comm = step->comm;
    struct nf_rank_config config = {
        .plan = &comm->draft.plan,
        .rank = comm->rank,
        .sink = &comm->transport.sink,
        /* A little longer than the control tree waits, which can say who is dead. */
        .patience = comm->settings.timeout + comm->settings.timeout / 4,
    };

    memcpy(config.uplinks, comm->draft.uplinks, sizeof config.uplinks);
    if (!read_limits(&comm->draft.plan, step->body, &step->error) ||
        !nf_sharing_start(comm, &config, &step->error))
        return false;
    struct nf_rank *core = nf_rank_create(&config);
    if (!core)
        return nf_fail_memory(&step->error);
    if (comm->core)
        nf_rank_succeed(core, comm->core);
    else
        comm->blank.block = comm->draft.plan.block;
    comm->core = core;
    comm->reported = 0;
    nf_epoch_free(&comm->running);
    comm->running = comm->draft;
    comm->draft = (struct nf_epoch){0};
    return true;
}

/* Every rank has built its core, so no data can come too early. */
static bool start(struct step *step)
{
    nf_rank_hold(step->comm->core, UINT64_MAX);
    nf_rank_set_weight(step->comm->core,
                       (uint32_t)nf_min(nf_message_count(step->body, "weight"), NF_WEIGHT_FULL));
    step->comm->running_free = true;
    return true;
}

/* ---- Failover ---- */

static bool read_lanes(struct step *step, uint64_t *lanes)
{
    if (!nf_message_bytes(step->body, "lanes", lanes, sizeof *lanes) ||
        *lanes & ~nf_rank_offloaded_lanes(step->comm->core))
        return nf_fail_message(&step->error);
    step->offer.size = nf_rank_holdings_size(step->comm->core, *lanes);
    step->offer.bits = calloc(step->offer.size, 1);
    return step->offer.bits || nf_fail_memory(&step->error);
}

static bool fence(struct step *step)
{
    uint64_t lanes = 0;

    if (!read_lanes(step, &lanes))
        return false;
    nf_rank_fence(step->comm->core, lanes, step->offer.bits);
    return true;
}

static struct nf_uplink find_uplink(void *context, uint32_t lane, uint32_t parent)
{
    const netfold_comm *comm = context;

    return nf_draft_uplink(comm, &comm->running.plan, lane, comm->rank, parent);
}

static bool replay(struct step *step)
{
    netfold_comm *comm = step->comm;
    uint64_t lanes = 0;

    if (!read_lanes(step, &lanes))
        return false;
    if (!nf_message_bytes(step->body, "holdings", step->offer.bits, step->offer.size))
        return nf_fail_message(&step->error);
    step->offer.size = 0;
    nf_rank_hold(comm->core, UINT64_MAX);
    comm->running.unaided = "an aggregator was lost";
    return nf_rank_replay(comm->core, lanes, step->offer.bits, find_uplink, comm) ||
           nf_fail_memory(&step->error);
}

static bool take(struct step *step)
{
    static const struct {
        const char *name;
        bool (*take)(struct step *step);
        bool needs_core;
    } steps[] = {
        {"draft", draft, false},  {"hold", hold, true},   {"finish", finish, true},
        {"build", build, false},  {"start", start, true}, {"fence", fence, true},
        {"replay", replay, true},
    };

    for (size_t i = 0; i < NF_LENGTH(steps); i++) {
        if (nf_message_is(step->body, steps[i].name) && (step->comm->core || !steps[i].needs_core))
            return steps[i].take(step);
    }
    return nf_fail_message(&step->error);
}

/* The first start still counts if a failure came just after it: a rank may have had nothing to do.
 * Later steps would only disturb the operations that can still end. */
static bool is_due(const netfold_comm *comm, const json_t *body)
{
    if (!comm->control.closed && !nf_control_failed(&comm->control))
        return true;
    return comm->core && !comm->running_free && nf_message_is(body, "start");
}

void nf_steps_take(netfold_comm *comm)
{
    for (struct step step = {comm}; (step.body = nf_control_take(&comm->control, &step.round));
         step = (struct step){comm}) {
        if (!is_due(comm, step.body))
            step.deferred = true;
        else if (!take(&step))
            nf_control_fail(&comm->control, &step.error);
        if (!step.deferred && !nf_control_failed(&comm->control))
            nf_control_offer(&comm->control, step.round, step.offer);
        free(step.offer.bits);
        json_decref(step.body);
        nf_progress_refresh(comm);
    }
}
