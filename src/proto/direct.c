#include "proto/direct.h"

#include "proto/direct_fold.h"
#include "proto/payload_format.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* A cell's payload. Larger ones leave the cache, and smaller ones take more rounds. */
#define CELL_BYTES (256 * NF_KIB)
/* Up to these sizes of one vector and of all, a round costs more than folding it all everywhere. */
#define WHOLE_BYTES (8 * NF_KIB)
#define WHOLE_BYTES_OF_ALL (64 * NF_KIB)
/* A broadcast or a reduce moves in so many pieces, unless they would be shorter than this. */
#define STREAM_PIECES 8
#define STREAM_PIECE_MIN (16 * NF_KIB)
#define PIECE_MIN (4 * NF_KIB) /* A cell holds at least this much for each rank. */
/* The lanes round 16-bit floats after each group of so many ranks. This path never does. */
#define HALF_RANKS_MAX 16

struct cell {
    _Atomic uint32_t stamp; /* The last round for which the cell was filled. */
    /* In an operation's first round, these four are the rank's call. */
    uint32_t signature;
    uint16_t op;
    uint8_t type;
    uint8_t collective;
    _Alignas(16) char few[48]; /* So few bytes cross to another core with the stamp. */
    char many[];
};

_Static_assert(sizeof(struct cell) == NF_CACHE_LINE, "a cell's payload starts a cache line");

/* How an operation's vector moves. It is cut into parts, and each round moves a piece of each. */
enum pattern {
    COMPARE, /* Nothing moves. */
    COPY,    /* A part is given by one rank, and copied by the others. */
    FOLD,    /* There is one part, and each rank that takes it folds all of it. */
    SCATTER, /* Each rank folds one part. */
    /* The same, and it passes each folded piece on in the next round. */
    SCATTER_GATHER,
};

struct nf_direct {
    const struct nf_plan *plan;
    struct nf_direct_memory *memory;
    struct nf_counters *counters;
    uint32_t rank;
    size_t capacity; /* The bytes of a cell's payload. */

    uint32_t round;   /* The last that this rank has stamped. It wraps. */
    uint32_t stamped; /* All ranks below this one are known to have stamped that round. */

    /* The operation that was begun last. */
    uint64_t ordinal;
    enum pattern pattern;
    uint64_t part;  /* The bytes of a part. The last ones may be shorter. */
    uint64_t piece; /* The most bytes of a part that one round moves. */
    uint64_t step;  /* How many of its rounds this rank has taken. */
    uint64_t steps;
    size_t payload_at; /* Where its bytes start in a cell. */

    struct nf_direct_fold fold;
};

/* ---- Cells ---- */

static size_t capacity_for(uint32_t ranks)
{
    return nf_max(CELL_BYTES, ranks * PIECE_MIN);
}

static struct cell *cell_of(const struct nf_direct *direct, uint32_t rank, uint32_t round)
{
    size_t index = 2 * (size_t)rank + round % 2;

    return (void *)(direct->memory->cells + index * (sizeof(struct cell) + direct->capacity));
}

/* Returns where a part's piece lies in a rank's cell. */
static char *place_of(const struct nf_direct *direct, uint32_t rank, uint32_t round, uint32_t part)
{
    return (char *)cell_of(direct, rank, round) + direct->payload_at +
           (direct->pattern >= SCATTER ? part * direct->piece : 0);
}

bool nf_direct_is_ready(struct nf_direct *direct)
{
    if (direct->step == direct->steps)
        return false;
    while (direct->stamped < direct->plan->ranks &&
           (direct->stamped == direct->rank ||
            atomic_load(&cell_of(direct, direct->stamped, direct->round)->stamp) == direct->round))
        direct->stamped++;
    return direct->stamped == direct->plan->ranks;
}

/* The stamps are sequentially consistent, so at least the last rank sees the round complete. */
static void stamp(struct nf_direct *direct)
{
    direct->round++;
    direct->stamped = 0;
    atomic_store(&cell_of(direct, direct->rank, direct->round)->stamp, direct->round);
    if (nf_direct_is_ready(direct))
        direct->memory->notify(direct->memory);
}

