/* The core on simulated networks. Times here are simulated, so they are the same on every run. */
#include "support/simulate.h"
#include "tools/sim/hashes.h"

#define SEEDS 200
#define SERIES_SEEDS 12

static struct nf_scenario star(void)
{
    return (struct nf_scenario){
        .ranks = 8,
        .aggregators = 1,
        .flows = 1,
        .block = 1440,
        .window = 1024,
        .first_sequence = NF_FIRST_SEQUENCE,
        .links = {.rate = 500000000, .delay = 25 * NF_MICROSECOND},
        .operations = 2,
        .depth = 1,
        .bytes = 4 * NF_MIB,
        .uniform = true,
        .modes.compress = NF_COMPRESS_OFF,
    };
}

/* The share of a link's rate that carried the vectors. Headers and a checksum leave at most 0.949.
 */
static double efficiency(const struct nf_scenario *scenario, struct nf_sim_report report)
{
    double bits = 8.0 * (double)scenario->bytes * scenario->operations;

    return bits / nf_seconds(report.time) / (double)scenario->links.rate;
}

TEST(random_seeds_pass)
{
    uint64_t most_ranks = 0;
    uint64_t resent = 0;
    uint64_t mismatches = 0;
    uint64_t spilled = 0;
    uint64_t dense = 0;
    uint64_t saved = 0;

    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        struct nf_scenario scenario = nf_scenario_draw(seed);
        struct nf_sim_report report = simulate(&scenario);

        most_ranks = nf_max(most_ranks, scenario.ranks);
        resent += report.counters.resent_bytes;
        mismatches += report.counters.mismatches;
        spilled += report.counters.spilled_pairs;
        dense += report.counters.dense_blocks;
        saved += report.counters.saved_bytes;
    }
    assert_true(most_ranks > 150 && resent > 0 && mismatches > 0 && spilled > 0 && dense > 0);
    assert_true(saved > 0);
}

/* Each meets a case that few seeds do. */
TEST(rare_seeds_pass)
{
    static const uint64_t seeds[] = {
        4869,  /* A packet is damaged, and none is lost. */
        6970,  /* The job's key reaches a rank just before path validation ends. */
        11260, /* Rank 0's channel is reset once it has the table, and a partition follows. */
        14017, /* Heavy loss meets a window of one block. */
    };

    for (size_t i = 0; i < NF_LENGTH(seeds); i++) {
        struct nf_scenario scenario = nf_scenario_draw(seeds[i]);

        assert_in_range(simulate(&scenario).time, 1, 600 * NF_SECOND);
    }
}

TEST(auto_finds_what_compression_gains)
{
    for (uint32_t aggregators = 0; aggregators < 2; aggregators++) {
        struct nf_scenario scenario = star();
        nf_time times[NF_COMPRESS_COUNT];

        scenario.ranks = 4;
        scenario.aggregators = aggregators;
        scenario.links.rate = 100000000;
        scenario.window = 256;
        scenario.inexact = true;
        scenario.type = NETFOLD_FLOAT32;
        scenario.operations = 6;
        for (unsigned mode = 0; mode < NF_COMPRESS_COUNT; mode++) {
            scenario.modes.compress = (uint8_t)mode;
            times[mode] = simulate(&scenario).last_time;
        }
        assert_in_range(100 * times[NF_COMPRESS_ON] / times[NF_COMPRESS_OFF], 80, 90);
        assert_in_range(100 * times[NF_COMPRESS_AUTO] / times[NF_COMPRESS_ON], 98, 102);
    }
}

TEST(reproducible_sums_keep_their_bits)
{
    struct nf_hash_counts counts[NF_REPRODUCIBLE_COUNT];
    struct nf_error error;

    for (enum nf_reproducible mode = 0; mode < NF_REPRODUCIBLE_COUNT; mode++) {
        if (!nf_hashes_count(mode, 1, 10, &counts[mode], &error))
            fail_msg("%s", error.message);
        assert_true(nf_hashes_hold(mode, &counts[mode]));
    }
    assert_false(nf_hashes_hold(NF_REPRODUCIBLE_ORDERED, &counts[NF_REPRODUCIBLE_OFF]));
    assert_false(nf_hashes_hold(NF_REPRODUCIBLE_INVARIANT, &counts[NF_REPRODUCIBLE_ORDERED]));
}

