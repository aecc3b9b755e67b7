#include "agg/aggregator.h"
#include "agg/dataplane.h"
#include "cli/daemon.h"
#include "cli/serving.h"
#include "client/settings.h"
#include "net/thread_count.h"

#include <stdlib.h>

#define MEMORY_MIN (64 * NF_KIB)
#define MEMORY_MAX (NF_MIB * NF_MIB)
#define DRAIN_TIME (30 * NF_SECOND)
#define JOBS_MIN 16 /* A fast link raises the default region only while so many still fit. */

struct query_flags {
    const char *engine;
    const char *upstream;
    const char *key;
};

static void configure_queries(struct query_flags flags, struct nf_serving *serving)
{
    struct nf_error error;

    nf_cli_read_serving(&nf_command_agg, flags.engine, serving);
    if (flags.upstream)
        serving->upstream =
            nf_cli_read_endpoint(&nf_command_agg, "--upstream", flags.upstream, NF_DEFAULT_PORT);
    if (flags.key && !nf_variable("NETFOLD_KEY_FILE"))
        exit(nf_cli_misuse(&nf_command_agg, "--query-key needs NETFOLD_KEY_FILE"));
    if (!nf_key_load(&serving->key, flags.key, &error))
        exit(nf_cli_fail(error.message));
}

/* Fills in the threads and the jobs' memory, unless they were given. A faster link has more bytes
 * in flight. But a controller's quotas are sized in regions, so under one those do not grow. */
static void follow_link(struct nf_agg_config *config)
{
    uint64_t rate = nf_link_rate(&config->daemon.listen, 1);
    uint64_t most =
        config->controller.name[0] ? 1 : config->memory / NF_JOB_MEMORY_DEFAULT / JOBS_MIN;
    uint64_t regions = nf_min(nf_threads_for_rate(rate), most);

    if (config->threads == 0)
        config->threads = nf_default_threads(rate, nf_cores_find(), 1);
    config->lends = config->job_memory == 0;
    if (config->lends)
        config->job_memory = nf_max(regions, 1) * NF_JOB_MEMORY_DEFAULT;
}

static int run(int argc, char **argv)
{
    struct nf_agg_config config = NF_AGG_CONFIG_DEFAULT;
    struct nf_daemon_flags flags = {NF_DEFAULT_PORT, NF_HTTP_PORT};
    const char *controller = nf_variable("NETFOLD_CONTROLLER");
    const char *advertise = NULL;
    struct query_flags queries = {0};
    struct nf_error error;
    const struct nf_option options[] = {
        {"listen", 0, "ADDR:PORT", "for TCP and UDP (port 7411 on every address allowed)",
         .text = &flags.listen},
        {"advertise", 0, "ADDR:PORT", "where ranks are to send, if not where they found it",
         .text = &advertise},
        {"controller", 0, "HOST:PORT", "register there (NETFOLD_CONTROLLER)", .text = &controller},
        {"http", 0, "ADDR:PORT", "serve /metrics and /healthz there", .text = &flags.http},
        {"memory", 0, "SIZE", "for all jobs' slots (1GiB)", .size = &config.memory,
         .low = MEMORY_MIN, .high = MEMORY_MAX},
        {"job-memory", 0, "SIZE",
         "for one job's slots, which bounds its window (8MiB; more on a fast link or a long path)",
         .size = &config.job_memory, .low = MEMORY_MIN, .high = MEMORY_MAX},
        {"threads", 0, "N", "that fold; a job's lanes are spread over them (by link and cores)",
         .count = &config.threads, .low = 1, .high = NF_THREADS_MAX},
        {"plugins", 0, "DIR", "load the operators of each *.so there", .text = &config.plugins},
        {"xdp", 0, "IFACE[,...]", "fold clear jobs' integers in the kernel, as they arrive there",
         .text = &config.xdp},
        {"require-encryption", 0, NULL, "refuse jobs that have NETFOLD_ENCRYPT=off",
         .flag = &config.requires_encryption},
        {"drain-time", 0, "TIME", "how long jobs get to move off after SIGTERM (30s)",
         .duration = &config.drain_time},
        NF_SERVING_OPTIONS(config.serving, queries.engine),
        {"upstream", 0, "HOST:PORT", "pass queries on there, for other models or under load",
         .text = &queries.upstream},
        {"backlog", 0, "TIME", "pass them on once one has waited this long here (10ms)",
         .duration = &config.serving.backlog},
        {"query-key", 0, "FILE", "a key that lets its holder query, and do nothing else",
         .text = &queries.key},
        NF_DAEMON_OPTIONS(flags),
        {0},
    };

    config.drain_time = DRAIN_TIME;
    config.job_memory = config.threads = 0;
    nf_cli_parse(&nf_command_agg, options, argc, argv, &(struct nf_arguments){0});
    nf_daemon_configure(&nf_command_agg, flags, &config.daemon);
    configure_queries(queries, &config.serving);
    if (advertise)
        config.advertise = nf_daemon_read_advertised(&nf_command_agg, advertise);
    if (controller)
        config.controller =
            nf_cli_read_endpoint(&nf_command_agg, "--controller", controller, NF_CONTROLLER_PORT);
    follow_link(&config);
    if (config.job_memory > config.memory)
        return nf_cli_misuse(&nf_command_agg, "--job-memory is larger than --memory");
    struct nf_agg *agg =
        nf_settings_read_udp(&config.udp, &error) ? nf_agg_create(&config, &error) : NULL;
    if (!agg)
        return nf_cli_fail(error.message);
    nf_agg_announce(agg);
    nf_daemon_announce(&nf_command_agg, &config.daemon);
    nf_agg_run(agg);
    nf_agg_destroy(agg);
    return NF_EXIT_OK;
}

const struct nf_command nf_command_agg = {
    .name = "agg",
    .summary = "run an aggregator",
    .usage = "[--listen ADDR:PORT] [OPTION...]",
    .about =
        "Folds the data of any number of jobs. Ranks find it through NETFOLD_AGG, or through the\n"
        "controller. Its key is NETFOLD_KEY_FILE; without one it listens on loopback only.\n"
        "On SIGTERM it waits for its jobs to move off. SIGINT, or a second SIGTERM, ends it at "
        "once.\nSIGHUP has it read its models again.",
    .example = "NETFOLD_KEY_FILE=cluster.key netfold agg --listen 0.0.0.0:7411",
    .run = run,
    .reports_variables = true,
};
