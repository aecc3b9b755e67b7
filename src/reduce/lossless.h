/* Lossless compression of one packet's payload, in the format of docs/protocol.md. No
 * buffer needs alignment, nothing beyond the input is read, and the output must not overlap it. */
#ifndef NF_REDUCE_LOSSLESS_H
#define NF_REDUCE_LOSSLESS_H

#include <stddef.h>

#define NF_LOSSLESS_MAX 8928 /* The most bytes that are compressed at a time. */
/* The size of both functions' output buffers. They may overwrite all of it. */
#define NF_LOSSLESS_BUFFER (NF_LOSSLESS_MAX + 1024)

/* Returns the compressed size, or 0 if that would not be less than `length`. `type` is a hint, and
 * may have any value. Unless it is a built-in type of two bytes or more, the elements' width is
 * guessed. */
size_t nf_lossless_encode(void *out, const void *in, size_t length, unsigned type);

/* Returns the original length, or 0 if the `size` bytes are malformed. */
size_t nf_lossless_decode(void *out, const void *in, size_t size);

#endif
