"""Runs the table, one lab for each layout, and writes it as Markdown.

All contenders stay up in one lab, take turns on the same memory, and have a result checked by the
same code. A sample lasts from the first rank's start to the last one's end, and a ratio is the
median of at least 3 rounds. The MPIs' algorithms race first, and the shim and mpi4py then run on
the winner. The ring beside CollNet folds on the processor, where NCCL would use the GPU.
"""

import math
import pickle
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable

from harness.mpis import DEBIANS, NEWER, installed
from harness.report import table
from harness.runners import TORCH_VARIABLES, run_lab, with_harness
from table.cells import INTERFACES, Slice
from table.contest import Plan, Row, say

CELL_SECONDS = 0.04
GOAL = 0.95
WORST_SHOWN = 25
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# Otherwise a team's earlier cells decide whether each call pays for its scratch memory's pages.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}


def run_plan(plan: Plan) -> list[Row]:
    for mpi in installed(NEWER) or [DEBIANS]:
        mpi.build()
    start = time.monotonic()
    with tempfile.NamedTemporaryFile() as file:
        pickle.dump(plan, file)
        file.flush()
        flags = ["--once", "--per-host", plan.layout.per_host, "--aggs", plan.layout.aggregators]
        program = [sys.executable, "-c", "from table.contest import main; main()", file.name]
        variables = with_harness(TORCH_VARIABLES | ONE_THREAD | KEEP_MEMORY)
        report = run_lab(plan.layout.topology, [*map(str, flags), "--", *program], variables)
    say(f"{plan.layout}: {len(plan.cells)} cells in {time.monotonic() - start:.0f} s")
    return [Row(*row) for row in report["rows"]]


def measure(part: Slice, seconds: float = CELL_SECONDS) -> list[Row]:
    """Returns the rows, the worst first."""
    plans = [
        Plan(layout, part.cells(layout), part.interfaces, seconds, {"": {}})
        for layout in part.layouts
    ]
    rows = [row for plan in plans if plan.cells for row in run_plan(plan)]
    return sorted(rows, key=lambda row: row.ratio)


def microseconds(seconds: float) -> str:
    if math.isinf(seconds):
        return "failed"
    return f"{seconds * 1e6:,.{2 if seconds < 1e-5 else 0}f}"


def listing(rows: list[Row]) -> str:
    headings = ["Ratio", "Layout", "Through", "Call", "netfold, µs", "Peer, µs", "Peer"]
    return table(
        headings,
        [
            [f"{row.ratio:.2f}", row.layout, row.interface, row.cell]
            + [microseconds(row.seconds), microseconds(row.peer_seconds), row.peer]
            for row in rows
        ],
    )


def overview(rows: list[Row], layouts: list[str]) -> str:
    ratios = defaultdict(list)
    for row in rows:
        ratios[row.layout, row.interface].append(row.ratio)

    def entry(some: list[float]) -> str:
        if not some:
            return ""
        below = sum(ratio < GOAL for ratio in some)
        return f"{statistics.median(some):.2f}; {min(some):.2f}; {below}/{len(some)}"

    lines = [[layout, *(entry(ratios[layout, name]) for name in INTERFACES)] for layout in layouts]
    return table(["Layout", *INTERFACES], lines)


def write(part: Slice, rows: list[Row], shown: int) -> str:
    below = sum(row.ratio < GOAL for row in rows)
    return (
        f"**The fastest peer's time over netfold's.** {below} of {len(rows)} ratios are below "
        f"{GOAL}. A layout is hosts × ranks on each, with an aggregator or not, and the links' "
        f"Mbit/s if they are shaped. An entry has the median, the worst, and how many are below."
        f"\n\n{overview(rows, [*map(str, part.layouts)])}\n\n"
        f"**The worst first:**\n\n{listing(rows[:shown])}"
    )


def whole_table() -> str:
    whole = Slice([])
    return write(whole, measure(whole), WORST_SHOWN)


STUDIES: dict[str, Callable[[], str]] = {"table": whole_table}
