/* The other forms in which ranks send values to be summed. Nodes know nothing of them: they see a
 * maximum of scales, and then a sum. docs/precision.md has the formats and their error bounds. */
#ifndef NF_REDUCE_CODEC_H
#define NF_REDUCE_CODEC_H

#include "reduce/modes.h"
#include "reduce/types.h"

#define NF_CALLERS_OP UINT16_MAX /* the nodes get the sum or average as it was asked for */

/* One block's worth of work. No buffer needs alignment. */
struct nf_coding {
    const void *scales; /* the maximum over all ranks of what measure() gave */
    size_t count;       /* elements */
    uint32_t ranks;
    bool average;
};

struct nf_codec {
    unsigned size; /* of an element on the wire */
    unsigned type; /* what the nodes fold it as */
    unsigned op;   /* or NF_CALLERS_OP */
    unsigned scale_type;
    bool scales_each; /* a scale for each element, or else one for the block */
    /* NULL where there are no scales. */
    void (*measure)(void *scales, const void *values, size_t count);
    /* May be NULL. Whether a block with these scales has to travel as it is. */
    bool (*declines)(const void *scales);
    void (*encode)(void *wire, const void *values, const struct nf_coding *coding);
    void (*decode)(void *values, const void *wire, const struct nf_coding *coding);
};

/* NULL if the operation travels as it is. */
const struct nf_codec *nf_codec_choose(struct nf_modes modes, unsigned type, unsigned op);

#endif
