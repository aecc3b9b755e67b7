"""Failures, sharing and scale, with every result checked. Each study returns its Markdown.

Four ranks sum 8 MiB again and again. Their checks are within the times, and take a few percent of
the rates. The traffic that forces a new plan is UDP that does not back off.

The 1,000 ranks share the cores with the controller, and their TLS handshakes take most of the time.
An OpenSSL that is set to prefer P-384 is many times as slow at those as with its default, X25519,
so both settings are timed.
"""

import os
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from client.modes import ROUNDS
from controller.experiments import BITS
from harness.cases import MIB
from harness.report import table
from harness.runners import run_experiment
from harness.steal_time import undisturbed
from planning.plans import ask

LINK = 500e6
STAR = "star:hosts=4,rate=500M"
SPINES = """version: 1
nodes:
  h[1-4]: {role: host}
  leaf[1-2]: {role: switch, agg: {}}
  spine[1-2]: {role: switch, agg: {}}
links:
  - {a: "h[1-2]", b: leaf1, rate: 400Mbit}
  - {a: "h[3-4]", b: leaf2, rate: 400Mbit}
  - {a: leaf1, b: spine1, rate: 200Mbit%s}
  - {a: leaf1, b: spine2, rate: 200Mbit}
  - {a: leaf2, b: "spine[1-2]", rate: 200Mbit}
"""
FLOOD = 160  # Mbit/s
RECOVERED = 0.85
TIMEOUT = 5


def spread(seconds: list[float]) -> list[str]:
    return [f"{statistics.median(seconds):.2f}", f"{max(seconds):.2f}"]


def failover() -> str:
    rows = []
    for how, (name, times) in enumerate([("`kill -9`", 200), ("Frozen", 5), ("Cut off", 5)]):
        result = run_experiment(STAR, "--aggs 0", "fail_aggregator", how, times)
        counts = [str(times), str(result["failovers"]), f"{result['usual']:.2f}"]
        rows.append([name, *counts, *spread(result["gaps"]), spread(result["returns"])[0]])
    headings = ["The aggregator", "Times", "Failovers", "Usual operation, s"]
    return table(
        [*headings, "Longest operation: median, s", "worst, s", "Taken back after, s"], rows
    )


def deaths() -> str:
    names = {0: "Killed", TIMEOUT: f"Frozen, with `NETFOLD_TIMEOUT={TIMEOUT}`"}
    rows = [
        [name, *spread(run_experiment("star:hosts=20", "", "death", timeout, 6))]
        for timeout, name in names.items()
    ]
    return table(["One rank of 20, 6 times", "All others know: median, s", "worst, s"], rows)


