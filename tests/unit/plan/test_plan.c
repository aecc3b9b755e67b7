#include "base/numbers.h"
#include "plan/limits.h"
#include "plan/trees.h"
#include "proto/calibration.h"
#include "test.h"

#define CAPACITY 144 /* packets in a stock socket */

static struct nf_error error;

static struct nf_plan make(uint32_t ranks, uint32_t aggregators, uint32_t flows)
{
    struct nf_plan plan = {.ranks = ranks, .participants = ranks + aggregators, .block = 1440};

    assert_true(nf_plan_make_trees(&plan, &(struct nf_tree_options){.flows = flows}, &error));
    assert_true(nf_plan_set_limits(&plan, nf_plan_port_count(ranks, flows), CAPACITY, &error));
    if (!nf_plan_check(&plan, &error))
        fail_msg("%u ranks, %u aggregators, %u flows: %s", ranks, aggregators, flows,
                 error.message);
    return plan;
}

/* The copies of the vector that cross the busiest rank's link, each way. */
static double busiest_link(const struct nf_plan *plan)
{
    uint64_t most = 0;

    for (uint32_t rank = 0; rank < plan->ranks; rank++) {
        uint64_t edges = 0;

        for (uint32_t lane = 0; lane < plan->lane_count; lane++)
            edges += nf_plan_children(plan, lane, rank) - nf_plan_height(plan, lane, rank) +
                     (plan->lanes[lane].parents[rank] != NF_ROOT);
        most = nf_max(most, edges);
    }
    return (double)most / plan->lane_count;
}

TEST(every_size_has_a_plan_within_the_ranks_memory)
{
    static const uint32_t sizes[] = {1, 2, 3, 63, 64, 65, 129, 1000, NF_RANKS_MAX};
    static const uint32_t aggregators[] = {0, 1, 3, NF_LANES_MAX};

    for (size_t i = 0; i < NF_LENGTH(sizes) * 8; i++) {
        struct nf_plan plan = make(sizes[i / 8], aggregators[i % 4], i / 4 % 2 ? NF_FLOWS_MAX : 1);
        struct nf_node_config node = {
            .children = NF_CHILDREN_MAX, .window = plan.lanes[0].window, .block = plan.block};

        assert_true(plan.lane_count * nf_node_memory(&node) < 27 * NF_MIB);
        nf_plan_free(&plan);
    }
}

TEST(moves_the_bytes_that_the_design_promises)
{
    static const struct {
        uint32_t ranks;
        uint32_t aggregators;
        double copies;
    } cases[] = {{8, 1, 1},     {64, 3, 1},   {8, 0, 1.75}, {64, 0, 2 * 63.0 / 64},
                 {128, 1, 1.5}, {200, 0, 2.4}};

    for (size_t i = 0; i < NF_LENGTH(cases); i++) {
        struct nf_plan plan = make(cases[i].ranks, cases[i].aggregators, 1);

        assert_true(busiest_link(&plan) <= cases[i].copies);
        nf_plan_free(&plan);
    }
}

/* The copies of the vector that leave the busiest machine. */
static double busiest_machine(const struct nf_plan *plan, uint32_t machines)
{
    uint64_t most = 0;

    for (uint32_t machine = 0; machine < machines; machine++) {
        uint64_t edges = 0;

        for (uint32_t i = 0; i < plan->lane_count * plan->ranks; i++) {
            uint32_t child = i % plan->ranks;
            uint32_t parent = plan->lanes[i / plan->ranks].parents[child];

            if (parent != NF_ROOT && !nf_plan_is_local(plan, child, parent))
                edges += plan->machines[child] == machine ||
                         (parent < plan->ranks && plan->machines[parent] == machine);
        }
        most = nf_max(most, edges);
    }
    return (double)most / plan->lane_count;
}

TEST(a_machine_sends_no_more_than_one_rank_would)
{
    static const uint32_t shapes[][2] = {{1, 8}, {2, 8}, {3, 8}, {8, 64}, {48, 960}, {4, 1024}};
    static uint32_t machines[1024];

    for (size_t i = 0; i < 2 * NF_LENGTH(shapes); i++) {
        uint32_t count = shapes[i / 2][0];
        uint32_t ranks = shapes[i / 2][1];
        struct nf_plan plan = {
            .ranks = ranks, .participants = ranks + i % 2, .machines = machines, .block = 1440};

        for (uint32_t rank = 0; rank < ranks; rank++)
            machines[rank] = rank % count;
        assert_true(nf_plan_make_trees(&plan, &(struct nf_tree_options){.flows = 1}, &error));
        assert_true(nf_plan_set_limits(&plan, 8, CAPACITY, &error) && nf_plan_check(&plan, &error));
        assert_true(busiest_machine(&plan, count) == (i % 2 ? 1 : 2.0 * (count - 1) / count));
        nf_plan_free(&plan);
    }
}

