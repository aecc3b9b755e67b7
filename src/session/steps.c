#include "session/steps.h"

#include "proto/congestion.h"
#include "session/proposal.h"
#include "session/rails.h"
#include "session/tree.h"
#include "session/validation.h"

#include <string.h>

#define LOCAL_RETRY NF_MILLISECOND
#define LEAST_MTU_V4 576
#define LEAST_MTU_V6 1280

enum outcome {
    TAKEN,
    WAITING,
    FAILED,
};

/* One try at the current step. */
struct attempt {
    struct nf_session *session;
    const struct nf_message *message;
    bool is_first;
    struct nf_answer answer;
    struct nf_error error;
};

static enum outcome out_of_turn(struct attempt *attempt)
{
    attempt->error = nf_message_unexpected(attempt->message);
    return FAILED;
}

static enum outcome out_of_memory(struct attempt *attempt)
{
    (void)nf_fail_memory(&attempt->error);
    return FAILED;
}

/* ---- A new plan ---- */

/* Gives the datapath paths to validate, and returns those that it had. */
static struct nf_paths swap_paths(struct nf_session *session, struct nf_paths paths)
{
    struct nf_datapath *datapath = nf_session_lock(session);
    struct nf_paths earlier = datapath->paths;

    datapath->paths = paths;
    nf_session_unlock(session, false);
    return earlier;
}

static bool begin_proposal(struct attempt *attempt)
{
    struct nf_session *session = attempt->session;
    struct nf_paths paths = {0};
    bool ok = nf_pending_plan_make(session, attempt->message, &attempt->error) &&
              nf_validation_begin(session, session->config.rank, &paths, &attempt->error);

    paths = ok ? swap_paths(session, paths) : paths;
    nf_paths_free(&paths);
    return ok;
}

/* Returns whether the validation has ended. */
static bool probe_paths(struct nf_session *session)
{
    struct nf_datapath *datapath = nf_session_lock(session);
    struct nf_paths *paths = &datapath->paths;
    bool has_ended = nf_paths_have_settled(paths) || nf_session_is_past(session, paths->deadline);
    bool sends = !has_ended && nf_paths_begin_round(paths, nf_session_now(session));

    if (sends)
        nf_datapath_probe_paths(datapath);
    if (!has_ended)
        nf_session_wake_by(session, paths->round_at);
    nf_session_unlock(session, sends);
    return has_ended;
}

static enum outcome proposal(struct attempt *attempt)
{
    struct nf_session *session = attempt->session;

    if (attempt->is_first && !begin_proposal(attempt))
        return FAILED;
    if (!probe_paths(session))
        return WAITING;
    struct nf_paths paths = swap_paths(session, (struct nf_paths){0});
    attempt->answer.block = attempt->message->proposal.block;
    bool ok = nf_validation_judge(session, session->config.rank, &paths, &attempt->answer);
    nf_time rtt = nf_max(session->rtt, nf_paths_longest_rtt(&paths));
    attempt->answer.rtt_us = (uint32_t)nf_min(rtt / NF_MICROSECOND, UINT32_MAX);
    nf_paths_free(&paths);
    return ok ? TAKEN : out_of_memory(attempt);
}

static enum outcome hold(struct attempt *attempt)
{
    struct nf_rank *core = nf_session_lock(attempt->session)->core;

    attempt->answer.operations = nf_rank_begun(core);
    nf_rank_hold(core, attempt->answer.operations);
    nf_session_unlock(attempt->session, true);
    return TAKEN;
}

static enum outcome finish(struct attempt *attempt)
{
    uint64_t operations = attempt->message->finish.operations;
    struct nf_datapath *datapath = nf_session_lock(attempt->session);
    bool has_finished = datapath->status.ended >= operations;

    nf_rank_hold(datapath->core, operations);
    if (!has_finished)
        datapath->awaited = nf_min(datapath->awaited, operations);
    nf_session_unlock(attempt->session, attempt->is_first);
    return has_finished ? TAKEN : WAITING;
}

static bool take_limits(struct nf_plan *plan, const struct nf_build *build, struct nf_error *error)
{
    plan->block = build->block;
    plan->path_faults = build->path_faults;
    plan->long_rtt = build->long_rtt_us * NF_MICROSECOND;
    for (uint32_t i = 0; i < plan->lane_count; i++) {
        plan->lanes[i].window = build->lanes[i].window;
        plan->lanes[i].credit = build->lanes[i].credit;
        plan->lanes[i].pool = build->lanes[i].pool;
    }
    return nf_plan_check(plan, error);
}

