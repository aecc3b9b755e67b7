"""The daemon, with many jobs and with garbage."""

import random
import socket
import time
from pathlib import Path

from harness import SYSTEM, eventually, netfold, values


def dropped(metrics, reason):
    return metrics[f'netfold_packets_dropped_total{{reason="{reason}"}}']


def test_many_jobs_at_once_and_nothing_left_after(cluster):
    aggregator = cluster.aggregator()
    jobs = [cluster.job(2, "join pause repeat=20", [aggregator]) for _ in range(10)]
    for job in jobs:
        job.await_pause()
    metrics = aggregator.metrics()
    assert metrics["netfold_jobs"] == 10
    assert 0 < metrics["netfold_memory_bytes"] <= 10 * 8 * 2**20
    for job in jobs:
        job.resume()
    for job in jobs:
        job.succeed()
    assert aggregator.folded() == 10 * 2 * 20 * 80_000
    eventually(lambda: aggregator.metrics()["netfold_memory_bytes"] == 0)


def test_garbage_is_counted_and_disturbs_no_job(cluster):
    aggregator = cluster.aggregator()
    job = cluster.job(3, "join pause repeat=200", [aggregator])
    job.await_pause()
    job.resume()
    draw = random.Random(1)

    def header(version):
        return draw.randbytes(28) + bytes([version, 1, 0, 10])

    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for sent in range(1, 101):
            for datagram in (
                draw.randbytes(sent % 32),
                header(1) + draw.randbytes(sent),
                header(2) + draw.randbytes(sent),
                header(2) + bytes(9000),
            ):
                sender.sendto(datagram, ("127.0.0.1", aggregator.port))
            eventually(lambda sent=sent: dropped(aggregator.metrics(), "malformed") >= sent)
    with socket.create_connection(("127.0.0.1", aggregator.port)) as stranger:
        stranger.sendall(b"GET / HTTP/1.0\r\n\r\n")
        job.succeed()
    metrics = aggregator.metrics()
    for reason in ("short", "other_version", "unknown_job", "malformed"):
        assert dropped(metrics, reason) == 100
    assert aggregator.folded() == 3 * 200 * 80_000


def test_a_full_aggregator_leaves_the_folding_to_the_ranks(cluster):
    aggregator = cluster.aggregator("--memory", "8MiB")
    first = cluster.job(2, "sum=10 pause", [aggregator])
    first.await_pause()
    outcomes = cluster.job(2, "sum=10 counter=offloaded_bytes", [aggregator]).expect(0)
    assert "its memory is taken by other jobs" in outcomes[0].log
    assert values("offloaded_bytes", outcomes[0].output) == [0]
    cluster.job(2, "sum=10", [aggregator], NETFOLD_REQUIRE=1).expect(SYSTEM, "memory is taken")


def test_a_killed_jobs_memory_comes_back(cluster):
    aggregator = cluster.aggregator()
    job = cluster.job(2, "sum=10 pause", [aggregator])
    job.await_pause()
    for rank in job.ranks:
        rank.kill()
    eventually(lambda: aggregator.metrics()["netfold_memory_bytes"] == 0)


def test_an_idle_aggregator_never_wakes(cluster):
    aggregator = cluster.aggregator()
    cluster.job(2, "sum=1000", [aggregator]).succeed()
    tasks = Path(f"/proc/{aggregator.process.pid}/task").iterdir()
    ours = [task for task in tasks if "netfold-fold" in (task / "comm").read_text()]
    ours.append(Path(f"/proc/{aggregator.process.pid}"))

    def switches():
        lines = (line for task in ours for line in (task / "status").read_text().splitlines())
        return [line for line in lines if "ctxt_switches" in line]

    def sleeps_for_a_second():
        before = switches()
        time.sleep(1)
        return switches() == before

    assert len(ours) == 2
    eventually(sleeps_for_a_second)


def test_without_a_key_it_stays_on_loopback():
    done = netfold("agg", "--listen", "0.0.0.0:0")
    assert done.returncode == 2 and "loopback only" in done.stderr


def test_a_taken_port_is_named(cluster):
    address = cluster.aggregator().address
    done = netfold("agg", "--listen", address)
    assert done.returncode == 1 and f"cannot listen on TCP {address}" in done.stderr
