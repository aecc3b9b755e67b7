#include "tools/doctor/doctor.h"
#include "cli/cli.h"
#include "session/json.h"

#include <stdio.h>

static const char *const severity_names[] = {"ok", "warning", "problem"};

static void print_finding(const struct nf_finding *finding)
{
    printf("%-8s %-9s %s\n", severity_names[finding->severity], finding->check,
           nf_cli_printable(finding->text).message);
    if (finding->advice)
        printf("%18s -> %s\n", "", nf_cli_printable(finding->advice).message);
}

static void print_json(const nf_findings *findings, bool healthy)
{
    json_t *checks = json_array();

    for (uint32_t i = 0; i < findings->count; i++) {
        const struct nf_finding *finding = &findings->at[i];

        json_array_append_new(checks,
                              json_pack("{ss ss so so*}", "check", finding->check, "result",
                                        severity_names[finding->severity], "finding",
                                        nf_json_text(finding->text), "advice",
                                        finding->advice ? nf_json_text(finding->advice) : NULL));
    }
    nf_cli_print_json(json_pack("{si sb so}", "version", 1, "ok", healthy, "checks", checks));
}

static int run(int argc, char **argv)
{
    bool json = false;
    bool healthy = true;
    struct nf_arena arena = {0};
    const struct nf_option options[] = {NF_JSON_OPTION(json), {0}};

    nf_cli_parse(&nf_command_doctor, options, argc, argv, &(struct nf_arguments){0});
    nf_findings findings = nf_doctor_run(&arena);
    for (uint32_t i = 0; i < findings.count; i++) {
        healthy &= findings.at[i].severity != NF_SEVERITY_PROBLEM;
        if (!json)
            print_finding(&findings.at[i]);
    }
    if (json)
        print_json(&findings, healthy);
    nf_arena_free(&arena);
    return healthy ? NF_EXIT_OK : NF_EXIT_FAILURE;
}

const struct nf_command nf_command_doctor = {
    .name = "doctor",
    .summary = "check that this host is fit to run ranks",
    .usage = "[--json]",
    .about = "Reads the variables as a rank would. Checks the key, interfaces, buffers and "
             "offloads, and\n"
             "whether TCP and full-size UDP reach the controller and each aggregator. It says what "
             "to change,\n"
             "and changes nothing. The exit status is 1 if it finds a problem, and 0 for warnings.",
    .example = "NETFOLD_CONTROLLER=head:7410 netfold doctor",
    .run = run,
    .reports_variables = true,
};
