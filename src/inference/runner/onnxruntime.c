#include "inference/runner/onnxruntime.h"

#include "inference/model/engine.h"
#include "inference/runner/onnxruntime_values.h"
#include "inference/runner/pieces.h"

#include <dlfcn.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

struct nf_onnxruntime {
    struct nf_ort_context context;
    nf_ort environment;
    nf_ort session;
    size_t input_count;
    size_t output_count;
    char *input_names[NF_VALUES_MAX];
    char *output_names[NF_VALUES_MAX];
    struct nf_ort_port ports[NF_VALUES_MAX];
    struct nf_input inputs[NF_VALUES_MAX];
    netfold_tensor joined_names; /* Of the inputs. */
    struct nf_arena stacked;     /* The outputs of a query that ran in pieces. */
};

/* ---- Loading ---- */

static bool bind_entries(struct nf_ort_api *api, const char *path, struct nf_error *error)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, "OrtGetApiBase") : NULL;
    const struct nf_ort_base *(*get_base)(void) = NULL;

    if (!symbol)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot load ONNX Runtime: %s", dlerror());
    memcpy(&get_base, &symbol, sizeof symbol);
    void *const *table = get_base()->table(NF_ORT_VERSION);
    if (!table)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "ONNX Runtime is %s, and netfold needs 1.%d",
                       get_base()->release(), NF_ORT_VERSION);
#define X(index, result, name, ...) memcpy(&api->name, &table[index], sizeof *table);
    NF_ORT_ENTRIES(X)
#undef X
    return true;
}

/* StringNormalizer, which scikit-learn's vectorizers use, asks for a locale by name. The C library
 * needs no file for one that is held already. */
static void hold_locales(void)
{
    static const char *const names[] = {"en_US.UTF-8", "C.UTF-8"};

    for (size_t i = 0; i < NF_LENGTH(names); i++)
        (void)newlocale(LC_ALL_MASK, names[i], (locale_t)0);
}

/* The worker's environment has already switched off the telemetry that starts with CreateEnv. */
struct nf_onnxruntime *nf_onnxruntime_start(const char *library, struct nf_error *error)
{
    struct nf_onnxruntime *model = nf_need(calloc(1, sizeof *model));
    struct nf_ort_context *context = &model->context;

    context->error = error;
    hold_locales();
    if (bind_entries(&context->api, library, error) &&
        NF_ORT_CALL(context, CreateEnv, NF_ORT_LOG_FATAL, "netfold", &model->environment) &&
        NF_ORT_CALL(context, DisableTelemetryEvents, model->environment) &&
        NF_ORT_CALL(context, GetAllocatorWithDefaultOptions, &context->allocator) &&
        NF_ORT_CALL(context, CreateCpuMemoryInfo, 0, 0, &context->memory))
        return model;
    free(model);
    return NULL;
}

static bool read_ports(struct nf_onnxruntime *model)
{
    struct nf_ort_context *context = &model->context;
    nf_ort session = model->session;
    nf_ort type = NULL;
    bool ok = NF_ORT_CALL(context, SessionGetInputCount, session, &model->input_count) &&
              NF_ORT_CALL(context, SessionGetOutputCount, session, &model->output_count) &&
              (nf_max(model->input_count, model->output_count) <= NF_VALUES_MAX ||
               nf_fail(context->error, NETFOLD_ERR_INVALID,
                       "a model has up to %d inputs, and as many outputs", NF_VALUES_MAX));

    for (size_t i = 0; ok && i < model->input_count; i++)
        ok = NF_ORT_CALL(context, SessionGetInputName, session, i, context->allocator,
                         &model->input_names[i]) &&
             NF_ORT_CALL(context, SessionGetInputTypeInfo, session, i, &type) &&
             nf_ort_describe(context, type, &model->ports[i], &model->inputs[i]);
    for (size_t i = 0; ok && i < model->output_count; i++)
        ok = NF_ORT_CALL(context, SessionGetOutputName, session, i, context->allocator,
                         &model->output_names[i]);
    return ok;
}

static void join_names(struct nf_onnxruntime *model)
{
    size_t size = 1;

    for (size_t i = 0; i < model->input_count; i++)
        size += strlen(model->input_names[i]) + 1;
    char *end = nf_need(malloc(size));
    model->joined_names = (netfold_tensor){end, NETFOLD_STRING, 1, {model->input_count}};
    for (size_t i = 0; i < model->input_count; i++)
        end = stpcpy(end, model->input_names[i]) + 1;
}

/* The format is fixed, so that the bytes mean to ONNX Runtime what they meant to netfold. Its
 * threads poll only during a query. */
bool nf_onnxruntime_load(struct nf_onnxruntime *model, const void *bytes, size_t size, int threads,
                         struct nf_error *error)
{
    struct nf_ort_context *context = &model->context;
    nf_ort options = NULL;

    context->error = error;
    if (!NF_ORT_CALL(context, CreateSessionOptions, &options) ||
        !NF_ORT_CALL(context, SetIntraOpNumThreads, options, threads) ||
        !NF_ORT_CALL(context, AddSessionConfigEntry, options, "session.load_model_format",
                     "ONNX") ||
        !NF_ORT_CALL(context, AddSessionConfigEntry, options, "session.force_spinning_stop", "1") ||
        !NF_ORT_CALL(context, CreateSessionFromArray, model->environment, bytes, size, options,
                     &model->session) ||
        !read_ports(model))
        return false;
    join_names(model);
    return true;
}

netfold_tensor nf_onnxruntime_input_names(const struct nf_onnxruntime *model)
{
    return model->joined_names;
}

/* ---- Running ---- */

static bool run_piece(void *argument, const struct nf_values *given, struct nf_values *outputs,
                      struct nf_error *error)
{
    struct nf_onnxruntime *model = argument;
    struct nf_ort_context *context = &model->context;
    const netfold_value *ordered[NF_VALUES_MAX];
    nf_ort inputs[NF_VALUES_MAX];
    nf_ort results[NF_VALUES_MAX] = {0};
    bool ok = nf_values_order(given, &model->joined_names, ordered, error);

    nf_ort_release(context);
    context->error = error;
    for (size_t i = 0; ok && i < model->input_count; i++)
        ok = nf_ort_import(context, model->ports[i], &model->inputs[i], model->input_names[i],
                           ordered[i], &inputs[i]);
    ok = ok && NF_ORT_CALL(context, Run, model->session, NULL, model->input_names, inputs,
                           model->input_count, model->output_names, model->output_count, results);
    outputs->count = 0;
    for (size_t i = 0; i < model->output_count; i++) {
        if (results[i])
            nf_ort_hand_over(context, results[i]);
        ok = ok && nf_ort_export(context, results[i], model->output_names[i], outputs);
    }
    return ok;
}

bool nf_onnxruntime_run(struct nf_onnxruntime *model, const struct nf_values *inputs, uint64_t rows,
                        struct nf_values *outputs, struct nf_error *error)
{
    struct nf_pieces pieces = {run_piece, model,
                               nf_inputs_take_one_row(model->inputs, model->input_count) ? 1 : rows,
                               &model->stacked, &(struct nf_meter){0}};

    return nf_pieces_run(&pieces, inputs, outputs, error);
}

void nf_onnxruntime_release(struct nf_onnxruntime *model)
{
    nf_ort_release(&model->context);
    nf_arena_free(&model->stacked);
}
