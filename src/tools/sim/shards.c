#include "tools/sim/shards.h"

#include "util/arena.h"

#include <stdlib.h>

#define LAG_CHANCE 0.3

struct thread {
    struct nf_datapath datapath;
    struct nf_sim_host *host;
    uint64_t random;
    bool has_received; /* Since its last step. */
};

static struct nf_datapath *datapath_of(struct nf_shard *shard)
{
    return NF_CONTAINER(shard, struct nf_datapath, shard);
}

static struct thread *thread_of(struct nf_shard *further)
{
    return NF_CONTAINER(further, struct thread, datapath.shard);
}

static struct nf_datapath *read_clock(struct nf_shard *shard)
{
    datapath_of(shard)->now = datapath_of(shard->first)->now;
    return datapath_of(shard);
}

static struct nf_rank *lock(struct nf_shard *shard)
{
    return read_clock(shard)->core;
}

static void wake(struct nf_shard *shard)
{
    struct thread *thread = thread_of(shard->first->next);
    nf_time delay = nf_draw_below(&thread->random, NF_SIM_WAKE_LATENCY);

    nf_sim_host_wake_data(thread->host, thread->host->world->now + delay);
}

void nf_sim_shards_start(struct nf_sim_host *host, struct nf_datapath *first, uint32_t count)
{
    static const struct nf_shard_driver driver = {lock, wake, wake};

    for (uint32_t index = 1; index < count; index++) {
        struct thread *thread = nf_need(calloc(1, sizeof *thread));

        thread->host = host;
        thread->random = nf_mix(first->token + host->number) + index;
        nf_datapath_init(&thread->datapath, &host->sink);
        nf_datapath_add_shard(first, &thread->datapath, &driver);
    }
}

void nf_sim_shards_keep(struct nf_datapath *first, uint32_t count)
{
    struct nf_shard *last = &first->shard;

    while (last->next && last->next->index < count)
        last = last->next;
    for (struct nf_shard *further; (further = last->next); free(thread_of(further))) {
        last->next = further->next;
        nf_datapath_free(datapath_of(further));
    }
}

/* The network has no ports, so the running plan says whose a lane is. */
enum nf_verdict nf_sim_shards_receive(struct nf_datapath *first, const struct nf_packet *packet,
                                      const struct nf_route *from)
{
    uint32_t index = first->epoch ? first->epoch->plan.lanes[packet->header.lane].shard
                                  : packet->header.lane % 2U;
    struct nf_shard *shard = &first->shard;

    while (shard->index < index && shard->next)
        shard = shard->next;
    if (shard->index > 0)
        thread_of(shard)->has_received = true;
    return nf_datapath_receive(read_clock(shard), packet, from);
}

/* A real thread steps before it gives up its lock, so only one without packets can lag. */
nf_time nf_sim_shards_step(struct nf_datapath *first)
{
    nf_time deadline = NF_NEVER;

    for (struct nf_shard *shard = first->shard.next; shard; shard = shard->next) {
        struct thread *thread = thread_of(shard);

        if (!thread->has_received && nf_draw_chance(&thread->random, LAG_CHANCE)) {
            wake(shard);
            continue;
        }
        deadline = nf_min(deadline, nf_datapath_step(read_clock(shard)));
        first->has_news |= thread->datapath.has_news;
        thread->has_received = thread->datapath.has_news = false;
    }
    return deadline;
}
