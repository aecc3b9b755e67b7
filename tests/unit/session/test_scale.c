/* The session with many ranks, and with an outage at many moments. */
#include "support/trace.h"
#include "test.h"

#define MOMENTS 50

/* The argument of the program, if it has one. */
static uint32_t many_ranks = 2000;

TEST(many_ranks_join_with_few_copies_of_the_table)
{
    struct nf_scenario scenario = small_job(many_ranks, 1);
    struct nf_sim_report report;
    struct nf_error error;

    scenario.meets = true;
    scenario.uses_codec = false;
    scenario.start_spread = NF_SECOND;
    scenario.operations = 1;
    scenario.bytes = 8;
    if (!nf_sim_run(&scenario, &report, &error))
        fail_msg("%s", error.message);
    print_message("%u ranks joined, and no process sent more than %u copies of the peer table\n",
                  many_ranks, (unsigned)report.most_tables);
    assert_int_equal(report.counters.operations, many_ranks);
    assert_in_range(report.most_tables, 1, 32);
}

static uint64_t count_events(struct nf_scenario scenario, uint64_t *until_start)
{
    struct trace *trace = start(scenario);
    uint64_t events = 0;

    for (*until_start = 0; nf_sim_step(&trace->sim); events++)
        *until_start += trace->sim.world.jobs[0].joined < scenario.ranks;
    return events;
}

/* Half of the moments fall in the joining. Rank 1 is an inner rank of the control tree. */
TEST(an_outage_of_up_to_nine_tenths_of_the_timeout_is_survived)
{
    static const char *const victims[] = {"r0", "r1", "r17", "a0"};
    struct nf_scenario scenario = small_job(18, 1);
    uint64_t random = 1;
    uint64_t joining = 0;

    scenario.meets = true;
    scenario.uses_codec = false;
    scenario.operations = 3;
    scenario.bytes = 16 * NF_KIB;
    uint64_t events = count_events(scenario, &joining);
    for (uint32_t i = 0; i < MOMENTS * NF_LENGTH(victims); i++) {
        struct trace *trace = start(scenario);
        nf_time longest = scenario.timeout * 9 / 10;

        for (uint64_t left = nf_draw_below(&random, 1 + (i % 2 ? joining : events)); left > 0;
             left--)
            assert_true(nf_sim_step(&trace->sim));
        nf_sim_cut_off(host(trace, victims[i / MOMENTS]),
                       i % 3 ? longest : nf_draw_below(&random, longest));
        finish(trace);
        assert_int_equal(trace->sim.world.jobs[0].finished, scenario.ranks);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(many_ranks_join_with_few_copies_of_the_table),
        cmocka_unit_test(an_outage_of_up_to_nine_tenths_of_the_timeout_is_survived),
    };

    if (argc > 1)
        many_ranks = (uint32_t)strtoul(argv[1], NULL, 10);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
