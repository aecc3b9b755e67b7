#include "tools/doctor/doctor.h"

#include "base/known_variables.h"
#include "base/units.h"
#include "client/launcher.h"
#include "tools/doctor/interfaces.h"
#include "tools/doctor/job.h"
#include "tools/doctor/nat.h"
#include "tools/doctor/offloads.h"
#include "tools/doctor/round_trip.h"
#include "tools/doctor/status.h"
#include "tools/doctor/tcp_path.h"
#include "util/nccl_settings.h"
#include "util/prefix.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define BUFFER_ADVICE "sysctl -w net.core.rmem_max=4194304 net.core.wmem_max=4194304"

/* ---- This host ---- */

static void check_variables(struct nf_doctor *doctor)
{
    struct nf_unknown_variable unknown = {0};

    while (nf_unknown_variable_next(&unknown))
        nf_doctor_report(doctor, "variables", NF_SEVERITY_WARNING,
                         "nothing reads %s\nthe nearest name is %s", unknown.name, unknown.nearest);
}

static void check_key(struct nf_doctor *doctor)
{
    const char *path = nf_variable("NETFOLD_KEY_FILE");
    struct stat file;

    if (!path)
        nf_doctor_report(
            doctor, "key", NF_SEVERITY_WARNING,
            "there is no key, so only daemons without one will answer\nset NETFOLD_KEY_FILE; "
            "'netfold keygen' makes a key");
    else if (stat(path, &file) == 0 && S_ISREG(file.st_mode) && file.st_mode & S_IROTH)
        nf_doctor_report(
            doctor, "key", NF_SEVERITY_WARNING,
            "every user of this host can read the key %s\nchmod o-r the file in NETFOLD_KEY_FILE",
            doctor->settings.key.name);
    else if (nf_key_is_tenants(doctor->settings.key.name) && !doctor->settings.controller.name[0])
        nf_doctor_report(doctor, "key", NF_SEVERITY_WARNING,
                         "%s is a tenant's key, which starts no job on an aggregator alone\nset "
                         "NETFOLD_CONTROLLER",
                         doctor->settings.key.name);
    else
        nf_doctor_report(doctor, "key", NF_SEVERITY_OK, "the key is %s", doctor->settings.key.name);
}

static void check_nccl_plugin(struct nf_doctor *doctor, struct nf_arena *arena,
                              const char *directory)
{
    void *plugin = dlopen(nf_arena_print(arena, "%s/" NF_NCCL_PLUGIN, directory), RTLD_NOW);
    const char *(*find_obstacle)(void) = plugin ? dlsym(plugin, "netfold_nccl_obstacle") : NULL;

    if (!find_obstacle)
        nf_doctor_report(doctor, "nccl", NF_SEVERITY_WARNING,
                         "the NCCL plugin does not load: %s\ninstall netfold again", dlerror());
    else if (find_obstacle())
        nf_doctor_report(doctor, "nccl", NF_SEVERITY_WARNING, "the NCCL plugin in %s stays out\n%s",
                         directory, find_obstacle());
    else
        nf_doctor_report(doctor, "nccl", NF_SEVERITY_OK,
                         "the NCCL plugin in %s loads, and 'netfold exec' switches it in",
                         directory);
}

static void check_nccl(struct nf_doctor *doctor)
{
    struct nf_arena arena = {0};
    const char *other = nf_other_nccl_plugin(&arena);
    const char *enabled = nf_nccl_setting(&arena, "NCCL_COLLNET_ENABLE");
    struct nf_error error;
    char libraries[PATH_MAX];

    if (other)
        nf_doctor_report(
            doctor, "nccl", NF_SEVERITY_WARNING,
            "NCCL has the plugin %s, so 'netfold exec' leaves it alone\nto use netfold's "
            "instead, set NCCL_NET_PLUGIN=netfold",
            other);
    else if (!nf_prefix_libraries(&arena, libraries, &error))
        nf_doctor_report(doctor, "nccl", NF_SEVERITY_WARNING, "the NCCL plugin was not found\n%s",
                         error.message);
    else if (enabled && strcmp(enabled, "0") == 0)
        nf_doctor_report(doctor, "nccl", NF_SEVERITY_WARNING,
                         "NCCL will not sum through netfold\nunset NCCL_COLLNET_ENABLE");
    else
        check_nccl_plugin(doctor, &arena, libraries);
    nf_arena_free(&arena);
}

