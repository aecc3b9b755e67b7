/* Tensors keep their types and places, so a safetensors header and an index of shards are copied as
 * they are, with any metadata in them. */
#include "tools/apps/checkpoint_writer.h"

#include "tools/apps/model_folder.h"

#include <unistd.h>

static struct nf_output *add_output(struct nf_checkpoint_writer *writer, const char *path,
                                    uint64_t size)
{
    struct nf_output *output = NF_NEW(&writer->arena, struct nf_output, 1);

    NF_PUSH(&writer->arena, writer->outputs, output);
    return nf_output_open(output, path, size, writer->error) ? output : NULL;
}

/* Copies the file's first `size` bytes. */
static bool copy_start(const struct nf_file *file, uint64_t size, struct nf_output *output,
                       struct nf_error *error)
{
    char block[64 * NF_KIB];
    bool ok = true;

    for (uint64_t done = 0; ok && done < size; done += sizeof block) {
        size_t part = nf_min(sizeof block, size - done);

        ok = nf_file_read(file, block, part, done, error) &&
             nf_output_append(output, block, part, error);
    }
    return ok;
}

/* ---- A folder ---- */

/* A link is not followed, since in Hugging Face's cache it leads to a file that others share. */
static struct nf_output *add_namesake(struct nf_checkpoint_writer *writer, const char *folder,
                                      const struct nf_file *file)
{
    const char *path = nf_arena_print(&writer->arena, "%s/%s", folder, nf_file_name(file->path));
    char first = 0;

    if (readlink(path, &first, 1) < 0)
        return add_output(writer, path, file->size);
    nf_error_set(writer->error, NETFOLD_ERR_INVALID,
                 "%s is a link to a file that may be shared, so name another folder", path);
    return NULL;
}

static bool copy_file(struct nf_checkpoint_writer *writer, const char *path, const char *folder)
{
    struct nf_file file = {0};
    struct nf_output *output =
        nf_model_folder_open_file(writer->pattern, &file, path, writer->error)
            ? add_namesake(writer, folder, &file)
            : NULL;
    bool ok = output && copy_start(&file, file.size, output, writer->error);

    nf_file_close(&file);
    return ok;
}

static bool open_folder(struct nf_checkpoint_writer *writer, const char *folder)
{
    const struct nf_checkpoint *pattern = writer->pattern;

    if (nf_file_format_named(folder).kind != NF_FILE_RAW || (folder[0] == '-' && !folder[1]))
        return nf_fail(writer->error, NETFOLD_ERR_INVALID,
                       "%s is in shards, so the output is a folder, and not a file such as %s",
                       pattern->path, folder);
    writer->new_folder = access(folder, F_OK) == 0 ? NULL : folder;
    bool ok = nf_model_folder_check_free(folder, pattern, writer->error) &&
              nf_make_folder(folder, writer->error);
    for (uint32_t i = 0; ok && i < pattern->files.count; i++)
        ok = add_namesake(writer, folder, pattern->files.at[i]);
    for (uint32_t i = 0; ok && i < pattern->companions.count; i++)
        ok = copy_file(writer, pattern->companions.at[i], folder);
    return ok && (!pattern->index || copy_file(writer, pattern->index, folder));
}

/* ---- Any checkpoint ---- */

struct nf_file_format nf_checkpoint_output_format(const struct nf_checkpoint *pattern,
                                                  const char *path)
{
    return pattern->format.kind == NF_FILE_RAW && nf_is_named_npy(path) ? nf_file_format_named(path)
                                                                        : pattern->format;
}

bool nf_checkpoint_writer_open(struct nf_checkpoint_writer *writer,
                               const struct nf_checkpoint *pattern, const char *path, uint64_t size,
                               struct nf_error *error)
{
    *writer = (struct nf_checkpoint_writer){pattern,
                                            nf_checkpoint_output_format(pattern, path).kind, error};
    if (pattern->index || (pattern->folder && !nf_has_suffix(path, ".safetensors")))
        return open_folder(writer, path);
    struct nf_output *output = add_output(writer, path, size);
    if (!output || writer->kind != NF_FILE_NPZ)
        return output;
    writer->npz = nf_npz_writer_create(output, error);
    return writer->npz;
}

static bool begin_shard(struct nf_checkpoint_writer *writer, const struct nf_stored_tensor *tensor)
{
    if (writer->begun > 0 && tensor->file == writer->pattern->files.at[writer->begun - 1])
        return true;
    return copy_start(tensor->file, tensor->offset, writer->outputs.at[writer->begun++],
                      writer->error);
}

/* An opaque array brings its own header. */
static bool begin_npy(struct nf_checkpoint_writer *writer, const struct nf_stored_tensor *tensor,
                      const struct nf_dtype *dtype)
{
    struct nf_array array = nf_stored_tensor_array(tensor);
    struct nf_arena brief = {0};

    if (!dtype->kind)
        return nf_fail(writer->error, NETFOLD_ERR_INVALID,
                       "%s cannot be a .npy file: NumPy has no %s",
                       writer->outputs.at[0]->file.path, dtype->name);
    array.dtype = dtype;
    const char *header = nf_array_header(&array, &brief);
    size_t size = tensor->opaque ? 0 : array.offset;
    bool ok = (!writer->npz ||
               nf_npz_writer_begin(writer->npz, tensor->name, size + array.count * dtype->size)) &&
              (size == 0 || nf_checkpoint_writer_append(writer, header, size));
    nf_arena_free(&brief);
    return ok;
}

bool nf_checkpoint_writer_begin(struct nf_checkpoint_writer *writer,
                                const struct nf_stored_tensor *tensor, const struct nf_dtype *dtype)
{
    if (writer->kind == NF_FILE_SAFETENSORS)
        return begin_shard(writer, tensor);
    writer->begun = 1;
    return writer->kind == NF_FILE_RAW || begin_npy(writer, tensor, dtype);
}

bool nf_checkpoint_writer_append(struct nf_checkpoint_writer *writer, const void *bytes,
                                 size_t size)
{
    if (writer->npz)
        return nf_npz_writer_append(writer->npz, bytes, size);
    return nf_output_append(writer->outputs.at[writer->begun - 1], bytes, size, writer->error);
}

bool nf_checkpoint_writer_commit(struct nf_checkpoint_writer *writer)
{
    bool ok = !writer->npz || nf_npz_writer_finish(writer->npz);

    for (uint32_t i = 0; ok && i < writer->outputs.count; i++)
        ok = nf_output_sync(writer->outputs.at[i], writer->error);
    for (uint32_t i = 0; ok && i < writer->outputs.count; i++)
        ok = nf_output_commit(writer->outputs.at[i], NF_REPLACING, writer->error);
    if (ok)
        writer->new_folder = NULL;
    return ok;
}

void nf_checkpoint_writer_close(struct nf_checkpoint_writer *writer)
{
    nf_npz_writer_destroy(writer->npz);
    for (uint32_t i = 0; i < writer->outputs.count; i++)
        nf_output_close(writer->outputs.at[i]);
    if (writer->new_folder)
        rmdir(writer->new_folder);
    nf_arena_free(&writer->arena);
    *writer = (struct nf_checkpoint_writer){0};
}
