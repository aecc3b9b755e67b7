/* Drops a payload's trailing zeros. */
#include "reduce/lossless.h"

#include <stdint.h>
#include <string.h>

size_t nf_lossless_encode(void *out, const void *in, size_t length, unsigned type)
{
    uint16_t original = (uint16_t)length;
    size_t kept = length;

    (void)type;
    while (kept > 0 && ((const char *)in)[kept - 1] == 0)
        kept--;
    if (sizeof original + kept >= length)
        return 0;
    memcpy(out, &original, sizeof original);
    memcpy((char *)out + sizeof original, in, kept);
    return sizeof original + kept;
}

size_t nf_lossless_decode(void *out, const void *in, size_t size)
{
    uint16_t length = 0;

    if (size < sizeof length)
        return 0;
    memcpy(&length, in, sizeof length);
    if (length > NF_LOSSLESS_MAX || size >= length)
        return 0;
    memset(out, 0, length);
    memcpy(out, (const char *)in + sizeof length, size - sizeof length);
    return length;
}
