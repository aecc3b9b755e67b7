#include "client/settings.h"

#include "base/units.h"
#include "client/planned.h"
#include "net/interface_choice.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TIMEOUT_DEFAULT (30 * NF_SECOND)
#define TIMEOUTS_TO_JOIN 4
#define TRACE_LIMIT_DEFAULT (256 * NF_MIB)

static bool read_duration(const char *name, nf_time *value, struct nf_error *error)
{
    return !nf_variable(name) || nf_parse_duration(name, nf_variable(name), value, error);
}

/* A name that does not resolve is only a daemon that cannot be reached. */
static bool read_daemon(const char *what, const char *text, uint16_t port,
                        struct nf_endpoint *endpoint, struct nf_error *error)
{
    if (!nf_endpoint_parse(what, text, port, endpoint, error))
        return error->status == NETFOLD_ERR_NETWORK;
    return endpoint->addresses[0].port != 0 ||
           nf_fail(error, NETFOLD_ERR_INVALID, "%s: '%.64s' has port 0", what, text);
}

static bool add_aggregators(struct nf_settings *settings, const char *text, struct nf_error *error)
{
    struct nf_endpoint all;
    struct nf_endpoint one;

    if (!read_daemon("NETFOLD_AGG", text, NF_DEFAULT_PORT, &all, error))
        return false;
    for (unsigned i = 0; nf_endpoint_host(&all, i, &one); i++) {
        if (settings->aggregator_count == NF_LANES_MAX)
            return nf_fail(error, NETFOLD_ERR_INVALID, "NETFOLD_AGG lists more than %d aggregators",
                           NF_LANES_MAX);
        settings->aggregators[settings->aggregator_count++] = one;
    }
    return true;
}

/* A name stands for an aggregator at each of its addresses. */
static bool list_aggregators(struct nf_settings *settings, const char *text, struct nf_error *error)
{
    char *list = strdup(text);
    char *rest = NULL;

    settings->aggregators = calloc(NF_LANES_MAX, sizeof *settings->aggregators);
    bool ok = (list && settings->aggregators) || nf_fail_memory(error);
    for (char *item = ok ? strtok_r(list, NF_LIST_SEPARATORS, &rest) : NULL; ok && item;
         item = strtok_r(NULL, NF_LIST_SEPARATORS, &rest))
        ok = add_aggregators(settings, item, error);
    free(list);
    return ok;
}

/* One without an address is found by its name. */
static bool take_planned_aggregators(struct nf_settings *settings, struct nf_error *error)
{
    const struct nf_stored_job *job = &settings->planned;

    if (job->nodes - job->workers > NF_AGGREGATORS_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID, "NETFOLD_PLAN has more than %d aggregators",
                       NF_AGGREGATORS_MAX);
    settings->aggregators = calloc(job->nodes - job->workers, sizeof *settings->aggregators);
    bool ok = settings->aggregators || nf_fail_memory(error);
    for (uint32_t node = job->workers; ok && node < job->nodes; node++) {
        const char *address = nf_stored_address(job, node);

        ok = read_daemon("NETFOLD_PLAN", address ? address : nf_stored_name(job, node),
                         NF_DEFAULT_PORT, &settings->aggregators[settings->aggregator_count++],
                         error);
    }
    return ok;
}

static bool read_daemons(struct nf_settings *settings, struct nf_error *error)
{
    const char *controller = nf_variable_unless(settings->options.controller, "NETFOLD_CONTROLLER");
    const char *aggregators = nf_variable_unless(settings->options.aggregators, "NETFOLD_AGG");
    const char *weight = nf_variable("NETFOLD_WEIGHT");
    const char *plan = nf_variable("NETFOLD_PLAN");

    if (plan && controller)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "set NETFOLD_PLAN or NETFOLD_CONTROLLER, not both");
    if ((controller && !read_daemon("NETFOLD_CONTROLLER", controller, NF_CONTROLLER_PORT,
                                    &settings->controller, error)) ||
        (weight && !nf_parse_weight("NETFOLD_WEIGHT", weight, &settings->weight, error)) ||
        (plan && !nf_planned_read(&settings->planned, plan, error)))
        return false;
    if (settings->planned.nodes > settings->planned.workers)
        return take_planned_aggregators(settings, error);
    if (aggregators)
        return list_aggregators(settings, aggregators, error);
    return !settings->require || plan || controller ||
           nf_fail(error, NETFOLD_ERR_INVALID, "%s, and NETFOLD_AGG is empty",
                   settings->options.require ? "an aggregator is required"
                                             : "NETFOLD_REQUIRE is on");
}

