#include "proto/sparse.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdlib.h>

#define SLOTS_IN_ALL_LANES 64
#define SLOTS_MIN 4

static void set_stage(struct nf_operation *operation, enum nf_stage stage, void *vector,
                      uint64_t count, netfold_type type, netfold_op op)
{
    operation->sparse->stage = stage;
    operation->input = operation->output = vector;
    operation->count = count;
    operation->type = type;
    operation->op = op;
}

static bool is_faulty(const struct nf_sparse *sparse)
{
    return sparse->rows.count > 0 && sparse->rows.indices[sparse->rows.count - 1] >= sparse->length;
}

static bool survey(struct nf_operation *operation)
{
    struct nf_sparse *sparse = operation->sparse;
    const struct nf_pieces *pieces = &sparse->pieces;

    free(sparse->tally);
    sparse->tally = calloc(pieces->count + 1, sizeof *sparse->tally);
    if (!sparse->tally)
        return false;
    sparse->tally[0] = is_faulty(sparse);
    for (uint64_t i = 0; i < pieces->count; i++)
        sparse->tally[i + 1] = nf_span_size(pieces->list[i].own);
    set_stage(operation, NF_STAGE_SURVEY, sparse->tally, pieces->count + 1, NETFOLD_UINT64,
              NETFOLD_SUM);
    return true;
}

static bool travels_in_pairs(const struct nf_rows *rows, netfold_op op, struct nf_modes modes)
{
    bool rounds = nf_type_is_float(rows->type) && modes.reproducible != NF_REPRODUCIBLE_OFF;

    return rows->width == 1 && nf_fragment_carries(rows->type) && !rounds &&
           !nf_may_recode(modes, rows->type, op);
}

/* A lane must have room for two blocks. It may send a few beyond the congestion window, so with
 * many lanes the blocks are smaller. */
static uint32_t slots_max(const struct nf_plan *plan)
{
    uint64_t most = NF_FRAGMENTS_MAX;
    uint32_t lanes = 0;

    for (const struct nf_plan_lane *lane = plan->lanes; lane < plan->lanes + plan->lane_count;
         lane++) {
        if (lane->kind == NF_SPARE)
            continue;
        most = nf_min(most, nf_min(nf_fragments_in(lane->window), nf_max(lane->credit / 2, 1)));
        lanes += lane->kind == NF_USUAL;
    }
    return (uint32_t)nf_min(most, nf_max(SLOTS_IN_ALL_LANES / nf_max(lanes, 1), SLOTS_MIN));
}

bool nf_sparse_begin(struct nf_operation *operation, struct nf_sparse *sparse,
                     const struct nf_plan *plan, uint32_t rank)
{
    const struct nf_rows *rows = &sparse->rows;

    *operation = (struct nf_operation){
        .collective = NF_SPARSE_ALLREDUCE,
        .sparse = sparse,
        .salt = nf_mix(nf_mix(sparse->length) + rows->width) + (rows->type << 8 | sparse->op),
    };
    sparse->result->count = 0;
    /* Empty rows may come with a NULL pointer. */
    sparse->rows.values = rows->values ? rows->values : "";
    sparse->pieces = (struct nf_pieces){
        .value_size =
            travels_in_pairs(rows, sparse->op, plan->modes) ? nf_type_size(rows->type) : 0,
    };
    if (!nf_rows_coalesce(&sparse->rows) ||
        !nf_pieces_start(&sparse->pieces, rows, sparse->length) || !survey(operation))
        return false;
    nf_operation_lay_out(operation, plan, rank);
    return true;
}

void nf_sparse_release(struct nf_sparse *sparse)
{
    free(sparse->rows.copy);
    free(sparse->pieces.list);
    free(sparse->tally);
    free(sparse->arrived);
    free(sparse->forms);
}

/* ---- The later stages ---- */

/* Like realloc(), but it keeps nothing, and on failure leaves NULL. Vectors of about one size take
 * turns, so it leaves some room. */
static void *reserve(void *memory, size_t *size, uint64_t count, size_t each)
{
    if (memory && (each == 0 || count <= *size / each))
        return memory;
    free(memory);
    count += count / 16;
    memory = nf_allocate_large(count, each);
    *size = memory ? count * each : 0;
    return memory;
}

