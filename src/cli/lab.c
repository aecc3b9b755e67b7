#include "base/log.h"
#include "cli/network.h"
#include "cli/run.h"
#include "tools/lab/network.h"
#include "tools/lab/sandbox.h"

#include <stdlib.h>
#include <string.h>

#define MASTER_PORT 29500
#define PER_HOST_MAX 64
#define PLAN_FILE "/run/plan.json"

struct lab_settings {
    struct nf_network_flags flags;
    uint64_t aggregators; /* The number on each node that has any. */
    uint64_t per_host;
    bool xdp;
};

/* Where the only aggregator is a star's switch, and has no limit, the usual trees are the best. */
static bool needs_plan(const struct nf_topology *topology, const struct nf_topo_job *job,
                       const struct lab_settings *settings)
{
    const struct nf_topo_node *last = &topology->nodes.at[topology->nodes.count - 1];
    bool plain_star = strcmp(topology->format, "star") == 0 && topology->default_job &&
                      last->is_switch && last->agg_rate == 0 && last->agg_memory == 0;

    if (settings->flags.plan || settings->flags.algorithms[0])
        return true;
    return !settings->flags.no_plan && job->workers.count > 1 && !plain_star;
}

static bool publish(const struct nf_lab *lab, const struct nf_audit *audit, uint32_t job,
                    struct nf_error *error)
{
    json_t *nodes = json_object_get(audit->plan, "nodes");

    if (nf_network_caveat(&audit->jobs[job]))
        nf_log("warning: %s", nf_network_caveat(&audit->jobs[job]));
    for (uint32_t node = 0; node < lab->topology->nodes.count; node++) {
        struct nf_address address = nf_lab_address(lab, node);

        json_object_set_new(nodes, nf_topo_name(lab->topology, node),
                            json_pack("{ss}", "address", nf_address_format(&address).text));
    }
    setenv("NETFOLD_PLAN", PLAN_FILE, 1);
    return json_dump_file(audit->plan, PLAN_FILE, JSON_INDENT(1)) == 0 ||
           nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot write " PLAN_FILE);
}

/* The lab is already laid out, so assuming rates here leaves links without a rate unshaped. */
static bool provide_plan(struct nf_topology *topology, const struct nf_lab *lab, uint32_t job,
                         const struct lab_settings *settings, struct nf_error *error)
{
    if (topology->routing == NF_ROUTING_FREE)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "IP routes the lab, so a plan cannot: give --routing static");
    nf_network_assume_rates(topology);
    struct nf_audit *audit = nf_network_plan(topology, &settings->flags, error);
    bool ok = audit && publish(lab, audit, job, error);
    nf_audit_destroy(audit);
    return ok;
}

static bool configure_controller(struct nf_topology *topology, struct nf_launch *launch,
                                 const struct lab_settings *settings)
{
    nf_network_assume_rates(topology);
    for (uint32_t node = 0; node < topology->nodes.count; node++) {
        struct nf_address address = nf_lab_address(launch->lab, node);

        topology->nodes.at[node].address =
            nf_arena_print(&topology->arena, "%s", nf_address_format(&address).text);
    }
    launch->topology = settings->flags.no_plan ? NULL : topology;
    return true;
}

static nf_numbers all_aggregators(struct nf_lab *lab)
{
    nf_numbers nodes = {0};

    for (uint32_t node = 0; node < lab->topology->nodes.count; node++) {
        if (lab->topology->nodes.at[node].aggregates)
            NF_PUSH(&lab->arena, nodes, node);
    }
    return nodes;
}

/* Under a controller the circuits change. Otherwise they are a plan's, and the lab has them as
 * links. */
static bool prepare_circuits(struct nf_topology *topology, struct nf_launch *launch,
                             const struct lab_settings *settings, struct nf_error *error)
{
    if (!nf_topo_is_optical(topology))
        return nf_topo_check_paths(topology, error);
    nf_network_assume_rates(topology);
    launch->switched = launch->controlled && !settings->flags.no_plan ? topology : NULL;
    return launch->switched || nf_network_wire(topology, &settings->flags, error);
}

static bool assign_nodes(struct nf_launch *launch, struct nf_lab *lab,
                         const struct nf_topo_job *job, const struct lab_settings *settings,
                         struct nf_error *error)
{
    nf_numbers nodes = launch->switched ? all_aggregators(lab)
                                        : nf_topo_aggregators(lab->topology, job, &lab->arena);
    nf_numbers each = {0};

    for (uint32_t i = 0; i < nodes.count * settings->aggregators; i++)
        NF_PUSH(&lab->arena, each, nodes.at[i / settings->aggregators]);
    lab->xdp = settings->xdp;
    launch->lab = lab;
    launch->workers = job->workers.at;
    launch->per_host = (uint32_t)settings->per_host;
    launch->ranks = job->workers.count * launch->per_host;
    launch->aggregator_nodes = each.at;
    launch->aggregators = each.count;
    launch->job = lab->topology->jobs.count > 1 ? job->name : NULL;
    launch->master = nf_lab_address(lab, job->workers.at[0]);
    launch->master.port = MASTER_PORT;
    launch->agg.daemon.has_http = true;
    return (launch->ranks <= NF_RANKS_MAX && each.count <= NF_AGGREGATORS_MAX) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "a job has up to %d ranks and %d aggregators",
                   NF_RANKS_MAX, NF_AGGREGATORS_MAX);
}

