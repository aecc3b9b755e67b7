#include "client/lifetime.h"

#include "client/progress.h"
#include "client/stats.h"

#include <stdlib.h>
#include <time.h>

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t hooks_once = PTHREAD_ONCE_INIT;
static netfold_comm *list;

/* Nothing is freed, since other threads and exit handlers may still hold the communicators. The
 * lock is timed, because exit() may come from a signal handler that interrupted a call. */
static void leave_all(void)
{
    pthread_mutex_lock(&list_lock);
    for (netfold_comm *comm = list; comm; comm = comm->next) {
        struct timespec deadline;

        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec++;
        if (pthread_mutex_timedlock(&comm->lock, &deadline) == 0) {
            nf_stats_close(comm);
            nf_progress_leave(comm);
        }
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

/* A forked child is no rank. Its copies of the connections would hide its parent's death, and
 * those of the other sockets would keep their ports. */
static void disown_all(void)
{
    for (; list; list = list->next) {
        list->inherited = true;
        nf_hub_disown(list->hub);
        nf_transports_disown(&list->transport);
        nf_comm_close_data(list);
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
    pthread_mutex_lock(&comm->lock);
    nf_stats_open(comm);
    pthread_mutex_unlock(&comm->lock);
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
    pthread_mutex_lock(&comm->lock);
    bool left = comm->stopping;
    if (!left)
        nf_stats_close(comm);
    pthread_mutex_unlock(&list_lock);

    if (left)
        pthread_mutex_unlock(&comm->lock);
    else
        nf_progress_leave(comm);
    nf_comm_free(comm);
}
