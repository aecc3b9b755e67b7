"""netfold.Model, against a model "m" that negates a matrix."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import netfold


def check(model, number):
    for rows in range(50):
        x = np.full((rows, 3), number, np.float32)
        np.testing.assert_array_equal(model(x), -x, strict=True)
    return True


with netfold.Model("m", timeout=60) as model:
    x = np.arange(12.0).reshape(3, 4)
    for given in x, x.T, x.astype(">f4"), x[:, ::2], x.tolist():
        np.testing.assert_array_equal(model(given), -np.asarray(given, np.float32), strict=True)
    for given, cause in (
        (x[0], "cannot take"),
        (x * 1j, "complex"),
        (np.empty((9000, 999)), "64 MiB"),
    ):
        with pytest.raises(netfold.Error, match=cause):
            model(given)
    assert (model.counter("answers"), model.counter("modelled")) == (5, 0)
    child = os.fork()
    check(model, child)
    if child == 0:
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    with model._lock:  # as by another thread's query
        if (child := os.fork()) == 0:
            os._exit("forked during" not in str(pytest.raises(netfold.Error, model, x).value))
    assert os.waitpid(child, 0)[1] == 0
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(check, [model] * 4, range(4)))
with pytest.raises(netfold.Error, match="closed"):
    model(x)
with pytest.raises(netfold.Error, match="no model's name"):
    netfold.Model("")
print("ok")
