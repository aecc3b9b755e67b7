"""Jobs that must work."""

import json

import pytest

from harness import ACTOR, BUILD, netfold, succeed, values

PLANS = pytest.mark.parametrize("aggregators", [0, 1, 3])


def run(ranks, aggregators, script, **variables):
    output = succeed("run", "-n", ranks, "--aggs", aggregators, ACTOR, *script.split(), **variables)
    assert output.splitlines().count("ok") == ranks
    return output


@PLANS
@pytest.mark.parametrize("ranks", [1, 2, 5])
@pytest.mark.single_threaded
def test_every_type_and_operator(ranks, aggregators):
    run(ranks, aggregators, "every=0 every=1 every=9001 leave")


@PLANS
def test_several_operations_in_flight(aggregators):
    run(4, aggregators, "burst=40 background=500000 burst=9")


@PLANS
def test_every_rank_gets_the_same_bits(aggregators):
    hashes = values("hash", run(6, aggregators, "inexact=300000"))
    assert len(hashes) == 6 and len(set(hashes)) == 1


@pytest.mark.parametrize(
    "variables",
    [{"NETFOLD_LANES": 16}, {"NETFOLD_GSO": "off"}, {"NETFOLD_SOCKET_BUFFER": "16KiB"}],
    ids=str,
)
@pytest.mark.parametrize("aggregators", [0, 2])
def test_settings_of_the_data_path(variables, aggregators):
    run(3, aggregators, "sum=1000000 sum=3", **variables)


@pytest.mark.heavy
@pytest.mark.parametrize("aggregators", [0, 1])
def test_more_ranks_than_a_node_takes(aggregators):
    run(70, aggregators, "sum=100000 type=8 op=2 sum=30000 sum=0")


@pytest.mark.heavy
@pytest.mark.long
def test_more_than_two_to_the_31_elements():
    count = 2**31 + 4097
    output = run(2, 1, f"huge={count} counter=offloaded_bytes")
    assert values("offloaded_bytes", output) == [count, count]


def test_each_aggregator_folds_its_share(cluster):
    aggregators = [cluster.aggregator(), cluster.aggregator()]
    output = cluster.job(3, "sum=1000000 counter=folded_bytes", aggregators).succeed()
    shares = [aggregator.folded() for aggregator in aggregators]
    assert sum(shares) == 3 * 4_000_000
    assert min(shares) > 0.49 * sum(shares)
    assert values("folded_bytes", output) == [0, 0, 0]


@PLANS
def test_ranks_exit_as_soon_as_they_are_done(aggregators):
    for _ in range(5):
        run(5, aggregators, "sum=200000")


def test_a_rank_does_not_wait_for_the_others_to_leave(cluster):
    job = cluster.job(3, "sum=1000 1:pause 2:pause", [cluster.aggregator()], NETFOLD_TIMEOUT=1000)
    job.expect(0, indices=[0])
    job.resume(job.ranks[1:])
    job.expect(0, indices=[1, 2])


@PLANS
def test_a_rank_later_than_the_timeout_costs_almost_no_traffic(aggregators):
    script = "join 2:sleep=4 sum=1000000 counter=probes counter=resent_bytes counter=backoffs"
    output = run(3, aggregators, script, NETFOLD_TIMEOUT=3)
    assert max(values("probes", output)) < 3 * 200
    assert sum(values("backoffs", output)) == sum(values("resent_bytes", output)) == 0


@pytest.mark.heavy
def test_ranks_that_are_a_minute_late(cluster):
    aggregator = cluster.aggregator()
    to_join = cluster.job(2, "1:sleep=61 sum=1000", [aggregator])
    to_call = cluster.job(2, "join 1:sleep=61 sum=1000000 counter=probes", [aggregator])
    to_join.succeed()
    assert max(values("probes", to_call.succeed())) < 150


@pytest.mark.single_threaded
def test_a_job_that_is_suspended_as_a_whole_resumes(cluster):
    job = cluster.job(3, "join pause repeat=300", [cluster.aggregator()], NETFOLD_TIMEOUT=3)
    job.await_pause()
    job.resume()
    job.suspend(5)
    job.succeed()


@PLANS
def test_one_communicator_after_another(aggregators):
    run(3, aggregators, "sum=10 leave sum=10 leave sum=10")


@pytest.mark.heavy  # LeakSanitizer can hang in the child, on a lock that another thread held
def test_a_forked_child_does_not_end_the_job():
    run(2, 1, "fork sum=1000")


def test_stats_say_what_was_offloaded():
    offloaded = netfold("run", "-n", 2, ACTOR, "sum=1000", NETFOLD_STATS=1).stderr
    kept = netfold("run", "-n", 2, "--aggs", 0, ACTOR, "sum=1000", NETFOLD_STATS=1).stderr
    assert offloaded.count("8000 bytes offloaded, 0 folded by the ranks") == 1
    assert "0 bytes offloaded, 8000 folded by the ranks (NETFOLD_AGG is not set)" in kept


def test_the_example():
    output = succeed("run", "-n", 4, "--", BUILD / "bin" / "example-allreduce")
    assert output.count("the sum is 10\n") == 4


@pytest.mark.single_threaded
def test_the_benchmark_has_the_columns_of_nccl_tests():
    bench = [
        BUILD / "bin" / "netfold",
        "bench",
        "allreduce",
        "-b",
        0,
        "-e",
        "1M",
        "-f",
        64,
        "-m",
        2,
    ]
    table = succeed("run", "-n", 4, *bench, "-d", "half", "-o", "AVG")
    rows = [line.split() for line in table.splitlines() if not line.startswith("#")]
    assert [row[0] for row in rows] == ["0", "2", "128", "8192", "524288"]
    assert rows[-1][1:5] == ["262144", "float16", "avg", "-1"]
    assert all(len(row) == 13 and row[8] == row[12] == "0" for row in rows)

    report = json.loads(succeed("run", "-n", 4, *bench, "--json"))
    last = report["results"][-1]
    timing = last["in_place"]
    assert timing["algbw_GBps"] == pytest.approx(last["bytes"] / timing["time_us"] / 1000)
    assert timing["busbw_GBps"] == pytest.approx(1.5 * timing["algbw_GBps"])
    assert report["counters"]["offloaded_bytes"] == report["counters"]["contributed_bytes"] > 0
