/* Ethernet, IP and UDP around a packet, and its trailer. */
#ifndef NF_AGG_XDP_BPF_FRAME_H
#define NF_AGG_XDP_BPF_FRAME_H

#include "agg/xdp/bpf/checksum.h"
#include "agg/xdp/bpf/crc32c.h"

#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>

/* XDP cannot copy a packet, so it leaves those that draw a reply to tc. Between the two hooks they
 * carry this experimental protocol number, so that GRO does not merge them. */
#define PROTOCOL_CHECKED 253

#define V4_PLAIN 0x45 /* The first byte of an IPv4 header without options. */
#define V4_FRAGMENT 0x3fff
#define V4_DONT_FRAGMENT 0x4000
#define V4_MAPPED bpf_htonl(0xffff)
#define HOPS 64

/* The frame starts at `ethernet`. */
struct frame_headers {
    uint16_t alignment;
    struct ethhdr ethernet;
    union {
        struct {
            struct iphdr ip;
            struct udphdr udp;
        } v4;
        struct {
            struct ipv6hdr ip;
            struct udphdr udp;
        } v6;
        uint32_t words[12];
    };
};

#define FRAME_HEADERS_V4 (ETH_HLEN + sizeof(struct iphdr) + sizeof(struct udphdr))
#define FRAME_HEADERS_V6 (ETH_HLEN + sizeof(struct ipv6hdr) + sizeof(struct udphdr))

INLINE uint32_t frame_headers_size(bool v6)
{
    return v6 ? FRAME_HEADERS_V6 : FRAME_HEADERS_V4;
}

INLINE uint32_t protocol_offset(bool v6)
{
    return ETH_HLEN + (v6 ? offsetof(struct ipv6hdr, nexthdr) : offsetof(struct iphdr, protocol));
}

/* ---- Reading ---- */

struct rx_frame {
    struct nf_header header;
    struct nf_xdp_path path;
    uint32_t length; /* Of the payload, in bytes. */
    uint8_t protocol;
    bool v6;
    bool marked; /* ECN has marked it as congested. */
};

/* `size` is what IP says that it carries. */
INLINE bool parse_udp(const struct udphdr *udp, uint32_t size, struct rx_frame *frame)
{
    frame->path.endpoints.remote_port = udp->source;
    frame->path.endpoints.local_port = udp->dest;
    frame->length = size - (uint32_t)sizeof *udp - datagram_size(0);
    return (frame->protocol == IPPROTO_UDP || frame->protocol == PROTOCOL_CHECKED) &&
           frame->length <= NF_BLOCK_MAX && bpf_ntohs(udp->len) == size;
}

INLINE bool parse_v4(const struct frame_headers *headers, struct rx_frame *frame)
{
    const struct iphdr *ip = &headers->v4.ip;

    if ((uint8_t)headers->words[0] != V4_PLAIN || ip->frag_off & bpf_htons(V4_FRAGMENT) ||
        (ip->protocol == IPPROTO_UDP && fold_sum(SUM_WORDS(ip, sizeof *ip / 4)) != UINT16_MAX))
        return false;
    frame->path.endpoints =
        (struct nf_xdp_endpoints){{0, 0, V4_MAPPED, ip->saddr}, {0, 0, V4_MAPPED, ip->daddr}};
    frame->protocol = ip->protocol;
    frame->marked = nf_ecn_of(ip->tos) == NF_ECN_CE;
    return parse_udp(&headers->v4.udp, bpf_ntohs(ip->tot_len) - (uint32_t)sizeof *ip, frame);
}

INLINE bool parse_v6(const struct frame_headers *headers, struct rx_frame *frame)
{
    const struct ipv6hdr *ip = &headers->v6.ip;

    if (ip->version != 6 || ip->saddr.in6_u.u6_addr32[0] == 0)
        return false;
    __builtin_memcpy(frame->path.endpoints.remote, &ip->saddr, sizeof ip->saddr);
    __builtin_memcpy(frame->path.endpoints.local, &ip->daddr, sizeof ip->daddr);
    frame->protocol = ip->nexthdr;
    frame->marked = nf_ecn_of(ip->flow_lbl[0] >> 4) == NF_ECN_CE;
    return parse_udp(&headers->v6.udp, bpf_ntohs(ip->payload_len), frame);
}

