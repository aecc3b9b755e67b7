#ifndef NF_BASE_THREAD_H
#define NF_BASE_THREAD_H

#include "base/error.h"
#include "base/numbers.h"

#include <pthread.h>

/* Starts a named thread that takes none of the program's signals, and has the default
 * floating-point mode. */
bool nf_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                     struct nf_error *error);

/* A condition variable whose waits end at a time of nf_now(), or NF_NEVER. */
void nf_condition_init(pthread_cond_t *condition);
void nf_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, nf_time until);

#endif
