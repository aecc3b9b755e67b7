/* The session's conversations, message by message. Each job then runs to its end, and so must also
 * keep the simulator's rules: its results are right, and it fails only with a cause. */
#include "support/trace.h"
#include "test.h"
#include "tools/sim/aggregator.h"
#include "tools/sim/controller.h"

#define OUTAGE (27 * NF_SECOND) /* 90% of the timeout. */

static struct nf_scenario meeting(struct nf_scenario scenario)
{
    scenario.meets = true;
    return scenario;
}

static struct nf_scenario controlled(struct nf_scenario scenario)
{
    scenario.controller = true;
    return scenario;
}

static const struct nf_sim_fate *fate(struct trace *trace, const char *rank)
{
    return nf_sim_rank_fate(host(trace, rank));
}

/* A trace has one message to a line. */
/* clang-format off */

/* ---- Joining ---- */

TEST(ranks_with_a_table_join)
{
    struct trace *t = start(small_job(2, 0));

    expect(t,
           "r1 > r0 join",
           "r1 > r0 answer",
           "r0 > r1 proposal aggregators=0 epoch=1",
           "r1 > r0 answer",
           "r0 > r1 build block=1440",
           "r1 > r0 answer",
           "r0 > r1 start");
    finish(t);
}

TEST(ranks_meet_at_an_aggregator_and_get_a_lease)
{
    struct trace *t = start(meeting(small_job(2, 1)));

    expect(t,
           "r0 > a0 meet",
           "a0 > r0 peers",
           "r0 > a0 accept",
           "r0 > a0 open");
    skip_to(t, "a0 > r1 parent");
    expect(t,
           "r1 > r0 join",
           "r0 > r1 peers",
           "r1 > r0 answer",
           "r0 > r1 proposal aggregators=1");
    expect(t,
           "r1 > r0 answer",
           "r0 > a0 install",
           "a0 > r0 grant",
           "r0 > r1 build",
           "r1 > r0 answer",
           "r0 > r1 start");
    const struct nf_counters *counters = &finish(t)->counters;
    assert_int_equal(counters->offloaded_bytes, counters->contributed_bytes);
}

TEST(a_daemon_restarts_during_the_rendezvous)
{
    struct trace *t = start(meeting(small_job(2, 1)));

    host(t, "r1")->starts_at += NF_SECOND;
    expect(t, "r0 > a0 meet");
    run_for(t, NF_MILLISECOND);
    nf_sim_crash(host(t, "a0"), false, 300 * NF_MILLISECOND);
    expect(t,
           "r0 > r0 meet",
           "r0 > a0 meet",
           "r1 > a0 meet",
           "a0 > r0 peers",
           "r0 > a0 accept",
           "r0 > r0 withdraw");
    assert_true(finish(t)->counters.offloaded_bytes > 0);
}

TEST(a_frozen_daemon_delays_the_start_by_seconds)
{
    struct trace *t = start(meeting(small_job(2, 1)));

    host(t, "a0")->frozen_until = t->sim.world.now + 600 * NF_SECOND;
    skip_to(t, "r0 > r1 parent");
    skip_to(t, "r0 > r1 proposal aggregators=0");
    assert_true(elapsed(t) < 2);
    finish(t);
}

/* Rank 1 has no answer, and rank 0 no longer waits for one. So the parent tells its child. */
TEST(the_server_dies_between_accept_and_parent)
{
    struct trace *t = start(meeting(small_job(2, 1)));

    skip_to(t, "r0 > a0 accept");
    nf_sim_crash(host(t, "a0"), false, NF_NEVER);
    expect(t,
           "r0 > r1 ping",
           "r1 > r0 join",
           "r0 > r1 peers",
           "r1 > r0 answer",
           "r0 > r1 proposal aggregators=0");
    finish(t);
}

TEST(rank_0_dies_with_its_server_between_accept_and_parent)
{
    struct trace *t = start(meeting(small_job(2, 0)));

    skip_to(t, "r0 > r0 accept");
    nf_sim_kill(host(t, "r0"), false);
    finish(t);
    assert_contains(fate(t, "r1")->error.message, "rank 0 at");
}

