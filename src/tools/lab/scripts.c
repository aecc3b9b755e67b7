#include "tools/lab/scripts.h"

#include "tools/lab/delay.h"

#include <inttypes.h>

#define BURST_MIN (128 * NF_KIB) /* Enough for a whole GSO batch. */
/* New flows take classes in turn, so only flows this far apart share a cap. */
#define FLOW_CLASSES 256
#define LOSS_STEPS 1000000

/* Every link is point-to-point, so one static neighbour entry stands for the other end. Dynamic
 * entries would not do: all namespaces share one limit, which 32 hosts would fill. */
struct family {
    const char *network;
    int prefix;
    const char *neighbour;
    const char *route_flag;
    const char *address_flag;
};

static const struct family families[] = {
    {"198.18.0.0", 16, "198.19.255.254", " onlink", ""},
    {"fd6e:66::", 64, "fe80::1", "", " nodad"},
};

static const struct family *family_of(const struct nf_lab *lab)
{
    return &families[lab->topology->conditions.ipv6];
}

static struct nf_address_text ip_of(const struct nf_lab *lab, uint32_t node)
{
    struct nf_address address = nf_lab_address(lab, node);

    return nf_address_format(&address);
}

static struct nf_address_text mac_of(const struct nf_lab *lab, const struct nf_lab_namespace *netns)
{
    struct nf_address_text mac;
    unsigned number = (unsigned)(netns - lab->namespaces.at);

    snprintf(mac.text, sizeof mac.text, "02:6e:66:00:%02x:%02x", number >> 8, number & 0xff);
    return mac;
}

/* ---- ip ---- */

static void write_delayed_port(FILE *script, const struct nf_lab *lab,
                               const struct nf_lab_namespace *netns, uint32_t port)
{
    struct nf_wire_name wire = nf_delay_device((uint32_t)(netns - lab->namespaces.at), port);

    fprintf(script, "link add name %s type veth peer name %s address %s netns %s\n", wire.text,
            netns->ports.at[port].device, mac_of(lab, netns).text, netns->name);
    fprintf(script, "link set dev %s mtu %" PRIu64 " up\n", wire.text,
            lab->topology->conditions.mtu);
}

void nf_script_wiring(FILE *script, const struct nf_lab *lab, const struct nf_lab_namespace *netns)
{
    const struct nf_lab_namespace *end = lab->namespaces.at + lab->namespaces.count;

    for (netns = lab->namespaces.at; netns < end; netns++)
        fprintf(script, "netns add %s\n", netns->name);
    for (netns = lab->namespaces.at; netns < end; netns++) {
        for (uint32_t i = 0; i < netns->ports.count; i++) {
            const struct nf_lab_port *port = &netns->ports.at[i];
            const struct nf_lab_namespace *peer = &lab->namespaces.at[port->peer];

            if (nf_delay_applies(lab, port))
                write_delayed_port(script, lab, netns, i);
            else if (peer > netns)
                fprintf(script,
                        "link add name %s address %s netns %s type veth peer name %s address %s "
                        "netns %s\n",
                        port->device, mac_of(lab, netns).text, netns->name,
                        peer->ports.at[port->peer_port].device, mac_of(lab, peer).text, peer->name);
        }
    }
}

static void write_hop(FILE *script, const struct nf_lab *lab, const struct nf_lab_port *port)
{
    fprintf(script, " nexthop via %s dev %s%s", family_of(lab)->neighbour, port->device,
            family_of(lab)->route_flag);
}

/* Where no link or circuit leads, traffic goes to the nearest optical node, through the slow
 * management network, and on from the optical node nearest to the goal. Returns NULL if there is no
 * such route. */
static const struct nf_lab_port *find_slow_way(const struct nf_lab *lab,
                                               const struct nf_lab_namespace *netns, uint32_t to)
{
    const struct nf_topology *topology = lab->topology;
    uint32_t start = netns->node == NF_NONE ? to : netns->node;
    struct nf_arena arena = {0};
    nf_numbers order = nf_topo_survey(topology, &start, 1, &arena).order;
    uint32_t gate = NF_NONE;

    for (uint32_t i = order.count; i-- > 0;)
        gate = topology->nodes.at[order.at[i]].optical_ports > 0 ? order.at[i] : gate;
    nf_arena_free(&arena);
    if (gate == NF_NONE || netns->node == NF_NONE)
        return nf_lab_port_to(netns, gate);
    return nf_lab_port_to(
        netns, gate == netns->node
                   ? lab->management
                   : nf_arc_to(topology, nf_routes_next(lab->routes, netns->node, gate)->at[0]));
}

static void write_route(FILE *script, const struct nf_lab *lab,
                        const struct nf_lab_namespace *netns, uint32_t to)
{
    const struct nf_lab_port *only =
        to == netns->node ? &netns->ports.at[netns->ports.count - 1] : NULL;
    const nf_numbers *arcs = only || netns->node == NF_NONE
                                 ? &(nf_numbers){0}
                                 : nf_routes_next(lab->routes, netns->node, to);
    uint32_t count = arcs->count;

    if (!only && count == 0 && lab->management != NF_NONE)
        only = find_slow_way(lab, netns, to);
    if (to == netns->node ? netns->is_home : !only && count == 0)
        return;
    fprintf(script, "route replace %s", ip_of(lab, to).text);
    if (netns->is_home)
        fprintf(script, " src %s", ip_of(lab, netns->node).text);
    if (only)
        write_hop(script, lab, only);
    for (uint32_t i = 0; i < count; i++)
        write_hop(script, lab, nf_lab_port_to(netns, nf_arc_to(lab->topology, arcs->at[i])));
    fputc('\n', script);
}

static bool is_up(const struct nf_lab_port *port)
{
    return !port->optical || port->rate > 0;
}

