#include "tools/bench/sweep.h"

#include "base/numbers.h"
#include "base/process.h"
#include "base/variables.h"
#include "tools/bench/data_file.h"

#include <math.h>
#include <stdlib.h>

/* By default a sample has enough calls to move this much, so that small sizes are timed exactly. */
#define SAMPLE_BYTES NF_MIB
#define REPEATS_MAX 200

#define FIRST_DEFAULT 8
#define LAST_DEFAULT (32 * NF_MIB)

static bool join(struct nf_bench *bench)
{
    struct nf_measure *measure = &bench->measure;
    netfold_options options = NETFOLD_OPTIONS_INIT;
    struct nf_error ignored; /* Joining reports a bad mode to every rank. */

    if (!bench->data && !nf_variable("NETFOLD_COMPRESS"))
        options.compress = nf_compress_name(NF_COMPRESS_OFF);
    (void)nf_modes_choose(&bench->modes, &options, &ignored);
    if (!nf_tool_join_from(&bench->tool, &options))
        return false;
    measure->comm = bench->tool.comm;
    measure->coarse = nf_sample_is_coarse(bench->modes, measure->type, measure->op);
    measure->compresses = bench->modes.compress != NF_COMPRESS_OFF;
    measure->wire = bench->modes.wire;
    return true;
}

static bool allocate(struct nf_bench *bench)
{
    struct nf_measure *measure = &bench->measure;

    measure->count = bench->last / nf_type_size(measure->type);
    measure->input = calloc(bench->last + 1, 1);
    measure->output = calloc(bench->last + 1, 1);
    if (measure->density > 0)
        measure->indices = calloc(measure->count + 1, sizeof(uint64_t));
    return (measure->input && measure->output && (measure->density == 0 || measure->indices)) ||
           nf_tool_fail(&bench->tool, "there is no memory for two vectors of --maxbytes");
}

static bool make_reference(struct nf_bench *bench)
{
    struct nf_measure *measure = &bench->measure;

    bench->reference = (struct nf_reference){
        .type = measure->type,
        .op = measure->op,
        .wire = bench->modes.wire,
        .count = measure->count,
    };
    measure->reference = &bench->reference;
    return nf_reference_make(&bench->reference, &bench->tool, measure->input);
}

/* Without sizes, the one size is all that a rank has. */
static bool fit_sizes(struct nf_bench *bench, const struct nf_data_file *data)
{
    if (bench->last == NF_SIZE_UNSET)
        bench->last = data->count * nf_type_size(bench->measure.type);
    if (bench->first == NF_SIZE_UNSET)
        bench->first = bench->last;
    return nf_data_file_holds(data, &bench->tool, nf_max(bench->first, bench->last));
}

static bool prepare_real_input(struct nf_bench *bench)
{
    struct nf_measure *measure = &bench->measure;
    struct nf_data_file data = {0};
    bool ok = nf_data_file_open(&data, &bench->tool, bench->data, measure->type) &&
              fit_sizes(bench, &data) && allocate(bench) &&
              nf_data_file_read(&data, &bench->tool, measure->input, measure->count);

    nf_data_file_close(&data);
    return ok && make_reference(bench);
}

static bool prepare_made_up_input(struct nf_bench *bench)
{
    const struct nf_measure *measure = &bench->measure;

    if (measure->density > 0 && measure->op == NETFOLD_AVG && nf_measure_quantized(measure))
        return nf_tool_fail_together(&bench->tool,
                                     "--density cannot check avg on the %s wire. Use sum",
                                     nf_wire_name(measure->wire));
    if (bench->first == NF_SIZE_UNSET)
        bench->first = nf_min(FIRST_DEFAULT, bench->last);
    if (bench->last == NF_SIZE_UNSET)
        bench->last = nf_max(bench->first, LAST_DEFAULT);
    return allocate(bench);
}

bool nf_bench_open(struct nf_bench *bench)
{
    return join(bench) && (bench->data ? prepare_real_input(bench) : prepare_made_up_input(bench));
}

bool nf_bench_close(struct nf_bench *bench)
{
    struct nf_measure *measure = &bench->measure;
    bool prints_error = nf_tool_leave(&bench->tool);

    nf_reference_free(&bench->reference);
    netfold_sparse_free(&measure->result);
    free(measure->indices);
    free(measure->input);
    free(measure->output);
    return prints_error;
}

static bool measure_and_add(struct nf_measure *measure, bool in_place,
                            struct nf_measurement *outcome, struct nf_bench_totals *totals)
{
    if (!nf_measure(measure, in_place, outcome))
        return false;
    totals->wrong += outcome->wrong;
    totals->bus_bandwidth += outcome->bus_bandwidth;
    totals->relative_error = fmax(totals->relative_error, outcome->relative_error);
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
