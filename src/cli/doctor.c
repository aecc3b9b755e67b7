#include "channel/message.h"
#include "cli/cli.h"
#include "cli/examination.h"

#include <stdio.h>
#include <string.h>

static void print_finding(const json_t *finding)
{
    printf("%-8s %-9s %s\n", nf_message_text(finding, "result"), nf_message_text(finding, "check"),
           nf_cli_printable(nf_message_text(finding, "finding")).message);
    if (json_object_get(finding, "advice"))
        printf("%18s -> %s\n", "", nf_cli_printable(nf_message_text(finding, "advice")).message);
}

static int run(int argc, char **argv)
{
    bool json = false;
    bool healthy = true;
    const struct nf_option options[] = {NF_JSON_OPTION(json), {0}};

    nf_cli_parse(&nf_command_doctor, options, argc, argv, &(struct nf_arguments){0});
    json_t *findings = nf_examine();
    for (size_t i = 0; i < json_array_size(findings); i++) {
        healthy &= strcmp(nf_message_text(json_array_get(findings, i), "result"), "problem") != 0;
        if (!json)
            print_finding(json_array_get(findings, i));
    }
    if (json)
        nf_cli_print_json(json_pack("{si sb sO}", "version", 1, "ok", healthy, "checks", findings));
    json_decref(findings);
    return healthy ? NF_EXIT_OK : NF_EXIT_FAILURE;
}

const struct nf_command nf_command_doctor = {
    .name = "doctor",
    .summary = "check that this host is fit to run ranks",
    .usage = "[--json]",
    .about = "Reads the variables as a rank would. Checks the key, the socket buffers and the "
             "offloads, and\n"
             "whether TCP and full-size UDP reach the controller and each aggregator. It says what "
             "to change,\n"
             "and changes nothing. The exit status is 1 if it finds a problem, and 0 for warnings.",
    .example = "NETFOLD_CONTROLLER=head:7410 netfold doctor",
    .run = run,
};
