/* Three summaries of a stream of keys, which merge by sum, maximum and OR. docs/tools.md has their
 * error bounds, and sketch_file.h their file. */
#ifndef NF_TOOLS_APPS_SKETCH_H
#define NF_TOOLS_APPS_SKETCH_H

#include "tools/apps/keyset.h"

#define NF_MILLION 1000000
#define NF_SKETCH_PART_MAX (UINT64_C(1) << 32) /* The most bytes in one of the three. */
#define NF_PRECISION_MIN 4
#define NF_PRECISION_MAX 18
#define NF_HASHES_MAX 32

/* This has no padding, and is written to the file as it is. The fields of an omitted sketch are
 * 0. */
struct nf_sketch_shape {
    uint64_t seed;
    uint32_t width;     /* Count-min: the counters in a row, a power of two. */
    uint32_t depth;     /* Count-min: the number of rows. */
    uint32_t heavy;     /* The share of the total that makes a key heavy, in millionths. */
    uint32_t precision; /* HyperLogLog has 2^precision registers. */
    uint32_t words;     /* Bloom filter: the number of 64-bit words. */
    uint32_t hashes;    /* Bloom filter: the bits set for each key. */
};

/* What the user asks for. An `error`, `precision` or `capacity` of 0 omits that sketch. */
struct nf_sketch_options {
    uint64_t seed;
    double error; /* The error of a count, as a share of the total. */
    double confidence;
    double heavy; /* With 0, it is derived from the error. */
    uint64_t precision;
    uint64_t capacity; /* The expected number of distinct keys. */
    double false_positives;
};

struct nf_sketch {
    struct nf_sketch_shape shape;
    uint64_t total;
    uint64_t *counters;
    uint8_t *registers;
    uint64_t *bits;
    struct nf_keyset heavy; /* The candidates for heavy hitters. */
    uint32_t prune_at;
    struct nf_arena arena;
};

bool nf_sketch_design(struct nf_sketch_shape *shape, const struct nf_sketch_options *options,
                      struct nf_error *error);

/* These return the lengths of `counters` and `registers`. */
static inline uint64_t nf_sketch_counters(const struct nf_sketch_shape *shape)
{
    return (uint64_t)shape->width * shape->depth;
}

static inline uint64_t nf_sketch_registers(const struct nf_sketch_shape *shape)
{
    return shape->precision > 0 ? UINT64_C(1) << shape->precision : 0;
}

void nf_sketch_init(struct nf_sketch *sketch, struct nf_sketch_shape shape);
void nf_sketch_free(struct nf_sketch *sketch);

void nf_sketch_add(struct nf_sketch *sketch, const netfold_pair *item);

/* Adds all that another sketch of the same shape has seen. Its heavy keys become candidates. */
void nf_sketch_absorb(struct nf_sketch *sketch, const struct nf_sketch *other);

/* Sets `heavy` to those of the keys whose counts reach this many millionths of the total, with
 * those counts as their values. */
void nf_sketch_keep_heavy(struct nf_sketch *sketch, const netfold_pair *keys, uint64_t count,
                          uint32_t millionths);

/* The share, in millionths, at which a key becomes a candidate on one rank. It is half of what
 * makes a key heavy. */
static inline uint32_t nf_sketch_candidacy(const struct nf_sketch_shape *shape)
{
    return shape->heavy / 2;
}

/* ---- Answers, each for a sketch that is there ---- */

/* A count is never too low. With the given confidence, it is too high by at most the error. */
uint64_t nf_sketch_count(const struct nf_sketch *sketch, const void *key, size_t size);
uint64_t nf_sketch_count_error(const struct nf_sketch *sketch);
double nf_sketch_confidence(const struct nf_sketch *sketch);

/* The error is the standard error, as a share of the answer. */
double nf_sketch_distinct(const struct nf_sketch *sketch);
double nf_sketch_distinct_error(const struct nf_sketch *sketch);

/* An answer of false is certain. */
bool nf_sketch_has(const struct nf_sketch *sketch, const void *key, size_t size);
double nf_sketch_false_positives(const struct nf_sketch *sketch);

#endif
