/* Opens a model on the engine that was asked for, or on the faster of those that take it. */
#include "base/clock.h"
#include "inference/runner/builtin.h"
#include "inference/runner/onnxruntime.h"
#include "inference/runner/worker.h"

#include <string.h>

/* The way to another process and back would take most of what it could save on so quick a model. */
#define QUICK (30 * NF_MICROSECOND)
#define TRIAL_RUNS 9
#define TRIAL_TIME (200 * NF_MILLISECOND) /* No further run starts after this long. */

/* A query that is made up to fit a model. Dynamic lengths are 1. */
struct trial {
    struct nf_query_message message;
    bool guessed; /* A length other than the number of rows is dynamic. */
};

struct choice {
    const char *path;
    const struct nf_engine_settings *settings;
    const struct nf_runner_host *host;
    uint64_t data_max;
    char library[PATH_MAX]; /* ONNX Runtime's. It is empty if that is not to be used. */
    struct trial trial;
    struct nf_error *error;
};

static bool make_input(struct trial *trial, const struct nf_input *input, int value,
                       struct nf_tensor *tensor, struct nf_error *error)
{
    struct nf_dims shape = input->shape;

    trial->guessed |= !input->shaped;
    for (uint32_t axis = 0; axis < shape.axes; axis++) {
        trial->guessed |= (axis > 0 || shape.axes == 1) && shape.lengths[axis] < 0;
        shape.lengths[axis] = shape.lengths[axis] < 0 ? 1 : shape.lengths[axis];
    }
    if (!nf_tensor_make(tensor, input->type, shape, error))
        return false;
    for (int64_t i = 0; i < tensor->count; i++)
        nf_tensor_set(tensor, i, value);
    return true;
}

static bool make_trial(struct choice *choice, const struct nf_model *model, int value)
{
    struct nf_tensor tensors[NF_VALUES_MAX] = {0};
    struct nf_values inputs = {nf_min(model->inputs.count, NF_VALUES_MAX)};
    bool ok = true;

    for (size_t i = 0; ok && i < inputs.count; i++) {
        ok = make_input(&choice->trial, &model->inputs.at[i], value, &tensors[i], choice->error);
        inputs.at[i].tensor = nf_tensor_export(&tensors[i]);
    }
    ok = ok && nf_query_message_pack(&choice->trial.message, inputs.at, inputs.count,
                                     choice->data_max, choice->error);
    for (size_t i = 0; i < inputs.count; i++)
        nf_tensor_free(&tensors[i]);
    return ok;
}

static bool run_trial(struct choice *choice, struct nf_runner *runner)
{
    struct nf_inference inference = {&choice->trial.message};
    bool ok =
        nf_runner_run(runner, &inference, &(struct nf_meter){0}) ||
        nf_fail(choice->error, inference.query.error.status, "%s", inference.query.error.message);

    nf_inference_free(&inference);
    return ok;
}

/* Returns the time of the quickest run, or NF_NEVER if one fails. */
static nf_time time_trial(struct choice *choice, struct nf_runner *runner)
{
    nf_time end = nf_now() + TRIAL_TIME;
    nf_time least = NF_NEVER;

    for (int runs = 0; runs < TRIAL_RUNS && (runs < 2 || nf_now() < end); runs++) {
        nf_time start = nf_now();

        if (!run_trial(choice, runner))
            return NF_NEVER;
        least = nf_min(least, nf_now() - start);
    }
    return least;
}

/* A warm-up run packs the weights, and finds shapes that do not fit before a query does. A failure
 * counts only if no length was guessed. Ones come first, because products skip zeros. */
static bool warm_up(struct choice *choice, struct nf_builtin *builtin)
{
    for (int value = 1; value >= 0; value--) {
        if ((make_trial(choice, &builtin->model, value) && run_trial(choice, &builtin->runner)) ||
            choice->trial.guessed)
            return true;
    }
    return nf_fail(choice->error, choice->error->status, "%s: %s", choice->path,
                   choice->error->message);
}

static struct nf_runner *open_builtin(struct choice *choice)
{
    const struct nf_engine_settings *settings = choice->settings;
    struct nf_builtin *builtin = nf_builtin_open(
        choice->path, settings->kind == NF_ENGINE_PHOTONIC ? &settings->photonic : NULL,
        choice->data_max, choice->error);

    if (!builtin)
        return NULL;
    if ((!choice->host && !choice->library[0]) || warm_up(choice, builtin))
        return &builtin->runner;
    nf_runner_close(&builtin->runner);
    return NULL;
}

static struct nf_runner *open_worker(struct choice *choice)
{
    return nf_model_worker_open(choice->path, choice->library, choice->settings, choice->host,
                                choice->data_max, choice->error);
}

/* Guessed lengths say nothing of real queries, on which ONNX Runtime is mostly the faster. */
static struct nf_runner *open_faster(struct choice *choice)
{
    struct nf_runner *builtin = open_builtin(choice);
    nf_time own = builtin && !choice->trial.guessed ? time_trial(choice, builtin) : NF_NEVER;
    struct nf_runner *worker = own > QUICK ? open_worker(choice) : NULL;
    bool wins = worker && (own == NF_NEVER || time_trial(choice, worker) < own);

    nf_runner_close(wins ? builtin : worker);
    return wins ? worker : builtin;
}

static struct nf_runner *choose(struct choice *choice)
{
    enum nf_engine_kind kind = choice->settings->kind;
    struct nf_error *error = choice->error;

    if (kind == NF_ENGINE_DIGITAL || kind == NF_ENGINE_PHOTONIC)
        return open_builtin(choice);
    if (!nf_onnxruntime_find(choice->library, error))
        return NULL;
    if (choice->library[0])
        return kind == NF_ENGINE_AUTO ? open_faster(choice) : open_worker(choice);
    if (kind == NF_ENGINE_ONNXRUNTIME) {
        nf_error_set(error, NETFOLD_ERR_INVALID, "%s", NF_ONNXRUNTIME_ADVICE);
        return NULL;
    }
    struct nf_runner *builtin = open_builtin(choice);
    if (!builtin && strstr(error->message, "not supported"))
        nf_error_set(error, error->status, "%s. %s", error->message, NF_ONNXRUNTIME_ADVICE);
    return builtin;
}

struct nf_runner *nf_runner_open(const char *path, const struct nf_engine_settings *settings,
                                 const struct nf_runner_host *host, struct nf_error *error)
{
    struct choice choice = {path, settings, host,
                            host ? NF_QUERY_MESSAGE_DATA_MAX : NF_LOCAL_DATA_MAX, .error = error};
    struct nf_runner *runner = choose(&choice);

    nf_query_message_free(&choice.trial.message);
    if (runner && host && runner->engine != NF_ENGINE_ONNXRUNTIME) {
        struct nf_engine *engine = NF_CONTAINER(runner, struct nf_builtin, runner)->engine;

        nf_engine_reset(engine);
        nf_engine_set_yield_hook(engine, host->yield_hook);
    }
    return runner;
}