def middle(experiment: Callable[[], Any], figure: Callable[[Any], float]) -> Any:
    """The round with the median figure."""
    return sorted((undisturbed(experiment) for _ in range(ROUNDS)), key=figure)[ROUNDS // 2]


def jain(rates: list[float]) -> float:
    return sum(rates) ** 2 / (len(rates) * sum(rate**2 for rate in rates))


def sharing() -> str:
    def row(name: str, rates: list[float], outcome: str) -> list[str]:
        return [
            name,
            ", ".join(f"{rate / 1e6:.0f}" for rate in rates),
            f"{sum(rates) / LINK:.1%}",
            outcome,
        ]

    rows = []
    for queue in ("4MiB", "256KiB"):
        experiment = partial(run_experiment, f"{STAR},queue={queue}", "--controller", "share")
        rates = middle(partial(experiment, 1, 1, 1, 1), jain)
        rows.append(
            row(f"Four equal jobs, {queue} queues", rates, f"Jain's index {jain(rates):.3f}")
        )
        rates = middle(partial(experiment, 2, 1), lambda rates: rates[0] / rates[1])
        rows.append(row(f"Weights 2:1, {queue} queues", rates, f"{rates[0] / rates[1]:.2f}:1"))
    result = middle(
        partial(run_experiment, f"{STAR},queue=256KiB", "--controller", "beside_tcp"),
        lambda result: result["tcp"],
    )
    rows.append(
        row(
            "A job and a CUBIC flow, 256KiB queues",
            [result["job"], result["tcp"]],
            f"CUBIC has {result['tcp'] / LINK:.0%}",
        )
    )
    return table(["On 500 Mbit/s links", "Mbit/s", "Of the link", "Outcome"], rows)


def recovery(times: list[float], start: float, end: float, best: float) -> tuple[float, float]:
    """How long until every run of two operations is quick enough, and the rate from then on."""
    within = [at for at in times if start <= at <= end]
    slow = [
        i
        for i in range(len(within) - 2)
        if 2 * BITS / (within[i + 2] - within[i]) < RECOVERED * best
    ]
    good = within[slow[-1] + 1 if slow else 0 :]
    return good[0] - start, BITS * (len(good) - 1) / (good[-1] - good[0])


def replanning() -> str:
    with tempfile.TemporaryDirectory() as folder:
        free, loaded = Path(folder, "free.yaml"), Path(folder, "loaded.yaml")
        free.write_text(SPINES % "")
        loaded.write_text(SPINES % f", load: {FLOOD}Mbit")
        bests = [ask("plan", path)["jobs"][0]["bound_bps"] for path in (loaded, free)]
        rounds = [
            undisturbed(partial(run_experiment, str(free), "--controller", "loaded_spine", FLOOD))
            for _ in range(ROUNDS)
        ]
    rows = []
    for phase, name in enumerate(["takes 80% of one spine link", "ends"]):
        spans = [
            (result, (result["start"], result["end"], result["times"][-1])[phase : phase + 2])
            for result in rounds
        ]
        outcomes = [
            recovery(result["times"], span[0], span[1], bests[phase]) for result, span in spans
        ]
        rate = statistics.median(rate for _, rate in outcomes)
        rows.append(
            [
                name,
                f"{bests[phase] / 1e6:.0f}",
                *spread([delay for delay, _ in outcomes]),
                f"{rate / bests[phase]:.1%}",
            ]
        )
    headings = [
        "Other traffic",
        "Best, Mbit/s",
        "At 85% of it after: median, s",
        "worst, s",
        "From then on",
    ]
    replans = ", ".join(str(result["replans"]) for result in rounds)
    return f"{table(headings, rows)}\n\nThe three runs, of 40 s each, took {replans} new plans."


def describe_footprint(footprint: list[int]) -> str:
    return f"{footprint[0] / MIB:.2f} MiB, {footprint[1]} descriptors"


def churn() -> str:
    result = run_experiment("star:hosts=4,rate=10G", "--controller", "many", 64)
    offloaded = result["offloaded"] / result["contributed"]
    text = f"64 jobs of 4 ranks at once: all right, with {offloaded:.1%} of their bytes offloaded."
    result = run_experiment("star:hosts=4,rate=10G", "--controller", "churn", 10_000)
    rows = [
        [name, *(describe_footprint(each[process]) for each in result["readings"])]
        for name, process in (("Controller", "netfold-control"), ("Aggregator", "netfold-agg"))
    ]
    return f"{text}\n\n" + table(
        ["Short jobs", "After 1,000", f"After {result['admitted']:,.0f}"], rows
    )


def communicators() -> str:
    rows = []
    for name, flags in (
        ("None", "--aggs 0"),
        ("An aggregator", "--aggs 1"),
        ("Both", "--controller"),
    ):
        run = partial(run_experiment, "star:hosts=4,rate=10G", flags, "communicators", 500)
        runs = [undisturbed(run) for _ in range(ROUNDS)]
        result = {key: statistics.median(each[key] for each in runs) for key in runs[0]}
        counts = [f"{result[key]:.0f}" for key in ("descriptors", "threads")]
        rows.append([name, f"{result['cycle']:.2f}", *counts, f"{result['memory'] / MIB:.0f}"])
    heads = ["Making and freeing one, ms", "Descriptors with 500", "Threads", "Memory, MiB"]
    return table(["Communicators of 4 ranks; daemons", *heads], rows)


def admission() -> str:
    rows = []
    for name, variables in (
        ("This machine's", {}),
        ("OpenSSL's defaults", {"OPENSSL_CONF": os.devnull}),
    ):
        result = run_experiment(
            "star:hosts=20,rate=10G", "--controller", "large", 1000, **variables
        )
        rows.append([name, *(f"{result[key]:.2f}" for key in ("admitted", "cpu", "summed"))])
    return table(
        [
            "1,000 ranks; TLS settings",
            "Admitted, s",
            "The controller's CPU, s",
            "First sum done, s",
        ],
        rows,
    )


STUDIES: dict[str, Callable[[], str]] = {
    "failover": failover,
    "deaths": deaths,
    "sharing": sharing,
    "replanning": replanning,
    "churn": churn,
    "communicators": communicators,
    "admission": admission,
}
