#include "controller/registry.h"

#include "base/clock.h"
#include "controller/jobs.h"
#include "daemon/journal.h"

#include <stdlib.h>
#include <string.h>

#define SILENCE (3 * NF_SECOND) /* six of its reports */

struct nf_registered *nf_registry_find(const struct nf_controller *controller, const char *address)
{
    struct nf_registered *aggregator = address ? controller->aggregators : NULL;

    while (aggregator && strcmp(aggregator->address.text, address) != 0)
        aggregator = aggregator->next;
    return aggregator;
}

struct nf_registered *nf_registry_at(const struct nf_controller *controller, uint32_t node)
{
    struct nf_registered *aggregator = node == NF_NONE ? NULL : controller->aggregators;

    while (aggregator && (aggregator->node != node || aggregator->draining))
        aggregator = aggregator->next;
    return aggregator;
}

/* What it has measured no longer holds. */
static void forget_links(struct nf_registered *aggregator)
{
    struct nf_map *map = &aggregator->controller->map;
    const nf_numbers *arcs =
        aggregator->node == NF_NONE ? NULL : &map->topology->nodes.at[aggregator->node].arcs;

    for (uint32_t i = 0; arcs && i < arcs->count; i++) {
        map->gauges[arcs->at[i]] = (struct nf_gauge){0};
        if (!nf_registry_at(aggregator->controller, nf_arc_to(map->topology, arcs->at[i])))
            map->gauges[arcs->at[i] ^ 1] = (struct nf_gauge){0};
    }
}

static void remove_aggregator(struct nf_registered *aggregator, const char *why)
{
    struct nf_controller *controller = aggregator->controller;
    struct nf_registered **link = &controller->aggregators;

    if (why)
        nf_journal(aggregator->draining ? NF_INFO : NF_WARNING, "aggregator gone", "{ss so}",
                   "address", aggregator->address.text, "why", nf_json_text(why));
    while (*link != aggregator)
        link = &(*link)->next;
    *link = aggregator->next;
    forget_links(aggregator);
    controller->changed = controller->planning.due = true;
    nf_channel_close(aggregator->channel);
    json_decref(aggregator->host);
    json_decref(aggregator->leases);
    json_decref(aggregator->holders);
    free(aggregator);
}

/* ---- Tenants' leases ---- */

static void rule(struct nf_registered *aggregator, const char *job, const char *key,
                 const struct nf_error *refusal)
{
    nf_channel_send(aggregator->channel,
                    json_pack("{ss ss ss so*}", "type", "ruling", "job", job, "key", key, "refusal",
                              refusal ? nf_message_from_error(refusal) : NULL));
}

static void answer_request(struct nf_registered *aggregator, const json_t *request)
{
    const char *id = nf_message_text(request, "job");
    const char *key = nf_message_text(request, "key");
    const struct nf_admitted *job = nf_jobs_find(aggregator->controller, id);
    struct nf_error error;
    bool allowed = nf_policy_allows(&aggregator->controller->policy, key, &error) &&
                   ((job && strcmp(job->key, key) == 0 && nf_job_has(job, aggregator)) ||
                    nf_fail(&error, NETFOLD_ERR_SYSTEM,
                            "its controller has not given it to this tenant's job"));

    rule(aggregator, id, key, allowed ? NULL : &error);
}

static void evict_revoked(struct nf_registered *aggregator)
{
    const char *job = NULL;
    json_t *key = NULL;
    struct nf_error error;

    json_object_foreach (aggregator->leases, job, key) {
        if (json_is_string(key) &&
            !nf_policy_allows(&aggregator->controller->policy, json_string_value(key), &error))
            rule(aggregator, job, json_string_value(key), &error);
    }
}

static bool has_ended_any(json_t *before, const json_t *now)
{
    const char *job = NULL;
    json_t *key = NULL;

    json_object_foreach (before, job, key) {
        if (!json_object_get(now, job))
            return true;
    }
    return false;
}

