#include "client/progress.h"

#include "base/clock.h"
#include "base/floats.h"
#include "base/thread.h"
#include "client/edges.h"
#include "client/leader.h"
#include "client/steps.h"

#include <inttypes.h>

/* After a failure, running operations get this long to finish. One whose contributions are all in
 * still can: the failure may be a rank that exited abruptly as soon as it had its result. */
#define GRACE NF_SECOND
#define BRIEF 4 /* blocks: an operation of no more is bound by latency */
/* While operations keep starting, the progress thread looks in this often, and the timers of those
 * that nobody waits for may be as late. That spares each start a wake-up. */
#define NAP (5 * NF_MILLISECOND)

enum {
    HUB_SLOT,
    DATA_SLOT
};

static enum nf_verdict receive(struct nf_receiver *receiver, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    netfold_comm *comm = NF_CONTAINER(receiver, netfold_comm, receiver);

    if (comm->blank.token == 0 || packet->header.token != comm->blank.token)
        return NF_UNKNOWN_JOB;
    if (packet->header.kind == NF_HELLO)
        return nf_echo(&comm->transport.sink, packet, from);
    if (packet->header.kind == NF_ECHO)
        return comm->edges ? nf_edges_receive(comm->edges, packet, comm->now) : NF_STALE;
    return comm->core ? nf_rank_receive(comm->core, packet, from, comm->now) : NF_STALE;
}

bool nf_progress_prepare(netfold_comm *comm, struct nf_error *error)
{
    comm->receiver.receive = receive;
    return nf_poller_add(&comm->poller, nf_hub_fd(comm->hub), HUB_SLOT, error) &&
           nf_poller_add(&comm->poller, comm->transport.poller.fd, DATA_SLOT, error);
}

/* A deadline on the communicator's clock, as one on the system's. */
static nf_time in_real_time(const netfold_comm *comm, nf_time deadline)
{
    return deadline == NF_NEVER ? NF_NEVER : deadline + comm->suspended;
}

/* ---- Failing and leaving ---- */

static void report_core_failure(netfold_comm *comm)
{
    struct nf_error error = *nf_rank_error(comm->core);
    uint32_t silent = nf_rank_silent_host(comm->core);

    if (silent != NF_ABSENT && silent != NF_ROOT)
        nf_error_set(&error, error.status, "from rank %u by way of %s, %s", comm->rank,
                     nf_epoch_host_name(&comm->running, silent).text, error.message);
    nf_control_fail(&comm->control, &error);
}

static void follow_leaver(netfold_comm *comm)
{
    struct nf_control *control = &comm->control;
    struct nf_error error;

    if (comm->started > control->last_operation) {
        nf_error_set(&error, NETFOLD_ERR_PEER,
                     "rank %u left the job after %" PRIu64 " operations, and rank %u started more",
                     control->leaver, control->last_operation, comm->rank);
        nf_control_fail(control, &error);
    }
    if (!comm->confirmed && nf_rank_counters(comm->core)->operations >= control->last_operation) {
        comm->confirmed = true;
        nf_control_confirm(control);
    }
}

/* Returns whether it had anything to tell. */
static bool inform_leader(netfold_comm *comm)
{
    uint64_t silent = nf_rank_silent_lanes(comm->core) & ~comm->reported;
    bool finished =
        comm->finish_round > 0 && nf_rank_counters(comm->core)->operations >= comm->finish_at;

    if (silent)
        nf_control_report(&comm->control, comm->running.plan.epoch, silent);
    comm->reported |= silent;
    if (finished) {
        nf_control_offer(&comm->control, comm->finish_round, (struct nf_offer){0});
        comm->finish_round = 0;
    }
    return silent || finished;
}

/* Passes news between the core and the control tree. */
static void reconcile(netfold_comm *comm)
{
    if (nf_rank_error(comm->core) && !nf_control_failed(&comm->control))
        report_core_failure(comm);
    if (inform_leader(comm) && comm->leader)
        nf_poller_wake(&comm->poller);
    if (comm->control.leaving)
        follow_leaver(comm);
    if (nf_control_failed(&comm->control) && comm->give_up_at == NF_NEVER) {
        comm->give_up_at = comm->now + (comm->control.closed ? 0 : GRACE);
        comm->failed_on_waking = comm->woke_at > 0 && comm->now < comm->woke_at + GRACE;
    }
    if (comm->now >= comm->give_up_at)
        nf_rank_fail(comm->core, &comm->control.error);
}

