#include "cli/examination.h"

#include "base/units.h"
#include "channel/call.h"
#include "cli/nccl_settings.h"
#include "cli/prefix.h"
#include "cli/status.h"
#include "client/settings.h"
#include "net/interface.h"
#include "transport/sounding.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define BUFFER_ADVICE "sysctl -w net.core.rmem_max=4194304 net.core.wmem_max=4194304"

struct examination {
    struct nf_settings settings;
    struct nf_hub *hub;
    struct nf_transports transport;
    json_t *interfaces; /* a set of those that have been looked at */
    json_t *findings;
};

enum result {
    OK,
    WARNING,
    PROBLEM
};

static void NF_PRINTF(4, 5)
    find(struct examination *exam, const char *check, enum result result, const char *format, ...)
{
    static const char *const results[] = {"ok", "warning", "problem"};
    char text[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    char *advice = strchr(text, '\n'); /* follows the finding, on a line of its own */
    if (advice)
        *advice++ = '\0';
    json_array_append_new(exam->findings,
                          json_pack("{ss ss so so*}", "check", check, "result", results[result],
                                    "finding", nf_json_text(text), "advice",
                                    advice ? nf_json_text(advice) : NULL));
}

/* ---- This host ---- */

static void check_key(struct examination *exam)
{
    const char *path = nf_variable("NETFOLD_KEY_FILE");
    struct stat file;

    if (!path)
        find(exam, "key", WARNING,
             "there is no key, so only daemons without one will answer\nset NETFOLD_KEY_FILE; "
             "'netfold keygen' makes a key");
    else if (stat(path, &file) == 0 && S_ISREG(file.st_mode) && file.st_mode & S_IROTH)
        find(exam, "key", WARNING,
             "every user of this host can read the key %s\nchmod o-r the file in NETFOLD_KEY_FILE",
             exam->settings.key.name);
    else if (nf_key_is_tenants(exam->settings.key.name) && !exam->settings.controller.name[0])
        find(exam, "key", WARNING,
             "%s is a tenant's key, which starts no job on an aggregator alone\nset "
             "NETFOLD_CONTROLLER",
             exam->settings.key.name);
    else
        find(exam, "key", OK, "the key is %s", exam->settings.key.name);
}

static void check_nccl_plugin(struct examination *exam, struct nf_arena *arena, const char *folder)
{
    void *plugin = dlopen(nf_arena_print(arena, "%s/" NF_NCCL_PLUGIN, folder), RTLD_NOW);
    const char *(*find_obstacle)(void) = plugin ? dlsym(plugin, "netfold_nccl_obstacle") : NULL;

    if (!find_obstacle)
        find(exam, "nccl", WARNING, "the NCCL plugin does not load: %s\ninstall netfold again",
             dlerror());
    else if (find_obstacle())
        find(exam, "nccl", WARNING, "the NCCL plugin in %s stays out\n%s", folder, find_obstacle());
    else
        find(exam, "nccl", OK, "the NCCL plugin in %s loads, and 'netfold exec' switches it in",
             folder);
}

static void check_nccl(struct examination *exam)
{
    struct nf_arena arena = {0};
    const char *other = nf_other_nccl_plugin(&arena);
    const char *enabled = nf_nccl_setting(&arena, "NCCL_COLLNET_ENABLE");
    struct nf_error error;
    char libraries[PATH_MAX];

    if (other)
        find(exam, "nccl", WARNING,
             "NCCL has the plugin %s, so 'netfold exec' leaves it alone\nto use netfold's "
             "instead, set NCCL_NET_PLUGIN=netfold",
             other);
    else if (!nf_prefix_libraries(&arena, libraries, &error))
        find(exam, "nccl", WARNING, "the NCCL plugin was not found\n%s", error.message);
    else if (enabled && strcmp(enabled, "0") == 0)
        find(exam, "nccl", WARNING, "NCCL will not sum through netfold\nunset NCCL_COLLNET_ENABLE");
    else
        check_nccl_plugin(exam, &arena, libraries);
    nf_arena_free(&arena);
}

static void check_buffer(struct examination *exam, const char *whose, uint64_t buffer)
{
    if (buffer >= NF_BUFFER_DEFAULT)
        find(exam, "buffers", OK, "a socket of %s holds %s", whose, nf_spell_size(buffer).text);
    else
        find(exam, "buffers", WARNING,
             "a socket of %s holds only %s, which slows links above a few Gbit/s\nthere, leave "
             "NETFOLD_SOCKET_BUFFER unset, and run: " BUFFER_ADVICE,
             whose, nf_spell_size(buffer).text);
}

static void check_batching(struct examination *exam)
{
    if (exam->transport.udp->sockets[0].gso)
        find(exam, "offloads", OK, "the kernel sends UDP in batches");
    else
        find(exam, "offloads", WARNING,
             "UDP is sent a packet at a time, which takes many times the CPU\n%s",
             exam->settings.udp.batching ? "use Linux 5.0 or later" : "unset NETFOLD_GSO");
}

static void check_interface(struct examination *exam, const struct nf_address *remote)
{
    static const char *const switches[NF_OFFLOAD_COUNT] = {"gro", "gso", "tx"};
    struct nf_interface interface;
    bool whole = true;

    if (nf_address_is_loopback(remote) || !nf_interface_towards(remote, &interface) ||
        json_object_get(exam->interfaces, interface.name))
        return;
    json_object_set_new(exam->interfaces, interface.name, json_true());
    for (enum nf_offload offload = 0; offload < NF_OFFLOAD_COUNT; offload++) {
        if (!nf_interface_lacks(&interface, offload))
            continue;
        find(exam, "offloads", WARNING,
             "%s has the offload '%s' off, which costs CPU\nethtool -K %s %s on", interface.name,
             switches[offload], interface.name, switches[offload]);
        whole = false;
    }
    if (whole)
        find(exam, "offloads", OK, "%s batches and checksums packets", interface.name);
}

/* ---- Daemons ---- */

static void note_unreached(struct examination *exam, const struct nf_error *error)
{
    if (error->status == NETFOLD_ERR_KEY)
        find(exam, "key", PROBLEM,
             "%s\nuse the daemon's cluster key or a tenant's key from it; an aggregator takes a "
             "tenant's only with --controller",
             error->message);
    else if (error->status == NETFOLD_ERR_VERSION)
        find(exam, "reach", PROBLEM, "%s\nrun the same release on both hosts", error->message);
    else
        find(exam, "reach", PROBLEM,
             "%s\nstart the daemon, check its --listen, and open that TCP port in any firewall",
             error->message);
}

static void check_path(struct examination *exam, const char *name, struct nf_address remote,
                       uint64_t token)
{
    struct nf_address local;
    struct nf_error error;
    uint32_t mtu = 0;

    if (!nf_route_lookup(&remote, &local, &mtu, &error)) {
        find(exam, "reach", PROBLEM, "%s: %s\ngive it an --advertise that this host has a route to",
             name, error.message);
        return;
    }
    uint32_t ceiling = nf_block_for_mtu(mtu, &remote);
    uint32_t block = nf_sound(&exam->transport, remote, token, ceiling);
    if (block == 0) {
        find(exam, "reach", PROBLEM,
             "%s answers on TCP, but not on UDP at %s\nopen that UDP port, and let the replies "
             "back in",
             name, nf_address_format(&remote).text);
        return;
    }
    uint32_t carried = block + NF_HEADER_SIZE + (nf_address_is_v4(&remote) ? 28 : 48);
    find(exam, "reach", OK, "%s answers on TCP and UDP, and takes the key", name);
    if (block == ceiling)
        find(exam, "mtu", OK, "packets of %u bytes reach %s", carried, name);
    else
        find(exam, "mtu", WARNING,
             "the route to %s has an MTU of %u, but packets over about %u bytes are lost\ngive "
             "every link on the way one MTU; until then, jobs use smaller packets",
             name, mtu, carried);
    check_interface(exam, &remote);
}

static void check_aggregator(struct examination *exam, const struct nf_endpoint *endpoint)
{
    struct nf_link link = {0};
    struct nf_address address;
    struct nf_error error;
    uint64_t token = 0;
    json_t *reply = NULL;

    snprintf(link.name, sizeof link.name, "aggregator %s", endpoint->name);
    if (nf_random_bytes(&token, sizeof token, &error) &&
        nf_call_dial(exam->hub, &link, endpoint, &exam->settings.key, NF_CLI_PATIENCE, &error)) {
        address = *nf_channel_peer(link.channel);
        reply = nf_call(
            exam->hub, &link,
            json_pack("{ss so}", "type", "probe", "token", nf_json_bytes(&token, sizeof token)),
            "opened", NF_CLI_PATIENCE, &error);
    }
    if (reply) {
        nf_message_address(reply, "advertise", &address);
        check_path(exam, link.name, address, token);
        check_buffer(exam, link.name, nf_message_count(reply, "buffer"));
    } else {
        note_unreached(exam, &error);
    }
    json_decref(reply);
    nf_link_close(&link);
}

static void check_controller(struct examination *exam)
{
    const struct nf_endpoint *controller = &exam->settings.controller;
    struct nf_address address;
    struct nf_error error;
    json_t *state = nf_status_fetch(exam->hub, controller, &exam->settings.key, &address, &error);
    const json_t *aggregators = json_object_get(state, "aggregators");

    if (!state)
        note_unreached(exam, &error);
    else if (json_array_size(aggregators) == 0)
        find(exam, "reach", WARNING,
             "controller %s has no aggregator, so jobs fold on their own ranks\nstart 'netfold agg "
             "--controller %s'",
             controller->name, controller->name);
    else
        find(exam, "reach", OK, "controller %s answers, and takes the key", controller->name);
    for (size_t i = 0; i < json_array_size(aggregators); i++) {
        struct nf_address listed = {0};

        nf_message_address(json_array_get(aggregators, i), "address", &listed);
        struct nf_endpoint endpoint = nf_endpoint_seen_by(listed, &address);
        check_aggregator(exam, &endpoint);
    }
    json_decref(state);
}

static void check_all(struct examination *exam)
{
    const struct nf_settings *settings = &exam->settings;

    check_key(exam);
    check_buffer(exam, "this host", exam->transport.udp->sockets[0].buffer);
    check_batching(exam);
    check_nccl(exam);
    if (settings->controller.name[0])
        check_controller(exam);
    for (uint32_t i = 0; i < settings->aggregator_count; i++)
        check_aggregator(exam, &settings->aggregators[i]);
    if (!nf_settings_daemon(settings, 0))
        find(exam, "reach", WARNING,
             "no daemon is named, so jobs fold on their own ranks\nset NETFOLD_CONTROLLER or "
             "NETFOLD_AGG");
}

json_t *nf_examine(void)
{
    static struct examination exam;
    struct nf_error error;

    exam.findings = json_array();
    exam.interfaces = json_object();
    if (nf_transports_open(&exam.transport, &error) &&
        nf_settings_read(&exam.settings, NULL, &error) &&
        nf_udp_add_socket(exam.transport.udp, NF_UDP, (struct nf_address){0}, exam.settings.ports,
                          exam.settings.udp, &error))
        exam.hub = nf_hub_create(exam.settings.ports, &error);
    if (exam.hub)
        check_all(&exam);
    else
        find(&exam, "settings", PROBLEM, "%s\na job would stop at this too", error.message);
    nf_hub_destroy(exam.hub);
    nf_transports_close(&exam.transport);
    nf_settings_free(&exam.settings);
    json_decref(exam.interfaces);
    return exam.findings;
}
