/* The options of the commands that run models. */
#ifndef NF_CLI_SERVING_H
#define NF_CLI_SERVING_H

#include "cli/cli.h"
#include "inference/server/config.h"

// clang-format off
#define NF_ENGINE_OPTION(engine)                                                                   \
    {"engine", 0, "NAME", "auto, onnxruntime, digital or photonic, with any :KEY=VALUE (auto)",    \
     .text = &(engine)}
#define NF_SERVING_OPTIONS(serving, engine)                                                        \
    {"model", 0, "NAME=FILE", "answer queries to this ONNX model; may be repeated",                \
     .texts = (serving).models, .high = NF_MODELS_MAX},                                            \
    NF_ENGINE_OPTION(engine)
// clang-format on

/* Sets the engine, which is "auto" if `engine` is NULL, and checks the models' names. Exits on
 * wrong usage. */
void nf_cli_read_serving(const struct nf_command *command, const char *engine,
                         struct nf_serving *serving);

#endif
