#include "transport/tcp.h"

#include "base/clock.h"
#include "transport/tcp_stream.h"

#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#define BUCKETS 1024
#define EVENTS_IN_POLL 32
/* As many as the largest plan gives one thread. Beyond that, the longest unused gives way. */
#define JOB_CONNECTIONS_MAX (NF_LANES_MAX * (NF_CHILDREN_MAX + 2))
#define REDIAL_INTERVAL (20 * NF_MILLISECOND)
/* After an outage, TCP would back off for as long again. So a connection breaks once its bytes have
 * made no progress for this long, and the lane's next probe dials a fresh one. */
#define STALL_TIMEOUT_MS 2000
/* In seconds. Keepalives hold a NAT's mapping open, and end a connection whose peer has gone. */
#define KEEPALIVE_IDLE 30

struct connection {
    struct nf_tcp_stream stream;
    struct job *job; /* NULL once it is retired. */
    struct nf_route route;
    uint8_t flow;     /* Only if it is dialled. */
    uint32_t watched; /* The events that epoll has for it. */
    nf_time opened_at;
    bool is_stranger;
    bool is_due;                      /* The next flush writes to it. */
    LIST_ENTRY(connection) in_bucket; /* Or among the retired. */
    TAILQ_ENTRY(connection) in_job;
    TAILQ_ENTRY(connection) among_strangers;
    STAILQ_ENTRY(connection) among_due;
};

struct job {
    uint64_t token;
    TAILQ_HEAD(, connection) connections; /* The one that was read last comes last. */
    uint32_t count;
    size_t backlog;
    LIST_ENTRY(job) link;
};

LIST_HEAD(bucket, connection);

struct nf_tcp {
    struct nf_transport transport;
    struct nf_poller *poller;
    struct nf_ports ports;
    uint8_t dscp;
    /* The first connection opens these three, so that a set which needs only UDP pays nothing. */
    int epoll_fd;
    int timer_fd; /* It runs out no later than the oldest stranger's time. */
    struct nf_tcp_buffers *buffers;
    uint32_t last_handle;
    uint32_t stranger_count;
    TAILQ_HEAD(, connection) strangers; /* The oldest comes first. */
    STAILQ_HEAD(, connection) due;
    struct bucket retired; /* Events or `due` may still name them, so the next flush frees them. */
    LIST_HEAD(, job) jobs;
    struct bucket buckets[BUCKETS];
};

static struct nf_tcp *tcp_of(struct nf_transport *transport)
{
    return NF_CONTAINER(transport, struct nf_tcp, transport);
}

static bool start(struct nf_tcp *tcp)
{
    struct nf_error ignored;

    if (tcp->epoll_fd >= 0)
        return true;
    tcp->buffers = tcp->buffers ? tcp->buffers : nf_tcp_buffers_create();
    tcp->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    tcp->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (tcp->buffers && tcp->epoll_fd >= 0 && tcp->timer_fd >= 0 &&
        epoll_ctl(tcp->epoll_fd, EPOLL_CTL_ADD, tcp->timer_fd, &(struct epoll_event){EPOLLIN}) ==
            0 &&
        nf_poller_add(tcp->poller, tcp->epoll_fd, NF_TCP_SLOT, &ignored))
        return true;
    nf_close(&tcp->epoll_fd);
    nf_close(&tcp->timer_fd);
    return false;
}

/* ---- A connection's socket ---- */

static bool watch(struct nf_tcp *tcp, struct connection *connection, int operation, uint32_t events)
{
    connection->watched = events;
    return epoll_ctl(tcp->epoll_fd, operation, connection->stream.fd,
                     &(struct epoll_event){events, {.ptr = connection}}) == 0;
}

static bool open_socket(struct nf_tcp *tcp, struct connection *connection, int fd)
{
    nf_tcp_stream_open(&connection->stream, fd, tcp->buffers);
    connection->opened_at = nf_now();
    if (fd < 0)
        return false;
    nf_socket_set_dscp(fd, tcp->dscp);
    nf_socket_set(fd, SOL_TCP, TCP_NODELAY, 1);
    nf_socket_set(fd, SOL_TCP, TCP_USER_TIMEOUT, STALL_TIMEOUT_MS);
    nf_socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    nf_socket_set(fd, SOL_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE);
    return watch(tcp, connection, EPOLL_CTL_ADD, EPOLLIN);
}

/* The socket is unwatched by hand, because a forked child may keep it open. */
static void close_socket(struct nf_tcp *tcp, struct connection *connection)
{
    if (connection->stream.fd >= 0)
        watch(tcp, connection, EPOLL_CTL_DEL, 0);
    connection->job->backlog -= connection->stream.backlog;
    nf_tcp_stream_close(&connection->stream);
}

/* ---- The table ---- */

