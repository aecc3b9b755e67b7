/* The direct path: the collectives of a job whose ranks all share one machine's memory.
 *
 * Nothing is lost there, so packets, slots and timers would only cost time. Instead the ranks work
 * in rounds. In each, every rank fills one of its two cells and stamps it, waits for the others'
 * stamps, and takes what it needs from their cells. It stamps round r + 1 only after it has taken
 * round r, so a cell is free again two rounds later. No rank touches another's buffers.
 *
 * An operation's first round also compares the ranks' calls. One that needs the lanes, such as a
 * coded or a sparse one, has only that round here. The bits are those that the lanes would give. */
#ifndef NF_PROTO_DIRECT_H
#define NF_PROTO_DIRECT_H

#include "proto/operation.h"

/* The driver's side of the path. */
struct nf_direct_memory {
    char *cells; /* nf_direct_size() bytes that all ranks share. They start as zeros. */
    /* A round is complete, so ranks that sleep must be stepped. */
    void (*notify)(struct nf_direct_memory *memory);
};

struct nf_direct;

/* Returns the bytes of shared memory that a plan needs for the path, or 0 if it cannot take it. */
size_t nf_direct_size(const struct nf_plan *plan);

/* Returns NULL without memory. The arguments must outlive it. Release it with free(). */
struct nf_direct *nf_direct_create(const struct nf_plan *plan, uint32_t rank,
                                   struct nf_direct_memory *memory, struct nf_counters *counters);

/* Takes the place of nf_operation_prepare(), and returns true, if the path can carry the operation.
 * The lanes then pass over it. */
bool nf_direct_prepare(const struct nf_direct *direct, struct nf_operation *operation);

/* Takes the rank's oldest operation through at most one round. Returns whether it needs no more. */
bool nf_direct_advance(struct nf_direct *direct, struct nf_operation *operation);

/* Whether the round that the rank waits in is complete. It is cheap enough to spin on. */
bool nf_direct_is_ready(struct nf_direct *direct);

/* Returns the ordinal of the last operation that has stamped a cell, or 0. */
uint64_t nf_direct_begun(const struct nf_direct *direct);

/* The format of the operations that the path carries. It gives a lane nothing to send. */
extern const struct nf_payload_format nf_format_direct;

static inline bool nf_operation_is_direct(const struct nf_operation *operation)
{
    return operation->format == &nf_format_direct;
}

#endif