static void take_leases(struct nf_registered *aggregator, json_t *message)
{
    bool draining = json_is_true(json_object_get(message, "draining"));
    json_t *leases = json_object_get(message, "leases");
    struct nf_controller *controller = aggregator->controller;

    if (draining && !aggregator->draining)
        nf_journal(NF_INFO, "aggregator draining", "{ss}", "address", aggregator->address.text);
    controller->planning.due |= draining != aggregator->draining || !aggregator->leases ||
                                has_ended_any(aggregator->leases, leases);
    controller->changed = true;
    aggregator->draining = draining;
    nf_json_put(&aggregator->leases, json_is_object(leases) ? json_incref(leases) : json_object());
    evict_revoked(aggregator);
}

/* ---- Its links ---- */

static void ask_to_watch(struct nf_registered *aggregator)
{
    const struct nf_controller *controller = aggregator->controller;
    const struct nf_topology *topology = controller->map.topology;
    const nf_numbers *arcs =
        aggregator->node == NF_NONE ? NULL : &topology->nodes.at[aggregator->node].arcs;
    json_t *neighbours = json_object();

    for (uint32_t i = 0; arcs && i < arcs->count; i++) {
        uint32_t node = nf_arc_to(topology, arcs->at[i]);
        const struct nf_registered *other = nf_registry_at(controller, node);
        const char *address = other ? other->address.text : topology->nodes.at[node].address;

        if (address && topology->links.at[arcs->at[i] / 2].circuits == 0)
            json_object_set_new(neighbours, nf_topo_name(topology, node), json_string(address));
    }
    nf_channel_send(aggregator->channel,
                    json_pack("{ss so}", "type", "watch", "neighbours", neighbours));
}

/* A link is measured where it is sent on, or else where it arrives. */
static void take_traffic(struct nf_registered *aggregator, json_t *message)
{
    struct nf_controller *controller = aggregator->controller;
    struct nf_map *map = &controller->map;
    nf_time time = nf_message_count(message, "time");
    const char *name = NULL;
    json_t *counts = NULL;

    nf_odometer_read(&aggregator->folded, nf_message_count(message, "folded_bytes"), time);
    aggregator->resent_bytes = nf_message_count(message, "resent_bytes");
    if (nf_registry_at(controller, aggregator->node) != aggregator)
        return;
    json_object_foreach (json_object_get(message, "links"), name, counts) {
        uint32_t neighbour = nf_topo_find(map->topology, name);
        uint32_t arc = neighbour == NF_NONE
                           ? NF_NONE
                           : nf_topo_find_arc(map->topology, aggregator->node, neighbour);

        if (arc == NF_NONE || map->topology->links.at[arc / 2].circuits > 0)
            continue;
        controller->shifted |= nf_map_sample(map, arc, nf_message_count(counts, "sent"), time);
        if (!nf_registry_at(controller, neighbour))
            controller->shifted |=
                nf_map_sample(map, arc ^ 1, nf_message_count(counts, "received"), time);
    }
}

/* ---- Coming and going ---- */

static void take_message(struct nf_handler *handler, struct nf_channel *channel, json_t *message)
{
    struct nf_registered *aggregator = NF_CONTAINER(handler, struct nf_registered, handler);

    aggregator->heard_at = nf_now();
    if (nf_daemon_answer_beat(channel, message))
        return;
    if (nf_message_is(message, "may"))
        answer_request(aggregator, message);
    else if (nf_message_is(message, "leases"))
        take_leases(aggregator, message);
    else if (nf_message_is(message, "traffic"))
        take_traffic(aggregator, message);
    else if (nf_message_is(message, "close"))
        remove_aggregator(aggregator, "it has stopped");
}

static void lose(struct nf_handler *handler, struct nf_channel *channel, const struct nf_error *why)
{
    struct nf_registered *aggregator = NF_CONTAINER(handler, struct nf_registered, handler);

    (void)channel;
    aggregator->channel = NULL;
    remove_aggregator(aggregator, why->message);
}

static void locate(struct nf_registered *aggregator)
{
    const struct nf_map *map = &aggregator->controller->map;

    aggregator->node = nf_map_find(map, aggregator->host);
    if (map->topology &&
        (aggregator->node == NF_NONE || !map->topology->nodes.at[aggregator->node].aggregates))
        nf_journal(NF_WARNING,
                   "aggregator matches no node with agg, and serves only jobs without a plan",
                   "{ss}", "address", aggregator->address.text);
}

