/* CollNet: NCCL's collectives between hosts, on a netfold job. v8.c and v11.c fit it to NCCL's
 * versions.
 *
 * NCCL makes a group's collective calls and tests on one thread, and the others on a second.
 */
#ifndef NF_NCCL_COLLNET_H
#define NF_NCCL_COLLNET_H

#include "abi.h"

nccl_result nf_collnet_listen(int device, void *handle, void **listener);

/* It fails on every rank or on none, and NCCL then uses its own algorithms. NCCL closes the
 * listener only after a success. */
nccl_result nf_collnet_connect(void *handles[], int size, int rank, void *listener, void **group);
nccl_result nf_collnet_close_listener(void *listener);
nccl_result nf_collnet_close(void *group);

nccl_result nf_collnet_supports(enum nccl_type type, enum nccl_op op, int *supported);

/* After nf_collnet_deregister(), the memory is not touched. Operations that still needed it fail.
 */
nccl_result nf_collnet_register(void *group, void *data, size_t size, int kind, void **region);
nccl_result nf_collnet_deregister(void *group, void *region);

/* An allgather or a reduce-scatter works on a window of the whole vector, which has `rank_size`
 * bytes for each rank. All sizes are in bytes. */
struct nf_collnet_window {
    void *whole; /* The window's bytes. */
    void *own;   /* Those of them that are this rank's, if any. */
    size_t rank_size;
    size_t offset;
    size_t size;
};

/* These do not block. They leave the request NULL if NCCL is to try again. */
nccl_result nf_collnet_allreduce(void *group, const void *input, void *output, size_t count,
                                 enum nccl_type type, enum nccl_op op, void **request);
nccl_result nf_collnet_allgather(void *group, struct nf_collnet_window window, void **request);
nccl_result nf_collnet_reduce_scatter(void *group, struct nf_collnet_window window,
                                      enum nccl_type type, enum nccl_op op, void **request);

/* Once it is done, frees the request, and gives its bytes unless `size` is NULL. */
nccl_result nf_collnet_test(void *request, int *done, int *size);

#endif
