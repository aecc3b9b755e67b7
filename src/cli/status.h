/* Asks a controller for its state. */
#ifndef NF_CLI_STATUS_H
#define NF_CLI_STATUS_H

#include "channel/hub.h"

#define NF_CLI_PATIENCE (5 * NF_SECOND) /* with a daemon */

/* Returns it for json_decref(), or NULL. `address` is the one that answered. */
json_t *nf_status_fetch(struct nf_hub *hub, const struct nf_endpoint *controller,
                        const struct nf_key *key, struct nf_address *address,
                        struct nf_error *error);

#endif
