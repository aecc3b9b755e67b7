#include "controller/registry.h"

#include "base/clock.h"
#include "controller/jobs.h"
#include "daemon/event_log.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SILENCE (3 * NF_SECOND) /* As long as six of its reports take. */
#define HISTORY_INTERVAL NF_SECOND

_Static_assert(NF_NODE_NAME_SIZE > NF_TOPO_NAME_MAX, "a message holds any node's name");

struct nf_registered *nf_registry_find(const struct nf_controller *controller,
                                       const struct nf_address *address)
{
    struct nf_registered *aggregator = controller->aggregators;

    while (aggregator && memcmp(&aggregator->location.address, address, sizeof *address) != 0)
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

/* Resets the gauges of the links that only this aggregator has measured. */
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
        nf_log_event(aggregator->draining ? NF_INFO : NF_WARNING, "aggregator gone", "{ss so}",
                     "address", nf_registered_name(aggregator).text, "why", nf_json_text(why));
    while (*link != aggregator)
        link = &(*link)->next;
    *link = aggregator->next;
    forget_links(aggregator);
    controller->changed = controller->planning.due = true;
    nf_channel_close(aggregator->channel);
    nf_message_free(aggregator->leases);
    free(aggregator);
}

/* ---- Tenants' leases ---- */

static int by_job_and_key(const void *a, const void *b)
{
    const struct nf_leaseholder *left = a;
    const struct nf_leaseholder *right = b;

    if (left->job != right->job)
        return left->job < right->job ? -1 : 1;
    return strcmp(left->key, right->key);
}

static bool lists_holder(const struct nf_lease_report *leases, const struct nf_leaseholder *holder)
{
    return leases->holders_count > 0 &&
           bsearch(holder, leases->holders, leases->holders_count, sizeof *holder, by_job_and_key);
}

const struct nf_lease_report *nf_registered_leases(const struct nf_registered *aggregator)
{
    static const struct nf_lease_report empty;

    return aggregator->leases ? &aggregator->leases->leases : &empty;
}

bool nf_registered_has_lease(const struct nf_registered *aggregator, uint64_t job, const char *key)
{
    struct nf_leaseholder holder = {job};

    snprintf(holder.key, sizeof holder.key, "%s", key);
    return lists_holder(nf_registered_leases(aggregator), &holder);
}

static void authorize(struct nf_registered *aggregator, const struct nf_leaseholder *holder)
{
    const struct nf_admitted *job = nf_jobs_find(aggregator->controller, holder->job);
    struct nf_authorization answer = {*holder};
    bool is_assigned = job && strcmp(job->key, holder->key) == 0 &&
                       nf_assignment_has(nf_job_assignment(job), &aggregator->location.address);

    if (nf_policy_allows(&aggregator->controller->policy, holder->key, &answer.refusal) &&
        !is_assigned)
        nf_error_set(&answer.refusal, NETFOLD_ERR_SYSTEM,
                     "its controller has not given it to this tenant's job");
    nf_channel_send(aggregator->channel, NF_MESSAGE(AUTHORIZATION, .authorization = answer));
}

static void evict_revoked(struct nf_registered *aggregator)
{
    const struct nf_lease_report *leases = nf_registered_leases(aggregator);
    struct nf_error error;

    for (uint32_t i = 0; i < leases->holders_count; i++) {
        if (!nf_policy_allows(&aggregator->controller->policy, leases->holders[i].key, &error))
            nf_channel_send(
                aggregator->channel,
                NF_MESSAGE(AUTHORIZATION, .authorization = {leases->holders[i], error}));
    }
}

static bool has_ended_any(const struct nf_lease_report *before, const struct nf_lease_report *after)
{
    for (uint32_t i = 0; i < before->holders_count; i++) {
        if (!lists_holder(after, &before->holders[i]))
            return true;
    }
    return false;
}

