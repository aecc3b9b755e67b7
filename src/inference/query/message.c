#include "inference/query/message.h"

#include "reduce/types.h"

#include <stdlib.h>
#include <string.h>

static bool malformed(struct nf_error *error)
{
    return nf_fail(error, NETFOLD_ERR_INVALID, "a message is malformed");
}

void nf_query_message_free(struct nf_query_message *message)
{
    free(message->head);
    *message = (struct nf_query_message){0};
}

bool nf_query_message_expect(struct nf_query_message *message, uint32_t size,
                             struct nf_error *error)
{
    uint32_t pieces = (uint32_t)nf_divide_up(size, NF_PIECE_SIZE);

    nf_query_message_free(message);
    if (size < sizeof(struct nf_message_head) || size > NF_QUERY_MESSAGE_MAX)
        return malformed(error);
    void *memory = malloc(size + nf_bits_size(pieces));
    if (!memory)
        return nf_fail_memory(error);
    *message =
        (struct nf_query_message){memory, size, pieces, .received = (uint8_t *)memory + size};
    memset(message->received, 0, nf_bits_size(pieces));
    return true;
}

/* ---- Packing ---- */

/* A length of 0 counts as 1 against the limit, so that an empty tensor's other lengths are bounded
 * too. */
static bool measure(const netfold_tensor *tensor, uint64_t *bytes, struct nf_error *error)
{
    if ((unsigned)tensor->type > NETFOLD_FLOAT64 || tensor->axes > NETFOLD_AXES_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "a tensor holds integers or real numbers, along up to %d axes",
                       NETFOLD_AXES_MAX);
    uint64_t most = *bytes = nf_type_size(tensor->type);
    for (uint32_t axis = 0; axis < tensor->axes; axis++) {
        *bytes *= tensor->shape[axis];
        if (__builtin_mul_overflow(most, nf_max(tensor->shape[axis], 1), &most) ||
            most > NF_QUERY_MESSAGE_DATA_MAX)
            return nf_fail(error, NETFOLD_ERR_INVALID,
                           "a query or its answer has up to 64 MiB: send fewer rows at a time");
    }
    return true;
}

static bool fill(struct nf_query_message *message, const struct nf_message_head *head,
                 const void *data, uint64_t size, struct nf_error *error)
{
    if (!nf_query_message_expect(message, (uint32_t)(sizeof *head + size), error))
        return false;
    *message->head = *head;
    if (size > 0)
        memcpy(message->head + 1, data, size);
    message->held = message->pieces;
    return true;
}

bool nf_query_message_pack(struct nf_query_message *message, const netfold_tensor *tensor,
                           struct nf_error *error)
{
    struct nf_message_head head = {.type = (uint8_t)tensor->type, (uint8_t)tensor->axes};
    uint64_t size = 0;

    if (!measure(tensor, &size, error))
        return false;
    if (size > 0 && !tensor->data)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the tensor's data is NULL");
    memcpy(head.shape, tensor->shape, tensor->axes * sizeof *tensor->shape);
    return fill(message, &head, tensor->data, size, error);
}

bool nf_query_message_pack_error(struct nf_query_message *message, const struct nf_error *error)
{
    struct nf_error ignored;

    return fill(message, &(struct nf_message_head){(uint8_t)error->status}, error->message,
                strlen(error->message), &ignored);
}

bool nf_query_message_unpack(const struct nf_query_message *message, netfold_tensor *tensor,
                             struct nf_error *error)
{
    const struct nf_message_head *head = message->head;
    uint64_t size = message->size - sizeof *head;
    uint64_t needed = 0;

    if (head->status != NETFOLD_OK)
        return nf_fail(error, (netfold_status)nf_min(head->status, NETFOLD_ERR_PEER), "%.*s",
                       (int)size, (const char *)(head + 1));
    *tensor = (netfold_tensor){head + 1, head->type, head->axes};
    memcpy(tensor->shape, head->shape, sizeof tensor->shape);
    return measure(tensor, &needed, error) && (needed == size || malformed(error));
}

/* ---- Pieces ---- */

static uint32_t length_of(const struct nf_query_message *message, uint32_t piece)
{
    return (uint32_t)nf_min(message->size - piece * NF_PIECE_SIZE, NF_PIECE_SIZE);
}

bool nf_query_message_take(struct nf_query_message *message, const struct nf_query_datagram *piece)
{
    uint32_t index = piece->header.piece;

    if (piece->header.size != message->size || index >= message->pieces ||
        piece->length < length_of(message, index) || nf_bits_get(message->received, index))
        return false;
    memcpy((char *)message->head + (size_t)index * NF_PIECE_SIZE, piece->bytes,
           length_of(message, index));
    nf_bits_set(message->received, index);
    while (message->held < message->pieces && nf_bits_get(message->received, message->held))
        message->held++;
    return true;
}

uint32_t nf_query_message_missing(const struct nf_query_message *message, uint32_t first)
{
    uint32_t lacking = message->head ? 0 : UINT32_MAX;

    for (uint32_t i = 0; message->head && i < NF_BURST && first + i < message->pieces; i++)
        lacking |= (uint32_t)!nf_bits_get(message->received, first + i) << i;
    return lacking;
}

uint32_t nf_query_message_send(const struct nf_query_message *message,
                               const struct nf_query_peer *peer, struct nf_query_datagram pattern,
                               uint32_t first, uint32_t wanted)
{
    uint32_t there = first < message->pieces ? message->pieces - first : 0;
    uint32_t turn = pattern.header.turn;
    uint32_t count = 0;

    pattern.header.size = message->size;
    for (wanted &= there < NF_BURST ? (1U << there) - 1 : UINT32_MAX; wanted; count++) {
        pattern.header.piece = first + (uint32_t)__builtin_ctz(wanted);
        pattern.bytes = (const char *)message->head + (size_t)pattern.header.piece * NF_PIECE_SIZE;
        pattern.length = length_of(message, pattern.header.piece);
        wanted &= wanted - 1;
        pattern.header.turn = pattern.header.kind == NF_QUERY && wanted ? 0 : turn;
        nf_query_datagram_send(peer, &pattern);
    }
    return count;
}