/* The rank learns of the reset only from its next heartbeat. */
TEST(the_server_alone_sees_a_reset)
{
    struct trace *t = start(meeting(small_job(2, 1)));

    host(t, "r1")->starts_at += 100 * NF_MILLISECOND;
    expect(t, "r0 > a0 meet");
    run_for(t, NF_MILLISECOND);
    nf_sim_reset(nf_sim_channel_peer(t->channel), false);
    expect(t,
           "r0 > a0 meet",
           "a0 > r0 peers",
           "r0 > a0 accept");
    finish(t);
}

/* A round of hellos takes the links far longer than the wait between rounds. */
TEST(validation_does_not_flood_a_slow_link)
{
    struct nf_scenario scenario = small_job(4, 1);

    scenario.flows = 3;
    scenario.measures = true;
    scenario.links.rate = 2000000;
    scenario.links.loss = 0.1;
    struct trace *t = start(scenario);
    skip_to(t, "r0 > r1 start");
    assert_true(t->sim.world.network.queues[0].free_at < t->sim.world.now + 2 * NF_SECOND);
    assert_int_equal(finish(t)->tally.failovers, 0);
}

/* The queues hold only the first few hellos of a round. */
TEST(validation_starves_no_path)
{
    struct nf_scenario scenario = small_job(24, 0);

    scenario.flows = 2;
    scenario.links.rate = 40000000;
    scenario.links.queue = 8 * NF_KIB;
    scenario.operations = 1;
    struct trace *t = start(scenario);
    nf_sim_lower_mtu(host(t, "r1"), 1280);
    skip_to(t, "r0 > r1 start");
    finish(t);
}

TEST(a_rank_comes_back_as_rank_0_closes_its_server)
{
    struct trace *t = start(meeting(small_job(2, 0)));

    skip_to(t, "r1 > r0 meet");
    struct nf_channel *first = t->channel;
    skip_to(t, "r0 > r0 accept");
    nf_sim_channel_delay(nf_sim_channel_peer(t->channel), t->sim.world.now + 100 * NF_MILLISECOND);
    nf_sim_reset(first, true);
    expect(t, "r1 > r0 meet");
    nf_sim_channel_delay(nf_sim_channel_peer(t->channel), t->sim.world.now + 200 * NF_MILLISECOND);
    expect(t,
           "r0 > r1 refusal it no longer listens",
           "r0 > r1 ping",
           "r1 > r0 join");
    finish(t);
}

/* Rank 1 tries rank 0's server while the daemon is away, and gets there too late. */
TEST(rank_0_closes_its_server_once_the_daemon_is_back)
{
    struct trace *t = start(meeting(small_job(2, 1)));

    skip_to(t, "a0 > r0 peers");
    nf_sim_crash(host(t, "a0"), true, NF_MILLISECOND);
    skip_to(t, "r1 > r0 meet");
    struct nf_channel *to_master = nf_sim_channel_peer(t->channel);
    nf_sim_channel_delay(to_master, t->sim.world.now + 500 * NF_MILLISECOND);
    skip_to(t, "a0 > r1 parent");
    nf_sim_channel_delay(nf_sim_channel_peer(t->channel), t->sim.world.now + NF_SECOND);
    expect(t,
           "r0 > r1 refusal it no longer listens",
           "r1 > r0 join");
    finish(t);
}

/* ---- Changes of plan ---- */

TEST(a_job_moves_off_an_aggregator_that_drains)
{
    struct trace *t = start(small_job(2, 1));

    run_into_operation(t);
    nf_sim_aggregator_drain(host(t, "a0"), NF_NEVER);
    expect(t,
           "a0 > r0 drain",
           "r0 > r1 proposal aggregators=0 epoch=3",
           "r1 > r0 answer",
           "r0 > r1 hold",
           "r1 > r0 answer",
           "r0 > r1 finish",
           "r1 > r0 answer",
           "r0 > r1 build",
           "r1 > r0 answer",
           "r0 > r1 start",
           "r0 > a0 close");
    assert_int_equal(finish(t)->tally.failovers, 0);
}

