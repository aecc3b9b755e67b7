/* CRC32C (Castagnoli), as in iSCSI and SCTP. It finds damage, and does not stop a forger. */
#ifndef NF_CRYPTO_CRC32C_H
#define NF_CRYPTO_CRC32C_H

#include <stddef.h>
#include <stdint.h>

#define NF_CRC32C_POLYNOMIAL 0x82f63b78U /* With its bits reversed. */

static inline uint32_t nf_crc32c_times_x(uint32_t state)
{
    return state >> 1 ^ (state & 1 ? NF_CRC32C_POLYNOMIAL : 0);
}

uint32_t nf_crc32c(const void *bytes, size_t size);

/* Copies the bytes, and returns the CRC of a message that ends with them. `before` is the CRC of
 * what precedes them. */
uint32_t nf_crc32c_copy(uint32_t before, void *copy, const void *bytes, size_t size);

/* As nf_crc32c(), without the processor's instructions. */
uint32_t nf_crc32c_portable(const void *bytes, size_t size);

#endif
