/* The wire format of queries, and their authentication. docs/protocol.md explains the rules. */
#ifndef NF_INFERENCE_QUERY_DATAGRAM_H
#define NF_INFERENCE_QUERY_DATAGRAM_H

#include "channel/key.h"
#include "proto/sink.h"

#include <openssl/types.h>

#define NF_MODEL_NAME_SIZE 64
/* With the name and all headers, a piece fits in IPv6's minimum MTU. */
#define NF_PIECE_SIZE 1136
#define NF_BURST 32 /* The most pieces sent before waiting for a reply. */
#define NF_HOPS_MAX 8

struct nf_query_header {
    uint64_t tag;   /* SipHash-2-4 of the rest of the datagram. */
    uint64_t id;    /* Identifies the query. */
    uint32_t size;  /* In a query or an answer: the bytes of the whole message. */
    uint32_t piece; /* The index of this piece, or of the first that is wanted. */
    union {
        uint32_t turn; /* The client's sequence number, which replies echo. 0 asks for no reply. */
        uint32_t serial; /* In an answer: distinguishes answers to the same query. */
    };
    uint8_t version;
    uint8_t kind;
    uint8_t zero;
    uint8_t hops; /* How many times the query has been forwarded. */
};

_Static_assert(sizeof(struct nf_query_header) == NF_HEADER_SIZE &&
                   offsetof(struct nf_query_header, kind) == offsetof(struct nf_header, kind),
               "a query's header takes the place of a packet's");

struct nf_query_datagram {
    struct nf_query_header header;
    char name[NF_MODEL_NAME_SIZE]; /* In a query: the model's name, padded with zeros. */
    /* In NF_POLL and NF_MISSING: a bit for each piece, starting at `header.piece`. */
    uint32_t wanted;
    const void *bytes; /* The piece of a query or an answer, or the reason for an NF_WAIT. */
    uint32_t length;
};

/* Computes the authentication tags for one key. A zeroed one is closed. Only one thread may use
 * it. */
struct nf_query_mac {
    EVP_MAC_CTX *context;
};

/* Close it even if this fails. */
bool nf_query_mac_open(struct nf_query_mac *mac, const struct nf_key *key, struct nf_error *error);
void nf_query_mac_close(struct nf_query_mac *mac);

/* Returns false unless the packet is well-formed and its tag matches this key. */
bool nf_query_datagram_read(struct nf_query_datagram *datagram, const struct nf_query_mac *mac,
                            const struct nf_packet *packet);

/* All that is needed to send datagrams to one peer. */
struct nf_query_peer {
    struct nf_sink *sink;
    const struct nf_query_mac *mac;
    struct nf_route route;
};

void nf_query_datagram_send(const struct nf_query_peer *peer,
                            const struct nf_query_datagram *datagram);

bool nf_model_name_check(const char *name, struct nf_error *error);

/* When a node forwards a query for a model that it has itself, it replaces the name with that
 * model's fingerprint, so that only the same model answers. A fingerprint is never 0, and reading
 * an ordinary name gives 0. */
void nf_fingerprint_write(char name[NF_MODEL_NAME_SIZE], uint64_t fingerprint);
uint64_t nf_fingerprint_read(const char *name);

#endif
