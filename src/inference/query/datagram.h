/* The wire format of queries, and their encryption. docs/protocol.md explains the rules. */
#ifndef NF_INFERENCE_QUERY_DATAGRAM_H
#define NF_INFERENCE_QUERY_DATAGRAM_H

#include "channel/key.h"
#include "crypto/aead.h"
#include "proto/sink.h"

#define NF_MODEL_NAME_SIZE 64
/* With the name, all headers and the trailer, a piece fits in IPv6's minimum MTU. */
#define NF_PIECE_SIZE 1096
#define NF_QUERY_PAYLOAD_MAX (sizeof(uint64_t) + NF_MODEL_NAME_SIZE + NF_PIECE_SIZE)
#define NF_BURST 32 /* The most pieces sent before waiting for a reply. */
#define NF_HOPS_MAX 8
/* A node accepts a cookie for at least this long, and for less than twice as long. */
#define NF_COOKIE_PERIOD (60 * NF_SECOND)

/* A header's only flag: neither this datagram nor those that answer it travel in GSO batches. */
#define NF_QUERY_UNBATCHED 1

struct nf_query_header {
    nf_uint128 id;  /* Identifies the query, and selects its key. No other query has it. */
    uint32_t size;  /* In a query or an answer: the bytes of the whole message. */
    uint32_t piece; /* The index of this piece, or of the first that is wanted. */
    union {
        uint32_t turn; /* The client's sequence number, which replies echo. 0 asks for no reply. */
        uint32_t serial; /* In an answer: distinguishes answers to the same query. */
    };
    uint8_t version;
    uint8_t kind;
    uint8_t flags;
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
    uint64_t cookie;   /* Set by reading. A datagram is sent with its peer's. */
    const void *bytes; /* The piece of a query or an answer, or the reason for an NF_WAIT. */
    uint32_t length;
};

/* Seals and opens datagrams for the holders of one key file. A zeroed one is closed. Only one
 * thread may use it. */
struct nf_query_cipher {
    struct nf_aead *aead;
    uint8_t secret[NF_AEAD_SECRET_SIZE];
    uint32_t key_id;       /* Tells a receiver which of its key files to use. */
    struct nf_nonce nonce; /* The last one that was used. */
    bool keyed;            /* The AEAD has the key of the query `id`. */
    nf_uint128 id;
    uint8_t plaintext[NF_QUERY_PAYLOAD_MAX]; /* Of the last datagram that was read. */
};

/* Close it even if this fails. */
bool nf_query_cipher_open(struct nf_query_cipher *cipher, const struct nf_key *key,
                          struct nf_error *error);
void nf_query_cipher_close(struct nf_query_cipher *cipher);

/* Returns false unless the packet is well-formed and was sealed under this key. One that names
 * another key costs no verification. The datagram's bytes last until the cipher's next read. */
bool nf_query_datagram_read(struct nf_query_datagram *datagram, struct nf_query_cipher *cipher,
                            const struct nf_packet *packet);

static inline bool nf_query_is_request(uint8_t kind)
{
    return kind == NF_QUERY || kind == NF_POLL;
}

static inline bool nf_query_is_reply(uint8_t kind)
{
    return kind == NF_MISSING || kind == NF_ANSWER || kind == NF_WAIT || kind == NF_RETRY;
}

/* All that is needed to send datagrams to one peer. */
struct nf_query_peer {
    struct nf_sink *sink;
    struct nf_query_cipher *cipher;
    struct nf_route route;
    uint64_t cookie; /* What the node gives to the client's address. 0 if the client has none. */
    uint8_t flags;   /* They are added to those of each datagram. */
};

void nf_query_datagram_send(const struct nf_query_peer *peer,
                            const struct nf_query_datagram *datagram);

/* The UDP payload of a datagram of this kind, with `length` bytes and no padding. */
uint32_t nf_query_datagram_size(uint8_t kind, uint32_t length);

bool nf_model_name_check(const char *name, struct nf_error *error);

/* When a node forwards a query for a model that it has itself, it replaces the name with that
 * model's fingerprint, so that only the same model answers. A fingerprint is never 0, and reading
 * an ordinary name gives 0. */
void nf_fingerprint_write(char name[NF_MODEL_NAME_SIZE], uint64_t fingerprint);
uint64_t nf_fingerprint_read(const char *name);

#endif
