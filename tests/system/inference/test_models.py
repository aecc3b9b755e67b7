"""Reading models and arrays, and refusing bad ones."""

import numpy as np
import onnx
import pytest

from harness import netfold
from models import attempt, build, infer, mlp, node, normal, reference, save
from tool_harness import refused

pytestmark = pytest.mark.single_threaded

X = normal(3, 4)


def refuse(folder, model, cause, x=X):
    path = save(folder / "bad.onnx", model) if isinstance(model, onnx.ModelProto) else model
    done = attempt(folder, x, "--model", path)[0]
    refused(done, cause)
    assert str(path) in done.stderr


def relu(source="x", target="y", **more):
    return node("Relu", [source], [target], **more)


def filled(*shape):
    nodes = [node("ConstantOfShape", ["s"], ["c"]), node("Add", ["x", "c"], ["y"])]
    return build(nodes, weights={"s": np.array(shape)})


BAD_MODELS = {
    "node 'loop' (LSTM): this operator is not supported": build([node("LSTM", "x", "y", "loop")]),
    "node 1 (Relu): operators of the domain 'com.example'": build([relu(domain="com.example")]),
    "the attribute 'gain' is not supported": build([relu(gain=2.0)]),
    "the attribute 'alpha' has the wrong type": build([node("Elu", "x", "y", alpha=2)]),
    "approximate=fast is not supported": build([node("Gelu", "x", "y", approximate="fast")]),
    "the attribute 'kernel_shape' is missing": build([node("MaxPool", "x", "y")]),
    "'strides' must be from 1": build([node("MaxPool", "x", "y", kernel_shape=[1], strides=[0])]),
    "both 'pads' and 'auto_pad'": build([node("Conv", "xx", "y", auto_pad="VALID", pads=[1, 1])]),
    "'min' is both an attribute and an input": build([node("Clip", "xx", "y", min=1.0)]),
    "round_mode=odd is not supported": build([node("Cast", "x", "y", to=1, round_mode="odd")]),
    "its input 2 is missing": build([node("Add", "x", "y")]),
    "is part of a cycle": build([node("Add", "xb", "a"), relu("a", "b"), relu("a")]),
    "nothing makes the value 'ghost'": build([relu("ghost")]),
    "the value 'y' is made twice": build([relu(), relu()]),
    "opset 99 is not supported": build([relu()], opset=99),
    "shape (1048576, 1048576) is past the limit": filled(2**20, 2**20),
    "shape (0, 4611686018427387904, 4) is past the limit": filled(0, 2**62, 4),
    "cannot have a length of -5": filled(-5),
    "the shapes (3, 4) and (5) do not fit": filled(5),
    "node '?[2J' (Nope)": build([node("Nope", "x", "y", "\x1b[2J")]),
    "there is no index 7 among 3": build([node("Gather", "xi", "y")], weights={"i": [7]}),
    "is float32 of shape (any, 5), and cannot take float32 of shape (3, 4)": mlp(5, 2),
}


@pytest.mark.parametrize("cause", BAD_MODELS)
def test_a_bad_model_is_refused_by_name(tmp_path, cause):
    refuse(tmp_path, BAD_MODELS[cause], cause)


def test_a_model_that_is_cut_off_anywhere_is_refused(tmp_path):
    whole = mlp(4, 2).SerializeToString()
    for length in [*range(0, len(whole) - 8, 7), *range(len(whole) - 8, len(whole))]:
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        refuse(tmp_path, tmp_path / "cut.onnx", "it is cut off")


def test_a_damaged_model_never_crashes_the_reader(tmp_path):
    nodes = [node("Conv", "xw", "c", pads=[1, 1]), node("Reshape", "cs", "r")]
    nodes += [node("MaxPool", "r", "p", kernel_shape=[2]), node("Softmax", "p", "y", axis=1)]
    weights = {"w": normal(2, 1, 2), "s": np.array([0, 1, -1])}
    whole = build(nodes, ("n", 1, 4), weights).SerializeToString()
    draw, statuses = np.random.default_rng(0), set()
    for _ in range(100):
        damaged = bytearray(whole)
        damaged[draw.integers(len(whole))] = draw.choice([0, 1, 3, 127])
        (tmp_path / "m.onnx").write_bytes(damaged)
        statuses.add(attempt(tmp_path, X[:, None], "--model", tmp_path / "m.onnx")[0].returncode)
    assert statuses == {0, 1}


