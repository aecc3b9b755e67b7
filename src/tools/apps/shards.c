#include "tools/apps/shards.h"

#include "base/log.h"

#include <errno.h>
#include <isa-l/erasure_code.h>

#include <string.h>

#define TABLE_SIZE 32 /* The bytes of ISA-L's table for each coefficient. */

const char *nf_shard_state_name(unsigned state)
{
    static const char *const names[] = {
        "missing", "unchecked", "good", "too short", "too long", "corrupt", "unreadable",
    };

    return state < NF_LENGTH(names) ? names[state] : "unknown";
}

static enum nf_shard_state look_at(struct nf_shards *shards, uint32_t shard)
{
    struct nf_file *file = &shards->files[shard];
    uint64_t size = nf_shard_size(&shards->manifest);
    struct nf_error error;

    if (!nf_file_open(file, nf_shard_path(shards->tool, shards->folder, shard), &error))
        return errno == ENOENT ? NF_SHARD_MISSING : NF_SHARD_UNREADABLE;
    if (file->size == size)
        return NF_SHARD_UNCHECKED;
    return file->size < size ? NF_SHARD_SHORT : NF_SHARD_LONG;
}

void nf_shards_open(struct nf_shards *shards)
{
    for (uint32_t shard = 0; shard < nf_shard_count(&shards->manifest); shard++) {
        shards->states[shard] = (uint8_t)look_at(shards, shard);
        shards->chunks[shard] = NF_NEW(&shards->tool->arena, uint8_t, NF_SHARD_CHUNK);
        shards->hashes[shard] = nf_need(XXH3_createState());
    }
}

void nf_shards_close(struct nf_shards *shards)
{
    for (uint32_t shard = 0; shard < NF_EC_SHARDS_MAX; shard++) {
        nf_file_close(&shards->files[shard]);
        XXH3_freeState(shards->hashes[shard]);
    }
}

size_t nf_shards_chunk_size(const struct nf_shards *shards, uint64_t offset)
{
    return nf_min(NF_SHARD_CHUNK, nf_shard_size(&shards->manifest) - offset);
}

static void restart_checksum(struct nf_shards *shards, uint32_t shard)
{
    XXH3_128bits_reset(shards->hashes[shard]);
}

XXH128_canonical_t nf_shard_checksum(const struct nf_shards *shards, uint32_t shard)
{
    XXH128_canonical_t checksum;

    XXH128_canonicalFromHash(&checksum, XXH3_128bits_digest(shards->hashes[shard]));
    return checksum;
}

bool nf_shard_matches(const struct nf_shards *shards, uint32_t shard)
{
    return XXH128_isEqual(XXH3_128bits_digest(shards->hashes[shard]),
                          XXH128_hashFromCanonical(&shards->manifest.checksums[shard]));
}

void nf_shard_read(struct nf_shards *shards, uint32_t shard, uint64_t offset, size_t size)
{
    struct nf_error error;

    if (!nf_shard_is_usable(shards->states[shard]))
        return;
    if (!nf_file_read(&shards->files[shard], shards->chunks[shard], size, offset, &error)) {
        nf_log("warning: %s", error.message);
        shards->states[shard] = NF_SHARD_UNREADABLE;
    }
    XXH3_128bits_update(shards->hashes[shard], shards->chunks[shard], size);
}

bool nf_shard_conclude_check(struct nf_shards *shards, uint32_t shard)
{
    if (nf_shard_is_usable(shards->states[shard]))
        shards->states[shard] = nf_shard_matches(shards, shard) ? NF_SHARD_GOOD : NF_SHARD_CORRUPT;
    return shards->states[shard] == NF_SHARD_GOOD;
}

bool nf_shard_verify(struct nf_shards *shards, uint32_t shard)
{
    if (shards->states[shard] != NF_SHARD_UNCHECKED)
        return shards->states[shard] == NF_SHARD_GOOD;
    struct nf_meter meter = nf_tool_meter(
        shards->tool, nf_arena_print(&shards->tool->arena, "check of shard %u", shard));
    restart_checksum(shards, shard);
    for (uint64_t offset = 0, size = 0; (size = nf_shards_chunk_size(shards, offset));
         offset += size) {
        nf_shard_read(shards, shard, offset, size);
        nf_meter_count(&meter, offset + size, nf_shard_size(&shards->manifest));
    }
    return nf_shard_conclude_check(shards, shard);
}

/* ---- The code ---- */

/* The generator's rows make the shards from the data, and the inverse of the basis's rows makes the
 * data from the basis. Any k rows of a Cauchy generator are invertible. */
void nf_mixer_prepare(struct nf_mixer *mixer, struct nf_shards *shards,
                      const struct nf_shard_list *basis)
{
    struct nf_arena *arena = &shards->tool->arena;
    size_t k = shards->manifest.k;
    size_t count = (size_t)mixer->targets.count * mixer->sources.count;
    uint8_t *generator = NF_NEW(arena, uint8_t, NF_EC_SHARDS_MAX * k);
    uint8_t *rows = NF_NEW(arena, uint8_t, k * k);
    uint8_t *inverse = NF_NEW(arena, uint8_t, k * k);
    uint8_t *factors = NF_NEW(arena, uint8_t, count);
    size_t places[NF_EC_SHARDS_MAX] = {0}; /* Each shard's position in the basis. */

    gf_gen_cauchy1_matrix(generator, (int)nf_shard_count(&shards->manifest), (int)k);
    for (size_t i = 0; i < k; i++) {
        memcpy(rows + i * k, generator + basis->at[i] * k, k);
        places[basis->at[i]] = i;
    }
    gf_invert_matrix(rows, inverse, (int)k);
    for (size_t i = 0; i < count; i++) {
        const uint8_t *row = generator + mixer->targets.at[i / mixer->sources.count] * k;
        size_t column = places[mixer->sources.at[i % mixer->sources.count]];

        for (size_t j = 0; j < k; j++)
            factors[i] ^= gf_mul(row[j], inverse[j * k + column]);
    }
    mixer->tables = nf_arena_take(arena, count, TABLE_SIZE);
    ec_init_tables((int)mixer->sources.count, (int)mixer->targets.count, factors, mixer->tables);
    for (uint32_t i = 0; i < mixer->sources.count; i++)
        restart_checksum(shards, mixer->sources.at[i]);
    for (uint32_t i = 0; i < mixer->targets.count; i++)
        restart_checksum(shards, mixer->targets.at[i]);
}

void nf_mixer_run(const struct nf_mixer *mixer, const struct nf_shards *shards, size_t size,
                  uint8_t **buffers)
{
    uint8_t *sources[NF_EC_SHARDS_MAX];

    for (uint32_t i = 0; i < mixer->sources.count; i++)
        sources[i] = shards->chunks[mixer->sources.at[i]];
    if (mixer->targets.count > 0 && size > 0)
        ec_encode_data((int)size, (int)mixer->sources.count, (int)mixer->targets.count,
                       mixer->tables, sources, buffers);
}
