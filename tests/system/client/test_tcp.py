"""Data over TCP: by NETFOLD_TRANSPORT, and on the edges that UDP does not pass."""

import json
import re
import socket
import struct

import pytest

from harness import (
    ACTOR,
    HANG_TIMEOUT,
    INVALID,
    NETFOLD,
    NETWORK,
    UNCOMPRESSED,
    firewall,
    freeze,
    netfold,
    succeed,
    values,
)

TCP = {"NETFOLD_TRANSPORT": "tcp"}
NO_UDP = firewall("meta l4proto udp drop")
DATA = "meta l4proto tcp meta length gt 1400"  # no control message of a small job is so long
PREFACE = struct.Struct("<4sHBB8s")


def in_lab(test):
    return pytest.mark.forks(pytest.mark.usefixtures("lab")(test))


def run(*lab, **variables):
    """Returns the ranks' output, and rank 0's statistics."""
    done = netfold("lab", *lab, NETFOLD_STATS=1, **UNCOMPRESSED, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout, done.stderr


def tcp_edges(log):
    assert "operations: " in log
    found = re.search(r"; TCP on (\d+) edge", log)
    return int(found[1]) if found else 0


@pytest.mark.parametrize(("threads", "encrypt"), [(0, "on"), (0, "off"), (1, "off"), (2, "on")])
def test_by_the_variable(cluster, master, threads, encrypt):
    aggregators = [cluster.aggregator("--threads", threads)] if threads else []
    script = "sum=1000000 burst=8 sparse=3 counter=offloaded_bytes"
    settings = TCP | master | {"NETFOLD_ENCRYPT": encrypt, "NETFOLD_STATS": 1}
    leader = cluster.job(3, script, aggregators, **settings).expect(0, "ok")[0]
    assert tcp_edges(leader.log) == (3 * threads or 6) and "8928-byte blocks" in leader.log
    assert (values("offloaded_bytes", leader.output)[0] >= 4_000_000) == (threads > 0)


def test_ranks_need_not_agree(cluster):
    job = cluster.job(3, "sum=300000", [cluster.aggregator()], odd=TCP, NETFOLD_STATS=1)
    assert tcp_edges(job.expect(0, "ok")[0].log) == 1


def test_an_unknown_transport(cluster):
    job = cluster.job(1, "sum=1", [], NETFOLD_TRANSPORT="quic")
    job.expect(INVALID, "NETFOLD_TRANSPORT.*quic.*tcp")


def test_a_job_fails_over_and_returns(cluster):
    aggregator = cluster.aggregator()
    job = cluster.busy(4, [aggregator], **TCP)
    aggregator.await_folding()
    aggregator.kill()
    cluster.aggregator(listen=aggregator.address).await_folding()
    assert job.finish()["failovers"] == 1


def test_a_frozen_child_holds_up_no_other_job(cluster):
    aggregator = cluster.aggregator()
    stuck = cluster.busy(2, [aggregator], **TCP)
    aggregator.await_folding()
    freeze(stuck.ranks[1])
    script = "sum=1000000 counter=offloaded_bytes"
    output = cluster.job(2, script, [aggregator], **TCP).succeed()
    assert values("offloaded_bytes", output) == [4_000_000] * 2
    stuck.suspend(0)
    stuck.finish()


@pytest.mark.parametrize(
    ("magic", "token", "rest"),
    [
        (b"\x89nf\x02", b"no such!", b""),
        (b"\x89nf\x01", b"a token!", b""),
        (b"\x89nf\x02", b"a token!", bytes(100)),
        (b"\x89nf\x02", b"a token!", struct.pack("<Hh", 96, ~96) + b"a token!" + b"\x02" * 88),
    ],
    ids=["unknown job", "other version", "no frame", "no key"],
)
def test_a_stranger_gets_no_answer(cluster, magic, token, rest):
    aggregator = cluster.aggregator()
    leader = cluster.speak(aggregator, {"type": "probe", "token": b"a token!".hex()})
    assert leader.receive()["type"] == "opened"
    with socket.create_connection(("127.0.0.1", aggregator.port), HANG_TIMEOUT) as stranger:
        stranger.sendall(PREFACE.pack(magic, 0, 0, 0, token) + rest)
        assert stranger.recv(1) == b""
    assert aggregator.metrics()["netfold_packets_accepted_total"] == 0


@in_lab
@pytest.mark.parametrize(
    ("aggregators", "blocked", "edges", "block"),
    [(1, [], 0, 1408), (1, [2], 1, 1408), (0, [2], 4, 1408), (1, [0, 1, 2], 3, 8928)],
    ids=str,
)
def test_only_blocked_edges_take_tcp(aggregators, blocked, edges, block):
    script = [*(f"{rank}:system={NO_UDP}" for rank in blocked), "sum=300000"]
    output, log = run("star:hosts=3", "--aggs", aggregators, ACTOR, *script)
    assert output.count("ok\n") == 3 and f"{3_600_000 * aggregators} bytes offloaded" in log
    assert tcp_edges(log) == edges and f"{block}-byte blocks" in log


@in_lab
def test_between_aggregators(tmp_path):
    tree = {"share": 1, "parents": {"h1": "ps1", "h2": "ps2", "ps1": "ps2"}}
    path = tmp_path / "plan.json"
    path.write_text(json.dumps({"version": 1, "jobs": [{"name": "allreduce", "trees": [tree]}]}))
    block = f"0:system=ip netns exec ps2 {firewall('ip saddr ps1 meta l4proto udp drop')}"
    _, log = run("star:hosts=2,spares=2", "--plan", path, ACTOR, block, "sum=300000")
    assert tcp_edges(log) == 1 and "2400000 bytes offloaded" in log


@in_lab
def test_a_job_returns_over_tcp_to_an_aggregator_that_udp_stops_reaching():
    """Rank 1 has had no UDP from the start, so its edges in the stand-in must take TCP."""
    cut = firewall("udp dport 7411 drop", "output")
    script = [f"1:system={NO_UDP}", "sum=1", f"2:system={cut}", "sum=300000", "await-offload=2000"]
    output, log = run("star:hosts=4", ACTOR, *script, "counter=failovers", NETFOLD_TIMEOUT=3)
    assert values("failovers", output) == [1] * 4 and tcp_edges(log) == 2


@in_lab
@pytest.mark.parametrize(("aggregators", "encrypt"), [(0, "off"), (1, "on")])
def test_connections_that_are_reset_are_dialled_again(aggregators, encrypt):
    resets = firewall(f"{DATA} numgen inc mod 60 == 10 reject with tcp reset")
    script = ["sum=1", f"1:system={resets}", "sum=2000000"]
    script += ["counter=resent_bytes", "counter=failovers"]
    lab = ["star:hosts=3", "--aggs", aggregators, ACTOR, *script]
    output, log = run(*lab, NETFOLD_ENCRYPT=encrypt, **TCP)
    assert values("failovers", output) == [0] * 3 and tcp_edges(log) > 0
    assert sum(values("resent_bytes", output)) > 0


@in_lab
def test_a_firewall_that_passes_only_tls():
    rule = "meta l4proto tcp @th,256,32 0x896e6602 drop"  # the preface, after timestamps
    script = [f"1:system={NO_UDP}; {firewall(rule, 'output')}", "sum=1"]
    done = netfold("lab", "star:hosts=2", "--aggs", 0, ACTOR, *script, NETFOLD_TIMEOUT=1)
    assert done.stdout.count(f"error {NETWORK}: UDP and TCP are blocked between rank") == 2


@in_lab
@pytest.mark.parametrize(
    ("setup", "transport", "finding"),
    [
        (NO_UDP, "auto", "warning  reach .* jobs send their data over TCP, which works"),
        (NO_UDP, "tcp", "ok +reach .* and data over TCP"),
        (firewall(f"{DATA} drop"), "tcp", "problem  reach .* data does not reach .* by TCP"),
    ],
    ids=["auto", "tcp", "blocked"],
)
def test_the_doctor(setup, transport, finding):
    script = f"{setup}; {NETFOLD} doctor; true"
    output = succeed("lab", "star:hosts=1", "sh", "-c", script, NETFOLD_TRANSPORT=transport)
    assert re.search(finding, output), output
