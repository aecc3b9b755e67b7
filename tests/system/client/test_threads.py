"""Ranks with several data threads. The actor checks every result.

The simulator runs up to four threads through every fault. These tests run the real ones.
"""

import json
import os
import re
from pathlib import Path

import pytest

from harness import ACTOR, INVALID, MISMATCH, NETFOLD, eventually, execute, netfold, succeed, values

TWO = {"NETFOLD_THREADS": 2, "NETFOLD_STATS": 1}
LARGE = 70_000  # elements, which is enough for every thread to get a part
ABORTED = 8


def cores_of_quota():
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", 1)
    return 1000 if quota == "max" else int(quota) // int(period)


def needs_cores(count, real=True):
    cores = min(len(os.sched_getaffinity(0)) if real else count, cores_of_quota())
    return pytest.mark.skipif(cores < count, reason=f"needs {count} cores")


pytestmark = needs_cores(2)


def threads_in(log):
    """By the line of NETFOLD_STATS."""
    return int(re.search(r"lanes(?: on (\d+) threads)?, \d+-byte", log)[1] or 1)


def run(cluster, script, aggregators, size=3, **variables):
    """Returns the job's threads, its output, and its warnings."""
    outcomes = cluster.job(size, script, aggregators, **TWO | variables).expect(0, "ok")
    logs = "".join(each.log for each in outcomes)
    output = "".join(each.output for each in outcomes)
    return threads_in(logs), output, re.findall(r"warning: (.*)", logs)


SHARED = [{"NETFOLD_SHM": "on"}] * 2  # Two ranks share a host, and the third has its own.


@pytest.mark.parametrize(
    ("aggregators", "variables"),
    [
        (0, {"each": SHARED}),
        (1, {"NETFOLD_SPLIT": "auto", "NETFOLD_COMPRESS": "on", "NETFOLD_ENCRYPT": "off"}),
        (0, {"NETFOLD_TRANSPORT": "tcp"}),
    ],
    ids=["shared memory", "measured", "tcp"],
)
def test_threads_carry_every_kind_of_call(cluster, master, aggregators, variables):
    daemons = [cluster.aggregator("--threads", 2) for _ in range(aggregators)]
    script = f"sum={LARGE} burst=24 sparse=1 background={LARGE} hold=1"
    threads, _, warnings = run(cluster, script, daemons, **master, **variables)
    assert (threads, warnings) == (2, [])


def test_a_rank_may_fork_while_its_threads_sum(cluster, master):
    """The child lacks the other threads, so what only they point to would pass for a leak."""
    script = f"fork-while-summing={LARGE} sum={LARGE}"
    assert run(cluster, script, [], ASAN_OPTIONS="detect_leaks=0", **master)[::2] == (2, [])


def test_counters_cover_all_threads(cluster):
    aggregator = cluster.aggregator()
    script = f"sum={LARGE} counter=offloaded_bytes counter=operations"
    threads, output, _ = run(cluster, script, [aggregator])
    assert threads == 2 and aggregator.folded() == 3 * 4 * LARGE
    assert values("offloaded_bytes", output) == [4 * LARGE] * 3
    assert values("operations", output) == [1] * 3


def test_so_do_those_at_the_controller(cluster):
    controller = cluster.controller()
    cluster.job(2, f"sum={LARGE} pause", controller, **TWO).await_pause()
    eventually(lambda: controller.state()["jobs"][0]["counters"].get("operations") == 1)
    assert controller.state()["jobs"][0]["counters"]["contributed_bytes"] == 2 * 4 * LARGE


@pytest.mark.single_threaded
@pytest.mark.parametrize(
    "mode",
    [{}]
    + [{"NETFOLD_REPRODUCIBLE": mode} for mode in ("ordered", "invariant")]
    + [{"NETFOLD_WIRE": wire} for wire in ("bf16", "fixed32", "int8")],
    ids=lambda mode: "".join(mode.values()) or "default",
)
def test_the_bits_do_not_depend_on_the_threads(cluster, mode):
    aggregator = cluster.aggregator()
    script = f"inexact={LARGE} inexact=30000"
    one = run(cluster, script, [aggregator], NETFOLD_THREADS=1, **mode)
    two = run(cluster, script, [aggregator], **mode)
    assert (one[0], two[0]) == (1, 2) and len(set(values("hash", one[1]))) == 2
    assert one[1] == two[1]


