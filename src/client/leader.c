#include "client/leader.h"

#include "channel/operators.h"
#include "client/directions.h"
#include "client/draft.h"
#include "client/grants.h"
#include "client/progress.h"
#include "client/steps.h"

#include <stdlib.h>

struct nf_leader {
    struct nf_roster roster;
    struct nf_directions directions;
    json_t *assignment; /* that the roster follows, or NULL */
    uint32_t revision;  /* its number */
    uint32_t weight;    /* as the ranks have it */
    uint16_t epoch;     /* of the latest draft */
    bool held;          /* no rank starts a further operation */
    bool outdated;      /* the running plan has stand-ins, or follows an earlier assignment */
};

static bool is_directed(const netfold_comm *comm)
{
    return comm->settings.controller.name[0] != '\0';
}

static bool is_over(const netfold_comm *comm)
{
    return comm->control.closed || nf_control_failed(&comm->control);
}

static uint64_t lost_lanes(const netfold_comm *comm)
{
    return comm->core
               ? (comm->control.lost | comm->control.silent) & nf_rank_offloaded_lanes(comm->core)
               : 0;
}

bool nf_leader_is_overtaken(netfold_comm *comm)
{
    return is_over(comm) || comm->leader->roster.spoilt || lost_lanes(comm);
}

nf_time nf_leader_tick(netfold_comm *comm)
{
    struct nf_leader *leader = comm->leader;

    if (is_over(comm))
        return NF_NEVER;
    nf_time deadline = nf_roster_tick(comm, &leader->roster);
    return is_directed(comm) ? nf_min(deadline, nf_directions_tick(comm, &leader->directions))
                             : deadline;
}

const json_t *nf_leader_ask(netfold_comm *comm, uint32_t host, json_t *request, const char *answer,
                            nf_time deadline)
{
    struct nf_member *member = nf_roster_find(&comm->leader->roster, host - comm->size);

    nf_roster_ask(member, request);
    return nf_roster_await(comm, &comm->leader->roster, member, answer, deadline,
                           nf_leader_is_overtaken);
}

/* ---- Rounds ---- */

/* Returns whether every rank has made its offer. */
static bool gather(netfold_comm *comm, bool (*gives_way)(netfold_comm *comm))
{
    struct nf_error ignored;

    while (!is_over(comm) && !(gives_way && gives_way(comm))) {
        if (nf_control_gathered(&comm->control))
            return true;
        nf_progress_pause(comm, NF_NEVER, &ignored);
    }
    return false;
}

static bool play(netfold_comm *comm, json_t *step, bool (*gives_way)(netfold_comm *comm))
{
    nf_control_announce(&comm->control, step);
    nf_steps_take(comm);
    return gather(comm, gives_way);
}

/* This needs no answer: a later step cannot pass it. */
static void announce_start(netfold_comm *comm)
{
    comm->leader->weight = comm->leader->directions.weight;
    comm->leader->held = false;
    nf_control_announce(&comm->control,
                        json_pack("{ss si}", "type", "start", "weight", (int)comm->leader->weight));
    nf_steps_take(comm);
}

static void fail_over(netfold_comm *comm)
{
    const struct nf_offer *holdings = &comm->control.gathered;
    uint64_t lanes =
        nf_plan_kin(&comm->running.plan, lost_lanes(comm)) & nf_rank_offloaded_lanes(comm->core);

    comm->leader->outdated = true;
    comm->leader->held = false;
    nf_roster_suspect(comm, &comm->leader->roster, comm->control.silent & lanes);
    if (play(comm,
             json_pack("{ss so}", "type", "fence", "lanes", nf_json_bytes(&lanes, sizeof lanes)),
             NULL))
        play(comm,
             json_pack("{ss so so}", "type", "replay", "lanes", nf_json_bytes(&lanes, sizeof lanes),
                       "holdings", nf_json_bytes(holdings->bits, holdings->size)),
             NULL);
}

/* ---- A new plan ---- */

