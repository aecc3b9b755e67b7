#include "tools/apps/sketch.h"

#include <math.h>
#include <xxhash.h>

#define HEAVY_DEFAULT 0.001
/* A heavy key's share is at least this many errors, so a candidate's is two. */
#define ERRORS_IN_HEAVY 4
#define CANDIDATES_MIN 1024

/* ---- Sizes ---- */

static bool design_counts(struct nf_sketch_shape *shape, const struct nf_sketch_options *options,
                          struct nf_error *error)
{
    double width = exp2(ceil(log2(M_E / options->error)));
    double depth = fmax(ceil(-log1p(-options->confidence)), 1);
    double least = ERRORS_IN_HEAVY * options->error;
    double heavy = options->heavy > 0 ? options->heavy : fmin(fmax(HEAVY_DEFAULT, least), 1);

    if (depth > NF_HASHES_MAX || width * depth * sizeof(uint64_t) > NF_SKETCH_PART_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "that --error and --confidence would take over 4 GiB or %d rows",
                       NF_HASHES_MAX);
    if (heavy < least * (1 - 1e-9) || heavy * NF_MILLION < 2)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "--heavy must be at least %d times --error, and 2 in a million",
                       ERRORS_IN_HEAVY);
    shape->width = (uint32_t)width;
    shape->depth = (uint32_t)depth;
    shape->heavy = (uint32_t)lround(heavy * NF_MILLION);
    return true;
}

static bool design_bloom(struct nf_sketch_shape *shape, const struct nf_sketch_options *options,
                         struct nf_error *error)
{
    double hashes = -log2(options->false_positives);
    double words = ceil(fmax(hashes, 1) / M_LN2 * (double)options->capacity / 64);

    if (hashes > NF_HASHES_MAX || words * sizeof(uint64_t) > NF_SKETCH_PART_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "that --capacity and --false-positives would take over 4 GiB or %d hashes",
                       NF_HASHES_MAX);
    shape->words = (uint32_t)words;
    shape->hashes = (uint32_t)fmax(round(hashes), 1);
    return true;
}

bool nf_sketch_design(struct nf_sketch_shape *shape, const struct nf_sketch_options *options,
                      struct nf_error *error)
{
    *shape = (struct nf_sketch_shape){options->seed, .precision = (uint32_t)options->precision};
    return (options->error == 0 || design_counts(shape, options, error)) &&
           (options->capacity == 0 || design_bloom(shape, options, error));
}

void nf_sketch_init(struct nf_sketch *sketch, struct nf_sketch_shape shape)
{
    *sketch = (struct nf_sketch){shape, .prune_at = CANDIDATES_MIN};
    sketch->counters = NF_NEW(&sketch->arena, uint64_t, nf_sketch_counters(&shape));
    sketch->registers = NF_NEW(&sketch->arena, uint8_t, nf_sketch_registers(&shape));
    sketch->bits = NF_NEW(&sketch->arena, uint64_t, shape.words);
}

void nf_sketch_free(struct nf_sketch *sketch)
{
    nf_keyset_free(&sketch->heavy);
    nf_arena_free(&sketch->arena);
}

/* ---- Hashing. It is a part of the file's format. ---- */

static XXH128_hash_t hash_of(const struct nf_sketch *sketch, const void *key, size_t size)
{
    return XXH3_128bits_withSeed(key, size, sketch->shape.seed);
}

/* Without the mixing, two keys that collided in two rows would collide in all. */
static uint64_t *counter_of(const struct nf_sketch *sketch, XXH128_hash_t hash, uint64_t row)
{
    uint64_t width = sketch->shape.width;

    return &sketch->counters[row * width + (nf_mix(hash.low64 + row * hash.high64) & (width - 1))];
}

static uint64_t bit_of(const struct nf_sketch *sketch, XXH128_hash_t hash, uint64_t nth)
{
    return (uint64_t)((nf_uint128)(hash.low64 + nth * hash.high64) * sketch->shape.words * 64 >>
                      64);
}

/* ---- Count-min ---- */

uint64_t nf_sketch_count(const struct nf_sketch *sketch, const void *key, size_t size)
{
    XXH128_hash_t hash = hash_of(sketch, key, size);
    uint64_t least = UINT64_MAX;

    for (uint32_t row = 0; row < sketch->shape.depth; row++)
        least = nf_min(least, *counter_of(sketch, hash, row));
    return least;
}

uint64_t nf_sketch_count_error(const struct nf_sketch *sketch)
{
    double error = M_E / sketch->shape.width * (double)sketch->total;

    return error < (double)sketch->total ? (uint64_t)error : sketch->total;
}

double nf_sketch_confidence(const struct nf_sketch *sketch)
{
    return -expm1(-(double)sketch->shape.depth);
}

static bool reaches(const struct nf_sketch *sketch, uint64_t count, uint32_t millionths)
{
    return count > 0 && (nf_uint128)count * NF_MILLION >= (nf_uint128)sketch->total * millionths;
}

