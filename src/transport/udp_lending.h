/* Lets another thread's set of transports read a socket. Both sets can send from it, under the same
 * handle. Each call needs both sets to itself. */
#ifndef NF_TRANSPORT_UDP_LENDING_H
#define NF_TRANSPORT_UDP_LENDING_H

#include "transport/udp.h"

/* The borrower has no sockets of its own, and borrows in rising order. */
bool nf_udp_lend(struct nf_udp *owner, struct nf_udp *borrower, uint32_t index,
                 struct nf_error *error);

/* The owner reads all the sockets again, for a borrower that is about to be closed. */
void nf_udp_give_back(struct nf_udp *owner, struct nf_udp *borrower);

#endif
