"""Jobs that must fail on every rank, with the cause."""

import fcntl
import signal
from pathlib import Path

import pytest

from harness import ACTOR, MISMATCH, PEER, netfold, values

PLANS = pytest.mark.parametrize("aggregators", [0, 2])


def fail(ranks, aggregators, script, **variables):
    """Returns what each rank said."""
    done = netfold("run", "-n", ranks, "--aggs", aggregators, ACTOR, *script.split(), **variables)
    assert done.returncode == 1
    return done.stdout.splitlines()


@PLANS
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("0:sum=10 1:sum=10 2:sum=11", "the count"),
        ("0:sum=500000 1:sum=500000 2:sum=0", "the count"),
        ("2:type=4 sum=500000", "the type: float32 and int32"),
        ("2:op=4 sum=0", "the operator: sum and max"),
    ],
)
def test_ranks_that_disagree(aggregators, script, cause):
    lines = fail(3, aggregators, f"sum=1000 {script}")
    assert len(lines) == 3
    for line in lines:
        assert line.startswith(f"error {MISMATCH}: in call 2, rank ")
        assert f"and rank 2 disagree on {cause}" in line


@PLANS
@pytest.mark.parametrize("victim", [0, 2])
def test_a_killed_rank_is_named(aggregators, victim):
    lines = fail(3, aggregators, f"repeat=3 {victim}:raise={signal.SIGKILL:d} repeat=3")
    assert len(lines) == 2
    assert all(line.startswith(f"error {PEER}: rank {victim} is dead") for line in lines)


@pytest.mark.heavy
def test_news_of_a_death_crosses_a_deep_control_tree():
    lines = fail(40, 1, f"sum=1 1:raise={signal.SIGKILL:d} sum=1")
    assert len(lines) == 39 and all("rank 1 is dead" in line for line in lines)


@pytest.mark.forks
def test_a_forked_worker_does_not_hide_a_death(cluster):
    script = f"sum=1 1:worker 1:raise={signal.SIGKILL:d} sum=1"
    job = cluster.job(2, script, [cluster.aggregator()], NETFOLD_TIMEOUT=1000)
    job.expect(PEER, "rank 1 is dead", indices=[0])


@pytest.mark.heavy
def test_a_forked_worker_keeps_no_port(cluster):
    ports = {"NETFOLD_PORTS": "19620-19622", "NETFOLD_LANES": 1}
    cluster.job(1, "sum=1 worker leave " * 5, [], **ports).succeed()


@pytest.mark.heavy
def test_a_limit_on_files_is_no_signal():
    limited = ["prlimit", "--fsize=4096", ACTOR, "sum=1"]
    done = netfold("run", "-n", 2, *limited, NETFOLD_SHM="on")
    assert done.stdout == "ok\n" * 2 and "'ulimit -f' is too low" in done.stderr


def test_a_full_standard_error_stops_no_job(cluster):
    aggregator = cluster.aggregator()
    job = cluster.job(2, "sum=1 pause sum=1000 counter=failovers", [aggregator], NETFOLD_TIMEOUT=5)
    job.await_pause()
    with Path(f"/proc/{job.ranks[0].pid}/fd/2").open("wb", buffering=0) as pipe:
        pipe.write(bytes(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)))
    aggregator.kill()
    job.resume()
    assert values("failovers", job.expect(0, "ok", indices=[1])[0].output) == [1]


def test_a_frozen_rank_is_named(cluster):
    script = f"sum=1 1:raise={signal.SIGSTOP:d} sum=1"
    job = cluster.job(3, script, [cluster.aggregator()], NETFOLD_TIMEOUT=3)
    job.expect(PEER, "rank 1 is dead: it has been silent for 3 s", indices=[0, 2])


@PLANS
def test_a_rank_that_leaves_early(aggregators):
    lines = sorted(fail(3, aggregators, "sum=10 0:sum=10 2:sum=10"))
    assert lines[2] == "ok"
    assert all("rank 1 left the job after 1 operations" in line for line in lines[:2])
