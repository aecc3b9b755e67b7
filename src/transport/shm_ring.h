/* A queue of packets in shared memory, from one process to one other. It takes no lock. */
#ifndef NF_TRANSPORT_SHM_RING_H
#define NF_TRANSPORT_SHM_RING_H

#include "transport/receiver.h"

/* One side's view of a ring. The memory starts zeroed, and is aligned to a cache line. */
struct nf_ring {
    struct nf_ring_memory *memory;
    uint32_t capacity; /* In packets. A power of two. */
    uint32_t block;    /* The largest payload, in bytes. */
    /* The writer's own. With these it seldom touches the cache lines that the reader uses. */
    uint32_t written;
    uint32_t published; /* How many of those packets the reader can see. */
    uint32_t read;      /* The reader's count, as it was last seen. */
};

/* The bytes of shared memory: a whole number of cache lines. */
size_t nf_ring_size(uint32_t capacity, uint32_t block);

/* Drops the packet if the ring is full, as a socket would, or if it exceeds the block. The reader
 * sees it by the next nf_ring_publish(). */
void nf_ring_put(struct nf_ring *ring, const struct nf_send *send);
void nf_ring_publish(struct nf_ring *ring);

bool nf_ring_is_empty(const struct nf_ring *ring);

/* Delivers up to `most` packets without copying them. Returns whether more are waiting. */
bool nf_ring_read(const struct nf_ring *ring, uint32_t most, const struct nf_route *from,
                  struct nf_receiver *receiver);

#endif
