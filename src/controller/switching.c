#include "controller/switching.h"

#include "base/clock.h"
#include "controller/jobs.h"
#include "controller/placement.h"
#include "controller/registry.h"
#include "daemon/event_log.h"
#include "planning/optics/joint.h"

#include <string.h>

#define LOOK_INTERVAL (10 * NF_SECOND)
/* Jobs have this long to end their operations. Then the change goes ahead. */
#define CLEARING_MAX (20 * NF_SECOND)
#define WAIT_MAX (25 * NF_SECOND) /* A new job waits this long for its circuits. */
#define PLANS_MAX 3               /* In one stage, however often jobs come and go. */
#define FIRST_BACKOFF (2 * NF_SECOND)
#define LAST_BACKOFF (120 * NF_SECOND)
#define SETTLING (4 * NF_SECOND) /* After the start, running jobs dial in again within this. */

static bool has_switch(const struct nf_controller *controller)
{
    return controller->config.ocs.dry_run || controller->config.ocs.endpoint.name[0];
}

static bool is_changing(const struct nf_switching *switching)
{
    return switching->wanted.count > 0;
}

bool nf_switching_is_on(const struct nf_controller *controller)
{
    return has_switch(controller) && controller->map.topology &&
           nf_topo_is_optical(controller->map.topology);
}

bool nf_switching_check(const struct nf_controller *controller, const struct nf_topology *topology,
                        struct nf_error *error)
{
    struct nf_arena arena = {0};
    struct nf_crossbar crossbar;

    if (has_switch(controller) && !(topology && nf_topo_is_optical(topology)))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "--ocs and --dry-run need a topology with optical ports");
    if (!has_switch(controller) && topology && nf_topo_is_optical(topology))
        nf_log_event(NF_WARNING, "no circuit switch", "{ss}", "why",
                     "without --ocs, the optical ports are not used");
    bool ok = !has_switch(controller) || nf_crossbar_make(&crossbar, topology, 0, 0, &arena, error);
    nf_arena_free(&arena);
    return ok;
}

bool nf_switching_is_busy(const struct nf_controller *controller)
{
    const struct nf_switching *switching = &controller->switching;

    return nf_switching_is_on(controller) &&
           (switching->stage != NF_STEADY || (switching->due && nf_now() >= switching->allowed_at));
}

bool nf_switching_defers(const struct nf_admitted *job)
{
    return !job->assignment && !job->request.running &&
           job->controller->switching.stage != NF_RESUMING &&
           nf_switching_is_busy(job->controller) && nf_now() < job->admitted_at + WAIT_MAX;
}

bool nf_switching_may_join(const struct nf_admitted *job)
{
    bool is_change_over = job->held && job->controller->switching.stage == NF_STEADY;

    return nf_switching_is_busy(job->controller) && !is_change_over &&
           (job->assignment || job->request.running || nf_now() < job->admitted_at + WAIT_MAX);
}

bool nf_switching_lets_plan(const struct nf_controller *controller)
{
    return controller->switching.stage != NF_CHOOSING &&
           !(controller->switching.stage == NF_STEADY && nf_switching_is_busy(controller));
}

/* ---- The map's circuits ---- */

static bool is_lost(const struct nf_topology *topology, size_t index, const nf_circuits *next)
{
    const struct nf_topo_link *link = &topology->links.at[index];

    return link->circuits > 0 && nf_circuits_between(next, link->ends[0], link->ends[1]) == 0;
}

/* Looks at the job's plan, and at the trees that it still runs on. Unknown trees may use any link.
 */
