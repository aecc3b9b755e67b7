#include "tools/sim/host.h"

#include "tools/sim/operators.h"

#include <stdlib.h>
#include <string.h>

#define PATIENCE (600 * NF_SECOND)
#define WAKE_LATENCY (20 * NF_MICROSECOND) /* at most; packets that come meanwhile form a batch */

/* A packet that waits for the flush. A zero-copy one is read only then, as the real sink reads it,
 * so that a buffer which is reused too early shows. */
struct held {
    struct nf_datagram *datagram;
    uint32_t to;
    const struct nf_header *zero_copy_header;
    const void *zero_copy_payload;
    struct held *next;
};

struct nf_sim_host {
    struct nf_sink sink;
    struct nf_sim_world *world;
    uint32_t number;
    struct held *held;
    struct held **held_end;
    nf_time wake_at;
    nf_time frozen_until;

    struct nf_rank *rank; /* NULL in an aggregator */
    struct nf_sim_part *parts;
    uint32_t started;
    uint32_t ended;
    nf_time start_at; /* of the next operation */

    struct nf_node *nodes[NF_LANES_MAX];
    struct nf_counters counters;
};

static void hold(struct nf_sink *sink, const struct nf_send *send)
{
    struct nf_sim_host *host = NF_CONTAINER(sink, struct nf_sim_host, sink);
    struct nf_datagram *datagram = malloc(sizeof *datagram + NF_HEADER_SIZE + send->length);
    struct held *held = malloc(sizeof *held);

    if (!datagram || !held) {
        host->world->events.out_of_memory = true;
        free(datagram);
        free(held);
        return;
    }
    *datagram = (struct nf_datagram){host->number, false, NF_HEADER_SIZE + send->length};
    *held = (struct held){.datagram = datagram, .to = send->route->handle};
    memcpy(datagram->bytes, send->header, NF_HEADER_SIZE);
    if (send->length > 0 && send->zero_copy)
        held->zero_copy_payload = send->payload;
    else if (send->length > 0)
        memcpy(datagram->bytes + NF_HEADER_SIZE, send->payload, send->length);
    if (send->zero_copy && send->payload == send->header + 1)
        held->zero_copy_header = send->header;
    *host->held_end = held;
    host->held_end = &held->next;
}

static void flush(struct nf_sim_host *host, nf_time now)
{
    while (host->held) {
        struct held *held = host->held;
        struct nf_datagram *datagram = held->datagram;

        if (held->zero_copy_header)
            memcpy(datagram->bytes, held->zero_copy_header, NF_HEADER_SIZE);
        if (held->zero_copy_payload)
            memcpy(datagram->bytes + NF_HEADER_SIZE, held->zero_copy_payload,
                   datagram->size - NF_HEADER_SIZE);
        nf_sim_network_send(&host->world->network, datagram, held->to, now);
        host->held = held->next;
        free(held);
    }
    host->held_end = &host->held;
}

static void wake_by(struct nf_sim_host *host, nf_time at)
{
    if (at >= host->wake_at)
        return;
    host->wake_at = at;
    nf_events_push(&host->world->events,
                   (struct nf_event){.at = at, .kind = NF_EVENT_WAKE, .host = host->number});
}

static struct nf_uplink uplink_to(void *context, uint32_t lane, uint32_t parent)
{
    const struct nf_sim_world *world = context;

    (void)lane;
    return (struct nf_uplink){{.handle = parent}, 2 * world->scenario->links.delay + WAKE_LATENCY};
}

static bool become_rank(struct nf_sim_host *host)
{
    const struct nf_sim_world *world = host->world;
    struct nf_rank_config config = {
        .plan = &world->plan, .rank = host->number, .sink = &host->sink, .timeout = PATIENCE};

    for (uint32_t lane = 0; lane < world->plan.lane_count; lane++)
        config.uplinks[lane] =
            uplink_to(host->world, lane, world->plan.lanes[lane].parents[host->number]);
    struct nf_rank *rank = nf_rank_create(&config);
    if (rank && host->rank)
        nf_rank_succeed(rank, host->rank);
    host->rank = rank ? rank : host->rank;
    return rank != NULL;
}

