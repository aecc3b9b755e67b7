#include "transport/shm.h"

#include "net/socket.h"
#include "transport/shm_setup.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BUCKETS 256
/* The packets read from one ring at a time. With more, a slot would leave the cache before the next
 * child's contribution reached it. */
#define READ_BATCH 128
#define INITIAL_RTT (50 * NF_MICROSECOND)

/* The lists of jobs that need attention. They spare a search through the idle ones. */
enum list {
    TO_FLUSH, /* Some peer of the job needs waking. */
    ARRIVED,  /* The job has received a memfd, and the owner has not been told. */
    LIST_COUNT
};

struct nf_shm_job {
    uint64_t token;
    struct nf_shm_job *next_in_bucket;
    struct nf_shm_segment *active; /* NULL if the job has no edge on this machine yet. */
    struct nf_direct_memory direct;
    bool is_polled;
    bool listed[LIST_COUNT];
    struct nf_shm_job *next_in_list[LIST_COUNT];
    struct nf_shm *shm;
    struct nf_shm_setup setup;
};

struct nf_shm {
    struct nf_transport transport;
    struct nf_poller *poller;
    int doorbell; /* -1 until it is opened. */
    struct nf_doorbell_name doorbell_name;
    struct nf_shm_job *lists[LIST_COUNT];
    struct nf_shm_job *buckets[BUCKETS];
};

static struct nf_shm *shm_of(struct nf_transport *transport)
{
    return NF_CONTAINER(transport, struct nf_shm, transport);
}

/* ---- Jobs ---- */

/* The link that points to the job with this token, or the NULL link at the end of its bucket. */
static struct nf_shm_job **link_of(struct nf_shm *shm, uint64_t token)
{
    struct nf_shm_job **link = &shm->buckets[token % BUCKETS];

    while (*link && (*link)->token != token)
        link = &(*link)->next_in_bucket;
    return link;
}

static void list_add(struct nf_shm_job *job, enum list list)
{
    if (job->listed[list])
        return;
    job->listed[list] = true;
    job->next_in_list[list] = job->shm->lists[list];
    job->shm->lists[list] = job;
}

static void list_remove(struct nf_shm_job *job, enum list list)
{
    struct nf_shm_job **link = &job->shm->lists[list];

    if (!job->listed[list])
        return;
    while (*link != job)
        link = &(*link)->next_in_list[list];
    *link = job->next_in_list[list];
    job->listed[list] = false;
}

static bool watch_doorbell(struct nf_shm *shm, int doorbell, struct nf_error *error)
{
    shm->doorbell = doorbell;
    if (doorbell >= 0 && !nf_poller_add(shm->poller, doorbell, NF_SHM_SLOT, error))
        nf_close(&shm->doorbell);
    return shm->doorbell >= 0;
}

bool nf_shm_open_doorbell(struct nf_shm *shm, struct nf_doorbell_name *name, struct nf_error *error)
{
    bool ok = shm->doorbell >= 0 ||
              watch_doorbell(shm, nf_doorbell_open(&shm->doorbell_name, error), error);

    *name = shm->doorbell_name;
    return ok;
}

bool nf_shm_open_shard_doorbell(struct nf_shm *shm, struct nf_doorbell_name first, uint32_t shard,
                                struct nf_error *error)
{
    shm->doorbell_name = nf_doorbell_of_shard(first, shard);
    return watch_doorbell(shm, nf_doorbell_open_as(shm->doorbell_name, error), error);
}

struct nf_shm_job *nf_shm_attach(struct nf_shm *shm, uint64_t token, uint64_t proof,
                                 struct nf_error *error)
{
    struct nf_shm_job **link = link_of(shm, token);

    if (token == 0 || *link) {
        nf_error_set(error, NETFOLD_ERR_INVALID, "the job's token is 0 or in use");
        return NULL;
    }
    *link = malloc(sizeof **link);
    if (!*link) {
        (void)nf_fail_memory(error);
        return NULL;
    }
    **link = (struct nf_shm_job){.token = token, .shm = shm, .setup = NF_SHM_SETUP_EMPTY};
    (*link)->setup.proof = proof;
    return *link;
}

static void free_job(struct nf_shm_job *job, bool forked)
{
    nf_shm_segment_free(job->active, forked);
    nf_shm_setup_close(&job->setup, forked);
    free(job);
}

void nf_shm_detach(struct nf_shm_job *job)
{
    if (!job)
        return;
    list_remove(job, TO_FLUSH);
    list_remove(job, ARRIVED);
    *link_of(job->shm, job->token) = job->next_in_bucket;
    free_job(job, false);
}

static void wake_at_flush(struct nf_shm_job *job, struct nf_shm_peer *peer)
{
    peer->needs_waking = true;
    list_add(job, TO_FLUSH);
}

