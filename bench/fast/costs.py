"""The processor time that each byte costs an aggregator and a rank, as Markdown.

With 8 hosts and 32 MiB in clear, perf puts 53% of the time in the kernel, 10% in the checksum and
its copy, and 6% in folding. These were tried, and took this share of the time without them:
io_uring 0.96 (and no gain for an aggregator with its own core), huge pages 0.97, non-temporal
stores and link-time optimisation 0.99 to 1.00, and receiving straight into the caller's buffer
1.03. Reading 4 batches in a call, other windows and a polling aggregator took 1.1 to 1.25.
"""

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
