"""The NumPy API."""

import ctypes
import functools
import math
import operator
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from netfold._errors import Error
from netfold._job import Exchange, Job, Operation
from netfold._library import (
    OP_NUMBERS,
    SinkFunction,
    fold_arguments,
    is_built_in,
    is_library_type,
    to_int,
)
from netfold._masks import as_unmasked
from netfold._options import Options
from netfold._shapes import Shape, describe
from netfold._sparse import SparseResult
from netfold._tasks import Call, Pairs, sink_of, source_of
from netfold._verdict import Verdict

Op = str  # a built-in operator, such as "sum", or one from NETFOLD_PLUGINS
Array = NDArray[Any]
Result = TypeVar("Result")

_NUMBERS = frozenset(np.dtype(code) for code in "?bBhHiIlLqQefdFD")  # in the machine's byte order


def _address(array: Any) -> int:
    """NumPy's own way is slow, so it is left for arrays that are read-only or empty."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    except (TypeError, ValueError):
        return int(array.ctypes.data)


def _plain(values: ArrayLike) -> Array:
    """Returns the values in C order and the machine's byte order, copying only if it must."""
    if type(values) is np.ndarray and values.dtype in _NUMBERS and values.flags.c_contiguous:
        return values
    array = as_unmasked(values)
    if array.dtype.hasobject:
        raise Error("an array of Python objects cannot be sent")
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def _plain_as(values: ArrayLike, dtype: np.dtype[Any]) -> Array:
    array = _plain(values)
    if array.dtype != dtype:
        raise Error(f"the source gave {array.dtype}, not {dtype}")
    return array


