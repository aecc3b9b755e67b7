/* Ethernet frames of UDP datagrams, written and read byte by byte. */
#ifndef NF_TESTS_FRAMES_H
#define NF_TESTS_FRAMES_H

#include "crypto/crc32c.h"
#include "net/address.h"
#include "test.h"

#define ETHERNET 14
#define CRC_SIZE 4
#define FRAME_MAX (ETHERNET + 48 + NF_HEADER_SIZE + NF_BLOCK_MAX + CRC_SIZE)

struct frame {
    size_t size;
    uint8_t bytes[FRAME_MAX];
};

struct udp_datagram {
    struct nf_address from;
    struct nf_address to;
    struct nf_header header;
    uint32_t length;
    uint8_t traffic_class;
    _Alignas(8) uint8_t payload[NF_BLOCK_MAX];
};

static inline void put16(uint8_t *at, size_t value)
{
    at[0] = (uint8_t)(value >> 8);
    at[1] = (uint8_t)value;
}

static inline uint16_t get16(const uint8_t *at)
{
    return (uint16_t)(at[0] << 8 | at[1]);
}

/* RFC 1071. */
static inline uint16_t sum16(const uint8_t *bytes, size_t size, size_t sum)
{
    for (size_t i = 0; i < size; i++)
        sum += (size_t)bytes[i] << (i % 2 ? 0 : 8);
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t)sum;
}

static inline bool frame_is_v4(const struct frame *frame)
{
    return get16(frame->bytes + 12) == 0x0800;
}

static inline uint8_t *frame_udp(struct frame *frame)
{
    return frame->bytes + ETHERNET + (frame_is_v4(frame) ? 20 : 40);
}

/* Both families have the two addresses just before the UDP header. */
static inline uint16_t frame_pseudo_sum(struct frame *frame)
{
    size_t size = frame_is_v4(frame) ? 8 : 32;

    return sum16(frame_udp(frame) - size, size, 17U + get16(frame_udp(frame) + 4));
}

static inline void frame_write_checksums(struct frame *frame)
{
    uint8_t *ip = frame->bytes + ETHERNET;
    uint8_t *udp = frame_udp(frame);

    put16(udp + 6, 0);
    uint16_t sum = (uint16_t)~sum16(udp, get16(udp + 4), frame_pseudo_sum(frame));
    put16(udp + 6, sum ? sum : 0xffff);
    if (frame_is_v4(frame)) {
        put16(ip + 10, 0);
        put16(ip + 10, (uint16_t)~sum16(ip, 20, 0));
    }
}

/* Writes the trailer, and then the checksums of UDP and IP. */
static inline void frame_seal(struct frame *frame)
{
    uint8_t *datagram = frame_udp(frame) + 8;
    uint8_t *trailer = frame->bytes + frame->size - CRC_SIZE;
    uint32_t crc = nf_crc32c(datagram, (size_t)(trailer - datagram));

    memcpy(trailer, &crc, sizeof crc);
    frame_write_checksums(frame);
}

/* A host's link address ends like its IP address. */
static inline void write_macs(uint8_t *at, const struct udp_datagram *datagram)
{
    memcpy(at,
           (uint8_t[]){2, 0, 0, 0, 0, datagram->to.ip[15], 2, 0, 0, 0, 0, datagram->from.ip[15]},
           12);
}

static inline void frame_write(struct frame *frame, const struct udp_datagram *datagram)
{
    bool v4 = nf_address_is_v4(&datagram->to);
    size_t address = v4 ? 4 : 16;
    size_t size = 8 + NF_HEADER_SIZE + datagram->length + CRC_SIZE;
    uint8_t class = datagram->traffic_class;
    uint8_t *ip = frame->bytes + ETHERNET;

    write_macs(frame->bytes, datagram);
    put16(frame->bytes + 12, v4 ? 0x0800 : 0x86dd);
    if (v4)
        memcpy(ip, (uint8_t[]){0x45, class, 0, 0, 0, 0, 0x40, 0, 64, 17}, 10);
    else
        memcpy(ip,
               (uint8_t[]){(uint8_t)(0x60 | class >> 4), (uint8_t)(class << 4), 0, 0, 0, 0, 17, 64},
               8);
    put16(ip + (v4 ? 2 : 4), size + (v4 ? 20 : 0));
    uint8_t *udp = frame_udp(frame);
    memcpy(udp - 2 * address, datagram->from.ip + 16 - address, address);
    memcpy(udp - address, datagram->to.ip + 16 - address, address);
    put16(udp, datagram->from.port);
    put16(udp + 2, datagram->to.port);
    put16(udp + 4, size);
    memcpy(udp + 8, &datagram->header, NF_HEADER_SIZE);
    memcpy(udp + 8 + NF_HEADER_SIZE, datagram->payload, datagram->length);
    frame->size = (size_t)(udp - frame->bytes) + size;
    frame_seal(frame);
}

static inline bool frames_equal(const struct frame *a, const struct frame *b)
{
    return a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

#endif