/* Returns false unless the frame is a whole datagram of this protocol version. */
INLINE bool read_frame(struct hook hook, bool in_tc, struct rx_frame *frame)
{
    struct frame_headers headers;

    if (!load(hook, in_tc, 0, &headers.ethernet, FRAME_HEADERS_V6))
        return false;
    frame->v6 = headers.ethernet.h_proto == bpf_htons(ETH_P_IPV6);
    if (frame->v6 ? !parse_v6(&headers, frame)
                  : headers.ethernet.h_proto != bpf_htons(ETH_P_IP) || !parse_v4(&headers, frame))
        return false;
    __builtin_memcpy(frame->path.macs, &headers.ethernet, sizeof frame->path.macs);
    frame->path.device = in_tc ? hook.skb->ifindex : hook.xdp->ingress_ifindex;
    return load(hook, in_tc, frame_headers_size(frame->v6), &frame->header, NF_HEADER_SIZE) &&
           frame->header.version == NF_PROTOCOL_VERSION;
}

INLINE bool load_payload(struct hook hook, bool in_tc, const struct rx_frame *frame, void *to)
{
    uint64_t length = frame->length;

    return !is_within(&length, 1, NF_BLOCK_MAX) ||
           load(hook, in_tc, frame_headers_size(frame->v6) + NF_HEADER_SIZE, to, length);
}

/* UDP's checksum would add nothing to the CRC, since the addresses and the ports must match those
 * of a path. So it may be unfinished, as in a packet from a virtual device. Such a device may also
 * deliver a whole GSO batch, which looks like one packet here, and fails the CRC. */
INLINE bool load_intact(struct hook hook, const struct rx_frame *frame, union datagram *datagram)
{
    uint64_t size = datagram_size(frame->length);
    const uint32_t *trailer = trailer_of(datagram, frame->length);

    return trailer && is_within(&size, 1, DATAGRAM_MAX) &&
           load(hook, false, frame_headers_size(frame->v6), datagram, size) &&
           *trailer == crc32c(datagram, frame->length);
}

/* ---- Writing: each packet is the received frame, rewritten ---- */

/* With a path, these give the headers around a datagram. */
struct tx_params {
    uint64_t sum;    /* Of the datagram, for UDP's checksum. */
    uint32_t length; /* Of its payload, in bytes. */
    uint8_t traffic_class;
    bool v6;
    bool offloaded; /* The kernel or the device will finish the checksum. */
};

struct tx_frame {
    struct __sk_buff *skb;
    struct tx_params params;
    uint32_t device; /* The interface for the frame that the buffer holds, or 0 if none. */
    uint32_t unsent;
};

/* The kernel does not update an offloaded checksum when it is told that the data has changed. */
INLINE bool is_offloaded(struct __sk_buff *skb, bool v6)
{
    uint32_t offset = frame_headers_size(v6) - sizeof(uint16_t);
    uint16_t before = 0;
    uint16_t after = 1;

    bpf_skb_load_bytes(skb, offset, &before, sizeof before);
    bpf_l4_csum_replace(skb, offset, 0, 1, sizeof before);
    bpf_skb_load_bytes(skb, offset, &after, sizeof after);
    return before == after;
}

/* The last packet leaves as the buffer itself, and the others as copies. */
INLINE void send_pending_copy(struct tx_frame *out)
{
    if (out->device != 0)
        out->unsent += bpf_clone_redirect(out->skb, out->device, 0) < 0;
    out->device = 0;
}

/* A packet is made in three steps: write its payload, seal it, and send it to each receiver. */
INLINE bool write_payload(struct tx_frame *out, const void *payload, uint64_t length)
{
    uint32_t start = frame_headers_size(out->params.v6);
    uint32_t size = start + datagram_size((uint32_t)length);

    send_pending_copy(out);
    out->params.length = (uint32_t)length;
    return (out->skb->len == size || bpf_skb_change_tail(out->skb, size, 0) == 0) &&
           (!is_within(&length, 1, NF_BLOCK_MAX) ||
            bpf_skb_store_bytes(out->skb, start + NF_HEADER_SIZE, payload, (uint32_t)length, 0) ==
                0);
}

/* Adds the header and the trailer. It reads the payload back into `copy`, so that the lane's lock
 * need not be held while the CRC is computed. */
