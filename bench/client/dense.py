"""Studies of dense sums that report more than one time for each contender, as Markdown.

The sweep compares the shim, with its own timing, and Open MPI's default algorithm. At 8 KiB the
lab's token bucket flatters recursive doubling in that brief timing, so the shim can pick its slower
algorithm.

Copies are the bytes on a host's interface over the vector's. The kernel counts one set of IP
headers for each GSO batch.
"""

import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from harness.cases import MIB, Workload
from harness.paths import ROOT
from harness.report import milliseconds, table
from harness.runners import NETFOLD, TORCH_VARIABLES, in_lab, time_mpi
from harness.steal_time import undisturbed

ROUNDS = 3


def size_name(size: int) -> str:
    unit, name = max(
        (unit, name) for unit, name in [(1, "B"), (1024, "KiB"), (MIB, "MiB")] if unit <= size
    )
    return f"{size // unit} {name}"


def sweep() -> str:
    sizes = [2**power for power in range(3, 27)]
    workload = Workload(8, 0, 500, repeats=50)
    runs: dict[bool, list[list[float]]] = {False: [], True: []}
    for _ in range(ROUNDS):
        for shim in runs:
            runs[shim].append(undisturbed(partial(time_mpi, workload, sizes, shim=shim)))
    without, with_shim = ([*map(statistics.median, zip(*runs[shim], strict=True))] for shim in runs)
    rows = [
        [size_name(size), milliseconds(plain), milliseconds(ours), f"{plain / ours:.2f}×"]
        for size, plain, ours in zip(sizes, without, with_shim, strict=True)
    ]
    title = "**An MPI program at every size**, on 8 hosts at 500 Mbit/s:"
    return f"{title}\n\n{table(['Size', 'Open MPI, ms', 'With the shim, ms', 'Speed'], rows)}"


def training() -> str:
    def train(backend: str) -> dict[str, Any]:
        example = [sys.executable, str(ROOT / "examples" / "fashion_mnist.py"), "--json"]
        flags = ["--backend", backend, "--width", "2048", "--steps", "40"]
        return in_lab(Workload(4, 0, 500), [*example, *flags], TORCH_VARIABLES)

    runs = [
        [undisturbed(partial(train, name)) for name in ("netfold", "gloo")] for _ in range(ROUNDS)
    ]
    ours, gloos = (statistics.median(run[side]["seconds"] for run in runs) for side in (0, 1))
    losses = [zip(one["losses"], other["losses"], strict=True) for one, other in runs]
    gap = max(abs(one - other) for pairs in losses for one, other in pairs)
    curve = runs[0][0]["losses"]
    return (
        f"**A DDP step** of the Fashion-MNIST example, with 22 MiB of gradients on 4 hosts at "
        f"500 Mbit/s, takes {milliseconds(ours)} ms,\nand {milliseconds(gloos)} ms on Gloo: "
        f"{gloos / ours:.2f}× the speed, of a possible 1.5×. In {len(curve)} steps the loss falls "
        f"from {curve[0]:.2f} to {curve[-1]:.2f},\nand is never more than {gap:.0e} from Gloo's."
    )


def hosts() -> str:
    """Rank 0 reads its host's byte counts after the benchmark."""
    size = 32 * MIB
    bench = f'"$0" bench allreduce --json -b {size} -e {size} -n 3 -w 0 -m 1'
    show = 'awk \'/eth0/ {print ",\\"bytes\\": [" $2 "," $10 "]}"}\' /proc/net/dev'
    script = f"[ $RANK = 0 ] || exec {bench}; echo '{{\"bench\":'; {bench}; {show}"
    rows = []
    for aggregators in (1, 0):
        flags = ["--per-host", "4", "--aggs", str(aggregators)]
        run = undisturbed(
            partial(in_lab, Workload(2, size, 500), [*flags, "sh", "-c", script, NETFOLD], {})
        )
        contributed = run["bench"]["counters"]["contributed_bytes"] / 8
        seconds = run["bench"]["results"][0]["in_place"]["time_us"] / 1e6
        copies = [f"{total / contributed:.3f}" for total in run["bytes"]]
        rows.append([str(aggregators), milliseconds(seconds), *copies])
    title = "**2 hosts of 4 ranks**, at 500 Mbit/s and 32 MiB:"
    return f"{title}\n\n{table(['Aggregators', 'ms', 'Copies into a host', 'Copies out'], rows)}"


STUDIES: dict[str, Callable[[], str]] = {"sweep": sweep, "training": training, "hosts": hosts}