static struct bucket *bucket_of(struct nf_tcp *tcp, uint64_t token, const struct nf_route *route)
{
    uint64_t place = (uint64_t)route->handle << 32 | route->participant;

    return &tcp->buckets[nf_mix(token + place) % BUCKETS];
}

/* Each flow is dialled by itself, because it may belong to another of the parent's threads. */
static struct connection *find_connection(struct nf_tcp *tcp, const struct nf_send *send)
{
    struct connection *each = LIST_FIRST(bucket_of(tcp, send->header->token, send->route));

    while (each && !(each->job->token == send->header->token &&
                     memcmp(&each->route, send->route, sizeof each->route) == 0 &&
                     (each->flow == send->header->flow || !nf_route_is_dialled(send->route))))
        each = LIST_NEXT(each, in_bucket);
    return each;
}

static struct job *find_job(const struct nf_tcp *tcp, uint64_t token)
{
    struct job *job = LIST_FIRST(&tcp->jobs);

    while (job && job->token != token)
        job = LIST_NEXT(job, link);
    return job;
}

static struct job *find_or_add_job(struct nf_tcp *tcp, uint64_t token)
{
    struct job *job = find_job(tcp, token);

    if (job || !(job = calloc(1, sizeof *job)))
        return job;
    job->token = token;
    TAILQ_INIT(&job->connections);
    LIST_INSERT_HEAD(&tcp->jobs, job, link);
    return job;
}

static void clear_stranger(struct nf_tcp *tcp, struct connection *connection)
{
    if (!connection->is_stranger)
        return;
    connection->is_stranger = false;
    TAILQ_REMOVE(&tcp->strangers, connection, among_strangers);
    tcp->stranger_count--;
}

static void retire(struct nf_tcp *tcp, struct connection *connection)
{
    close_socket(tcp, connection);
    clear_stranger(tcp, connection);
    TAILQ_REMOVE(&connection->job->connections, connection, in_job);
    connection->job->count--;
    connection->job = NULL;
    LIST_REMOVE(connection, in_bucket);
    LIST_INSERT_HEAD(&tcp->retired, connection, in_bucket);
}

/* A dialled connection stays in the table, to remember when it was last dialled. */
static void end_connection(struct nf_tcp *tcp, struct connection *connection)
{
    if (nf_route_is_dialled(&connection->route))
        close_socket(tcp, connection);
    else
        retire(tcp, connection);
}

/* It has no socket yet. Returns NULL without memory. */
static struct connection *add_connection(struct nf_tcp *tcp, uint64_t token,
                                         const struct nf_route *route)
{
    struct job *job = start(tcp) ? find_or_add_job(tcp, token) : NULL;
    struct connection *connection = job ? calloc(1, sizeof *connection) : NULL;

    if (!connection)
        return NULL;
    if (job->count == JOB_CONNECTIONS_MAX)
        retire(tcp, TAILQ_FIRST(&job->connections));
    nf_tcp_stream_open(&connection->stream, -1, tcp->buffers);
    connection->job = job;
    connection->route = *route;
    LIST_INSERT_HEAD(bucket_of(tcp, token, route), connection, in_bucket);
    TAILQ_INSERT_TAIL(&job->connections, connection, in_job);
    job->count++;
    return connection;
}

/* ---- Sending ---- */

static void make_due(struct nf_tcp *tcp, struct connection *connection)
{
    if (!connection->is_due)
        STAILQ_INSERT_TAIL(&tcp->due, connection, among_due);
    connection->is_due = true;
}

static void dial(struct nf_tcp *tcp, struct connection *connection, const struct nf_header *header)
{
    const struct nf_route *route = &connection->route;
    struct nf_preface preface = {NF_PREFACE_MAGIC, route->participant, (uint8_t)route->shard,
                                 header->flow, header->token};
    struct nf_error ignored;
    int fd = nf_socket_connect(&route->remote, route->local, tcp->ports, &ignored);

    connection->flow = header->flow;
    if (open_socket(tcp, connection, fd) &&
        nf_tcp_stream_put_preface(&connection->stream, &preface))
        connection->job->backlog += connection->stream.backlog;
    else
        close_socket(tcp, connection);
}

/* Returns NULL if the packet has no open connection, and cannot get one now. */
static struct connection *connection_for(struct nf_tcp *tcp, const struct nf_send *send)
{
    struct connection *connection = find_connection(tcp, send);

    if (!connection && nf_route_is_dialled(send->route))
        connection = add_connection(tcp, send->header->token, send->route);
    if (connection && connection->stream.fd < 0 &&
        nf_now() >= connection->opened_at + REDIAL_INTERVAL)
        dial(tcp, connection, send->header);
    return connection && connection->stream.fd >= 0 ? connection : NULL;
}

