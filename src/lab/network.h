/* Builds a star inside the sandbox, with iproute2 and nftables.
 *
 * The sandbox's own network namespace is "switch", with a bridge and a port named after each host.
 * The hosts are the namespaces h1, h2, ..., each with an eth0. There is no route out. */
#ifndef NF_LAB_NETWORK_H
#define NF_LAB_NETWORK_H

#include "lab/star.h"
#include "net/address.h"

#define NF_LAB_SWITCH 0 /* in place of a host's number */
#define NF_LAB_INTERFACE "eth0"

bool nf_lab_build(const struct nf_star *star, struct nf_error *error);

struct nf_address nf_lab_address(const struct nf_star *star, uint32_t host);

/* Moves this process to a host, counted from 0. */
bool nf_lab_enter(uint32_t host, struct nf_error *error);

#endif