static void notify_ranks(struct nf_direct_memory *memory)
{
    struct nf_shm_job *job = NF_CONTAINER(memory, struct nf_shm_job, direct);
    struct nf_shm_segment *segment = job->active;

    for (struct nf_shm_peer *peer = segment->ranks; peer < segment->ranks + segment->rank_count;
         peer++) {
        if (peer->notified != segment->self.notified)
            wake_at_flush(job, peer);
    }
}

/* ---- Polling ---- */

/* The fence pairs with that in wake_peers(): either a sender sees the flag clear, or this rank's
 * next look sees what was sent. */
static void ask_for_doorbell(const struct nf_shm_segment *segment)
{
    atomic_store(segment->self.notified, false);
    atomic_thread_fence(memory_order_seq_cst);
}

void nf_shm_set_polled(struct nf_shm_job *job, bool is_polled)
{
    if (job->is_polled == is_polled)
        return;
    job->is_polled = is_polled;
    if (job->active && is_polled)
        atomic_store_explicit(job->active->self.notified, true, memory_order_relaxed);
    else if (job->active)
        ask_for_doorbell(job->active);
}

bool nf_shm_has_packets(const struct nf_shm_job *job)
{
    for (uint32_t i = 0; job->active && i < job->active->edge_count; i++) {
        if (!nf_ring_is_empty(&job->active->edges[i].in))
            return true;
    }
    return false;
}

/* ---- Routes and plans ---- */

/* A route holds its job's token in place of a local address. */
static struct nf_route route_of(const struct nf_shm_job *job, uint32_t edge)
{
    struct nf_route route = {.transport = NF_TRANSPORT_SHM, .handle = edge};

    memcpy(route.local, &job->token, sizeof job->token);
    return route;
}

/* Returns NULL if the job is gone, or if its segment has no such edge. */
static struct nf_shm_job *job_of(struct nf_shm *shm, const struct nf_route *route)
{
    uint64_t token = 0;

    memcpy(&token, route->local, sizeof token);
    struct nf_shm_job *job = *link_of(shm, token);
    return job && job->active && route->handle < job->active->edge_count ? job : NULL;
}

static bool find_route(const struct nf_shm_job *job, uint32_t lane, uint32_t rank,
                       struct nf_route *route)
{
    for (uint32_t i = 0; job->active && i < job->active->edge_count; i++) {
        if (job->active->edges[i].lane == lane && job->active->edges[i].rank == rank) {
            *route = route_of(job, i);
            return true;
        }
    }
    return false;
}

enum nf_shm_status nf_shm_prepare(struct nf_shm_job *job, const struct nf_plan *plan, uint32_t rank,
                                  struct nf_doorbell_names doorbells, struct nf_error *error)
{
    if (job->active && job->active->epoch == plan->epoch) {
        nf_error_set(error, NETFOLD_ERR_INVALID, "a new plan has the running plan's epoch, %u",
                     plan->epoch);
        return NF_SHM_FAILED;
    }
    return nf_shm_setup_advance(&job->setup, job->shm->doorbell, plan, rank, doorbells, error);
}

uint64_t nf_shm_next_arrival(struct nf_shm *shm)
{
    struct nf_shm_job *job = shm->lists[ARRIVED];

    if (!job)
        return 0;
    list_remove(job, ARRIVED);
    return job->token;
}

void nf_shm_activate(struct nf_shm_job *job, struct nf_rank_config *config)
{
    nf_shm_segment_free(job->active, false);
    job->active = job->setup.segment;
    job->setup.segment = NULL;
    for (uint32_t lane = 0; lane < config->plan->lane_count; lane++) {
        struct nf_uplink *uplink = &config->uplinks[lane];

        if (find_route(job, lane, config->plan->lanes[lane].parents[config->rank], &uplink->route))
            uplink->rtt = INITIAL_RTT;
    }
    job->direct = (struct nf_direct_memory){job->active ? job->active->cells : NULL, notify_ranks};
    config->direct = job->direct.cells ? &job->direct : NULL;
    /* A peer that switched earlier may have rung already, and would not ring again. */
    if (job->active && atomic_exchange(job->active->self.notified, false))
        wake_at_flush(job, &job->active->self);
}

/* ---- The table's operations ---- */

static struct nf_transport *shm_open_transport(struct nf_poller *poller)
{
    struct nf_shm *shm = calloc(1, sizeof *shm);

    if (!shm)
        return NULL;
    shm->transport.ops = &nf_shm_ops;
    shm->poller = poller;
    shm->doorbell = -1;
    return &shm->transport;
}

static bool shm_route(struct nf_transport *transport, const struct nf_neighbour *neighbour,
                      struct nf_route *route)
{
    const struct nf_shm_job *job = *link_of(shm_of(transport), neighbour->token);

    return job && find_route(job, neighbour->lane, neighbour->rank, route);
}

static void shm_send(struct nf_transport *transport, const struct nf_send *send)
{
    struct nf_shm_job *job = job_of(shm_of(transport), send->route);

    if (!job)
        return;
    struct nf_shm_edge *edge = &job->active->edges[send->route->handle];
    nf_ring_put(&edge->out, send);
    wake_at_flush(job, &edge->peer);
}

