/* The shards in one folder, and what is known of each. */
#ifndef NF_TOOLS_APPS_SHARDS_H
#define NF_TOOLS_APPS_SHARDS_H

#include "base/file.h"
#include "tools/apps/manifest.h"

#define NF_SHARD_CHUNK (128 * NF_KIB) /* The bytes of each shard that are handled at a time. */

enum nf_shard_state {
    NF_SHARD_MISSING,
    NF_SHARD_UNCHECKED, /* It has the right size, but its checksum is not verified yet. */
    NF_SHARD_GOOD,
    NF_SHARD_SHORT,
    NF_SHARD_LONG,
    NF_SHARD_CORRUPT,
    NF_SHARD_UNREADABLE,
};

static inline bool nf_shard_is_usable(unsigned state)
{
    return state == NF_SHARD_UNCHECKED || state == NF_SHARD_GOOD;
}

static inline bool nf_shard_is_bad(unsigned state)
{
    return state >= NF_SHARD_SHORT;
}

/* Returns a text such as "too short". */
const char *nf_shard_state_name(unsigned state);

struct nf_shards {
    struct nf_tool *tool;
    const char *folder;
    struct nf_manifest manifest;
    uint8_t states[NF_EC_SHARDS_MAX];
    struct nf_file files[NF_EC_SHARDS_MAX];
    /* The running checksum of what has been read or made of each shard. */
    XXH3_state_t *hashes[NF_EC_SHARDS_MAX];
    uint8_t *chunks[NF_EC_SHARDS_MAX];
};

/* Opens the manifest's shards, and looks at their sizes. */
void nf_shards_open(struct nf_shards *shards);
void nf_shards_close(struct nf_shards *shards);

/* Returns the size of the chunk at that offset, or 0 at the end. */
size_t nf_shards_chunk_size(const struct nf_shards *shards, uint64_t offset);

/* A shard's checksum is taken as it streams by, from its start. */
XXH128_canonical_t nf_shard_checksum(const struct nf_shards *shards, uint32_t shard);
bool nf_shard_matches(const struct nf_shards *shards, uint32_t shard);

/* Reads into the shard's chunk. A failure is recorded in the shard's state. */
void nf_shard_read(struct nf_shards *shards, uint32_t shard, uint64_t offset, size_t size);

/* Call this after a shard's last chunk is read. It sets the shard's state, and returns whether that
 * is good. */
bool nf_shard_conclude_check(struct nf_shards *shards, uint32_t shard);

/* If the shard is still unchecked, reads all of it and sets its state. Returns whether it is
 * good. */
bool nf_shard_verify(struct nf_shards *shards, uint32_t shard);

/* ---- The code ---- */

struct nf_shard_list {
    uint32_t count;
    uint8_t at[NF_EC_SHARDS_MAX];
};

static inline void nf_shard_list_add(struct nf_shard_list *list, uint32_t shard)
{
    list->at[list->count++] = (uint8_t)shard;
}

/* Any shard is a linear combination of any k others. A mixer computes the part of that sum that
 * comes from the `sources`, for each of the `targets`. */
struct nf_mixer {
    struct nf_shard_list sources;
    struct nf_shard_list targets;
    uint8_t *tables;
};

/* `basis` lists k shards, which include the sources. This restarts the checksums of the sources and
 * the targets. */
void nf_mixer_prepare(struct nf_mixer *mixer, struct nf_shards *shards,
                      const struct nf_shard_list *basis);

/* Combines the sources' chunks into one buffer for each target. */
void nf_mixer_run(const struct nf_mixer *mixer, const struct nf_shards *shards, size_t size,
                  uint8_t **buffers);

#endif
