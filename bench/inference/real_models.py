"""Models as people export them, served at the first hop, beside ONNX Runtime in the client itself.

As a script, it is the client in the lab.

The round trip is that of a query and an answer of the same sizes, to a model that computes nothing.
A pause between runs slows ONNX Runtime even without netfold, which explains MobileNetV3's excess.
"""

import contextlib
import json
import os
import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from controller.experiments import BITS, BUSY, FOUR, SETTLING
from harness.cluster import SWITCH, Job, metric, on
from harness.paths import BUILD
from harness.report import table
from harness.runners import NETFOLD, TORCH_VARIABLES, run_experiment

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

FOLDER = BUILD / "real-models"
TITLES = {
    "logistic": "Logistic regression",
    "forest": "Random forest, 100 trees",
    "pipeline": "Pipeline: text column, scaler, boosting",
    "mobilenet": "MobileNetV3-Small",
    "minilm": "MiniLM-L6, 32 tokens",
}
ROUNDS = 5
ROUND_SECONDS = 0.08
SPELL_SECONDS = 2

Inputs = dict[str, Any]


def export_classifiers() -> dict[str, Inputs]:
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType
    from sklearn import compose, datasets, ensemble, linear_model, pipeline, preprocessing

    x, y = datasets.load_digits(return_X_y=True)
    x = x.astype(np.float32)
    plain = {
        "logistic": linear_model.LogisticRegression(tol=0.01),
        "forest": ensemble.RandomForestClassifier(random_state=0),
    }
    for name, model in plain.items():
        onnx.save(to_onnx(model.fit(x, y), x[:1]), f"{name}.onnx")
    x, y = datasets.load_wine(return_X_y=True)
    rows = np.array([["strong" if row[0] > 13 else "light", *row[1:4]] for row in x], object)
    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), [0]), (preprocessing.StandardScaler(), [1, 2, 3])
    )
    whole = pipeline.make_pipeline(columns, ensemble.GradientBoostingClassifier(random_state=0))
    types = [("body", StringTensorType([None, 1])), ("acids", FloatTensorType([None, 3]))]
    onnx.save(to_onnx(whole.fit(rows, y.astype(str)), initial_types=types), "pipeline.onnx")
    digit = {"X": datasets.load_digits().data[:1].astype(np.float32)}
    wine = {"body": rows[:1, :1], "acids": rows[:1, 1:].astype(np.float32)}
    return {"logistic": digit, "forest": digit, "pipeline": wine}


def export_networks() -> dict[str, Inputs]:
    import timm
    import torch
    from huggingface_hub import hf_hub_download

    network = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True).eval()
    image = torch.rand(1, 3, 224, 224)
    torch.onnx.export(network, (image,), "mobilenet.onnx", input_names=["x"], dynamo=False)
    Path("minilm.onnx").unlink(missing_ok=True)
    Path("minilm.onnx").symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    words = np.arange(2000, 2032)[None]
    tokens = {"input_ids": words, "attention_mask": words * 0 + 1, "token_type_ids": words * 0}
    return {"mobilenet": {"x": image.numpy()}, "minilm": tokens}


def open_session(name: str) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(f"{name}.onnx", options)


def as_numbers(value: Any) -> Any:
    """Maps become their values, and strings zeros."""
    if isinstance(value, list):
        return np.array([list(row.values()) for row in value], np.float32)
    return np.zeros(value.shape, np.int64) if value.dtype == object else value


def save_echo(name: str, inputs: Inputs) -> None:
    """A model for the round trip: its queries and answers are as large, but it computes nothing."""
    outputs = map(as_numbers, open_session(name).run(None, inputs))
    constants = [onnx.numpy_helper.from_array(each, f"y{i}") for i, each in enumerate(outputs)]
    ports = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for key, x in zip(inputs, map(as_numbers, inputs.values()), strict=True)
    ]
    results = [helper.make_empty_tensor_value_info(each.name) for each in constants]
    graph = helper.make_graph([], "echo", ports, results, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, f"{name}-echo.onnx")


def export() -> None:
    FOLDER.mkdir(exist_ok=True)
    with contextlib.chdir(FOLDER):
        inputs = export_classifiers() | export_networks()
        for name, given in inputs.items():
            save_echo(name, given)
        Path("inputs.pickle").write_bytes(pickle.dumps(inputs))


