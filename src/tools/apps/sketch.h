/* Three summaries of a stream of keys, which merge by sum, maximum and OR. docs/tools.md has their
 * error bounds and their file. */
#ifndef NF_TOOLS_APPS_SKETCH_H
#define NF_TOOLS_APPS_SKETCH_H

#include "tools/apps/keyset.h"

#define NF_MILLION 1000000
#define NF_SKETCH_PART_MAX (UINT64_C(1) << 32) /* bytes */
#define NF_PRECISION_MIN 4
#define NF_PRECISION_MAX 18
#define NF_HASHES_MAX 32

/* It has no padding, and lies in the file as it is. A sketch that is left out has zeros. */
struct nf_sketch_shape {
    uint64_t seed;
    uint32_t width;     /* count-min: counters in a row, a power of two */
    uint32_t depth;     /* and rows */
    uint32_t heavy;     /* millionths of the total that make a key heavy */
    uint32_t precision; /* HyperLogLog: it has 2^precision registers */
    uint32_t words;     /* Bloom: of 64 bits */
    uint32_t hashes;    /* and bits for each key */
};

/* What users ask for. An `error` or `capacity` of 0 leaves that sketch out, as a `precision` does.
 */
struct nf_sketch_wishes {
    uint64_t seed;
    double error; /* of a count, as a share of the total */
    double confidence;
    double heavy; /* 0 goes by the error */
    uint64_t precision;
    uint64_t capacity; /* distinct keys */
    double false_positives;
};

struct nf_sketch {
    struct nf_sketch_shape shape;
    uint64_t total;
    uint64_t *counters;
    uint8_t *registers;
    uint64_t *bits;
    struct nf_keyset heavy; /* the keys that may be */
    uint32_t prune_at;
    struct nf_arena arena;
};

bool nf_sketch_design(struct nf_sketch_shape *shape, const struct nf_sketch_wishes *wishes,
                      struct nf_error *error);

/* The elements of `counters` and `registers`. */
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

/* Makes `heavy` those of the keys whose counts reach so many millionths of the total. Their values
 * become those counts. */
void nf_sketch_keep_heavy(struct nf_sketch *sketch, const netfold_pair *keys, uint64_t count,
                          uint32_t millionths);

/* A rank's candidates reach this, which is lower than what makes a key heavy. */
static inline uint32_t nf_sketch_candidacy(const struct nf_sketch_shape *shape)
{
    return shape->heavy / 2;
}

/* ---- Answers, each for a sketch that is there ---- */

/* Never too low. With that confidence, too high by at most the error. */
uint64_t nf_sketch_count(const struct nf_sketch *sketch, const void *key, size_t size);
uint64_t nf_sketch_count_error(const struct nf_sketch *sketch);
double nf_sketch_confidence(const struct nf_sketch *sketch);

/* The error is the standard one, as a share of the answer. */
double nf_sketch_distinct(const struct nf_sketch *sketch);
double nf_sketch_distinct_error(const struct nf_sketch *sketch);

/* False is certain. */
bool nf_sketch_has(const struct nf_sketch *sketch, const void *key, size_t size);
double nf_sketch_false_positives(const struct nf_sketch *sketch);

#endif
