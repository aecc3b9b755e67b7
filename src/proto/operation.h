/* One collective call, and how its blocks are striped over a plan's lanes.
 *
 * Every collective is a fold of one vector, of which a rank gives one span and takes another. Those
 * that only copy are a bitwise OR of bytes, in which the spans that the ranks give do not meet. */
#ifndef NF_PROTO_OPERATION_H
#define NF_PROTO_OPERATION_H

#include "base/numbers.h"
#include "proto/plan.h"

enum nf_operation_state {
    NF_RUNNING,
    NF_SUCCEEDED,
    NF_FAILED,
    NF_REFUSED, /* on every rank, for one rank's bad index; the job goes on */
};

/* From `first` up to, but without, `end`. */
struct nf_span {
    uint64_t first;
    uint64_t end;
};

#define NF_ALL_BYTES ((struct nf_span){0, UINT64_MAX})

struct nf_sparse;

/* The caller owns it and fills in the first seven fields. It must stay put while it runs. */
struct nf_operation {
    const void *input; /* holds the span that this rank gives */
    void *output;      /* and the one that it takes */
    uint64_t count;    /* in a reduce-scatter or allgather, of one rank's segment */
    netfold_type type;
    netfold_op op;
    enum nf_collective collective;
    uint32_t root; /* 0 where there is none */

    /* In a task, and in a reduce by key. */
    struct nf_role {
        struct nf_span gives; /* bytes, as far as the vector has them */
        bool takes;
        bool may_measure; /* the split, on this piece of a task */
        uint32_t senders;
    } role;

    struct nf_sparse *sparse; /* if this is a stage of a sparse allreduce */
    uint64_t salt;            /* what else the ranks must agree on */

    enum nf_operation_state state;
    struct nf_operation *next; /* the one started after it */
    const struct nf_plan_set *set;
    uint64_t skipped; /* a bit for each lane that has no share of it, whatever the set says */
    const struct nf_payload_format *format;
    const struct nf_codec *codec; /* or NULL */
    bool calibrating;             /* it runs in stages, to measure the split */
    bool ordered;
    bool spare;      /* it takes the spare lanes, and the lead lane carries only an empty block */
    uint32_t size;   /* of an element, in bytes */
    uint32_t stride; /* the bytes of the vector in a full block */
    uint32_t total_share;
    uint32_t signature;
    uint64_t number;  /* of the call on this rank, from 1 */
    uint64_t ordinal; /* the same without the calls that were refused */
    uint64_t bytes;   /* of the whole vector */
    uint64_t segment; /* the bytes of `count` elements */
    /* The blocks of each segment, if every segment starts a new block. Otherwise 0. */
    uint64_t segment_blocks;
    struct nf_span gives; /* bytes of the vector */
    struct nf_span takes;
    uint64_t blocks;  /* at least 1 */
    uint64_t missing; /* blocks without a result */
    bool lead_done;   /* the first block's result has arrived */
    bool mismatched;
    uint32_t mismatch_lane;
    struct nf_mismatch mismatch;
};

static inline uint64_t nf_span_size(struct nf_span span)
{
    return span.end - span.first;
}

/* What two spans share. It may be empty. */
static inline struct nf_span nf_span_meet(struct nf_span a, struct nf_span b)
{
    uint64_t first = nf_max(a.first, b.first);

    return (struct nf_span){first, nf_max(nf_min(a.end, b.end), first)};
}

static inline bool nf_operation_copies(const struct nf_operation *operation)
{
    return operation->collective == NF_BROADCAST || operation->collective == NF_ALLGATHER ||
           operation->collective == NF_BY_KEY;
}

/* Whether more stages may follow, so that the lanes must wait at it. */
static inline bool nf_operation_is_staged(const struct nf_operation *operation)
{
    return operation->sparse || operation->calibrating;
}

/* How many times `count` elements the vector holds. */
uint32_t nf_operation_segments(const struct nf_operation *operation, uint32_t ranks);

/* The bytes in an element of an operator that applies to its type. */
uint32_t nf_operation_element_size(const struct nf_operation *operation,
                                   const struct nf_plan *plan);

/* Whether it is folded in order as 16-bit floats, so that one more edge would change its bits. */
bool nf_operation_rounds_on_edges(const struct nf_operation *operation, const struct nf_plan *plan);

/* Sets the sizes and the spans. */
void nf_operation_lay_out(struct nf_operation *operation, const struct nf_plan *plan,
                          uint32_t rank);

/* Readies an operation that is laid out to run as a rank's call `number`. */
void nf_operation_prepare(struct nf_operation *operation, const struct nf_plan *plan,
                          uint64_t number);

/* Makes a prepared operation one of so many slots for fragments, without a lead block. */
void nf_operation_carry_fragments(struct nf_operation *operation, const struct nf_plan *plan,
                                  uint64_t slots);

static inline uint32_t nf_operation_share(const struct nf_operation *operation, uint32_t lane)
{
    return operation->skipped >> lane & 1 ? 0 : operation->set->shares[lane];
}

/* The share of the lanes before this one. */
uint64_t nf_operation_share_before(const struct nf_operation *operation, uint32_t lane);

/* The blocks of a lane. */
struct nf_span nf_operation_stripe(const struct nf_operation *operation, uint32_t lane);

/* The bytes of the block that a lane sends after `sent` others of its stripe. */
struct nf_span nf_operation_block(const struct nf_operation *operation, struct nf_span stripe,
                                  uint64_t sent);

/* Whether this rank needs those bytes of the result from the network. */
static inline bool nf_operation_wants(const struct nf_operation *operation, struct nf_span bytes)
{
    if (nf_operation_copies(operation) &&
        nf_span_size(nf_span_meet(bytes, operation->gives)) == nf_span_size(bytes))
        return false;
    return nf_span_size(nf_span_meet(bytes, operation->takes)) > 0;
}

/* Copies what this rank takes of those bytes of the result, from `result`. */
void nf_operation_store(const struct nf_operation *operation, struct nf_span bytes,
                        const void *result);

#endif