TEST(the_controller_holds_a_job_and_lets_it_go)
{
    struct trace *t = start(controlled(small_job(2, 1)));

    expect(t,
           "r0 > c admit",
           "r0 > c ranks",
           "c > r0 assign");
    run_into_operation(t);
    nf_sim_controller_hold(host(t, "c"));
    expect(t,
           "c > r0 clear hold",
           "r0 > r1 hold",
           "r1 > r0 answer",
           "r0 > r1 finish",
           "r1 > r0 answer",
           "c > r0 clear release",
           "r0 > r1 start");
    finish(t);
}

/* ---- Failover ---- */

TEST(a_job_fails_over_and_takes_the_aggregator_back)
{
    struct trace *t = start(small_job(2, 1));

    run_into_operation(t);
    nf_sim_crash(host(t, "a0"), false, 200 * NF_MILLISECOND);
    expect(t,
           "r0 > r1 fence lanes=0x1 black_hole=0",
           "r1 > r0 answer",
           "r0 > r1 replay",
           "r1 > r0 answer",
           "r0 > r1 proposal aggregators=0 epoch=3");
    skip_to(t, "a0 > r0 opened");
    expect(t, "r0 > r1 proposal aggregators=1 epoch=5");
    assert_int_equal(finish(t)->tally.replans, 2);
}

TEST(a_silent_aggregator_is_left_after_three_seconds)
{
    struct trace *t = start(small_job(2, 1));

    run_into_operation(t);
    nf_sim_crash(host(t, "a0"), true, NF_NEVER);
    skip_to(t, "r0 > r1 fence lanes=0x1");
    assert_in_range(10 * elapsed(t), 30, 31);
    finish(t);
}

TEST(a_second_aggregator_crashes_during_a_failover)
{
    struct trace *t = start(small_job(2, 2));

    run_into_operation(t);
    nf_sim_crash(host(t, "a0"), false, NF_NEVER);
    expect(t, "r0 > r1 fence lanes=0x1");
    nf_sim_crash(host(t, "a1"), false, NF_NEVER);
    expect(t,
           "r1 > r0 answer",
           "r0 > r1 replay");
    skip_to(t, "r0 > r1 fence lanes=0x2");
    expect(t,
           "r1 > r0 answer",
           "r0 > r1 replay",
           "r1 > r0 answer",
           "r0 > r1 proposal aggregators=0");
    assert_int_equal(finish(t)->tally.failovers, 2);
}

/* The ranks go on with stand-ins while the plan after the failover is held up. */
TEST(a_failover_lifts_the_hold_for_a_new_plan)
{
    struct trace *t = start(controlled(small_job(2, 1)));

    run_into_operation(t);
    nf_sim_controller_assign(host(t, "c"), 1);
    skip_to(t, "r0 > r1 finish");
    nf_sim_crash(host(t, "a0"), false, NF_NEVER);
    skip_to(t, "r0 > r1 replay");
    skip_to(t, "r0 > r1 proposal");
    nf_sim_channel_delay(nf_sim_channel_peer(t->channel), t->sim.world.now + 3 * NF_SECOND);
    run_for(t, 2 * NF_SECOND);
    assert_int_equal(t->sim.world.jobs[0].finished, 2);
    finish(t);
}

TEST(a_job_gets_past_a_black_hole_with_smaller_packets)
{
    struct trace *t = start(small_job(2, 0));

    run_into_operation(t);
    nf_sim_lower_mtu(host(t, "r1"), 1280);
    skip_to(t, "r0 > r1 fence lanes=0 black_hole=1");
    skip_to(t, "r0 > r1 replay");
    skip_to(t, "r0 > r1 build block=1184");
    expect(t,
           "r1 > r0 answer",
           "r0 > r1 start");
    finish(t);
}