def test_deep_nesting_is_refused(tmp_path):
    def field(number, body):
        size, prefix = len(body), bytearray([number << 3 | 2])
        while size > 127:
            prefix.append(size & 127 | 128)
            size >>= 7
        return bytes([*prefix, size]) + body

    graph = b""
    for _ in range(10000):
        graph = field(1, field(5, field(6, graph)))  # a node's attribute's graph
    (tmp_path / "deep.onnx").write_bytes(field(7, graph))
    refuse(tmp_path, tmp_path / "deep.onnx", "nested too deeply")


def test_a_long_chain_in_reverse_order_runs(tmp_path):
    names = ["x", *map(str, range(20000)), "y"]
    nodes = [node("Neg", [a], [b]) for a, b in zip(names, names[1:], strict=False)]
    np.testing.assert_array_equal(infer(tmp_path, build(nodes[::-1]), X), -X)


def test_external_data_must_lie_in_the_models_folder(tmp_path):
    folder = tmp_path / "model"
    (folder / "weights").mkdir(parents=True)
    (tmp_path / "model-other").mkdir()
    weights = normal(4)
    for place in folder / "weights" / "all", tmp_path / "secret", tmp_path / "model-other" / "all":
        place.write_bytes(b"offset" + weights.tobytes())
    (folder / "link").symlink_to(tmp_path / "secret")
    (folder / "neighbour").symlink_to(tmp_path / "model-other")

    def stored(location, offset=6):
        model = build([node("Add", "xw", "y")], weights={"w": weights})
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset)
        model.graph.initializer[0].ClearField("raw_data")
        return save(folder / "m.onnx", model)

    np.testing.assert_array_equal(infer(tmp_path, stored("weights/all"), X), X + weights)
    for location in "../secret", str(tmp_path / "secret"), "link", "neighbour/all", "../none":
        refuse(tmp_path, stored(location), "lies outside the model's folder")
    refuse(tmp_path, stored("weights/all", 7), "is cut off")
    refuse(tmp_path, stored("none"), "No such file")


def test_arrays_read_as_people_save_them(tmp_path):
    model = mlp(4, 3)
    want = infer(tmp_path, model, X)
    np.testing.assert_allclose(want, reference(model, X), 0, 1e-5)
    for x in X.astype(np.float64), X.astype(">f4"), np.asfortranarray(X):
        np.testing.assert_array_equal(infer(tmp_path, model, x), want, strict=True)
    assert infer(tmp_path, model, X[:0]).shape == (0, 3)
    refuse(tmp_path, model, "cannot take uint8", X.astype(np.uint8))
    (tmp_path / "in.csv").write_text("1,2,3,4\n")
    done = netfold("infer", "--model", tmp_path / "model.onnx", tmp_path / "in.csv", tmp_path / "o")
    refused(done, "in.csv is no .npy file")


def test_a_value_that_does_not_fit_the_input_is_refused(tmp_path):
    def negation(kind):
        return build([node("Neg", "x", "y")], [2], kind=kind)

    halves, singles = negation(onnx.TensorProto.FLOAT16), negation(onnx.TensorProto.FLOAT)
    refuse(tmp_path, halves, "float32 with the value 70000", np.float32([1, 70000]))
    refuse(tmp_path, singles, "float64 with the value -1e+39", np.float64([-1e39, 1]))
    refuse(tmp_path, negation(onnx.TensorProto.INT8), "with the value 200", np.int64([1, 200]))
    assert infer(tmp_path, halves, np.float32([65504, np.inf])).tolist() == [-65504, -np.inf]


def test_rows_have_the_same_bits_in_any_batch(tmp_path):
    x = np.maximum(normal(101, 1500), 0)
    want = infer(tmp_path, mlp(1500, 70, 10), x)
    for model, flags in (mlp(1500, 70, 10, rows=1), ()), (mlp(1500, 70, 10), ("--batch", 4)):
        assert infer(tmp_path, model, x, *flags).tobytes() == want.tobytes()
    total = save(tmp_path / "total.onnx", build([node("ReduceSum", "x", "y")]))
    refused(attempt(tmp_path, X, "--model", total, "--batch", 2)[0], "a few at a time")
