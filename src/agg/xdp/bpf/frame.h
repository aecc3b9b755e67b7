/* Ethernet, IP and UDP around a packet, with their checksums. */
#ifndef NF_AGG_XDP_BPF_FRAME_H
#define NF_AGG_XDP_BPF_FRAME_H

#include "agg/xdp/bpf/base.h"

#include <linux/if_ether.h>
#include <linux/in.h>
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
#define ECN_CAPABLE 2
#define ECN_MARKED 3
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

/* ---- Checksums: sums of 32-bit words, which fold to the same 16 bits ---- */

#define SUM_WORDS(words, count)                                           \
    ({                                                                    \
        uint64_t sum_ = 0;                                                \
        _Pragma("unroll") for (size_t i_ = 0; i_ < (count); i_++) sum_ += \
            ((const uint32_t *)(words))[i_];                              \
        sum_;                                                             \
    })

INLINE uint16_t fold_sum(uint64_t sum)
{
    sum = (sum & UINT32_MAX) + (sum >> 32);
    sum = (sum & UINT16_MAX) + (sum >> 16);
    sum = (sum & UINT16_MAX) + (sum >> 16);
    return (uint16_t)((sum & UINT16_MAX) + (sum >> 16));
}

struct summing {
    const char *bytes;
    uint64_t length;
    uint64_t sum;
};

static long sum_chunk(uint64_t index, struct summing *summing)
{
    if (!is_within(&index, 0, CHUNKS_MAX - 1))
        return 1;
    const uint32_t *words = (const void *)(summing->bytes + index * CHUNK);
    uint64_t left = summing->length - index * CHUNK;

    if (left >= CHUNK) {
        summing->sum += SUM_WORDS(words, CHUNK / 4);
        return 0;
    }
    for (uint64_t i = 0; i < CHUNK / 4 && i * 4 < left; i++)
        summing->sum += left - i * 4 >= 4 ? words[i] : words[i] & ((1U << (left - i * 4) * 8) - 1);
    return 0;
}

INLINE uint64_t sum_payload(const void *bytes, uint32_t length)
{
    struct summing summing = {bytes, length};

    bpf_loop((length + CHUNK - 1) / CHUNK, sum_chunk, &summing, 0);
    return summing.sum;
}

/* An IPv4-mapped address sums as the IPv4 address does, since its 0xffff adds nothing. */
INLINE uint64_t sum_pseudo_header(const struct nf_xdp_endpoints *endpoints, uint16_t udp_length)
{
    return SUM_WORDS(endpoints, 8) + bpf_htons(IPPROTO_UDP) + udp_length;
}

INLINE uint64_t sum_headers(const struct udphdr *udp, const struct nf_header *header)
{
    return SUM_WORDS(udp, sizeof *udp / 4) + SUM_WORDS(header, sizeof *header / 4);
}

/* ---- Reading ---- */

struct rx_frame {
    struct nf_header header;
    struct nf_xdp_path path;
    struct udphdr udp;
    uint32_t length; /* Of the payload, in bytes. */
    bool v6;
    bool marked; /* ECN has marked it as congested. */
};

/* Both return the size of the UDP datagram, or 0. */
INLINE uint32_t parse_v4(const struct frame_headers *headers, uint8_t protocol,
                         struct rx_frame *frame)
{
    const struct iphdr *ip = &headers->v4.ip;

    if ((uint8_t)headers->words[0] != V4_PLAIN || ip->protocol != protocol ||
        ip->frag_off & bpf_htons(V4_FRAGMENT) ||
        (protocol == IPPROTO_UDP && fold_sum(SUM_WORDS(ip, sizeof *ip / 4)) != UINT16_MAX))
        return 0;
    frame->path.endpoints =
        (struct nf_xdp_endpoints){{0, 0, V4_MAPPED, ip->saddr}, {0, 0, V4_MAPPED, ip->daddr}};
    frame->udp = headers->v4.udp;
    frame->marked = (ip->tos & ECN_MARKED) == ECN_MARKED;
    return bpf_ntohs(ip->tot_len) - (uint32_t)sizeof *ip;
}

INLINE uint32_t parse_v6(const struct frame_headers *headers, uint8_t protocol,
                         struct rx_frame *frame)
{
    const struct ipv6hdr *ip = &headers->v6.ip;

    if (ip->version != 6 || ip->nexthdr != protocol || ip->saddr.in6_u.u6_addr32[0] == 0)
        return 0;
    __builtin_memcpy(frame->path.endpoints.remote, &ip->saddr, sizeof ip->saddr);
    __builtin_memcpy(frame->path.endpoints.local, &ip->daddr, sizeof ip->daddr);
    frame->udp = headers->v6.udp;
    frame->marked = (ip->flow_lbl[0] >> 4 & ECN_MARKED) == ECN_MARKED;
    return bpf_ntohs(ip->payload_len);
}

