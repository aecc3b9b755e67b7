#include "client/runtime.h"

#include "base/clock.h"
#include "base/thread.h"

#include <stdlib.h>

#define LOOP_SLOT 0

/* A thread in nf_runtime_wait(). Each has a condition of its own: a signal handler that calls
 * exit() never returns to the wait that it has interrupted, and glibc would then block a later
 * broadcast on a shared one. */
struct waiter {
    const struct nf_member *member;
    pthread_cond_t woken;
    bool is_signalled;
    LIST_ENTRY(waiter) link;
};

struct nf_runtime {
    struct nf_loop *loop;
    struct nf_poller poller;
    pthread_t thread;
    LIST_HEAD(, waiter) waiters;
    LIST_HEAD(, nf_member) members;
    nf_time sleeps_until;
    bool stopping;
};

pthread_mutex_t nf_runtime_lock = PTHREAD_MUTEX_INITIALIZER;
static struct nf_runtime *current;

/* Writes the messages that are queued. Waiters are woken afterwards, since they would only find the
 * lock taken. Returns the loop's deadline. */
static nf_time flush(struct nf_runtime *runtime)
{
    nf_time deadline = nf_loop_flush(runtime->loop);

    for (struct waiter *each = LIST_FIRST(&runtime->waiters); each; each = LIST_NEXT(each, link)) {
        if (each->is_signalled)
            pthread_cond_signal(&each->woken);
    }
    return deadline;
}

static nf_time step_members(struct nf_runtime *runtime)
{
    nf_time now = nf_now();
    nf_time deadline = NF_NEVER;

    for (struct nf_member *each = LIST_FIRST(&runtime->members); each;
         each = LIST_NEXT(each, link)) {
        each->deadline = each->step(each, each->deadline <= now);
        deadline = nf_min(deadline, each->deadline);
    }
    return deadline;
}

static void *run_thread(void *argument)
{
    struct nf_runtime *runtime = argument;

    pthread_mutex_lock(&nf_runtime_lock);
    while (!runtime->stopping) {
        nf_loop_run(runtime->loop);
        nf_time deadline = step_members(runtime);
        deadline = runtime->sleeps_until = nf_min(deadline, flush(runtime));
        pthread_mutex_unlock(&nf_runtime_lock);
        nf_poller_wait(&runtime->poller, deadline);
        pthread_mutex_lock(&nf_runtime_lock);
    }
    pthread_mutex_unlock(&nf_runtime_lock);
    return NULL;
}

static void flush_for_caller(struct nf_runtime *runtime, nf_time deadline)
{
    if (nf_min(deadline, flush(runtime)) < runtime->sleeps_until) {
        runtime->sleeps_until = 0;
        nf_poller_wake(&runtime->poller);
    }
}

void nf_runtime_step(struct nf_member *member)
{
    if (member->runtime->stopping)
        return;
    member->deadline = member->step(member, true);
    flush_for_caller(member->runtime, member->deadline);
}

bool nf_runtime_wait(struct nf_member *member, nf_time until)
{
    struct waiter waiter = {member};

    if (member->runtime->stopping)
        return false;
    nf_condition_init(&waiter.woken);
    LIST_INSERT_HEAD(&member->runtime->waiters, &waiter, link);
    nf_condition_wait(&waiter.woken, &nf_runtime_lock, until);
    LIST_REMOVE(&waiter, link);
    pthread_cond_destroy(&waiter.woken);
    return true;
}

void nf_runtime_signal(struct nf_member *member)
{
    for (struct waiter *each = LIST_FIRST(&member->runtime->waiters); each;
         each = LIST_NEXT(each, link))
        each->is_signalled |= each->member == member;
}

struct nf_loop *nf_runtime_loop(const struct nf_runtime *runtime)
{
    return runtime->loop;
}

struct nf_poller *nf_runtime_poller(struct nf_runtime *runtime)
{
    return &runtime->poller;
}

/* ---- Starting and stopping ---- */

static void free_runtime(struct nf_runtime *runtime)
{
    nf_loop_destroy(runtime->loop);
    nf_poller_close(&runtime->poller);
    free(runtime);
}

static struct nf_runtime *start(struct nf_error *error)
{
    struct nf_runtime *runtime = calloc(1, sizeof *runtime);

    if (!runtime) {
        (void)nf_fail_memory(error);
        return NULL;
    }
    runtime->poller = NF_POLLER_CLOSED;
    runtime->loop = nf_loop_create(error);
    if (runtime->loop && nf_poller_open(&runtime->poller, error) &&
        nf_poller_add(&runtime->poller, nf_loop_fd(runtime->loop), LOOP_SLOT, error) &&
        nf_thread_start(&runtime->thread, "netfold-control", run_thread, runtime, error))
        return runtime;
    free_runtime(runtime);
    return NULL;
}

static void stop(struct nf_runtime *runtime)
{
    current = NULL;
    runtime->stopping = true;
    nf_poller_wake(&runtime->poller);
    for (struct waiter *each = LIST_FIRST(&runtime->waiters); each; each = LIST_NEXT(each, link))
        pthread_cond_signal(&each->woken);
    pthread_mutex_unlock(&nf_runtime_lock);
    pthread_join(runtime->thread, NULL);
    pthread_mutex_lock(&nf_runtime_lock);
}

bool nf_runtime_add(struct nf_member *member, struct nf_error *error)
{
    if (!current)
        current = start(error);
    if (!current)
        return false;
    member->runtime = current;
    member->deadline = NF_NEVER;
    LIST_INSERT_HEAD(&current->members, member, link);
    return true;
}

void nf_runtime_remove(struct nf_member *member)
{
    struct nf_runtime *runtime = member->runtime;

    LIST_REMOVE(member, link);
    if (runtime != current)
        return;
    flush_for_caller(runtime, NF_NEVER);
    if (!LIST_EMPTY(&runtime->members))
        return;
    stop(runtime);
    free_runtime(runtime);
}

void nf_runtime_halt(void)
{
    if (current)
        stop(current);
}

bool nf_runtime_has_halted(const struct nf_runtime *runtime)
{
    return runtime->stopping;
}

void nf_runtime_disown(void)
{
    if (current) {
        nf_loop_disown(current->loop);
        nf_poller_close(&current->poller);
    }
    current = NULL;
}
