#include "agg/daemon.h"
#include "agg/dataplane.h"
#include "base/log.h"
#include "cli/cli.h"
#include "client/settings.h"

#define MEMORY_MIN (64 * NF_KIB)
#define MEMORY_MAX (NF_MIB * NF_MIB)

struct flags {
    const char *listen;
    const char *http;
    bool insecure;
};

static bool read_address(const char *flag, const char *text, uint16_t port,
                         struct nf_address *address, struct nf_error *error)
{
    struct nf_endpoint endpoint;

    if (!nf_endpoint_parse(flag, text, port, &endpoint, error))
        return false;
    *address = endpoint.addresses[0];
    return true;
}

static bool apply(struct flags flags, struct nf_agg_config *config, struct nf_error *error)
{
    bool may_be_public = nf_variable("NETFOLD_KEY_FILE") || flags.insecure;

    if (!flags.listen)
        flags.listen = may_be_public ? "::" : "127.0.0.1";
    config->has_http = flags.http != NULL;
    if (!read_address("--listen", flags.listen, NF_DEFAULT_PORT, &config->listen, error) ||
        (flags.http && !read_address("--http", flags.http, NF_HTTP_PORT, &config->http, error)))
        return false;
    if (!may_be_public && !nf_address_is_loopback(&config->listen))
        return nf_fail(
            error, NETFOLD_ERR_INVALID,
            "without a key, an aggregator listens on loopback only: set NETFOLD_KEY_FILE "
            "(see 'netfold keygen'), or pass --insecure");
    return config->job_memory <= config->memory ||
           nf_fail(error, NETFOLD_ERR_INVALID, "--job-memory is larger than --memory");
}

static int run(int argc, char **argv)
{
    struct nf_agg_config config = NF_AGG_CONFIG_DEFAULT;
    struct flags flags = {0};
    struct nf_error error;
    const struct nf_option options[] = {
        {"listen", 0, "ADDR:PORT", "TCP and UDP; by default port 7411 on every address allowed",
         .text = &flags.listen},
        {"http", 0, "ADDR:PORT", "serve /metrics there", .text = &flags.http},
        {"memory", 0, "SIZE", "for all jobs' slots (1GiB)", .size = &config.memory,
         .low = MEMORY_MIN, .high = MEMORY_MAX},
        {"job-memory", 0, "SIZE", "for one job's slots, which bounds its window (8MiB)",
         .size = &config.job_memory, .low = MEMORY_MIN, .high = MEMORY_MAX},
        {"threads", 0, "N", "that fold; a job's lanes are spread over them (1)",
         .count = &config.threads, .low = 1, .high = NF_THREADS_MAX},
        {"plugins", 0, "DIR", "load the operators of each *.so there", .text = &config.plugins},
        {"insecure", 0, NULL, "listen beyond loopback without a key", .flag = &flags.insecure},
        {0},
    };

    nf_cli_parse(&nf_command_agg, options, argc, argv, &(struct nf_arguments){0});
    if (!apply(flags, &config, &error))
        return nf_cli_misuse(&nf_command_agg, error.message);
    if (!nf_key_load(&config.key, nf_variable("NETFOLD_KEY_FILE"), &error) ||
        !nf_settings_read_udp(&config.udp, &error))
        return nf_cli_fail(error.message);
    struct nf_agg *agg = nf_agg_create(&config, &error);
    if (!agg)
        return nf_cli_fail(error.message);
    if (config.has_http)
        nf_log("metrics at http://%s/metrics", nf_address_format(&config.http).text);
    nf_log("aggregator listening on %s with %s%s", nf_address_format(&config.listen).text,
           config.key.name[0] ? "key " : "no key", config.key.name);
    nf_agg_run(agg);
    nf_agg_destroy(agg);
    return NF_EXIT_OK;
}

const struct nf_command nf_command_agg = {
    .name = "agg",
    .summary = "run an aggregator",
    .usage = "[--listen ADDR:PORT] [OPTION...]",
    .about =
        "Folds the data of any number of jobs, until SIGINT or SIGTERM. Ranks find it through\n"
        "NETFOLD_AGG. Its key is NETFOLD_KEY_FILE; without one it listens on loopback only.",
    .example = "NETFOLD_KEY_FILE=cluster.key netfold agg --listen 0.0.0.0:7411",
    .run = run,
};
