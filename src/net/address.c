#include "net/address.h"

#include "base/numbers.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "base/variables.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <net/ethernet.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct nf_address nf_address_from_sockaddr(const struct sockaddr *sockaddr)
{
    struct nf_address address = {0};

    if (sockaddr->sa_family == AF_INET) {
        const struct sockaddr_in *v4 = (const void *)sockaddr;

        nf_ip_from_v4(address.ip, v4->sin_addr);
        address.port = ntohs(v4->sin_port);
    } else {
        const struct sockaddr_in6 *v6 = (const void *)sockaddr;

        memcpy(address.ip, &v6->sin6_addr, sizeof address.ip);
        address.scope = v6->sin6_scope_id;
        address.port = ntohs(v6->sin6_port);
    }
    return address;
}

socklen_t nf_address_to_sockaddr(const struct nf_address *address, int family,
                                 union nf_sockaddr *sockaddr)
{
    /* An IPv6 peer keeps its family even for an IPv4 socket, which then refuses it. */
    if (family == AF_INET && (nf_address_is_v4(address) || nf_address_is_any(address))) {
        sockaddr->v4 =
            (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(address->port)};
        memcpy(&sockaddr->v4.sin_addr, address->ip + NF_V4_OFFSET, sizeof sockaddr->v4.sin_addr);
        return sizeof sockaddr->v4;
    }
    sockaddr->v6 = (struct sockaddr_in6){
        .sin6_family = AF_INET6,
        .sin6_port = htons(address->port),
        .sin6_scope_id = address->scope,
    };
    memcpy(&sockaddr->v6.sin6_addr, address->ip, sizeof address->ip);
    return sizeof sockaddr->v6;
}

static bool resolve(const char *host, uint16_t port, struct nf_endpoint *endpoint,
                    struct nf_error *error)
{
    struct addrinfo *found = NULL;
    int failure = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_DGRAM}, &found);

    if (failure)
        return nf_fail(error, NETFOLD_ERR_NETWORK, "cannot resolve '%s': %s", host,
                       gai_strerror(failure));
    for (struct addrinfo *at = found; at && endpoint->count < NF_ADDRESSES_MAX; at = at->ai_next) {
        endpoint->addresses[endpoint->count] = nf_address_from_sockaddr(at->ai_addr);
        endpoint->addresses[endpoint->count++].port = port;
    }
    freeaddrinfo(found);
    return true;
}

bool nf_endpoint_parse(const char *what, const char *text, uint16_t default_port,
                       struct nf_endpoint *endpoint, struct nf_error *error)
{
    char copy[sizeof endpoint->name - 8];
    const char *host = NULL;
    const char *port_text = NULL;
    uint64_t port = default_port;

    endpoint->count = 0;
    if (snprintf(copy, sizeof copy, "%s", text) >= (int)sizeof copy ||
        !nf_endpoint_split(nf_trim(copy), &host, &port_text))
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s: '%.64s' is not HOST:PORT", what, text);
    if (!port_text && *host &&
        !host[strspn(host, "0123456789")]) /* It would pass for an address. */
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s: '%.64s' has no host; write HOST:%.64s",
                       what, text, host);
    if (port_text && !nf_parse_count("its port", port_text, 0, UINT16_MAX, &port, error))
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s: in '%.64s', %s", what, text,
                       error->message);
    snprintf(endpoint->name, sizeof endpoint->name, strchr(host, ':') ? "[%s]:%u" : "%s:%u", host,
             (unsigned)port);
    return resolve(*host ? host : "::", (uint16_t)port, endpoint, error) ||
           nf_fail(error, error->status, "%s: %s", what, error->message);
}

bool nf_route_lookup(const struct nf_address *remote, struct nf_address *local, uint32_t *mtu,
                     struct nf_error *error)
{
    bool v4 = nf_address_is_v4(remote);
    union nf_sockaddr name;
    socklen_t length = nf_address_to_sockaddr(remote, v4 ? AF_INET : AF_INET6, &name);
    socklen_t mtu_size = sizeof *mtu;
    int fd = socket(name.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool ok =
        fd >= 0 && connect(fd, &name.any, length) == 0 && getsockname(fd, &name.any, &length) == 0;

    /* Emulators of Linux may not tell. The hellos find a smaller one. */
    if (ok && getsockopt(fd, v4 ? SOL_IP : SOL_IPV6, v4 ? IP_MTU : IPV6_MTU, mtu, &mtu_size) != 0)
        *mtu = ETHERMTU;
    if (!ok)
        nf_error_set(error,
                     nf_errno_is_exhaustion(errno) ? NETFOLD_ERR_SYSTEM : NETFOLD_ERR_NETWORK,
                     "cannot find the route to %s: %s", nf_address_format(remote).text,
                     nf_errno_text(errno));
    if (fd >= 0)
        close(fd);
    *local = nf_address_from_sockaddr(&name.any);
    local->port = 0;
    return ok;
}

static int by_address(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct nf_address));
}

bool nf_endpoint_host(const struct nf_endpoint *all, unsigned index, struct nf_endpoint *host)
{
    struct nf_endpoint sorted = *all;
    unsigned counts[2] = {0};

    qsort(sorted.addresses, sorted.count, sizeof *sorted.addresses, by_address);
    *host = sorted;
    host->count = 0;
    for (unsigned i = 0; i < sorted.count; i++) {
        if (counts[nf_address_is_v4(&sorted.addresses[i])]++ == index)
            host->addresses[host->count++] = sorted.addresses[i];
    }
    if (counts[0] > 1 || counts[1] > 1)
        snprintf(host->name, sizeof host->name, "%.200s at %s", all->name,
                 nf_address_format(host->addresses).text);
    return host->count > 0 || index == 0;
}

static struct nf_host_name short_host_name(void)
{
    struct nf_host_name name = nf_host_name();

    name.text[strcspn(name.text, ".")] = '\0';
    return name;
}

/* Debian and SUSE keep a loopback address for the host's name. Other systems share 127.0.0.1 with
 * "localhost" and its like, so there the name must match. */
bool nf_endpoint_is_own_name(const struct nf_endpoint *endpoint)
{
    const struct nf_address *address = endpoint->addresses;
    char host[sizeof endpoint->name];
    struct in_addr number;

    snprintf(host, sizeof host, "%.*s", (int)strcspn(endpoint->name, ":["), endpoint->name);
    if (endpoint->count == 0 || !nf_address_is_loopback(address) || !host[0] ||
        inet_aton(host, &number))
        return false;
    host[strcspn(host, ".")] = '\0';
    memcpy(&number, address->ip + NF_V4_OFFSET, sizeof number);
    if (nf_address_is_v4(address) && ntohl(number.s_addr) != INADDR_LOOPBACK)
        return true;
    return strcasecmp(host, short_host_name().text) == 0 && strcasecmp(host, "localhost") != 0;
}

uint32_t nf_own_host_hash(void)
{
    const char *node = nf_variable("NETFOLD_NODE");

    return node ? nf_host_hash(node) : nf_host_hash(short_host_name().text);
}
