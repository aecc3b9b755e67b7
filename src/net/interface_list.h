/* This host's addresses, and the interfaces that have them. */
#ifndef NF_NET_INTERFACE_LIST_H
#define NF_NET_INTERFACE_LIST_H

#include "net/interface.h"

struct nf_interface_entry {
    struct nf_interface interface;
    struct nf_address address;
    uint32_t prefix; /* The subnet's leading bits, of all 128 in `address.ip`. */
    bool is_loopback;
    bool has_carrier;
    /* By its name, it leads to this host's containers or virtual machines. Every host may have the
     * same subnet there. */
    bool is_local_bridge;
};

struct nf_interface_list {
    struct nf_interface_entry *at; /* For free(). */
    uint32_t count;
    bool is_forbidden; /* Reading it failed, and not for lack of memory or descriptors. */
};

/* Lists the addresses of the interfaces that are up, in the kernel's order. Link-local ones are
 * left out, because their scope means nothing on another host. After a failure the list is empty.
 */
bool nf_interface_list_read(struct nf_interface_list *list, struct nf_error *error);

/* The entry with that IP address, or NULL. */
const struct nf_interface_entry *nf_interface_list_find(const struct nf_interface_list *list,
                                                        const struct nf_address *address);

/* Of the listed interfaces that have a carrier, the one with the preferred default route. */
bool nf_interface_list_default(const struct nf_interface_list *list,
                               struct nf_interface *interface);

#endif