def median_time(call: Callable[[], object]) -> float:
    times: list[float] = []
    end = time.perf_counter() + ROUND_SECONDS
    while (start := time.perf_counter()) < end or len(times) < 5:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(name: str, inputs: Inputs) -> list[float]:
    """Returns the local time, the round trip, the served time, and the largest difference."""
    import netfold  # only the lab has it on its path

    local = partial(open_session(name).run, None, inputs)
    with netfold.Model(name) as model, netfold.Model(f"{name}-echo") as echo:
        served = partial(model.run, inputs)
        difference = 0.0
        for got, want in zip(served().values(), local(), strict=True):
            if isinstance(want, list) or want.dtype.kind != "f":
                np.testing.assert_array_equal(got, want)
            else:
                difference = max(difference, float(abs(got - want).max()))
        trip = partial(echo.run, {key: as_numbers(each) for key, each in inputs.items()})
        rounds = [[median_time(call) for call in (local, trip, served)] for _ in range(ROUNDS)]
    return [*map(statistics.median, zip(*rounds, strict=True)), difference]


def in_lab(topology: str, flags: str, experiment: str) -> Any:
    if not (FOLDER / "inputs.pickle").exists():
        export()
    variables = TORCH_VARIABLES | {"NETFOLD_ONNXRUNTIME": sys.prefix}
    with contextlib.chdir(FOLDER):
        return run_experiment(
            topology, flags, experiment, script="inference/real_models.py", **variables
        )


def real_models() -> str:
    flags = " ".join(f"--model {n}={n}.onnx --model {n}-echo={n}-echo.onnx" for n in TITLES)
    rows = []
    for delay in 0, 100:
        results = in_lab(f"star:hosts=2,delay={delay}us", flags, "compare")
        for name, (local, trip, served, difference) in results.items():
            times = [f"{1e6 * each:,.0f}" for each in (local, trip, served)]
            ratio = f"{served / (local + trip):.2f}×"
            rows.append([TITLES[name], f"{delay} µs", *times, ratio, f"{difference:.1g}"])
    headings = ["From Python, on one thread", "Link's delay", "ONNX Runtime here, µs"]
    headings += ["Round trip, µs", "Served, µs", "Of their sum", "Largest difference"]
    return table(headings, rows)


# ---- Beside a job


def watch(files: list[str], clients: int) -> tuple[float, float, float]:
    """Returns a spell's start, its end, and the queries that were answered in it."""
    count = partial(metric, SWITCH, 9411, 'netfold_model_queries_total{model="minilm"}')
    command = on("h5", NETFOLD, "infer", "--name", "minilm", "--repeat", str(10**7), *files)
    asking = [subprocess.Popen([*command, os.devnull]) for _ in range(clients)]
    time.sleep(SPELL_SECONDS / 4)
    start, before = time.monotonic(), count()
    time.sleep(SPELL_SECONDS)
    spell = start, time.monotonic(), count() - before
    for client in asking:
        assert client.poll() is None
        client.kill()
        client.wait()
    return spell


def beside_job(inputs: Inputs) -> list[list[float]]:
    """Spells without queries and with them take turns. Returns the queries and bits a second."""
    for name, array in inputs.items():
        np.save(name, array)
    job = Job(FOUR, BUSY, NETFOLD_SPLIT="equal")
    job.await_pause()
    time.sleep(SETTLING)
    spells = [watch([f"{name}.npy" for name in inputs], clients) for clients in [0, 2] * 3]
    job.stop()
    rates = [[n / (b - a), BITS * job.operations_a_second(a, b)] for a, b, n in spells]
    return [np.median(rates[first::2], axis=0).tolist() for first in (0, 1)]


def busy_model() -> str:
    results = in_lab("star:hosts=5,rate=500M", "--model minilm=minilm.onnx", "beside_job")
    rows = [
        [title, f"{queries:,.0f}", f"{bits / 1e6:.1f}", f"{1 - bits / results[0][1]:.1%}"]
        for title, (queries, bits) in zip(["Idle", "Never idle"], results, strict=True)
    ]
    return table(["MiniLM beside a job", "Queries a second", "Allreduce, Mbit/s", "Taken"], rows)


if __name__ == "__main__":
    queries = pickle.loads(Path("inputs.pickle").read_bytes())
    if sys.argv[1] == "beside_job":
        print(json.dumps({"result": beside_job(queries["minilm"])}))
    else:
        print(json.dumps({"result": {name: compare(name, queries[name]) for name in TITLES}}))
