/* A Unix datagram socket by which the processes of one machine wake each other and pass
 * descriptors.
 *
 * Its name is abstract, so it belongs to the network namespace and leaves no file behind. Any
 * process there can send to it, but a message has no effect without a job's token. Packets show
 * that in clear, so a descriptor needs the job's proof as well. */
#ifndef NF_TRANSPORT_DOORBELL_H
#define NF_TRANSPORT_DOORBELL_H

#include "base/error.h"

struct nf_doorbell_name {
    char text[6]; /* The kernel picks it: a zero byte and five hexadecimal digits. */
};

struct nf_doorbell_message {
    uint64_t token;
    int fd; /* A descriptor that travels with the message, or -1. */
    uint16_t epoch;
    bool fd_lost;   /* One was sent, but the receiving process could not take it. */
    uint64_t proof; /* With a descriptor: a secret of the job's ranks. */
};

/* The name of a rank's doorbell for one of its shards. Peer info has only the first's. */
struct nf_doorbell_name nf_doorbell_of_shard(struct nf_doorbell_name first, uint32_t shard);

/* The kernel picks the name of the first, and the second is given one. Both return the descriptor,
 * or -1. */
int nf_doorbell_open(struct nf_doorbell_name *name, struct nf_error *error);
int nf_doorbell_open_as(struct nf_doorbell_name name, struct nf_error *error);

/* Returns 0 or an errno. EAGAIN means that too many earlier messages are unread. */
int nf_doorbell_send(int doorbell, const struct nf_doorbell_name *to,
                     const struct nf_doorbell_message *message);

/* Takes one message, whose descriptor the caller then owns. The token is 0 if the message is
 * malformed, or if there is none. */
struct nf_doorbell_message nf_doorbell_receive(int doorbell);

#endif
