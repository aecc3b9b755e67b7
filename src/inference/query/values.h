/* A model's inputs or outputs, as a list and as the bytes of a message. docs/protocol.md has the
 * format. */
#ifndef NF_INFERENCE_QUERY_VALUES_H
#define NF_INFERENCE_QUERY_VALUES_H

#include "base/error.h"
#include "base/numbers.h"

#define NF_VALUES_MAX 256
#define NF_VALUES_OVERHEAD_MAX (128 * NF_KIB) /* For all that is no element. */

/* It borrows the names and the elements. */
struct nf_values {
    size_t count;
    netfold_value at[NF_VALUES_MAX];
};

static inline bool nf_value_is_map(const netfold_value *value)
{
    return value->keys.axes > 0;
}

/* These two are for tensors that have been measured or read. */
uint64_t nf_elements_count(const netfold_tensor *tensor);
uint64_t nf_elements_size(const netfold_tensor *tensor);

bool nf_values_have_same_keys(const netfold_value *a, const netfold_value *b);

/* Checks the values, whose elements may take `limit` bytes in all, and finds their written size. */
bool nf_values_measure(const netfold_value *values, size_t count, uint64_t limit, uint64_t *size,
                       struct nf_error *error);

/* The bytes are aligned to 8. A name is cut after 255 bytes. */
void nf_values_write(const netfold_value *values, size_t count, void *bytes);
bool nf_values_read(struct nf_values *values, const void *bytes, uint64_t size, uint64_t limit,
                    struct nf_error *error);

/* Puts a query's values in the order of a model's inputs, whose `names` are a tensor of strings. A
 * value without a name keeps its place. */
bool nf_values_order(const struct nf_values *values, const netfold_tensor *names,
                     const netfold_value *ordered[NF_VALUES_MAX], struct nf_error *error);

#endif
