#include "client/lifetime.h"

#include "base/clock.h"
#include "client/local_endpoint.h"
#include "client/stats.h"
#include "client/trace.h"

#include <stdlib.h>

/* It is taken before the runtime's lock. */
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, netfold_comm) joined = LIST_HEAD_INITIALIZER(joined);
static unsigned forks; /* It changes only in a child that has one thread. */

static void count_in_stats(netfold_comm *comm, void (*count)(const netfold_comm *comm))
{
    nf_data_job_lock(comm->data);
    count(comm);
    nf_data_job_unlock(comm->data);
}

/* ---- Exit ---- */

static bool is_stuck;

/* exit() may come from a signal handler that has interrupted a call, which then holds a lock. */
static bool lock_soon(pthread_mutex_t *lock)
{
    struct timespec deadline = nf_timespec_of(nf_wall_clock() + NF_SECOND);

    is_stuck = is_stuck || pthread_mutex_timedlock(lock, &deadline) != 0;
    return !is_stuck;
}

static void probe_engine(struct nf_data_engine *engine)
{
    if (lock_soon(nf_data_engine_mutex(engine)))
        pthread_mutex_unlock(nf_data_engine_mutex(engine));
}

/* Nothing is freed, since other threads and exit handlers may still hold the communicators. */
static void leave_all(void)
{
    if (!lock_soon(&list_lock))
        return;
    if (lock_soon(&nf_runtime_lock)) {
        nf_local_visit_engines(probe_engine);
        pthread_mutex_unlock(&nf_runtime_lock);
    }
    for (netfold_comm *comm = LIST_FIRST(&joined); comm && !is_stuck; comm = LIST_NEXT(comm, link))
        nf_control_leave(comm->control);
    for (netfold_comm *comm = LIST_FIRST(&joined); comm && !is_stuck;
         comm = LIST_NEXT(comm, link)) {
        nf_control_await_end(comm->control);
        count_in_stats(comm, nf_stats_close);
    }
    for (netfold_comm *comm = LIST_FIRST(&joined); comm; comm = LIST_NEXT(comm, link))
        comm->has_left = true;
    if (!is_stuck) {
        pthread_mutex_lock(&nf_runtime_lock);
        nf_local_forget();
        nf_runtime_halt();
        pthread_mutex_unlock(&nf_runtime_lock);
    }
    pthread_mutex_unlock(&list_lock);
    nf_trace_flush();
}

/* ---- Fork ---- */

static void unlock_engine(struct nf_data_engine *engine)
{
    pthread_mutex_unlock(nf_data_engine_mutex(engine));
}

/* With all locks held, a forked child finds everything in one piece. */
static void lock_all(void)
{
    pthread_mutex_lock(&list_lock);
    pthread_mutex_lock(&nf_runtime_lock);
    nf_local_visit_engines(nf_data_engine_lock);
}

static void unlock_all(void)
{
    nf_local_visit_engines(unlock_engine);
    pthread_mutex_unlock(&nf_runtime_lock);
    pthread_mutex_unlock(&list_lock);
}

/* A forked child is no rank. Its copies of the connections would hide its parent's death, and
 * those of the other sockets would keep their ports. */
static void disown_all(void)
{
    forks++;
    LIST_INIT(&joined);
    nf_local_visit_engines(nf_data_engine_disown);
    nf_runtime_disown();
    nf_trace_disown();
    unlock_all();
    nf_local_forget();
}

/* ---- One communicator ---- */

static void hook_fork(void)
{
    pthread_atfork(lock_all, unlock_all, disown_all);
}

/* OpenSSL has registered its own exit handler by now, so it will run after this one. */
static void hook_exit(void)
{
    atexit(leave_all);
}

void nf_lifetime_prepare(netfold_comm *comm)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, hook_fork);
    comm->forks = forks;
}

void nf_lifetime_watch_exit(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, hook_exit);
}

void nf_lifetime_begin(netfold_comm *comm)
{
    pthread_mutex_lock(&list_lock);
    LIST_INSERT_HEAD(&joined, comm, link);
    count_in_stats(comm, nf_stats_open);
    pthread_mutex_unlock(&list_lock);
}

void nf_lifetime_end(netfold_comm *comm)
{
    if (nf_lifetime_is_inherited(comm))
        return;
    pthread_mutex_lock(&list_lock);
    bool has_left = comm->has_left;
    if (!has_left)
        LIST_REMOVE(comm, link);
    pthread_mutex_unlock(&list_lock);
    if (has_left)
        return;
    nf_control_leave(comm->control);
    nf_control_await_end(comm->control);
    pthread_mutex_lock(&list_lock);
    count_in_stats(comm, nf_stats_close);
    pthread_mutex_unlock(&list_lock);
    nf_comm_free(comm);
    nf_trace_flush();
}

bool nf_lifetime_is_inherited(const netfold_comm *comm)
{
    return comm->forks != forks;
}
