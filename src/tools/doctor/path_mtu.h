/* Runs a job's path MTU discovery, and its tests of batches and ECN, against an aggregator. It
 * blocks. */
#ifndef NF_TOOLS_DOCTOR_PATH_MTU_H
#define NF_TOOLS_DOCTOR_PATH_MTU_H

#include "proto/sealer.h"
#include "transport/transports.h"

struct nf_path_findings {
    uint32_t block; /* The largest payload up to the ceiling that comes back, or 0 if none does. */
    nf_time rtt;    /* From the first hello to the first echo. */
    struct nf_path_test test;
    uint8_t dscp_there; /* With which a hello arrived. */
    uint8_t dscp_back;  /* With which its echo did. */
};

/* The aggregator must know the token. */
struct nf_path_findings nf_probe_path(struct nf_transports *transports, struct nf_sealer *sealer,
                                      struct nf_route route, uint64_t token, uint32_t ceiling);

#endif
