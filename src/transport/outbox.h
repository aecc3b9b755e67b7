/* A sink that gathers packets into one GSO batch for each route, and sends many in one call.
 * Like a switch, it drops what a socket has no room for, so that no peer can hold up the others. */
#ifndef NF_TRANSPORT_OUTBOX_H
#define NF_TRANSPORT_OUTBOX_H

#include "transport/udp.h"

struct nf_outbox;

/* A route's `socket` is an index into `sockets`. Returns NULL without memory; free() frees it. */
struct nf_outbox *nf_outbox_create(struct nf_udp *sockets);

struct nf_sink *nf_outbox_sink(struct nf_outbox *outbox);

/* Sends the batches in the order in which they were begun. */
void nf_outbox_flush(struct nf_outbox *outbox);

/* Sends each route's batches together, so that their receiver wakes once. */
void nf_outbox_flush_by_route(struct nf_outbox *outbox);

/* Flushes one that is half full, for a caller that is about to send under a lock. */
void nf_outbox_make_room(struct nf_outbox *outbox);

/* Packets that the kernel refused. */
uint64_t nf_outbox_refused(const struct nf_outbox *outbox);

#endif
