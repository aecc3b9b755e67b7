#include "cli/network.h"

#include "base/units.h"
#include "planning/optics/joint.h"

#include <stdlib.h>
#include <string.h>

#define ASSUMED_RATE UINT64_C(100000000000)

static bool is_algorithm(const char *name)
{
    for (const char *const *known = nf_algorithms; *known; known++) {
        if (strcasecmp(name, *known) == 0)
            return true;
    }
    return strncmp(name, NF_EXTERNAL_PREFIX, strlen(NF_EXTERNAL_PREFIX)) == 0;
}

static const char *find_misuse(const struct nf_network_flags *flags, bool several,
                               struct nf_error *error)
{
    const struct nf_placement *placement = &flags->topology.placement;
    const char *routing = flags->topology.routing;
    unsigned choice = 0;

    if (routing &&
        !nf_parse_choice("--routing", routing, nf_routing_name, NF_ROUTING_COUNT, &choice, error))
        return error->message;
    if (!placement->where && (placement->rate || placement->memory))
        return "--agg-rate and --agg-memory need --agg-on";
    if (flags->plan && flags->algorithms[0])
        return "--algo does not go with a plan from a file";
    if (flags->no_plan && (flags->plan || flags->algorithms[0]))
        return "--plan and --algo do not go with a run without a plan";
    if (flags->algorithms[1] && !several)
        return "only --compare takes more than one --algo";
    for (const char *const *name = flags->algorithms; *name; name++) {
        nf_error_set(error, NETFOLD_ERR_INVALID,
                     "--algo: '%.64s' is not one of: best inart atp lbmm ring exec:PROGRAM", *name);
        if (!is_algorithm(*name))
            return error->message;
    }
    return NULL;
}

void nf_network_check_flags(const struct nf_command *command, const struct nf_network_flags *flags,
                            bool several)
{
    struct nf_error error;
    const char *misuse = find_misuse(flags, several, &error);

    if (misuse)
        exit(nf_cli_misuse(command, misuse));
}

/* An error in a generator is wrong usage, while an error in a file is a failure. */
struct nf_topology *nf_network_read(const struct nf_command *command, const char *source,
                                    const struct nf_network_flags *flags)
{
    struct nf_topo_options options = flags->topology;
    struct nf_error error;

    options.seed = flags->planner.seed;
    struct nf_topology *topology = nf_topology_load(source, &options, &error);
    if (!topology)
        exit(nf_topo_names_file(source) ? nf_cli_fail(error.message)
                                        : nf_cli_misuse(command, error.message));
    return topology;
}

void nf_network_assume_rates(struct nf_topology *topology)
{
    struct nf_error ignored;

    nf_topo_assume_rate(topology, ASSUMED_RATE, &ignored);
}

struct nf_topology *nf_network_load(const struct nf_command *command, const char *source,
                                    const struct nf_network_flags *flags)
{
    struct nf_topology *topology = nf_network_read(command, source, flags);

    if (topology->generated)
        nf_network_assume_rates(topology);
    return topology;
}

bool nf_network_wire(struct nf_topology *topology, const struct nf_network_flags *flags,
                     struct nf_error *error)
{
    nf_circuits circuits;

    if (!nf_topo_is_optical(topology))
        return true;
    if (!flags->plan)
        return nf_circuits_choose(topology, flags->planner, error);
    json_t *plan = nf_plan_load(flags->plan, error);
    bool ok = plan && ((nf_circuits_read(topology, json_object_get(plan, "circuits"), &circuits,
                                         &topology->arena, error) &&
                        nf_topo_set_circuits(topology, &circuits, error) &&
                        nf_topo_check_paths(topology, error)) ||
                       nf_fail(error, error->status, "%s: %s", flags->plan, error->message));
    json_decref(plan);
    return ok;
}

struct nf_planner *nf_network_planner(struct nf_topology *topology,
                                      const struct nf_network_flags *flags, struct nf_error *error)
{
    return nf_network_wire(topology, flags, error)
               ? nf_planner_create(topology, flags->planner, error)
               : NULL;
}

uint32_t nf_network_job(const struct nf_topology *topology, const struct nf_network_flags *flags,
                        struct nf_error *error)
{
    for (uint32_t i = 0; i < topology->jobs.count; i++) {
        if (!flags->job || strcmp(flags->job, topology->jobs.at[i].name) == 0)
            return i;
    }
    if (flags->job)
        (void)nf_topo_fail(topology, 0, error, "it has no job '%.64s'", flags->job);
    else
        (void)nf_topo_fail(topology, 0, error, "it has no job, and no host without agg");
    return NF_NONE;
}

struct nf_audit *nf_network_plan(struct nf_topology *topology, const struct nf_network_flags *flags,
                                 struct nf_error *error)
{
    if (flags->plan) {
        json_t *plan = nf_plan_load(flags->plan, error);
        struct nf_audit *audit = plan ? nf_check(topology, plan, error) : NULL;

        if (plan && !audit)
            nf_error_set(error, error->status, "%s: %s", flags->plan, error->message);
        return audit;
    }
    struct nf_planner *planner = nf_planner_create(topology, flags->planner, error);
    const char *algorithm = flags->algorithms[0] ? flags->algorithms[0] : *nf_algorithms;
    struct nf_audit *audit = planner ? nf_planner_run(planner, algorithm, error) : NULL;

    nf_planner_destroy(planner);
    return audit;
}

const char *nf_network_caveat(const struct nf_audited_job *job)
{
    for (uint32_t i = 0; i < job->stored.tree_count; i++) {
        if (job->stored.trees[i].fan_in > NF_CHILDREN_MAX)
            return "a node has more than 64 children, so the job will run on deeper trees than "
                   "these, and may be slower";
    }
    return job->stored.tree_count > NF_LANES_MAX
               ? "a job runs on at most 64 trees, so the thinnest will be left out"
               : NULL;
}
