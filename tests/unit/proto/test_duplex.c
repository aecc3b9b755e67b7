/* Which operations take a duplex plan's lanes, and what its trial concludes. */
#include "plan/trees.h"
#include "proto/duplex.h"
#include "test.h"

#define RANKS 8
#define LINK_RATE 25000000 /* In bytes a second. */

static struct nf_plan make_plan(bool measures)
{
    struct nf_plan plan = {.ranks = RANKS, .participants = RANKS + 1, .block = 1408};
    struct nf_tree_options options = {.measures = measures, .flows = 2, .duplex = true};
    struct nf_error error;

    assert_true(nf_plan_make_trees(&plan, &options, &error));
    return plan;
}

static struct nf_operation prepared(const struct nf_plan *plan, enum nf_collective collective,
                                    uint64_t bytes)
{
    struct nf_operation operation = {NULL, NULL, 1, NETFOLD_UINT8, NETFOLD_BOR, collective};

    operation.count = bytes / nf_operation_segments(&operation, RANKS);
    nf_operation_lay_out(&operation, plan, 0);
    nf_operation_prepare(&operation, plan, 1);
    return operation;
}

/* Returns a bit for each lane that has a share of it, or 0 if it does not take a duplex set. */
static uint64_t place(struct nf_duplex *duplex, enum nf_collective collective, uint64_t bytes)
{
    struct nf_operation operation = prepared(duplex->plan, collective, bytes);
    uint64_t lanes = 0;

    nf_duplex_place(duplex, &operation);
    for (uint32_t lane = 0; operation.duplex && lane < duplex->plan->lane_count; lane++)
        lanes |= (uint64_t)(nf_operation_share(&operation, lane) > 0) << lane;
    return lanes;
}

/* Returns whether a trial was due. The aggregator folds at `percent` of the links' rate. */
static bool try_aggregator(struct nf_duplex *duplex, uint64_t percent)
{
    struct nf_operation operation = prepared(duplex->plan, NF_ALLGATHER, 8 * NF_MIB);
    nf_time time = 0;

    if (!nf_duplex_begin_trial(duplex, &operation))
        return false;
    do {
        time = duplex->trial.size * NF_SECOND / LINK_RATE;
        time = duplex->trial.side == NF_AMONG_RANKS ? time * (RANKS - 1) / RANKS
                                                    : time * 100 / percent;
    } while (nf_duplex_record(duplex, time));
    return true;
}

TEST(only_large_operations_of_both_kinds_overlap)
{
    struct nf_plan plan = make_plan(false);
    struct nf_operation gather = prepared(&plan, NF_ALLGATHER, NF_MIB);
    struct nf_operation scatter = prepared(&plan, NF_REDUCE_SCATTER, NF_MIB);
    struct nf_operation small = prepared(&plan, NF_REDUCE_SCATTER, 64 * NF_KIB);
    struct nf_overlap_detector detector = {0};

    assert_false(nf_overlap_detect(&detector, &gather, 1, 0));
    assert_false(nf_overlap_detect(&detector, &gather, 2, 0));
    assert_false(nf_overlap_detect(&detector, &small, 3, 0));
    assert_false(nf_overlap_detect(&detector, &scatter, 4, 2));
    assert_true(nf_overlap_detect(&detector, &gather, 5, 3));
    nf_plan_free(&plan);
}

TEST(a_reduce_scatter_takes_its_own_lanes_only_behind_an_allgather)
{
    struct nf_plan plan = make_plan(false);
    struct nf_duplex duplex;

    nf_duplex_init(&duplex, &plan);
    assert_false(try_aggregator(&duplex, 100));
    assert_int_equal(place(&duplex, NF_ALLGATHER, NF_MIB), 0xc);
    assert_int_equal(place(&duplex, NF_ALLREDUCE, 8), 0);
    assert_int_equal(place(&duplex, NF_BARRIER, 0), 0x4);
    assert_int_equal(place(&duplex, NF_REDUCE_SCATTER, NF_MIB), 0x3);
    assert_int_equal(place(&duplex, NF_REDUCE_SCATTER, NF_MIB), 0);
    assert_int_equal(place(&duplex, NF_BARRIER, 0), 0);
    assert_int_equal(place(&duplex, NF_ALLGATHER, 64 * NF_KIB), 0);
    nf_plan_free(&plan);
}

TEST(a_slow_aggregator_is_left_out_until_it_wins_a_later_trial)
{
    struct nf_plan plan = make_plan(true);
    struct nf_duplex duplex;
    uint64_t mebibytes = 0;

    nf_duplex_init(&duplex, &plan);
    assert_true(try_aggregator(&duplex, 80));
    for (; !try_aggregator(&duplex, 95); mebibytes++)
        assert_int_equal(place(&duplex, NF_ALLGATHER, NF_MIB), 0);
    assert_in_range(mebibytes, 100, 120);
    for (mebibytes = 0; !try_aggregator(&duplex, 95); mebibytes++)
        assert_int_equal(place(&duplex, NF_ALLGATHER, NF_MIB), 0xc);
    assert_in_range(mebibytes, 1500, 1800);
    nf_plan_free(&plan);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_large_operations_of_both_kinds_overlap),
        cmocka_unit_test(a_reduce_scatter_takes_its_own_lanes_only_behind_an_allgather),
        cmocka_unit_test(a_slow_aggregator_is_left_out_until_it_wins_a_later_trial),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
