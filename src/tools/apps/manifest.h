/* The stored format of an erasure-coded file: a folder with shard.0, shard.1 and so on, and
 * manifest.json, which is written last.
 *
 * The code is ISA-L's Cauchy Reed-Solomon. Each shard has ceil(size / k) bytes and no header. The
 * first k are the file's consecutive parts, padded with zeros. Parity shard i is the sum, over the
 * data shards j, of shard j divided by (i XOR j), in GF(256) modulo 0x11d.
 *
 * The manifest is an object with these keys:
 *
 *   version  1.
 *   code     "cauchy".
 *   k, m     The numbers of data shards and parity shards.
 *   size     The file's size in bytes.
 *   xxh128   Each shard's checksum, as xxh128sum prints it.
 *   seal     The same checksum of k and m in 4 bytes each and the size in 8, all little-endian,
 *            followed by the bytes of the shards' checksums. */
#ifndef NF_TOOLS_APPS_MANIFEST_H
#define NF_TOOLS_APPS_MANIFEST_H

#include "tools/apps/tool.h"

#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h> /* the same hashes, with the processor's widest vectors */
#endif

#define NF_EC_SHARDS_MAX 255

/* It has no padding, so that manifests can be compared and sent as bytes. */
struct nf_manifest {
    uint32_t k; /* The number of data shards, which come first. */
    uint32_t m; /* The number of parity shards. */
    uint64_t size;
    XXH128_canonical_t checksums[NF_EC_SHARDS_MAX];
};

static inline uint32_t nf_shard_count(const struct nf_manifest *manifest)
{
    return manifest->k + manifest->m;
}

static inline uint64_t nf_shard_size(const struct nf_manifest *manifest)
{
    return nf_divide_up(manifest->size, nf_max(manifest->k, 1));
}

const char *nf_manifest_path(struct nf_tool *tool, const char *folder);
const char *nf_shard_path(struct nf_tool *tool, const char *folder, uint32_t shard);

bool nf_manifest_read(struct nf_manifest *manifest, const char *path, struct nf_error *error);

/* Returns the text of the manifest's file. */
const char *nf_manifest_print(const struct nf_manifest *manifest, struct nf_arena *arena);

#endif
