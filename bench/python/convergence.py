"""Training on the wires int8 and int4, beside float32. Each study returns Markdown.

A seed gives every wire the same weights and batches. The clock stands still during validation.
"""

import math
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from harness.cases import Workload
from harness.report import table
from harness.runners import TORCH_VARIABLES, in_lab, with_harness

HOSTS = 4
MBITS = 100
SEEDS = [0, 1, 2]
STEPS = {"cnn": 500, "transformer": 400}
MODELS = {"cnn": "CNN", "transformer": "Transformer"}
MODES = {
    "gloo": "Gloo",
    "native": "float32",
    "int8": "`int8`",
    "int4+feedback": "`int4` with feedback",
    "int4": "`int4` without",
}
TOLERANCE = 0.02  # A run has reached a loss once it is within this share of it.
TIME_LIMIT = 3600  # In seconds.

Run = dict[str, Any]


def train(task: str, seeds: list[int], modes: list[str], mbits: int = 0) -> dict[str, list[Run]]:
    """Returns each mode's runs, in the order of the seeds."""
    program = [sys.executable, "-m", "python.convergence_training", task, str(STEPS[task])]
    arguments = ["--aggs", "1", *program, ",".join(map(str, seeds)), *modes]
    variables = with_harness(TORCH_VARIABLES)
    runs = in_lab(Workload(HOSTS, 0, mbits), arguments, variables, TIME_LIMIT)["runs"]
    return {mode: [run for run in runs if run["mode"] == mode] for mode in modes}


def loss_cells(runs: list[Run], references: list[Run]) -> list[str]:
    losses, exact = ([run["losses"][-1] for run in each] for each in (runs, references))
    pairs = [*zip(losses, exact, strict=True), (statistics.mean(losses), statistics.mean(exact))]
    return [
        f"{loss:.4f}" + f" ({loss / reference - 1:+.2%})" * (runs is not references)
        for loss, reference in pairs
    ]


def losses(task: str) -> str:
    """Links do not change a result, so they are unshaped."""
    runs = train(task, SEEDS, [mode for mode in MODES if mode != "gloo"])
    exact = runs["native"]
    headings = ["Wire", *(f"Seed {seed}" for seed in SEEDS), "Mean"]
    rows = [[MODES[mode], *loss_cells(each, exact)] for mode, each in runs.items()]
    return (
        f"**{MODELS[task]}, {exact[0]['parameters']:,} parameters.** The validation loss after "
        f"{STEPS[task]} steps on {HOSTS} hosts, from {exact[0]['losses'][0]:.2f} at the start:\n\n"
        f"{table(headings, rows)}"
    )


def seconds_to(target: float, run: Run) -> float:
    points = zip(run["seconds"], run["losses"], strict=True)
    return float(next((seconds for seconds, loss in points if loss <= target), math.inf))


def time_rows(task: str) -> list[list[str]]:
    runs = train(task, SEEDS[:1], [mode for mode in MODES if mode != "int4"], MBITS)
    (gloo,) = runs["gloo"]
    target = gloo["losses"][-1] * (1 + TOLERANCE)
    rows = []
    for mode, (run,) in runs.items():
        seconds = seconds_to(target, run)
        times = [f"{seconds:.1f}", f"{seconds_to(target, gloo) / seconds:.2f}×"]
        cells = times if math.isfinite(seconds) else ["not reached", ""]
        rows.append([f"{MODELS[task]}, {MODES[mode]}", f"{run['step_bytes'] / 1e3:.0f}", *cells])
    return rows


def time_to_loss() -> str:
    headings = ["Model and wire", "kB that a host sends in a step", "Seconds", "Speed"]
    return (
        f"**The time until the validation loss is within {TOLERANCE:.0%} of Gloo's last**, on "
        f"{HOSTS} hosts at {MBITS} Mbit/s with an aggregator, from one run of seed {SEEDS[0]}:\n\n"
        f"{table(headings, [row for task in STEPS for row in time_rows(task)])}"
    )


STUDIES: dict[str, Callable[[], str]] = {
    **{f"{task}-loss": partial(losses, task) for task in STEPS},
    "time-to-loss": time_to_loss,
}
