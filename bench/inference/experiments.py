"""What the studies of models.py do inside the lab: experiments.py EXPERIMENT [NUMBER...]

Each works in the folder that holds the model and the images, and prints its result as JSON.
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from controller.experiments import BITS, BUSY, FOUR, PORT, SETTLING, WATCHING
from harness.cluster import SWITCH, Job, metric, on
from harness.runners import NETFOLD

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

Floats = NDArray[np.float32]

MODEL = "fashion.onnx"
NAME = "fashion"
CLASSES = 10
WARM_UPS = 500
QUERIES = 2000
CLIENTS = 16  # on each host that floods


def bind(path: str, given: Floats, result: Floats) -> Callable[[], None]:
    """ONNX Runtime on one thread, at its quickest: it reads and writes these arrays in place."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for attach, port, array in (
        (binding.bind_input, session.get_inputs()[0], given),
        (binding.bind_output, session.get_outputs()[0], result),
    ):
        attach(port.name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
    return lambda: session.run_with_iobinding(binding)


def time_calls(call: Callable[[int], object], count: int) -> dict[str, float]:
    """Has the keys of `netfold infer --json`."""
    times = []
    for number in range(WARM_UPS + count):
        start = time.perf_counter()
        call(number)
        times.append(time.perf_counter() - start)
    median, slow = np.percentile(times[WARM_UPS:], [50, 99])
    rate = count / sum(times[WARM_UPS:])
    return {"median_seconds": median, "p99_seconds": slow, "runs_per_second": rate}


# ---- Latency


def serve() -> None:
    """The peer: bare floats over one connection, with no framing, key or copy."""
    image, scores = np.load("images.npy")[:1].copy(), np.empty((1, CLASSES), np.float32)
    run = bind(MODEL, image, scores)
    with socket.create_server(("", PORT)) as server:
        print(flush=True)
        stream = server.accept()[0]
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        given, result = image.data, scores.data
        while stream.recv_into(given, 0, socket.MSG_WAITALL):
            run()
            stream.send(result)


def time_queries(ask: Callable[[Floats], Floats]) -> dict[str, float]:
    images = list(np.load("images.npy")[:, None])
    answers = []
    times = time_calls(lambda number: answers.append(ask(images[number])), QUERIES)
    np.testing.assert_allclose(
        np.concatenate(answers), np.load("scores.npy")[: len(answers)], 0, 1e-4
    )
    return times


def ask_server() -> dict[str, float]:
    def ask(image: Floats) -> Floats:
        scores = np.empty((1, CLASSES), np.float32)
        stream.send(image.data)
        stream.recv_into(scores.data, 0, socket.MSG_WAITALL)
        return scores

    command = on("server", sys.executable, __file__, "serve")
    server = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert server.stdout and server.stdout.readline()
    with socket.create_connection(("server", PORT)) as stream:
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        times = time_queries(ask)
    server.communicate()
    return times


def ask_switch() -> dict[str, float]:
    import netfold  # only the lab has it on its path

    with netfold.Model(NAME) as model:
        return time_queries(model)


def repeat(count: int) -> list[str]:
    flags = ["--name", NAME, "--repeat", str(count), "--json"]
    return [NETFOLD, "infer", *flags, "typical.npy", os.devnull]


def latencies() -> list[dict[str, float]]:
    from_c = json.loads(subprocess.check_output(repeat(QUERIES)))["measured"]
    return [ask_server(), ask_switch(), from_c]


# ---- Beside a job


def beside_job(hosts: int) -> dict[str, float]:
    """This many hosts beyond the job's four flood the switch."""

    def count() -> float:
        return metric(SWITCH, 9411, f'netfold_model_queries_total{{model="{NAME}"}}')

    job = Job(FOUR, BUSY, NETFOLD_SPLIT="equal")
    job.await_pause()
    clients = [
        subprocess.Popen(on(f"h{5 + number % hosts}", *repeat(10**7)))
        for number in range(hosts * CLIENTS)
    ]
    time.sleep(SETTLING)
    start, before = time.monotonic(), count()
    time.sleep(WATCHING)
    end, after = time.monotonic(), count()
    for client in clients:
        assert client.poll() is None
        client.kill()
    job.stop()
    return {
        "job": BITS * job.operations_a_second(start, end),
        "queries": (after - before) / (end - start),
    }


if __name__ == "__main__":
    experiments: list[Callable[..., Any]] = [serve, latencies, beside_job]
    experiment = next(each for each in experiments if each.__name__ == sys.argv[1])
    print(json.dumps({"result": experiment(*map(int, sys.argv[2:]))}))
