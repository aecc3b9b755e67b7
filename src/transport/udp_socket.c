#include "transport/udp_socket.h"

#include "base/numbers.h"

#include <netinet/ip.h>
#include <netinet/udp.h>

/* Packets are never fragmented, may be marked by ECN, and tell which address they came to. An IPv6
 * socket needs the IPv4 options too, for its IPv4 peers. */
static void set_ip_options(const struct nf_udp_socket *udp)
{
    nf_socket_set(udp->fd, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
    nf_socket_set(udp->fd, SOL_IP, IP_TOS, IPTOS_ECN_ECT0);
    nf_socket_set(udp->fd, SOL_IP, IP_RECVTOS, 1);
    if (udp->family == AF_INET) {
        nf_socket_set(udp->fd, SOL_IP, IP_PKTINFO, 1);
        return;
    }
    nf_socket_set(udp->fd, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
    nf_socket_set(udp->fd, SOL_IPV6, IPV6_TCLASS, IPTOS_ECN_ECT0);
    nf_socket_set(udp->fd, SOL_IPV6, IPV6_RECVTCLASS, 1);
    nf_socket_set(udp->fd, SOL_IPV6, IPV6_RECVPKTINFO, 1);
}

bool nf_udp_socket_open(struct nf_udp_socket *udp, enum nf_socket_use use,
                        struct nf_address address, struct nf_ports ports,
                        struct nf_udp_options options, struct nf_error *error)
{
    udp->fd = nf_socket_open(use, &address, ports, error);
    if (udp->fd < 0)
        return false;
    udp->port = address.port;
    udp->family = nf_socket_get(udp->fd, SOL_SOCKET, SO_DOMAIN);
    set_ip_options(udp);
    nf_socket_set(udp->fd, SOL_SOCKET, SO_RCVBUF, (int)options.buffer);
    nf_socket_set(udp->fd, SOL_SOCKET, SO_SNDBUF, (int)options.buffer);
    udp->buffer = (uint32_t)nf_min((uint32_t)nf_socket_get(udp->fd, SOL_SOCKET, SO_RCVBUF),
                                   (uint32_t)nf_socket_get(udp->fd, SOL_SOCKET, SO_SNDBUF));
    udp->gso = options.batching && nf_socket_set(udp->fd, SOL_UDP, UDP_SEGMENT, 0);
    nf_socket_set(udp->fd, SOL_UDP, UDP_GRO, options.batching);
    return true;
}