static void take_leases(struct nf_registered *aggregator, const struct nf_message *message)
{
    struct nf_controller *controller = aggregator->controller;
    struct nf_message *copy = nf_need(nf_message_copy(message));
    struct nf_lease_report *leases = &copy->leases;

    if (leases->holders_count > 0)
        qsort(leases->holders, leases->holders_count, sizeof *leases->holders, by_job_and_key);
    if (leases->draining && !aggregator->draining)
        nf_log_event(NF_INFO, "aggregator draining", "{ss}", "address",
                     nf_registered_name(aggregator).text);
    controller->planning.due |= leases->draining != aggregator->draining || !aggregator->leases ||
                                has_ended_any(nf_registered_leases(aggregator), leases);
    controller->changed = true;
    aggregator->draining = leases->draining;
    nf_message_free(aggregator->leases);
    aggregator->leases = copy;
    evict_revoked(aggregator);
}

/* ---- Its links ---- */

static void ask_to_watch(struct nf_registered *aggregator)
{
    const struct nf_controller *controller = aggregator->controller;
    const struct nf_topology *topology = controller->map.topology;
    const nf_numbers *arcs =
        aggregator->node == NF_NONE ? NULL : &topology->nodes.at[aggregator->node].arcs;
    struct nf_arena arena = {0};
    NF_LIST(struct nf_watched_link) links = {0};

    for (uint32_t i = 0; arcs && i < arcs->count && links.count < NF_WATCHED_LINKS_MAX; i++) {
        uint32_t node = nf_arc_to(topology, arcs->at[i]);
        const struct nf_registered *other = nf_registry_at(controller, node);
        struct nf_watched_link link = {0};

        if (other)
            link.address = other->location.address;
        snprintf(link.neighbour, sizeof link.neighbour, "%s", nf_topo_name(topology, node));
        if (topology->links.at[arcs->at[i] / 2].circuits == 0 &&
            (other || nf_address_parse(topology->nodes.at[node].address, &link.address)))
            NF_PUSH(&arena, links, link);
    }
    nf_channel_send(aggregator->channel, NF_MESSAGE(WATCH, .watch = {links.at, links.count}));
    nf_arena_free(&arena);
}

/* Each direction of a link is measured at its sender, or failing that at its receiver. */
static void take_traffic(struct nf_registered *aggregator, const struct nf_traffic *traffic)
{
    struct nf_controller *controller = aggregator->controller;
    struct nf_map *map = &controller->map;

    nf_rate_meter_read(&aggregator->folded, traffic->folded_bytes, traffic->time);
    aggregator->resent_bytes = traffic->resent_bytes;
    aggregator->processor = fmin(fmax(traffic->processor, 0), 1);
    aggregator->reserved = traffic->reserved;
    if (nf_registry_at(controller, aggregator->node) != aggregator)
        return;
    for (uint32_t i = 0; i < traffic->links_count; i++) {
        const struct nf_link_bytes *link = &traffic->links[i];
        uint32_t neighbour = nf_topo_find(map->topology, link->neighbour);
        uint32_t arc = neighbour == NF_NONE
                           ? NF_NONE
                           : nf_topo_find_arc(map->topology, aggregator->node, neighbour);

        if (arc == NF_NONE || map->topology->links.at[arc / 2].circuits > 0)
            continue;
        controller->shifted |= nf_map_sample(map, arc, link->sent, traffic->time);
        if (!nf_registry_at(controller, neighbour))
            controller->shifted |= nf_map_sample(map, arc ^ 1, link->received, traffic->time);
    }
}

/* ---- Coming and going ---- */

