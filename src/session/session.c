#include "session/diagnosis.h"
#include "session/job_key.h"
#include "session/leader.h"
#include "session/peer_dialer.h"
#include "session/proposal.h"
#include "session/rails.h"
#include "session/relays.h"
#include "session/rendezvous.h"
#include "session/shrink.h"
#include "session/steps.h"
#include "session/survey.h"
#include "session/threads.h"
#include "session/tree.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define RTT_GUESS (100 * NF_MICROSECOND)
/* After a failure, running operations get this long to finish. One whose contributions are all in
 * still can: the failure may be a rank that exited abruptly as soon as it had its result. */
#define GRACE NF_SECOND
/* Leaving outlasts a failover and then a lane's timeout, so that a rank which is cut off gets to
 * say so. */
#define TIMEOUTS_TO_LEAVE 2

static void advance_clock(struct nf_session *session, nf_time now)
{
    session->tree.context.now =
        nf_run_clock_advance(&session->clock, now, nf_session_timeout(session));
}

/* ---- Joining ---- */

/* The block that this rank's route to another rank allows. The least over all ranks spares path
 * validation from finding a small host by trial. */
static uint32_t guess_block(struct nf_session *session)
{
    const struct nf_peer_info *next =
        &session->peers->of[(session->config.rank + 1) % session->config.size];
    struct nf_address remote = nf_session_address(session, next, next->ports[0]);
    uint32_t block = session->driver->route_block(session->driver, &remote);

    return block > 0 ? block : NF_BLOCK_MAX;
}

static void answer_first_round(struct nf_session *session, struct nf_answer answer)
{
    answer.block = guess_block(session);
    if (nf_rails_describe(session, &answer.bits))
        nf_tree_answer(session, &answer);
    else
        nf_tree_fail_memory(session);
    nf_blob_release(answer.bits);
}

static void begin_joining(struct nf_session *session)
{
    const struct nf_session_config *config = &session->config;
    struct nf_answer answer = {0};
    struct nf_error error;

    session->template = (struct nf_plan){
        .token = nf_session_lock(session)->token,
        .ranks = config->size,
        .participants = config->size,
        .machines = session->peers->machines,
        .first_sequence = NF_FIRST_SEQUENCE,
        .modes = config->modes,
        .is_clear = config->is_clear,
        .catalog = config->catalog,
    };
    nf_session_unlock(session, false);
    nf_threads_offer(session, &answer);
    if (!nf_job_key_start(session, &error))
        nf_tree_fail(session, &error);
    nf_tree_start(session);
    answer_first_round(session, answer);
    if (config->rank == NF_LEADER && !nf_leader_start(session))
        nf_tree_fail_memory(session);
}

static void take_peers(struct nf_session *session)
{
    struct nf_session_driver *driver = session->driver;
    struct nf_error error;

    if (session->offered_table && !nf_session_has_failed(session)) {
        session->peers = driver->take_peers(driver, session->offered_table, &session->job, &error);
        if (!session->peers)
            nf_tree_fail(session, &error);
    }
    nf_blob_release(session->offered_table);
    session->offered_table = NULL;
    if (session->peers && session->template.ranks == 0)
        begin_joining(session);
}

/* ---- The datapath ---- */

static void report_trouble(struct nf_session *session)
{
    struct nf_trouble *reported = &session->reported;
    struct nf_trouble news = {reported->epoch, session->data.silent & ~reported->silent,
                              session->data.black_hole > reported->black_hole};

    reported->silent |= news.silent;
    reported->black_hole |= news.black_hole;
    if (news.silent || news.black_hole)
        nf_tree_report(session, &news);
}

static void follow_leaver(struct nf_session *session)
{
    const struct nf_leave *leave = &session->tree.leave;
    struct nf_error error;

    if (session->data.started > leave->operations) {
        nf_error_set(&error, NETFOLD_ERR_PEER,
                     "rank %u left the job after %" PRIu64 " operations, and rank %u started more",
                     leave->rank, leave->operations, session->config.rank);
        nf_tree_fail(session, &error);
    }
    if (session->data.ended >= leave->operations && nf_tree_awaits_only_own_confirmation(session)) {
        nf_survey_finish(session);
        nf_tree_confirm(session);
    }
}

