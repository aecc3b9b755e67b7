"""How a rank's rate grows with its data threads. By itself: python -m fast.threads

It runs as many threads as the machine has cores for.
"""

import os
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import NamedTuple

from harness.paths import BUILD
from harness.runners import run_lab
from harness.steal_time import undisturbed

ROUNDS = 9
CORES = sorted(os.sched_getaffinity(0))
COUNTS = [count for count in (1, 2, 4, 8) if count <= len(CORES)]


class Setup(NamedTuple):
    title: str
    encrypt: str
    figure: str = "clock"
    mirror: bool = False  # See thread_rates.c.

    def has_cores(self, threads: int) -> bool:
        """The clock counts only if the other end takes none of the rank's cores."""
        return self.mirror or self.figure != "clock" or 2 * threads <= len(CORES)


SETUPS = [
    Setup("Clear, against a stand-in that costs almost nothing", "off", mirror=True),
    Setup(
        "For comparison: as many separate ranks, at the slowest one's rate", "off", "apart", True
    ),
    Setup("Clear, against an aggregator on cores of its own", "off"),
    Setup("Encrypted, likewise", "on"),
    Setup("*Projected* from the busiest thread's CPU time: clear", "off", "busiest_thread"),
    Setup("*Projected* likewise: encrypted", "on", "busiest_thread"),
]


def pinned(cores: list[int]) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, cores))]


def run(encrypt: str, mirror: bool, cores: list[int]) -> dict[str, float]:
    """The aggregator gets as many threads, and the last cores if the rank leaves it enough."""
    threads = len(cores)
    command = [str(BUILD / "bin" / "thread_rates"), *(["mirror"] if mirror else [])]
    variables = {
        "NETFOLD_THREADS": str(threads),
        "NETFOLD_ENCRYPT": encrypt,
        "NETFOLD_REQUIRE": "1",
    }
    flags = ["--aggs", "1", "--threads", str(threads)]
    os.sched_setaffinity(0, CORES[-threads:])
    try:
        return run_lab("star:hosts=1", [*flags, *pinned(cores), *command], variables)
    finally:
        os.sched_setaffinity(0, CORES)


def run_apart(count: int) -> float:
    """Threads get equal parts, so where cores differ in speed, they can do no better than this."""
    with ThreadPoolExecutor(count) as pool:
        reports = pool.map(partial(run, "off", True), [[core] for core in CORES[:count]])
        return count * min(report["clock"] for report in reports)


def measure(encrypt: str, mirror: bool, count: int) -> dict[str, float]:
    report = undisturbed(partial(run, encrypt, mirror, CORES[:count]))
    if mirror:
        report["apart"] = undisturbed(partial(run_apart, count)) if count > 1 else report["clock"]
    return report


@cache
def round_of(encrypt: str, mirror: bool, _number: int) -> dict[int, dict[str, float]]:
    """Runs each count once, so that a slow spell of the machine hits them all."""
    return {count: measure(encrypt, mirror, count) for count in COUNTS}


def cells(setup: Setup) -> list[str]:
    counts = [count for count in COUNTS if setup.has_cores(count)]
    rounds = [round_of(setup.encrypt, setup.mirror, number) for number in range(ROUNDS)]
    medians = [statistics.median(each[count][setup.figure] for each in rounds) for count in counts]
    texts = [f"{each:.1f} ({each / medians[0]:.2f}×)" for each in medians]
    return [setup.title, *texts, *["too few cores"] * (len(COUNTS) - len(counts))]


def threads() -> str:
    """It makes its own table, since a borrowed machine may lack what harness.report imports."""
    headings = [
        "One rank's Gbit/s, each way",
        *(f"{count} thread{'s' * (count > 1)}" for count in COUNTS),
    ]
    rows = [headings, ["---", *["--:"] * len(COUNTS)], *map(cells, SETUPS)]
    lines = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"**A rank's threads**, for 32 MiB at MTU 1500, on {len(CORES)} cores:\n\n{lines}"


STUDIES: dict[str, Callable[[], str]] = {"rank-threads": threads}

if __name__ == "__main__":
    print(threads())
