/* What the two commands that launch a job share. */
#ifndef NF_CLI_RUN_H
#define NF_CLI_RUN_H

#include "agg/dataplane.h"
#include "cli/serving.h"
#include "tools/lab/launch.h"

// clang-format off
#define NF_LAUNCH_OPTIONS(launch)                                                                  \
    {"threads", 0, "N", "that fold, in each aggregator (1)", .count = &(launch).agg.threads,       \
     .low = 1, .high = NF_THREADS_MAX},                                                            \
    {"plugins", 0, "DIR", "for the aggregators, and for the ranks without NETFOLD_PLUGINS",        \
     .text = &(launch).agg.plugins},                                                               \
    {"controller", 0, NULL, "start a controller too, and set NETFOLD_CONTROLLER, not NETFOLD_AGG", \
     .flag = &(launch).controlled},                                                                \
    NF_SERVING_OPTIONS((launch).agg.serving, (launch).engine)
// clang-format on

/* Adds what the environment says. Exits if the flags do not fit what is to be started. */
bool nf_cli_complete_launch(const struct nf_command *command, struct nf_launch *launch,
                            struct nf_error *error);

#endif
