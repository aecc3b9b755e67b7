#include "inference/query/message.h"

#include <stdlib.h>
#include <string.h>

void nf_query_message_free(struct nf_query_message *message)
{
    free(message->head);
    *message = (struct nf_query_message){0};
}

static bool allocate(struct nf_query_message *message, uint32_t size, struct nf_error *error)
{
    uint32_t pieces = (uint32_t)nf_divide_up(size, NF_PIECE_SIZE);

    nf_query_message_free(message);
    void *memory = malloc((size_t)size + nf_bits_size(pieces));
    if (!memory)
        return nf_fail_memory(error);
    *message =
        (struct nf_query_message){memory, size, pieces, .received = (uint8_t *)memory + size};
    memset(message->received, 0, nf_bits_size(pieces));
    return true;
}

bool nf_query_message_expect(struct nf_query_message *message, uint32_t size,
                             struct nf_error *error)
{
    if (size >= sizeof(struct nf_message_head) && size <= NF_QUERY_MESSAGE_MAX)
        return allocate(message, size, error);
    nf_query_message_free(message);
    return nf_fail(error, NETFOLD_ERR_INVALID, "a message is malformed");
}

/* ---- Packing ---- */

/* Makes a complete message, with a zeroed head and room for `size` bytes after it. */
static bool make(struct nf_query_message *message, uint64_t size, struct nf_error *error)
{
    if (!allocate(message, (uint32_t)(sizeof *message->head + size), error))
        return false;
    *message->head = (struct nf_message_head){0};
    message->held = message->pieces;
    return true;
}

bool nf_query_message_pack(struct nf_query_message *message, const netfold_value *values,
                           size_t count, uint64_t limit, struct nf_error *error)
{
    uint64_t size = 0;

    if (!nf_values_measure(values, count, limit, &size, error) || !make(message, size, error))
        return false;
    nf_values_write(values, count, message->head + 1);
    return true;
}

bool nf_query_message_copy(struct nf_query_message *message, const void *bytes, uint32_t size,
                           struct nf_error *error)
{
    if (!make(message, size - sizeof *message->head, error))
        return false;
    memcpy(message->head, bytes, size);
    return true;
}

bool nf_query_message_pack_error(struct nf_query_message *message, const struct nf_error *error)
{
    size_t size = strlen(error->message);
    struct nf_error ignored;

    if (!make(message, size, &ignored))
        return false;
    message->head->status = (uint8_t)error->status;
    memcpy(message->head + 1, error->message, size);
    return true;
}

bool nf_query_message_check(const struct nf_query_message *message, struct nf_error *error)
{
    const struct nf_message_head *head = message->head;

    return head->status == NETFOLD_OK ||
           nf_fail(error, (netfold_status)nf_min(head->status, NETFOLD_ERR_PEER), "%.*s",
                   (int)nf_min(message->size - sizeof *head, sizeof error->message),
                   (const char *)(head + 1));
}

bool nf_query_message_unpack(const struct nf_query_message *message, struct nf_values *values,
                             uint64_t limit, struct nf_error *error)
{
    return nf_query_message_check(message, error) &&
           nf_values_read(values, message->head + 1, message->size - sizeof *message->head, limit,
                          error);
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
