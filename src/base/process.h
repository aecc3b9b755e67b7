#ifndef NF_BASE_PROCESS_H
#define NF_BASE_PROCESS_H

#include <limits.h>

#include <stdint.h>

/* Bytes of this process's memory, by their name in proc(5): "VmRSS" now, or "VmHWM" at the peak.
 * 0 if the kernel does not say. */
uint64_t nf_process_memory(const char *name);

/* Closes every descriptor but the three standard ones and `kept`, which may be -1. */
void nf_process_close_inherited(int kept);

struct nf_host_name {
    char text[HOST_NAME_MAX + 1];
};

struct nf_host_name nf_host_name(void);

#endif
