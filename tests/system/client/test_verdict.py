"""The verdict on real jobs. tests/unit/session/test_verdict.c has its rules."""

import re
import select
import signal
import sys
import time

import pytest

from harness import ACTOR, BUILD, HANG_TIMEOUT, ROOT, firewall, freeze, netfold, values
from mpi_harness import REQUIRE, preload


def await_line(stream, pattern):
    deadline = time.monotonic() + HANG_TIMEOUT / 3
    while select.select([stream], [], [], max(deadline - time.monotonic(), 0))[0]:
        line = stream.readline().decode()
        assert line, f"no line has {pattern}"
        if re.search(pattern, line):
            return line
    raise TimeoutError(pattern)


@pytest.mark.parametrize("shm", ["off", "on"])
def test_every_rank_learns_who_is_late_without_a_daemon(cluster, master, shm):
    script = "judge 2:late=0.1 busy=1000"
    nodes = [{"NETFOLD_NODE": f"node{rank}"} for rank in range(3)]
    job = cluster.job(3, script, [], each=nodes, NETFOLD_SHM=shm, **master)
    for rank in job.ranks:
        await_line(rank.stdout, r" late_rank 2 rank 2 \(node2\) arrives .* late in ")
    job.finish()


def test_readings_come_up_a_tree_of_two_levels(cluster):
    job = cluster.job(19, "0:judge 18:late=0.3 busy=10", [cluster.aggregator()])
    await_line(job.ranks[0].stdout, " late_rank 18 ")
    job.finish()


def test_the_totals_count_a_loss_that_only_rank_2_has(lab):
    lose = firewall("meta l4proto udp numgen inc mod 10 == 0 drop", "output")
    script = f"[ $NETFOLD_RANK != 2 ] || {lose}; exec {ACTOR} repeat=20 counter=resent_bytes"
    variables = {"NETFOLD_STATS": 1, "NETFOLD_COMPRESS": "off"}
    done = netfold("lab", "star:hosts=3,gso=off", "sh", "-c", script, **variables)
    assert done.returncode == 0, done.stderr
    resent = sum(values("resent_bytes", done.stdout))
    assert resent > 0 and f"{3 * 20 * 80000} bytes offloaded" in done.stderr
    assert f" {resent} sent again" in done.stderr and "netfold: verdict: " in done.stderr


def test_a_stall_names_the_call_and_the_ranks_that_hold_it_up(cluster):
    """The two jobs wait side by side. In the first, the leader has no reason to ask by itself."""
    aggregators = [cluster.aggregator()]
    absent = cluster.job(3, "join 0:pause 2:pause sum=16", aggregators)
    silent = cluster.job(3, "sum=1 1:pause sum=16", aggregators, NETFOLD_TIMEOUT=600)
    silent.await_pause(silent.ranks[1:2])
    freeze(silent.ranks[1])
    waited = r"allreduce of 64 bytes, has waited \d+ s for "
    line = await_line(absent.ranks[0].stderr, "has waited")
    assert re.search(rf"call 1, {waited}ranks 0 \(.*\) and 2 \(.*\), which have not made it", line)
    line = await_line(silent.ranks[0].stderr, "has waited")
    assert re.search(rf"call 2, {waited}rank 1\b.*, which does not answer", line)
    silent.ranks[1].send_signal(signal.SIGCONT)
    absent.resume(absent.ranks[::2])
    silent.resume(silent.ranks[1:2])
    for job in absent, silent:
        assert not any("has waited" in outcome.log for outcome in job.expect(0, "ok"))


@pytest.mark.heavy
@pytest.mark.parametrize("variables", [{}, REQUIRE], ids=["left to MPI", "offloaded"])
def test_a_wait_inside_mpi_counts(openmpi, variables):
    done = openmpi.run([*preload(), openmpi.build("mpi_late.c"), 12, 400], ranks=2, **variables)
    assert done.returncode == 0, done.stderr
    assert re.search(r"verdict: rank 1 \(.*\) arrives .* late", done.stderr), done.stderr


PYTHON = """
import time, numpy, netfold
with netfold.Communicator() as comm:
    assert comm.verdict() == ("idle", None, str(comm.verdict()))
    found = numpy.zeros(1, numpy.int32)
    while found[0] < comm.size:
        time.sleep(0.1 * comm.rank)
        found[0] = comm.verdict()[:2] == ("late_rank", 1)
        found = comm.allreduce(found)
"""


@pytest.mark.heavy
def test_python_reads_it():
    variables = {"PYTHONPATH": ROOT / "python", "LD_LIBRARY_PATH": BUILD / "lib"}
    done = netfold("run", "-n", 2, sys.executable, "-c", PYTHON, **variables)
    assert done.returncode == 0, done.stderr