static bool uses_lost_link(const struct nf_admitted *job, const nf_circuits *next)
{
    const struct nf_topology *topology = job->controller->map.topology;
    bool unknown = job->usage.count == 0 && nf_job_has_workers(job) && !job->stranded &&
                   (job->assignment || job->request.running);
    bool uses = false;

    for (size_t i = 0; unknown && i < topology->links.count; i++)
        uses |= is_lost(topology, i, next);
    for (uint32_t i = 0; i < job->usage.count; i++)
        uses |= is_lost(topology, job->usage.at[i].arc / 2, next);
    for (uint32_t i = 0; i < job->traffic.count; i++)
        uses |= is_lost(topology, job->traffic.at[i].arc / 2, next);
    return uses;
}

/* The arcs of circuits get new numbers, so the jobs' usage is known again only after the
 * next plan. */
static void rewire(struct nf_controller *controller, const nf_circuits *circuits)
{
    struct nf_topology *topology = controller->map.topology;
    struct nf_arena arena = {0};
    struct nf_error ignored;
    bool same = circuits->count == topology->circuits.count &&
                nf_circuits_shared(circuits, &topology->circuits, &arena).count == circuits->count;

    nf_arena_free(&arena);
    if (same)
        return;
    for (struct nf_admitted *job = controller->jobs; job; job = job->next) {
        job->displaced |= uses_lost_link(job, circuits);
        job->usage.count = job->traffic.count = 0;
    }
    nf_subprocess_cancel(&controller->planning.subprocess);
    nf_topo_set_circuits(topology, circuits, &ignored);
    for (struct nf_admitted *job = controller->jobs; job; job = job->next)
        nf_job_find_paths(job);
    nf_registry_refresh(controller);
    controller->planning.due = controller->changed = true;
}

static void send_clear(struct nf_admitted *job, bool hold)
{
    job->held = hold;
    job->pending_clear = ++job->controller->switching.clears_sent;
    nf_channel_send(job->channel, NF_MESSAGE(CLEAR, .clear = {job->pending_clear, hold}));
}

static void release_jobs(struct nf_controller *controller)
{
    for (struct nf_admitted *job = controller->jobs; job; job = job->next) {
        if (job->held)
            send_clear(job, false);
        job->pending_clear = 0;
    }
}

static void await_plans(struct nf_controller *controller, enum nf_switching_stage stage)
{
    controller->switching.stage = stage;
    controller->switching.last_plan = controller->plans + PLANS_MAX;
    controller->planning.due = true;
}

/* ---- Driving the switch ---- */

struct switch_reading {
    struct nf_ocs_state state;
    struct nf_error error;
};

static void drive(struct nf_controller *controller, void *result)
{
    const struct nf_switching *switching = &controller->switching;
    struct nf_topology *topology = controller->map.topology;
    struct switch_reading *reading = result;

    reading->state = (struct nf_ocs_state){.lit = switching->lit, .leads = switching->leads};
    if (nf_ocs_apply(&controller->config.ocs, topology,
                     is_changing(switching) ? &switching->wanted : NULL, &reading->state,
                     &topology->arena, &reading->error))
        reading->error.status = NETFOLD_OK;
}

static void transfer_reading(struct nf_transfer *transfer, void *result)
{
    struct switch_reading *reading = result;

    NF_TRANSFER_LIST(transfer, reading->state.lit);
    NF_TRANSFER_LIST(transfer, reading->state.leads);
    NF_TRANSFER_LIST(transfer, reading->state.reserved);
}

static void note_failure(struct nf_switching *switching, const char *why, nf_time now)
{
    switching->failures++;
    switching->backoff = nf_min(nf_max(2 * switching->backoff, FIRST_BACKOFF), LAST_BACKOFF);
    switching->allowed_at = now + switching->backoff;
    switching->look_at = now + nf_min(switching->backoff, LOOK_INTERVAL);
    switching->due = true;
    nf_log_event(NF_WARNING, "switch failed", "{so}", "why", nf_json_text(why));
}

#define ARE_LISTS_EQUAL(a, b)  \
    ((a).count == (b).count && \
     ((a).count == 0 || memcmp((a).at, (b).at, (a).count * sizeof *(a).at) == 0))

