/* Requests to a daemon that block, for the commands. Errors start with the daemon's name. */
#ifndef NF_CHANNEL_RPC_H
#define NF_CHANNEL_RPC_H

#include "channel/dialer.h"
#include "session/reconnect.h"

/* It must not move while it is open. */
struct nf_rpc {
    struct nf_handler handler;
    struct nf_dialer dialer;
    struct nf_reconnect server; /* nf_reconnect_address() is the address that has answered. */
    struct nf_message *reply;
    bool lost;
};

/* Tries the endpoint's addresses in turn, each for `timeout`. `kind` is what errors call it, such
 * as "controller". Close the RPC even if this fails. */
bool nf_rpc_open(struct nf_rpc *rpc, const char *kind, const struct nf_endpoint *endpoint,
                 const struct nf_key *key, struct nf_ports ports, nf_time timeout,
                 struct nf_error *error);

/* Returns the reply if its type is `answer`. It lasts until the next call. */
const struct nf_message *nf_rpc_call(struct nf_rpc *rpc, const struct nf_message *request,
                                     enum nf_message_type answer, struct nf_error *error);
void nf_rpc_close(struct nf_rpc *rpc);

#endif