/* Returns false if the doorbell was full. After any other failure the peer is taken to be gone, and
 * only its next packet tries again. */
static bool wake(const struct nf_shm_job *job, struct nf_shm_peer *peer)
{
    int failure = 0;

    if (!peer->needs_waking)
        return true;
    if (!atomic_load(peer->notified) && !atomic_exchange(peer->notified, true)) {
        struct nf_doorbell_message message = {job->token, .fd = -1, .epoch = job->active->epoch};

        failure = nf_doorbell_send(job->shm->doorbell, &peer->doorbell, &message);
    }
    if (failure)
        atomic_store(peer->notified, false);
    peer->needs_waking = failure == EAGAIN;
    return !peer->needs_waking;
}

static bool wake_peers(struct nf_shm_job *job)
{
    if (!job->active)
        return true;
    for (uint32_t i = 0; i < job->active->edge_count; i++)
        nf_ring_publish(&job->active->edges[i].out);
    atomic_thread_fence(memory_order_seq_cst);
    bool finished = wake(job, &job->active->self);
    for (uint32_t i = 0; i < job->active->rank_count; i++)
        finished &= wake(job, &job->active->ranks[i]);
    for (uint32_t i = 0; i < job->active->edge_count; i++)
        finished &= wake(job, &job->active->edges[i].peer);
    return finished;
}

static bool shm_flush(struct nf_transport *transport)
{
    struct nf_shm *shm = shm_of(transport);
    struct nf_shm_job *next = shm->lists[TO_FLUSH];

    shm->lists[TO_FLUSH] = NULL;
    while (next) {
        struct nf_shm_job *job = next;

        next = job->next_in_list[TO_FLUSH];
        job->listed[TO_FLUSH] = false;
        if (!wake_peers(job))
            list_add(job, TO_FLUSH);
    }
    return !shm->lists[TO_FLUSH];
}

/* If packets remain, the rank rings its own doorbell, so that other jobs and sockets get a turn. */
void nf_shm_read(struct nf_shm_job *job, struct nf_receiver *receiver)
{
    struct nf_shm_segment *segment = job->active;
    bool more = false;

    for (uint32_t i = 0; segment && i < segment->edge_count; i++) {
        struct nf_route from = route_of(job, i);

        more |= nf_ring_read(&segment->edges[i].in, READ_BATCH, &from, receiver);
    }
    if (more && !job->is_polled)
        wake_at_flush(job, &segment->self);
}

static void answer_doorbell(struct nf_shm_job *job, struct nf_receiver *receiver)
{
    if (!job->is_polled)
        ask_for_doorbell(job->active);
    nf_shm_read(job, receiver);
    if (receiver->notice && job->active->cells)
        receiver->notice(receiver, job->token);
}

/* It takes one message at a time. Looking for a second would add a tenth to the latency of a small
 * sum. */
static void shm_poll(struct nf_transport *transport, uint64_t ready, struct nf_receiver *receiver)
{
    struct nf_shm *shm = shm_of(transport);

    if (!(ready >> NF_SHM_SLOT & 1))
        return;
    struct nf_doorbell_message message = nf_doorbell_receive(shm->doorbell);
    struct nf_shm_job *job = *link_of(shm, message.token);
    bool brings_segment = message.fd >= 0 || message.fd_lost;

    if (!job || (brings_segment && message.proof != job->setup.proof)) {
        nf_close(&message.fd);
    } else if (brings_segment) {
        nf_shm_setup_receive(&job->setup, &message);
        list_add(job, ARRIVED);
    } else if (job->active && job->active->epoch == message.epoch) {
        answer_doorbell(job, receiver);
    }
}

static struct nf_capacity shm_capacity(struct nf_transport *transport, const struct nf_route *route,
                                       uint32_t block)
{
    const struct nf_shm_job *job = job_of(shm_of(transport), route);

    if (!job)
        return (struct nf_capacity){0};
    const struct nf_ring *ring = &job->active->edges[route->handle].out;
    return (struct nf_capacity){.block = (uint32_t)nf_min(block, ring->block),
                                .packets = ring->capacity};
}

static void shm_close(struct nf_transport *transport, bool forked)
{
    struct nf_shm *shm = shm_of(transport);

    for (struct nf_shm_job **bucket = shm->buckets; bucket < shm->buckets + BUCKETS; bucket++) {
        while (*bucket) {
            struct nf_shm_job *job = *bucket;

            *bucket = job->next_in_bucket;
            free_job(job, forked);
        }
    }
    nf_close(&shm->doorbell);
    free(shm);
}

const struct nf_transport_ops nf_shm_ops = {
    .open = shm_open_transport,
    .route = shm_route,
    .send = shm_send,
    .flush = shm_flush,
    .poll = shm_poll,
    .capacity = shm_capacity,
    .close = shm_close,
};
