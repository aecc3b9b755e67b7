/* What is known about each built-in type and operator. */
#ifndef NF_REDUCE_TYPES_H
#define NF_REDUCE_TYPES_H

#include <netfold/netfold.h>
#include <stdbool.h>

#define NF_TYPE_COUNT (NETFOLD_INT64_INT64 + 1)
#define NF_OP_COUNT (NETFOLD_MAXLOC + 1)

/* Operators that only packets have. */
enum {
    NF_OP_LONG_SUM = 128, /* On uint8: the whole payload is one number. */
    NF_OP_PAIRS = 129,    /* A fragment of a sparse block, whose values are summed. */
    NF_OP_INDICES = 130,  /* Such a fragment without values. */
};

/* Types that only packets have: blocks of the int8 and int4 wires. See reduce/quantized.h. */
enum {
    NF_TYPE_INT8_GROUPS = 128,
    NF_TYPE_INT4_GROUPS = 129,
};

/* These return "unknown" for a value outside the enumeration. */
const char *nf_type_name(unsigned type);
const char *nf_op_name(unsigned op);

/* Bytes in an element of a built-in type. */
static inline unsigned nf_type_size(unsigned type)
{
    static const uint8_t sizes[NF_TYPE_COUNT] = {1, 1, 2, 2,  4, 4,  8, 8,  2,  2,
                                                 4, 8, 8, 16, 8, 16, 8, 16, 16, 16};

    return sizes[type];
}

/* Returns the type of a complex number's two parts, as which it is folded. Any other type is its
 * own part. */
static inline unsigned nf_type_part(unsigned type)
{
    if (type == NETFOLD_COMPLEX64)
        return NETFOLD_FLOAT32;
    return type == NETFOLD_COMPLEX128 ? NETFOLD_FLOAT64 : type;
}

/* Whether the type is real or complex. */
static inline bool nf_type_is_float(unsigned type)
{
    return type >= NETFOLD_FLOAT16 && type <= NETFOLD_COMPLEX128;
}

static inline bool nf_type_is_half(unsigned type)
{
    return type == NETFOLD_FLOAT16 || type == NETFOLD_BFLOAT16;
}

static inline bool nf_type_is_quantized(unsigned type)
{
    return type == NF_TYPE_INT8_GROUPS || type == NF_TYPE_INT4_GROUPS;
}

/* Whether it is a value with an index. */
static inline bool nf_type_is_located(unsigned type)
{
    return type >= NETFOLD_FLOAT32_INT32 && type < NF_TYPE_COUNT;
}

static inline bool nf_op_sums(unsigned op)
{
    return op == NETFOLD_SUM || op == NETFOLD_AVG;
}

/* Nodes never see an integer average, because the ranks send it as a long sum. */
static inline bool nf_is_integer_average(unsigned type, unsigned op)
{
    return type <= NETFOLD_UINT64 && op == NETFOLD_AVG;
}

/* Whether both are built in, and the operator applies to the type. */
static inline bool nf_op_applies(unsigned op, unsigned type)
{
    if (type <= NETFOLD_FLOAT64)
        return op <= (nf_type_is_float(type) ? NETFOLD_MAX : NETFOLD_LXOR);
    if (nf_type_is_located(type))
        return op == NETFOLD_MINLOC || op == NETFOLD_MAXLOC;
    return type < NF_TYPE_COUNT && nf_op_sums(op);
}

#endif