TEST(operators_that_do_not_commute_always_get_trees_in_rank_order)
{
    static const struct nf_catalog catalog = {2, {{"a", .commutative = true}, {"b"}}};
    static uint32_t machines[3000];
    uint64_t random = 1;

    for (int round = 0; round < 60; round++) {
        uint32_t ranks = 2 + (uint32_t)(nf_random(&random) % (round % 10 ? 200 : 2998));
        uint32_t per_machine = 1 + (uint32_t)(nf_random(&random) % 40);
        bool dealt = round % 2 && per_machine > 1 && ranks > 2 * per_machine + 40;
        uint32_t aggregators = round % 3 ? (round % 5 ? 1 : NF_LANES_MAX) : 0;
        struct nf_tree_options options = {.measures = round % 7 < 4, .flows = 2};
        struct nf_plan plan = {.ranks = ranks,
                               .participants = ranks + aggregators,
                               .machines = machines,
                               .block = 1440,
                               .catalog = &catalog};

        options.lacking = aggregators > 0 && round % 4 == 0;
        for (uint32_t rank = 0; rank < ranks; rank++)
            machines[rank] = dealt ? rank % per_machine : rank / per_machine;
        assert_true(nf_plan_make_trees(&plan, &options, &error));
        assert_true(nf_plan_set_limits(&plan, 8, CAPACITY, &error) && nf_plan_check(&plan, &error));
        assert_int_equal(plan.spare_operators, (uint64_t)dealt << 1 | options.lacking);
        assert_int_equal(plan.lanes[plan.lane_count - 1].kind == NF_SPARE,
                         plan.spare_operators != 0);
        for (uint32_t lane = 0; lane < plan.lane_count; lane++) {
            assert_true(nf_plan_keeps_order(&plan, lane) ||
                        (plan.lanes[lane].kind != NF_SPARE && dealt));
            assert_false(plan.lanes[lane].kind == NF_SPARE && nf_plan_has_aggregator(&plan, lane));
        }
        nf_plan_free(&plan);
    }
}

TEST(credits_share_out_a_socket)
{
    struct nf_plan alone = make(8, 1, 1);
    struct nf_plan ranks = make(8, 0, 1); /* a port carries one edge up and one down */

    assert_int_equal(alone.lanes[0].credit, CAPACITY);
    assert_int_equal(ranks.lanes[0].credit, CAPACITY / 2);
    nf_plan_free(&alone);
    nf_plan_free(&ranks);
}

/* An aggregator's sockets hold 3,640 packets, which its children share. A block of 16-bit floats
 * takes two workspaces. */
TEST(the_default_region_folds_in_order_all_that_can_be_in_flight)
{
    const uint32_t packets = 3640;

    for (uint32_t ranks = 2; ranks <= NF_CHILDREN_MAX; ranks += 2) {
        struct nf_plan plan = make(ranks, 1, 1);

        assert_true(nf_plan_set_limits(&plan, 1, packets, &error));
        nf_plan_fit_memory(&plan, ranks, NF_JOB_MEMORY_DEFAULT);
        struct nf_node_config node = nf_plan_node(&plan, 0, ranks, 0);
        assert_true(node.window == 1024 && nf_node_memory(&node) <= NF_JOB_MEMORY_DEFAULT);
        assert_true(node.pool / 2 >= nf_min(node.window * 3 / 8, packets / ranks) * 98 / 100);
        nf_plan_free(&plan);
    }
}

TEST(stripes_cover_every_block_once)
{
    static const uint64_t counts[] = {
        0, 1, 360, 361, 5000, (UINT64_C(1) << 31) + 1, UINT64_C(1) << 54};
    struct nf_plan plan = make(7, 0, 3);

    plan.sets[1].shares[0] = 0;
    plan.sets[1].shares[5] = UINT16_MAX;
    for (size_t i = 0; i < NF_LENGTH(counts); i++) {
        struct nf_operation operation = {.count = counts[i], .type = NETFOLD_FLOAT32};
        uint64_t end = 0;

        nf_operation_lay_out(&operation, &plan, 0);
        nf_operation_prepare(&operation, &plan, 1);
        assert_true(nf_operation_stripe(&operation, NF_LEAD_LANE).end >= 1);
        for (uint32_t lane = 0; lane < plan.lane_count; lane++) {
            assert_int_equal(nf_operation_stripe(&operation, lane).first, end);
            end = nf_operation_stripe(&operation, lane).end;
        }
        assert_int_equal(end, counts[i] ? (counts[i] + 359) / 360 : 1);
    }
    nf_plan_free(&plan);
}

