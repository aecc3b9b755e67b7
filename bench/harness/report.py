"""Turns measurements into Markdown tables and a plot, and updates docs/performance.md.

"Of the link" is the vector's bits over the time, as a share of the link's rate. Headers and the
trailer leave at most 93.0%, and the lab's token bucket adds its burst. A rank's memory is the
benchmark's peak, less its two vectors. An aggregator's is the growth of its resident memory, of
what it reserved for the job.

In the lab, an aggregator's CPU time includes carrying each result through the switch and into the
rank's socket. It also depends on the size of the batches, which slow links, loss, short queues and
more lanes make smaller.
"""

import importlib.metadata
import math
import os
import platform
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harness.cases import MIB, Case
from harness.mpis import DEBIANS, Mpi
from harness.paths import ROOT

DOCS = ROOT / "docs"
END = "<!-- end -->"

Run = dict[str, Any]


class Best(NamedTuple):
    seconds: float
    algorithm: str

    def __str__(self) -> str:
        return milliseconds(self.seconds) + f" ({self.algorithm})" * math.isfinite(self.seconds)


@dataclass
class Row:
    case: Case
    runs: list[Run] = field(default_factory=list)
    mpis: dict[Mpi, Best] = field(default_factory=dict)
    gloo: float = 0

    def aggregator(self, name: str) -> float:
        return self.median(lambda run: run["aggregator"][name])

    def median(self, figure: Callable[[Run], float]) -> float:
        return statistics.median(map(figure, self.runs))

    @property
    def seconds(self) -> float:
        return self.median(lambda run: run["seconds"])

    @property
    def peer(self) -> Best:
        """Gloo stands only beside PyTorch, and MPI only beside programs in C."""
        if self.case.way_in == "torch":
            return Best(self.gloo, "Gloo")
        mpis = self.mpis if self.case.newer_peers else [DEBIANS]
        return min(
            Best(self.mpis[mpi].seconds, f"{mpi.name}, {self.mpis[mpi].algorithm}") for mpi in mpis
        )

    @property
    def gbits_per_cpu_second(self) -> float:
        return self.aggregator("folded_bytes") * 8e-9 / self.aggregator("cpu_seconds")


def milliseconds(seconds: float) -> str:
    if math.isinf(seconds):
        return "stalled"
    return f"{seconds * 1e3:,.0f}" if seconds > 0.01 else f"{seconds * 1e3:.3f}"


def time_cells(row: Row) -> list[str]:
    load = row.case.workload
    share = f"{load.size * 8 / row.seconds / (load.mbits * 1e6):.1%}" if load.mbits else ""
    cells = [row.case.title, milliseconds(row.seconds), share]
    if not row.case.peers:
        return [*cells, "", ""]
    gain = f"{row.peer.seconds / row.seconds:.2f}×" if math.isfinite(row.peer.seconds) else ""
    return [*cells, str(row.peer), gain]


def share_resent(run: Run) -> float:
    """Payload sent again, by ranks and aggregator, over all payload sent for the first time."""
    ranks, aggregator = run["counters"], run.get("aggregator", {})
    first = ranks["contributed_bytes"] + ranks["result_bytes"] + aggregator.get("result_bytes", 0)
    return float((ranks["resent_bytes"] + aggregator.get("resent_bytes", 0)) / first)


def cost_cells(row: Row) -> list[str]:
    cells = [
        row.case.title,
        f"{row.median(share_resent):.2%}",
        f"{row.median(lambda run: run['rank_memory_bytes']) / MIB:.1f}",
    ]
    if not row.case.aggregators:
        return [*cells, "", "", ""]
    resident, reserved = row.aggregator("resident_growth_bytes"), row.aggregator("reserved_bytes")
    return [
        *cells,
        f"{resident / MIB:.1f} of {reserved / MIB:.1f}",
        f"{row.gbits_per_cpu_second:.1f}" if row.case.workload.size >= MIB else "",
        f"{row.aggregator('idle_cpu_share'):.2%}",
    ]


def table(headings: list[str], rows: list[list[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(headings) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, rule, *rows])


def host() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"Linux {platform.release().split('-')[0]}"
    )


def machine() -> str:
    return (
        f"Measured on {host()}, with {DEBIANS.name} and "
        f"the Gloo of PyTorch {importlib.metadata.version('torch')}."
    )


def tables(rows: list[Row]) -> list[str]:
    times = ["Case", "netfold, ms", "Of the link", "The peer, ms", "Over the peer"]
    costs = [
        "Case",
        "Sent again",
        "Rank, MiB",
        "Aggregator, MiB",
        "Gbit per CPU-second",
        "CPU when idle",
    ]
    parts: list[tuple[Callable[[list[Row]], str], list[Row]]] = [
        (lambda rows: table(times, [*map(time_cells, rows)]), rows),
        (
            lambda rows: table(costs, [*map(cost_cells, rows)]),
            [row for row in rows if row.case.way_in == "library"],
        ),
    ]
    return [write(chosen) for write, chosen in parts if chosen]


def start_figure(height: float) -> tuple[Figure, Axes]:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "netfold", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, height), layout="constrained")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def save(figure: Figure, path: Path) -> None:
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def plot(rows: list[Row]) -> None:
    rows = [row for row in rows if row.case.peers and math.isfinite(row.peer.seconds)]
    figure, axes = start_figure(0.45 * len(rows) + 1)
    series = [
        ("netfold", "#0072b2", [row.seconds for row in rows]),
        (
            "MPI's best algorithm, or Gloo under PyTorch",
            "#999999",
            [row.peer.seconds for row in rows],
        ),
    ]
    for offset, (name, colour, times) in enumerate(series):
        speeds = [row.peer.seconds / time for row, time in zip(rows, times, strict=True)]
        places = [index + 0.4 * offset - 0.2 for index in range(len(rows))]
        bars = axes.barh(places, speeds, 0.4, color=colour, label=name)
        labels = [milliseconds(time) + " ms" * math.isfinite(time) for time in times]
        axes.bar_label(bars, labels, padding=3, size=7)
    axes.set_yticks(range(len(rows)), [row.case.title for row in rows])
    axes.invert_yaxis()
    axes.margins(x=0.12, y=0.02)
    axes.set_xlabel("Speed of a float32 allreduce on emulated links; the peer is 1")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    save(figure, DOCS / "performance.svg")


def publish(study: str, results: str) -> None:
    """Puts a study's first table between its markers on the page, if the page has them."""
    page = DOCS / "performance.md"
    before, start, rest = page.read_text().partition(f"<!-- study:{study} -->")
    if not start:
        return
    first_table = next(part for part in results.split("\n\n") if part.startswith("|"))
    source = f"Measured by `make bench CASES={study}` on {host()}."
    page.write_text(f"{before}{start}\n{first_table}\n\n{source}\n{rest[rest.index(END) :]}")
