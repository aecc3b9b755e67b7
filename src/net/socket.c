#include "net/socket.h"

#include "base/clock.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

bool nf_socket_set(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof value) == 0;
}

/* An IPv4 socket refuses the second option, and an IPv6 one needs both. */
void nf_socket_set_dscp(int fd, uint8_t dscp)
{
    nf_socket_set(fd, SOL_IP, IP_TOS, dscp << 2);
    nf_socket_set(fd, SOL_IPV6, IPV6_TCLASS, dscp << 2);
}

int nf_socket_get(int fd, int level, int option)
{
    int value = 0;
    socklen_t size = sizeof value;

    return getsockopt(fd, level, option, &value, &size) == 0 ? value : -1;
}

void nf_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static int create(enum nf_socket_use use, const struct nf_address *address, int *family)
{
    bool tcp = use == NF_TCP_LISTEN || use == NF_TCP_CONNECT;
    int type = (tcp ? SOCK_STREAM : SOCK_DGRAM) | SOCK_NONBLOCK | SOCK_CLOEXEC;

    *family = nf_address_is_v4(address) ? AF_INET : AF_INET6;
    int fd = socket(*family, type, 0);
    if (fd < 0 && errno == EAFNOSUPPORT && nf_address_is_any(address)) {
        *family = AF_INET;
        fd = socket(*family, type, 0);
    }
    if (fd >= 0 && *family == AF_INET6)
        nf_socket_set(fd, SOL_IPV6, IPV6_V6ONLY, 0);
    if (fd >= 0 && use != NF_UDP)
        nf_socket_set(fd, SOL_SOCKET, tcp ? SO_REUSEADDR : SO_REUSEPORT, 1);
    return fd;
}

static bool attach(int fd, int family, enum nf_socket_use use, struct nf_address *address,
                   const struct nf_address *local)
{
    union nf_sockaddr name;
    socklen_t length = nf_address_to_sockaddr(local, family, &name);
    bool binds = use != NF_TCP_CONNECT || local->port != 0 || !nf_address_is_any(local);

    if (binds && bind(fd, &name.any, length) != 0)
        return false;
    if (use == NF_TCP_CONNECT) {
        length = nf_address_to_sockaddr(address, family, &name);
        return connect(fd, &name.any, length) == 0 || errno == EINPROGRESS;
    }
    if (use == NF_TCP_LISTEN && listen(fd, SOMAXCONN) != 0)
        return false;
    if (getsockname(fd, &name.any, &length) != 0)
        return false;
    address->port = nf_address_from_sockaddr(&name.any).port;
    return true;
}

/* Returns the descriptor, or the negated errno. */
static int open_on(enum nf_socket_use use, struct nf_address *address,
                   const struct nf_address *local)
{
    int family = 0;
    int fd = create(use, address, &family);

    if (fd >= 0 && attach(fd, family, use, address, local))
        return fd;
    int failure = errno;
    nf_close(&fd);
    return -failure;
}

static int open_within(enum nf_socket_use use, struct nf_address *address, struct nf_address local,
                       struct nf_ports ports, struct nf_error *error)
{
    bool connecting = use == NF_TCP_CONNECT;
    int fd = -EADDRINUSE;

    if (local.port != 0 || ports.first == 0) {
        fd = open_on(use, address, &local);
    } else {
        /* Ranks that start together on one host begin at different ports. */
        uint64_t count = ports.last - ports.first + 1U;
        uint64_t start = nf_mix(nf_now()) % count;

        /* For connect(), EADDRNOTAVAIL means that this pair of ports is taken. */
        for (uint64_t i = 0; fd == -EADDRINUSE || (connecting && fd == -EADDRNOTAVAIL); i++) {
            if (i == count) {
                nf_error_set(error, NETFOLD_ERR_SYSTEM, "no port from %u to %u is free",
                             ports.first, ports.last);
                return -1;
            }
            local.port = (uint16_t)(ports.first + (start + i) % count);
            if (local.port != ports.except)
                fd = open_on(use, address, &local);
        }
    }
    if (fd >= 0)
        return fd;
    if (connecting)
        nf_error_set(error, nf_errno_is_exhaustion(-fd) ? NETFOLD_ERR_SYSTEM : NETFOLD_ERR_NETWORK,
                     "%s", nf_errno_text(-fd));
    else
        nf_error_set(error, NETFOLD_ERR_SYSTEM, "cannot listen on %s %s: %s",
                     use == NF_TCP_LISTEN ? "TCP" : "UDP", nf_address_format(address).text,
                     nf_errno_text(-fd));
    return -1;
}

int nf_socket_open(enum nf_socket_use use, struct nf_address *address, struct nf_ports ports,
                   struct nf_error *error)
{
    struct nf_address local = use == NF_TCP_CONNECT ? (struct nf_address){0} : *address;

    return open_within(use, address, local, ports, error);
}

int nf_socket_connect(const struct nf_address *remote, const uint8_t source[16],
                      struct nf_ports ports, struct nf_error *error)
{
    struct nf_address address = *remote;
    struct nf_address local = {.scope = remote->scope};

    memcpy(local.ip, source, sizeof local.ip);
    return open_within(NF_TCP_CONNECT, &address, local, ports, error);
}
