#include "inference/model/tensor.h"

#include "base/half.h"
#include "base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *nf_element_name(unsigned type)
{
    if (type == NETFOLD_STRING)
        return "string";
    return type == NETFOLD_BOOL ? "bool" : nf_type_name(type);
}

/* ---- Shapes ---- */

int64_t nf_dims_count(const struct nf_dims *shape, uint32_t first, uint32_t end)
{
    int64_t count = 1;

    for (uint32_t axis = first; axis < end; axis++)
        count *= shape->lengths[axis];
    return count;
}

bool nf_dims_equal(const struct nf_dims *a, const struct nf_dims *b)
{
    return a->axes == b->axes && memcmp(a->lengths, b->lengths, a->axes * sizeof(int64_t)) == 0;
}

struct nf_dims_text nf_dims_format(const struct nf_dims *shape)
{
    struct nf_dims_text shown = {"("};

    for (uint32_t axis = 0; axis <= shape->axes; axis++) {
        char *end = shown.text + strlen(shown.text);
        size_t room = sizeof shown.text - strlen(shown.text);

        if (axis == shape->axes)
            snprintf(end, room, ")");
        else if (shape->lengths[axis] == -1)
            snprintf(end, room, "%sany", axis > 0 ? ", " : "");
        else
            snprintf(end, room, "%s%" PRId64, axis > 0 ? ", " : "", shape->lengths[axis]);
    }
    return shown;
}

/* ---- Memory ---- */

bool nf_tensor_make(struct nf_tensor *tensor, unsigned type, struct nf_dims shape,
                    struct nf_error *error)
{
    uint64_t most = nf_element_size(type);

    for (uint32_t axis = 0; axis < shape.axes; axis++) {
        if (shape.lengths[axis] < 0)
            return nf_fail(error, NETFOLD_ERR_INVALID, "a tensor cannot have a length of %" PRId64,
                           shape.lengths[axis]);
        if (__builtin_mul_overflow(most, nf_max((uint64_t)shape.lengths[axis], 1), &most) ||
            most > NF_TENSOR_BYTES_MAX)
            return nf_fail(error, NETFOLD_ERR_INVALID,
                           "a tensor of %s with shape %s is past the limit of 1 GiB",
                           nf_element_name(type), nf_dims_format(&shape).text);
    }
    int64_t count = nf_dims_count(&shape, 0, shape.axes);
    size_t size = nf_max((size_t)count * nf_element_size(type), 1);
    if (size > tensor->capacity) {
        nf_tensor_free(tensor);
        tensor->data = nf_allocate_large(size, 1);
        if (!tensor->data)
            return nf_fail_memory(error);
        tensor->capacity = size;
    }
    tensor->type = type;
    tensor->shape = shape;
    tensor->count = count;
    return true;
}

void nf_tensor_free(struct nf_tensor *tensor)
{
    if (tensor->capacity > 0)
        free(tensor->data);
    *tensor = (struct nf_tensor){0};
}

struct nf_tensor nf_tensor_import(const netfold_tensor *tensor)
{
    struct nf_tensor own = {(void *)tensor->data, 0, tensor->type, {tensor->axes}};

    memcpy(own.shape.lengths, tensor->shape, tensor->axes * sizeof *tensor->shape);
    own.count = nf_dims_count(&own.shape, 0, own.shape.axes);
    return own;
}

netfold_tensor nf_tensor_export(const struct nf_tensor *tensor)
{
    netfold_tensor given = {tensor->data, tensor->type, tensor->shape.axes};

    memcpy(given.shape, tensor->shape.lengths, given.axes * sizeof *given.shape);
    return given;
}

/* ---- Rows ---- */

struct nf_tensor nf_tensor_rows(const struct nf_tensor *tensor, int64_t first, int64_t count)
{
    int64_t row = nf_dims_count(&tensor->shape, 1, tensor->shape.axes);
    int64_t left = tensor->shape.lengths[0] - first;
    struct nf_tensor rows = {nf_tensor_at(tensor, first * row), 0, tensor->type, tensor->shape};

    rows.shape.lengths[0] = left < count ? left : count;
    rows.count = rows.shape.lengths[0] * row;
    return rows;
}

