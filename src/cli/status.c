#include "tools/doctor/status.h"
#include "base/utf8.h"
#include "base/variables.h"
#include "cli/cli.h"
#include "cli/status_text.h"
#include "util/arena.h"

#include <stdlib.h>
#include <string.h>

/* What the daemons that have answered say together. */
struct inquiry {
    struct nf_key key;
    struct nf_status request;
    json_t *state; /* NULL until one has. */
    int exit_status;
};

static void ask(struct inquiry *inquiry, const char *kind, const struct nf_endpoint *daemon)
{
    struct nf_error error;
    json_t *state = nf_status_ask(kind, daemon, &inquiry->key, &inquiry->request, &error);

    if (!state)
        inquiry->exit_status = nf_cli_fail(error.message);
    else if (inquiry->state)
        nf_status_merge(inquiry->state, state);
    else
        inquiry->state = state;
}

static void ask_controller(struct inquiry *inquiry, const char *name)
{
    struct nf_endpoint controller =
        nf_cli_read_endpoint(&nf_command_status, "--controller", name, NF_CONTROLLER_PORT);

    ask(inquiry, "controller", &controller);
}

/* As in a job, a name stands for an aggregator at each of its addresses. */
static void ask_aggregators(struct inquiry *inquiry, const char *names)
{
    char *list = nf_need(strdup(names));
    char *rest = NULL;
    struct nf_endpoint all;
    struct nf_endpoint one;
    struct nf_error error;

    for (char *name = strtok_r(list, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
        if (!nf_endpoint_parse("--agg", name, NF_DEFAULT_PORT, &all, &error)) {
            inquiry->exit_status = error.status == NETFOLD_ERR_INVALID
                                       ? nf_cli_misuse(&nf_command_status, error.message)
                                       : nf_cli_fail(error.message);
            continue;
        }
        for (unsigned i = 0; nf_endpoint_host(&all, i, &one); i++)
            ask(inquiry, "aggregator", &one);
    }
    free(list);
}

static bool lacks_job(const struct inquiry *inquiry)
{
    return inquiry->request.job[0] &&
           json_array_size(json_object_get(inquiry->state, "jobs")) == 0 &&
           json_array_size(json_object_get(inquiry->state, "ended_jobs")) == 0;
}

static int print(const struct inquiry *inquiry, bool json)
{
    struct nf_error error;

    if (lacks_job(inquiry)) {
        nf_error_set(&error, NETFOLD_ERR_INVALID, "no job has the name or id '%s'",
                     inquiry->request.job);
        return nf_cli_fail(error.message);
    }
    if (json)
        nf_cli_print_json(json_incref(inquiry->state));
    else
        nf_status_print(inquiry->state);
    return inquiry->exit_status;
}

static int run(int argc, char **argv)
{
    const char *controller = NULL;
    const char *aggregators = NULL;
    const char *job = "";
    bool json = false;
    struct inquiry inquiry = {0};
    struct nf_error error;
    const struct nf_option options[] = {
        {"controller", 0, "HOST:PORT", "the one to ask (NETFOLD_CONTROLLER)", .text = &controller},
        {"agg", 0, "HOST:PORT,...", "ask these aggregators instead (NETFOLD_AGG)",
         .text = &aggregators},
        {"job", 0, "NAME", "only the jobs with this name or id, and all of their ranks",
         .text = &job},
        NF_JSON_OPTION(json),
        {0},
    };

    nf_cli_parse(&nf_command_status, options, argc, argv, &(struct nf_arguments){0});
    if (controller && aggregators)
        return nf_cli_misuse(&nf_command_status, "--controller and --agg do not go together");
    if (!controller && !aggregators) {
        controller = nf_variable("NETFOLD_CONTROLLER");
        aggregators = nf_variable("NETFOLD_AGG");
    }
    if (!controller && !(aggregators && aggregators[strspn(aggregators, ", ")]))
        return nf_cli_misuse(
            &nf_command_status,
            "give --controller or --agg, or set NETFOLD_CONTROLLER or NETFOLD_AGG");
    if (!nf_key_load(&inquiry.key, nf_variable("NETFOLD_KEY_FILE"), &error))
        return nf_cli_fail(error.message);
    nf_utf8_copy(inquiry.request.job, sizeof inquiry.request.job, job);
    inquiry.request.all_ranks = json;
    if (controller)
        ask_controller(&inquiry, controller);
    else
        ask_aggregators(&inquiry, aggregators);
    int status = inquiry.state ? print(&inquiry, json) : inquiry.exit_status;
    json_decref(inquiry.state);
    return status;
}

const struct nf_command nf_command_status = {
    .name = "status",
    .summary = "show the aggregators and jobs, and what slows each job",
    .usage = "[--controller HOST:PORT | --agg HOST:PORT,...] [--job NAME] [--json]",
    .about =
        "Asks with the key in NETFOLD_KEY_FILE. A tenant's key shows only that tenant's jobs.\n"
        "A star marks the rank that a verdict blames. Of a job with over 16 ranks, only that one "
        "is\n"
        "listed without --job or --json.",
    .example = "netfold status --controller head:7410",
    .run = run,
};
