/* The plugin's CollNet, behind one set of calls for both versions of NCCL's interface. */
#ifndef COLLNET_PLUGIN_H
#define COLLNET_PLUGIN_H

#include "loader.h"

enum collective {
    ALLREDUCE,
    ALLGATHER,
    REDUCE_SCATTER,
};

struct collnet_call {
    enum collective collective;
    enum nccl_type type;
    enum nccl_op op;
    void *input;
    void *output;
    void *input_region;
    void *output_region;
    size_t count;     /* Of an allreduce, in elements. The other sizes are in bytes. */
    size_t rank_size; /* Each rank's part of the whole vector. */
    size_t offset;    /* Of the window in that vector. */
    size_t size;      /* Of the window. */
};

struct collnet {
    nccl_result (*listen)(int device, void *handle, void **listener);
    nccl_result (*connect)(void *handles[], int size, int rank, void *listener, void **group);
    nccl_result (*close_listen)(void *listener);
    nccl_result (*reduce_support)(enum nccl_type type, enum nccl_op op, int *supported);
    nccl_result (*reg_mr)(void *group, void *data, size_t size, int kind, void **region);
    nccl_result (*start)(void *group, const struct collnet_call *call, void **request);
    nccl_result (*test)(void *request, int *done, int *size);
    nccl_result (*dereg_mr)(void *group, void *region);
    nccl_result (*close_coll)(void *group);
};

/* Initialises the net and then CollNet, and checks that NCCL would pair their devices. */
struct collnet open_collnet(int version);
void finalize_collnet(void);

#endif
