#include "inference/query/parcel.h"

#include "reduce/types.h"

#include <stdlib.h>
#include <string.h>

static bool malformed(struct nf_error *error)
{
    return nf_fail(error, NETFOLD_ERR_INVALID, "a message is malformed");
}

void nf_parcel_free(struct nf_parcel *parcel)
{
    free(parcel->contents);
    *parcel = (struct nf_parcel){0};
}

bool nf_parcel_expect(struct nf_parcel *parcel, uint32_t size, struct nf_error *error)
{
    uint32_t pieces = (uint32_t)nf_divide_up(size, NF_PIECE_SIZE);

    nf_parcel_free(parcel);
    if (size < sizeof(struct nf_contents) || size > NF_PARCEL_MAX)
        return malformed(error);
    void *memory = malloc(size + nf_bits_size(pieces));
    if (!memory)
        return nf_fail_memory(error);
    *parcel = (struct nf_parcel){memory, size, pieces, .marks = (uint8_t *)memory + size};
    memset(parcel->marks, 0, nf_bits_size(pieces));
    return true;
}

/* ---- What it holds ---- */

/* An empty tensor's other lengths count against the limit too. */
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
            most > NF_PARCEL_DATA_MAX)
            return nf_fail(error, NETFOLD_ERR_INVALID,
                           "a query or its answer has up to 64 MiB: send fewer rows at a time");
    }
    return true;
}

static bool fill(struct nf_parcel *parcel, const struct nf_contents *contents, const void *data,
                 uint64_t size, struct nf_error *error)
{
    if (!nf_parcel_expect(parcel, (uint32_t)(sizeof *contents + size), error))
        return false;
    *parcel->contents = *contents;
    if (size > 0)
        memcpy(parcel->contents + 1, data, size);
    parcel->held = parcel->pieces;
    return true;
}

bool nf_parcel_pack(struct nf_parcel *parcel, const netfold_tensor *tensor, struct nf_error *error)
{
    struct nf_contents contents = {.type = (uint8_t)tensor->type, (uint8_t)tensor->axes};
    uint64_t size = 0;

    if (!measure(tensor, &size, error))
        return false;
    if (size > 0 && !tensor->data)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the tensor's data is NULL");
    memcpy(contents.shape, tensor->shape, tensor->axes * sizeof *tensor->shape);
    return fill(parcel, &contents, tensor->data, size, error);
}

bool nf_parcel_pack_error(struct nf_parcel *parcel, const struct nf_error *error)
{
    struct nf_error ignored;

    return fill(parcel, &(struct nf_contents){(uint8_t)error->status}, error->message,
                strlen(error->message), &ignored);
}

bool nf_parcel_unpack(const struct nf_parcel *parcel, netfold_tensor *tensor,
                      struct nf_error *error)
{
    const struct nf_contents *contents = parcel->contents;
    uint64_t size = parcel->size - sizeof *contents;
    uint64_t needed = 0;

    if (contents->status != NETFOLD_OK)
        return nf_fail(error, (netfold_status)nf_min(contents->status, NETFOLD_ERR_PEER), "%.*s",
                       (int)size, (const char *)(contents + 1));
    *tensor = (netfold_tensor){contents + 1, contents->type, contents->axes};
    memcpy(tensor->shape, contents->shape, sizeof tensor->shape);
    return measure(tensor, &needed, error) && (needed == size || malformed(error));
}

/* ---- Pieces ---- */

static uint32_t length_of(const struct nf_parcel *parcel, uint32_t piece)
{
    return (uint32_t)nf_min(parcel->size - piece * NF_PIECE_SIZE, NF_PIECE_SIZE);
}

bool nf_parcel_take(struct nf_parcel *parcel, const struct nf_datagram *piece)
{
    uint32_t index = piece->label.piece;

    if (piece->label.size != parcel->size || index >= parcel->pieces ||
        piece->length != length_of(parcel, index) || nf_bits_get(parcel->marks, index))
        return false;
    memcpy((char *)parcel->contents + (size_t)index * NF_PIECE_SIZE, piece->bytes, piece->length);
    nf_bits_set(parcel->marks, index);
    while (parcel->held < parcel->pieces && nf_bits_get(parcel->marks, parcel->held))
        parcel->held++;
    return true;
}

uint32_t nf_parcel_lacks(const struct nf_parcel *parcel, uint32_t first)
{
    uint32_t lacking = parcel->contents ? 0 : UINT32_MAX;

    for (uint32_t i = 0; parcel->contents && i < NF_BURST && first + i < parcel->pieces; i++)
        lacking |= (uint32_t)!nf_bits_get(parcel->marks, first + i) << i;
    return lacking;
}

uint32_t nf_parcel_send(const struct nf_parcel *parcel, const struct nf_post *post,
                        struct nf_datagram pattern, uint32_t first, uint32_t wanted)
{
    uint32_t there = first < parcel->pieces ? parcel->pieces - first : 0;
    uint32_t turn = pattern.label.turn;
    uint32_t count = 0;

    pattern.label.size = parcel->size;
    for (wanted &= there < NF_BURST ? (1U << there) - 1 : UINT32_MAX; wanted; count++) {
        pattern.label.piece = first + (uint32_t)__builtin_ctz(wanted);
        pattern.bytes =
            (const char *)parcel->contents + (size_t)pattern.label.piece * NF_PIECE_SIZE;
        pattern.length = length_of(parcel, pattern.label.piece);
        wanted &= wanted - 1;
        pattern.label.turn = pattern.label.kind == NF_QUERY && wanted ? 0 : turn;
        nf_datagram_send(post, &pattern);
    }
    return count;
}