/* ---- Broken channels ---- */

TEST(a_step_that_a_reset_loses_is_sent_again)
{
    struct trace *t = start(small_job(2, 1));

    run_into_operation(t);
    nf_sim_crash(host(t, "a0"), false, NF_NEVER);
    expect(t, "r0 > r1 fence");
    nf_sim_reset(nf_sim_channel_peer(t->channel), false);
    expect(t, "r1 > r0 join");
    skip_to(t, "r0 > r1 fence");
    expect(t,
           "r1 > r0 answer",
           "r0 > r1 replay");
    assert_true(elapsed(t) < 0.1);
    assert_int_equal(finish(t)->tally.failovers, 1);
}

/* TCP would next try 51 s after the outage began. */
TEST(a_child_dials_again_after_an_outage)
{
    struct trace *t = start(small_job(2, 0));

    run_into_operation(t);
    nf_sim_cut_off(host(t, "r1"), OUTAGE);
    run_for(t, OUTAGE);
    skip_to(t, "r1 > r0 join");
    assert_true(elapsed(t) < 29);
    finish(t);
}

/* Without the table, the child cannot use keepalives. */
TEST(an_outage_holds_the_peer_table_up)
{
    struct trace *t = start(meeting(small_job(2, 1)));

    skip_to(t, "r0 > r1 peers");
    nf_sim_cut_off(host(t, "r1"), OUTAGE);
    run_for(t, OUTAGE - NF_SECOND);
    skip_to(t, "r1 > r0 ping");
    skip_to(t, "r1 > r0 join");
    expect(t,
           "r0 > r1 peers",
           "r1 > r0 answer");
    finish(t);
}

/* Rank 17 has answered, so only its parent can tell that it is cut off. */
TEST(an_outage_during_the_first_validation_is_no_firewall)
{
    struct trace *t = start(small_job(18, 0));

    skip_to(t, "r0 > r2 proposal");
    nf_sim_channel_delay(nf_sim_channel_peer(t->channel), t->sim.world.now + NF_SECOND / 2);
    run_for(t, 10 * NF_MILLISECOND);
    nf_sim_cut_off(host(t, "r17"), OUTAGE);
    expect(t,
           "r1 > r0 trouble outage",
           "r0 > r1 proposal aggregators=0 epoch=3");
    finish(t);
}

/* Its echoes may come before the messages that it had yet to send. */
TEST(a_parent_that_wakes_keeps_its_channel)
{
    struct trace *t = start(small_job(2, 0));

    run_into_operation(t);
    host(t, "r0")->frozen_until = t->sim.world.now + 10 * NF_SECOND;
    finish(t);
    assert_int_equal(t->sim.world.channels.count, 1);
}

TEST(slow_handshakes_are_given_longer_each_time)
{
    struct trace *t = start(small_job(2, 0));

    skip_to(t, "r1 > r0 join");
    struct nf_channel *first = t->channel;
    run_into_operation(t);
    nf_sim_channel_delay(first, t->sim.world.now + 100 * NF_SECOND);
    nf_sim_channel_delay(nf_sim_channel_peer(first), t->sim.world.now + 100 * NF_SECOND);
    for (int i = 0; i < 3; i++) {
        skip_to(t, "r1 > r0 join");
        nf_sim_channel_delay(t->channel, t->sim.world.now + 13 * NF_SECOND);
        nf_sim_channel_delay(nf_sim_channel_peer(t->channel), t->sim.world.now + 13 * NF_SECOND);
    }
    finish(t);
    assert_int_equal(t->sim.world.channels.count, 4);
}

/* ---- Ending ---- */

TEST(a_job_closes_once_all_have_their_results)
{
    struct trace *t = start(small_job(2, 1));

    run_for(t, NF_SECOND);
    skip_to(t, "r1 > r0 confirm");
    skip_to(t, "r0 > r1 close");
    expect(t, "r0 > a0 close");
    finish(t);
    assert_int_equal(fate(t, "r1")->error.status, NETFOLD_OK);
}