static json_t *describe_draft(netfold_comm *comm)
{
    struct nf_leader *leader = comm->leader;
    const struct nf_plan *blank = &comm->blank;

    leader->epoch = (uint16_t)(leader->epoch + 2);
    return json_pack("{ss so si si sb so so sO* sO*}", "type", "draft", "token",
                     nf_json_bytes(&blank->token, sizeof blank->token), "epoch", leader->epoch,
                     "block", (int)blank->block, "measures", comm->settings.measures, "aggregators",
                     nf_roster_draft(comm, &leader->roster), "operators",
                     nf_json_operators(blank->catalog), "plan",
                     json_object_get(leader->assignment, "plan"), "nodes",
                     json_object_get(leader->assignment, "nodes"));
}

/* Returns whether every edge works. */
static bool try_draft(netfold_comm *comm)
{
    const struct nf_offer *findings = &comm->control.gathered;
    struct nf_roster *roster = &comm->leader->roster;
    struct nf_error why;

    if (!play(comm, describe_draft(comm), nf_leader_is_overtaken))
        return false;
    if (findings->least >> NF_DRAFT_BLOCK_SHIFT) {
        comm->draft.plan.block = (uint32_t)(findings->least >> NF_DRAFT_BLOCK_SHIFT);
        return true;
    }
    nf_error_set(&why, NETFOLD_ERR_NETWORK,
                 "UDP%s is blocked on one of its edges, as rank %u finds",
                 comm->core ? " in packets of the job's size" : "", (uint32_t)findings->least);
    for (uint32_t i = 0; i < nf_min(roster->wanted, 8 * findings->size); i++) {
        if (nf_bits_get(findings->bits, i))
            nf_roster_bench(comm, roster, nf_roster_find(roster, i), &why);
    }
    return false;
}

static bool has_lost_lanes(netfold_comm *comm)
{
    return lost_lanes(comm) != 0;
}

/* Lets every rank end the operations that any has begun. A failover lifts the hold. */
static bool reach_pause(netfold_comm *comm)
{
    return play(comm, json_pack("{ss}", "type", "hold"), NULL) &&
           play(comm,
                json_pack("{ss so}", "type", "finish", "operations",
                          nf_json_count(INT64_MAX - comm->control.gathered.least)),
                has_lost_lanes);
}

static bool is_told_to_hold(const netfold_comm *comm)
{
    return comm->leader->directions.hold_until > 0 && !comm->control.leaving;
}

/* Ends the pause for a new plan, unless the controller wants the job to stay so. */
static void resume(netfold_comm *comm)
{
    if (comm->running_free && is_told_to_hold(comm))
        comm->leader->held = true;
    else
        announce_start(comm);
}

static void replan(netfold_comm *comm)
{
    struct nf_leader *leader = comm->leader;
    struct nf_error error;

    if (!try_draft(comm))
        return;
    if (comm->core && !(nf_grants_call_roll(comm, &leader->roster) && reach_pause(comm)))
        return;
    if (comm->core && leader->roster.spoilt) {
        resume(comm);
        return;
    }
    json_t *step = nf_grants_obtain(comm, &leader->roster, &error);
    if (!step)
        nf_control_fail(&comm->control, &error);
    else if (play(comm, step, NULL))
        resume(comm);
    leader->outdated = false;
    leader->directions.applied = leader->revision;
}

static bool follow_assignment(netfold_comm *comm)
{
    struct nf_leader *leader = comm->leader;
    const struct nf_address *controller = nf_tether_address(&leader->directions.tether);
    const json_t *list = json_object_get(leader->directions.assignment, "aggregators");
    uint32_t count = (uint32_t)nf_min(json_array_size(list), NF_AGGREGATORS_MAX);
    struct nf_endpoint *endpoints = calloc(count + 1, sizeof *endpoints);

    for (uint32_t i = 0; endpoints && i < count; i++) {
        struct nf_address address = {0};

        nf_address_parse(json_string_value(json_array_get(list, i)), &address);
        endpoints[i] = nf_endpoint_seen_by(address, controller);
    }
    json_decref(leader->assignment);
    leader->assignment = json_incref(leader->directions.assignment);
    leader->revision = leader->directions.revision;
    leader->outdated = true;
    bool ok = endpoints && nf_roster_want(comm, &leader->roster, endpoints, count);
    if (!ok)
        nf_control_fail_memory(&comm->control);
    free(endpoints);
    return ok;
}