static void tcp_send(struct nf_transport *transport, const struct nf_send *send)
{
    struct nf_tcp *tcp = tcp_of(transport);
    struct connection *connection = connection_for(tcp, send);

    if (!connection)
        return;
    size_t before = connection->stream.backlog;

    if (connection->job->backlog < NF_TCP_JOB_BACKLOG || before < NF_FRAME_MAX)
        nf_tcp_stream_put_packet(&connection->stream, send);
    connection->job->backlog += connection->stream.backlog - before;
    make_due(tcp, connection);
}

/* Only the parent ever stops reading, so the two ends cannot wait for each other. */
static uint32_t events_for(const struct connection *connection)
{
    size_t backlog = connection->stream.backlog;
    bool pauses = backlog >= NF_TCP_PAUSE_BACKLOG && !nf_route_is_dialled(&connection->route);

    return (pauses ? 0U : EPOLLIN) | (backlog > 0 ? EPOLLOUT : 0U);
}

static void write_backlog(struct nf_tcp *tcp, struct connection *connection)
{
    size_t before = connection->stream.backlog;
    bool ok = nf_tcp_stream_write(&connection->stream);
    uint32_t events = events_for(connection);

    connection->job->backlog -= before - connection->stream.backlog;
    if (!ok || (events != connection->watched && !watch(tcp, connection, EPOLL_CTL_MOD, events)))
        end_connection(tcp, connection);
}

static void free_retired(struct nf_tcp *tcp)
{
    for (struct connection *each = LIST_FIRST(&tcp->retired), *next = NULL; each; each = next) {
        next = LIST_NEXT(each, in_bucket);
        free(each);
    }
    LIST_INIT(&tcp->retired);
}

/* It never has to be repeated: the poller wakes when a full socket has room. */
static bool tcp_flush(struct nf_transport *transport)
{
    struct nf_tcp *tcp = tcp_of(transport);

    for (struct connection *connection; (connection = STAILQ_FIRST(&tcp->due));) {
        STAILQ_REMOVE_HEAD(&tcp->due, among_due);
        connection->is_due = false;
        if (connection->stream.fd >= 0)
            write_backlog(tcp, connection);
    }
    free_retired(tcp);
    return true;
}

/* ---- Accepting ---- */

/* Setting the timer also makes it unreadable. */
static void expire_strangers(struct nf_tcp *tcp)
{
    nf_time now = nf_now();
    struct connection *oldest = TAILQ_FIRST(&tcp->strangers);

    while (oldest && (tcp->stranger_count > NF_TCP_STRANGERS_MAX ||
                      oldest->opened_at + NF_TCP_STRANGER_TIMEOUT <= now)) {
        struct connection *next = TAILQ_NEXT(oldest, among_strangers);

        retire(tcp, oldest);
        oldest = next;
    }
    nf_time wait = oldest ? oldest->opened_at + NF_TCP_STRANGER_TIMEOUT - now : 0;
    struct itimerspec timer = {.it_value = {(time_t)(wait / NF_SECOND), (long)(wait % NF_SECOND)}};

    timerfd_settime(tcp->timer_fd, 0, &timer, NULL);
}

static struct connection *add_accepted(struct nf_tcp *tcp, int fd, uint64_t token)
{
    union nf_sockaddr name = {0};
    socklen_t length = sizeof name;

    if (getpeername(fd, &name.any, &length) != 0)
        return NULL;
    tcp->last_handle = tcp->last_handle % UINT32_MAX + 1;
    return add_connection(tcp, token,
                          &(struct nf_route){.remote = nf_address_from_sockaddr(&name.any),
                                             .transport = NF_TRANSPORT_TCP,
                                             .handle = tcp->last_handle});
}

void nf_tcp_adopt(struct nf_tcp *tcp, int fd, uint64_t token)
{
    struct connection *connection = add_accepted(tcp, fd, token);

    if (!connection) {
        nf_close(&fd);
        return;
    }
    connection->is_stranger = true;
    TAILQ_INSERT_TAIL(&tcp->strangers, connection, among_strangers);
    tcp->stranger_count++;
    if (!open_socket(tcp, connection, fd))
        retire(tcp, connection);
    expire_strangers(tcp);
    tcp_flush(&tcp->transport); /* An idle owner would leave the strangers that gave way unfreed. */
}

/* ---- Receiving ---- */

struct reading {
    struct nf_tcp *tcp;
    struct connection *connection;
    struct nf_receiver *receiver;
};

/* A stream that has been damaged or forged is not read any further. */
static bool take_frame(void *context, const char *datagram, size_t size)
{
    const struct reading *reading = context;
    struct connection *connection = reading->connection;

    if (memcmp(datagram, &connection->job->token, sizeof connection->job->token) != 0) {
        reading->receiver->verdicts[NF_UNKNOWN_JOB]++;
        return false;
    }
    enum nf_verdict verdict = nf_receive_datagram(reading->receiver, datagram, size,
                                                  (struct nf_ancillary){0}, &connection->route);

    if (verdict == NF_ACCEPTED)
        clear_stranger(reading->tcp, connection);
    return connection->job && (verdict <= NF_STALE || verdict == NF_MALFORMED);
}