static void take_message(struct nf_registered *aggregator, const struct nf_message *message)
{
    aggregator->heard_at = nf_now();
    if (message->type == NF_MSG_AUTHORIZE) {
        authorize(aggregator, &message->authorize);
    } else if (message->type == NF_MSG_LEASES) {
        take_leases(aggregator, message);
    } else if (message->type == NF_MSG_TRAFFIC) {
        take_traffic(aggregator, &message->traffic);
    } else if (message->type == NF_MSG_CLOSE) {
        remove_aggregator(aggregator, "it has stopped");
    } else if (message->type == NF_MSG_REFUSAL) {
        remove_aggregator(aggregator, message->refusal.error.message);
    } else if (!nf_daemon_answer_heartbeat(aggregator->channel, message)) {
        struct nf_error why = nf_message_unexpected(message);

        nf_channel_send(aggregator->channel, NF_MESSAGE(REFUSAL, .refusal = {why}));
        remove_aggregator(aggregator, why.message);
    }
}

static void handle_event(struct nf_handler *handler, const struct nf_channel_event *event)
{
    struct nf_registered *aggregator = NF_CONTAINER(handler, struct nf_registered, handler);

    if (event->kind == NF_CHANNEL_CLOSED) {
        aggregator->channel = NULL;
        remove_aggregator(aggregator, event->why.message);
    } else {
        take_message(aggregator, event->message);
    }
}

static void locate(struct nf_registered *aggregator)
{
    const struct nf_map *map = &aggregator->controller->map;

    aggregator->node = nf_map_find(map, &aggregator->location);
    if (map->topology &&
        (aggregator->node == NF_NONE || !map->topology->nodes.at[aggregator->node].aggregates))
        nf_log_event(NF_WARNING,
                     "aggregator matches no node with agg, and serves only jobs without a plan",
                     "{ss}", "address", nf_registered_name(aggregator).text);
}

static bool check_request(const struct nf_channel *channel, const struct nf_announce *request,
                          struct nf_error *error)
{
    if (nf_key_is_tenants(nf_channel_key(channel)))
        return nf_fail(error, NETFOLD_ERR_KEY, "only the operator's key registers a daemon");
    return (request->location.address.port != 0 && request->job_memory != 0) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "the request is malformed");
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

void nf_registry_add(struct nf_controller *controller, struct nf_channel *channel,
                     const struct nf_announce *request)
{
    struct nf_registered *aggregator = calloc(1, sizeof *aggregator);
    struct nf_error error;

    if (!(aggregator ? check_request(channel, request, &error) : nf_fail_memory(&error))) {
        controller->refused++;
        nf_channel_refuse(channel, &error);
        free(aggregator);
        return;
    }
    *aggregator = (struct nf_registered){
        .handler = {handle_event},
        .controller = controller,
        .channel = channel,
        .location = request->location,
        .memory = request->memory,
        .job_memory = request->job_memory,
        .regions = request->memory / request->job_memory,
        .heard_at = nf_now(),
    };
    struct nf_address *address = &aggregator->location.address;
    if (nf_address_is_any(address))
        memcpy(address->ip, nf_channel_peer(channel)->ip, sizeof address->ip);
    struct nf_registered *earlier = nf_registry_find(controller, address);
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
    nf_log_event(NF_INFO, "aggregator registered", "{ss ss* so}", "address",
                 nf_registered_name(aggregator).text, "node",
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

void nf_registry_extend_history(struct nf_controller *controller, nf_time now)
{
    struct nf_history_point point = {now - controller->started_at};
    float *busiest = &point.values[NF_BUSIEST_PROCESSOR];

    if (now < controller->folding_noted_at + HISTORY_INTERVAL)
        return;
    for (const struct nf_registered *aggregator = controller->aggregators; aggregator;
         aggregator = aggregator->next) {
        point.values[NF_FOLDED_BY_ALL] += (float)aggregator->folded.rate;
        *busiest = fmaxf(*busiest, (float)aggregator->processor);
    }
    nf_history_add(&controller->folding, point);
    controller->folding_noted_at = now;
}

void nf_registry_clear(struct nf_controller *controller)
{
    for (struct nf_registered *aggregator = controller->aggregators, *next = NULL; aggregator;
         aggregator = next) {
        next = aggregator->next;
        nf_channel_send(aggregator->channel, NF_MESSAGE(CLOSE));
        remove_aggregator(aggregator, NULL);
    }
}
