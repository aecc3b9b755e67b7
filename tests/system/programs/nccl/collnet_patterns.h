/* Inputs, and the results that a plain loop gives for them. They repeat, so that filling and
 * checking a buffer cost little more than a copy. */
#ifndef COLLNET_PATTERNS_H
#define COLLNET_PATTERNS_H

#include "abi.h"

#include <stdbool.h>

#define PATTERN_LENGTH 4099 /* A prime, so a block in the wrong place does not match. */

struct collnet_pattern {
    size_t element_size;
    char input[PATTERN_LENGTH * sizeof(uint64_t)]; /* This rank's. */
    char result[PATTERN_LENGTH * sizeof(uint64_t)];
};

/* Some bytes of a pattern's endless repetition. */
struct span {
    const char *period; /* A pattern's input or its result. */
    size_t period_size;
    size_t offset;
    size_t size;
};

/* Each is made on first use, so `rank` and `ranks` must not change. */
const struct collnet_pattern *find_pattern(enum nccl_type type, enum nccl_op op, int rank,
                                           int ranks);

void write_span(struct span span, char *buffer);
bool holds_span(struct span span, const char *buffer);

#endif
