/* A whole query or answer, which holds values or an error. It is split into pieces to be sent,
 * and reassembled from them. */
#ifndef NF_INFERENCE_QUERY_MESSAGE_H
#define NF_INFERENCE_QUERY_MESSAGE_H

#include "base/numbers.h"
#include "inference/query/datagram.h"
#include "inference/query/values.h"

#define NF_QUERY_MESSAGE_DATA_MAX (64 * NF_MIB)

enum nf_engine_kind {
    NF_ENGINE_DIGITAL,
    NF_ENGINE_PHOTONIC,
    NF_ENGINE_ONNXRUNTIME,
    NF_ENGINE_AUTO /* This is a setting, and in no answer. */
};

/* The start of a message. Values follow it, or the text of an error. */
struct nf_message_head {
    uint8_t status;
    uint8_t engine;     /* In an answer: the one that computed it. */
    uint8_t asks_names; /* In a query: it wants the names of the inputs, and no run. */
    uint8_t zeros[5];
};

#define NF_QUERY_MESSAGE_MAX (NF_QUERY_MESSAGE_DATA_MAX + NF_VALUES_OVERHEAD_MAX)

/* A zeroed message is empty. */
struct nf_query_message {
    struct nf_message_head *head;
    uint32_t size;
    uint32_t pieces;
    uint32_t held;     /* All pieces before this one have arrived. */
    uint8_t *received; /* A bit for each piece that has arrived. */
};

/* These four replace the message's contents. The first prepares it for reassembly. */
bool nf_query_message_expect(struct nf_query_message *message, uint32_t size,
                             struct nf_error *error);
bool nf_query_message_pack(struct nf_query_message *message, const netfold_value *values,
                           size_t count, uint64_t limit, struct nf_error *error);
bool nf_query_message_copy(struct nf_query_message *message, const void *bytes, uint32_t size,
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

/* If the message holds an error, these two fail with that error. The values point into it. */
bool nf_query_message_check(const struct nf_query_message *message, struct nf_error *error);
bool nf_query_message_unpack(const struct nf_query_message *message, struct nf_values *values,
                             uint64_t limit, struct nf_error *error);

/* Sends the `wanted` pieces, counted from `first`, with the header of `pattern`. In a query, only
 * the last piece carries the turn. Returns the number sent. */
uint32_t nf_query_message_send(const struct nf_query_message *message,
                               const struct nf_query_peer *peer, struct nf_query_datagram pattern,
                               uint32_t first, uint32_t wanted);

#endif