/* With the shard's lock. */
static enum outcome replace_core(struct attempt *attempt, struct nf_datapath *datapath)
{
    struct nf_session *session = attempt->session;
    nf_time timeout = nf_session_timeout(session);
    struct nf_rank_config config = {
        .plan = &session->pending->plan,
        .rank = session->config.rank,
        .sink = &datapath->path_meter.sink,
        /* A little longer than the control tree waits, which can say who is dead. */
        .timeout = timeout + timeout / 4,
        .shard = &datapath->shard,
    };

    memcpy(config.uplinks, session->pending->uplinks, sizeof config.uplinks);
    enum nf_readiness readiness =
        session->driver->connect_local(session->driver, &config, &attempt->error);
    if (readiness == NF_NOT_YET &&
        !nf_session_is_past(session, session->step.begun_at + 2 * timeout)) {
        nf_session_wake_by(session, nf_session_now(session) + LOCAL_RETRY);
        return WAITING;
    }
    if (readiness != NF_READY)
        return FAILED;
    struct nf_rank *core = nf_rank_create(&config);
    if (!core)
        return out_of_memory(attempt);
    if (datapath->core)
        nf_rank_succeed(core, datapath->core);
    nf_sealer_begin_plan(&datapath->sealer, config.rank);
    nf_path_meter_begin_plan(&datapath->path_meter, &config);
    datapath->sealer.path_faults = config.plan->path_faults;
    datapath->core = core;
    datapath->epoch = session->pending;
    datapath->unaided = session->pending->unaided;
    return TAKEN;
}

static void run_pending(struct nf_session *session)
{
    nf_pending_plan_free(session, session->running);
    session->running = session->pending;
    session->pending = NULL;
    session->reported = (struct nf_trouble){session->running->plan.epoch};
}

static enum outcome build(struct attempt *attempt)
{
    struct nf_session *session = attempt->session;
    const struct nf_build *limits = &attempt->message->build;

    if (!session->pending || limits->lanes_count != session->pending->plan.lane_count)
        return out_of_turn(attempt);
    if (attempt->is_first && !take_limits(&session->pending->plan, limits, &attempt->error))
        return FAILED;
    session->needs_tcp |= limits->needs_tcp;
    session->pending->tcp_edges = limits->tcp_edges;
    enum outcome outcome = TAKEN;
    NF_EACH_SHARD (each, nf_session_lock(session)) {
        if (outcome == TAKEN && each->epoch != session->pending)
            outcome = replace_core(attempt, each);
    }
    nf_session_unlock(session, true);
    if (outcome != TAKEN)
        return outcome;
    if (!session->running)
        session->template.block = limits->block;
    run_pending(session);
    return TAKEN;
}

/* Every rank has built its core, so no data can come too early. */
static enum outcome start(struct attempt *attempt)
{
    struct nf_datapath *datapath = nf_session_lock(attempt->session);
    uint32_t weight = (uint32_t)nf_min(attempt->message->start.weight, NF_WEIGHT_FULL);

    nf_rank_hold(datapath->core, NF_NO_LIMIT);
    NF_EACH_SHARD (each, datapath)
        nf_rank_set_weight(each->core, weight);
    nf_session_unlock(attempt->session, true);
    attempt->session->started = true;
    return TAKEN;
}

/* ---- Failover ---- */

/* The payload that every path must carry. */
static uint32_t safe_payload(const struct nf_session *session)
{
    struct nf_address own = nf_session_address(session, &session->tree.context.own, 0);

    return nf_block_for_mtu(nf_address_is_v4(&own) ? LEAST_MTU_V4 : LEAST_MTU_V6, &own);
}

static enum outcome fence(struct attempt *attempt)
{
    const struct nf_fence *fence = &attempt->message->fence;

    if (fence->lanes & ~attempt->session->data.offloaded)
        return out_of_turn(attempt);
    struct nf_datapath *datapath = nf_session_lock(attempt->session);
    struct nf_blob *holdings =
        nf_blob_create(NULL, nf_rank_holdings_size(datapath->core, fence->lanes));
    NF_EACH_SHARD (each, datapath) {
        if (holdings)
            nf_rank_fence(each->core, fence->lanes, holdings->data);
        if (fence->black_hole)
            nf_rank_limit_datagrams(each->core, safe_payload(attempt->session));
        /* A path may have begun to drop ECT packets, and a black hole may be one that drops
         * batches. The next plan tests for both. */
        each->sealer.path_faults |= fence->black_hole ? NF_PATH_FAULTS : NF_PATH_BREAKS_ECN;
    }
    nf_session_unlock(attempt->session, true);
    attempt->session->fenced = fence->lanes;
    attempt->answer.bits = holdings;
    return holdings ? TAKEN : out_of_memory(attempt);
}

static struct nf_uplink find_uplink(void *context, uint32_t lane, uint32_t parent)
{
    const struct nf_session *session = context;

    return nf_uplink_to_rank(session, &session->running->plan, lane, parent);
}