static struct nf_plan make_measured(uint32_t ranks)
{
    struct nf_plan plan = {.ranks = ranks, .participants = ranks + 1, .block = 1440};

    assert_true(
        nf_plan_make_trees(&plan, &(struct nf_tree_options){.measures = true, .flows = 1}, &error));
    return plan;
}

static struct nf_operation prepared(const struct nf_plan *plan, enum nf_collective collective,
                                    uint64_t count)
{
    struct nf_operation operation = {
        .count = count, .type = NETFOLD_UINT8, .op = NETFOLD_BOR, .collective = collective};

    nf_operation_lay_out(&operation, plan, 0);
    nf_operation_prepare(&operation, plan, 1);
    return operation;
}

TEST(each_segment_travels_on_its_own_ranks_tree)
{
    static const uint64_t counts[] = {8193, 14400, 14401, 1000000};

    for (uint32_t i = 0; i < 8 * NF_LENGTH(counts); i++) {
        struct nf_plan plan = make(2 + i % 8, 0, 1);
        struct nf_operation operation = prepared(&plan, NF_ALLGATHER, counts[i / 8]);

        for (uint32_t lane = 0; lane < plan.lane_count; lane++) {
            struct nf_span stripe = nf_operation_stripe(&operation, lane);
            uint64_t end = nf_plan_root(&plan, lane) * operation.segment;

            for (uint64_t sent = 0; sent < nf_span_size(stripe); sent++) {
                assert_int_equal(nf_operation_block(&operation, stripe, sent).first, end);
                end = nf_operation_block(&operation, stripe, sent).end;
            }
            assert_int_equal(end, (nf_plan_root(&plan, lane) + 1) * operation.segment);
        }
        nf_plan_free(&plan);
    }
}

TEST(collectives_skip_an_aggregator_that_cannot_help_them)
{
    for (uint32_t ranks = 2; ranks <= 3; ranks++) {
        struct nf_plan plan = make_measured(ranks);

        assert_true(nf_plan_has_aggregator(&plan, 0) && !nf_plan_has_aggregator(&plan, 1));
        assert_int_equal(prepared(&plan, NF_ALLREDUCE, NF_MIB).set->shares[0], 1);
        assert_int_equal(prepared(&plan, NF_ALLGATHER, NF_MIB).set->shares[0], 0);
        assert_int_equal(prepared(&plan, NF_REDUCE_SCATTER, NF_MIB).set->shares[0], 0);
        assert_int_equal(prepared(&plan, NF_BROADCAST, NF_MIB).set->shares[0], ranks > 2);
        assert_int_equal(prepared(&plan, NF_REDUCE, NF_MIB).set->shares[0], ranks > 2);
        nf_plan_free(&plan);
    }
}

TEST(a_broadcast_takes_more_trees_as_it_grows_but_none_at_its_source)
{
    static const uint32_t machines[] = {0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5};
    static const uint64_t sizes[] = {20 * NF_KIB, 512 * NF_KIB, NF_MIB};
    static const uint64_t lanes[] = {0x054, 0x154, 0xffc}; /* each machine has two */
    struct nf_plan plan = {.ranks = 12, .participants = 12, .machines = machines, .block = 1440};

    assert_true(nf_plan_make_trees(&plan, &(struct nf_tree_options){.flows = 1}, &error));
    for (size_t i = 0; i < NF_LENGTH(sizes); i++) {
        struct nf_operation broadcast = prepared(&plan, NF_BROADCAST, sizes[i]);

        for (uint32_t lane = 0; lane < plan.lane_count; lane++)
            assert_int_equal(nf_operation_share(&broadcast, lane), lanes[i] >> lane & 1);
    }
    nf_plan_free(&plan);
}

/* An allreduce of 4 ranks runs at 2/3 of a link on their own trees. Rates are in bytes a ms. */
static void calibrate(struct nf_plan *plan, uint64_t link, uint64_t aggregator)
{
    struct nf_operation sum = prepared(plan, NF_ALLREDUCE, 100 * NF_MIB);
    struct nf_calibration calibration;

    nf_calibration_init(&calibration, plan);
    assert_true(nf_calibration_wants(&calibration, &sum));
    while (calibration.phase != NF_SETTLED) {
        uint64_t rate = calibration.phase == NF_AGGREGATORS_ALONE ? aggregator : link * 2 / 3;
        nf_time times[NF_LANES_MAX] = {calibration.slice * NF_MILLISECOND / rate};

        nf_calibration_record(&calibration, calibration.slice, times, false);
    }
}

