"""Queries to a model that an aggregator serves."""

import ctypes
import math
import os
import struct
import threading
import weakref
from collections.abc import Mapping
from ctypes import byref, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netfold._errors import Error
from netfold._library import TYPES, check, library
from netfold._masks import as_unmasked

_AXES_MAX = 8
_STRING, _BOOL = 253, 254
_TYPES = TYPES.split()[: TYPES.split().index("float64") + 1]
_DTYPES = {number: np.dtype(name) for number, name in enumerate(_TYPES) if name != "bfloat16"}
_DTYPES[_BOOL] = np.dtype(bool)
_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()}

# A netfold_value is a name and two of netfold_tensor.
_NAME = struct.Struct("P")
_TENSOR = struct.Struct(f"PiI{_AXES_MAX}Q")
_VALUE = struct.Struct(_NAME.format + 2 * _TENSOR.format)
_TYPE = 2  # the field with the first tensor's type
_KEYS = 1 + 3 + _AXES_MAX  # where the second tensor's fields start
_NO_KEYS = bytes(_TENSOR.size)


def _encode(text: str) -> bytes:
    if "\0" in text:
        raise Error(f"{text!r} has a NUL in it")
    return text.encode(errors="surrogateescape")


def _join(strings: list[Any]) -> bytes:
    if not all(isinstance(each, str) for each in strings):
        raise Error("an array of objects must hold only strings")
    return b"".join(_encode(each) + b"\0" for each in strings)


def _hold(data: bytes, held: list[object]) -> int:
    """Returns an address that is valid for as long as the list lives."""
    held.append(buffer := ctypes.create_string_buffer(data))
    return ctypes.addressof(buffer)


def _pack_tensor(values: Any, held: list[object]) -> bytes:
    array = values if type(values) is np.ndarray else as_unmasked(values)
    if array.dtype.kind in "UOT":
        number, address = _STRING, _hold(_join(array.ravel().tolist()), held)
    else:
        held.append(array := np.asarray(array, array.dtype.newbyteorder("="), order="C"))
        number, address = _NUMBERS.get(array.dtype, -1), array.ctypes.data
    if number < 0 or array.ndim > _AXES_MAX:
        raise Error(f"a query cannot hold {array.dtype} along {array.ndim} axes")
    return _TENSOR.pack(address, number, array.ndim, *(array.shape + (0,) * _AXES_MAX)[:_AXES_MAX])


def _pack_value(name: str, value: Any, held: list[object]) -> bytes:
    start = _NAME.pack(_hold(_encode(name), held) if name else 0)
    if isinstance(value, dict):
        numbers = np.array(list(value.values()), np.float64)
        return start + _pack_tensor(numbers, held) + _pack_tensor(list(value), held)
    return start + _pack_tensor(value, held) + _NO_KEYS


def _read_strings(address: int, count: int) -> list[str]:
    strings = []
    for _ in range(count):
        text = ctypes.string_at(address)
        strings.append(text.decode(errors="surrogateescape"))
        address += len(text) + 1
    return strings


def _read_tensor(address: int, number: int, axes: int, *lengths: int) -> NDArray[Any]:
    """NumPy has no bfloat16, so that becomes float32."""
    shape = lengths[:axes]
    if number == _STRING:
        return np.array(_read_strings(address, math.prod(shape)), object).reshape(shape)
    dtype = _DTYPES.get(number)
    size = math.prod(shape) * (2 if dtype is None else dtype.itemsize)
    data = bytearray(ctypes.string_at(address, size))
    if dtype is None:
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view("f4").reshape(shape)
    return np.ndarray(shape, dtype, data)


def _read_value(fields: tuple[int, ...]) -> Any:
    """A map becomes a dict, and a sequence of maps a list of them, as in ONNX Runtime."""
    array = _read_tensor(*fields[1:_KEYS])
    if fields[_KEYS + 2] == 0:
        return array
    keys = _read_tensor(*fields[_KEYS:]).tolist()
    if array.ndim == 1:
        return dict(zip(keys, array.tolist(), strict=True))
    return [dict(zip(keys, row, strict=True)) for row in array.tolist()]


class Model:
    """The model `name` at the node `via`, by default the first of NETFOLD_AGG. Call it with its
    inputs, in order or by name. It returns the output, or a tuple if there are several. A query
    fails once it has not advanced for `timeout` seconds. Threads take turns on one Model: give each
    its own, and the node batches their queries."""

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

    def _query(self, inputs: list[tuple[str, Any]]) -> list[tuple[int, ...]]:
        """Returns the fields of each output, which are valid while the lock is held."""
        held: list[object] = []
        packed = b"".join([_pack_value(name, value, held) for name, value in inputs])
        outputs, count = c_void_p(), c_size_t()
        handle = self._live()
        check(library.netfold_model_run(handle, packed, len(inputs), byref(outputs), byref(count)))
        return list(_VALUE.iter_unpack(ctypes.string_at(outputs, count.value * _VALUE.size)))

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """One unnamed input with one output is netfold_model_query(), whose booleans are uint8."""
        with self._checked_lock():
            answer = self._query([("", each) for each in inputs] + list(named.items()))
            if len(answer) > 1:
                return tuple(map(_read_value, answer))
            output = _read_value(answer[0])
            as_bytes = len(inputs) == 1 and not named and answer[0][_TYPE] == _BOOL
            return output.view(np.uint8) if as_bytes else output

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Takes the inputs and gives the outputs by their names."""
        with self._checked_lock():
            answer = self._query(list(inputs.items()))
            return {_read_strings(each[0], 1)[0]: _read_value(each) for each in answer}

    def input_names(self) -> list[str]:
        """Asks the node for them."""
        names = ctypes.create_string_buffer(_TENSOR.size)
        with self._checked_lock():
            check(library.netfold_model_input_names(self._live(), names))
            return list(_read_tensor(*_TENSOR.unpack(names.raw)))

    def counter(self, name: str) -> int:
        """Reads "answers", "passed_on", "modelled", "onnxruntime", "resent_datagrams" or
        "dropped_datagrams"."""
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
