"""Runs one workload once in the lab, on netfold, an MPI or Gloo."""

import json
import math
import os
import shlex
import subprocess
import sys
from typing import Any

from harness.cases import Case, Workload
from harness.mpis import DEBIANS, Mpi
from harness.paths import BENCH, BUILD, ROOT

NETFOLD = str(BUILD / "bin" / "netfold")
SHIM = BUILD / "lib" / "libnetfold-mpi.so"
TIME_LIMIT = 600  # seconds
STALLED = math.inf  # the time of a peer that does not finish

TORCH_VARIABLES = {
    "GLOO_SOCKET_IFNAME": "eth0",
    "TORCH_CPP_LOG_LEVEL": "ERROR",
    "PYTHONPATH": str(ROOT / "python"),
    "LD_LIBRARY_PATH": str(BUILD / "lib"),
}


def run_lab(
    topology: str,
    arguments: list[str],
    variables: dict[str, str],
    time_limit: float = TIME_LIMIT,
) -> dict[str, Any]:
    """Returns the JSON that the command prints. No setting of the caller's leaks into the lab.

    Compression is off unless `variables` sets it, since made-up values shrink more than real ones.
    """
    inherited = {name: value for name, value in os.environ.items() if "NETFOLD_" not in name}
    output = subprocess.run(
        [NETFOLD, "lab", topology, *arguments],
        env=inherited | {"NETFOLD_COMPRESS": "off"} | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        timeout=time_limit,
        check=True,
    )
    report: dict[str, Any] = json.loads(output.stdout)
    return report


def with_harness(variables: dict[str, str]) -> dict[str, str]:
    """Lets a script in the lab import the benchmarks' packages."""
    paths = filter(None, [str(BENCH), variables.get("PYTHONPATH")])
    return variables | {"PYTHONPATH": ":".join(paths)}


def run_experiment(
    topology: str,
    flags: str,
    *arguments: object,
    script: str = "controller/experiments.py",
    **variables: str,
) -> Any:
    """Runs a script once inside a lab, and returns the result that it prints."""
    command = ["--once", *flags.split(), sys.executable, str(BENCH / script), *map(str, arguments)]
    return run_lab(topology, command, with_harness(variables), time_limit=3600)["result"]


def in_lab(
    workload: Workload,
    arguments: list[str],
    variables: dict[str, str],
    time_limit: float = TIME_LIMIT,
) -> dict[str, Any]:
    return run_lab(workload.topology, arguments, variables, time_limit)


def run_netfold(case: Case) -> dict[str, Any]:
    """Returns the benchmark's report, with "seconds" and the aggregator's costs added."""
    load = case.workload
    if case.way_in == "mpi":
        return {"seconds": time_mpi(load, [load.size], shim=True)[0]}
    if case.way_in == "torch":
        return {"seconds": time_torch(load, "netfold")}
    bench = f"{shlex.quote(NETFOLD)} bench allreduce --json -b {load.size} -e {load.size}"
    bench += f" -n {load.samples} -m {load.repeats}"
    watch = (
        shlex.join([sys.executable, str(BENCH / "harness/aggregator_cost.py")])
        if case.aggregators
        else ""
    )
    script = f'if [ "$NETFOLD_RANK" = 0 ]; then exec {watch} {bench}; else exec {bench}; fi'
    report = in_lab(load, ["--aggs", str(case.aggregators), "sh", "-c", script], case.variables)
    report["seconds"] = report["results"][0]["in_place"]["time_us"] / 1e6
    return report


def time_torch(workload: Workload, backend: str, time_limit: float = TIME_LIMIT) -> float:
    numbers = map(str, (workload.size, 1, workload.samples, workload.repeats))
    program = [sys.executable, str(BENCH / "python/torch_allreduce.py"), backend, *numbers]
    aggregators = ["--aggs", str(int(backend == "netfold"))]
    return float(in_lab(workload, [*aggregators, *program], TORCH_VARIABLES, time_limit)["seconds"])


def run_gloo(workload: Workload) -> float:
    try:
        return time_torch(workload, "gloo", time_limit=30 + 5 * workload.hosts)
    except subprocess.TimeoutExpired:
        return STALLED


def time_mpi(
    workload: Workload,
    sizes: list[int],
    mpi: Mpi = DEBIANS,
    algorithm: str = "default",
    shim: bool = False,
    warm_ups: int = 1,
    time_limit: float = TIME_LIMIT,
) -> list[float]:
    numbers = map(str, (warm_ups, workload.samples, workload.repeats, *sizes))
    program = ["env", f"LD_PRELOAD={SHIM if shim else ''}", str(mpi.program()), *numbers]
    arguments = ["--aggs", str(int(shim)), "--once", *mpi.launch(workload.hosts), *program]
    variables = mpi.variables | mpi.algorithms[algorithm]
    return list(in_lab(workload, arguments, variables, time_limit)["seconds"])


def run_mpi(
    workload: Workload, mpi: Mpi, algorithm: str, warm_ups: int = 1, time_limit: float = 60
) -> float:
    try:
        return time_mpi(workload, [workload.size], mpi, algorithm, False, warm_ups, time_limit)[0]
    except subprocess.TimeoutExpired:
        return STALLED
