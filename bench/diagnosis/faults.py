"""One run with one fault, inside a lab: faults.py RUN, where that is a Run as JSON."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

from harness.cluster import Job, on

HOSTS = 8
WATCHED = 10  # seconds after the fault has begun
HELD = 1.5  # for which a right verdict must stand, so that it has outlasted a survey
STARTING = 0.5
QUOTA, PERIOD = 0.001, 0.1  # of a throttled aggregator, in seconds


@dataclass(frozen=True)
class Run:
    fault: str  # a verdict's cause, or "none"
    rank: int  # the one to blame, or -1
    amount: float  # seconds of lateness, the slow link's Mbit/s, or the fraction that is lost
    direction: str  # "up", "down" or "both"
    begins: float  # seconds into the job
    mbits: int
    size: int
    compute: float  # seconds between two sums
    aggregators: int


def slow_link(run: Run, host: str) -> None:
    ends = {"up": [(host, "eth0")], "down": [("switch", host)]}
    for node, device in ends.get(run.direction, ends["up"] + ends["down"]):
        shaper = f"root handle 1: tbf rate {run.amount}Mbit burst 128kb limit 4mb"
        subprocess.run(on(node, *f"tc qdisc change dev {device} {shaper}".split()), check=True)


def lose(run: Run, host: str) -> None:
    ends = {"up": [("switch", host)], "down": [(host, "eth0")]}
    for node, device in ends.get(run.direction, ends["up"] + ends["down"]):
        rules = (
            "add table inet fault; add chain inet fault in"
            " { type filter hook prerouting priority 0; }; add rule inet fault in"
            f" iifname {device} numgen random mod 1000 < {round(1000 * run.amount)} drop"
        )
        subprocess.run(on(node, "nft", rules), check=True)


def throttle(done: threading.Event) -> None:
    """Stops and continues the lab's aggregator, as a cgroup's quota would."""
    pid = int(subprocess.check_output(["ip", "netns", "pids", "switch"]).split()[0])
    while not done.is_set():
        os.kill(pid, signal.SIGSTOP)
        time.sleep(PERIOD - QUOTA)
        os.kill(pid, signal.SIGCONT)
        time.sleep(QUOTA)


def verdicts(job: Job) -> list[tuple[float, str, int, str]]:
    lines = [line for line in job.output().split("\n")[:-1] if line.startswith("verdict=")]
    fields = [line.removeprefix("verdict=").split(maxsplit=3) for line in lines]
    return [(int(at) / 1e9, cause, int(rank), text) for at, cause, rank, text in fields]


def right_since(run: Run, job: Job) -> float | None:
    since = None
    for at, cause, rank, _ in verdicts(job):
        since = (since or at) if (cause, rank) == (run.fault, run.rank) else None
    return since


def main() -> None:
    run = Run(**json.loads(sys.argv[1]))
    hosts = [f"h{number + 1}" for number in range(HOSTS)]
    begins = time.monotonic() + (STARTING + run.begins if run.begins else 0)
    late = f"{run.rank}:late={run.amount}" if run.fault == "late_rank" else ""
    script = f"0:judge compute={run.compute} {late} late-from={begins * 1e9:.0f}"
    job = Job(hosts, f"{script} busy={run.size // 4}")
    done = threading.Event()
    throttler = threading.Thread(target=throttle, args=[done])

    time.sleep(max(begins - time.monotonic(), 0))
    if run.fault == "slow_link":
        slow_link(run, hosts[run.rank])
    elif run.fault == "loss":
        lose(run, hosts[run.rank])
    elif run.fault == "aggregator":
        throttler.start()
    since = None
    while job.check() and time.monotonic() < (since + HELD if since else begins + WATCHED):
        time.sleep(0.1)
        since = right_since(run, job)
    seen = verdicts(job)
    done.set()
    for process in job.ranks:
        process.kill()
    result = {
        "after": since - begins if since else None,
        "blamed": sorted({rank for _, _, rank, _ in seen} - {-1}),
        "verdicts": [f"{at - begins:.1f} s: {text}" for at, _, _, text in seen],
    }
    print(json.dumps({"result": result}))


if __name__ == "__main__":
    main()