static void read_packets(struct nf_tcp *tcp, struct connection *connection,
                         struct nf_receiver *receiver)
{
    TAILQ_REMOVE(&connection->job->connections, connection, in_job);
    TAILQ_INSERT_TAIL(&connection->job->connections, connection, in_job);
    enum nf_stream_state state = nf_tcp_stream_read(&connection->stream, take_frame,
                                                    &(struct reading){tcp, connection, receiver});

    receiver->verdicts[NF_DAMAGED] += state == NF_STREAM_GARBLED;
    if (state != NF_STREAM_OPEN && connection->job)
        end_connection(tcp, connection);
}

/* Reads once from each ready connection, so that none can keep the thread from the others. */
static void tcp_poll(struct nf_transport *transport, uint64_t ready, struct nf_receiver *receiver)
{
    struct nf_tcp *tcp = tcp_of(transport);
    struct epoll_event events[EVENTS_IN_POLL];
    int count = ready >> NF_TCP_SLOT & 1 ? epoll_wait(tcp->epoll_fd, events, EVENTS_IN_POLL, 0) : 0;

    for (int i = 0; i < count; i++) {
        struct connection *connection = events[i].data.ptr;

        if (!connection) {
            expire_strangers(tcp);
            continue;
        }
        if (events[i].events & EPOLLOUT)
            make_due(tcp, connection);
        if (events[i].events & ~(uint32_t)EPOLLOUT && connection->stream.fd >= 0)
            read_packets(tcp, connection, receiver);
    }
}

/* ---- The whole ---- */

static bool tcp_route(struct nf_transport *transport, const struct nf_neighbour *neighbour,
                      struct nf_route *route)
{
    (void)transport;
    *route = (struct nf_route){.remote = neighbour->address,
                               .transport = NF_TRANSPORT_TCP,
                               .handle = NF_TCP_DIALLED,
                               .participant = (uint16_t)neighbour->rank,
                               .shard = (uint16_t)neighbour->shard};
    return neighbour->over_tcp;
}

/* A stream has no MTU. It is not lossless, because a connection may break. */
static struct nf_capacity tcp_capacity(struct nf_transport *transport, const struct nf_route *route,
                                       uint32_t block)
{
    (void)transport;
    (void)route;
    block = (uint32_t)nf_min(block, NF_BLOCK_MAX);
    return (struct nf_capacity){
        block, (uint32_t)(NF_TCP_JOB_BACKLOG / (NF_FRAME_PREFIX + NF_OVERHEAD + block))};
}

void nf_tcp_configure(struct nf_tcp *tcp, struct nf_ports ports, uint8_t dscp)
{
    tcp->dscp = dscp;
    tcp->ports = ports;
}

static void remove_job(struct nf_tcp *tcp, struct job *job)
{
    for (struct connection *each = TAILQ_FIRST(&job->connections), *next = NULL; each;
         each = next) {
        next = TAILQ_NEXT(each, in_job);
        retire(tcp, each);
    }
    LIST_REMOVE(job, link);
    free(job);
}

void nf_tcp_remove_job(struct nf_tcp *tcp, uint64_t token)
{
    struct job *job = find_job(tcp, token);

    if (job)
        remove_job(tcp, job);
}

static struct nf_transport *tcp_open(struct nf_poller *poller)
{
    struct nf_tcp *tcp = calloc(1, sizeof *tcp);

    if (!tcp)
        return NULL;
    tcp->transport.ops = &nf_tcp_ops;
    tcp->poller = poller;
    tcp->epoll_fd = tcp->timer_fd = -1;
    TAILQ_INIT(&tcp->strangers);
    STAILQ_INIT(&tcp->due);
    return &tcp->transport;
}

/* The epoll set goes first. A forked child shares it with its parent, and must not change it. */
static void tcp_close(struct nf_transport *transport, bool forked)
{
    struct nf_tcp *tcp = tcp_of(transport);

    (void)forked;
    nf_close(&tcp->epoll_fd);
    nf_close(&tcp->timer_fd);
    for (struct job *job = LIST_FIRST(&tcp->jobs), *next = NULL; job; job = next) {
        next = LIST_NEXT(job, link);
        remove_job(tcp, job);
    }
    free_retired(tcp);
    nf_tcp_buffers_destroy(tcp->buffers);
    free(tcp);
}

const struct nf_transport_ops nf_tcp_ops = {
    .open = tcp_open,
    .route = tcp_route,
    .send = tcp_send,
    .flush = tcp_flush,
    .poll = tcp_poll,
    .capacity = tcp_capacity,
    .close = tcp_close,
};
