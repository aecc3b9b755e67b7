/* CRC32C (Castagnoli), as in iSCSI and SCTP. It finds damage, and does not stop a forger. */
#ifndef NF_CRYPTO_CRC32C_H
#define NF_CRYPTO_CRC32C_H

#include <stddef.h>
#include <stdint.h>

#define NF_CRC32C_POLYNOMIAL 0x82f63b78U /* With its bits reversed. */

uint32_t nf_crc32c(const void *bytes, size_t size);

/* The same without the processor's instruction. */
uint32_t nf_crc32c_portable(const void *bytes, size_t size);

#endif
