#include "sim/network.h"

#include <stdlib.h>
#include <string.h>

#define FRAMING 42 /* Ethernet, IPv4 and UDP headers */

static void drop(struct nf_sim_network *network, struct nf_datagram *datagram)
{
    network->dropped++;
    free(datagram);
}

/* Moves the event to when its datagram has crossed a link. False if the link's queue is full. */
static bool cross(const struct nf_sim_links *links, nf_time *free_at, struct nf_event *event)
{
    if (links->rate == 0)
        return true;
    nf_time start = nf_max(*free_at, event->at);
    uint64_t queued = (uint64_t)(nf_seconds(start - event->at) * (double)links->rate / 8);
    uint64_t size = event->datagram->size + FRAMING;

    if (links->queue > 0 && queued + size > links->queue)
        return false;
    event->datagram->marked |= links->mark_above > 0 && queued > links->mark_above;
    event->at = *free_at = start + size * 8 * NF_SECOND / links->rate;
    return true;
}

void nf_sim_network_send(struct nf_sim_network *network, struct nf_datagram *datagram, uint32_t to,
                         nf_time now)
{
    struct nf_event event = {.at = now, .kind = NF_EVENT_AT_SWITCH, .host = to};
    uint32_t from = datagram->from;

    event.datagram = datagram;
    network->packets++;
    if (from < network->ranks && !cross(&network->links, &network->ports[from].up_free_at, &event))
        drop(network, datagram);
    else
        nf_events_push(network->events, event);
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

void nf_sim_network_forward(struct nf_sim_network *network, struct nf_event event)
{
    const struct nf_sim_links *links = &network->links;

    if (nf_draw_chance(&network->random, links->loss) ||
        (event.host < network->ranks &&
         !cross(links, &network->ports[event.host].down_free_at, &event))) {
        drop(network, event.datagram);
        return;
    }
    event.kind = NF_EVENT_ARRIVAL;
    event.at += links->delay;
    if (nf_draw_chance(&network->random, links->duplication))
        duplicate(network, event);
    if (nf_draw_chance(&network->random, links->reordering))
        event.at += detour(network);
    nf_events_push(network->events, event);
}
