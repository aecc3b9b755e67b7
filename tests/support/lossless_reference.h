/* A plain decoder that follows docs/protocol.md, and shares no code with the library's. */
#ifndef NF_TESTS_SUPPORT_LOSSLESS_REFERENCE_H
#define NF_TESTS_SUPPORT_LOSSLESS_REFERENCE_H

#include <stddef.h>
#include <stdint.h>

#define REFERENCE_METHODS 13

/* Returns the original length, or 0 if the input is malformed. Sets a bit in `methods` for each
 * method that a plane uses. */
size_t reference_decode(uint8_t *out, const uint8_t *in, size_t size, unsigned *methods);

#endif