bool nf_sim_host_replay(struct nf_sim_host *host, uint64_t lanes, const uint8_t *holdings)
{
    return nf_rank_replay(host->rank, lanes, holdings, uplink_to, host->world);
}

/* What it had yet to send is lost with it. */
bool nf_sim_host_crash(struct nf_sim_host *host)
{
    bool was_up = false;

    for (struct held *held = host->held, *next = NULL; held; held = next) {
        next = held->next;
        free(held->datagram);
        free(held);
    }
    host->held = NULL;
    host->held_end = &host->held;
    for (uint32_t lane = 0; lane < NF_LANES_MAX; lane++) {
        was_up |= host->nodes[lane] != NULL;
        nf_node_destroy(host->nodes[lane]);
        host->nodes[lane] = NULL;
    }
    return was_up;
}

static bool become_aggregator(struct nf_sim_host *host)
{
    const struct nf_plan *plan = &host->world->plan;

    nf_sim_host_crash(host);
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        if (plan->lanes[lane].parents[host->number] == NF_ABSENT)
            continue;
        struct nf_node_config config = nf_plan_node(plan, lane, host->number, 0);
        config.catalog = plan->catalog ? &nf_sim_aggregators_catalog : NULL;
        config.parent.handle = plan->lanes[lane].parents[host->number];
        host->nodes[lane] = nf_node_create(&config, &host->sink, &host->counters);
        if (!host->nodes[lane])
            return false;
    }
    return true;
}

bool nf_sim_host_adopt_plan(struct nf_sim_host *host)
{
    return host->number < host->world->plan.ranks ? become_rank(host) : become_aggregator(host);
}

/* How long a rank stalls for, if it does. */
static nf_time draw_stall(struct nf_sim_world *world)
{
    const struct nf_scenario *scenario = world->scenario;

    if (!nf_draw_chance(&world->random, scenario->stalls / scenario->ranks))
        return 0;
    return scenario->stall - nf_draw_below(&world->random, scenario->stall / 2 + 1);
}

struct nf_sim_host *nf_sim_host_create(struct nf_sim_world *world, uint32_t number)
{
    struct nf_sim_host *host = calloc(1, sizeof *host);

    if (!host)
        return NULL;
    host->sink.send = hold;
    host->world = world;
    host->number = number;
    host->held_end = &host->held;
    host->wake_at = NF_NEVER;
    host->start_at = draw_stall(world);
    host->parts = calloc(world->scenario->operations, sizeof *host->parts);
    wake_by(host, 0);
    if (host->parts && nf_sim_host_adopt_plan(host))
        return host;
    nf_sim_host_destroy(host);
    return NULL;
}

void nf_sim_host_destroy(struct nf_sim_host *host)
{
    if (!host)
        return;
    nf_sim_host_crash(host);
    for (uint32_t i = host->ended; i < host->started; i++)
        nf_sim_part_release(&host->parts[i]);
    free(host->parts);
    nf_rank_destroy(host->rank);
    free(host);
}

static bool is_spoilt(const struct nf_scenario *scenario, uint32_t index)
{
    return scenario->mismatch && index == scenario->operations - 1;
}

static void start_next(struct nf_sim_host *host, nf_time now)
{
    struct nf_sim_world *world = host->world;
    struct nf_sim_call call = world->calls[host->started];

    if (is_spoilt(world->scenario, host->started) &&
        call.salt / 8 % world->plan.ranks == host->number)
        call = nf_sim_spoil(call);
    struct nf_sim_part *part = &host->parts[host->started++];
    if (!nf_sim_part_prepare(part, &call, &world->plan, host->number,
                             world->scenario->site || nf_draw_chance(&world->random, 0.5))) {
        world->events.out_of_memory = true;
        return;
    }
    nf_rank_start(host->rank, &part->operation);
    host->start_at = now + draw_stall(world);
    host->frozen_until = now + draw_stall(world);
}

