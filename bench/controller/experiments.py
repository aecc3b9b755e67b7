"""Experiments on failures, sharing, scale and circuits, which run inside the lab.

Usage: experiments.py EXPERIMENT [NUMBER...]. Each prints its result as JSON.
"""

import itertools
import json
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.cluster import (
    FIRST_HOST,
    SWITCH,
    Job,
    await_folding,
    await_true,
    controller_state,
    footprint,
    metric,
    on,
    start_aggregator,
)

FOUR = ["h1", "h2", "h3", "h4"]
ELEMENTS = 2 << 20
BITS = 32 * ELEMENTS
BUSY = f"trace busy={ELEMENTS} counter=failovers counter=replans"
SETTLING = 4  # seconds before a rate is taken
WATCHING = 12
PROBATION = 16  # seconds after which a silent aggregator counts as mended
PORT = 5001
UDP_SEGMENT = 103
CUT = "add table inet cut; " + "; ".join(
    f"add chain inet cut {hook} {{ type filter hook {hook} priority 0; policy drop; }}"
    for hook in ("input", "output")
)

# ---- Failures


def fail_aggregator(how: int, times: int) -> dict[str, Any]:
    """Kills the aggregator (0), freezes it (1) or cuts it off (2), and restores it each time."""
    draw = random.Random(1)
    aggregator = start_aggregator()
    job = Job(FOUR, BUSY, NETFOLD_AGG=SWITCH, NETFOLD_SPLIT="equal")
    spans = []
    returns = []
    await_folding()
    job.await_operations(10)
    usual = 1 / job.operations_a_second(0, time.monotonic())
    for _ in range(times):
        time.sleep(draw.uniform(0, 3 * usual))
        start = time.monotonic()
        if how == 2:
            subprocess.run(on("switch", "nft", CUT), check=True)
        else:
            aggregator.send_signal((signal.SIGKILL, signal.SIGSTOP)[how])
        job.await_operations(3)
        spans.append((start, time.monotonic()))
        if how == 0:
            aggregator.wait()
            aggregator = start_aggregator()
        elif how == 1:
            aggregator.send_signal(signal.SIGCONT)
        else:
            subprocess.run(on("switch", "nft", "delete table inet cut"), check=True)
        await_folding()
        returns.append(time.monotonic() - spans[-1][1])
        time.sleep(PROBATION if how else 0)
    job.stop()
    aggregator.terminate()
    return {
        "gaps": job.longest_gaps(spans),
        "usual": usual,
        "returns": returns,
        "failovers": job.values("failovers")[0],
    }


def same_bits(count: int, sums: int, kills: int) -> dict[str, Any]:
    """Repeats a sum that rounds, with `count` aggregators. The first is killed and restarted."""
    addresses = [SWITCH, f"{SWITCH}:{PORT}"][:count]
    aggregators = [start_aggregator(address) for address in addresses]
    await_true(lambda: count == 0 or metric(SWITCH, 9411, "process_resident_memory_bytes"))
    script = f"inexact={ELEMENTS // 8} " * sums + "counter=failovers"
    job = Job([f"h{number + 1}" for number in range(8)], script, NETFOLD_AGG=",".join(addresses))
    for kill in range(1, kills + 1):
        due = sums * kill // (kills + 1)
        await_true(lambda due=due: job.check() and len(job.values("hash")) >= due)  # type: ignore[misc]
        aggregators[0].kill()
        aggregators[0].wait()
        aggregators[0] = start_aggregator()
    job.finish()
    for aggregator in aggregators:
        aggregator.terminate()
    hashes = {value for rank in range(len(job.ranks)) for value in job.values("hash", rank)}
    return {"hashes": sorted(hashes), "failovers": job.values("failovers")[0]}


def death(timeout: int, times: int) -> list[float]:
    """Kills a rank, or with a timeout freezes it, and times until the last rank knows."""
    hosts = [f"h{number + 1}" for number in range(20)]
    delays = []
    for victim in random.Random(1).sample(range(2, len(hosts)), times - 2) + [0, 1]:
        job = Job(hosts, "sum=10 pause survive sum=1000", NETFOLD_TIMEOUT=timeout or 30)
        others = [rank for rank in range(len(hosts)) if rank != victim]
        job.await_pause()
        job.resume()
        time.sleep(0.3)
        start = time.monotonic()
        job.ranks[victim].send_signal(signal.SIGSTOP if timeout else signal.SIGKILL)
        job.finish(others)
        job.ranks[victim].kill()
        assert all(f"rank {victim} is dead" in job.output(rank) for rank in others)
        delays.append(max(job.times(rank)[0] for rank in others) - start)
    return delays


