/* Brings a rank from its environment to a running job. docs/protocol.md lists the steps. */
#ifndef NF_CLIENT_JOIN_H
#define NF_CLIENT_JOIN_H

#include "client/comm.h"

/* The caller's own way to exchange peer info. Without a function, the ranks go to a rendezvous
 * server. */
struct nf_exchange {
    netfold_exchange_fn function;
    void *context;
    const netfold_comm *parent;     /* The one that it is split or shrunk from, or NULL. */
    bool succeeds_parent;           /* It is shrunk, and takes the parent's place at its port. */
    const netfold_options *options; /* Or NULL. */
};

/* Returns a communicator whose job has started, or NULL. */
netfold_comm *nf_join(const struct nf_identity *identity, struct nf_exchange exchange,
                      struct nf_error *error);

/* The same in two steps, around the caller's own exchange. The first fails only for want of memory:
 * any other error goes into the peer info. */
netfold_listener *nf_join_listen(const netfold_options *options, struct nf_peer_info *info,
                                 struct nf_error *error);
netfold_comm *nf_join_connect(netfold_listener *listener, const struct nf_identity *identity,
                              const void *const *handles, struct nf_error *error);
void nf_join_close(netfold_listener *listener);

#endif
