"""PyTorch's calls on netfold and on Gloo, in turns within one run. Each study returns Markdown.

A figure is the median ratio of pairs of samples. all_gather with a list goes through a flat copy,
and small calls that are left to Gloo pay for the backend's Python.
"""

import statistics
import sys
from collections.abc import Callable
from typing import NamedTuple

from client.dense import size_name
from harness.cases import Workload
from harness.paths import BENCH
from harness.report import table
from harness.runners import NETFOLD, TORCH_VARIABLES, in_lab

CASE_SECONDS = 0.25
SIZES = [8, 128, *(4**power for power in range(5, 14))]
FEW_SIZES = [8, 4**8, 4**11]
OFFERED = {
    "all_reduce": SIZES,
    "reduce": SIZES,
    "broadcast": SIZES,
    "all_gather": SIZES,
    "all_gather_into_tensor": SIZES,
    "reduce_scatter": SIZES,
    "reduce_scatter_tensor": SIZES,
    "barrier": [0],
}
LEFT_TO_GLOO = dict.fromkeys(["all_to_all_single", "gather", "scatter", "send_recv"], FEW_SIZES)
LATENCY_ROUNDS = 3

Samples = dict[str, list[float]]  # each backend's seconds for a call


class Layout(NamedTuple):
    hosts: int
    per_host: int = 1
    mbits: int = 0
    aggregators: int = 0

    def __str__(self) -> str:
        if self.hosts == 1:
            return f"{self.per_host} ranks on a host"
        links = f"{self.mbits / 1000:g} Gbit/s" if self.mbits else "unshaped"
        return "… with an aggregator" if self.aggregators else f"{self.hosts} hosts, {links}"

    @property
    def flags(self) -> list[str]:
        return ["--per-host", str(self.per_host), "--aggs", str(self.aggregators)]


LAYOUTS = [
    Layout(4, mbits=1000),
    Layout(4, mbits=1000, aggregators=1),
    Layout(4),
    Layout(4, aggregators=1),
    Layout(8),
    Layout(8, aggregators=1),
    Layout(1, 2),
    Layout(1, 4),
]


def run(layout: Layout, calls: dict[str, list[int]], seconds: float) -> dict[str, Samples]:
    """Returns the samples of each "call:size"."""
    cases = [f"{call}:{size}" for call, sizes in calls.items() for size in sizes]
    program = [sys.executable, str(BENCH / "python/torch_collectives.py"), str(seconds), *cases]
    workload = Workload(layout.hosts, 0, layout.mbits)
    report = in_lab(workload, [*layout.flags, *program], TORCH_VARIABLES)
    if layout.aggregators and not report["offloaded_bytes"]:
        sys.exit(f"The aggregator of {workload.topology} got nothing")
    return dict(report["times"])


def ratio(samples: Samples) -> float:
    pairs = zip(samples["netfold"], samples["gloo"], strict=True)
    return statistics.median(netfold / gloo for netfold, gloo in pairs)


def cell(times: dict[str, Samples], call: str, sizes: list[int]) -> str:
    ratios = [ratio(times[f"{call}:{size}"]) for size in sizes]
    if len(sizes) == 1:
        return f"{ratios[0]:.2f}"
    worst, size = max(zip(ratios, sizes, strict=True))
    return f"{statistics.geometric_mean(ratios):.2f}; {worst:.2f} at {size_name(size)}"


def ratios(runs: list[dict[str, Samples]], calls: dict[str, list[int]]) -> str:
    rows = [
        [str(layout), *(cell(times, call, sizes) for call, sizes in calls.items())]
        for layout, times in zip(LAYOUTS, runs, strict=True)
    ]
    return table(["Layout", *(f"`{call}`" for call in calls)], rows)


def beside_gloo() -> str:
    runs = [run(layout, OFFERED | LEFT_TO_GLOO, CASE_SECONDS) for layout in LAYOUTS]
    few = ", ".join(map(size_name, FEW_SIZES))
    return (
        f"**A call's time on netfold, over Gloo's.** A cell has the geometric mean of {len(SIZES)} "
        f"sizes from {size_name(SIZES[0])} to {size_name(SIZES[-1])}, and then the worst size.\n\n"
        f"{ratios(runs, OFFERED)}\n\n"
        f"**The calls that the backend leaves to Gloo**, at {few}:\n\n"
        f"{ratios(runs, LEFT_TO_GLOO)}"
    )


def time_from_c(layout: Layout) -> float:
    bench = [NETFOLD, "bench", "allreduce", "--json", "-b", "8", "-e", "8", "-n", "41", "-m", "200"]
    report = in_lab(Workload(layout.hosts, 0), [*layout.flags, *bench], {})
    return float(report["results"][0]["in_place"]["time_us"] / 1e6)


def time_from_pytorch(layout: Layout, backend: str) -> float:
    """In a run of its own, with the same samples as from C."""
    program = [
        sys.executable,
        str(BENCH / "python/torch_allreduce.py"),
        backend,
        "8",
        "5",
        "41",
        "200",
    ]
    report = in_lab(Workload(layout.hosts, 0), [*layout.flags, *program], TORCH_VARIABLES)
    return float(report["seconds"])


def latency_cells(layout: Layout) -> list[str]:
    rounds = [
        (time_from_c(layout), *(time_from_pytorch(layout, name) for name in ("netfold", "gloo")))
        for _ in range(LATENCY_ROUNDS)
    ]
    medians = (statistics.median(column) for column in zip(*rounds, strict=True))
    return [str(layout.per_host), *(f"{seconds * 1e6:.1f}" for seconds in medians)]


def latency() -> str:
    headings = ["Ranks on one host", "From C, µs", "From PyTorch, µs", "Gloo, µs"]
    rows = [latency_cells(Layout(1, ranks)) for ranks in (1, 2)]
    return f"**An allreduce of 8 bytes:**\n\n{table(headings, rows)}"


STUDIES: dict[str, Callable[[], str]] = {"beside-gloo": beside_gloo, "call-latency": latency}
