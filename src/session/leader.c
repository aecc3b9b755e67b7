#include "session/leader.h"

#include "session/controller_client.h"
#include "session/diagnosis.h"
#include "session/grants.h"
#include "session/isolation.h"
#include "session/rails.h"
#include "session/relays.h"
#include "session/threads.h"
#include "session/transport_choice.h"
#include "session/tree.h"

#include <stdlib.h>

/* For an aggregator's reply once the job runs, since it may stand still meanwhile. */
#define REPLY_TIMEOUT NF_SECOND
#define FIRST_PROPOSALS_MAX 3 /* That outages may spoil. */
#define STAND_INS_MAX 32      /* That an isolated job may lose before its operations have ended. */

/* What the leader waits for. The main transitions are:
 *
 *   The start      GATHERING, ASSIGNING (under a controller), LEASING, IDLE.
 *   The first plan IDLE, VALIDATING, GRANTING, BUILDING, IDLE.
 *   A later plan   IDLE, VALIDATING, PINGING, HOLDING, FINISHING, GRANTING, BUILDING, IDLE.
 *   New circuits   IDLE, HOLDING, FINISHING, and IDLE while the job is held for the controller.
 *   Lost lanes     IDLE or FINISHING, FENCING, REPLAYING, IDLE. An isolated job first seeks a
 *                  stand-in: FENCING, IDLE, VALIDATING, GRANTING, REPLAYING.
 *
 * The loss of an aggregator leads from VALIDATING or PINGING back to IDLE. */
enum phase {
    GATHERING, /* Every rank's joining. */
    ASSIGNING, /* The controller's first assignment. */
    LEASING,   /* The first leases. */
    IDLE,      /* A reason to change. */
    PROPOSING, /* The leader's own pending plan. */
    VALIDATING,
    PINGING,
    HOLDING,
    FINISHING,
    GRANTING,
    BUILDING,
    FENCING,
    REPLAYING,
};

struct nf_leader {
    enum phase phase;
    nf_time deadline; /* For the aggregators' replies in this phase. */
    struct nf_leases leases;
    struct nf_controller_client controller;
    struct nf_message *assignment; /* The one that the leases follow, or NULL. */
    uint32_t revision;             /* Its number. */
    uint32_t weight;               /* As the ranks have it. */
    uint32_t block;                /* The largest that the next plan may have. */
    uint32_t threads;              /* Of each rank. */
    uint16_t epoch;                /* Of the latest proposal. */
    uint32_t first_proposals;
    uint64_t fenced;
    bool pauses_for_plan;  /* And not for the controller. */
    bool held;             /* No rank starts a further operation. */
    bool outdated;         /* The running plan has stand-ins, or follows an earlier assignment. */
    bool limits_datagrams; /* The ranks send small datagrams, until the next plan. */

    /* For an isolated job. */
    bool is_relayed;          /* Some rank has joined through a relay. */
    struct nf_blob *holdings; /* While its lanes are fenced, and have no stand-in. */
    uint32_t stand_ins;       /* Since the last plan. */
    struct nf_isolation_wait wait;
    nf_time proposed_at;
};

static bool enter(struct nf_session *session, enum phase phase)
{
    session->leader->phase = phase;
    return true;
}

static bool announce(struct nf_session *session, const struct nf_message *step, enum phase phase)
{
    nf_tree_announce(session, step);
    return enter(session, phase);
}

static bool fail(struct nf_session *session, const struct nf_error *error)
{
    nf_tree_fail(session, error);
    return true;
}

static bool fail_memory(struct nf_session *session)
{
    nf_tree_fail_memory(session);
    return true;
}

/* A start needs no answer, because a later step cannot pass it. */
static bool announce_start(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;

    leader->weight = leader->controller.weight;
    leader->held = false;
    return announce(session, NF_MESSAGE(START, .start = {leader->weight}), IDLE);
}

/* ---- Failover ---- */

static uint64_t lost_lanes(const struct nf_session *session)
{
    return (session->leader->leases.lost | session->tree.trouble.silent) & session->data.offloaded;
}

