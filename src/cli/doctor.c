#include "tools/doctor/doctor.h"
#include "cli/cli.h"
#include "session/json.h"
#include "tools/doctor/job_report.h"

#include <stdio.h>

#define DURATION_DEFAULT (250 * NF_MILLISECOND)
#define DURATION_MAX (60 * NF_SECOND)

static const char *const severity_names[] = {"ok", "warning", "problem"};

static void print_finding(const struct nf_finding *finding)
{
    printf("%-8s %-9s %s\n", severity_names[finding->severity], finding->check,
           nf_cli_printable(finding->text).message);
    if (finding->advice)
        printf("%18s -> %s\n", "", nf_cli_printable(finding->advice).message);
}

/* A figure that was not measured is 0, and in JSON null. */
static json_t *figure(double value)
{
    return value > 0 ? json_real(value) : json_null();
}

/* A rank is its number, and an aggregator its name. */
static json_t *describe_participant(const struct nf_path_survey *survey, uint32_t participant)
{
    return participant < survey->ranks
               ? json_integer(participant)
               : nf_json_text(survey->aggregators[participant - survey->ranks].name);
}

static json_t *describe_paths(const struct nf_path_survey *survey)
{
    json_t *paths = json_array();

    for (uint32_t i = 0; i < survey->paths.count; i++) {
        const struct nf_surveyed_path *path = &survey->paths.at[i];

        json_array_append_new(
            paths, json_pack("{si so sb ss so so so sf sf}", "from", path->from, "to",
                             describe_participant(survey, path->to), "ring",
                             path->way == NF_WAY_RING, "transport", path->over_tcp ? "tcp" : "udp",
                             "rate_bps", figure(path->is_dead ? 0 : path->rate), "rtt_seconds",
                             figure(nf_seconds(path->rtt)), "mtu",
                             path->mtu > 0 ? json_integer(path->mtu) : json_null(), "loss",
                             path->loss, "share", path->share));
    }
    return paths;
}

static json_t *describe_hosts(const struct nf_job_report *job)
{
    json_t *hosts = json_array();

    for (uint32_t i = 0; i < job->survey.hosts; i++) {
        const struct nf_host_link *link = &job->analysis.links[i];

        json_array_append_new(hosts, json_pack("{si so so sb}", "rank", link->rank, "name",
                                               nf_json_text(job->hosts[link->rank]), "rate_bps",
                                               figure(link->rate), "slow", link->is_slow));
    }
    return hosts;
}

static json_t *describe_job(const struct nf_job_report *job)
{
    static const char *const bottlenecks[] = {[NF_BOTTLENECK_HOST] = "host",
                                              [NF_BOTTLENECK_HOSTS] = "hosts",
                                              [NF_BOTTLENECK_SHARED] = "shared"};
    const struct nf_path_survey *survey = &job->survey;

    return json_pack("{si so so so ss? so so}", "ranks", survey->ranks, "predicted_bps",
                     figure(survey->rate), "ring_bps", figure(survey->ring_rate), "gain",
                     figure(survey->ring_rate > 0 ? survey->rate / survey->ring_rate : 0),
                     "bottleneck", bottlenecks[job->analysis.bottleneck], "hosts",
                     describe_hosts(job), "paths", describe_paths(survey));
}

static void print_json(const struct nf_doctor_result *result, bool healthy)
{
    const nf_findings *findings = &result->findings;
    json_t *checks = json_array();

    for (uint32_t i = 0; i < findings->count; i++) {
        const struct nf_finding *finding = &findings->at[i];

        json_array_append_new(checks,
                              json_pack("{ss ss so so*}", "check", finding->check, "result",
                                        severity_names[finding->severity], "finding",
                                        nf_json_text(finding->text), "advice",
                                        finding->advice ? nf_json_text(finding->advice) : NULL));
    }
    nf_cli_print_json(json_pack("{si sb so so*}", "version", 1, "ok", healthy, "checks", checks,
                                "job", result->job ? describe_job(result->job) : NULL));
}

static int report(const struct nf_doctor_result *result, bool json)
{
    bool healthy = true;

    /* Rank 0 may be the one that is missing, so each rank says why its job failed. */
    if (result->is_silent)
        return result->failure.status == NETFOLD_OK ? NF_EXIT_OK
                                                    : nf_cli_fail(result->failure.message);
    for (uint32_t i = 0; i < result->findings.count; i++) {
        healthy &= result->findings.at[i].severity != NF_SEVERITY_PROBLEM;
        if (!json)
            print_finding(&result->findings.at[i]);
    }
    if (json)
        print_json(result, healthy);
    return healthy ? NF_EXIT_OK : NF_EXIT_FAILURE;
}

static int run(int argc, char **argv)
{
    bool json = false;
    struct nf_doctor_options wanted = {.duration = DURATION_DEFAULT};
    struct nf_arena arena = {0};
    const struct nf_option options[] = {
        {"local", 0, NULL, "check only this host, even under a launcher", .flag = &wanted.is_local},
        {"time", 0, "TIME", "for each of about 12 rate tests (250ms)",
         .duration = &wanted.duration},
        NF_JSON_OPTION(json),
        {0},
    };

    nf_cli_parse(&nf_command_doctor, options, argc, argv, &(struct nf_arguments){0});
    if (wanted.duration > DURATION_MAX)
        return nf_cli_misuse(&nf_command_doctor, "--time is at most 60s");
    struct nf_doctor_result result = nf_doctor_run(&arena, wanted);
    int status = report(&result, json);
    nf_arena_free(&arena);
    return status;
}

const struct nf_command nf_command_doctor = {
    .name = "doctor",
    .summary = "check a host or a job's paths, and predict its rate",
    .usage = "[OPTION...]",
    .about =
        "Reads the variables as a rank would. Checks the key, interfaces, buffers and offloads, "
        "and\n"
        "whether TCP and full-size UDP reach the controller and each aggregator. It says what to "
        "change,\n"
        "and changes nothing. The exit status is 1 if it finds a problem, and 0 for warnings.\n\n"
        "Under a launcher, the ranks also fill the job's paths for a few seconds. Rank 0 reports "
        "their\n"
        "rates, round trips and MTUs, and predicts the rate of an allreduce and its gain over a "
        "ring.",
    .example = "NETFOLD_CONTROLLER=head:7410 netfold doctor",
    .run = run,
    .reports_variables = true,
};