# ---- Sharing


def share(*weights: int) -> list[float]:
    jobs = [Job(FOUR, BUSY, NETFOLD_WEIGHT=weight) for weight in weights]
    for job in jobs:
        job.await_pause()
    start = time.monotonic() + SETTLING
    time.sleep(SETTLING + WATCHING)
    for job in jobs:
        job.resume(1)
    for job in jobs:
        job.finish()
    return [BITS * job.operations_a_second(start, start + WATCHING) for job in jobs]


def send_stream() -> None:
    with socket.socket() as stream:
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"cubic")
        stream.connect((FIRST_HOST, PORT))
        while True:
            stream.sendall(bytes(1 << 20))


def beside_tcp() -> dict[str, float]:
    """The stream goes from h2 to h1, so it shares two of the job's links."""
    job = Job(FOUR, BUSY)
    job.await_pause()
    with socket.create_server((FIRST_HOST, PORT)) as server:
        sender = subprocess.Popen(on("h2", sys.executable, __file__, "send_stream"))
        stream = server.accept()[0]
        start = time.monotonic() + SETTLING
        received = 0
        while (now := time.monotonic()) < start + WATCHING:
            received += len(stream.recv(1 << 20)) * (now >= start)
        sender.kill()
    job.stop()
    return {"tcp": 8 * received / WATCHING, "job": BITS * job.operations_a_second(start, now)}


def flood(mbits: int, last_byte: int) -> None:
    """Sends datagrams at a steady rate, whether or not they arrive."""
    size, batch = 1472, 8
    interval = 8 * (size + 42) * batch / (mbits * 1e6)
    # One socket would wait for its packets in the queue, and so give way to the job.
    senders = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(64)]
    due = time.monotonic()
    for sender in itertools.cycle(senders):
        sender.setsockopt(socket.SOL_UDP, UDP_SEGMENT, size)
        sender.sendto(bytes(size * batch), (f"198.18.255.{last_byte}", 9))
        due += interval
        time.sleep(max(due - time.monotonic(), 0))


def loaded_spine(mbits: int) -> dict[str, Any]:
    """Other traffic comes on the link from leaf1 to spine1, and goes again."""
    job = Job(FOUR, BUSY)
    job.await_pause()
    time.sleep(SETTLING)
    spine = next(each for each in controller_state()["aggregators"] if each["node"] == "spine1")
    last_byte = spine["address"].split(":")[0].split(".")[3]
    sender = subprocess.Popen(on("leaf1", sys.executable, __file__, "flood", mbits, last_byte))
    start = time.monotonic()
    time.sleep(2 * WATCHING)
    sender.kill()
    end = time.monotonic()
    time.sleep(WATCHING)
    job.stop()
    return {"start": start, "end": end, "times": job.times(), "replans": job.values("replans")[0]}


# ---- Scale


def daemons() -> dict[str, list[int]]:
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        name = (process / "comm").read_text().strip()
        if name in ("netfold-agg", "netfold-control"):
            found[name] = footprint(int(process.name))
    return found


def await_idle() -> None:
    await_true(lambda: not controller_state()["jobs"] and not metric(SWITCH, 9411, "netfold_jobs"))
    time.sleep(1)


def many(count: int) -> dict[str, Any]:
    script = "join pause repeat=20 counter=offloaded_bytes counter=contributed_bytes"
    jobs = [Job(FOUR, script) for _ in range(count)]
    for job in jobs:
        job.await_pause()
    await_true(lambda: metric(SWITCH, 9411, "netfold_jobs") == count)
    for job in jobs:
        job.resume()
    for job in jobs:
        job.finish()
    return {
        name: sum(job.values(f"{name}_bytes")[0] for job in jobs)
        for name in ("offloaded", "contributed")
    }


