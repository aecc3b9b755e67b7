/* A job gets the hosts that run the fewest other jobs. The others' durations are estimated without
 * regard to the circuits, so that every policy has the same placement. */
#include "planning/optics/trace/training.h"
#include "planning/topo/workers.h"

#include <stdlib.h>

struct stay {
    double end;
    const struct nf_training *job;
};

struct placer {
    struct nf_workload *workload;
    nf_numbers hosts;
    uint32_t *loads;              /* The number of jobs on each node. */
    bool *taken;                  /* The nodes that the current job has taken. */
    NF_LIST(struct stay) running; /* A heap, with the earliest end first. */
};

static double end_of(const struct nf_racks *racks, const struct nf_training *job)
{
    uint64_t rate = nf_training_sends(job) ? nf_racks_host_rate(racks, job->workers.at[0]) : 0;
    double sending = rate > 0 ? (double)job->bits / (double)rate : 0;

    return nf_seconds(job->arrival) +
           (double)job->iterations * (nf_seconds(job->compute) + sending);
}

static void start(struct placer *placer, const struct nf_training *job)
{
    struct stay stay = {end_of(&placer->workload->racks, job), job};
    uint32_t hole = placer->running.count;

    NF_PUSH(&placer->workload->arena, placer->running, stay);
    for (; hole > 0 && placer->running.at[(hole - 1) / 2].end > stay.end; hole = (hole - 1) / 2)
        placer->running.at[hole] = placer->running.at[(hole - 1) / 2];
    placer->running.at[hole] = stay;
    for (uint32_t i = 0; i < job->workers.count; i++)
        placer->loads[job->workers.at[i]]++;
}

static void retire_first(struct placer *placer)
{
    struct stay *heap = placer->running.at;
    uint32_t last = --placer->running.count;
    uint32_t hole = 0;

    for (uint32_t i = 0; i < heap->job->workers.count; i++)
        placer->loads[heap->job->workers.at[i]]--;
    for (uint32_t child = 1; child < last; hole = child, child = 2 * hole + 1) {
        child += child + 1 < last && heap[child + 1].end < heap[child].end;
        if (heap[child].end >= heap[last].end)
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = heap[last];
}

/* Packing prefers the fullest rack that fits the remaining workers, and otherwise the emptiest.
 * Spreading prefers the rack with the fewest of the job's workers, and then the emptiest. */
static uint64_t unfitness(uint32_t room, uint32_t own, uint32_t rest, bool spread)
{
    if (room == 0)
        return UINT64_MAX;
    if (spread)
        return (uint64_t)own << 32 | (UINT32_MAX - room);
    return (uint64_t)(own == 0) << 32 | (room >= rest ? room : UINT32_MAX - room);
}

static uint32_t pick(const struct placer *placer, const struct nf_training *job, bool spread)
{
    const struct nf_racks *racks = &placer->workload->racks;
    uint32_t rooms[NF_RACKS_MAX] = {0}; /* Each rack's number of hosts with the least load. */
    uint32_t owns[NF_RACKS_MAX] = {0};
    uint32_t least = UINT32_MAX;
    uint32_t best = NF_NONE;
    uint64_t best_unfitness = UINT64_MAX;

    for (uint32_t i = 0; i < placer->hosts.count; i++)
        least =
            placer->taken[i] ? least : (uint32_t)nf_min(least, placer->loads[placer->hosts.at[i]]);
    for (uint32_t i = 0; i < placer->hosts.count; i++) {
        owns[racks->of[placer->hosts.at[i]]] += placer->taken[i];
        rooms[racks->of[placer->hosts.at[i]]] +=
            !placer->taken[i] && placer->loads[placer->hosts.at[i]] == least;
    }
    for (uint32_t i = 0; i < placer->hosts.count; i++) {
        uint32_t rack = racks->of[placer->hosts.at[i]];
        uint64_t own = unfitness(rooms[rack], owns[rack], job->wanted - job->workers.count, spread);

        if (own < best_unfitness && !placer->taken[i] &&
            placer->loads[placer->hosts.at[i]] == least) {
            best = i;
            best_unfitness = own;
        }
    }
    return best;
}

static void place(struct placer *placer, struct nf_training *job, bool spread)
{
    struct nf_workload *workload = placer->workload;

    while (placer->running.count > 0 && placer->running.at->end <= nf_seconds(job->arrival))
        retire_first(placer);
    for (uint32_t i = 0; i < placer->hosts.count; i++)
        placer->taken[i] = false;
    while (job->workers.count < job->wanted) {
        uint32_t host = pick(placer, job, spread);

        placer->taken[host] = true;
        NF_PUSH(&workload->arena, job->workers, placer->hosts.at[host]);
    }
    qsort(job->workers.at, job->workers.count, sizeof *job->workers.at, nf_compare_indices);
    start(placer, job);
    workload->placed += job->wanted > 0;
}

bool nf_workload_place(struct nf_workload *workload, const struct nf_workload_options *options,
                       struct nf_error *error)
{
    const struct nf_topology *topology = workload->racks.topology;
    struct placer placer = {workload,
                            .loads = NF_NEW(&workload->arena, uint32_t, topology->nodes.count),
                            .taken = NF_NEW(&workload->arena, bool, topology->nodes.count)};

    placer.hosts =
        options->hosts ? *options->hosts : nf_topo_plain_hosts(topology, &workload->arena);
    for (struct nf_training *job = workload->jobs.at;
         job < workload->jobs.at + workload->jobs.count; job++) {
        if (job->wanted > placer.hosts.count)
            return nf_workload_fail(
                workload, job->line, error, "job '%s' has %u workers, and %s %u hosts", job->name,
                job->wanted, options->hosts ? "--workers" : "the topology", placer.hosts.count);
        place(&placer, job, options->spread);
        if (!nf_racks_can_join(&workload->racks, &job->workers, error))
            return nf_workload_fail(
                workload, job->line, error, "job '%s' can never be connected: %s%s", job->name,
                error->message, job->wanted > 0 ? "; --workers chooses the hosts for jobs" : "");
    }
    return true;
}
