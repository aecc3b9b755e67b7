#include "client/data_engine.h"

#include "base/clock.h"
#include "base/floats.h"
#include "base/run_clock.h"
#include "base/thread.h"
#include "transport/transports.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#define BRIEF 4 /* An operation of no more blocks is bound by latency. */
/* While operations keep starting, the thread looks in this often, and the timers of those that
 * nobody waits for may be as late. That spares each start a wake-up. */
#define NAP (5 * NF_MILLISECOND)
#define BUCKETS 64
#define TRANSPORTS_SLOT 0
#define IDLE_TIMEOUT (3600 * NF_SECOND) /* Stands for the jobs' timeout while there is none. */

_Static_assert(sizeof(struct nf_doorbell_name) == NF_PEER_DOORBELL_SIZE,
               "peer info holds its name");

struct nf_data_job {
    struct nf_datapath datapath;
    struct nf_data_engine *engine;
    const struct nf_peer_table *peers; /* NULL until it is activated. */
    struct nf_shm_job *shm;
    LIST_ENTRY(nf_data_job) by_token;
    LIST_ENTRY(nf_data_job) among_active;
    bool is_active;   /* It has a deadline, so an idle job costs a turn nothing. */
    nf_time deadline; /* 0 if it has had a packet or an operation since its last step. */
    atomic_bool has_news;
};

/* A caller that sleeps while another thread drives the engine. Only its operation's end wakes it.
 */
struct sleeper {
    const struct nf_operation *operation;
    pthread_cond_t woken;
    LIST_ENTRY(sleeper) link;
};

struct nf_data_engine {
    struct nf_data_engine_config config;
    pthread_t thread;

    /* The lock guards all that follows. It is released only to wait. */
    pthread_mutex_t lock;
    LIST_HEAD(, sleeper) sleepers;
    struct nf_receiver receiver;
    LIST_HEAD(, nf_data_job) buckets[BUCKETS];
    LIST_HEAD(, nf_data_job) active;
    struct nf_run_clock clock;
    nf_time timeout;      /* The shortest that a job has had. */
    nf_time deadline;     /* Of the jobs, as the last turn left it. */
    nf_time sleeps_until; /* The thread does. */
    uint64_t started;     /* Operations. */
    bool driven;          /* A blocked caller watches the transports. */
    bool stopping;
    struct nf_poller poller; /* The thread's. It watches the transports unless a caller does. */
    struct nf_transports transports;
};

static nf_time read_clock(struct nf_data_engine *engine)
{
    return nf_run_clock_advance(&engine->clock, nf_now(), engine->timeout);
}

/* ---- A turn ---- */

static struct nf_data_job *find_job(const struct nf_data_engine *engine, uint64_t token)
{
    struct nf_data_job *job = LIST_FIRST(&engine->buckets[token % BUCKETS]);

    while (job && job->datapath.token != token)
        job = LIST_NEXT(job, by_token);
    return job;
}

static void touch(struct nf_data_job *job)
{
    if (!job->is_active)
        LIST_INSERT_HEAD(&job->engine->active, job, among_active);
    job->is_active = true;
    job->deadline = 0;
}

static enum nf_verdict receive(struct nf_receiver *receiver, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    struct nf_data_engine *engine = NF_CONTAINER(receiver, struct nf_data_engine, receiver);
    struct nf_data_job *job = find_job(engine, packet->header.token);

    if (!job)
        return NF_UNKNOWN_JOB;
    touch(job);
    job->datapath.now = engine->clock.now;
    return nf_datapath_receive(&job->datapath, packet, from);
}

static void tell_session(struct nf_data_job *job)
{
    job->datapath.has_news = false;
    if (!atomic_exchange(&job->has_news, true))
        nf_poller_wake(job->engine->config.control);
}

static void step_jobs(struct nf_data_engine *engine)
{
    engine->deadline = NF_NEVER;
    for (struct nf_data_job *job = LIST_FIRST(&engine->active), *next = NULL; job; job = next) {
        next = LIST_NEXT(job, among_active);
        job->datapath.now = engine->clock.now;
        if (job->deadline <= engine->clock.now)
            job->deadline = nf_datapath_step(&job->datapath);
        if (job->datapath.has_news)
            tell_session(job);
        engine->deadline = nf_min(engine->deadline, job->deadline);
        job->is_active = job->deadline != NF_NEVER;
        if (!job->is_active)
            LIST_REMOVE(job, among_active);
    }
}

