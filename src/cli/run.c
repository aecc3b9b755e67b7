/* The two commands that launch a job: on loopback, and in the lab. */
#include "agg/dataplane.h"
#include "cli/cli.h"
#include "client/settings.h"
#include "lab/launch.h"
#include "lab/network.h"
#include "lab/sandbox.h"

#include <stdlib.h>

#define LAB_MASTER_PORT 29500
#define PER_HOST_MAX 64

static struct nf_option aggregators_option(uint64_t *count)
{
    return (struct nf_option){"aggs",
                              0,
                              "K",
                              "aggregators to start; with 0 the ranks fold (1)",
                              .count = count,
                              .high = NF_AGGREGATORS_MAX};
}

static struct nf_option threads_option(struct nf_launch *launch)
{
    return (struct nf_option){"threads",
                              0,
                              "N",
                              "that fold, in each aggregator (1)",
                              .count = &launch->agg.threads,
                              .low = 1,
                              .high = NF_THREADS_MAX};
}

static struct nf_option plugins_option(struct nf_launch *launch)
{
    return (struct nf_option){"plugins", 0, "DIR",
                              "for the aggregators, and for the ranks without NETFOLD_PLUGINS",
                              .text = &launch->agg.plugins};
}

static int launch_job(struct nf_launch *launch)
{
    struct nf_error error;

    if (launch->agg.plugins && !nf_variable("NETFOLD_PLUGINS"))
        setenv("NETFOLD_PLUGINS", launch->agg.plugins, 1);
    if (nf_settings_read_udp(&launch->agg.udp, &error) && nf_launch(launch, &error))
        return NF_EXIT_OK;
    return nf_cli_fail(error.message);
}

static int run_locally(int argc, char **argv)
{
    struct nf_arguments arguments = {.takes_command = true};
    struct nf_launch launch = {.agg = NF_AGG_CONFIG_DEFAULT, .interface = "lo"};
    uint64_t ranks = 0;
    uint64_t aggregators = 1;
    const struct nf_option options[] = {
        {"ranks", 'n', "N", "ranks to start", .count = &ranks, .low = 1, .high = NF_RANKS_MAX},
        aggregators_option(&aggregators),
        threads_option(&launch),
        plugins_option(&launch),
        {0},
    };

    nf_cli_parse(&nf_command_run, options, argc, argv, &arguments);
    if (ranks == 0)
        return nf_cli_misuse(&nf_command_run, "-n is missing");
    launch.command = arguments.command;
    launch.ranks = launch.per_host = (uint32_t)ranks;
    launch.aggregators = (uint32_t)aggregators;
    nf_ip_from_v4(launch.master.ip, (struct in_addr){htonl(INADDR_LOOPBACK)});
    launch.agg.listen = launch.master;
    return launch_job(&launch);
}

static int run_in_lab(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 1, .takes_command = true};
    struct nf_launch launch = {
        .agg = NF_AGG_CONFIG_DEFAULT, .interface = NF_LAB_INTERFACE, .enter = nf_lab_enter};
    struct nf_star star;
    struct nf_error error;
    uint64_t aggregators = 1;
    uint64_t per_host = 1;
    const struct nf_option options[] = {
        aggregators_option(&aggregators),
        threads_option(&launch),
        plugins_option(&launch),
        {"per-host", 0, "N", "ranks on each host (1)", .count = &per_host, .low = 1,
         .high = PER_HOST_MAX},
        {"once", 0, NULL, "run the command on h1 only, and not as a rank: for mpirun or a shell",
         .flag = &launch.once},
        {0},
    };

    nf_cli_parse(&nf_command_lab, options, argc, argv, &arguments);
    if (!nf_star_parse(arguments.operands[0], &star, &error))
        return nf_cli_misuse(&nf_command_lab, error.message);
    if (!nf_sandbox_enter(&error) || !nf_lab_build(&star, &error))
        return nf_cli_fail(error.message);
    launch.command = arguments.command;
    launch.per_host = (uint32_t)per_host;
    launch.ranks = star.hosts * launch.per_host;
    launch.aggregators = (uint32_t)aggregators;
    launch.master = nf_lab_address(&star, 1);
    launch.master.port = LAB_MASTER_PORT;
    launch.agg.listen = launch.agg.http = nf_lab_address(&star, NF_LAB_SWITCH);
    launch.agg.listen.port = NF_DEFAULT_PORT;
    launch.agg.http.port = NF_HTTP_PORT;
    launch.agg.has_http = true;
    return launch_job(&launch);
}

const struct nf_command nf_command_run = {
    .name = "run",
    .summary = "start local ranks and an aggregator",
    .usage = "-n N [OPTION...] -- COMMAND...",
    .about = "Runs COMMAND as N ranks on loopback, with an aggregator and a key of their own.\n"
             "When one rank fails, the others are ended after a few seconds.",
    .example = "netfold run -n 4 -- netfold bench allreduce",
    .run = run_locally,
};

const struct nf_command nf_command_lab = {
    .name = "lab",
    .summary = "the same, on a shaped network of namespaces",
    .usage = "TOPOLOGY [OPTION...] -- COMMAND...",
    .about = "Builds a private network, and runs COMMAND as a rank on each of its hosts, with an\n"
             "aggregator on the switch. It needs no root, and leaves nothing behind.\n\n"
             "TOPOLOGY is star:hosts=N, with any of these after commas:\n"
             "  rate=500Mbit   each way on each link (unshaped)\n"
             "  mtu=9000       (1500)\n"
             "  loss=1%        each way on each link (none)\n"
             "  queue=64KiB    in front of each shaped link (4MiB)\n"
             "  flow=125Mbit   a cap on each UDP flow (none)\n"
             "  gso=off        links carry and lose single packets, not batches (on)\n"
             "  ipv6=on        IPv6 in place of IPv4 (off)",
    .example = "netfold lab star:hosts=8,rate=500Mbit -- netfold bench allreduce -b 32M -e 32M",
    .run = run_in_lab,
};
