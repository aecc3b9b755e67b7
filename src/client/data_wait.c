#include "base/floats.h"
#include "base/thread.h"
#include "client/data_engine_private.h"

#include <sched.h>

/* An operation of no more bytes is bound by latency. */
#define BRIEF_BYTES (256 * NF_KIB)
/* While operations keep starting, the thread looks in this often, and the timers of those that
 * nobody waits for may be as late. That spares each start a wake-up. */
#define NAP (5 * NF_MILLISECOND)
#define ONE_BATCH_BYTES (16 * NF_KIB) /* No larger operation comes in one message. */
#define TRIES_FOR_LOOK 4 /* A caller that guesses the socket asks the poller in one of so many. */
#define NAPS_MAX 3       /* In a row, while a caller has the lock. */
/* A caller that polls memory asks the poller this often, for the sake of the engine's other jobs.
 */
#define LOOK_INTERVAL (200 * NF_MICROSECOND)
#define LOOKS_FOR_CLOCK 64 /* It looks at memory so often for each reading of the clock. */
/* After a program has left an operation waiting this long, its operations go to the thread for a
 * while. So the naps delay a program that computes meanwhile by under 1%. */
#define UNATTENDED_MAX (200 * NF_MICROSECOND)
#define DISTRUST NF_SECOND

static bool is_brief(const struct nf_operation *operation)
{
    return operation->bytes <= BRIEF_BYTES;
}

/* ---- The lock ---- */

void nf_data_engine_lock(struct nf_data_engine *engine)
{
    if (pthread_mutex_trylock(&engine->lock) == 0)
        return;
    engine->waiters++;
    pthread_mutex_lock(&engine->lock);
    engine->admitted++;
    engine->waiters--;
}

/* A busy thread would have the lock again before a waiter has woken. That could be the control
 * thread, whose heartbeats would then stop. */
static void unlock_and_give_way(struct nf_data_engine *engine)
{
    unsigned admitted = engine->admitted;

    pthread_mutex_unlock(&engine->lock);
    while (engine->waiters > 0 && engine->admitted == admitted)
        sched_yield();
}

/* ---- Who has the transports ----
 *
 * A blocked caller takes them from the thread, so that no packet wakes two threads. After a brief
 * operation it keeps them until the thread's next nap. Its next call then needs no system call to
 * take them, and a rank that is a little ahead wakes nobody. */

/* The turn is the look that must follow the polling. */
static void stop_polling(struct nf_data_engine *engine)
{
    nf_shm_set_polled(engine->polled->shm, false);
    nf_data_job_touch(engine->polled);
    nf_data_engine_turn(engine, 0);
    engine->polled = NULL;
}

static void acquire(struct nf_data_job *job)
{
    struct nf_data_engine *engine = job->engine;

    if (!engine->polled)
        nf_poller_watch(&engine->poller, engine->transports.poller.fd, NF_TRANSPORTS_SLOT, false);
    else if (engine->polled != job)
        stop_polling(engine);
    engine->polled = job;
    engine->unattended_at = 0;
    nf_shm_set_polled(job->shm, true);
}

void nf_data_engine_release(struct nf_data_engine *engine)
{
    if (!engine->polled || engine->driven)
        return;
    stop_polling(engine);
    if (engine->unattended_at > 0 && engine->clock.now > engine->unattended_at + UNATTENDED_MAX)
        engine->trusts_from = engine->clock.now + DISTRUST;
    engine->unattended_at = engine->last_ready = 0;
    nf_poller_watch(&engine->poller, engine->transports.poller.fd, NF_TRANSPORTS_SLOT, true);
}

/* Calls that are further apart than a nap would have to wake the thread each time. */
static bool may_keep(const struct nf_data_engine *engine, const struct nf_operation *operation)
{
    return (is_brief(operation) || nf_operation_is_direct(operation)) &&
           LIST_EMPTY(&engine->active) && engine->clock.now < engine->returned_at + NAP;
}

static bool has_kept_idle_engine(const struct nf_data_job *job)
{
    const struct nf_data_engine *engine = job->engine;

    return engine->polled == job && !engine->driven && LIST_EMPTY(&engine->active);
}

/* Many programs wait for an operation as soon as they have started it. */
static bool may_leave_unattended(const struct nf_data_job *job,
                                 const struct nf_operation *operation)
{
    return has_kept_idle_engine(job) && (is_brief(operation) || job->peers->machine_count == 1) &&
           job->engine->clock.now >= job->engine->trusts_from;
}

