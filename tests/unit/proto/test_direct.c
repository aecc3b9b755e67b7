/* The direct path, beside the lanes that it stands in for. */
#include "small_job.h"

#define ROOM (1200 * NF_KIB)
#define TRIPLE 12 /* The bytes of the plugin's elements. */

static char inputs[JOB_RANKS_MAX][ROOM];
static char outputs[2][JOB_RANKS_MAX][ROOM];

/* It neither commutes nor associates, so it shows any change of order. */
static void fold_triples(void *restrict total, const void *restrict input, size_t count)
{
    assert_int_equal(((uintptr_t)total | (uintptr_t)input) % 16, 0);
    for (size_t i = 0; i < count * TRIPLE; i++)
        ((uint8_t *)total)[i] = (uint8_t)(3 * ((uint8_t *)total)[i] + ((const uint8_t *)input)[i]);
}

static const struct nf_catalog catalog = {
    1, {{"triples", NETFOLD_CUSTOM, TRIPLE, .fold = fold_triples}}};

/* Any bits will do, NaNs among them. */
static int fill_inputs(void **state)
{
    uint64_t random = 1;

    (void)state;
    for (size_t at = 0; at < sizeof inputs; at += sizeof random)
        memcpy((char *)inputs + at, &(uint64_t){nf_random(&random)}, sizeof random);
    return 0;
}

/* The buffers start at an odd address. A guard follows the output. */
static size_t run(struct nf_operation call, uint32_t ranks, bool is_direct, bool in_place)
{
    open_job(ranks, ranks, is_direct, &catalog);
    for (uint32_t rank = ranks; rank-- > 0;) {
        char *output = outputs[is_direct][rank] + 1;

        nf_operation_lay_out(&call, &job.plan, rank);
        memcpy(output, inputs[in_place ? rank : 0] + 1, call.bytes + NF_CACHE_LINE);
        call.input = (in_place ? output : inputs[rank] + 1) + call.gives.first;
        call.output = output + call.takes.first;
        start_call(rank, call);
    }
    finish_calls();
    for (uint32_t rank = 0; rank < ranks; rank++)
        assert_int_equal(job.members[rank].operation.state, NF_SUCCEEDED);
    size_t packets = job.sent;
    close_job();
    return packets;
}

/* Returns whether the direct path did without packets. */
static bool compare(struct nf_operation call, uint32_t ranks, bool in_place)
{
    run(call, ranks, false, in_place);
    size_t size = job.members->operation.bytes + NF_CACHE_LINE;
    size_t packets = run(call, ranks, true, in_place);

    for (uint32_t rank = 0; rank < ranks; rank++)
        assert_true(memcmp(outputs[0][rank] + 1, outputs[1][rank] + 1, size) == 0);
    return packets == 0;
}

static struct nf_operation call_of(enum nf_collective collective, uint64_t count, unsigned type,
                                   unsigned op)
{
    bool has_root = collective == NF_REDUCE || collective == NF_BROADCAST;

    return (struct nf_operation){NULL, NULL, count, type, op, collective, has_root};
}

TEST(every_collective_gives_the_bits_of_the_lanes)
{
    static const uint64_t sizes[] = {0, 4, 48, 52, 8192, 8196, 100004, 1100012};
    static const uint32_t ranks[] = {2, 3, 7};

    for (size_t i = 0; i < NF_LENGTH(sizes) * NF_LENGTH(ranks); i++) {
        uint32_t count = ranks[i % NF_LENGTH(ranks)];
        uint64_t size = sizes[i / NF_LENGTH(ranks)];
        uint64_t segment = nf_divide_up(size, count);
        bool in_place = i % 2;

        assert_true(compare(call_of(NF_ALLREDUCE, size / 4, NETFOLD_FLOAT32, 0), count, in_place));
        assert_true(compare(call_of(NF_REDUCE, size / 4, NETFOLD_FLOAT32, 0), count, !in_place));
        assert_true(
            compare(call_of(NF_REDUCE_SCATTER, segment / 4, NETFOLD_FLOAT32, 0), count, in_place));
        assert_true(
            compare(call_of(NF_ALLGATHER, segment, NETFOLD_UINT8, NETFOLD_BOR), count, in_place));
        assert_true(compare(call_of(NF_BROADCAST, size, NETFOLD_UINT8, NETFOLD_BOR), count, true));
    }
}

TEST(so_does_every_type_and_operator)
{
    for (unsigned type = 0; type < NF_TYPE_COUNT; type++) {
        for (unsigned op = 0; op < NF_OP_COUNT; op++) {
            if (nf_op_applies(op, type))
                assert_true(compare(call_of(NF_ALLREDUCE, 2051, type, op), 5, op % 2) !=
                            nf_is_integer_average(type, op));
        }
    }
}

