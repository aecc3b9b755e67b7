#include "net_stream.h"

#include "base/thread.h"
#include "net/socket.h"
#include "net_records.h"
#include "net_settings.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#define EVENTS_MAX 64
#define LOW_WATER_MAX (512 * NF_KIB) /* The kernel grows the receive buffer to hold the mark. */

/* A stream takes no more bytes while this many are unsent, so that they leave soon after they are
 * copied. Unlike a small send buffer, this does not limit the bytes in flight on a long path. */
#define UNSENT_MAX (256 * NF_KIB)

struct chunk {
    struct iovec rest;
    struct nf_completion *completion;
};

struct nf_net_stream {
    struct worker *worker; /* NULL where the caller moves all the bytes. */
    /* Held while bytes move. Of the caller's calls, only closing waits for it. */
    pthread_mutex_t lock;
    atomic_bool closing;
    struct nf_tcp tcp;
    struct nf_records *records;
    int failure;        /* The socket's first errno, which fails every later chunk. */
    int low_water;      /* The socket's SO_RCVLOWAT in bytes, or 0 before it is first set. */
    atomic_uint pushed; /* Chunks so far. */
    atomic_uint popped; /* Those of them that have ended. */
    struct chunk chunks[NCCL_REQUESTS_MAX];
    struct nf_net_stream *next_closed;
};

struct worker {
    bool running;
    int epoll;
    /* The worker frees these between waits, because its last events may still point to them. */
    _Atomic(struct nf_net_stream *) closed;
};

/* Workers start when they are first needed, and last as long as the process. */
static struct {
    pthread_mutex_t lock;
    unsigned size;
    unsigned next;
    struct worker workers[NF_NET_THREADS_MAX];
} pool = {PTHREAD_MUTEX_INITIALIZER};

/* Wakes the worker once, when the socket is ready. */
static void arm(struct nf_net_stream *stream)
{
    struct epoll_event event = {(stream->tcp.sends ? EPOLLOUT : EPOLLIN) | EPOLLONESHOT, {stream}};

    if (stream->worker)
        epoll_ctl(stream->worker->epoll, EPOLL_CTL_MOD, stream->tcp.fd, &event);
}

/* Returns whether the oldest chunk has ended. */
static bool move_chunk(struct nf_net_stream *stream)
{
    struct chunk *chunk = &stream->chunks[stream->popped % NCCL_REQUESTS_MAX];
    struct nf_completion *completion = chunk->completion;
    int status = stream->failure
                     ? stream->failure
                     : nf_records_transfer(stream->records, &stream->tcp, &chunk->rest, 1);

    if (status == EAGAIN)
        return false;
    stream->failure = status;
    stream->popped++;
    if (status)
        completion->failure = status;
    else
        completion->pending--;
    return true;
}

/* Has a receiving worker sleep until the rest of the oldest chunk is there, instead of waking for
 * every packet. The mark never exceeds what is still to come, and errors wake it regardless. */
static void update_low_water(struct nf_net_stream *stream)
{
    unsigned oldest = stream->popped;
    const struct chunk *chunk = &stream->chunks[oldest % NCCL_REQUESTS_MAX];
    size_t rest =
        oldest == stream->pushed ? 1 : nf_records_awaited(stream->records, chunk->rest.iov_len);
    int mark = (int)nf_min(rest, LOW_WATER_MAX);

    if (mark != stream->low_water)
        nf_socket_set(stream->tcp.fd, SOL_SOCKET, SO_RCVLOWAT, mark);
    stream->low_water = mark;
}

/* Chunks that are pushed meanwhile wait for the next turn, so that no stream starves the others. */
static void move_chunks(struct nf_net_stream *stream)
{
    unsigned end = stream->pushed;

    while (!stream->closing && stream->popped != end && move_chunk(stream))
        continue;
    if (stream->worker && !stream->closing && !stream->tcp.sends)
        update_low_water(stream);
}

/* ---- In a worker ---- */

static void serve(struct nf_net_stream *stream)
{
    pthread_mutex_lock(&stream->lock);
    move_chunks(stream);
    if (!stream->closing && stream->popped != stream->pushed)
        arm(stream);
    pthread_mutex_unlock(&stream->lock);
}

static void free_streams(struct nf_net_stream *stream)
{
    while (stream) {
        struct nf_net_stream *next = stream->next_closed;

        pthread_mutex_destroy(&stream->lock);
        free(stream);
        stream = next;
    }
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct epoll_event events[EVENTS_MAX];

    for (;;) {
        int count = epoll_wait(worker->epoll, events, EVENTS_MAX, -1);

        if (count < 0 && errno != EINTR)
            return NULL;
        for (int i = 0; i < count; i++)
            serve(events[i].data.ptr);
        free_streams(atomic_exchange(&worker->closed, NULL));
    }
}

