/* The client's side of a query. It owns all retransmission timers, does no I/O and reads no
 * clock. */
#ifndef NF_INFERENCE_QUERY_CLIENT_H
#define NF_INFERENCE_QUERY_CLIENT_H

#include "inference/query/message.h"
#include "proto/rtt.h"

/* The caller sets the first four fields, and zeroes the rest. */
struct nf_query_client {
    struct nf_query_peer peer;
    char name[NF_MODEL_NAME_SIZE];
    nf_time timeout;
    struct nf_query_message query; /* The caller packs this before each query. */

    struct nf_query_message answer; /* The query has ended once this is complete. */
    uint8_t hops;
    bool heard;                  /* The server has replied since the query started. */
    struct nf_error wait_reason; /* Why the server last told the client to wait. */
    uint64_t resent;             /* Pieces retransmitted, over all queries. */

    nf_uint128 id;
    struct nf_rtt rtt;
    uint32_t serial;
    uint32_t turn;
    uint32_t burst_turn; /* The turn in which pieces were last sent. */
    uint32_t sent;       /* All pieces before this one have been sent at least once. */
    uint32_t delivered;  /* The most pieces that the server has acknowledged. */
    uint32_t asked;      /* The first piece of the answer's current burst. */
    unsigned unanswered_polls;
    unsigned stalls; /* Timeouts since a piece got through, or the server said to wait. */
    bool timed;      /* The next reply gives a sample of the round-trip time. */
    nf_time sent_at;
    nf_time progress_at;
    nf_time unbatched_until;
};

/* The id must be new random bytes, so that no query shares a key with another, even a fork's. */
void nf_query_client_start(struct nf_query_client *client, nf_uint128 id, nf_time now);
void nf_query_client_receive(struct nf_query_client *client,
                             const struct nf_query_datagram *datagram, nf_time now);

/* Call this at the deadline. Returns false once there has been no progress for the timeout. */
bool nf_query_client_tick(struct nf_query_client *client, nf_time now);
nf_time nf_query_client_deadline(const struct nf_query_client *client);

#endif