@pytest.mark.single_threaded
@pytest.mark.parametrize("mode", [None, "ordered"])
def test_nor_do_they_on_a_planners_trees(cluster, master, mode):
    """The two trees fold in different orders."""
    chains = [{"a": "b", "b": "c", "c": "d"}, {"d": "c", "c": "b", "b": "a"}]
    job = {
        "name": "j",
        "workers": list("abcd"),
        "trees": [{"share": 0.5, "parents": each} for each in chains],
    }
    plan = cluster.folder / "plan.json"
    plan.write_text(json.dumps({"version": 1, "jobs": [job], "nodes": {}}))
    nodes = [{"NETFOLD_NODE": node} for node in "abcd"]
    variables = master | {"NETFOLD_PLAN": plan, "NETFOLD_REPRODUCIBLE": mode, "each": nodes}
    script = f"inexact={LARGE} inexact=30000"
    one = run(cluster, script, [], size=4, NETFOLD_THREADS=1, **variables)
    two = run(cluster, script, [], size=4, **variables)
    assert (one[0], two[0]) == (1, 2) and one[1:] == two[1:] and not one[2]


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_an_aggregator_reaches_each_thread_of_a_rank_above_it(cluster, master, transport):
    aggregator = cluster.aggregator()
    tree = {"share": 1, "parents": {"a": "agg", "b": "agg", "agg": "c"}}
    job = {"name": "j", "workers": list("abc"), "trees": [tree]}
    plan = cluster.folder / "plan.json"
    nodes = {"agg": {"address": aggregator.address}}
    plan.write_text(json.dumps({"version": 1, "jobs": [job], "nodes": nodes}))
    variables = master | {"NETFOLD_PLAN": plan, "NETFOLD_TRANSPORT": transport}
    places = [{"NETFOLD_NODE": node} for node in "abc"]
    script = f"sum={LARGE} counter=failovers"
    threads, output, _ = run(cluster, script, [], each=places, **variables)
    assert threads == 2 and values("failovers", output) == [0] * 3
    assert aggregator.folded() == 2 * 4 * LARGE


def test_threads_leave_an_aggregator_and_take_it_back(cluster):
    aggregator = cluster.aggregator()
    job = cluster.busy(3, [aggregator], step="steady", count=LARGE, each=SHARED, **TWO)
    aggregator.await_folding()
    aggregator.kill()
    cluster.aggregator(listen=aggregator.address).await_folding()
    result = job.finish()
    assert result["failovers"] == 1 and result["replans"] >= 1 and threads_in(result["log"]) == 2


def test_no_thread_touches_memory_that_was_taken_back(cluster):
    script = "join 0:reclaim=2000000 1:sum=2000000 1:pause"
    job = cluster.job(2, script, [cluster.aggregator()], **TWO)
    assert threads_in(job.expect(ABORTED, "took back", indices=[0])[0].log) == 2


@pytest.mark.single_threaded
def test_a_mismatch_is_named(cluster, master):
    job = cluster.job(2, f"0:sum={LARGE} 1:sum={3 * LARGE}", [], **master, **TWO)
    job.expect(MISMATCH, "disagree on the count")


@pytest.mark.single_threaded
def test_survivors_keep_their_threads(cluster, master):
    script = f"join 2:raise=9 survive sum={LARGE} pause"
    job = cluster.job(3, script, [], **master, **TWO)
    while job.ranks[0].stdout.readline() not in (b"paused\n", b""):
        pass
    # A thread that has been joined may be listed for a moment longer.
    names = ["sh", "-c", f"cat /proc/{job.ranks[0].pid}/task/*/comm"]
    eventually(lambda: execute(names).stdout.count("netfold-shard") == 1)
    job.resume(job.ranks[:2])
    job.expect(0, "ok", indices=[0, 1])


@pytest.mark.single_threaded
@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"odd": {"NETFOLD_THREADS": None}}, "from 2 to 1, because rank 2 does not set it"),
        ({"NETFOLD_LANES": 1}, "from 2 to 1, because rank . has no more lanes in NETFOLD_LANES"),
        ({"NETFOLD_SHM": "on"}, "from 2 to 1, because rank . shares its host with all other"),
        ({"NETFOLD_THREADS": 1000}, r"from 1000 to \d+, because rank . .*no more"),
    ],
    ids=["ranks differ", "lanes", "one host", "cores"],
)
def test_a_count_that_cannot_be_had_is_lowered_with_one_line(cluster, master, variables, expected):
    threads, _, warnings = run(cluster, f"sum={LARGE} cycle=1", [], **master, **variables)
    assert len(warnings) == 1 and re.search(expected, warnings[0]), warnings
    assert f" to {threads}," in warnings[0]


