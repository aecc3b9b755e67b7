#include "reduce/sample.h"

#include "base/half.h"
#include "base/numbers.h"

#include <string.h>

#define QUANTIZED_GIVERS_MAX 128 /* The ranks after so many give zeros to a quantized sum. */

static uint64_t draw(const struct nf_sample *sample, uint32_t rank, uint64_t index)
{
    return nf_mix(sample->salt + ((uint64_t)rank << 40) + index);
}

/* ---- Integers, held in 64 bits with the sign extended ---- */

static bool is_signed(netfold_type type)
{
    return type % 2 == 0;
}

static uint64_t wrap(netfold_type type, uint64_t value)
{
    unsigned spare = 64 - 8 * nf_type_size(type);

    value <<= spare;
    return is_signed(type) ? (uint64_t)((int64_t)value >> spare) : value >> spare;
}

/* Each operator gets inputs whose result still depends on every rank, however many there are. */
static uint64_t integer_input(const struct nf_sample *sample, uint32_t rank, uint64_t index)
{
    uint64_t bits = draw(sample, rank, index);
    bool rare = nf_mix(bits) % (sample->ranks + 1) == 0;

    if (sample->op == NETFOLD_PROD)
        bits |= 1;
    else if (sample->op == NETFOLD_BAND && !rare)
        bits = UINT64_MAX;
    else if (sample->op >= NETFOLD_BOR && sample->op != NETFOLD_BXOR &&
             rare == (sample->op == NETFOLD_LAND))
        bits = 0;
    return wrap(sample->type, bits);
}

static uint64_t combine_integers(const struct nf_sample *sample, uint64_t a, uint64_t b)
{
    bool less = is_signed(sample->type) ? (int64_t)a < (int64_t)b : a < b;

    switch (sample->op) {
    case NETFOLD_PROD:
        return a * b;
    case NETFOLD_MIN:
        return less ? a : b;
    case NETFOLD_MAX:
        return less ? b : a;
    case NETFOLD_BAND:
        return a & b;
    case NETFOLD_BOR:
        return a | b;
    case NETFOLD_BXOR:
        return a ^ b;
    case NETFOLD_LAND:
        return a && b;
    case NETFOLD_LOR:
        return a || b;
    case NETFOLD_LXOR:
        return !a != !b;
    default:
        return a + b;
    }
}

static uint64_t integer_average(const struct nf_sample *sample, uint64_t index)
{
    __extension__ __int128 total = 0;

    for (uint32_t rank = 0; rank < sample->ranks; rank++) {
        uint64_t value = integer_input(sample, rank, index);

        if (is_signed(sample->type))
            total += (int64_t)value;
        else
            total += value;
    }
    return (uint64_t)(total / nf_max(sample->ranks, 1));
}

static uint64_t integer_result(const struct nf_sample *sample, uint64_t index)
{
    uint64_t total = integer_input(sample, 0, index);

    if (sample->op == NETFOLD_AVG)
        return integer_average(sample, index);
    for (uint32_t rank = 1; rank < sample->ranks; rank++)
        total = combine_integers(sample, total, integer_input(sample, rank, index));
    total = wrap(sample->type, total);
    return sample->op >= NETFOLD_LAND ? total != 0 : total;
}

/* ---- Floats ---- */

/* A rank's vector is its own factor times a common one of zeros and the largest codes. So any
 * partial sum needs only a scale that bfloat16 holds. So does an average, which is 1 or 0 times
 * that vector. */
static double quantized_input(const struct nf_sample *sample, uint32_t rank, uint64_t index)
{
    int code = nf_quantized_levels(sample->quantized) * ((int)(draw(sample, 0, index) % 3) - 1);
    bool cancels = sample->op == NETFOLD_AVG && sample->ranks > QUANTIZED_GIVERS_MAX;

    if (rank >= QUANTIZED_GIVERS_MAX)
        return 0;
    if (rank % 2 == 1)
        return (cancels ? -4 : -2) * code;
    return rank + 1 == sample->ranks ? code : 4 * code;
}

/* bfloat16 is exact only up to 256, so 16-bit inputs are tiny, and sparse in large jobs. */
static double float_input(const struct nf_sample *sample, uint32_t rank, uint64_t index)
{
    uint64_t bits = draw(sample, rank, index);
    double sign = bits >> 63 ? -1 : 1;

    if (sample->quantized)
        return quantized_input(sample, rank, index);
    if (sample->op == NETFOLD_PROD)
        return index % sample->ranks == rank ? 3 * sign : sign;
    if (nf_type_size(sample->type) > 2 && !sample->coarse)
        return sign * (double)(1 + bits % 1000);
    return (rank + index) % nf_divide_up(sample->ranks, 64) ? 0 : sign * (double)(1 + bits % 4);
}

