/* UDP's receive queue. It reads many datagrams in one system call, and splits GRO batches
 * into packets. */
#ifndef NF_TRANSPORT_RX_QUEUE_H
#define NF_TRANSPORT_RX_QUEUE_H

#include "transport/receiver.h"
#include "transport/udp_socket.h"

struct nf_rx_queue;

/* Returns NULL without memory; free() frees it. */
struct nf_rx_queue *nf_rx_queue_create(void);

/* Reads and delivers a bounded number of packets. `index` becomes each route's handle. */
void nf_rx_queue_read(struct nf_rx_queue *queue, const struct nf_udp_socket *udp, uint32_t index,
                      struct nf_receiver *receiver);

/* Reads one message at most, which spares the kernel a look for more. Returns whether there was
 * one.
 */
bool nf_rx_queue_read_one(struct nf_rx_queue *queue, const struct nf_udp_socket *udp,
                          uint32_t index, struct nf_receiver *receiver);

#endif
