#include "client/trace.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "client/trace_file.h"

#include <inttypes.h>
#include <limits.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define WRITE_INTERVAL (100 * NF_MILLISECOND)
#define BUFFER_SIZE NF_MIB
/* Optional events fill only so much in an interval. That bounds their cost at any rate of calls. */
#define OPTIONAL_BYTES (64 * NF_KIB)
#define FLUSH_TIMEOUT NF_SECOND
#define FLUSH_POLL_MICROSECONDS 200

/* One fills while the other is written. They take no memory until they are used. */
static char buffers[2][BUFFER_SIZE];

atomic_bool nf_trace_room;

static struct trace {
    atomic_bool is_on;
    char path[PATH_MAX + 1];
    uint64_t limit;
    nf_time wall_offset; /* From nf_now() to the wall clock, on which hosts agree. */
    atomic_int fd;

    pthread_mutex_t lock; /* It guards the next four, and is never held over a system call. */
    bool has_started;
    unsigned filling; /* The index of that buffer. */
    size_t used;
    bool has_dropped;

    /* A flush takes no lock, since exit() may come from a signal handler that interrupted one. */
    sem_t wake;
    atomic_uint_fast64_t flushes_asked;
    atomic_uint_fast64_t flushes_done;
    atomic_bool is_stalled; /* A flush has timed out, and the writer has not come back since. */
} trace = {.fd = -1, .lock = PTHREAD_MUTEX_INITIALIZER};

static void warn(const char *outcome, const char *cause)
{
    struct nf_error line;

    nf_error_set(&line, NETFOLD_ERR_SYSTEM, "the trace in '%.200s' %s: %s", trace.path, outcome,
                 cause);
    nf_log_or_drop("warning: %s", line.message);
}

static void stop(const struct nf_error *error)
{
    warn("has stopped", error->message);
    trace.is_on = nf_trace_room = false;
}

/* ---- Events ---- */

bool nf_trace_is_on(void)
{
    return trace.is_on;
}

static void buffer_line(const char *line, size_t size)
{
    pthread_mutex_lock(&trace.lock);
    if (trace.used + size <= BUFFER_SIZE) {
        memcpy(buffers[trace.filling] + trace.used, line, size);
        trace.used += size;
        if (trace.used >= OPTIONAL_BYTES)
            nf_trace_room = false;
    } else {
        trace.has_dropped = true;
    }
    pthread_mutex_unlock(&trace.lock);
}

void nf_trace_add(char phase, uint32_t track, nf_time time, const char *format, ...)
{
    char line[NF_TRACE_LINE_MAX];
    va_list arguments;

    if (!trace.is_on)
        return;
    time += trace.wall_offset;
    size_t size = (size_t)snprintf(
        line, sizeof line, ",{\"ph\":\"%c\",\"ts\":%" PRIu64 ".%03u,\"pid\":%u,\"tid\":%u,", phase,
        time / NF_MICROSECOND, (unsigned)(time % NF_MICROSECOND), track, track);
    va_start(arguments, format);
    size += (size_t)vsnprintf(line + size, sizeof line - size, format, arguments);
    va_end(arguments);
    if (size + 2 > sizeof line)
        return;
    line[size++] = '}';
    line[size++] = '\n';
    buffer_line(line, size);
}

/* ---- The writer ---- */

static bool write_buffer(bool *has_warned, struct nf_error *error)
{
    pthread_mutex_lock(&trace.lock);
    const char *lines = buffers[trace.filling];
    size_t size = trace.used;
    bool has_dropped = trace.has_dropped;
    trace.filling ^= 1;
    trace.used = 0;
    nf_trace_room = true;
    pthread_mutex_unlock(&trace.lock);

    if (has_dropped && !*has_warned)
        warn("lacks some events", "its file system is too slow");
    *has_warned = has_dropped;
    return size == 0 || nf_trace_file_append(trace.fd, lines, size, trace.limit, error);
}

static void await_interval_or_flush(void)
{
    struct timespec until = nf_timespec_of(nf_wall_clock() + WRITE_INTERVAL);

    sem_timedwait(&trace.wake, &until);
}

/* The file stays open after an error, so that a later process of this run does not replace it. */
static void *run_writer(void *unused)
{
    struct nf_error error;
    bool has_warned = false;

    trace.fd = nf_trace_file_open(trace.path, &error);
    for (bool ok = trace.fd >= 0 && nf_trace_file_join(trace.fd, &error); ok;) {
        await_interval_or_flush();
        uint64_t asked = trace.flushes_asked;

        ok = write_buffer(&has_warned, &error);
        if (ok) {
            trace.flushes_done = asked;
            trace.is_stalled = false;
        }
    }
    stop(&error);
    return unused;
}

void nf_trace_flush(void)
{
    if (!trace.is_on)
        return;
    uint64_t ticket = ++trace.flushes_asked;
    nf_time deadline = nf_now() + FLUSH_TIMEOUT;

    sem_post(&trace.wake);
    while (trace.is_on && !trace.is_stalled && trace.flushes_done < ticket) {
        if (nf_now() < deadline)
            usleep(FLUSH_POLL_MICROSECONDS);
        else if (!atomic_exchange(&trace.is_stalled, true))
            warn("may lack events", "the file has not been writable for a second");
    }
}

/* ---- The whole ---- */

/* Under the lock, so that a thread that comes second finds the trace on, and gets its track. */
static bool turn_on_once(const char *path, uint64_t limit)
{
    pthread_mutex_lock(&trace.lock);
    bool is_first = !trace.has_started;
    if (is_first) {
        snprintf(trace.path, sizeof trace.path, "%s", path);
        trace.limit = limit;
        trace.wall_offset = nf_wall_clock() - nf_now();
        sem_init(&trace.wake, 0, 0);
        trace.is_on = nf_trace_room = true;
        trace.has_started = true;
    }
    pthread_mutex_unlock(&trace.lock);
    return is_first;
}

void nf_trace_start(const char *path, uint64_t limit)
{
    struct nf_error error;
    pthread_t thread;

    if (!turn_on_once(path, limit))
        return;
    if (nf_thread_start(&thread, "netfold-trace", run_writer, NULL, &error))
        pthread_detach(thread);
    else
        stop(&error);
    nf_trace_flush();
}

void nf_trace_disown(void)
{
    if (trace.fd >= 0)
        close(trace.fd);
    trace = (struct trace){.fd = -1, .lock = PTHREAD_MUTEX_INITIALIZER};
}