/* Rank 0 would answer that it has left, and that answer could overtake its "close". */
TEST(a_ping_from_a_past_outage_does_not_fail_the_closing)
{
    struct trace *t = start(small_job(2, 0));

    run_into_operation(t);
    nf_sim_cut_off(host(t, "r1"), 15500 * NF_MILLISECOND);
    skip_to(t, "r1 > r0 ping");
    nf_sim_channel_delay(nf_sim_channel_peer(t->channel), t->sim.world.now + 8 * NF_SECOND);
    skip_to(t, "r0 > r1 close");
    nf_sim_channel_delay(nf_sim_channel_peer(t->channel), t->sim.world.now + 10 * NF_SECOND);
    finish(t);
    assert_int_equal(fate(t, "r1")->error.status, NETFOLD_OK);
}

TEST(an_operation_after_a_rank_has_left_names_it)
{
    struct trace *t = start(small_job(2, 0));

    run_into_operation(t);
    assert_true(nf_sim_depart(host(t, "r1"), false));
    expect(t,
           "r1 > r0 leave",
           "r1 > r0 confirm",
           "r0 > r1 close");
    finish(t);
    assert_contains(fate(t, "r0")->error.message, "rank 1 left the job after 1 operations");
}

TEST(the_survivors_of_the_leader_shrink_the_job)
{
    struct trace *t = start(small_job(3, 0));

    run_into_operation(t);
    nf_sim_kill(host(t, "r0"), false);
    skip_to(t, "r2 > r1 survive");
    skip_to(t, "r1 > r2 survivors");
    expect(t,
           "r2 > r1 info",
           "r1 > r2 peers",
           "r2 > r1 join",
           "r2 > r1 answer",
           "r1 > r2 proposal aggregators=0 epoch=1");
    finish(t);
    assert_contains(fate(t, "r2")->error.message, "rank 0 is dead");
    assert_int_equal(t->sim.world.jobs[1].finished, 2);
}

TEST(only_the_majority_of_a_split_goes_on)
{
    struct trace *t = start(small_job(5, 0));

    run_into_operation(t);
    nf_sim_split(&t->sim.world, 2, NF_NEVER);
    skip_to(t, "r2 > r4 survivors");
    finish(t);
    assert_contains(fate(t, "r1")->shrink_error.message, "no majority");
    assert_int_equal(t->sim.world.jobs[1].finished, 3);
}

/* The job fails at once, so its error names no silent rank. By the time that the split heals, the
 * others have shrunk it and ended. */
TEST(a_minority_does_not_go_on_after_the_majority_has_ended)
{
    struct trace *t = start(small_job(6, 0));

    run_into_operation(t);
    assert_true(nf_sim_depart(host(t, "r5"), true));
    skip_to(t, "r0 > r1 failure");
    run_for(t, 10 * NF_MILLISECOND);
    nf_sim_split(&t->sim.world, 1, 40 * NF_SECOND);
    skip_to(t, "r1 > r2 survivors");
    finish(t);
    assert_contains(fate(t, "r0")->shrink_error.message, "no majority");
}

/* One after the other, the 15 silent ranks would take a timeout each. */
TEST(survivors_look_past_silent_ranks_side_by_side)
{
    struct trace *t = start(small_job(32, 0));

    run_into_operation(t);
    nf_sim_split(&t->sim.world, 15, NF_NEVER);
    skip_to(t, "r15 > r31 survivors");
    assert_true(elapsed(t) < 5 * 30);
    finish(t);
}

/* ---- Messages out of turn ---- */

static void send_out_of_turn(struct trace *trace, struct nf_channel *channel,
                             const struct nf_message *message)
{
    trace->sim.world.jobs[0].doomed_at = trace->sim.world.now;
    trace->sim.world.tally.faults[NF_FAULT_KILL]++;
    nf_sim_channel_inject(channel, message);
}

