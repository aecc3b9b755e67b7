/* Between a file and its shards, on one host. Data shard i is the file's i-th part, padded with
 * zeros. */
#include "base/log.h"
#include "tools/apps/erasure.h"
#include "util/output.h"

#include <string.h>
#include <unistd.h>

/* How much of a data shard's chunk lies within the file. */
static size_t size_in_file(const struct nf_manifest *manifest, uint64_t place, size_t size)
{
    return place < manifest->size ? nf_min(size, manifest->size - place) : 0;
}

/* Fills the targets' chunks. */
static void make_targets(struct nf_shards *shards, const struct nf_mixer *mixer, size_t size)
{
    uint8_t *buffers[NF_EC_SHARDS_MAX];

    for (uint32_t i = 0; i < mixer->targets.count; i++)
        buffers[i] = shards->chunks[mixer->targets.at[i]];
    nf_mixer_run(mixer, shards, size, buffers);
    for (uint32_t i = 0; i < mixer->targets.count; i++)
        XXH3_128bits_update(shards->hashes[mixer->targets.at[i]], buffers[i], size);
}

/* ---- Encoding ---- */

struct encoder {
    struct nf_shards *shards;
    struct nf_error *error;
    struct nf_file file;
    /* One for each missing shard, and then the manifest. */
    struct nf_output outputs[NF_EC_SHARDS_MAX + 1];
};

static bool encode_chunk(struct encoder *encoder, const struct nf_mixer *mixer, uint64_t offset,
                         size_t size)
{
    struct nf_shards *shards = encoder->shards;
    const struct nf_manifest *manifest = &shards->manifest;

    for (uint32_t shard = 0; shard < manifest->k; shard++) {
        uint64_t place = shard * nf_shard_size(manifest) + offset;
        size_t known = size_in_file(manifest, place, size);

        if (!nf_file_read(&encoder->file, shards->chunks[shard], known, place, encoder->error))
            return false;
        memset(shards->chunks[shard] + known, 0, size - known);
        XXH3_128bits_update(shards->hashes[shard], shards->chunks[shard], size);
    }
    make_targets(shards, mixer, size);
    for (uint32_t shard = 0; shard < nf_shard_count(manifest); shard++) {
        if (encoder->outputs[shard].stream &&
            !nf_output_write(&encoder->outputs[shard], shards->chunks[shard], size, offset,
                             encoder->error))
            return false;
    }
    return true;
}

static bool make_shards(struct encoder *encoder)
{
    struct nf_shards *shards = encoder->shards;
    struct nf_manifest *manifest = &shards->manifest;
    struct nf_meter meter = nf_tool_meter(shards->tool, "file");
    struct nf_mixer mixer = {0};
    uint64_t shard_size = nf_shard_size(manifest);

    for (uint32_t shard = 0; shard < nf_shard_count(manifest); shard++) {
        nf_shard_list_add(shard < manifest->k ? &mixer.sources : &mixer.targets, shard);
        if (shards->states[shard] == NF_SHARD_MISSING &&
            !nf_output_open(&encoder->outputs[shard], shards->files[shard].path, shard_size,
                            encoder->error))
            return false;
    }
    nf_mixer_prepare(&mixer, shards, &mixer.sources);
    for (uint64_t offset = 0, size = 0; (size = nf_shards_chunk_size(shards, offset));
         offset += size) {
        if (!encode_chunk(encoder, &mixer, offset, size))
            return false;
        nf_meter_count(&meter, offset + size, nf_shard_size(manifest));
    }
    for (uint32_t shard = 0; shard < nf_shard_count(manifest); shard++)
        manifest->checksums[shard] = nf_shard_checksum(shards, shard);
    return true;
}

static bool refuse_to_replace(struct nf_tool *tool, const char *path)
{
    return nf_tool_fail(
        tool, "%s exists and is not of this file and code; remove it, or name another folder",
        path);
}

static bool make_manifest(struct encoder *encoder)
{
    struct nf_shards *shards = encoder->shards;
    struct nf_output *output = &encoder->outputs[NF_EC_SHARDS_MAX];
    const char *path = nf_manifest_path(shards->tool, shards->folder);
    const char *text = nf_manifest_print(&shards->manifest, &shards->tool->arena);
    struct nf_manifest old;

    if (access(path, F_OK) != 0)
        return nf_output_open(output, path, 0, encoder->error) &&
               nf_output_append(output, text, strlen(text), encoder->error);
    return nf_manifest_read(&old, path, encoder->error) &&
           (memcmp(&old, &shards->manifest, sizeof old) == 0 ||
            refuse_to_replace(shards->tool, path));
}

/* All files reach the disk before any gets its name. The manifest is named last. */
static bool publish(struct encoder *encoder)
{
    struct nf_shards *shards = encoder->shards;
    struct nf_output *outputs = encoder->outputs;
    bool ok = make_manifest(encoder);

    for (uint32_t shard = 0; ok && shard < nf_shard_count(&shards->manifest); shard++)
        ok = outputs[shard].stream || nf_shard_verify(shards, shard) ||
             refuse_to_replace(shards->tool, shards->files[shard].path);
    for (uint32_t i = 0; ok && i <= NF_EC_SHARDS_MAX; i++)
        ok = !outputs[i].stream || nf_output_sync(&outputs[i], encoder->error);
    for (uint32_t i = 0; ok && i <= NF_EC_SHARDS_MAX; i++)
        ok = !outputs[i].stream || nf_output_commit(&outputs[i], NF_AS_NEW, encoder->error);
    return ok;
}

