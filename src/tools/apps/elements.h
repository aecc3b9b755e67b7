/* Converts elements between the type that a file holds and the type in which they are folded. */
#ifndef NF_TOOLS_APPS_ELEMENTS_H
#define NF_TOOLS_APPS_ELEMENTS_H

#include "tools/apps/npy.h"

#define NF_BATCH 8192 /* The most elements that these functions take. */
#define NF_BATCH_BYTES (NF_BATCH * (size_t)16)

/* The library cannot fold these two, so they travel as float32. */
extern const struct nf_dtype nf_float8_e4m3;
extern const struct nf_dtype nf_float8_e5m2;

static inline bool nf_dtype_is_float8(const struct nf_dtype *dtype)
{
    return dtype == &nf_float8_e4m3 || dtype == &nf_float8_e5m2;
}

/* Booleans count as integers. */
static inline bool nf_dtype_is_integer(const struct nf_dtype *dtype)
{
    return dtype->kind == 'i' || dtype->kind == 'u' || dtype->kind == 'b';
}

/* The greatest value of an integer type. */
uint64_t nf_dtype_greatest(const struct nf_dtype *dtype);

/* The greatest absolute value among integers. */
uint64_t nf_elements_magnitude(const struct nf_dtype *dtype, const void *elements, size_t count);

/* Integers become wider ones of the same sign, or float64. Floats of under 32 bits become float32,
 * and the others keep their type. Floats are multiplied by `factor`. */
void nf_elements_widen(const struct nf_dtype *from, const void *elements, size_t count,
                       double factor, const struct nf_dtype *to, void *wide);

/* The way back, which rounds to nearest even. Fails if an integer does not fit another type. */
bool nf_elements_restore(const struct nf_dtype *from, const void *wide, size_t count,
                         const struct nf_dtype *to, void *elements);

#endif
