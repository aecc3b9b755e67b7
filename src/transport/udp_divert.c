#include "transport/udp_divert.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#define READS_MAX 32
#define DATAGRAM_MAX (NF_OVERHEAD + NF_BLOCK_MAX)

static bool fail(struct nf_error *error)
{
    return nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot pass queries between threads: %s",
                   nf_errno_text(errno));
}

bool nf_udp_divert_queries(struct nf_udp_socket *udp, struct nf_udp_socket *twin,
                           struct nf_error *error)
{
    int ends[2];

    *twin = *udp;
    twin->fd = fcntl(udp->fd, F_DUPFD_CLOEXEC, 0);
    if (twin->fd < 0 ||
        socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0)
        return fail(error);
    udp->diverts_to = ends[0];
    twin->diverted = ends[1];
    nf_socket_set(udp->diverts_to, SOL_SOCKET, SO_SNDBUF, (int)udp->buffer);
    return true;
}

static bool is_query(const uint8_t *datagram, size_t size)
{
    uint8_t kind = size >= NF_HEADER_SIZE ? datagram[offsetof(struct nf_header, kind)] : 0;

    return (kind == NF_QUERY || kind == NF_POLL) && size <= DATAGRAM_MAX;
}

/* A message is the datagram's route, and then its bytes. */
bool nf_udp_divert(const struct nf_udp_socket *udp, const void *datagram, size_t size,
                   const struct nf_route *from)
{
    struct iovec parts[] = {{(void *)from, sizeof *from}, {(void *)datagram, size}};

    if (!is_query(datagram, size))
        return false;
    sendmsg(udp->diverts_to, &(struct msghdr){.msg_iov = parts, .msg_iovlen = NF_LENGTH(parts)},
            MSG_NOSIGNAL);
    return true;
}

void nf_udp_read_diverted(const struct nf_udp_socket *twin, uint32_t index,
                          struct nf_receiver *receiver)
{
    _Alignas(NF_CACHE_LINE) char datagram[DATAGRAM_MAX];
    struct nf_route from;
    struct iovec parts[] = {{&from, sizeof from}, {datagram, sizeof datagram}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = NF_LENGTH(parts)};

    for (unsigned reads = 0; reads < READS_MAX; reads++) {
        ssize_t size = recvmsg(twin->diverted, &message, 0);

        if (size < (ssize_t)sizeof from)
            return;
        from.handle = index;
        nf_receive_datagram(receiver, datagram, (size_t)size - sizeof from,
                            (struct nf_ancillary){0}, &from);
    }
}
