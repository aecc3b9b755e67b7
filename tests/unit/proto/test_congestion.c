#include "proto/congestion.h"
#include "proto/rtt.h"
#include "test.h"

#define CEILING 400
#define RTT NF_MILLISECOND

static struct nf_counters counters;

static struct nf_congestion grown(void)
{
    struct nf_congestion congestion;

    nf_congestion_init(&congestion, 1, CEILING, 0, &counters);
    for (int i = 0; i < 2 * CEILING; i++)
        nf_congestion_on_result(&congestion, 1, true);
    assert_int_equal(congestion.window, CEILING);
    return congestion;
}

TEST(grows_only_while_it_holds_blocks_back)
{
    struct nf_congestion congestion;

    nf_congestion_init(&congestion, 1, CEILING, 0, &counters);
    uint32_t initial = congestion.window;
    for (int i = 0; i < 1000; i++)
        nf_congestion_on_result(&congestion, 1, false);
    assert_int_equal(congestion.window, initial);
}

TEST(ignores_random_loss_on_a_path_without_a_queue)
{
    struct nf_congestion congestion = grown();

    for (nf_time now = 1; now < 100000; now++) {
        nf_congestion_on_result(&congestion, 1, true);
        nf_congestion_on_delivery(&congestion, now * NF_MILLISECOND);
        if (now % 20 == 0)
            nf_congestion_on_loss(&congestion, (struct nf_loss){now, RTT + RTT / 20, RTT},
                                  now * NF_MILLISECOND);
    }
    assert_int_equal(congestion.window, CEILING);
    assert_int_equal(congestion.rate_limit.interval, 0);
}

TEST(backs_off_once_a_round_trip_on_loss_with_delay)
{
    struct nf_congestion congestion = grown();

    nf_congestion_on_loss(&congestion, (struct nf_loss){1, 10 * RTT, RTT}, 100);
    nf_congestion_on_loss(&congestion, (struct nf_loss){2, 10 * RTT, RTT}, 101);
    assert_int_equal(congestion.window, 280);
    nf_congestion_on_loss(&congestion, (struct nf_loss){100, 10 * RTT, RTT}, 200);
    assert_int_equal(congestion.window, 196);
}

/* Sends as fast as the pacer allows, and at most a block in 10 µs. A policer passes one in
 * `policed`, and one in `unlucky` is lost anyway. Returns the blocks that get through in a second.
 */
static uint32_t delivered_in_a_second(struct nf_congestion *congestion, nf_time *now,
                                      nf_time policed, uint32_t unlucky)
{
    struct nf_pacer policer = {0};
    uint32_t delivered = 0;
    uint32_t sent = 0;

    for (nf_time end = *now + NF_SECOND; *now < end; *now += 10 * NF_MICROSECOND) {
        if (!nf_congestion_may_send(congestion, *now))
            continue;
        nf_congestion_on_send(congestion, 1, *now);
        if (++sent % unlucky == 0 || *now < policer.next_at) {
            nf_congestion_on_loss(congestion, (struct nf_loss){*now, RTT, RTT}, *now);
            continue;
        }
        nf_pacer_charge(&policer, (struct nf_pace){policed, 16}, 1, *now);
        nf_congestion_on_delivery(congestion, *now);
        delivered++;
    }
    return delivered;
}

TEST(follows_a_policer_down_and_up)
{
    static const uint32_t rates[] = {10000, 1000, 50000};
    struct nf_congestion congestion = grown();
    nf_time now = NF_SECOND;

    for (size_t i = 0; i < NF_LENGTH(rates); i++) {
        nf_time policed = NF_SECOND / rates[i];
        uint32_t delivered = 0;

        for (int second = 0; second < 4; second++)
            delivered = delivered_in_a_second(&congestion, &now, policed, UINT32_MAX);
        assert_in_range(100 * delivered / rates[i], 93, 102);
        assert_in_range(100 * congestion.rate_limit.interval / policed, 75, 125);
    }
}

TEST(heavy_random_loss_is_no_policer)
{
    struct nf_congestion congestion = grown();
    nf_time now = NF_SECOND;

    for (int second = 0; second < 3; second++)
        assert_in_range(delivered_in_a_second(&congestion, &now, 0, 5), 40000, 80000);
}

