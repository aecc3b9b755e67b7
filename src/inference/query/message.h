/* A whole query or answer, which holds a tensor or an error. It is split into pieces to be sent,
 * and reassembled from them. */
#ifndef NF_INFERENCE_QUERY_MESSAGE_H
#define NF_INFERENCE_QUERY_MESSAGE_H

#include "base/numbers.h"
#include "inference/query/datagram.h"

#define NF_QUERY_MESSAGE_DATA_MAX (64 * NF_MIB)

/* The start of a message. The tensor's elements follow it, or the text of an error. */
struct nf_message_head {
    uint8_t status;
    uint8_t type;
    uint8_t axes;
    uint8_t modelled; /* The photonic engine computed this answer. */
    uint32_t zero;
    uint64_t shape[NETFOLD_AXES_MAX];
};

#define NF_QUERY_MESSAGE_MAX (sizeof(struct nf_message_head) + NF_QUERY_MESSAGE_DATA_MAX)

/* A zeroed message is empty. */
struct nf_query_message {
    struct nf_message_head *head;
    uint32_t size;
    uint32_t pieces;
    uint32_t held;     /* All pieces before this one have arrived. */
    uint8_t *received; /* A bit for each piece that has arrived. */
};

/* These three replace the message's contents. The first prepares it for reassembly. */
bool nf_query_message_expect(struct nf_query_message *message, uint32_t size,
                             struct nf_error *error);
bool nf_query_message_pack(struct nf_query_message *message, const netfold_tensor *tensor,
                           struct nf_error *error);
bool nf_query_message_pack_error(struct nf_query_message *message, const struct nf_error *error);
void nf_query_message_free(struct nf_query_message *message);

/* Stores a piece, without any padding. Returns false if it is a duplicate or does not fit. */
bool nf_query_message_take(struct nf_query_message *message, const struct nf_query_datagram *piece);

/* Returns a bit for each missing piece of the burst that starts at `first`. */
uint32_t nf_query_message_missing(const struct nf_query_message *message, uint32_t first);

static inline bool nf_query_message_is_complete(const struct nf_query_message *message)
{
    return message->head && message->held == message->pieces;
}

/* The tensor points into the message. If the message holds an error, this fails with that error. */
bool nf_query_message_unpack(const struct nf_query_message *message, netfold_tensor *tensor,
                             struct nf_error *error);

/* Sends the `wanted` pieces, counted from `first`, with the header of `pattern`. In a query, only
 * the last piece carries the turn. Returns the number sent. */
uint32_t nf_query_message_send(const struct nf_query_message *message,
                               const struct nf_query_peer *peer, struct nf_query_datagram pattern,
                               uint32_t first, uint32_t wanted);

#endif