static void check_outcome(struct nf_sim_host *host, uint32_t index)
{
    struct nf_sim_world *world = host->world;
    const struct nf_operation *operation = &host->parts[index].operation;
    const struct nf_error *error = nf_rank_error(host->rank);
    const char *fault = NULL;

    if (is_spoilt(world->scenario, index))
        fault = error && error->status == NETFOLD_ERR_MISMATCH ? NULL : "a mismatch went unseen";
    else if (operation->state == NF_FAILED)
        fault = error->message;
    else if (!nf_sim_part_is_right(&host->parts[index], &world->calls[index]))
        fault = "the result is wrong";
    world->mismatch_seen |= is_spoilt(world->scenario, index);
    if (fault)
        nf_error_set(&world->failure, NETFOLD_ERR_MISMATCH, "rank %u, operation %u: %s",
                     host->number, index + 1, fault);
}

static bool may_start(const struct nf_sim_host *host)
{
    const struct nf_scenario *scenario = host->world->scenario;

    return host->started < scenario->operations && host->started - host->ended < scenario->depth;
}

static void run_program(struct nf_sim_host *host, nf_time now)
{
    if (may_start(host) && now >= host->start_at)
        start_next(host, now);
    wake_by(host, nf_max(nf_rank_step(host->rank, now), now));
    flush(host, now);
    while (host->ended < host->started && host->parts[host->ended].operation.state != NF_RUNNING) {
        check_outcome(host, host->ended);
        nf_sim_part_release(&host->parts[host->ended++]);
        if (host->ended + 1 == host->world->scenario->operations)
            host->world->last_started_at = now;
        host->world->ranks_finished += host->ended == host->world->scenario->operations;
    }
    if (may_start(host))
        wake_by(host, nf_max(host->start_at, now));
}

static void receive(struct nf_sim_host *host, const struct nf_datagram *datagram, nf_time now)
{
    struct nf_route from = {.handle = datagram->from};
    struct nf_packet packet;
    enum nf_verdict verdict = nf_packet_parse(&packet, datagram->bytes, datagram->size);

    if (verdict == NF_ACCEPTED) {
        struct nf_node *node = host->nodes[packet.header.lane];

        packet.header.flags |= datagram->marked ? NF_CONGESTED : 0;
        verdict = host->rank ? nf_rank_receive(host->rank, &packet, &from, now)
                  : node     ? nf_node_receive(node, &packet, &from)
                             : NF_STALE;
    }
    if (verdict > NF_STALE)
        nf_error_set(&host->world->failure, NETFOLD_ERR_MISMATCH,
                     "host %u refused a packet from host %u as %s", host->number, datagram->from,
                     nf_verdict_name(verdict));
    wake_by(host, now + nf_draw_below(&host->world->random, WAKE_LATENCY));
}

void nf_sim_host_handle(struct nf_sim_host *host, struct nf_event event)
{
    if (event.kind == NF_EVENT_WAKE && event.at != host->wake_at)
        return; /* an earlier wake-up replaced it */
    if (event.kind == NF_EVENT_WAKE)
        host->wake_at = NF_NEVER;

    if (event.at < host->frozen_until && event.kind == NF_EVENT_WAKE) {
        wake_by(host, host->frozen_until + 1);
    } else if (event.at < host->frozen_until) {
        event.at = host->frozen_until;
        nf_events_push(&host->world->events, event);
    } else if (event.kind == NF_EVENT_ARRIVAL) {
        receive(host, event.datagram, event.at);
        free(event.datagram);
    } else if (host->rank) {
        run_program(host, event.at);
    } else {
        flush(host, event.at);
    }
}

bool nf_sim_host_interrupt(struct nf_sim_host *host, struct nf_event event)
{
    if (event.at < host->frozen_until) {
        nf_sim_host_handle(host, event);
        return false;
    }
    flush(host, event.at);
    wake_by(host, event.at);
    return true;
}

struct nf_rank *nf_sim_host_core(const struct nf_sim_host *host)
{
    return host->rank;
}

const struct nf_counters *nf_sim_host_counters(const struct nf_sim_host *host)
{
    return host->rank ? nf_rank_counters(host->rank) : &host->counters;
}
