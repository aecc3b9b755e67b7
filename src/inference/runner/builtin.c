#include "inference/runner/builtin.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(NF_PORTS_MAX <= NF_VALUES_MAX, "an answer holds all of a model's outputs");

#define BUILTIN(pointer) NF_CONTAINER(pointer, struct nf_builtin, runner)

static bool unpack(const struct nf_builtin *builtin, struct nf_inference *inference)
{
    const struct nf_runner *runner = &builtin->runner;
    struct nf_error *error = &inference->query.error;
    uint32_t count = builtin->model.inputs.count;
    const netfold_value *ordered[NF_VALUES_MAX];
    struct nf_values inputs;

    if (!nf_query_message_unpack(inference->message, &inputs, runner->data_max, error) ||
        !nf_values_order(&inputs, &runner->input_names, ordered, error))
        return false;
    inference->tensors = calloc(count + builtin->model.outputs.count, sizeof *inference->tensors);
    if (!inference->tensors)
        return nf_fail_memory(error);
    inference->tensor_count = count + builtin->model.outputs.count;
    inference->query.inputs = inference->tensors;
    inference->query.outputs = inference->tensors + count;
    for (uint32_t i = 0; i < count; i++) {
        if (nf_value_is_map(ordered[i]))
            return nf_fail(error, NETFOLD_ERR_INVALID, "input %u cannot take a map", i + 1);
        inference->tensors[i] = nf_tensor_import(&ordered[i]->tensor);
    }
    return true;
}

static void pack(const struct nf_builtin *builtin, struct nf_inference *inference)
{
    const struct nf_model *model = &builtin->model;
    netfold_value outputs[NF_VALUES_MAX];

    for (uint32_t i = 0; i < model->outputs.count; i++)
        outputs[i] = (netfold_value){model->values.at[model->outputs.at[i]].name,
                                     nf_tensor_export(&inference->query.outputs[i])};
    if (inference->query.error.status == NETFOLD_OK &&
        nf_query_message_pack(&inference->answer, outputs, model->outputs.count,
                              builtin->runner.data_max, &inference->query.error))
        inference->answer.head->engine = (uint8_t)builtin->runner.engine;
}

static bool submit(struct nf_runner *runner, struct nf_inference *inference)
{
    return unpack(BUILTIN(runner), inference) &&
           nf_engine_submit(BUILTIN(runner)->engine, &inference->query);
}

static struct nf_inference *step(struct nf_runner *runner)
{
    struct nf_query *ended = nf_engine_step(BUILTIN(runner)->engine);

    if (!ended)
        return NULL;
    struct nf_inference *inference = NF_CONTAINER(ended, struct nf_inference, query);
    pack(BUILTIN(runner), inference);
    return inference;
}

static enum nf_runner_state state(const struct nf_runner *runner)
{
    if (nf_engine_is_idle(BUILTIN(runner)->engine))
        return NF_RUNNER_IDLE;
    return nf_engine_has_ended(BUILTIN(runner)->engine) ? NF_RUNNER_ENDED : NF_RUNNER_READY;
}

static void run(struct nf_runner *runner, struct nf_inference *inference, struct nf_meter *meter)
{
    struct nf_builtin *builtin = BUILTIN(runner);

    nf_engine_reset(builtin->engine);
    if (unpack(builtin, inference) && nf_engine_run(builtin->engine, &inference->query, meter))
        pack(builtin, inference);
}

static struct nf_engine_counts counts(const struct nf_runner *runner)
{
    return nf_engine_counts(BUILTIN(runner)->engine);
}

static void close_builtin(struct nf_runner *runner)
{
    struct nf_builtin *builtin = BUILTIN(runner);

    nf_engine_destroy(builtin->engine);
    nf_model_free(&builtin->model);
    free(builtin);
}

static netfold_tensor join_input_names(struct nf_model *model)
{
    size_t size = 0;

    for (uint32_t i = 0; i < model->inputs.count; i++)
        size += strlen(model->values.at[model->inputs.at[i].value].name) + 1;
    char *end = NF_NEW(&model->arena, char, size);
    netfold_tensor names = {end, NETFOLD_STRING, 1, {model->inputs.count}};
    for (uint32_t i = 0; i < model->inputs.count; i++)
        end = stpcpy(end, model->values.at[model->inputs.at[i].value].name) + 1;
    return names;
}

struct nf_builtin *nf_builtin_open(const char *path, const struct nf_photonic *photonic,
                                   uint64_t data_max, struct nf_error *error)
{
    static const struct nf_runner_operations operations = {submit, step,   state,        NULL,
                                                           run,    counts, close_builtin};
    struct nf_builtin *builtin = calloc(1, sizeof *builtin);

    if (!builtin) {
        (void)nf_fail_memory(error);
        return NULL;
    }
    if (!nf_model_load(&builtin->model, path, error) ||
        !((builtin->engine = nf_engine_create(&builtin->model, photonic)) ||
          nf_fail_memory(error))) {
        close_builtin(&builtin->runner);
        return NULL;
    }
    builtin->runner =
        (struct nf_runner){&operations, photonic ? NF_ENGINE_PHOTONIC : NF_ENGINE_DIGITAL, data_max,
                           join_input_names(&builtin->model)};
    memcpy(builtin->runner.digest, builtin->model.digest, NF_MODEL_DIGEST_SIZE);
    return builtin;
}