/* The simulator compares each of these sums with its plain reference. */
TEST(sums_follow_rank_order_on_any_hosts_through_loss_and_failovers)
{
    static const struct {
        uint32_t ranks;
        uint32_t machines;
        bool consecutive;
    } jobs[] = {{7, 0}, {5, 1}, {13, 3}, {14, 4, true}, {40, 2}, {70, 1}, {67, 0}, {131, 110}};
    static const netfold_type types[] = {NETFOLD_FLOAT32, NETFOLD_FLOAT16, NETFOLD_BFLOAT16};
    uint64_t failovers[NF_LENGTH(jobs)] = {0};

    for (uint32_t i = 0; i < 6 * NF_LENGTH(jobs); i++) {
        struct nf_scenario scenario = star();

        scenario.seed = i;
        scenario.ranks = jobs[i / 6].ranks;
        scenario.machines = jobs[i / 6].machines;
        scenario.consecutive = jobs[i / 6].consecutive;
        scenario.aggregators = i % 6 < 2 ? 0 : 1 + i % 2;
        scenario.measures = i % 4 == 1;
        scenario.window = 8;
        scenario.bytes = 17 * NF_KIB;
        scenario.links.loss = 0.03;
        scenario.faults = 6;
        scenario.inexact = true;
        scenario.type = types[i % 2 == i / 2 % 2 ? 0 : 1 + i / 6 % 2];
        scenario.op = i % 3 ? NETFOLD_AVG : NETFOLD_SUM;
        failovers[i / 6] += simulate(&scenario).tally.failovers;
    }
    for (size_t i = 0; i < NF_LENGTH(jobs); i++)
        assert_true(failovers[i] > 0);
}

/* The same for the int8 and int4 wires. A calibration cuts the larger vectors into slices. */
TEST(quantized_sums_keep_their_bits_on_any_hosts_through_loss_and_failovers)
{
    static const struct {
        uint32_t ranks;
        uint32_t machines;
        uint32_t bytes;
    } jobs[] = {{3, 0, 2100000}, {5, 1, 30002}, {13, 3, 130002}, {40, 2, 17002}, {67, 0, 17002}};
    static const enum nf_collective collectives[] = {NF_ALLREDUCE, NF_REDUCE_SCATTER, NF_TASK,
                                                     NF_ALLREDUCE};
    uint64_t failovers = 0;

    for (uint32_t i = 0; i < 8 * NF_LENGTH(jobs); i++) {
        struct nf_scenario scenario = star();

        scenario.seed = i;
        scenario.ranks = jobs[i / 8].ranks;
        scenario.machines = jobs[i / 8].machines;
        scenario.bytes = jobs[i / 8].bytes;
        scenario.collective = collectives[i / 2 % 4];
        scenario.aggregators = i % 8 == 7 ? 0 : 1 + i % 2;
        scenario.measures = i % 8 < 2;
        scenario.block = 1440 >> i % 2;
        scenario.window = i < 8 ? 256 : 8;
        scenario.links.loss = 0.03;
        scenario.faults = 6;
        scenario.inexact = true;
        scenario.modes.wire = i % 2 == i / 8 % 2 ? NF_WIRE_INT8 : NF_WIRE_INT4;
        scenario.type = (netfold_type)(NETFOLD_FLOAT16 + i % 3);
        scenario.op = i % 5 < 2 ? NETFOLD_AVG : NETFOLD_SUM;
        struct nf_sim_report report = simulate(&scenario);

        assert_true(report.counters.contributed_bytes <
                    scenario.bytes * scenario.ranks * scenario.operations * 6 / 10);
        failovers += report.tally.failovers;
    }
    assert_true(failovers > NF_LENGTH(jobs));
}

