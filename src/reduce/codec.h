/* Codecs: other formats in which ranks send values to be summed. Nodes know nothing of them, and
 * see only a maximum of scales followed by a sum. docs/precision.md has the formats and their error
 * bounds. */
#ifndef NF_REDUCE_CODEC_H
#define NF_REDUCE_CODEC_H

#include "reduce/modes.h"
#include "reduce/types.h"

/* The nodes apply the caller's own operator, a sum or an average. */
#define NF_CALLERS_OP UINT16_MAX

/* The parameters for coding one block. No buffer needs alignment. */
struct nf_coding {
    const void *scales; /* The maximum over all ranks of what measure() gave. */
    size_t count;       /* The number of elements. */
    uint32_t ranks;
    bool average;
};

struct nf_codec {
    unsigned size; /* The bytes of an element on the wire. */
    unsigned type; /* The type as which the nodes fold it. */
    unsigned op;   /* The nodes' operator, or NF_CALLERS_OP. */
    unsigned scale_type;
    bool scales_each; /* There is a scale for each element, instead of one for the block. */
    /* This is NULL if the codec has no scales. */
    void (*measure)(void *scales, const void *values, size_t count);
    /* Whether a block with these scales must be sent unencoded. May be NULL. */
    bool (*declines)(const void *scales);
    void (*encode)(void *wire, const void *values, const struct nf_coding *coding);
    void (*decode)(void *values, const void *wire, const struct nf_coding *coding);
};

/* Returns NULL if the operation has no codec. */
const struct nf_codec *nf_codec_choose(struct nf_modes modes, unsigned type, unsigned op);

/* Whether such an operation has a codec, or is quantized if it is large enough. */
bool nf_may_recode(struct nf_modes modes, unsigned type, unsigned op);

#endif
