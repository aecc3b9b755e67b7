#include "tools/apps/packets.h"

#include <arpa/inet.h>
#include <net/ethernet.h>
#include <stdio.h>
#include <string.h>

#define IPV4_SIZE 20
#define IPV6_SIZE 40
#define VLAN_SIZE 4
#define OLD_QINQ 0x9100
#define IPV4_OFFSET_BITS 0x1fff
#define IPV6_OFFSET_BITS 0xfff8

struct bytes {
    const uint8_t *at;
    size_t size;
};

struct flow {
    int family;
    const uint8_t *addresses[2]; /* The source's address, and then the destination's. */
    uint8_t protocol;
    struct bytes transport; /* This is empty in any fragment but the first. */
};

const char *nf_packet_key_name(unsigned key)
{
    static const char *const names[NF_PACKET_KEY_COUNT] = {"src",  "dst",   "pair",
                                                           "flow", "sport", "dport"};

    return names[key];
}

static unsigned number_at(const uint8_t *at)
{
    return (unsigned)at[0] << 8 | at[1];
}

static struct bytes after(struct bytes bytes, size_t size)
{
    return size < bytes.size ? (struct bytes){bytes.at + size, bytes.size - size}
                             : (struct bytes){0};
}

static struct bytes find_ip(struct nf_link_layer link, struct bytes frame)
{
    struct bytes rest = after(frame, link.size);

    if (link.type_at < 0 || rest.size == 0)
        return rest;
    unsigned type = number_at(frame.at + link.type_at);
    while ((type == ETH_P_8021Q || type == ETH_P_8021AD || type == OLD_QINQ) &&
           rest.size >= VLAN_SIZE) {
        type = number_at(rest.at + 2);
        rest = after(rest, VLAN_SIZE);
    }
    return type == ETH_P_IP || type == ETH_P_IPV6 ? rest : (struct bytes){0};
}

/* Returns 0 if the next header is not an IPv6 extension header. */
static size_t extension_size(const struct flow *flow)
{
    switch (flow->transport.size >= 8 ? flow->protocol : IPPROTO_NONE) {
    case IPPROTO_HOPOPTS:
    case IPPROTO_ROUTING:
    case IPPROTO_DSTOPTS:
        return 8 * (flow->transport.at[1] + (size_t)1);
    case IPPROTO_FRAGMENT:
        return number_at(flow->transport.at + 2) & IPV6_OFFSET_BITS ? SIZE_MAX : 8;
    default:
        return 0;
    }
}

static bool parse_ip(struct flow *flow, struct bytes ip)
{
    if (ip.size >= IPV4_SIZE && ip.at[0] >> 4 == 4) {
        size_t size = 4 * (size_t)(ip.at[0] & 0xf);

        *flow = (struct flow){AF_INET,
                              {ip.at + 12, ip.at + 16},
                              ip.at[9],
                              after(ip, number_at(ip.at + 6) & IPV4_OFFSET_BITS ? SIZE_MAX : size)};
        return size >= IPV4_SIZE;
    }
    if (ip.size < IPV6_SIZE || ip.at[0] >> 4 != 6)
        return false;
    *flow = (struct flow){AF_INET6, {ip.at + 8, ip.at + 24}, ip.at[6], after(ip, IPV6_SIZE)};
    for (size_t size = 0; (size = extension_size(flow)) > 0;) {
        flow->protocol = flow->transport.at[0];
        flow->transport = after(flow->transport, size);
    }
    return true;
}

static bool has_ports(const struct flow *flow)
{
    return flow->transport.size >= 4 &&
           (flow->protocol == IPPROTO_TCP || flow->protocol == IPPROTO_UDP ||
            flow->protocol == IPPROTO_SCTP);
}

/* ---- Each of these returns the end of what it wrote. ---- */

static char *put_protocol(char *text, const struct flow *flow)
{
    static const char *const names[256] = {
        [IPPROTO_ICMP] = "icmp",    [IPPROTO_TCP] = "tcp",   [IPPROTO_UDP] = "udp",
        [IPPROTO_ICMPV6] = "icmp6", [IPPROTO_SCTP] = "sctp",
    };

    return names[flow->protocol] ? stpcpy(text, names[flow->protocol])
                                 : text + sprintf(text, "%u", flow->protocol);
}

static char *put_address(char *text, const struct flow *flow, size_t side)
{
    return text + strlen(inet_ntop(flow->family, flow->addresses[side], text, INET6_ADDRSTRLEN));
}

static char *put_port(char *text, const struct flow *flow, size_t side)
{
    return text + sprintf(text, "%u", number_at(flow->transport.at + 2 * side));
}

static char *put_endpoint(char *text, const struct flow *flow, size_t side)
{
    bool brackets = flow->family == AF_INET6 && has_ports(flow);

    text = put_address(stpcpy(text, brackets ? " [" : " "), flow, side);
    return has_ports(flow) ? put_port(stpcpy(text, brackets ? "]:" : ":"), flow, side) : text;
}

size_t nf_packet_key(struct nf_link_layer link, const uint8_t *packet, size_t size,
                     enum nf_packet_key key, char text[NF_PACKET_KEY_SIZE])
{
    struct flow flow;
    const char *end = text;

    if (!parse_ip(&flow, find_ip(link, (struct bytes){packet, size})))
        return 0;
    if (key == NF_BY_SOURCE || key == NF_BY_DESTINATION)
        end = put_address(text, &flow, key == NF_BY_DESTINATION);
    else if (key == NF_BY_PAIR)
        end = put_address(stpcpy(put_address(text, &flow, 0), " "), &flow, 1);
    else if (key == NF_BY_FLOW)
        end = put_endpoint(put_endpoint(put_protocol(text, &flow), &flow, 0), &flow, 1);
    else if (has_ports(&flow))
        end =
            put_port(stpcpy(put_protocol(text, &flow), "/"), &flow, key == NF_BY_DESTINATION_PORT);
    return (size_t)(end - text);
}
