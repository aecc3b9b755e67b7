#include "cli/daemon.h"

#include "base/units.h"
#include "base/variables.h"
#include "daemon/event_log.h"

#include <stdlib.h>
#include <string.h>

struct nf_address nf_daemon_read_address(const struct nf_command *command, const char *flag,
                                         const char *text, uint16_t port)
{
    return nf_cli_read_endpoint(command, flag, text, port).addresses[0];
}

static const char *format_name(unsigned json)
{
    return json ? "json" : "logfmt";
}

static bool load_keys(struct nf_keyring *ring, const char *second, struct nf_error *error)
{
    if (!nf_key_load(&ring->keys[0], nf_variable("NETFOLD_KEY_FILE"), error) ||
        !nf_key_load(&ring->keys[1], second, error))
        return false;
    if (nf_key_tenant(ring->keys[0].name).text[0] || nf_key_tenant(ring->keys[1].name).text[0])
        return nf_fail(error, NETFOLD_ERR_KEY,
                       "a daemon needs the operator's key, and this is a tenant's");
    return !second || strcmp(ring->keys[0].name, ring->keys[1].name) != 0 ||
           nf_fail(error, NETFOLD_ERR_KEY, "--also-key has the same name as NETFOLD_KEY_FILE");
}

void nf_daemon_configure(const struct nf_command *command, struct nf_daemon_flags flags,
                         struct nf_daemon_config *config)
{
    bool may_be_public = nf_variable("NETFOLD_KEY_FILE") || flags.insecure;
    struct nf_error error;
    unsigned json = 0;

    if (!flags.listen)
        flags.listen = may_be_public ? "::" : "127.0.0.1";
    config->listen = nf_daemon_read_address(command, "--listen", flags.listen, flags.port);
    config->has_http = flags.http && strcasecmp(flags.http, "none") != 0;
    if (config->has_http)
        config->http = nf_daemon_read_address(command, "--http", flags.http, flags.http_port);
    if (!may_be_public && !nf_address_is_loopback(&config->listen))
        exit(nf_cli_misuse(command, "without a key, a daemon listens on loopback only: set "
                                    "NETFOLD_KEY_FILE (see 'netfold keygen'), or pass --insecure"));
    if (flags.also_key && !nf_variable("NETFOLD_KEY_FILE"))
        exit(nf_cli_misuse(command, "--also-key needs NETFOLD_KEY_FILE"));
    if (flags.log_format &&
        !nf_parse_choice("--log-format", flags.log_format, format_name, 2, &json, &error))
        exit(nf_cli_misuse(command, error.message));
    if (!load_keys(&config->ring, flags.also_key, &error))
        exit(nf_cli_fail(error.message));
    nf_event_log_start(json);
}

void nf_daemon_announce(const struct nf_command *command, const struct nf_daemon_config *config)
{
    const struct nf_key *keys = config->ring.keys;

    nf_log_event(NF_INFO, "listening", "{ss ss so* ss ss*}", "daemon", command->name, "address",
                 nf_address_format(&config->listen).text, "http",
                 config->has_http ? nf_json_address(&config->http) : NULL, "key",
                 keys[0].name[0] ? keys[0].name : "none", "also_key",
                 keys[1].name[0] ? keys[1].name : NULL);
}
