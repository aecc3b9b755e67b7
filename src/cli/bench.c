#include "base/units.h"
#include "cli/cli.h"
#include "tools/bench/sweep.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define BYTES_MAX (NF_MIB * NF_MIB)

struct report {
    const struct nf_bench *bench;
    bool prints_table;
    json_t *rows;
};

/* Three types have other names in nccl-tests. */
static const char *canonical_type(const char *type)
{
    if (strcasecmp(type, "half") == 0)
        return "float16";
    if (strcasecmp(type, "float") == 0)
        return "float32";
    return strcasecmp(type, "double") == 0 ? "float64" : type;
}

static bool require_real_sum(const struct nf_measure *measure, const char *flag,
                             struct nf_error *error)
{
    return (nf_op_sums(measure->op) && measure->type <= NETFOLD_FLOAT64) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "%s takes sum and avg of integers and reals", flag);
}

static bool read_density(struct nf_measure *measure, const char *text, struct nf_error *error)
{
    if (!nf_parse_fraction("--density", text, &measure->density, error))
        return false;
    if (measure->density == 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "--density is 0");
    return require_real_sum(measure, "--density", error);
}

static bool read_options(struct nf_bench *bench, const char *type_name, const char *op_name,
                         struct nf_error *error)
{
    unsigned type = 0;
    unsigned op = 0;

    if (!nf_parse_choice("--datatype", canonical_type(type_name), nf_type_name, NF_TYPE_COUNT,
                         &type, error) ||
        !nf_parse_choice("--op", op_name, nf_op_name, NF_OP_COUNT, &op, error))
        return false;
    if (!nf_op_applies(op, type))
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s does not apply to %s", nf_op_name(op),
                       nf_type_name(type));
    bench->measure.type = (netfold_type)type;
    bench->measure.op = (netfold_op)op;
    if (bench->data && !require_real_sum(&bench->measure, "--data", error))
        return false;
    return bench->first == NF_SIZE_UNSET || bench->first <= bench->last ||
           nf_fail(error, NETFOLD_ERR_INVALID, "--minbytes is larger than --maxbytes");
}

static void print_input(const struct nf_bench *bench)
{
    const char *compress = nf_compress_name(bench->modes.compress);

    if (bench->data)
        printf("# The values are from %s. Compression is %s\n", bench->data, compress);
    else if (bench->modes.compress == NF_COMPRESS_OFF)
        printf("# The values are made up, and compression is off. --data sums real ones\n");
    else
        printf("# Compression is %s, and these made-up values shrink more than real ones\n",
               compress);
}

static void print_heading(const struct nf_bench *bench)
{
    printf("# netfold %s allreduce on %d ranks: the median of %" PRIu64
           " samples, each from its slowest rank\n",
           netfold_version(), netfold_comm_size(bench->measure.comm), bench->measure.samples);
    print_input(bench);
    puts("#");
    if (bench->measure.density > 0)
        printf("# Sparse: each rank has %g%% of the indices. Bandwidths are of the dense size\n#\n",
               100 * bench->measure.density);
    printf("# %68s %32s\n", "out-of-place", "in-place");
    printf("# %10s %12s %9s %6s %5s", "size", "count", "type", "redop", "root");
    for (int i = 0; i < 2; i++)
        printf(" %10s %7s %7s %6s", "time", "algbw", "busbw", "#wrong");
    printf("\n# %10s %12s %22s", "(B)", "(elements)", "");
    printf(" %10s %7s %7s %6s", "(us)", "(GB/s)", "(GB/s)", "");
    printf(" %10s %7s %7s\n", "(us)", "(GB/s)", "(GB/s)");
}

static void print_measurement(const struct nf_measurement *outcome)
{
    printf(" %10.1f %7.3f %7.3f %6" PRIu64, outcome->seconds * 1e6, outcome->algorithm_bandwidth,
           outcome->bus_bandwidth, outcome->wrong);
}

static void print_row(const struct nf_measure *measure, const struct nf_bench_row *row)
{
    bool dense = measure->density == 0;

    printf("%12" PRIu64 " %12" PRIu64 " %9s %6s %5d", row->bytes, row->count,
           nf_type_name(measure->type), nf_op_name(measure->op), -1);
    print_measurement(&row->out_of_place);
    if (dense)
        print_measurement(&row->in_place);
    puts(dense ? "" : "        N/A");
    fflush(stdout);
}

static json_t *describe_measurement(const struct nf_measurement *outcome)
{
    return json_pack("{sf sf sf sI sf}", "time_us", outcome->seconds * 1e6, "algbw_GBps",
                     outcome->algorithm_bandwidth, "busbw_GBps", outcome->bus_bandwidth, "wrong",
                     (json_int_t)outcome->wrong, "relative_error", outcome->relative_error);
}

static json_t *describe_row(const struct nf_measure *measure, const struct nf_bench_row *row)
{
    json_t *entry =
        json_pack("{sI sI so}", "bytes", (json_int_t)row->bytes, "count", (json_int_t)row->count,
                  "out_of_place", describe_measurement(&row->out_of_place));

    if (measure->density == 0)
        json_object_set_new(entry, "in_place", describe_measurement(&row->in_place));
    else
        json_object_set_new(entry, "result_count", json_integer((json_int_t)row->result_count));
    return entry;
}

static void report_row(void *context, const struct nf_bench_row *row)
{
    const struct report *report = context;

    if (report->prints_table)
        print_row(&report->bench->measure, row);
    json_array_append_new(report->rows, describe_row(&report->bench->measure, row));
}

