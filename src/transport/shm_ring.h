/* A queue of packets in shared memory, from one process to one other. It takes no lock. */
#ifndef NF_TRANSPORT_SHM_RING_H
#define NF_TRANSPORT_SHM_RING_H

#include "transport/receiver.h"

/* One side's view of a ring. The memory starts zeroed, and is aligned to a cache line. */
struct nf_ring {
    struct nf_ring_memory *memory;
    uint32_t capacity; /* In packets. A power of two. */
    uint32_t block;    /* The largest payload, in bytes. */
};

/* The bytes of shared memory: a whole number of cache lines. */
size_t nf_ring_size(uint32_t capacity, uint32_t block);

/* Drops the packet if the ring is full, as a socket would, or if it exceeds the block. */
void nf_ring_put(const struct nf_ring *ring, const struct nf_send *send);

/* Delivers up to `most` packets without copying them. Returns whether more are waiting. */
bool nf_ring_read(const struct nf_ring *ring, uint32_t most, const struct nf_route *from,
                  struct nf_receiver *receiver);

#endif