/* ---- An operation's layout ---- */

static enum pattern pattern_of(const struct nf_operation *operation, uint32_t ranks)
{
    if (!nf_operation_is_direct(operation) || operation->bytes == 0)
        return COMPARE;
    if (nf_operation_copies(operation))
        return COPY;
    if (operation->collective == NF_REDUCE_SCATTER)
        return SCATTER;
    bool is_small =
        operation->bytes <= WHOLE_BYTES && operation->bytes * ranks <= WHOLE_BYTES_OF_ALL;
    return is_small || (operation->collective == NF_REDUCE && ranks == 2) ? FOLD : SCATTER_GATHER;
}

/* Where the bytes flow one way, a giver and a taker work at once only on different pieces. */
static uint64_t largest_piece(const struct nf_direct *direct, const struct nf_operation *operation)
{
    if (direct->pattern >= SCATTER)
        return direct->capacity / direct->plan->ranks;
    if (operation->collective != NF_BROADCAST && operation->collective != NF_REDUCE)
        return direct->capacity;
    return nf_min(nf_max(operation->bytes / STREAM_PIECES, STREAM_PIECE_MIN), direct->capacity);
}

/* Parts and pieces are whole elements, and whole cache lines where an element divides one. */
static void lay_out(struct nf_direct *direct, const struct nf_operation *operation)
{
    uint32_t ranks = direct->plan->ranks;
    uint64_t unit = NF_CACHE_LINE % operation->size == 0 ? NF_CACHE_LINE : operation->size;

    direct->pattern = pattern_of(operation, ranks);
    direct->part = direct->pattern == COMPARE ? 0 : operation->segment;
    if (direct->pattern == SCATTER_GATHER)
        direct->part = nf_divide_up(operation->bytes, unit * ranks) * unit;
    direct->piece = direct->part;
    direct->step = 0;
    direct->steps = 1;
    if (direct->part > PIECE_MIN) {
        direct->piece = nf_min(direct->part, largest_piece(direct, operation) / unit * unit);
        direct->steps = nf_divide_up(direct->part, direct->piece);
    }
    direct->steps += direct->pattern == SCATTER_GATHER;
    bool is_few = direct->piece * (direct->pattern >= SCATTER ? ranks : 1) <=
                  sizeof(((struct cell *)NULL)->few);
    direct->payload_at = is_few ? offsetof(struct cell, few) : offsetof(struct cell, many);
}

/* Returns the bytes of the vector that a step moves of a part. */
static struct nf_span piece_of(const struct nf_direct *direct, const struct nf_operation *operation,
                               uint32_t part, uint64_t step)
{
    uint64_t first = part * direct->part + step * direct->piece;

    return nf_span_intersect(
        (struct nf_span){first, first + direct->piece},
        (struct nf_span){0, nf_min((part + 1) * direct->part, operation->bytes)});
}

static const char *input_at(const struct nf_operation *operation, struct nf_span piece)
{
    return (const char *)operation->input + (piece.first - operation->gives.first);
}

static char *output_at(const struct nf_operation *operation, struct nf_span piece)
{
    return (char *)operation->output + (piece.first - operation->takes.first);
}

static bool takes(const struct nf_operation *operation)
{
    return nf_span_size(operation->takes) > 0;
}

/* ---- Giving ---- */

static void give_piece(const struct nf_direct *direct, const struct nf_operation *operation,
                       uint32_t part)
{
    struct nf_span piece = piece_of(direct, operation, part, direct->step);

    if (nf_span_size(piece) > 0)
        memcpy(place_of(direct, direct->rank, direct->round + 1, part), input_at(operation, piece),
               nf_span_size(piece));
}

