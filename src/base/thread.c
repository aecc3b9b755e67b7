#include "base/thread.h"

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
    uint64_t float_mode = nf_float_mode_swap(NF_FLOAT_MODE_DEFAULT); /* the thread inherits it */
    int failure = pthread_create(thread, NULL, run, argument);
    nf_float_mode_swap(float_mode);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot start a thread: %s", strerror(failure));
    pthread_setname_np(*thread, name);
    return true;
}
