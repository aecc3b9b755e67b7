#include "cli/optics.h"

#include "cli/network.h"

#include <stdlib.h>

static const struct nf_command apply_command;

struct nf_ocs_config nf_ocs_configure(const struct nf_command *command,
                                      const struct nf_ocs_flags *flags)
{
    struct nf_ocs_config config = flags->config;

    config.timeout = config.timeout ? config.timeout : NF_OCS_TIMEOUT;
    if (flags->address && !config.dry_run)
        config.endpoint = nf_cli_read_endpoint(command, "--ocs", flags->address, NF_SCPI_PORT);
    return config;
}

static void print_circuits(const struct nf_topology *topology, const nf_circuits *circuits,
                           bool json)
{
    if (json)
        nf_cli_print_json(json_pack("{si so}", "version", 1, "circuits",
                                    nf_circuits_describe(topology, circuits)));
    for (uint32_t i = 0; !json && i < circuits->count; i++)
        printf("%s and %s\n", nf_topo_name(topology, circuits->at[i].ends[0]),
               nf_topo_name(topology, circuits->at[i].ends[1]));
}

static int apply(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 1};
    struct nf_network_flags flags = NF_NETWORK_FLAGS_DEFAULT;
    struct nf_ocs_flags ocs = {0};
    struct nf_ocs_state state = {0};
    struct nf_error error;
    bool json = false;
    const struct nf_option options[] = {
        {"plan", 0, "FILE", "take its circuits, in place of choosing them", .text = &flags.plan},
        NF_OCS_OPTIONS(ocs),
        {"json", 0, NULL, "print what is read back as JSON", .flag = &json},
        NF_TOPOLOGY_OPTIONS(flags),
        {0},
    };

    nf_cli_parse(&apply_command, options, argc, argv, &arguments);
    nf_network_check_flags(&apply_command, &flags, false);
    if (!ocs.address && !ocs.config.dry_run)
        return nf_cli_misuse(&apply_command, "give the switch's address with --ocs, or --dry-run");
    if (json && ocs.config.dry_run)
        return nf_cli_misuse(&apply_command, "--json and --dry-run do not go together");
    struct nf_ocs_config config = nf_ocs_configure(&apply_command, &ocs);
    struct nf_topology *topology = nf_network_load(&apply_command, arguments.operands[0], &flags);
    bool ok =
        (nf_topo_is_optical(topology) ||
         nf_topo_fail(topology, 0, &error, "it has no two nodes with optical ports")) &&
        nf_network_wire(topology, &flags, &error) &&
        nf_ocs_apply(&config, topology, &topology->circuits, &state, &topology->arena, &error);
    if (state.known && !config.dry_run)
        print_circuits(topology, &state.lit, json);
    nf_topology_destroy(topology);
    return ok ? NF_EXIT_OK : nf_cli_fail(error.message);
}

static const struct nf_command apply_command = {
    .name = "optics apply",
    .summary = "set a plan's circuits on the switch",
    .usage = "TOPOLOGY [--plan FILE] (--ocs HOST:PORT | --dry-run)",
    .about = "For jobs that run on NETFOLD_PLAN: it moves none out of the way, as a controller "
             "would. It\n"
             "touches only the topology's ports, and prints the circuits that it reads back.",
    .example = "netfold optics apply racks.yaml --plan plan.json --dry-run",
    .run = apply,
};

const struct nf_command nf_command_optics = {
    .name = "optics",
    .summary = "schedule optical circuits together with aggregation",
    .about = "For racks that an optical circuit switch joins.",
    .example = "netfold optics schedule racks.yaml jobs.csv --compare",
    .parts = (const struct nf_command *const[]){&nf_command_optics_schedule,
                                                &nf_command_optics_check, &apply_command, NULL},
};
