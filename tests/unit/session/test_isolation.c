/* Jobs whose ranks cannot reach each other. The simulator fails one that sends data between their
 * machines. In a trace, a relayed message shows twice: on its way to the daemon, and from there. */
#include "support/trace.h"
#include "test.h"
#include "tools/sim/aggregator.h"

static struct nf_scenario behind(enum nf_sim_nat nat, struct nf_scenario scenario)
{
    scenario.nat = nat;
    scenario.measures = true;
    return scenario;
}

static struct trace *start_hidden(uint32_t ranks, uint32_t aggregators)
{
    return start(behind(NF_SIM_NAT_REFUSES, small_job(ranks, aggregators)));
}

static uint32_t count_lines(const struct trace *trace, const char *part)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < trace->lines.count; i++)
        count += strstr(trace->lines.at[i].text, part) != NULL;
    return count;
}

static const struct nf_sim_report *finish_offloaded(struct trace *trace)
{
    const struct nf_sim_report *report = finish(trace);

    assert_true(report->counters.contributed_bytes > 0);
    assert_int_equal(report->counters.offloaded_bytes, report->counters.contributed_bytes);
    return report;
}

/* Returns rank 0's error. */
static const char *finish_doomed(struct trace *trace)
{
    trace->sim.world.jobs[0].doomed_at = trace->sim.world.now;
    finish(trace);
    return nf_sim_rank_fate(host(trace, "r0"))->error.message;
}

/* clang-format off */

/* ---- Joining ---- */

TEST(a_child_joins_through_the_relay)
{
    struct trace *t = start_hidden(2, 1);

    skip_to(t, "r0 > a0 listen");
    expect(t,
           "a0 > r0 incoming",
           "r0 > a0 bind",
           "a0 > r1 connected",
           "r1 > a0 join");
    skip_to(t, "a0 > r0 join");
    skip_to(t, "a0 > r1 proposal aggregators=1 epoch=1 isolated");
    finish_offloaded(t);
}

/* With 20 ranks the control tree has an inner rank. */
TEST(every_kind_of_nat_is_passed_however_the_ranks_meet)
{
    for (unsigned i = 0; i < 4 * (NF_SIM_NAT_KINDS - 1); i++) {
        struct nf_scenario scenario = behind(1 + i / 4, small_job(20, 1));

        scenario.meets = i & 1;
        scenario.controller = i & 2;
        scenario.machines = 7;
        scenario.bytes = 4 * NF_KIB;
        finish_offloaded(start(scenario));
    }
}

TEST(ranks_that_reach_each_other_ask_no_relay)
{
    struct trace *t = start(small_job(20, 1));

    finish(t);
    assert_int_equal(count_lines(t, "listen") + count_lines(t, "connect"), 0);
}

TEST(a_slow_direct_channel_does_not_isolate_a_job)
{
    struct trace *t = start(small_job(2, 1));

    skip_to(t, "r1 > r0 join");
    nf_sim_channel_delay(t->channel, t->sim.world.now + 20 * NF_SECOND);
    skip_to(t, "a0 > r1 connected");
    skip_to(t, "r1 > r0 join");
    skip_to(t, "r0 > a0 withdraw");
    finish(t);
    assert_int_equal(count_lines(t, "isolated"), 0);
}

TEST(a_parent_pings_a_child_that_the_rendezvous_has_missed)
{
    struct nf_scenario scenario = behind(NF_SIM_NAT_DROPS, small_job(2, 1));

    scenario.meets = true;
    struct trace *t = start(scenario);
    skip_to(t, "r0 > a0 accept");
    nf_sim_crash(host(t, "a0"), false, NF_SECOND);
    skip_to(t, "a0 > r1 ping");
    finish_offloaded(t);
}

/* ---- Failover ---- */

TEST(a_job_fails_over_to_another_aggregator)
{
    for (int silently = 0; silently < 2; silently++) {
        struct trace *t = start_hidden(3, 2);

        run_into_operation(t);
        double crashed_at = elapsed(t);
        nf_sim_crash(host(t, "a0"), silently, NF_NEVER);
        skip_to(t, "a1 > r1 fence lanes=0x3");
        skip_to(t, "r0 > a1 install");
        skip_to(t, "a1 > r1 replay");
        assert_true(elapsed(t) - crashed_at < (silently ? 6 : 0.1));
        assert_int_equal(finish_offloaded(t)->tally.failovers, 1);
    }
}

TEST(a_job_waits_for_its_aggregator_to_return)
{
    for (int silently = 0; silently < 2; silently++) {
        struct trace *t = start_hidden(3, 1);

        run_into_operation(t);
        nf_sim_crash(host(t, "a0"), silently, 27 * NF_SECOND);
        skip_to(t, "a0 > r1 replay");
        assert_int_equal(finish_offloaded(t)->tally.failovers, 1);
    }
}

