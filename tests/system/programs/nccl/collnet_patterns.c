#include "collnet_patterns.h"

#include "base/half.h"
#include "base/numbers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    size_t size;
    bool is_signed;
    uint64_t float_max; /* Sums of up to 16 such whole numbers are exact. 0 for an integer. */
} types[] = {
    [NCCL_INT8] = {1, true},
    [NCCL_UINT8] = {1, false},
    [NCCL_INT32] = {4, true},
    [NCCL_UINT32] = {4, false},
    [NCCL_INT64] = {8, true},
    [NCCL_UINT64] = {8, false},
    [NCCL_FLOAT16] = {2, true, 1 << 7},
    [NCCL_FLOAT32] = {4, true, 1 << 20},
    [NCCL_FLOAT64] = {8, true, 1ULL << 49},
    [NCCL_BFLOAT16] = {2, true, 1 << 4},
};

static uint64_t random_bits(int rank, size_t index)
{
    uint64_t bits = ((uint64_t)rank << 32 | index) + 1;

    for (int round = 0; round < 2; round++) {
        bits *= 0x9e3779b97f4a7c15;
        bits ^= bits >> 32;
    }
    return bits;
}

/* An integer is kept in the top bytes of a word, where it wraps and compares as its type does. */
static uint64_t fold_integers(enum nccl_type type, enum nccl_op op, uint64_t one, uint64_t other)
{
    bool is_less = types[type].is_signed ? (int64_t)one < (int64_t)other : one < other;

    if (op == NCCL_SUM)
        return one + other;
    if (op == NCCL_PROD)
        return one * (other >> (64 - 8 * types[type].size));
    return is_less == (op == NCCL_MIN) ? one : other;
}

static void make_integer(struct collnet_pattern *pattern, enum nccl_type type, enum nccl_op op,
                         size_t index, int rank, int ranks)
{
    size_t size = types[type].size;
    size_t shift = 64 - 8 * size;
    uint64_t input = random_bits(rank, index) << shift >> shift;
    uint64_t result = random_bits(0, index) << shift;

    for (int other = 1; other < ranks; other++)
        result = fold_integers(type, op, result, random_bits(other, index) << shift);
    result >>= shift;
    memcpy(pattern->input + index * size, &input, size); /* NCCL's hosts are little-endian. */
    memcpy(pattern->result + index * size, &result, size);
}

/* Returns the largest code of a wire that quantizes, or 0. */
static int wire_levels(void)
{
    const char *wire = getenv("NETFOLD_WIRE");

    if (wire && strcmp(wire, "int8") == 0)
        return 127;
    return wire && strcmp(wire, "int4") == 0 ? 7 : 0;
}

/* Never zero, whose sign would depend on the order. Factors are powers of two, to stay exact. A
 * quantized sum is exact if all elements of a vector have one magnitude, which its codes divide. */
static double random_float(enum nccl_type type, enum nccl_op op, int rank, size_t index)
{
    uint64_t bits = random_bits(rank, index);
    double magnitude = op == NCCL_PROD ? ldexp(1, (int)(bits % 3) - 1)
                                       : (double)(1 + bits % types[type].float_max);

    if (op == NCCL_SUM && wire_levels() > 0) {
        magnitude = wire_levels() << rank % 3;
        bits = random_bits(0, index);
    }
    return bits >> 63 ? -magnitude : magnitude;
}

static double fold_floats(enum nccl_op op, double one, double other)
{
    if (op == NCCL_SUM)
        return one + other;
    if (op == NCCL_PROD)
        return one * other;
    return op == NCCL_MIN ? fmin(one, other) : fmax(one, other);
}

static void store_float(enum nccl_type type, double value, char *values, size_t index)
{
    float single = (float)value;
    uint16_t half = type == NCCL_FLOAT16 ? nf_to_float16(single) : nf_to_bfloat16(single);
    const void *forms[] = {[2] = &half, [4] = &single, [8] = &value};
    size_t size = types[type].size;

    memcpy(values + index * size, forms[size], size);
}

static void make_float(struct collnet_pattern *pattern, enum nccl_type type, enum nccl_op op,
                       size_t index, int rank, int ranks)
{
    double result = random_float(type, op, 0, index);

    for (int other = 1; other < ranks; other++)
        result = fold_floats(op, result, random_float(type, op, other, index));
    store_float(type, random_float(type, op, rank, index), pattern->input, index);
    store_float(type, result, pattern->result, index);
}

const struct collnet_pattern *find_pattern(enum nccl_type type, enum nccl_op op, int rank,
                                           int ranks)
{
    static struct collnet_pattern patterns[NF_LENGTH(types)][NCCL_AVG];
    struct collnet_pattern *pattern = &patterns[type][op];

    if (pattern->element_size)
        return pattern;
    pattern->element_size = types[type].size;
    for (size_t index = 0; index < PATTERN_LENGTH; index++)
        (types[type].float_max ? make_float : make_integer)(pattern, type, op, index, rank, ranks);
    return pattern;
}

/* The bytes from `done` on that lie in one period. */
static size_t find_run(struct span span, size_t done, const char **run)
{
    size_t start = (span.offset + done) % span.period_size;

    *run = span.period + start;
    return nf_min(span.period_size - start, span.size - done);
}

void write_span(struct span span, char *buffer)
{
    for (size_t done = 0, size; done < span.size; done += size) {
        const char *run;

        size = find_run(span, done, &run);
        memcpy(buffer + done, run, size);
    }
}

bool holds_span(struct span span, const char *buffer)
{
    for (size_t done = 0, size; done < span.size; done += size) {
        const char *run;

        size = find_run(span, done, &run);
        if (memcmp(buffer + done, run, size) != 0)
            return false;
    }
    return true;
}
