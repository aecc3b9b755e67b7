/* Times the int8 and int4 wires on one core, in Gbit/s of input and the thread's own time.
 *
 * Each figure is the median of many passes over a vector that fits the cache, in blocks for an MTU
 * of 1500. A fold's input is all its children's vectors. */
#include "base/numbers.h"
#include "reduce/quantized.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define BLOCK 1440
#define BLOCKS 24
#define ELEMENTS_MAX (BLOCKS * BLOCK * 2)
#define CHILDREN 8
#define PASSES 401

enum step {
    ENCODE,
    DECODE,
    FOLD,
    FEED_BACK,
    STEP_COUNT
};

static float normal[ELEMENTS_MAX];
static float input[ELEMENTS_MAX];
static float output[ELEMENTS_MAX];
static float residual[ELEMENTS_MAX];
static char blocks[BLOCKS][BLOCK];

static double thread_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void fold(const struct nf_quantizer *quantizer, uint32_t first, uint32_t count)
{
    const void *children[CHILDREN];
    struct nf_quantized_inputs inputs = {children, CHILDREN,
                                         nf_quantized_size(quantizer->packet_type, count),
                                         quantizer->packet_type};

    for (uint32_t i = 0; i < CHILDREN; i++)
        children[i] = blocks[(first + i) % BLOCKS];
    nf_quantized_fold(quantizer->kernels, output, &inputs, 1);
}

static void run_pass(const struct nf_quantizer *quantizer, unsigned wire, enum step step,
                     uint32_t count)
{
    for (uint32_t i = 0; i < BLOCKS; i++) {
        size_t offset = (size_t)i * count * nf_type_size(quantizer->type);

        if (step == ENCODE)
            nf_quantized_encode(quantizer, blocks[i], (char *)input + offset, count, 0, i);
        else if (step == DECODE)
            nf_quantized_decode(quantizer, (char *)output + offset, blocks[i], 0, count);
        else if (step == FOLD)
            fold(quantizer, i, count);
    }
    if (step == FEED_BACK)
        nf_quantized_feed_back(quantizer->kernels, wire, quantizer->type, input, residual,
                               (uint64_t)BLOCKS * count);
}

static void print_row(const struct nf_kernels *kernels, unsigned wire, unsigned type)
{
    struct nf_quantizer quantizer = {
        kernels, nf_quantized_choose(wire, type, NETFOLD_SUM, UINT64_MAX), type};
    uint32_t count = nf_quantized_capacity(quantizer.packet_type, BLOCK);
    double bits = 8.0 * BLOCKS * count * nf_type_size(type);

    if (type == NETFOLD_FLOAT32)
        memcpy(input, normal, sizeof input);
    else
        kernels->of[type].narrow(input, normal, NF_LENGTH(normal));
    printf("| %s | %s | %s |", kernels->name, nf_wire_name(wire), nf_type_name(type));
    for (enum step step = ENCODE; step < STEP_COUNT; step++) {
        double seconds[PASSES];

        for (unsigned pass = 0; pass < PASSES; pass++) {
            double start = thread_seconds();

            run_pass(&quantizer, wire, step, count);
            seconds[pass] = thread_seconds() - start;
        }
        qsort(seconds, PASSES, sizeof *seconds, nf_compare_reals);
        printf(" %.0f |", bits * (step == FOLD ? CHILDREN : 1) / seconds[PASSES / 2] / 1e9);
    }
    printf("\n");
}

int main(void)
{
    const struct nf_kernels *sets[NF_KERNEL_SETS_MAX];
    uint64_t random = 1;

    for (size_t i = 0; i < NF_LENGTH(normal); i++) {
        for (unsigned term = 0; term < 12; term++)
            normal[i] += (float)(nf_draw_fraction(&random) - 0.5);
    }
    printf("| Kernels | Wire | Type | Encode | Decode | Fold of %d | Error feedback |\n", CHILDREN);
    printf("|---|---|---|--:|--:|--:|--:|\n");
    for (unsigned set = nf_kernels_available(sets); set-- > 0;) {
        for (unsigned wire = NF_WIRE_INT8; wire <= NF_WIRE_INT4; wire++) {
            print_row(sets[set], wire, NETFOLD_FLOAT32);
            print_row(sets[set], wire, NETFOLD_BFLOAT16);
        }
    }
    return 0;
}
