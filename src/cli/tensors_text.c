#include "cli/tensors_text.h"

#include "inference/query/values.h"

#include <iconv.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define WIDE "UCS-4LE"
#define CHARACTER sizeof(uint32_t)

/* Converts one string, and moves `to` past it. There must be room for four times its size. */
static bool convert(iconv_t converter, const void *from, size_t size, char **to)
{
    char *next = (char *)from;
    size_t room = CHARACTER * size;

    return iconv(converter, &next, &size, to, &room) == 0;
}

/* Where the file has the string with this index in C's order. */
static uint64_t place_of(const struct nf_array *array, uint64_t index)
{
    uint64_t place = 0;

    for (uint32_t axis = array->axes; array->fortran && axis-- > 0; index /= array->shape[axis])
        place = place * array->shape[axis] + index % array->shape[axis];
    return array->fortran ? place : index;
}

/* NumPy pads a string with NULs. */
static bool encode_all(struct nf_tensor *tensor, const struct nf_array *array, const uint32_t *wide,
                       const char *path, struct nf_error *error)
{
    iconv_t converter = iconv_open("UTF-8", WIDE);
    char *end = tensor->data;
    bool ok = true;

    for (uint64_t i = 0; ok && i < (uint64_t)tensor->count; i++) {
        const uint32_t *string = wide + place_of(array, i) * array->characters;
        size_t length = array->characters;
        char *start = end;

        while (length > 0 && string[length - 1] == 0)
            length--;
        ok = (convert(converter, string, length * CHARACTER, &end) &&
              !memchr(start, '\0', (size_t)(end - start))) ||
             nf_fail(error, NETFOLD_ERR_INVALID,
                     "%s: string %" PRIu64 " has a NUL in it, or is no Unicode", path, i);
        *end++ = '\0';
    }
    iconv_close(converter);
    return ok;
}

bool nf_strings_load(struct nf_tensor *tensor, struct nf_dims shape, const struct nf_array *array,
                     const struct nf_file *file, struct nf_error *error)
{
    struct nf_tensor wide = {0};
    int64_t count = nf_dims_count(&shape, 0, shape.axes);
    struct nf_dims characters = {1, {(int64_t)array->count}};
    struct nf_dims bytes = {1, {(int64_t)(array->count * CHARACTER) + count}};
    bool ok = ((nf_tensor_make(&wide, NETFOLD_UINT32, characters, error) &&
                nf_tensor_make(tensor, NETFOLD_UINT8, bytes, error) &&
                nf_tensor_make(tensor, NETFOLD_STRING, shape, error)) ||
               nf_fail(error, error->status, "%s: %s", file->path, error->message)) &&
              nf_array_load(array, file, wide.data, 0, array->count, error) &&
              encode_all(tensor, array, wide.data, file->path, error);

    nf_tensor_free(&wide);
    return ok;
}

static uint32_t longest_of(const netfold_tensor *tensor)
{
    const char *text = tensor->data;
    uint64_t size = nf_elements_size(tensor);
    uint32_t longest = 1;
    uint32_t length = 0;

    for (uint64_t i = 0; i < size; i++) {
        length = text[i] ? length + ((text[i] & 0xc0) != 0x80) : 0;
        longest = length > longest ? length : longest;
    }
    return longest;
}

bool nf_strings_save(const netfold_tensor *tensor, struct nf_output *output, struct nf_error *error)
{
    struct nf_array array = {nf_dtype_of(NETFOLD_UINT32), .axes = tensor->axes,
                             .characters = longest_of(tensor)};
    size_t size = array.characters * CHARACTER;
    char *wide = NF_NEW(&output->arena, char, size);
    iconv_t converter = iconv_open(WIDE, "UTF-8");
    const char *string = tensor->data;

    memcpy(array.shape, tensor->shape, sizeof tensor->shape);
    const char *header = nf_array_header(&array, &output->arena);
    bool ok = nf_output_append(output, header, array.offset, error);
    for (uint64_t i = 0; ok && i < nf_elements_count(tensor); i++, string += strlen(string) + 1) {
        char *end = memset(wide, 0, size);

        ok = convert(converter, string, strlen(string), &end)
                 ? nf_output_append(output, wide, size, error)
                 : nf_fail(error, NETFOLD_ERR_INVALID, "an output's string is no UTF-8");
    }
    iconv_close(converter);
    return ok;
}
