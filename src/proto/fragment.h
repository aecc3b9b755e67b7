/* The packets of a sparse block.
 *
 * A sparse block covers a span of indices, and takes a run of slots: as many as its result can
 * need. A rank or node fills the first of them, and at least one. The others are bare headers,
 * which take two bytes each in a bundle. */
#ifndef NF_PROTO_FRAGMENT_H
#define NF_PROTO_FRAGMENT_H

#include "base/numbers.h"
#include "proto/wire.h"
#include "reduce/types.h"

#include <string.h>

#define NF_FRAGMENTS_MAX 32
#define NF_SHORT_SPAN 65536 /* The widest span that has 16-bit keys. */

enum nf_form {
    /* Pairs of a key and a value. The keys rise, and count from the span's start. */
    NF_PAIRS = 0,
    /* A bit for each index in a part of the span, and then a value or zero for each. */
    NF_ARRAY = 1,
    NF_FULL = 2, /* An array without the bits, which would all be set. */
};

/* The start of a fragment's payload. The body follows it. */
struct nf_fragment {
    uint64_t span;
    uint8_t slots; /* How many slots the block takes. */
    uint8_t index; /* This fragment's index among those slots. */
    uint8_t form;
    uint8_t reserved[5];
};

_Static_assert(sizeof(struct nf_fragment) == 16, "the prefix has no padding");

/* The sizes that follow from a block's span. They are in bytes. */
struct nf_geometry {
    uint64_t span;
    uint32_t key_size;   /* 2, 4 or 8. */
    uint32_t value_size; /* 0, 4 or 8. */
    uint32_t pair_size;
    uint32_t pairs;  /* Pairs in a full fragment of pairs. */
    uint32_t places; /* Indices in a full fragment of an array. */
};

/* How a sender lays out a block. */
struct nf_filling {
    enum nf_form form;
    uint32_t fragments; /* How many of the slots it fills: at least 1. */
};

/* A fragment that has been checked. */
struct nf_body {
    struct nf_fragment fragment;
    struct nf_geometry geometry;
    const char *bytes;
    uint32_t entries; /* How many pairs or indices it has. */
};

struct nf_geometry nf_geometry_of(uint32_t block, uint32_t value_size, uint64_t span);

/* Returns the slots needed for a block with at most `bound` pairs. */
static inline uint64_t nf_geometry_slots(const struct nf_geometry *geometry, uint64_t bound)
{
    return nf_min(nf_divide_up(bound, geometry->pairs),
                  nf_divide_up(geometry->span, geometry->places));
}

/* Whether so many slots hold the block as an array. */
static inline bool nf_geometry_is_dense(const struct nf_geometry *geometry, uint32_t slots)
{
    return nf_divide_up(geometry->span, geometry->places) <= slots;
}

/* Returns how many keys fragment `index` of an array covers. They start at index * places. */
static inline uint32_t nf_geometry_places(const struct nf_geometry *geometry, uint32_t index)
{
    return (uint32_t)nf_min(geometry->places, geometry->span - (uint64_t)index * geometry->places);
}

/* Returns the most slots that a block may take in a lane with this window. */
static inline uint32_t nf_fragments_in(uint32_t window)
{
    return (uint32_t)nf_min(nf_max(window / 4, 1), NF_FRAGMENTS_MAX);
}

/* Whether nodes fold values of this type in pairs. */
static inline bool nf_fragment_carries(unsigned type)
{
    return type <= NETFOLD_FLOAT64 && nf_type_size(type) >= 4;
}

static inline bool nf_is_fragment(const struct nf_header *header)
{
    return header->op == NF_OP_PAIRS || header->op == NF_OP_INDICES;
}

/* Returns the smallest form for a block with so many pairs. */
struct nf_filling nf_fragment_choose(const struct nf_geometry *geometry, uint32_t slots,
                                     uint64_t pairs);

/* Returns the size of the values in the fragments that have this header. */
static inline uint32_t nf_fragment_value_size(const struct nf_header *header)
{
    return header->op == NF_OP_PAIRS ? nf_type_size(header->type) : 0;
}

/* Returns false unless the packet is a valid fragment, whose keys rise and lie within its span. */
bool nf_body_parse(struct nf_body *body, const struct nf_packet *packet, uint32_t block);

/* Returns the 64 bits from `first` on, which is a multiple of 64. Bits from `places` on are
 * zero. */
static inline uint64_t nf_bits_word(const char *bits, uint32_t places, uint32_t first)
{
    uint64_t word = 0;

    if (places - first >= 64) {
        memcpy(&word, bits + first / 8, sizeof word);
        return word;
    }
    memcpy(&word, bits + first / 8, nf_bits_size(places - first));
    return word & ((UINT64_C(1) << (places - first)) - 1);
}

/* Copies a key or a value. Constant sizes let the compiler inline memcpy(). */
static inline void nf_field_copy(void *to, const void *from, uint32_t size)
{
    if (size == 4)
        memcpy(to, from, 4);
    else if (size == 2)
        memcpy(to, from, 2);
    else if (size == 8)
        memcpy(to, from, 8);
}

static inline uint64_t nf_pair_key(const struct nf_geometry *geometry, const char *pair)
{
    uint16_t narrow = 0;
    uint32_t middle = 0;
    uint64_t wide = 0;

    if (geometry->key_size == sizeof narrow)
        return *(uint16_t *)memcpy(&narrow, pair, sizeof narrow);
    if (geometry->key_size == sizeof middle)
        return *(uint32_t *)memcpy(&middle, pair, sizeof middle);
    return *(uint64_t *)memcpy(&wide, pair, sizeof wide);
}

static inline void nf_pair_write(const struct nf_geometry *geometry, char *pair, uint64_t key,
                                 const char *value)
{
    nf_field_copy(pair, &key, geometry->key_size);
    nf_field_copy(pair + geometry->key_size, value, geometry->value_size);
}

#endif
