"""The digital engine against ONNX's own tests, ONNX Runtime, and PyTorch's exports."""

import os
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from harness import ROOT, netfold
from models import build, infer, node, normal, reference, save

pytestmark = pytest.mark.single_threaded

DEBIAN_TESTS = Path("/usr/share/libonnx-testdata/data")
MANUAL = (ROOT / "docs" / "inference.md").read_text()
SUPPORTED = set(re.findall(r"`([A-Z]\w+)`", MANUAL.split("## Operators")[1].split("\n\n")[1]))
# What the manual excludes. Anything else that is refused fails the test.
EXCLUDED = re.compile(
    r"training_mode.* is not supported|what is no tensor|data type (8|1[4-9]|2\d) "
    r"|attribute to=(8|1[7-9]|2\d) is not|(MatMul|Softmax)\): it is not supported for float64"
)
BEFORE_OPSET_7 = re.compile("'(broadcast|axis)' is not supported|supported from opset 7")
NO_NUMPY_TYPE = re.compile("bfloat16", re.IGNORECASE)
# It counts a window's overhang as padding. PyTorch and ONNX Runtime do not, so the latter judges.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def to_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def read_tensors(folder, kind):
    return [onnx.load_tensor(path) for path in sorted(folder.glob(f"{kind}_*.pb"))]


def run_case(folder, path, inputs, expected, tolerance):
    """Returns the message if the model is refused."""
    files = [folder / f"{i}.npy" for i in range(len(inputs) + len(expected))]
    for file, value in zip(files, inputs, strict=False):
        np.save(file, to_array(value))
    done = netfold("infer", "--model", path, *files)
    if done.returncode != 0:
        assert done.returncode == 1, done.stderr
        return done.stderr
    for file, value in zip(files[len(inputs) :], expected, strict=True):
        got, want = np.load(file), np.asarray(to_array(value))
        assert (got.dtype, got.shape) == (want.dtype, want.shape), path
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want, err_msg=str(path))
        else:
            close = 2e-3 if want.dtype == np.float16 else tolerance
            np.testing.assert_allclose(got, want, close, close, err_msg=str(path))
    return None


def holds_only_arrays(model):
    values = [*model.graph.input, *model.graph.output]
    return all(value.type.tensor_type.elem_type in {*range(1, 14)} - {8} for value in values)


def check_cases(folder, cases):
    """Returns the names of those that ran, by operator."""
    passed = {}
    for name, model, load in cases:
        operators = {each.op_type for each in model.graph.node}
        if not operators <= SUPPORTED or NO_NUMPY_TYPE.search(name):
            continue
        path = save(folder / f"{name}.onnx", model)
        inputs, expected = load() if holds_only_arrays(model) else ([], [0])
        if name == DISPUTED:
            expected = [reference(model, *inputs)]
        refusal = run_case(folder, path, inputs, expected, 1e-4)
        is_old = model.opset_import[0].version < 7
        if refusal:
            assert EXCLUDED.search(refusal) or is_old and BEFORE_OPSET_7.search(refusal), refusal
            print("refused:", refusal.removeprefix(f"netfold: {folder}/"), end="")
        for operator in () if refusal else operators:
            passed.setdefault(operator, set()).add(name)
    print(len(set().union(*passed.values())), "passed, for", len(passed), "operators")
    return passed


@pytest.mark.heavy
@pytest.mark.parametrize("suite", ["node", "pytorch-*"])
def test_the_tests_that_debian_has_of_onnx_pass(tmp_path, suite):
    if not DEBIAN_TESTS.exists():
        pytest.skip("libonnx-testdata is not installed")

    def case(path):
        data = path.parent / "test_data_set_0"
        kinds = ("input", "output")
        return path.parent.name, onnx.load(path), lambda: [read_tensors(data, k) for k in kinds]

    passed = check_cases(tmp_path, map(case, sorted(DEBIAN_TESTS.glob(f"{suite}/*/model.onnx"))))
    newer = {"Gelu", "Mish", "Swish"}
    assert set(passed) == SUPPORTED - newer if suite == "node" else len(passed["Conv"]) > 20


@pytest.mark.heavy
@pytest.mark.long
def test_the_tests_of_the_newest_onnx_pass(tmp_path):
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = [(c.name, c.model, lambda c=c: c.data_sets[0]) for c in collect_testcases(None)]
    assert set(check_cases(tmp_path, cases)) == SUPPORTED


def test_the_model_zoos_mnist_gives_its_outputs(tmp_path):
    folder = Path(os.environ.get("NETFOLD_TEST_DATA", "/nonexistent"), "models", "mnist-8")
    if not folder.exists():
        pytest.skip("NETFOLD_TEST_DATA has no models/mnist-8")
    sets = sorted(folder.glob("test_data_set_*"))
    x, want = (
        np.concatenate([to_array(read_tensors(each, kind)[0]) for each in sets])
        for kind in ("input", "output")
    )
    got = infer(tmp_path, folder / "model.onnx", x)
    peer = np.concatenate([reference(folder / "model.onnx", row[None]) for row in x])
    print("largest score", abs(peer).max(), "and difference", abs(got - peer).max())
    assert len(got) == 3
    for other in want, peer:
        np.testing.assert_allclose(got, other, rtol=1e-4, atol=1e-4)