def _output_buffer(out: Array | None, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Returns the array that the library writes to: `out` itself, if its layout allows."""
    if out is None:
        return np.empty(shape, dtype)
    if type(out) is np.ndarray and out.dtype is dtype and out.shape == shape and out.flags.carray:
        return out
    if isinstance(out, np.ma.MaskedArray):
        raise Error("netfold would ignore the mask of the output: pass a plain array")
    if not isinstance(out, np.ndarray) or not out.flags.writeable:
        raise Error("the output must be a writable NumPy array")
    if out.shape != shape or out.dtype.newbyteorder("=") != dtype:
        raise Error(f"the output is {out.dtype} of shape {out.shape}, not {dtype} of shape {shape}")
    return out if out.flags.c_contiguous and out.dtype == dtype else np.empty(shape, dtype)


def _type_name(dtype: np.dtype[Any], op: Op) -> str:
    """Returns the library's name for a dtype. A value-index record must be laid out as in C."""
    if op not in ("minloc", "maxloc"):
        return dtype.name
    fields = [(name, dtype[name]) for name in dtype.names or ()]
    if len(fields) != 2 or dtype != np.dtype(fields, align=True):
        example = "np.dtype([('value', 'f8'), ('index', 'i8')], align=True)"
        raise Error(f"{op} takes a dtype such as {example}, not {dtype}")
    return "_".join(kind.name for _, kind in fields)


@functools.lru_cache(maxsize=256)
def _layout(dtype: np.dtype[Any]) -> str:
    """Describes a dtype. Unlike str(), it gives equal records the same text."""
    if dtype.subdtype:
        return f"{_layout(dtype.base)}{list(dtype.shape)}"
    if not dtype.names or not dtype.fields:
        return str(dtype)
    fields = (f"{name}: {_layout(dtype[name])} at {dtype.fields[name][1]}" for name in dtype.names)
    return f"records ({', '.join(fields)}) of {dtype.itemsize} bytes"


def _elements(dtype: np.dtype[Any], op: Op) -> str:
    return _type_name(dtype, op) if op in ("minloc", "maxloc") else _layout(dtype)


# A rank in C sets no shape. So where the library's count and type say it all, neither does this.


@functools.lru_cache(maxsize=1024)
def _folded_shape(dtype: np.dtype[Any], shape: tuple[int, ...], op: Op, prefix: str = "") -> Shape:
    elements = _elements(dtype, op)
    is_plain = len(shape) == 1 and is_library_type(elements)
    described = describe(elements, shape, compared=not is_plain)
    return described._replace(text=prefix + described.text)


@functools.lru_cache(maxsize=1024)
def _copied_shape(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Shape:
    """A copy interprets nothing, so only the byte counts must agree."""
    return describe(_layout(dtype), shape, compared=False)


@functools.lru_cache(maxsize=1024)
def _built_in_fold(dtype: np.dtype[Any], count: int, op: Op) -> tuple[int, int, int]:
    return fold_arguments(count, _type_name(dtype, op), op)


def _plain_indices(indices: ArrayLike) -> Array:
    array = as_unmasked(indices)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise Error(f"the indices are {array.dtype} of shape {array.shape}, not a list of integers")
    return np.require(array, np.uint64 if array.dtype == np.uint64 else np.int64, ["C", "A"])


def _take_over(job: Job, operation: Operation, collective: str, array: Array, op: Op) -> None:
    """Only an error's message needs the shape, so the shortcut has none."""
    shape = None
    if collective == "reduce_scatter":
        shape = _folded_shape(array.dtype, array.shape[1:], op, "rows of ")
    elif collective in ("allreduce", "reduce"):
        shape = _folded_shape(array.dtype, array.shape, op)
    elif collective != "barrier":
        shape = _copied_shape(array.dtype, array.shape)
    job.take_over(operation, shape)


def _deliver(buffer: Array, out: Array | None) -> Array:
    if out is None or out is buffer:
        return buffer
    out[...] = buffer
    return out


class Request(Generic[Result]):
    """A running operation. Its arrays are netfold's until it has ended."""

    __module__ = "netfold"

    def __init__(
        self, owner: "Communicator", operation: Operation, deliver: Callable[[], Result]
    ) -> None:
        self._owner = owner
        self._operation = operation
        self._deliver = deliver
        self._results: list[Result] = []  # It is delivered only once.

    def _collect(self) -> Result:
        if not self._results:
            self._results.append(self._deliver())
        return self._results[0]

    def _finish(self) -> Result:
        self._owner._job.finish(self._operation)
        return self._deliver()

    def wait(self, timeout: float | None = None) -> Result:
        """Returns the result. After a TimeoutError or an interrupt, the operation runs on."""
        if not self._operation.wait(timeout):
            raise TimeoutError(f"the operation has not ended after {timeout:g} s")
        return self._collect()

    def done(self) -> bool:
        """Returns whether the operation has ended. If it has failed, this raises its error."""
        ended = self._operation.wait(0)
        if ended:
            self._collect()
        return ended


class Communicator:
    """One rank's part in a job. Every rank must make the same calls in the same order.

    A result goes to a new array, or to `out`, which may be the input. Each collective has a
    non-blocking form whose name starts with `i`, and which returns a `Request` at once. An
    interrupt in a blocking call fails the communicator.
    """

    __module__ = "netfold"

    def __init__(self, options: Options | None = None) -> None:
        """Joins the job that the environment describes."""
        self._adopt(Job.from_environment(options))

    @classmethod
    def from_exchange(
        cls, rank: int, size: int, exchange: Exchange, options: Options | None = None
    ) -> "Communicator":
        """Joins through an allgather of bytes, such as mpi4py's `comm.allgather`."""
        return cls.__new__(cls)._adopt(Job.from_exchange(rank, size, exchange, options))

    def _adopt(self, job: Job) -> "Communicator":
        self._job = job
        take_over = functools.partial(_take_over, job)
        self._shortcut = job.shortcut(take_over, np.ndarray, np.empty, OP_NUMBERS)
        weakref.finalize(self, job.close).atexit = False
        return self

    @property
    def rank(self) -> int:
        return self._job.rank

    @property
    def size(self) -> int:
        return self._job.size

    @property
    def hosts(self) -> tuple[int, ...]:
        """Each rank's host, counted from 0."""
        return self._job.hosts

    def counter(self, name: str) -> int:
        """One of this rank's counters, such as "offloaded_bytes"."""
        return self._job.counter(name)

    def verdict(self) -> Verdict:
        """What has set the job's pace in the last few seconds. It is no collective."""
        return self._job.verdict()

    def split(self, color: int | None, key: int = 0) -> "Communicator | None":
        """Returns a communicator of the ranks with the same color, ordered by key.

        A rank whose color is None or negative gets None.
        """
        part = self._job.split(-1 if color is None else color, key)
        return type(self).__new__(type(self))._adopt(part) if part else None

    def shrink(self) -> "Communicator":
        """Returns a communicator of the surviving ranks, in their old order. Each must call it."""
        return type(self).__new__(type(self))._adopt(self._job.shrink())

    def abort(self, reason: str) -> None:
        """Fails the running and later operations, on every rank."""
        self._job.abort(reason)

    def close(self) -> None:
        """Leaves the job. So do a `with` block, garbage collection and the program's end."""
        self._job.close()

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(
        self,
        collective: str,
        source: Array,
        buffer: Array,
        out: Array | None,
        shape: Shape,
        *rest: int,
    ) -> Request[Array]:
        address = _address(source)
        arguments = address, address if buffer is source else _address(buffer), *rest
        operation = self._job.start(collective, *arguments, buffers=(source, buffer), shape=shape)
        return Request(self, operation, lambda: _deliver(buffer, out))

    def _fold(self, array: Array, op: Op) -> tuple[int, int, int]:
        if is_built_in(op):
            return _built_in_fold(array.dtype, array.size, op)
        return array.size, *self._job.plugin(op, array.dtype.name, array.itemsize)

    def iallreduce(
        self, array: ArrayLike, op: Op = "sum", *, out: Array | None = None
    ) -> Request[Array]:
        with self._job.checking():
            source = _plain(array)
            fold = self._fold(source, op)
            buffer = _output_buffer(out, source.shape, source.dtype)
        shape = _folded_shape(source.dtype, source.shape, op)
        return self._start("allreduce", source, buffer, out, shape, *fold)

    def allreduce(self, array: ArrayLike, op: Op = "sum", *, out: Array | None = None) -> Array:
        """Folds every rank's array, element by element. Every rank gets the same bits."""
        result: Array = self._shortcut.call("allreduce", array, out, op, 0)
        return self.iallreduce(array, op, out=out)._finish() if result is NotImplemented else result

    def isparse_allreduce(
        self, indices: ArrayLike, values: ArrayLike, length: int, op: Op = "sum"
    ) -> Request[tuple[Array, Array]]:
        with self._job.checking():
            places, rows = _plain_indices(indices), _plain(values)
            if rows.shape[:1] != places.shape:
                raise Error(f"there are {len(places)} indices for values of shape {rows.shape}")
            row_shape, dtype = rows.shape[1:], rows.dtype
            result = SparseResult(
                operator.index(length), math.prod(row_shape), dtype.name, dtype.itemsize, op
            )

        def deliver() -> tuple[Array, Array]:
            sums = np.frombuffer(result.values(), dtype).reshape(result.count, *row_shape)
            return np.frombuffer(result.indices(), np.int64), sums

        pointers = places.ctypes.data, rows.ctypes.data
        shape = describe(f"{dtype} rows", row_shape, compared=len(row_shape) > 1)
        operation = result.start(self._job, *pointers, len(rows), (places, rows), shape)
        return Request(self, operation, deliver)

    def sparse_allreduce(
        self, indices: ArrayLike, values: ArrayLike, length: int, op: Op = "sum"
    ) -> tuple[Array, Array]:
        """Sums a vector of `length` rows, of which this rank has `values[i]` at `indices[i]`.

        Returns every index that some rank passed, in rising order, and the sums. A rank that has no
        rows passes empty values of the others' dtype and row shape.
        """
        return self.isparse_allreduce(indices, values, length, op)._finish()

    def ireduce(
        self, array: ArrayLike, op: Op = "sum", root: int = 0, *, out: Array | None = None
    ) -> Request[Array] | Request[None]:
        with self._job.checking():
            source = _plain(array)
            fold = *self._fold(source, op), to_int("root", root)
            buffer = _output_buffer(out, source.shape, source.dtype) if root == self.rank else None
        shape = _folded_shape(source.dtype, source.shape, op)
        if buffer is not None:
            return self._start("reduce", source, buffer, out, shape, *fold)
        operation = self._job.start(
            "reduce", _address(source), 0, *fold, buffers=source, shape=shape
        )
        return Request(self, operation, lambda: None)

    def reduce(
        self, array: ArrayLike, op: Op = "sum", root: int = 0, *, out: Array | None = None
    ) -> Array | None:
        """Folds as allreduce() does, but only `root` gets the result. The other ranks get None."""
        result: Array | None = self._shortcut.call("reduce", array, out, op, root)
        return (
            self.ireduce(array, op, root, out=out)._finish() if result is NotImplemented else result
        )

    def ireduce_scatter(
        self, array: ArrayLike, op: Op = "sum", *, out: Array | None = None
    ) -> Request[Array]:
        with self._job.checking():
            source = _plain(array)
            if source.shape[:1] != (self.size,):
                raise Error(f"the shape {source.shape} does not start with the size, {self.size}")
            buffer = _output_buffer(out, source.shape[1:], source.dtype)
            fold = self._fold(buffer, op)
        shape = _folded_shape(buffer.dtype, buffer.shape, op, "rows of ")
        return self._start("reduce_scatter", source, buffer, out, shape, *fold)

    def reduce_scatter(
        self, array: ArrayLike, op: Op = "sum", *, out: Array | None = None
    ) -> Array:
        """Folds arrays that have a row for each rank, and gives each rank its row."""
        result: Array = self._shortcut.call("reduce_scatter", array, out, op, 0)
        return (
            self.ireduce_scatter(array, op, out=out)._finish()
            if result is NotImplemented
            else result
        )

    def iallgather(self, array: ArrayLike, *, out: Array | None = None) -> Request[Array]:
        with self._job.checking():
            source = _plain(array)
            buffer = _output_buffer(out, (self.size, *source.shape), source.dtype)
        shape = _copied_shape(source.dtype, source.shape)
        return self._start("allgather", source, buffer, out, shape, source.nbytes)

    def allgather(self, array: ArrayLike, *, out: Array | None = None) -> Array:
        """Stacks every rank's array, along a new first axis."""
        result: Array = self._shortcut.call("allgather", array, out, None, 0)
        return self.iallgather(array, out=out)._finish() if result is NotImplemented else result

    def ibroadcast(self, array: Array, root: int = 0) -> Request[Array]:
        with self._job.checking():
            buffer = _plain(array)
            if to_int("root", root) != self.rank:
                buffer = _output_buffer(array, buffer.shape, buffer.dtype)
        arguments = 0, _address(buffer), buffer.nbytes, 0, 0, root
        shape = _copied_shape(buffer.dtype, buffer.shape)
        operation = self._job.start("broadcast", *arguments, buffers=buffer, shape=shape)
        result = array if root == self.rank else buffer
        return Request(self, operation, lambda: _deliver(result, array))

    def broadcast(self, array: Array, root: int = 0) -> Array:
        """Overwrites every other rank's array with the root's, and returns it."""
        result: Array = self._shortcut.call("broadcast", array, array, None, root)
        return self.ibroadcast(array, root)._finish() if result is NotImplemented else result

    def ibarrier(self) -> Request[None]:
        return Request(self, self._job.start("barrier"), lambda: None)

    def barrier(self) -> None:
        if self._shortcut.call("barrier", None, None, None, 0) is NotImplemented:
            self.ibarrier()._finish()

    def task(
        self,
        dtype: DTypeLike,
        op: Op = "sum",
        *,
        source: Iterable[ArrayLike] | None = None,
        sink: Callable[[Array], object] | None = None,
    ) -> None:
        """Folds streams of any length in bounded memory, from any ranks to any.

        A rank with a `source` sends its arrays' elements, however they are cut. A rank with a
        `sink` has it called with each piece of the result. An exception in either fails the
        communicator.
        """
        with self._job.checking():
            plain = _plain(np.empty(0, dtype))
            fold = self._fold(plain, op)[1:]
            shape = Shape(
                _elements(plain.dtype, op), _folded_shape(plain.dtype, plain.shape, op).hash
            )
            whole = [source] if isinstance(source, np.ndarray) else source
            arrays = None if whole is None else (_plain_as(one, plain.dtype) for one in whole)
        call = Call(self._job, shape)
        sends = None if arrays is None else source_of(call, arrays, plain.itemsize)
        takes = None if sink is None else sink_of(call, sink, plain.dtype)
        call.run("task", *fold, sends, takes, None)

    def reduce_by_key(
        self,
        pairs: Mapping[Any, Any] | Iterable[tuple[str | bytes, Any]],
        op: Op = "sum",
        root: int = 0,
        *,
        dtype: DTypeLike = np.int64,
        text: bool = True,
    ) -> dict[Any, Any] | None:
        """Folds the values of equal keys. The root gets them all, in order, and the others None.

        Keys are `str`, which stands for its UTF-8, or `bytes`. They come back as `str`, or without
        `text` as `bytes`. The values are int64 or float64.
        """
        with self._job.checking():
            kind = np.dtype(dtype)
            if kind not in (np.int64, np.float64):
                raise Error(f"a reduce by key takes int64 or float64, not {kind}")
            own = Pairs(pairs.items() if isinstance(pairs, Mapping) else pairs, kind)
            fold = *fold_arguments(own.array.size, kind.name, op), to_int("root", root)
        call = Call(self._job)
        call.run(
            "reduce_by_key", own.array.ctypes.data, *fold, SinkFunction(call.guard(own.keep)), None
        )
        if root != self.rank:
            return None
        if not text:
            return own.result
        return {key.decode(errors="surrogateescape"): value for key, value in own.result.items()}
