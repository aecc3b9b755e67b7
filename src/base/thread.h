#ifndef NF_BASE_THREAD_H
#define NF_BASE_THREAD_H

#include "base/error.h"

#include <pthread.h>

/* Starts a named thread that takes none of the program's signals, and has the default
 * floating-point mode. */
bool nf_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                     struct nf_error *error);

#endif
