/* Which blocks a lane probes when its timer runs out. */
#include "proto/lane.h"
#include "recorder.h"

#define WINDOW 8

/* After a failover, the slots of a relayed sparse block are replayed one by one. Beyond them, the
 * window still holds the blocks that were in flight on the lost tree. */
TEST(a_timeout_probes_nothing_that_a_replay_has_yet_to_send)
{
    static struct recorder recorder = {{record}};
    struct nf_block blocks[WINDOW];
    struct nf_counters counters = {0};
    struct nf_congestion congestion;
    char buffer[TEST_BLOCK];

    nf_congestion_init(&congestion, NF_FEW_ROOTS + 1, WINDOW, 0, &counters);
    for (uint32_t i = 0; i < WINDOW; i++)
        blocks[i] = (struct nf_block){.descriptor = {.slots = 4}, .state = NF_BLOCK_IN_FLIGHT};
    struct nf_lane lane = {
        .bundler = {&recorder.sink, buffer, sizeof buffer},
        .congestion = &congestion,
        .counters = &counters,
        .window = WINDOW,
        .blocks = blocks,
        .next = 2,
        .in_flight = 2,
        .scan_at = NF_NEVER,
    };

    nf_lane_probe(&lane, NF_SECOND);
    const struct recorded *probes = expect_sent(&recorder, 2, NF_PROBE);
    assert_int_equal(probes[1].header.sequence, 1);
    assert_int_equal(lane.in_flight, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_timeout_probes_nothing_that_a_replay_has_yet_to_send),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
