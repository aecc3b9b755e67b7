/* Tensors: dense arrays in C's order. */
#ifndef NF_INFERENCE_MODEL_TENSOR_H
#define NF_INFERENCE_MODEL_TENSOR_H

#include "base/error.h"
#include "base/numbers.h"
#include "reduce/types.h"

#define NF_TENSOR_AXES NETFOLD_AXES_MAX
#define NF_TENSOR_BYTES_MAX (1024 * NF_MIB)

struct nf_dims {
    uint32_t axes;
    int64_t lengths[NF_TENSOR_AXES];
};

/* A zeroed tensor holds nothing. */
struct nf_tensor {
    void *data;
    size_t capacity; /* The bytes that it owns, or 0 if it borrows its data. */
    unsigned type;
    struct nf_dims shape;
    int64_t count;
};

/* Sets a tensor's type and shape, and reuses its memory if that is large enough. The elements are
 * undefined. The limit applies to an empty tensor's other axes too, so no product of lengths
 * overflows. */
bool nf_tensor_make(struct nf_tensor *tensor, unsigned type, struct nf_dims shape,
                    struct nf_error *error);
void nf_tensor_free(struct nf_tensor *tensor);

/* Copies `from`, as elements of that type. */
bool nf_tensor_cast(struct nf_tensor *to, const struct nf_tensor *from, unsigned type,
                    struct nf_error *error);

/* Slow access to an element of any type, which a long double holds exactly. A value stored as an
 * integer is truncated towards zero, and wraps. */
long double nf_tensor_get(const struct nf_tensor *tensor, int64_t index);
void nf_tensor_set(struct nf_tensor *tensor, int64_t index, long double value);

/* Reads an element as an index or a length. */
int64_t nf_tensor_integer(const struct nf_tensor *tensor, int64_t index);

/* These two borrow the data. A tensor to be imported must be within the limits. */
struct nf_tensor nf_tensor_import(const netfold_tensor *tensor);
netfold_tensor nf_tensor_export(const struct nf_tensor *tensor);

/* Borrows up to `count` rows, from `first` on. */
struct nf_tensor nf_tensor_rows(const struct nf_tensor *tensor, int64_t first, int64_t count);

/* Copies an output for `count` rows, from `first` on, into the output for all `total` of them. */
bool nf_tensor_stack(struct nf_tensor *whole, const struct nf_tensor *piece, int64_t first,
                     int64_t count, int64_t total, struct nf_error *error);

const char *nf_element_name(unsigned type);

/* No layer takes strings. They only pass through a tensor, whose `count` is still of elements. */
static inline size_t nf_element_size(unsigned type)
{
    return type == NETFOLD_BOOL || type == NETFOLD_STRING ? 1 : nf_type_size(type);
}

static inline size_t nf_tensor_bytes(const struct nf_tensor *tensor)
{
    return (size_t)tensor->count * nf_element_size(tensor->type);
}

static inline void *nf_tensor_at(const struct nf_tensor *tensor, int64_t index)
{
    return (char *)tensor->data + index * (int64_t)nf_element_size(tensor->type);
}

/* The product of the lengths from axis `first` up to `end`. */
int64_t nf_dims_count(const struct nf_dims *shape, uint32_t first, uint32_t end);
bool nf_dims_equal(const struct nf_dims *a, const struct nf_dims *b);

/* A shape as text, such as "(any, 3, 4)" if the first length is -1. */
struct nf_dims_text {
    char text[8 + 22 * NF_TENSOR_AXES];
};
struct nf_dims_text nf_dims_format(const struct nf_dims *shape);

#endif
