"""Builds ONNX models, and runs them through netfold and ONNX Runtime."""

import itertools
import os

import numpy as np
import onnx
from onnx import helper, numpy_helper

from harness import netfold

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

node = helper.make_node
FLOAT = onnx.TensorProto.FLOAT


def build(nodes, shape=("n", 4), weights=None, opset=20, kind=FLOAT):
    """From "x" to "y"."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", kind, shape)],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(np.asarray(array), key) for key, array in (weights or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def save(path, model):
    path.write_bytes(model.SerializeToString())
    return path


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def mlp(*widths, seed=0, rows="n"):
    nodes, weights, last = [], {}, "x"
    for i, (depth, width) in enumerate(itertools.pairwise(widths)):
        weights[f"w{i}"] = normal(width, depth, seed=seed + i) / np.float32(depth**0.5)
        weights[f"b{i}"] = normal(width, seed=seed)
        nodes += [node("Gemm", [last, f"w{i}", f"b{i}"], [f"s{i}"], transB=1)]
        nodes += [node("Relu", [f"s{i}"], [last := f"a{i}"])]
    nodes[-2].output[0] = "y"
    return build(nodes[:-1], (rows, widths[0]), weights)


def reference(model, x):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def attempt(folder, x, *flags, **variables):
    """Returns the process, and its output if there is one."""
    np.save(folder / "in.npy", x)
    output = folder / "out.npy"
    output.unlink(missing_ok=True)
    done = netfold("infer", *flags, folder / "in.npy", output, **variables)
    assert output.exists() == (done.returncode == 0), done.stderr
    return done, np.load(output) if output.exists() else None


def infer(folder, model, x, *flags):
    path = save(folder / "model.onnx", model) if isinstance(model, onnx.ModelProto) else model
    done, y = attempt(folder, x, "--model", path, *flags)
    assert done.returncode == 0, done.stderr
    return y