const struct nf_endpoint *nf_settings_daemon(const struct nf_settings *settings, uint32_t index)
{
    if (settings->controller.name[0] && index-- == 0)
        return &settings->controller;
    return index < settings->aggregator_count ? &settings->aggregators[index] : NULL;
}

static const char *split_name(unsigned equal)
{
    return equal ? "equal" : "auto";
}

static bool read_split(bool *measures, struct nf_error *error)
{
    const char *text = nf_variable("NETFOLD_SPLIT");
    unsigned equal = 0;
    bool ok = !text || nf_parse_choice("NETFOLD_SPLIT", text, split_name, 2, &equal, error);

    *measures = !equal;
    return ok;
}

static const char *transport_name(unsigned setting)
{
    static const char *const names[] = {
        [NF_ONLY_UDP] = "udp", [NF_ONLY_TCP] = "tcp", [NF_UDP_OR_TCP] = "auto"};

    return names[setting];
}

static bool read_transport(enum nf_transport_setting *setting, struct nf_error *error)
{
    const char *text = nf_variable("NETFOLD_TRANSPORT");
    unsigned value = NF_UDP_OR_TCP;
    bool ok = !text || nf_parse_choice("NETFOLD_TRANSPORT", text, transport_name, NF_UDP_OR_TCP + 1,
                                       &value, error);

    *setting = (enum nf_transport_setting)value;
    return ok;
}

static bool read_ports(struct nf_ports *ports, struct nf_error *error)
{
    const char *text = nf_variable("NETFOLD_PORTS");
    char start[32];
    uint64_t first = 0;
    uint64_t last = 0;

    if (!text)
        return true;
    size_t length = strcspn(text, "-:");
    snprintf(start, sizeof start, "%.*s", (int)length, text);
    if (!text[length] || !nf_parse_count("", start, 1, UINT16_MAX, &first, error) ||
        !nf_parse_count("", text + length + 1, first, UINT16_MAX, &last, error))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "NETFOLD_PORTS: '%.64s' is not a range such as 20000-20999", text);
    *ports = (struct nf_ports){.first = (uint16_t)first, .last = (uint16_t)last};
    return true;
}

static bool read_flows(uint32_t *flows, struct nf_error *error)
{
    const char *text = nf_variable("NETFOLD_LANES");
    uint64_t count = 0;

    if (text && !nf_parse_count("NETFOLD_LANES", text, 1, NF_FLOWS_MAX, &count, error))
        return false;
    *flows = (uint32_t)count;
    return true;
}

/* A count that is too large is lowered later, and is no error. */
static bool read_threads(uint32_t *threads, struct nf_error *error)
{
    const char *text = nf_variable("NETFOLD_THREADS");
    uint64_t count = 0;

    if (text && strcmp(text, "auto") != 0 &&
        !nf_parse_count("NETFOLD_THREADS", text, 1, INT32_MAX, &count, error))
        return false;
    *threads = (uint32_t)count;
    return true;
}

static bool read_interface(const char *given, const char **name, struct nf_error *error)
{
    struct nf_interface_choice choice;

    *name = nf_variable_unless(given, "NETFOLD_IFACE");
    return !*name || nf_interfaces_choose(&(struct nf_interface_request){*name}, &choice, error);
}

/* A host's own name may stand for a loopback address there, and then says no more than the default
 * does. */
static bool read_advertise(struct nf_address *address, struct nf_error *error)
{
    const char *text = nf_variable("NETFOLD_ADVERTISE");
    struct nf_endpoint endpoint;

    if (!text)
        return true;
    if (!nf_endpoint_parse("NETFOLD_ADVERTISE", text, 0, &endpoint, error))
        return false;
    if (endpoint.addresses[0].port != 0 || nf_address_is_any(endpoint.addresses))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "NETFOLD_ADVERTISE: '%.64s' is not a host without a port. Publish the range "
                       "of NETFOLD_PORTS there, under the same numbers",
                       text);
    if (!nf_endpoint_is_own_name(&endpoint))
        *address = endpoint.addresses[0];
    return true;
}