/* Other circuits may be better once a port is reserved or comes free. */
static void take_reserved(struct nf_switching *switching, const nf_numbers *reserved)
{
    if (ARE_LISTS_EQUAL(*reserved, switching->reserved))
        return;
    if (reserved->count > 0)
        nf_log_event(NF_WARNING, "ports connected outside the topology", "{si}", "ports",
                     (int)reserved->count);
    NF_COPY_LIST(&switching->arena, switching->reserved, *reserved);
    switching->due = true;
}

static void take_lit(struct nf_switching *switching, const nf_circuits *lit)
{
    if (switching->is_lit_known && ARE_LISTS_EQUAL(*lit, switching->lit))
        return;
    nf_log_event(NF_INFO, "circuits", "{si}", "lit", (int)lit->count);
    NF_COPY_LIST(&switching->arena, switching->lit, *lit);
    switching->is_lit_known = true;
    switching->due |= !is_changing(switching);
}

static void take_reading(struct nf_controller *controller, const void *result)
{
    struct nf_switching *switching = &controller->switching;
    /* Without a result, only the circuits that were to stay are known to be there. */
    const struct switch_reading died = {{.lit = controller->map.topology->circuits},
                                        {NETFOLD_ERR_SYSTEM, "its driver died"}};
    const struct switch_reading *reading = result ? result : &died;
    nf_time now = nf_now();

    switching->look_at = now + LOOK_INTERVAL;
    if (reading->error.status != NETFOLD_OK)
        note_failure(switching, reading->error.message, now);
    else if (is_changing(switching))
        switching->backoff = 0;
    if (reading->state.known || switching->is_lit_known)
        take_lit(switching, &reading->state.lit);
    if (reading->state.known)
        take_reserved(switching, &reading->state.reserved);
    NF_COPY_LIST(&switching->arena, switching->leads, reading->state.leads);
    rewire(controller, &switching->lit);
    if (is_changing(switching)) {
        nf_subprocess_cancel(&controller->planning.subprocess);
        await_plans(controller, NF_RESUMING);
    }
    switching->wanted.count = 0;
}

static void call_switch(struct nf_controller *controller)
{
    static const struct nf_subprocess_kind driver = {"netfold-ocs", sizeof(struct switch_reading),
                                                     drive, transfer_reading, take_reading};

    if (!nf_subprocess_start(&controller->switching.subprocess, &driver, controller))
        take_reading(controller, NULL);
}

/* ---- Choosing ---- */

struct proposal {
    nf_circuits circuits;
    struct nf_error error;
};

static void propose(struct nf_controller *controller, void *result)
{
    struct nf_topology *topology = controller->map.topology;
    const nf_numbers *reserved = &controller->switching.reserved;
    struct proposal *proposal = result;
    nf_circuits circuits;
    struct nf_error error;

    /* This runs in a child, so the controller's own topology keeps its ports. */
    for (uint32_t i = 0; i < reserved->count; i++)
        topology->nodes.at[reserved->at[i]].optical_ports--;
    topology->jobs.count = 0;
    for (const struct nf_admitted *job = controller->jobs; job; job = job->next) {
        if (nf_job_has_workers(job))
            NF_PUSH(&topology->arena, topology->jobs,
                    (struct nf_topo_job){job->record->id, .weight = nf_job_weight(job),
                                         .workers = job->workers});
    }
    if (nf_circuits_propose(topology, &circuits, &topology->arena, &error))
        proposal->circuits = circuits;
    else
        proposal->error = error;
}

static void transfer_proposal(struct nf_transfer *transfer, void *result)
{
    struct proposal *proposal = result;

    NF_TRANSFER_LIST(transfer, proposal->circuits);
}

