#include "agg/xdp/lane.h"

#include "base/numbers.h"

#include <arpa/inet.h>
#include <sched.h>
#include <string.h>

#define SPINS 1000 /* Then yield: a real-time kernel can preempt its own engine too. */

struct nf_node *nf_xdp_make_node(struct nf_xdp_region *region, const struct nf_node_config *config,
                                 struct nf_sink *sink, struct nf_counters *counters)
{
    struct nf_xdp_directory *directory = (void *)region->memory;
    struct nf_xdp_lane *lane = (void *)(region->memory + region->used);
    struct nf_node_config placed = *config;

    placed.shared = &lane->node;
    struct nf_node *node = nf_node_create(&placed, sink, counters);
    lane->slots = (uint32_t)((char *)node->slots - region->memory);
    lane->packets = (uint32_t)(node->packets - region->memory);
    directory->lanes[config->lane] = (uint32_t)region->used;
    region->used += offsetof(struct nf_xdp_lane, node) + nf_node_memory(config);
    return node;
}

static void lock(struct nf_xdp_lane *lane)
{
    for (unsigned spins = 1; !__sync_bool_compare_and_swap(&lane->locked, false, true); spins++) {
        if (spins % SPINS == 0)
            sched_yield();
    }
}

static void record_endpoints(struct nf_xdp_lane *lane, uint32_t neighbour,
                             const struct nf_route *from, uint16_t port)
{
    struct nf_xdp_endpoints endpoints = {.remote_port = htons(from->remote.port), htons(port)};

    memcpy(endpoints.remote, from->remote.ip, sizeof endpoints.remote);
    memcpy(endpoints.local, from->local, sizeof endpoints.local);
    if (from->transport != NF_TRANSPORT_UDP ||
        memcmp(&endpoints, &lane->paths[neighbour].endpoints, sizeof endpoints) == 0)
        return;
    lane->paths[neighbour].endpoints = endpoints;
    nf_xdp_forget_link(lane, neighbour);
}

enum nf_verdict nf_xdp_receive(struct nf_node *node, const struct nf_packet *packet,
                               const struct nf_route *from, uint16_t port)
{
    struct nf_xdp_lane *lane = NF_CONTAINER(node, struct nf_xdp_lane, node);
    uint8_t kind = packet->header.kind;

    lock(lane);
    enum nf_verdict verdict = nf_node_receive(node, packet, from);
    if (verdict == NF_ACCEPTED && kind == NF_CONTRIBUTION)
        record_endpoints(lane, packet->header.child, from, port);
    else if (verdict == NF_ACCEPTED && kind == NF_PROBE && !lane->deferred)
        nf_xdp_forget_link(lane, packet->header.child); /* The child may have changed links. */
    else if (verdict == NF_ACCEPTED && kind != NF_PROBE &&
             memcmp(&from->remote, &node->config.parent.remote, sizeof from->remote) == 0)
        record_endpoints(lane, NF_PARENT, from, port);
    __atomic_store_n(&lane->locked, false, __ATOMIC_RELEASE);
    return verdict;
}
