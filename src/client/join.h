/* Brings a rank from its environment to a running job. docs/protocol.md lists the steps. */
#ifndef NF_CLIENT_JOIN_H
#define NF_CLIENT_JOIN_H

#include "client/comm.h"
#include "client/launcher.h"

/* The caller's own way to swap cards. Without a function, the ranks go to a meeting point. */
struct nf_exchange {
    netfold_exchange_fn function;
    void *context;
    const struct nf_address *landmark; /* in a sub-communicator: its parent's */
    const netfold_comm *shrunk;     /* The failed job whose control port it takes over, or NULL. */
    const netfold_options *options; /* or NULL */
};

/* Returns a communicator whose progress thread runs, or NULL. */
netfold_comm *nf_join(const struct nf_identity *identity, struct nf_exchange exchange,
                      struct nf_error *error);

/* The same in two steps, around the caller's own swap of cards. The first fails only for want of
 * memory: any other error goes into the card. */
netfold_listener *nf_join_listen(const netfold_options *options, struct nf_card *card,
                                 struct nf_error *error);
netfold_comm *nf_join_connect(netfold_listener *listener, const struct nf_identity *identity,
                              const void *const *handles, struct nf_error *error);
void nf_join_close(netfold_listener *listener);

#endif
