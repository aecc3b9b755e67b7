#include "reduce/types.h"

const char *nf_type_name(unsigned type)
{
    static const char *const names[NF_TYPE_COUNT] = {
        "int8",          "uint8",       "int16",       "uint16",        "int32",
        "uint32",        "int64",       "uint64",      "float16",       "bfloat16",
        "float32",       "float64",     "complex64",   "complex128",    "float32_int32",
        "float64_int32", "int32_int32", "int64_int32", "float64_int64", "int64_int64",
    };

    if (type == NETFOLD_CUSTOM)
        return "custom";
    return type < NF_TYPE_COUNT ? names[type] : "unknown";
}

const char *nf_op_name(unsigned op)
{
    static const char *const names[NF_OP_COUNT] = {
        "sum",  "prod", "avg", "min",  "max",    "band",   "bor",
        "bxor", "land", "lor", "lxor", "minloc", "maxloc",
    };

    return op < NF_OP_COUNT ? names[op] : "unknown";
}
