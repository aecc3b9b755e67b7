#include "reduce/keyed.h"

#include "base/pairs.h"

#include <stdlib.h>

#define MORE 0x80 /* Set in every byte of a number but its last. */

uint64_t nf_pairs_coalesce(netfold_pair *pairs, uint64_t count, nf_combine_fn combine)
{
    uint64_t last = 0;

    if (count == 0)
        return 0;
    qsort(pairs, count, sizeof *pairs, nf_compare_keys);
    for (uint64_t i = 1; i < count; i++) {
        if (nf_compare_keys(&pairs[last], &pairs[i]) == 0)
            combine(&pairs[last].value, &pairs[i].value, 1);
        else
            pairs[++last] = pairs[i];
    }
    return last + 1;
}

/* ---- Packing ---- */

struct writer {
    uint8_t *bytes; /* If this is NULL, the bytes are only counted. */
    uint64_t size;
};

static void put_bytes(struct writer *writer, const void *bytes, size_t first, size_t end)
{
    if (writer->bytes && end > first)
        memcpy(writer->bytes + writer->size, (const char *)bytes + first, end - first);
    writer->size += end - first;
}

static void put_number(struct writer *writer, uint64_t number)
{
    for (; number >= MORE; number >>= 7)
        put_bytes(writer, &(uint8_t){(uint8_t)(number | MORE)}, 0, 1);
    put_bytes(writer, &(uint8_t){(uint8_t)number}, 0, 1);
}

static size_t shared_size(const netfold_pair *a, const netfold_pair *b)
{
    size_t size = 0;

    while (size < nf_min(a->size, b->size) &&
           ((const char *)a->key)[size] == ((const char *)b->key)[size])
        size++;
    return size;
}

uint64_t nf_pairs_pack(const netfold_pair *pairs, uint64_t count, enum nf_packing packing,
                       uint8_t *bytes)
{
    struct writer writer = {bytes};

    for (const netfold_pair *pair = pairs; pair < pairs + count; pair++) {
        size_t shared = pair > pairs ? shared_size(pair - 1, pair) : 0;
        uint64_t bits = (uint64_t)pair->value.integer;

        put_number(&writer, shared);
        put_number(&writer, pair->size - shared);
        put_bytes(&writer, pair->key, shared, pair->size);
        if (packing == NF_WITH_INTEGERS)
            put_number(&writer, bits << 1 ^ -(bits >> 63));
        else if (packing == NF_WITH_REALS)
            put_bytes(&writer, &bits, 0, sizeof bits);
    }
    return writer.size;
}

/* ---- Unpacking ---- */

struct reader {
    const uint8_t *at;
    uint64_t left;
    bool overran;
};

struct record {
    uint64_t shared;
    uint64_t own;
    const uint8_t *bytes;
    uint64_t value;
};

static const uint8_t *get_bytes(struct reader *reader, uint64_t size)
{
    const uint8_t *bytes = reader->at;

    reader->overran |= size > reader->left;
    if (reader->overran)
        return NULL;
    reader->at += size;
    reader->left -= size;
    return bytes;
}

static uint64_t get_number(struct reader *reader)
{
    uint64_t number = 0;

    for (unsigned shift = 0; shift < 64; shift += 7) {
        const uint8_t *byte = get_bytes(reader, 1);

        number |= byte ? (uint64_t)(*byte & ~MORE) << shift : 0;
        if (!byte || *byte < MORE)
            break;
    }
    return number;
}

static struct record get_record(struct reader *reader, enum nf_packing packing)
{
    struct record record = {get_number(reader)};

    record.own = get_number(reader);
    record.bytes = get_bytes(reader, record.own);
    if (packing == NF_WITH_INTEGERS) {
        uint64_t folded = get_number(reader);

        record.value = folded >> 1 ^ -(folded & 1);
    } else if (packing == NF_WITH_REALS) {
        const uint8_t *bytes = get_bytes(reader, sizeof record.value);

        if (bytes)
            memcpy(&record.value, bytes, sizeof record.value);
    }
    return record;
}

bool nf_pairs_measure(struct nf_packed *list)
{
    struct reader reader = {list->bytes, list->size};

    list->count = list->keys_size = 0;
    for (uint64_t size = 0; reader.left > 0; list->count++) {
        struct record record = get_record(&reader, list->packing);

        if (reader.overran || record.shared > size || record.shared + record.own > NF_KEY_SIZE_MAX)
            return false;
        size = record.shared + record.own;
        list->keys_size += size;
    }
    return true;
}

void nf_pairs_unpack(const struct nf_packed *list, netfold_pair *pairs, char *keys)
{
    struct reader reader = {list->bytes, list->size};
    const char *previous = keys;

    for (uint64_t i = 0; i < list->count; i++) {
        struct record record = get_record(&reader, list->packing);

        if (!record.bytes)
            return;
        memmove(keys, previous, record.shared);
        memcpy(keys + record.shared, record.bytes, record.own);
        pairs[i] = (netfold_pair){keys, record.shared + record.own, {(int64_t)record.value}};
        previous = keys;
        keys += pairs[i].size;
    }
}
