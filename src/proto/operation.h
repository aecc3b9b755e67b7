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
    /* One rank passed a bad index. Every rank refuses the call, and the job goes on. */
    NF_REFUSED,
};

/* The half-open range [first, end). */
struct nf_span {
    uint64_t first;
    uint64_t end;
};

#define NF_ALL_BYTES ((struct nf_span){0, UINT64_MAX})

/* Where all segments share the aggregators' lanes, each sends this many blocks in a turn. A lane's
 * window should hold a few turns. */
#define NF_DEALT_TURN 16U

struct nf_sparse;

/* The caller owns this, and fills in the first seven fields. It must not move while it runs. */
struct nf_operation {
    const void *input; /* Holds the span that this rank gives. */
    void *output;      /* Receives the span that this rank takes. */
    /* Elements in the vector, or in one rank's segment of a reduce-scatter or an allgather. */
    uint64_t count;
    netfold_type type;
    netfold_op op;
    enum nf_collective collective;
    uint32_t root; /* 0 if the collective has no root. */

    /* This rank's role in a task or in a reduce by key. */
    struct nf_role {
        /* The bytes that it gives. The span may run past the vector's end. */
        struct nf_span gives;
        bool takes;
        bool may_measure; /* This piece of a task may be used to calibrate the shares. */
        uint32_t senders;
    } role;

    struct nf_sparse *sparse; /* The sparse allreduce of which this is a stage, or NULL. */
    uint64_t salt;            /* A hash of any further arguments that the ranks must agree on. */
    /* Where this is a slice of a call: the bytes of the call's vector before it, and after it. */
    uint64_t bytes_before;
    uint64_t bytes_after;

    enum nf_operation_state state;
    struct nf_operation *next; /* The operation that was started after this one. */
    const struct nf_plan_set *set;
    uint64_t skipped; /* A bit for each lane that gets no share, whatever the set says. */
    const struct nf_payload_format *format;
    const struct nf_codec *codec; /* NULL if it has none. */
    uint8_t quantized;            /* The type of its packets if it is quantized, and otherwise 0. */
    bool calibrating;             /* It runs in stages, which are timed to calibrate the shares. */
    bool timed; /* Its time counts in that calibration, so it is not compressed. */
    bool ordered;
    bool mirrored;   /* Its blocks on the lead lane go to two roots. See proto/mirror.h. */
    bool spare;      /* It takes the spare lanes, and the lead lane carries only an empty block. */
    bool duplex;     /* It takes a duplex set. */
    bool keeps_own;  /* No rank sends its own segment. See proto/own_segment.h. */
    uint32_t size;   /* Bytes in an element. */
    uint32_t stride; /* Bytes of the vector in a full block. */
    uint32_t rank;   /* The rank that it is laid out for. */
    uint32_t total_share;
    uint32_t signature;
    uint64_t number;  /* Counts this rank's calls from 1. */
    uint64_t ordinal; /* Counts this rank's calls from 1, without those that were refused. */
    uint64_t bytes;   /* Bytes in the whole vector. */
    uint64_t segment; /* Bytes in `count` elements. */
    /* Blocks in each segment, if every segment starts a new block. Otherwise 0. */
    uint64_t segment_blocks;
    /* The bytes of the vector that this rank gives, and those that it takes. */
    struct nf_span gives;
    struct nf_span takes;
    uint64_t blocks; /* How many blocks it has: at least 1. */
    /* How many chunks lie between two that a lane sends in turn. 0 keeps the blocks' order. */
    uint64_t chunk_step;
    uint64_t missing; /* How many blocks lack their result. */
    bool lead_done;   /* The first block's result has arrived. */
    bool mismatched;
    uint32_t mismatch_lane; /* NF_ABSENT if the record names ranks in place of children. */
    struct nf_mismatch mismatch;
};

static inline uint64_t nf_span_size(struct nf_span span)
{
    return span.end - span.first;
}

