/* The net and CollNet, as version 11 of NCCL's interface has them. */
#include "collnet.h"
#include "common.h"
#include "devices.h"
#include "net.h"

/* test() gives a size as an int. */
#define CALL_SIZE_MAX ((size_t)1 << 30)

/* Nothing belongs to a communicator, so there is no context. */
static nccl_result init_collnet(void **context, uint64_t communicator, nccl_logger logger)
{
    (void)communicator;
    *context = NULL;
    return nf_nccl_init_collnet(logger);
}

static nccl_result init_net(void **context, uint64_t communicator, void *config, nccl_logger logger,
                            void (*profiler)(void))
{
    (void)communicator, (void)config, (void)profiler;
    *context = NULL;
    return nf_nccl_init(logger);
}

static nccl_result finalize(void *context)
{
    (void)context;
    return NCCL_SUCCESS;
}

static nccl_result get_properties(int device, struct nccl_properties_v11 *properties)
{
    struct nccl_properties_v8 base;
    nccl_result result = nf_nccl_properties(device, &base);

    if (result != NCCL_SUCCESS)
        return result;
    *properties = (struct nccl_properties_v11){
        .name = base.name,
        .pci_path = base.pci_path,
        .guid = base.guid,
        .pointer_kinds = base.pointer_kinds,
        .speed = base.speed,
        .connections_max = base.connections_max,
        .grouped_receives_max = base.grouped_receives_max,
        .physical = {1, {device}},
        .message_size_max = CALL_SIZE_MAX,
        .collective_size_max = CALL_SIZE_MAX,
        .grouped_requests_max = 1,
    };
    return NCCL_SUCCESS;
}

static nccl_result listen_net(void *context, int device, void *handle, void **listener)
{
    (void)context;
    return nf_net_listen(device, handle, listener);
}

static nccl_result listen_collnet(void *context, int device, void *handle, void **listener)
{
    (void)context;
    return nf_collnet_listen(device, handle, listener);
}

static nccl_result connect_net(void *context, int device, void *handle, void **sender,
                               void **offload)
{
    (void)context, (void)offload;
    return nf_net_connect(device, handle, sender);
}

static nccl_result isend(void *sender, void *data, size_t size, int tag, void *region,
                         void *profile, void **request)
{
    (void)tag, (void)region, (void)profile;
    return nf_net_send(sender, data, size, request);
}

static nccl_result irecv(void *receiver, int count, void **data, size_t *sizes, int *tags,
                         void **regions, void **profiles, void **request)
{
    (void)tags, (void)regions, (void)profiles;
    return count == 1 ? nf_net_receive(receiver, data[0], sizes[0], request)
                      : nf_nccl_refuse_grouping(count);
}

static nccl_result iallreduce(void *group, void *input, void *output, size_t count,
                              enum nccl_type type, enum nccl_op op, void *input_region,
                              void *output_region, void **request)
{
    (void)input_region, (void)output_region;
    return nf_collnet_allreduce(group, input, output, count, type, op, request);
}

static nccl_result iallgather(void *group, void *input, int part_count, struct nccl_part_v11 *parts,
                              size_t rank_size, size_t offset, size_t size, void *input_region,
                              void **request)
{
    (void)input_region;
    if (part_count != 1)
        return nf_nccl_refuse_grouping(part_count);
    struct nf_collnet_window window = {parts->address, input, rank_size, offset, size};
    return nf_collnet_allgather(group, window, request);
}

static nccl_result ireducescatter(void *group, int part_count, struct nccl_part_v11 *parts,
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

const struct nccl_net_v11 ncclNetPlugin_v11 = {
    .name = NF_NCCL_NAME,
    .init = init_net,
    .devices = nf_devices_count,
    .get_properties = get_properties,
    .listen = listen_net,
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
    .finalize = finalize,
};

const struct nccl_collnet_v11 ncclCollNetPlugin_v11 = {
    .name = NF_NCCL_NAME,
    .init = init_collnet,
    .devices = nf_devices_count,
    .get_properties = get_properties,
    .listen = listen_collnet,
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
    .finalize = finalize,
};
