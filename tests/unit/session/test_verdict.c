/* The verdict on made-up readings of 8 ranks, which have made 20 calls in 10 s. */
#include "session/verdict.h"
#include "test.h"

#include <stdio.h>

#define RANKS 8
#define CALLS 20
#define MBIT UINT64_C(1000000)
#define MS NF_MILLISECOND

static struct nf_reading readings[RANKS];
static struct nf_rank_summary summaries[RANKS];
static uint32_t machines[RANKS];
static struct nf_evidence evidence;

static void add_waits(uint32_t rank, unsigned calls, nf_time wait)
{
    readings[rank].active += calls * wait;
    readings[rank].waited += calls * wait;
    readings[rank].waited_squared += calls * (double)wait * (double)wait;
}

/* Links of 200 Mbit/s are full for 2 s. */
static void start_healthy(void)
{
    static struct nf_aggregator_info aggregator = {"aggregator agg1:7411"};
    static struct nf_message proposal = {.proposal = {.aggregators = &aggregator}};
    static struct nf_epoch epoch = {{.ranks = RANKS, .participants = RANKS + 1}, &proposal};

    for (uint32_t rank = 0; rank < RANKS; rank++) {
        machines[rank] = rank;
        readings[rank] = (struct nf_reading){
            .rank = rank,
            .survey = 10,
            .started = CALLS,
            .ended = CALLS,
            .elapsed = 10 * NF_SECOND,
            .active = 2 * NF_SECOND,
            .totals = {50000000, 50000000},
            .sent_bytes = 50000000,
            .result_bytes = 50000000,
            .delays = {MS / 10, 10 * MS, MS / 20, MS / 20, RANKS, 200 * MBIT},
        };
        snprintf(readings[rank].host, sizeof readings[rank].host, "node%u", rank);
    }
    evidence = (struct nf_evidence){RANKS, machines, RANKS, &epoch, 10, readings};
}