static void check_buffer(struct nf_doctor *doctor, const char *whose, uint64_t buffer)
{
    if (buffer >= NF_BUFFER_DEFAULT)
        nf_doctor_report(doctor, "buffers", NF_SEVERITY_OK, "a socket of %s holds %s", whose,
                         nf_spell_size(buffer).text);
    else
        nf_doctor_report(
            doctor, "buffers", NF_SEVERITY_WARNING,
            "a socket of %s holds only %s, which slows links above a few Gbit/s\nthere, leave "
            "NETFOLD_SOCKET_BUFFER unset, and run: " BUFFER_ADVICE,
            whose, nf_spell_size(buffer).text);
}

static void check_interface(struct nf_doctor *doctor, const struct nf_address *remote)
{
    static const char *const switches[NF_OFFLOAD_COUNT] = {"gro", "gso", "tx"};
    struct nf_interface interface;
    bool whole = true;

    if (nf_address_is_loopback(remote) || !nf_interface_towards(remote, &interface))
        return;
    for (uint32_t i = 0; i < doctor->interfaces.count; i++) {
        if (strcmp(doctor->interfaces.at[i].name, interface.name) == 0)
            return;
    }
    NF_PUSH(doctor->arena, doctor->interfaces, interface);
    for (enum nf_offload offload = 0; offload < NF_OFFLOAD_COUNT; offload++) {
        if (!nf_interface_lacks(&interface, offload))
            continue;
        nf_doctor_report(doctor, "offloads", NF_SEVERITY_WARNING,
                         "%s has the offload '%s' off, which costs CPU\nethtool -K %s %s on",
                         interface.name, switches[offload], interface.name, switches[offload]);
        whole = false;
    }
    if (whole)
        nf_doctor_report(doctor, "offloads", NF_SEVERITY_OK, "%s batches and checksums packets",
                         interface.name);
}

/* ---- Daemons ---- */

static void note_unreached(struct nf_doctor *doctor, const struct nf_error *error)
{
    if (error->status == NETFOLD_ERR_KEY)
        nf_doctor_report(
            doctor, "key", NF_SEVERITY_PROBLEM,
            "%s\nuse the daemon's cluster key or a tenant's key from it; an aggregator takes a "
            "tenant's only with --controller",
            error->message);
    else if (error->status == NETFOLD_ERR_INVALID && !doctor->settings.encrypts)
        nf_doctor_report(doctor, "encryption", NF_SEVERITY_PROBLEM, "%s\nunset NETFOLD_ENCRYPT",
                         error->message);
    else if (error->status == NETFOLD_ERR_VERSION)
        nf_doctor_report(doctor, "reach", NF_SEVERITY_PROBLEM,
                         "%s\nrun the same release on both hosts", error->message);
    else
        nf_doctor_report(
            doctor, "reach", NF_SEVERITY_PROBLEM,
            "%s\nstart the daemon, check its --listen, and open that TCP port in any firewall",
            error->message);
}

static void check_path(struct nf_doctor *doctor, const char *name, struct nf_address remote,
                       struct nf_sealer *sealer, uint64_t token, const struct nf_opened *offer)
{
    struct nf_address local;
    struct nf_error error;
    uint32_t mtu = 0;

    if (!nf_route_lookup(&remote, &local, &mtu, &error)) {
        nf_doctor_report(doctor, "reach", NF_SEVERITY_PROBLEM,
                         "%s: %s\ngive it an --advertise that this host has a route to", name,
                         error.message);
        return;
    }
    uint32_t ceiling = nf_block_for_mtu(mtu, &remote);
    struct nf_path_findings path = {0};

    if (doctor->settings.transport != NF_ONLY_TCP)
        path = nf_probe_path(&(struct nf_prober){&doctor->transports, sealer, token},
                             (struct nf_route){remote}, ceiling);
    uint32_t block = path.block;
    if (block == 0 && doctor->settings.transport != NF_ONLY_UDP) {
        nf_doctor_check_tcp(doctor, name, remote, sealer, token);
        return;
    }
    if (block == 0) {
        nf_doctor_report(
            doctor, "reach", NF_SEVERITY_PROBLEM,
            "%s answers on TCP, but not on UDP at %s\nopen that UDP port, and let the replies "
            "back in",
            name, nf_address_format(&remote).text);
        return;
    }
    uint32_t carried = nf_packet_for_block(block, &remote);
    nf_doctor_report(doctor, "reach", NF_SEVERITY_OK,
                     "%s answers on TCP and UDP, and takes the key", name);
    if (block == ceiling)
        nf_doctor_report(doctor, "mtu", NF_SEVERITY_OK, "packets of %u bytes reach %s", carried,
                         name);
    else
        nf_doctor_report(
            doctor, "mtu", NF_SEVERITY_WARNING,
            "the route to %s has an MTU of %u, but packets of that size are lost, while those "
            "of %u bytes get through\ngive every link on the way one MTU; until then, jobs use "
            "smaller packets",
            name, mtu, carried);
    nf_doctor_judge_path(doctor, name, &path);
    nf_doctor_judge_round_trip(doctor, name, &path, offer);
    check_interface(doctor, &remote);
}