void nf_sketch_keep_heavy(struct nf_sketch *sketch, const netfold_pair *keys, uint64_t count,
                          uint32_t millionths)
{
    struct nf_keyset kept = {0};

    for (uint64_t i = 0; i < count; i++) {
        uint64_t estimate = nf_sketch_count(sketch, keys[i].key, keys[i].size);

        if (reaches(sketch, estimate, millionths))
            nf_keyset_find(&kept, keys[i].key, keys[i].size)->value.integer = (int64_t)estimate;
    }
    nf_keyset_free(&sketch->heavy);
    sketch->heavy = kept;
    sketch->prune_at = 2 * kept.pairs.count + CANDIDATES_MIN;
}

/* A key that is a candidate at the end was one when it was last seen, and has been one since. */
static void count(struct nf_sketch *sketch, XXH128_hash_t hash, const netfold_pair *item)
{
    uint32_t candidacy = nf_sketch_candidacy(&sketch->shape);
    uint64_t least = UINT64_MAX;

    for (uint32_t row = 0; row < sketch->shape.depth; row++)
        least = nf_min(least, *counter_of(sketch, hash, row) += (uint64_t)item->value.integer);
    if (!reaches(sketch, least, candidacy))
        return;
    nf_keyset_find(&sketch->heavy, item->key, item->size);
    if (sketch->heavy.pairs.count >= sketch->prune_at)
        nf_sketch_keep_heavy(sketch, sketch->heavy.pairs.at, sketch->heavy.pairs.count, candidacy);
}

/* ---- HyperLogLog, with the estimator of Ertl (arXiv:1702.01284), which needs no tables ---- */

static void note_distinct(const struct nf_sketch *sketch, XXH128_hash_t hash)
{
    uint32_t precision = sketch->shape.precision;
    uint8_t *place = &sketch->registers[hash.high64 >> (64 - precision)];
    uint64_t rest = hash.high64 << precision | UINT64_C(1) << (precision - 1);

    *place = (uint8_t)nf_max(*place, (uint64_t)__builtin_clzll(rest) + 1);
}

/* What the share `x` of empty registers adds to the harmonic sum. */
static double sigma(double x)
{
    double sum = x;

    for (int k = 0; k < 64; k++) {
        x *= x;
        sum += ldexp(x, k);
    }
    return sum;
}

/* Full registers would need a correction of their own only near 2^64 keys. */
double nf_sketch_distinct(const struct nf_sketch *sketch)
{
    uint64_t registers = nf_sketch_registers(&sketch->shape);
    double m = (double)registers;
    uint64_t empty = 0;
    double sum = 0;

    for (uint64_t i = 0; i < registers; i++) {
        empty += sketch->registers[i] == 0;
        sum += sketch->registers[i] > 0 ? ldexp(1, -sketch->registers[i]) : 0;
    }
    return empty == registers ? 0 : m * m / (2 * M_LN2 * (sum + m * sigma((double)empty / m)));
}

double nf_sketch_distinct_error(const struct nf_sketch *sketch)
{
    return 1.04 / sqrt((double)nf_sketch_registers(&sketch->shape));
}

/* ---- Bloom ---- */

bool nf_sketch_has(const struct nf_sketch *sketch, const void *key, size_t size)
{
    XXH128_hash_t hash = hash_of(sketch, key, size);
    bool all = true;

    for (uint32_t nth = 0; nth < sketch->shape.hashes; nth++)
        all &= nf_bits_get(sketch->bits, bit_of(sketch, hash, nth));
    return all;
}

double nf_sketch_false_positives(const struct nf_sketch *sketch)
{
    uint64_t set = 0;

    for (uint32_t word = 0; word < sketch->shape.words; word++)
        set += nf_count_bits(sketch->bits[word]);
    return pow((double)set / 64 / sketch->shape.words, sketch->shape.hashes);
}

/* ---- All three ---- */

void nf_sketch_add(struct nf_sketch *sketch, const netfold_pair *item)
{
    XXH128_hash_t hash = hash_of(sketch, item->key, item->size);

    sketch->total += (uint64_t)item->value.integer;
    for (uint32_t nth = 0; nth < sketch->shape.hashes; nth++)
        nf_bits_set(sketch->bits, bit_of(sketch, hash, nth));
    if (sketch->shape.precision > 0)
        note_distinct(sketch, hash);
    if (sketch->shape.depth > 0)
        count(sketch, hash, item);
}

void nf_sketch_absorb(struct nf_sketch *sketch, const struct nf_sketch *other)
{
    sketch->total += other->total;
    for (uint64_t i = 0; i < nf_sketch_counters(&sketch->shape); i++)
        sketch->counters[i] += other->counters[i];
    for (uint64_t i = 0; i < nf_sketch_registers(&sketch->shape); i++)
        sketch->registers[i] = (uint8_t)nf_max(sketch->registers[i], other->registers[i]);
    for (uint32_t i = 0; i < sketch->shape.words; i++)
        sketch->bits[i] |= other->bits[i];
    for (uint32_t i = 0; i < other->heavy.pairs.count; i++)
        nf_keyset_find(&sketch->heavy, other->heavy.pairs.at[i].key, other->heavy.pairs.at[i].size);
}
