#include "cli/infer.h"

#include "base/log.h"
#include "base/units.h"
#include "base/variables.h"
#include "cli/tensors.h"
#include "inference/evaluate/timing.h"
#include "inference/query/datagram.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define REPEATS_MAX 100000000

struct request {
    const char *path;
    const char *via;
    const char *name;
    struct nf_serving serving;
    struct nf_timed_runs runs;
    nf_time timeout;
    bool json;

    struct nf_arena arena;
    struct nf_runner *runner;
    netfold_model *remote;
    uint32_t files;
    uint32_t inputs;           /* The first so many files. The outputs follow. */
    struct nf_tensor *tensors; /* Of the inputs. */
    json_t *report;
    struct nf_error error;
};

json_t *nf_infer_describe_costs(const struct nf_photonic *photonic,
                                const struct nf_photonic_work *work)
{
    struct nf_joules joules = nf_photonic_joules(photonic, work);
    double samples = (double)nf_max(work->samples, 1);

    return json_pack("{sf sf sf sf sf sf sf}", "macs", (double)work->macs / samples, "seconds",
                     nf_photonic_seconds(photonic, work) / samples, "joules",
                     joules.total / samples, "light_joules", joules.light / samples,
                     "conversion_joules", joules.conversions / samples, "table_joules",
                     joules.tables / samples, "detected_photons_per_mac",
                     work->detected / (double)nf_max(work->macs, 1));
}

static json_t *start_report(enum nf_engine_kind engine)
{
    return json_pack("{si ss sb}", "version", 1, "engine", nf_engine_name(engine), "modelled",
                     engine == NF_ENGINE_PHOTONIC);
}

static bool run_locally(struct request *request)
{
    struct nf_error *error = &request->error;

    if (!nf_time_local_model(&request->runs, request->runner, error))
        return nf_fail(error, error->status, "%s: %s", request->path, error->message);
    struct nf_photonic_work work = nf_runner_counts(request->runner).work;
    request->report = start_report(request->runner->engine);
    if (request->runner->engine == NF_ENGINE_PHOTONIC)
        json_object_set_new(request->report, "modelled_sample",
                            nf_infer_describe_costs(&request->serving.engine.photonic, &work));
    return true;
}

static uint64_t read_counter(const netfold_model *model, const char *name)
{
    uint64_t value = 0;

    netfold_model_counter(model, name, &value);
    return value;
}

static enum nf_engine_kind engine_of(const netfold_model *model)
{
    if (read_counter(model, "modelled") > 0)
        return NF_ENGINE_PHOTONIC;
    return read_counter(model, "onnxruntime") > 0 ? NF_ENGINE_ONNXRUNTIME : NF_ENGINE_DIGITAL;
}

static bool run_remotely(struct request *request)
{
    static const char *const counters[] = {"answers", "passed_on", "resent_datagrams",
                                           "dropped_datagrams"};

    if (!nf_time_served_model(&request->runs, request->remote, &request->error))
        return false;
    request->report = start_report(engine_of(request->remote));
    for (size_t i = 0; i < NF_LENGTH(counters); i++)
        json_object_set_new(request->report, counters[i],
                            json_integer((json_int_t)read_counter(request->remote, counters[i])));
    return true;
}

/* Only a run shows how many outputs there are, since each item of a sequence is one. */
static bool save_outputs(struct request *request, char *const *paths)
{
    const struct nf_values *outputs = &request->runs.outputs;
    struct nf_output *files = NF_NEW(&request->arena, struct nf_output, outputs->count);
    struct nf_error *error = &request->error;
    bool ok =
        request->files == request->inputs + outputs->count ||
        nf_fail(error, NETFOLD_ERR_INVALID,
                "the model needs a file for each of its %u inputs and %zu outputs, and got %u",
                request->inputs, outputs->count, request->files);

    for (size_t i = 0; ok && i < outputs->count; i++)
        ok = nf_output_open(&files[i], paths[i], 0, error) &&
             nf_tensor_save(&outputs->at[i].tensor, &files[i], error) &&
             nf_output_sync(&files[i], error);
    for (size_t i = 0; i < outputs->count; i++) {
        ok = ok && nf_output_commit(&files[i], NF_REPLACING, error);
        nf_output_close(&files[i]);
    }
    return ok;
}

static void print_report(struct request *request)
{
    const json_t *costs = json_object_get(request->report, "modelled_sample");
    uint64_t count = request->runs.count;
    struct nf_run_statistics times = nf_summarise_runs(&request->runs);

    if (request->json) {
        json_object_set_new(request->report, "measured",
                            json_pack("{sI sf sf sf}", "runs", (json_int_t)count, "median_seconds",
                                      times.median_seconds, "p99_seconds", times.p99_seconds,
                                      "runs_per_second", times.runs_per_second));
        nf_cli_print_json(json_incref(request->report));
        return;
    }
    if (json_is_true(json_object_get(request->report, "modelled")))
        nf_log("the output is from the photonic engine, a numerical model of optical hardware");
    if (costs)
        nf_log("modelled, for each sample: %.4g us and %.4g nJ",
               1e6 * json_number_value(json_object_get(costs, "seconds")),
               1e9 * json_number_value(json_object_get(costs, "joules")));
    if (count > 1)
        nf_log("measured: median %s, 99th percentile %s, %.0f runs a second",
               nf_show_time(times.median_seconds).text, nf_show_time(times.p99_seconds).text,
               times.runs_per_second);
}

