"""The gain over Gloo on each kind of hardware, for one real gradient. The study returns Markdown.

Each row is one job, in which Gloo, netfold's defaults and int8 take turns. Only the two sites have
a plan. The other jobs get NETFOLD_AGG alone, and measure their split.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

from gradients.files import RANKS, Gradient
from gradients.studies import DEFAULTS, Contest, make_gradients, median, speed, total
from harness.paths import BENCH
from harness.report import milliseconds, table
from harness.runners import TORCH_VARIABLES, run_lab, with_harness

GRADIENT = Gradient("resnet18", "float32")
CONTENDERS = ["switch-auto", "switch-int8"]  # These use whatever aggregators the lab has.
UNSHAPED = f"star:hosts={RANKS}"
SHAPED = f"{UNSHAPED},rate=300Mbit"
TWO_SITES = str(BENCH / "gradients" / "two-sites.yaml")


class Hardware(NamedTuple):
    title: str
    topology: str
    flags: str
    aggregates: bool
    samples: int = 5


HARDWARE = [
    Hardware("An ordinary switch", SHAPED, "--aggs 0", False),
    Hardware("One spare server", f"{SHAPED},spares=1", "--no-plan", True),
    Hardware("Four spare servers", f"{SHAPED},spares=4", "--no-plan", True),
    Hardware("A Linux switch or DPU that aggregates", SHAPED, "--no-plan", True),
    Hardware("Fast links, an ordinary switch", UNSHAPED, "--aggs 0", False, 9),
    Hardware("Two sites, with a topology", TWO_SITES, "", False, 3),
]


def measure(hardware: Hardware) -> Contest:
    case = f"{GRADIENT}:gloo,{','.join(CONTENDERS)}"
    script = BENCH / "gradients" / "time_sums.py"
    arguments = [*hardware.flags.split(), sys.executable, str(script), str(hardware.samples), case]
    report = run_lab(hardware.topology, arguments, with_harness(TORCH_VARIABLES | DEFAULTS))
    contest: Contest = report[str(GRADIENT)]
    if hardware.aggregates and not any(total(contest[c], "offloaded_bytes") for c in CONTENDERS):
        sys.exit(f"{hardware.title}: the aggregators got nothing")
    return contest


def row(hardware: Hardware, contest: Contest) -> list[str]:
    speeds = [f"{speed(contest, name):.2f}×" for name in CONTENDERS]
    return [hardware.title, milliseconds(median(contest["gloo"])), *speeds]


def gain() -> str:
    make_gradients([GRADIENT])
    rows = [row(hardware, measure(hardware)) for hardware in HARDWARE]
    return table(["Hardware", "Gloo, ms", "Default settings", "`int8`"], rows)


STUDIES: dict[str, Callable[[], str]] = {"gain": gain}
