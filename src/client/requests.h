/* The non-blocking operations that a program holds on one communicator. The data engine's lock
 * guards them. */
#ifndef NF_CLIENT_REQUESTS_H
#define NF_CLIENT_REQUESTS_H

#include "proto/sparse.h"

#include <sys/queue.h>

struct nf_requests;

struct netfold_request {
    struct nf_operation operation;
    struct nf_sparse sparse; /* Zero, but in a sparse allreduce. */
    /* The addresses of the caller's buffers. An operation that runs in stages has others meanwhile.
     */
    struct nf_span input;
    struct nf_span output;
    netfold_comm *comm;
    LIST_ENTRY(netfold_request) link; /* Zero until it is added. */
};

/* Returns NULL without memory. */
struct nf_requests *nf_requests_create(void);

/* Also frees the requests. NULL is allowed. */
void nf_requests_destroy(struct nf_requests *requests);

/* Its operation is laid out, and has not started. */
void nf_requests_add(struct nf_requests *requests, netfold_request *request);

/* Whether or not it has been added. NULL is allowed. */
void nf_request_free(netfold_request *request);

/* Whether a running operation reads or writes that memory. */
bool nf_requests_need(const struct nf_requests *requests, const void *memory, size_t size);

/* The value of netfold_comm_set_shape() for the next operation. Taking it clears it. */
void nf_requests_set_shape(struct nf_requests *requests, uint64_t shape);
uint64_t nf_requests_take_shape(struct nf_requests *requests);

#endif
