"""Whether each reader's time and memory grow in line with its file. The study returns its Markdown.

Each maker writes FILE for a count of what the row's title names.
"""

import json
import subprocess
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from harness.cases import MIB
from harness.paths import BUILD
from harness.report import table
from tools.apps import scratch, shell

ROUNDS = 3
GROWTH = 10
RACK = 32  # hosts
FILE = Path("input")
RACKS = "optical:racks=1000,hosts=1,rate=100G"
FEW_RACKS = "optical:racks=8,hosts=4,rate=100G"


def write(*parts: Iterable[str]) -> None:
    FILE.write_text("".join(f"{line}\n" for part in parts for line in part))


def cables(hosts: int) -> list[tuple[str, str]]:
    """Racks under one spine. Each node but that is first in one pair."""
    uplinks = [(f"leaf{rack}", "spine") for rack in range(hosts // RACK)]
    return [(f"h{host}", f"leaf{host // RACK}") for host in range(hosts)] + uplinks


def role(name: str) -> str:
    return "host" if name.startswith("h") else "switch"


def yaml_topology(hosts: int) -> None:
    racks = [f"h[{first}-{first + RACK - 1}]" for first in range(0, hosts, RACK)]
    write(
        ["version: 1", "nodes:", "  spine: {role: switch}"],
        (f"  {name}: {{role: {role(name)}}}" for name, _ in cables(hosts)),
        ["links:", *(f"  - {{a: {a}, b: {b}, rate: 100G}}" for a, b in cables(hosts))],
        ["jobs:", *(f'  - {{workers: "{rack}"}}' for rack in racks)],
    )


def graphml(hosts: int) -> None:
    node = '<node id="{}"><data key="role">{}</data></node>'
    edge = '<edge source="{}" target="{}"><data key="rate">100G</data></edge>'
    write(
        ['<graphml><key id="role"/><key id="rate"/><graph>', node.format("spine", "switch")],
        (node.format(name, role(name)) for name, _ in cables(hosts)),
        (edge.format(*cable) for cable in cables(hosts)),
        ["</graph></graphml>"],
    )


def slurm(hosts: int) -> None:
    write(
        (f"SwitchName=s{i // RACK} Nodes=h[{i}-{i + RACK - 1}]" for i in range(0, hosts, RACK)),
        [f"SwitchName=spine Switches=s[0-{hosts // RACK - 1}]"],
    )


def slurm_list(hosts: int) -> None:
    write([f"SwitchName=all Nodes=h[{','.join(str(2 * host) for host in range(hosts))}]"])


def ibnetdiscover(hosts: int) -> None:
    peers: dict[str, list[str]] = {}
    for a, b in cables(hosts):
        peers.setdefault(a, []).append(b)
        peers.setdefault(b, []).append(a)
    write(
        *(
            [f'{"Ca" if role(name) == "host" else "Switch"}\t{len(own)} "{name}"\t# "{name}"']
            + [f'[{port}]\t"{peer}"[1]\t# "{peer}" lid 1 4xNDR' for port, peer in enumerate(own, 1)]
            for name, own in peers.items()
        )
    )


def plan(workers: int) -> None:
    job = {
        "workers": [f"h{host}" for host in range(workers)],
        "trees": [{"share": 1 / 64, "parents": dict(cables(workers))}] * 64,
    }
    write([json.dumps({"version": 1, "jobs": [job]})])


def trace(jobs: int) -> None:
    """The jobs arrive faster than they end."""
    header = "name,arrival,workers,size,compute,iterations"
    write([header], (f"j{i},{i},{1 + i % 8},1GB,1s,{1 + i * 7919 % 10**6}" for i in range(jobs)))


def yaml_jobs(jobs: int) -> None:
    rest = 'workers: "h[1-8]", size: 1GB, compute: 1s, iterations: 9'
    write(["jobs:"], (f"  - {{name: j{i}, arrival: {i}, {rest}}}" for i in range(jobs)))


def schedule(sends: int, racks: int) -> None:
    Path("jobs").write_text("name,arrival,workers,size,compute,iterations\nj,0,2,1GB,1s,1\n")
    parents = {f"tor{rack}": f"tor{rack // 2}" for rack in range(2, racks + 1)}
    tree = {"rate_bps": 1, "root": "tor1", "parents": parents, "aggregators": list(parents)}
    windows = [{"from_ns": i, "until_ns": i + 1} for i in range(sends)]
    lists = {
        "circuits": [{"a": "tor1", "b": "tor2"} | window for window in windows],
        "sends": [{"job": "j", "trees": [tree]} | window for window in windows],
    }
    write([json.dumps({"version": 1} | lists)])


def tenants(count: int) -> None:
    write(["version 1"], (f"tenant team-{i} memory=64MiB jobs=8" for i in range(count)))


def array(rows: int, order: Literal["C", "F"]) -> None:
    with FILE.open("wb") as file:
        np.save(file, np.ones((rows, 1000), np.float32, order))


def manifest(shards: int) -> None:
    shell(f'seq 999 > data && "$0" ec encode -k {shards - 5} -m 5 data shards')
    shell(f"mv shards/manifest.json {FILE} && rm -r shards")


def sketch(capacity: int) -> None:
    flags = f"--capacity {capacity} --error {1e4 / capacity}% --heavy 1%"
    shell(f'seq 100 | "$0" sketch build {flags} - -o {FILE}')


def keys(count: int) -> None:
    FILE.write_text("name,note,size\n" + 'alpha,"one of many words",1500\n' * count)


def model(layers: int, width: int) -> None:
    names = [f"x{i}" for i in range(layers + 1)]
    weights = np.ones((width, width), np.float32)
    graph = helper.make_graph(
        [helper.make_node("MatMul", [names[i], f"w{i}"], [names[i + 1]]) for i in range(layers)],
        "chain",
        [helper.make_tensor_value_info(names[0], onnx.TensorProto.FLOAT, ["n", width])],
        [helper.make_empty_tensor_value_info(names[-1])],
        [numpy_helper.from_array(weights, f"w{i}") for i in range(layers)],
    )
    whole = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
    FILE.write_bytes(whole.SerializeToString())


class Input(NamedTuple):
    title: str
    usual: int
    make: Callable[[int], None]
    kind: str
    context: tuple[str, ...] = ()


INPUTS = [
    Input("YAML topology: hosts, with a job for each 32", 3200, yaml_topology, "topology"),
    Input("GraphML: hosts", 3200, graphml, "topology"),
    Input("`topology.conf`: hosts", 6400, slurm, "topology"),
    Input("`topology.conf`: hosts in one list", 6400, slurm_list, "topology"),
    Input("`ibnetdiscover`: hosts", 3200, ibnetdiscover, "topology"),
    Input("Plan: workers, in 64 trees", 384, plan, "plan"),
    Input("CSV trace: jobs that pile up", 10_000, trace, "jobs", (FEW_RACKS,)),
    Input("YAML jobs", 3000, yaml_jobs, "jobs", (FEW_RACKS,)),
    Input("Schedule: sends", 2000, partial(schedule, racks=8), "schedule", (FEW_RACKS, "jobs")),
    Input("Schedule: racks in a tree", 100, partial(schedule, 200), "schedule", (RACKS, "jobs")),
    Input("Tenants", 1000, tenants, "tenants"),
    Input("`.npy`: rows of 1,000", 2500, partial(array, order="C"), "array"),
    Input("`.npy` in Fortran's order", 2500, partial(array, order="F"), "array"),
    Input("Manifest: shards", 25, manifest, "manifest"),
    Input("Sketch: capacity", 10**6, sketch, "sketch"),
    Input("Keys: lines", 300_000, keys, "lines"),
    Input("Keys: lines, by words", 300_000, keys, "words"),
    Input("Keys: lines, by a column", 300_000, keys, "column"),
    Input("ONNX: small layers", 5000, partial(model, width=2), "model"),
    Input("ONNX: layers of 1 MiB", 10, partial(model, width=512), "model"),
]


def measure(each: Input, count: int) -> list[float]:
    """The file's size, the CPU time and the memory. Other work only adds, so the least counts."""
    each.make(count)
    command = [str(BUILD / "bin" / "read_file"), each.kind, str(FILE), *each.context]
    runs = [[*map(float, subprocess.check_output(command).split())] for _ in range(ROUNDS)]
    seconds, memory = map(min, zip(*runs, strict=True))
    return [FILE.stat().st_size / 1024, seconds * 1e3, memory / MIB]


def readers() -> str:
    def row(each: Input) -> list[str]:
        usual, larger = measure(each, each.usual), measure(each, GROWTH * each.usual)
        ratios = [f"{b / a:.1f}×" if a else "" for a, b in zip(usual, larger, strict=True)]
        pairs = zip(usual, ratios, strict=True)
        return [each.title, f"{each.usual:,}", *(x for a, b in pairs for x in (f"{a:,.1f}", b))]

    with scratch():
        cells = [*map(row, INPUTS)]
    headings = ["Input", "Count", "File, KiB", "Growth", "CPU, ms", "Growth", "Memory, MiB"]
    title = f"**Reading files**, and the growth at {GROWTH} times the count:"
    return f"{title}\n\n{table([*headings, 'Growth'], cells)}"


STUDIES: dict[str, Callable[[], str]] = {"readers": readers}
