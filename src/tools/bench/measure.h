/* Times and checks one size of allreduce. Every rank calls it, and all get the same figures. */
#ifndef NF_TOOLS_BENCH_MEASURE_H
#define NF_TOOLS_BENCH_MEASURE_H

#include "reduce/sample.h"
#include "tools/bench/reference.h"

#define NF_SAMPLES_MAX 1000

struct nf_measure {
    netfold_comm *comm;
    netfold_type type;
    netfold_op op;
    uint64_t count;
    void *input; /* The input and the output each hold `count` elements. */
    void *output;
    double density;    /* The density of a sparse allreduce, or 0 for a dense one. */
    uint64_t *indices; /* This rank's index for each element of `input`. */
    uint64_t rows;
    netfold_sparse result;
    bool coarse; /* See struct nf_sample. */
    bool compresses;
    enum nf_wire wire;
    /* If it is not NULL, `input` is filled once, and this is its sum. */
    const struct nf_reference *reference;
    uint64_t warm_ups;
    uint64_t samples;
    uint64_t repeats; /* The calls that run back to back in one sample. */
};

struct nf_measurement {
    /* The time of one call: the median of the samples, each from its slowest rank. */
    double seconds;
    double algorithm_bandwidth; /* Both bandwidths are in GB/s, as nccl-tests defines them. */
    double bus_bandwidth;
    uint64_t wrong;        /* Wrong elements, over all ranks. */
    double relative_error; /* See struct nf_deviation. It is 0 without a reference. */
};

/* Returns the packets' type if calls of this size are quantized, or 0. A sparse call always counts
 * as quantized where its wire applies, since the size of its result decides. */
static inline unsigned nf_measure_quantized(const struct nf_measure *measure)
{
    uint64_t reals =
        measure->count * nf_type_size(measure->type) / nf_type_size(nf_type_part(measure->type));

    return nf_quantized_choose(measure->wire, measure->type, measure->op,
                               measure->density > 0 ? UINT64_MAX : reals);
}

/* A sparse allreduce is never in place. On failure, netfold_last_error() says why. */
bool nf_measure(struct nf_measure *measure, bool in_place, struct nf_measurement *outcome);

#endif