static bool has_black_hole(const struct nf_session *session)
{
    return session->tree.trouble.black_hole && !session->leader->limits_datagrams;
}

static bool needs_failover(const struct nf_session *session)
{
    return !session->leader->holdings && (lost_lanes(session) || has_black_hole(session));
}

/* Only ranks can be told to send smaller datagrams, so after a black hole every lane leaves its
 * aggregators. So does every lane of an isolated job, whose aggregators get all their nodes anew.
 */
static bool begin_failover(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;
    bool black_hole = has_black_hole(session);
    uint64_t lanes =
        black_hole || session->is_isolated
            ? UINT64_MAX
            : nf_plan_lanes_sharing_aggregators(&session->running->plan, lost_lanes(session));

    leader->fenced = lanes & session->data.offloaded;
    leader->limits_datagrams |= black_hole;
    leader->outdated = true;
    leader->held = false;
    nf_leases_suspect(session, &leader->leases, session->tree.trouble.silent & leader->fenced);
    return announce(session, NF_MESSAGE(FENCE, .fence = {leader->fenced, black_hole}), FENCING);
}

static bool await_fence(struct nf_session *session)
{
    static const struct nf_error futile = {
        NETFOLD_ERR_NETWORK, "the ranks cannot reach each other, and their data keeps failing to "
                             "get through to the aggregators"};
    struct nf_leader *leader = session->leader;
    struct nf_replay replay = {leader->fenced, session->tree.gathered.bits};

    if (!nf_tree_has_gathered(session))
        return false;
    if (!session->is_isolated)
        return announce(session, NF_MESSAGE(REPLAY, .replay = replay), REPLAYING);
    if (++leader->stand_ins > STAND_INS_MAX)
        return fail(session, &futile);
    leader->holdings = nf_blob_retain(replay.holdings);
    leader->wait = (struct nf_isolation_wait){nf_session_now(session)};
    return enter(session, IDLE);
}

/* If an aggregator has failed meanwhile, the lanes stay fenced for another proposal. */
static bool announce_stand_in(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;
    struct nf_replay replay = {leader->fenced, leader->holdings, session->pending->datagram_max,
                               session->pending->plan.path_faults};

    if (leader->leases.pending_is_invalid)
        return enter(session, IDLE);
    leader->holdings = NULL;
    announce(session, NF_MESSAGE(REPLAY, .replay = replay), REPLAYING);
    nf_blob_release(replay.holdings);
    return true;
}

/* ---- A new plan ---- */

static bool wants_duplex(const struct nf_session *session)
{
    return session->data.overlaps && !session->is_isolated &&
           session->peers->machine_count >= NF_DUPLEX_MACHINES_MIN;
}

static bool begin_proposal(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;
    struct nf_operator_name operators[NF_OPERATORS_MAX];
    struct nf_proposal proposal = {
        .epoch = leader->epoch = (uint16_t)(leader->epoch + 2),
        .block = leader->block,
        .measures = session->config.measures && !session->is_isolated,
        .all_paths = (!session->running || leader->limits_datagrams) && !session->is_isolated,
        .aggregators = calloc(leader->leases.wanted + 1, sizeof *proposal.aggregators),
        .aggregators_count = leader->leases.wanted,
        .operators = operators,
        .operators_count = session->running ? 0 : session->config.catalog->count,
        .isolated = session->is_isolated,
        .stand_in = leader->holdings != NULL,
        .duplex = wants_duplex(session),
        .threads = leader->threads,
    };

    if (!proposal.aggregators)
        return fail_memory(session);
    leader->proposed_at = nf_session_now(session);
    if (leader->assignment && !session->is_isolated) {
        proposal.plan = leader->assignment->assign.plan;
        proposal.nodes = leader->assignment->assign.nodes;
        proposal.nodes_count = leader->assignment->assign.nodes_count;
    }
    nf_catalog_to_names(session->config.catalog, operators);
    nf_leases_propose(session, &leader->leases, proposal.aggregators);
    announce(session, NF_MESSAGE(PROPOSAL, .proposal = proposal), PROPOSING);
    free(proposal.aggregators);
    return true;
}

