/* NETFOLD_TRACE: the process's buffer of events, and the thread that takes them to the file.
 *
 * Only that thread touches the file, so no operation ever waits for a disk. If the file cannot be
 * written, the trace stops with a warning. */
#ifndef NF_CLIENT_TRACE_H
#define NF_CLIENT_TRACE_H

#include "base/error.h"
#include "base/numbers.h"

#include <stdatomic.h>

/* Only a process's first call counts. Call it before joining: all ranks then have the file before
 * any can have left it, so that none takes it for that of an earlier run. */
void nf_trace_start(const char *path, uint64_t limit);

bool nf_trace_is_on(void);

/* Whether there is room for events that can be done without. It is cheap enough for every call. */
static inline bool nf_trace_has_room(void)
{
    extern atomic_bool nf_trace_room;

    return atomic_load_explicit(&nf_trace_room, memory_order_relaxed);
}

/* Adds an event of the Trace Event Format, at a time of nf_now(). `track` is its process and its
 * thread, and the format gives its further members. Any thread may call it, with any lock. */
void nf_trace_add(char phase, uint32_t track, nf_time time, const char *format, ...)
    NF_PRINTF(4, 5);

/* Waits until the file has the events, unless its file system does not answer. */
void nf_trace_flush(void);

/* In a forked child, which has neither the thread nor a claim on the file. */
void nf_trace_disown(void);

#endif
