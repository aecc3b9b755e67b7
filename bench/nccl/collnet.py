"""The NCCL plugin, under programs that stand in for NCCL. Each study returns Markdown."""

import shlex
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from client.dense import size_name
from harness.cases import MIB, Workload
from harness.paths import BENCH, BUILD
from harness.report import table
from harness.runners import in_lab
from harness.steal_time import undisturbed

LINKS = Workload(hosts=8, size=0, mbits=500)
CALL_SIZES = [MIB // 16, MIB // 4, MIB // 2]
TIMED_BYTES = 128 * MIB
ROUNDS = 3


class Run(NamedTuple):
    of_link: float
    folded: float  # the aggregator's count, over all that the ranks summed


def run(size: int) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        program = [str(BUILD / "tests" / "nccl-collnet"), "11", folder]
        rank = shlex.join([*program, f"bytes={size}", f"time={TIMED_BYTES // size}"])
        watch = shlex.join([sys.executable, str(BENCH / "harness/aggregator_cost.py")])
        script = f'if [ "$NETFOLD_RANK" = 0 ]; then exec {watch} {rank}; else exec {rank}; fi'
        report = in_lab(LINKS, ["sh", "-c", script], {})
    folded = report["aggregator"]["folded_bytes"] / (LINKS.hosts * report["summed_bytes"])
    return Run(report["mbits"] / LINKS.mbits, folded)


def cells(size: int, runs: tuple[Run, ...]) -> list[str]:
    shares = [each.of_link for each in runs]
    figures = [statistics.median(shares), min(shares), min(each.folded for each in runs)]
    return [size_name(size), *(f"{figure:.1%}" for figure in figures)]


def collnet() -> str:
    rounds = [[undisturbed(partial(run, size)) for size in CALL_SIZES] for _ in range(ROUNDS)]
    rows = list(map(cells, CALL_SIZES, zip(*rounds, strict=True)))
    return (
        f"**CollNet's float32 sums, with 8 calls outstanding**, on {LINKS.hosts} hosts at "
        f"{LINKS.mbits} Mbit/s. It is the median of {ROUNDS} runs of {size_name(TIMED_BYTES)}, on "
        "the slowest rank, after a warm-up. Every rank checks every result.\n"
        "*Folded* is the least share of a run's bytes that the aggregator counted. The ranks fold "
        "the rest, while they measure the split.\n\n"
        f"{table(['Call', 'Of the link', 'In the worst run', 'Folded'], rows)}"
    )


STUDIES: dict[str, Callable[[], str]] = {"collnet": collnet}
