"""Schedules of optical circuits, which are modelled, and the lab's emulated circuit switch.

The slots of `milp` can cost it a little, so the yardstick for small cases is the better of `milp`
and `best`. The Gavel project derived the trace from Microsoft's Philly trace. It gives each job's
model, steps, arrival and GPUs, and docs/optics.md says what else is assumed. Means are over all
jobs, also those that send nothing.
"""

import math
import os
import random
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from client.modes import ROUNDS
from controller.experiments import BITS, COMPUTE, TRAININGS
from harness.report import DOCS, save, start_figure, table
from harness.runners import run_experiment
from harness.steal_time import undisturbed
from planning.plans import ask

SMALL_CASES = 50
MILP_TRIES = ["8s", "16s --slot 50ms", "60s --slot 100ms"]  # until it finds a schedule
HEURISTICS = ["static", "no-agg", "largest-first", "interleaved"]
CLUSTER = "optical:racks=32,circuit=100G,hosts={},rate={}G,ports={}"
CLUSTERS = [(8, 400, 2), (4, 400, 2), (8, 100, 2), (8, 400, 4)]  # hosts, their Gbit/s, ports
DELAYS = [10e-6, 100e-6, 1e-3, 10e-3, 25e-3, 100e-3, 200e-3]
LAB = "optical:racks=4,hosts=2,rate=400M,ports=2,circuit=100M,reconfigure=100ms"


def schedule(topology: str, jobs: object, *flags: str) -> dict[str, Any]:
    report = ask("optics", "schedule", topology, jobs, *flags)
    return {each["policy"]: each for each in report["results"]} | {"bound": report["lower_bound"]}


def schedule_rows(topology: str, rows: list[list[object]], *flags: str) -> dict[str, Any]:
    lines: list[list[object]] = [
        ["name", "arrival", "workers", "size", "compute", "iterations"],
        *rows,
    ]
    with tempfile.TemporaryDirectory() as folder:
        jobs = Path(folder, "jobs.tsv")
        jobs.write_text("".join("\t".join(map(str, line)) + "\n" for line in lines))
        return schedule(topology, jobs, *flags)


def hosts(numbers: Iterable[int]) -> str:
    return ",".join(f"h{number}" for number in numbers)


def small_case(seed: int) -> dict[str, float]:
    draw = random.Random(seed)
    racks = draw.randint(3, 5)
    rows: list[list[object]] = [
        [
            f"job{job}",
            f"{25 * draw.randint(0, 4)}ms",
            hosts(draw.sample(range(1, 2 * racks + 1), draw.randint(3, 6))),
            f"{250 * draw.randint(2, 8)}MB",
            f"{25 * draw.randint(1, 4)}ms",
            draw.randint(1, 3),
        ]
        for job in range(draw.randint(2, 4))
    ]
    topology = f"optical:racks={racks},hosts=2,rate=400G,ports=2,circuit=100G,reconfigure=25ms"
    policies = ",".join([*HEURISTICS, "best", "milp"])
    for effort in MILP_TRIES:
        with suppress(subprocess.CalledProcessError):
            found = schedule_rows(
                topology, rows, *f"--policy {policies} --time-limit {effort}".split()
            )
            means = {name: each["mean_completion_seconds"] for name, each in found.items()}
            return means | {"gap": found["milp"]["gap"] if effort == MILP_TRIES[0] else math.nan}
    raise RuntimeError(f"milp solves case {seed} in no way")


def small() -> str:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        cases = list(pool.map(small_case, range(SMALL_CASES)))
    proven = [case for case in cases if case["gap"] < 0.01]

    def excess(name: str, among: list[dict[str, float]]) -> list[float]:
        return [case[name] / min(case["milp"], case["best"]) - 1 for case in among]

    rows = [
        [
            f"`{name}`",
            f"{statistics.mean(excess(name, cases)):.1%}",
            f"{max(excess(name, cases)):.1%}",
            f"{statistics.mean(excess(name, proven)):.1%}",
            str(sum(case[name] < case["best"] for case in cases)),
        ]
        for name in [*HEURISTICS, "best", "milp"]
    ]
    gaps = [case["gap"] for case in cases if not math.isnan(case["gap"])]
    headings = [
        f"{SMALL_CASES} small cases",
        "Above the better of `milp` and `best`: mean",
        "worst",
    ]
    headings += [f"mean of the {len(proven)} with a gap under 1%", "Cases where it beats `best`"]
    return (
        f"{table(headings, rows)}\n\n`milp` found a schedule on its default slots in {len(gaps)} "
        f"cases, with a mean gap of {statistics.mean(gaps):.1%}."
    )


