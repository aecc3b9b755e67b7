"""NETFOLD_TRACE: what the timeline shows, and that no trouble with its file reaches the job."""

import fcntl
import json
import os
import re
import sys
from collections import Counter

import pytest

from harness import (
    ACTOR,
    BUILD,
    INVALID,
    NETFOLD,
    PEER,
    PROGRAMS,
    RANKS_BUILD,
    ROOT,
    eventually,
    firewall,
    netfold,
    succeed,
    values,
)
from mpi_harness import REQUIRE, cases, passed


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


def tracks(path):
    """Each track's events, in the order of the tracks' titles."""
    events = json.loads(path.read_text())[1:]
    titles = sorted((e["args"]["name"], e["pid"]) for e in events if e["name"] == "process_name")
    return [[event for event in events if event["pid"] == pid] for _, pid in titles]


def arguments(track, name, key):
    return [event["args"][key] for event in track if event["name"] == name and "args" in event]


def phases(track):
    return Counter(event["ph"] for event in track)


def run(path, *script, **variables):
    done = netfold("run", "-n", 2, "--aggs", 0, ACTOR, *script, NETFOLD_TRACE=path, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def check_whole(path, processes):
    """Every process has shown a sum, and every slice has ended."""
    summing = [track for track in tracks(path) if arguments(track, "allreduce", "call")]
    titles = " ".join(arguments(track, "process_name", "name")[0] for track in summing)
    assert len(set(re.findall(r", pid (\d+)\)", titles))) == processes
    for count in map(phases, tracks(path)):
        assert (count["b"], count["B"]) == (count["e"], count["E"])


def test_each_rank_has_its_operations_and_a_new_run_replaces_them(path):
    run(path, "hold=2")
    assert len(tracks(path)) == 6
    # A forked child lacks the other threads, so what only they point to would pass for a leak.
    run(path, "sum=1000", "fork", "burst=4", "sparse=1", ASAN_OPTIONS="detect_leaks=0")
    assert len(tracks(path)) == 2
    for rank, track in enumerate(tracks(path)):
        assert f"rank {rank} of 2" in arguments(track, "process_name", "name")[0]
        assert arguments(track, "allreduce", "call") == [1, 2, 3, 4, 5]
        assert arguments(track, "allreduce", "bytes")[:3] == [4000, 0, 4 * 997]
        assert arguments(track, "sparse allreduce", "call") == [6]
        assert arguments(track, "plan", "offloaded lanes") == [0]
        assert "left the job" in arguments(track, "end", "reason")[0]
        assert phases(track)["b"] == phases(track)["e"]
        assert re.fullmatch("(BE)+", "".join(e["ph"] for e in track if e["name"] == "waiting"))


def test_under_the_nccl_plugin(path):
    collnet = [RANKS_BUILD / "tests" / "nccl-collnet", 11, path.parent, "sum=5", "drain"]
    succeed("run", "-n", 2, *collnet, NCCL_SOCKET_IFNAME="lo", NETFOLD_TRACE=path)
    check_whole(path, 2)


@pytest.mark.long
def test_under_mpi(openmpi, path):
    passed(openmpi.run(cases(openmpi, "collectives sum_on_a_copy"), NETFOLD_TRACE=path, **REQUIRE))
    check_whole(path, 3)


@pytest.mark.heavy
@pytest.mark.long
def test_under_pytorch_with_groups_and_a_forking_loader(path):
    command = [
        sys.executable,
        PROGRAMS / "torch_cases",
        "netfold",
        "groups.groups",
        "groups.loader",
    ]
    variables = {"PYTHONPATH": ROOT / "python", "LD_LIBRARY_PATH": BUILD / "lib"}
    variables |= {"NETFOLD_IFACE": "lo", "GLOO_SOCKET_IFNAME": "lo", "NETFOLD_TRACE": path}
    succeed("run", "-n", 2, *command, **variables)
    check_whole(path, 2)


def test_calls_that_come_too_quickly_are_counted(path):
    bench = [NETFOLD, "bench", "allreduce", "-b", 16, "-e", 16, "-m", 5000]
    succeed("run", "-n", 1, "--aggs", 0, *bench, NETFOLD_TRACE=path, NETFOLD_SHM="on")
    (track,) = tracks(path)
    left_out = arguments(track, "calls", "left out")[-1]
    assert left_out > 0 and phases(track)["b"] == phases(track)["e"]
    assert left_out + phases(track)["b"] >= 5000


def test_a_killed_job_shows_the_call_that_hung(cluster, path):
    """The quick calls before it leave no room, so it is shown only for being long."""
    script = "sum=10 " * 400 + "1:pause sum=20"
    job = cluster.job(2, script, [cluster.aggregator()], NETFOLD_TRACE=path)
    job.await_pause(job.ranks[1:])
    eventually(lambda: '"call":401' in path.read_text())
    with path.open("r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX, 1)  # so that neither dies in the middle of a write
        for rank in job.ranks:
            rank.kill()
            rank.wait()
    assert phases(tracks(path)[0])["b"] == phases(tracks(path)[0])["e"] + 1


def test_a_survivor_mends_a_line_that_was_cut_short(cluster, path):
    job = cluster.job(2, "sum=10 pause sum=20", [cluster.aggregator()], NETFOLD_TRACE=path)
    job.await_pause()
    with path.open("r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX, 1)
        job.ranks[1].kill()
        job.ranks[1].wait()
        file.seek(-2, os.SEEK_END)
        file.write(b',{"ph":"i","name":"' + b"x" * 3000)
        file.flush()
    job.resume(job.ranks[:1])
    job.expect(PEER, indices=[0])
    assert "rank 1" in arguments(tracks(path)[0], "end", "reason")[0]


def test_a_failover_and_the_plan_after_it(cluster, path):
    aggregator = cluster.aggregator()
    job = cluster.busy(2, [aggregator], NETFOLD_TRACE=path)
    aggregator.await_folding()
    aggregator.kill()
    eventually(lambda: path.read_text().count('"offloaded lanes":0') >= 2)
    failovers = job.finish()["failovers"]
    for track in tracks(path):
        assert sum(event["name"] == "failover" for event in track) == failovers
        assert arguments(track, "plan", "offloaded lanes")[0] > 0
        assert arguments(track, "plan", "offloaded lanes")[-1] == 0


@pytest.mark.usefixtures("lab")
def test_retransmissions_add_up_to_the_counter(path):
    lossy = firewall("meta l4proto udp numgen inc mod 10 == 9 drop", "output")
    script = f'[ $NETFOLD_RANK = 0 ] || {lossy}; exec "$0" sum=300000 1:counter=resent_bytes'
    variables = {"NETFOLD_TRACE": path, "NETFOLD_GSO": "off", "NETFOLD_TRANSPORT": "udp"}
    output = succeed("lab", "star:hosts=2", "--", "sh", "-c", script, ACTOR, **variables)
    traced = sum(arguments(tracks(path)[1], "retransmission", "bytes"))
    (counted,) = values("resent_bytes", output)
    assert 0 < counted <= traced < 2 * counted  # it may still repair for rank 0 after counting


def test_names_stay_text(cluster, path):
    cluster.job(1, "sum=1", [], NETFOLD_TRACE=path, NETFOLD_JOB='学習 "a\\b"}\n\x1b[1m').succeed()
    title = arguments(tracks(path)[0], "process_name", "name")[0]
    assert '学習 "a\\b"}' in title and title.isprintable()


def test_the_trace_stops_at_its_limit(path):
    assert "NETFOLD_TRACE_LIMIT" in run(path, "burst=30", NETFOLD_TRACE_LIMIT="4K").stderr
    assert tracks(path) and 3500 < path.stat().st_size <= 4096


def test_a_limit_that_is_no_size(cluster):
    cluster.job(1, "sum=1", [], NETFOLD_TRACE_LIMIT="big").expect(INVALID, "NETFOLD_TRACE_LIMIT")


def test_a_write_that_fails_midway_leaves_whole_events(path):
    """A limit on the size of files cuts a write short, as a full disk does."""
    command = ["prlimit", "--fsize=2000", ACTOR, "burst=30"]
    done = netfold("run", "-n", 2, "--aggs", 0, *command, NETFOLD_TRACE=path)
    assert done.returncode == 0 and "cannot write it" in done.stderr, done.stderr
    assert tracks(path)


def test_other_files_are_left_alone(path):
    path.write_text("my results")
    assert "something other than a trace" in run(path, "sum=1").stderr
    assert path.read_text() == "my results"
    os.mkfifo(path.with_name("pipe"))
    assert "not a regular file" in run(path.with_name("pipe"), "sum=1").stderr
    assert "cannot open it" in run(path / "below", "sum=1").stderr


@pytest.mark.long
def test_a_file_that_does_not_answer_stalls_no_job(path):
    with path.open("w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert "has not been writable" in run(path, "churn=3").stderr