/* Returns the intersection of two spans, which may be empty. */
static inline struct nf_span nf_span_intersect(struct nf_span a, struct nf_span b)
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

/* Returns how many segments of `count` elements the vector holds. */
uint32_t nf_operation_segments(const struct nf_operation *operation, uint32_t ranks);

/* Returns an element's size in bytes. The operator must apply to the type. */
uint32_t nf_operation_element_size(const struct nf_operation *operation,
                                   const struct nf_plan *plan);

/* Returns the type of the packets of an operation that is laid out, or 0 if it is not quantized.
 * The whole call decides, so that all its slices travel alike. */
unsigned nf_operation_choose_quantized(const struct nf_operation *operation,
                                       const struct nf_plan *plan);

/* Whether it may be quantized, or is folded in order as 16-bit floats, so that one more edge would
 * change its bits. */
bool nf_operation_rounds_on_edges(const struct nf_operation *operation, const struct nf_plan *plan);

/* Sets the sizes and the spans. They do not depend on the plan's trees or block size. */
void nf_operation_lay_out(struct nf_operation *operation, const struct nf_plan *plan,
                          uint32_t rank);

/* Returns a hash of the arguments that the ranks must agree on in their call `number`. */
uint32_t nf_operation_signature(const struct nf_operation *operation, uint64_t number);

/* Prepares an operation that is laid out to run on `plan`, as the rank's call `number`. */
void nf_operation_prepare(struct nf_operation *operation, const struct nf_plan *plan,
                          uint64_t number);

/* Prepares a prepared operation again, to run on the plan's duplex set for its collective. */
void nf_operation_prepare_duplex(struct nf_operation *operation, const struct nf_plan *plan);

/* These convert between bytes of a prepared operation's vector and the load that they put on a
 * link, in bytes. The two differ only where it is quantized. */
uint64_t nf_operation_load(const struct nf_operation *operation, uint64_t bytes);
uint64_t nf_operation_bytes_for(const struct nf_operation *operation, uint64_t load);

/* Changes a prepared operation to carry sparse fragments in `slots` slots, with no lead block. */
void nf_operation_carry_fragments(struct nf_operation *operation, const struct nf_plan *plan,
                                  uint64_t slots);

static inline uint32_t nf_operation_share(const struct nf_operation *operation, uint32_t lane)
{
    return operation->skipped >> lane & 1 ? 0 : operation->set->shares[lane];
}

/* Returns the total share of the lanes before this one. */
uint64_t nf_operation_share_before(const struct nf_operation *operation, uint32_t lane);

/* Returns the range of blocks that a lane carries, before they are interleaved. */
struct nf_span nf_operation_stripe(const struct nf_operation *operation, uint32_t lane);

/* Returns the bytes of the block that a lane sends after `sent` others of its stripe. */
struct nf_span nf_operation_block(const struct nf_operation *operation, struct nf_span stripe,
                                  uint64_t sent);

/* Whether this rank needs those bytes of the result from the network. */
static inline bool nf_operation_wants(const struct nf_operation *operation, struct nf_span bytes)
{
    if (nf_operation_copies(operation) &&
        nf_span_size(nf_span_intersect(bytes, operation->gives)) == nf_span_size(bytes))
        return false;
    return nf_span_size(nf_span_intersect(bytes, operation->takes)) > 0;
}

/* `result` holds those bytes of the result. This copies the part that the rank takes to its
 * output. */
void nf_operation_store(const struct nf_operation *operation, struct nf_span bytes,
                        const void *result);

/* The caller's vector is rarely in the cache, so this fetches the block after next. `left` counts
 * the bytes from `block` to the vector's end. GCC drops a call to it unless it is inlined first. */
static inline __attribute__((always_inline)) void nf_prefetch_ahead(const char *block,
                                                                    uint64_t size, uint64_t left)
{
    for (uint64_t at = 2 * size; at < nf_min(3 * size, left); at += NF_CACHE_LINE)
        __builtin_prefetch(block + at);
}

#endif
