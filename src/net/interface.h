/* What the kernel says about a network interface. */
#ifndef NF_NET_INTERFACE_H
#define NF_NET_INTERFACE_H

#include "net/address.h"

#include <net/if.h>

struct nf_interface {
    char name[IF_NAMESIZE];
};

/* The one by which packets to `remote` leave. Sends nothing there. */
bool nf_interface_towards(const struct nf_address *remote, struct nf_interface *interface);

/* The same for packets from the address `local`, which routing rules may tell apart. */
bool nf_interface_between(const struct nf_address *local, const struct nf_address *remote,
                          struct nf_interface *interface);

enum nf_offload {
    NF_OFFLOAD_GRO,
    NF_OFFLOAD_GSO,
    NF_OFFLOAD_CHECKSUM, /* For packets that are sent. */
    NF_OFFLOAD_COUNT
};

/* False too if the driver does not say. */
bool nf_interface_lacks(const struct nf_interface *interface, enum nf_offload offload);

/* In bits a second, or 0 if the driver does not say. */
uint64_t nf_interface_rate(const struct nf_interface *interface);

/* The text for nf_interface_traffic(), for free(); or NULL. */
char *nf_interface_table(void);

/* The bytes that it has sent and received so far. */
bool nf_interface_traffic(const char *table, const struct nf_interface *interface, uint64_t *sent,
                          uint64_t *received);

#endif
