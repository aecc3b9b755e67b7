/* A sink that gathers packets into one GSO batch for each route, and sends many in one call.
 * Like a switch, it drops what a socket has no room for, so that no peer can hold up the others. */
#ifndef NF_TRANSPORT_TX_QUEUE_H
#define NF_TRANSPORT_TX_QUEUE_H

#include "proto/sink.h"
#include "transport/udp_socket.h"

struct nf_tx_queue;

/* A route's `socket` is an index into `sockets`. Returns NULL without memory; free() frees it. */
struct nf_tx_queue *nf_tx_queue_create(struct nf_udp_socket *sockets);

void nf_tx_queue_add(struct nf_tx_queue *tx_queue, const struct nf_send *send);

/* For a queue that is used alone, outside a set of transports. */
struct nf_sink *nf_tx_queue_sink(struct nf_tx_queue *tx_queue);

/* Sends the batches in the order in which they were begun. */
void nf_tx_queue_flush(struct nf_tx_queue *tx_queue);

/* Sends each route's batches together, so that their receiver wakes once. */
void nf_tx_queue_flush_by_route(struct nf_tx_queue *tx_queue);

/* Flushes one that is half full, for a caller that is about to send under a lock. */
void nf_tx_queue_make_room(struct nf_tx_queue *tx_queue);

/* Packets that the kernel refused. */
uint64_t nf_tx_queue_refused(const struct nf_tx_queue *tx_queue);

#endif
