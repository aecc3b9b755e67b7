#include "tools/bench/sweep.h"

#include "base/numbers.h"
#include "base/process.h"

#include <stdlib.h>

/* By default a sample has enough calls to move this much, so that small sizes are timed exactly. */
#define SAMPLE_BYTES NF_MIB
#define REPEATS_MAX 200

bool nf_bench_open(struct nf_bench *bench, struct nf_error *error)
{
    struct nf_measure *measure = &bench->measure;

    measure->input = calloc(bench->last + 1, 1);
    measure->output = calloc(bench->last + 1, 1);
    if (measure->density > 0)
        measure->indices = calloc(bench->last / nf_type_size(measure->type) + 1, sizeof(uint64_t));
    if (!measure->input || !measure->output || (measure->density > 0 && !measure->indices))
        return nf_fail(error, NETFOLD_ERR_SYSTEM,
                       "there is no memory for two vectors of --maxbytes");
    netfold_status status = netfold_comm_create(&measure->comm);
    return status == NETFOLD_OK || nf_fail(error, status, "%s", netfold_last_error());
}

void nf_bench_close(struct nf_bench *bench)
{
    struct nf_measure *measure = &bench->measure;

    netfold_comm_destroy(measure->comm);
    netfold_sparse_free(&measure->result);
    free(measure->indices);
    free(measure->input);
    free(measure->output);
}

static bool measure_and_add(struct nf_measure *measure, bool in_place,
                            struct nf_measurement *outcome, struct nf_bench_totals *totals)
{
    if (!nf_measure(measure, in_place, outcome))
        return false;
    totals->wrong += outcome->wrong;
    totals->bus_bandwidth += outcome->bus_bandwidth;
    totals->measurements++;
    return true;
}

static bool measure_size(struct nf_bench *bench, uint64_t bytes, struct nf_bench_row *row,
                         struct nf_bench_totals *totals)
{
    struct nf_measure *measure = &bench->measure;

    row->count = measure->count = bytes / nf_type_size(measure->type);
    row->bytes = row->count * nf_type_size(measure->type);
    measure->repeats = bench->repeats
                           ? bench->repeats
                           : nf_min(nf_divide_up(SAMPLE_BYTES, row->bytes + 1), REPEATS_MAX);
    if (!measure_and_add(measure, false, &row->out_of_place, totals))
        return false;
    row->result_count = measure->result.count;
    return measure->density > 0 || measure_and_add(measure, true, &row->in_place, totals);
}

static bool gather_costs(const struct nf_measure *measure, struct nf_bench_totals *totals)
{
    netfold_comm *comm = measure->comm;
    struct nf_counters *counters = &totals->counters;
    uint64_t vectors = 2 * measure->count * nf_type_size(measure->type);

#define X(name, help) netfold_comm_counter(comm, #name, &counters->name);
    NF_NODE_COUNTERS(X)
    NF_RANK_COUNTERS(X)
#undef X
    totals->memory = nf_max(nf_process_memory("VmHWM"), vectors) - vectors;
    return !netfold_allreduce(comm, counters, counters, sizeof *counters / sizeof(uint64_t),
                              NETFOLD_UINT64, NETFOLD_SUM) &&
           !netfold_allreduce(comm, &totals->memory, &totals->memory, 1, NETFOLD_UINT64,
                              NETFOLD_MAX);
}

bool nf_bench_run(struct nf_bench *bench, nf_bench_row_fn *on_row, void *context,
                  struct nf_bench_totals *totals)
{
    *totals = (struct nf_bench_totals){0};
    for (uint64_t bytes = bench->first; bytes <= bench->last;
         bytes = nf_max(bytes * bench->factor, nf_type_size(bench->measure.type))) {
        struct nf_bench_row row = {0};

        if (!measure_size(bench, bytes, &row, totals))
            return false;
        on_row(context, &row);
    }
    return gather_costs(&bench->measure, totals);
}