/* Each crash comes a little later in the replay that the last one has caused. */
TEST(a_stand_in_crashes_during_its_replay)
{
    struct nf_scenario scenario = behind(NF_SIM_NAT_REFUSES, small_job(3, 1));

    scenario.window = 16;
    scenario.links.loss = 0.2;
    scenario.bytes = NF_MIB;
    scenario.operations = 1;
    struct trace *t = start(scenario);
    run_into_operation(t);
    for (nf_time i = 0; i < 10; i++) {
        nf_sim_crash(host(t, "a0"), false, NF_MILLISECOND);
        skip_to(t, "r0 > a0 install");
        skip_to(t, "a0 > r1 replay");
        run_for(t, (2 + i) * 200 * NF_MICROSECOND);
    }
    assert_int_equal(finish_offloaded(t)->tally.failovers, 10);
}

TEST(a_job_stays_on_its_last_aggregator_while_that_drains)
{
    struct trace *t = start_hidden(2, 1);

    run_into_operation(t);
    nf_sim_aggregator_drain(host(t, "a0"), NF_NEVER);
    assert_int_equal(finish_offloaded(t)->tally.replans, 0);
}

TEST(a_job_gets_past_a_black_hole)
{
    struct trace *t = start_hidden(2, 1);

    run_into_operation(t);
    nf_sim_lower_mtu(host(t, "r1"), 1280);
    skip_to(t, "a0 > r1 replay");
    skip_to(t, "a0 > r1 build block=1184");
    finish_offloaded(t);
}

/* ---- What it cannot do ---- */

TEST(a_job_fails_once_no_relay_has_returned_in_a_timeout)
{
    struct trace *t = start_hidden(2, 1);

    run_into_operation(t);
    nf_sim_crash(host(t, "a0"), false, NF_NEVER);
    assert_contains(finish_doomed(t), "none has come back within 30 s: aggregator");
}

TEST(a_job_that_the_controller_relays_fails_without_an_aggregator)
{
    struct nf_scenario scenario = behind(NF_SIM_NAT_REFUSES, small_job(2, 1));

    scenario.controller = true;
    struct trace *t = start(scenario);
    run_into_operation(t);
    nf_sim_crash(host(t, "a0"), false, NF_NEVER);
    assert_contains(finish_doomed(t), "no aggregator has taken the job within 30 s");
}

TEST(a_job_that_is_turned_away_fails_soon)
{
    struct trace *t = start_hidden(2, 1);

    run_for(t, 1);
    t->sim.world.tally.faults[NF_FAULT_DRAIN]++;
    nf_sim_aggregator_drain(host(t, "a0"), NF_NEVER);
    assert_contains(finish_doomed(t), "it is draining");
    assert_contains(nf_sim_rank_fate(host(t, "r1"))->error.message, "within 3 s");
}

/* ---- Dead ranks ---- */

/* Without the relay's word that the others have ended, one of three would be no majority. */
TEST(the_relay_tells_of_killed_ranks)
{
    struct trace *t = start_hidden(3, 1);

    run_into_operation(t);
    double killed_at = elapsed(t);
    nf_sim_kill(host(t, "r0"), false);
    nf_sim_kill(host(t, "r1"), false);
    skip_to(t, "a0 > r2 absent");
    assert_true(elapsed(t) - killed_at < 1.5);
    finish(t);
    assert_int_equal(nf_sim_rank_fate(host(t, "r2"))->shrinking, NF_SIM_SHRUNK);
}

TEST(silent_ranks_may_be_alive)
{
    struct trace *t = start_hidden(3, 1);

    run_into_operation(t);
    nf_sim_kill(host(t, "r0"), true);
    nf_sim_kill(host(t, "r1"), true);
    finish(t);
    assert_contains(nf_sim_rank_fate(host(t, "r2"))->shrink_error.message, "no majority");
}

/* clang-format on */

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_joins_through_the_relay),
        cmocka_unit_test(every_kind_of_nat_is_passed_however_the_ranks_meet),
        cmocka_unit_test(ranks_that_reach_each_other_ask_no_relay),
        cmocka_unit_test(a_slow_direct_channel_does_not_isolate_a_job),
        cmocka_unit_test(a_parent_pings_a_child_that_the_rendezvous_has_missed),
        cmocka_unit_test(a_job_fails_over_to_another_aggregator),
        cmocka_unit_test(a_job_waits_for_its_aggregator_to_return),
        cmocka_unit_test(a_stand_in_crashes_during_its_replay),
        cmocka_unit_test(a_job_stays_on_its_last_aggregator_while_that_drains),
        cmocka_unit_test(a_job_gets_past_a_black_hole),
        cmocka_unit_test(a_job_fails_once_no_relay_has_returned_in_a_timeout),
        cmocka_unit_test(a_job_that_the_controller_relays_fails_without_an_aggregator),
        cmocka_unit_test(a_job_that_is_turned_away_fails_soon),
        cmocka_unit_test(the_relay_tells_of_killed_ranks),
        cmocka_unit_test(silent_ranks_may_be_alive),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
