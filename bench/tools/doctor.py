"""The doctor's predictions beside what `netfold bench` measures. The study returns Markdown.

Each row is one run, in which the doctor and then the benchmark run in one lab. The ring's rate is a
prediction too: no ring is run.
"""

import json
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from harness.cases import MIB
from harness.report import table
from harness.runners import NETFOLD, run_lab

SLOW_LINK = """
version: 1
nodes:
  h[1-8]: {role: host}
  tor: {role: switch, agg: true}
links:
  - {a: "h[1-5,7-8]", b: tor, rate: 200Mbit}
  - {a: h6, b: tor, rate: 50Mbit}
"""
TWO_SITES = """
version: 1
nodes:
  h[1-6]: {role: host}
  east: {role: switch, agg: true}
  west: {role: switch}
links:
  - {a: "h[1-3]", b: east, rate: 200Mbit}
  - {a: "h[4-6]", b: west, rate: 200Mbit}
  - {a: east, b: west, rate: 100Mbit, delay: 5ms}
"""
LEAF_SPINE = "leafspine:leaves=4,spines=2,hosts=2,rate=200M,uplink=50M"


class Lab(NamedTuple):
    title: str
    topology: str  # a generator, or YAML
    flags: str
    size: int  # of the sum, so that it takes about half a second


LABS = [
    Lab("8 hosts, whose switch aggregates", "star:hosts=8,rate=200M", "", 8 * MIB),
    Lab("… no aggregator", "star:hosts=8,rate=200M", "--aggs 0", 8 * MIB),
    Lab("… one link of 50 Mbit/s", SLOW_LINK, "--no-plan", 3 * MIB),
    Lab("6 hosts and 2 spare servers", "star:hosts=6,spares=2,rate=200M", "--no-plan", 10 * MIB),
    Lab("Leaf-spine, 4:1 oversubscribed, under a controller", LEAF_SPINE, "--controller", 6 * MIB),
    Lab("Two sites, 10 ms and 100 Mbit/s apart", TWO_SITES, "--no-plan", 3 * MIB),
]


def run_once(lab: Lab) -> tuple[dict[str, Any], float]:
    """Returns the doctor's report on the job, and the benchmark's rate in the same lab."""
    netfold = shlex.quote(NETFOLD)
    bench = f"{netfold} bench allreduce --json -b {lab.size} -e {lab.size} -w 1 -n 1 -m 1"
    with tempfile.TemporaryDirectory() as folder:
        topology, report = Path(folder, "topology.yaml"), Path(folder, "doctor.json")
        topology.write_text(lab.topology)
        script = f"{netfold} doctor --json >> {shlex.quote(str(report))}; exec {bench}"
        where = str(topology) if "\n" in lab.topology else lab.topology
        timed = run_lab(where, [*lab.flags.split(), "sh", "-ec", script], {})
        job = json.loads(report.read_text())["job"]
    return job, 8e6 * lab.size / timed["results"][0]["in_place"]["time_us"]


def row(lab: Lab) -> list[str]:
    job, measured = run_once(lab)
    return [
        lab.title,
        f"{job['predicted_bps'] / 1e6:.1f}",
        f"{measured / 1e6:.1f}",
        f"{job['predicted_bps'] / measured - 1:+.1%}",
        f"{job['gain']:.2f}×",
        job["bottleneck"],
    ]


def predictions() -> str:
    headings = ["Links of 200 Mbit/s", "Predicted, Mbit/s", "`bench`", "Error"]
    return table([*headings, "Predicted gain over a ring", "Bottleneck"], [*map(row, LABS)])


STUDIES: dict[str, Callable[[], str]] = {"predictions": predictions}
