#include "planning/planner/external.h"

#include "util/filter.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static json_t *limit(uint64_t value)
{
    return value ? json_integer((json_int_t)value) : json_null();
}

static json_t *describe_node(const struct nf_topo_node *node)
{
    json_t *agg = node->aggregates ? json_pack("{so so}", "rate_bps", limit(node->agg_rate),
                                               "memory_bytes", limit(node->agg_memory))
                                   : json_null();

    return json_pack("{ss ss si so}", "name", node->name, "role",
                     node->is_switch ? "switch" : "host", "tier", (int)node->tier, "agg", agg);
}

static json_t *describe_link(const struct nf_topology *topology, const struct nf_topo_link *link)
{
    return json_pack("{ss ss sI sI sf}", "a", nf_topo_name(topology, link->ends[0]), "b",
                     nf_topo_name(topology, link->ends[1]), "rate_bps", (json_int_t)link->rate,
                     "load_bps", (json_int_t)link->load, "delay_seconds", nf_seconds(link->delay));
}

static json_t *describe_members(const struct nf_topology *topology, const nf_numbers *nodes)
{
    json_t *names = json_array();

    for (uint32_t i = 0; i < nodes->count; i++)
        json_array_append_new(names, json_string(nf_topo_name(topology, nodes->at[i])));
    return names;
}

static json_t *describe_job(const struct nf_topology *topology, const struct nf_topo_job *job)
{
    return json_pack("{ss sf ss sb so so}", "name", job->name, "weight", job->weight, "collective",
                     job->reduces ? "reduce" : "allreduce", "workers_fold", job->workers_fold,
                     "workers", describe_members(topology, &job->workers), "servers",
                     describe_members(topology, &job->servers));
}

static char *describe_problem(const struct nf_topology *topology, uint64_t seed)
{
    json_t *nodes = json_array();
    json_t *links = json_array();
    json_t *jobs = json_array();

    for (uint32_t i = 0; i < topology->nodes.count; i++)
        json_array_append_new(nodes, describe_node(&topology->nodes.at[i]));
    for (uint32_t i = 0; i < topology->links.count; i++)
        json_array_append_new(links, describe_link(topology, &topology->links.at[i]));
    for (uint32_t i = 0; i < topology->jobs.count; i++)
        json_array_append_new(jobs, describe_job(topology, &topology->jobs.at[i]));
    json_t *request = json_pack("{si sI ss sf so so so}", "version", NF_PLAN_VERSION, "seed",
                                (json_int_t)seed, "routing", nf_routing_name(topology->routing),
                                "bytes_per_bps", nf_topo_bytes_for_rate(topology, 0), "nodes",
                                nodes, "links", links, "jobs", jobs);
    char *text = json_dumps(request, JSON_COMPACT);
    json_decref(request);
    return text;
}

static char **split_words(const char *command, struct nf_arena *arena)
{
    NF_LIST(char *) words = {0};
    char *rest = NULL;

    if (access(command, F_OK) == 0)
        NF_PUSH(arena, words,
                nf_arena_print(arena, "%s%s", strchr(command, '/') ? "" : "./", command));
    for (char *word = words.count ? NULL
                                  : strtok_r(nf_arena_print(arena, "%s", command), " ", &rest);
         word; word = strtok_r(NULL, " ", &rest))
        NF_PUSH(arena, words, word);
    NF_PUSH(arena, words, NULL);
    return words.at;
}

json_t *nf_external_plan(const struct nf_topology *topology, const char *command,
                         const struct nf_planner_options *options, struct nf_error *error)
{
    struct nf_arena arena = {0};
    char **words = split_words(command, &arena);
    char *request = describe_problem(topology, options->seed);
    char *answer = NULL;

    if (!*words)
        nf_error_set(error, NETFOLD_ERR_INVALID, NF_EXTERNAL_PREFIX " names no program");
    else if (request || nf_fail_memory(error))
        answer = nf_filter(words, request, options->time_limit, error);
    json_t *plan =
        answer ? nf_plan_parse(answer, nf_arena_print(&arena, "the output of %s", command), error)
               : NULL;
    free(request);
    free(answer);
    nf_arena_free(&arena);
    return plan;
}
