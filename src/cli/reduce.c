#include "tools/apps/reduce.h"
#include "base/units.h"
#include "base/variables.h"
#include "cli/tool.h"
#include "reduce/types.h"

#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define DIGITS "0123456789"

static const char *dtype_name(unsigned index)
{
    return nf_dtype_at(index)->name;
}

static bool settle(struct nf_reduction *reduction, const char *op, const char *type,
                   struct nf_error *error)
{
    unsigned choice = 0;

    if (nf_parse_choice("--op", op, nf_op_name, NETFOLD_MINLOC, &choice, error))
        reduction->op = (netfold_op)choice;
    else if (nf_variable("NETFOLD_PLUGINS"))
        reduction->plugin = op;
    else
        return false;
    if (reduction->plugin)
        reduction->op = NETFOLD_FIRST_PLUGIN_OP;
    if (reduction->plugin && reduction->input_count > 1)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "a plugin's operator takes one input on each rank");
    if ((reduction->weight || reduction->rounds) && reduction->op != NETFOLD_AVG)
        return nf_fail(error, NETFOLD_ERR_INVALID, "--%s needs --op avg",
                       reduction->weight ? "weight" : "round");
    if (type && !nf_parse_choice("--datatype", type, dtype_name, NF_DTYPE_COUNT, &choice, error))
        return false;
    reduction->raw = type ? nf_dtype_at(choice) : NULL;
    return true;
}

static bool differ_only_in_numbers(const char *one, const char *other)
{
    bool differ = strcmp(one, other) != 0;

    while (*one || *other) {
        size_t digits = strspn(one, DIGITS);
        size_t other_digits = strspn(other, DIGITS);

        if (digits > 0 && other_digits > 0) {
            one += digits;
            other += other_digits;
        } else if (*one++ != *other++) {
            return false;
        }
    }
    return differ;
}

/* With OUT forgotten, a pattern such as model.*.npz would make the last input the output. */
static bool take_operands(struct nf_reduction *reduction, char *const *operands,
                          struct nf_error *error)
{
    uint32_t last = 1;

    while (operands[last + 1])
        last++;
    reduction->inputs = operands;
    reduction->input_count = last;
    reduction->output = operands[last];
    if (last > 1 && access(operands[last], F_OK) == 0 &&
        differ_only_in_numbers(operands[last - 1], operands[last]))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "%s looks like one more input. Name the output last, or remove it first",
                       operands[last]);
    return true;
}

/* Every shard of every input stays open, so that none can be replaced while it is read. */
static void allow_many_files(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static int run(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 2, .takes_more = true};
    struct nf_reduction reduction = {0};
    struct nf_tool tool = {0};
    struct nf_error error;
    const char *op = "sum";
    const char *type = NULL;
    const struct nf_option options[] = {
        {"op", 'o', "OP",
         "sum, prod, avg, min, max, band, bor, bxor, land, lor, lxor or a plugin's (sum)",
         .text = &op},
        {"weight", 'w', "WEIGHT",
         "for avg: this rank's numbers, a list of all inputs', or a file of either",
         .text = &reduction.weight},
        {"round", 0, NULL, "for avg: round the means of a checkpoint's integers and 8-bit floats",
         .flag = &reduction.rounds},
        {"datatype", 'd', "TYPE",
         "what a raw file holds, such as float32 (bytes for bitwise operators)", .text = &type},
        {"raw", 0, NULL, "read a file as raw even if it looks like another format",
         .flag = &reduction.always_raw},
        {0},
    };

    nf_cli_parse(&nf_command_reduce, options, argc, argv, &arguments);
    if (!take_operands(&reduction, arguments.operands, &error) ||
        !settle(&reduction, op, type, &error))
        return nf_cli_misuse(&nf_command_reduce, error.message);
    allow_many_files();
    /* One input alone would only be copied, so there the launcher has been forgotten. */
    bool joined = reduction.input_count > 1 ? nf_cli_join(&tool, arguments.operands)
                                            : nf_tool_join(&tool, false);
    return nf_cli_leave(&tool, joined && nf_reduce_files(&tool, &reduction));
}

const struct nf_command nf_command_reduce = {
    .name = "reduce",
    .summary = "fold arrays or checkpoints from several files into one",
    .usage = "[OPTION...] IN... OUT",
    .about =
        "Runs as every rank, or alone with several inputs. Folds safetensors, .npz, .npy or raw\n"
        "files, or models' folders, element by element. Rank 0 writes OUT, which appears whole or\n"
        "not at all. {rank} in a path stands for the rank.",
    .example =
        "mpirun netfold reduce --op avg --weight 'samples.{rank}' 'model.{rank}.npy' mean.npy",
    .run = run,
};