TEST(each_mode_keeps_the_link_full)
{
    static const struct {
        struct nf_modes modes;
        double copies;
    } cases[] = {{{.reproducible = NF_REPRODUCIBLE_DEFAULT}, 1},
                 {{.reproducible = NF_REPRODUCIBLE_INVARIANT}, 2},
                 {{.wire = NF_WIRE_BF16}, 0.5},
                 {{.wire = NF_WIRE_FIXED32}, 1},
                 {{.wire = NF_WIRE_INT8}, 360.0 / 1344},
                 {{.wire = NF_WIRE_INT4}, 360.0 / 2528}};

    for (size_t i = 0; i < NF_LENGTH(cases); i++) {
        struct nf_scenario scenario = star();

        scenario.inexact = true;
        scenario.type = NETFOLD_FLOAT32;
        scenario.operations = 1;
        scenario.modes = cases[i].modes;
        scenario.modes.compress = NF_COMPRESS_OFF;
        scenario.bytes *= cases[i].copies < 0.5 ? 4 : 1;
        assert_in_range(100 * efficiency(&scenario, simulate(&scenario)) * cases[i].copies, 93, 95);
    }
}

/* The round trip is so long that the window alone sets the time. */
TEST(ordered_sums_fill_the_window_at_64_children)
{
    struct nf_scenario scenario = star();

    scenario.ranks = NF_CHILDREN_MAX;
    scenario.block = 64;
    scenario.window = 64;
    scenario.links = (struct nf_sim_links){.delay = NF_MILLISECOND};
    scenario.operations = 1;
    scenario.bytes = 16 * NF_KIB;
    nf_time integers = simulate(&scenario).time;
    scenario.inexact = true;
    for (scenario.type = NETFOLD_BFLOAT16; scenario.type <= NETFOLD_FLOAT32; scenario.type++)
        assert_true(simulate(&scenario).time < integers * 102 / 100);
}

static struct nf_sim_report run_with_a_crash(const struct nf_scenario *scenario)
{
    struct nf_sim sim;
    struct nf_error error;

    nf_sim_init(&sim, scenario);
    while (sim.world.network.packets < 1000)
        assert_true(nf_sim_step(&sim));
    nf_sim_crash(sim.world.hosts[scenario->ranks], false, NF_NEVER);
    if (!nf_sim_finish(&sim, &error))
        fail_msg("%s", error.message);
    nf_sim_free(&sim);
    return sim.report;
}

/* 16-bit floats need a star, but other sums spread the lost aggregator's work over the ranks. */
TEST(a_stand_in_for_float32_is_quicker_than_a_star)
{
    struct nf_scenario scenario = star();

    scenario.ranks = 32;
    scenario.window = 64;
    scenario.operations = 1;
    scenario.bytes = 512 * NF_KIB;
    scenario.inexact = true;
    scenario.type = NETFOLD_FLOAT32;
    struct nf_sim_report binary = run_with_a_crash(&scenario);
    scenario.type = NETFOLD_BFLOAT16;
    nf_time on_a_star = run_with_a_crash(&scenario).time;
    assert_true(binary.tally.failovers > 0 && 3 * binary.time < on_a_star);
}

TEST(a_seed_replays_exactly)
{
    struct nf_scenario scenario = star();

    scenario.bytes = NF_MIB;
    scenario.links.loss = scenario.links.reordering = 0.05;
    struct nf_sim_report first = simulate(&scenario);
    struct nf_sim_report second = simulate(&scenario);
    assert_memory_equal(&first, &second, sizeof first);
    scenario.seed++;
    assert_int_not_equal(simulate(&scenario).time, first.time);
}

TEST(reports_a_network_that_carries_nothing)
{
    struct nf_scenario scenario = star();
    struct nf_sim_report report;
    struct nf_error error;

    scenario.links.loss = 1;
    assert_false(nf_sim_run(&scenario, &report, &error));
    assert_contains(error.message, "UDP is blocked");
}

/* The queue's delay is a thousand times the first round trip: where fixed timers collapse. */
TEST(a_long_queue_draws_no_copies)
{
    struct nf_scenario scenario = star();

    scenario.ranks = 32;
    scenario.bytes = NF_MIB;
    scenario.links.rate = 50000000;
    struct nf_sim_report report = simulate(&scenario);
    assert_true(efficiency(&scenario, report) > 0.945);
    assert_int_equal(report.counters.resent_bytes, 0);
}

TEST(random_loss_costs_little)
{
    struct nf_scenario scenario = star();

    scenario.links.loss = 0.01;
    struct nf_sim_report report = simulate(&scenario);
    assert_true(efficiency(&scenario, report) > 0.85);
    assert_true(report.counters.resent_bytes < report.counters.contributed_bytes * 23 / 1000);
}

