#include "base/clock.h"
#include "base/units.h"
#include "cli/network.h"
#include "cli/optics.h"
#include "planning/draw/gantt.h"
#include "planning/optics/policies.h"
#include "util/output.h"

#include <stdlib.h>
#include <string.h>

struct schedule_settings {
    struct nf_network_flags network;
    struct nf_workload_options workload;
    const char *placement;
    const char *reconfigure;
    const char *svg;
    const char *output;
    bool json;
};

// clang-format off
#define WORKLOAD_OPTIONS(settings) \
    {"reconfigure", 0, "TIME", "the circuit switch's delay, in place of the topology's", .text = &(settings).reconfigure}, \
    {"placement", 0, "HOW", "of workers that are given by their number: pack or spread (pack)", .text = &(settings).placement}, \
    {"size", 0, "SIZE", "of the model, for jobs that state none", .text = &(settings).workload.size}, \
    {"compute", 0, "TIME", "of an iteration, for jobs that state none", .text = &(settings).workload.compute}, \
    {"svg", 0, "FILE", "draw a Gantt chart there", .text = &(settings).svg}, \
    NF_JSON_OPTION((settings).json), \
    NF_TOPOLOGY_OPTIONS((settings).network)
// clang-format on

struct request {
    struct schedule_settings settings;
    struct nf_topology *topology;
    struct nf_workload workload;
    json_t *results;
    struct nf_error error;
};

static const char *placement_name(unsigned spread)
{
    return spread ? "spread" : "pack";
}

static bool begin(const struct nf_command *command, struct request *request, char *const *operands)
{
    struct schedule_settings *settings = &request->settings;
    struct nf_error *error = &request->error;
    unsigned spread = 0;
    uint64_t value = 0;
    nf_time delay = 0;

    nf_network_check_flags(command, &settings->network, false);
    if ((settings->placement &&
         !nf_parse_choice("--placement", settings->placement, placement_name, 2, &spread, error)) ||
        (settings->reconfigure &&
         !nf_parse_delay("--reconfigure", settings->reconfigure, &delay, error)) ||
        (settings->workload.size &&
         !nf_parse_size("--size", settings->workload.size, 0, UINT64_MAX, &value, error)) ||
        (settings->workload.compute &&
         !nf_parse_moment("--compute", settings->workload.compute, &value, error)))
        exit(nf_cli_misuse(command, error->message));
    settings->workload.spread = spread;
    request->topology = nf_network_load(command, operands[0], &settings->network);
    request->results = json_array();
    if (settings->network.topology.workers)
        settings->workload.hosts = &request->topology->jobs.at[0].workers;
    if (settings->reconfigure)
        request->topology->reconfigure = delay;
    return nf_workload_load(&request->workload, request->topology, operands[1], &settings->workload,
                            error);
}

static int end(struct request *request, bool ok)
{
    json_decref(request->results);
    nf_workload_free(&request->workload);
    nf_topology_destroy(request->topology);
    return ok ? NF_EXIT_OK : nf_cli_fail(request->error.message);
}

/* ---- Reports ---- */

static json_t *describe(const char *policy, const struct nf_score *score)
{
    return json_pack("{ss* sf sf sf sf}", "policy", policy, "mean_completion_seconds",
                     score->mean_completion, "p99_completion_seconds", score->tail_completion,
                     "mean_communication_seconds", score->mean_communication, "makespan_seconds",
                     score->makespan);
}

static json_t *record(struct request *request, const char *policy, const struct nf_score *score)
{
    json_t *result = describe(policy, score);
    json_t *jobs = json_object();

    for (uint32_t i = 0; i < request->workload.jobs.count; i++)
        json_object_set_new(
            jobs, request->workload.jobs.at[i].name,
            json_real(nf_seconds(score->ends[i] - request->workload.jobs.at[i].arrival)));
    json_object_set_new(result, "reconfigurations",
                        json_integer((json_int_t)score->reconfigurations));
    json_object_set_new(result, "completion_seconds", jobs);
    json_array_append_new(request->results, result);
    return result;
}

