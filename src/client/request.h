/* Asks a server something while joining, and keeps the communicator's loop turning meanwhile.
 * Errors start with the link's name. */
#ifndef NF_CLIENT_REQUEST_H
#define NF_CLIENT_REQUEST_H

#include "client/comm.h"

struct nf_request {
    json_t *message;    /* the reference is taken */
    const char *answer; /* the type of the reply */
    nf_time patience;   /* for the reply */
};

/* On an open link. Returns the reply, for json_decref(), or NULL. */
json_t *nf_request_on(netfold_comm *comm, struct nf_link *link, struct nf_request request,
                      struct nf_error *error);

/* Dials the endpoint's addresses in turn, again and again for `persistence`, until one answers.
 * The link stays open, and `address` says which one it was. */
json_t *nf_request_at(netfold_comm *comm, struct nf_link *link, const struct nf_endpoint *endpoint,
                      nf_time persistence, struct nf_request request, struct nf_address *address,
                      struct nf_error *error);

#endif
