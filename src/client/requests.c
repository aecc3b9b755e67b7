#include "client/requests.h"

#include "client/arguments.h"

#include <stdlib.h>

struct nf_requests {
    LIST_HEAD(, netfold_request) held;
    uint64_t next_shape;
};

struct nf_requests *nf_requests_create(void)
{
    return calloc(1, sizeof(struct nf_requests));
}

void nf_requests_destroy(struct nf_requests *requests)
{
    for (netfold_request *each = requests ? LIST_FIRST(&requests->held) : NULL, *next = NULL; each;
         each = next) {
        next = LIST_NEXT(each, link);
        nf_request_free(each);
    }
    free(requests);
}

static struct nf_span addresses_of(const void *buffer, struct nf_span bytes)
{
    return (struct nf_span){(uintptr_t)buffer, (uintptr_t)buffer + nf_span_size(bytes)};
}

void nf_requests_add(struct nf_requests *requests, netfold_request *request)
{
    request->input = addresses_of(request->operation.input, request->operation.gives);
    request->output = addresses_of(request->operation.output, request->operation.takes);
    LIST_INSERT_HEAD(&requests->held, request, link);
}

void nf_request_free(netfold_request *request)
{
    if (!request)
        return;
    if (request->link.le_prev)
        LIST_REMOVE(request, link);
    nf_sparse_release(&request->sparse);
    free(request);
}

bool nf_requests_need(const struct nf_requests *requests, const void *memory, size_t size)
{
    for (netfold_request *each = LIST_FIRST(&requests->held); each; each = LIST_NEXT(each, link)) {
        if (each->operation.state == NF_RUNNING && nf_arguments_touch(each, memory, size))
            return true;
    }
    return false;
}

void nf_requests_set_shape(struct nf_requests *requests, uint64_t shape)
{
    requests->next_shape = shape;
}

uint64_t nf_requests_take_shape(struct nf_requests *requests)
{
    uint64_t shape = requests->next_shape;

    requests->next_shape = 0;
    return shape;
}
