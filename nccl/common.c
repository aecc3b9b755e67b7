#include "common.h"

#include "devices.h"
#include "hosts.h"
#include "log.h"
#include "net.h"

#define CONNECTIONS_MAX 65536

nccl_result nf_nccl_init(nccl_logger logger)
{
    nf_nccl_set_logger(logger);
    netfold_environment_check(0); /* NCCL does not tell its net the rank. */
    return nf_devices_init();
}

/* NCCL's set-up of CollNet assumes equal hosts, and can hang on others before it calls the plugin.
 * If CollNet fails to start on one rank, NCCL leaves it out on all. */
nccl_result nf_nccl_init_collnet(nccl_logger logger)
{
    nccl_result result = nf_nccl_init(logger);
    struct nf_error error;

    if (result == NCCL_SUCCESS && !nf_hosts_are_equal(&error))
        return nf_nccl_warn(NCCL_INVALID_USAGE, "NCCL goes on without CollNet: %s", error.message);
    return result;
}

const char *netfold_nccl_obstacle(void)
{
    return nf_nccl_init_collnet(NULL) == NCCL_SUCCESS ? NULL : nf_nccl_last_warning();
}

nccl_result nf_nccl_properties(int device, struct nccl_properties_v8 *properties)
{
    const struct nf_device *found = nf_device(device);

    if (!found)
        return NCCL_INVALID_ARGUMENT;
    *properties = (struct nccl_properties_v8){
        .name = found->name,
        .pci_path = found->pci_path,
        .guid = (uint64_t)device,
        .pointer_kinds = NCCL_HOST_MEMORY,
        .speed = found->speed,
        .connections_max = CONNECTIONS_MAX,
        .grouped_receives_max = 1,
    };
    return NCCL_SUCCESS;
}

nccl_result nf_nccl_accept(void *listener, void **receiver, void **offload)
{
    (void)offload;
    return nf_net_accept(listener, receiver);
}

/* Host memory needs no flush, and a NULL request says so. */
nccl_result nf_nccl_flush_net(void *receiver, int count, void **data, int *sizes, void **regions,
                              void **request)
{
    (void)receiver, (void)count, (void)data, (void)sizes, (void)regions;
    *request = NULL;
    return NCCL_SUCCESS;
}

nccl_result nf_nccl_flush_collnet(void *group, void *data, int size, void *region, void **request)
{
    (void)group, (void)data, (void)size, (void)region;
    *request = NULL;
    return NCCL_SUCCESS;
}

nccl_result nf_nccl_refuse_grouping(int count)
{
    return nf_nccl_warn(NCCL_INVALID_ARGUMENT, "a call takes one buffer, not %d", count);
}
