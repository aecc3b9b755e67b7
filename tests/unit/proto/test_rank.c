/* One rank under an aggregator, whose part the test plays. */
#include "plan/trees.h"
#include "proto/bundle.h"
#include "proto/rank.h"
#include "recorder.h"

#define WINDOW 16
#define IN_FLIGHT 6 /* three eighths of it */
#define BLOCKS 40
#define RTT NF_MILLISECOND
#define TIMEOUT (30 * NF_SECOND)

static struct recorder out;
static struct nf_plan plan;
static struct nf_rank *rank;
static struct nf_operation operation;
static int32_t vector[BLOCKS * TEST_BLOCK / 4];
static nf_time now;
static uint32_t stamp;

static int start(void **state)
{
    struct nf_error error;

    (void)state;
    plan = (struct nf_plan){.epoch = 1, .ranks = 1, .participants = 2, .block = TEST_BLOCK};
    assert_true(nf_plan_make_trees(&plan, &(struct nf_tree_options){.flows = 1}, &error));
    plan.lanes[0].window = plan.lanes[0].credit = WINDOW;
    out = (struct recorder){.sink.send = record};
    rank = nf_rank_create(&(struct nf_rank_config){
        .plan = &plan, .sink = &out.sink, .timeout = TIMEOUT, .uplinks[0].rtt = RTT});
    operation =
        (struct nf_operation){vector, vector, NF_LENGTH(vector), NETFOLD_INT32, NETFOLD_SUM};
    now = NF_SECOND;
    stamp = 0;
    memset(vector, 0, sizeof vector);
    nf_operation_lay_out(&operation, &plan, 0);
    nf_rank_start(rank, &operation);
    nf_rank_step(rank, now);
    expect_sent(&out, IN_FLIGHT, NF_CONTRIBUTION);
    return 0;
}

static int stop(void **state)
{
    (void)state;
    nf_rank_destroy(rank);
    nf_plan_free(&plan);
    return 0;
}

static enum nf_verdict give(enum nf_kind kind, uint32_t sequence, uint32_t word)
{
    static const int32_t ones[TEST_BLOCK / 4] = {1, 1, 1, 1, 1, 1, 1, 1};
    struct nf_packet packet = {{.sequence = sequence,
                                .signature = word,
                                .epoch = 1,
                                .kind = (uint8_t)kind,
                                .type = NETFOLD_INT32},
                               ones,
                               kind == NF_RESULT ? TEST_BLOCK : 0};

    packet.header.stamp = stamp += kind == NF_RESULT;
    return nf_rank_receive(rank, &packet, &(struct nf_route){0}, now);
}

TEST(never_runs_a_window_ahead_of_a_missing_result)
{
    uint32_t newest = 0;

    for (uint32_t sequence = 1; sequence < WINDOW; sequence++) {
        now += RTT;
        assert_int_equal(give(NF_RESULT, sequence, operation.signature), NF_ACCEPTED);
        nf_rank_step(rank, now);
    }
    for (unsigned i = 0; i < out.count; i++)
        newest = (uint32_t)nf_max(newest, out.packets[i].header.sequence);
    assert_int_equal(newest, WINDOW - 1);
}

TEST(sends_again_only_what_is_asked_for_and_only_once)
{
    now += 2 * RTT;
    give(NF_RESULT, 1, operation.signature);
    nf_rank_step(rank, now);
    struct nf_header probe = out.packets[0].header;
    assert_true(probe.kind == NF_PROBE && probe.sequence == 0 && probe.stamp == stamp);
    assert_true(out.packets[0].length == 0 && nf_rank_counters(rank)->probes == 1);

    out.count = 0;
    give(NF_REQUEST, 0, probe.attempt);
    nf_rank_step(rank, now);
    const struct recorded *repair = out.packets;
    while (repair->header.kind == NF_PROBE)
        repair++;
    assert_true(repair->header.sequence == 0 && repair->length == TEST_BLOCK);
    assert_int_equal(give(NF_REQUEST, 0, probe.attempt), NF_DUPLICATE);
    nf_rank_step(rank, now);
    assert_int_equal(nf_rank_counters(rank)->resent_bytes, TEST_BLOCK);
}

