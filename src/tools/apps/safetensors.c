#include "tools/apps/safetensors.h"

#include "tools/apps/elements.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX_SIZE 8

/* The codes of the types, in the order of nf_dtype_at(). */
static const char *const codes[NF_DTYPE_COUNT] = {"I8",  "U8",  "I16", "U16",  "I32",
                                                  "U32", "I64", "U64", "F16",  "BF16",
                                                  "F32", "F64", "C64", "C128", "BOOL"};

static const struct nf_dtype *find_dtype(const char *code)
{
    for (unsigned i = 0; i < NF_DTYPE_COUNT; i++) {
        if (strcmp(code, codes[i]) == 0)
            return nf_dtype_at(i);
    }
    if (strcmp(code, "F8_E4M3") == 0)
        return &nf_float8_e4m3;
    return strcmp(code, "F8_E5M2") == 0 ? &nf_float8_e5m2 : NULL;
}

json_t *nf_safetensors_parse(const char *path, const char *text, size_t size,
                             struct nf_error *error)
{
    json_error_t failure;
    size_t values = 0; /* One of these three characters comes before each value. */

    for (size_t i = 0; i < size; i++)
        values += text[i] == ',' || text[i] == '[' || text[i] == '{';
    if (values > NF_SAFETENSORS_VALUES_MAX) {
        nf_error_set(error, NETFOLD_ERR_INVALID, "%s has more than %d values in its JSON", path,
                     NF_SAFETENSORS_VALUES_MAX);
        return NULL;
    }
    json_t *root = json_loadb(text, size, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &failure);
    if (json_is_object(root))
        return root;
    nf_error_set(error, NETFOLD_ERR_INVALID, "%s has broken JSON: %s", path,
                 root ? "it is no object" : failure.text);
    json_decref(root);
    return NULL;
}

/* Sets `*start` to where the tensors' bytes start. */
static json_t *read_header(const struct nf_file *file, uint64_t *start, struct nf_error *error)
{
    uint64_t size = 0;
    json_t *header = NULL;

    if (!nf_file_read(file, &size, nf_min(file->size, PREFIX_SIZE), 0, error))
        return NULL;
    *start = PREFIX_SIZE + size;
    if (size > NF_SAFETENSORS_JSON_MAX) {
        nf_error_set(error, NETFOLD_ERR_INVALID,
                     "%s is no safetensors file, or its header has more than %" PRIu64 " MiB",
                     file->path, NF_SAFETENSORS_JSON_MAX / NF_MIB);
    } else if (*start > file->size) {
        nf_error_set(error, NETFOLD_ERR_INVALID, "%s is cut off in its header", file->path);
    } else {
        char *text = nf_need(malloc(size + 1));

        if (nf_file_read(file, text, size, PREFIX_SIZE, error))
            header = nf_safetensors_parse(file->path, text, size, error);
        free(text);
    }
    return header;
}

static bool parse_shape(struct nf_array *array, const json_t *shape)
{
    array->count = 1;
    for (; array->axes < nf_min(json_array_size(shape), NF_AXES_MAX); array->axes++) {
        const json_t *length = json_array_get(shape, array->axes);

        array->shape[array->axes] = (uint64_t)json_integer_value(length);
        if (!json_is_integer(length) || json_integer_value(length) < 0 ||
            __builtin_mul_overflow(array->count, array->shape[array->axes], &array->count))
            return false;
    }
    return json_is_array(shape) && array->axes == json_array_size(shape);
}

static bool add_tensor(struct nf_checkpoint *checkpoint, const struct nf_file *file, uint64_t start,
                       const char *name, json_t *entry, struct nf_error *error)
{
    struct nf_array array = {0};
    const char *code = NULL;
    json_t *shape = NULL;
    json_int_t begin = 0;
    json_int_t end = 0;

    if (json_unpack(entry, "{ss so s[II!]}", "dtype", &code, "shape", &shape, "data_offsets",
                    &begin, &end) != 0 ||
        !*code || !parse_shape(&array, shape) || begin < 0 || end < begin)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "tensor '%s' of %s has no valid dtype, shape and data_offsets", name,
                       file->path);
    uint64_t size = (uint64_t)(end - begin);
    array.offset = start + (uint64_t)begin;
    array.dtype = find_dtype(code);
    if (!array.dtype) {
        snprintf(array.unknown_type, sizeof array.unknown_type, "%s", code);
        array.count = size;
    } else if ((nf_uint128)array.count * array.dtype->size != size) {
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "tensor '%s' of %s has %" PRIu64 " bytes for %" PRIu64 " elements of %s",
                       name, file->path, size, array.count, array.dtype->name);
    }
    if (array.offset + size > file->size)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "tensor '%s' of %s is cut off: it ends at byte %" PRIu64
                       ", but the file has %" PRIu64,
                       name, file->path, array.offset + size, file->size);
    return nf_checkpoint_add(checkpoint, name, &array, file, error);
}

/* An empty tensor comes before the one that starts at the same place. */
static int compare_places(const void *a, const void *b)
{
    const struct nf_stored_tensor *one = a;
    const struct nf_stored_tensor *other = b;
    int order = nf_compare_numbers(&one->offset, &other->offset);

    return order ? order : nf_compare_numbers(&one->count, &other->count);
}

/* Sorts the tensors by their place, and checks that they fill the file from `start` on. */
static bool check_layout(struct nf_stored_tensor *tensors, size_t count, uint64_t start,
                         struct nf_error *error)
{
    const struct nf_file *file = tensors->file;
    uint64_t end = start;

    qsort(tensors, count, sizeof *tensors, compare_places);
    for (size_t i = 0; i < count; i++) {
        if (tensors[i].offset < end)
            return nf_fail(error, NETFOLD_ERR_INVALID, "tensors '%s' and '%s' of %s overlap",
                           tensors[i - 1].name, tensors[i].name, file->path);
        if (tensors[i].offset > end)
            return nf_fail(error, NETFOLD_ERR_INVALID, "tensor '%s' of %s has a gap before it",
                           tensors[i].name, file->path);
        end += tensors[i].count * tensors[i].dtype->size;
    }
    return end == file->size ||
           nf_fail(error, NETFOLD_ERR_INVALID,
                   "%s has %" PRIu64 " bytes, but its header makes it %" PRIu64, file->path,
                   file->size, end);
}

bool nf_safetensors_read(struct nf_checkpoint *checkpoint, const struct nf_file *file,
                         struct nf_error *error)
{
    uint32_t first = checkpoint->tensors.count;
    uint64_t start = 0;
    json_t *header = read_header(file, &start, error);
    bool ok = header != NULL;
    const char *name = NULL;
    json_t *entry = NULL;

    json_object_foreach (header, name, entry) {
        ok = ok && (strcmp(name, "__metadata__") == 0 ||
                    add_tensor(checkpoint, file, start, name, entry, error));
    }
    json_decref(header);
    if (ok && checkpoint->tensors.count == first)
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s has no tensors", file->path);
    return ok && check_layout(checkpoint->tensors.at + first, checkpoint->tensors.count - first,
                              start, error);
}