static bool wants_plan(const netfold_comm *comm)
{
    const struct nf_leader *leader = comm->leader;

    return !comm->control.leaving && (leader->outdated || nf_roster_has_changed(&leader->roster)) &&
           !nf_roster_is_opening(&leader->roster, comm->now);
}

/* A job that is to move is let go by its new plan. Returns whether it did anything. */
static bool make_way(netfold_comm *comm)
{
    struct nf_leader *leader = comm->leader;
    struct nf_directions *directions = &leader->directions;
    bool holds = is_told_to_hold(comm);
    bool moving = leader->outdated && !comm->control.leaving;
    uint64_t clearing = directions->clearing;

    if (holds && !leader->held) {
        leader->held = reach_pause(comm);
    } else if (!holds && leader->held && !moving) {
        announce_start(comm);
    } else if (directions->cleared != clearing && (holds || !moving)) {
        directions->cleared = clearing;
        directions->report_at = comm->control_deadline = 0;
    } else {
        return false;
    }
    return true;
}

/* Returns whether it did anything. */
static bool make_change(netfold_comm *comm)
{
    struct nf_leader *leader = comm->leader;

    nf_roster_prune(&leader->roster, false);
    if (lost_lanes(comm))
        fail_over(comm);
    else if (leader->weight != leader->directions.weight && !leader->held)
        announce_start(comm);
    else if (leader->revision != leader->directions.revision)
        follow_assignment(comm);
    else if (wants_plan(comm))
        replan(comm);
    else
        return make_way(comm);
    return true;
}

void nf_leader_attend(netfold_comm *comm)
{
    while (!is_over(comm) && make_change(comm))
        continue;
    if (comm->control.closed || comm->now >= comm->give_up_at) {
        nf_roster_prune(&comm->leader->roster, true);
        nf_directions_stop(&comm->leader->directions);
    }
}

/* ---- The first plan ---- */

static bool want_configured(netfold_comm *comm, struct nf_error *error)
{
    const struct nf_settings *settings = &comm->settings;

    return nf_roster_want(comm, &comm->leader->roster, settings->aggregators,
                          settings->aggregator_count) ||
           nf_fail_memory(error);
}

static bool want_assigned(netfold_comm *comm, struct nf_error *error)
{
    if (!nf_directions_settle(comm, &comm->leader->directions, error))
        return false;
    return comm->leader->directions.assignment ? follow_assignment(comm) || nf_fail_memory(error)
                                               : want_configured(comm, error);
}

/* It dials the daemons while the ranks are still connecting to it. */
bool nf_leader_start(netfold_comm *comm, struct nf_error *error)
{
    uint64_t job = 0;

    if (!nf_random_bytes(&comm->blank.token, sizeof comm->blank.token, error) ||
        !nf_random_bytes(&job, sizeof job, error))
        return false;
    comm->leader = calloc(1, sizeof *comm->leader);
    if (!comm->leader)
        return nf_fail_memory(error);
    comm->leader->epoch = UINT16_MAX;
    comm->leader->roster.job = job;
    if (is_directed(comm))
        nf_directions_start(comm, &comm->leader->directions, job);
    else if (!want_configured(comm, error))
        return false;
    if (gather(comm, NULL)) {
        comm->blank.block = (uint32_t)nf_max(comm->control.gathered.least, NF_BLOCK_MIN);
        if ((is_directed(comm) && !want_assigned(comm, error)) ||
            !nf_roster_settle(comm, &comm->leader->roster, error))
            return false;
    }
    while (!comm->running_free && !is_over(comm))
        replan(comm);
    *error = comm->control.error;
    return comm->running_free;
}

void nf_leader_destroy(struct nf_leader *leader)
{
    if (!leader)
        return;
    nf_roster_prune(&leader->roster, true);
    nf_directions_stop(&leader->directions);
    json_decref(leader->assignment);
    free(leader);
}
