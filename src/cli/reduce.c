#include "tools/apps/reduce.h"
#include "base/units.h"
#include "base/variables.h"
#include "cli/tool.h"
#include "reduce/types.h"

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
        *reduction = (struct nf_reduction){
            .op = NETFOLD_FIRST_PLUGIN_OP, .plugin = op, .weight = reduction->weight};
    else
        return false;
    if (reduction->weight && reduction->op != NETFOLD_AVG)
        return nf_fail(error, NETFOLD_ERR_INVALID, "--weight needs --op avg");
    if (type && !nf_parse_choice("--datatype", type, dtype_name, NF_DTYPE_COUNT, &choice, error))
        return false;
    reduction->raw = type ? nf_dtype_at(choice) : NULL;
    return true;
}

static int run(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 2};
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
         "for avg: this rank's number, a list of all ranks', or a file of either",
         .text = &reduction.weight},
        {"datatype", 'd', "TYPE",
         "what a raw file holds, such as float32 (bytes for bitwise operators)", .text = &type},
        {0},
    };

    nf_cli_parse(&nf_command_reduce, options, argc, argv, &arguments);
    if (!settle(&reduction, op, type, &error))
        return nf_cli_misuse(&nf_command_reduce, error.message);
    reduction.input = arguments.operands[0];
    reduction.output = arguments.operands[1];
    return nf_cli_leave(&tool, nf_tool_join(&tool, false) && nf_reduce_files(&tool, &reduction));
}

const struct nf_command nf_command_reduce = {
    .name = "reduce",
    .summary = "fold an array from each rank's file into one",
    .usage = "[OPTION...] IN OUT",
    .about =
        "Runs as every rank. Folds their .npy or raw files element by element, and rank 0 writes\n"
        "OUT, which appears whole or not at all. {rank} in a path stands for the rank.",
    .example =
        "mpirun netfold reduce --op avg --weight 'samples.{rank}' 'model.{rank}.npy' mean.npy",
    .run = run,
};
