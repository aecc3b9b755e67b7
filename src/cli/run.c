#include "cli/run.h"

#include "client/settings.h"

#include <stdlib.h>

bool nf_cli_complete_launch(const struct nf_command *command, struct nf_launch *launch,
                            struct nf_error *error)
{
    if (launch->aggregators == 0 && launch->agg.serving.models[0])
        exit(nf_cli_misuse(command, "--model needs an aggregator"));
    if (launch->agg.plugins && !nf_variable("NETFOLD_PLUGINS"))
        setenv("NETFOLD_PLUGINS", launch->agg.plugins, 1);
    return nf_settings_read_udp(&launch->agg.udp, error);
}

static int run(int argc, char **argv)
{
    struct nf_arguments arguments = {.takes_command = true};
    struct nf_launch launch = {.agg = NF_AGG_CONFIG_DEFAULT, .interface = "lo"};
    struct nf_error error;
    uint64_t ranks = 0;
    uint64_t aggregators = 1;
    const struct nf_option options[] = {
        {"ranks", 'n', "N", "ranks to start", .count = &ranks, .low = 1, .high = NF_RANKS_MAX},
        {"aggs", 0, "K", "aggregators to start; with 0 the ranks fold (1)", .count = &aggregators,
         .high = NF_LANES_MAX},
        NF_LAUNCH_OPTIONS(launch),
        {0},
    };

    nf_cli_parse(&nf_command_run, options, argc, argv, &arguments);
    nf_cli_read_serving(&nf_command_run, launch.engine, &launch.agg.serving);
    if (ranks == 0)
        return nf_cli_misuse(&nf_command_run, "-n is missing");
    launch.command = arguments.command;
    launch.ranks = launch.per_host = (uint32_t)ranks;
    launch.aggregators = (uint32_t)aggregators;
    nf_ip_from_v4(launch.master.ip, (struct in_addr){htonl(INADDR_LOOPBACK)});
    launch.agg.daemon.listen = launch.master;
    bool ok =
        nf_cli_complete_launch(&nf_command_run, &launch, &error) && nf_launch(&launch, &error);
    return ok ? NF_EXIT_OK : nf_cli_fail(error.message);
}

const struct nf_command nf_command_run = {
    .name = "run",
    .summary = "start local ranks and an aggregator",
    .usage = "-n N [OPTION...] -- COMMAND...",
    .about = "Runs COMMAND as N ranks on loopback, with an aggregator and a key of their own.\n"
             "When one rank fails, the others are ended after a few seconds.",
    .example = "netfold run -n 4 -- netfold bench allreduce",
    .run = run,
};
