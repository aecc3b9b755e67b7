/* The stored format of a sketch. It is little-endian, and each array has at most 4 GiB.
 *
 *   Bytes          Field
 *   12             "\x89netfold sk\n".
 *   4              The version, 1.
 *   8              The seed of the keys' hash, which is XXH3's of 128 bits. sketch.c maps a hash to
 *                  counters, a register and bits.
 *   6 * 4          width, depth, heavy, precision, words and hashes, as in struct nf_sketch_shape.
 *                  An omitted kind has zeros.
 *   8              The total of all counts.
 *   8              The bytes that the heavy keys take.
 *   8 each         The width * depth counters, row by row.
 *   8 each         The Bloom filter's words.
 *   1 each         The 2^precision registers, or none if the precision is 0.
 *   4 + size each  The heavy keys in their order, each after its size.
 *   8              XXH3's 64-bit hash of all the above. */
#ifndef NF_TOOLS_APPS_SKETCH_FILE_H
#define NF_TOOLS_APPS_SKETCH_FILE_H

#include "tools/apps/sketch.h"
#include "util/output.h"

/* It does not commit the output. */
bool nf_sketch_save(const struct nf_sketch *sketch, struct nf_output *output,
                    struct nf_error *error);

/* `sketch` must be zeroed. Free it even on failure. */
bool nf_sketch_load(struct nf_sketch *sketch, const char *path, struct nf_error *error);

#endif
