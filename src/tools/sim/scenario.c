#include "tools/sim/scenario.h"

#include "proto/duplex.h"
#include "reduce/quantized.h"

#define RANKS_MAX 200
#define RANKS_USUAL 40
#define RANKS_FEW 5
#define BLOCKS_A_RUN 12000 /* The most over all ranks and operations. It keeps a seed quick. */
#define ETHERNET_BLOCK 1408
#define SEEDS_FOR_THREADS 7 /* One in so many has several data threads. */
#define TIMEOUT (30 * NF_SECOND)

/* A chance of up to `most` in half of the draws, with the worst case well represented. */
static double draw_trouble(uint64_t *random, double most)
{
    if (nf_draw_chance(random, 0.5))
        return 0;
    return most * (double)nf_min(1 + nf_draw_below(random, 120), 100) / 100;
}

static struct nf_sim_links draw_links(uint64_t *random)
{
    struct nf_sim_links links = {0};

    links.delay = (5 * NF_MICROSECOND) << nf_draw_below(random, 11);
    links.loss = draw_trouble(random, 0.2);
    links.duplication = draw_trouble(random, 0.1);
    links.reordering = draw_trouble(random, 0.3);
    if (nf_draw_chance(random, 0.5)) {
        links.rate = UINT64_C(10000000) << nf_draw_below(random, 11);
        links.queue = nf_draw_chance(random, 0.3) ? (8 * NF_KIB) << nf_draw_below(random, 5) : 0;
        links.mark_above = nf_draw_chance(random, 0.3) ? 4 * NF_KIB : 0;
    }
    return links;
}

/* A run's cost grows faster than its ranks, so large ones are rare. From 18 ranks on, the control
 * tree has inner ranks. */
static uint32_t rank_limit(uint64_t seed)
{
    if (seed % 10 == 0)
        return seed % 50 == 0 ? RANKS_MAX : RANKS_USUAL;
    return seed % 2 ? RANKS_FEW : 12;
}

/* Most runs have a few kinds of fault, so that each gets room to play out. */
static uint32_t draw_fault_kinds(uint64_t *random)
{
    uint32_t kinds = nf_draw_chance(random, 0.7) ? NF_PLAN_FAULTS : 0;

    for (unsigned kind = 0; kind < NF_FAULT_KINDS; kind++)
        kinds |= nf_draw_chance(random, kind < NF_FAULT_KILL ? 0.3 : 0.15) ? 1U << kind : 0;
    return kinds;
}

static void draw_control(struct nf_scenario *scenario, uint64_t *random)
{
    scenario->timeout = TIMEOUT;
    scenario->staggered = true;
    scenario->meets = nf_draw_chance(random, 0.6);
    scenario->controller = nf_draw_chance(random, 0.4);
    scenario->uses_codec = nf_draw_chance(random, 0.2);
    scenario->start_spread =
        nf_draw_chance(random, 0.5) ? NF_MILLISECOND << nf_draw_below(random, 13) : 0;
    scenario->pause = nf_draw_chance(random, 0.3) ? NF_MILLISECOND << nf_draw_below(random, 11) : 0;
    scenario->fault_kinds = draw_fault_kinds(random);
    /* Smaller blocks fit any MTU, and small datagrams make a run of many ranks too slow. */
    if (scenario->ranks > RANKS_USUAL)
        scenario->fault_kinds &= ~(1U << NF_FAULT_MTU);
    if (scenario->fault_kinds >> NF_FAULT_MTU & 1)
        scenario->block = ETHERNET_BLOCK;
}

/* A few ranks on slow links calibrate their split, and then run for long enough to check it. */
static void make_long_job(struct nf_scenario *scenario, uint64_t *random)
{
    scenario->ranks = 2 + (uint32_t)nf_draw_below(random, 3);
    scenario->aggregators = 1 + (uint32_t)nf_draw_below(random, 2);
    scenario->machines = 0;
    scenario->measures = true;
    scenario->random_trees = false;
    scenario->block = ETHERNET_BLOCK;
    scenario->links.rate = 2000000;
    scenario->links.queue = 0;
    scenario->uniform = nf_draw_chance(random, 0.7);
    scenario->bytes = (128 * NF_KIB) << nf_draw_below(random, 3);
    scenario->operations = (uint32_t)(4 * NF_MIB / scenario->bytes);
}

/* Its operations are large enough to get a duplex plan, and overlap. */
void nf_scenario_shard(struct nf_scenario *scenario)
{
    uint64_t state = nf_mix(scenario->seed + 11);
    uint64_t *random = &state;

    scenario->ranks = NF_DUPLEX_MACHINES_MIN + (uint32_t)nf_draw_below(random, 4);
    scenario->aggregators = 1 + (uint32_t)nf_draw_below(random, 2);
    scenario->machines = nf_draw_chance(random, 0.2) ? 2 * NF_DUPLEX_MACHINES_MIN : 0;
    scenario->random_trees = scenario->uniform = false;
    scenario->sharded = true;
    scenario->collective = nf_draw_chance(random, 0.5) ? NF_ALLGATHER : NF_REDUCE_SCATTER;
    scenario->block = ETHERNET_BLOCK;
    scenario->links.rate = UINT64_C(10000000) << nf_draw_below(random, 3);
    scenario->bytes = 344 * NF_KIB;
    scenario->operations = 7 + (uint32_t)nf_draw_below(random, 4);
    scenario->depth = 2 + (uint32_t)nf_draw_below(random, 3);
    scenario->pause = 0;
}

