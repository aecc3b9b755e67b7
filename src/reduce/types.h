/* What is known about each element type and operator. */
#ifndef NF_REDUCE_TYPES_H
#define NF_REDUCE_TYPES_H

#include <netfold/netfold.h>
#include <stdbool.h>

#define NF_TYPE_COUNT (NETFOLD_FLOAT64 + 1)
#define NF_OP_COUNT (NETFOLD_LXOR + 1)

/* "unknown" for a value outside the enumeration. */
const char *nf_type_name(unsigned type);
const char *nf_op_name(unsigned op);

/* Bytes in an element of a known type. */
static inline unsigned nf_type_size(unsigned type)
{
    static const uint8_t sizes[NF_TYPE_COUNT] = {1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8};

    return sizes[type];
}

static inline bool nf_type_is_float(unsigned type)
{
    return type >= NETFOLD_FLOAT16;
}

/* Whether both are known, and the operator applies to the type. */
static inline bool nf_op_applies(unsigned op, unsigned type)
{
    return type < NF_TYPE_COUNT && op < (nf_type_is_float(type) ? NETFOLD_BAND : NF_OP_COUNT);
}

#endif
