#include "controller/switching.h"

#include "base/clock.h"
#include "controller/jobs.h"
#include "controller/placement.h"
#include "controller/registry.h"
#include "daemon/journal.h"
#include "planning/optics/joint.h"

#define LOOK_INTERVAL (10 * NF_SECOND)
#define CLEARING_MAX \
    (20 * NF_SECOND)              /* for jobs to end their operations; then the change goes ahead */
#define WAIT_MAX (25 * NF_SECOND) /* of a new job, for its circuits */
#define PLANS_MAX 3               /* in one stage, however often jobs come and go */
#define FIRST_PAUSE (2 * NF_SECOND) /* after a failure */
#define LAST_PAUSE (120 * NF_SECOND)
#define SETTLING (4 * NF_SECOND) /* after the start, in which running jobs dial in again */

static bool has_switch(const struct nf_controller *controller)
{
    return controller->config.ocs.dry_run || controller->config.ocs.endpoint.name[0];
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
        nf_journal(NF_WARNING, "no circuit switch", "{ss}", "why",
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
    return !job->assignment && !job->running && job->controller->switching.stage != NF_RESUMING &&
           nf_switching_is_busy(job->controller) && nf_now() < job->admitted_at + WAIT_MAX;
}

bool nf_switching_may_join(const struct nf_admitted *job)
{
    bool is_last_call = job->held && job->controller->switching.stage == NF_STEADY;

    return nf_switching_is_busy(job->controller) && !is_last_call &&
           (job->assignment || job->running || nf_now() < job->admitted_at + WAIT_MAX);
}

bool nf_switching_lets_plan(const struct nf_controller *controller)
{
    return controller->switching.stage != NF_CHOOSING &&
           !(controller->switching.stage == NF_STEADY && nf_switching_is_busy(controller));
}

/* A list that names nodes which the topology has lost counts as empty. */
static nf_circuits circuits_in(const struct nf_controller *controller, const json_t *list,
                               struct nf_arena *arena)
{
    struct nf_error ignored;
    nf_circuits circuits;

    return nf_circuits_read(controller->map.topology, list, &circuits, arena, &ignored)
               ? circuits
               : (nf_circuits){0};
}

/* ---- The map's circuits ---- */

static bool is_lost(const struct nf_topology *topology, size_t index, const nf_circuits *next)
{
    const struct nf_topo_link *link = &topology->links.at[index];

    return link->circuits > 0 && nf_circuits_between(next, link->ends[0], link->ends[1]) == 0;
}

/* By its plan, or by the trees that it still runs on. Where they are not known, it may use any. */
static bool uses_lost_link(const struct nf_admitted *job, const nf_circuits *next)
{
    const struct nf_topology *topology = job->controller->map.topology;
    const json_t *lists[] = {job->usage, job->traffic};
    bool unknown =
        !job->usage && job->workers && !job->stranded && (job->assignment || job->running);
    bool uses = false;

    for (size_t i = 0; unknown && i < topology->links.count; i++)
        uses |= is_lost(topology, i, next);
    for (const json_t **list = lists; list < lists + NF_LENGTH(lists); list++) {
        for (size_t i = 0; i < json_array_size(*list); i += 2)
            uses |=
                is_lost(topology, (size_t)json_integer_value(json_array_get(*list, i)) / 2, next);
    }
    return uses;
}

/* The arcs of circuits get new numbers, so what jobs take of the arcs is known again only after the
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
        nf_json_put(&job->usage, NULL);
        nf_json_put(&job->traffic, NULL);
    }
    nf_errand_cancel(&controller->planning.errand);
    nf_topo_set_circuits(topology, circuits, &ignored);
    for (struct nf_admitted *job = controller->jobs; job; job = job->next)
        nf_job_find_paths(job);
    nf_registry_refresh(controller);
    controller->planning.due = controller->changed = true;
}

static void tell(struct nf_admitted *job, bool hold)
{
    job->held = hold;
    job->clearing = ++job->controller->switching.words;
    nf_channel_send(job->channel, json_pack("{ss so sb}", "type", "clear", "number",
                                            nf_json_count(job->clearing), "hold", hold));
}

static void release_jobs(struct nf_controller *controller)
{
    for (struct nf_admitted *job = controller->jobs; job; job = job->next) {
        if (job->held)
            tell(job, false);
        job->clearing = 0;
    }
}

static void await_plans(struct nf_controller *controller, enum nf_switching_stage stage)
{
    controller->switching.stage = stage;
    controller->switching.last_plan = controller->plans + PLANS_MAX;
    controller->planning.due = true;
}

/* ---- Driving the switch ---- */

static json_t *describe_numbers(const nf_numbers *numbers)
{
    json_t *list = json_array();

    for (uint32_t i = 0; i < numbers->count; i++)
        json_array_append_new(list, json_integer(numbers->at[i]));
    return list;
}

static json_t *drive(struct nf_controller *controller)
{
    const struct nf_switching *switching = &controller->switching;
    struct nf_topology *topology = controller->map.topology;
    nf_circuits wanted = circuits_in(controller, switching->wanted, &topology->arena);
    struct nf_ocs_state state = {.lit = circuits_in(controller, switching->lit, &topology->arena),
                                 json_incref(switching->leads)};
    struct nf_error error = {0};
    bool ok = nf_ocs_apply(&controller->config.ocs, topology, switching->wanted ? &wanted : NULL,
                           &state, &topology->arena, &error);

    return json_pack("{so* so* so* so*}", "lit",
                     state.known || switching->lit ? nf_circuits_describe(topology, &state.lit)
                                                   : NULL,
                     "reserved", state.known ? describe_numbers(&state.reserved) : NULL, "leads",
                     state.leads, "why", ok ? NULL : nf_json_text(error.message));
}

static void note_failure(struct nf_switching *switching, const char *why, nf_time now)
{
    switching->failures++;
    switching->pause = nf_min(nf_max(2 * switching->pause, FIRST_PAUSE), LAST_PAUSE);
    switching->allowed_at = now + switching->pause;
    switching->look_at = now + nf_min(switching->pause, LOOK_INTERVAL);
    switching->due = true;
    nf_journal(NF_WARNING, "switch failed", "{so}", "why", nf_json_text(why));
}

/* Other circuits may be better once a port is reserved or comes free. */
static void take_reserved(struct nf_switching *switching, json_t *reserved)
{
    if (!reserved || json_equal(reserved, switching->reserved))
        return;
    if (json_array_size(reserved) > 0)
        nf_journal(NF_WARNING, "ports connected outside the topology", "{si}", "ports",
                   (int)json_array_size(reserved));
    nf_json_put(&switching->reserved, json_incref(reserved));
    switching->due = true;
}

/* Without a result, only those that were to stay are known to be there. */
static void take_state(struct nf_controller *controller, const json_t *result)
{
    struct nf_switching *switching = &controller->switching;
    const struct nf_topology *topology = controller->map.topology;
    json_t *lit = result || !switching->lit ? json_incref(json_object_get(result, "lit"))
                                            : nf_circuits_describe(topology, &topology->circuits);
    struct nf_arena arena = {0};
    nf_circuits circuits = circuits_in(controller, lit, &arena);
    nf_time now = nf_now();

    switching->look_at = now + LOOK_INTERVAL;
    if (!result || json_object_get(result, "why"))
        note_failure(switching, result ? nf_message_text(result, "why") : "its driver died", now);
    else if (switching->wanted)
        switching->pause = 0;
    if (lit && !json_equal(lit, switching->lit))
        nf_journal(NF_INFO, "circuits", "{si}", "lit", (int)circuits.count);
    switching->due |= !switching->wanted && !json_equal(lit, switching->lit);
    nf_json_put(&switching->lit, lit);
    take_reserved(switching, json_object_get(result, "reserved"));
    nf_json_put(&switching->leads, json_incref(json_object_get(result, "leads")));
    rewire(controller, &circuits);
    if (switching->wanted) {
        nf_errand_cancel(&controller->planning.errand);
        await_plans(controller, NF_RESUMING);
    }
    nf_json_put(&switching->wanted, NULL);
    nf_arena_free(&arena);
}

static void call_switch(struct nf_controller *controller)
{
    controller->switching.errand = (struct nf_errand){"netfold-ocs", drive, take_state};
    if (!nf_errand_start(&controller->switching.errand, controller))
        take_state(controller, NULL);
}

/* ---- Choosing ---- */

static json_t *choose(struct nf_controller *controller)
{
    struct nf_topology *topology = controller->map.topology;
    struct nf_error error;
    const json_t *reserved = controller->switching.reserved;
    nf_circuits circuits;

    /* This runs in a child, so the controller's own topology keeps its ports. */
    for (size_t i = 0; i < json_array_size(reserved); i++)
        topology->nodes.at[json_integer_value(json_array_get(reserved, i))].optical_ports--;
    topology->jobs.count = 0;
    for (const struct nf_admitted *job = controller->jobs; job; job = job->next) {
        if (job->workers)
            NF_PUSH(&topology->arena, topology->jobs,
                    (struct nf_topo_job){job->id, .weight = nf_job_weight(job),
                                         .workers = nf_job_workers(job, &topology->arena)});
    }
    return nf_circuits_propose(topology, &circuits, &topology->arena, &error)
               ? nf_circuits_describe(topology, &circuits)
               : nf_message_from_error(&error);
}

static void take_choice(struct nf_controller *controller, const json_t *result)
{
    struct nf_switching *switching = &controller->switching;
    const nf_circuits *lit = &controller->map.topology->circuits;
    struct nf_error error = {.message = "the choice of circuits died"};
    struct nf_arena arena = {0};

    if (!json_is_array(result)) {
        nf_message_to_error(result, &error);
        note_failure(switching, error.message, nf_now());
        switching->stage = NF_STEADY;
        return;
    }
    nf_circuits wanted = circuits_in(controller, result, &arena);
    nf_circuits staying = nf_circuits_shared(lit, &wanted, &arena);
    if (staying.count < wanted.count) {
        nf_journal(NF_INFO, "reconfiguring", "{si si}", "made", (int)(wanted.count - staying.count),
                   "removed", (int)(lit->count - staying.count));
        switching->wanted = json_deep_copy(result);
        rewire(controller, &staying);
        for (struct nf_admitted *job = controller->jobs; job; job = job->next)
            job->clearing = job->displaced ? UINT64_MAX : 0;
    } else {
        switching->pause = 0;
    }
    await_plans(controller, switching->wanted ? NF_MOVING : NF_RESUMING);
    nf_arena_free(&arena);
}

/* ---- The stages ---- */

/* Circuits that are there at the start may carry jobs that have yet to say so. */
void nf_switching_review(struct nf_controller *controller, nf_time now)
{
    struct nf_switching *switching = &controller->switching;
    bool settling = now < controller->started_at + SETTLING && switching->changes == 0 &&
                    json_array_size(switching->lit) > 0;

    if (!nf_switching_is_on(controller) || switching->stage != NF_STEADY ||
        switching->errand.child != 0)
        return;
    if (switching->lit && switching->due && now >= switching->allowed_at && !settling) {
        switching->errand = (struct nf_errand){"netfold-optics", choose, take_choice};
        switching->due = false;
        switching->stage = NF_CHOOSING;
        if (!nf_errand_start(&switching->errand, controller))
            take_choice(controller, NULL);
    } else if (now >= switching->look_at) {
        call_switch(controller);
    }
}

static bool any_is_clearing(const struct nf_controller *controller)
{
    const struct nf_admitted *job = controller->jobs;

    while (job && job->clearing == 0)
        job = job->next;
    return job != NULL;
}

/* A job that is still displaced has got no other trees, so it holds. */
void nf_switching_follow_plans(struct nf_controller *controller, nf_time now)
{
    struct nf_switching *switching = &controller->switching;
    bool planned = (controller->planning.errand.child == 0 && !controller->planning.due) ||
                   controller->plans >= switching->last_plan;

    if (switching->stage == NF_MOVING && (planned || !any_is_clearing(controller))) {
        for (struct nf_admitted *job = controller->jobs; job; job = job->next) {
            if (job->clearing > 0)
                tell(job, job->displaced);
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

    nf_errand_cancel(&switching->errand);
    release_jobs(controller);
    nf_json_put(&switching->lit, NULL);
    nf_json_put(&switching->reserved, NULL);
    nf_json_put(&switching->wanted, NULL);
    switching->stage = NF_STEADY;
    switching->look_at = switching->allowed_at = 0;
    switching->due = true;
}
