"""The processor time that each byte costs an aggregator and a rank, as Markdown."""

import statistics
from collections.abc import Callable
from typing import Any

from harness.cases import MIB, OFFLOAD_ALL, Case, Workload
from harness.report import table
from harness.runners import run_netfold

ROUNDS = 3
SIZE = 32 * MIB
MODES = [("off", 1500), ("off", 9000), ("on", 1500)]


def run(hosts: int, encrypt: str, mtu: int) -> dict[str, Any]:
    workload = Workload(hosts, SIZE, extra=f",mtu={mtu}", samples=24 // hosts)
    variables = {"NETFOLD_ENCRYPT": encrypt, "NETFOLD_REQUIRE": "1", "NETFOLD_THREADS": "1"}
    return run_netfold(Case("", "", workload, variables=OFFLOAD_ALL | variables))


def aggregator_gbits(encrypt: str, mtu: int) -> float:
    costs = run(8, encrypt, mtu)["aggregator"]
    return float(8e-9 * costs["folded_bytes"] / costs["cpu_seconds"])


def rank_gbits(encrypt: str, mtu: int) -> float:
    """One rank sums through an aggregator, so that each has a core."""
    return float(8e-9 * SIZE / run(1, encrypt, mtu)["seconds"])


def costs() -> str:
    figures = {
        "An aggregator with 8 children: Gbit folded in a CPU-second": aggregator_gbits,
        "A rank on one thread: Gbit/s, each way": rank_gbits,
    }
    rows = []
    for title, measure in figures.items():
        rounds = [[measure(*mode) for mode in MODES] for _ in range(ROUNDS)]
        medians = map(statistics.median, zip(*rounds, strict=True))
        rows.append([title, *(f"{gbits:.0f}" for gbits in medians)])
    headings = ["Unshaped, 32 MiB", "Clear", "Clear, MTU 9000", "Encrypted"]
    return f"**The cost of a byte:**\n\n{table(headings, rows)}"


STUDIES: dict[str, Callable[[], str]] = {"costs": costs}
