"""The modes for floats, sparse vectors, and the aggregator's threads. Each returns its Markdown.

In the sparse sweep, each rank has each index by chance, so the result is up to 8 times as dense.
Indices rise, and PyTorch's tensors are coalesced. Dense inputs are slower as sparse vectors because
rank order folds the keys first, and the rows after them.
"""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import TypeVar

from harness.cases import MIB, OFFLOAD_ALL, Workload, first_case, unshaped
from harness.paths import BENCH, BUILD
from harness.report import DOCS, milliseconds, save, start_figure, table
from harness.runners import NETFOLD, TORCH_VARIABLES, in_lab, run_experiment
from harness.steal_time import undisturbed

Key = TypeVar("Key", bound=Hashable)

ROUNDS = 3
CLOSE_ROUNDS = 9  # where a few percent matter
SUMS = 200
MODES = {
    "default": {},
    "off": {"NETFOLD_REPRODUCIBLE": "off"},
    "invariant": {"NETFOLD_REPRODUCIBLE": "invariant"},
    "bf16": {"NETFOLD_WIRE": "bf16"},
    "fixed32": {"NETFOLD_WIRE": "fixed32"},
}
SPARSE = Workload(8, 64 * MIB, 500)
PERCENTS = [0.01, 0.1, 1, 3, 10, 30, 50, 70, 90, 100]
TORCH_PERCENTS = PERCENTS[:5]  # beyond, eight ranks of Gloo need too much memory


def in_turns(
    contenders: Mapping[Key, Callable[[], float]], turns: int = ROUNDS
) -> dict[Key, float]:
    rounds = [{key: undisturbed(run) for key, run in contenders.items()} for _ in range(turns)]
    return {key: statistics.median(each[key] for each in rounds) for key in contenders}


def time_bench(workload: Workload, variables: dict[str, str], *flags: str) -> float:
    size, samples = str(workload.size), str(workload.samples)
    bench = [NETFOLD, "bench", "allreduce", "--json", "-b", size, "-e", size, "-n", samples]
    result = in_lab(workload, [*bench, "-m", "1", *flags], variables)["results"][0]
    return float(result.get("in_place", result["out_of_place"])["time_us"] / 1e6)


def time_torch_sparse(backend: str, percent: float) -> float:
    numbers = map(str, (SPARSE.size, percent / 100, SPARSE.samples))
    program = [sys.executable, str(BENCH / "python/torch_sparse.py"), backend, *numbers]
    return float(in_lab(SPARSE, program, TORCH_VARIABLES)["seconds"])


def modes() -> str:
    loads = [first_case(), first_case(",loss=1%"), Workload(8, 32 * MIB, samples=11)]
    times = in_turns(
        {(load, name): partial(time_bench, load, MODES[name]) for load in loads for name in MODES}
    )

    def cell(load: Workload, name: str) -> str:
        return (
            f"{milliseconds(times[load, name])} ({times[load, name] / times[load, 'default']:.2f}×)"
        )

    rows = [[name, *(cell(load, name) for load in loads)] for name in MODES]
    title = "**The modes for floats**, on 8 hosts and 32 MiB, in ms and over the default's time:"
    return f"{title}\n\n{table(['Mode', '500 Mbit/s', '… 1% loss each way', 'Unshaped'], rows)}"


def hashes() -> str:
    cases = {
        "No aggregator": ("", 0, 0),
        "One aggregator": ("", 1, 0),
        "Two": ("", 2, 0),
        "One, with 1% loss each way": (",loss=1%", 1, 0),
        "One, which is killed and restarted": ("", 1, 4),
        "Two, of which one is": ("", 2, 4),
    }
    seen: dict[str, set[int]] = {"default": set(), "off": set()}
    rows = []
    for title, (extra, aggregators, kills) in cases.items():
        experiment = first_case(extra).topology, "--aggs 0", "same_bits", aggregators, SUMS, kills
        result = {mode: run_experiment(*experiment, **MODES[mode]) for mode in seen}
        for mode, found in seen.items():
            found.update(result[mode]["hashes"])
        counts = [str(len(result[mode]["hashes"])) for mode in seen]
        rows.append([title, str(result["default"]["failovers"]), *counts])
    rows.append(["All together", "", *(str(len(found)) for found in seen.values())])
    title = f"**Different results** of {SUMS} equal float32 sums of 1 MiB, on 8 hosts:"
    return f"{title}\n\n{table(['The job has', 'Failovers', 'default', 'off'], rows)}"


