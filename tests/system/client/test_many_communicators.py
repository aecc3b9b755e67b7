"""The communicators of a process share its sockets, connections and threads."""

import signal
from pathlib import Path

import pytest

from harness import ACTOR, PEER, Job, netfold, succeed


def ranks_under_a_limit(cluster, script, aggregator, descriptors):
    shared = {"NETFOLD_SIZE": 2, "NETFOLD_JOB": "limited", "NETFOLD_AGG": aggregator.address}
    shared |= {"NETFOLD_TIMEOUT": 1000, "NETFOLD_SHM": "on"}
    command = ["prlimit", f"--nofile={descriptors}", ACTOR, *script.split()]
    return Job([cluster.spawn(command, NETFOLD_RANK=rank, **shared) for rank in range(2)])


@pytest.mark.heavy
@pytest.mark.parametrize("shared_memory", ["on", "off"])
def test_500_communicators_fit_in_1024_descriptors(shared_memory):
    limited = ["prlimit", "--nofile=1024", ACTOR, "hold=500"]
    assert succeed("run", "-n", 4, *limited, NETFOLD_SHM=shared_memory) == "ok\n" * 4


def test_further_communicators_take_no_descriptor_thread_or_connection(cluster):
    def count(job):
        job.await_pause()
        folders = [
            Path(f"/proc/{rank.pid}/{each}") for rank in job.ranks for each in ("fd", "task")
        ]
        return [len(list(folder.iterdir())) for folder in folders]

    aggregator = cluster.aggregator()
    job = cluster.job(3, "hold=4 pause hold=20 pause", [aggregator])
    few = count(job)
    job.resume()
    assert all(later <= earlier for later, earlier in zip(count(job), few, strict=True))
    assert aggregator.connections() == 1 and aggregator.metrics()["netfold_jobs"] == 25
    assert aggregator.folded() >= 24 * 3 * 8
    job.resume()
    job.succeed()


def test_a_death_fails_every_communicator():
    script = ["hold=6", f"1:raise={signal.SIGKILL:d}", "hold=1"]
    lines = netfold("run", "-n", 3, ACTOR, *script).stdout.splitlines()
    assert len(lines) == 2
    assert all(line.startswith(f"error {PEER}: rank 1 is dead") for line in lines)


@pytest.mark.heavy
@pytest.mark.parametrize("rank", [0, 1])
def test_a_want_of_descriptors_is_named_wherever_it_strikes(cluster, rank):
    """The timeout is far longer than the test may take, so no error comes from one."""
    aggregator = cluster.aggregator()
    for spare in range(30):
        script = f"{rank}:descriptors={spare} sum=1"
        job = ranks_under_a_limit(cluster, script, aggregator, 256)
        outcome = job.outcome(rank)
        if outcome.status == 0:
            assert spare > 5 and job.outcome(1 - rank).status == 0
            return
        assert "run out of file descriptors" in outcome.output, outcome
        job.ranks[1 - rank].kill()
        aggregator.kill()
        aggregator = cluster.aggregator()
    pytest.fail("a rank needs too many descriptors")