bool nf_tensor_stack(struct nf_tensor *whole, const struct nf_tensor *piece, int64_t first,
                     int64_t count, int64_t total, struct nf_error *error)
{
    struct nf_dims shape = piece->shape;

    shape.lengths[0] = total;
    if (shape.axes == 0 ||
        piece->shape.lengths[0] != (total - first < count ? total - first : count) ||
        (first > 0 && (piece->type != whole->type || !nf_dims_equal(&shape, &whole->shape))))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "an output of shape %s has no like row for each of the input's, so those "
                       "cannot go a few at a time",
                       nf_dims_format(&piece->shape).text);
    if (first == 0 && !nf_tensor_make(whole, piece->type, shape, error))
        return false;
    memcpy(nf_tensor_rows(whole, first, count).data, piece->data, nf_tensor_bytes(piece));
    return true;
}

/* ---- Elements ---- */

long double nf_tensor_get(const struct nf_tensor *tensor, int64_t index)
{
    switch (tensor->type) {
    case NETFOLD_FLOAT32:
        return ((const float *)tensor->data)[index];
    case NETFOLD_FLOAT64:
        return ((const double *)tensor->data)[index];
    case NETFOLD_FLOAT16:
        return nf_from_float16(((const uint16_t *)tensor->data)[index]);
    case NETFOLD_BFLOAT16:
        return nf_from_bfloat16(((const uint16_t *)tensor->data)[index]);
    case NETFOLD_INT8:
        return ((const int8_t *)tensor->data)[index];
    case NETFOLD_INT16:
        return ((const int16_t *)tensor->data)[index];
    case NETFOLD_INT32:
        return ((const int32_t *)tensor->data)[index];
    case NETFOLD_INT64:
        return (long double)((const int64_t *)tensor->data)[index];
    default: {
        uint64_t value = 0;

        memcpy(&value, nf_tensor_at(tensor, index), nf_element_size(tensor->type));
        return (long double)value;
    }
    }
}

/* An infinity saturates, so that the maximum of an empty set is the type's lowest number. */
static uint64_t to_integer(long double value, unsigned type)
{
    bool is_signed = type % 2 == NETFOLD_INT8 % 2;
    uint64_t highest = UINT64_MAX >> (64 - 8 * nf_element_size(type) + is_signed);

    if (fabsl(value) < 0x1p64L)
        return value < 0 ? -(uint64_t)-value : (uint64_t)value;
    if (isfinite(value))
        return (uint64_t)fmodl(fabsl(value), 0x1p64L) * (value < 0 ? UINT64_MAX : 1);
    if (isnan(value))
        return 0;
    return value > 0 ? highest : ~highest;
}

void nf_tensor_set(struct nf_tensor *tensor, int64_t index, long double value)
{
    if (tensor->type == NETFOLD_FLOAT32) {
        ((float *)tensor->data)[index] = (float)value;
    } else if (tensor->type == NETFOLD_FLOAT64) {
        ((double *)tensor->data)[index] = (double)value;
    } else if (tensor->type == NETFOLD_FLOAT16) {
        ((uint16_t *)tensor->data)[index] = nf_to_float16((float)value);
    } else if (tensor->type == NETFOLD_BFLOAT16) {
        ((uint16_t *)tensor->data)[index] = nf_to_bfloat16((float)value);
    } else {
        uint64_t bits = tensor->type == NETFOLD_BOOL ? value != 0 : to_integer(value, tensor->type);

        memcpy(nf_tensor_at(tensor, index), &bits, nf_element_size(tensor->type));
    }
}

int64_t nf_tensor_integer(const struct nf_tensor *tensor, int64_t index)
{
    return (int64_t)to_integer(nf_tensor_get(tensor, index), NETFOLD_INT64);
}

bool nf_tensor_cast(struct nf_tensor *to, const struct nf_tensor *from, unsigned type,
                    struct nf_error *error)
{
    if (!nf_tensor_make(to, type, from->shape, error))
        return false;
    if (type == from->type)
        memcpy(to->data, from->data, nf_tensor_bytes(from));
    for (int64_t i = 0; type != from->type && i < from->count; i++)
        nf_tensor_set(to, i, nf_tensor_get(from, i));
    return true;
}
