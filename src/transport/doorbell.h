/* A Unix datagram socket by which the processes of one machine wake each other and pass
 * descriptors.
 *
 * Its name is abstract, so it belongs to the network namespace and leaves no file behind. Any
 * process there can send to it, but a message has no effect without a job's token. */
#ifndef NF_TRANSPORT_DOORBELL_H
#define NF_TRANSPORT_DOORBELL_H

#include "base/error.h"

/* The most messages that one call receives. */
#define NF_DOORBELL_BATCH 12

struct nf_doorbell_name {
    char text[6]; /* The kernel picks it: a zero byte and five hexadecimal digits. */
};

struct nf_doorbell_message {
    uint64_t token;
    uint16_t epoch;
    int fd;       /* A descriptor that travels with the message, or -1. */
    bool fd_lost; /* One was sent, but the receiving process could not take it. */
};

/* Returns the descriptor, or -1. */
int nf_doorbell_open(struct nf_doorbell_name *name, struct nf_error *error);

/* Returns 0 or an errno. EAGAIN means that too many earlier messages are unread. */
int nf_doorbell_send(int doorbell, const struct nf_doorbell_name *to,
                     const struct nf_doorbell_message *message);

/* Returns the number of messages. The caller owns their descriptors. A malformed message has the
 * token 0. */
unsigned nf_doorbell_receive(int doorbell, struct nf_doorbell_message messages[NF_DOORBELL_BATCH]);

#endif
