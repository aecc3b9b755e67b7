"""Several ranks on a host, which fold there first."""

import signal

import pytest

from harness import ACTOR, PEER, UNCOMPRESSED, netfold, succeed, values

SHARED = {"NETFOLD_SHM": "on"}
PLANS = pytest.mark.parametrize("aggregators", [0, 1])
IN_LAB = pytest.mark.usefixtures("lab")


@PLANS
@pytest.mark.parametrize("ranks", [2, 5, pytest.param(40, marks=pytest.mark.heavy)])
def test_sums_in_shared_memory(ranks, aggregators):
    script = ["every=901", "sum=1000000", "burst=20", "background=100000"]
    script.append("counter=direct_bytes")
    output = succeed("run", "-n", ranks, "--aggs", aggregators, ACTOR, *script, **SHARED)
    assert [size > 4_000_000 for size in values("direct_bytes", output)] == [
        not aggregators
    ] * ranks


def test_a_rank_that_sleeps_on_the_direct_path_is_woken(cluster, master):
    """A rank leaves the rounds to its thread, which only a doorbell wakes in time."""
    script = "sum=1 1:sleep=0.02 background=8000000 0:sleep=0.02 sum=4 sparse=2"
    cluster.job(2, script, [], **master, **SHARED).succeed()


def test_the_aggregator_gets_one_copy_from_a_host(cluster):
    aggregator = cluster.aggregator()
    cluster.job(4, "sum=1000000", [aggregator], **SHARED).succeed()
    assert aggregator.folded() == 4_000_000


def test_a_rank_that_shares_no_memory_is_a_host_of_its_own(cluster):
    aggregator = cluster.aggregator()
    cluster.job(4, "sum=1000000", [aggregator], odd={"NETFOLD_SHM": "off"}, **SHARED).succeed()
    assert aggregator.folded() == 8_000_000


@pytest.mark.parametrize(
    ("ending", "aggregators"), [(signal.SIGKILL, 0), (signal.SIGKILL, 1), (signal.SIGSTOP, 0)]
)
def test_a_dead_neighbour_is_named(cluster, master, ending, aggregators):
    script = f"sum=9 1:raise={ending} sum=1000000 sum=1"
    daemons = [cluster.aggregator() for _ in range(aggregators)]
    job = cluster.job(3, script, daemons, NETFOLD_TIMEOUT=3, **master, **SHARED)
    job.expect(PEER, "rank 1 is dead", indices=[0, 2])


@IN_LAB
@PLANS
@pytest.mark.forks
def test_a_link_carries_one_copy_for_four_ranks(aggregators):
    count = '/eth0/ {print "bytes=" $2 "\\nbytes=" $10}'
    show = [f"{rank}:system=awk '{count}' /proc/net/dev" for rank in (0, 7)]
    lab = ["lab", "star:hosts=2", "--per-host", 4, "--aggs", aggregators]
    output = succeed(*lab, ACTOR, "sum=2000000", "sum=0", *show, **SHARED, **UNCOMPRESSED)
    assert [size / 8e6 for size in values("bytes", output)] == pytest.approx([1.05] * 4, abs=0.05)


@IN_LAB
@PLANS
@pytest.mark.forks
def test_loss_between_hosts_is_repaired(aggregators):
    lab = ["lab", "star:hosts=3,loss=2%", "--per-host", 3, "--aggs", aggregators]
    output = succeed(*lab, ACTOR, "sum=2000000", "burst=12", "counter=resent_bytes", **SHARED)
    assert sum(values("resent_bytes", output)) > 0


@IN_LAB
@pytest.mark.forks
@pytest.mark.parametrize("ranks", [1, 3])
def test_a_job_on_one_host_stays_there(ranks):
    lab = ["lab", "star:hosts=1", "--per-host", ranks, ACTOR, "sum=1000"]
    assert "(the ranks share one host)" in netfold(*lab, NETFOLD_STATS=1, **SHARED).stderr
    required = netfold(*lab, NETFOLD_STATS=1, NETFOLD_REQUIRE=1, **SHARED)
    assert f" {4000 * ranks} bytes offloaded" in required.stderr