static bool is_overtaken(const struct nf_session *session)
{
    return session->leader->leases.pending_is_invalid || needs_failover(session);
}

static bool begin_validation(struct nf_session *session)
{
    return nf_grants_begin_validation(session, &session->leader->leases)
               ? enter(session, VALIDATING)
               : fail_memory(session);
}

static bool begin_grants(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;
    struct nf_error error;

    if (leader->holdings)
        nf_grants_request_stand_in(session, &leader->leases, leader->holdings);
    else if (!nf_grants_request(session, &leader->leases, &error))
        return fail(session, &error);
    session->tree.trouble = (struct nf_trouble){leader->epoch};
    leader->deadline =
        nf_session_now(session) + (session->running ? REPLY_TIMEOUT : nf_session_timeout(session));
    return enter(session, GRANTING);
}

static void suspend_unreached(struct nf_session *session, const struct nf_answer *findings)
{
    struct nf_leases *leases = &session->leader->leases;

    NF_EACH_LEASE (lease, leases) {
        if (lease->place < 8 * nf_blob_size(findings->bits) &&
            nf_bits_get(findings->bits->data, lease->place))
            nf_lease_suspend(session, leases, lease, &findings->fault);
    }
}

/* A fault stays with the job, because a later plan may not test the path that showed it. */
static void note_path_faults(struct nf_session *session, uint32_t found)
{
    bool *warned = &session->config.notes->warned_of_batches;

    if (found & NF_PATH_DROPS_BATCHES && !*warned) {
        *warned = true;
        session->driver->log(session->driver,
                             "warning: a path of the job drops UDP batches, so it sends single "
                             "packets, which takes more CPU; 'netfold doctor' finds the host");
    }
    session->template.path_faults |= found;
    session->pending->plan.path_faults = session->template.path_faults;
}

static bool isolate(struct nf_session *session, const char *why)
{
    nf_isolation_begin(session, why);
    session->leader->wait = (struct nf_isolation_wait){nf_session_now(session)};
    return true;
}

/* A path that was dead during an outage is no reason to refuse the job. Nor is one between ranks,
 * unless they cannot reach an aggregator either. */
static bool act_on_fatal_fault(struct nf_session *session, const struct nf_answer *ranks,
                               const struct nf_error *fault)
{
    struct nf_leader *leader = session->leader;

    if (session->tree.has_outage && ++leader->first_proposals < FIRST_PROPOSALS_MAX)
        return enter(session, IDLE);
    if (session->is_isolated || !nf_isolation_is_possible(session) || !ranks->fatal ||
        !nf_session_has_daemons(session) || (session->config.require && ranks->bits))
        return fail(session, fault);
    suspend_unreached(session, ranks);
    if (ranks->bits && !nf_leases_can_serve(&leader->leases))
        return fail(session, fault);
    return isolate(session, fault->message) && enter(session, IDLE);
}

/* A stand-in cannot change the block, and so has its datagrams cut to size. */
static void take_block(struct nf_epoch *epoch, uint32_t block)
{
    if (!nf_epoch_is_stand_in(epoch))
        epoch->plan.block = block;
    else if (block < epoch->plan.block)
        epoch->datagram_max = block;
}