/* Fills the rank's cell for the next round, and stamps it. */
static void give(struct nf_direct *direct, const struct nf_operation *operation)
{
    bool is_root = direct->rank == operation->root;

    if (direct->pattern >= SCATTER) {
        for (uint32_t part = 0; part < direct->plan->ranks; part++) {
            if (part != direct->rank)
                give_piece(direct, operation, part);
        }
    } else if (operation->collective == NF_ALLGATHER) {
        give_piece(direct, operation, direct->rank);
    } else if (operation->collective == NF_ALLREDUCE ||
               is_root == (operation->collective == NF_BROADCAST)) {
        give_piece(direct, operation, 0);
    }
    stamp(direct);
}

/* ---- Taking ---- */

static void copy_piece(const struct nf_direct *direct, const struct nf_operation *operation,
                       struct nf_span piece, const char *source)
{
    if (nf_span_size(piece) == 0 || output_at(operation, piece) == source)
        return;
    memcpy(output_at(operation, piece), source, nf_span_size(piece));
    direct->counters->direct_bytes += nf_span_size(piece);
}

/* Copies the pieces of a step from the ranks whose parts they are. */
static void gather(const struct nf_direct *direct, const struct nf_operation *operation,
                   uint64_t step)
{
    for (uint32_t part = 0; part < direct->plan->ranks; part++) {
        if (part != direct->rank)
            copy_piece(direct, operation, piece_of(direct, operation, part, step),
                       place_of(direct, part, direct->round, part));
    }
}

static void take_copies(const struct nf_direct *direct, const struct nf_operation *operation)
{
    if (operation->collective == NF_ALLGATHER) {
        struct nf_span own = piece_of(direct, operation, direct->rank, direct->step);

        copy_piece(direct, operation, own, input_at(operation, own));
        gather(direct, operation, direct->step);
    } else if (direct->rank != operation->root) {
        copy_piece(direct, operation, piece_of(direct, operation, 0, direct->step),
                   place_of(direct, operation->root, direct->round, 0));
    }
}

static void fold_piece(struct nf_direct *direct, const struct nf_operation *operation,
                       uint32_t part)
{
    struct nf_span piece = piece_of(direct, operation, part, direct->step);
    struct nf_direct_fold *fold = &direct->fold;

    if (nf_span_size(piece) == 0)
        return;
    for (uint32_t rank = 0; rank < direct->plan->ranks; rank++)
        fold->inputs[rank] = rank == direct->rank ? input_at(operation, piece)
                                                  : place_of(direct, rank, direct->round, part);
    nf_direct_fold_run(
        fold, nf_span_size(piece), takes(operation) ? output_at(operation, piece) : NULL,
        direct->pattern == SCATTER_GATHER ? place_of(direct, direct->rank, direct->round + 1, part)
                                          : NULL);
    direct->counters->folded_bytes += direct->plan->ranks * nf_span_size(piece);
    direct->counters->direct_bytes += takes(operation) ? nf_span_size(piece) : 0;
}

static void take(struct nf_direct *direct, const struct nf_operation *operation)
{
    if (direct->pattern == COPY)
        take_copies(direct, operation);
    if (direct->pattern == FOLD && takes(operation))
        fold_piece(direct, operation, 0);
    if (direct->pattern == SCATTER_GATHER && direct->step > 0 && takes(operation))
        gather(direct, operation, direct->step - 1);
    if (direct->pattern >= SCATTER)
        fold_piece(direct, operation, direct->rank);
}

/* ---- Comparing the calls ---- */

static void announce(const struct nf_direct *direct, const struct nf_operation *operation)
{
    struct cell *cell = cell_of(direct, direct->rank, direct->round + 1);

    cell->signature = operation->signature;
    cell->op = (uint16_t)operation->op;
    cell->type = (uint8_t)operation->type;
    cell->collective = (uint8_t)operation->collective;
}