TEST(waits_for_ever_while_the_parent_says_pending)
{
    while (now < 10 * TIMEOUT) {
        nf_time deadline = nf_rank_step(rank, now);

        for (unsigned i = 0; i < out.count; i++) {
            if (out.packets[i].header.kind == NF_PROBE)
                give(NF_PENDING, out.packets[i].header.sequence, out.packets[i].header.attempt);
        }
        assert_true(deadline - now <= NF_SECOND);
        out.count = 0;
        now = deadline;
    }
    assert_int_equal(operation.state, NF_RUNNING);
    assert_true(nf_rank_counters(rank)->probes < 330);
    assert_int_equal(nf_rank_counters(rank)->backoffs, 0);
}

TEST(gives_up_on_silence_and_leaves_the_buffer_alone)
{
    while (operation.state == NF_RUNNING && now < 2 * TIMEOUT) {
        nf_time deadline = nf_rank_step(rank, now);

        now = deadline == NF_NEVER ? now : deadline;
    }
    assert_in_range(now, NF_SECOND + TIMEOUT, 2 * NF_SECOND + TIMEOUT);
    assert_int_equal(nf_rank_error(rank)->status, NETFOLD_ERR_NETWORK);
    assert_int_equal(nf_rank_silent_parent(rank), 1);
    give(NF_RESULT, 0, operation.signature);
    assert_int_equal(vector[0], 0);
}

TEST(refuses_the_result_of_another_operation)
{
    assert_int_equal(give(NF_RESULT, 0, operation.signature + 1), NF_MALFORMED);
    assert_int_equal(give(NF_RESULT, IN_FLIGHT, operation.signature), NF_DUPLICATE);
    assert_int_equal(vector[0], 0);
    assert_int_equal(give(NF_RESULT, 0, operation.signature), NF_ACCEPTED);
    assert_int_equal(vector[0], 1);
}

/* Gives the first block's result as the one member of a bundle: `length` zeros, compressed. */
static enum nf_verdict give_compressed_zeros(uint16_t length, uint8_t layout)
{
    const uint16_t bundle[] = {0, NF_MEMBER_COMPRESSED | 3, length, layout};
    struct nf_packet packet = {{.signature = operation.signature, .epoch = 1, .kind = NF_RESULTS},
                               bundle,
                               sizeof bundle - 1};

    return nf_rank_receive(rank, &packet, &(struct nf_route){0}, now);
}

TEST(drops_and_counts_a_compressed_result_that_is_malformed)
{
    vector[0] = 1;
    assert_int_equal(give_compressed_zeros(TEST_BLOCK, 3), NF_MALFORMED); /* An unknown width. */
    assert_int_equal(give_compressed_zeros(TEST_BLOCK - 4, 0), NF_MALFORMED);
    assert_int_equal(give_compressed_zeros(NF_BLOCK_MAX, 0), NF_MALFORMED);
    assert_int_equal(vector[0], 1);
    assert_int_equal(give_compressed_zeros(TEST_BLOCK, 0), NF_ACCEPTED);
    assert_int_equal(vector[0], 0);
    assert_int_equal(nf_rank_counters(rank)->malformed_packets, 3);
}

TEST(a_barrier_waits_for_the_last_result_of_earlier_operations)
{
    struct nf_operation barrier = {.type = NETFOLD_UINT8, .collective = NF_BARRIER};

    nf_operation_lay_out(&barrier, &plan, 0);
    nf_rank_start(rank, &barrier);
    for (uint32_t sequence = 0; sequence < BLOCKS; sequence++) {
        for (unsigned i = 0; i < out.count; i++)
            assert_int_equal(out.packets[i].header.collective, NF_ALLREDUCE);
        out.count = 0;
        assert_int_equal(give(NF_RESULT, sequence, operation.signature), NF_ACCEPTED);
        nf_rank_step(rank, now);
    }
    assert_int_equal(operation.state, NF_SUCCEEDED);
    assert_int_equal(expect_sent(&out, 1, NF_CONTRIBUTION)->header.collective, NF_BARRIER);
}