const struct nf_error *nf_progress_error(const netfold_comm *comm)
{
    return &comm->control.error;
}

/* ---- The data ---- */

/* Reads the ready sockets, steps the core, and sends what comes of both. */
static void turn_data(netfold_comm *comm, uint64_t ready)
{
    uint64_t float_mode = nf_float_mode_swap(NF_FLOAT_MODE_DEFAULT);

    nf_comm_now(comm);
    nf_transports_poll(&comm->transport, ready, &comm->receiver);
    if (comm->core)
        comm->core_deadline = nf_rank_step(comm->core, comm->now);
    nf_float_mode_swap(float_mode);
    if (!nf_transports_flush(&comm->transport))
        comm->core_deadline = nf_min(comm->core_deadline, comm->now + NF_TRANSPORT_RETRY);
    if (comm->core)
        reconcile(comm);
    if (comm->now < comm->give_up_at)
        comm->core_deadline = nf_min(comm->core_deadline, comm->give_up_at);
    pthread_cond_broadcast(&comm->changed);
}

/* Any thread but the driving caller: it may have ended what that caller waits for. */
static void turn_data_aside(netfold_comm *comm, uint64_t ready)
{
    turn_data(comm, ready);
    if (comm->driven)
        nf_poller_wake(&comm->transport.poller);
}

void nf_progress_refresh(netfold_comm *comm)
{
    turn_data_aside(comm, 0);
}

/* A caller is about to return: the progress thread must wake in time for the core's timers. */
static void hand_over(netfold_comm *comm)
{
    if (!comm->driven && nf_max(comm->core_deadline, comm->now + NAP) < comm->sleeps_until) {
        comm->sleeps_until = 0;
        nf_poller_wake(&comm->poller);
    }
}

static void submit(netfold_comm *comm, struct nf_operation *operation)
{
    if (nf_control_failed(&comm->control)) {
        operation->state = NF_FAILED;
        return;
    }
    comm->started++;
    nf_rank_start(comm->core, operation);
}

void nf_progress_start(netfold_comm *comm, struct nf_operation *operation)
{
    submit(comm, operation);
    turn_data_aside(comm, 0);
    hand_over(comm);
}

void nf_progress_abort(netfold_comm *comm, const struct nf_error *error)
{
    nf_control_fail(&comm->control, error);
    turn_data_aside(comm, 0);
    comm->give_up_at = 0;
    turn_data_aside(comm, 0);
}

/* The progress thread stops watching the data meanwhile, so no packet wakes two threads. */
static void drive(netfold_comm *comm, const struct nf_operation *operation, nf_time until)
{
    struct nf_poller *data = &comm->transport.poller;

    comm->driven = true;
    nf_poller_watch(&comm->poller, data->fd, DATA_SLOT, false);
    turn_data(comm, 0);
    while (operation->state == NF_RUNNING && comm->now + comm->suspended < until) {
        nf_time deadline = nf_min(in_real_time(comm, comm->core_deadline), until);
        bool brief = operation->blocks <= BRIEF;

        pthread_mutex_unlock(&comm->lock);
        uint64_t ready =
            brief ? nf_poller_wait_eagerly(data, deadline) : nf_poller_wait(data, deadline);
        pthread_mutex_lock(&comm->lock);
        turn_data(comm, ready);
    }
    nf_poller_watch(&comm->poller, data->fd, DATA_SLOT, true);
    comm->driven = false;
}

void nf_progress_await_change(netfold_comm *comm, nf_time until)
{
    struct timespec limit = {(time_t)(until / NF_SECOND), (long)(until % NF_SECOND)};

    pthread_cond_timedwait(&comm->changed, &comm->lock, &limit);
}

void nf_progress_wait(netfold_comm *comm, const struct nf_operation *operation, nf_time until)
{
    if (until == 0 && operation->state == NF_RUNNING && !comm->driven)
        turn_data(comm, nf_poller_wait(&comm->transport.poller, 0));
    while (operation->state == NF_RUNNING && nf_now() < until) {
        if (comm->driven)
            nf_progress_await_change(comm, until);
        else
            drive(comm, operation, until);
    }
    hand_over(comm);
}

