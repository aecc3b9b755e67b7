"""Experiments on the kernel's engine, which xdp.py runs inside the lab.

Usage: xdp_experiments.py EXPERIMENT [WORD...]. Each prints its result as JSON.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.cluster import SWITCH, Job, await_folding, metric, on
from harness.runners import NETFOLD

HOSTS = [f"h{number + 1}" for number in range(8)]
ROUTER, RANKS = 0, 1  # their processors
SUMS = [NETFOLD, "bench", "allreduce", "-d", "int32", "--json"]
LARGE = [*SUMS, "-b", "32M", "-e", "32M", "-m", "1", "-w", "0"]


def shell(node: str, command: str) -> None:
    subprocess.run(on(node, "sh", "-ec", command), stdout=subprocess.DEVNULL, check=True)


def busy_seconds(processor: int) -> float:
    """The origin is arbitrary. The kernel times idling exactly, and only samples the rest."""
    fields = Path("/proc/stat").read_text().splitlines()[1 + processor].split()
    idle, waiting, stolen = (int(fields[index]) for index in (4, 5, 8))
    return time.monotonic() - (idle + waiting + stolen) / os.sysconf("SC_CLK_TCK")


def steer(node: str, port: str, processor: int) -> None:
    shell(node, f"echo {1 << processor:x} >/sys/class/net/{port}/queues/rx-0/rps_cpus")


def read_meters() -> dict[str, float]:
    packets = metric(SWITCH, 9411, "netfold_packets_accepted_total")
    return {"packets": packets, "busy": busy_seconds(ROUTER), "seconds": time.monotonic()}


def kernel_share() -> dict[str, float]:
    """Of the bytes that the switch has folded."""
    try:
        kernel = metric(SWITCH, 9411, "netfold_xdp_folded_bytes_total")
    except StopIteration:  # It runs without --xdp.
        kernel = 0
    return {"kernel": kernel / metric(SWITCH, 9411, "netfold_folded_bytes_total")}


def cost(engine: str) -> dict[str, float]:
    """One processor does all that the router does, and the other all that the hosts do."""
    os.sched_setaffinity(0, {RANKS})
    flags = ["--xdp", ",".join(HOSTS)] if engine == "kernel" else []
    daemon = [NETFOLD, "agg", "--listen", SWITCH, "--http", SWITCH, *flags]
    subprocess.Popen(on("switch", "taskset", "-c", ROUTER, *daemon), stderr=subprocess.DEVNULL)
    while not metric(SWITCH, 9411, "process_resident_memory_bytes"):
        time.sleep(0.1)
    for host in HOSTS:
        steer(host, "eth0", RANKS)
        if engine == "kernel":  # xdp.py moves the threads, which are not in the lab's sight
            shell("switch", f"echo 1 >/sys/class/net/{host}/threaded")
        else:
            steer("switch", host, ROUTER)
    shared = os.environ | {"NETFOLD_AGG": SWITCH, "NETFOLD_SPLIT": "equal", "NETFOLD_SIZE": "8"}
    ranks = [
        subprocess.Popen(
            on(host, *LARGE, "-n", 2),
            env=shared | {"NETFOLD_RANK": str(rank)},
            stdout=subprocess.DEVNULL,
        )
        for rank, host in enumerate(HOSTS)
    ]
    await_folding()
    before = read_meters()
    assert not any(rank.wait() for rank in ranks)
    return {name: value - before[name] for name, value in read_meters().items()} | kernel_share()


def shares(*nodes: str) -> dict[str, float]:
    """Measures one checked sum, on these nodes together."""

    def total(*names: str) -> float:
        return sum(metric(node, 9411, f"netfold_{name}") for node in nodes for name in names)

    Job(HOSTS, f"type=4 sum={8 << 20}", NETFOLD_SPLIT="equal").finish()
    dropped = (f'packets_dropped_total{{reason="{why}"}}' for why in ("duplicate", "stale"))
    return {"all": total("packets_accepted_total", *dropped), "kernel": total("xdp_packets_total")}


def watch(*command: str) -> Any:
    """Runs as each rank. The first adds to its report how much the kernel folded."""
    if os.environ["RANK"] != "0":
        os.execv(command[0], command)
    return json.loads(subprocess.check_output(command)) | kernel_share()


if __name__ == "__main__":
    experiments: list[Callable[..., Any]] = [cost, shares, watch]
    experiment = next(each for each in experiments if each.__name__ == sys.argv[1])
    print(json.dumps({"result": experiment(*sys.argv[2:])}))
