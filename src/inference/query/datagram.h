/* The datagrams of queries, and their seal. docs/protocol.md explains the rules. */
#ifndef NF_INFERENCE_QUERY_DATAGRAM_H
#define NF_INFERENCE_QUERY_DATAGRAM_H

#include "channel/key.h"
#include "proto/sink.h"

#include <openssl/types.h>

#define NF_MODEL_NAME_SIZE 64
#define NF_PIECE_SIZE 1136 /* with the name and all headers, it fits IPv6's least MTU */
#define NF_BURST 32        /* pieces that are sent before the other side is heard again */
#define NF_HOPS_MAX 8

struct nf_label {
    uint64_t tag;   /* SipHash-2-4 of all that follows */
    uint64_t id;    /* the query's */
    uint32_t size;  /* query, answer: of the whole message */
    uint32_t piece; /* which this is; or the first of those that are wanted */
    union {
        uint32_t turn;   /* the client's count, which replies repeat. 0 asks for no reply */
        uint32_t serial; /* answer: tells it from another answer to the same query */
    };
    uint8_t version;
    uint8_t kind;
    uint8_t zero;
    uint8_t hops; /* how often the query has been passed on */
};

_Static_assert(sizeof(struct nf_label) == NF_HEADER_SIZE &&
                   offsetof(struct nf_label, kind) == offsetof(struct nf_header, kind),
               "a label takes a header's place");

struct nf_datagram {
    struct nf_label label;
    char name[NF_MODEL_NAME_SIZE]; /* query: the model's, filled up with zeros */
    uint32_t wanted;               /* poll, missing: a bit for each piece from the first on */
    const void *bytes;             /* query, answer: the piece. Wait: the reason */
    uint32_t length;
};

/* Zero is a closed one. It belongs to one thread. */
struct nf_seal {
    EVP_MAC_CTX *mac;
};

/* Close it even if this fails. */
bool nf_seal_open(struct nf_seal *seal, const struct nf_key *key, struct nf_error *error);
void nf_seal_close(struct nf_seal *seal);

/* False unless the packet is well-formed, and was sealed with this key. */
bool nf_datagram_read(struct nf_datagram *datagram, const struct nf_seal *seal,
                      const struct nf_packet *packet);

/* A way to send datagrams to one peer. */
struct nf_post {
    struct nf_sink *sink;
    const struct nf_seal *seal;
    struct nf_route route;
};

void nf_datagram_send(const struct nf_post *post, const struct nf_datagram *datagram);

bool nf_model_name_check(const char *name, struct nf_error *error);

/* A node that has a model and passes a query on asks for that very model, by a fingerprint in place
 * of the name. No fingerprint is 0, and reading an ordinary name gives 0. */
void nf_fingerprint_write(char name[NF_MODEL_NAME_SIZE], uint64_t fingerprint);
uint64_t nf_fingerprint_read(const char *name);

#endif
