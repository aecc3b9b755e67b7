#include "base/thread.h"

#include "base/clock.h"
#include "base/floats.h"

#include <signal.h>
#include <string.h>

bool nf_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                     struct nf_error *error)
{
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    uint64_t float_mode = nf_float_mode_swap(NF_FLOAT_MODE_DEFAULT); /* The thread inherits it. */
    int failure = pthread_create(thread, NULL, run, argument);
    nf_float_mode_swap(float_mode);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot start a thread: %s", strerror(failure));
    pthread_setname_np(*thread, name);
    return true;
}

void nf_condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t monotonic;

    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

void nf_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, nf_time until)
{
    struct timespec limit = nf_timespec_of(until);

    if (until == NF_NEVER)
        pthread_cond_wait(condition, lock);
    else
        pthread_cond_timedwait(condition, lock, &limit);
}