void nf_progress_run(netfold_comm *comm, struct nf_operation *operation)
{
    submit(comm, operation);
    if (comm->driven)
        turn_data_aside(comm, 0);
    nf_progress_wait(comm, operation, NF_NEVER);
}

/* ---- The progress thread ---- */

/* Waits for anything, and handles it. */
static void turn_all(netfold_comm *comm, nf_time deadline)
{
    nf_time heartbeat = comm->now + comm->settings.timeout / NF_BEATS_IN_TIMEOUT;

    comm->sleeps_until = nf_min(nf_min(deadline, heartbeat), comm->control_deadline);
    if (!comm->driven)
        comm->sleeps_until = nf_min(comm->sleeps_until, comm->core_deadline);
    if (comm->started != comm->started_at_nap)
        comm->sleeps_until = nf_min(comm->sleeps_until, comm->now + NAP);
    comm->started_at_nap = comm->started;
    deadline = nf_min(in_real_time(comm, comm->sleeps_until), nf_hub_deadline(comm->hub));
    deadline = nf_min(deadline, comm->meeting_deadline);

    pthread_mutex_unlock(&comm->lock);
    uint64_t ready = nf_poller_wait(&comm->poller, deadline);
    pthread_mutex_lock(&comm->lock);

    nf_time now = nf_comm_now(comm);
    bool only_data = ready == 1U << DATA_SLOT && now < comm->sleeps_until;
    if (!only_data) {
        nf_hub_run(comm->hub);
        comm->control_deadline = nf_control_tick(&comm->control, now);
        if (comm->leader)
            comm->control_deadline = nf_min(comm->control_deadline, nf_leader_tick(comm));
    }
    comm->meeting_deadline = comm->meeting ? nf_meeting_tick(comm->meeting) : NF_NEVER;
    turn_data_aside(comm, comm->driven ? 0 : nf_poller_wait(&comm->transport.poller, 0));
}

bool nf_progress_pause(netfold_comm *comm, nf_time deadline, struct nf_error *error)
{
    if (!nf_control_failed(&comm->control))
        turn_all(comm, deadline);
    if (!nf_control_failed(&comm->control))
        return true;
    *error = comm->control.error;
    return false;
}

static void *run_thread(void *argument)
{
    netfold_comm *comm = argument;

    pthread_mutex_lock(&comm->lock);
    while (!comm->stopping) {
        if (comm->leader)
            nf_leader_attend(comm);
        else
            nf_steps_take(comm);
        if (!comm->stopping)
            turn_all(comm, NF_NEVER);
    }
    pthread_mutex_unlock(&comm->lock);
    return NULL;
}

bool nf_progress_start_thread(netfold_comm *comm, struct nf_error *error)
{
    return nf_thread_start(&comm->thread, "netfold", run_thread, comm, error);
}

/* The wait outlasts a failover and then a lane's patience, so that a rank which is cut off gets to
 * say so. */
void nf_progress_leave(netfold_comm *comm)
{
    nf_time deadline = nf_comm_now(comm) + 2 * comm->settings.timeout;
    struct nf_error error;

    if (nf_rank_busy(comm->core)) {
        nf_error_set(&error, NETFOLD_ERR_PEER, "rank %u left the job in the middle of an operation",
                     comm->rank);
        nf_rank_fail(comm->core, &error);
    } else if (!nf_control_failed(&comm->control)) {
        nf_control_leave(&comm->control, comm->rank, comm->started);
    }
    turn_data_aside(comm, 0);
    hand_over(comm);
    /* The progress thread signals at least once a heartbeat. */
    while (!comm->control.closed && comm->now < nf_min(deadline, comm->give_up_at))
        pthread_cond_wait(&comm->changed, &comm->lock);

    nf_error_set(&error, NETFOLD_ERR_PEER, "rank %u has left the job", comm->rank);
    nf_control_fail(&comm->control, &error);
    comm->stopping = true;
    nf_poller_wake(&comm->poller);
    pthread_mutex_unlock(&comm->lock);
    pthread_join(comm->thread, NULL);
}
