"""The memory in which the library leaves the result of a sparse allreduce."""

import ctypes
import weakref
from typing import Any

from netfold._errors import Error
from netfold._job import Job, Operation
from netfold._library import fold_arguments, library
from netfold._shapes import Shape


class _Fields(ctypes.Structure):
    _fields_ = (
        ("count", ctypes.c_uint64),
        ("indices", ctypes.c_void_p),
        ("values", ctypes.c_void_p),
        ("indices_size", ctypes.c_size_t),
        ("values_size", ctypes.c_size_t),
    )


class SparseResult:
    """A sparse result, which is freed once nothing refers to it or to its buffers."""

    def __init__(self, length: int, width: int, dtype: str, itemsize: int, op: str) -> None:
        if not 0 <= length < 2**63:
            raise Error(f"the length {length} is not from 0 to 2**63 - 1")
        if dtype == "bool":
            raise Error("a sparse allreduce does not take bool")
        self._arguments = length, *fold_arguments(width, dtype, op)
        self._row_size = width * itemsize
        self._fields = _Fields()
        weakref.finalize(
            self, library.netfold_sparse_free, ctypes.byref(self._fields)
        ).atexit = False

    def start(
        self, job: Job, indices: int, values: int, count: int, buffers: object, shape: Shape
    ) -> Operation:
        arguments = indices, values, count, *self._arguments, ctypes.addressof(self._fields)
        return job.start_sparse(*arguments, buffers=(buffers, self), shape=shape)

    @property
    def count(self) -> int:
        return int(self._fields.count)

    def _buffer(self, address: int, size: int) -> Any:
        buffer: Any = (ctypes.c_char * size).from_address(address)
        buffer.owner = self
        return buffer

    def indices(self) -> Any:
        return self._buffer(self._fields.indices, 8 * self.count)

    def values(self) -> Any:
        return self._buffer(self._fields.values, self._row_size * self.count)
