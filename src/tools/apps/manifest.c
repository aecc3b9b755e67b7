#include "tools/apps/manifest.h"

#include "base/text.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VERSION 1
#define CODE "cauchy"
#define FILE_SIZE_MAX NF_MIB
#define SIZE_MAX_CODED (UINT64_C(1) << 56)
#define DIGITS (2 * sizeof(XXH128_canonical_t))

const char *nf_manifest_path(struct nf_tool *tool, const char *folder)
{
    return nf_arena_print(&tool->arena, "%s/manifest.json", folder);
}

const char *nf_shard_path(struct nf_tool *tool, const char *folder, uint32_t shard)
{
    return nf_arena_print(&tool->arena, "%s/shard.%u", folder, shard);
}

struct digits {
    char text[DIGITS + 1];
};

static struct digits spell(XXH128_hash_t hash)
{
    struct digits digits;

    snprintf(digits.text, sizeof digits.text, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    return digits;
}

/* The manifest has a checksum of its own, because no shard's checksum would show that the size has
 * changed. */
static struct digits checksum_of(const struct nf_manifest *manifest)
{
    return spell(
        XXH3_128bits(manifest, offsetof(struct nf_manifest, checksums) +
                                   nf_shard_count(manifest) * sizeof *manifest->checksums));
}

static bool parse_checksum(const char *text, XXH128_canonical_t *checksum)
{
    if (!text || strlen(text) != DIGITS || strspn(text, "0123456789abcdefABCDEF") != DIGITS)
        return false;
    for (size_t i = 0; i < sizeof checksum->digest; i++)
        checksum->digest[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], 0}, NULL, 16);
    return true;
}

static bool parse(struct nf_manifest *manifest, json_t *root, const char *path,
                  struct nf_error *error)
{
    json_int_t version = json_integer_value(json_object_get(root, "version"));
    json_int_t k = 0;
    json_int_t m = 0;
    json_int_t size = 0;
    const char *code = NULL;
    const char *seal = NULL;
    json_t *list = NULL;
    json_error_t fault;

    if (version > VERSION)
        return nf_fail(error, NETFOLD_ERR_VERSION, "%s has version %lld, and this netfold reads %d",
                       path, version, VERSION);
    if (json_unpack_ex(root, &fault, 0, "{sI ss sI sI sI so ss}", "version", &version, "code",
                       &code, "k", &k, "m", &m, "size", &size, "xxh128", &list, "seal", &seal) != 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s: %s", path, fault.text);

    *manifest = (struct nf_manifest){(uint32_t)k, (uint32_t)m, (uint64_t)size};
    bool sound = strcasecmp(code, CODE) == 0 && k > 0 && m > 0 && k <= NF_EC_SHARDS_MAX - m &&
                 manifest->size <= SIZE_MAX_CODED && json_array_size(list) == (size_t)(k + m);
    for (uint32_t i = 0; sound && i < nf_shard_count(manifest); i++)
        sound = parse_checksum(json_string_value(json_array_get(list, i)), &manifest->checksums[i]);
    return (sound && strcasecmp(seal, checksum_of(manifest).text) == 0) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "%s is damaged: its fields do not match its seal",
                   path);
}

bool nf_manifest_read(struct nf_manifest *manifest, const char *path, struct nf_error *error)
{
    char *text = nf_text_load(path, FILE_SIZE_MAX, error);
    json_error_t fault;

    if (!text)
        return false;
    json_t *root = json_loads(text, JSON_REJECT_DUPLICATES, &fault);
    bool ok = root ? parse(manifest, root, path, error)
                   : nf_fail_at(error, path, fault.line, "this is not a manifest in JSON: %s",
                                fault.text);
    json_decref(root);
    free(text);
    return ok;
}

const char *nf_manifest_print(const struct nf_manifest *manifest, struct nf_arena *arena)
{
    const char *list = "";

    for (uint32_t i = 0; i < nf_shard_count(manifest); i++)
        list = nf_arena_print(arena, "%s%s\n    \"%s\"", list, i > 0 ? "," : "",
                              spell(XXH128_hashFromCanonical(&manifest->checksums[i])).text);
    return nf_arena_print(
        arena,
        "{\n  \"version\": %d,\n  \"code\": \"" CODE "\",\n  \"k\": %u,\n  \"m\": %u,\n"
        "  \"size\": %" PRIu64 ",\n  \"xxh128\": [%s\n  ],\n  \"seal\": \"%s\"\n}\n",
        VERSION, manifest->k, manifest->m, manifest->size, list, checksum_of(manifest).text);
}
