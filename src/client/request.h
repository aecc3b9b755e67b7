/* Talks to a server while joining, and keeps the communicator's loop turning meanwhile.
 * Errors start with the link's name. */
#ifndef NF_CLIENT_REQUEST_H
#define NF_CLIENT_REQUEST_H

#include "client/comm.h"

/* Dials the endpoint's addresses in turn, again and again for `persistence`, until one has shown
 * the key and its version. `address` says which one it was. */
bool nf_reach(netfold_comm *comm, struct nf_link *link, const struct nf_endpoint *endpoint,
              nf_time persistence, struct nf_address *address, struct nf_error *error);

/* Takes the message's reference. Returns a reply of the type `answer`, for
 * json_decref(), or NULL. */
json_t *nf_request(netfold_comm *comm, struct nf_link *link, json_t *message, const char *answer,
                   nf_time patience, struct nf_error *error);

#endif
