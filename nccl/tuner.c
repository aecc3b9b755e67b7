/* The tuner. NCCL's own model gives CollNet half of a link, and so often prefers its ring.
 *
 * Every rank must choose alike, or the job hangs. So the choice uses only what NCCL tells them all.
 */
#include "abi.h"
#include "base/variables.h"
#include "common.h"

#include <stdint.h>

/* Between two hosts, NCCL's tree already sends each byte once. */
#define HOSTS_MIN 3

/* NCCL hands CollNet whole chunks, of at least 32 KiB on each of two channels. */
#define SIZE_MIN ((size_t)64 * 1024)

/* The context is the number of hosts. */
static nccl_result init(size_t ranks, size_t hosts, nccl_logger logger, void **context)
{
    (void)ranks;
    (void)logger;
    *context = (void *)(uintptr_t)hosts; /* NOLINT(performance-no-int-to-ptr) */
    return NCCL_SUCCESS;
}

static nccl_result destroy(void *context)
{
    (void)context;
    return NCCL_SUCCESS;
}

static bool is_collnet_faster(const void *context, int collective, size_t size)
{
    return collective == NCCL_ALLREDUCE && (uintptr_t)context >= HOSTS_MIN && size >= SIZE_MIN;
}

/* Of the algorithms that use CollNet and are available, NCCL's favourite wins. */
static nccl_result lower_cost(void *context, int collective, size_t size, int batched, float *costs,
                              int algorithms, int protocols, int *channels)
{
    float *best = NULL;

    (void)batched;
    (void)channels;
    if (!is_collnet_faster(context, collective, size))
        return NCCL_SUCCESS;
    for (int algorithm = NCCL_COLLNET_DIRECT; algorithm <= NCCL_NVLS && algorithm < algorithms;
         algorithm++) {
        float *cost = costs + (ptrdiff_t)algorithm * protocols + NCCL_SIMPLE;

        if (*cost >= 0 && (!best || *cost < *best))
            best = cost;
    }
    if (best)
        *best = 0;
    return NCCL_SUCCESS;
}

/* This version does not tell which algorithms the user has ruled out. */
static nccl_result name_algorithm(void *context, int collective, size_t size, int has_collnet,
                                  int has_nvls, int batched, int *algorithm, int *protocol,
                                  int *channels)
{
    bool is_free = !nf_variable("NCCL_ALGO") && !nf_variable("NCCL_PROTO");

    (void)batched;
    (void)channels;
    if (is_free && has_collnet && !has_nvls && is_collnet_faster(context, collective, size)) {
        *algorithm = NCCL_COLLNET_CHAIN;
        *protocol = NCCL_SIMPLE;
    }
    return NCCL_SUCCESS;
}

const struct nccl_tuner_v2 ncclTunerPlugin_v2 = {NF_NCCL_NAME, init, name_algorithm, destroy};
const struct nccl_tuner_v3 ncclTunerPlugin_v3 = {NF_NCCL_NAME, init, lower_cost, destroy};
