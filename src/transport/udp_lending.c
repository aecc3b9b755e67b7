#include "transport/udp_lending.h"

bool nf_udp_lend(struct nf_udp *owner, struct nf_udp *borrower, uint32_t index,
                 struct nf_error *error)
{
    const struct nf_udp_socket *socket = &owner->sockets[index];

    if (!nf_poller_add(borrower->poller, socket->fd, index % NF_UDP_SLOTS, error))
        return false;
    nf_poller_watch(owner->poller, socket->fd, index % NF_UDP_SLOTS, false);
    while (borrower->socket_count < index)
        borrower->sockets[borrower->socket_count++] = NF_UDP_SOCKET_CLOSED;
    borrower->sockets[borrower->socket_count++] = *socket;
    borrower->borrows = true;
    return true;
}

void nf_udp_give_back(struct nf_udp *owner, struct nf_udp *borrower)
{
    for (uint32_t index = 0; index < borrower->socket_count; index++) {
        if (borrower->sockets[index].fd >= 0)
            nf_poller_watch(owner->poller, borrower->sockets[index].fd, index % NF_UDP_SLOTS, true);
    }
}
