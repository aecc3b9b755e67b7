"""Models, here and served, beside ONNX Runtime. Each study returns its Markdown.

The model is the one that examples/fashion_inference.py trains. The server is a Python loop over one
TCP connection, behind two switches, so compare it with netfold's Python client. A link's delay is
made by a process that holds each frame back, and that adds its own time to each link. The photonic
figures are modelled. Netcast's are from Sludds et al., "Delocalized photonic deep learning on the
internet's edge", Science 378 (2022).
"""

import contextlib
import functools
import importlib.metadata
import json
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from harness.paths import BUILD, ROOT
from harness.report import DOCS, save, start_figure, table
from harness.runners import NETFOLD, TORCH_VARIABLES, run_experiment
from harness.steal_time import undisturbed
from inference.experiments import CLASSES, CLIENTS, MODEL, NAME, bind, time_calls
from inference.real_models import busy_model, real_models

FOLDER = BUILD / "inference"
ROUNDS = 5
RUNS = 20000
DELAYS = ["0us", "10us", "100us", "500us"]
THREE_HOPS = """version: 1
nodes:
  client: {role: host}
  tor1: {role: switch, agg: {}}
  tor2: {role: switch}
  server: {role: host}
links:
  - {a: client, b: tor1}
  - {a: tor1, b: tor2}
  - {a: tor2, b: server}
lab: {delay: %s}
"""
# Simulated accuracy on MNIST under shot noise alone, by photons for each multiply-accumulate, from
# Sludds et al., "Delocalized photonic deep learning on the internet's edge", Science 378 (2022).
NETCAST = {0.1: 0.12, 0.33: 0.56, 0.59: 0.906, 1.05: 0.974, 2.1: 0.986}
NETCAST_NOISELESS = 0.99
PHOTONS = sorted([0.01, 0.03, *NETCAST, 5, 10, 30, 100, 300, 1000, 10000])


def infer(*arguments: object) -> Any:
    return json.loads(subprocess.check_output([NETFOLD, "infer", *map(str, arguments), "--json"]))


@functools.cache
def train() -> None:
    """Runs the example, and picks an image with the median number of zeros."""
    shutil.rmtree(FOLDER, ignore_errors=True)
    example = [sys.executable, str(ROOT / "examples" / "fashion_inference.py"), str(FOLDER)]
    variables = os.environ | TORCH_VARIABLES | {"PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}"}
    subprocess.run(example, env=variables, stdout=sys.stderr, check=True)
    images = np.load(FOLDER / "images.npy")
    typical = images[np.argsort(np.count_nonzero(images, 1))[len(images) // 2]][None]
    np.save(FOLDER / "typical.npy", typical)
    np.save(FOLDER / "dense.npy", typical + np.float32(0.01))


@contextlib.contextmanager
def trained() -> Iterator[None]:
    train()
    with contextlib.chdir(FOLDER):
        yield


def median_of(runs: list[dict[str, float]], key: str = "median_seconds") -> float:
    return statistics.median(run[key] for run in runs)


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f}" if seconds < 1e-4 else f"{seconds * 1e6:,.0f}"


def run_with_model(topology: str, *experiment: object) -> Any:
    """Stolen time is ignored, since a virtual machine counts waking an idle processor as that."""
    flags = f"--no-plan --model {NAME}={MODEL}"
    return run_experiment(
        topology, flags, *experiment, script="inference/experiments.py", **TORCH_VARIABLES
    )


# ---- The digital engine


def save_empty_model(path: str) -> None:
    x, y = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, (1, 1)) for n in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", "x", "y")], "empty", [x], [y])
    onnx.save(
        onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]),
        path,
    )


def time_peer(path: str, given: Any, width: int) -> dict[str, float]:
    result = np.empty((len(given), width), np.float32)
    run = bind(path, given, result)
    return time_calls(lambda _: run(), RUNS)


@trained()
def engine() -> str:
    save_empty_model("empty.onnx")
    np.save("batch.npy", np.load("images.npy")[:48])
    inputs = {"An image": "typical", "An image without zeros": "dense", "48 images": "batch"}
    rows = []
    for title, name in inputs.items():
        own, peer, empty = [], [], []
        for _ in range(ROUNDS):
            flags = [
                "--model",
                MODEL,
                "--engine",
                "digital",
                "--repeat",
                RUNS,
                f"{name}.npy",
                "out.npy",
            ]
            own.append(undisturbed(partial(infer, *flags))["measured"])
            peer.append(undisturbed(partial(time_peer, MODEL, np.load(f"{name}.npy"), CLASSES)))
            empty.append(time_peer("empty.onnx", np.ones((1, 1), np.float32), 1))
        times = median_of(own), median_of(peer), median_of(peer) - median_of(empty)
        rows.append([title, *map(microseconds, times), f"{times[2] / times[0]:.2f}×"])
    images = np.load("images.npy")
    scores = np.empty((len(images), CLASSES), np.float32)
    bind(MODEL, images, scores)()
    headings = ["784-300-100-10 on one thread", "netfold, µs"]
    headings += [
        f"ONNX Runtime {importlib.metadata.version('onnxruntime')}, µs",
        "less an empty call",
        "Speed",
    ]
    return (
        f"{table(headings, rows)}\n\nOn the {len(images):,} test images, the scores differ by at "
        f"most {abs(scores - np.load('scores.npy')).max():.1e}."
    )