static bool act_on_findings(struct nf_session *session, const struct nf_answer *ranks,
                            const struct nf_answer *aggregators)
{
    struct nf_leader *leader = session->leader;
    const struct nf_answer *worst = ranks->fatal || !aggregators->fatal ? ranks : aggregators;

    if (worst->fatal)
        return act_on_fatal_fault(session, ranks, &worst->fault);
    if (ranks->fault.status != NETFOLD_OK || aggregators->fault.status != NETFOLD_OK) {
        suspend_unreached(session, ranks);
        suspend_unreached(session, aggregators);
        return enter(session, IDLE);
    }
    take_block(session->pending,
               (uint32_t)nf_max(nf_min(ranks->block, aggregators->block), NF_BLOCK_MIN));
    note_path_faults(session, ranks->path_faults | aggregators->path_faults);
    nf_choice_agree(session, ranks, aggregators);
    nf_time rtt = ranks->rtt_us * NF_MICROSECOND;
    session->pending->plan.long_rtt = rtt >= NF_LONG_RTT ? rtt : 0;
    if (!session->running || leader->holdings)
        return begin_grants(session);
    nf_grants_ping(&leader->leases);
    leader->deadline = nf_session_now(session) + REPLY_TIMEOUT;
    return enter(session, PINGING);
}

static bool await_validation(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;
    struct nf_answer aggregators = {.block = leader->block};
    bool has_validated = nf_grants_await_validation(session, &leader->leases);

    if (is_overtaken(session))
        return enter(session, IDLE);
    if (!has_validated || !nf_tree_has_gathered(session))
        return false;
    if (nf_grants_judge_validation(session, &leader->leases, &aggregators))
        act_on_findings(session, &session->tree.gathered, &aggregators);
    else
        fail_memory(session);
    nf_blob_release(aggregators.bits);
    return true;
}

static bool begin_pause(struct nf_session *session, bool for_plan)
{
    session->leader->pauses_for_plan = for_plan;
    return announce(session, NF_MESSAGE(HOLD), HOLDING);
}

static bool await_pings(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;
    bool have_answered =
        nf_grants_await(session, &leader->leases, NF_MSG_VALIDATED, leader->deadline);

    if (is_overtaken(session))
        return enter(session, IDLE);
    return have_answered && begin_pause(session, true);
}

/* Every rank is to end as many operations as any has begun. */
static bool await_hold(struct nf_session *session)
{
    struct nf_finish finish = {session->tree.gathered.operations};

    return nf_tree_has_gathered(session) &&
           announce(session, NF_MESSAGE(FINISH, .finish = finish), FINISHING);
}

static bool is_told_to_hold(const struct nf_session *session)
{
    return session->leader->controller.hold_until > 0 && !session->tree.leaving;
}

/* Ends the pause for a new plan, unless the controller wants the job to stay so. */
static bool resume(struct nf_session *session)
{
    if (!session->started || !is_told_to_hold(session))
        return announce_start(session);
    session->leader->held = true;
    return enter(session, IDLE);
}

/* Operations that have lost their lanes cannot finish. The failover lifts the hold. */
static bool await_finish(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;

    if (needs_failover(session))
        return begin_failover(session);
    if (!nf_tree_has_gathered(session))
        return false;
    if (leader->pauses_for_plan)
        return leader->leases.pending_is_invalid ? resume(session) : begin_grants(session);
    leader->held = true;
    return enter(session, IDLE);
}

static bool await_grants(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;
    const struct nf_plan *plan = &session->pending->plan;
    struct nf_lane_limits limits[NF_LANES_MAX];

    if (!nf_grants_await(session, &leader->leases, NF_MSG_GRANT, leader->deadline))
        return false;
    nf_grants_collect(session, &leader->leases, limits);
    if (leader->holdings)
        return announce_stand_in(session);
    struct nf_build build = {plan->block,
                             limits,
                             plan->lane_count,
                             .path_faults = plan->path_faults,
                             .needs_tcp = session->needs_tcp,
                             .tcp_edges = session->pending->tcp_edges,
                             .long_rtt_us = (uint32_t)(plan->long_rtt / NF_MICROSECOND)};
    return announce(session, NF_MESSAGE(BUILD, .build = build), BUILDING);
}

static bool await_build(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;

    if (!nf_tree_has_gathered(session))
        return false;
    leader->block = session->running->plan.block;
    leader->outdated = leader->limits_datagrams = false;
    leader->stand_ins = 0;
    leader->controller.applied = leader->revision;
    return resume(session);
}

/* ---- Deciding what to do next ---- */