TEST(a_short_queue_is_not_overrun)
{
    struct nf_scenario scenario = star();

    scenario.links.queue = 64 * NF_KIB;
    struct nf_sim_report report = simulate(&scenario);
    assert_true(efficiency(&scenario, report) > 0.85);
    assert_true(report.dropped < report.packets / 25 && report.counters.backoffs > 0);
}

TEST(ecn_keeps_a_queue_from_overflowing)
{
    struct nf_scenario scenario = star();

    scenario.links.queue = 192 * NF_KIB;
    assert_true(simulate(&scenario).dropped > 0);
    scenario.links.mark_above = 32 * NF_KIB;
    struct nf_sim_report report = simulate(&scenario);
    assert_int_equal(report.dropped, 0);
    assert_true(efficiency(&scenario, report) > 0.93);
}

TEST(ranks_alone_match_a_ring)
{
    struct nf_scenario scenario = star();

    scenario.aggregators = 0;
    scenario.window = 512;
    assert_true(efficiency(&scenario, simulate(&scenario)) * 1.75 > 0.91);
}

TEST(a_late_rank_is_neither_loss_nor_congestion)
{
    struct nf_scenario scenario = star();

    scenario.bytes = NF_MIB;
    scenario.operations = 1;
    scenario.stalls = 2;
    scenario.stall = 120 * NF_SECOND;
    struct nf_sim_report report = simulate(&scenario);
    assert_true(report.time > 60 * NF_SECOND);
    assert_true(report.counters.backoffs == 0 && report.counters.resent_bytes == 0);
    assert_true(report.counters.probes < 2 * (report.time / NF_SECOND) * scenario.ranks);
}

/* A ring moves (n - 1) / n of the vector for these two, and nothing can move less. An aggregator
 * needs a rank's own segment too, to fold floats in order. */
TEST(reduce_scatter_and_allgather_keep_up_with_a_ring)
{
    for (uint32_t i = 0; i < 12; i++) {
        struct nf_scenario scenario = star();

        scenario.inexact = i & 8;
        scenario.type = NETFOLD_FLOAT32;
        scenario.ranks = i & 1 ? 2 : 4;
        scenario.aggregators = i >> 1 & 1;
        scenario.collective = i & 4 ? NF_ALLGATHER : NF_REDUCE_SCATTER;
        bool whole = scenario.aggregators > 0 && scenario.inexact;
        double share =
            efficiency(&scenario, simulate(&scenario)) * (scenario.ranks - !whole) / scenario.ranks;
        assert_in_range(100 * share, 80, 96);
    }
}

/* With a tree at the call's root too, its link would carry 2(n - 1) / n copies. */
/* With both hosts' trees, half of it would cross again as a result. */
TEST(a_reduce_between_two_hosts_crosses_once)
{
    struct nf_scenario scenario = star();

    scenario.ranks = 2;
    scenario.aggregators = 0;
    scenario.operations = 1;
    scenario.collective = NF_REDUCE;
    assert_in_range(simulate(&scenario).counters.received_bytes, scenario.bytes,
                    scenario.bytes + scenario.block);
}

TEST(ranks_alone_broadcast_and_reduce_at_the_links_rate)
{
    for (uint32_t ranks = 3; ranks <= 9; ranks += 3) {
        struct nf_scenario scenario = star();

        scenario.ranks = ranks;
        scenario.aggregators = 0;
        scenario.window = 512;
        scenario.collective = NF_BROADCAST;
        assert_in_range(100 * efficiency(&scenario, simulate(&scenario)), 80, 95);
        scenario.collective = NF_REDUCE;
        assert_in_range(100 * efficiency(&scenario, simulate(&scenario)), 75, 95);
    }
}

/* Four ranks keep 8 sums outstanding, and measure their split. */
static struct nf_scenario back_to_back(uint64_t bytes, uint64_t total)
{
    struct nf_scenario scenario = star();

    scenario.ranks = 4;
    scenario.measures = true;
    scenario.depth = 8;
    scenario.bytes = bytes;
    scenario.operations = (uint32_t)(total / bytes);
    return scenario;
}

