/* Chooses the addresses at which other hosts reach this one. docs/networks.md gives the order. */
#ifndef NF_NET_INTERFACE_CHOICE_H
#define NF_NET_INTERFACE_CHOICE_H

#include "net/address.h"

#define NF_INTERFACES_MAX 8

/* In the order in which they are tried. */
enum nf_interface_reason {
    NF_BY_NETFOLD_IFACE,
    NF_BY_GLOO_SOCKET_IFNAME,
    NF_BY_NCCL_SOCKET_IFNAME,
    NF_BY_ROUTE,
    NF_BY_DEFAULT_ROUTE,
    NF_BY_ORDER,
};

struct nf_interface_request {
    const char *names;                /* As in NETFOLD_IFACE, or NULL. */
    bool borrows;                     /* Gloo's and NCCL's variables count. */
    const struct nf_address *towards; /* A host that is in the job's network, or NULL. */
};

struct nf_interface_choice {
    enum nf_interface_reason reason;
    uint32_t count;
    struct nf_address addresses[NF_INTERFACES_MAX]; /* One for each interface. */
};

/* A fault in `names` is an error. One in a borrowed variable is for its owner to report, so that
 * variable is passed over. */
bool nf_interfaces_choose(const struct nf_interface_request *request,
                          struct nf_interface_choice *choice, struct nf_error *error);

/* The variable behind a reason, or NULL if the user has named nothing. */
const char *nf_interface_reason_variable(enum nf_interface_reason reason);

/* The pattern is a list of prefixes, as in NCCL_SOCKET_IFNAME. A leading "^" inverts it, and then
 * "=" asks for whole names. */
bool nf_interface_matches(const char *name, const char *pattern);

#endif
