#include "tools/apps/npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
#define MAGIC_SIZE 6
/* The magic, the version and the header's size. From version 2 on, they take 12 bytes. */
#define PREFIX_SIZE 10
#define HEADER_MAX 65535
#define HEADER_ALIGN 64
#define BYTES_MAX (UINT64_C(1) << 56)

static const struct nf_dtype dtypes[NF_DTYPE_COUNT] = {
    {"int8", 'i', 1, NETFOLD_INT8},           {"uint8", 'u', 1, NETFOLD_UINT8},
    {"int16", 'i', 2, NETFOLD_INT16},         {"uint16", 'u', 2, NETFOLD_UINT16},
    {"int32", 'i', 4, NETFOLD_INT32},         {"uint32", 'u', 4, NETFOLD_UINT32},
    {"int64", 'i', 8, NETFOLD_INT64},         {"uint64", 'u', 8, NETFOLD_UINT64},
    {"float16", 'f', 2, NETFOLD_FLOAT16},     {"bfloat16", 0, 2, NETFOLD_BFLOAT16},
    {"float32", 'f', 4, NETFOLD_FLOAT32},     {"float64", 'f', 8, NETFOLD_FLOAT64},
    {"complex64", 'c', 8, NETFOLD_COMPLEX64}, {"complex128", 'c', 16, NETFOLD_COMPLEX128},
    {"bool", 'b', 1, NETFOLD_UINT8},
};

const struct nf_dtype *nf_dtype_at(unsigned index)
{
    return &dtypes[index];
}

const struct nf_dtype *nf_dtype_of(netfold_type type)
{
    return &dtypes[type];
}

bool nf_is_named_npy(const char *path)
{
    const char *dot = strrchr(path, '.');

    return dot && strcasecmp(dot, ".npy") == 0;
}

/* ---- The header: a Python dictionary with three keys ---- */

static const char *skip_space(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

/* Returns the end of the header if the key is missing. */
static const char *value_of(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    const char *end = header + strlen(header);

    if (!at || !at[strlen(key)])
        return end;
    at = skip_space(at + strlen(key) + 1);
    return *at == ':' ? skip_space(at + 1) : end;
}

static bool parse_type(struct nf_array *array, const char *text)
{
    if (*text != '\'' && *text != '"')
        return false;
    const char *code = text + 1 + (text[1] && strchr("<>|=", text[1]));
    array->swapped = text[1] == '>';
    if (*code == 'U')
        array->characters = (uint32_t)nf_min(strtoull(code + 1, NULL, 10), UINT32_MAX);
    for (const struct nf_dtype *dtype = dtypes; dtype < dtypes + NF_LENGTH(dtypes); dtype++) {
        char name[8];
        int size = snprintf(name, sizeof name, "%c%u%c", dtype->kind, dtype->size, *text);

        if (dtype->kind && strncmp(code, name, (size_t)size) == 0)
            array->dtype = dtype;
    }
    return array->dtype != NULL;
}

/* Python 2 wrote an L after each number. */
static bool parse_shape(struct nf_array *array, const char *text)
{
    uint64_t bytes = array->dtype->size; /* Empty axes are counted as if their length were 1. */

    if (*text != '(')
        return false;
    array->count = 1;
    for (text = skip_space(text + 1); isdigit((unsigned char)*text) && array->axes < NF_AXES_MAX;) {
        char *end = NULL;
        uint64_t length = strtoull(text, &end, 10);

        if (length > BYTES_MAX / bytes)
            return false;
        bytes *= nf_max(length, 1);
        array->shape[array->axes++] = length;
        array->count *= length;
        text = skip_space(end + (*end == 'L'));
        if (*text != ',')
            break;
        text = skip_space(text + 1);
    }
    return *text == ')';
}

static bool parse_order(struct nf_array *array, const char *text)
{
    uint32_t long_axes = 0;
    bool fortran = strncmp(text, "True", 4) == 0;

    for (uint32_t axis = 0; axis < array->axes; axis++)
        long_axes += array->shape[axis] > 1;
    array->fortran = fortran && long_axes > 1 && array->count > 0;
    return fortran || strncmp(text, "False", 5) == 0;
}

static bool refuse_type(struct nf_array *array, const struct nf_file *file, const char *type,
                        struct nf_error *error)
{
    if (strstr(type, "|O"))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "%s holds Python objects, and netfold never unpickles. Save each as an "
                       "array of numbers",
                       file->path);
    snprintf(array->unknown_type, sizeof array->unknown_type, "%.*s",
             *type == '[' ? 7 : (int)strcspn(type, ",}"), *type == '[' ? "records" : type);
    return nf_fail(error, NETFOLD_ERR_INVALID,
                   "%s holds %s, and not booleans or numbers of up to 64 bits a part", file->path,
                   array->unknown_type);
}

/* The .npy file begins at `base`, and the array's offset is counted from there. */
static bool read_header(struct nf_array *array, const struct nf_file *file, uint64_t base,
                        const uint8_t *prefix, struct nf_error *error)
{
    char header[HEADER_MAX + 1] = "";
    uint8_t version = prefix[MAGIC_SIZE];
    uint32_t size = 0;
    size_t start = version == 1 ? PREFIX_SIZE : PREFIX_SIZE + 2;

    memcpy(&size, prefix + MAGIC_SIZE + 2, start - MAGIC_SIZE - 2);
    array->offset = start + size;
    if (array->offset > file->size)
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s is cut off in its header", file->path);
    if (version < 1 || version > 3 || size > HEADER_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "%s is .npy version %u, with a header of %u bytes; netfold reads versions 1 "
                       "to 3, up to %d",
                       file->path, version, size, HEADER_MAX);
    if (!nf_file_read(file, header, size, base + start, error))
        return false;

    const char *type = value_of(header, "descr");
    if (*type && !parse_type(array, type))
        return refuse_type(array, file, type, error);
    return (array->dtype && parse_shape(array, value_of(header, "shape")) &&
            parse_order(array, value_of(header, "fortran_order"))) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "%s has a broken .npy header", file->path);
}

