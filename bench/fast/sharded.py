"""Allgather beside reduce-scatter, alone and in FSDP2, where the links bind."""

import math
import statistics
import sys
from collections.abc import Callable
from typing import Any

from harness.cases import MIB, Workload
from harness.paths import BENCH
from harness.report import milliseconds, table
from harness.runners import TORCH_VARIABLES, in_lab

MBITS = 200
ROUNDS = 3
PAIR_BYTES = 8 * MIB
DTYPES = ["float32", "int32"]
LAYERS, WIDTH, BATCH = 12, 512, 32


def run(hosts: int, script: str, *arguments: object) -> dict[str, Any]:
    program = [sys.executable, str(BENCH / "fast" / script), *map(str, arguments)]
    report = in_lab(Workload(hosts, 0, MBITS), ["--aggs", "1", *program], TORCH_VARIABLES)
    if not report["offloaded_bytes"]:
        sys.exit(f"The aggregator got nothing from {script}")
    return report


def compare(slower: list[float], faster: list[float]) -> list[str]:
    slow, fast = statistics.median(slower), statistics.median(faster)
    return [milliseconds(slow), milliseconds(fast), f"{slow / fast:.2f}×"]


def at_once() -> str:
    seconds = run(8, "pair.py", PAIR_BYTES, ROUNDS, *DTYPES)["seconds"]
    rows = [[dtype, *compare(each["in_turn"], each["at_once"])] for dtype, each in seconds.items()]
    return (
        f"**An allgather and a reduce-scatter** of {PAIR_BYTES // MIB} MiB each, on 8 hosts at "
        f"{MBITS} Mbit/s:\n\n{table(['Sum of', 'In turn, ms', 'At once, ms', 'Gain'], rows)}"
    )


def fsdp() -> str:
    report = run(4, "fsdp_step.py", LAYERS, WIDTH, BATCH, ROUNDS)
    seconds, losses = report["seconds"], report["losses"]
    for own, gloos in zip(losses["netfold"], losses["gloo"], strict=True):
        if not math.isclose(own, gloos, rel_tol=1e-5):
            sys.exit(f"The losses differ: {losses}")
    last = f"{losses['gloo'][-1]:.6f}, {losses['netfold'][-1]:.6f}"
    rows = [[*compare(seconds["gloo"], seconds["netfold"]), last]]
    return (
        f"**An FSDP2 step** of {LAYERS} layers of {WIDTH} × {WIDTH} floats, on 4 hosts at {MBITS} "
        f"Mbit/s:\n\n{table(['Gloo, ms', 'netfold, ms', 'Gain', 'Their last losses'], rows)}"
    )


STUDIES: dict[str, Callable[[], str]] = {"at-once": at_once, "fsdp": fsdp}
