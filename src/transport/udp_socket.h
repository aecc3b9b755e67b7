/* A UDP socket, set up for the data protocol. */
#ifndef NF_TRANSPORT_UDP_SOCKET_H
#define NF_TRANSPORT_UDP_SOCKET_H

#include "net/socket.h"

/* What a socket asks for by default. Linux caps it at net.core.rmem_max, and then doubles it. */
#define NF_BUFFER_DEFAULT (4U << 20)
#define NF_BUFFER_MIN (16U << 10)
#define NF_BUFFER_MAX (1U << 29)

struct nf_udp_options {
    uint32_t buffer; /* The bytes to ask for, in each direction. */
    bool batching;   /* Use GSO and GRO where the kernel has them. */
    uint8_t dscp;
};

struct nf_udp_socket {
    int fd;
    int family;
    uint16_t port;
    uint32_t buffer; /* The smaller of its two buffers, in bytes as the kernel counts them. */
    uint8_t dscp;
    bool gso;
    /* Both are -1, except in the two sockets that udp_divert.h describes. */
    int diverts_to;
    int diverted;
};

#define NF_UDP_SOCKET_CLOSED ((struct nf_udp_socket){.fd = -1, .diverts_to = -1, .diverted = -1})

bool nf_udp_socket_open(struct nf_udp_socket *udp, enum nf_socket_use use,
                        struct nf_address address, struct nf_ports ports,
                        struct nf_udp_options options, struct nf_error *error);
void nf_udp_socket_close(struct nf_udp_socket *udp);

#endif
