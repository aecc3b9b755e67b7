/* Drives a circuit switch. It touches only connections that have the topology's ports at both ends,
 * and no circuit that is to stay. */
#ifndef NF_PLANNING_OPTICS_DRIVER_H
#define NF_PLANNING_OPTICS_DRIVER_H

#include "net/address.h"
#include "planning/optics/scpi.h"

#define NF_OCS_TIMEOUT (5 * NF_SECOND)

struct nf_ocs_config {
    struct nf_endpoint endpoint; /* without a name, there is no switch */
    nf_time timeout;             /* for each answer, beyond the topology's delay */
    bool dry_run;                /* it prints the commands, and contacts nothing */
};

struct nf_ocs_state {
    bool known; /* it was read back. If not, `lit` are those that no command has touched */
    nf_circuits lit;
    nf_numbers leads;    /* in a dry run: what it takes the switch to be like, from call to call */
    nf_numbers reserved; /* the node of each port that is connected to one outside the topology */
};

/* Makes the circuits those `wanted`, or with NULL only looks, and returns once new ones are lit. On
 * failure too, `state` has what there is. It blocks for a few timeouts at most. If the circuits
 * need a reserved port, it fails and changes nothing. */
bool nf_ocs_apply(const struct nf_ocs_config *config, const struct nf_topology *topology,
                  const nf_circuits *wanted, struct nf_ocs_state *state, struct nf_arena *arena,
                  struct nf_error *error);

#endif
