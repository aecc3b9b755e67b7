/* A socket by which the processes of one machine wake each other, and pass a descriptor.
 *
 * Its name is abstract, so it belongs to the network namespace and leaves no file behind. Anyone
 * there can ring it, which costs only a look at the rings. */
#ifndef NF_TRANSPORT_DOORBELL_H
#define NF_TRANSPORT_DOORBELL_H

#include "base/error.h"

struct nf_doorbell_name {
    char text[6]; /* as the kernel picks it: a zero and five digits */
};

/* Returns the descriptor, or -1. */
int nf_doorbell_open(struct nf_doorbell_name *name, struct nf_error *error);

/* Both return 0 or an errno. */
int nf_doorbell_ring(int bell, const struct nf_doorbell_name *name);
int nf_doorbell_pass(int bell, const struct nf_doorbell_name *name, int fd, uint64_t password);

/* Takes one message. Returns its descriptor and sets the password, or returns -1. */
int nf_doorbell_take(int bell, uint64_t *password);

#endif
