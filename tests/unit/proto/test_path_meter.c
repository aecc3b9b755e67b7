/* The path meter, on a link that sends one packet at a time, to a parent with another clock. */
#include "proto/path_meter.h"
#include "test.h"

#define RATE 200000000
#define ONE_WAY (50 * NF_MICROSECOND)
#define BLOCK 1408
#define RANKS 2

static struct link {
    struct nf_sink sink;
    struct nf_path_meter meter;
    nf_time now;
    nf_time free_at;
    nf_time in_parent;
    uint32_t clock_offset_us;
    uint32_t hellos_by_lane[2];
    uint32_t echo_count;
    struct echo {
        struct nf_header header;
        struct nf_timing_note note;
        nf_time due;
    } echoes[16];
} link;

static void transmit(struct nf_sink *sink, const struct nf_send *send)
{
    (void)sink;
    link.free_at = nf_max(link.free_at, link.now) +
                   (nf_time)(NF_WIRE_HEADERS + send->length) * 8 * NF_SECOND / RATE;
    if (send->header->kind != NF_HELLO)
        return;
    struct echo *echo = &link.echoes[link.echo_count++];
    nf_time arrival = link.free_at + ONE_WAY;

    link.hellos_by_lane[send->header->lane]++;
    *echo = (struct echo){*send->header, .due = arrival + link.in_parent + ONE_WAY};
    memcpy(&echo->note, send->payload, sizeof echo->note);
    echo->note.arrival =
        (struct nf_arrival_time){(uint32_t)(arrival / NF_MICROSECOND) + link.clock_offset_us,
                                 (uint32_t)(link.in_parent / NF_MICROSECOND)};
}

static void start(nf_time in_parent)
{
    struct nf_rank_config config = {&(struct nf_plan){.lane_count = 2}};

    link = (struct link){{transmit}, .now = NF_SECOND, .in_parent = in_parent};
    link.clock_offset_us = UINT32_MAX - 1500000; /* The parent's clock wraps meanwhile. */
    config.uplinks[0].rtt = config.uplinks[1].rtt = 2 * ONE_WAY;
    nf_path_meter_init(&link.meter, &link.sink, &link.now);
    nf_path_meter_begin_plan(&link.meter, &config);
}

/* Sends bursts of so many blocks on two lanes, a quarter of a second apart. */
static struct nf_path_medians run(unsigned blocks)
{
    struct nf_route route = {.participant = RANKS};

    for (unsigned burst = 0; burst < 8; burst++) {
        nf_path_meter_step(&link.meter, true);
        for (unsigned i = 0; i < blocks; i++) {
            struct nf_header header = {.kind = NF_CONTRIBUTION, .lane = i % 2};

            link.meter.sink.send(&link.meter.sink, &(struct nf_send){&route, &header, NULL, BLOCK});
        }
        for (struct echo *echo = link.echoes; echo < link.echoes + link.echo_count; echo++) {
            struct nf_packet packet = {echo->header, &echo->note, sizeof echo->note};

            link.now = echo->due;
            packet.arrival.at_us = (uint32_t)(link.now / NF_MICROSECOND);
            assert_int_equal(nf_path_meter_take_echo(&link.meter, &packet), NF_ACCEPTED);
        }
        link.echo_count = 0;
        link.now += NF_SECOND / 4;
    }
    return nf_path_meter_read(&link.meter, RANKS);
}

TEST(a_burst_shows_the_rate_of_the_link_and_its_queue)
{
    start(0);
    struct nf_path_medians found = run(384);

    assert_in_range(found.capacity, RATE - RATE / 100, RATE + RATE / 100);
    assert_in_range(found.in_links, 5 * NF_MILLISECOND, 10 * NF_MILLISECOND);
    assert_int_equal(found.rtt, 2 * ONE_WAY);
    assert_int_equal(found.in_aggregator, 0);
    assert_int_equal(link.hellos_by_lane[0], link.hellos_by_lane[1]);
}

TEST(a_wait_in_the_parent_is_no_queue_of_the_link)
{
    start(30 * NF_MILLISECOND);
    struct nf_path_medians found = run(2);

    assert_int_equal(found.in_aggregator, 30 * NF_MILLISECOND);
    assert_int_equal(found.aggregator, RANKS);
    assert_in_range(found.in_links, 0, 100 * NF_MICROSECOND);
    assert_int_equal(found.capacity, 0);
}

TEST(a_jump_of_the_parents_clock_does_not_spoil_later_trains)
{
    start(0);
    run(384);
    link.clock_offset_us -= 3600000000U;
    assert_in_range(run(384).capacity, RATE - RATE / 100, RATE + RATE / 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_burst_shows_the_rate_of_the_link_and_its_queue),
        cmocka_unit_test(a_wait_in_the_parent_is_no_queue_of_the_link),
        cmocka_unit_test(a_jump_of_the_parents_clock_does_not_spoil_later_trains),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
