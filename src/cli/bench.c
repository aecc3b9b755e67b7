#include "base/process.h"
#include "base/units.h"
#include "cli/cli.h"
#include "cli/measure.h"
#include "proto/counters.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BYTES_MAX (NF_MIB * NF_MIB)
/* By default a sample has as many calls as move this much, so that timing small ones is exact. */
#define SAMPLE_BYTES NF_MIB
#define REPEATS_MAX 200

struct sweep {
    struct nf_measure measure;
    uint64_t first;
    uint64_t last;
    uint64_t factor;
    uint64_t repeats; /* 0 goes by the size */
    bool json;
    bool prints;
    json_t *rows;
    uint64_t wrong;
    uint64_t measurements;
    double bus_total; /* GB/s, over all measurements */
};

/* Three types have other names in nccl-tests. */
static const char *own_name(const char *type)
{
    if (strcasecmp(type, "half") == 0)
        return "float16";
    if (strcasecmp(type, "float") == 0)
        return "float32";
    return strcasecmp(type, "double") == 0 ? "float64" : type;
}

static bool read_density(struct nf_measure *measure, const char *text, struct nf_error *error)
{
    if (!nf_parse_fraction("--density", text, &measure->density, error))
        return false;
    if (measure->density == 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "--density is 0");
    return (nf_op_sums(measure->op) && measure->type <= NETFOLD_FLOAT64) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "--density takes sum and avg of integers and reals");
}

static bool settle(struct sweep *sweep, const char *type_name, const char *op_name,
                   struct nf_error *error)
{
    struct nf_modes modes = {0};
    unsigned type = 0;
    unsigned op = 0;

    if (!nf_parse_choice("--datatype", own_name(type_name), nf_type_name, NF_TYPE_COUNT, &type,
                         error) ||
        !nf_parse_choice("--op", op_name, nf_op_name, NF_OP_COUNT, &op, error))
        return false;
    if (!nf_op_applies(op, type))
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s does not apply to %s", nf_op_name(op),
                       nf_type_name(type));
    sweep->measure.type = (netfold_type)type;
    sweep->measure.op = (netfold_op)op;
    (void)nf_modes_read(&modes, error); /* joining reports a bad one */
    sweep->measure.coarse = nf_sample_is_coarse(modes, type, op);
    if (sweep->last == UINT64_MAX)
        sweep->last = nf_max(sweep->first, 32 * NF_MIB);
    return sweep->first <= sweep->last ||
           nf_fail(error, NETFOLD_ERR_INVALID, "--minbytes is larger than --maxbytes");
}

static void print_heading(const struct sweep *sweep)
{
    printf("# netfold %s allreduce on %d ranks: the median of %" PRIu64
           " samples, each from its slowest rank\n#\n",
           netfold_version(), netfold_comm_size(sweep->measure.comm), sweep->measure.samples);
    if (sweep->measure.density > 0)
        printf("# Sparse: each rank has %g%% of the indices. Bandwidths are of the dense size\n#\n",
               100 * sweep->measure.density);
    printf("# %68s %32s\n", "out-of-place", "in-place");
    printf("# %10s %12s %9s %6s %5s", "size", "count", "type", "redop", "root");
    for (int i = 0; i < 2; i++)
        printf(" %10s %7s %7s %6s", "time", "algbw", "busbw", "#wrong");
    printf("\n# %10s %12s %22s", "(B)", "(elements)", "");
    printf(" %10s %7s %7s %6s", "(us)", "(GB/s)", "(GB/s)", "");
    printf(" %10s %7s %7s\n", "(us)", "(GB/s)", "(GB/s)");
}

static void report(struct sweep *sweep, json_t *row, bool in_place, struct nf_measurement outcome)
{
    double ranks = netfold_comm_size(sweep->measure.comm);
    double bytes = (double)(sweep->measure.count * nf_type_size(sweep->measure.type));
    double algorithm = bytes / outcome.seconds / 1e9; /* GB/s; both as nccl-tests defines them */
    double bus = algorithm * 2 * (ranks - 1) / ranks;

    sweep->wrong += outcome.wrong;
    sweep->bus_total += bus;
    sweep->measurements++;
    json_object_set_new(row, in_place ? "in_place" : "out_of_place",
                        json_pack("{sf sf sf sI}", "time_us", outcome.seconds * 1e6, "algbw_GBps",
                                  algorithm, "busbw_GBps", bus, "wrong",
                                  (json_int_t)outcome.wrong));
    if (sweep->prints)
        printf(" %10.1f %7.3f %7.3f %6" PRIu64, outcome.seconds * 1e6, algorithm, bus,
               outcome.wrong);
}

