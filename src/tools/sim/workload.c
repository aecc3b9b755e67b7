#include "tools/sim/workload.h"

#include "reduce/sample.h"
#include "tools/sim/inexact.h"
#include "tools/sim/operators.h"

#include <stdlib.h>
#include <string.h>

#define JUNK 0xa5
#define BYTES_A_ROW 32 /* A sparse call gives a rank one row for so many bytes of its size. */

/* ---- Dense vectors ---- */

/* In a task, a rank sends by the toss of a coin, and the root always does. */
static bool sends(const struct nf_sim_call *call, uint32_t rank)
{
    return call->shape.collective != NF_TASK || nf_mix(call->salt + rank) % 2 ||
           rank == call->shape.root;
}

static uint32_t senders_below(const struct nf_sim_call *call, uint32_t end)
{
    uint32_t senders = 0;

    for (uint32_t rank = 0; rank < end; rank++)
        senders += sends(call, rank);
    return senders;
}

/* In a reduce by key, the ranks give spans of uneven sizes. */
static struct nf_role role_of(const struct nf_sim_call *call, uint64_t ranks, uint32_t rank)
{
    struct nf_role role = {sends(call, rank) ? NF_ALL_BYTES : (struct nf_span){0},
                           nf_mix(call->salt - rank) % 3 == 0,
                           call->shape.collective == NF_TASK && call->salt % 4 > 0,
                           senders_below(call, (uint32_t)ranks)};
    uint64_t count = call->shape.count;

    if (call->shape.collective == NF_BY_KEY)
        role.gives = (struct nf_span){count * rank * rank / (ranks * ranks),
                                      count * (rank + 1) * (rank + 1) / (ranks * ranks)};
    return role;
}

/* The whole vector. What is only copied is one rank's sample. */
static struct nf_sample sample_of(const struct nf_sim_call *call, const struct nf_plan *plan)
{
    const struct nf_operation *shape = &call->shape;

    return (struct nf_sample){.salt = call->salt,
                              .count = shape->count * nf_operation_segments(shape, plan->ranks),
                              .ranks =
                                  nf_operation_copies(shape) ? 1 : senders_below(call, plan->ranks),
                              .type = shape->type,
                              .op = shape->op,
                              .coarse = nf_sample_is_coarse(plan->modes, shape->type, shape->op),
                              .quantized = shape->quantized};
}

static void write_input(const struct nf_sim_call *call, const struct nf_plan *plan, uint32_t rank,
                        char *vector)
{
    struct nf_sample sample = sample_of(call, plan);

    if (call->inexact)
        nf_inexact_input(sample.type, rank, vector, sample.count);
    else if (sample.type == NETFOLD_CUSTOM)
        nf_sim_operator_input(call->salt, rank, vector, sample.count);
    else
        nf_sample_input(&sample, sample.ranks > 1 ? rank % sample.ranks : 0, vector);
}

static bool work_out_inexact(struct nf_sim_call *call, const struct nf_plan *plan)
{
    bool *senders = calloc(plan->ranks, sizeof *senders);

    for (uint32_t rank = 0; senders && rank < plan->ranks; rank++)
        senders[rank] = sends(call, rank);
    call->settled = senders && nf_inexact_result(&call->shape, plan, senders, call->expected,
                                                 sample_of(call, plan).count);
    free(senders);
    return call->settled;
}

static void set_size(struct nf_operation *shape, const struct nf_plan *plan, uint64_t size)
{
    uint64_t element = nf_operation_element_size(shape, plan);

    shape->count = nf_divide_up(size, element * nf_operation_segments(shape, plan->ranks));
    nf_operation_lay_out(shape, plan, 0);
    shape->quantized = (uint8_t)nf_operation_choose_quantized(shape, plan);
}

