/* Times and checks allreduce over a range of sizes. Every rank of a job runs the same sweep. */
#ifndef NF_TOOLS_BENCH_SWEEP_H
#define NF_TOOLS_BENCH_SWEEP_H

#include "base/error.h"
#include "proto/counters.h"
#include "tools/bench/measure.h"

#define NF_SIZE_UNSET UINT64_MAX

struct nf_bench {
    /* The caller sets the type, the operator, the density and the numbers of samples. */
    struct nf_measure measure;
    const char *data; /* The path of the ranks' input, as in data_file.h, or NULL to make it up. */
    uint64_t first;   /* The first size, in bytes, or NF_SIZE_UNSET. */
    uint64_t last;    /* No size is larger than this. It may be NF_SIZE_UNSET too. */
    uint64_t factor;  /* The ratio of each size to the one before. */
    uint64_t repeats; /* Calls in one sample, or 0 to choose that by the size. */

    /* nf_bench_open() sets the rest. */
    struct nf_tool tool;
    struct nf_modes modes;
    struct nf_reference reference;
};

/* The measurements of one size. */
struct nf_bench_row {
    uint64_t bytes;
    uint64_t count;
    struct nf_measurement out_of_place;
    struct nf_measurement in_place; /* Only a dense allreduce has this. */
    uint64_t result_count;          /* The number of indices in a sparse result. */
};

struct nf_bench_totals {
    uint64_t wrong; /* Wrong elements, over all sizes and ranks. */
    uint64_t measurements;
    double relative_error;       /* The largest of any measurement. */
    double bus_bandwidth;        /* The sum over all measurements, in GB/s. */
    struct nf_counters counters; /* Each is summed over the ranks. */
    uint64_t memory;             /* The most bytes that any rank used beyond its vectors. */
};

typedef void nf_bench_row_fn(void *context, const struct nf_bench_row *row);

/* Joins the job, and prepares the vectors. Made-up values compress far better than real ones, so
 * with them compression is off, unless NETFOLD_COMPRESS is set. Call nf_bench_close() even if this
 * fails. */
bool nf_bench_open(struct nf_bench *bench);

/* Returns whether this rank should print `tool.error`, which says why nf_bench_open() failed. */
bool nf_bench_close(struct nf_bench *bench);

/* Calls `on_row` as soon as each size is measured. On failure, netfold_last_error() says why. */
bool nf_bench_run(struct nf_bench *bench, nf_bench_row_fn *on_row, void *context,
                  struct nf_bench_totals *totals);

#endif
