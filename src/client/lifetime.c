#include "client/lifetime.h"

#include "base/log.h"
#include "client/progress.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t hooks_once = PTHREAD_ONCE_INIT;
static netfold_comm *list;

static void print_stats(const netfold_comm *comm)
{
    const struct nf_counters *counters = nf_rank_counters(comm->core);
    uint64_t kept = counters->contributed_bytes - counters->offloaded_bytes;
    const char *why = comm->settings.aggregator_count == 0 ? " (NETFOLD_AGG is not set)"
                                                           : " (no aggregator took the job)";

    nf_log("%" PRIu64 " operations on %u ranks: %" PRIu64 " bytes offloaded, %" PRIu64
           " folded by the ranks%s, %" PRIu64 " sent again; %u lanes, %u-byte blocks",
           counters->operations, comm->size, counters->offloaded_bytes, kept, kept ? why : "",
           counters->resent_bytes, comm->plan.lane_count, comm->plan.block);
}

/* Needs the communicator's lock, and releases it. */
static void leave(netfold_comm *comm)
{
    if (comm->stopping) {
        pthread_mutex_unlock(&comm->lock);
        return;
    }
    if (comm->settings.stats && comm->rank == NF_LEADER)
        print_stats(comm);
    nf_progress_leave(comm);
}

/* Nothing is freed, since other threads and exit handlers may still hold the communicators. The
 * lock is timed, because exit() may come from a signal handler that interrupted a call. */
static void leave_all(void)
{
    pthread_mutex_lock(&list_lock);
    for (netfold_comm *comm = list; comm; comm = comm->next) {
        struct timespec deadline;

        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec++;
        if (pthread_mutex_timedlock(&comm->lock, &deadline) == 0)
            leave(comm);
    }
    pthread_mutex_unlock(&list_lock);
}

/* With all locks held, a forked child finds every communicator in one piece. */
static void lock_all(void)
{
    pthread_mutex_lock(&list_lock);
    for (netfold_comm *comm = list; comm; comm = comm->next)
        pthread_mutex_lock(&comm->lock);
}

static void unlock_all(void)
{
    for (netfold_comm *comm = list; comm; comm = comm->next)
        pthread_mutex_unlock(&comm->lock);
    pthread_mutex_unlock(&list_lock);
}

/* A forked child is no rank. Its copies of the connections would hide its parent's death. */
static void disown_all(void)
{
    for (; list; list = list->next) {
        list->inherited = true;
        nf_hub_disown(list->hub);
    }
    pthread_mutex_unlock(&list_lock);
}

/* OpenSSL has registered its own exit handler by now, so it will run after this one. */
static void add_hooks(void)
{
    atexit(leave_all);
    pthread_atfork(lock_all, unlock_all, disown_all);
}

void nf_lifetime_begin(netfold_comm *comm)
{
    pthread_once(&hooks_once, add_hooks);
    pthread_mutex_lock(&list_lock);
    comm->next = list;
    list = comm;
    pthread_mutex_unlock(&list_lock);
}

void nf_lifetime_end(netfold_comm *comm)
{
    if (comm->inherited)
        return;
    pthread_mutex_lock(&list_lock);
    netfold_comm **link = &list;
    while (*link != comm)
        link = &(*link)->next;
    *link = comm->next;
    pthread_mutex_unlock(&list_lock);

    pthread_mutex_lock(&comm->lock);
    leave(comm);
    nf_comm_free(comm);
}
