#include "sim/workload.h"

#include <stdlib.h>

static void vary(struct nf_sample *sample, const struct nf_scenario *scenario, uint64_t *random)
{
    const uint64_t sizes[] = {
        0, 8, scenario->block, scenario->bytes / 8, scenario->bytes, scenario->bytes,
    };

    /* Half stay 64-bit sums, in which any contribution that counts twice or never shows. */
    for (bool other = nf_draw_chance(random, 0.5); other;
         other = !nf_op_applies(sample->op, sample->type)) {
        sample->type = (netfold_type)nf_draw_below(random, NF_TYPE_COUNT);
        sample->op = (netfold_op)nf_draw_below(random, NF_OP_COUNT);
    }
    sample->count = sizes[nf_draw_below(random, NF_LENGTH(sizes))] / nf_type_size(sample->type);
    sample->count -= nf_draw_below(random, sample->count / 2 + 1);
}

bool nf_sim_call_draw(struct nf_sim_call *call, const struct nf_scenario *scenario, uint32_t index)
{
    uint64_t random = nf_mix(scenario->seed + ((index + UINT64_C(1)) << 32));

    call->sample = (struct nf_sample){
        .salt = nf_random(&random),
        .count = scenario->bytes / sizeof(uint64_t),
        .ranks = scenario->ranks,
        .type = NETFOLD_UINT64,
        .op = NETFOLD_SUM,
    };
    if (!scenario->uniform)
        vary(&call->sample, scenario, &random);
    call->expected = malloc(call->sample.count * nf_type_size(call->sample.type) + 1);
    if (call->expected)
        nf_sample_result(&call->sample, call->expected);
    return call->expected != NULL;
}

struct nf_sample nf_sim_spoil(struct nf_sample sample)
{
    switch (sample.salt % 4) {
    case 0:
        sample.type = sample.type == NETFOLD_INT32 ? NETFOLD_UINT32 : NETFOLD_INT32;
        break;
    case 1:
        sample.op = sample.op == NETFOLD_MIN ? NETFOLD_MAX : NETFOLD_MIN;
        break;
    case 2:
        sample.count++;
        break;
    default:
        sample.count = sample.count > 100 ? 0 : 20000; /* picks another set of lanes */
    }
    return sample;
}
