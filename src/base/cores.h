/* The cores that this process may use. */
#ifndef NF_BASE_CORES_H
#define NF_BASE_CORES_H

#include <stdint.h>

#define NF_NO_QUOTA UINT32_MAX

/* Each is at least 1. */
struct nf_cores {
    uint32_t own; /* Those in its affinity mask. */
    /* Those in that mask or its parent's. A launcher that pins its ranks deals these out. */
    uint32_t launchers;
    uint32_t quota; /* The whole cores' worth of time that its cgroups allow, or NF_NO_QUOTA. */
};

struct nf_cores nf_cores_find(void);

/* What each process gets, if one launcher has started so many on this host. */
uint32_t nf_cores_each(struct nf_cores cores, uint32_t processes);

/* The least quota of a process's cgroups and their ancestors, in version 1 or 2. `membership` is
 * the text of its /proc/PID/cgroup, which this cuts up, and the hierarchies lie under `mounts`. */
uint32_t nf_cgroup_quota(char *membership, const char *mounts);

#endif
