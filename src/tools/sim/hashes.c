#include "tools/sim/hashes.h"

#include <inttypes.h>
#include <stdlib.h>

#define RANKS 13

static const struct {
    const char *name;
    struct nf_scenario shape;
} plans[NF_HASH_PLANS] = {
    {"one aggregator", {.aggregators = 1, .flows = 1, .block = 256, .window = 16}},
    {"three aggregators, two lanes each",
     {.aggregators = 3, .flows = 2, .block = 1440, .window = 4}},
    {"two aggregators that crash",
     {.aggregators = 2, .flows = 1, .measures = true, .block = 720, .window = 8, .faults = 6}},
    {"no aggregator", {.flows = 1, .block = 160, .window = 8}},
    {"four hosts, one aggregator",
     {.aggregators = 1, .flows = 1, .machines = 4, .block = 400, .window = 32}},
    {"deep trees of ranks", {.plan_seed = 1, .random_trees = true, .block = 208, .window = 8}},
    {"deep trees with aggregators",
     {.plan_seed = 2, .aggregators = 3, .random_trees = true, .block = 336, .window = 64}},
};

const char *nf_hash_plan_name(unsigned plan)
{
    return plans[plan].name;
}

static struct nf_scenario scenario_of(unsigned plan, enum nf_reproducible mode, uint64_t seed)
{
    struct nf_scenario scenario = plans[plan].shape;

    scenario.seed = seed;
    scenario.ranks = RANKS;
    scenario.first_sequence = UINT32_MAX;
    scenario.modes.reproducible = (uint8_t)mode;
    scenario.links = (struct nf_sim_links){
        .delay = 20 * NF_MICROSECOND, .loss = 0.05, .duplication = 0.02, .reordering = 0.3};
    scenario.operations = scenario.depth = 1;
    scenario.bytes = 18000; /* That gives every lane a stripe. */
    scenario.uniform = scenario.inexact = true;
    scenario.type = NETFOLD_FLOAT32;
    return scenario;
}

static int compare(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static uint64_t count_distinct(uint64_t *hashes, uint64_t count)
{
    uint64_t distinct = 1;

    qsort(hashes, count, sizeof *hashes, compare);
    for (uint64_t i = 1; i < count; i++)
        distinct += hashes[i] != hashes[i - 1];
    return distinct;
}

bool nf_hashes_count(enum nf_reproducible mode, uint64_t first, uint64_t seeds,
                     struct nf_hash_counts *counts, struct nf_error *error)
{
    uint64_t *hashes = calloc(seeds, NF_HASH_PLANS * sizeof *hashes);
    bool ok = hashes || nf_fail_memory(error);

    for (uint64_t i = 0; ok && i < NF_HASH_PLANS * seeds; i++) {
        unsigned plan = (unsigned)(i / seeds);
        struct nf_scenario scenario = scenario_of(plan, mode, first + i % seeds);
        struct nf_sim_report report;

        ok = nf_sim_run(&scenario, &report, error) ||
             nf_fail(error, error->status, "%s, %s, seed %" PRIu64 ": %s",
                     nf_reproducible_name(mode), plans[plan].name, scenario.seed, error->message);
        hashes[i] = report.hash;
    }
    for (unsigned plan = 0; ok && plan < NF_HASH_PLANS; plan++)
        counts->of_plan[plan] = count_distinct(hashes + plan * seeds, seeds);
    if (ok)
        counts->of_all = count_distinct(hashes, NF_HASH_PLANS * seeds);
    free(hashes);
    return ok;
}

bool nf_hashes_hold(enum nf_reproducible mode, const struct nf_hash_counts *counts)
{
    if (mode == NF_REPRODUCIBLE_OFF || mode == NF_REPRODUCIBLE_INVARIANT)
        return (counts->of_all == 1) == (mode == NF_REPRODUCIBLE_INVARIANT);
    for (unsigned plan = 0; plan < NF_HASH_PLANS; plan++) {
        if (counts->of_plan[plan] != 1)
            return false;
    }
    return true;
}
