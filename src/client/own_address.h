/* Where the other ranks reach this one, and where its sockets listen. */
#ifndef NF_CLIENT_OWN_ADDRESS_H
#define NF_CLIENT_OWN_ADDRESS_H

#include "client/settings.h"
#include "net/interface_choice.h"
#include "session/peers.h"

struct nf_own_address {
    struct nf_interface_choice choice; /* The addresses that it has on this host. */
    bool is_confined;                  /* The sockets keep to the first of them. */
    struct nf_address advertised; /* For the peer info: NETFOLD_ADVERTISE, or else that first. */
    uint64_t link_rate; /* Of its interfaces together, in bits a second. 0 if it is not known. */
};

/* `master` is rank 0's server, for ranks that meet at a rendezvous server. Otherwise it is NULL. */
bool nf_own_address_find(struct nf_own_address *own, const struct nf_settings *settings,
                         const struct nf_route_hints *hints, const struct nf_endpoint *master,
                         struct nf_error *error);

/* The hints of a rank that has no rendezvous server. It may dial a daemon, and so block. */
struct nf_route_hints nf_route_hints_find(const struct nf_settings *settings);

#endif
