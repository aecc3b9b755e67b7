/* Where a message is cut, for its streams. */
#ifndef NF_NCCL_NET_STRIPES_H
#define NF_NCCL_NET_STRIPES_H

#include <stddef.h>

/* Under NCCL's LL128, the GPU takes a line of this size as soon as its last bytes are there. So no
 * line may be split between two sockets. */
#define NF_LINE_SIZE 128

/* Returns the size of the first of `count` stripes, for a message of `size` bytes. */
static inline size_t nf_stripe_size(size_t size, size_t count)
{
    return count > 1 ? size / count / NF_LINE_SIZE * NF_LINE_SIZE : size;
}

#endif