static void take_proposal(struct nf_controller *controller, const void *result)
{
    struct nf_switching *switching = &controller->switching;
    const nf_circuits *lit = &controller->map.topology->circuits;
    const struct proposal *proposal = result;
    struct nf_arena arena = {0};

    if (!proposal || proposal->error.status != NETFOLD_OK) {
        note_failure(switching, proposal ? proposal->error.message : "the choice of circuits died",
                     nf_now());
        switching->stage = NF_STEADY;
        return;
    }
    const nf_circuits *wanted = &proposal->circuits;
    nf_circuits staying = nf_circuits_shared(lit, wanted, &arena);
    if (staying.count < wanted->count) {
        nf_log_event(NF_INFO, "reconfiguring", "{si si}", "made",
                     (int)(wanted->count - staying.count), "removed",
                     (int)(lit->count - staying.count));
        NF_COPY_LIST(&switching->arena, switching->wanted, *wanted);
        rewire(controller, &staying);
        for (struct nf_admitted *job = controller->jobs; job; job = job->next)
            job->pending_clear = job->displaced ? UINT64_MAX : 0;
    } else {
        switching->backoff = 0;
    }
    await_plans(controller, is_changing(switching) ? NF_MOVING : NF_RESUMING);
    nf_arena_free(&arena);
}

static void choose_circuits(struct nf_controller *controller)
{
    static const struct nf_subprocess_kind chooser = {"netfold-optics", sizeof(struct proposal),
                                                      propose, transfer_proposal, take_proposal};

    controller->switching.due = false;
    controller->switching.stage = NF_CHOOSING;
    if (!nf_subprocess_start(&controller->switching.subprocess, &chooser, controller))
        take_proposal(controller, NULL);
}

/* ---- The stages ---- */

/* Circuits that are there at the start may carry jobs that have yet to say so. */
void nf_switching_review(struct nf_controller *controller, nf_time now)
{
    struct nf_switching *switching = &controller->switching;
    bool settling = now < controller->started_at + SETTLING && switching->changes == 0 &&
                    switching->lit.count > 0;

    if (!nf_switching_is_on(controller) || switching->stage != NF_STEADY ||
        switching->subprocess.child != 0)
        return;
    if (switching->is_lit_known && switching->due && now >= switching->allowed_at && !settling)
        choose_circuits(controller);
    else if (now >= switching->look_at)
        call_switch(controller);
}

static bool any_is_clearing(const struct nf_controller *controller)
{
    const struct nf_admitted *job = controller->jobs;

    while (job && job->pending_clear == 0)
        job = job->next;
    return job != NULL;
}

/* A job that is still displaced has got no other trees, so it holds. */
void nf_switching_follow_plans(struct nf_controller *controller, nf_time now)
{
    struct nf_switching *switching = &controller->switching;
    bool planned = (controller->planning.subprocess.child == 0 && !controller->planning.due) ||
                   controller->plans >= switching->last_plan;

    if (switching->stage == NF_MOVING && (planned || !any_is_clearing(controller))) {
        for (struct nf_admitted *job = controller->jobs; job; job = job->next) {
            if (job->pending_clear > 0)
                send_clear(job, job->displaced);
        }
        switching->deadline = now + CLEARING_MAX;
        switching->stage = NF_CLEARING;
    }
    if (switching->stage == NF_CLEARING &&
        (!any_is_clearing(controller) || now >= switching->deadline)) {
        switching->changes++;
        switching->stage = NF_SWITCHING;
        call_switch(controller);
    } else if (switching->stage == NF_RESUMING && planned) {
        switching->stage = NF_STEADY;
        nf_placement_review(controller, now);
        release_jobs(controller);
    }
}

void nf_switching_reset(struct nf_controller *controller)
{
    struct nf_switching *switching = &controller->switching;

    nf_subprocess_cancel(&switching->subprocess);
    release_jobs(controller);
    switching->lit.count = switching->reserved.count = switching->wanted.count = 0;
    switching->is_lit_known = false;
    switching->stage = NF_STEADY;
    switching->look_at = switching->allowed_at = 0;
    switching->due = true;
}
