/* CRC32C by carry-less multiplication, with AVX-512. It is several times as fast as the CRC
 * instruction, and can copy the bytes in the same pass. */
#ifndef NF_CRYPTO_CRC32C_FOLDING_H
#define NF_CRYPTO_CRC32C_FOLDING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NF_CRC32C_VECTOR ((size_t)64)
#define NF_CRC32C_FOLDED_MIN (4 * NF_CRC32C_VECTOR)

/* Returns whether this processor can run nf_crc32c_fold(). */
bool nf_crc32c_folding_init(void);

/* Returns the state after the bytes, which are whole vectors and at least NF_CRC32C_FOLDED_MIN.
 * `copy` may be NULL. */
uint32_t nf_crc32c_fold(uint32_t state, void *copy, const void *bytes, size_t size);

#endif
