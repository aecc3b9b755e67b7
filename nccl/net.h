/* The net: NCCL's messages between two ranks, over TCP. v8.c and v11.c fit it to NCCL's versions.
 *
 * No call blocks. One that cannot finish yet succeeds and leaves its result NULL, and NCCL calls it
 * again.
 */
#ifndef NF_NCCL_NET_H
#define NF_NCCL_NET_H

#include "abi.h"

nccl_result nf_net_listen(int device, void *handle, void **listener);
nccl_result nf_net_connect(int device, void *handle, void **sender);
nccl_result nf_net_accept(void *listener, void **receiver);
nccl_result nf_net_close_listener(void *listener);

/* `connection` is a sender or a receiver. After nf_net_deregister(), the memory is not touched. */
nccl_result nf_net_register(void *connection, void *data, size_t size, int kind, void **region);
nccl_result nf_net_deregister(void *connection, void *region);
nccl_result nf_net_close(void *connection);

/* Messages match in order. One may be shorter than the buffer that receives it. */
nccl_result nf_net_send(void *sender, void *data, size_t size, void **request);
nccl_result nf_net_receive(void *receiver, void *data, size_t size, void **request);

/* Once it is done, frees the request, and gives the message's size unless `size` is NULL. */
nccl_result nf_net_test(void *request, int *done, int *size);

#endif
