/* Congestion control on simulated paths, with the windows and the memory of a real job. */
#include "support/simulate.h"

#define RATE UINT64_C(100000000)

struct outcome {
    uint64_t percent; /* Of the rate that the links allow, in the last sum. Headers leave 93. */
    uint64_t resent_percent;
    struct nf_counters counters;
};

static struct nf_scenario sums(uint32_t ranks, uint32_t aggregators, uint64_t bytes)
{
    return (struct nf_scenario){
        .ranks = ranks,
        .aggregators = aggregators,
        .flows = 1,
        .measures = true,
        .block = 1408,
        .links = {.rate = RATE, .queue = 4 * NF_MIB, .delay = 25 * NF_MICROSECOND},
        .operations = 2,
        .depth = 1,
        .bytes = bytes,
        .uniform = true,
        .modes.compress = NF_COMPRESS_OFF,
    };
}

static struct outcome run(const struct nf_scenario *scenario)
{
    const struct nf_sim_links *links = &scenario->links;
    uint64_t rate = links->police_rate ? links->police_rate : links->rate;
    double copies = scenario->aggregators ? 1 : 2 - 2.0 / scenario->ranks;
    struct nf_sim_report report = simulate(scenario);
    double bits = 8 * (double)scenario->bytes * copies;
    uint64_t payload = report.counters.contributed_bytes + report.counters.result_bytes;
    return (struct outcome){(uint64_t)(100 * bits / nf_seconds(report.last_time) / (double)rate),
                            100 * report.counters.resent_bytes / payload, report.counters};
}

/* Each sum lasts about 19 round trips, of which one passes before its first result. */
TEST(windows_grow_to_fill_a_long_path)
{
    static const uint64_t milliseconds[] = {20, 60, 150};

    for (size_t i = 0; i < NF_LENGTH(milliseconds); i++) {
        struct nf_scenario scenario = sums(3, 1, milliseconds[i] * 220 * NF_KIB);

        scenario.links.delay = milliseconds[i] * NF_MILLISECOND / 2;
        struct outcome outcome = run(&scenario);
        assert_in_range(outcome.percent, 85, 94);
        assert_int_equal(outcome.counters.resent_bytes, 0);
    }
}

TEST(random_loss_costs_a_long_path_little)
{
    for (uint32_t seed = 1; seed <= 4; seed++) {
        struct nf_scenario scenario = sums(4, seed > 1, 16 * NF_MIB);

        scenario.seed = seed;
        scenario.links.delay = 30 * NF_MILLISECOND;
        scenario.links.loss = 0.001;
        assert_in_range(run(&scenario).percent, 75, 94);
    }
}

/* The queues hold a twelfth of what the path does. */
TEST(pacing_spares_short_queues_on_a_long_path)
{
    struct nf_scenario scenario = sums(3, 1, 16 * NF_MIB);

    scenario.measures = false;
    scenario.links.delay = 30 * NF_MILLISECOND;
    scenario.links.queue = 64 * NF_KIB;
    struct outcome outcome = run(&scenario);
    assert_in_range(outcome.percent, 70, 94);
    assert_in_range(outcome.resent_percent, 0, 8);
}

TEST(many_roots_fill_links_with_short_queues)
{
    for (uint32_t seed = 0; seed < 4; seed++) {
        struct nf_scenario scenario = sums(seed % 2 ? 32 : 16, 0, NF_MIB);

        scenario.seed = seed;
        scenario.links.rate = seed < 2 ? RATE / 10 : RATE;
        scenario.links.queue = 32 * NF_KIB;
        scenario.links.deep_hosts = true;
        assert_in_range(run(&scenario).percent, seed < 2 ? 88 : 72, 95);
    }
}

TEST(a_policer_draws_few_copies)
{
    for (uint32_t seed = 0; seed < 6; seed++) {
        struct nf_scenario scenario = sums(4, seed % 2, 8 * NF_MIB);

        scenario.seed = seed;
        scenario.measures = false;
        scenario.links.rate = 10 * RATE;
        scenario.links.delay = seed < 4 ? 25 * NF_MICROSECOND : 10 * NF_MILLISECOND;
        scenario.links.police_rate = RATE;
        scenario.links.police_burst = seed / 2 == 1 ? 16 * NF_KIB : 128 * NF_KIB;
        struct outcome outcome = run(&scenario);
        assert_in_range(outcome.percent, scenario.aggregators > 0 ? 80 : 50, 96);
        assert_in_range(outcome.resent_percent, 0, 9);
    }
}

/* Ranks that drove each other's rate limits or timeouts up would get a tenth of this. */
TEST(heavy_random_loss_is_not_taken_for_a_policer)
{
    struct nf_scenario scenario = sums(5, 1, 4 * NF_MIB);

    scenario.measures = false;
    scenario.window = 4;
    scenario.links.loss = 0.13;
    assert_in_range(run(&scenario).percent, 3, 94);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(windows_grow_to_fill_a_long_path),
        cmocka_unit_test(random_loss_costs_a_long_path_little),
        cmocka_unit_test(pacing_spares_short_queues_on_a_long_path),
        cmocka_unit_test(many_roots_fill_links_with_short_queues),
        cmocka_unit_test(a_policer_draws_few_copies),
        cmocka_unit_test(heavy_random_loss_is_not_taken_for_a_policer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
