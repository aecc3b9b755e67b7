"""Small sums between two hosts, and sums within one, beside the fastest MPI.

In the folder bench, `python -m fast.latency NAME...` runs only the named STUDIES.
"""

import os
import sys
from collections.abc import Callable

from harness.cases import MIB
from harness.mpis import Variables
from harness.paths import BENCH
from harness.report import table
from harness.runners import TORCH_VARIABLES, run_lab
from table.cells import Cell, Layout
from table.contest import Plan
from table.study import ONE_THREAD, microseconds, run_plan

SMALL = Cell("allreduce", 16, in_place=True)
LARGE = [Cell("allreduce", size * MIB, in_place=True) for size in (1, 16, 128)]
SECONDS = 0.3  # for each size, interface and mode
TITLES = {"c": "C", "mpi": "MPI"}
ENCRYPTION: dict[str, Variables] = {"encrypted": {}, "clear": {"NETFOLD_ENCRYPT": "off"}}


def beside_the_fastest(plan: Plan) -> str:
    rows = [
        [row.cell, ", ".join(filter(None, [TITLES[row.interface], row.mode]))]
        + [microseconds(row.seconds), microseconds(row.peer_seconds), row.peer, f"{row.ratio:.2f}×"]
        for row in run_plan(plan)
    ]
    return table(["Call", "Through", "netfold, µs", "Peer, µs", "The fastest peer", "Speed"], rows)


def two_hosts() -> str:
    plan = Plan(Layout(hosts=2, per_host=1), [SMALL], ["c"], 2 * SECONDS, ENCRYPTION)
    return f"**Two hosts with a core each**, beside MPI over TCP:\n\n{beside_the_fastest(plan)}"


def one_host() -> str:
    plan = Plan(Layout(hosts=1, per_host=2), [SMALL, *LARGE], [*TITLES], SECONDS, {"": {}})
    return f"**Two ranks on one host**, beside MPI's shared memory:\n\n{beside_the_fastest(plan)}"


def polling() -> str:
    core = str(min(os.sched_getaffinity(0)))
    program = ["taskset", "-c", core, sys.executable, str(BENCH / "fast/polling.py")]
    rows = []
    for layout in (Layout(hosts=1, per_host=2), Layout(hosts=2, per_host=1)):
        flags = ["--per-host", str(layout.per_host), "--aggs", "0", "--"]
        report = run_lab(layout.topology, [*flags, *program], TORCH_VARIABLES | ONE_THREAD)
        shares = [f"{report[name]:.2%}" for name in ("idle", "waiting")]
        rows.append([f"{layout.hosts} × {layout.per_host}", *shares, f"{report['slowdown']:.2f}×"])
    headings = ["Hosts × ranks", "An idle rank", "One that waits a second", "The other's steps"]
    return (
        "**What polling costs**, with two ranks on one core: a rank's share of that core, and the "
        "time of the other's 1 ms steps of computing if a sum follows each, over that without:"
        f"\n\n{table(headings, rows)}"
    )


STUDIES: dict[str, Callable[[], str]] = {
    "fast-two-hosts": two_hosts,
    "fast-one-host": one_host,
    "fast-polling": polling,
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= {*STUDIES}:
        sys.exit(f"The choices are: {' '.join(STUDIES)}")
    print("\n\n".join(STUDIES[name]() for name in sys.argv[1:] or STUDIES))