static bool work_out_dense(struct nf_sim_call *call, const struct nf_plan *plan)
{
    const struct nf_operation *shape = &call->shape;
    const struct nf_operator *plugin = nf_catalog_get(plan->catalog, shape->op);
    uint64_t element = nf_operation_element_size(shape, plan);
    struct nf_sample sample = sample_of(call, plan);
    call->expected = malloc(sample.count * element + 1);
    call->settled = call->expected && !call->inexact;
    if (call->settled && plugin)
        nf_sim_operator_result(plugin, call->salt, sample.ranks, call->expected, sample.count);
    else if (call->settled)
        nf_sample_result(&sample, call->expected);
    return call->expected != NULL;
}

/* ---- Sparse ones ---- */

static bool work_out_sparse(struct nf_sim_call *call, const struct nf_plan *plan, uint64_t size,
                            uint64_t *random)
{
    struct nf_sparse_call *sparse = &call->sparse;

    *sparse = (struct nf_sparse_call){call->salt, plan->ranks, .most = size / BYTES_A_ROW};
    nf_sparse_call_draw(sparse, plan->modes);
    /* Where the ranks' rows do not meet, the result is as long as all of theirs. */
    if (sparse->length > 3 * sparse->most)
        sparse->most = nf_divide_up(4 * sparse->most, plan->ranks + 3);
    if (nf_draw_chance(random, 0.1))
        call->offender = (uint32_t)nf_draw_below(random, plan->ranks);
    return nf_sparse_call_result(sparse, &call->expected_rows);
}

static bool prepare_sparse(struct nf_sim_part *part, const struct nf_sim_call *call,
                           const struct nf_plan *plan, uint32_t rank)
{
    static const uint64_t out_of_range[1] = {UINT64_MAX};
    static const char zeros[64];
    struct nf_rows rows;
    bool ok = nf_sparse_call_input(&call->sparse, rank, &rows);

    part->input = rows.copy;
    rows.copy = NULL;
    if (rank == call->offender)
        rows = (struct nf_rows){out_of_range, zeros, 1, rows.width, rows.type};
    part->sparse = (struct nf_sparse){rows, call->sparse.length, call->sparse.op, &part->result};
    return ok && nf_sparse_begin(&part->operation, &part->sparse, plan, rank);
}

/* ---- Calls of either kind ---- */

/* Whether the bits of a sum are those of tools/sim/inexact.h, whatever happens to the job. */
static bool follows_rank_order(const struct nf_scenario *scenario)
{
    unsigned mode = scenario->modes.reproducible;

    return !scenario->random_trees && !scenario->site && scenario->modes.wire != NF_WIRE_FIXED32 &&
           (mode == NF_REPRODUCIBLE_DEFAULT || mode == NF_REPRODUCIBLE_ORDERED);
}

static bool can_be_inexact(const struct nf_operation *shape)
{
    return (shape->type == NETFOLD_FLOAT32 || nf_type_is_half(shape->type)) &&
           nf_op_sums(shape->op);
}

static void vary_fold(struct nf_operation *shape, const struct nf_scenario *scenario,
                      uint64_t *random)
{
    /* Half stay 64-bit sums, in which any contribution that counts twice or never shows. */
    for (bool other = nf_draw_chance(random, 0.5); other;
         other = !nf_op_applies(shape->op, shape->type)) {
        shape->type = (netfold_type)nf_draw_below(random, NF_TYPE_COUNT);
        shape->op = (netfold_op)nf_draw_below(random, NF_OP_COUNT);
    }
    if (nf_draw_chance(random, scenario->modes.reproducible || scenario->modes.wire ? 0.6 : 0.3)) {
        shape->type = (netfold_type)(NETFOLD_FLOAT16 + nf_draw_below(random, 6));
        shape->type = nf_draw_chance(random, 0.5) ? NETFOLD_FLOAT32 : shape->type;
        shape->op = nf_draw_chance(random, 0.7) ? NETFOLD_SUM : NETFOLD_AVG;
    }
    if (scenario->plugins && nf_draw_chance(random, 0.5)) {
        shape->type = NETFOLD_CUSTOM;
        shape->op = (netfold_op)(NETFOLD_FIRST_PLUGIN_OP +
                                 nf_draw_below(random, nf_sim_ranks_catalog.count));
    }
}

