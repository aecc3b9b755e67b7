"""Starts daemons and checked ranks on the nodes of a lab, from inside it."""

import json
import os
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count, pairwise
from pathlib import Path
from typing import Any

from harness.paths import BUILD
from harness.runners import NETFOLD

ACTOR = str(BUILD / "tests" / "actor")
FIRST_HOST = "198.18.0.1"
SWITCH = "198.18.255.254"
TIMEOUT = 120  # seconds

_job_numbers = count()


def on(node: str, *command: object) -> list[str]:
    return ["ip", "netns", "exec", node, *map(str, command)]


def await_true(condition: Callable[[], object], interval: float = 0.01) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(condition)
        time.sleep(interval)


@cache
def token() -> str:
    return subprocess.check_output([NETFOLD, "token"], text=True).strip()


def fetch(url: str) -> str:
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token()}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return str(response.read().decode())


def metric(host: str, port: int, name: str) -> float:
    """Returns a daemon's metric, or 0 while the daemon does not answer."""
    try:
        lines = fetch(f"http://{host}:{port}/metrics").splitlines()
    except OSError:
        return 0
    return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))


def controller_state() -> Any:
    return json.loads(fetch(f"http://{FIRST_HOST}:9410/state.json"))


def footprint(pid: int) -> list[int]:
    """A process's resident bytes and descriptors."""
    process = Path("/proc", str(pid))
    pages = int((process / "statm").read_text().split()[1])
    return [pages * os.sysconf("SC_PAGESIZE"), len(list((process / "fd").iterdir()))]


def start_aggregator(address: str = SWITCH) -> subprocess.Popen[bytes]:
    """Starts an aggregator on the switch. Only one at the default port serves metrics."""
    metrics = ["--http", SWITCH] if address == SWITCH else []
    command = on("switch", NETFOLD, "agg", "--listen", address, *metrics)
    return subprocess.Popen(command, stderr=subprocess.DEVNULL)


def await_folding() -> None:
    before = metric(SWITCH, 9411, "netfold_folded_bytes_total")
    await_true(lambda: metric(SWITCH, 9411, "netfold_folded_bytes_total") > before + 1e6)


class Job:
    """Ranks of tests/system/actor.c, which checks every result."""

    def __init__(self, hosts: Sequence[str], script: str, **variables: object) -> None:
        self.folder = tempfile.TemporaryDirectory(dir="/run")
        self.ranks = []
        shared = {
            "NETFOLD_SIZE": len(hosts),
            "NETFOLD_JOB": f"job-{next(_job_numbers)}",
        } | variables
        for rank, host in enumerate(hosts):
            own = {name: str(value) for name, value in (shared | {"NETFOLD_RANK": rank}).items()}
            with Path(self.folder.name, str(rank)).open("w") as log:
                process = subprocess.Popen(
                    on(host, ACTOR, *script.split()),
                    env=os.environ | own,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    bufsize=0,
                )
            self.ranks.append(process)

    def output(self, rank: int = 0) -> str:
        return Path(self.folder.name, str(rank)).read_text()

    def values(self, name: str, rank: int = 0) -> list[int]:
        lines = self.output(rank).split("\n")[:-1]
        return [int(line.split("=")[1]) for line in lines if line.startswith(f"{name}=")]

    def times(self, rank: int = 0) -> list[float]:
        """Returns when a rank's operations ended, on the clock of time.monotonic()."""
        return [at / 1e9 for at in self.values("at", rank)]

    def await_pause(self) -> None:
        for rank in range(len(self.ranks)):
            await_true(lambda rank=rank: "paused" in self.output(rank))  # type: ignore[misc]

    def check(self, rank: int = 0) -> bool:
        if self.ranks[rank].poll():
            raise RuntimeError(f"rank {rank}: {self.output(rank)[-500:]}")
        return True

    def await_operations(self, operations: int) -> None:
        goal = len(self.times()) + operations
        await_true(lambda: len(self.times()) >= goal)

    def resume(self, ranks: int | None = None) -> None:
        for process in self.ranks[:ranks]:
            assert process.stdin
            process.stdin.write(b"\n")

    def finish(self, ranks: Sequence[int] | None = None, timeout: float = TIMEOUT) -> None:
        for rank in ranks or range(len(self.ranks)):
            self.ranks[rank].communicate(timeout=timeout)
            self.check(rank)

    def stop(self) -> None:
        self.resume(1)
        self.finish()

    def longest_gaps(self, spans: Sequence[tuple[float, float]]) -> list[float]:
        """In each span, the longest time between the ends of two operations, on any rank."""
        pairs = [pair for rank in range(len(self.ranks)) for pair in pairwise(self.times(rank))]
        return [max(b - a for a, b in pairs if b > start and a < end) for start, end in spans]

    def operations_a_second(self, start: float, end: float) -> float:
        times = [at for at in self.times() if start <= at <= end]
        return (len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else 0