/* A caller is about to return, so the thread must wake in time for the jobs' timers, and for
 * transports that the caller keeps. */
static void hand_over(struct nf_data_engine *engine)
{
    nf_time deadline = engine->polled ? 0 : engine->deadline;

    if (!engine->driven && nf_max(deadline, engine->clock.now + NAP) < engine->sleeps_until) {
        engine->sleeps_until = 0;
        nf_poller_wake(&engine->poller);
    }
}

/* ---- Waiting for news ---- */

static bool has_news_in_memory(const struct nf_data_job *job)
{
    return nf_rank_is_ready(job->datapath.core) || nf_shm_has_packets(job->shm);
}

/* For a direct operation. */
static bool watch_cells(const struct nf_data_job *job)
{
    unsigned looks = job->engine->transports.poller.spin.stint > 0 ? LOOKS_FOR_CLOCK : 1;

    for (unsigned i = 0; i < looks; i++) {
        if (nf_rank_is_ready(job->datapath.core))
            return true;
        nf_spin_relax();
    }
    return false;
}

/* One caller's wait. */
struct wait {
    struct nf_data_job *job;
    const struct nf_operation *operation;
    nf_time now; /* These three are real times. */
    nf_time deadline;
    nf_time yield_at;
    uint64_t ready;
};

static bool is_look_due(const struct wait *wait)
{
    return wait->now >= wait->job->engine->looked_at + LOOK_INTERVAL;
}

/* Yields if that is due, and asks the poller if told to, both without the lock. Returns whether a
 * turn must follow. */
static bool ask_kernel(struct wait *wait, bool looks)
{
    struct nf_data_engine *engine = wait->job->engine;
    struct nf_poller *poller = &engine->transports.poller;

    if (!looks && wait->now < wait->yield_at && engine->waiters == 0)
        return false;
    engine->looked_at = looks ? wait->now : engine->looked_at;
    unlock_and_give_way(engine);
    if (wait->now >= wait->yield_at) {
        wait->now = nf_spin_yield(&poller->spin);
        wait->yield_at = wait->now + poller->spin.stint;
    }
    wait->ready = looks ? nf_poller_wait(poller, 0) : 0;
    pthread_mutex_lock(&engine->lock);
    if (wait->ready) {
        engine->was_repeated = wait->ready == engine->last_ready;
        engine->last_ready = wait->ready;
    }
    return wait->ready || wait->operation->state != NF_RUNNING;
}

/* A small operation's packet tends to come where the last ones did. Reading that socket unasked
 * saves a fifth of the time between two hosts. */
static bool has_likely_socket(const struct wait *wait)
{
    const struct nf_data_engine *engine = wait->job->engine;

    return wait->operation->bytes <= ONE_BATCH_BYTES && engine->was_repeated &&
           nf_count_bits(engine->last_ready) == 1 && engine->last_ready >> NF_UDP_SLOTS == 0;
}

static bool read_likely_socket(const struct wait *wait)
{
    struct nf_data_engine *engine = wait->job->engine;
    struct nf_udp *udp = engine->transports.udp;
    uint32_t index = (uint32_t)__builtin_ctzll(engine->last_ready);
    uint64_t float_mode = nf_float_mode_swap(NF_FLOAT_MODE_DEFAULT);

    nf_data_engine_read_clock(engine);
    bool has_come =
        nf_rx_queue_read_one(udp->rx_queue, &udp->sockets[index], index, &engine->receiver);
    nf_float_mode_swap(float_mode);
    return has_come;
}

/* One try. Memory is polled with the lock, since a new plan unmaps it. */
static bool find_news(struct wait *wait, unsigned tries)
{
    const struct nf_data_job *job = wait->job;

    if (nf_operation_is_direct(wait->operation))
        return ask_kernel(wait, is_look_due(wait)) || watch_cells(job);
    if (has_likely_socket(wait) && tries % TRIES_FOR_LOOK > 0 && !is_look_due(wait))
        return ask_kernel(wait, false) || has_news_in_memory(job) || read_likely_socket(wait);
    return has_news_in_memory(job) || ask_kernel(wait, true);
}

/* Returns whether there is news. */
static bool poll_for_news(struct wait *wait)
{
    const struct nf_spin *spin = &wait->job->engine->transports.poller.spin;
    nf_time end = nf_min(wait->now + nf_spin_time(spin), wait->deadline);

    wait->yield_at = wait->now + spin->stint;
    for (unsigned tries = 1; wait->now < end && nf_spin_is_allowed(spin, wait->now); tries++) {
        if (find_news(wait, tries))
            return true;
        wait->now = nf_now();
    }
    return false;
}

