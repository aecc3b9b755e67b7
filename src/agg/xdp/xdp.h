/* The kernel's engine, as the daemon sees it. It lasts as long as the daemon's descriptors. */
#ifndef NF_AGG_XDP_XDP_H
#define NF_AGG_XDP_XDP_H

#include "agg/xdp/shared.h"
#include "base/error.h"

#include <net/if.h>

#define NF_XDP_INTERFACES_MAX 512
#define NF_XDP_JOB_MEMORY_MAX (256U << 20) /* The verifier limits the size of an offset. */

struct nf_xdp;

struct nf_xdp_interface {
    char name[IF_NAMESIZE];
    bool native;
    int links[2];
};

/* `interfaces` has commas between the names. */
struct nf_xdp *nf_xdp_open(const char *interfaces, uint64_t job_memory, uint64_t jobs,
                           struct nf_error *error);
void nf_xdp_close(struct nf_xdp *xdp);

/* Returns NULL for an index past the last interface. */
const struct nf_xdp_interface *nf_xdp_interface(const struct nf_xdp *xdp, uint32_t index);

struct nf_xdp_counts nf_xdp_count(const struct nf_xdp *xdp);

/* Memory for one plan's nodes. A zeroed struct is a closed region. */
struct nf_xdp_region {
    char *memory;
    size_t size;
    size_t used;
    int map;
};

bool nf_xdp_region_open(const struct nf_xdp *xdp, struct nf_xdp_region *region,
                        struct nf_error *error);
void nf_xdp_region_close(struct nf_xdp_region *region);

/* Once its nodes are made, the kernel may work on the region, in place of the job's last one. Both
 * wait for the programs that are running, which takes milliseconds. */
bool nf_xdp_publish(const struct nf_xdp *xdp, uint64_t token, const struct nf_xdp_region *region,
                    struct nf_error *error);
void nf_xdp_withdraw(const struct nf_xdp *xdp, uint64_t token);

#endif
