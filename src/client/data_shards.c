#include "client/data_shards.h"

#include "client/data_engine_private.h"
#include "transport/udp_lending.h"

#include <string.h>

static struct nf_data_job *job_of(struct nf_shard *shard)
{
    return shard ? NF_CONTAINER(shard, struct nf_data_job, datapath.shard) : NULL;
}

static struct nf_data_job *next_of(const struct nf_data_job *job)
{
    return job_of(job->datapath.shard.next);
}

struct nf_data_job *nf_data_job_shard(struct nf_data_job *job, uint32_t index)
{
    while (job && job->datapath.shard.index != index)
        job = next_of(job);
    return job;
}

struct nf_data_engine *nf_data_engine_next_shard(const struct nf_data_engine *engine)
{
    const struct nf_data_job *next = engine->sharded ? next_of(engine->sharded) : NULL;

    return next ? next->engine : NULL;
}

/* ---- What one shard does to another ---- */

static struct nf_rank *lock(struct nf_shard *shard)
{
    struct nf_data_job *job = job_of(shard);

    nf_data_job_lock(job);
    nf_data_job_read_clock(job);
    return job->datapath.core;
}

/* Whichever thread drives the engine waits for its transports. */
static void wake(struct nf_shard *shard)
{
    nf_poller_wake(&job_of(shard)->engine->transports.poller);
}

static void unlock(struct nf_shard *shard)
{
    nf_data_job_unlock(job_of(shard));
    wake(shard);
}

static const struct nf_shard_driver driver = {lock, unlock, wake};

/* ---- Starting ---- */

static void destroy(struct nf_data_engine *engine, struct nf_data_job *job)
{
    nf_data_job_remove(job);
    nf_data_engine_destroy(engine);
}

/* With both locks. */
static bool connect_shard(struct nf_data_job *first, struct nf_data_job *further,
                          bool shares_memory, struct nf_error *error)
{
    const struct nf_data_engine_config *config = &first->engine->config;
    struct nf_transports *transports = &further->engine->transports;
    struct nf_doorbell_name doorbell;
    uint32_t index = 1;

    while (nf_data_job_shard(first, index))
        index++;
    memcpy(&doorbell, first->peers->of[first->datapath.rank].doorbell, sizeof doorbell);
    if (shares_memory && !nf_shm_open_shard_doorbell(transports->shm, doorbell, index, error))
        return false;
    nf_tcp_configure(transports->tcp, config->ports, config->udp.dscp);
    nf_datapath_add_shard(&first->datapath, &further->datapath, &driver);
    further->first = first->engine->sharded = first;
    further->engine->sharded = further;
    return true;
}

bool nf_data_job_add_shard(struct nf_data_job *job, bool shares_memory, struct nf_error *error)
{
    struct nf_data_engine *engine = nf_data_engine_create(&job->engine->config, error);

    if (!engine)
        return false;
    pthread_setname_np(engine->thread, "netfold-shard");
    struct nf_data_job *further = nf_data_engine_add_job(engine);
    bool ok = (further || nf_fail_memory(error)) &&
              nf_data_job_activate(further, job->datapath.token, job->proof, job->datapath.rank,
                                   job->peers, error);
    if (ok) {
        nf_data_job_lock(job);
        nf_data_job_lock(further);
        ok = connect_shard(job, further, shares_memory, error);
        nf_data_job_unlock(further);
        nf_data_job_unlock(job);
    }
    if (!ok)
        destroy(engine, further);
    return ok;
}

bool nf_data_job_deal_sockets(struct nf_data_job *job, uint32_t ports, struct nf_error *error)
{
    struct nf_udp *udp = job->engine->transports.udp;
    struct nf_data_job *reader = job;
    bool ok = true;

    nf_data_job_lock(job);
    while (udp->socket_count > ports)
        nf_udp_remove_socket(udp, udp->socket_count - 1);
    for (uint32_t index = 1; ok && index < ports; index++) {
        reader = next_of(reader) ? next_of(reader) : job;
        if (reader == job)
            continue;
        lock(&reader->datapath.shard);
        ok = nf_udp_lend(udp, reader->engine->transports.udp, index, error);
        unlock(&reader->datapath.shard);
    }
    nf_data_job_unlock(job);
    return ok;
}

/* ---- Ending ---- */

/* A core that has failed has recalled its parts, and hands out no more. */
void nf_data_job_keep_shards(struct nf_data_job *job, uint32_t count)
{
    struct nf_data_job *last = nf_data_job_shard(job, count - 1);

    if (!last || !next_of(last))
        return;
    nf_data_job_lock(job);
    if (job->datapath.core)
        nf_rank_fail(job->datapath.core,
                     &(struct nf_error){NETFOLD_ERR_ABORTED, "the communicator is being freed"});
    for (struct nf_data_job *further; (further = next_of(last));) {
        lock(&further->datapath.shard);
        nf_udp_give_back(job->engine->transports.udp, further->engine->transports.udp);
        unlock(&further->datapath.shard);
        last->datapath.shard.next = further->datapath.shard.next;
        destroy(further->engine, further);
    }
    job->engine->sharded = next_of(job) ? job : NULL;
    nf_data_job_unlock(job);
}
