#include "base/clock.h"
#include "controller/jobs.h"
#include "controller/placement.h"
#include "controller/planning.h"
#include "controller/registry.h"
#include "controller/routes.h"
#include "controller/switching.h"
#include "controller/view.h"
#include "daemon/event_log.h"
#include "planning/planner/planner.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define REVIEW_INTERVAL (250 * NF_MILLISECOND)

static void send_state(struct nf_controller *controller, struct nf_channel *channel,
                       const struct nf_status *request)
{
    struct nf_tenant_name tenant = nf_key_tenant(nf_channel_key(channel));

    nf_state_send(channel,
                  nf_view_state(controller, nf_job_view_make(tenant.text, request), false));
}

static void accept_channel(struct nf_daemon *daemon, struct nf_channel *channel,
                           const struct nf_message *message)
{
    struct nf_controller *controller = NF_CONTAINER(daemon, struct nf_controller, daemon);
    struct nf_error error;

    if (!nf_policy_allows(&controller->policy, nf_channel_key(channel), &error)) {
        controller->refused++;
        nf_channel_refuse(channel, &error);
    } else if (message->type == NF_MSG_ANNOUNCE) {
        nf_registry_add(controller, channel, &message->announce);
    } else if (message->type == NF_MSG_ADMIT) {
        nf_jobs_add(controller, channel, &message->admit);
    } else if (message->type == NF_MSG_STATUS) {
        send_state(controller, channel, &message->status);
    } else if (nf_relay_server_takes(message)) {
        nf_relay_service_accept(&daemon->relay, channel, message);
    } else {
        nf_rendezvous_service_accept(&daemon->rendezvous, channel, message);
    }
}

static bool knows_job(struct nf_daemon *daemon, const char *key, uint64_t id,
                      struct nf_error *error)
{
    const struct nf_controller *controller = NF_CONTAINER(daemon, struct nf_controller, daemon);
    const struct nf_admitted *job = nf_jobs_find(controller, id);

    return nf_policy_allows(&controller->policy, key, error) &&
           ((job && strcmp(job->key, key) == 0) ||
            nf_fail(error, NETFOLD_ERR_SYSTEM,
                    "it relays only for a tenant's job that it has admitted"));
}

/* Changes nothing unless both files are good. */
static bool read_files(struct nf_controller *controller, struct nf_error *error)
{
    struct nf_controller_config *config = &controller->config;
    struct nf_topology *topology = config->topology
                                       ? nf_topology_load(config->topology, &config->options, error)
                                       : config->loaded;
    struct nf_policy policy = {0};
    struct nf_map map = {0};

    config->loaded = NULL;
    if (!(topology ? nf_map_open(&map, topology, error) : !config->topology) ||
        !nf_switching_check(controller, topology ? topology : controller->map.topology, error) ||
        (config->policy && !nf_policy_load(&policy, config->policy, error))) {
        nf_map_close(&map);
        nf_arena_free(&policy.arena);
        return false;
    }
    nf_arena_free(&controller->policy.arena);
    controller->policy = policy;
    if (map.topology) {
        nf_subprocess_cancel(&controller->planning.subprocess);
        nf_switching_reset(controller);
        nf_map_close(&controller->map);
        controller->map = map;
    }
    return true;
}

/* A change of circuits that was dropped halfway would leave jobs on dark ones. */
static void reload(struct nf_controller *controller)
{
    struct nf_error error;

    if (!controller->reload_due || controller->switching.stage != NF_STEADY)
        return;
    controller->reload_due = false;
    if (read_files(controller, &error)) {
        nf_registry_refresh(controller);
        nf_jobs_refresh(controller);
        controller->changed = controller->planning.due = true;
        nf_log_event(NF_INFO, "reloaded", "{}");
    } else {
        nf_log_event(NF_WARNING, "not reloaded", "{so}", "why", nf_json_text(error.message));
    }
}

static nf_time tick(struct nf_daemon *daemon)
{
    struct nf_controller *controller = NF_CONTAINER(daemon, struct nf_controller, daemon);
    nf_time now = nf_now();

    reload(controller);
    if (controller->changed || now >= controller->review_at) {
        controller->review_at = now + REVIEW_INTERVAL;
        nf_registry_expire(controller, now);
        nf_registry_extend_history(controller, now);
        nf_jobs_expire(controller, now);
        nf_placement_review(controller, now);
        nf_switching_review(controller, now);
        nf_planning_review(controller, now);
        nf_switching_follow_plans(controller, now);
        controller->changed = false;
    }
    return controller->jobs || controller->aggregators || nf_switching_is_on(controller)
               ? controller->review_at
               : NF_NEVER;
}

static void signalled(struct nf_daemon *daemon, int signal)
{
    struct nf_controller *controller = NF_CONTAINER(daemon, struct nf_controller, daemon);

    if (signal != SIGHUP)
        nf_daemon_stop(daemon);
    controller->reload_due = signal == SIGHUP;
    reload(controller);
}

static bool set_up(struct nf_controller *controller, struct nf_controller_config *config,
                   struct nf_error *error)
{
    controller->daemon =
        (struct nf_daemon){accept_channel,
                           tick,
                           signalled,
                           {nf_controller_routes, controller, nf_controller_authorize},
                           knows_job};
    config->daemon.ring.tenants = true;
    controller->config = *config;
    controller->started_at = nf_now();
    return read_files(controller, error) && (!controller->map.topology || nf_planner_load(error)) &&
           nf_daemon_open(&controller->daemon, &config->daemon, error) &&
           nf_daemon_listen(&controller->daemon, &config->daemon.listen, &config->daemon.ring,
                            error);
}

struct nf_controller *nf_controller_create(struct nf_controller_config *config,
                                           struct nf_error *error)
{
    struct nf_controller *controller = calloc(1, sizeof *controller);

    if (controller ? set_up(controller, config, error) : nf_fail_memory(error))
        return controller;
    nf_controller_destroy(controller);
    return NULL;
}

bool nf_controller_serve_http(struct nf_controller *controller, int listener,
                              struct nf_error *error)
{
    return nf_web_adopt(&controller->daemon.web, listener, error);
}

void nf_controller_run(struct nf_controller *controller)
{
    nf_daemon_turn(&controller->daemon);
    nf_daemon_run(&controller->daemon);
    nf_log_event(NF_INFO, "stopped", "{}");
}

void nf_controller_destroy(struct nf_controller *controller)
{
    if (!controller)
        return;
    nf_subprocess_cancel(&controller->planning.subprocess);
    nf_switching_reset(controller);
    nf_arena_free(&controller->switching.arena);
    nf_jobs_clear(controller);
    nf_registry_clear(controller);
    nf_daemon_close(&controller->daemon);
    nf_map_close(&controller->map);
    nf_arena_free(&controller->policy.arena);
    nf_arena_free(&controller->regions.arena);
    free(controller);
}