/* The aggregator echoes hellos only while the channel is open. */
static void check_aggregator(struct nf_doctor *doctor, const struct nf_endpoint *endpoint)
{
    const struct nf_settings *settings = &doctor->settings;
    const struct nf_message *reply = NULL;
    struct nf_rpc rpc;
    struct nf_error error;
    struct nf_probe probe = {.sealing.is_clear = !settings->encrypts};
    struct nf_sealer sealer;

    nf_sealer_init(&sealer, &doctor->transports.sink);
    if (nf_rpc_open(&rpc, "aggregator", endpoint, &settings->key, settings->ports,
                    NF_COMMAND_TIMEOUT, &error) &&
        nf_random_bytes(&probe.token, sizeof probe.token, &error) &&
        nf_random_bytes(probe.sealing.key, sizeof probe.sealing.key, &error) &&
        nf_sealer_open(&sealer, settings->encrypts ? probe.sealing.key : NULL, 0, &error))
        reply = nf_rpc_call(&rpc, NF_MESSAGE(PROBE, .probe = probe), NF_MSG_OPENED, &error);
    if (reply) {
        const struct nf_address *advertised = &reply->opened.advertise;
        struct nf_address remotes[NF_INTERFACES_MAX];
        uint32_t count = nf_doctor_find_rails(
            doctor, rpc.server.name, &reply->opened,
            advertised->port ? advertised : nf_reconnect_address(&rpc.server), remotes);

        for (uint32_t i = 0; i < count; i++) {
            const char *name = count == 1
                                   ? rpc.server.name
                                   : nf_arena_print(doctor->arena, "%s by %s", rpc.server.name,
                                                    nf_address_format(&remotes[i]).text);

            check_path(doctor, name, remotes[i], &sealer, probe.token, &reply->opened);
        }
        nf_doctor_check_nat(doctor, rpc.server.name, nf_reconnect_address(&rpc.server),
                            reply->opened.source);
        check_buffer(doctor, rpc.server.name, reply->opened.buffer);
    } else {
        note_unreached(doctor, &error);
    }
    nf_rpc_close(&rpc);
    nf_sealer_free(&sealer);
}

static void check_controller(struct nf_doctor *doctor)
{
    const struct nf_endpoint *controller = &doctor->settings.controller;
    struct nf_address address;
    struct nf_error error;
    json_t *state = nf_status_fetch(controller, &doctor->settings.key, doctor->settings.ports,
                                    &address, &error);
    const json_t *aggregators = json_object_get(state, "aggregators");

    if (!state)
        note_unreached(doctor, &error);
    else if (json_array_size(aggregators) == 0)
        nf_doctor_report(
            doctor, "reach", NF_SEVERITY_WARNING,
            "controller %s has no aggregator, so jobs fold on their own ranks\nstart 'netfold agg "
            "--controller %s'",
            controller->name, controller->name);
    else
        nf_doctor_report(doctor, "reach", NF_SEVERITY_OK,
                         "controller %s answers, and takes the key", controller->name);
    for (size_t i = 0; i < json_array_size(aggregators); i++) {
        struct nf_address listed = {0};

        nf_address_parse(
            json_string_value(json_object_get(json_array_get(aggregators, i), "address")), &listed);
        struct nf_endpoint endpoint = nf_endpoint_seen_by(listed, &address);
        check_aggregator(doctor, &endpoint);
    }
    json_decref(state);
}

static void check_encryption(struct nf_doctor *doctor)
{
    struct nf_error error;
    struct nf_aead *aead = doctor->settings.encrypts ? nf_aead_create(&error) : NULL;

    if (aead)
        nf_doctor_report(doctor, "encryption", NF_SEVERITY_OK,
                         "packets are sealed with AES-128-OCB");
    else if (doctor->settings.encrypts)
        nf_doctor_report(doctor, "encryption", NF_SEVERITY_PROBLEM,
                         "%s\na job would stop at this too", error.message);
    else
        nf_doctor_report(
            doctor, "encryption", NF_SEVERITY_WARNING,
            "anyone on the path can read and alter packets\nunset NETFOLD_ENCRYPT, unless the "
            "network is trusted");
    nf_aead_destroy(aead);
}