/* The longer run repeats the shorter one, in which the split settles, and then goes on. */
TEST(back_to_back_sums_leave_no_gap)
{
    static const uint64_t sizes[] = {32 * NF_KIB, 100000, 512 * NF_KIB};

    for (size_t i = 0; i < NF_LENGTH(sizes); i++) {
        struct nf_scenario scenario = back_to_back(sizes[i], 2 * NF_MIB);
        nf_time settled = simulate(&scenario).time;

        scenario.operations += 8;
        struct nf_sim_report rest = {.time = simulate(&scenario).time - settled};
        scenario.operations = 8;
        assert_in_range(1000 * efficiency(&scenario, rest), 945, 951);
    }
}

/* Each stall is longer than a part of such a sum takes. Measuring gives the ranks up to 3 MiB. */
TEST(stalls_do_not_drive_back_to_back_sums_from_a_fast_aggregator)
{
    for (uint64_t seed = 1; seed <= 4; seed++) {
        struct nf_scenario scenario =
            back_to_back(seed % 2 ? 64 * NF_KIB : 512 * NF_KIB, 12 * NF_MIB);

        scenario.seed = seed;
        scenario.stalls = 4;
        scenario.stall = 3 * NF_MILLISECOND;
        struct nf_counters counters = simulate(&scenario).counters;
        assert_in_range(100 * counters.offloaded_bytes / counters.contributed_bytes, 75, 99);
    }
}

/* Drawn seeds have too few operations for a series. Here stalls mislead the first measurement, so
 * that series follow. Odd seeds mix all collectives. */
TEST(series_are_right_through_loss_failovers_and_mismatches)
{
    uint64_t failovers = 0;

    for (uint32_t seed = 1; seed <= SERIES_SEEDS; seed++) {
        struct nf_scenario scenario = back_to_back((20 + seed % 7 * 20) * NF_KIB, 3 * NF_MIB);

        scenario.seed = seed;
        scenario.ranks = 2 + seed % 3;
        scenario.aggregators = 1 + seed / 2 % 2;
        scenario.uniform = seed % 2 == 0;
        scenario.mismatch = seed % 5 == 0;
        scenario.faults = seed % 3 * 3;
        scenario.window = 64;
        scenario.stalls = 2;
        scenario.stall = 10 * NF_MILLISECOND;
        scenario.links.loss = 0.02;
        failovers += simulate(&scenario).tally.failovers;
    }
    assert_true(failovers > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_seeds_pass),
        cmocka_unit_test(rare_seeds_pass),
        cmocka_unit_test(auto_finds_what_compression_gains),
        cmocka_unit_test(reduce_scatter_and_allgather_keep_up_with_a_ring),
        cmocka_unit_test(reproducible_sums_keep_their_bits),
        cmocka_unit_test(sums_follow_rank_order_on_any_hosts_through_loss_and_failovers),
        cmocka_unit_test(quantized_sums_keep_their_bits_on_any_hosts_through_loss_and_failovers),
        cmocka_unit_test(each_mode_keeps_the_link_full),
        cmocka_unit_test(ordered_sums_fill_the_window_at_64_children),
        cmocka_unit_test(a_stand_in_for_float32_is_quicker_than_a_star),
        cmocka_unit_test(a_seed_replays_exactly),
        cmocka_unit_test(reports_a_network_that_carries_nothing),
        cmocka_unit_test(a_long_queue_draws_no_copies),
        cmocka_unit_test(random_loss_costs_little),
        cmocka_unit_test(a_short_queue_is_not_overrun),
        cmocka_unit_test(ecn_keeps_a_queue_from_overflowing),
        cmocka_unit_test(ranks_alone_match_a_ring),
        cmocka_unit_test(a_reduce_between_two_hosts_crosses_once),
        cmocka_unit_test(ranks_alone_broadcast_and_reduce_at_the_links_rate),
        cmocka_unit_test(a_late_rank_is_neither_loss_nor_congestion),
        cmocka_unit_test(back_to_back_sums_leave_no_gap),
        cmocka_unit_test(stalls_do_not_drive_back_to_back_sums_from_a_fast_aggregator),
        cmocka_unit_test(series_are_right_through_loss_failovers_and_mismatches),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
