"""Runs netfold beside MPI and Gloo in the lab: run.py [CASE...]

The keys of PARTS stand for the parts of docs/performance.md, and rewrite them. With no case named,
it runs them all.
"""

import statistics
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial

from agg import xdp
from client import dense, modes
from controller import endurance, faults_and_sharing
from diagnosis import page, verdicts
from fast import costs, latency, sharded, threads, unshaped
from gradients import gain
from gradients import studies as compression
from harness import report
from harness.cases import CASES, Case, Workload
from harness.mpis import DEBIANS, NEWER, Mpi, installed
from harness.paths import BUILD
from harness.runners import run_gloo, run_mpi, run_netfold
from harness.steal_time import undisturbed
from inference import models
from mpi import shim
from nccl import collnet, net
from networks import congestion, encryption, interfaces, tcp
from planning import optics, plans
from python import collectives, convergence, unedited
from reduce import codec_rates
from table import study as widest
from tools import apps, checkpoints, doctor, logs, readers

SHAPED_ROUNDS = 3
UNSHAPED_ROUNDS = 9  # the processors are the limit there, and they are noisier than links
FINALISTS = 2  # of each MPI's algorithms, those that run in every round
PARTS = {
    "gain": gain.STUDIES,
    "fast": costs.STUDIES | threads.STUDIES | unshaped.STUDIES | latency.STUDIES | sharded.STUDIES,
    "table": widest.STUDIES,
    "dense": dense.STUDIES,
    "compression": compression.STUDIES | codec_rates.STUDIES,
    "collectives": collectives.STUDIES,
    "nccl": collnet.STUDIES | net.STUDIES,
    "shim": shim.STUDIES,
    "unedited": unedited.STUDIES,
    "convergence": convergence.STUDIES,
    "networks": congestion.STUDIES | encryption.STUDIES | interfaces.STUDIES | tcp.STUDIES,
    "flexible": modes.STUDIES,
    "plans": plans.STUDIES,
    "service": faults_and_sharing.STUDIES,
    "diagnosis": verdicts.STUDIES | page.STUDIES,
    "endurance": endurance.STUDIES,
    "tools": apps.STUDIES,
    "logs": logs.STUDIES,
    "checkpoints": checkpoints.STUDIES,
    "doctor": doctor.STUDIES,
    "files": readers.STUDIES,
    "optics": optics.STUDIES,
    "inference": models.STUDIES,
    "xdp": xdp.STUDIES,
}
STUDIES = {name: study for part in PARTS.values() for name, study in part.items()}
CASE_NAMES = [case.name for case in CASES]  # they belong to "dense"


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def pick_algorithms(workload: Workload, mpi: Mpi) -> list[str]:
    """Tries each algorithm briefly. One that takes thrice as long as the quickest is cut short."""
    trial = replace(workload, samples=1 if workload.mbits else workload.samples)
    seconds = {}
    limit = 30.0
    for algorithm in mpi.algorithms:
        start = time.monotonic()
        seconds[algorithm] = run_mpi(trial, mpi, algorithm, warm_ups=0, time_limit=limit)
        limit = min(limit, 3 * (time.monotonic() - start))
    return sorted(seconds, key=seconds.__getitem__)[:FINALISTS]


def measure(workload: Workload, cases: list[Case]) -> list[report.Row]:
    """Each round runs every contender once, so that a slow spell of the machine hits them all."""
    rows = [report.Row(case) for case in cases]
    if not cases[0].peers:
        return [replace(row, runs=[undisturbed(partial(run_netfold, row.case))]) for row in rows]
    mpis = [DEBIANS, *(installed(NEWER) if any(case.newer_peers for case in cases) else [])]
    times: dict[Mpi, dict[str, list[float]]] = {
        mpi: {algorithm: [] for algorithm in pick_algorithms(workload, mpi)} for mpi in mpis
    }
    gloo = []
    for _ in range(SHAPED_ROUNDS if workload.mbits else UNSHAPED_ROUNDS):
        for row in rows:
            row.runs.append(undisturbed(partial(run_netfold, row.case)))
        for mpi in mpis:
            for algorithm, seconds in times[mpi].items():
                seconds.append(undisturbed(partial(run_mpi, workload, mpi, algorithm)))
        if any(case.way_in == "torch" for case in cases):
            gloo.append(undisturbed(partial(run_gloo, workload)))
    best = {
        mpi: min(report.Best(statistics.median(runs), name) for name, runs in times[mpi].items())
        for mpi in mpis
    }
    return [replace(row, mpis=best, gloo=statistics.median(gloo or [0])) for row in rows]


def measure_cases(names: list[str]) -> list[report.Row]:
    groups = defaultdict(list)
    for case in CASES:
        if case.name in names:
            groups[case.workload].append(case)
    rows = []
    for number, (workload, cases) in enumerate(groups.items(), 1):
        say(f"[{number}/{len(groups)}] {workload.topology}, {workload.size} bytes")
        rows += measure(workload, cases)
    return sorted(rows, key=lambda row: CASES.index(row.case))


def run(names: list[str], part: str = "") -> None:
    rows = measure_cases(names)
    texts = [report.machine(), *report.tables(rows)]
    for name, study in STUDIES.items():
        if name in names:
            say(name)
            texts.append(study())
    print(text := "\n\n".join(texts))
    if part:
        report.publish(part, text)
    if part and rows:
        report.plot(rows)


def main() -> None:
    names = sys.argv[1:] or list(PARTS)
    known = [*PARTS, *CASE_NAMES, *STUDIES]
    if not set(names) <= set(known):
        sys.exit(f"The cases are: {' '.join(known)}")
    subprocess.run(
        ["cmake", "--build", BUILD, "-t", "bench-programs"], stdout=subprocess.DEVNULL, check=True
    )
    for mpi in [DEBIANS, *installed(NEWER)]:
        mpi.build()
    for part in PARTS:
        if part in names:
            run([*PARTS[part], *(CASE_NAMES if part == "dense" else [])], part)
    if set(names) - set(PARTS):
        run(names)


if __name__ == "__main__":
    main()
