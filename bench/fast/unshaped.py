"""A large sum on unshaped links, where the processors bind, beside the fastest peer.

In the folder bench, `python -m fast.unshaped torch clear` runs only the named TITLES and MODES.
"""

import sys
from collections.abc import Callable, Sequence

from harness.cases import MIB
from harness.mpis import Variables
from harness.report import milliseconds, table
from table.cells import Cell, Layout
from table.contest import Plan, Row
from table.study import run_plan

LAYOUT = Layout(hosts=8, per_host=1, aggregators=1)
SUM = Cell("allreduce", 32 * MIB, in_place=True)
SECONDS = 0.6  # for each interface and mode
TITLES = {"c": "C", "mpi": "MPI", "torch": "PyTorch"}

CLEAR = {"NETFOLD_ENCRYPT": "off"}
ALONE = {"NETFOLD_AGG": "", "NETFOLD_PLAN": ""}
MODES: dict[str, Variables] = {
    "clear": CLEAR,
    "encrypted": {},
    "clear-alone": CLEAR | ALONE,
    "encrypted-alone": ALONE,
}


def title(row: Row) -> str:
    """The shim's timing may choose its own sum over MPI's messages, which are never encrypted."""
    return TITLES[row.interface] + ("" if row.over_udp else ", folded over MPI's messages")


def beside_the_fastest(names: Sequence[str] = ()) -> str:
    interfaces = [name for name in TITLES if name in names] or ["mpi", "torch"]
    modes = {name: MODES[name] for name in names if name in MODES} or MODES
    rows = [
        [title(row), row.mode, milliseconds(row.seconds), milliseconds(row.peer_seconds)]
        + [row.peer, f"{row.ratio:.2f}×"]
        for row in run_plan(Plan(LAYOUT, [SUM], interfaces, SECONDS * len(modes), modes))
    ]
    headings = ["Through", "Mode", "netfold, ms", "Peer, ms", "The fastest peer", "Speed"]
    return (
        f"**A float32 sum of {SUM.size // MIB} MiB in place, on {LAYOUT.hosts} hosts, unshaped**, "
        f"beside the fastest peer through the same interface. *Alone* is without an aggregator."
        f"\n\n{table(headings, rows)}"
    )


STUDIES: dict[str, Callable[[], str]] = {"fast-unshaped": beside_the_fastest}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= {*TITLES, *MODES}:
        sys.exit(f"The choices are: {' '.join([*TITLES, *MODES])}")
    print(beside_the_fastest(sys.argv[1:]))
