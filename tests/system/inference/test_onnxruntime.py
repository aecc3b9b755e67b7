"""Models on ONNX Runtime. NETFOLD_TEST_ONNXRUNTIME may name another one than this Python's."""

import contextlib
import importlib.util
import json
import os
import re
import select
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto as T
from onnx import helper, numpy_helper

from harness import BUILD, NETFOLD, PROGRAMS, ROOT, eventually, execute, netfold
from models import attempt, build, mlp, node, normal, save
from tool_harness import passed, refused

PREFIX = os.environ.get("NETFOLD_TEST_ONNXRUNTIME", sys.prefix)
ORT = {"NETFOLD_ONNXRUNTIME": PREFIX}
FORCED = ["--engine", "onnxruntime"]
X = normal(3, 4)
info = helper.make_tensor_value_info

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(not importlib.util.find_spec("onnxruntime"), reason="no ONNX Runtime"),
]


def model_of(nodes, inputs, outputs, **more):
    outputs = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "test", inputs, outputs, **more)
    opsets = [helper.make_opsetid(*each) for each in (("", 21), ("ai.onnx.ml", 3), ("own", 1))]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def ml(*arguments, **attributes):
    return node(*arguments, domain="ai.onnx.ml", **attributes)


def classifier():
    """As scikit-learn exports a pipeline: a column of text and one of numbers, and ZipMap."""
    labels = {"classlabels_strings": ["nö", "yes"]}
    weights = {"coefficients": [-1.0, -1, 1, 1], "intercepts": [0.0, 0]}
    nodes = [
        ml("LabelEncoder", ["city"], "c", keys_strings=["Köln", "Oslo"], values_floats=[5.0, -5]),
        node("Concat", ["c", "age"], "f", axis=1),
        ml("LinearClassifier", "f", ["label", "s"], **weights, **labels),
        ml("ZipMap", "s", ["scores"], **labels),
    ]
    inputs = [info("city", T.STRING, ["n", 1]), info("age", T.FLOAT, ["n", 1])]
    return model_of(nodes, inputs, ["label", "scores"])


def serve(cluster, *flags, **models):
    for name, model in models.items():
        flags += (f"--model={name}={save(cluster.folder / f'{name}.onnx', model)}",)
    return cluster.aggregator(*flags, **ORT)


def ask(cluster, server, name, x):
    flags = ["--via", server.address, "--name", name, "--timeout", 170]
    return attempt(cluster.folder, x, *flags, NETFOLD_KEY_FILE=cluster.key)


