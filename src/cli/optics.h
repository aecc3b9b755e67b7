/* The parts of `netfold optics`. */
#ifndef NF_CLI_OPTICS_H
#define NF_CLI_OPTICS_H

#include "cli/cli.h"
#include "planning/optics/driver.h"

extern const struct nf_command nf_command_optics_schedule;
extern const struct nf_command nf_command_optics_check;

struct nf_ocs_flags {
    const char *address;
    struct nf_ocs_config config;
};

// clang-format off
#define NF_OCS_OPTIONS(flags) \
    {"ocs", 0, "HOST:PORT", "the optical circuit switch, which takes SCPI (port 5025)", .text = &(flags).address}, \
    {"ocs-timeout", 0, "TIME", "for each of its answers (5s)", .duration = &(flags).config.timeout}, \
    {"dry-run", 0, NULL, "print its commands, and contact no switch", .flag = &(flags).config.dry_run}
// clang-format on

/* Exits on wrong usage. */
struct nf_ocs_config nf_ocs_configure(const struct nf_command *command,
                                      const struct nf_ocs_flags *flags);

#endif
