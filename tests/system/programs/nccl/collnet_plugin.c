#include "collnet_plugin.h"

#include <stdbool.h>
#include <string.h>

#define COMMUNICATOR 0x1234
#define COLLECTIVE_SIZE_MAX ((size_t)1 << 40) /* NCCL refuses a larger limit. */

static const struct nccl_collnet_v8 *v8;
static const struct nccl_collnet_v11 *v11;
static const struct nccl_net_v11 *net_v11;
static void *net_context;
static void *collnet_context;

static bool is_same(const char *one, const char *other)
{
    return one && other ? strcmp(one, other) == 0 : one == other;
}

static int count_devices(nccl_result (*of_net)(int *), nccl_result (*of_collnet)(int *))
{
    int count = 0;
    int net_count = 0;

    CALL(of_net(&net_count));
    CALL(of_collnet(&count));
    EXPECT(count > 0 && count == net_count);
    return count;
}

/* The two versions have the members that these use under the same names, in different types. */
#define ARE_TWINS(own, twin)                                                                       \
    ((own).name && is_same((own).name, (twin).name) && is_same((own).pci_path, (twin).pci_path) && \
     (own).guid == (twin).guid && (own).pointer_kinds == NCCL_HOST_MEMORY && (own).speed > 0)

#define SHARED_CALLS(collnet)                                                 \
    .connect = (collnet)->connect, .close_listen = (collnet)->close_listen,   \
    .reduce_support = (collnet)->reduce_support, .reg_mr = (collnet)->reg_mr, \
    .test = (collnet)->test, .dereg_mr = (collnet)->dereg_mr, .close_coll = (collnet)->close_coll

static nccl_result start_v8(void *group, const struct collnet_call *call, void **request)
{
    struct nccl_part_v8 input = {call->input_region, call->input, (uint32_t)call->size};
    struct nccl_part_v8 output = {call->output_region, call->output, (uint32_t)call->size};

    if (call->collective == ALLGATHER)
        return v8->iallgather(group, call->input, 1, &output, call->rank_size, call->offset,
                              call->size, call->input_region, request);
    if (call->collective == REDUCE_SCATTER)
        return v8->ireducescatter(group, 1, &input, call->output, call->rank_size, call->offset,
                                  call->size, call->type, call->op, call->output_region, request);
    return v8->iallreduce(group, call->input, call->output, (int)call->count, call->type, call->op,
                          call->input_region, call->output_region, request);
}

static nccl_result start_v11(void *group, const struct collnet_call *call, void **request)
{
    struct nccl_part_v11 input = {call->input_region, call->input, call->size};
    struct nccl_part_v11 output = {call->output_region, call->output, call->size};

    if (call->collective == ALLGATHER)
        return v11->iallgather(group, call->input, 1, &output, call->rank_size, call->offset,
                               call->size, call->input_region, request);
    if (call->collective == REDUCE_SCATTER)
        return v11->ireducescatter(group, 1, &input, call->output, call->rank_size, call->offset,
                                   call->size, call->type, call->op, call->output_region, request);
    return v11->iallreduce(group, call->input, call->output, call->count, call->type, call->op,
                           call->input_region, call->output_region, request);
}

static nccl_result listen_v11(int device, void *handle, void **listener)
{
    return v11->listen(collnet_context, device, handle, listener);
}

static struct collnet open_v8(void)
{
    const struct nccl_net_v8 *net = load_symbol("ncclNetPlugin_v8");

    v8 = load_symbol("ncclCollNetPlugin_v8");
    CALL(net->init(log_line));
    CALL(v8->init(log_line));
    for (int device = count_devices(net->devices, v8->devices); device-- > 0;) {
        struct nccl_properties_v8 own;
        struct nccl_properties_v8 twin;

        CALL(net->get_properties(device, &twin));
        CALL(v8->get_properties(device, &own));
        EXPECT(ARE_TWINS(own, twin));
    }
    return (struct collnet){.listen = v8->listen, .start = start_v8, SHARED_CALLS(v8)};
}

static struct collnet open_v11(void)
{
    int traffic_class = -1; /* NCCL's whole configuration for a net. */

    net_v11 = load_symbol("ncclNetPlugin_v11");
    v11 = load_symbol("ncclCollNetPlugin_v11");
    CALL(net_v11->init(&net_context, COMMUNICATOR, &traffic_class, log_line, NULL));
    CALL(v11->init(&collnet_context, COMMUNICATOR, log_line));
    for (int device = count_devices(net_v11->devices, v11->devices); device-- > 0;) {
        struct nccl_properties_v11 own;
        struct nccl_properties_v11 twin;

        CALL(net_v11->get_properties(device, &twin));
        CALL(v11->get_properties(device, &own));
        EXPECT(ARE_TWINS(own, twin));
        EXPECT(own.collective_size_max > 0 && own.collective_size_max <= COLLECTIVE_SIZE_MAX);
    }
    return (struct collnet){.listen = listen_v11, .start = start_v11, SHARED_CALLS(v11)};
}

struct collnet open_collnet(int version)
{
    EXPECT(version == 8 || version == 11);
    return version == 8 ? open_v8() : open_v11();
}

void finalize_collnet(void)
{
    if (!v11)
        return;
    CALL(net_v11->finalize(net_context));
    CALL(v11->finalize(collnet_context));
}