static void check_daemons(struct nf_doctor *doctor)
{
    const struct nf_settings *settings = &doctor->settings;

    if (settings->controller.name[0])
        check_controller(doctor);
    for (uint32_t i = 0; i < settings->aggregator_count; i++)
        check_aggregator(doctor, &settings->aggregators[i]);
}

/* ---- The whole ---- */

/* Returns false if the settings allow no check. Close the transports and free the settings even so.
 */
static bool check_host(struct nf_doctor *doctor, struct nf_error *error)
{
    check_variables(doctor);
    if (!nf_transports_open(&doctor->transports, error) ||
        !nf_settings_read(&doctor->settings, NULL, error) ||
        !nf_udp_add_socket(doctor->transports.udp, NF_UDP, (struct nf_address){0},
                           doctor->settings.ports, doctor->settings.udp, error)) {
        nf_doctor_report(doctor, "settings", NF_SEVERITY_PROBLEM,
                         "%s\na job would stop at this too", error->message);
        return false;
    }
    check_key(doctor);
    check_encryption(doctor);
    nf_doctor_check_interfaces(doctor);
    check_buffer(doctor, "this host", doctor->transports.udp->sockets[0].buffer);
    nf_doctor_check_kernel(doctor);
    check_nccl(doctor);
    return true;
}

static void run_alone(struct nf_doctor *doctor)
{
    struct nf_error error;

    if (!check_host(doctor, &error))
        return;
    check_daemons(doctor);
    if (!nf_settings_daemon(&doctor->settings, 0))
        nf_doctor_report(doctor, "reach", NF_SEVERITY_WARNING,
                         "no path was tested, since no daemon is named; jobs fold on their own "
                         "ranks\nset NETFOLD_CONTROLLER or NETFOLD_AGG, or start the doctor on "
                         "all hosts with your launcher");
}

/* Only rank 0 asks the daemons, and last, so that a dead one holds up no other rank. What it finds
 * to be fine would only repeat the job's paths.
 *
 * A script may run the doctor in only some of a job's ranks. Each then reports on its own host. */
static void run_as_rank(struct nf_doctor *doctor, nf_time duration, struct nf_doctor_result *result)
{
    netfold_comm *comm = nf_doctor_join(&result->failure);
    bool has_joined = comm != NULL;
    bool lacks_ranks = !comm && result->failure.status == NETFOLD_ERR_PEER;
    struct nf_error error;
    bool is_fit = check_host(doctor, &error);

    if (comm && is_fit)
        result->job = nf_doctor_check_job(doctor, comm, duration, &result->failure);
    else if (comm)
        netfold_comm_abort(comm, error.message);
    netfold_comm_destroy(comm);
    result->is_silent &= !lacks_ranks;
    if (result->is_silent || !is_fit)
        return;
    uint32_t first = doctor->findings.count;
    check_daemons(doctor);
    if (result->job) {
        nf_doctor_keep_findings(doctor, first, false);
        nf_doctor_judge_job(doctor, result->job);
    } else if (lacks_ranks) {
        nf_doctor_report(doctor, "job", NF_SEVERITY_WARNING,
                         "only this host is checked: %s\nstart the doctor as every rank, or give "
                         "--local, which waits for none",
                         result->failure.message);
    } else {
        nf_doctor_report(doctor, "job", NF_SEVERITY_PROBLEM, "%s\n%s", result->failure.message,
                         has_joined
                             ? "the job failed while its paths were being tested"
                             : "a job would stop at this too; --local checks one host alone");
    }
}

/* Returns a job of one rank unless a launcher has started several. */
static struct nf_identity find_identity(struct nf_doctor *doctor)
{
    struct nf_identity identity;
    struct nf_error error;

    if (!nf_identity_is_given())
        return (struct nf_identity){.size = 1};
    if (nf_identity_read(&identity, &error))
        return identity;
    nf_doctor_report(doctor, "job", NF_SEVERITY_WARNING, "only this host is checked\n%s",
                     error.message);
    return (struct nf_identity){.size = 1};
}

struct nf_doctor_result nf_doctor_run(struct nf_arena *arena, struct nf_doctor_options options)
{
    struct nf_doctor *doctor = NF_NEW(arena, struct nf_doctor, 1);

    doctor->arena = arena;
    struct nf_identity identity =
        options.is_local ? (struct nf_identity){.size = 1} : find_identity(doctor);
    struct nf_doctor_result result = {.is_silent = identity.rank > 0};

    if (identity.size > 1)
        run_as_rank(doctor, options.duration, &result);
    else
        run_alone(doctor);
    nf_transports_close(&doctor->transports);
    nf_settings_free(&doctor->settings);
    result.findings = doctor->findings;
    return result;
}
