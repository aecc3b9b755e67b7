#include "controller/controller.h"
#include "cli/daemon.h"
#include "cli/network.h"
#include "cli/optics.h"

static int run(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 1, .optional = true};
    struct nf_daemon_flags flags = {NF_CONTROLLER_PORT, NF_CONTROLLER_HTTP_PORT, "127.0.0.1"};
    struct nf_network_flags network = NF_NETWORK_FLAGS_DEFAULT;
    struct nf_controller_config config = {0};
    struct nf_ocs_flags ocs = {0};
    struct nf_error error;
    const struct nf_option options[] = {
        {"listen", 0, "ADDR:PORT", "for TCP (port 7410 on every address allowed)",
         .text = &flags.listen},
        {"http", 0, "ADDR:PORT", "the page, /metrics and /healthz, or none (127.0.0.1:9410)",
         .text = &flags.http},
        {"tenants", 0, "FILE", "their quotas and weights, and revoked keys",
         .text = &config.policy},
        NF_OCS_OPTIONS(ocs),
        NF_DAEMON_OPTIONS(flags),
        NF_NETWORK_OPTIONS(network),
        {0},
    };

    nf_cli_parse(&nf_command_controller, options, argc, argv, &arguments);
    nf_network_check_flags(&nf_command_controller, &network, false);
    if (!arguments.operands[0] && (network.topology.placement.where || network.topology.routing ||
                                   network.topology.default_rate || network.topology.name))
        return nf_cli_misuse(&nf_command_controller,
                             "--topology, --agg-on, --routing and --default-rate need a topology");
    nf_daemon_configure(&nf_command_controller, flags, &config.daemon);
    config.ocs = nf_ocs_configure(&nf_command_controller, &ocs);
    config.topology = arguments.operands[0];
    config.options = network.topology;
    config.options.seed = network.planner.seed;
    struct nf_controller *controller = nf_controller_create(&config, &error);
    if (!controller)
        return nf_cli_fail(error.message);
    nf_daemon_announce(&nf_command_controller, &config.daemon);
    nf_controller_run(controller);
    nf_controller_destroy(controller);
    return NF_EXIT_OK;
}

const struct nf_command nf_command_controller = {
    .name = "controller",
    .summary = "share aggregators among jobs",
    .usage = "[TOPOLOGY] [OPTION...]",
    .about = "Admits the jobs that name it in NETFOLD_CONTROLLER, and gives them regions on the\n"
             "aggregators that have registered. With a topology it plans their trees, and plans "
             "again as\n"
             "jobs and load change. SIGHUP reads the topology and the tenants again. Running jobs "
             "outlive it.",
    .example =
        "NETFOLD_KEY_FILE=cluster.key netfold controller cluster.yaml --tenants tenants.conf",
    .run = run,
    .reports_variables = true,
};
