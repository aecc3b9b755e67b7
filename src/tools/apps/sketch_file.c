#include "tools/apps/sketch_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define MAGIC "\x89netfold sk\n"
#define VERSION 1

struct header {
    char magic[sizeof MAGIC - 1];
    uint32_t version;
    struct nf_sketch_shape shape;
    uint64_t total;
    uint64_t keys_size; /* The bytes of the heavy keys. Each key follows its size, in 4 bytes. */
};

_Static_assert(sizeof(struct header) == 64, "the header has no padding");

/* The parts of the file, which a checksum of them all follows. */
struct parts {
    struct {
        void *bytes;
        uint64_t size;
    } at[5];
};

static struct parts parts_of(struct header *header, const struct nf_sketch *sketch, char *keys)
{
    return (struct parts){{
        {header, sizeof *header},
        {sketch->counters, nf_sketch_counters(&header->shape) * sizeof *sketch->counters},
        {sketch->bits, header->shape.words * sizeof *sketch->bits},
        {sketch->registers, nf_sketch_registers(&header->shape)},
        {keys, header->keys_size},
    }};
}

static uint64_t checksum_of(const struct parts *parts)
{
    XXH3_state_t *state = nf_need(XXH3_createState());

    XXH3_64bits_reset(state);
    for (size_t i = 0; i < NF_LENGTH(parts->at); i++)
        XXH3_64bits_update(state, parts->at[i].bytes, parts->at[i].size);
    uint64_t checksum = XXH3_64bits_digest(state);
    XXH3_freeState(state);
    return checksum;
}

bool nf_sketch_save(const struct nf_sketch *sketch, struct nf_output *output,
                    struct nf_error *error)
{
    const struct nf_keyset *heavy = &sketch->heavy;
    struct header header = {MAGIC, VERSION, sketch->shape, sketch->total,
                            heavy->key_bytes + heavy->pairs.count * sizeof(uint32_t)};
    char *keys = nf_need(malloc(header.keys_size + 1));
    char *at = keys;
    bool ok = true;

    for (uint32_t i = 0; i < heavy->pairs.count; i++) {
        at = mempcpy(at, &(uint32_t){(uint32_t)heavy->pairs.at[i].size}, sizeof(uint32_t));
        at = mempcpy(at, heavy->pairs.at[i].key, heavy->pairs.at[i].size);
    }
    struct parts parts = parts_of(&header, sketch, keys);
    uint64_t checksum = checksum_of(&parts);
    for (size_t i = 0; ok && i < NF_LENGTH(parts.at); i++)
        ok = nf_output_append(output, parts.at[i].bytes, parts.at[i].size, error);
    free(keys);
    return ok && nf_output_append(output, &checksum, sizeof checksum, error);
}

/* ---- Loading ---- */

static bool is_sound(const struct nf_sketch_shape *shape)
{
    return (shape->width & (shape->width - 1)) == 0 && !shape->width == !shape->depth &&
           shape->depth <= NF_HASHES_MAX && shape->heavy <= NF_MILLION &&
           (shape->precision == 0 || shape->precision >= NF_PRECISION_MIN) &&
           shape->precision <= NF_PRECISION_MAX && !shape->words == !shape->hashes &&
           shape->hashes <= NF_HASHES_MAX;
}

static bool refuse(const struct nf_file *file, struct nf_error *error)
{
    return nf_fail(error, NETFOLD_ERR_INVALID, "%s is a damaged sketch", file->path);
}

static bool read_header(struct header *header, const struct nf_file *file, struct nf_error *error)
{
    uint64_t size = sizeof(uint64_t);

    if (!nf_file_read(file, header, nf_min(sizeof *header, file->size), 0, error))
        return false;
    if (memcmp(header->magic, MAGIC, sizeof header->magic) != 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s is not a sketch", file->path);
    if (header->version > VERSION)
        return nf_fail(error, NETFOLD_ERR_VERSION, "%s has version %u, and this netfold reads %d",
                       file->path, header->version, VERSION);
    if (!is_sound(&header->shape) || header->keys_size > INT64_MAX)
        return refuse(file, error);

    struct parts parts = parts_of(header, &(struct nf_sketch){0}, NULL);
    for (size_t i = 0; i < NF_LENGTH(parts.at); i++)
        size += parts.at[i].size;
    return size == file->size ||
           nf_fail(error, NETFOLD_ERR_INVALID,
                   "%s has %" PRIu64 " bytes, but its header makes it %" PRIu64, file->path,
                   file->size, size);
}

static bool take_keys(struct nf_sketch *sketch, const char *keys, uint64_t left)
{
    for (uint32_t size = 0; left >= sizeof size;
         left -= sizeof size + size, keys += sizeof size + size) {
        memcpy(&size, keys, sizeof size);
        if (size > left - sizeof size || sketch->shape.depth == 0)
            return false;
        nf_keyset_find(&sketch->heavy, keys + sizeof size, size)->value.integer =
            (int64_t)nf_sketch_count(sketch, keys + sizeof size, size);
    }
    return left == 0;
}

static bool read_sketch(struct nf_sketch *sketch, const struct nf_file *file,
                        struct nf_error *error)
{
    struct header header = {0};
    uint64_t offset = sizeof header;
    uint64_t checksum = 0;

    if (!read_header(&header, file, error))
        return false;
    nf_sketch_init(sketch, header.shape);
    sketch->total = header.total;

    char *keys = NF_NEW(&sketch->arena, char, header.keys_size);
    struct parts parts = parts_of(&header, sketch, keys);
    for (size_t i = 1; i < NF_LENGTH(parts.at); offset += parts.at[i++].size) {
        if (!nf_file_read(file, parts.at[i].bytes, parts.at[i].size, offset, error))
            return false;
    }
    return nf_file_read(file, &checksum, sizeof checksum, offset, error) &&
           ((checksum == checksum_of(&parts) && take_keys(sketch, keys, header.keys_size)) ||
            refuse(file, error));
}

bool nf_sketch_load(struct nf_sketch *sketch, const char *path, struct nf_error *error)
{
    struct nf_file file;
    bool ok = nf_file_open(&file, path, error) && read_sketch(sketch, &file, error);

    nf_file_close(&file);
    return ok;
}
