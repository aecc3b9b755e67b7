"""Turns measurements into the tables and the plot of docs/performance.md."""

import importlib.metadata
import math
import os
import platform
import re
import statistics
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cases import MIB, Case

DOCS = Path(__file__).resolve().parents[1] / "docs"
END = "<!-- to here -->"

Run = dict[str, Any]


@dataclass
class Row:
    case: Case
    runs: list[Run] = field(default_factory=list)
    mpi: float = 0  # seconds; 0 where the peers do not run
    algorithm: str = ""
    gloo: float = 0

    def median(self, figure: Callable[[Run], float]) -> float:
        return statistics.median(map(figure, self.runs))

    @property
    def seconds(self) -> float:
        return self.median(lambda run: run["seconds"])

    @property
    def faster_peer(self) -> float:
        return min(self.mpi, self.gloo)


def milliseconds(seconds: float) -> str:
    if math.isinf(seconds):
        return "stalled"
    return f"{seconds * 1e3:,.0f}" if seconds > 0.01 else f"{seconds * 1e3:.3f}"


def time_cells(row: Row) -> list[str]:
    load = row.case.workload
    share = f"{load.size * 8 / row.seconds / (load.mbits * 1e6):.1%}" if load.mbits else ""
    cells = [row.case.title, milliseconds(row.seconds), share]
    if not row.case.peers:
        return [*cells, "", "", ""]
    gain = f"{row.faster_peer / row.seconds:.2f}×" if math.isfinite(row.faster_peer) else ""
    algorithm = f" ({row.algorithm})" if math.isfinite(row.mpi) else ""
    return [*cells, milliseconds(row.mpi) + algorithm, milliseconds(row.gloo), gain]


def share_resent(run: Run) -> float:
    """Payload sent again, by ranks and aggregator, over all payload sent for the first time."""
    ranks, aggregator = run["counters"], run.get("aggregator", {})
    first = ranks["contributed_bytes"] + ranks["result_bytes"] + aggregator.get("result_bytes", 0)
    return float((ranks["resent_bytes"] + aggregator.get("resent_bytes", 0)) / first)


def cost_cells(row: Row) -> list[str]:
    def aggregator(name: str) -> float:
        return row.median(lambda run: run["aggregator"][name])

    cells = [
        row.case.title,
        f"{row.median(share_resent):.2%}",
        f"{row.median(lambda run: run['rank_memory_bytes']) / MIB:.1f}",
    ]
    if not row.case.aggregators:
        return [*cells, "", "", ""]
    gbits = aggregator("folded_bytes") * 8e-9 / aggregator("cpu_seconds")
    resident, reserved = aggregator("resident_growth_bytes"), aggregator("reserved_bytes")
    return [
        *cells,
        f"{resident / MIB:.1f} of {reserved / MIB:.1f}",
        f"{gbits:.1f}" if row.case.workload.size >= MIB else "",
        f"{aggregator('idle_cpu_share'):.2%}",
    ]


def table(headings: list[str], rows: list[list[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(headings) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, rule, *rows])


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    mpi = subprocess.check_output(["ompi_info", "--version"], text=True).split()[2].lstrip("v")
    return (
        f"Measured on {os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"Linux {platform.release().split('-')[0]}, with Open MPI {mpi} and "
        f"the Gloo of PyTorch {importlib.metadata.version('torch')}."
    )


def tables(rows: list[Row]) -> list[str]:
    times = ["Case", "netfold, ms", "Of the link", "Open MPI, ms", "Gloo, ms", "Over the faster"]
    costs = [
        "Case",
        "Sent again",
        "Rank, MiB",
        "Aggregator, MiB",
        "Gbit per CPU-second",
        "CPU when idle",
    ]
    direct = [row for row in rows if row.case.way_in == "library"]
    parts = [(times, [*map(time_cells, rows)]), (costs, [*map(cost_cells, direct)])]
    return [table(headings, cells) for headings, cells in parts if cells]


def start_figure(height: float) -> tuple[Figure, Axes]:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "netfold", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, height), layout="constrained")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def save(figure: Figure, path: Path) -> None:
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def plot(rows: list[Row]) -> None:
    rows = [row for row in rows if row.case.peers and math.isfinite(row.faster_peer)]
    figure, axes = start_figure(0.55 * len(rows) + 1)
    series = [
        ("netfold", "#0072b2", [row.seconds for row in rows]),
        ("Gloo", "#e69f00", [row.gloo for row in rows]),
        ("Open MPI, best algorithm", "#999999", [row.mpi for row in rows]),
    ]
    for offset, (name, colour, times) in enumerate(series, -1):
        speeds = [row.faster_peer / time for row, time in zip(rows, times, strict=True)]
        places = [index + 0.28 * offset for index in range(len(rows))]
        bars = axes.barh(places, speeds, 0.28, color=colour, label=name)
        labels = [milliseconds(time) + " ms" * math.isfinite(time) for time in times]
        axes.bar_label(bars, labels, padding=3, size=7)
    axes.set_yticks(range(len(rows)), [row.case.title for row in rows])
    axes.invert_yaxis()
    axes.margins(x=0.12, y=0.02)
    axes.set_xlabel("Speed of a float32 allreduce on emulated links; the faster peer is 1")
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    save(figure, DOCS / "performance.svg")


def publish(part: str, results: str) -> None:
    """Rewrites one part of the page."""
    page = DOCS / "performance.md"
    start = f"<!-- make bench CASES={part} writes from here -->"
    before, rest = page.read_text().split(start)
    page.write_text(f"{before}{start}\n{results}\n{rest[rest.index(END) :]}")