static bool read_plugins(struct nf_catalog *catalog, struct nf_error *error)
{
    const char *folder = nf_variable("NETFOLD_PLUGINS");

    return !folder || nf_catalog_load(catalog, folder, error) ||
           nf_fail(error, error->status, "NETFOLD_PLUGINS: %s", error->message);
}

static bool read_trace(struct nf_settings *settings, struct nf_error *error)
{
    const char *limit = nf_variable("NETFOLD_TRACE_LIMIT");

    settings->trace = nf_variable("NETFOLD_TRACE");
    settings->trace_limit = TRACE_LIMIT_DEFAULT;
    return !limit || nf_parse_size("NETFOLD_TRACE_LIMIT", limit, NF_KIB, NF_MIB * NF_MIB,
                                   &settings->trace_limit, error);
}

bool nf_settings_read_udp(struct nf_udp_options *options, struct nf_error *error)
{
    const char *text = nf_variable("NETFOLD_SOCKET_BUFFER");
    const char *class = nf_variable("NETFOLD_DSCP");
    uint64_t buffer = NF_BUFFER_DEFAULT;
    uint64_t dscp = 0;

    if (text &&
        !nf_parse_size("NETFOLD_SOCKET_BUFFER", text, NF_BUFFER_MIN, NF_BUFFER_MAX, &buffer, error))
        return false;
    if (class && !nf_parse_count("NETFOLD_DSCP", class, 0, NF_DSCP_MAX, &dscp, error))
        return false;
    *options = (struct nf_udp_options){
        .buffer = (uint32_t)buffer, .batching = true, .dscp = (uint8_t)dscp};
    return nf_switch_read("NETFOLD_GSO", &options->batching, error);
}

static bool read_timeouts(struct nf_settings *settings, struct nf_error *error)
{
    if (settings->options.timeout > 0)
        settings->timeout = (nf_time)(settings->options.timeout * (double)NF_SECOND);
    else if (!read_duration("NETFOLD_TIMEOUT", &settings->timeout, error))
        return false;
    settings->join_timeout = TIMEOUTS_TO_JOIN * settings->timeout;
    return read_duration("NETFOLD_JOIN_TIMEOUT", &settings->join_timeout, error);
}

static bool read_switch(netfold_switch given, const char *name, bool *value, struct nf_error *error)
{
    if (given == NETFOLD_UNSET)
        return nf_switch_read(name, value, error);
    *value = given == NETFOLD_ON;
    return true;
}

bool nf_settings_read(struct nf_settings *settings, const netfold_options *options,
                      struct nf_error *error)
{
    const netfold_options *given = &settings->options;

    *settings =
        (struct nf_settings){.timeout = TIMEOUT_DEFAULT, .shared_memory = true, .encrypts = true};
    return nf_options_copy(&settings->options, options, error) &&
           nf_modes_choose(&settings->modes, given, error) &&
           read_interface(given->interface, &settings->interface, error) &&
           read_advertise(&settings->advertise, error) && read_timeouts(settings, error) &&
           read_switch(given->require, "NETFOLD_REQUIRE", &settings->require, error) &&
           nf_switch_read("NETFOLD_INSECURE", &settings->insecure, error) &&
           nf_switch_read("NETFOLD_ENCRYPT", &settings->encrypts, error) &&
           nf_switch_read("NETFOLD_STATS", &settings->stats, error) &&
           read_trace(settings, error) &&
           read_switch(given->shared_memory, "NETFOLD_SHM", &settings->shared_memory, error) &&
           read_split(&settings->measures, error) && read_flows(&settings->flows, error) &&
           read_threads(&settings->threads, error) && read_transport(&settings->transport, error) &&
           read_ports(&settings->ports, error) && nf_settings_read_udp(&settings->udp, error) &&
           nf_key_load(&settings->key, nf_variable_unless(given->key_file, "NETFOLD_KEY_FILE"),
                       error) &&
           read_plugins(&settings->catalog, error) && read_daemons(settings, error);
}

void nf_settings_free(struct nf_settings *settings)
{
    nf_options_free(&settings->options);
    free(settings->aggregators);
    nf_stored_free(&settings->planned);
    OPENSSL_cleanse(settings, sizeof *settings);
}