/* Returns the bytes of the vector. */
static uint64_t vary(struct nf_operation *shape, const struct nf_scenario *scenario,
                     uint64_t *random)
{
    static const enum nf_collective collectives[] = {
        NF_REDUCE,
        NF_BROADCAST,
        NF_BARRIER,
        NF_REDUCE_SCATTER,
        NF_ALLGATHER,
        NF_BY_KEY,
        NF_TASK,
        NF_TASK,
        NF_TASK,
        NF_SPARSE_ALLREDUCE,
        NF_SPARSE_ALLREDUCE,
        NF_SPARSE_ALLREDUCE,
    };
    const uint64_t sizes[] = {
        0, 8, scenario->block, scenario->bytes / 8, scenario->bytes, scenario->bytes,
    };

    vary_fold(shape, scenario, random);
    if (nf_draw_chance(random, 0.55))
        shape->collective = collectives[nf_draw_below(random, NF_LENGTH(collectives))];
    if (shape->collective == NF_REDUCE || shape->collective == NF_BROADCAST ||
        shape->collective == NF_TASK)
        shape->root = (uint32_t)nf_draw_below(random, scenario->ranks);
    uint64_t size = sizes[nf_draw_below(random, NF_LENGTH(sizes))];
    return shape->collective == NF_BARRIER ? 0 : size - nf_draw_below(random, size / 2 + 1);
}

/* Other calls come between them now and then. Returns the bytes of the vector. */
static uint64_t shard(struct nf_operation *shape, const struct nf_scenario *scenario, uint64_t size,
                      uint64_t *random)
{
    bool is_first = shape->number % 2 == 1;

    if (!scenario->uniform && nf_draw_chance(random, 0.1))
        return size;
    if (!scenario->uniform && nf_draw_chance(random, 0.15)) {
        *shape = (struct nf_operation){
            .op = NETFOLD_SUM, .collective = NF_BARRIER, .number = shape->number};
        return 0;
    }
    shape->collective =
        is_first == (scenario->collective == NF_REDUCE_SCATTER) ? NF_REDUCE_SCATTER : NF_ALLGATHER;
    shape->root = 0;
    return scenario->bytes - (scenario->uniform ? 0 : nf_draw_below(random, scenario->bytes / 4));
}

bool nf_sim_call_draw(struct nf_sim_call *call, const struct nf_scenario *scenario,
                      const struct nf_plan *plan, uint32_t index)
{
    uint64_t random = nf_mix(scenario->seed + ((index + UINT64_C(1)) << 32));
    struct nf_operation *shape = &call->shape;

    *call = (struct nf_sim_call){
        .shape = {.type = scenario->inexact ? scenario->type : NETFOLD_UINT64,
                  .op = scenario->inexact ? scenario->op : NETFOLD_SUM,
                  .collective = scenario->collective,
                  .number = index + 1},
        .salt = nf_random(&random),
        .inexact = scenario->inexact,
        .offender = NF_ABSENT,
    };
    uint64_t size = scenario->uniform ? scenario->bytes : vary(shape, scenario, &random);
    if (scenario->sharded)
        size = shard(shape, scenario, size, &random);
    if (shape->collective == NF_SPARSE_ALLREDUCE)
        return work_out_sparse(call, plan, size, &random);
    if (nf_operation_copies(shape)) {
        shape->type = NETFOLD_UINT8;
        shape->op = NETFOLD_BOR;
    }
    set_size(shape, plan, size);
    /* On other trees, half of the quantized allreduces round too, and only have a bound. */
    bool is_bounded = shape->quantized && shape->collective == NF_ALLREDUCE && call->salt % 2;
    if (!scenario->uniform || nf_operation_copies(shape))
        call->inexact = (follows_rank_order(scenario) || is_bounded) && can_be_inexact(shape);
    return work_out_dense(call, plan) &&
           (!call->inexact || !follows_rank_order(scenario) || work_out_inexact(call, plan));
}