# ---- Serving


@trained()
def serving() -> str:
    names = ["ONNX Runtime, three links away", "The switch, from Python", "The switch, from C"]
    rows = []
    for delay in DELAYS:
        Path("hops.yaml").write_text(THREE_HOPS % delay)
        rounds = [run_with_model("hops.yaml", "latencies") for _ in range(ROUNDS)]
        contenders = [list(runs) for runs in zip(*rounds, strict=True)]
        for name, runs in zip(names, contenders, strict=True):
            rows.append(
                [
                    name,
                    delay.replace("us", " µs") if delay != "0us" else "none",
                    microseconds(median_of(runs)),
                    f"{median_of(runs) / median_of(contenders[0]):.2f}",
                    microseconds(median_of(runs, "p99_seconds")),
                    f"{median_of(runs, 'runs_per_second'):,.0f}",
                ]
            )
    headings = ["One client asks", "Each link's delay", "Median, µs", "Of the server's"]
    return table([*headings, "99th percentile, µs", "Queries a second"], rows)


@trained()
def flood() -> str:
    floods = [0, 1, 4]
    rounds = [
        [run_with_model("star:hosts=8,rate=500M", "beside_job", hosts) for hosts in floods]
        for _ in range(3)
    ]
    results = [list(runs) for runs in zip(*rounds, strict=True)]
    rows = [
        [
            f"{hosts * CLIENTS} on {hosts} host{'s' * (hosts > 1)}" if hosts else "None",
            f"{median_of(runs, 'queries'):,.0f}",
            f"{median_of(runs, 'job') / 1e6:.1f}",
            f"{1 - median_of(runs, 'job') / median_of(results[0], 'job'):.1%}",
        ]
        for hosts, runs in zip(floods, results, strict=True)
    ]
    return table(["Clients beside a job", "Queries a second", "Allreduce, Mbit/s", "Taken"], rows)


# ---- The photonic engine


def sweep(settings: str, bits: int) -> tuple[dict[float, float], float]:
    flags = ["--engine", f"photonic:{settings}", "--bits", bits]
    flags += ["--photons", ",".join(map(str, PHOTONS))]
    found = infer("sweep", "--model", MODEL, *flags, "images.npy", "labels.npy")
    curve = {point["photons"]: point["accuracy"] for point in found["points"]}
    return curve, found["digital_accuracy"]


def plot_curves(curves: dict[str, dict[float, float]], digital: float) -> None:
    figure, axes = start_figure(3.4)
    colours = ["#0072b2", "#56b4e9", "#009e73", "#e69f00"]
    for (name, curve), colour in zip(curves.items(), colours, strict=True):
        shares = [100 * share for share in curve.values()]
        axes.semilogx(list(curve), shares, "o-", color=colour, markersize=3, label=name)
    axes.axhline(100 * digital, color="#999999", linestyle=":", label="Digital")
    axes.set_xlabel("Photons for each multiply-accumulate")
    axes.set_ylabel("Modelled accuracy, %")
    axes.legend(loc="lower right", frameon=False)
    save(figure, DOCS / "photonic.svg")


@trained()
def photons() -> str:
    quiet, digital = sweep("capacitance_ff=0", 8)
    curves = {
        "8 bits, shot noise alone": quiet,
        "8 bits, thermal noise too": sweep("", 8)[0],
        "4 bits, thermal noise too": sweep("", 4)[0],
        "Netcast's, on MNIST, shot noise alone": NETCAST,
    }
    plot_curves(curves, digital)
    shown = [*NETCAST, 10, 100, 10000]
    rows = [
        [
            name,
            *(f"{curve[count]:.2%}" if count in curve else "" for count in shown),
            f"{NETCAST_NOISELESS if curve is NETCAST else digital:.2%}",
        ]
        for name, curve in curves.items()
    ]
    rows[-1] = [cell.replace("0%", "%") for cell in rows[-1]]  # as many digits as it gives
    return table(["Modelled accuracy, by photons", *(f"{n:,g}" for n in shown), "Digital"], rows)


STUDIES: dict[str, Callable[[], str]] = {
    "engine": engine,
    "serving": serving,
    "real-models": real_models,
    "flood": flood,
    "busy-model": busy_model,
    "photons": photons,
}
