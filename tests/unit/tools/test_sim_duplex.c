/* Allgathers beside reduce-scatters, on simulated networks. */
#include "support/simulate.h"

#define RATE UINT64_C(200000000)
#define BLOCK 1408
#define BLOCK_ON_WIRE 1486 /* With its headers and its checksum. */
#define SEEDS 8

/* The first pair brings on the duplex plan, and the second its trial. */
static struct nf_scenario pairs(uint32_t ranks)
{
    return (struct nf_scenario){
        .ranks = ranks,
        .aggregators = 1,
        .flows = 1,
        .measures = true,
        .block = BLOCK,
        .links = {.rate = RATE, .delay = 25 * NF_MICROSECOND},
        .operations = 4,
        .depth = 2,
        .bytes = 2 * NF_MIB,
        .uniform = true,
        .sharded = true,
        .collective = NF_ALLGATHER,
        .type = NETFOLD_FLOAT32,
        .modes.compress = NF_COMPRESS_OFF,
    };
}

/* Returns the time of one more pair, in hundredths of the time that a link needs for one vector. */
static uint64_t time_of_pair(struct nf_scenario scenario)
{
    nf_time before = simulate(&scenario).time;

    scenario.operations += 2;
    double seconds = nf_seconds(simulate(&scenario).time - before);
    return (uint64_t)(100 * seconds * RATE /
                      (8.0 * (double)scenario.bytes * BLOCK_ON_WIRE / BLOCK));
}

/* In turn they would take at least 175. */
TEST(a_pair_fills_both_directions_of_the_links)
{
    struct nf_scenario scenario = pairs(8);

    scenario.inexact = true;
    scenario.measures = false;
    scenario.operations = 2;
    assert_in_range(time_of_pair(scenario), 108, 118);
}

/* The reference folds in rank order. With all of their own segments, 4 ranks would send 125. */
TEST(floats_keep_a_part_of_their_own_segment_and_all_their_bits)
{
    struct nf_scenario scenario = pairs(4);

    scenario.inexact = true;
    scenario.bytes = NF_MIB;
    assert_in_range(time_of_pair(scenario), 112, 121);
    for (scenario.ranks = 5; scenario.ranks <= 7; scenario.ranks++) {
        scenario.seed = scenario.ranks;
        scenario.op = scenario.ranks % 2 ? NETFOLD_AVG : NETFOLD_SUM;
        scenario.measures = false;
        scenario.bytes = 300 * NF_KIB;
        scenario.operations = 6;
        scenario.links.loss = 0.02;
        scenario.faults = 1;
        simulate(&scenario);
    }
}

/* With their own segments, the ranks would send 125. */
TEST(integers_keep_their_own_segment)
{
    struct nf_scenario scenario = pairs(4);

    scenario.bytes = NF_MIB;
    assert_in_range(time_of_pair(scenario), 100, 110);
}

TEST(calls_in_turn_keep_their_plan)
{
    struct nf_scenario scenario = pairs(4);

    scenario.depth = 1;
    scenario.bytes = 512 * NF_KIB;
    struct nf_sim_report report = simulate(&scenario);
    assert_int_equal(report.tally.replans, 0);
    assert_int_equal(report.counters.offloaded_bytes / BLOCK, 4 * 2 + 2); /* The lead blocks. */
}

/* Some ranks start each operation before the failover, and others after it. */
TEST(a_failover_does_not_change_who_keeps_a_segment)
{
    uint64_t failovers = 0;

    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        struct nf_scenario scenario = pairs(4);

        scenario.seed = seed;
        scenario.measures = scenario.sharded = false;
        scenario.collective = NF_REDUCE_SCATTER;
        scenario.bytes = 200 * NF_KIB;
        scenario.operations = 6;
        scenario.depth = 3;
        scenario.stalls = 2;
        scenario.stall = 100 * NF_MILLISECOND;
        scenario.faults = 2;
        scenario.fault_kinds = 1U << NF_FAULT_CRASH;
        failovers += simulate(&scenario).tally.failovers;
    }
    assert_true(failovers > 0);
}

TEST(overlaps_are_right_through_faults_and_mismatches)
{
    struct nf_sim_tally tally = {0};

    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        struct nf_scenario scenario = nf_scenario_draw(seed);

        nf_scenario_shard(&scenario);
        scenario.mismatch = seed % 4 == 0;
        struct nf_sim_report report = simulate(&scenario);
        tally.failovers += report.tally.failovers;
        tally.replans += report.tally.replans;
    }
    assert_true(tally.failovers > 0 && tally.replans >= SEEDS / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pair_fills_both_directions_of_the_links),
        cmocka_unit_test(floats_keep_a_part_of_their_own_segment_and_all_their_bits),
        cmocka_unit_test(integers_keep_their_own_segment),
        cmocka_unit_test(calls_in_turn_keep_their_plan),
        cmocka_unit_test(a_failover_does_not_change_who_keeps_a_segment),
        cmocka_unit_test(overlaps_are_right_through_faults_and_mismatches),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
