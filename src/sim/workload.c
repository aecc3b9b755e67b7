#include "sim/workload.h"

#include "reduce/sample.h"

#include <stdlib.h>
#include <string.h>

#define JUNK 0xa5

/* The whole vector. What is only copied is one rank's sample. */
static struct nf_sample sample_of(const struct nf_sim_call *call, uint32_t ranks)
{
    const struct nf_operation *shape = &call->shape;

    return (struct nf_sample){.salt = call->salt,
                              .count = shape->count * nf_operation_segments(shape, ranks),
                              .ranks = nf_operation_copies(shape) ? 1 : ranks,
                              .type = shape->type,
                              .op = shape->op};
}

/* Returns the bytes of the vector. */
static uint64_t vary(struct nf_operation *shape, const struct nf_scenario *scenario,
                     uint64_t *random)
{
    const uint64_t sizes[] = {
        0, 8, scenario->block, scenario->bytes / 8, scenario->bytes, scenario->bytes,
    };

    /* Half stay 64-bit sums, in which any contribution that counts twice or never shows. */
    for (bool other = nf_draw_chance(random, 0.5); other;
         other = !nf_op_applies(shape->op, shape->type)) {
        shape->type = (netfold_type)nf_draw_below(random, NF_TYPE_COUNT);
        shape->op = (netfold_op)nf_draw_below(random, NF_OP_COUNT);
    }
    if (nf_draw_chance(random, 0.5))
        shape->collective = (enum nf_collective)nf_draw_below(random, NF_COLLECTIVE_COUNT);
    if (shape->collective == NF_REDUCE || shape->collective == NF_BROADCAST)
        shape->root = (uint32_t)nf_draw_below(random, scenario->ranks);
    uint64_t size = sizes[nf_draw_below(random, NF_LENGTH(sizes))];
    return shape->collective == NF_BARRIER ? 0 : size - nf_draw_below(random, size / 2 + 1);
}

bool nf_sim_call_draw(struct nf_sim_call *call, const struct nf_scenario *scenario, uint32_t index)
{
    uint64_t random = nf_mix(scenario->seed + ((index + UINT64_C(1)) << 32));
    struct nf_operation *shape = &call->shape;

    call->salt = nf_random(&random);
    *shape = (struct nf_operation){
        .type = NETFOLD_UINT64, .op = NETFOLD_SUM, .collective = scenario->collective};
    uint64_t size = scenario->uniform ? scenario->bytes : vary(shape, scenario, &random);
    if (nf_operation_copies(shape)) {
        shape->type = NETFOLD_UINT8;
        shape->op = NETFOLD_BOR;
    }
    shape->count = nf_divide_up(size, (uint64_t)nf_type_size(shape->type) *
                                          nf_operation_segments(shape, scenario->ranks));
    struct nf_sample sample = sample_of(call, scenario->ranks);
    call->expected = malloc(sample.count * nf_type_size(sample.type) + 1);
    if (call->expected)
        nf_sample_result(&sample, call->expected);
    return call->expected != NULL;
}

struct nf_sim_call nf_sim_spoil(struct nf_sim_call call)
{
    struct nf_operation *shape = &call.shape;

    switch (call.salt % 6) {
    case 0:
        shape->type = shape->type == NETFOLD_INT32 ? NETFOLD_UINT32 : NETFOLD_INT32;
        break;
    case 1:
        shape->op = shape->op == NETFOLD_MIN ? NETFOLD_MAX : NETFOLD_MIN;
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
        shape->count = shape->count > 100 ? 0 : 20000; /* picks another set of lanes */
    }
    return call;
}

bool nf_sim_part_prepare(struct nf_sim_part *part, const struct nf_sim_call *call, uint32_t rank,
                         uint32_t ranks, bool in_place)
{
    struct nf_operation *operation = &part->operation;
    struct nf_sample sample = sample_of(call, ranks);

    *operation = call->shape;
    nf_operation_lay_out(operation, rank, ranks);
    part->input = malloc(nf_max(operation->bytes, 1));
    part->output = in_place ? NULL : calloc(nf_max(nf_span_size(operation->takes), 1), 1);
    if (!part->input || (!in_place && !part->output))
        return false;
    nf_sample_input(&sample, rank % sample.ranks, part->input);
    memset(part->input, JUNK, operation->gives.first);
    memset(part->input + operation->gives.end, JUNK, operation->bytes - operation->gives.end);
    operation->input = part->input + operation->gives.first;
    operation->output = in_place ? part->input + operation->takes.first : part->output;
    return true;
}

bool nf_sim_part_is_right(const struct nf_sim_part *part, const struct nf_sim_call *call)
{
    struct nf_span takes = part->operation.takes;

    return memcmp(part->operation.output, call->expected + takes.first, nf_span_size(takes)) == 0;
}

void nf_sim_part_release(struct nf_sim_part *part)
{
    free(part->input);
    free(part->output);
}