static bool read_raw(struct nf_array *array, const struct nf_file *file, const struct nf_dtype *raw,
                     struct nf_error *error)
{
    if (file->size > 0 && !raw)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "%s is no .npy file, so --datatype must say what it holds", file->path);
    array->dtype = raw ? raw : nf_dtype_of(NETFOLD_UINT8);
    array->axes = 1;
    array->count = array->shape[0] = file->size / array->dtype->size;
    return file->size % array->dtype->size == 0 ||
           nf_fail(error, NETFOLD_ERR_INVALID,
                   "%s has %" PRIu64 " bytes, which is no whole number of %s", file->path,
                   file->size, array->dtype->name);
}

bool nf_array_read_npy(struct nf_array *array, const struct nf_file *file, uint64_t start,
                       struct nf_error *error)
{
    uint8_t prefix[PREFIX_SIZE + 2] = {0};

    *array = (struct nf_array){0};
    if (!nf_file_read(file, prefix, nf_min(file->size, sizeof prefix), start, error))
        return false;
    array->is_npy = memcmp(prefix, MAGIC, MAGIC_SIZE) == 0;
    if (!array->is_npy)
        return nf_fail(error, NETFOLD_ERR_INVALID, "%s does not start as a .npy file does",
                       file->path);
    if (!read_header(array, file, start, prefix, error))
        return false;
    uint64_t expected = array->offset + array->count * array->dtype->size;
    array->offset += start;
    return file->size == expected ||
           nf_fail(error, NETFOLD_ERR_INVALID,
                   "%s has %" PRIu64 " bytes, but its header makes it %" PRIu64, file->path,
                   file->size, expected);
}

bool nf_array_read(struct nf_array *array, const struct nf_file *file, const struct nf_dtype *raw,
                   struct nf_error *error)
{
    char magic[MAGIC_SIZE] = "";

    if (!nf_file_read(file, magic, nf_min(file->size, sizeof magic), 0, error))
        return false;
    if (nf_is_named_npy(file->path) || (!raw && memcmp(magic, MAGIC, MAGIC_SIZE) == 0))
        return nf_array_read_npy(array, file, 0, error);
    *array = (struct nf_array){0};
    return read_raw(array, file, raw, error);
}

/* ---- Elements ---- */

#define SWAP_ALL(bits)                             \
    for (size_t i = 0; i < size / (bits / 8); i++) \
    ((uint##bits##_t *)elements)[i] = __builtin_bswap##bits(((uint##bits##_t *)elements)[i])

bool nf_array_load(const struct nf_array *array, const struct nf_file *file, void *elements,
                   uint64_t first, uint64_t count, struct nf_error *error)
{
    const struct nf_dtype *dtype = array->dtype;
    size_t size = count * dtype->size;
    size_t part = dtype->kind == 'c' ? dtype->size / 2 : dtype->size;

    if (!nf_file_read(file, elements, size, array->offset + first * dtype->size, error))
        return false;
    if (array->swapped && part == 2)
        SWAP_ALL(16);
    if (array->swapped && part == 4)
        SWAP_ALL(32);
    if (array->swapped && part == 8)
        SWAP_ALL(64);
    return true;
}

/* ---- Strings ---- */

bool nf_array_read_with_text(struct nf_array *array, const struct nf_file *file,
                             struct nf_error *error)
{
    char header[HEADER_MAX + 1] = "";
    size_t start = PREFIX_SIZE + 2; /* At version 1, this skips the brace and a quote. */
    uint64_t size = 0;
    bool ok = nf_array_read(array, file, NULL, error);

    if (array->characters == 0)
        return ok;
    array->dtype = nf_dtype_of(NETFOLD_UINT32);
    if (!nf_file_read(file, header, array->offset - start, start, error))
        return false;
    return (parse_shape(array, value_of(header, "shape")) &&
            parse_order(array, value_of(header, "fortran_order")) &&
            !__builtin_mul_overflow(array->count, array->characters, &array->count) &&
            !__builtin_mul_overflow(array->count, array->dtype->size, &size) &&
            size == file->size - array->offset) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "%s has a broken .npy header, or is cut off",
                   file->path);
}

/* ---- Writing ---- */

const char *nf_array_shape(const struct nf_array *array, struct nf_arena *arena)
{
    const char *lengths = "";

    for (uint32_t axis = 0; axis < array->axes; axis++)
        lengths = nf_arena_print(arena, "%s%s%" PRIu64, lengths, axis > 0 ? ", " : "",
                                 array->shape[axis]);
    return nf_arena_print(arena, "(%s%s)", lengths, array->axes == 1 ? "," : "");
}

const char *nf_array_header(struct nf_array *array, struct nf_arena *arena)
{
    const struct nf_dtype *dtype = array->dtype;
    const char *fields =
        nf_arena_print(arena, "{'descr': '%c%c%u', 'fortran_order': %s, 'shape': %s, }",
                       dtype->size == 1 ? '|' : '<', array->characters ? 'U' : dtype->kind,
                       array->characters ? array->characters : dtype->size,
                       array->fortran ? "True" : "False", nf_array_shape(array, arena));

    array->offset = nf_divide_up(PREFIX_SIZE + strlen(fields) + 1, HEADER_ALIGN) * HEADER_ALIGN;
    int size = (int)array->offset - PREFIX_SIZE;
    return nf_arena_print(arena, MAGIC "\1%c%c%c%-*s\n", 0, size % 256, size / 256, size - 1,
                          fields);
}