void nf_sim_call_release(struct nf_sim_call *call)
{
    free(call->expected);
    free(call->expected_rows.copy);
}

struct nf_sim_call nf_sim_call_alter(struct nf_sim_call call)
{
    struct nf_operation *shape = &call.shape;

    if (shape->collective == NF_SPARSE_ALLREDUCE && call.salt % 3 > 0) {
        call.sparse.length -= call.salt % 3 == 1;
        call.sparse.width += call.salt % 3 == 2;
        return call;
    }
    switch (shape->collective == NF_SPARSE_ALLREDUCE ? 4 : call.salt % 6) {
    case 0:
        shape->type = shape->type == NETFOLD_INT32 ? NETFOLD_UINT32 : NETFOLD_INT32;
        shape->op = nf_op_applies(shape->op, shape->type) ? shape->op : NETFOLD_SUM;
        break;
    case 1:
        shape->op = shape->op == NETFOLD_AVG ? NETFOLD_SUM : NETFOLD_AVG;
        shape->type = nf_op_applies(shape->op, shape->type) ? shape->type : NETFOLD_INT32;
        break;
    case 2:
        shape->count++;
        break;
    case 3:
        shape->root = !shape->root;
        break;
    case 4:
        shape->collective = shape->collective == NF_REDUCE ? NF_ALLREDUCE : NF_REDUCE;
        break;
    default:
        shape->count = shape->count > 100 ? 0 : 20000; /* That picks another set of lanes. */
    }
    return call;
}

bool nf_sim_part_prepare(struct nf_sim_part *part, const struct nf_sim_call *call,
                         const struct nf_plan *plan, uint32_t rank, bool in_place)
{
    struct nf_operation *operation = &part->operation;

    if (call->shape.collective == NF_SPARSE_ALLREDUCE)
        return prepare_sparse(part, call, plan, rank);
    *operation = call->shape;
    operation->role = role_of(call, plan->ranks, rank);
    nf_operation_lay_out(operation, plan, rank);
    part->input = malloc(nf_max(operation->bytes, 1));
    part->output = in_place ? NULL : calloc(nf_max(nf_span_size(operation->takes), 1), 1);
    if (!part->input || (!in_place && !part->output))
        return false;
    write_input(call, plan, senders_below(call, rank), part->input);
    memset(part->input, JUNK, operation->gives.first);
    memset(part->input + operation->gives.end, JUNK, operation->bytes - operation->gives.end);
    operation->input = part->input + operation->gives.first;
    operation->output = in_place ? part->input + operation->takes.first : part->output;
    return true;
}

bool nf_sim_part_is_right(const struct nf_sim_part *part, struct nf_sim_call *call, uint32_t ranks)
{
    const struct nf_operation *operation = &part->operation;

    if (call->offender != NF_ABSENT)
        return operation->state == NF_REFUSED && part->sparse.fault.rank == call->offender;
    if (operation->sparse)
        return operation->state == NF_SUCCEEDED &&
               nf_sparse_call_matches(&call->expected_rows, &part->result);
    if (!call->settled && operation->quantized && !nf_inexact_is_within_bound(operation, ranks))
        return false;
    if (!call->settled)
        memcpy(call->expected, operation->output, operation->bytes);
    call->settled = true;
    return memcmp(operation->output, call->expected + operation->takes.first,
                  nf_span_size(operation->takes)) == 0;
}

void nf_sim_part_release(struct nf_sim_part *part)
{
    nf_sparse_release(&part->sparse);
    free(part->result.indices);
    free(part->result.values);
    free(part->input);
    free(part->output);
}