bool nf_erasure_encode(struct nf_shards *shards, const char *path)
{
    struct encoder encoder = {shards, &shards->tool->error};
    bool was_there = access(shards->folder, F_OK) == 0;
    bool ok = nf_file_open(&encoder.file, path, encoder.error) &&
              nf_make_folder(shards->folder, encoder.error);

    shards->manifest.size = encoder.file.size;
    nf_shards_open(shards);
    ok = ok && make_shards(&encoder) && publish(&encoder);
    for (uint32_t i = 0; i <= NF_EC_SHARDS_MAX; i++)
        nf_output_close(&encoder.outputs[i]);
    nf_file_close(&encoder.file);
    if (!ok && !was_there)
        rmdir(shards->folder);
    return ok;
}

/* ---- Decoding ---- */

static bool open_folder(struct nf_shards *shards)
{
    struct nf_tool *tool = shards->tool;

    if (!nf_manifest_read(&shards->manifest, nf_manifest_path(tool, shards->folder), &tool->error))
        return false;
    nf_shards_open(shards);
    return true;
}

bool nf_erasure_verify(struct nf_shards *shards)
{
    if (!open_folder(shards))
        return false;
    for (uint32_t shard = 0; shard < nf_shard_count(&shards->manifest); shard++)
        nf_shard_verify(shards, shard);
    return true;
}

static void name_if_bad(const struct nf_shards *shards, uint32_t shard)
{
    struct nf_error line;

    nf_error_set(&line, NETFOLD_OK, "%s is %s", shards->files[shard].path,
                 nf_shard_state_name(shards->states[shard]));
    if (nf_shard_is_bad(shards->states[shard]))
        nf_log("warning: %s", line.message);
}

static bool choose_shards(struct nf_shards *shards, struct nf_mixer *mixer)
{
    const struct nf_manifest *manifest = &shards->manifest;

    for (uint32_t shard = 0; shard < nf_shard_count(manifest) && mixer->sources.count < manifest->k;
         shard++) {
        if (nf_shard_is_usable(shards->states[shard]))
            nf_shard_list_add(&mixer->sources, shard);
        else if (shard < manifest->k)
            nf_shard_list_add(&mixer->targets, shard);
    }
    if (mixer->sources.count < manifest->k)
        return nf_tool_fail(shards->tool,
                            "too few shards: it takes %u, and %s has %u that may be good",
                            manifest->k, shards->folder, mixer->sources.count);
    nf_mixer_prepare(mixer, shards, &mixer->sources);
    return true;
}

static bool write_data(struct nf_shards *shards, const struct nf_mixer *mixer,
                       struct nf_output *output)
{
    const struct nf_manifest *manifest = &shards->manifest;
    struct nf_meter meter = nf_tool_meter(shards->tool, "file");

    for (uint64_t offset = 0, size = 0; (size = nf_shards_chunk_size(shards, offset));
         offset += size) {
        for (uint32_t i = 0; i < mixer->sources.count; i++)
            nf_shard_read(shards, mixer->sources.at[i], offset, size);
        make_targets(shards, mixer, size);
        for (uint32_t shard = 0; shard < manifest->k; shard++) {
            uint64_t place = shard * nf_shard_size(manifest) + offset;

            if (!nf_output_write(output, shards->chunks[shard], size_in_file(manifest, place, size),
                                 place, &shards->tool->error))
                return false;
        }
        nf_meter_count(&meter, offset + size, nf_shard_size(manifest));
    }
    return true;
}

/* The shards are checked as they are read. So a corrupt one costs another pass, and good ones none.
 */
static bool restore(struct nf_shards *shards, struct nf_output *output)
{
    struct nf_mixer mixer;

    for (bool all_good = false; !all_good;) {
        mixer = (struct nf_mixer){0};
        if (!choose_shards(shards, &mixer) || !write_data(shards, &mixer, output))
            return false;
        all_good = true;
        for (uint32_t i = 0; i < mixer.sources.count; i++) {
            all_good &= nf_shard_conclude_check(shards, mixer.sources.at[i]);
            name_if_bad(shards, mixer.sources.at[i]);
        }
    }
    for (uint32_t i = 0; i < mixer.targets.count; i++) {
        if (!nf_shard_matches(shards, mixer.targets.at[i]))
            return nf_tool_fail(shards->tool,
                                "shard %u, made from good ones, does not match the manifest",
                                mixer.targets.at[i]);
    }
    return nf_output_commit(output, NF_REPLACING, &shards->tool->error);
}

bool nf_erasure_decode(struct nf_shards *shards, const char *path)
{
    struct nf_tool *tool = shards->tool;
    struct nf_output output;
    bool is_part = nf_same_file(path, nf_manifest_path(tool, shards->folder));

    if (!open_folder(shards))
        return false;
    for (uint32_t shard = 0; shard < nf_shard_count(&shards->manifest); shard++) {
        name_if_bad(shards, shard);
        is_part |= nf_same_file(path, shards->files[shard].path);
    }
    if (is_part)
        return nf_tool_fail(tool, "%s is a part of what is to be decoded", path);
    bool ok = nf_output_open(&output, path, shards->manifest.size, &tool->error) &&
              (!output.direct ||
               nf_tool_fail(tool, "%s is not a regular file, so it cannot be written out of order",
                            output.file.path)) &&
              restore(shards, &output);
    nf_output_close(&output);
    return ok;
}