def random_window(draw):
    axes = int(draw.integers(1, 4))
    kernel = draw.integers(1, 4, axes)
    settings = {
        "kernel_shape": kernel.tolist(),
        "strides": draw.integers(1, 4, axes).tolist(),
        "pads": draw.integers(0, kernel, (2, axes)).ravel().tolist(),
    }
    groups, kind = int(draw.integers(1, 3)), draw.choice(["Conv", "MaxPool", "AveragePool"])
    shape = (2, 2 * groups, *draw.integers(5, 9, axes).tolist())
    if kind != "Conv":
        settings["ceil_mode"] = int(draw.integers(2))
        settings |= {"count_include_pad": int(draw.integers(2))} if kind == "AveragePool" else {}
        return build([node(kind, ["x"], ["y"], **settings)], shape), shape
    settings |= {"dilations": draw.integers(1, 3, axes).tolist(), "group": groups}
    width = groups * int(draw.integers(1, 40))
    weights = {"w": normal(width, 2, *kernel), "b": normal(width)}
    return build([node("Conv", ["x", "w", "b"], ["y"], **settings)], shape, weights), shape


def random_broadcast(draw):
    full = draw.integers(1, 5, draw.integers(2, 6))
    shape, other = (np.where(draw.random(len(full)) < 0.3, 1, full).tolist() for _ in "ab")
    kind = draw.choice(["Sub", "Max", "MatMul"])
    if kind == "MatMul":
        other[-2] = shape[-1]
    other = other[draw.integers(len(other) - 1) :]
    return build([node(kind, ["x", "w"], ["y"])], shape, {"w": normal(*other, seed=1)}), shape


def random_slice(draw):
    shape = draw.integers(1, 7, 3).tolist()
    weights = {name: draw.integers(-8, 9, 2) for name in ("starts", "ends")}
    weights |= {"axes": draw.permutation(3)[:2], "steps": draw.choice([-3, -1, 1, 2, 2**62], 2)}
    turn = node("Transpose", ["x"], ["t"], perm=draw.permutation(3).tolist())
    return build([turn, node("Slice", ["t", *weights], ["y"])], shape, weights), shape


@pytest.mark.parametrize("make", [random_window, random_broadcast, random_slice])
def test_random_layers_agree_with_onnx_runtime(tmp_path, make):
    for seed in range(40):
        model, shape = make(np.random.default_rng(seed))
        x = normal(*shape)
        got, want = infer(tmp_path, model, x), reference(model, x)
        np.testing.assert_allclose(got, want, 0, 1e-4, err_msg=f"seed {seed}", strict=True)


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64, np.uint8, np.int64])
def test_a_missing_bound_of_clip_is_the_types_own(tmp_path, kind):
    is_float = np.issubdtype(kind, np.floating)
    limits = np.finfo(kind) if is_float else np.iinfo(kind)
    want = np.array([limits.min, 1, limits.max], kind)
    x = np.array([-np.inf, 1, np.inf], kind) if is_float else want
    number = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    got = infer(tmp_path, build([node("Clip", "x", "y")], [3], kind=number), x)
    np.testing.assert_array_equal(got, want, strict=True)


def test_integers_wrap_around(tmp_path):
    x, w = np.array([2**62 + 1, -6364136223846793005]), np.array([7, 1442695040888963407])
    nodes = [node("Mul", "xw", "p"), node("Sub", "px", "d"), node("Add", "dp", "y")]
    model = build(nodes, [2], {"w": w}, kind=onnx.TensorProto.INT64)
    np.testing.assert_array_equal(infer(tmp_path, model, x), 2 * x * w - x)


def test_an_absent_output_of_split_takes_its_part(tmp_path):
    x, model = normal(4), build([node("Split", "x", ["y", ""])], [4], opset=13)
    np.testing.assert_array_equal(infer(tmp_path, model, x), x[:2])


@pytest.mark.long
@pytest.mark.heavy
def test_what_pytorch_exports_agrees_with_onnx_runtime(tmp_path):
    import torch
    from torch import nn

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(
                *(nn.Conv2d(3, 16, 3, padding=1, padding_mode="reflect"), nn.ReLU6()),
                *(nn.BatchNorm2d(16), nn.MaxPool2d(3, 2, ceil_mode=True), nn.PReLU(16)),
            )
            self.block = nn.Sequential(nn.Conv2d(16, 16, 3, padding="same", groups=4), nn.SiLU())
            self.head = nn.Sequential(
                *(nn.Linear(16 * 9 + 16, 64), nn.BatchNorm1d(64), nn.GELU(), nn.Dropout()),
                *(nn.LayerNorm(64), nn.Softplus(), nn.Linear(64, 10), nn.LogSoftmax(1)),
            )

        def forward(self, x):
            x = self.stem(x)
            x = x + self.block(x)
            coarse = nn.functional.avg_pool2d(x, 2).view(x.size(0), -1)
            return self.head(
                torch.cat([coarse, nn.functional.adaptive_avg_pool2d(x, 1).flatten(1)], 1)
            )

    torch.manual_seed(0)
    path, x = tmp_path / "network.onnx", normal(5, 3, 14, 14)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example, free = (torch.from_numpy(x[:2]),), [{0: "rows"}]
        torch.onnx.export(Network().eval(), example, path, dynamic_shapes=free, verbose=False)
    assert (tmp_path / "network.onnx.data").stat().st_size > 0
    np.testing.assert_allclose(infer(tmp_path, path, x), reference(path, x), 0, 1e-4, strict=True)
