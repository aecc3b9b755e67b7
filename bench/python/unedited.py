"""Scripts that know nothing of netfold, under netfold exec and on Gloo. Each study returns its
Markdown."""

import shlex
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from harness.cases import MIB, Workload
from harness.paths import BENCH, ROOT
from harness.report import milliseconds, table
from harness.runners import NETFOLD, in_lab
from harness.steal_time import undisturbed

ROUNDS = 3
STEPS = 20
WORKLOAD = Workload(4, 0, 500)
SCRIPTS = [  # the title, the file, and the model's width
    ("DDP, three dense layers", "with_ddp.py", 2048),
    ("Hugging Face's Trainer, GPT-2 of two blocks", "with_trainer.py", 512),
]
REPORT = "/run/report.json"
VARIABLES = {
    "GLOO_SOCKET_IFNAME": "eth0",
    "TORCH_CPP_LOG_LEVEL": "ERROR",
    "HF_HUB_OFFLINE": "1",
    "TRANSFORMERS_VERBOSITY": "error",
}

Run = dict[str, Any]


def train(script: str, width: int, *prefix: str) -> Run:
    """Returns the script's report, with the aggregator's counters added."""
    path = ROOT / "tests" / "system" / "programs" / "unedited" / script
    words = [*prefix, sys.executable, path, REPORT, "--width", width, "--steps", STEPS]
    rank = f"{shlex.join(map(str, words))} >/dev/null"
    leader = [
        sys.executable,
        str(BENCH / "harness/aggregator_cost.py"),
        "sh",
        "-c",
        f"{rank} && cat {REPORT}",
    ]
    shell = f'if [ "$RANK" = 0 ]; then exec {shlex.join(leader)}; else exec {rank}; fi'
    return in_lab(WORKLOAD, ["sh", "-c", shell], VARIABLES)


def offloaded_share(run: Run) -> float:
    """The bytes that the aggregator folded, over those of all ranks' gradients."""
    return float(run["aggregator"]["folded_bytes"] / (run["ranks"] * STEPS * run["gradient_bytes"]))


def compare(script: str, width: int) -> list[str]:
    ours, gloos = [], []
    for _ in range(ROUNDS):
        ours.append(undisturbed(partial(train, script, width, NETFOLD, "exec", "--")))
        gloos.append(undisturbed(partial(train, script, width)))
    seconds, gloo_seconds = (
        statistics.median(run["seconds"] for run in runs) for runs in (ours, gloos)
    )
    gap = max(
        abs(loss - gloo_loss)
        for run, gloo in zip(ours, gloos, strict=True)
        for loss, gloo_loss in zip(run["losses"], gloo["losses"], strict=True)
    )
    return [
        f"{ours[0]['gradient_bytes'] / MIB:.0f}",
        milliseconds(seconds),
        milliseconds(gloo_seconds),
        f"{gloo_seconds / seconds:.2f}×",
        f"{min(map(offloaded_share, ours)):.2f}",
        f"{gap:.0e}",
    ]


def training_steps() -> str:
    rows = [[title, *compare(script, width)] for title, script, width in SCRIPTS]
    heads = ["Script", "Gradients, MiB", "Step, ms", "On Gloo", "Speed", "Folded", "Gap in loss"]
    return (
        f"**A training step under `netfold exec`**, on {WORKLOAD.hosts} hosts at {WORKLOAD.mbits} "
        f"Mbit/s. It is the median of {ROUNDS} runs of {STEPS} steps.\n*Folded* is the bytes that "
        f"the aggregator folded over those of all gradients, and the gap is the largest from "
        f"Gloo's loss.\n\n{table(heads, rows)}"
    )


STUDIES: dict[str, Callable[[], str]] = {"unedited-steps": training_steps}
