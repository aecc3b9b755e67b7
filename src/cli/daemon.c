#include "cli/daemon.h"

#include "base/known_variables.h"
#include "base/units.h"
#include "base/variables.h"
#include "daemon/event_log.h"
#include "net/interface_choice.h"

#include <stdlib.h>
#include <string.h>

/* Under the host's own name, a daemon must answer at a loopback address to this host, and at a real
 * one to the others. */
static struct nf_address choose_listening_address(const struct nf_endpoint *given,
                                                  bool may_be_public)
{
    if (may_be_public && nf_endpoint_is_own_name(given))
        return (struct nf_address){.port = given->addresses->port};
    return given->addresses[0];
}

/* HTTP is not encrypted, so it goes beyond loopback only if the address says so. */
static void warn_of_own_name(const char *flag, const struct nf_endpoint *given)
{
    if (nf_endpoint_is_own_name(given))
        nf_log_event(NF_WARNING, "the name is loopback here, so no other host reaches it",
                     "{ss so ss}", "flag", flag, "name", nf_json_text(given->name), "address",
                     nf_address_format(given->addresses).text);
}

struct nf_address nf_daemon_read_advertised(const struct nf_command *command, const char *text)
{
    struct nf_endpoint given = nf_cli_read_endpoint(command, "--advertise", text, 0);
    struct nf_interface_choice choice;
    struct nf_error error;

    if (!nf_endpoint_is_own_name(&given))
        return given.addresses[0];
    if (!nf_interfaces_choose(&(struct nf_interface_request){0}, &choice, &error))
        exit(nf_cli_fail(error.message));
    choice.addresses->port = given.addresses->port;
    nf_log_event(NF_INFO, "advertising", "{so ss}", "name", nf_json_text(text), "address",
                 nf_address_format(choice.addresses).text);
    return choice.addresses[0];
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

/* It comes before the other checks, since a misspelt variable may be why one of them fails. */
static void start_log(const struct nf_command *command, const char *format)
{
    struct nf_unknown_variable unknown = {0};
    struct nf_error error;
    unsigned json = 0;

    if (format && !nf_parse_choice("--log-format", format, format_name, 2, &json, &error))
        exit(nf_cli_misuse(command, error.message));
    nf_event_log_start(json);
    while (nf_unknown_variable_next(&unknown))
        nf_log_event(NF_WARNING, "nothing reads a variable", "{so ss}", "name",
                     nf_json_text(unknown.name), "nearest", unknown.nearest);
}

void nf_daemon_configure(const struct nf_command *command, struct nf_daemon_flags flags,
                         struct nf_daemon_config *config)
{
    bool may_be_public = nf_variable("NETFOLD_KEY_FILE") || flags.insecure;
    struct nf_endpoint http = {0};
    struct nf_error error;

    start_log(command, flags.log_format);
    if (!flags.listen)
        flags.listen = may_be_public ? "::" : "127.0.0.1";
    struct nf_endpoint listen = nf_cli_read_endpoint(command, "--listen", flags.listen, flags.port);
    config->listen = choose_listening_address(&listen, may_be_public);
    config->has_http = flags.http && strcasecmp(flags.http, "none") != 0;
    if (config->has_http)
        http = nf_cli_read_endpoint(command, "--http", flags.http, flags.http_port);
    config->http = http.addresses[0];
    if (!may_be_public && !nf_address_is_loopback(&config->listen))
        exit(nf_cli_misuse(command, "without a key, a daemon listens on loopback only: set "
                                    "NETFOLD_KEY_FILE (see 'netfold keygen'), or pass --insecure"));
    if (flags.also_key && !nf_variable("NETFOLD_KEY_FILE"))
        exit(nf_cli_misuse(command, "--also-key needs NETFOLD_KEY_FILE"));
    if (!load_keys(&config->ring, flags.also_key, &error))
        exit(nf_cli_fail(error.message));
    warn_of_own_name("--http", &http);
    if (!may_be_public)
        warn_of_own_name("--listen", &listen);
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
