#include "base/floats.h"
#include "client/data_engine_private.h"

static struct nf_data_job *find_job(const struct nf_data_engine *engine, uint64_t token)
{
    struct nf_data_job *job = LIST_FIRST(&engine->buckets[token % NF_JOB_BUCKETS]);

    while (job && job->datapath.token != token)
        job = LIST_NEXT(job, by_token);
    return job;
}

void nf_data_job_touch(struct nf_data_job *job)
{
    if (!job->is_active)
        LIST_INSERT_HEAD(&job->engine->active, job, among_active);
    job->is_active = true;
    job->deadline = 0;
}

enum nf_verdict nf_data_engine_receive(struct nf_receiver *receiver, const struct nf_packet *packet,
                                       const struct nf_route *from)
{
    struct nf_data_engine *engine = NF_CONTAINER(receiver, struct nf_data_engine, receiver);
    struct nf_data_job *job = find_job(engine, packet->header.token);

    if (!job)
        return NF_UNKNOWN_JOB;
    nf_data_job_touch(job);
    job->datapath.now = engine->clock.now;
    return nf_datapath_receive(&job->datapath, packet, from);
}

void nf_data_engine_notice(struct nf_receiver *receiver, uint64_t token)
{
    nf_data_job_touch(find_job(NF_CONTAINER(receiver, struct nf_data_engine, receiver), token));
}

static void tell_session(struct nf_data_job *job)
{
    job->datapath.has_news = false;
    if (!atomic_exchange(&job->first->has_news, true))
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
        if (job->track)
            nf_track_observe(job->track, &job->datapath,
                             nf_run_clock_real(&engine->clock, engine->clock.now),
                             job->deadline == NF_NEVER);
        if (job->datapath.has_news)
            tell_session(job);
        engine->deadline = nf_min(engine->deadline, job->deadline);
        job->is_active = job->deadline != NF_NEVER;
        if (!job->is_active)
            LIST_REMOVE(job, among_active);
    }
}

void nf_data_engine_turn(struct nf_data_engine *engine, uint64_t ready)
{
    uint64_t float_mode = nf_float_mode_swap(NF_FLOAT_MODE_DEFAULT);

    nf_data_engine_read_clock(engine);
    nf_transports_poll(&engine->transports, ready, &engine->receiver);
    if (engine->polled)
        nf_shm_read(engine->polled->shm, &engine->receiver);
    if (engine->sharded)
        nf_data_job_touch(engine->sharded);
    step_jobs(engine);
    nf_float_mode_swap(float_mode);
    if (!nf_transports_flush(&engine->transports))
        engine->deadline = nf_min(engine->deadline, engine->clock.now + NF_TRANSPORT_RETRY);
    for (uint64_t token; (token = nf_shm_next_arrival(engine->transports.shm));)
        tell_session(find_job(engine, token));
    for (struct nf_sleeper *each = LIST_FIRST(&engine->sleepers); each;
         each = LIST_NEXT(each, link)) {
        if (each->operation->state != NF_RUNNING)
            pthread_cond_signal(&each->woken);
    }
}

void nf_data_engine_turn_aside(struct nf_data_engine *engine)
{
    nf_data_engine_turn(engine, 0);
    if (engine->driven)
        nf_poller_wake(&engine->transports.poller);
}