static bool run_size(struct sweep *sweep, uint64_t bytes)
{
    struct nf_measure *measure = &sweep->measure;
    struct nf_measurement apart;
    struct nf_measurement in_place;

    measure->count = bytes / nf_type_size(measure->type);
    bytes = measure->count * nf_type_size(measure->type);
    measure->repeats = sweep->repeats ? sweep->repeats
                                      : nf_min(nf_divide_up(SAMPLE_BYTES, bytes + 1), REPEATS_MAX);
    bool dense = measure->density == 0;
    if (!nf_measure(measure, false, &apart) || (dense && !nf_measure(measure, true, &in_place)))
        return false;
    json_t *row =
        json_pack("{sI sI}", "bytes", (json_int_t)bytes, "count", (json_int_t)measure->count);
    if (sweep->prints)
        printf("%12" PRIu64 " %12" PRIu64 " %9s %6s %5d", bytes, measure->count,
               nf_type_name(measure->type), nf_op_name(measure->op), -1);
    report(sweep, row, false, apart);
    if (dense)
        report(sweep, row, true, in_place);
    else
        json_object_set_new(row, "result_count", json_integer((json_int_t)measure->result.count));
    if (sweep->prints)
        puts(dense ? "" : "        N/A");
    json_array_append_new(sweep->rows, row);
    fflush(stdout);
    return true;
}

/* Sums the counters over the ranks, and finds the most memory that a rank used
 * beyond its vectors. */
static bool gather_costs(const struct sweep *sweep, struct nf_counters *totals, uint64_t *memory)
{
    netfold_comm *comm = sweep->measure.comm;
    uint64_t vectors = 2 * sweep->measure.count * nf_type_size(sweep->measure.type);

#define X(name, help) netfold_comm_counter(comm, #name, &totals->name);
    NF_NODE_COUNTERS(X)
    NF_RANK_COUNTERS(X)
#undef X
    *memory = nf_max(nf_process_memory("VmHWM"), vectors) - vectors;
    return !netfold_allreduce(comm, totals, totals, sizeof *totals / sizeof(uint64_t),
                              NETFOLD_UINT64, NETFOLD_SUM) &&
           !netfold_allreduce(comm, memory, memory, 1, NETFOLD_UINT64, NETFOLD_MAX);
}

static void print_json(const struct sweep *sweep, const struct nf_counters *totals, uint64_t memory)
{
    json_t *counters = json_object();

#define X(name, help) json_object_set_new(counters, #name, json_integer((json_int_t)totals->name));
    NF_NODE_COUNTERS(X)
    NF_RANK_COUNTERS(X)
#undef X
    nf_cli_print_json(json_pack(
        "{si si ss ss sO so sI}", "version", 1, "ranks", netfold_comm_size(sweep->measure.comm),
        "datatype", nf_type_name(sweep->measure.type), "op", nf_op_name(sweep->measure.op),
        "results", sweep->rows, "counters", counters, "rank_memory_bytes", (json_int_t)memory));
}

static void print_footer(const struct sweep *sweep, const struct nf_counters *totals)
{
    double contributed = (double)nf_max(totals->contributed_bytes, 1);

    printf("# Out of bounds values : %" PRIu64 " %s\n", sweep->wrong,
           sweep->wrong ? "FAILED" : "OK");
    printf("# Avg bus bandwidth    : %g\n", sweep->bus_total / (double)sweep->measurements);
    printf("# Offloaded            : %.1f%%\n",
           100 * (double)totals->offloaded_bytes / contributed);
    printf("# Sent again by ranks  : %.2f%%\n",
           100 * (double)totals->resent_bytes / (contributed + (double)totals->result_bytes));
}

