"""Runs the benchmarks, and prints their results: run.py [NAME...]

A name is that of a group, a study or a case. With no name, everything runs. A study that has
markers in docs/performance.md also rewrites its table there, and all cases together the first plot.

A case is timed as a barrier and then the call, on the slowest rank, after a warm-up and a checked
result. A run gives the median of its samples, and the report has the median of the rounds. Each of
an MPI's allreduce algorithms gets a trial, and the best two run in every round.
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
GROUPS = {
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
STUDIES = {name: study for group in GROUPS.values() for name, study in group.items()}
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


def measure_cases(names: set[str]) -> list[report.Row]:
    groups = defaultdict(list)
    for case in CASES:
        if case.name in names:
            groups[case.workload].append(case)
    rows = []
    for number, (workload, cases) in enumerate(groups.items(), 1):
        say(f"[{number}/{len(groups)}] {workload.topology}, {workload.size} bytes")
        rows += measure(workload, cases)
    return sorted(rows, key=lambda row: CASES.index(row.case))


def expand(names: list[str]) -> set[str]:
    """Replaces each group by its studies and cases."""
    members = {member for name in names for member in GROUPS.get(name, [name])}
    return members | set(CASE_NAMES if "dense" in names else [])


def run(names: set[str]) -> None:
    print(report.machine(), flush=True)
    rows = measure_cases(names)
    for text in report.tables(rows):
        print(f"\n{text}", flush=True)
    if names >= set(CASE_NAMES):
        report.plot(rows)
    for name, study in STUDIES.items():
        if name in names:
            say(name)
            results = study()
            print(f"\n{results}", flush=True)
            report.publish(name, results)


def main() -> None:
    names = sys.argv[1:] or list(GROUPS)
    known = list(dict.fromkeys([*GROUPS, *CASE_NAMES, *STUDIES]))
    if not set(names) <= set(known):
        sys.exit(f"The cases are: {' '.join(known)}")
    subprocess.run(
        ["cmake", "--build", BUILD, "-t", "bench-programs"], stdout=subprocess.DEVNULL, check=True
    )
    for mpi in [DEBIANS, *installed(NEWER)]:
        mpi.build()
    run(expand(names))


if __name__ == "__main__":
    main()