/* Reads the ready transports, steps the jobs, and sends what comes of both. */
static void turn(struct nf_data_engine *engine, uint64_t ready)
{
    uint64_t float_mode = nf_float_mode_swap(NF_FLOAT_MODE_DEFAULT);

    read_clock(engine);
    nf_transports_poll(&engine->transports, ready, &engine->receiver);
    step_jobs(engine);
    nf_float_mode_swap(float_mode);
    if (!nf_transports_flush(&engine->transports))
        engine->deadline = nf_min(engine->deadline, engine->clock.now + NF_TRANSPORT_RETRY);
    for (uint64_t token; (token = nf_shm_next_arrival(engine->transports.shm));)
        tell_session(find_job(engine, token));
    for (struct sleeper *each = LIST_FIRST(&engine->sleepers); each; each = LIST_NEXT(each, link)) {
        if (each->operation->state != NF_RUNNING)
            pthread_cond_signal(&each->woken);
    }
}

/* On any thread but the driving caller: it may have ended what that caller waits for. */
static void turn_aside(struct nf_data_engine *engine)
{
    turn(engine, 0);
    if (engine->driven)
        nf_poller_wake(&engine->transports.poller);
}

/* A caller is about to return, so the thread must wake in time for the jobs' timers. */
static void hand_over(struct nf_data_engine *engine)
{
    if (!engine->driven &&
        nf_max(engine->deadline, engine->clock.now + NAP) < engine->sleeps_until) {
        engine->sleeps_until = 0;
        nf_poller_wake(&engine->poller);
    }
}

/* ---- Callers ---- */

struct nf_datapath *nf_data_job_lock(struct nf_data_job *job)
{
    pthread_mutex_lock(&job->engine->lock);
    return &job->datapath;
}

void nf_data_job_unlock(struct nf_data_job *job)
{
    pthread_mutex_unlock(&job->engine->lock);
}

struct nf_datapath *nf_data_job_datapath(struct nf_data_job *job)
{
    return &job->datapath;
}

void nf_data_job_read_clock(struct nf_data_job *job)
{
    job->datapath.now = read_clock(job->engine);
}

void nf_data_job_refresh(struct nf_data_job *job)
{
    touch(job);
    turn_aside(job->engine);
    hand_over(job->engine);
}

static void submit(struct nf_data_job *job, struct nf_operation *operation)
{
    job->engine->started++;
    nf_datapath_start(&job->datapath, operation);
    touch(job);
}

void nf_data_job_start(struct nf_data_job *job, struct nf_operation *operation)
{
    submit(job, operation);
    nf_data_job_refresh(job);
}

/* The thread stops watching the transports meanwhile, so no packet wakes two threads. */
static void drive(struct nf_data_engine *engine, const struct nf_operation *operation,
                  nf_time until)
{
    struct nf_poller *poller = &engine->transports.poller;

    engine->driven = true;
    nf_poller_watch(&engine->poller, poller->fd, TRANSPORTS_SLOT, false);
    turn(engine, 0);
    while (operation->state == NF_RUNNING &&
           nf_run_clock_real(&engine->clock, engine->clock.now) < until) {
        nf_time deadline = nf_min(nf_run_clock_real(&engine->clock, engine->deadline), until);
        bool is_brief = operation->blocks <= BRIEF;

        pthread_mutex_unlock(&engine->lock);
        uint64_t ready =
            is_brief ? nf_poller_wait_eagerly(poller, deadline) : nf_poller_wait(poller, deadline);
        pthread_mutex_lock(&engine->lock);
        turn(engine, ready);
    }
    nf_poller_watch(&engine->poller, poller->fd, TRANSPORTS_SLOT, true);
    engine->driven = false;
}

/* Once the driving caller has returned, the engine's thread takes over. */
static void sleep_beside(struct nf_data_engine *engine, const struct nf_operation *operation,
                         nf_time until)
{
    struct sleeper sleeper = {operation};

    nf_condition_init(&sleeper.woken);
    LIST_INSERT_HEAD(&engine->sleepers, &sleeper, link);
    nf_condition_wait(&sleeper.woken, &engine->lock, until);
    LIST_REMOVE(&sleeper, link);
    pthread_cond_destroy(&sleeper.woken);
}