@pytest.mark.single_threaded
def test_a_bad_count_is_refused(cluster):
    cluster.job(1, "join", [], NETFOLD_THREADS=0).expect(INVALID, "NETFOLD_THREADS")


@pytest.mark.heavy
@needs_cores(4, real=False)
def test_threads_that_cannot_start_are_done_without(cluster, faulty_kernel):
    """The control thread and the first data thread come before the further ones."""
    aggregator = cluster.aggregator("--threads", 4, **faulty_kernel("fourth-thread"))
    assert [each["threads"] for each in aggregator.events("folding on fewer threads")] == [2]
    variables = faulty_kernel("eight-cores") | {"NETFOLD_THREADS": 4}
    odd = {"FAULTS": "eight-cores fourth-thread"}
    threads, _, warnings = run(cluster, f"sum={LARGE}", [aggregator], odd=odd, **variables)
    assert threads == 2 and len(warnings) == 1
    assert "from 4 to 2, because rank 2 could start no more: cannot start a thread" in warnings[0]


@pytest.mark.heavy
@pytest.mark.forks
@pytest.mark.usefixtures("lab")
@needs_cores(4, real=False)
@pytest.mark.parametrize(
    ("faults", "per_host", "expected"),
    [("eight-cores", 1, 1), ("eight-cores 50gbit", 1, 3), ("eight-cores 50gbit", 2, 2)],
)
def test_the_default_follows_the_link(faulty_kernel, faults, per_host, expected):
    command = ["lab", "star:hosts=2", "--per-host", per_host, ACTOR, f"sum={LARGE}"]
    done = netfold(*command, NETFOLD_STATS=1, NETFOLD_SHM="on", **faulty_kernel(faults))
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    assert threads_in(done.stderr) == expected


@pytest.mark.heavy
@pytest.mark.forks
@pytest.mark.usefixtures("lab")
@needs_cores(4, real=False)
@pytest.mark.parametrize(("faults", "expected"), [("eight-cores", 1), ("eight-cores 50gbit", 3)])
def test_so_does_an_aggregators(faulty_kernel, tmp_path, faults, expected):
    script = f"""{NETFOLD} agg --listen 0.0.0.0:7411 2>{tmp_path}/log &
        until grep -qs listening {tmp_path}/log; do kill -0 $!; sleep 0.01; done
        cat /proc/$!/task/*/comm; kill -KILL $!"""
    command = ["lab", "star:hosts=1", "--aggs", 0, "sh", "-ec", script]
    assert succeed(*command, **faulty_kernel(faults)).count("netfold-fold") == expected


@pytest.mark.heavy
@pytest.mark.forks
@pytest.mark.usefixtures("lab")
def test_a_fast_link_leaves_the_regions_that_quotas_count(faulty_kernel, tmp_path):
    script = f"""{NETFOLD} agg --listen 0.0.0.0:7411 2>{tmp_path}/log &
        until grep -qs registered {tmp_path}/log; do kill -0 $!; sleep 0.01; done
        {NETFOLD} status --json; kill -KILL $!"""
    command = ["lab", "star:hosts=1", "--aggs", 0, "--controller", "sh", "-ec", script]
    (aggregator,) = json.loads(succeed(*command, **faulty_kernel("50gbit")))["aggregators"]
    assert aggregator["region_bytes"] == 8 << 20


@pytest.mark.heavy
@pytest.mark.forks
@pytest.mark.usefixtures("lab")
@needs_cores(4, real=False)
def test_the_default_keeps_to_the_ports_of_four_communicators(faulty_kernel):
    """With three threads each, these nine would need 27."""
    variables = faulty_kernel("eight-cores 50gbit") | {"NETFOLD_PORTS": "20000-20015"}
    done = netfold("lab", "star:hosts=2", ACTOR, "hold=8", NETFOLD_STATS=1, **variables)
    assert done.returncode == 0 and threads_in(done.stderr) == 3, done.stdout + done.stderr