static void print_json(const struct report *report, const struct nf_bench_totals *totals)
{
    const struct nf_measure *measure = &report->bench->measure;
    json_t *counters = json_object();

#define X(name, help) \
    json_object_set_new(counters, #name, json_integer((json_int_t)totals->counters.name));
    NF_NODE_COUNTERS(X)
    NF_RANK_COUNTERS(X)
#undef X
    nf_cli_print_json(json_pack(
        "{si si ss ss ss sO so sI}", "version", 1, "ranks", netfold_comm_size(measure->comm),
        "datatype", nf_type_name(measure->type), "op", nf_op_name(measure->op), "compress",
        nf_compress_name(report->bench->modes.compress), "results", report->rows, "counters",
        counters, "rank_memory_bytes", (json_int_t)totals->memory));
}

static void print_footer(const struct nf_bench *bench, const struct nf_bench_totals *totals)
{
    const struct nf_counters *counters = &totals->counters;
    double contributed = (double)nf_max(counters->contributed_bytes, 1);

    printf("# Out of bounds values : %" PRIu64 " %s\n", totals->wrong,
           totals->wrong ? "FAILED" : "OK");
    if (bench->measure.reference)
        printf("# Relative error       : %.3g\n", totals->relative_error);
    printf("# Avg bus bandwidth    : %g\n", totals->bus_bandwidth / (double)totals->measurements);
    printf("# Offloaded            : %.1f%%\n",
           100 * (double)counters->offloaded_bytes / contributed);
    printf("# Sent again by ranks  : %.2f%%\n",
           100 * (double)counters->resent_bytes / (contributed + (double)counters->result_bytes));
}

static int run_and_report(struct nf_bench *bench, bool json)
{
    bool is_first = netfold_comm_rank(bench->measure.comm) == 0;
    struct report report = {bench, is_first && !json, json_array()};
    struct nf_bench_totals totals;

    if (report.prints_table)
        print_heading(bench);
    bool ok = nf_bench_run(bench, report_row, &report, &totals);
    if (ok && report.prints_table)
        print_footer(bench, &totals);
    else if (ok && is_first)
        print_json(&report, &totals);
    json_decref(report.rows);
    if (!ok)
        return nf_cli_fail(netfold_last_error());
    return totals.wrong ? nf_cli_fail("some results were wrong") : NF_EXIT_OK;
}

static int run(int argc, char **argv)
{
    struct nf_bench bench = {.measure = {.warm_ups = 1, .samples = 5},
                             .first = NF_SIZE_UNSET,
                             .last = NF_SIZE_UNSET,
                             .factor = 4};
    struct nf_arguments arguments = {.wanted = 1, .choices = (const char *[]){"allreduce", NULL}};
    struct nf_error error;
    const char *type = "float32";
    const char *op = "sum";
    const char *density = NULL;
    bool json = false;
    const struct nf_option options[] = {
        {"minbytes", 'b', "SIZE", "the first size (8)", .size = &bench.first, .high = BYTES_MAX},
        {"maxbytes", 'e', "SIZE", "the last size (32MiB)", .size = &bench.last, .high = BYTES_MAX},
        {"stepfactor", 'f', "N", "from one size to the next (4)", .count = &bench.factor, .low = 2,
         .high = NF_MIB},
        {"iters", 'n', "N", "timed samples (5)", .count = &bench.measure.samples, .low = 1,
         .high = NF_SAMPLES_MAX},
        {"warmup_iters", 'w', "N", "samples before those (1)", .count = &bench.measure.warm_ups,
         .high = NF_SAMPLES_MAX},
        {"agg_iters", 'm', "N", "calls in a sample (enough for 1 MiB, at most 200)",
         .count = &bench.repeats, .low = 1, .high = UINT32_MAX},
        {"datatype", 'd', "TYPE", "one of the library's types, such as int8 (float32)",
         .text = &type},
        {"op", 'o', "OP", "one of its operators, such as max (sum)", .text = &op},
        {"data", 0, "FILE", "sum raw elements or a .npy: a file for each {rank}, or one to split",
         .text = &bench.data},
        {"density", 0, "SHARE", "a sparse allreduce: each rank has this much, such as 1%",
         .text = &density},
        NF_JSON_OPTION(json),
        {0},
    };

    nf_cli_parse(&nf_command_bench, options, argc, argv, &arguments);
    if (strcasecmp(arguments.operands[0], "allreduce") != 0)
        return nf_cli_misuse(&nf_command_bench, "the only collective is 'allreduce'");
    if (bench.data && density)
        return nf_cli_misuse(&nf_command_bench, "--data and --density do not go together");
    if (!read_options(&bench, type, op, &error) ||
        (density && !read_density(&bench.measure, density, &error)))
        return nf_cli_misuse(&nf_command_bench, error.message);
    int status = nf_bench_open(&bench) ? run_and_report(&bench, json) : NF_EXIT_FAILURE;
    return nf_bench_close(&bench) ? nf_cli_fail(bench.tool.error.message) : status;
}

const struct nf_command nf_command_bench = {
    .name = "bench",
    .summary = "time and check allreduce over a range of sizes",
    .usage = "allreduce [OPTION...]",
    .about =
        "Runs as every rank of a job, under netfold run, netfold lab, mpirun or srun. Rank 0\n"
        "prints the table, in the columns of nccl-tests. Without --data the values are made up,\n"
        "and compression is off unless NETFOLD_COMPRESS is set. With it, the default size is\n"
        "all that a rank has.",
    .example = "netfold run -n 4 -- netfold bench allreduce -b 1K -e 64M -f 2",
    .run = run,
};