static void print_row(const char *name, const json_t *result)
{
    static const char *const keys[] = {"mean_completion_seconds", "p99_completion_seconds",
                                       "mean_communication_seconds", "makespan_seconds"};
    const json_t *gap = json_object_get(result, "gap");

    printf("%-14s", name);
    if (json_object_get(result, "error")) {
        printf("  fails: %s\n", json_string_value(json_object_get(result, "error")));
        return;
    }
    for (size_t i = 0; i < NF_LENGTH(keys); i++)
        printf(" %14s", nf_show_time(json_number_value(json_object_get(result, keys[i]))).text);
    if (json_object_get(result, "reconfigurations"))
        printf(" %17lld", json_integer_value(json_object_get(result, "reconfigurations")));
    if (gap)
        printf("   gap %.1f%%, on slots of %s", 100 * json_number_value(gap),
               nf_show_time(json_number_value(json_object_get(result, "slot_seconds"))).text);
    putchar('\n');
}

static void report(struct request *request)
{
    struct nf_workload *workload = &request->workload;
    struct nf_score score = nf_workload_bound(workload, &workload->arena);
    json_t *bound = describe(NULL, &score);
    double delay = nf_seconds(request->topology->reconfigure);

    if (request->settings.json) {
        nf_cli_print_json(json_pack("{si si si sf si si sO so}", "version", 1, "jobs",
                                    (int)workload->jobs.count, "racks", (int)workload->racks.count,
                                    "reconfigure_seconds", delay, "jobs_assumed",
                                    (int)workload->assumed, "jobs_placed", (int)workload->placed,
                                    "results", request->results, "lower_bound", bound));
        return;
    }
    printf("Modelled: %u jobs on %u racks, with circuits that take %s to change.\n",
           workload->jobs.count, workload->racks.count, nf_show_time(delay).text);
    if (workload->assumed > 0)
        printf("Assumed: the size or compute time of %u of the jobs, by their models' names.\n",
               workload->assumed);
    if (workload->placed > 0)
        printf("Assumed: the hosts of %u of the jobs, by --placement %s.\n", workload->placed,
               placement_name(request->settings.workload.spread));
    printf("\n%-14s %14s %14s %14s %14s %17s\n", "", "completion", "99th pct.", "communication",
           "makespan", "reconfigurations");
    for (size_t i = 0; i < json_array_size(request->results); i++)
        print_row(json_string_value(json_object_get(json_array_get(request->results, i), "policy")),
                  json_array_get(request->results, i));
    print_row("lower bound", bound);
    json_decref(bound);
}

static bool save(struct request *request, const struct nf_scheduled *scheduled, const char *policy)
{
    const char *paths[] = {request->settings.output, request->settings.svg};
    bool ok = true;

    for (size_t i = 0; ok && i < NF_LENGTH(paths); i++) {
        struct nf_output output;

        if (!paths[i])
            continue;
        ok = nf_output_open(&output, paths[i], 0, &request->error);
        if (ok && i == 0)
            nf_schedule_write(&scheduled->schedule, &request->workload, policy, output.stream);
        else if (ok)
            nf_gantt_draw(&scheduled->schedule, &request->workload, &scheduled->score,
                          nf_arena_print(&request->workload.arena, "Modelled schedule: %s", policy),
                          output.stream);
        ok = ok && nf_output_commit(&output, NF_REPLACING, &request->error);
        nf_output_close(&output);
    }
    return ok;
}

static bool prints_elsewhere(const struct schedule_settings *settings)
{
    return (settings->output && strcmp(settings->output, "-") == 0) ||
           (settings->svg && strcmp(settings->svg, "-") == 0);
}

/* ---- The commands ---- */

/* If there are several policies, one that fails gets a row that says why. The output files are
 * written for the last. */
static bool try_policy(struct request *request, unsigned policy,
                       const struct nf_scheduling *options, bool is_last)
{
    const char *name = nf_optics_policy_name(policy);
    struct nf_scheduled scheduled;
    nf_time start = nf_now();
    bool ok = nf_optics_schedule(&request->workload, (enum nf_optics_policy)policy, options,
                                 &scheduled, &request->error);

    if (ok) {
        json_t *result = record(request, name, &scheduled.score);

        json_object_set_new(result, "seconds", json_real(nf_seconds(nf_now() - start)));
        if (policy == NF_POLICY_MILP)
            json_object_update_new(result, json_pack("{sf sf}", "gap", scheduled.gap,
                                                     "slot_seconds", nf_seconds(scheduled.slot)));
        ok = !is_last || save(request, &scheduled, name);
    } else {
        json_array_append_new(request->results, json_pack("{ss ss}", "policy", name, "error",
                                                          request->error.message));
        nf_error_set(&request->error, request->error.status, "%s: %s", name,
                     request->error.message);
    }
    nf_arena_free(&scheduled.schedule.arena);
    return ok || !is_last;
}

