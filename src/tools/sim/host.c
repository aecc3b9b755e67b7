#include "tools/sim/host.h"

#include "tools/sim/channel.h"
#include "tools/sim/site.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_PORT 2 /* A host's port gives its number, and its IP address its machine. */
#define SPINS_MAX 1000
#define SHORT_ABSENCE (5 * NF_SECOND) /* Of a daemon. A job takes about as long to get over it. */

struct nf_sim_held {
    struct nf_datagram *datagram;
    uint32_t to;
    struct nf_sim_held *next;
};

/* ---- Addresses ---- */

/* A job on one machine uses only the daemons on its loopback. */
static struct nf_address address_of(const struct nf_sim_world *world, uint32_t number)
{
    uint32_t ranks = world->scenario->ranks;
    const struct nf_sim_place *places = world->network.places;
    uint32_t machine = places[number].machine;
    bool is_loopback = number >= ranks && places[ranks].machine == 1;

    return (struct nf_address){
        .ip = {[10] = 0xff,
               0xff,
               is_loopback ? 127 : 10,
               1,
               (uint8_t)(machine >> 8),
               (uint8_t)machine},
        .port = (uint16_t)(FIRST_PORT + number),
    };
}

struct nf_sim_host *nf_sim_host_at(const struct nf_sim_world *world,
                                   const struct nf_address *address)
{
    uint32_t number =
        address->port == NF_SIM_MASTER_PORT ? 0 : address->port - (uint32_t)FIRST_PORT;

    return number < world->host_count ? world->hosts[number] : NULL;
}

bool nf_sim_nat_separates(const struct nf_sim_host *a, const struct nf_sim_host *b)
{
    const struct nf_sim_world *world = a->world;

    return world->scenario->nat && nf_max(a->number, b->number) < world->scenario->ranks &&
           world->network.places[a->number].machine != world->network.places[b->number].machine;
}

/* ---- Packets ---- */

static void hold(struct nf_sink *sink, const struct nf_send *send)
{
    struct nf_sim_host *host = NF_CONTAINER(sink, struct nf_sim_host, sink);
    uint32_t to = send->route->remote.port - (uint32_t)FIRST_PORT;

    if (to >= host->world->host_count) {
        NF_SIM_FAIL(host->world, "host %u sent a packet to no host", host->number);
        return;
    }
    if (nf_sim_nat_separates(host, host->world->hosts[to])) {
        if (send->header->kind != NF_HELLO)
            NF_SIM_FAIL(host->world, "rank %u sent data to rank %u, beyond a NAT", host->number,
                        to);
        return;
    }
    struct nf_datagram *datagram =
        nf_need(malloc(sizeof *datagram + NF_HEADER_SIZE + send->length));
    struct nf_sim_held *held = nf_need(malloc(sizeof *held));
    *datagram = (struct nf_datagram){
        .from = host->number,
        .ect = send->ect,
        .is_hello = nf_is_hello_or_echo(send->header),
        .size = NF_HEADER_SIZE + send->length,
    };
    *held = (struct nf_sim_held){.datagram = datagram, .to = to};
    memcpy(datagram->bytes, send->header, NF_HEADER_SIZE);
    memcpy(datagram->bytes + NF_HEADER_SIZE, send->payload, send->length);
    if (host->world->scenario->encrypts && !nf_sim_nonces_add(&host->world->nonces, datagram))
        NF_SIM_FAIL(host->world, "host %u used a nonce twice", host->number);
    *host->held_end = held;
    host->held_end = &held->next;
}

void nf_sim_host_flush(struct nf_sim_host *host)
{
    while (host->held) {
        struct nf_sim_held *held = host->held;
        nf_time delay = held->datagram->is_hello
                            ? nf_sim_site_delay(host->world->scenario->site, host->number, held->to)
                            : 0;

        nf_sim_network_send(&host->world->network, held->datagram, held->to,
                            host->world->now + delay);
        host->held = held->next;
        free(held);
    }
    host->held_end = &host->held;
}

static void drop_held(struct nf_sim_host *host)
{
    for (struct nf_sim_held *held = host->held, *next = NULL; held; held = next) {
        next = held->next;
        free(held->datagram);
        free(held);
    }
    host->held = NULL;
    host->held_end = &host->held;
}

