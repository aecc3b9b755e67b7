/* Drives a circuit switch. It changes only connections that have the topology's ports at both ends,
 * and never disturbs a circuit that stays. */
#ifndef NF_PLANNING_OPTICS_DRIVER_H
#define NF_PLANNING_OPTICS_DRIVER_H

#include "net/address.h"
#include "planning/optics/scpi.h"

#define NF_OCS_TIMEOUT (5 * NF_SECOND)

struct nf_ocs_config {
    struct nf_endpoint endpoint; /* Its name is empty if there is no switch. */
    nf_time timeout; /* The wait for each answer, on top of the reconfiguration delay. */
    bool dry_run;    /* Print the commands, and contact no switch. */
};

struct nf_ocs_state {
    /* The state was read back from the switch. Otherwise `lit` holds only the circuits that no
     * command touched. */
    bool known;
    nf_circuits lit;
    json_t *leads; /* In a dry run, the pretended state of the switch between calls. */
    /* The node of each port that is connected to a port outside the topology. */
    nf_numbers reserved;
};

/* Sets the circuits to `wanted`, and returns once the new ones are lit. With NULL it only reads
 * them. `state` is filled in even on failure. It blocks for at most a few timeouts. If the circuits
 * need a reserved port, it fails and changes nothing. */
bool nf_ocs_apply(const struct nf_ocs_config *config, const struct nf_topology *topology,
                  const nf_circuits *wanted, struct nf_ocs_state *state, struct nf_arena *arena,
                  struct nf_error *error);

#endif
