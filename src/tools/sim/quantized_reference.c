#include "tools/sim/quantized_reference.h"

#include "base/numbers.h"

#include <math.h>

#define HOST_FAN_IN 16

/* Returns a number from 0 to 255. */
static unsigned noise_of(uint32_t seed, uint64_t element)
{
    uint32_t hash = seed + (uint32_t)(element / 4);

    hash = (hash ^ hash >> 16) * 0x7feb352dU;
    hash = (hash ^ hash >> 15) * 0x846ca68bU;
    return (hash ^ hash >> 16) >> element % 4 * 8 & 0xff;
}

static float scale_of(const float *values, int levels)
{
    float top = 0;
    int steps = levels;
    int exponent = 0;

    for (unsigned i = 0; i < NF_REFERENCE_GROUP; i++) {
        if (isfinite(values[i]))
            top = fmaxf(top, fabsf(values[i]));
        else
            steps = levels - 1;
    }
    float fraction = frexpf(fmaxf(top / (float)steps, 0x1p-119F), &exponent);
    return ldexpf(ceilf(fraction * 256), exponent - 8);
}

static void round_group(const struct nf_reference_call *call, struct nf_reference_group *group)
{
    float scale = scale_of(group->values, call->levels);

    for (unsigned i = 0; i < NF_REFERENCE_GROUP; i++) {
        float *value = &group->values[i];
        unsigned noise = noise_of(group->seed, call->position * NF_REFERENCE_GROUP + i);

        if (isnan(*value))
            *value = NAN;
        else if (isfinite(*value))
            *value = floorf((rintf(*value * (256 / scale)) + (float)noise) / 256) * scale;
    }
}

void nf_reference_send(const struct nf_reference_call *call, uint32_t rank,
                       struct nf_reference_group *group)
{
    group->seed = (uint32_t)nf_mix(nf_mix(call->number) + rank);
    group->senders = 1;
    round_group(call, group);
}

struct nf_reference_group nf_reference_fold(const struct nf_reference_call *call,
                                            const struct nf_reference_group *children,
                                            uint32_t count, bool is_last)
{
    struct nf_reference_group total = {0};
    uint32_t givers = 0;

    for (const struct nf_reference_group *child = children; child < children + count; child++) {
        for (unsigned i = 0; child->senders > 0 && i < NF_REFERENCE_GROUP; i++)
            total.values[i] += child->values[i];
        total.seed += child->senders > 0 ? child->seed : 0;
        total.senders += child->senders;
        givers += child->senders > 0;
    }
    bool divides = is_last && call->average && total.senders > 1;
    if (givers <= 1 && !divides)
        return total;
    for (unsigned i = 0; divides && i < NF_REFERENCE_GROUP; i++)
        total.values[i] /= (float)total.senders;
    total.seed = (uint32_t)nf_mix(total.seed);
    round_group(call, &total);
    return total;
}

/* Replaces each `fan_in` groups by their total, and returns how many that leaves. */
static uint32_t fold_level(const struct nf_reference_call *call, struct nf_reference_group *groups,
                           uint32_t count, uint32_t fan_in, bool is_last)
{
    uint32_t totals = 0;

    for (uint32_t first = 0; first < count; first += fan_in)
        groups[totals++] = nf_reference_fold(call, groups + first,
                                             (uint32_t)nf_min(fan_in, count - first), is_last);
    return totals;
}

struct nf_reference_group nf_reference_fold_job(const struct nf_reference_call *call,
                                                const struct nf_plan *plan,
                                                const struct nf_reference_group *ranks,
                                                struct nf_reference_group *scratch)
{
    struct nf_reference_group *hosts = scratch + plan->ranks;
    uint32_t count = 0;

    for (uint32_t placed = 0; placed < plan->ranks; count++) {
        uint32_t members = 0;

        for (uint32_t rank = 0; rank < plan->ranks; rank++) {
            if (nf_plan_machine(plan, rank) == count)
                scratch[members++] = ranks[rank];
        }
        bool is_only_host = members == plan->ranks;
        for (placed += members; members > 1;)
            members = fold_level(call, scratch, members, HOST_FAN_IN,
                                 is_only_host && members <= HOST_FAN_IN);
        hosts[count] = scratch[0];
    }
    /* Each child of the root stands for so many hosts. */
    for (uint64_t size = nf_power_above(nf_divide_up(count, NF_CHILDREN_MAX)); size > 1;
         size = nf_divide_up(size, HOST_FAN_IN))
        count = fold_level(call, hosts, count, (uint32_t)nf_min(size, HOST_FAN_IN), false);
    return nf_reference_fold(call, hosts, count, count > 1);
}

double nf_reference_bound(int levels, double tops, uint32_t nodes)
{
    return (nodes + 1) * pow(1 + 0x1p-7, nodes + 1) * tops / levels;
}
