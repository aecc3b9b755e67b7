"""The MPI shim beside plain Open MPI, in turns within one run. Each study returns its Markdown."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

from client.dense import size_name
from harness.cases import Workload
from harness.mpis import DEBIANS
from harness.report import table
from harness.runners import SHIM, in_lab
from harness.steal_time import undisturbed

SIZES = [2**power for power in range(3, 25)]
SAMPLES = 9
ROUNDS = 3
LAYOUTS = [  # hosts, ranks on each, Mbit/s
    (1, 2, 0),
    (1, 3, 0),
    (1, 5, 0),
    (1, 8, 0),
    (2, 1, 0),
    (5, 1, 0),
    (8, 1, 0),
    (2, 4, 0),
    (5, 1, 500),
    (3, 2, 500),
]

Result = dict[str, Any]


def run(
    layout: tuple[int, int, int], samples: int, sizes: list[int], aggregators: int = 1, **more: str
) -> list[Result]:
    hosts, per_host, mbits = layout
    program = ["env", f"LD_PRELOAD={SHIM}", str(DEBIANS.program("beside"))]
    flags = ["--aggs", str(aggregators), "--once", *DEBIANS.launch(hosts, per_host)]
    variables = DEBIANS.variables | {"OMPI_MCA_btl": "vader,tcp,self"} | more
    arguments = [*flags, *program, *map(str, (samples, *sizes))]
    return list(in_lab(Workload(hosts, 0, mbits), arguments, variables)["results"])


def ratio(results: tuple[Result, ...]) -> float:
    pairs = (pair for each in results for pair in zip(each["shim"], each["plain"], strict=True))
    return float(statistics.median(shim / plain for shim, plain in pairs))


def float_sums() -> str:
    rows = []
    for layout in LAYOUTS:
        runs = [undisturbed(partial(run, layout, SAMPLES, SIZES)) for _ in range(ROUNDS)]
        ratios = [ratio(results) for results in zip(*runs, strict=True)]
        worst, size = max(zip(ratios, SIZES, strict=True))
        hosts, per_host, mbits = layout
        links = "" if hosts == 1 else f", {mbits} Mbit/s" if mbits else ", unshaped"
        figures = [f"{ratios[0]:.2f}", f"{ratios[-1]:.2f}", f"{worst:.2f} at {size_name(size)}"]
        rows.append([f"{hosts} × {per_host}{links}", *figures])
    title = "**A float sum's time under the shim**, over Open MPI's, from 8 B to 16 MiB:"
    return f"{title}\n\n{table(['Hosts × ranks', '8 B', '16 MiB', 'The worst size'], rows)}"


def hashes() -> str:
    """By default MPI carries the small sizes, and NETFOLD_REQUIRE gives those to netfold too."""
    runs = [
        run((4, 2, 500), 2, SIZES, aggregators, NETFOLD_REQUIRE=require)
        for aggregators, require in [(0, "0"), (1, "0"), (2, "0"), (1, "1")]
    ]
    most = max(
        len({text for each in results for text in each["hashes"]})
        for results in zip(*runs, strict=True)
    )
    return (
        f"**Under the shim**, float32 sums on 4 hosts of 2 ranks run with 0, 1 and 2 aggregators "
        f"and with `NETFOLD_REQUIRE=1`.\nThe most hashes at any size from 8 B to 16 MiB: {most}."
    )


def one_sided() -> str:
    results = undisturbed(partial(run, (3, 1, 500), SAMPLES, [], OMPI_MCA_osc="pt2pt"))
    return (
        f"**One-sided calls** to a rank that waits in a 4 MiB sum take "
        f"{ratio(tuple(results)):.2f}× their time without the shim, on 3 hosts at 500 Mbit/s."
    )


STUDIES: dict[str, Callable[[], str]] = {
    "shim-sums": float_sums,
    "shim-hashes": hashes,
    "one-sided": one_sided,
}