TEST(a_broadcast_leaves_an_aggregator_that_does_not_fill_the_links)
{
    struct nf_plan plan = make_measured(4);

    calibrate(&plan, 100000, 70000);
    assert_int_equal(prepared(&plan, NF_ALLREDUCE, NF_MIB).set->measured, true);
    struct nf_operation broadcast = prepared(&plan, NF_BROADCAST, NF_MIB);
    for (uint32_t lane = 0; lane < plan.lane_count; lane++)
        assert_int_equal(nf_operation_share(&broadcast, lane), lane > 1);

    calibrate(&plan, 100000, 100000);
    broadcast = prepared(&plan, NF_BROADCAST, NF_MIB);
    assert_int_equal(nf_operation_share(&broadcast, 0), broadcast.total_share);
    nf_plan_free(&plan);
}

/* Times sums of 64 KiB, until the shares settle or asks for more than one of them at a time. */
static void measure_parts(struct nf_calibration *calibration, nf_time on_aggregators, bool overlaps)
{
    struct nf_operation sum = prepared(calibration->plan, NF_ALLREDUCE, 64 * NF_KIB);

    while (nf_calibration_wants(calibration, &sum) && calibration->slice == sum.bytes) {
        bool offloads = calibration->phase == NF_AGGREGATORS_ALONE;
        nf_time times[NF_LANES_MAX] = {offloads ? on_aggregators : 2 * NF_MILLISECOND};

        nf_calibration_record(calibration, calibration->slice, times, overlaps);
    }
}

TEST(series_check_only_overlapping_sums_that_would_leave_the_aggregators)
{
    for (unsigned i = 0; i < 4; i++) {
        struct nf_plan plan = make_measured(4);
        bool is_slow = i & 1;
        bool overlaps = i & 2;
        struct nf_calibration calibration;

        nf_calibration_init(&calibration, &plan);
        measure_parts(&calibration, (is_slow ? 8 : 1) * NF_MILLISECOND, overlaps);
        assert_int_equal(calibration.phase != NF_SETTLED, is_slow && overlaps);
        nf_plan_free(&plan);
    }
}

TEST(only_a_large_collective_ends_a_series)
{
    struct nf_plan plan = make_measured(4);
    struct nf_operation tiny = prepared(&plan, NF_ALLREDUCE, 8);
    struct nf_operation gather = prepared(&plan, NF_ALLGATHER, NF_MIB);
    struct nf_calibration calibration;

    nf_calibration_init(&calibration, &plan);
    measure_parts(&calibration, 8 * NF_MILLISECOND, true);
    assert_false(nf_calibration_wants(&calibration, &tiny));
    assert_int_equal(calibration.slicing, NF_SERIES);
    assert_false(nf_calibration_wants(&calibration, &gather));
    measure_parts(&calibration, 8 * NF_MILLISECOND, true);
    assert_int_equal(calibration.phase, NF_SETTLED);
    nf_plan_free(&plan);
}

TEST(refuses_broken_plans)
{
    struct nf_plan plan = make(4, 1, 1);

    plan.lanes[0].parents[1] = 2;
    plan.lanes[0].parents[2] = 1;
    assert_false(nf_plan_check(&plan, &error));
    assert_contains(error.message, "participant 1 does not reach the root");
    plan.lanes[0].parents[2] = NF_ROOT;
    assert_false(nf_plan_check(&plan, &error));
    assert_contains(error.message, "one root");
    plan.lanes[0].window = 3;
    assert_false(nf_plan_check(&plan, &error));
    assert_contains(error.message, "window of 3");
    nf_plan_free(&plan);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_size_has_a_plan_within_the_ranks_memory),
        cmocka_unit_test(moves_the_bytes_that_the_design_promises),
        cmocka_unit_test(a_machine_sends_no_more_than_one_rank_would),
        cmocka_unit_test(operators_that_do_not_commute_always_get_trees_in_rank_order),
        cmocka_unit_test(credits_share_out_a_socket),
        cmocka_unit_test(the_default_region_folds_in_order_all_that_can_be_in_flight),
        cmocka_unit_test(stripes_cover_every_block_once),
        cmocka_unit_test(each_segment_travels_on_its_own_ranks_tree),
        cmocka_unit_test(collectives_skip_an_aggregator_that_cannot_help_them),
        cmocka_unit_test(a_broadcast_takes_more_trees_as_it_grows_but_none_at_its_source),
        cmocka_unit_test(a_broadcast_leaves_an_aggregator_that_does_not_fill_the_links),
        cmocka_unit_test(series_check_only_overlapping_sums_that_would_leave_the_aggregators),
        cmocka_unit_test(only_a_large_collective_ends_a_series),
        cmocka_unit_test(refuses_broken_plans),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
