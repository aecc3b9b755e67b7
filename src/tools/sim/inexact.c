#include "tools/sim/inexact.h"

#include "base/half.h"
#include "reduce/sample.h"
#include "tools/sim/quantized_reference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define POWERS_OF_16 0x11111111U

struct total {
    float value;
    uint32_t senders;
};

struct reference {
    netfold_type wire; /* The type that edges round to. */
    bool average;
    uint32_t machines;
    struct total *ranks;
    struct total *hosts;
};

static float round_to(netfold_type type, float value)
{
    if (type == NETFOLD_FLOAT16)
        return nf_from_float16(nf_to_float16(value));
    return type == NETFOLD_BFLOAT16 ? nf_from_bfloat16(nf_to_bfloat16(value)) : value;
}

/* Of either sign, with a full significand, over twelve powers of two. */
static float input_of(netfold_type type, uint32_t sender, uint64_t index)
{
    uint64_t bits = nf_mix(((uint64_t)sender << 40) + index + 1);

    return round_to(type, (float)(int32_t)bits * 0x1p-31F / (float)(1U << (bits >> 32) % 12));
}

void nf_inexact_input(netfold_type type, uint32_t sender, void *vector, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++)
        nf_sample_store(type, vector, i, input_of(type, sender, i));
}

static void cross_edge(const struct reference *reference, struct total *total)
{
    float scale = 1;

    while (reference->average && scale < (float)total->senders)
        scale *= 2;
    total->value = round_to(reference->wire, total->value / scale) * scale;
}

/* `edges` has a bit for each size of subtree whose total travels to another node. */
static struct total fold_in_pairs(const struct reference *reference, struct total *totals,
                                  uint32_t count, uint32_t edges)
{
    for (uint32_t size = 1; size < count; size *= 2) {
        for (uint32_t i = 0; edges & size && i < count; i += size)
            cross_edge(reference, &totals[i]);
        for (uint32_t left = 0; left + size < count; left += 2 * size) {
            totals[left].value += totals[left + size].value;
            totals[left].senders += totals[left + size].senders;
        }
    }
    return totals[0];
}

static struct total fold_machine(const struct reference *reference, const struct nf_plan *plan,
                                 const struct total *inputs, uint32_t machine)
{
    uint32_t count = 0;

    for (uint32_t rank = 0; rank < plan->ranks; rank++) {
        if (nf_plan_machine(plan, rank) == machine)
            reference->ranks[count++] = inputs[rank];
    }
    return fold_in_pairs(reference, reference->ranks, count, POWERS_OF_16);
}

static float result_of(const struct reference *reference, const struct nf_plan *plan,
                       const struct total *inputs)
{
    uint32_t group = 1; /* The machines under one child of the root. */

    while (reference->machines > NF_CHILDREN_MAX * group)
        group *= 2;
    for (uint32_t machine = 0; machine < reference->machines; machine++)
        reference->hosts[machine] = fold_machine(reference, plan, inputs, machine);
    struct total total = fold_in_pairs(reference, reference->hosts, reference->machines,
                                       (POWERS_OF_16 & (group - 1)) | group);
    return round_to(reference->wire,
                    reference->average ? total.value / (float)total.senders : total.value);
}

static bool quantized_result(const struct nf_operation *shape, const struct nf_plan *plan,
                             const bool *sends, void *vector, uint64_t count)
{
    struct nf_reference_group *groups = calloc(3 * (size_t)plan->ranks, sizeof *groups);
    struct nf_reference_call call = {nf_quantized_levels(shape->quantized),
                                     shape->op == NETFOLD_AVG, shape->number};

    for (uint64_t first = 0; groups && first < count; first += NF_GROUP, call.position++) {
        uint64_t length = nf_min(NF_GROUP, count - first);

        for (uint32_t rank = 0, sender = 0; rank < plan->ranks; sender += sends[rank++]) {
            groups[rank] = (struct nf_reference_group){0};
            for (uint64_t i = 0; sends[rank] && i < length; i++)
                groups[rank].values[i] = input_of(shape->type, sender, first + i);
            if (sends[rank])
                nf_reference_send(&call, rank, &groups[rank]);
        }
        struct nf_reference_group total =
            nf_reference_fold_job(&call, plan, groups, groups + plan->ranks);
        for (uint64_t i = 0; i < length; i++)
            nf_sample_store(shape->type, vector, first + i, total.values[i]);
    }
    bool ok = groups != NULL;
    free(groups);
    return ok;
}

static float output_of(const struct nf_operation *operation, uint64_t index)
{
    union nf_float_bits element = {0};

    memcpy(&element, (const char *)operation->output + index * operation->size, operation->size);
    if (operation->type == NETFOLD_FLOAT16)
        return nf_from_float16((uint16_t)element.bits);
    return operation->type == NETFOLD_BFLOAT16 ? nf_from_bfloat16((uint16_t)element.bits)
                                               : element.value;
}

/* No value passes more nodes that round than there are ranks. The bound is on the float32 total,
 * which the output's type rounds once more. */
bool nf_inexact_is_within_bound(const struct nf_operation *operation, uint32_t ranks)
{
    double divisor = operation->op == NETFOLD_AVG ? ranks : 1;

    for (uint64_t first = 0; first < operation->count; first += NF_GROUP) {
        uint64_t length = nf_min(NF_GROUP, operation->count - first);
        double sums[NF_GROUP] = {0};
        double tops = 0;

        for (uint32_t rank = 0; rank < ranks; rank++) {
            float top = 0;

            for (uint64_t i = 0; i < length; i++) {
                float input = input_of(operation->type, rank, first + i);

                sums[i] += input;
                top = fmaxf(top, fabsf(input));
            }
            tops += top;
        }
        double bound = nf_reference_bound(nf_quantized_levels(operation->quantized), tops, ranks);
        for (uint64_t i = 0; i < length; i++) {
            double output = output_of(operation, first + i) * divisor;

            if (!(fabs(output - sums[i]) <= bound + 0x1p-8 * fabs(output)))
                return false;
        }
    }
    return true;
}

bool nf_inexact_result(const struct nf_operation *shape, const struct nf_plan *plan,
                       const bool *sends, void *vector, uint64_t count)
{
    if (shape->quantized)
        return quantized_result(shape, plan, sends, vector, count);
    struct total *inputs = calloc(3 * (size_t)plan->ranks, sizeof *inputs);
    bool is_coded = shape->type == NETFOLD_FLOAT32 && plan->modes.wire == NF_WIRE_BF16;

    if (!inputs)
        return false;
    struct reference reference = {is_coded ? NETFOLD_BFLOAT16 : shape->type,
                                  shape->op == NETFOLD_AVG, 0, inputs + plan->ranks,
                                  inputs + 2 * (size_t)plan->ranks};
    for (uint32_t rank = 0; rank < plan->ranks; rank++)
        reference.machines = (uint32_t)nf_max(reference.machines, nf_plan_machine(plan, rank) + 1);
    for (uint64_t i = 0; i < count; i++) {
        /* Adding -0 changes nothing, so it stands for a rank that sends nothing. */
        for (uint32_t rank = 0, sender = 0; rank < plan->ranks; sender += sends[rank++]) {
            float input = round_to(reference.wire, input_of(shape->type, sender, i));

            inputs[rank] = (struct total){sends[rank] ? input : -0.0F, sends[rank]};
        }
        nf_sample_store(shape->type, vector, i, result_of(&reference, plan, inputs));
    }
    free(inputs);
    return true;
}