static struct nf_uplink no_uplink(void *context, uint32_t lane, uint32_t parent)
{
    (void)context;
    (void)lane;
    (void)parent;
    return (struct nf_uplink){0};
}

/* A binary stand-in would round it on more edges than the aggregator's star did. */
TEST(a_first_sum_of_halves_waits_for_the_plan_after_a_failover)
{
    uint16_t half = 0;
    struct nf_operation halves = {&half, &half, 1, NETFOLD_FLOAT16, NETFOLD_SUM};
    uint8_t holdings[WINDOW] = {0};

    assert_true(nf_rank_holdings_size(rank, 1) <= sizeof holdings);
    nf_rank_fence(rank, 1, holdings);
    assert_true(nf_rank_replay(rank, 1, holdings, no_uplink, NULL));
    nf_operation_lay_out(&halves, &plan, 0);
    nf_rank_start(rank, &halves);
    nf_rank_step(rank, now);
    assert_true(operation.state == NF_SUCCEEDED && halves.state == NF_RUNNING);
    assert_int_equal(nf_rank_begun(rank), 1);

    /* This hold shows that another rank has begun something else, which only sending can find. */
    nf_rank_hold(rank, 2);
    nf_rank_step(rank, now);
    assert_int_equal(halves.state, NF_SUCCEEDED);
}

/* Rank 1 of 3 starts an allgather last, so its own contributions complete its root's slots. */
TEST(a_root_sends_to_the_other_roots_before_its_own_results)
{
    struct nf_plan trees = {.epoch = 1, .ranks = 3, .participants = 3, .block = TEST_BLOCK};
    struct nf_operation gather = {vector,        vector,      TEST_BLOCK,
                                  NETFOLD_UINT8, NETFOLD_BOR, NF_ALLGATHER};
    struct nf_error error;

    assert_true(nf_plan_make_trees(&trees, &(struct nf_tree_options){.flows = 1}, &error));
    trees.sets[0].bytes_max = 0;
    for (uint32_t lane = 0; lane < trees.lane_count; lane++)
        trees.lanes[lane].window = trees.lanes[lane].credit = WINDOW;
    struct nf_rank *late = nf_rank_create(&(struct nf_rank_config){&trees, 1, &out.sink, TIMEOUT});
    nf_operation_lay_out(&gather, &trees, 1);
    nf_rank_start(late, &gather);
    for (uint16_t child = 0; child < 3; child += 2) {
        struct nf_packet bare = {{.signature = gather.signature,
                                  .collective = NF_ALLGATHER,
                                  .epoch = 1,
                                  .lane = 1,
                                  .child = child,
                                  .op = NETFOLD_BOR,
                                  .kind = NF_CONTRIBUTION,
                                  .type = NETFOLD_UINT8}};

        assert_int_equal(nf_rank_receive(late, &bare, &(struct nf_route){0}, now), NF_ACCEPTED);
    }
    nf_rank_step(late, now);
    assert_int_equal(out.count, 4);
    for (unsigned i = 0; i < out.count; i++)
        assert_int_equal(out.packets[i].header.kind, i < 2 ? NF_CONTRIBUTION : NF_RESULT);
    nf_rank_destroy(late);
    nf_plan_free(&trees);
}

#define RANK_TEST(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        RANK_TEST(never_runs_a_window_ahead_of_a_missing_result),
        RANK_TEST(sends_again_only_what_is_asked_for_and_only_once),
        RANK_TEST(waits_for_ever_while_the_parent_says_pending),
        RANK_TEST(gives_up_on_silence_and_leaves_the_buffer_alone),
        RANK_TEST(refuses_the_result_of_another_operation),
        RANK_TEST(drops_and_counts_a_compressed_result_that_is_malformed),
        RANK_TEST(a_first_sum_of_halves_waits_for_the_plan_after_a_failover),
        RANK_TEST(a_barrier_waits_for_the_last_result_of_earlier_operations),
        RANK_TEST(a_root_sends_to_the_other_roots_before_its_own_results),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
