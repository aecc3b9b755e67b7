/* What the resolver and the kernel know of addresses. */
#ifndef NF_NET_ADDRESS_H
#define NF_NET_ADDRESS_H

#include "base/error.h"
#include "proto/sink.h"

#include <netinet/in.h>

#define NF_DEFAULT_PORT 7411
#define NF_CONTROLLER_PORT 7410

union nf_sockaddr {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Reads "host", "host:port", "[v6]:port", a bare IPv6 address, or ":port" for every address. A name
 * that does not resolve is NETFOLD_ERR_NETWORK, and leaves the endpoint without addresses. */
bool nf_endpoint_parse(const char *what, const char *text, uint16_t default_port,
                       struct nf_endpoint *endpoint, struct nf_error *error);

/* The hosts that a name stands for, in an order that every resolver agrees on. Host `index` has
 * that IPv4 and that IPv6 address. False past the last; a name without addresses still has one. */
bool nf_endpoint_host(const struct nf_endpoint *all, unsigned index, struct nf_endpoint *host);

/* Whether it is a name of this host that resolves to loopback here, as with 127.0.1.1 on Debian.
 * Other hosts know that name by a real address. */
bool nf_endpoint_is_own_name(const struct nf_endpoint *endpoint);

/* The hash of NETFOLD_NODE, or else of this host's name without its domain. */
uint32_t nf_own_host_hash(void);

struct nf_address nf_address_from_sockaddr(const struct sockaddr *sockaddr);

/* For a socket of the given family. Returns the length. */
socklen_t nf_address_to_sockaddr(const struct nf_address *address, int family,
                                 union nf_sockaddr *sockaddr);

/* The address that this host would send to `remote` from, and the route's MTU. Sends nothing. */
bool nf_route_lookup(const struct nf_address *remote, struct nf_address *local, uint32_t *mtu,
                     struct nf_error *error);

#endif