def workers(server):
    """Their ids, with the ticks that each has computed for."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = path.read_text(errors="replace").rpartition(")")[2].split()
            if fields and int(fields[1]) == server.process.pid:
                found[int(path.parent.name)] = int(fields[11])
    return found


def status(pid):
    return Path(f"/proc/{pid}/status").read_text()


def run(folder, model, x, *flags):
    path = save(folder / "m.onnx", model)
    return attempt(folder, x, "--model", path, "--json", *flags, **ORT)


def test_a_model_runs_on_the_faster_engine_that_takes_it(tmp_path):
    names = ["x", *"abcdefgh", "y"]
    doubles = [node("Add", [a, a], [b]) for a, b in zip(names, names[1:], strict=False)]
    wide = np.ones((1, 100_000))
    for model, x, engine, want in (
        (build([node("Neg", "x", "y")]), X, "digital", -X),
        (build([node("Sign", "x", "y")], [1, 4]), X, "onnxruntime", np.sign(X)),
        (build(doubles, wide.shape, kind=T.DOUBLE), wide, "onnxruntime", 512 * wide),
    ):
        done, y = run(tmp_path, model, x)
        assert json.loads(passed(done))["engine"] == engine
        np.testing.assert_array_equal(y, want, strict=True)


def test_a_missing_library_is_named(tmp_path):
    path = save(tmp_path / "m.onnx", build([node("Sign", "x", "y")]))
    for flags in [], FORCED:
        refused(attempt(tmp_path, X, "--model", path, *flags)[0], "pip install onnxruntime")
    for given, cause in (tmp_path, "there is no libonnxruntime"), (path, "cannot load ONNX"):
        refused(attempt(tmp_path, X, "--model", path, NETFOLD_ONNXRUNTIME=given)[0], cause)


def test_files_of_strings_and_several_inputs_and_outputs(cluster):
    server = serve(cluster, m=classifier())
    files = [cluster.folder / f"{name}.npy" for name in ("city", "age", "label", "scores")]
    np.save(files[0], [["Köln"], ["Oslo"], ["Köln"]])
    np.save(files[1], [[1.0], [2], [-7]])
    for way in ["--model", cluster.folder / "m.onnx"], ["--via", server.address, "--name", "m"]:
        for batch in 2, 3:
            variables = ORT | {"NETFOLD_KEY_FILE": cluster.key}
            passed(netfold("infer", *way, "--batch", batch, *files, **variables))
            assert np.load(files[2]).tolist() == ["yes", "nö", "nö"]
            assert np.load(files[3]).tolist() == [[-6, 6], [3, -3], [2, -2]]
            files[3].unlink()
        refused(netfold("infer", *way, *files[:3], **variables), "2 inputs and 2 outputs")
    words = np.array([["a", "", "日本"], ["b c", "d", "e"]])
    copy = build([node("Identity", "x", "y")], None, kind=T.STRING)
    for x in np.asfortranarray(words), words.astype(">U9"):
        assert run(cluster.folder, copy, x)[1].tolist() == words.tolist()
    refused(run(cluster.folder, copy, np.array(["a\0b"]))[0], "string 0 has a NUL")
    refused(run(cluster.folder, copy, X)[0], "is string of shape any, and cannot take float32")


def test_python_sends_and_gets_every_kind_of_value(cluster):
    kinds = [*range(1, 14), T.BFLOAT16, T.FLOAT8E4M3FN, T.INT4]
    copies = [node("Identity", [f"i{kind}"], [f"o{kind}"]) for kind in kinds[:-1]]
    copies += [node("Transpose", [f"i{T.INT4}"], [f"o{T.INT4}"])]
    ports = [info(f"i{kind}", kind, ["n"]) for kind in kinds]
    table = helper.make_map_type_proto(T.STRING, helper.make_tensor_type_proto(T.FLOAT, []))
    vectorize = [ml("DictVectorizer", "x", "v", string_vocabulary=["a", "b"])]
    vectorize += [node("SplitToSequence", "v", "y", axis=1)]
    pair = [info(name, T.FLOAT, ["n", 1]) for name in "ab"]
    lower = node("StringNormalizer", "x", "y", case_change_action="LOWER", locale="C.UTF-8")
    server = serve(
        cluster,
        classifier=classifier(),
        copies=model_of(copies, ports, [f"o{kind}" for kind in kinds]),
        table=model_of(vectorize, [helper.make_value_info("x", table)], "y"),
        builtin=model_of([node("Sub", "ab", "d"), node("Less", "ab", "l")], pair, "dl"),
        positive=build([node("Greater", "xw", "y")], ["n", 1], {"w": np.float32(0)}),
        lower=build([lower], ["n"], kind=T.STRING),
    )
    variables = {"PYTHONPATH": ROOT / "python", "LD_LIBRARY_PATH": BUILD / "lib"}
    variables |= {"NETFOLD_AGG": server.address, "NETFOLD_KEY_FILE": cluster.key}
    assert passed(execute([sys.executable, PROGRAMS / "value_cases.py"], **variables)) == "ok\n"


def counting():
    """It loops as often as its input says."""
    ports = [info("i", T.INT64, []), info("c", T.BOOL, []), info("s", T.FLOAT, [])]
    results = [info("d", T.BOOL, []), info("t", T.FLOAT, [])]
    steps = [node("Identity", "c", "d"), node("Neg", "s", "t")]
    loop = node("Loop", ["x", "", "w"], "y", body=helper.make_graph(steps, "body", ports, results))
    return build([loop], [], {"w": np.float32(1)}, kind=T.INT64)


def test_an_endless_query_holds_up_no_other_and_a_crash_ends_only_that_query(cluster):
    server = serve(cluster, *FORCED, slow=counting(), fast=mlp(4, 2))
    loaded = workers(server)
    np.save(cluster.folder / "ever.npy", np.int64(2**62))
    flags = ["--via", server.address, "--name", "slow", "--timeout", 170]
    client = cluster.spawn([NETFOLD, "infer", *flags, cluster.folder / "ever.npy", os.devnull])

    def busy():
        return [pid for pid, ticks in workers(server).items() if ticks > loaded[pid] + 10]

    eventually(busy)
    (slow,) = busy()
    assert ask(cluster, server, "fast", X)[1].shape == (3, 2) and client.poll() is None
    assert "Seccomp:\t2" in status(slow)
    assert os.getpriority(os.PRIO_PROCESS, slow) >= min(os.nice(0) + 10, 19)
    (cluster.folder / "slow.onnx").unlink()
    os.kill(slow, signal.SIGKILL)
    assert client.wait() == 1 and b"process has ended: Killed" in client.stderr.read()
    assert ask(cluster, server, "slow", np.int64(3))[1] == -1
    for pid in workers(server):
        os.kill(pid, signal.SIGKILL)
        eventually(lambda pid=pid: "State:\tZ" in status(pid))
    assert ask(cluster, server, "fast", X)[1].shape == (3, 2)
    assert len(server.events("model failed")) == 1


def test_a_query_past_the_limit_is_ended_and_a_reload_replaces_the_process(cluster):
    server = serve(cluster, "--engine", "auto:limit=100ms,threads=2", m=counting())
    refused(ask(cluster, server, "m", np.int64(2**62))[0], "longer than its limit of 100 ms")
    save(cluster.folder / "m.onnx", build([node("Sign", "x", "y")]))
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.events("model reloaded"))
    assert len(workers(server)) == 1


def test_a_worker_keeps_nothing_of_its_parents_and_ends_with_it(cluster):
    path = save(cluster.folder / "m.onnx", mlp(4, 2))
    flags = ["--listen", "127.0.0.1:0", "--engine", "onnxruntime:threads=2", f"--model=m={path}"]
    script = 'trap "" CHLD; exec "$@" 9>&1'
    parent = cluster.spawn(["bash", "-c", script, "-", NETFOLD, "agg", *flags], **ORT)
    assert any(b"model loaded" in line for line in parent.stderr)
    (worker,) = workers(SimpleNamespace(process=parent))
    assert (
        not int(re.search(r"SigIgn:\t(\w+)", status(parent.pid))[1], 16) >> signal.SIGCHLD - 1 & 1
    )
    assert len(list(Path(f"/proc/{worker}/task").iterdir())) >= 2
    with contextlib.suppress(PermissionError):  # Only root may look.
        assert "9" not in [each.name for each in Path(f"/proc/{worker}/fd").iterdir()]
    ended = os.pidfd_open(worker)
    parent.kill()
    assert select.select([ended], [], [], 60)[0]
    os.close(ended)


def test_a_limit_on_files_is_named(tmp_path):
    np.save(tmp_path / "x.npy", X)
    command = ["prlimit", "--fsize=1000000", NETFOLD, "infer", tmp_path / "x.npy", os.devnull]
    command += ["--model", save(tmp_path / "m.onnx", build([node("Neg", "x", "y")], ["n", "m"]))]
    passed(execute(command, **ORT))
    refused(execute(command + FORCED, **ORT), "'ulimit -f' forbids")


def stored(location, name="w"):
    tensor = numpy_helper.from_array(X[0], name)
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    return tensor


def with_data_in(place, location):
    """Adds the four floats of that file to its input."""
    tensor, more, functions = stored(location), {}, []
    nodes = [node("Constant", [], "w", value=tensor)]
    if place == "initializer":
        nodes, more = [], {"initializer": [tensor]}
    elif place == "sparse":
        sparse = helper.make_sparse_tensor(tensor, numpy_helper.from_array(np.arange(4)), [4])
        nodes, more = [], {"sparse_initializer": [sparse]}
    elif place == "subgraph":
        inner = [node("Identity", "v", "u")], "branch", [], [info("u", T.FLOAT, [4])]
        branch = helper.make_graph(*inner, [stored(location, "v")])
        nodes = [node("Constant", [], "c", value=numpy_helper.from_array(np.array(True)))]
        nodes += [node("If", "c", "w", then_branch=branch, else_branch=branch)]
    elif place == "function":
        functions = [
            helper.make_function("own", "F", [], "w", nodes, [helper.make_opsetid("", 21)])
        ]
        nodes = [node("F", [], "w", domain="own")]
    model = model_of([*nodes, node("Add", "xw", "y")], [info("x", T.FLOAT, ["n", 4])], "y", **more)
    model.functions.extend(functions)
    return model


@pytest.mark.parametrize("place", ["initializer", "attribute", "sparse", "subgraph", "function"])
def test_external_data_must_lie_in_the_models_folder(tmp_path, place):
    folder = tmp_path / "model"
    folder.mkdir()
    for path in folder / "data", tmp_path / "secret":
        path.write_bytes(X[0].tobytes())
    (folder / "link").symlink_to(tmp_path / "secret")
    assert (run(folder, with_data_in(place, "data"), X, *FORCED)[1] == X + X[0]).all()
    for location in "../secret", str(tmp_path / "secret"), "link":
        refused(run(folder, with_data_in(place, location), X, *FORCED)[0], "lies outside")
    refused(run(folder, with_data_in(place, "*/_ORT_MEM_ADDR_/*"), X, *FORCED)[0], "No such file")


def test_onnx_runtime_reaches_no_file(tmp_path):
    """The C library takes a path for a locale's name, and would load this one."""
    locale = "/usr/lib/locale/C.utf8"
    if not Path(locale).exists():
        pytest.skip(f"there is no {locale}")
    (tmp_path / "locale").symlink_to(locale)
    lower = node(
        "StringNormalizer", "x", "y", case_change_action="LOWER", locale=f"{tmp_path}/locale"
    )
    refused(run(tmp_path, build([lower], ["n"], kind=T.STRING), np.array(["A"]))[0], "locale")
    context = node(
        "EPContext", "x", "y", domain="com.microsoft", embed_mode=0, ep_cache_context="/"
    )
    refused(run(tmp_path, build([context]), X)[0], "ONNX Runtime")
    model = mlp(4, 2)
    helper.set_model_props(model, {"ort_config": "no JSON"})
    flags = ["--model", save(tmp_path / "m.onnx", model), *FORCED]
    passed(attempt(tmp_path, X, *flags, ORT_LOAD_CONFIG_FROM_MODEL=1, **ORT)[0])
    for damaged in b"", model.SerializeToString()[:-9]:
        (tmp_path / "m.onnx").write_bytes(damaged)
        refused(attempt(tmp_path, X, *flags, **ORT)[0], "m.onnx: ONNX Runtime")


def test_the_declared_entries_are_those_of_the_header(tmp_path):
    """The other tests call each entry. Only conda-forge's onnxruntime-cpp has the header."""
    header = next(Path(PREFIX, "include").rglob("onnxruntime_c_api.h"), None)
    if not header:
        pytest.skip("NETFOLD_TEST_ONNXRUNTIME names no prefix with ONNX Runtime's header")
    declared = (ROOT / "src" / "inference" / "runner" / "onnxruntime_abi.h").read_text()
    entries = re.findall(r"X\((\d+), [^,]+, (\w+),", declared)
    checks = [f'_Static_assert(offsetof(OrtApi, {name}) == 8 * {i}, "");' for i, name in entries]
    (tmp_path / "abi.c").write_text("\n".join(["#include <stddef.h>", *checks]))
    passed(execute(["cc", "-fsyntax-only", "-include", header, tmp_path / "abi.c"]))
    assert len(entries) > 30