/* The blocks that the pacer lets through in so long, after a pause. */
static uint32_t sent_within(nf_time rtt, nf_time span)
{
    struct nf_congestion congestion = grown();
    uint32_t sent = 0;

    nf_congestion_on_rtt(&congestion, rtt, rtt, NF_SECOND);
    for (nf_time now = NF_SECOND; now <= NF_SECOND + span; now += NF_MILLISECOND) {
        for (; sent < CEILING && nf_congestion_may_send(&congestion, now); sent++)
            nf_congestion_on_send(&congestion, 1, now);
    }
    return sent;
}

TEST(paces_a_window_over_a_long_round_trip_only)
{
    assert_int_equal(sent_within(RTT, 0), CEILING);
    assert_in_range(sent_within(100 * RTT, 0), 16, 17);
    assert_in_range(sent_within(100 * RTT, 40 * RTT), 216, 217);
}

TEST(a_long_path_keeps_a_bounded_backlog)
{
    struct nf_congestion congestion;

    nf_congestion_init(&congestion, 1, 4000, 100 * RTT, &counters);
    congestion.window = 4000;
    /* The path holds 1,000 blocks, and the others wait in its queue. */
    for (nf_time now = NF_SECOND; now < 10 * NF_SECOND; now += RTT)
        nf_congestion_on_rtt(&congestion, congestion.window * RTT / 10, 100 * RTT, now);
    assert_in_range(congestion.window, 1300, 1450);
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
    nf_congestion_on_rtt(&heavy, 2 * RTT, RTT, 2);
    nf_congestion_on_rtt(&light, 2 * RTT, RTT, 2);
    assert_int_equal(heavy.fair_window, 2 * light.fair_window);
    nf_congestion_on_rtt(&light, RTT, RTT, 2);
    assert_int_equal(light.fair_window, CEILING);
}

/* The blocks gained in eight round trips after a cut. */
static uint32_t regained(uint32_t weight, nf_time rtt)
{
    struct nf_congestion congestion = grown();

    congestion.weight = weight;
    congestion.max_window = 2 * CEILING;
    nf_congestion_on_ecn(&congestion, 1, 2);
    uint32_t before = congestion.window;
    for (int trip = 0; trip < 8; trip++) {
        nf_congestion_on_rtt(&congestion, rtt, RTT, 2);
        for (uint32_t left = congestion.window; left > 0; left--)
            nf_congestion_on_result(&congestion, 1, true);
    }
    return congestion.window - before;
}

TEST(grows_slowly_in_a_short_queue_unless_it_has_a_weight)
{
    assert_in_range(regained(0, RTT), 60, 120);
    assert_in_range(regained(0, 2 * RTT), 1, 2);
    assert_in_range(regained(0, 12 * RTT), 7, 8);
    assert_in_range(regained(0, 100 * RTT), 15, 16);
    assert_in_range(regained(NF_WEIGHT_FULL, 2 * RTT), 15, 16);
}

TEST(waits_for_repairs_are_no_standing_queue)
{
    struct nf_rtt rtt = nf_rtt_start(100);

    for (nf_time now = 0; now < 2000; now += 10) {
        nf_rtt_track_standing(&rtt, now % 100 == 0 ? 100 : 400, now);
        assert_int_equal(rtt.standing, 100);
    }
    for (nf_time now = 2000; now < 2400; now += 10)
        nf_rtt_track_standing(&rtt, 150, now);
    assert_int_equal(rtt.standing, 150);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(grows_only_while_it_holds_blocks_back),
        cmocka_unit_test(ignores_random_loss_on_a_path_without_a_queue),
        cmocka_unit_test(backs_off_once_a_round_trip_on_loss_with_delay),
        cmocka_unit_test(follows_a_policer_down_and_up),
        cmocka_unit_test(heavy_random_loss_is_no_policer),
        cmocka_unit_test(paces_a_window_over_a_long_round_trip_only),
        cmocka_unit_test(a_long_path_keeps_a_bounded_backlog),
        cmocka_unit_test(a_weight_limits_only_the_blocks_in_queues),
        cmocka_unit_test(grows_slowly_in_a_short_queue_unless_it_has_a_weight),
        cmocka_unit_test(backs_off_on_ecn_down_to_a_floor),
        cmocka_unit_test(waits_for_repairs_are_no_standing_queue),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