static __attribute__((noinline)) bool seal(struct tx_frame *out, const struct nf_header *header,
                                           union datagram *copy)
{
    uint32_t start = frame_headers_size(out->params.v6);
    uint32_t end = start + NF_HEADER_SIZE + out->params.length;
    uint64_t length = out->params.length;
    uint32_t *trailer = trailer_of(copy, length);

    send_pending_copy(out);
    copy->header = *header;
    if (!trailer ||
        (is_within(&length, 1, NF_BLOCK_MAX) &&
         bpf_skb_load_bytes(out->skb, start + NF_HEADER_SIZE, &copy->payload, (uint32_t)length)))
        return false;
    *trailer = crc32c(copy, out->params.length);
    out->params.sum =
        out->params.offloaded ? 0 : sum_datagram(copy, datagram_size(out->params.length));
    return bpf_skb_store_bytes(out->skb, start, &copy->header, NF_HEADER_SIZE, 0) == 0 &&
           bpf_skb_store_bytes(out->skb, end, trailer, CRC_SIZE, 0) == 0;
}

INLINE void wrap_v4(struct frame_headers *headers, const struct nf_xdp_endpoints *endpoints,
                    struct udphdr udp, uint8_t traffic_class)
{
    struct iphdr *ip = &headers->v4.ip;

    headers->ethernet.h_proto = bpf_htons(ETH_P_IP);
    headers->words[0] = V4_PLAIN | traffic_class << 8;
    ip->tot_len = bpf_htons(bpf_ntohs(udp.len) + sizeof *ip);
    ip->frag_off = bpf_htons(V4_DONT_FRAGMENT);
    ip->ttl = HOPS;
    ip->protocol = IPPROTO_UDP;
    ip->saddr = endpoints->local[3];
    ip->daddr = endpoints->remote[3];
    ip->check = (uint16_t)~fold_sum(SUM_WORDS(ip, sizeof *ip / 4));
    headers->v4.udp = udp;
}

INLINE void wrap_v6(struct frame_headers *headers, const struct nf_xdp_endpoints *endpoints,
                    struct udphdr udp, uint8_t traffic_class)
{
    struct ipv6hdr *ip = &headers->v6.ip;

    headers->ethernet.h_proto = bpf_htons(ETH_P_IPV6);
    headers->words[0] = bpf_htonl(6U << 28 | traffic_class << 20);
    ip->payload_len = udp.len;
    ip->nexthdr = IPPROTO_UDP;
    ip->hop_limit = HOPS;
    __builtin_memcpy(&ip->saddr, endpoints->local, sizeof ip->saddr);
    __builtin_memcpy(&ip->daddr, endpoints->remote, sizeof ip->daddr);
    headers->v6.udp = udp;
}

GLOBAL int wrap(struct frame_headers *headers, const struct nf_xdp_path *path,
                const struct tx_params *params)
{
    if (!headers || !path || !params)
        return 0;
    _Alignas(4) struct udphdr udp = {path->endpoints.local_port, path->endpoints.remote_port,
                                     bpf_htons(sizeof udp + datagram_size(params->length))};
    uint64_t sum = sum_pseudo_header(&path->endpoints, udp.len);

    udp.check = params->offloaded
                    ? fold_sum(sum)
                    : (uint16_t)~fold_sum(sum + SUM_WORDS(&udp, sizeof udp / 4) + params->sum);
    udp.check = udp.check ? udp.check : UINT16_MAX;
    __builtin_memcpy(headers->ethernet.h_dest, path->macs + ETH_ALEN, ETH_ALEN);
    __builtin_memcpy(headers->ethernet.h_source, path->macs, ETH_ALEN);
    if (params->v6)
        wrap_v6(headers, &path->endpoints, udp, params->traffic_class);
    else
        wrap_v4(headers, &path->endpoints, udp, params->traffic_class);
    return 0;
}

/* Sends the datagram that was sealed last. */
static __attribute__((noinline)) void send_frame(struct tx_frame *out,
                                                 const struct nf_xdp_path *path)
{
    _Alignas(8) struct frame_headers headers = {0};

    send_pending_copy(out);
    wrap(&headers, path, &out->params);
    if (bpf_skb_store_bytes(out->skb, 0, &headers.ethernet, frame_headers_size(out->params.v6),
                            0) == 0)
        out->device = path->device;
    else
        out->unsent++;
}

#endif
