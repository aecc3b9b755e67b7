#include "tools/sim/network.h"

#include <stdlib.h>
#include <string.h>

#define FRAMING 42 /* Ethernet, IPv4 and UDP headers */

static void drop(struct nf_sim_network *network, struct nf_datagram *datagram)
{
    network->dropped++;
    free(datagram);
}

void nf_sim_network_lay_star(struct nf_sim_network *network)
{
    const struct nf_plan *plan = network->plan;

    network->star = plan->hosts;
    network->paths = NF_NEW(&network->arena, struct nf_sim_path, (size_t)plan->hosts * plan->hosts);
    network->queues = NF_NEW(&network->arena, struct nf_sim_queue, 2 * (size_t)plan->ranks);
    for (uint32_t i = 0; i < 2 * plan->ranks; i++)
        network->queues[i].rate = network->links.rate;
}

static const struct nf_sim_path *find_path(struct nf_sim_network *network, uint32_t lane,
                                           uint32_t from, uint32_t to)
{
    if (!network->star) {
        bool downwards = network->plan->lanes[lane].parents[to] == from;

        return nf_sim_path_of(network, lane, downwards ? to : from, downwards);
    }
    struct nf_sim_path *path = &network->paths[(size_t)from * network->star + to];
    if (path->count > 0)
        return path;
    *path = (struct nf_sim_path){network->hops.count, 0, network->links.loss, network->links.delay};
    if (from < network->plan->ranks)
        NF_PUSH(&network->arena, network->hops, 2 * from);
    if (to < network->plan->ranks)
        NF_PUSH(&network->arena, network->hops, 2 * to + 1);
    path->count = network->hops.count - path->first;
    return path;
}

/* Moves the event to when its datagram has left the queue. False if that is full. */
static bool cross(const struct nf_sim_links *links, struct nf_sim_queue *queue,
                  struct nf_event *event)
{
    if (queue->rate == 0)
        return true;
    nf_time start = nf_max(queue->free_at, event->at);
    uint64_t queued = (uint64_t)(nf_seconds(start - event->at) * (double)queue->rate / 8);
    uint64_t size = event->datagram->size + FRAMING;

    if (links->queue > 0 && queued + size > links->queue)
        return false;
    event->datagram->marked |= links->mark_above > 0 && queued > links->mark_above;
    event->at = queue->free_at = start + (size * 8 * NF_SECOND + queue->rate / 2) / queue->rate;
    queue->bytes += size;
    return true;
}

void nf_sim_network_send(struct nf_sim_network *network, struct nf_datagram *datagram, uint32_t to,
                         nf_time now)
{
    uint32_t lane = (uint8_t)datagram->bytes[offsetof(struct nf_header, lane)];

    datagram->path = find_path(network, lane, datagram->from, to);
    network->packets++;
    nf_sim_network_forward(
        network, (struct nf_event){now, ++network->events->pushed, NF_EVENT_HOP, to, datagram});
}

/* Mostly a few round trips, and now and then long enough for the window to have moved on. */
static nf_time detour(struct nf_sim_network *network)
{
    uint64_t trips = nf_draw_chance(&network->random, 0.05) ? 500 : 4;

    return nf_draw_below(&network->random, trips * network->links.delay + 1);
}

static void duplicate(struct nf_sim_network *network, struct nf_event event)
{
    size_t size = sizeof *event.datagram + event.datagram->size;
    struct nf_datagram *copy = malloc(size);

    if (!copy)
        return;
    event.datagram = memcpy(copy, event.datagram, size);
    event.at += detour(network);
    event.order = 0;
    nf_events_push(network->events, event);
}

/* A datagram that is lost has taken its turn in all queues but the last. */
void nf_sim_network_forward(struct nf_sim_network *network, struct nf_event event)
{
    const struct nf_sim_links *links = &network->links;
    const struct nf_sim_path *path = event.datagram->path;
    uint32_t hop = event.datagram->hop++;
    bool last = hop + 1 >= path->count;

    if ((last && nf_draw_chance(&network->random, path->loss)) ||
        (hop < path->count &&
         !cross(links, &network->queues[network->hops.at[path->first + hop]], &event))) {
        drop(network, event.datagram);
        return;
    }
    if (!last) {
        nf_events_push(network->events, event);
        return;
    }
    event.kind = NF_EVENT_ARRIVAL;
    event.at += path->delay;
    if (nf_draw_chance(&network->random, links->duplication))
        duplicate(network, event);
    if (nf_draw_chance(&network->random, links->reordering))
        event.at += detour(network);
    nf_events_push(network->events, event);
}