def order() -> str:
    cases: dict[str, tuple[Workload, dict[str, str]]] = {
        "8 hosts, 500 Mbit/s, 32 MiB": (first_case(), {}),
        "32 hosts, 100 Mbit/s, 8 MiB": (Workload(32, 8 * MIB, 100), {}),
        "64 hosts, 50 Mbit/s, 4 MiB": (Workload(64, 4 * MIB, 50), {}),
        "8 hosts, unshaped, 32 MiB": (unshaped(), {}),
        "… all through the aggregator": (unshaped(), OFFLOAD_ALL),
        "64 hosts, unshaped, 4 MiB": (Workload(64, 4 * MIB, samples=5), {}),
    }
    rows = []
    for title, (load, variables) in cases.items():
        contenders = {
            mode: partial(time_bench, load, variables | MODES[mode]) for mode in ("default", "off")
        }
        times = in_turns(contenders, ROUNDS if load.mbits else CLOSE_ROUNDS)
        ours = times["default"]
        link = f"{8 * load.size / ours / (load.mbits * 1e6):.1%}" if load.mbits else ""
        rows.append([title, *map(milliseconds, times.values()), f"{times['off'] / ours:.1%}", link])
    headings = ["Case", "default, ms", "off, ms", "Of the speed of off", "Of the link"]
    return f"**Rank order** against the order of arrival:\n\n{table(headings, rows)}"


def plot_sparse(times: dict[tuple[str, float], float]) -> None:
    figure, axes = start_figure(4)
    for name, label, colour in [
        ("gloo", "Gloo", "#e69f00"),
        ("netfold", "netfold", "#0072b2"),
    ]:
        points = [times[name, percent] * 1e3 for percent in TORCH_PERCENTS]
        axes.loglog(TORCH_PERCENTS, points, "o-", markersize=4, color=colour, label=label)
    axes.xaxis.set_major_formatter("{x:g}%")
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.set_xlabel("Density at each of 8 hosts: 64 MiB of float32, emulated links of 500 Mbit/s")
    axes.set_ylabel("Milliseconds for a sparse sum from PyTorch")
    axes.legend(frameon=False)
    save(figure, DOCS / "sparse.svg")


def sparse() -> str:
    contenders = {("dense", 100.0): partial(time_bench, SPARSE, {})}
    for percent in PERCENTS:
        contenders["library", percent] = partial(time_bench, SPARSE, {}, f"--density={percent}%")
    for backend in ("netfold", "gloo"):
        for percent in TORCH_PERCENTS:
            contenders[backend, percent] = partial(time_torch_sparse, backend, percent)
    times = in_turns(contenders)
    dense = times["dense", 100]

    def cells(percent: float) -> list[str]:
        own = times["library", percent]
        first = [f"{percent:g}%", milliseconds(own), f"{own / dense:.3f}"]
        if percent not in TORCH_PERCENTS:
            return [*first, "", "", ""]
        ours, gloos = times["netfold", percent], times["gloo", percent]
        return [*first, milliseconds(ours), milliseconds(gloos), f"{gloos / ours:.2f}×"]

    plot_sparse(times)
    headings = ["Density", "netfold, ms", "Of dense", "From PyTorch, ms", "Gloo, ms", "Over Gloo"]
    return (
        f"**A sparse vector** of 64 MiB, on 8 hosts at 500 Mbit/s. The dense allreduce takes "
        f"{milliseconds(dense)} ms.\n\n![Time against density](sparse.svg)\n\n"
        + table(headings, [*map(cells, PERCENTS)])
    )


def threads() -> str:
    rates = json.loads(
        undisturbed(partial(subprocess.check_output, BUILD / "bin" / "fold_threads"))
    )
    titles = {
        "node": "The aggregator's node, a lane on each thread",
        "owned": "A bare slot, which one thread owns",
        "locked": "… one buffer with a lock",
        "buffers": "… a buffer for each thread",
    }
    rows = [
        [titles[way], f"{one:.0f}", f"{two:.0f}", f"{two / one:.2f}×"]
        for way, (one, two) in rates.items()
    ]
    title = "**Folding packets from memory**, in Gbit/s of contributions:"
    return f"{title}\n\n{table(['Way', 'One thread', 'Two', 'Gain'], rows)}"


STUDIES: dict[str, Callable[[], str]] = {
    "modes": modes,
    "hashes": hashes,
    "order": order,
    "sparse": sparse,
    "threads": threads,
}
