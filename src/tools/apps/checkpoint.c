#include "tools/apps/checkpoint.h"

#include "tools/apps/model_folder.h"
#include "tools/apps/npz.h"
#include "tools/apps/safetensors.h"
#include "tools/apps/transpose.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* ---- The list of tensors ---- */

struct nf_file *nf_checkpoint_add_file(struct nf_checkpoint *checkpoint)
{
    struct nf_file *file = NF_NEW(&checkpoint->arena, struct nf_file, 1);

    NF_PUSH(&checkpoint->arena, checkpoint->files, file);
    return file;
}

static const char *describe(const struct nf_array *array, struct nf_arena *arena)
{
    struct nf_arena brief = {0};
    const char *shape = nf_array_shape(array, &brief);
    const char *text = *array->unknown_type
                           ? nf_arena_print(arena, "%s%s%s in %" PRIu64 " bytes",
                                            array->unknown_type, array->axes ? " of shape " : "",
                                            array->axes ? shape : "", array->count)
                           : nf_arena_print(arena, "%s of shape %s", array->dtype->name, shape);

    nf_arena_free(&brief);
    return text;
}

bool nf_checkpoint_add(struct nf_checkpoint *checkpoint, const char *name,
                       const struct nf_array *array, const struct nf_file *file,
                       struct nf_error *error)
{
    struct nf_arena *arena = &checkpoint->arena;
    bool opaque = *array->unknown_type;

    if (checkpoint->tensors.count == NF_TENSORS_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s has more than %d tensors", checkpoint->path,
                       NF_TENSORS_MAX);
    struct nf_stored_tensor tensor = {
        .name = nf_arena_print(arena, "%s", name),
        .description = describe(array, arena),
        .dtype = opaque ? nf_dtype_of(NETFOLD_UINT8) : array->dtype,
        .opaque = opaque,
        .swapped = array->swapped,
        .fortran = array->fortran,
        .axes = array->axes,
        .shape = nf_arena_copy(arena, array->shape, array->axes, sizeof *array->shape),
        .count = array->count,
        .file = file,
        .offset = array->offset,
    };
    NF_PUSH(arena, checkpoint->tensors, tensor);
    return true;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(const struct nf_stored_tensor *const *)a)->name,
                  (*(const struct nf_stored_tensor *const *)b)->name);
}

bool nf_checkpoint_sort_names(struct nf_checkpoint *checkpoint, struct nf_error *error)
{
    uint32_t count = checkpoint->tensors.count;
    struct nf_stored_tensor **sorted = NF_NEW(&checkpoint->arena, struct nf_stored_tensor *, count);

    for (uint32_t i = 0; i < count; i++)
        sorted[i] = &checkpoint->tensors.at[i];
    qsort(sorted, count, sizeof(void *), compare_names);
    checkpoint->by_name = sorted;
    for (uint32_t i = 1; i < count; i++) {
        if (compare_names(&sorted[i - 1], &sorted[i]) == 0)
            return nf_fail(error, NETFOLD_ERR_INVALID, "%s is there twice",
                           nf_checkpoint_label(checkpoint, sorted[i]->name));
    }
    return count > 0 || nf_fail(error, NETFOLD_ERR_INVALID, "%s has no tensors", checkpoint->path);
}

struct nf_stored_tensor *nf_checkpoint_find(const struct nf_checkpoint *checkpoint,
                                            const char *name)
{
    const struct nf_stored_tensor *key = &(struct nf_stored_tensor){name};
    struct nf_stored_tensor **found = bsearch(&key, checkpoint->by_name, checkpoint->tensors.count,
                                              sizeof(void *), compare_names);

    return found ? *found : NULL;
}

const char *nf_checkpoint_label(struct nf_checkpoint *checkpoint, const char *name)
{
    if (nf_checkpoint_is_one_array(checkpoint))
        return checkpoint->path;
    return nf_arena_print(&checkpoint->arena, "tensor '%s' of %s", name, checkpoint->path);
}

/* ---- Elements ---- */

struct nf_array nf_stored_tensor_array(const struct nf_stored_tensor *tensor)
{
    struct nf_array array = {
        tensor->dtype,        .swapped = tensor->swapped, .fortran = tensor->fortran,
        .axes = tensor->axes, .count = tensor->count,     .offset = tensor->offset};

    memcpy(array.shape, tensor->shape, tensor->axes * sizeof *tensor->shape);
    return array;
}

bool nf_stored_tensor_load(const struct nf_stored_tensor *tensor, void *elements, uint64_t first,
                           uint64_t count, struct nf_error *error)
{
    struct nf_array array = nf_stored_tensor_array(tensor);

    return nf_array_load(&array, tensor->file, elements, first, count, error);
}

bool nf_checkpoint_transpose(struct nf_checkpoint *checkpoint, struct nf_stored_tensor *tensor,
                             struct nf_error *error)
{
    struct nf_array array = nf_stored_tensor_array(tensor);
    struct nf_file *file = nf_checkpoint_add_file(checkpoint);

    *file = *tensor->file;
    file->is_open = false; /* Other tensors need the descriptor, so this copy must not close it. */
    tensor->file = file;
    tensor->offset = 0;
    tensor->fortran = tensor->swapped = false;
    return nf_array_transpose(&array, file, error);
}

/* ---- Opening ---- */

static bool read_array(struct nf_checkpoint *checkpoint, const struct nf_file *file,
                       const struct nf_dtype *raw, struct nf_error *error)
{
    struct nf_array array;

    if (!nf_array_read(&array, file, raw, error))
        return false;
    checkpoint->format = nf_file_format_named(array.is_npy ? ".npy" : "");
    return nf_checkpoint_add(checkpoint, "", &array, file, error);
}

static bool read_file(struct nf_checkpoint *checkpoint, struct nf_raw_reading raw,
                      struct nf_error *error)
{
    struct nf_file *file = nf_checkpoint_add_file(checkpoint);

    if (!nf_file_open(file, checkpoint->path, error) ||
        !nf_file_format_read(&checkpoint->format, file, error))
        return false;
    switch (raw.always ? NF_FILE_RAW : checkpoint->format.kind) {
    case NF_FILE_RAW:
        return read_array(checkpoint, file, raw.dtype, error);
    case NF_FILE_NPY:
        return read_array(checkpoint, file, NULL, error);
    case NF_FILE_NPZ:
        return nf_npz_read(checkpoint, file, error);
    case NF_FILE_SAFETENSORS:
        return nf_safetensors_read(checkpoint, file, error);
    case NF_FILE_PYTORCH:
        return nf_refuse_pytorch(file->path, error);
    default:
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "%s is %s, and netfold reads safetensors, .npz, .npy and raw files. If it "
                       "holds nothing but elements, add --raw",
                       file->path, checkpoint->format.name);
    }
}

bool nf_checkpoint_open(struct nf_checkpoint *checkpoint, const char *path,
                        struct nf_raw_reading raw, struct nf_error *error)
{
    *checkpoint = (struct nf_checkpoint){path};
    if (!raw.always && nf_is_model_folder(path))
        return nf_model_folder_read(checkpoint, error);
    return read_file(checkpoint, raw, error) && nf_checkpoint_sort_names(checkpoint, error);
}

void nf_checkpoint_close(struct nf_checkpoint *checkpoint)
{
    for (uint32_t i = 0; i < checkpoint->files.count; i++)
        nf_file_close(checkpoint->files.at[i]);
    nf_arena_free(&checkpoint->arena);
    *checkpoint = (struct nf_checkpoint){0};
}
