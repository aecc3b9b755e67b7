#include "cli/tensors.h"

#include "cli/tensors_text.h"
#include "tools/apps/transpose.h"

#include <string.h>

#define BOOL_DTYPE (NF_DTYPE_COUNT - 1)

static bool read_array(struct nf_tensor *tensor, struct nf_file *file, struct nf_error *error)
{
    const char *path = file->path;
    struct nf_array array = {.is_npy = true};
    struct nf_dims shape = {0};
    bool ok = nf_array_read_with_text(&array, file, error);

    if (!array.is_npy)
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s is no .npy file", path);
    if (!ok)
        return false;
    if (array.axes > NF_TENSOR_AXES || array.dtype->type > NETFOLD_FLOAT64)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "%s: a tensor holds real numbers, booleans or strings, along up to %d axes",
                       path, NF_TENSOR_AXES);
    for (; shape.axes < array.axes; shape.axes++)
        shape.lengths[shape.axes] = (int64_t)array.shape[shape.axes];
    if (array.characters > 0)
        return nf_strings_load(tensor, shape, &array, file, error);
    if (!nf_tensor_make(tensor, array.dtype->kind == 'b' ? NETFOLD_BOOL : array.dtype->type, shape,
                        error))
        return nf_fail(error, error->status, "%s: %s", path, error->message);
    return (!array.fortran || nf_array_transpose(&array, file, error)) &&
           nf_array_load(&array, file, tensor->data, 0, array.count, error);
}

bool nf_tensor_load(struct nf_tensor *tensor, const char *path, struct nf_error *error)
{
    struct nf_file file = {0};
    bool ok = nf_file_open(&file, path, error) && read_array(tensor, &file, error);

    nf_file_close(&file);
    return ok;
}

bool nf_tensor_save(const netfold_tensor *given, struct nf_output *output, struct nf_error *error)
{
    struct nf_tensor own = nf_tensor_import(given);
    const struct nf_tensor *tensor = &own;
    struct nf_tensor wide = {0};

    if (given->type == NETFOLD_STRING)
        return nf_strings_save(given, output, error);
    if (tensor->type == NETFOLD_BFLOAT16) {
        if (!nf_tensor_cast(&wide, tensor, NETFOLD_FLOAT32, error))
            return false;
        tensor = &wide;
    }
    struct nf_array array = {nf_dtype_at(tensor->type == NETFOLD_BOOL ? BOOL_DTYPE : tensor->type),
                             .axes = tensor->shape.axes};
    memcpy(array.shape, tensor->shape.lengths, sizeof tensor->shape.lengths);
    const char *header = nf_array_header(&array, &output->arena);
    bool ok = nf_output_append(output, header, array.offset, error) &&
              nf_output_append(output, tensor->data, nf_tensor_bytes(tensor), error);
    nf_tensor_free(&wide);
    return ok;
}
