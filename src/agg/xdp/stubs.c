/* Stubs for a build without libbpf or clang. nf_xdp_open() fails, so no engine ever exists. */
#include "agg/xdp/xdp.h"

#ifndef NF_BPF_LIBRARY
#pragma GCC diagnostic ignored "-Wunused-parameter"

struct nf_xdp *nf_xdp_open(const char *interfaces, uint64_t job_memory, uint64_t jobs,
                           struct nf_error *error)
{
    nf_error_set(error, NETFOLD_ERR_SYSTEM,
                 "--xdp: this netfold was built without libbpf or clang");
    return NULL;
}

void nf_xdp_close(struct nf_xdp *xdp)
{
}

const struct nf_xdp_interface *nf_xdp_interface(const struct nf_xdp *xdp, uint32_t index)
{
    return NULL;
}

struct nf_xdp_counts nf_xdp_count(const struct nf_xdp *xdp)
{
    return (struct nf_xdp_counts){0};
}

bool nf_xdp_region_open(const struct nf_xdp *xdp, struct nf_xdp_region *region,
                        struct nf_error *error)
{
    __builtin_trap();
}

void nf_xdp_region_close(struct nf_xdp_region *region)
{
}

bool nf_xdp_publish(const struct nf_xdp *xdp, uint64_t token, const struct nf_xdp_region *region,
                    struct nf_error *error)
{
    __builtin_trap();
}

void nf_xdp_withdraw(const struct nf_xdp *xdp, uint64_t token)
{
    __builtin_trap();
}
#endif