/* It plans inside the sandbox, which only a process without threads can enter. */
static bool run_job(struct nf_topology *topology, struct nf_launch *launch,
                    const struct lab_settings *settings, struct nf_error *error)
{
    uint32_t index = nf_network_job(topology, &settings->flags, error);
    struct nf_lab lab = {0};

    if (index == NF_NONE)
        return false;
    const struct nf_topo_job *job = &topology->jobs.at[index];
    unsetenv("NETFOLD_PLAN");
    if (launch->controlled)
        nf_lab_page_open(&launch->page);
    bool ok = prepare_circuits(topology, launch, settings, error) &&
              nf_lab_lay_out(&lab, topology, launch->switched, error) &&
              assign_nodes(launch, &lab, job, settings, error) &&
              nf_cli_complete_launch(&nf_command_lab, launch, error) && nf_sandbox_enter(error) &&
              (launch->controlled ? configure_controller(topology, launch, settings)
                                  : !needs_plan(topology, job, settings) ||
                                        provide_plan(topology, &lab, index, settings, error)) &&
              nf_lab_build(&lab, error) && nf_launch(launch, error);
    launch->lab = NULL;
    nf_lab_page_close(&launch->page);
    nf_arena_free(&lab.arena);
    return ok;
}

static int run(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 1, .takes_command = true};
    struct nf_launch launch = {.agg = NF_AGG_CONFIG_DEFAULT, .interface = NF_LAB_INTERFACE};
    struct lab_settings settings = {NF_NETWORK_FLAGS_DEFAULT, .aggregators = 1, .per_host = 1};
    struct nf_error error;
    const struct nf_option options[] = {
        {"per-host", 0, "N", "ranks on each worker (1)", .count = &settings.per_host, .low = 1,
         .high = PER_HOST_MAX},
        {"once", 0, NULL, "run the command on the first worker only, and not as a rank: for mpirun",
         .flag = &launch.once},
        {"aggs", 0, "K", "aggregators where the topology has one; if not 1, there is no plan (1)",
         .count = &settings.aggregators, .high = NF_LANES_MAX},
        {"xdp", 0, NULL, "they fold in the kernel; needs real root, and NETFOLD_ENCRYPT=off",
         .flag = &settings.xdp},
        NF_LAUNCH_OPTIONS(launch),
        NF_RUNNING_OPTIONS(settings.flags),
        NF_PLANNER_OPTIONS(settings.flags),
        NF_TOPOLOGY_OPTIONS(settings.flags),
        {0},
    };

    nf_cli_parse(&nf_command_lab, options, argc, argv, &arguments);
    nf_cli_read_serving(&nf_command_lab, launch.engine, &launch.agg.serving);
    settings.flags.no_plan |= settings.aggregators != 1;
    nf_network_check_flags(&nf_command_lab, &settings.flags, false);
    if (settings.xdp && settings.aggregators > 1)
        return nf_cli_misuse(&nf_command_lab, "--xdp takes one aggregator on a node");
    if (launch.controlled && (settings.flags.plan || settings.flags.algorithms[0]))
        return nf_cli_misuse(&nf_command_lab,
                             "--controller makes its own plans, so it takes no --plan or --algo");
    struct nf_topology *topology =
        nf_network_read(&nf_command_lab, arguments.operands[0], &settings.flags);
    launch.command = arguments.command;
    bool ok = run_job(topology, &launch, &settings, &error);
    nf_topology_destroy(topology);
    return ok ? NF_EXIT_OK : nf_cli_fail(error.message);
}

const struct nf_command nf_command_lab = {
    .name = "lab",
    .summary = "the same, on a shaped network of namespaces",
    .usage = "TOPOLOGY [OPTION...] -- COMMAND...",
    .about = "Builds a private, routed network with its aggregators, plans a job on it, and runs "
             "COMMAND\n"
             "as a rank on each worker. It needs no root, and leaves nothing "
             "behind. With\n--controller, it prints an address at which this machine can open the "
             "page.\n\n" NF_TOPOLOGY_HELP
             "\nLinks without a rate are unshaped. For the lab, a generator takes these too:\n"
             "  mtu=9000       (1500)\n"
             "  loss=1%        each way on each link (none)\n"
             "  queue=64KiB    in front of each shaped link (4MiB)\n"
             "  police=50Mbit  each link drops what exceeds this rate (none)\n"
             "  burst=32KiB    that policer's bucket (128KiB)\n"
             "  flow=125Mbit   a cap on each UDP flow (none)\n"
             "  gso=off        links carry and lose single packets, not batches (on)\n"
             "  ipv6=on        IPv6 in place of IPv4 (off)",
    .example = "netfold lab star:hosts=8,rate=500Mbit -- netfold bench allreduce -b 32M -e 32M",
    .run = run,
};