void nf_data_job_wait(struct nf_data_job *job, const struct nf_operation *operation, nf_time until)
{
    struct nf_data_engine *engine = job->engine;

    if (until == 0 && operation->state == NF_RUNNING && !engine->driven)
        turn(engine, nf_poller_wait(&engine->transports.poller, 0));
    while (operation->state == NF_RUNNING && nf_now() < until) {
        if (engine->driven)
            sleep_beside(engine, operation, until);
        else
            drive(engine, operation, until);
    }
    hand_over(engine);
}

void nf_data_job_run(struct nf_data_job *job, struct nf_operation *operation)
{
    submit(job, operation);
    if (job->engine->driven || operation->state != NF_RUNNING)
        turn_aside(job->engine);
    nf_data_job_wait(job, operation, NF_NEVER);
}

/* ---- The thread ---- */

static void *run_thread(void *argument)
{
    struct nf_data_engine *engine = argument;
    uint64_t started_at_nap = 0;

    pthread_mutex_lock(&engine->lock);
    while (!engine->stopping) {
        nf_time now = engine->clock.now;

        engine->sleeps_until = now + engine->timeout / NF_BEATS_IN_TIMEOUT;
        if (!engine->driven)
            engine->sleeps_until = nf_min(engine->sleeps_until, engine->deadline);
        if (engine->started != started_at_nap)
            engine->sleeps_until = nf_min(engine->sleeps_until, now + NAP);
        started_at_nap = engine->started;
        nf_time deadline = nf_run_clock_real(&engine->clock, engine->sleeps_until);

        pthread_mutex_unlock(&engine->lock);
        nf_poller_wait(&engine->poller, deadline);
        pthread_mutex_lock(&engine->lock);
        if (engine->driven)
            read_clock(engine);
        else
            turn(engine, nf_poller_wait(&engine->transports.poller, 0));
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}

/* ---- Jobs ---- */

static bool open_sockets(struct nf_data_engine *engine, uint32_t count, struct nf_error *error)
{
    const struct nf_data_engine_config *config = &engine->config;
    struct nf_udp *udp = engine->transports.udp;

    nf_tcp_configure(engine->transports.tcp, config->ports, config->udp.dscp);
    while (udp->socket_count < count) {
        if (!nf_udp_add_socket(udp, NF_UDP, config->local, config->ports, config->udp, error))
            return false;
    }
    return true;
}

bool nf_data_engine_offer(struct nf_data_engine *engine, uint32_t sockets, bool doorbell,
                          struct nf_peer_info *info, struct nf_error *error)
{
    struct nf_doorbell_name name = {0};

    pthread_mutex_lock(&engine->lock);
    bool ok = open_sockets(engine, sockets, error) &&
              (!doorbell || nf_shm_open_doorbell(engine->transports.shm, &name, error));
    for (uint32_t i = 0; ok && i < sockets; i++)
        info->ports[i] = engine->transports.udp->sockets[i].port;
    info->buffer = ok ? engine->transports.udp->sockets[0].buffer : 0;
    memcpy(info->doorbell, &name, sizeof name);
    pthread_mutex_unlock(&engine->lock);
    return ok;
}

struct nf_data_job *nf_data_engine_add_job(struct nf_data_engine *engine)
{
    struct nf_data_job *job = calloc(1, sizeof *job);

    if (!job)
        return NULL;
    nf_datapath_init(&job->datapath, &engine->transports.sink);
    job->engine = engine;
    return job;
}

bool nf_data_job_activate(struct nf_data_job *job, uint64_t token, uint64_t proof, uint32_t rank,
                          const struct nf_peer_table *peers, struct nf_error *error)
{
    struct nf_data_engine *engine = job->engine;

    pthread_mutex_lock(&engine->lock);
    job->shm = nf_shm_attach(engine->transports.shm, token, proof, error);
    if (job->shm) {
        job->peers = peers;
        job->datapath.token = token;
        job->datapath.rank = rank;
        LIST_INSERT_HEAD(&engine->buckets[token % BUCKETS], job, by_token);
        read_clock(engine);
        engine->timeout = nf_min(engine->timeout, peers->timeout);
    }
    if (engine->sleeps_until > engine->clock.now + engine->timeout / NF_BEATS_IN_TIMEOUT)
        nf_poller_wake(&engine->poller);
    pthread_mutex_unlock(&engine->lock);
    return job->shm != NULL;
}

/* Threads of one process may be ranks of one job, so the token is not enough. */
bool nf_data_job_adopt(struct nf_data_job *job, int fd, const struct nf_preface *preface)
{
    const struct nf_datapath *datapath = nf_data_job_lock(job);
    bool is_own =
        job->peers && datapath->token == preface->token && datapath->rank == preface->participant;

    if (is_own)
        nf_tcp_adopt(job->engine->transports.tcp, fd, preface->token);
    nf_data_job_unlock(job);
    return is_own;
}

uint32_t nf_data_job_route_block(struct nf_data_job *job, const struct nf_address *remote)
{
    struct nf_transports *transports = &job->engine->transports;

    pthread_mutex_lock(&job->engine->lock);
    struct nf_route route =
        nf_transports_route(transports, &(struct nf_neighbour){.address = *remote});
    uint32_t block = nf_transports_capacity(transports, &route, NF_BLOCK_MAX).block;
    pthread_mutex_unlock(&job->engine->lock);
    return block;
}

enum nf_readiness nf_data_job_connect_local(struct nf_data_job *job, struct nf_rank_config *config,
                                            struct nf_error *error)
{
    struct nf_doorbell_names doorbells = {(const void *)job->peers->of->doorbell,
                                          sizeof *job->peers->of};
    enum nf_shm_status status =
        nf_shm_prepare(job->shm, config->plan, config->rank, doorbells, error);

    if (status != NF_SHM_READY)
        return status == NF_SHM_PENDING ? NF_NOT_YET : NF_NEVER_READY;
    nf_shm_activate(job->shm, config);
    return NF_READY;
}

bool nf_data_job_take_news(struct nf_data_job *job)
{
    return atomic_load(&job->has_news) && atomic_exchange(&job->has_news, false);
}

void nf_data_job_remove(struct nf_data_job *job)
{
    if (!job)
        return;
    pthread_mutex_lock(&job->engine->lock);
    if (job->peers) {
        LIST_REMOVE(job, by_token);
        nf_tcp_remove_job(job->engine->transports.tcp, job->datapath.token);
    }
    if (job->is_active)
        LIST_REMOVE(job, among_active);
    nf_shm_detach(job->shm);
    pthread_mutex_unlock(&job->engine->lock);
    nf_datapath_free(&job->datapath);
    free(job);
}

/* ---- The whole ---- */

static void free_engine(struct nf_data_engine *engine)
{
    nf_transports_close(&engine->transports);
    nf_poller_close(&engine->poller);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}

struct nf_data_engine *nf_data_engine_create(const struct nf_data_engine_config *config,
                                             struct nf_error *error)
{
    struct nf_data_engine *engine = calloc(1, sizeof *engine);

    if (!engine) {
        (void)nf_fail_memory(error);
        return NULL;
    }
    engine->config = *config;
    pthread_mutex_init(&engine->lock, NULL);
    engine->receiver.receive = receive;
    engine->clock.now = nf_now();
    engine->timeout = IDLE_TIMEOUT;
    engine->deadline = NF_NEVER;
    engine->poller = NF_POLLER_CLOSED;
    if (nf_transports_open(&engine->transports, error) && nf_poller_open(&engine->poller, error) &&
        nf_poller_add(&engine->poller, engine->transports.poller.fd, TRANSPORTS_SLOT, error) &&
        nf_thread_start(&engine->thread, "netfold", run_thread, engine, error))
        return engine;
    free_engine(engine);
    return NULL;
}

void nf_data_engine_destroy(struct nf_data_engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    engine->stopping = true;
    nf_poller_wake(&engine->poller);
    pthread_mutex_unlock(&engine->lock);
    pthread_join(engine->thread, NULL);
    free_engine(engine);
}

pthread_mutex_t *nf_data_engine_mutex(struct nf_data_engine *engine)
{
    return &engine->lock;
}

void nf_data_engine_disown(struct nf_data_engine *engine)
{
    nf_transports_disown(&engine->transports);
    nf_poller_close(&engine->poller);
}