static bool follow_assignment(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;
    const struct nf_address *controller = nf_reconnect_address(&leader->controller.reconnect);
    const struct nf_assignment *assignment = &leader->controller.assignment->assign;
    struct nf_endpoint *endpoints = calloc(assignment->aggregators_count + 1, sizeof *endpoints);

    for (uint32_t i = 0; endpoints && i < assignment->aggregators_count; i++)
        endpoints[i] = nf_endpoint_seen_by(assignment->aggregators[i].address, controller);
    nf_message_free(leader->assignment);
    leader->assignment = nf_message_copy(leader->controller.assignment);
    leader->revision = leader->controller.revision;
    leader->outdated = true;
    if (!endpoints || !leader->assignment ||
        !nf_leases_want(session, &leader->leases, endpoints, assignment->aggregators_count))
        fail_memory(session);
    free(endpoints);
    return true;
}

/* An isolated job stays where it is until it has somewhere else to go. */
static bool can_move(const struct nf_session *session)
{
    return !session->tree.leaving &&
           (!session->is_isolated || nf_leases_can_serve(&session->leader->leases));
}

/* A planner's trees stay as they are. */
static bool lacks_duplex(const struct nf_session *session)
{
    return wants_duplex(session) && session->data.offloaded && !session->running->planned &&
           !session->running->description->proposal.duplex;
}

static bool wants_plan(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;

    return can_move(session) &&
           (leader->outdated || nf_leases_have_changed(&leader->leases) || lacks_duplex(session)) &&
           !nf_leases_are_opening(session, &leader->leases);
}

/* Before circuits change. A job that is to move is let go by its new plan. */
static bool make_way(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;
    struct nf_controller_client *controller = &leader->controller;
    bool holds = is_told_to_hold(session);
    bool moves = leader->outdated && can_move(session);

    if (holds && !leader->held)
        return begin_pause(session, false);
    if (!holds && leader->held && !moves)
        return announce_start(session);
    if (controller->clear_met == controller->clear_asked || (moves && !holds))
        return false;
    controller->clear_met = controller->clear_asked;
    controller->report_at = 0;
    return true;
}

/* For an isolated job's first plan, or a stand-in. An aggregator that is there when the time is up
 * still gets one try. */
static bool seek_aggregator(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;
    const struct nf_assignment *assignment =
        leader->assignment ? &leader->assignment->assign : NULL;
    nf_time deadline = nf_isolation_deadline(session, &leader->wait, &leader->leases, assignment);

    if (leader->revision != leader->controller.revision)
        return follow_assignment(session);
    nf_leases_start_over(session, &leader->leases);
    if (nf_leases_can_serve(&leader->leases) && leader->proposed_at < deadline)
        return begin_proposal(session);
    if (!nf_session_is_past(session, deadline))
        return false;
    struct nf_error error = nf_isolation_explain(session, deadline - leader->wait.began_at,
                                                 &leader->leases, assignment);
    return fail(session, &error);
}

static bool decide(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;

    nf_leases_prune(&leader->leases, false);
    if (session->is_isolated && (!session->running || leader->holdings))
        return seek_aggregator(session);
    if (!session->running)
        return begin_proposal(session);
    if (needs_failover(session))
        return begin_failover(session);
    if (leader->weight != leader->controller.weight && !leader->held)
        return announce_start(session);
    if (leader->revision != leader->controller.revision)
        return follow_assignment(session);
    return wants_plan(session) ? begin_proposal(session) : make_way(session);
}

/* ---- The first plan ---- */

static bool want_configured(struct nf_session *session)
{
    return nf_leases_want(session, &session->leader->leases, session->config.aggregators,
                          session->config.aggregator_count);
}