static void sleep_for_news(struct wait *wait)
{
    struct nf_data_engine *engine = wait->job->engine;

    nf_shm_set_polled(wait->job->shm, false);
    nf_time deadline = has_news_in_memory(wait->job) ? 0 : wait->deadline;
    pthread_mutex_unlock(&engine->lock);
    wait->ready = nf_poller_wait(&engine->transports.poller, deadline);
    pthread_mutex_lock(&engine->lock);
    nf_shm_set_polled(wait->job->shm, true);
}

/* Returns the poller's slots that are ready. */
static uint64_t await_news(struct nf_data_job *job, const struct nf_operation *operation,
                           nf_time until)
{
    struct nf_data_engine *engine = job->engine;
    struct wait wait = {job, operation, nf_run_clock_real(&engine->clock, engine->clock.now),
                        nf_min(nf_run_clock_real(&engine->clock, engine->deadline), until)};

    nf_time start = wait.now;

    if (wait.deadline <= wait.now) {
        wait.yield_at = NF_NEVER;
        ask_kernel(&wait, !nf_operation_is_direct(operation) || is_look_due(&wait));
    } else if (!is_brief(operation) && !nf_operation_is_direct(operation)) {
        sleep_for_news(&wait);
    } else if (!poll_for_news(&wait)) {
        sleep_for_news(&wait);
        nf_spin_note_sleep(&engine->transports.poller.spin, nf_now() - start);
    }
    if (nf_rank_is_ready(job->datapath.core))
        nf_data_job_touch(job);
    return wait.ready;
}

/* ---- Callers ---- */

void nf_data_job_refresh(struct nf_data_job *job)
{
    nf_data_engine_release(job->engine);
    nf_data_job_touch(job);
    nf_data_engine_turn_aside(job->engine);
    hand_over(job->engine);
}

static void submit(struct nf_data_job *job, struct nf_operation *operation)
{
    job->engine->started++;
    nf_datapath_start(&job->datapath, operation);
}

void nf_data_job_start(struct nf_data_job *job, struct nf_operation *operation)
{
    struct nf_data_engine *engine = job->engine;
    bool is_left = may_leave_unattended(job, operation);

    if (job->track)
        nf_track_start(job->track, &job->datapath, operation);
    submit(job, operation);
    if (!is_left) {
        nf_data_job_refresh(job);
        return;
    }
    nf_data_job_touch(job);
    nf_data_engine_turn(engine, 0);
    engine->unattended_at = operation->state == NF_RUNNING ? engine->clock.now : 0;
    hand_over(engine);
}

static void drive(struct nf_data_job *job, const struct nf_operation *operation, nf_time until)
{
    struct nf_data_engine *engine = job->engine;

    acquire(job);
    engine->driven = true;
    nf_data_job_touch(job);
    nf_data_engine_turn(engine, 0);
    while (operation->state == NF_RUNNING &&
           nf_run_clock_real(&engine->clock, engine->clock.now) < until)
        nf_data_engine_turn(engine, await_news(job, operation, until));
    engine->driven = false;
    if (!may_keep(engine, operation))
        nf_data_engine_release(engine);
    engine->returned_at = engine->clock.now;
}

/* Once the driving caller has returned, the engine's thread takes over. */
static void sleep_beside(struct nf_data_engine *engine, const struct nf_operation *operation,
                         nf_time until)
{
    struct nf_sleeper sleeper = {operation};

    nf_condition_init(&sleeper.woken);
    LIST_INSERT_HEAD(&engine->sleepers, &sleeper, link);
    nf_condition_wait(&sleeper.woken, &engine->lock, until);
    LIST_REMOVE(&sleeper, link);
    pthread_cond_destroy(&sleeper.woken);
}

static void wait_for(struct nf_data_job *job, const struct nf_operation *operation, nf_time until)
{
    struct nf_data_engine *engine = job->engine;

    if (until == 0 && operation->state == NF_RUNNING && !engine->driven) {
        nf_data_job_touch(job);
        nf_data_engine_turn(engine, nf_poller_wait(&engine->transports.poller, 0));
    }
    while (operation->state == NF_RUNNING && (until == NF_NEVER || nf_now() < until)) {
        if (engine->driven)
            sleep_beside(engine, operation, until);
        else
            drive(job, operation, until);
    }
    hand_over(engine);
}

