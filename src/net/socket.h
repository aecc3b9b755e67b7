/* Opens non-blocking sockets, within a range of ports if there is one. */
#ifndef NF_NET_SOCKET_H
#define NF_NET_SOCKET_H

#include "net/address.h"

struct nf_ports {
    uint16_t first; /* 0 lets the system choose */
    uint16_t last;
    uint16_t except; /* This port is kept for a socket that asks for it by number. */
};

enum nf_socket_use {
    NF_TCP_LISTEN,
    NF_TCP_CONNECT,
    NF_UDP,
    NF_UDP_SHARED, /* One of several sockets on one port. */
};

/* Connects to `address`, or else binds to it and fills in its port. A local port that is not given
 * comes from `ports`. The address "::" takes IPv4 too, or only IPv4 on a host without IPv6.
 * Returns the descriptor, or -1. */
int nf_socket_open(enum nf_socket_use use, struct nf_address *address, struct nf_ports ports,
                   struct nf_error *error);

/* Connects from the IP address `source`, unless that is all zero. */
int nf_socket_connect(const struct nf_address *remote, const uint8_t source[16],
                      struct nf_ports ports, struct nf_error *error);

bool nf_socket_set(int fd, int level, int option, int value);

/* Gives the socket's packets that DSCP, in IPv4 and IPv6. */
void nf_socket_set_dscp(int fd, uint8_t dscp);

/* -1 on failure. */
int nf_socket_get(int fd, int level, int option);

/* Closes a descriptor unless it is -1, and sets it to that. */
void nf_close(int *fd);

#endif