/* Returns false unless the frame is a whole datagram of this protocol version. */
INLINE bool read_frame(struct hook hook, bool in_tc, struct rx_frame *frame)
{
    uint8_t protocol = in_tc ? PROTOCOL_CHECKED : IPPROTO_UDP;
    struct frame_headers headers;
    uint32_t size = 0;

    if (!load(hook, in_tc, 0, &headers.ethernet, FRAME_HEADERS_V6))
        return false;
    frame->v6 = headers.ethernet.h_proto == bpf_htons(ETH_P_IPV6);
    if (frame->v6)
        size = parse_v6(&headers, protocol, frame);
    else if (headers.ethernet.h_proto == bpf_htons(ETH_P_IP))
        size = parse_v4(&headers, protocol, frame);
    frame->length = size - (uint32_t)sizeof(struct udphdr) - NF_HEADER_SIZE;
    if (frame->length > NF_BLOCK_MAX || bpf_ntohs(frame->udp.len) != size ||
        !load(hook, in_tc, frame_headers_size(frame->v6), &frame->header, NF_HEADER_SIZE))
        return false;
    __builtin_memcpy(frame->path.macs, &headers.ethernet, sizeof frame->path.macs);
    frame->path.device = in_tc ? hook.skb->ifindex : hook.xdp->ingress_ifindex;
    frame->path.endpoints.remote_port = frame->udp.source;
    frame->path.endpoints.local_port = frame->udp.dest;
    return frame->header.version == NF_PROTOCOL_VERSION;
}

INLINE bool load_payload(struct hook hook, bool in_tc, const struct rx_frame *frame, void *to)
{
    uint64_t length = frame->length;

    return !is_within(&length, 1, NF_BLOCK_MAX) ||
           load(hook, in_tc, frame_headers_size(frame->v6) + NF_HEADER_SIZE, to, length);
}

/* A packet from a virtual device may still have a partial checksum, which hardware was to finish.
 * So may a whole GSO batch, which looks like one packet here. A partial checksum is therefore
 * accepted only if `single` says that no batch can arrive. */
INLINE bool is_intact(const struct rx_frame *frame, const void *payload, bool single)
{
    uint64_t sum = sum_pseudo_header(&frame->path.endpoints, frame->udp.len);

    if (frame->udp.check == fold_sum(sum))
        return single;
    sum += sum_headers(&frame->udp, &frame->header) + sum_payload(payload, frame->length);
    return frame->udp.check != 0 && fold_sum(sum) == UINT16_MAX;
}

/* ---- Writing: each packet is the received frame, rewritten ---- */

struct tx_frame {
    struct nf_header header;
    struct __sk_buff *skb;
    uint64_t payload_sum;
    uint32_t length;
    uint32_t device; /* The interface for the frame that the buffer holds, or 0 if none. */
    uint32_t unsent;
    bool v6;
    bool offloaded; /* The kernel or the device will finish the checksum. */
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

INLINE bool write_payload(struct tx_frame *out, const void *payload, uint64_t length)
{
    uint32_t start = frame_headers_size(out->v6) + NF_HEADER_SIZE;

    send_pending_copy(out);
    out->length = (uint32_t)length;
    out->payload_sum = out->offloaded ? 0 : sum_payload(payload, out->length);
    return (out->skb->len == start + length ||
            bpf_skb_change_tail(out->skb, start + out->length, 0) == 0) &&
           (!is_within(&length, 1, NF_BLOCK_MAX) ||
            bpf_skb_store_bytes(out->skb, start, payload, (uint32_t)length, 0) == 0);
}

INLINE void wrap_v4(struct frame_headers *headers, const struct nf_xdp_endpoints *endpoints,
                    struct udphdr udp)
{
    struct iphdr *ip = &headers->v4.ip;

    headers->ethernet.h_proto = bpf_htons(ETH_P_IP);
    headers->words[0] = V4_PLAIN | ECN_CAPABLE << 8;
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
                    struct udphdr udp)
{
    struct ipv6hdr *ip = &headers->v6.ip;

    headers->ethernet.h_proto = bpf_htons(ETH_P_IPV6);
    headers->words[0] = bpf_htonl(6U << 28 | ECN_CAPABLE << 20);
    ip->payload_len = udp.len;
    ip->nexthdr = IPPROTO_UDP;
    ip->hop_limit = HOPS;
    __builtin_memcpy(&ip->saddr, endpoints->local, sizeof ip->saddr);
    __builtin_memcpy(&ip->daddr, endpoints->remote, sizeof ip->daddr);
    headers->v6.udp = udp;
}

/* Sends the header and the payload that `out` has. */
static __attribute__((noinline)) void send_frame(struct tx_frame *out,
                                                 const struct nf_xdp_path *path)
{
    struct frame_headers headers = {0};
    _Alignas(4) struct udphdr udp = {path->endpoints.local_port, path->endpoints.remote_port,
                                     bpf_htons(sizeof udp + NF_HEADER_SIZE + out->length)};
    uint64_t sum = sum_pseudo_header(&path->endpoints, udp.len);

    send_pending_copy(out);
    udp.check = out->offloaded
                    ? fold_sum(sum)
                    : (uint16_t)~fold_sum(sum + sum_headers(&udp, &out->header) + out->payload_sum);
    udp.check = udp.check ? udp.check : UINT16_MAX;
    __builtin_memcpy(headers.ethernet.h_dest, path->macs + ETH_ALEN, ETH_ALEN);
    __builtin_memcpy(headers.ethernet.h_source, path->macs, ETH_ALEN);
    if (out->v6)
        wrap_v6(&headers, &path->endpoints, udp);
    else
        wrap_v4(&headers, &path->endpoints, udp);
    if (bpf_skb_store_bytes(out->skb, 0, &headers.ethernet, frame_headers_size(out->v6), 0) == 0 &&
        bpf_skb_store_bytes(out->skb, frame_headers_size(out->v6), &out->header, NF_HEADER_SIZE,
                            0) == 0)
        out->device = path->device;
    else
        out->unsent++;
}

#endif