/* With the lock. The lanes go on at the aggregators of the proposed stand-in. */
static enum outcome move_lanes(struct attempt *attempt, struct nf_datapath *datapath)
{
    struct nf_session *session = attempt->session;
    const struct nf_replay *replay = &attempt->message->replay;
    const struct nf_epoch *epoch = session->pending;

    if ((uint32_t)__builtin_popcountll(replay->lanes) != epoch->plan.lane_count)
        return out_of_turn(attempt);
    bool ok = true;
    NF_EACH_SHARD (each, datapath) {
        if (replay->datagram_max > 0)
            nf_rank_limit_datagrams(each->core, replay->datagram_max);
        ok &= nf_rank_move(each->core, &epoch->plan, epoch->uplinks, replay->holdings->data);
        nf_sealer_begin_plan(&each->sealer, session->config.rank);
        each->sealer.path_faults |= replay->path_faults;
        each->epoch = epoch;
    }
    run_pending(session);
    return ok ? TAKEN : out_of_memory(attempt);
}

/* With the lock. The lanes go on on trees of ranks. */
static enum outcome replay_lanes(struct attempt *attempt, struct nf_datapath *datapath)
{
    const struct nf_replay *replay = &attempt->message->replay;
    bool ok = true;

    NF_EACH_SHARD (each, datapath)
        ok &= nf_rank_replay(each->core, replay->lanes, replay->holdings->data, find_uplink,
                             attempt->session);
    return ok ? TAKEN : out_of_memory(attempt);
}

static enum outcome replay(struct attempt *attempt)
{
    struct nf_session *session = attempt->session;
    const struct nf_replay *replay = &attempt->message->replay;
    struct nf_datapath *datapath = nf_session_lock(session);
    enum outcome outcome = TAKEN;

    nf_rank_hold(datapath->core, NF_NO_LIMIT);
    if (replay->lanes != session->fenced ||
        nf_blob_size(replay->holdings) != nf_rank_holdings_size(datapath->core, replay->lanes))
        outcome = out_of_turn(attempt);
    else if (nf_epoch_is_stand_in(session->pending))
        outcome = move_lanes(attempt, datapath);
    else if (replay->lanes)
        outcome = replay_lanes(attempt, datapath);
    if (replay->lanes && !session->is_isolated)
        datapath->unaided = "an aggregator was lost";
    session->fenced = 0;
    nf_session_unlock(session, true);
    return outcome;
}

/* ---- Taking them in turn ---- */

static enum outcome take(struct attempt *attempt)
{
    enum nf_message_type type = attempt->message->type;

    if (type == NF_MSG_RAILS)
        return nf_rails_take(attempt->session, attempt->message->rails.table)
                   ? TAKEN
                   : out_of_turn(attempt);
    if (type == NF_MSG_PROPOSAL)
        return proposal(attempt);
    if (type == NF_MSG_BUILD)
        return build(attempt);
    if (!attempt->session->running)
        return out_of_turn(attempt);
    switch (type) {
    case NF_MSG_HOLD:
        return hold(attempt);
    case NF_MSG_FINISH:
        return finish(attempt);
    case NF_MSG_START:
        return start(attempt);
    case NF_MSG_FENCE:
        return fence(attempt);
    default:
        return replay(attempt);
    }
}

static void end_step(struct nf_session *session)
{
    nf_message_free(session->step.message);
    session->step.message = NULL;
}

/* The first start still counts if a failure came just after it: a rank may have had nothing to do.
 * Later steps would only disturb the operations that can still end. */
static bool is_due(const struct nf_session *session, const struct nf_message *step)
{
    return !nf_session_is_over(session) ||
           (session->running && !session->started && step->type == NF_MSG_START);
}

/* The leader announces another step before it has all answers only to give up the last. */
bool nf_steps_advance(struct nf_session *session)
{
    struct nf_tree *tree = &session->tree;
    struct nf_step *step = &session->step;
    bool is_first = tree->steps.count > 0;

    if (is_first) {
        end_step(session);
        step->message = nf_message_queue_pop(&tree->steps);
        step->round = tree->round - tree->steps.count;
        step->begun_at = nf_session_now(session);
    }
    if (!step->message)
        return false;
    struct attempt attempt = {session, step->message, is_first, {step->round}};
    bool due = is_due(session, step->message);
    enum outcome outcome = due ? take(&attempt) : TAKEN;
    if (outcome == WAITING)
        return is_first;
    if (outcome == FAILED)
        nf_tree_fail(session, &attempt.error);
    else if (!nf_session_is_over(session) && step->message->type != NF_MSG_START)
        nf_tree_answer(session, &attempt.answer); /* No later step can pass a start. */
    nf_blob_release(attempt.answer.bits);
    end_step(session);
    return true;
}