/* A device that goes down forgets its neighbour. */
static void raise_port(FILE *script, const struct nf_lab *lab, const struct nf_lab_port *port)
{
    const struct nf_conditions *conditions = &lab->topology->conditions;
    bool batches =
        conditions->gso && (!nf_delay_applies(lab, port) || nf_delay_carries_batches(lab));

    fprintf(script, "link set dev %s mtu %" PRIu64 "%s up\n", port->device, conditions->mtu,
            batches ? "" : " gso_max_segs 1");
    fprintf(script, "neighbour replace %s lladdr %s dev %s nud permanent\n",
            family_of(lab)->neighbour, mac_of(lab, &lab->namespaces.at[port->peer]).text,
            port->device);
}

void nf_script_circuits(FILE *script, const struct nf_lab *lab,
                        const struct nf_lab_namespace *netns)
{
    for (const struct nf_lab_port *port = netns->ports.at;
         port < netns->ports.at + netns->ports.count; port++) {
        if (port->optical && is_up(port))
            raise_port(script, lab, port);
    }
    for (uint32_t to = 0; to < lab->topology->nodes.count; to++)
        write_route(script, lab, netns, to);
    for (const struct nf_lab_port *port = netns->ports.at;
         port < netns->ports.at + netns->ports.count; port++) {
        if (!is_up(port))
            fprintf(script, "link set dev %s down\n", port->device);
    }
}

void nf_script_routes(FILE *script, const struct nf_lab *lab, const struct nf_lab_namespace *netns)
{
    const struct family *family = family_of(lab);

    fputs("link set lo up\n", script);
    for (uint32_t i = 0; i < netns->ports.count; i++) {
        if (is_up(&netns->ports.at[i]))
            raise_port(script, lab, &netns->ports.at[i]);
    }
    if (netns->is_home)
        fprintf(script, "address add %s/%d dev %s noprefixroute%s\n", ip_of(lab, netns->node).text,
                family->prefix, netns->ports.at->device, family->address_flag);
    if (netns->is_home && netns->ports.count == 1) {
        fprintf(script, "route add %s/%d", family->network, family->prefix);
        write_hop(script, lab, netns->ports.at);
        fputc('\n', script);
        return;
    }
    for (uint32_t to = 0; to < lab->topology->nodes.count; to++)
        write_route(script, lab, netns, to);
}

/* ---- tc ---- */

static void shape(FILE *script, const struct nf_conditions *conditions,
                  const struct nf_lab_port *port)
{
    fprintf(script,
            "qdisc replace dev %s root handle 1: tbf rate %" PRIu64 "bit burst %" PRIu64
            " limit %" PRIu64 "\n",
            port->device, port->rate, nf_max(BURST_MIN, port->rate / 8 / 1000), conditions->queue);
    if (conditions->flow_rate == 0 || port->inner)
        return;
    fprintf(script, "qdisc replace dev %s parent 1:1 handle 2: htb\n", port->device);
    for (unsigned number = 1; number <= FLOW_CLASSES; number++)
        fprintf(script,
                "class replace dev %s parent 2: classid 2:%x htb rate %" PRIu64
                "bit burst 64k cburst 64k quantum 65536\n",
                port->device, number, conditions->flow_rate);
}

void nf_script_shaping(FILE *script, const struct nf_lab *lab, const struct nf_lab_namespace *netns)
{
    for (uint32_t i = 0; i < netns->ports.count; i++) {
        if (netns->ports.at[i].rate > 0)
            shape(script, &lab->topology->conditions, &netns->ports.at[i]);
    }
}

/* ---- nft ---- */

/* XDP sees a packet before any rule does, so with XDP the packet is dropped as it leaves the other
 * end. */
static void write_loss(FILE *script, const struct nf_lab *lab, const struct nf_lab_namespace *netns)
{
    char rule[64];

    snprintf(rule, sizeof rule, "numgen random mod %d <= %" PRIu64 " drop", LOSS_STEPS,
             nf_max((uint64_t)(lab->topology->conditions.loss * LOSS_STEPS), 1) - 1);
    if (!lab->xdp)
        fprintf(script,
                "table inet loss {\n chain in {\n  type filter hook prerouting priority 0\n"
                "  iif != lo iifname != to_agg %s\n }\n}\n",
                rule);
    for (uint32_t i = 0; lab->xdp && i < netns->ports.count; i++) {
        if (!netns->ports.at[i].inner)
            fprintf(script,
                    "table netdev loss {\n chain out%u {\n"
                    "  type filter hook egress device %s priority 0\n  %s\n }\n}\n",
                    i, netns->ports.at[i].device, rule);
    }
}

void nf_script_rules(FILE *script, const struct nf_lab *lab, const struct nf_lab_namespace *netns)
{
    const struct nf_conditions *conditions = &lab->topology->conditions;

    if (netns->node == NF_NONE || netns != &lab->namespaces.at[netns->node])
        return;
    if (conditions->loss > 0)
        write_loss(script, lab, netns);
    if (conditions->flow_rate == 0)
        return;
    /* A packet's priority names its htb class. */
    const char *flow = conditions->ipv6 ? "ip6 saddr . ip6 daddr . udp sport . udp dport"
                                        : "ip saddr . ip daddr . udp sport . udp dport";
    fprintf(script,
            "table inet flows {\n map classes { typeof %s : meta priority; flags dynamic; }\n"
            " chain out {\n  type filter hook postrouting priority 0\n"
            "  meta priority set %s map @classes accept\n"
            "  meta l4proto udp meta priority set numgen inc mod %d offset 0x20001"
            " add @classes { %s : meta priority }\n }\n}\n",
            flow, flow, FLOW_CLASSES, flow);
}