/* Every rank finds the same two that disagree: rank 0, and the first that differs from it. */
static bool calls_agree(const struct nf_direct *direct, struct nf_operation *operation)
{
    const struct cell *first = cell_of(direct, 0, direct->round);

    for (uint32_t rank = 1; rank < direct->plan->ranks; rank++) {
        const struct cell *other = cell_of(direct, rank, direct->round);

        if (other->signature == first->signature && other->op == first->op &&
            other->type == first->type && other->collective == first->collective)
            continue;
        operation->lead_done = operation->mismatched = true;
        operation->mismatch_lane = NF_ABSENT;
        operation->mismatch = (struct nf_mismatch){
            .claims = {{first->signature, first->op, first->type, 0},
                       {other->signature, other->op, other->type, (uint8_t)rank}},
            .collectives = {first->collective, other->collective},
        };
        direct->counters->mismatches++;
        return false;
    }
    return true;
}

/* ---- Operations ---- */

static uint64_t take_no_slots(struct nf_lane *lane)
{
    (void)lane;
    return 0;
}

static enum nf_workspace_use use_no_workspace(const struct nf_operation *operation)
{
    (void)operation;
    return NF_NO_WORKSPACE;
}

const struct nf_payload_format nf_format_direct = {take_no_slots, use_no_workspace};

bool nf_direct_prepare(const struct nf_direct *direct, struct nf_operation *operation)
{
    const struct nf_plan *plan = direct->plan;

    if (operation->sparse || operation->collective > NF_ALLGATHER ||
        nf_may_recode(plan->modes, operation->type, operation->op) ||
        (nf_type_is_half(operation->type) && plan->ranks > HALF_RANKS_MAX))
        return false;
    operation->format = &nf_format_direct;
    operation->set = plan->sets;
    operation->signature = nf_operation_signature(operation, operation->number);
    operation->missing = 0;
    operation->lead_done = true;
    return true;
}

static void begin(struct nf_direct *direct, const struct nf_operation *operation)
{
    direct->ordinal = operation->ordinal;
    lay_out(direct, operation);
    if (direct->pattern >= FOLD)
        nf_direct_fold_choose(&direct->fold, direct->plan->catalog, operation->type, operation->op);
    if (direct->pattern != COMPARE)
        direct->counters->contributed_bytes += nf_span_size(operation->gives);
    announce(direct, operation);
    give(direct, operation);
}

bool nf_direct_advance(struct nf_direct *direct, struct nf_operation *operation)
{
    if (direct->ordinal != operation->ordinal)
        begin(direct, operation);
    if (!nf_direct_is_ready(direct))
        return direct->step == direct->steps;
    if (direct->step == 0 && !calls_agree(direct, operation)) {
        direct->step = direct->steps;
        return true;
    }
    take(direct, operation);
    if (++direct->step == direct->steps)
        return true;
    give(direct, operation);
    return false;
}

uint64_t nf_direct_begun(const struct nf_direct *direct)
{
    return direct->ordinal;
}

/* ---- The whole ---- */

size_t nf_direct_size(const struct nf_plan *plan)
{
    if (plan->ranks < 2 || plan->ranks > NF_DIRECT_RANKS_MAX || plan->threads > 1 ||
        nf_plan_machine_count(plan) > 1)
        return 0;
    for (uint32_t lane = 0; lane < plan->lane_count; lane++) {
        if (nf_plan_has_aggregator(plan, lane))
            return 0;
    }
    return 2 * (size_t)plan->ranks * (sizeof(struct cell) + capacity_for(plan->ranks));
}

struct nf_direct *nf_direct_create(const struct nf_plan *plan, uint32_t rank,
                                   struct nf_direct_memory *memory, struct nf_counters *counters)
{
    struct nf_direct *direct = aligned_alloc(NF_CACHE_LINE, sizeof *direct);

    if (!direct)
        return NULL;
    memset(direct, 0, offsetof(struct nf_direct, fold));
    direct->plan = plan;
    direct->memory = memory;
    direct->counters = counters;
    direct->rank = rank;
    direct->capacity = capacity_for(plan->ranks);
    nf_direct_fold_init(&direct->fold, plan->ranks);
    return direct;
}
