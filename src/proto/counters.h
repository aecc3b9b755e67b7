/* Every counter of a rank or an aggregator, declared once. */
#ifndef NF_PROTO_COUNTERS_H
#define NF_PROTO_COUNTERS_H

#include <stddef.h>
#include <stdint.h>

/* Aggregators keep these counters, and so do ranks that run inner nodes. */
#define NF_NODE_COUNTERS(X)                                                             \
    X(folded_bytes, "Payload bytes of the contributions that were folded")              \
    X(result_bytes, "Payload bytes of the results sent to children, first time")        \
    X(resent_bytes, "Payload bytes sent again after a loss")                            \
    X(saved_bytes, "Payload bytes that compression, int8 or int4 kept off the network") \
    X(spilled_pairs, "Sparse pairs that found another key in their cell")               \
    X(dense_blocks, "Sparse blocks that were passed on as arrays")                      \
    X(mismatches, "Blocks on which two children disagreed")

#define NF_RANK_COUNTERS(X)                                                       \
    X(operations, "Operations that ran to their end")                             \
    X(contributed_bytes, "Payload bytes that this rank contributed")              \
    X(offloaded_bytes, "Those of them on a tree with an aggregator")              \
    X(received_bytes, "Payload bytes that reached this rank from other nodes")    \
    X(direct_bytes, "Bytes of results that took the direct path within one host") \
    X(malformed_packets, "Packets of this job that were dropped as malformed")    \
    X(damaged_packets, "Packets of this job whose tag or checksum was wrong")     \
    X(probes, "Probes sent")                                                      \
    X(timeouts, "Times that a lane heard nothing for a whole probe timer")        \
    X(backoffs, "Times that the congestion window was cut")                       \
    X(failovers, "Times that lanes lost an aggregator, and went on without it")   \
    X(replans, "Times that the job took a new plan")

struct nf_counters {
#define X(name, help) uint64_t name;
    NF_NODE_COUNTERS(X)
    NF_RANK_COUNTERS(X)
#undef X
};

static inline void nf_counters_add(struct nf_counters *total, const struct nf_counters *counters)
{
#define X(name, help) total->name += counters->name;
    NF_NODE_COUNTERS(X)
    NF_RANK_COUNTERS(X)
#undef X
}

#endif