def communicators(count: int) -> dict[str, float]:
    """Times making and freeing one, and then counts rank 0's resources while it holds so many."""
    job = Job(FOUR, f"cycle=1000 hold={count} pause")
    job.await_pause()
    memory, descriptors = footprint(job.ranks[0].pid)
    threads = len(list(Path("/proc", str(job.ranks[0].pid), "task").iterdir()))
    job.resume()
    job.finish()
    cycle = max(job.values("cycle_ns", rank)[0] for rank in range(len(FOUR))) / 1e6
    return {"cycle": cycle, "descriptors": descriptors, "threads": threads, "memory": memory}


def churn(count: int) -> dict[str, Any]:
    """The first tenth warms the daemons up."""
    readings = []
    for part in (count // 10, count - count // 10):
        jobs = [
            Job(FOUR[2 * (i % 2) :][:2], f"churn={part // 4}", NETFOLD_REQUIRE=1) for i in range(4)
        ]
        for job in jobs:
            job.finish(timeout=part)
        await_idle()
        readings.append(daemons())
    return {
        "readings": readings,
        "admitted": metric(FIRST_HOST, 9410, "netfold_controller_jobs_admitted_total"),
    }


def large(ranks: int) -> dict[str, float]:
    """Times a large job's start, from when its running ranks are told to join."""
    hosts = [f"h{1 + 20 * rank // ranks}" for rank in range(ranks)]
    job = Job(hosts, "pause sum=1000 pause", NETFOLD_TIMEOUT=120, NETFOLD_REQUIRE=1)
    job.await_pause()
    cpu = metric(FIRST_HOST, 9410, "process_cpu_seconds_total")
    start = time.monotonic()
    job.resume()
    await_true(lambda: job.check() and metric(SWITCH, 9411, "netfold_jobs"), interval=0.1)
    admitted = time.monotonic()
    cpu = metric(FIRST_HOST, 9410, "process_cpu_seconds_total") - cpu
    await_true(lambda: job.check() and job.output().count("paused") == 2)
    summed = time.monotonic()
    job.resume()
    job.finish()
    return {"admitted": admitted - start, "cpu": cpu, "summed": summed - start}


# ---- Circuits

TRAININGS = {  # the second of the arrival, hosts, iterations
    "ring": (0, range(1, 9), 24),
    "long": (21, range(1, 5), 44),
    "late": (25, range(5, 9), 32),
    "odd": (48, [1, 2, 5, 6], 32),
    "even": (51, [3, 4, 7, 8], 32),
}
COMPUTE = 0.2


def trainings() -> dict[str, Any]:
    """For each job, when its iterations ended; and when the circuits were changed."""
    start, changes = time.monotonic(), list[float]()

    def watch(until: Callable[[], bool]) -> None:
        while not until():
            if metric(FIRST_HOST, 9410, "netfold_controller_reconfigurations_total") > len(changes):
                changes.append(time.monotonic() - start)
            time.sleep(0.05)

    jobs = {}
    for name, (arrival, hosts, iterations) in TRAININGS.items():
        watch(lambda arrival=arrival: time.monotonic() >= start + arrival)  # type: ignore[misc]
        script = f"trace join {f'sleep={COMPUTE} sum={ELEMENTS} ' * iterations}"
        jobs[name] = Job([f"h{host}" for host in hosts], script + "counter=offloaded_bytes")
    watch(lambda: all(job.ranks[0].poll() is not None for job in jobs.values()))
    for job in jobs.values():
        job.finish()
    return {
        "changes": changes,
        "ends": {name: [at - start for at in job.times()] for name, job in jobs.items()},
        "offloaded": {name: job.values("offloaded_bytes")[0] for name, job in jobs.items()},
    }


EXPERIMENTS: list[Callable[..., Any]] = [
    fail_aggregator,
    same_bits,
    death,
    share,
    send_stream,
    beside_tcp,
    flood,
]
EXPERIMENTS += [loaded_spine, many, communicators, churn, large, trainings]

if __name__ == "__main__":
    experiment = next(each for each in EXPERIMENTS if each.__name__ == sys.argv[1])
    print(json.dumps({"result": experiment(*map(int, sys.argv[2:]))}))