def saving(found: dict[str, Any], name: str, baseline: str) -> float:
    return float(
        1
        - found[name]["mean_communication_seconds"] / found[baseline]["mean_communication_seconds"]
    )


def plot_delays(sweep: list[dict[str, Any]]) -> None:
    figure, axes = start_figure(3)
    for baseline, colour in (("static", "#0072b2"), ("no-agg", "#e69f00")):
        savings = [100 * saving(found, "best", baseline) for found in sweep]
        axes.semilogx(DELAYS, savings, "o-", color=colour, label=f"best, against {baseline}")
    axes.set_xticks(DELAYS, [f"{delay * 1e3:g}" for delay in DELAYS])
    axes.set_ylim(0, 100)
    axes.set_xlabel("Reconfiguration delay, ms")
    axes.set_ylabel("Communication time saved, %")
    axes.set_title("The Philly trace on 32 racks (modelled)")
    axes.legend(frameon=False)
    save(figure, DOCS / "optics.svg")


def philly() -> str:
    trace = Path(os.environ.get("NETFOLD_TEST_DATA", ""), "traces", "philly-gavel.tsv")
    if not trace.exists():
        return "Skipped: `NETFOLD_TEST_DATA` names no folder with `traces/philly-gavel.tsv`."

    def compare(cluster: tuple[int, int, int], delay: float) -> dict[str, Any]:
        flags = ["--policy", "static,no-agg,best", "--reconfigure", f"{delay * 1e6:.0f}us"]
        return schedule(CLUSTER.format(*cluster), trace, *flags)

    sweep = [compare(CLUSTERS[0], delay) for delay in DELAYS]
    plot_delays(sweep)
    runs = [(CLUSTERS[0], DELAYS[i], sweep[i]) for i in (4, 0, -1)]
    runs += [(cluster, DELAYS[4], compare(cluster, DELAYS[4])) for cluster in CLUSTERS[1:]]
    rows = [
        [
            "{} hosts of {} Gbit/s, {} ports".format(*cluster),
            f"{delay * 1e3:g}",
            f"{found['static']['mean_communication_seconds']:,.0f}",
            *(f"{saving(found, 'best', baseline):.1%}" for baseline in ("static", "no-agg")),
            f"{saving(found, 'bound', 'static'):.1%}",
            f"{found['best']['seconds']:.1f}",
        ]
        for cluster, delay, found in runs
    ]
    headings = ["Each of 32 racks", "Delay, ms", "`static`'s mean communication, s"]
    headings += ["`best` below `static`", "below `no-agg`", "The bound below `static`"]
    return table([*headings, "Time for `best`, s"], rows)


def gaps_at_changes(result: Any, name: str) -> tuple[list[float], list[float]]:
    """Of a job's iterations, those in which circuits changed, and all."""
    spans = list(zip(result["ends"][name], result["ends"][name][1:], strict=False))
    hit = [b - a for a, b in spans if any(a - 0.1 < at < b + 0.1 for at in result["changes"])]
    return hit, [b - a for a, b in spans]


def rewiring() -> str:
    jobs: list[list[object]] = [
        [name, arrival, hosts(numbers), BITS // 8, COMPUTE, iterations]
        for name, (arrival, numbers, iterations) in TRAININGS.items()
    ]
    planned = schedule_rows(LAB, jobs)["best"]["completion_seconds"]
    rounds = [
        undisturbed(lambda: run_experiment(LAB, "--controller", "trainings")) for _ in range(ROUNDS)
    ]
    rows = []
    for name, (arrival, numbers, iterations) in TRAININGS.items():
        taken = statistics.median(result["ends"][name][-1] - arrival for result in rounds)
        gaps = [gaps_at_changes(result, name) for result in rounds]
        hit = [gap for each, _ in gaps for gap in each]
        offloaded = min(result["offloaded"][name] for result in rounds) / (iterations * BITS / 8)
        racks = sorted({str((number + 1) // 2) for number in numbers})
        rows.append(
            [
                f"Racks {', '.join(racks)}, from {arrival} s",
                f"{planned[name]:.2f}",
                f"{taken:.2f} ({taken / planned[name] - 1:+.1%})",
                f"{offloaded:.0%}",
                f"{statistics.median(gaps[0][1]):.3f}",
                f"{max(hit):.3f}" if hit else "no change",
            ]
        )
    headings = ["Job", "`best`'s schedule, s", "In the lab, s", "Offloaded", "Usual iteration, s"]
    changes = ", ".join(str(len(result["changes"])) for result in rounds)
    text = table([*headings, "Longest while circuits changed, s"], rows)
    return f"{text}\n\nReconfigurations in each round: {changes}."


STUDIES: dict[str, Callable[[], str]] = {"small": small, "philly": philly, "rewiring": rewiring}