static void receive(struct nf_sim_host *host, const struct nf_datagram *datagram)
{
    struct nf_sim_world *world = host->world;
    uint64_t *random = datagram->is_hello ? &world->control_random : &world->data_random;
    struct nf_route from = {.remote = world->hosts[datagram->from]->address};
    struct nf_packet packet;
    enum nf_verdict verdict = nf_packet_parse(&packet, datagram->bytes, datagram->size);

    if (verdict == NF_ACCEPTED) {
        packet.traffic_class = datagram->marked ? NF_ECN_CE : nf_traffic_class(0, datagram->ect);
        packet.header.flags |= datagram->marked ? NF_CONGESTED : 0;
        verdict = host->kind->receive(host, &packet, &from);
    }
    if (datagram->damaged && verdict == NF_ACCEPTED)
        NF_SIM_FAIL(world, "host %u took a damaged packet", host->number);
    if (verdict > NF_STALE && !datagram->damaged)
        NF_SIM_FAIL(world, "host %u refused a packet from host %u as %s", host->number,
                    datagram->from, nf_verdict_name(verdict));
    nf_sim_host_wake_data(host, world->now + nf_draw_below(random, NF_SIM_WAKE_LATENCY));
}

/* ---- Time ---- */

static nf_time *timer_of(struct nf_sim_host *host, enum nf_event_kind kind)
{
    return kind == NF_EVENT_WAKE_DATA ? &host->data_at : &host->control_at;
}

static void wake(struct nf_sim_host *host, enum nf_event_kind kind, nf_time at)
{
    nf_time *timer = timer_of(host, kind);

    at = nf_max(at, host->world->now);
    if (at >= *timer)
        return;
    *timer = at;
    nf_events_push(&host->world->events,
                   (struct nf_event){.at = at, .kind = kind, .host = host->number});
}

void nf_sim_host_wake_data(struct nf_sim_host *host, nf_time at)
{
    wake(host, NF_EVENT_WAKE_DATA, at);
}

void nf_sim_host_wake_control(struct nf_sim_host *host, nf_time at)
{
    wake(host, NF_EVENT_WAKE_CONTROL, at);
}

static void step_control(struct nf_sim_host *host)
{
    struct nf_sim_world *world = host->world;

    if (!host->is_running && world->now >= host->starts_at) {
        host->is_running = true;
        world->network.places[host->number].is_off = false;
        host->kind->start(host);
    }
    nf_time deadline = host->is_running ? host->kind->step_control(host) : host->starts_at;
    host->spins = deadline <= world->now ? host->spins + 1 : 0;
    if (host->spins > SPINS_MAX)
        NF_SIM_FAIL_AS(world, NF_SIM_MISUSE, "the control thread of host %u never sleeps",
                       host->number);
    nf_sim_host_wake_control(host, deadline);
}

static void handle_wake_up(struct nf_sim_host *host, struct nf_event event)
{
    nf_time *timer = timer_of(host, event.kind);

    if (event.at != *timer)
        return; /* An earlier wake-up has replaced it. */
    *timer = NF_NEVER;
    if (host->is_running && event.at < host->frozen_until)
        wake(host, event.kind, host->frozen_until + 1);
    else if (event.kind == NF_EVENT_WAKE_CONTROL)
        step_control(host);
    else if (host->is_running)
        host->kind->step_data(host);
}

void nf_sim_host_handle(struct nf_sim_host *host, struct nf_event event)
{
    if (event.kind != NF_EVENT_ARRIVAL) {
        handle_wake_up(host, event);
    } else if (event.at < host->frozen_until) {
        event.at = host->frozen_until;
        nf_events_push(&host->world->events, event);
    } else {
        if (host->is_running)
            receive(host, event.datagram);
        free(event.datagram);
    }
}

/* ---- Its life ---- */

void nf_sim_host_init(struct nf_sim_host *host, const struct nf_sim_host_kind *kind,
                      struct nf_sim_world *world, uint32_t number, nf_time starts_at)
{
    *host = (struct nf_sim_host){
        .kind = kind,
        .world = world,
        .number = number,
        .address = address_of(world, number),
        .starts_at = starts_at,
        .data_at = NF_NEVER,
        .control_at = NF_NEVER,
        .sink = {hold},
        .held_end = &host->held,
    };
    world->hosts[number] = host;
    nf_sim_host_wake_control(host, starts_at);
}

bool nf_sim_host_may_be_absent(struct nf_sim_host *daemon, nf_time duration)
{
    struct nf_sim_world *world = daemon->world;

    if (!world->scenario->nat)
        return true;
    if (world->now < world->calm_at &&
        (duration > SHORT_ABSENCE || world->calm_at > world->now + world->timeout / 2))
        return false;
    world->calm_at = world->outage_calm_at =
        nf_max(world->calm_at, world->now) + duration + SHORT_ABSENCE;
    return true;
}

void nf_sim_host_stop(struct nf_sim_host *host, bool silently, nf_time restart_at)
{
    if (!host->is_running)
        return;
    host->is_running = false;
    host->frozen_until = 0;
    host->world->network.places[host->number].is_off = silently;
    nf_sim_channels_sever(host, silently);
    host->kind->stop(host);
    drop_held(host);
    host->starts_at = restart_at;
    nf_sim_host_wake_control(host, restart_at);
}
