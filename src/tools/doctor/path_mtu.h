/* Runs a job's path MTU discovery, and its tests of batches and ECN, against peers that echo. It
 * blocks. */
#ifndef NF_TOOLS_DOCTOR_PATH_MTU_H
#define NF_TOOLS_DOCTOR_PATH_MTU_H

#include "proto/sealer.h"
#include "transport/transports.h"

/* How the doctor sends hellos. Its peers must know the token and the sealer's key. */
struct nf_prober {
    struct nf_transports *transports;
    struct nf_sealer *sealer;
    uint64_t token;
};

struct nf_path_findings {
    uint32_t block; /* The largest payload up to the ceiling that comes back, or 0 if none does. */
    nf_time rtt;    /* The least that an echo has shown. */
    struct nf_path_test test;
    uint8_t dscp_there; /* With which a hello arrived. */
    uint8_t dscp_back;  /* With which its echo did. */
};

struct nf_probed_path {
    struct nf_route route;
    struct nf_header hello; /* Its lane, flow and child choose the peer's thread and socket. */
    uint32_t ceiling;       /* The largest payload to try. */
    struct nf_path_findings findings;
};

/* Probes side by side those paths that have no block yet, and fills in their findings. */
void nf_probe_paths(const struct nf_prober *prober, struct nf_probed_path *paths, uint32_t count);

struct nf_path_findings nf_probe_path(const struct nf_prober *prober, struct nf_route route,
                                      uint32_t ceiling);

/* Returns the header for the hellos of the path with that index. Their echoes have the index as
 * their signature. */
struct nf_header nf_prober_hello(const struct nf_prober *prober, const struct nf_probed_path *path,
                                 uint32_t index);

/* The size of the IP packet that carries a block in UDP. */
static inline uint32_t nf_packet_for_block(uint32_t block, const struct nf_address *remote)
{
    return block + NF_OVERHEAD + (nf_address_is_v4(remote) ? 28 : 48);
}

#endif
