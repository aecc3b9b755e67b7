#include "cli/serving.h"

#include "inference/server/registry.h"

#include <stdlib.h>

void nf_cli_read_serving(const struct nf_command *command, const char *engine,
                         struct nf_serving *serving)
{
    struct nf_error error;

    if (!nf_engine_parse(engine ? engine : "auto", &serving->engine, &error) ||
        !nf_model_registry_check_names(serving, &error))
        exit(nf_cli_misuse(command, error.message));
}