#define expect_verdict(expected_cause, expected_rank, expected_text)     \
    do {                                                                 \
        struct nf_job_verdict verdict;                                   \
                                                                         \
        assert_true(nf_verdict_reach(&evidence, &verdict, summaries));   \
        assert_string_equal(verdict.text, expected_text);                \
        assert_int_equal(verdict.cause, NETFOLD_CAUSE_##expected_cause); \
        assert_int_equal(verdict.rank, expected_rank);                   \
    } while (0)

#define HEALTHY "at the link's limit of 200 Mbit/s; calls take 20% of the time"

static void make_late(uint32_t late, unsigned calls, nf_time delay)
{
    for (uint32_t rank = 0; rank < RANKS; rank++)
        add_waits(rank, rank == late ? 0 : calls, delay);
}

TEST(a_late_rank_is_named_with_its_delay_and_its_share_of_the_calls)
{
    start_healthy();
    expect_verdict(LINK_LIMIT, NF_NO_RANK, HEALTHY);
    make_late(3, 19, 200 * MS);
    expect_verdict(LATE_RANK, 3, "rank 3 (node3) arrives 200 ms late in 95% of the calls");
    assert_int_equal(summaries[3].late, 190 * MS);
    assert_int_equal(summaries[4].late, 0);
    assert_in_range(summaries[4].rate, 199 * MBIT, 201 * MBIT);
}

TEST(one_late_call_or_ranks_that_are_late_by_turns_blame_nobody)
{
    start_healthy();
    make_late(3, 1, 5 * NF_SECOND);
    expect_verdict(LINK_LIMIT, NF_NO_RANK,
                   "at the link's limit of 200 Mbit/s; calls take 70% of the time");
    start_healthy();
    for (uint32_t rank = 0; rank < RANKS; rank++)
        make_late(rank, 2, 500 * MS);
    expect_verdict(LINK_LIMIT, NF_NO_RANK,
                   "at the link's limit of 200 Mbit/s; calls take 90% of the time");
}

TEST(of_calls_that_mpi_carries_only_lateness_is_known)
{
    start_healthy();
    readings[0].bare_calls = CALLS;
    expect_verdict(IDLE, NF_NO_RANK,
                   "no rank is late, and netfold carries too few of the calls to say more");
    make_late(3, 19, 200 * MS);
    expect_verdict(LATE_RANK, 3, "rank 3 (node3) arrives 200 ms late in 95% of the calls");
}

TEST(only_the_window_counts)
{
    static struct nf_reading base[RANKS];

    start_healthy();
    make_late(3, 19, 200 * MS);
    memcpy(base, readings, sizeof base);
    evidence.base = base;
    expect_verdict(IDLE, NF_NO_RANK, NF_IDLE_VERDICT);
}

TEST(a_queue_blames_a_link_only_if_that_is_slower)
{
    start_healthy();
    readings[2].delays.in_links = 80 * MS;
    expect_verdict(LINK_LIMIT, NF_NO_RANK, HEALTHY);
    readings[2].delays.capacity = 50 * MBIT;
    expect_verdict(LINK_LIMIT, NF_NO_RANK, HEALTHY); /* It has carried 200 all the same. */
    readings[2].sent_bytes /= 4;
    expect_verdict(SLOW_LINK, 2,
                   "the link of rank 2 (node2) carries 50 Mbit/s, and the others 200 Mbit/s");
}

TEST(ranks_that_share_a_link_are_summed)
{
    start_healthy();
    for (uint32_t rank = 5; rank < RANKS; rank++) {
        machines[rank] = 5;
        readings[rank].delays.capacity = 200 * MBIT / 3;
        readings[rank].delays.in_links = 80 * MS;
        readings[rank].sent_bytes /= 3;
    }
    evidence.machine_count = 6;
    expect_verdict(LINK_LIMIT, NF_NO_RANK, HEALTHY);
}

TEST(loss_is_named_with_its_direction)
{
    start_healthy();
    readings[2].totals.resent_bytes = 5000000;
    expect_verdict(LOSS, 2, "the uplink of rank 2 (node2) loses 10%");
    readings[6].repaired_bytes = 10000000;
    expect_verdict(LOSS, 6, "the downlink of rank 6 (node6) loses 20%");
    for (uint32_t rank = 0; rank < RANKS; rank++)
        readings[rank].repaired_bytes = 10000000;
    expect_verdict(LOSS, NF_NO_RANK, "the paths of most ranks lose 20%");
}

TEST(the_longest_queue_names_the_processor)
{
    start_healthy();
    for (uint32_t rank = 0; rank < RANKS; rank++)
        readings[rank].delays.in_aggregator = 20 * MS;
    expect_verdict(AGGREGATOR, NF_NO_RANK,
                   "the processor of aggregator agg1:7411 is the limit: packets wait 20 ms for it");
    readings[1].delays.in_rank = 30 * MS;
    expect_verdict(PROCESSOR, 1,
                   "the processor of rank 1 (node1) is the limit: packets wait 30 ms for it");
    readings[4].delays.in_rank = 10 * MS;
    expect_verdict(PROCESSOR, NF_NO_RANK, "the ranks' processors are the limit");
}

static void wait_in_call(uint32_t rank)
{
    readings[rank].started++;
    readings[rank].waiting = 12 * NF_SECOND;
    readings[rank].bytes = 64;
    snprintf(readings[rank].call, sizeof readings[rank].call, "allreduce");
}

#define WAITED "call 21, allreduce of 64 bytes, has waited 12 s for "

TEST(a_stall_names_the_call_and_the_ranks)
{
    start_healthy();
    wait_in_call(1);
    expect_verdict(STALL, 0,
                   WAITED "ranks 0 (node0), 2 (node2), 3 (node3), 4 (node4) and 3 more, which have "
                          "not made it");
    for (uint32_t rank = 2; rank < RANKS - 1; rank++)
        wait_in_call(rank);
    expect_verdict(STALL, 0, WAITED "ranks 0 (node0) and 7 (node7), which have not made it");
    wait_in_call(0);
    wait_in_call(7);
    expect_verdict(STALL, NF_NO_RANK, WAITED "the network, since every rank has made it");
    readings[5].survey = 2;
    snprintf(readings[5].host, sizeof readings[5].host, "\x1b[2J");
    expect_verdict(STALL, 5, WAITED "rank 5 (?[2J), which does not answer");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_late_rank_is_named_with_its_delay_and_its_share_of_the_calls),
        cmocka_unit_test(one_late_call_or_ranks_that_are_late_by_turns_blame_nobody),
        cmocka_unit_test(of_calls_that_mpi_carries_only_lateness_is_known),
        cmocka_unit_test(only_the_window_counts),
        cmocka_unit_test(a_queue_blames_a_link_only_if_that_is_slower),
        cmocka_unit_test(ranks_that_share_a_link_are_summed),
        cmocka_unit_test(loss_is_named_with_its_direction),
        cmocka_unit_test(the_longest_queue_names_the_processor),
        cmocka_unit_test(a_stall_names_the_call_and_the_ranks),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
