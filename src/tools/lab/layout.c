#include "tools/lab/layout.h"

#include <ctype.h>
#include <limits.h>
#include <net/if.h>
#include <string.h>

#define FIRST_SWITCH 0xfffe

/* ip, tc and nft get only names that they cannot mistake for anything else. Generated names have an
 * underscore, so they cannot collide with the others. */
static bool is_plain(const char *name, size_t size)
{
    size_t length = 0;

    while (isalnum((unsigned char)name[length]) || name[length] == '-' || name[length] == '.')
        length++;
    return isalpha((unsigned char)*name) && !name[length] && length < size &&
           strcasecmp(name, "localhost") != 0;
}

/* iproute2 accepts any prefix of a keyword, but no keyword has a digit after one or two letters. */
static const char *device_for(struct nf_lab *lab, uint32_t node, uint32_t index)
{
    const struct nf_topo_node *own = &lab->topology->nodes.at[node];
    const char *peer = nf_topo_name(lab->topology, nf_arc_to(lab->topology, own->arcs.at[index]));

    if (!own->is_switch)
        return nf_arena_print(&lab->arena, "eth%u", index);
    return is_plain(peer, IFNAMSIZ) && strpbrk(peer, "0123456789")
               ? peer
               : nf_arena_print(&lab->arena, "port_%u", index);
}

struct nf_lab_port *nf_lab_port_to(const struct nf_lab_namespace *netns, uint32_t peer)
{
    for (struct nf_lab_port *port = netns->ports.at; port < netns->ports.at + netns->ports.count;
         port++) {
        if (port->peer == peer)
            return port;
    }
    return NULL;
}

static uint32_t port_of(const struct nf_lab *lab, uint32_t arc)
{
    const nf_numbers *arcs = &lab->topology->nodes.at[nf_arc_from(lab->topology, arc)].arcs;
    uint32_t index = 0;

    while (arcs->at[index] != arc)
        index++;
    return index;
}

static void add_place(struct nf_lab *lab, uint32_t node)
{
    const struct nf_topology *topology = lab->topology;
    const nf_numbers *arcs = &topology->nodes.at[node].arcs;
    struct nf_lab_namespace netns = {nf_topo_name(topology, node), node, true};

    if (!is_plain(netns.name, HOST_NAME_MAX - strlen("_router")))
        netns.name = nf_arena_print(&lab->arena, "node_%u", node + 1);
    for (uint32_t i = 0; i < arcs->count; i++) {
        uint32_t arc = arcs->at[i];

        NF_PUSH(
            &lab->arena, netns.ports,
            (struct nf_lab_port){device_for(lab, node, i),
                                 topology->links.at[arc / 2].rate ? nf_arc_rate(topology, arc) : 0,
                                 .peer = nf_arc_to(topology, arc), port_of(lab, arc ^ 1),
                                 nf_arc_delay(topology, arc) + topology->conditions.delay});
    }
    lab->homes[node] = node;
    NF_PUSH(&lab->arena, lab->namespaces, netns);
}

static void add_home(struct nf_lab *lab, uint32_t node)
{
    struct nf_lab_namespace *router = &lab->namespaces.at[node];
    struct nf_lab_namespace home = {router->name, node, true};

    lab->homes[node] = lab->namespaces.count;
    NF_PUSH(&lab->arena, home.ports,
            (struct nf_lab_port){NF_LAB_INTERFACE, 0, true, false, node, router->ports.count});
    NF_PUSH(&lab->arena, router->ports,
            (struct nf_lab_port){"to_agg", lab->topology->nodes.at[node].agg_rate, true, false,
                                 lab->namespaces.count, 0});
    router->name = nf_arena_print(&lab->arena, "%s_router", home.name);
    router->is_home = false;
    NF_PUSH(&lab->arena, lab->namespaces, home);
}

static void join(struct nf_lab *lab, uint32_t a, uint32_t b, uint64_t rate)
{
    const uint32_t ends[] = {a, b};
    const uint32_t counts[] = {lab->namespaces.at[a].ports.count,
                               lab->namespaces.at[b].ports.count};
    nf_time delay = (rate ? 0 : lab->topology->circuit_delay) + lab->topology->conditions.delay;

    for (int end = 0; end < 2; end++) {
        const char *device =
            nf_arena_print(&lab->arena, "%s_%u", rate ? "slow" : "optical", ends[!end] + 1);

        NF_PUSH(
            &lab->arena, lab->namespaces.at[ends[end]].ports,
            (struct nf_lab_port){device, rate, false, rate == 0, ends[!end], counts[!end], delay});
    }
}

/* Every pair of optical nodes has a link, for all its circuits together. */
static bool add_circuit_switch(struct nf_lab *lab, struct nf_error *error)
{
    const struct nf_topology *topology = lab->topology;

    lab->management = lab->namespaces.count;
    NF_PUSH(&lab->arena, lab->namespaces, (struct nf_lab_namespace){"slow_network", NF_NONE});
    for (uint32_t a = 0; a < topology->nodes.count; a++) {
        if (topology->nodes.at[a].optical_ports == 0)
            continue;
        if (lab->namespaces.at[lab->management].ports.count == NF_LAB_OPTICAL_MAX)
            return nf_topo_fail(topology, 0, error, "the lab's circuit switch joins up to %d nodes",
                                NF_LAB_OPTICAL_MAX);
        join(lab, a, lab->management, NF_LAB_MANAGEMENT_RATE);
        for (uint32_t b = 0; b < a; b++) {
            if (topology->nodes.at[b].optical_ports > 0 &&
                !nf_lab_port_to(&lab->namespaces.at[a], b))
                join(lab, a, b, 0);
        }
    }
    return true;
}

bool nf_lab_lay_out(struct nf_lab *lab, const struct nf_topology *topology, bool switched,
                    struct nf_error *error)
{
    uint32_t count = topology->nodes.count;
    uint32_t hosts = 0;

    *lab = (struct nf_lab){.topology = topology, .management = NF_NONE};
    if (count > NF_LAB_NODES_MAX)
        return nf_topo_fail(topology, 0, error,
                            "the lab holds %d nodes, not %u; 'netfold sim' holds more",
                            NF_LAB_NODES_MAX, count);
    lab->routes = nf_routes_create(topology, &lab->arena);
    lab->homes = NF_NEW(&lab->arena, uint32_t, count);
    lab->numbers = NF_NEW(&lab->arena, uint32_t, count);
    for (uint32_t node = 0; node < count; node++) {
        lab->numbers[node] =
            topology->nodes.at[node].is_switch ? FIRST_SWITCH - (node - hosts) : ++hosts;
        add_place(lab, node);
    }
    if (switched && !add_circuit_switch(lab, error))
        return false;
    /* A node without links needs a device too. */
    for (uint32_t node = 0; node < count; node++) {
        if (topology->nodes.at[node].agg_rate > 0 || topology->nodes.at[node].arcs.count == 0)
            add_home(lab, node);
    }
    return true;
}

struct nf_address nf_lab_address(const struct nf_lab *lab, uint32_t node)
{
    struct nf_address address = {.ip = {0xfd, 0x6e, 0x00, 0x66}};

    if (!lab->topology->conditions.ipv6)
        nf_ip_from_v4(address.ip, (struct in_addr){htonl(198U << 24 | 18U << 16)});
    address.ip[14] = (uint8_t)(lab->numbers[node] >> 8);
    address.ip[15] = (uint8_t)lab->numbers[node];
    return address;
}