TEST(a_child_that_announces_a_step_is_dropped)
{
    struct trace *t = start(small_job(3, 0));

    skip_to(t, "r1 > r0 join");
    struct nf_channel *channel = t->channel;
    run_into_operation(t);
    send_out_of_turn(t, channel, NF_MESSAGE(HOLD, .sequence = 4));
    expect(t,
           "r0 > r1 refusal the control message 'hold' came out of turn",
           "r0 > r2 failure rank 1");
    finish(t);
}

TEST(a_replay_without_a_fence_fails_the_job)
{
    struct trace *t = start(small_job(2, 1));

    skip_to(t, "r0 > r1 start");
    send_out_of_turn(t, t->channel, NF_MESSAGE(REPLAY, .sequence = 4, .replay = {1}));
    expect(t, "r1 > r0 failure the control message 'replay' came out of turn");
    finish(t);
}

TEST(an_aggregator_that_speaks_out_of_turn_is_left)
{
    struct trace *t = start(small_job(2, 1));

    skip_to(t, "a0 > r0 grant");
    struct nf_channel *channel = t->channel;
    run_into_operation(t);
    nf_sim_channel_inject(channel, NF_MESSAGE(GRANT));
    expect(t,
           "r0 > a0 refusal the control message 'grant' came out of turn",
           "r0 > r1 fence");
    finish(t);
}

/* clang-format on */

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_with_a_table_join),
        cmocka_unit_test(ranks_meet_at_an_aggregator_and_get_a_lease),
        cmocka_unit_test(a_daemon_restarts_during_the_rendezvous),
        cmocka_unit_test(a_frozen_daemon_delays_the_start_by_seconds),
        cmocka_unit_test(the_server_dies_between_accept_and_parent),
        cmocka_unit_test(rank_0_dies_with_its_server_between_accept_and_parent),
        cmocka_unit_test(the_server_alone_sees_a_reset),
        cmocka_unit_test(validation_does_not_flood_a_slow_link),
        cmocka_unit_test(validation_starves_no_path),
        cmocka_unit_test(a_rank_comes_back_as_rank_0_closes_its_server),
        cmocka_unit_test(rank_0_closes_its_server_once_the_daemon_is_back),
        cmocka_unit_test(a_job_moves_off_an_aggregator_that_drains),
        cmocka_unit_test(the_controller_holds_a_job_and_lets_it_go),
        cmocka_unit_test(a_job_fails_over_and_takes_the_aggregator_back),
        cmocka_unit_test(a_silent_aggregator_is_left_after_three_seconds),
        cmocka_unit_test(a_second_aggregator_crashes_during_a_failover),
        cmocka_unit_test(a_failover_lifts_the_hold_for_a_new_plan),
        cmocka_unit_test(a_job_gets_past_a_black_hole_with_smaller_packets),
        cmocka_unit_test(a_step_that_a_reset_loses_is_sent_again),
        cmocka_unit_test(a_child_dials_again_after_an_outage),
        cmocka_unit_test(an_outage_holds_the_peer_table_up),
        cmocka_unit_test(an_outage_during_the_first_validation_is_no_firewall),
        cmocka_unit_test(a_parent_that_wakes_keeps_its_channel),
        cmocka_unit_test(slow_handshakes_are_given_longer_each_time),
        cmocka_unit_test(a_job_closes_once_all_have_their_results),
        cmocka_unit_test(a_ping_from_a_past_outage_does_not_fail_the_closing),
        cmocka_unit_test(an_operation_after_a_rank_has_left_names_it),
        cmocka_unit_test(the_survivors_of_the_leader_shrink_the_job),
        cmocka_unit_test(only_the_majority_of_a_split_goes_on),
        cmocka_unit_test(a_minority_does_not_go_on_after_the_majority_has_ended),
        cmocka_unit_test(survivors_look_past_silent_ranks_side_by_side),
        cmocka_unit_test(a_child_that_announces_a_step_is_dropped),
        cmocka_unit_test(a_replay_without_a_fence_fails_the_job),
        cmocka_unit_test(an_aggregator_that_speaks_out_of_turn_is_left),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
