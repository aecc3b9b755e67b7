/* Runs the path MTU discovery of session/pmtud.h against an aggregator. It blocks. */
#ifndef NF_TOOLS_DOCTOR_PATH_MTU_H
#define NF_TOOLS_DOCTOR_PATH_MTU_H

#include "proto/sealer.h"
#include "transport/transports.h"

/* Returns the largest payload up to `ceiling` that comes back, or 0 if none does. It sends from the
 * first UDP socket. The aggregator must know the token. */
uint32_t nf_discover_path_mtu(struct nf_transports *transports, struct nf_sealer *sealer,
                              struct nf_address remote, uint64_t token, uint32_t ceiling);

#endif
