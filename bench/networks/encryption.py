"""What sealing costs, and what it finds. Each study returns Markdown."""

import os
import re
import statistics
import subprocess
from collections.abc import Callable

from harness.cases import MIB, Workload
from harness.paths import BUILD
from harness.report import table
from harness.runners import NETFOLD, in_lab

MODES = ["on", "off"]
DAMAGED_HOSTS = 4
DAMAGED_ELEMENTS = 2**23
DAMAGED_SUMS = 75  # The hosts then send 10 GB in all, and receive as much.


def microseconds(load: Workload, calls: int, mode: str) -> float:
    sizes = ["-b", str(load.size), "-e", str(load.size), "-m", str(calls)]
    bench = [NETFOLD, "bench", "allreduce", "--json", *sizes, "-n", "3" if load.mbits else "7"]
    variables = {"NETFOLD_ENCRYPT": mode, "NETFOLD_SPLIT": "equal"}
    report = in_lab(load, ["--aggs", "1", *bench], variables)
    return float(report["results"][0]["in_place"]["time_us"])


def compare(load: Workload, calls: int, rounds: int) -> list[float]:
    """Returns the median time of each mode. They take turns."""
    runs = [[microseconds(load, calls, mode) for mode in MODES] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*runs, strict=True)]


def cost() -> str:
    shaped, unshaped = Workload(8, 32 * MIB, 500), Workload(8, 16 * MIB)
    shares = [8 * shaped.size / time / shaped.mbits for time in compare(shaped, 1, 1)]
    large, small = compare(unshaped, 1, 5), compare(Workload(2, 8), 200, 9)
    rows = [
        ["8 hosts, 500 Mbit/s, 32 MiB: of the link", *(f"{share:.1%}" for share in shares)],
        ["8 hosts, unshaped, 16 MiB: ms", *(f"{time / 1e3:.1f}" for time in large)],
        ["2 hosts, unshaped, 8 bytes: µs", *(f"{time:.1f}" for time in small)],
    ]
    headings = ["A sum on an aggregator", "Encrypted", "`NETFOLD_ENCRYPT=off`"]
    return f"**The cost of encryption:**\n\n{table(headings, rows)}"


def sum_with_damage(mode: str) -> int:
    """Returns the damaged packets that the ranks have counted. A wrong result ends the study."""
    script = [f"sum={DAMAGED_ELEMENTS}"] * DAMAGED_SUMS + ["counter=damaged_packets"]
    variables = {
        "PATH": os.environ["PATH"],
        "NETFOLD_ENCRYPT": mode,
        "NETFOLD_COMPRESS": "off",
        "LD_PRELOAD": str(BUILD / "lib" / "libdamage.so"),
    }
    lab = [NETFOLD, "lab", f"star:hosts={DAMAGED_HOSTS}", str(BUILD / "tests" / "actor")]
    output = subprocess.check_output([*lab, *script], env=variables, text=True)
    return sum(map(int, re.findall(r"damaged_packets=(\d+)", output)))


def damage() -> str:
    encrypted, clear = map(sum_with_damage, MODES)
    gigabytes = DAMAGED_HOSTS * DAMAGED_SUMS * DAMAGED_ELEMENTS * 4 / 1e9
    return (
        f"**With 1 packet in 1,000 damaged** at every rank and the aggregator, no element was "
        f"wrong in {gigabytes:.0f} GB of results, encrypted or not. The ranks dropped "
        f"{encrypted:,} and {clear:,} packets as damaged."
    )


STUDIES: dict[str, Callable[[], str]] = {"encryption": cost, "damage": damage}
