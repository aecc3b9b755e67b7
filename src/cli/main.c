#include "cli/cli.h"
#include "inference/runner/worker.h"
#include "proto/wire.h"
#include "reduce/kernels.h"

#include <stdio.h>
#include <string.h>

static const struct nf_command *const commands[] = {
    &nf_command_agg,    &nf_command_controller, &nf_command_status,
    &nf_command_doctor, &nf_command_keygen,     &nf_command_token,
    &nf_command_exec,   &nf_command_run,        &nf_command_lab,
    &nf_command_bench,  &nf_command_topo,       &nf_command_plan,
    &nf_command_sim,    &nf_command_optics,     &nf_command_reduce,
    &nf_command_ec,     &nf_command_sketch,     &nf_command_count,
    &nf_command_infer,  &nf_command_completion, NULL,
};

const struct nf_command nf_command_netfold = {
    .name = "",
    .about = "Allreduce, folded inside the network. --version prints the release.",
    .example = "netfold run -n 4 -- netfold bench allreduce",
    .parts = commands,
};

int main(int argc, char **argv)
{
    int status = NF_EXIT_OK;

    if (argc == 2 && strcmp(argv[1], NF_MODEL_WORKER_ARGUMENT) == 0)
        nf_model_worker_main();
    if (argc > 1 && strcmp(argv[1], "--version") == 0)
        printf("netfold %s (protocol %d, %s kernels)\n", netfold_version(), NF_PROTOCOL_VERSION,
               nf_kernels_fastest()->name);
    else
        status = nf_cli_run(&nf_command_netfold, argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout))
        return nf_cli_fail("cannot write the output");
    return status;
}