TEST(so_does_a_plugin_among_any_number_of_ranks)
{
    for (uint32_t ranks = 2; ranks <= JOB_RANKS_MAX; ranks++)
        assert_true(compare(
            call_of(NF_ALLREDUCE, ranks % 3 ? 100 : 30001, NETFOLD_CUSTOM, NETFOLD_FIRST_PLUGIN_OP),
            ranks, ranks % 2));
}

TEST(halves_of_over_sixteen_ranks_keep_to_the_lanes)
{
    assert_true(compare(call_of(NF_ALLREDUCE, 999, NETFOLD_BFLOAT16, NETFOLD_AVG), 16, false));
    assert_false(compare(call_of(NF_ALLREDUCE, 999, NETFOLD_BFLOAT16, NETFOLD_AVG), 17, false));
}

static void start_sum(uint32_t rank, uint64_t count, netfold_op op)
{
    start_call(rank,
               (struct nf_operation){inputs[rank], outputs[0][rank], count, NETFOLD_INT32, op});
}

/* An average of integers takes the lanes, where the others would never meet it. */
TEST(every_rank_names_a_mismatch_whichever_path_the_calls_take)
{
    for (unsigned takes_lanes = 0; takes_lanes < 2; takes_lanes++) {
        open_job(3, 3, true, NULL);
        start_sum(2, takes_lanes ? 9 : 200000, takes_lanes ? NETFOLD_AVG : NETFOLD_SUM);
        start_sum(1, 9, NETFOLD_SUM);
        start_sum(0, 9, NETFOLD_SUM);
        finish_calls();
        for (uint32_t rank = 0; rank < 3; rank++)
            assert_contains(nf_rank_error(job.members[rank].rank)->message,
                            takes_lanes ? "rank 0 and rank 2 disagree on the operator: sum and avg"
                                        : "rank 0 and rank 2 disagree on the count");
        close_job();
    }
}

TEST(only_the_rank_that_completes_a_round_wakes_the_others)
{
    open_job(3, 3, true, NULL);
    start_sum(2, 9, NETFOLD_SUM);
    start_sum(0, 9, NETFOLD_SUM);
    assert_false(job.notices > 0 || nf_rank_is_ready(job.members[0].rank));
    start_sum(1, 9, NETFOLD_SUM);
    assert_true(job.notices == 1 && nf_rank_is_ready(job.members[0].rank));
    assert_int_equal(step_all(), 0);
    assert_int_equal(counters_of(0)->direct_bytes, 36);
    close_job();
}

TEST(a_hold_keeps_a_call_back_and_counts_one_that_has_begun)
{
    open_job(2, 2, true, NULL);
    nf_rank_hold(job.members[1].rank, 0);
    start_sum(0, 9, NETFOLD_SUM);
    start_sum(1, 9, NETFOLD_SUM);
    assert_int_equal(step_all(), 2);
    assert_int_equal(nf_rank_begun(job.members[0].rank), 1);
    assert_int_equal(nf_rank_begun(job.members[1].rank), 0);
    nf_rank_hold(job.members[1].rank, 1);
    finish_calls();
    close_job();
}

TEST(a_rank_that_has_failed_has_its_buffers_back)
{
    open_job(2, 2, true, NULL);
    start_sum(0, 200000, NETFOLD_SUM);
    nf_rank_fail(job.members[0].rank, &(struct nf_error){NETFOLD_ERR_ABORTED});
    memcpy(outputs[0][0], inputs[0], ROOM);
    start_sum(1, 200000, NETFOLD_SUM);
    for (int i = 0; i < 10; i++)
        assert_int_equal(step_all(), 1);
    assert_true(memcmp(outputs[0][0], inputs[0], ROOM) == 0);
    close_job();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_collective_gives_the_bits_of_the_lanes),
        cmocka_unit_test(so_does_every_type_and_operator),
        cmocka_unit_test(so_does_a_plugin_among_any_number_of_ranks),
        cmocka_unit_test(halves_of_over_sixteen_ranks_keep_to_the_lanes),
        cmocka_unit_test(every_rank_names_a_mismatch_whichever_path_the_calls_take),
        cmocka_unit_test(only_the_rank_that_completes_a_round_wakes_the_others),
        cmocka_unit_test(a_hold_keeps_a_call_back_and_counts_one_that_has_begun),
        cmocka_unit_test(a_rank_that_has_failed_has_its_buffers_back),
    };

    return cmocka_run_group_tests(tests, fill_inputs, NULL);
}
