#include "base/thread.h"
#include "client/data_engine_private.h"

#include <sched.h>

#define BRIEF 4 /* An operation of no more blocks is bound by latency. */
/* While operations keep starting, the thread looks in this often, and the timers of those that
 * nobody waits for may be as late. That spares each start a wake-up. */
#define NAP (5 * NF_MILLISECOND)

/* ---- Callers ---- */

/* A caller is about to return, so the thread must wake in time for the jobs' timers. */
static void hand_over(struct nf_data_engine *engine)
{
    if (!engine->driven &&
        nf_max(engine->deadline, engine->clock.now + NAP) < engine->sleeps_until) {
        engine->sleeps_until = 0;
        nf_poller_wake(&engine->poller);
    }
}

void nf_data_job_refresh(struct nf_data_job *job)
{
    nf_data_job_touch(job);
    nf_data_engine_turn_aside(job->engine);
    hand_over(job->engine);
}

static void submit(struct nf_data_job *job, struct nf_operation *operation)
{
    job->engine->started++;
    nf_datapath_start(&job->datapath, operation);
    nf_data_job_touch(job);
}

void nf_data_job_start(struct nf_data_job *job, struct nf_operation *operation)
{
    submit(job, operation);
    nf_data_job_refresh(job);
}

/* The thread stops watching the transports meanwhile, so no packet wakes two threads. */
static void drive(struct nf_data_engine *engine, const struct nf_operation *operation,
                  nf_time until)
{
    struct nf_poller *poller = &engine->transports.poller;

    engine->driven = true;
    nf_poller_watch(&engine->poller, poller->fd, NF_TRANSPORTS_SLOT, false);
    nf_data_engine_turn(engine, 0);
    while (operation->state == NF_RUNNING &&
           nf_run_clock_real(&engine->clock, engine->clock.now) < until) {
        nf_time deadline = nf_min(nf_run_clock_real(&engine->clock, engine->deadline), until);
        bool is_brief = operation->blocks <= BRIEF;

        pthread_mutex_unlock(&engine->lock);
        uint64_t ready =
            is_brief ? nf_poller_wait_eagerly(poller, deadline) : nf_poller_wait(poller, deadline);
        pthread_mutex_lock(&engine->lock);
        nf_data_engine_turn(engine, ready);
    }
    nf_poller_watch(&engine->poller, poller->fd, NF_TRANSPORTS_SLOT, true);
    engine->driven = false;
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

void nf_data_job_wait(struct nf_data_job *job, const struct nf_operation *operation, nf_time until)
{
    struct nf_data_engine *engine = job->engine;

    if (until == 0 && operation->state == NF_RUNNING && !engine->driven)
        nf_data_engine_turn(engine, nf_poller_wait(&engine->transports.poller, 0));
    while (operation->state == NF_RUNNING && nf_now() < until) {
        if (engine->driven)
            sleep_beside(engine, operation, until);
        else
            drive(engine, operation, until);
    }
    hand_over(engine);
}

void nf_data_job_run(struct nf_data_job *job, struct nf_operation *operation)
{
    submit(job, operation);
    if (job->engine->driven || operation->state != NF_RUNNING)
        nf_data_engine_turn_aside(job->engine);
    nf_data_job_wait(job, operation, NF_NEVER);
}

/* ---- The thread ---- */

/* A busy thread would have the lock again before a waiter has woken. */
static void give_way(struct nf_data_engine *engine)
{
    while (atomic_load(&engine->is_wanted))
        sched_yield();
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
        nf_time deadline = nf_run_clock_real(&engine->clock, engine->sleeps_until);

        pthread_mutex_unlock(&engine->lock);
        give_way(engine);
        nf_poller_wait(&engine->poller, deadline);
        pthread_mutex_lock(&engine->lock);
        if (engine->driven)
            nf_data_engine_read_clock(engine);
        else
            nf_data_engine_turn(engine, nf_poller_wait(&engine->transports.poller, 0));
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}
