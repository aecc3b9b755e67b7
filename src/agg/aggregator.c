#include "agg/aggregator.h"

#include "agg/metrics.h"
#include "agg/registration.h"
#include "agg/view.h"
#include "base/clock.h"
#include "daemon/event_log.h"

#include <signal.h>
#include <stdlib.h>

#define PORT_TRIES 16 /* A port that is free for TCP may be taken for UDP. */

struct nf_agg {
    struct nf_daemon daemon;
    struct nf_agg_config config;
    struct nf_admission admission;
    struct nf_registration registration;
    struct nf_catalog plugins;
    nf_time started_at;
    nf_time drain_deadline;
};

/* Only the controller knows whether a tenant's key is revoked, so tenants meet there. */
static void accept_channel(struct nf_daemon *daemon, struct nf_channel *channel,
                           const struct nf_message *message)
{
    struct nf_agg *agg = NF_CONTAINER(daemon, struct nf_agg, daemon);
    struct nf_error error;

    if (message->type == NF_MSG_OPEN || message->type == NF_MSG_PROBE) {
        nf_admission_open(&agg->admission, channel, message);
    } else if (message->type == NF_MSG_STATUS) {
        nf_agg_send_state(&agg->admission, channel, &message->status, agg->started_at);
    } else if (nf_relay_server_takes(message)) {
        nf_relay_service_accept(&daemon->relay, channel, message);
    } else if (nf_key_is_tenants(nf_channel_key(channel))) {
        nf_error_set(&error, NETFOLD_ERR_NETWORK, NF_TENANTS_MEET);
        nf_channel_refuse(channel, &error);
    } else {
        nf_rendezvous_service_accept(&daemon->rendezvous, channel, message);
    }
}

static void take_data(struct nf_acceptor *acceptor, int fd, const struct nf_preface *preface)
{
    struct nf_agg *agg = NF_CONTAINER(acceptor, struct nf_agg, daemon.acceptor);

    nf_dataplane_adopt(agg->admission.dataplane, fd, preface);
}

/* A lease shows that the controller has given the job this aggregator, within the quota. */
static bool knows_job(struct nf_daemon *daemon, const char *key, uint64_t job,
                      struct nf_error *error)
{
    return nf_admission_has_job(&NF_CONTAINER(daemon, struct nf_agg, daemon)->admission, key,
                                job) ||
           nf_fail(error, NETFOLD_ERR_SYSTEM, "it relays only for a tenant's job that has a lease");
}

static nf_time tick(struct nf_daemon *daemon)
{
    struct nf_agg *agg = NF_CONTAINER(daemon, struct nf_agg, daemon);
    nf_time deadline = nf_min(nf_admission_tick(&agg->admission), agg->drain_deadline);

    if (agg->admission.draining && (agg->admission.jobs == 0 || nf_now() >= agg->drain_deadline))
        nf_daemon_stop(daemon);
    if (agg->admission.jobs > 0) /* Their diagnoses wake it often enough. */
        nf_load_refresh(&agg->admission.load, agg->admission.dataplane);
    return agg->config.controller.name[0]
               ? nf_min(deadline, nf_registration_tick(&agg->registration))
               : deadline;
}

/* The ports stay open while it drains, so that a successor cannot share them. */
static void signalled(struct nf_daemon *daemon, int signal)
{
    struct nf_agg *agg = NF_CONTAINER(daemon, struct nf_agg, daemon);

    if (signal == SIGHUP) {
        nf_server_reload(agg->admission.server);
        return;
    }
    if (signal == SIGINT || agg->admission.draining) {
        nf_daemon_stop(daemon);
        return;
    }
    nf_log_event(NF_INFO, "draining", "{so}", "jobs", nf_json_count(agg->admission.jobs));
    agg->drain_deadline = nf_now() + agg->config.drain_time;
    nf_admission_drain(&agg->admission);
}

/* TCP goes first: it fails if another aggregator has the port, which a shared UDP
 * port would not. */
