#include "net_tcp.h"

#include "net/socket.h"

#include <errno.h>
#include <linux/tcp.h> /* The C library's tcp_info lacks the counts of segments. */
#include <poll.h>

#define PROBES 5
#define STATE_CLOSE_WAIT 8 /* The peer has closed its end. */

void nf_tcp_configure(int fd, uint32_t timeout)
{
    uint32_t interval = (uint32_t)nf_max(timeout / (PROBES + 1), 1);

    nf_socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    nf_socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, (int)interval);
    nf_socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, (int)interval);
    nf_socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, (int)(timeout / interval - 1));
    nf_socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

void nf_tcp_limit_retries(int fd, uint32_t timeout)
{
    nf_socket_set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)timeout * 1000);
}

/* Returns how many bytes are left. */
static size_t consume(struct iovec *parts, size_t count, size_t moved)
{
    size_t left = 0;

    for (size_t i = 0; i < count; i++) {
        size_t step = nf_min(moved, parts[i].iov_len);

        if (step > 0)
            parts[i] = (struct iovec){(char *)parts[i].iov_base + step, parts[i].iov_len - step};
        moved -= step;
        left += parts[i].iov_len;
    }
    return left;
}

int nf_tcp_transfer(const struct nf_tcp *tcp, struct iovec *parts, size_t count)
{
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};

    if (consume(parts, count, 0) == 0)
        return 0;
    ssize_t moved =
        tcp->sends ? sendmsg(tcp->fd, &message, MSG_NOSIGNAL) : recvmsg(tcp->fd, &message, 0);
    if (moved < 0)
        return errno == EINTR ? EAGAIN : errno;
    if (moved == 0)
        return EPIPE;
    return consume(parts, count, (size_t)moved) ? EAGAIN : 0;
}

/* A live receiver's kernel sends acknowledgements or keepalive probes, however late its program is.
 * A kernel that counts no segments is left to its own timeouts. */
int nf_tcp_check(struct nf_tcp *tcp, nf_time now, uint32_t timeout)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;

    if (getsockopt(tcp->fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
        return errno;
    if (info.tcpi_state == STATE_CLOSE_WAIT)
        return EPIPE;
    if (info.tcpi_segs_in == 0 || info.tcpi_segs_in != tcp->segments) {
        tcp->segments = info.tcpi_segs_in;
        tcp->heard = now;
    }
    return now - tcp->heard >= timeout * NF_SECOND ? ETIMEDOUT : 0;
}

bool nf_tcp_has_ended(const struct nf_tcp *tcp)
{
    struct pollfd watched = {tcp->fd, POLLRDHUP};

    return poll(&watched, 1, 0) > 0;
}

/* Without shutdown(), a forked child's copy of the descriptor would keep the connection open. */
void nf_tcp_close(struct nf_tcp *tcp)
{
    if (tcp->fd >= 0)
        shutdown(tcp->fd, SHUT_RDWR);
    nf_close(&tcp->fd);
}
