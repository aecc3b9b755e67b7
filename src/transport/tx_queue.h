/* UDP's transmit queue. It gathers packets into one GSO batch for each route, and sends many
 * batches in one system call. It drops what a socket has no room for, so that no peer can hold up
 * the others. */
#ifndef NF_TRANSPORT_TX_QUEUE_H
#define NF_TRANSPORT_TX_QUEUE_H

#include "proto/sink.h"
#include "transport/udp_socket.h"

struct nf_tx_queue;

/* A route's handle is an index into `sockets`. Returns NULL without memory; free() frees it. */
struct nf_tx_queue *nf_tx_queue_create(struct nf_udp_socket *sockets);

void nf_tx_queue_add(struct nf_tx_queue *queue, const struct nf_send *send);

/* As in struct nf_sink. */
void *nf_tx_queue_reserve(struct nf_tx_queue *queue, uint32_t size);

/* For a queue that is used alone, outside a set of transports. */
struct nf_sink *nf_tx_queue_sink(struct nf_tx_queue *queue);

void nf_tx_queue_flush(struct nf_tx_queue *queue);

/* Batches leave in the order in which they were begun. After this call, the queue
 * sends each route's batches together, so that their receiver wakes once. */
void nf_tx_queue_group_by_route(struct nf_tx_queue *queue);

/* Flushes the queue if it is half full, so that the next sends, under a lock, make no system call.
 */
void nf_tx_queue_make_room(struct nf_tx_queue *queue);

/* The number of packets that the kernel has refused to send. */
uint64_t nf_tx_queue_refused(const struct nf_tx_queue *queue);

#endif
