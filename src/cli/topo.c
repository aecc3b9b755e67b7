#include "base/units.h"
#include "cli/network.h"
#include "planning/topo/formats.h"

#include <inttypes.h>

#define TIERS_SHOWN 8

struct summary {
    uint32_t hosts;
    uint32_t switches;
    uint32_t aggregators;
    uint32_t tiers[TIERS_SHOWN]; /* The last entry also counts all higher tiers. */
    uint32_t optical_ports;
    uint32_t cables;
    uint32_t unrated;
    uint64_t slowest; /* The rate of the slowest cable. */
    uint64_t fastest;
    nf_time shortest; /* The least delay of a link. */
    nf_time longest;
};

static struct summary sum_up(const struct nf_topology *topology)
{
    struct summary summary = {.slowest = UINT64_MAX, .shortest = NF_NEVER};

    for (uint32_t i = 0; i < topology->nodes.count; i++) {
        const struct nf_topo_node *node = &topology->nodes.at[i];

        summary.hosts += !node->is_switch;
        summary.switches += node->is_switch;
        summary.aggregators += node->aggregates;
        summary.optical_ports += node->optical_ports;
        summary.tiers[nf_min(node->tier, TIERS_SHOWN - 1)]++;
    }
    for (uint32_t i = 0; i < topology->links.count; i++) {
        const struct nf_topo_link *link = &topology->links.at[i];

        summary.cables += link->cables;
        summary.unrated += link->rate ? 0 : link->cables;
        summary.slowest =
            nf_min(summary.slowest, link->rate ? link->rate / link->cables : UINT64_MAX);
        summary.fastest = nf_max(summary.fastest, link->rate / link->cables);
        summary.shortest = nf_min(summary.shortest, link->delay);
        summary.longest = nf_max(summary.longest, link->delay);
    }
    return summary;
}

static void print_summary(const struct nf_topology *topology, const struct summary *summary)
{
    printf("format       %s\n", topology->format);
    if (topology->name)
        printf("topology     %s\n", nf_cli_printable(topology->name).message);
    printf("hosts        %u", summary->hosts);
    if (topology->adapters)
        printf(", from %u adapters", topology->adapters);
    printf("\nswitches     %u", summary->switches);
    for (uint32_t tier = 1; summary->tiers[2] && tier < TIERS_SHOWN && summary->tiers[tier]; tier++)
        printf("%s %u on tier %u", tier == 1 ? ":" : ",", summary->tiers[tier], tier);
    printf("\nlinks        %u", summary->cables);
    if (summary->fastest)
        printf(", of %s", nf_show_rate((double)summary->slowest).text);
    if (summary->fastest > summary->slowest)
        printf(" to %s", nf_show_rate((double)summary->fastest).text);
    if (summary->unrated)
        printf("; %u have no rate, which --default-rate gives", summary->unrated);
    if (summary->optical_ports)
        printf("; and %u optical ports", summary->optical_ports);
    if (summary->longest)
        printf("\ndelays       %s", nf_show_time(nf_seconds(summary->shortest)).text);
    if (summary->longest > summary->shortest)
        printf(" to %s", nf_show_time(nf_seconds(summary->longest)).text);
    printf("\naggregators  %u\nrouting      %s\n", summary->aggregators,
           nf_routing_name(topology->routing));
    for (uint32_t i = 0; i < topology->jobs.count; i++) {
        const struct nf_topo_job *job = &topology->jobs.at[i];

        printf("job          %s: %u workers", nf_cli_printable(job->name).message,
               job->workers.count);
        if (job->servers.count)
            printf(", %u servers", job->servers.count);
        putchar('\n');
    }
}

static json_t *describe(const struct nf_topology *topology, const struct summary *summary)
{
    return json_pack("{si ss si si si si si si si sf}", "version", 1, "format", topology->format,
                     "hosts", (int)summary->hosts, "switches", (int)summary->switches, "links",
                     (int)summary->cables, "links_without_rate", (int)summary->unrated, "adapters",
                     (int)topology->adapters, "aggregators", (int)summary->aggregators, "jobs",
                     (int)topology->jobs.count, "longest_delay_seconds",
                     nf_seconds(summary->longest));
}

static int run(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 1};
    struct nf_network_flags flags = NF_NETWORK_FLAGS_DEFAULT;
    bool json = false;
    bool yaml = false;
    const struct nf_option options[] = {
        NF_TOPOLOGY_OPTIONS(flags),
        {"yaml", 0, NULL, "print the topology in netfold's YAML", .flag = &yaml},
        NF_JSON_OPTION(json),
        {0},
    };

    nf_cli_parse(&nf_command_topo, options, argc, argv, &arguments);
    nf_network_check_flags(&nf_command_topo, &flags, false);
    if (json && yaml)
        return nf_cli_misuse(&nf_command_topo, "--json and --yaml do not go together");
    struct nf_topology *topology = nf_network_read(&nf_command_topo, arguments.operands[0], &flags);
    struct summary summary = sum_up(topology);
    if (yaml)
        nf_write_yaml(topology, stdout);
    else if (json)
        nf_cli_print_json(describe(topology, &summary));
    else
        print_summary(topology, &summary);
    nf_topology_destroy(topology);
    return NF_EXIT_OK;
}

const struct nf_command nf_command_topo = {
    .name = "topo",
    .summary = "summarise or convert a topology",
    .usage = "TOPOLOGY [OPTION...]",
    .about = NF_TOPOLOGY_HELP,
    .example = "netfold topo /etc/slurm/topology.conf --default-rate 25G --agg-on leaf --yaml",
    .run = run,
};