static int schedule(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 2};
    struct request request = {{NF_NETWORK_FLAGS_DEFAULT}};
    struct nf_scheduling scheduling = {.time_limit = 60 * NF_SECOND};
    const char *list = NULL;
    const char *slot = NULL;
    bool compare = false;
    unsigned policies[2 * NF_POLICY_COUNT];
    unsigned count = 0;
    struct nf_word word;
    const struct nf_option options[] = {
        {"policy", 0, "NAME[,...]",
         "static, no-agg, largest-first, interleaved, milp or best (best)", .text = &list},
        {"compare", 0, NULL, "tabulate all of them but milp", .flag = &compare},
        {"output", 'o', "FILE", "write the schedule there; of several, the last",
         .text = &request.settings.output},
        {"time-limit", 0, "TIME", "for milp's search (1min)", .duration = &scheduling.time_limit},
        {"slot", 0, "TIME", "of milp's grid (a 20th to a 40th of the makespan)", .text = &slot},
        WORKLOAD_OPTIONS(request.settings),
        {0},
    };

    nf_cli_parse(&nf_command_optics_schedule, options, argc, argv, &arguments);
    for (; compare && count < NF_POLICY_MILP; count++)
        policies[count] = count;
    for (list = list || compare ? list : "best";
         count < NF_LENGTH(policies) && nf_cli_next_word(&list, &word); count++) {
        if (!nf_parse_choice("--policy", word.text, nf_optics_policy_name, NF_POLICY_COUNT,
                             &policies[count], &request.error))
            return nf_cli_misuse(&nf_command_optics_schedule, request.error.message);
    }
    if (slot && !nf_parse_delay("--slot", slot, &scheduling.slot, &request.error))
        return nf_cli_misuse(&nf_command_optics_schedule, request.error.message);
    scheduling.seed = request.settings.network.planner.seed;
    bool ok = begin(&nf_command_optics_schedule, &request, arguments.operands);
    for (unsigned i = 0; ok && i < count; i++)
        ok = try_policy(&request, policies[i], &scheduling, i + 1 == count);
    if ((ok || json_array_size(request.results) > 1) && !prints_elsewhere(&request.settings))
        report(&request);
    return end(&request, ok);
}

static int check(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 3};
    struct request request = {{NF_NETWORK_FLAGS_DEFAULT}};
    struct nf_scheduled scheduled = {0};
    struct nf_error *error = &request.error;
    const struct nf_option options[] = {WORKLOAD_OPTIONS(request.settings), {0}};

    nf_cli_parse(&nf_command_optics_check, options, argc, argv, &arguments);
    bool ok =
        begin(&nf_command_optics_check, &request, arguments.operands) &&
        nf_schedule_load(&scheduled.schedule, &request.workload, arguments.operands[2], error) &&
        (nf_schedule_score(&scheduled.schedule, &request.workload, &scheduled.score, error) ||
         nf_fail(error, error->status, "%s: %s", arguments.operands[2], error->message)) &&
        save(&request, &scheduled, "checked");
    if (ok && !prints_elsewhere(&request.settings)) {
        record(&request, "checked", &scheduled.score);
        report(&request);
    }
    nf_arena_free(&scheduled.schedule.arena);
    return end(&request, ok);
}

const struct nf_command nf_command_optics_schedule = {
    .name = "optics schedule",
    .summary = "schedule circuits and trees for jobs that come and go",
    .usage = "TOPOLOGY JOBS [OPTION...]",
    .about =
        "JOBS is YAML, CSV or TSV, with each job's arrival, workers, size, compute and "
        "iterations.\n"
        "It prints the mean and the 99th percentile of their completion times, and their mean\n"
        "communication time. All times are modelled.",
    .example = "netfold optics schedule optical:racks=4,hosts=2,rate=400G jobs.csv --compare --svg "
               "gantt.svg",
    .run = schedule,
};

const struct nf_command nf_command_optics_check = {
    .name = "optics check",
    .summary = "replay and score a schedule",
    .usage = "TOPOLOGY JOBS SCHEDULE [OPTION...]",
    .about = "Fails if the schedule takes more than the ports, lit circuits, links or aggregators "
             "have,\n"
             "or if a job never ends. It may come from any program.",
    .example = "netfold optics check racks.yaml jobs.csv schedule.json",
    .run = check,
};