/* ---- The pool ---- */

unsigned nf_workers_choose(unsigned count)
{
    pthread_mutex_lock(&pool.lock);
    pool.size = (unsigned)nf_min(nf_max(pool.size, nf_net_cores()), NF_NET_THREADS_MAX);
    unsigned first = pool.next;
    pool.next = (first + count) % pool.size;
    pthread_mutex_unlock(&pool.lock);
    return first;
}

static bool fail_to_watch(struct nf_error *error)
{
    return nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot watch a socket: %s", strerror(errno));
}

static bool start(struct worker *worker, struct nf_error *error)
{
    pthread_t thread;

    worker->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (worker->epoll < 0)
        return fail_to_watch(error);
    if (!nf_thread_start(&thread, "netfold-net", work, worker, error)) {
        nf_close(&worker->epoll);
        return false;
    }
    pthread_detach(thread);
    worker->running = true;
    return true;
}

static struct worker *running_worker(unsigned number, struct nf_error *error)
{
    pthread_mutex_lock(&pool.lock);
    struct worker *worker = &pool.workers[number % pool.size];
    bool running = worker->running || start(worker, error);
    pthread_mutex_unlock(&pool.lock);
    return running ? worker : NULL;
}

/* ---- In the caller ---- */

/* Without spare cores, a worker could only take turns with the caller, which polls all the time.
 * The wake-ups would then cost a third of the rate. */
static bool assign_worker(struct nf_net_stream *stream, unsigned number, struct nf_error *error)
{
    struct epoll_event event = {EPOLLONESHOT, {stream}};

    if (nf_net_cores() < NF_NET_CORES_FOR_WORKERS)
        return true;
    stream->worker = running_worker(number, error);
    return stream->worker &&
           (epoll_ctl(stream->worker->epoll, EPOLL_CTL_ADD, stream->tcp.fd, &event) == 0 ||
            fail_to_watch(error));
}

struct nf_net_stream *nf_net_stream_open(struct nf_tcp *tcp, const uint8_t *secret, unsigned index,
                                         unsigned worker, struct nf_error *error)
{
    struct nf_net_stream *stream = malloc(sizeof *stream);

    if (!stream) {
        (void)nf_fail_memory(error);
        return NULL;
    }
    *stream = (struct nf_net_stream){NULL, PTHREAD_MUTEX_INITIALIZER, .tcp = *tcp};
    stream->records = nf_records_create(secret, index, error);
    if (!stream->records || !assign_worker(stream, worker, error)) {
        nf_records_destroy(stream->records);
        free_streams(stream);
        return NULL;
    }
    if (tcp->sends)
        nf_socket_set(tcp->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, (int)UNSENT_MAX);
    tcp->fd = -1;
    return stream;
}

/* Each side changes its own count before it reads the other's. So a worker that runs out of chunks
 * either sees this one, or is seen to be idle. */
void nf_net_stream_push(struct nf_net_stream *stream, struct iovec chunk,
                        struct nf_completion *completion)
{
    unsigned number = stream->pushed;

    stream->chunks[number % NCCL_REQUESTS_MAX] = (struct chunk){chunk, completion};
    stream->pushed = number + 1;
    if (stream->popped == number)
        arm(stream);
}

void nf_net_stream_help(struct nf_net_stream *stream)
{
    if (stream->popped != stream->pushed && pthread_mutex_trylock(&stream->lock) == 0) {
        move_chunks(stream);
        pthread_mutex_unlock(&stream->lock);
    }
}

int nf_net_stream_check(struct nf_net_stream *stream, nf_time now, uint32_t timeout)
{
    return nf_tcp_check(&stream->tcp, now, timeout);
}

void nf_net_stream_close(struct nf_net_stream *stream)
{
    if (!stream)
        return;
    struct worker *worker = stream->worker;
    stream->closing = true;
    pthread_mutex_lock(&stream->lock);
    if (worker)
        epoll_ctl(worker->epoll, EPOLL_CTL_DEL, stream->tcp.fd, NULL);
    nf_tcp_close(&stream->tcp);
    nf_records_destroy(stream->records);
    pthread_mutex_unlock(&stream->lock);

    if (!worker) {
        free_streams(stream);
        return;
    }
    stream->next_closed = worker->closed;
    while (!atomic_compare_exchange_weak(&worker->closed, &stream->next_closed, stream))
        continue;
}
