/* Builds a topology inside the sandbox, with iproute2 and nftables.
 *
 * Each node is a network namespace of its name, with one address, and routes as the planner
 * expects. A host's links are eth0, eth1, ..., and a switch's are named after their peers. There is
 * no route out. */
#ifndef NF_TOOLS_LAB_NETWORK_H
#define NF_TOOLS_LAB_NETWORK_H

#include "tools/lab/layout.h"

bool nf_lab_build(const struct nf_lab *lab, struct nf_error *error);

/* Updates the links and routes after the topology's circuits have changed. */
bool nf_lab_rewire(struct nf_lab *lab, struct nf_error *error);

/* Moves this process to a node. */
bool nf_lab_enter(const struct nf_lab *lab, uint32_t node, struct nf_error *error);

#endif