static int run_sweep(struct sweep *sweep)
{
    bool leader = netfold_comm_rank(sweep->measure.comm) == 0;
    struct nf_counters totals;
    uint64_t memory = 0;

    sweep->prints = leader && !sweep->json;
    if (sweep->prints)
        print_heading(sweep);
    for (uint64_t bytes = sweep->first; bytes <= sweep->last;
         bytes = nf_max(bytes * sweep->factor, nf_type_size(sweep->measure.type))) {
        if (!run_size(sweep, bytes))
            return nf_cli_fail(netfold_last_error());
    }
    if (!gather_costs(sweep, &totals, &memory))
        return nf_cli_fail(netfold_last_error());
    if (sweep->prints)
        print_footer(sweep, &totals);
    else if (leader)
        print_json(sweep, &totals, memory);
    return sweep->wrong ? nf_cli_fail("some results were wrong") : NF_EXIT_OK;
}

static int join_and_run(struct sweep *sweep)
{
    struct nf_measure *measure = &sweep->measure;
    int status = NF_EXIT_FAILURE;

    measure->input = calloc(sweep->last + 1, 1);
    measure->output = calloc(sweep->last + 1, 1);
    if (measure->density > 0)
        measure->indices = calloc(sweep->last / nf_type_size(measure->type) + 1, sizeof(uint64_t));
    sweep->rows = json_array();
    if (!measure->input || !measure->output || (measure->density > 0 && !measure->indices))
        nf_cli_fail("there is no memory for two vectors of --maxbytes");
    else if (netfold_comm_create(&measure->comm) != NETFOLD_OK)
        nf_cli_fail(netfold_last_error());
    else
        status = run_sweep(sweep);
    netfold_comm_destroy(measure->comm);
    json_decref(sweep->rows);
    netfold_sparse_free(&measure->result);
    free(measure->indices);
    free(measure->input);
    free(measure->output);
    return status;
}

static int run(int argc, char **argv)
{
    struct sweep sweep = {
        .measure = {.warm_ups = 1, .samples = 5}, .first = 8, .last = UINT64_MAX, .factor = 4};
    struct nf_arguments arguments = {.wanted = 1};
    struct nf_error error;
    const char *type = "float32";
    const char *op = "sum";
    const char *density = NULL;
    const struct nf_option options[] = {
        {"minbytes", 'b', "SIZE", "the first size (8)", .size = &sweep.first, .high = BYTES_MAX},
        {"maxbytes", 'e', "SIZE", "the last size (32MiB)", .size = &sweep.last, .high = BYTES_MAX},
        {"stepfactor", 'f', "N", "from one size to the next (4)", .count = &sweep.factor, .low = 2,
         .high = NF_MIB},
        {"iters", 'n', "N", "timed samples (5)", .count = &sweep.measure.samples, .low = 1,
         .high = NF_SAMPLES_MAX},
        {"warmup_iters", 'w', "N", "samples before those (1)", .count = &sweep.measure.warm_ups,
         .high = NF_SAMPLES_MAX},
        {"agg_iters", 'm', "N", "calls in a sample (enough for 1 MiB, at most 200)",
         .count = &sweep.repeats, .low = 1, .high = UINT32_MAX},
        {"datatype", 'd', "TYPE", "one of the library's types, such as int8 (float32)",
         .text = &type},
        {"op", 'o', "OP", "one of its operators, such as max (sum)", .text = &op},
        {"density", 0, "SHARE", "a sparse allreduce: each rank has this much, such as 1%",
         .text = &density},
        NF_JSON_OPTION(sweep.json),
        {0},
    };

    nf_cli_parse(&nf_command_bench, options, argc, argv, &arguments);
    if (strcasecmp(arguments.operands[0], "allreduce") != 0)
        return nf_cli_misuse(&nf_command_bench, "the only collective is 'allreduce'");
    if (!settle(&sweep, type, op, &error) ||
        (density && !read_density(&sweep.measure, density, &error)))
        return nf_cli_misuse(&nf_command_bench, error.message);
    return join_and_run(&sweep);
}

const struct nf_command nf_command_bench = {
    .name = "bench",
    .summary = "time and check allreduce over a range of sizes",
    .usage = "allreduce [OPTION...]",
    .about = "Runs as every rank of a job, under netfold run, netfold lab, mpirun or srun. Rank 0\n"
             "prints the table, in the columns of nccl-tests.",
    .example = "netfold run -n 4 -- netfold bench allreduce -b 1K -e 64M -f 2",
    .run = run,
};
