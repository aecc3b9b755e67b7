/* The net and CollNet, as version 8 of NCCL's interface has them. */
#include "collnet.h"
#include "common.h"
#include "devices.h"
#include "net.h"

static nccl_result connect_net(int device, void *handle, void **sender, void **offload)
{
    (void)offload;
    return nf_net_connect(device, handle, sender);
}

static nccl_result isend(void *sender, void *data, int size, int tag, void *region, void **request)
{
    (void)tag, (void)region;
    return nf_net_send(sender, data, (size_t)size, request);
}

static nccl_result irecv(void *receiver, int count, void **data, int *sizes, int *tags,
                         void **regions, void **request)
{
    (void)tags, (void)regions;
    return count == 1 ? nf_net_receive(receiver, data[0], (size_t)sizes[0], request)
                      : nf_nccl_refuse_grouping(count);
}

static nccl_result iallreduce(void *group, void *input, void *output, int count,
                              enum nccl_type type, enum nccl_op op, void *input_region,
                              void *output_region, void **request)
{
    (void)input_region, (void)output_region;
    return nf_collnet_allreduce(group, input, output, (size_t)count, type, op, request);
}

static nccl_result iallgather(void *group, void *input, int part_count, struct nccl_part_v8 *parts,
                              size_t rank_size, size_t offset, size_t size, void *input_region,
                              void **request)
{
    (void)input_region;
    if (part_count != 1)
        return nf_nccl_refuse_grouping(part_count);
    struct nf_collnet_window window = {parts->address, input, rank_size, offset, size};
    return nf_collnet_allgather(group, window, request);
}

static nccl_result ireducescatter(void *group, int part_count, struct nccl_part_v8 *parts,
                                  void *output, size_t rank_size, size_t offset, size_t size,
                                  enum nccl_type type, enum nccl_op op, void *output_region,
                                  void **request)
{
    (void)output_region;
    if (part_count != 1)
        return nf_nccl_refuse_grouping(part_count);
    struct nf_collnet_window window = {parts->address, output, rank_size, offset, size};
    return nf_collnet_reduce_scatter(group, window, type, op, request);
}

const struct nccl_net_v8 ncclNetPlugin_v8 = {
    .name = NF_NCCL_NAME,
    .init = nf_nccl_init,
    .devices = nf_devices_count,
    .get_properties = nf_nccl_properties,
    .listen = nf_net_listen,
    .connect = connect_net,
    .accept = nf_nccl_accept,
    .reg_mr = nf_net_register,
    .dereg_mr = nf_net_deregister,
    .isend = isend,
    .irecv = irecv,
    .iflush = nf_nccl_flush_net,
    .test = nf_net_test,
    .close_send = nf_net_close,
    .close_recv = nf_net_close,
    .close_listen = nf_net_close_listener,
};

const struct nccl_collnet_v8 ncclCollNetPlugin_v8 = {
    .name = NF_NCCL_NAME,
    .init = nf_nccl_init_collnet,
    .devices = nf_devices_count,
    .get_properties = nf_nccl_properties,
    .listen = nf_collnet_listen,
    .connect = nf_collnet_connect,
    .reduce_support = nf_collnet_supports,
    .reg_mr = nf_collnet_register,
    .dereg_mr = nf_collnet_deregister,
    .iallreduce = iallreduce,
    .iallgather = iallgather,
    .ireducescatter = ireducescatter,
    .iflush = nf_nccl_flush_collnet,
    .test = nf_collnet_test,
    .close_coll = nf_collnet_close,
    .close_listen = nf_collnet_close_listener,
};
