#include "tools/bench/measure.h"

#include "base/clock.h"
#include "tools/bench/sparse_input.h"

#include <stdlib.h>
#include <string.h>

/* Vectors repeat after this many elements, which makes checking gigabytes quick. It is prime, so a
 * block that lands in the wrong place does not look right. */
#define PERIOD 4093

static bool barrier(netfold_comm *comm)
{
    return netfold_allreduce(comm, NULL, NULL, 0, NETFOLD_UINT8, NETFOLD_SUM) == NETFOLD_OK;
}

static bool call(struct nf_measure *measure, bool in_place)
{
    if (measure->density > 0)
        return netfold_sparse_allreduce(measure->comm, measure->indices, measure->input,
                                        measure->rows, measure->count, 1, measure->type,
                                        measure->op, &measure->result) == NETFOLD_OK;
    return netfold_allreduce(measure->comm, in_place ? measure->output : measure->input,
                             measure->output, measure->count, measure->type,
                             measure->op) == NETFOLD_OK;
}

static struct nf_sample one_period(const struct nf_measure *measure, uint64_t salt)
{
    return (struct nf_sample){
        .salt = nf_mix(measure->count + salt),
        .count = nf_min(measure->count, PERIOD),
        .ranks = (uint32_t)netfold_comm_size(measure->comm),
        .type = measure->type,
        .op = measure->op,
        .coarse = measure->coarse,
        .quantized = nf_measure_quantized(measure),
    };
}

static void fill(const struct nf_measure *measure, const struct nf_sample *sample, char *vector)
{
    size_t size = nf_type_size(measure->type);

    nf_sample_input(sample, (uint32_t)netfold_comm_rank(measure->comm), vector);
    for (uint64_t at = PERIOD; at < measure->count; at += PERIOD)
        memcpy(vector + at * size, vector, nf_min(PERIOD, measure->count - at) * size);
}

static void restore(const struct nf_measure *measure)
{
    memcpy(measure->output, measure->input, measure->count * nf_type_size(measure->type));
}

static uint64_t count_wrong(const struct nf_measure *measure, const struct nf_sample *sample)
{
    size_t size = nf_type_size(measure->type);
    char expected[PERIOD * sizeof(nf_uint128)];
    uint64_t wrong = 0;

    nf_sample_result(sample, expected);
    for (uint64_t at = 0; at < measure->count; at += PERIOD) {
        const char *actual = (const char *)measure->output + at * size;
        uint64_t count = nf_min(PERIOD, measure->count - at);

        if (memcmp(actual, expected, count * size) == 0)
            continue;
        for (uint64_t i = 0; i < count; i++)
            wrong += memcmp(actual + i * size, expected + i * size, size) != 0;
    }
    return wrong;
}

/* The check uses fresh inputs, so that an earlier result cannot pass for this one. */
static bool check_exactly(struct nf_measure *measure, bool in_place, uint64_t *wrong)
{
    struct nf_sample sample = one_period(measure, in_place);

    if (measure->density > 0)
        nf_sparse_input_fill(measure);
    else
        fill(measure, &sample, in_place ? measure->output : measure->input);
    if (!call(measure, in_place))
        return false;
    *wrong =
        measure->density > 0 ? nf_sparse_input_count_wrong(measure) : count_wrong(measure, &sample);
    return true;
}

static bool compare_ranks(const struct nf_measure *measure, bool *same)
{
    const uint8_t *bytes = measure->output;
    uint64_t size = measure->count * nf_type_size(measure->type);
    uint64_t hash = 0;

    for (uint64_t at = 0; at < size; at += sizeof hash) {
        uint64_t word = 0;

        memcpy(&word, bytes + at, nf_min(sizeof word, size - at));
        hash = nf_mix(hash ^ word);
    }
    uint64_t extremes[] = {hash, ~hash};
    if (netfold_allreduce(measure->comm, extremes, extremes, 2, NETFOLD_UINT64, NETFOLD_MAX))
        return false;
    *same = extremes[0] == ~extremes[1];
    return true;
}

/* Overwriting the output first keeps an earlier result from passing for this one. */
static bool check_by_reference(struct nf_measure *measure, bool in_place,
                               struct nf_measurement *outcome)
{
    bool same = false;

    restore(measure);
    if (!call(measure, in_place) || !compare_ranks(measure, &same))
        return false;
    struct nf_deviation deviation =
        nf_reference_compare(measure->reference, measure->output, measure->count);
    outcome->wrong = same ? deviation.wrong : measure->count;
    outcome->relative_error = deviation.relative_error;
    return true;
}

static bool check(struct nf_measure *measure, bool in_place, struct nf_measurement *outcome)
{
    uint64_t *wrong = &outcome->wrong;

    if (measure->reference ? !check_by_reference(measure, in_place, outcome)
                           : !check_exactly(measure, in_place, wrong))
        return false;
    return netfold_allreduce(measure->comm, wrong, wrong, 1, NETFOLD_UINT64, NETFOLD_SUM) ==
           NETFOLD_OK;
}

/* Where the bytes sent can depend on the values, every call in place has its input restored. Only
 * the first call's is restored before the clock starts. */
static bool time_sample(struct nf_measure *measure, bool in_place, double *seconds)
{
    bool restores =
        in_place && (measure->compresses || measure->reference || nf_measure_quantized(measure));

    if (restores)
        restore(measure);
    if (!barrier(measure->comm))
        return false;
    nf_time start = nf_now();
    for (uint64_t i = 0; i < measure->repeats; i++) {
        if (restores && i > 0)
            restore(measure);
        if (!call(measure, in_place))
            return false;
    }
    *seconds = nf_seconds(nf_now() - start) / (double)measure->repeats;
    return true;
}

bool nf_measure(struct nf_measure *measure, bool in_place, struct nf_measurement *outcome)
{
    double times[NF_SAMPLES_MAX];
    uint64_t samples = measure->samples;

    if (!check(measure, in_place, outcome))
        return false;
    for (uint64_t i = 0; i < measure->warm_ups + samples; i++) {
        if (!time_sample(measure, in_place,
                         &times[i < measure->warm_ups ? 0 : i - measure->warm_ups]))
            return false;
    }
    if (netfold_allreduce(measure->comm, times, times, samples, NETFOLD_FLOAT64, NETFOLD_MAX))
        return false;
    qsort(times, samples, sizeof *times, nf_compare_reals);
    outcome->seconds = (times[(samples - 1) / 2] + times[samples / 2]) / 2;

    double ranks = netfold_comm_size(measure->comm);
    double bytes = (double)(measure->count * nf_type_size(measure->type));
    outcome->algorithm_bandwidth = bytes / outcome->seconds / 1e9;
    outcome->bus_bandwidth = outcome->algorithm_bandwidth * 2 * (ranks - 1) / ranks;
    return true;
}