void nf_data_job_wait(struct nf_data_job *job, const struct nf_operation *operation, nf_time until)
{
    bool is_traced = job->track && until > 0 && operation->state == NF_RUNNING;

    if (is_traced)
        nf_track_begin_wait(job->track);
    wait_for(job, operation, until);
    if (is_traced)
        nf_track_end_wait(job->track, &job->datapath);
}

void nf_data_job_expect(struct nf_data_job *job, const char *call, uint64_t bytes)
{
    bool was_expecting = nf_datapath_is_expecting(&job->datapath);

    job->datapath.now = nf_data_engine_read_clock(job->engine);
    nf_datapath_expect(&job->datapath, call, bytes);
    if (job->datapath.has_news)
        nf_data_job_refresh(job);
    if (job->track && !was_expecting && nf_datapath_is_expecting(&job->datapath))
        nf_track_begin_wait(job->track);
    if (job->track && was_expecting && !nf_datapath_is_expecting(&job->datapath))
        nf_track_end_wait(job->track, &job->datapath);
}

/* A direct operation needs neither the clock nor the sockets, so while the other ranks keep up,
 * this does without turns. Returns whether the operation has ended, and has left no news. */
static bool run_in_memory(struct nf_data_job *job, const struct nf_operation *operation)
{
    struct nf_transports *transports = &job->engine->transports;
    struct nf_transport *shm = transports->of[NF_TRANSPORT_SHM];
    uint64_t float_mode = nf_float_mode_swap(NF_FLOAT_MODE_DEFAULT);
    bool is_flushed = false;

    do {
        nf_datapath_step_untimed(&job->datapath);
        is_flushed = shm->ops->flush(shm);
    } while (operation->state == NF_RUNNING && watch_cells(job));
    nf_float_mode_swap(float_mode);
    return operation->state != NF_RUNNING && is_flushed && !job->datapath.has_news;
}

static void run(struct nf_data_job *job, struct nf_operation *operation)
{
    bool is_alone = has_kept_idle_engine(job);

    submit(job, operation);
    if (is_alone && nf_operation_is_direct(operation) && is_brief(operation) &&
        run_in_memory(job, operation))
        return;
    nf_data_job_touch(job);
    if (job->engine->driven || operation->state != NF_RUNNING)
        nf_data_engine_turn_aside(job->engine);
    wait_for(job, operation, NF_NEVER);
}

void nf_data_job_run(struct nf_data_job *job, struct nf_operation *operation)
{
    struct nf_track *track = job->track;

    if (track) {
        nf_track_start(track, &job->datapath, operation);
        nf_track_begin_wait(track);
    }
    run(job, operation);
    if (track)
        nf_track_end_wait(track, &job->datapath);
}

/* ---- The thread ---- */

/* Sleeps, and takes the lock. A caller that has the transports polls with the lock. If it is at it
 * still, waiting for the lock would only make it wake this thread again and again. */
static void sleep_until(struct nf_data_engine *engine, nf_time deadline)
{
    bool is_lent = engine->polled != NULL;

    unlock_and_give_way(engine);
    for (unsigned naps = 0;
         !nf_poller_wait(&engine->poller, deadline) && is_lent && naps < NAPS_MAX; naps++) {
        if (pthread_mutex_trylock(&engine->lock) == 0)
            return;
        deadline = nf_now() + NAP;
    }
    pthread_mutex_lock(&engine->lock);
}

void *nf_data_engine_run(void *argument)
{
    struct nf_data_engine *engine = argument;
    uint64_t started_at_nap = 0;

    pthread_mutex_lock(&engine->lock);
    while (!engine->stopping) {
        nf_time now = engine->clock.now;

        engine->sleeps_until = now + engine->timeout / NF_BEATS_IN_TIMEOUT;
        if (!engine->driven)
            engine->sleeps_until = nf_min(engine->sleeps_until, engine->deadline);
        if (engine->started != started_at_nap)
            engine->sleeps_until = nf_min(engine->sleeps_until, now + NAP);
        started_at_nap = engine->started;
        sleep_until(engine, nf_run_clock_real(&engine->clock, engine->sleeps_until));
        nf_data_engine_release(engine);
        if (engine->driven)
            nf_data_engine_read_clock(engine);
        else
            nf_data_engine_turn(engine, nf_poller_wait(&engine->transports.poller, 0));
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}
