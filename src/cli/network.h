/* The options of every command that takes a topology, and of those that plan on it. */
#ifndef NF_CLI_NETWORK_H
#define NF_CLI_NETWORK_H

#include "cli/cli.h"
#include "planning/planner/planner.h"
#include "planning/topo/load.h"

#define NF_ALGORITHMS_MAX 16

struct nf_network_flags {
    struct nf_topo_options topology;
    struct nf_planner_options planner;
    const char *algorithms[NF_ALGORITHMS_MAX + 1];
    const char *plan; /* The path of a plan file. */
    bool no_plan;
    const char *job;
};

#define NF_NETWORK_FLAGS_DEFAULT                                                      \
    {                                                                                 \
        .planner = {.seed = 1, .trees = NF_LANES_MAX, .time_limit = 600 * NF_SECOND } \
    }

// clang-format off
/* These describe the network, and not its jobs. */
#define NF_NETWORK_OPTIONS(flags)                                                                  \
    {"topology", 0, "NAME", "which one, of those in Slurm's topology.yaml (its default)",          \
     .text = &(flags).topology.name},                                                              \
    {"default-rate", 0, "RATE", "for each cable that has none",                                    \
     .rate = &(flags).topology.default_rate},                                                      \
    {"routing", 0, "HOW", "static, ecmp or free (the topology's, or static)",                      \
     .text = &(flags).topology.routing},                                                           \
    {"agg-on", 0, "WHERE", "put aggregators on: leaf, spine, all, none, a tier's number, or nodes",\
     .text = &(flags).topology.placement.where},                                                   \
    {"agg-rate", 0, "RATE", "what each of those can receive (unlimited)",                          \
     .rate = &(flags).topology.placement.rate},                                                    \
    {"agg-memory", 0, "SIZE", "and its memory for slots (unlimited)",                              \
     .size = &(flags).topology.placement.memory, .low = 1, .high = NF_MIB * NF_MIB},               \
    {"seed", 0, "N", "for all that is drawn at random (1)", .count = &(flags).planner.seed,        \
     .high = INT64_MAX / 2}

#define NF_TOPOLOGY_OPTIONS(flags)                                                                 \
    {"workers", 0, "HOSTS", "the hosts to use, as in n[1-8], or largest for the largest island",   \
     .text = &(flags).topology.workers},                                                           \
    NF_NETWORK_OPTIONS(flags)

#define NF_PLANNER_OPTIONS(flags)                                                                  \
    {"algo", 0, "NAME", "best, inart, atp, lbmm, ring or exec:PROGRAM (best)",                     \
     .texts = (flags).algorithms, .high = NF_ALGORITHMS_MAX},                                      \
    {"trees", 0, "N", "the most that best gives a job (64)", .count = &(flags).planner.trees,      \
     .low = 1, .high = NF_LANES_MAX},                                                              \
    {"time-limit", 0, "TIME", "for an exec: program (10min)",                                      \
     .duration = &(flags).planner.time_limit}

#define NF_RUNNING_OPTIONS(flags)                                                                  \
    {"plan", 0, "FILE", "run this plan, in place of making one", .text = &(flags).plan},           \
    {"no-plan", 0, NULL, "give the ranks only NETFOLD_AGG, so that they measure the split",        \
     .flag = &(flags).no_plan},                                                                    \
    {"job", 0, "NAME", "the topology's job to run (the first)", .text = &(flags).job}
// clang-format on

#define NF_TOPOLOGY_HELP                                                                        \
    "TOPOLOGY is a file (netfold's YAML, Slurm's topology.conf or topology.yaml, GraphML, or\n" \
    "ibnetdiscover's output), or a generator: star:hosts=8, "                                   \
    "leafspine:leaves=4,spines=2,hosts=8,\n"                                                    \
    "fattree:k=4, bcube:n=4,k=1, optical:racks=4,ports=2 or random:. A generator also takes\n"  \
    "rate=100G or rate=10G-40G, delay=5ms (one way), uplink_delay=, agg=WHERE, agg_rate=,\n"    \
    "spares=, workers=, servers= and server_rate=."

/* These exit on failure. `several` allows more than one --algo. */
void nf_network_check_flags(const struct nf_command *command, const struct nf_network_flags *flags,
                            bool several);
struct nf_topology *nf_network_read(const struct nf_command *command, const char *source,
                                    const struct nf_network_flags *flags);

/* Links without a rate get 100 Gbit/s. */
void nf_network_assume_rates(struct nf_topology *topology);

/* Reads the topology, and assumes rates for a generated one. A file must state its own. */
struct nf_topology *nf_network_load(const struct nf_command *command, const char *source,
                                    const struct nf_network_flags *flags);

/* If the topology has optical ports, sets its circuits: those of the plan file that the flags name,
 * or else chosen ones. */
bool nf_network_wire(struct nf_topology *topology, const struct nf_network_flags *flags,
                     struct nf_error *error);

/* A planner for the topology, once it has its circuits. */
struct nf_planner *nf_network_planner(struct nf_topology *topology,
                                      const struct nf_network_flags *flags, struct nf_error *error);

/* The job that the flags name, or NF_NONE. */
uint32_t nf_network_job(const struct nf_topology *topology, const struct nf_network_flags *flags,
                        struct nf_error *error);

/* Checks the plan file that the flags name, or else plans. */
struct nf_audit *nf_network_plan(struct nf_topology *topology, const struct nf_network_flags *flags,
                                 struct nf_error *error);

/* Returns a note on how the job's trees must change in order to run, or NULL. */
const char *nf_network_caveat(const struct nf_audited_job *job);

#endif
