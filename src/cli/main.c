#include "base/log.h"
#include "cli/cli.h"
#include "proto/wire.h"
#include "reduce/kernels.h"

#include <stdio.h>
#include <string.h>

static const struct nf_command *const commands[] = {
    &nf_command_agg,    &nf_command_controller, &nf_command_status, &nf_command_doctor,
    &nf_command_keygen, &nf_command_run,        &nf_command_lab,    &nf_command_bench,
    &nf_command_topo,   &nf_command_plan,       &nf_command_sim,
};

static void print_help(FILE *to)
{
    fprintf(to, "Usage: netfold COMMAND [OPTION...]\n\n"
                "Allreduce, folded inside the network.\n\nCommands:\n");
    for (size_t i = 0; i < NF_LENGTH(commands); i++)
        fprintf(to, "  %-10s %s\n", commands[i]->name, commands[i]->summary);
    fprintf(to, "\nEach command has --help. --version prints the release.\n\n"
                "Example:\n  netfold run -n 4 -- netfold bench allreduce\n");
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return NF_EXIT_USAGE;
    }
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
        print_help(stdout);
        return NF_EXIT_OK;
    }
    if (!strcmp(argv[1], "--version")) {
        printf("netfold %s (protocol %d, %s kernels)\n", netfold_version(), NF_PROTOCOL_VERSION,
               nf_kernels_fastest()->name);
        return NF_EXIT_OK;
    }
    for (size_t i = 0; i < NF_LENGTH(commands); i++) {
        if (!strcmp(argv[1], commands[i]->name))
            return commands[i]->run(argc - 1, argv + 1);
    }
    nf_log("unknown command '%s'; see 'netfold --help'", argv[1]);
    return NF_EXIT_USAGE;
}

int main(int argc, char **argv)
{
    int status = dispatch(argc, argv);

    if (fflush(stdout) != 0 || ferror(stdout))
        return nf_cli_fail("cannot write the output");
    return status;
}
