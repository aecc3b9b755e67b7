/* Data connections come to a control port too, so that a firewall needs no further port. This tells
 * them from TLS by their first byte, and gives them to the listener's owner. */
#include "channel/loop_parts.h"

#include <errno.h>

static bool would_block(ssize_t result)
{
    return result < 0 && (errno == EAGAIN || errno == EINTR);
}

static void hand_over(struct nf_mux *mux)
{
    struct nf_acceptor *acceptor = mux->acceptor;
    int fd = mux->connection.fd;

    nf_source_watch(&mux->source, EPOLL_CTL_DEL, fd, 0);
    mux->connection.fd = -1;
    nf_mux_end(mux, NULL);
    acceptor->take_data(acceptor, fd, &mux->preface);
}

/* What follows the preface stays in the socket. */
static void read_preface(struct nf_mux *mux)
{
    ssize_t size = recv(mux->connection.fd, (char *)&mux->preface + mux->preface_size,
                        sizeof mux->preface - mux->preface_size, 0);

    if (would_block(size))
        return;
    mux->preface_size += size > 0 ? (size_t)size : 0;
    if (size > 0 && mux->preface_size < sizeof mux->preface)
        return;
    if (size > 0 && mux->preface.magic == NF_PREFACE_MAGIC && mux->acceptor)
        hand_over(mux);
    else
        nf_mux_end(mux, NULL);
}

bool nf_mux_carries_channels(struct nf_mux *mux)
{
    uint8_t first = 0;

    if (mux->may_carry_data && mux->preface_size == 0) {
        ssize_t size = recv(mux->connection.fd, &first, sizeof first, MSG_PEEK);

        if (would_block(size))
            return false;
        mux->may_carry_data = size > 0 && first == (uint8_t)NF_PREFACE_MAGIC;
    }
    if (!mux->may_carry_data)
        return true;
    read_preface(mux);
    return false;
}
