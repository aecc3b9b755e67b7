"""netfold.Model, against the models of test_onnxruntime.py."""

import numpy as np
import pytest

import netfold

with netfold.Model("classifier", timeout=60) as model:
    assert model.input_names() == ["city", "age"]
    cities, ages = np.array([["Köln"], ["Oslo"]], object), [[1.0], [2.0]]
    for labels, scores in model(cities, ages), model(age=ages, city=cities.astype(str)):
        assert labels.tolist() == ["yes", "nö"]
        assert scores == [{"nö": -6, "yes": 6}, {"nö": 3, "yes": -3}]
    assert list(model.run({"city": cities, "age": ages})) == ["label", "scores"]
    assert model.counter("onnxruntime") == 3
    for inputs, named, cause in (
        ([cities], {}, "is 1, and must be 2; the model takes 'city', 'age'"),
        ([cities], {"town": ages}, "there is no input 'town'"),
        ([cities], {"city": cities}, "input 1 is given twice"),
        ([ages, ages], {}, "'city' is string"),
        ([cities, {"a": 1}], {}, "takes no map"),
        ([[[None]], ages], {}, "only strings"),
    ):
        with pytest.raises(netfold.Error, match=cause):
            model(*inputs, **named)

with netfold.Model("copies", timeout=60) as model:
    kinds = ["f4", "u1", "i1", "u2", "i2", "i4", "i8", "O", "?", "f2", "f8", "u4", "u8", "f4", "u1"]
    given = [np.array(["a", "", "ü"] if kind == "O" else [1, 0, 7], kind) for kind in kinds]
    given.append(np.int8([-8, 7, -1]))
    for got, want in zip(model(*given), given, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    with pytest.raises(netfold.Error, match="8 does not fit 4 bits"):
        model(*given[:-1], [8])

with netfold.Model("table", timeout=60) as model:
    items = model.run({"x": {"b": 2}})
    assert {name: item.tolist() for name, item in items.items()} == {"y.0": [[0]], "y.1": [[2]]}

with netfold.Model("builtin", timeout=60) as model:
    difference, less = model(b=[[3.0]], a=[[1.0]])
    assert (difference.item(), less.item(), less.dtype) == (-2, True, bool)
    with pytest.raises(netfold.Error, match="cannot take string"):
        model([["a"]], [[1.0]])

with netfold.Model("positive", timeout=60) as model:
    np.testing.assert_array_equal(model([[2.0]]), np.uint8([[1]]), strict=True)
    assert model(x=[[2.0]]).dtype == model.run({"x": [[2.0]]})["y"].dtype == bool

with netfold.Model("lower", timeout=60) as model:
    assert model(["ÖL"]).tolist() == ["öl"]
print("ok")
