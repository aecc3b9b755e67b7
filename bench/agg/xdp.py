"""The kernel's engine beside the daemon's. Each study returns its Markdown, and needs root.

Links are unshaped veths with native XDP. For the cost, one processor does all that the router does,
interrupts included. By perf, 45% of the kernel engine's time is veth copying each packet for XDP,
which a physical device does not do. Another 40% is the fan-out, and 13% is checking and folding.
"""

import contextlib
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from agg.xdp_experiments import HOSTS, ROUTER, SUMS
from harness.paths import BENCH, ROOT
from harness.report import table
from harness.runners import TORCH_VARIABLES, run_experiment, run_lab, with_harness

ROUNDS = 5
ENGINES = {"daemon": [], "kernel": ["--xdp"]}
CLEAR = {"NETFOLD_ENCRYPT": "off"}  # The kernel takes no other job, so both engines get such jobs.
SCRIPT = "agg/xdp_experiments.py"


def check_offload(engine: str, share: float) -> None:
    """`share` is the kernel's, of the bytes that were folded."""
    if (share > 0.5) != (engine == "kernel"):
        raise RuntimeError(f"the {engine} was to fold, and the kernel's share was {share:.1%}")


def run_watched(
    topology: str, engine: str, command: list[str], variables: dict[str, str]
) -> dict[str, Any]:
    """Returns the command's report, with the kernel's share."""
    watched = [*ENGINES[engine], sys.executable, str(BENCH / SCRIPT), "watch", *command]
    settings = with_harness(variables | CLEAR | {"NETFOLD_SPLIT": "equal"})
    report: dict[str, Any] = run_lab(topology, watched, settings)["result"]
    check_offload(engine, report["kernel"])
    return report


def pollers() -> set[int]:
    """The kernel's threads that receive on ports with the lab's names."""
    found = set()
    for path in Path("/proc").glob("[0-9]*/comm"):
        with contextlib.suppress(OSError):
            if path.read_text().startswith(tuple(f"napi/{host}-" for host in HOSTS)):
                found.add(int(path.parent.name))
    return found


def measure_cost(engine: str, gso: str) -> Any:
    others = pollers()
    with ThreadPoolExecutor() as pool:
        topology = f"star:hosts=8,gso={gso}"
        experiment = pool.submit(
            run_experiment, topology, "--aggs 0", "cost", engine, script=SCRIPT, **CLEAR
        )
        while engine == "kernel" and not experiment.done() and len(pollers() - others) < len(HOSTS):
            time.sleep(0.02)
        for thread in pollers() - others:
            os.sched_setaffinity(thread, {ROUTER})
        result = experiment.result()
    check_offload(engine, result["kernel"])
    return result


def forwarding() -> str:
    rows = []
    for gso in ("off", "on"):
        rounds = [[measure_cost(engine, gso) for engine in ENGINES] for _ in range(ROUNDS)]
        daemon, kernel = (
            statistics.median(run["packets"] / run["busy"] for run in runs)
            for runs in zip(*rounds, strict=True)
        )
        rows.append([f"GRO {gso}", f"{daemon:,.0f}", f"{kernel:,.0f}", f"{kernel / daemon:.2f}×"])
    return table(["Contributions for each CPU-second", "The daemon", "The kernel", "Ratio"], rows)


def promptness() -> str:
    def time_sum(hosts: int, engine: str) -> float:
        command = [*SUMS, "-b", "8", "-e", "8", "-n", "11", "-m", "500"]
        report = run_watched(f"star:hosts={hosts}", engine, command, {})
        return float(report["results"][0]["in_place"]["time_us"])

    rows = []
    for hosts in (2, 8):
        rounds = [[time_sum(hosts, engine) for engine in ENGINES] for _ in range(2 * ROUNDS)]
        daemon, kernel = map(statistics.median, zip(*rounds, strict=True))
        rows.append([f"{hosts} hosts", f"{daemon:.1f}", f"{kernel:.1f}", f"{kernel / daemon:.2f}×"])
    return table(["A sum of 8 bytes", "The daemon, µs", "The kernel, µs", "Ratio"], rows)


def bypass() -> str:
    tree = "leafspine:leaves=2,spines=1,hosts=4", "leaf1", "leaf2", "spine1"
    networks = {"A star": ("star:hosts=8", "switch"), "Two levels": tree}
    rows = []
    for name, (topology, *nodes) in networks.items():
        for title, keys in [(name, ""), ("… 1% loss each way", ",loss=1%")]:
            result = run_experiment(
                topology + keys, "--xdp", "shares", *nodes, script=SCRIPT, **CLEAR
            )
            rows.append(
                [title, f"{result['all']:,.0f}", f"{1 - result['kernel'] / result['all']:.3%}"]
            )
    return table(["A checked sum of 32 MiB on 8 hosts", "Packets", "That reached the daemon"], rows)


def fixed() -> str:
    example = [sys.executable, str(ROOT / "examples" / "fashion_mnist.py"), "--json"]
    variables = TORCH_VARIABLES | {"NETFOLD_WIRE": "fixed32"}
    own = run_watched("star:hosts=4", "kernel", example, variables)
    gloo = run_lab("star:hosts=4", [*example, "--backend", "gloo"], TORCH_VARIABLES)
    return (
        f"**The Fashion-MNIST example** gets {own['accuracy']:.2%} right after "
        f"{len(own['losses'])} steps on 4 hosts with `fixed32`, and {gloo['accuracy']:.2%} on "
        f"Gloo. The kernel folded {own['kernel']:.2%} of the bytes."
    )


STUDIES: dict[str, Callable[[], str]] = {
    "forwarding": forwarding,
    "promptness": promptness,
    "bypass": bypass,
    "fixed": fixed,
}
