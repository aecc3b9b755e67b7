"""How often the verdict names the fault that was drawn. Each study returns Markdown."""

import json
import random
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from diagnosis.faults import HOSTS, Run
from harness.cases import MIB
from harness.report import table
from harness.runners import run_experiment

RUNS = 100
AT_ONCE = 3  # labs, which add to each other's noise
FAULTS = {
    "none": "None",
    "late_rank": "A rank is 50 to 300 ms late",
    "slow_link": "A link has 1/4 to 1/2 of its rate",
    "loss": "A link loses 3 to 10%",
    "aggregator": "The aggregator is stopped for 99% of the time",
}


def draw(seed: int) -> Run:
    chance = random.Random(seed)
    fault = chance.choice(list(FAULTS))
    mbits = chance.choice([100, 200])
    amounts = {
        "late_rank": chance.uniform(0.05, 0.3),
        "slow_link": mbits * chance.uniform(0.25, 0.5),
        "loss": chance.uniform(0.03, 0.1),
    }
    return Run(
        fault=fault,
        rank=chance.randrange(HOSTS) if fault in amounts else -1,
        amount=round(amounts.get(fault, 0), 3),
        direction=chance.choice(["up", "down", "both"]),
        begins=chance.choice([0, 2]),
        mbits=mbits,
        size=chance.choice([MIB // 2, MIB, 2 * MIB]),
        compute=chance.choice([0, 0.02, 0.1]),
        aggregators=1 if fault == "aggregator" else chance.choice([0, 1]),
    )


def is_right(run: Run, result: Any) -> bool:
    blames_another = set(result["blamed"]) - {run.rank}
    return not blames_another and (run.fault == "none" or result["after"] is not None)


def attempt(run: Run) -> Any:
    topology = f"star:hosts={HOSTS},rate={run.mbits}Mbit"
    flags = f"--aggs {run.aggregators}"
    result = run_experiment(topology, flags, json.dumps(asdict(run)), script="diagnosis/faults.py")
    if not is_right(run, result):
        print(run, *result["verdicts"], sep="\n  ", file=sys.stderr)
    return result


def verdicts() -> str:
    runs = [draw(seed) for seed in range(RUNS)]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        results = list(pool.map(attempt, runs))
    rows = []
    for fault, title in FAULTS.items():
        own = [pair for pair in zip(runs, results, strict=True) if pair[0].fault == fault]
        times = [result["after"] for _, result in own if result["after"] is not None]
        rows.append(
            [
                title,
                f"{sum(is_right(*pair) for pair in own)} of {len(own)}",
                str(sum(bool(set(result["blamed"]) - {run.rank}) for run, result in own)),
                f"{statistics.median(times):.1f} s, {max(times):.1f} s" if times else "",
            ]
        )
    headings = ["Fault", "Right", "Ever blamed another rank", "After: median, most"]
    return (
        f"**Verdicts** on {RUNS} jobs of {HOSTS} hosts, each with a fault, a rank, a rate and a"
        f" size drawn at random, with or without an aggregator:\n\n{table(headings, rows)}"
    )


STUDIES: dict[str, Callable[[], str]] = {"verdicts": verdicts}
