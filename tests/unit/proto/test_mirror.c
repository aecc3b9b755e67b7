/* Small operations between two machines. The simulator runs them through every fault. */
#include "proto/rank_private.h"
#include "small_job.h"

#define COUNT 4
#define LARGE 5000 /* Elements that are not mirrored. */

static float vectors[4][LARGE];

static void start_sum(uint32_t rank, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++)
        vectors[rank][i] = (float)(rank + 1);
    start_call(rank, (struct nf_operation){vectors[rank], vectors[rank], count, NETFOLD_FLOAT32});
}

static void start_sums(uint64_t count)
{
    for (uint32_t rank = 0; rank < job.plan.ranks; rank++)
        start_sum(rank, count);
}

static void expect_sums(uint64_t count)
{
    uint32_t sum = job.plan.ranks * (job.plan.ranks + 1) / 2;

    for (uint32_t rank = 0; rank < job.plan.ranks; rank++) {
        assert_int_equal(job.members[rank].operation.state, NF_SUCCEEDED);
        assert_true(vectors[rank][0] == (float)sum && vectors[rank][count - 1] == (float)sum);
    }
}

TEST(a_small_sum_is_one_packet_each_way)
{
    open_job(2, 1, false, NULL);
    start_sums(COUNT);
    assert_int_equal(cross(0), 0);
    assert_int_equal(job.sent, 2);
    expect_sums(COUNT);
    close_job();
}

TEST(machines_of_several_ranks_cross_once_too)
{
    open_job(4, 2, false, NULL);
    start_sums(COUNT);
    assert_int_equal(cross(0), 4); /* To the gateways. */
    assert_int_equal(cross(0), 2); /* Between them. */
    assert_int_equal(cross(0), 0);
    assert_int_equal(job.sent, 6);
    expect_sums(COUNT);
    close_job();
}

/* Of two NaNs, a sum keeps the left one. */
TEST(both_roots_fold_in_the_same_order)
{
    uint32_t values[2] = {0x7fc00001, 0x7fc00002};

    open_job(2, 1, false, NULL);
    for (uint32_t rank = 0; rank < 2; rank++)
        start_call(rank, (struct nf_operation){values + rank, values + rank, 1, NETFOLD_FLOAT32});
    assert_int_equal(cross(0), 0);
    assert_true(values[0] == 0x7fc00001 && values[1] == 0x7fc00001);
    close_job();
}

TEST(ranks_get_the_same_bits_in_the_order_of_arrival_too)
{
    uint32_t values[2] = {0x7fc00001, 0x7fc00002};

    open_job(2, 1, false, NULL);
    for (uint32_t rank = 0; rank < 2; rank++) {
        job.members[rank].rank->plan.modes.reproducible = NF_REPRODUCIBLE_OFF;
        start_call(rank, (struct nf_operation){values + rank, values + rank, 1, NETFOLD_FLOAT32});
    }
    finish_calls();
    assert_int_equal(values[0], values[1]);
    close_job();
}

/* As a plugin may whose hosts have different versions of libm. */
static void fold_differently_each_time(void *restrict total, const void *restrict input,
                                       size_t count)
{
    static char calls;

    (void)input;
    memset(total, ++calls, count);
}

TEST(only_one_root_runs_a_plugin)
{
    static const struct nf_catalog catalog = {
        1, {{"fickle", NETFOLD_CUSTOM, 1, .fold = fold_differently_each_time}}};
    char values[2] = {0};

    open_job(2, 1, false, &catalog);
    for (uint32_t rank = 0; rank < 2; rank++)
        start_call(rank, (struct nf_operation){values + rank, values + rank, 1, NETFOLD_CUSTOM,
                                               NETFOLD_FIRST_PLUGIN_OP});
    finish_calls();
    assert_true(values[0] == 1 && values[1] == 1);
    close_job();
}

/* It goes round the slots several times, so a slot or a workspace that stayed taken would show. */
TEST(either_packet_or_both_may_be_lost_among_larger_sums)
{
    open_job(2, 1, false, NULL);
    for (unsigned call = 0; call < 200; call++) {
        uint64_t count = call % 7 == 0 ? LARGE : COUNT;
        uint64_t lost = call % 4;

        start_sums(count);
        unsigned waiting = cross(lost);
        assert_true(count == LARGE || waiting == nf_count_bits(lost));
        finish_calls();
        expect_sums(count);
    }
    close_job();
}

TEST(a_probe_that_crosses_the_late_contribution_draws_no_copy)
{
    open_job(2, 1, false, NULL);
    for (uint32_t call = 0; call < 6; call++) {
        uint32_t early = call % 2;
        uint64_t probes = counters_of(early)->probes;

        start_sums(call < 2 ? COUNT : LARGE);
        finish_calls();
        start_sum(early, COUNT);
        job.now += NF_SECOND;
        step_all();
        assert_true(counters_of(early)->probes > probes);
        start_sum(!early, COUNT);
        finish_calls();
        cross(0);
        expect_sums(COUNT);
    }
    assert_int_equal(counters_of(0)->resent_bytes + counters_of(1)->resent_bytes, 0);
    close_job();
}

TEST(both_hear_of_a_mismatch_even_if_only_one_call_is_small)
{
    static const uint64_t counts[][2] = {{COUNT, COUNT + 1}, {COUNT, LARGE}, {LARGE, COUNT}};

    for (size_t i = 0; i < NF_LENGTH(counts); i++) {
        open_job(2, 1, false, NULL);
        start_sum(0, counts[i][0]);
        start_sum(1, counts[i][1]);
        finish_calls();
        for (uint32_t rank = 0; rank < 2; rank++)
            assert_contains(nf_rank_error(job.members[rank].rank)->message,
                            "rank 0 and rank 1 disagree on the count");
        close_job();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_small_sum_is_one_packet_each_way),
        cmocka_unit_test(machines_of_several_ranks_cross_once_too),
        cmocka_unit_test(both_roots_fold_in_the_same_order),
        cmocka_unit_test(ranks_get_the_same_bits_in_the_order_of_arrival_too),
        cmocka_unit_test(only_one_root_runs_a_plugin),
        cmocka_unit_test(either_packet_or_both_may_be_lost_among_larger_sums),
        cmocka_unit_test(a_probe_that_crosses_the_late_contribution_draws_no_copy),
        cmocka_unit_test(both_hear_of_a_mismatch_even_if_only_one_call_is_small),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