/* Nothing waits for the rails' answer, because a later step cannot pass them. */
static bool await_ranks(struct nf_session *session)
{
    struct nf_blob *rails = NULL;

    if (!nf_tree_has_gathered(session))
        return false;
    session->leader->block = (uint32_t)nf_max(session->tree.gathered.block, NF_BLOCK_MIN);
    session->leader->threads = nf_threads_agree(session, &session->tree.gathered);
    session->leader->is_relayed = session->tree.gathered.relayed;
    if (!nf_rails_agree(session, session->tree.gathered.bits, &rails))
        return fail_memory(session);
    if (rails)
        nf_tree_announce(session, NF_MESSAGE(RAILS, .rails = {rails}));
    nf_blob_release(rails);
    return enter(session, session->config.controller ? ASSIGNING : LEASING);
}

static bool await_assignment(struct nf_session *session)
{
    struct nf_controller_client *controller = &session->leader->controller;

    if (nf_controller_client_is_awaited(session, controller))
        return false;
    if (controller->assignment)
        follow_assignment(session);
    else if (!want_configured(session))
        return fail_memory(session);
    return enter(session, LEASING);
}

/* A process whose earlier job was isolated does not wait to find that out again. */
static bool await_leases(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;
    bool is_likely = session->config.notes->was_isolated && nf_leases_can_serve(&leader->leases);

    if (nf_leases_are_opening(session, &leader->leases))
        return false;
    if ((leader->is_relayed || is_likely) && nf_isolation_is_possible(session))
        isolate(session, "its ranks reach each other only through a relay");
    return enter(session, IDLE);
}

/* What keeps the job from starting waits until every rank is there to hear it. */
static const struct nf_error *find_refusal(const struct nf_session *session)
{
    const struct nf_leader *leader = session->leader;

    if (leader->phase == GATHERING || session->started)
        return NULL;
    if (leader->controller.refusal.status != NETFOLD_OK)
        return &leader->controller.refusal;
    return leader->leases.refusal.status != NETFOLD_OK ? &leader->leases.refusal : NULL;
}

bool nf_leader_advance(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;

    nf_leases_step(session, &leader->leases);
    if (session->config.controller)
        nf_controller_client_step(session, &leader->controller);
    if (find_refusal(session))
        return fail(session, find_refusal(session));
    switch (leader->phase) {
    case GATHERING:
        return await_ranks(session);
    case ASSIGNING:
        return await_assignment(session);
    case LEASING:
        return await_leases(session);
    case IDLE:
        return decide(session);
    case PROPOSING:
        return begin_validation(session);
    case VALIDATING:
        return await_validation(session);
    case PINGING:
        return await_pings(session);
    case HOLDING:
        return await_hold(session);
    case FINISHING:
        return await_finish(session);
    case GRANTING:
        return await_grants(session);
    case BUILDING:
        return await_build(session);
    case FENCING:
        return await_fence(session);
    default:
        return nf_tree_has_gathered(session) && enter(session, IDLE);
    }
}

bool nf_leader_handle(struct nf_session *session, const struct nf_channel_event *event)
{
    struct nf_leader *leader = session->leader;

    return leader && (nf_leases_handle(session, &leader->leases, event) ||
                      nf_controller_client_handle(session, &leader->controller, event));
}

void nf_leader_tell_daemons(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;

    if (!leader)
        return;
    nf_diagnosis_tell(session, &leader->controller.reconnect, true, &leader->controller.told);
    NF_EACH_LEASE (lease, &leader->leases) {
        if (lease->is_open)
            nf_diagnosis_tell(session, &lease->reconnect, false, &lease->told);
    }
}

bool nf_leader_start(struct nf_session *session)
{
    struct nf_leader *leader = session->leader = calloc(1, sizeof *leader);

    if (!leader)
        return false;
    leader->epoch = UINT16_MAX;
    if (session->config.controller)
        nf_controller_client_start(session, &leader->controller);
    return session->config.controller || want_configured(session);
}

void nf_leader_stop(struct nf_session *session)
{
    struct nf_leader *leader = session->leader;

    if (!leader)
        return;
    nf_leases_prune(&leader->leases, true);
    nf_controller_client_stop(&leader->controller);
    nf_message_free(leader->assignment);
    nf_blob_release(leader->holdings);
    free(leader);
    session->leader = NULL;
}
