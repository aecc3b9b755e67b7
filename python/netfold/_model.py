"""Queries to a model that an aggregator serves."""

import ctypes
import math
import os
import threading
import weakref
from ctypes import byref, c_int, c_uint32, c_uint64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netfold._errors import Error
from netfold._library import TYPES, check, library
from netfold._masks import as_unmasked

_AXES_MAX = 8
_TYPES = TYPES.split()[: TYPES.split().index("float64") + 1]
_DTYPES = {number: np.dtype(name) for number, name in enumerate(_TYPES) if name != "bfloat16"}
_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()} | {np.dtype(bool): 1}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("type", c_int),
        ("axes", c_uint32),
        ("shape", c_uint64 * _AXES_MAX),
    )


def _encode(text: str) -> bytes:
    if "\0" in text:
        raise Error(f"{text!r} has a NUL in it")
    return text.encode(errors="surrogateescape")


def _copy_out(tensor: _Tensor) -> NDArray[Any]:
    """NumPy has no bfloat16, so that becomes float32."""
    array = np.empty(tensor.shape[: tensor.axes], _DTYPES.get(tensor.type, np.uint16))
    ctypes.memmove(array.ctypes.data, tensor.data, array.nbytes)
    return array if tensor.type in _DTYPES else (array.astype(np.uint32) << 16).view(np.float32)


class Model:
    """The model `name` at the node `via`, by default the first of NETFOLD_AGG. Call it with an
    array. A query fails once it has not advanced for `timeout` seconds. Threads take turns on one
    Model: give each its own, and the node batches their queries."""

    __module__ = "netfold"

    def __init__(self, name: str, via: str | None = None, timeout: float = 5) -> None:
        if not 0 < timeout < math.inf:
            raise Error(f"the timeout {timeout} is no positive number of seconds")
        self._handle = c_void_p()
        self._lock = threading.Lock()
        self._pid = os.getpid()
        server = None if via is None else _encode(via)
        check(library.netfold_model_open(server, _encode(name), timeout, byref(self._handle)))
        self._free = weakref.finalize(self, library.netfold_model_close, self._handle.value)
        self._free.atexit = False  # a daemon thread may still be in a query

    def _checked_lock(self) -> threading.Lock:
        if self._pid != os.getpid():
            if self._lock.locked():
                raise Error("the process forked during another thread's query: open a new Model")
            self._pid = os.getpid()
        return self._lock

    def __call__(self, array: ArrayLike) -> NDArray[Any]:
        given = as_unmasked(array)
        given = np.asarray(given, given.dtype.newbyteorder("="), order="C")
        if given.dtype not in _NUMBERS or given.ndim > _AXES_MAX:
            raise Error(f"a query cannot hold {given.dtype} along {given.ndim} axes")
        tensor = _Tensor(given.ctypes.data, _NUMBERS[given.dtype], given.ndim, given.shape)
        with self._checked_lock():
            check(library.netfold_model_query(self._live(), byref(tensor), byref(tensor)))
            return _copy_out(tensor)

    def counter(self, name: str) -> int:
        """Reads "answers", "passed_on", "modelled", "resent_datagrams" or "dropped_datagrams"."""
        value = c_uint64()
        with self._checked_lock():
            check(library.netfold_model_counter(self._live(), _encode(name), byref(value)))
        return value.value

    def close(self) -> None:
        with self._checked_lock():
            self._free()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a Model cannot be copied or pickled: open another")

    def _live(self) -> c_void_p:
        if not self._free.alive:
            raise Error("the model is closed")
        return self._handle
