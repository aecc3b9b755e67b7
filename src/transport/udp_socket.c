#include "transport/udp_socket.h"

#include "base/numbers.h"
#include "transport/udp_self_test.h"

#include <netinet/ip.h>
#include <netinet/udp.h>

/* Packets are never fragmented, and tell their traffic class and the address that they came to. An
 * IPv6 socket needs the IPv4 options too, for its IPv4 peers. */
static void set_ip_options(const struct nf_udp_socket *udp)
{
    nf_socket_set(udp->fd, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
    nf_socket_set(udp->fd, SOL_IP, IP_RECVTOS, 1);
    if (udp->family == AF_INET) {
        nf_socket_set(udp->fd, SOL_IP, IP_PKTINFO, 1);
        return;
    }
    nf_socket_set(udp->fd, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
    nf_socket_set(udp->fd, SOL_IPV6, IPV6_RECVTCLASS, 1);
    nf_socket_set(udp->fd, SOL_IPV6, IPV6_RECVPKTINFO, 1);
}

bool nf_udp_socket_open(struct nf_udp_socket *udp, enum nf_socket_use use,
                        struct nf_address address, struct nf_ports ports,
                        struct nf_udp_options options, struct nf_error *error)
{
    *udp = NF_UDP_SOCKET_CLOSED;
    udp->fd = nf_socket_open(use, &address, ports, error);
    if (udp->fd < 0)
        return false;
    udp->port = address.port;
    udp->family = nf_socket_get(udp->fd, SOL_SOCKET, SO_DOMAIN);
    udp->dscp = options.dscp;
    set_ip_options(udp);
    nf_socket_set(udp->fd, SOL_SOCKET, SO_TIMESTAMP, 1);
    nf_socket_set_dscp(udp->fd, options.dscp);
    nf_socket_set(udp->fd, SOL_SOCKET, SO_RCVBUF, (int)options.buffer);
    nf_socket_set(udp->fd, SOL_SOCKET, SO_SNDBUF, (int)options.buffer);
    udp->buffer = (uint32_t)nf_min((uint32_t)nf_socket_get(udp->fd, SOL_SOCKET, SO_RCVBUF),
                                   (uint32_t)nf_socket_get(udp->fd, SOL_SOCKET, SO_SNDBUF));
    udp->gso = options.batching && nf_socket_set(udp->fd, SOL_UDP, UDP_SEGMENT, 0) &&
               nf_udp_batches_work();
    nf_socket_set(udp->fd, SOL_UDP, UDP_GRO, options.batching);
    return true;
}

void nf_udp_socket_close(struct nf_udp_socket *udp)
{
    nf_close(&udp->fd);
    nf_close(&udp->diverts_to);
    nf_close(&udp->diverted);
}
