/* The operators. eBPF has neither floats nor vectors. */
#ifndef NF_AGG_XDP_BPF_FOLD_H
#define NF_AGG_XDP_BPF_FOLD_H

#include "agg/xdp/bpf/base.h"
#include "reduce/types.h"

/* Bitwise operators do not care where an element ends, so they take any integer type. */
INLINE bool can_fold(const struct nf_header *header)
{
    uint16_t op = header->op;

    if (header->type > NETFOLD_UINT64 || header->flags & NF_MISMATCH)
        return false;
    if (op == NETFOLD_BAND || op == NETFOLD_BOR || op == NETFOLD_BXOR)
        return true;
    return header->type >= NETFOLD_INT32 &&
           (op == NETFOLD_SUM || op == NETFOLD_MIN || op == NETFOLD_MAX);
}

struct folding {
    char *total;
    const char *input;
    uint32_t length;
    uint16_t op;
    uint8_t type;
};

#define SUM(a, b) ((a) + (b))
#define LESSER(a, b) ((b) < (a) ? (b) : (a))
#define GREATER(a, b) ((b) > (a) ? (b) : (a))
#define AND(a, b) ((a) & (b))
#define OR(a, b) ((a) | (b))
#define XOR(a, b) ((a) ^ (b))

/* A slot's room is a multiple of the step, so the last step may go past the payload. */
#define DEFINE_FOLD(name, type, combine)                                              \
    INLINE void name(void *total, const void *input, uint64_t length)                 \
    {                                                                                 \
        type *a = total;                                                              \
        const type *b = input;                                                        \
                                                                                      \
        _Pragma("unroll") for (size_t i = 0; i < CHUNK / sizeof(type); i++)           \
        {                                                                             \
            if (i * sizeof(type) % NF_BLOCK_ALIGN == 0 && i * sizeof(type) >= length) \
                return;                                                               \
            a[i] = combine(a[i], b[i]);                                               \
        }                                                                             \
    }

#define FOLDS(X)                               \
    X(sum_i32, uint32_t, SUM, SUM, INT32)      \
    X(sum_i64, uint64_t, SUM, SUM, INT64)      \
    X(min_i32, int32_t, LESSER, MIN, INT32)    \
    X(min_u32, uint32_t, LESSER, MIN, UINT32)  \
    X(min_i64, int64_t, LESSER, MIN, INT64)    \
    X(min_u64, uint64_t, LESSER, MIN, UINT64)  \
    X(max_i32, int32_t, GREATER, MAX, INT32)   \
    X(max_u32, uint32_t, GREATER, MAX, UINT32) \
    X(max_i64, int64_t, GREATER, MAX, INT64)   \
    X(max_u64, uint64_t, GREATER, MAX, UINT64) \
    X(and_bits, uint64_t, AND, BAND, UINT64)   \
    X(or_bits, uint64_t, OR, BOR, UINT64)      \
    X(xor_bits, uint64_t, XOR, BXOR, UINT64)

#define X(name, type, combine, op, element) DEFINE_FOLD(name, type, combine)
FOLDS(X)
#undef X

static long fold_chunk(uint64_t index, struct folding *folding)
{
    if (!is_within(&index, 0, CHUNKS_FOR(NF_BLOCK_MAX) - 1))
        return 1;
    uint64_t done = index * CHUNK;

    switch (folding->op << 8 | folding->type) {
#define X(name, type, combine, op, element)                                         \
    case NETFOLD_##op << 8 | NETFOLD_##element:                                     \
        name(folding->total + done, folding->input + done, folding->length - done); \
        break;
        FOLDS(X)
#undef X
    }
    return 0;
}

GLOBAL int fold(struct block *total, const struct block *input, uint32_t length, uint16_t op,
                uint8_t type)
{
    if (!total || !input)
        return 0;
    struct folding folding = {total->bytes, input->bytes, length, op, type};

    if (op == NETFOLD_SUM)
        folding.type = type >= NETFOLD_INT64 ? NETFOLD_INT64 : NETFOLD_INT32;
    else if (op >= NETFOLD_BAND)
        folding.type = NETFOLD_UINT64;
    bpf_loop(CHUNKS_FOR(length), fold_chunk, &folding, 0);
    return 0;
}

#endif