static bool check_request(const struct nf_channel *channel, const json_t *request,
                          struct nf_address *address, struct nf_error *error)
{
    if (nf_key_tenant(nf_channel_key(channel)).text[0])
        return nf_fail(error, NETFOLD_ERR_KEY, "only the operator's key registers a daemon");
    if (!nf_message_address(request, "address", address) || address->port == 0 ||
        nf_message_count(request, "job_memory") == 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the request is malformed");
    if (nf_address_is_any(address))
        memcpy(address->ip, nf_channel_peer(channel)->ip, sizeof address->ip);
    return true;
}

/* Its neighbours may know its address only now. */
static void start_watching(struct nf_registered *aggregator)
{
    const struct nf_controller *controller = aggregator->controller;

    for (struct nf_registered *other = controller->aggregators; other; other = other->next) {
        if (other == aggregator ||
            (other->node != NF_NONE && aggregator->node != NF_NONE &&
             nf_topo_find_arc(controller->map.topology, other->node, aggregator->node) != NF_NONE))
            ask_to_watch(other);
    }
}

void nf_registry_add(struct nf_controller *controller, struct nf_channel *channel, json_t *request)
{
    struct nf_registered *aggregator = calloc(1, sizeof *aggregator);
    struct nf_address address;
    struct nf_error error;

    if (!(aggregator ? check_request(channel, request, &address, &error)
                     : nf_fail_memory(&error))) {
        controller->refused++;
        nf_channel_refuse(channel, &error);
        free(aggregator);
        return;
    }
    *aggregator = (struct nf_registered){{take_message, lose},
                                         controller,
                                         NULL,
                                         channel,
                                         nf_address_format(&address),
                                         json_incref(request),
                                         .job_memory = nf_message_count(request, "job_memory"),
                                         .heard_at = nf_now()};
    aggregator->regions = nf_message_count(request, "memory") / aggregator->job_memory;
    json_object_set_new(request, "address", json_string(aggregator->address.text));
    struct nf_registered *earlier = nf_registry_find(controller, aggregator->address.text);
    if (earlier)
        remove_aggregator(earlier, "it has registered again");
    struct nf_registered **end = &controller->aggregators;
    while (*end)
        end = &(*end)->next;
    *end = aggregator;
    nf_channel_adopt(channel, &aggregator->handler);
    nf_channel_trust(channel);
    locate(aggregator);
    start_watching(aggregator);
    nf_journal(NF_INFO, "aggregator registered", "{ss ss* so}", "address", aggregator->address.text,
               "node",
               aggregator->node == NF_NONE
                   ? NULL
                   : nf_topo_name(controller->map.topology, aggregator->node),
               "regions", nf_json_count(aggregator->regions));
}

void nf_registry_refresh(struct nf_controller *controller)
{
    for (struct nf_registered *aggregator = controller->aggregators; aggregator;
         aggregator = aggregator->next)
        locate(aggregator);
    for (struct nf_registered *aggregator = controller->aggregators; aggregator;
         aggregator = aggregator->next) {
        ask_to_watch(aggregator);
        evict_revoked(aggregator);
    }
}

void nf_registry_expire(struct nf_controller *controller, nf_time now)
{
    for (struct nf_registered *aggregator = controller->aggregators, *next = NULL; aggregator;
         aggregator = next) {
        next = aggregator->next;
        if (now > aggregator->heard_at + SILENCE && !nf_channel_has_input(aggregator->channel))
            remove_aggregator(aggregator, "it is silent");
    }
}

void nf_registry_clear(struct nf_controller *controller)
{
    for (struct nf_registered *aggregator = controller->aggregators, *next = NULL; aggregator;
         aggregator = next) {
        next = aggregator->next;
        nf_channel_send(aggregator->channel, json_pack("{ss}", "type", "close"));
        remove_aggregator(aggregator, NULL);
    }
}