static double float_result(const struct nf_sample *sample, uint64_t index)
{
    double total = float_input(sample, 0, index);

    for (uint32_t rank = 1; rank < sample->ranks; rank++) {
        double value = float_input(sample, rank, index);

        if (sample->op == NETFOLD_SUM || sample->op == NETFOLD_AVG)
            total += value;
        else if (sample->op == NETFOLD_PROD)
            total *= value;
        else if ((value < total) == (sample->op == NETFOLD_MIN))
            total = value;
    }
    if (sample->op == NETFOLD_AVG)
        total /= sample->ranks;
    return sample->coarse ? nf_from_bfloat16(nf_to_bfloat16((float)total)) : total;
}

static uint64_t float_bits(netfold_type type, double value)
{
    uint64_t bits = 0;

    switch (type) {
    case NETFOLD_FLOAT16:
        return nf_to_float16((float)value);
    case NETFOLD_BFLOAT16:
        return nf_to_bfloat16((float)value);
    case NETFOLD_FLOAT32:
        return (union nf_float_bits){.value = (float)value}.bits;
    default:
        memcpy(&bits, &value, sizeof bits);
        return bits;
    }
}

/* ---- Values with an index: so few values that there are ties ---- */

struct located {
    int64_t value;
    int64_t index;
};

static struct located located_input(const struct nf_sample *sample, uint32_t rank, uint64_t index)
{
    uint64_t bits = draw(sample, rank, index);

    return (struct located){(int64_t)(bits % 7) - 3, (int32_t)(bits >> 32)};
}

static struct located located_result(const struct nf_sample *sample, uint64_t index)
{
    struct located best = located_input(sample, 0, index);

    for (uint32_t rank = 1; rank < sample->ranks; rank++) {
        struct located other = located_input(sample, rank, index);

        if (other.value == best.value
                ? other.index < best.index
                : (other.value < best.value) == (sample->op == NETFOLD_MINLOC))
            best = other;
    }
    return best;
}

static void store_located(netfold_type type, void *vector, uint64_t index, struct located pair)
{
    size_t half = nf_type_size(type) / 2;
    char *element = (char *)vector + index * 2 * half;
    uint64_t value = (uint64_t)pair.value;

    if (type == NETFOLD_FLOAT32_INT32)
        value = float_bits(NETFOLD_FLOAT32, (double)pair.value);
    else if (type == NETFOLD_FLOAT64_INT32 || type == NETFOLD_FLOAT64_INT64)
        value = float_bits(NETFOLD_FLOAT64, (double)pair.value);
    memcpy(element, &value, half);
    memcpy(element + half, &pair.index, half);
}

/* ---- Vectors ---- */

static void store(netfold_type type, void *vector, uint64_t index, uint64_t bits)
{
    memcpy((char *)vector + index * nf_type_size(type), &bits, nf_type_size(type));
}

/* A complex sample is a real one of twice the length. */
static struct nf_sample in_parts(struct nf_sample sample)
{
    unsigned part = nf_type_part(sample.type);

    sample.count *= nf_type_size(sample.type) / nf_type_size(part);
    sample.type = (netfold_type)part;
    return sample;
}

void nf_sample_input(const struct nf_sample *sample, uint32_t rank, void *vector)
{
    struct nf_sample real = in_parts(*sample);

    for (uint64_t i = 0; i < real.count; i++) {
        if (nf_type_is_located(real.type))
            store_located(real.type, vector, i, located_input(&real, rank, i));
        else if (nf_type_is_float(real.type))
            store(real.type, vector, i, float_bits(real.type, float_input(&real, rank, i)));
        else
            store(real.type, vector, i, integer_input(&real, rank, i));
    }
}

void nf_sample_result(const struct nf_sample *sample, void *vector)
{
    struct nf_sample real = in_parts(*sample);

    for (uint64_t i = 0; i < real.count; i++) {
        if (nf_type_is_located(real.type))
            store_located(real.type, vector, i, located_result(&real, i));
        else if (nf_type_is_float(real.type))
            store(real.type, vector, i, float_bits(real.type, float_result(&real, i)));
        else
            store(real.type, vector, i, integer_result(&real, i));
    }
}

void nf_sample_store(netfold_type type, void *vector, uint64_t index, double value)
{
    store(type, vector, index,
          nf_type_is_float(type) ? float_bits(type, value) : (uint64_t)(int64_t)value);
}
