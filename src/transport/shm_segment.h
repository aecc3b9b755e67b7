/* The memory that the ranks of one machine share for one plan, as one of those ranks sees it. */
#ifndef NF_TRANSPORT_SHM_SEGMENT_H
#define NF_TRANSPORT_SHM_SEGMENT_H

#include "transport/shm.h"
#include "transport/shm_ring.h"

#include <stdatomic.h>

#define NF_SHM_ADVICE "; NETFOLD_SHM=off does without"

/* A rank that this one may have to wake. */
struct nf_shm_peer {
    /* In shared memory. A sender sets it when it rings the peer's doorbell, and the peer clears it
     * before it reads its rings. So a busy rank is woken only once. A rank that polls keeps it
     * set. */
    atomic_bool *notified;
    struct nf_doorbell_name doorbell;
    bool needs_waking;
};

/* An edge of one lane's tree that ends at this rank. A route's handle is the edge's index. */
struct nf_shm_edge {
    struct nf_ring in;
    struct nf_ring out;
    struct nf_shm_peer peer;
    uint32_t lane;
    uint32_t rank; /* The rank at the other end. */
};

struct nf_shm_segment {
    char *memory;
    size_t size;
    uint16_t epoch;
    struct nf_shm_peer self;
    uint32_t edge_count;
    struct nf_shm_edge *edges;
    /* For the direct path: its cells, and every rank of the job. Both are NULL without it. */
    char *cells;
    struct nf_shm_peer *ranks;
    uint32_t rank_count;
};

/* The bytes that the ranks of `rank`'s machine share. 0 if it is alone there. */
size_t nf_shm_segment_size(const struct nf_plan *plan, uint32_t rank);

/* Maps `fd`, which the caller may then close. Returns NULL on failure. */
struct nf_shm_segment *nf_shm_segment_map(int fd, const struct nf_plan *plan, uint32_t rank,
                                          struct nf_doorbell_names doorbells,
                                          struct nf_error *error);

/* A forked child has no mapping to undo, and may have other memory at that address. NULL is
 * allowed. */
void nf_shm_segment_free(struct nf_shm_segment *segment, bool forked);

static inline struct nf_doorbell_name nf_doorbell_of(struct nf_doorbell_names doorbells,
                                                     uint32_t rank)
{
    const struct nf_doorbell_name *first =
        (const void *)((const char *)doorbells.first + rank * doorbells.stride);

    return nf_doorbell_of_shard(*first, doorbells.shard);
}

#endif
