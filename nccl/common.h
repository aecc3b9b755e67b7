/* What the adapters for NCCL's versions share. */
#ifndef NF_NCCL_COMMON_H
#define NF_NCCL_COMMON_H

#include "abi.h"

#define NF_NCCL_NAME "netfold"

nccl_result nf_nccl_init(nccl_logger logger);
nccl_result nf_nccl_init_collnet(nccl_logger logger);

/* For `netfold doctor`: the warning with which CollNet would stay out on this host, or NULL. */
const char *netfold_nccl_obstacle(void);

/* NCCL pairs the devices of the net and of CollNet by these, so both give the same. */
nccl_result nf_nccl_properties(int device, struct nccl_properties_v8 *properties);

/* These have NCCL's arguments, of which they use only some. */
nccl_result nf_nccl_accept(void *listener, void **receiver, void **offload);
nccl_result nf_nccl_flush_net(void *receiver, int count, void **data, int *sizes, void **regions,
                              void **request);
nccl_result nf_nccl_flush_collnet(void *group, void *data, int size, void *region, void **request);

/* For a call with several buffers. The properties allow only one. */
nccl_result nf_nccl_refuse_grouping(int count);

#endif