static bool listen_on(struct nf_agg *agg, struct nf_agg_config *config, struct nf_error *error)
{
    for (int tries = config->daemon.listen.port ? 1 : PORT_TRIES; tries > 0; tries--) {
        struct nf_address address = config->daemon.listen;
        struct nf_listener *listener =
            nf_daemon_listen(&agg->daemon, &address, &config->daemon.ring, error);

        if (!listener)
            return false;
        agg->admission.dataplane = nf_dataplane_start(
            address, config->udp, (uint32_t)config->threads, agg->admission.xdp, error);
        if (agg->admission.dataplane) {
            config->daemon.listen = address;
            return true;
        }
        nf_listener_close(listener);
    }
    return false;
}

static bool set_up(struct nf_agg *agg, struct nf_agg_config *config, struct nf_error *error)
{
    agg->daemon = (struct nf_daemon){
        accept_channel, tick, signalled, {nf_agg_routes, &agg->admission}, knows_job};
    agg->admission = (struct nf_admission){&agg->config, &agg->plugins};
    agg->started_at = nf_now();
    agg->drain_deadline = NF_NEVER;
    config->daemon.ring.tenants = config->controller.name[0] != '\0';
    if (config->plugins && !nf_catalog_load(&agg->plugins, config->plugins, error))
        return nf_fail(error, error->status, "--plugins: %s", error->message);
    if (config->xdp) {
        agg->admission.xdp = nf_xdp_open(config->xdp, config->job_memory,
                                         config->memory / config->job_memory, error);
        if (!agg->admission.xdp)
            return false;
    }
    if (!nf_daemon_open(&agg->daemon, &config->daemon, error)) /* From here on, SIGHUP is caught. */
        return false;
    agg->daemon.acceptor.take_data = take_data;
    agg->config = *config;
    agg->admission.server = nf_server_create(&agg->config.serving, &config->daemon.ring, error);
    if (!agg->admission.server || !listen_on(agg, config, error))
        return false;
    if (config->advertise.port == 0)
        config->advertise.port = config->daemon.listen.port;
    agg->config = *config;
    nf_registration_start(&agg->registration, agg->daemon.loop, &agg->admission);
    return nf_server_start(agg->admission.server,
                           nf_dataplane_take_query_socket(agg->admission.dataplane), config->udp,
                           error);
}

struct nf_agg *nf_agg_create(struct nf_agg_config *config, struct nf_error *error)
{
    struct nf_agg *agg = calloc(1, sizeof *agg);

    if (agg ? set_up(agg, config, error) : nf_fail_memory(error))
        return agg;
    nf_agg_destroy(agg);
    return NULL;
}

struct nf_daemon *nf_agg_daemon(struct nf_agg *agg)
{
    return &agg->daemon;
}

void nf_agg_announce(const struct nf_agg *agg)
{
    const struct nf_xdp_interface *interface = NULL;

    for (uint32_t i = 0; (interface = nf_xdp_interface(agg->admission.xdp, i)); i++)
        nf_log_event(NF_INFO, "attached", "{so ss}", "interface", nf_json_text(interface->name),
                     "xdp", interface->native ? "native" : "generic");
    nf_dataplane_announce(agg->admission.dataplane);
    if (agg->config.serving.engine.kind == NF_ENGINE_PHOTONIC)
        nf_log_event(NF_WARNING, "answers come from a numerical model of optical hardware", "{}");
}

void nf_agg_register(struct nf_agg *agg)
{
    while (agg->config.controller.name[0] && agg->registration.state == NF_UNTRIED)
        event_base_loop(agg->daemon.base, EVLOOP_ONCE);
}

void nf_agg_run(struct nf_agg *agg)
{
    nf_daemon_run(&agg->daemon);
    nf_log_event(NF_INFO, "stopped", "{so}", "jobs", nf_json_count(agg->admission.jobs));
}

void nf_agg_destroy(struct nf_agg *agg)
{
    if (!agg)
        return;
    nf_admission_clear(&agg->admission);
    nf_registration_stop(&agg->registration);
    nf_server_destroy(agg->admission.server);
    nf_dataplane_stop(agg->admission.dataplane);
    nf_xdp_close(agg->admission.xdp);
    nf_daemon_close(&agg->daemon);
    free(agg);
}
