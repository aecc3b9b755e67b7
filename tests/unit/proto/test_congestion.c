#include "proto/congestion.h"
#include "test.h"

#define CEILING 400
#define RTT NF_MILLISECOND

static struct nf_counters counters;

static struct nf_congestion grown(void)
{
    struct nf_congestion congestion;

    nf_congestion_init(&congestion, 1, CEILING, &counters);
    for (int i = 0; i < 2 * CEILING; i++)
        nf_congestion_on_result(&congestion, true);
    assert_int_equal(congestion.window, CEILING);
    return congestion;
}

TEST(grows_only_while_it_holds_blocks_back)
{
    struct nf_congestion congestion;

    nf_congestion_init(&congestion, 1, CEILING, &counters);
    uint32_t initial = congestion.window;
    for (int i = 0; i < 1000; i++)
        nf_congestion_on_result(&congestion, false);
    assert_int_equal(congestion.window, initial);
}

TEST(ignores_random_loss_on_a_path_without_a_queue)
{
    struct nf_congestion congestion = grown();

    for (nf_time now = 1; now < 100000; now++) {
        nf_congestion_on_result(&congestion, true);
        if (now % 20 == 0)
            nf_congestion_on_loss(&congestion, now, RTT + RTT / 20, RTT, now);
    }
    assert_int_equal(congestion.window, CEILING);
}

TEST(backs_off_once_a_round_trip_on_loss_with_delay)
{
    struct nf_congestion congestion = grown();

    nf_congestion_on_loss(&congestion, 1, 10 * RTT, RTT, 100);
    nf_congestion_on_loss(&congestion, 2, 10 * RTT, RTT, 101);
    assert_int_equal(congestion.window, 280);
    nf_congestion_on_loss(&congestion, 100, 10 * RTT, RTT, 200);
    assert_int_equal(congestion.window, 196);
}

TEST(backs_off_from_a_policer)
{
    struct nf_congestion congestion = grown();

    for (nf_time now = 1; now < 2000; now++) {
        nf_congestion_on_result(&congestion, true);
        if (now % 3 == 0)
            nf_congestion_on_loss(&congestion, now, RTT, RTT, now);
    }
    assert_true(congestion.window < 300);
}

TEST(backs_off_on_ecn_down_to_a_floor)
{
    struct nf_congestion congestion = grown();

    nf_congestion_on_ecn(&congestion, 1, 2);
    assert_int_equal(congestion.window, 280);
    for (nf_time now = 2; now < 100; now++)
        nf_congestion_on_ecn(&congestion, now, now);
    assert_int_equal(congestion.window, 4);
}

TEST(a_weight_limits_only_the_blocks_in_queues)
{
    struct nf_congestion heavy = grown();
    struct nf_congestion light = grown();

    heavy.weight = NF_WEIGHT_FULL / 2;
    light.weight = NF_WEIGHT_FULL / 4;
    nf_congestion_on_rtt(&heavy, 2 * RTT, RTT);
    nf_congestion_on_rtt(&light, 2 * RTT, RTT);
    assert_int_equal(heavy.fair_window, 2 * light.fair_window);
    nf_congestion_on_rtt(&light, RTT, RTT);
    assert_int_equal(light.fair_window, CEILING);
}

/* The blocks gained in eight round trips after a cut. */
static uint32_t regained(uint32_t weight, nf_time rtt)
{
    struct nf_congestion congestion = grown();

    congestion.weight = weight;
    nf_congestion_on_ecn(&congestion, 1, 2);
    nf_congestion_on_rtt(&congestion, rtt, RTT);
    uint32_t before = congestion.window;
    for (int trip = 0; trip < 8; trip++) {
        for (uint32_t left = congestion.window; left > 0; left--)
            nf_congestion_on_result(&congestion, true);
    }
    return congestion.window - before;
}

TEST(grows_slowly_in_a_short_queue_unless_it_has_a_weight)
{
    assert_in_range(regained(0, RTT), 15, 16);
    assert_in_range(regained(0, 2 * RTT), 1, 2);
    assert_in_range(regained(0, 12 * RTT), 7, 8);
    assert_in_range(regained(0, 100 * RTT), 15, 16);
    assert_in_range(regained(NF_WEIGHT_FULL, 2 * RTT), 15, 16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(grows_only_while_it_holds_blocks_back),
        cmocka_unit_test(ignores_random_loss_on_a_path_without_a_queue),
        cmocka_unit_test(backs_off_once_a_round_trip_on_loss_with_delay),
        cmocka_unit_test(backs_off_from_a_policer),
        cmocka_unit_test(a_weight_limits_only_the_blocks_in_queues),
        cmocka_unit_test(grows_slowly_in_a_short_queue_unless_it_has_a_weight),
        cmocka_unit_test(backs_off_on_ecn_down_to_a_floor),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