/* Reads the datapath's status, and passes its news on. */
static void poll_datapath(struct nf_session *session)
{
    const struct nf_tree *tree = &session->tree;

    if (!session->peers)
        return;
    struct nf_datapath *datapath = nf_session_lock(session);
    uint32_t echoed = session->data.echoed;

    session->has_news = false;
    session->data = nf_datapath_gather(datapath);
    session->data.echoed |= echoed;
    struct nf_error error = datapath->error;
    if (tree->leaving)
        datapath->allowed = tree->leave.operations;
    if (tree->leaving && datapath->status.ended < tree->leave.operations)
        datapath->awaited = nf_min(datapath->awaited, tree->leave.operations);
    nf_session_unlock(session, false);

    if (error.status != NETFOLD_OK)
        nf_tree_fail(session, &error);
    if (session->running && !nf_session_is_over(session))
        report_trouble(session);
    if (session->started && tree->leaving)
        follow_leaver(session);
}

/* ---- Ending ---- */

/* Fails later operations at once, and the running ones after the grace. */
static void wind_down(struct nf_session *session)
{
    nf_time now = nf_session_now(session);
    bool is_new = session->give_up_at == NF_NEVER;

    if (is_new) {
        bool is_urgent = session->tree.closed || !session->started;

        session->give_up_at = now + (is_urgent ? 0 : GRACE);
        session->failed_on_waking =
            session->clock.woke_at > 0 && now < session->clock.woke_at + GRACE;
    }
    if (session->gave_up)
        return;
    session->gave_up = nf_session_is_past(session, session->give_up_at);
    if (!session->peers || !(is_new || session->gave_up))
        return;
    struct nf_datapath *datapath = nf_session_lock(session);
    if (!nf_datapath_has_failed(datapath))
        datapath->error = *nf_session_error(session);
    if (session->gave_up && datapath->core)
        nf_rank_fail(datapath->core, &datapath->error);
    nf_session_unlock(session, true);
}

/* Fails the job as one that a rank has left. */
static void abandon(struct nf_session *session, const char *how)
{
    struct nf_error error;

    nf_error_set(&error, NETFOLD_ERR_PEER, "rank %u %s", session->config.rank, how);
    nf_tree_fail(session, &error);
}

void nf_session_leave(struct nf_session *session, nf_time now)
{
    advance_clock(session, now);
    session->leave_by = nf_session_now(session) + TIMEOUTS_TO_LEAVE * nf_session_timeout(session);
    poll_datapath(session);
    if (session->data.started == session->data.ended) {
        if (!nf_session_is_over(session))
            nf_tree_leave(session, &(struct nf_leave){session->config.rank, session->data.started});
        return;
    }
    abandon(session, "left the job in the middle of an operation");
    nf_rank_fail(nf_session_lock(session)->core, nf_session_error(session));
    nf_session_unlock(session, true);
}

void nf_session_abort(struct nf_session *session, const struct nf_error *error, nf_time now)
{
    advance_clock(session, now);
    poll_datapath(session);
    nf_tree_fail(session, error);
    wind_down(session);
    session->give_up_at = nf_session_now(session);
}

/* ---- Events ---- */

void nf_session_accept(struct nf_session *session, struct nf_channel *channel,
                       const struct nf_message *message, nf_time now)
{
    advance_clock(session, now);
    if (message->type == NF_MSG_JOIN)
        nf_tree_accept_join(session, channel, message);
    else if (message->type == NF_MSG_PING)
        nf_tree_accept_ping(session, channel, &message->ping);
    else
        nf_shrink_accept(session, channel, message);
}

static void dispatch(struct nf_session *session, const struct nf_channel_event *event)
{
    if (!nf_tree_handle(session, event) && !nf_rendezvous_handle(session, event) &&
        !nf_leader_handle(session, event))
        nf_shrink_handle(session, event);
}

void nf_session_handle(struct nf_session *session, const struct nf_channel_event *event,
                       nf_time now)
{
    struct nf_channel_event translated = *event;

    advance_clock(session, now);
    enum nf_relay_outcome outcome = nf_relays_handle(session, event);
    if (outcome == NF_RELAY_ACCEPTED) {
        session->tree.has_relayed_link |= event->message->type == NF_MSG_JOIN;
        nf_session_accept(session, event->channel, event->message, now);
    } else if (outcome == NF_RELAY_UNKNOWN && nf_peer_dialer_translate(session, &translated)) {
        dispatch(session, &translated);
    }
    take_peers(session);
}

void nf_session_note_news(struct nf_session *session)
{
    session->has_news = true;
}

/* The leader decides only when this rank has begun every step that it has announced. A heartbeat
 * does not wait for the datapath's lock, or busy jobs would delay all sessions of the process. */
static void run_rounds(struct nf_session *session)
{
    if (session->has_news || nf_session_state(session) != NF_SESSION_RUNNING)
        poll_datapath(session);
    while (nf_steps_advance(session) ||
           (session->leader && !nf_session_is_over(session) && nf_leader_advance(session)))
        poll_datapath(session);
}

