#include "tools/sim/network.h"

#include <stdlib.h>
#include <string.h>

#define FRAMING 42 /* The Ethernet, IPv4 and UDP headers. */
#define IP_AND_UDP 28

static void drop(struct nf_sim_network *network, struct nf_datagram *datagram)
{
    network->dropped += !datagram->is_hello;
    free(datagram);
}

void nf_sim_network_lay_star(struct nf_sim_network *network, uint32_t ranks)
{
    network->star_ranks = ranks;
    network->queues = NF_NEW(&network->arena, struct nf_sim_queue, 2 * (size_t)ranks);
    for (uint32_t i = 0; i < 2 * ranks; i++)
        network->queues[i] = (struct nf_sim_queue){network->links.rate,
                                                   network->links.deep_hosts && i % 2 == 0, true};
}

bool nf_sim_network_connects(const struct nf_sim_network *network, uint32_t from, uint32_t to,
                             enum nf_sim_traffic traffic, nf_time now)
{
    const struct nf_sim_place *a = &network->places[from];
    const struct nf_sim_place *b = &network->places[to];

    return !a->is_off && !b->is_off &&
           (now >= network->cut_until[traffic] || a->is_beyond_cut == b->is_beyond_cut);
}

static bool fits(const struct nf_sim_network *network, const struct nf_datagram *datagram,
                 uint32_t to)
{
    const struct nf_sim_place *a = &network->places[datagram->from];
    const struct nf_sim_place *b = &network->places[to];

    return a->machine == b->machine || datagram->size + IP_AND_UDP <= nf_min(a->mtu, b->mtu);
}

static struct nf_sim_path find_path(const struct nf_sim_network *network,
                                    const struct nf_datagram *datagram, uint32_t to)
{
    uint32_t lane = (uint8_t)datagram->bytes[offsetof(struct nf_header, lane)];
    uint32_t ranks = datagram->is_hello && !network->queues_hellos ? 0 : network->star_ranks;

    if (network->router && !datagram->is_hello)
        return *network->router->find_path(network->router, lane, datagram->from, to);
    return (struct nf_sim_path){0, (uint32_t)(datagram->from < ranks) + (to < ranks),
                                network->links.loss, network->links.delay};
}

static struct nf_sim_queue *find_queue(const struct nf_sim_network *network,
                                       const struct nf_event *event, uint32_t hop)
{
    uint32_t from = event->datagram->from;

    if (network->router)
        return &network->queues[network->hops.at[event->datagram->path.first + hop]];
    return &network
                ->queues[hop == 0 && from < network->star_ranks ? 2 * from : 2 * event->host + 1];
}

static nf_time time_for(uint64_t bytes, uint64_t rate)
{
    return (nf_time)(((nf_uint128)bytes * 8 * NF_SECOND + rate / 2) / rate);
}

static bool passes_policer(const struct nf_sim_links *links, struct nf_sim_queue *queue,
                           uint64_t size, nf_time now)
{
    if (links->police_rate == 0 || !queue->is_policed)
        return true;
    nf_time full_at = nf_max(queue->full_at, now) + time_for(size, links->police_rate);

    if (full_at - now > time_for(links->police_burst, links->police_rate))
        return false;
    queue->full_at = full_at;
    return true;
}

/* Moves the event to when its datagram has left the queue. False if that is full. */
static bool cross(const struct nf_sim_links *links, struct nf_sim_queue *queue,
                  struct nf_event *event)
{
    uint64_t size = event->datagram->size + FRAMING;

    if (!passes_policer(links, queue, size, event->at))
        return false;
    if (queue->rate == 0)
        return true;
    nf_time start = nf_max(queue->free_at, event->at);
    uint64_t queued = (uint64_t)(nf_seconds(start - event->at) * (double)queue->rate / 8);

    if (links->queue > 0 && !queue->is_deep && queued + size > links->queue)
        return false;
    event->datagram->marked |=
        event->datagram->ect && links->mark_above > 0 && queued > links->mark_above;
    event->at = queue->free_at = start + time_for(size, queue->rate);
    queue->bytes += size;
    return true;
}

void nf_sim_network_send(struct nf_sim_network *network, struct nf_datagram *datagram, uint32_t to,
                         nf_time now)
{
    network->packets += !datagram->is_hello;
    if (!nf_sim_network_connects(network, datagram->from, to, NF_SIM_DATA, now) ||
        !fits(network, datagram, to)) {
        drop(network, datagram);
        return;
    }
    datagram->path = find_path(network, datagram, to);
    nf_sim_network_forward(
        network, (struct nf_event){now, ++network->events->pushed, NF_EVENT_HOP, to, {datagram}});
}

/* Mostly a few round trips, and now and then long enough for the window to have moved on. */
static nf_time detour(const struct nf_sim_network *network, uint64_t *random)
{
    uint64_t trips = nf_draw_chance(random, 0.05) ? 500 : 4;

    return nf_draw_below(random, trips * network->links.delay + 1);
}

static void duplicate(struct nf_sim_network *network, struct nf_event event, uint64_t *random)
{
    size_t size = sizeof *event.datagram + event.datagram->size;
    struct nf_datagram *copy = nf_need(malloc(size));

    event.datagram = memcpy(copy, event.datagram, size);
    event.at += detour(network, random);
    event.order = 0;
    nf_events_push(network->events, event);
}

/* Two words that swap would pass UDP's checksum. If they are equal, a bit flips instead. */
static void damage(struct nf_datagram *datagram, uint64_t *random)
{
    uint16_t *words = (void *)datagram->bytes;
    uint16_t *first = &words[nf_draw_below(random, datagram->size / 2)];
    uint16_t *second = &words[nf_draw_below(random, datagram->size / 2)];
    uint16_t word = *first;

    *first = *second;
    if (word == *second)
        word ^= (uint16_t)(1U << nf_draw_below(random, 16));
    *second = word;
    datagram->damaged = true;
}

/* A datagram that is lost has taken its turn in all queues but the last. */
void nf_sim_network_forward(struct nf_sim_network *network, struct nf_event event)
{
    const struct nf_sim_links *links = &network->links;
    const struct nf_sim_path *path = &event.datagram->path;
    uint64_t *random = event.datagram->is_hello ? &network->hello_random : &network->random;
    uint32_t hop = event.datagram->hop++;
    bool last = hop + 1 >= path->count;

    if ((last && nf_draw_chance(random, path->loss)) ||
        (hop < path->count && !cross(links, find_queue(network, &event, hop), &event))) {
        drop(network, event.datagram);
        return;
    }
    if (hop < path->count)
        event.at += find_queue(network, &event, hop)->delay;
    if (!last) {
        nf_events_push(network->events, event);
        return;
    }
    event.kind = NF_EVENT_ARRIVAL;
    event.at += path->delay;
    if (nf_draw_chance(random, links->duplication))
        duplicate(network, event, random);
    if (links->damage > 0 && nf_draw_chance(random, links->damage)) {
        damage(event.datagram, random);
        network->dropped += !event.datagram->is_hello; /* Its receiver will drop it. */
    }
    if (nf_draw_chance(random, links->reordering))
        event.at += detour(network, random);
    nf_events_push(network->events, event);
}
