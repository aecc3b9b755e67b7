/* The network interfaces that the net and CollNet both offer, chosen as NCCL chooses its own. */
#ifndef NF_NCCL_DEVICES_H
#define NF_NCCL_DEVICES_H

#include "abi.h"

#include <net/if.h>
#include <sys/socket.h>

struct nf_device {
    char name[IF_NAMESIZE];
    const char *pci_path; /* NULL for a virtual interface. */
    int speed;            /* In Mbit/s. */
    unsigned vendor;      /* Its PCI ID, or 0. */
    struct sockaddr_storage address;
};

/* Finds them, once for the process. Any thread may call it. If it fails, NCCL uses its own net. */
nccl_result nf_devices_init(void);

nccl_result nf_devices_count(int *count);

/* Warns and returns NULL if there is no such device. */
const struct nf_device *nf_device(int index);

#endif