/* Two files are an input and an output, so the node need not be asked. */
static bool open_remote(struct request *request, netfold_tensor *names)
{
    netfold_status status = netfold_model_open(request->via, request->name,
                                               nf_seconds(request->timeout), &request->remote);

    *names = (netfold_tensor){.shape = {1}};
    if (status == NETFOLD_OK && request->files != 2)
        status = netfold_model_input_names(request->remote, names);
    return status == NETFOLD_OK || nf_fail(&request->error, status, "%s", netfold_last_error());
}

static bool open_local(struct request *request, netfold_tensor *names)
{
    request->runner =
        nf_runner_open(request->path, &request->serving.engine, NULL, &request->error);
    if (request->runner)
        *names = request->runner->input_names;
    return request->runner != NULL;
}

static bool open_model(struct request *request)
{
    netfold_tensor names;

    if (!(request->path ? open_local(request, &names) : open_remote(request, &names)))
        return false;
    if (names.shape[0] >= request->files || names.shape[0] > NF_VALUES_MAX)
        return nf_fail(&request->error, NETFOLD_ERR_INVALID,
                       "the model needs a file for each of its %" PRIu64
                       " inputs and then for each output, and got %u",
                       names.shape[0], request->files);
    request->runs.inputs.count = request->inputs = (uint32_t)names.shape[0];
    return true;
}

static bool infer(struct request *request, char *const *paths)
{
    while (paths[request->files])
        request->files++;
    request->tensors = NF_NEW(&request->arena, struct nf_tensor, request->files);
    request->runs.times = NF_NEW(&request->arena, nf_time, request->runs.count);
    bool ok = open_model(request);
    for (uint32_t i = 0; ok && i < request->inputs; i++) {
        ok = nf_tensor_load(&request->tensors[i], paths[i], &request->error);
        request->runs.inputs.at[i].tensor = nf_tensor_export(&request->tensors[i]);
    }
    ok = ok && (request->path ? run_locally(request) : run_remotely(request)) &&
         save_outputs(request, paths + request->inputs);
    if (ok)
        print_report(request);
    for (uint32_t i = 0; i < request->inputs; i++)
        nf_tensor_free(&request->tensors[i]);
    json_decref(request->report);
    nf_timed_runs_free(&request->runs);
    netfold_model_close(request->remote);
    nf_runner_close(request->runner);
    nf_arena_free(&request->arena);
    return ok;
}

/* Exits on wrong usage. */
static void check_usage(struct request *request, const char *engine)
{
    const char *misuse = NULL;

    if (request->path ? request->name || request->via : !request->name)
        misuse = "give either --model, or --via and --name";
    else if (request->name && engine)
        misuse = "a served model's engine is its aggregator's choice";
    else if (request->name && !nf_model_name_check(request->name, &request->error))
        misuse = request->error.message;
    else if (request->name && !request->via && !nf_variable("NETFOLD_AGG"))
        misuse = "give --via, or set NETFOLD_AGG";
    if (misuse)
        exit(nf_cli_misuse(&nf_command_infer, misuse));
    if (request->via)
        nf_cli_read_endpoint(&nf_command_infer, "--via", request->via, NF_DEFAULT_PORT);
}

static int run(int argc, char **argv)
{
    /* A model may have no input. */
    struct nf_arguments arguments = {.wanted = 1, .takes_more = true};
    struct request request = {.runs.count = 1};
    const char *engine = NULL;
    const struct nf_option options[] = {
        {"model", 0, "FILE", "run this ONNX model here", .text = &request.path},
        NF_ENGINE_OPTION(engine),
        {"name", 0, "NAME", "query the served model of this name", .text = &request.name},
        {"via", 0, "HOST:PORT", "at this node (the first of NETFOLD_AGG)", .text = &request.via},
        {"timeout", 0, "TIME", "give up on a query that gets nowhere for so long (5s)",
         .duration = &request.timeout},
        {"batch", 0, "ROWS", "take so many rows of the input at a time (all)",
         .count = &request.runs.rows, .low = 1, .high = INT32_MAX},
        {"repeat", 0, "N", "run it N times, and time that (1)", .count = &request.runs.count,
         .low = 1, .high = REPEATS_MAX},
        NF_JSON_OPTION(request.json),
        {0},
    };

    nf_cli_parse(&nf_command_infer, options, argc, argv, &arguments);
    nf_cli_read_serving(&nf_command_infer, engine, &request.serving);
    check_usage(&request, engine);
    return infer(&request, arguments.operands) ? NF_EXIT_OK : nf_cli_fail(request.error.message);
}

const struct nf_command nf_command_infer = {
    .name = "infer",
    .summary = "run a model here, or query one in the network",
    .usage = "(--model FILE | --via HOST:PORT --name NAME) [OPTION...] IN.npy OUT.npy",
    .about = "A model with several inputs or outputs takes a file for each, in its own order.\n"
             "'netfold infer sweep' plots the photonic engine's accuracy, and has its own --help.",
    .example = "netfold infer --via tor1:7411 --name fashion images.npy scores.npy",
    .run = run,
    .parts = (const struct nf_command *const[]){&nf_command_infer_sweep, NULL},
};
