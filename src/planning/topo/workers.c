#include "planning/topo/workers.h"

#include "planning/topo/hostlist.h"

#include <string.h>

nf_numbers nf_topo_plain_hosts(const struct nf_topology *topology, struct nf_arena *arena)
{
    nf_numbers hosts = {0};

    for (uint32_t i = 0; i < topology->nodes.count; i++) {
        if (!topology->nodes.at[i].is_switch && !topology->nodes.at[i].aggregates)
            NF_PUSH(arena, hosts, i);
    }
    return hosts;
}

/* Of islands with equally many hosts, the first in the file wins. */
static nf_numbers hosts_of_largest_island(struct nf_topology *topology)
{
    struct nf_arena scratch = {0};
    nf_numbers hosts = nf_topo_plain_hosts(topology, &scratch);
    const uint32_t *islands = nf_topo_islands(topology, &scratch);
    uint32_t *sizes = NF_NEW(&scratch, uint32_t, topology->nodes.count);
    uint32_t largest = 0;
    nf_numbers chosen = {0};

    for (uint32_t i = 0; i < hosts.count; i++)
        sizes[islands[hosts.at[i]]]++;
    for (uint32_t island = 0; island < topology->nodes.count; island++)
        largest = sizes[island] > sizes[largest] ? island : largest;
    for (uint32_t i = 0; i < hosts.count; i++) {
        if (islands[hosts.at[i]] == largest)
            NF_PUSH(&topology->arena, chosen, hosts.at[i]);
    }
    nf_arena_free(&scratch);
    return chosen;
}

static bool check_workers(struct nf_topology *topology, const nf_numbers *workers,
                          struct nf_error *error)
{
    bool *seen = NF_NEW(&topology->arena, bool, topology->nodes.count);

    for (uint32_t i = 0; i < workers->count; i++) {
        const struct nf_topo_node *node = &topology->nodes.at[workers->at[i]];

        if (node->is_switch || seen[workers->at[i]])
            return nf_topo_fail(topology, 0, error, "the worker '%.64s' is %s", node->name,
                                node->is_switch ? "a switch" : "named twice");
        seen[workers->at[i]] = true;
    }
    return workers->count > 0 || nf_topo_fail(topology, 0, error, "no host is chosen");
}

static bool find_workers(struct nf_topology *topology, const char *text, nf_numbers *workers,
                         struct nf_error *error)
{
    if (strcasecmp(text, NF_LARGEST_ISLAND) == 0 && nf_topo_find(topology, text) == NF_NONE)
        *workers = hosts_of_largest_island(topology);
    else if (!nf_hostlist_find(topology, 0, text, &topology->arena, workers, error))
        return false;
    return check_workers(topology, workers, error);
}

bool nf_topo_choose_workers(struct nf_topology *topology, const char *workers,
                            struct nf_error *error)
{
    struct nf_topo_job job = {.name = "allreduce", .weight = 1, .workers_fold = true};

    if (!workers && topology->jobs.count > 0)
        return true;
    topology->default_job = !workers;
    if (!workers)
        job.workers = nf_topo_plain_hosts(topology, &topology->arena);
    else if (!find_workers(topology, workers, &job.workers, error))
        return nf_fail(error, error->status,
                       "%s; --workers takes a host list such as n[1-8], or " NF_LARGEST_ISLAND,
                       error->message);
    topology->jobs.count = 0;
    if (job.workers.count > 0)
        NF_PUSH(&topology->arena, topology->jobs, job);
    return true;
}