/* Smaller vectors would not be quantized. A few ranks can afford ones that are striped too. */
static uint64_t least_quantized_bytes(uint32_t ranks)
{
    return ranks <= RANKS_FEW ? 256 * NF_KIB : 2 * sizeof(float) * NF_EXACT_COUNT_MAX;
}

/* Such a job needs an aggregator that can fold all its operators, and has room for its machines. */
static void put_behind_nat(struct nf_scenario *scenario, uint64_t *random)
{
    scenario->nat = (enum nf_sim_nat)(1 + nf_draw_below(random, NF_SIM_NAT_KINDS - 1));
    scenario->aggregators = (uint32_t)nf_max(scenario->aggregators, 1);
    scenario->plugins = false;
    if (scenario->ranks > NF_CHILDREN_MAX && scenario->machines == 0)
        scenario->machines = NF_CHILDREN_MAX / 2;
}

struct nf_scenario nf_scenario_draw(uint64_t seed)
{
    struct nf_scenario scenario = {.seed = seed, .plan_seed = seed};
    uint64_t state = nf_mix(seed);
    uint64_t *random = &state;

    scenario.ranks = 1 + (uint32_t)nf_draw_below(random, rank_limit(seed));
    scenario.aggregators = (uint32_t)nf_draw_below(random, 4);
    scenario.flows = 1 + (uint32_t)nf_draw_below(random, 3);
    scenario.random_trees = nf_draw_chance(random, 0.4);
    scenario.block = NF_BLOCK_MIN + NF_BLOCK_ALIGN * (uint32_t)nf_draw_below(random, 24);
    scenario.window = 1U << nf_draw_below(random, 8);
    scenario.first_sequence = UINT32_MAX - (uint32_t)nf_draw_below(random, 40);
    scenario.links = draw_links(random);
    scenario.operations = 1 + (uint32_t)nf_draw_below(random, 8);
    scenario.depth = 1 + (uint32_t)nf_draw_below(random, 4);
    uint64_t blocks = BLOCKS_A_RUN >> nf_draw_below(random, 5);
    scenario.bytes = scenario.block * nf_max(blocks / scenario.ranks / scenario.operations, 80);
    scenario.mismatch = scenario.ranks > 1 && nf_draw_chance(random, 0.1);
    scenario.stalls = draw_trouble(random, 0.5);
    scenario.stall = NF_MILLISECOND << nf_draw_below(random, 15);
    scenario.machines = nf_draw_chance(random, 0.4) ? 1 + (uint32_t)nf_draw_below(random, 9) : 0;
    scenario.plugins = nf_draw_chance(random, 0.3);
    if (nf_draw_chance(random, 0.5))
        scenario.modes.reproducible = (uint8_t)nf_draw_below(random, NF_REPRODUCIBLE_COUNT);
    if (scenario.modes.reproducible != NF_REPRODUCIBLE_INVARIANT && nf_draw_chance(random, 0.4))
        scenario.modes.wire = (uint8_t)nf_draw_below(random, NF_WIRE_COUNT);
    if (scenario.modes.wire == NF_WIRE_INT8 || scenario.modes.wire == NF_WIRE_INT4)
        scenario.bytes = nf_max(scenario.bytes, least_quantized_bytes(scenario.ranks));
    scenario.measures = nf_draw_chance(random, 0.5);
    scenario.faults = nf_draw_chance(random, 0.8) ? 1 + (uint32_t)nf_draw_below(random, 12) : 0;
    scenario.consecutive = nf_draw_chance(random, 0.4);
    scenario.pool = nf_draw_chance(random, 0.5) ? 1 + (uint32_t)nf_draw_below(random, 12) : 0;
    scenario.modes.compress = (uint8_t)nf_draw_below(random, NF_COMPRESS_COUNT);
    draw_control(&scenario, random);
    if (nf_draw_chance(random, 0.01))
        make_long_job(&scenario, random);
    scenario.encrypts = nf_draw_chance(random, 0.5);
    scenario.links.damage = scenario.links.loss > 0 ? draw_trouble(random, 0.02) : 0;
    if (nf_draw_chance(random, 0.15))
        put_behind_nat(&scenario, random);
    else if (nf_draw_chance(random, 0.02))
        nf_scenario_shard(&scenario);
    if (seed % SEEDS_FOR_THREADS == 0)
        scenario.threads = 2 + (uint32_t)(nf_mix(seed + 11) % 3);
    return scenario;
}

uint32_t *nf_scenario_machines(const struct nf_scenario *scenario, struct nf_arena *arena)
{
    uint64_t random = nf_mix(scenario->plan_seed + 2);
    uint32_t *machines = NF_NEW(arena, uint32_t, scenario->ranks);

    for (uint32_t rank = 0, count = 0; rank < scenario->ranks; rank++) {
        uint64_t drawn = scenario->machines ? nf_draw_below(&random, scenario->machines) : rank;

        if (scenario->machines && scenario->consecutive && rank > 0)
            drawn = count - (nf_draw_below(&random, scenario->ranks) >= scenario->machines - 1);
        machines[rank] = drawn < count ? (uint32_t)drawn : count++;
    }
    return machines;
}
