#include "base/thread.h"
#include "client/data_engine_private.h"

#include <stdlib.h>
#include <string.h>

#define IDLE_TIMEOUT (3600 * NF_SECOND) /* Stands for the jobs' timeout while there is none. */

_Static_assert(sizeof(struct nf_doorbell_name) == NF_PEER_DOORBELL_SIZE,
               "peer info holds its name");

/* ---- The lock ---- */

struct nf_datapath *nf_data_job_lock(struct nf_data_job *job)
{
    nf_data_engine_lock(job->engine);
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
    job->datapath.now = nf_data_engine_read_clock(job->engine);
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

    nf_data_engine_lock(engine);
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
    job->first = job;
    return job;
}

bool nf_data_job_activate(struct nf_data_job *job, uint64_t token, uint64_t proof, uint32_t rank,
                          const struct nf_peer_table *peers, struct nf_error *error)
{
    struct nf_data_engine *engine = job->engine;

    nf_data_engine_lock(engine);
    job->shm = nf_shm_attach(engine->transports.shm, token, proof, error);
    if (job->shm) {
        job->peers = peers;
        job->proof = proof;
        job->track = nf_track_create(token, rank);
        job->datapath.token = token;
        job->datapath.rank = rank;
        LIST_INSERT_HEAD(&engine->buckets[token % NF_JOB_BUCKETS], job, by_token);
        nf_data_engine_read_clock(engine);
        engine->timeout = nf_min(engine->timeout, peers->timeout);
    }
    if (engine->sleeps_until > engine->clock.now + engine->timeout / NF_BEATS_IN_TIMEOUT)
        nf_poller_wake(&engine->poller);
    pthread_mutex_unlock(&engine->lock);
    return job->shm != NULL;
}

void nf_data_job_name(const struct nf_data_job *job, const char *name)
{
    if (job->track)
        nf_track_name(job->track, name, job->datapath.rank, job->peers->size);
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

    nf_data_engine_lock(job->engine);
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
                                          sizeof *job->peers->of, job->datapath.shard.index};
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
    nf_data_engine_lock(job->engine);
    if (job->engine->polled == job)
        nf_data_engine_release(job->engine);
    if (job->peers) {
        LIST_REMOVE(job, by_token);
        nf_tcp_remove_job(job->engine->transports.tcp, job->datapath.token);
    }
    if (job->engine->sharded == job)
        job->engine->sharded = NULL;
    if (job->is_active)
        LIST_REMOVE(job, among_active);
    nf_shm_detach(job->shm);
    pthread_mutex_unlock(&job->engine->lock);
    nf_datapath_free(&job->datapath);
    free(job->track);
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
    engine->receiver = (struct nf_receiver){nf_data_engine_receive, nf_data_engine_notice};
    engine->clock.now = nf_now();
    engine->timeout = IDLE_TIMEOUT;
    engine->deadline = NF_NEVER;
    engine->poller = NF_POLLER_CLOSED;
    if (nf_transports_open(&engine->transports, error) && nf_poller_open(&engine->poller, error) &&
        nf_poller_add(&engine->poller, engine->transports.poller.fd, NF_TRANSPORTS_SLOT, error) &&
        nf_thread_start(&engine->thread, "netfold", nf_data_engine_run, engine, error))
        return engine;
    free_engine(engine);
    return NULL;
}

void nf_data_engine_destroy(struct nf_data_engine *engine)
{
    nf_data_engine_lock(engine);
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