/* The first plan has shown whether the ranks reach each other. */
static void step_calls(struct nf_session *session)
{
    struct nf_channel_event ending;

    if (session->running && !session->is_isolated)
        nf_relays_close(session, true);
    nf_relays_step(session);
    while (nf_peer_dialer_step(session, &ending))
        dispatch(session, &ending);
}

nf_time nf_session_step(struct nf_session *session, nf_time now)
{
    advance_clock(session, now);
    take_peers(session);
    session->deadline = nf_session_now(session) + nf_session_timeout(session) / NF_BEATS_IN_TIMEOUT;
    if (session->rendezvous && !nf_tree_is_placed(session) && !nf_session_has_failed(session))
        nf_rendezvous_step(session);
    if (nf_tree_is_placed(session) || nf_session_has_failed(session))
        nf_rendezvous_end(session);
    step_calls(session);
    run_rounds(session);
    nf_survey_step(session);
    nf_leader_tell_daemons(session);
    nf_tree_step(session);
    if (!nf_session_is_over(session) && nf_session_is_past(session, session->leave_by))
        abandon(session, "has left the job");
    if (session->tree.closed && !session->started)
        abandon(session, "found that the job had ended before it had begun");
    if (nf_session_has_failed(session))
        wind_down(session);
    if (session->tree.closed || session->gave_up)
        nf_leader_stop(session);
    nf_shrink_step(session);
    return nf_run_clock_real(&session->clock, session->deadline);
}

/* ---- Shrinking ---- */

const struct nf_shrink_outcome *nf_session_shrink(struct nf_session *session, nf_time now)
{
    static const struct nf_shrink_outcome no_memory = {
        NF_SHRINK_FAILED, .error = {NETFOLD_ERR_SYSTEM, "out of memory"}};
    struct nf_error reason;

    nf_error_set(&reason, NETFOLD_ERR_ABORTED, "rank %u shrinks the job", session->config.rank);
    nf_session_abort(session, &reason, now);
    const struct nf_shrink_outcome *outcome = nf_shrink_begin(session);
    return outcome ? outcome : &no_memory;
}

void nf_session_shrink_exchange(struct nf_session *session, const struct nf_peer_info *info,
                                nf_time now)
{
    advance_clock(session, now);
    nf_shrink_exchange(session, info);
}

void nf_session_shrink_end(struct nf_session *session)
{
    nf_shrink_end(session);
}

/* ---- The whole ---- */

struct nf_session *nf_session_create(const struct nf_session_config *config,
                                     struct nf_session_driver *driver, nf_time now)
{
    struct nf_session *session = calloc(1, sizeof *session);

    if (!session)
        return NULL;
    session->config = *config;
    session->driver = driver;
    session->clock.now = now;
    session->rtt = RTT_GUESS;
    session->leave_by = session->give_up_at = NF_NEVER;
    session->offered_table = nf_blob_retain(config->table);
    nf_peer_dialer_init(session);
    nf_tree_init(session);
    if (!config->table && !nf_rendezvous_start(session))
        nf_tree_fail_memory(session);
    take_peers(session);
    return session;
}

void nf_session_destroy(struct nf_session *session)
{
    if (!session)
        return;
    nf_shrink_end(session);
    nf_rendezvous_end(session);
    nf_leader_stop(session);
    nf_diagnosis_free(session);
    nf_tree_free(session);
    nf_relays_close(session, false);
    nf_message_free(session->step.message);
    nf_pending_plan_free(session, session->running);
    nf_pending_plan_free(session, session->pending);
    nf_blob_release(session->offered_table);
    nf_blob_release(session->rails.table);
    explicit_bzero(session, sizeof *session);
    free(session);
}

enum nf_session_state nf_session_state(const struct nf_session *session)
{
    if (session->tree.closed || session->gave_up)
        return NF_SESSION_ENDED;
    if (nf_session_has_failed(session))
        return NF_SESSION_FAILING;
    if (session->started)
        return session->tree.leaving ? NF_SESSION_LEAVING : NF_SESSION_RUNNING;
    return nf_tree_is_placed(session) ? NF_SESSION_JOINING : NF_SESSION_MEETING;
}

bool nf_session_has_started(const struct nf_session *session)
{
    return session->started;
}

const struct nf_error *nf_session_error(const struct nf_session *session)
{
    return nf_session_has_failed(session) ? &session->tree.last_word.failure.error : NULL;
}

const struct nf_plan *nf_session_template(const struct nf_session *session)
{
    return &session->template;
}

const struct nf_route_hints *nf_session_hints(const struct nf_session *session)
{
    return &session->config.hints;
}
