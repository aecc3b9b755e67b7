/* Asks a daemon for its state, for `netfold status` and `netfold doctor`. */
#ifndef NF_TOOLS_DOCTOR_STATUS_H
#define NF_TOOLS_DOCTOR_STATUS_H

#include "channel/rpc.h"

#include <jansson.h>

/* How long a command waits for a daemon. */
#define NF_COMMAND_TIMEOUT (5 * NF_SECOND)

/* Returns the state for json_decref(), or NULL. `address` gets the address that has answered.
 * The aggregators' addresses are those by which this host reaches them. */
json_t *nf_status_fetch(const struct nf_endpoint *controller, const struct nf_key *key,
                        struct nf_ports ports, struct nf_address *address, struct nf_error *error);

/* The same for either daemon. `kind` is what errors call it. */
json_t *nf_status_ask(const char *kind, const struct nf_endpoint *daemon, const struct nf_key *key,
                      const struct nf_status *request, struct nf_error *error);

/* Adds another aggregator's state to `state`, with each job once, and frees `more`. */
void nf_status_merge(json_t *state, json_t *more);

#endif
