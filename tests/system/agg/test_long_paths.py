"""A job on a long path borrows an aggregator's unused memory. No test has a limit on a time."""

import re

import pytest

from harness import ACTOR, NETFOLD, eventually, netfold, succeed, values

MIB = 2**20


def lease(peer, channel):
    peer.send({"type": "open", "token": f"{channel:016}", "job": f"{channel:016}"}, channel=channel)
    return peer.receive(channel)


def install(peer, window):
    """A node takes about 5.7 KB for each block of its window."""
    node = {"children": 2, "window": window, "root": True}
    peer.send({"type": "install", "epoch": 1, "block": 1408, "nodes": [node]})
    return peer.receive()["type"]


def reserved(aggregator):
    return aggregator.metrics()["netfold_memory_bytes"]


def test_a_loan_is_reserved_until_the_job_gives_it_back(cluster):
    aggregator = cluster.aggregator("--memory", "36MiB")
    peer = cluster.speak(aggregator)
    assert lease(peer, 1)["loan"] == (36 - 8) * MIB // 8
    assert install(peer, 4096) == "grant" and 22 * MIB < reserved(aggregator) < 24 * MIB
    assert lease(peer, 2)["type"] == "opened" and lease(peer, 3)["type"] == "refusal"
    assert install(peer, 1024) == "grant" and reserved(aggregator) == 16 * MIB
    assert install(peer, 4096) == "grant" and install(peer, 8192) == "refusal"
    eventually(lambda: reserved(aggregator) == 8 * MIB)


def test_an_explicit_job_memory_is_a_limit(cluster):
    peer = cluster.speak(cluster.aggregator("--job-memory", "8MiB"))
    assert "loan" not in lease(peer, 1) and install(peer, 2048) == "refusal"


@pytest.mark.forks
@pytest.mark.usefixtures("lab")
def test_a_job_sums_over_a_long_path_with_loss():
    lab = ["lab", "star:hosts=3,delay=10ms,loss=1%,gso=off", ACTOR, "sum=500000"]
    output = succeed(*lab, "counter=resent_bytes", "counter=offloaded_bytes")
    assert sum(values("resent_bytes", output)) > 0 and min(values("offloaded_bytes", output)) > 0


@pytest.mark.forks
@pytest.mark.usefixtures("lab")
def test_the_doctor_gives_the_rate_on_a_long_path():
    output = netfold("lab", "star:hosts=1,delay=30ms", NETFOLD, "doctor").stdout
    assert re.search(r"round trip to .* takes .* allows a job [\d.]+ Mbit/s", output), output
