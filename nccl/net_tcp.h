/* One non-blocking TCP socket of the net. Its bytes flow in one direction. */
#ifndef NF_NCCL_NET_TCP_H
#define NF_NCCL_NET_TCP_H

#include "base/numbers.h"

#include <stdbool.h>
#include <sys/uio.h>

struct nf_tcp {
    int fd; /* -1 once it is closed. */
    bool sends;
    uint32_t segments; /* How many had arrived at the last nf_tcp_check(). */
    nf_time heard;     /* When that count was seen to change. */
};

/* Turns off Nagle's algorithm, and has keepalive give up after `timeout` seconds. Sockets that a
 * listener accepts inherit both. */
void nf_tcp_configure(int fd, uint32_t timeout);

/* Sets TCP_USER_TIMEOUT, or clears it with 0. It must be clear while data flows, because it also
 * ends a connection to a live receiver that keeps its window closed. */
void nf_tcp_limit_retries(int fd, uint32_t timeout);

/* Every byte enters or leaves a socket here. Moves what it can without waiting, and shortens the
 * parts by as much. Returns 0 when they are empty, EAGAIN while they are not, or another errno. */
int nf_tcp_transfer(const struct nf_tcp *tcp, struct iovec *parts, size_t count);

/* Finds a dead receiver, which keepalive does not do while there is data to send. Call it now and
 * then. Returns 0 or an errno. */
int nf_tcp_check(struct nf_tcp *tcp, nf_time now, uint32_t timeout);

/* Whether the peer has closed its end or keepalive has given up, even if bytes are left to read. */
bool nf_tcp_has_ended(const struct nf_tcp *tcp);

/* What was sent is still delivered. It may be closed already. */
void nf_tcp_close(struct nf_tcp *tcp);

#endif