static bool send_pairs(struct nf_operation *operation)
{
    struct nf_sparse *sparse = operation->sparse;
    struct nf_pieces *pieces = &sparse->pieces;
    netfold_sparse *result = sparse->result;

    nf_pieces_settle(pieces);
    const struct nf_piece *total = &pieces->list[pieces->count];
    result->indices =
        reserve(result->indices, &result->indices_size, total->rows_before, sizeof(uint64_t));
    result->values =
        reserve(result->values, &result->values_size, total->rows_before, pieces->value_size);
    sparse->arrived = calloc(total->slots_before + 1, sizeof *sparse->arrived);
    sparse->forms = calloc(pieces->count + 1, sizeof *sparse->forms);
    set_stage(operation, NF_STAGE_PAIRS, NULL, 0, sparse->rows.type, sparse->op);
    return result->indices && result->values && sparse->arrived && sparse->forms;
}

/* This rank's rows go to their places among all that there are, with zeros between. */
static bool send_rows(struct nf_operation *operation)
{
    const struct nf_sparse *sparse = operation->sparse;
    const struct nf_rows *rows = &sparse->rows;
    netfold_sparse *result = sparse->result;
    size_t size = nf_rows_size(rows);
    char *values = reserve(result->values, &result->values_size, sparse->found, size);

    result->values = values;
    if (!values)
        return false;
    memset(values, 0, sparse->found * size);
    for (uint64_t place = 0, own = 0; place < sparse->found && own < rows->count; place++) {
        if (result->indices[place] == rows->indices[own])
            memcpy(values + place * size, rows->values + own++ * size, size);
    }
    set_stage(operation, NF_STAGE_ROWS, values, sparse->found * rows->width, rows->type,
              sparse->op);
    return true;
}

static bool find_fault(struct nf_operation *operation, uint32_t rank)
{
    struct nf_sparse *sparse = operation->sparse;

    sparse->fault = (struct nf_fault){INT64_MAX, 0};
    if (is_faulty(sparse))
        sparse->fault = (struct nf_fault){rank, sparse->rows.indices[sparse->rows.count - 1]};
    set_stage(operation, NF_STAGE_FIND_FAULT, &sparse->fault, 1, NETFOLD_INT64_INT64,
              NETFOLD_MINLOC);
    return true;
}

static bool follow_survey(struct nf_operation *operation, uint32_t rank)
{
    struct nf_sparse *sparse = operation->sparse;

    if (sparse->tally[0] > 0)
        return find_fault(operation, rank);
    if (nf_pieces_learn(&sparse->pieces, sparse->tally + 1))
        return send_pairs(operation);
    return nf_pieces_refine(&sparse->pieces, &sparse->rows) && survey(operation);
}

/* Returns whether the stage that has ended was the last. */
static bool conclude(struct nf_sparse *sparse, uint64_t call)
{
    bool has_values = sparse->pieces.value_size > 0 || sparse->found == 0;

    if (sparse->stage == NF_STAGE_FIND_FAULT) {
        /* As a signed number, because a negative index is the likely way to get a huge one. */
        nf_error_set(&sparse->error, NETFOLD_ERR_INVALID,
                     "in call %" PRIu64 ", rank %" PRId64 " passed the index %" PRId64
                     ", which is out of range for a length of %" PRIu64,
                     call, sparse->fault.rank, (int64_t)sparse->fault.index, sparse->length);
        return true;
    }
    if (sparse->stage == NF_STAGE_SURVEY || (sparse->stage == NF_STAGE_PAIRS && !has_values))
        return false;
    sparse->result->count = sparse->found;
    return true;
}

bool nf_sparse_advance(struct nf_operation *operation, const struct nf_plan *plan, uint32_t rank)
{
    struct nf_sparse *sparse = operation->sparse;

    if (conclude(sparse, operation->number))
        return false;
    sparse->pieces.block = plan->block;
    sparse->pieces.slots_max = slots_max(plan);
    if (!(sparse->stage == NF_STAGE_SURVEY ? follow_survey(operation, rank) : send_rows(operation)))
        return nf_fail(&sparse->error, NETFOLD_ERR_SYSTEM,
                       "rank %u has no memory for the result of a sparse allreduce", rank);
    nf_operation_lay_out(operation, plan, rank);
    nf_operation_prepare(operation, plan, operation->number);
    if (sparse->stage == NF_STAGE_PAIRS)
        nf_operation_carry_fragments(operation, plan,
                                     sparse->pieces.list[sparse->pieces.count].slots_before);
    return true;
}
