/* Protects a job's packets between hosts. It encrypts and authenticates them, or under
 * NETFOLD_ENCRYPT=off it adds a checksum. Lanes and nodes see only plain packets.
 *
 * What one sender sends on one lane is a stream, with a counter and keys of its own. A sealer is
 * the only sender with its number in the job, and never resets a counter, so no nonce repeats. */
#ifndef NF_PROTO_SEALER_H
#define NF_PROTO_SEALER_H

#include "crypto/aead.h"
#include "proto/path_test.h"

#define NF_JOB_KEY_SIZE NF_AEAD_SECRET_SIZE
/* A stream takes a new key after 2^32 packets, far within OCB's limit of 2^48 blocks. */
#define NF_PHASE_SHIFT 32
#define NF_STREAM_BUCKETS 256
#define NF_STREAMS_MAX 16384 /* That is three times what the largest plan gives one sealer. */

/* Each of a rank's data threads is a sender of its own. The doctor sends as NF_SHARDS_MAX. */
static inline uint64_t nf_rank_sender(uint32_t rank, uint32_t shard)
{
    return (uint64_t)shard << 16 | rank;
}

/* The leader numbers its requests for leases. */
static inline uint64_t nf_aggregator_sender(uint32_t lease, uint32_t thread)
{
    return (uint64_t)lease << 16 | NF_RANKS_MAX | thread;
}

/* The cipher for one phase of a stream. */
struct nf_stream_key {
    struct nf_aead *aead; /* NULL until it is needed. */
    uint64_t phase;
};

struct nf_sealer {
    struct nf_sink sink; /* It seals packets, and passes them to `network`. */
    struct nf_sink *network;
    enum {
        NF_SEALER_CLOSED, /* No packet passes between hosts. */
        NF_SEALER_CLEAR,
        NF_SEALER_KEYED,
    } state;
    uint8_t job_key[NF_JOB_KEY_SIZE];
    uint64_t sender;
    uint32_t participant; /* Its owner's number in the running plan. */
    /* Those of the job's paths. It keeps the job's data from using what they break. */
    uint32_t path_faults;

    struct nf_sent_stream {
        struct nf_stream_key key;
        uint64_t counter; /* Of the next packet. */
    } sent[NF_LANES_MAX];
    struct nf_received_stream *received[NF_STREAM_BUCKETS];
    uint32_t received_count;
    uint32_t received_max; /* Its owner may lower this until the first plan. */
    struct nf_aead *spare; /* It tries a key that no authentic packet has had yet. */

    /* The last datagram, which the next send may repeat. */
    uint32_t transport;
    uint32_t length;      /* Of its payload and trailer, or 0 if it could not be sealed. */
    const char *datagram; /* It lies in the network's queue, or else in `buffer`. */
    _Alignas(struct nf_header) char buffer[NF_OVERHEAD + NF_BLOCK_MAX];
};

/* It starts closed, and must not move. */
void nf_sealer_init(struct nf_sealer *sealer, struct nf_sink *network);

/* Erases its keys. A sealer that is all zero is allowed. */
void nf_sealer_free(struct nf_sealer *sealer);

/* Call it once. With a NULL key, packets travel in clear. */
bool nf_sealer_open(struct nf_sealer *sealer, const uint8_t *job_key, uint64_t sender,
                    struct nf_error *error);

/* Call it before any data of a new plan is sent. It forgets the received streams: their packets are
 * stale by their epoch from now on. */
void nf_sealer_begin_plan(struct nf_sealer *sealer, uint32_t participant);

/* Delivers a packet in plain if it is intact and new, and is meant for this participant. The packet
 * must still lie in its datagram, as nf_packet_parse() leaves it. */
enum nf_verdict nf_unseal(struct nf_sealer *sealer, const struct nf_packet *packet,
                          const struct nf_route *from, nf_deliver_fn deliver, void *context);

#endif
