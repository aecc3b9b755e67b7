"""The NumPy API."""

import weakref
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netfold._errors import Error
from netfold._job import Exchange, Job, Operation
from netfold._library import fold_arguments, to_int

Op = Literal["sum", "prod", "avg", "min", "max", "band", "bor", "bxor", "land", "lor", "lxor"]
Array = NDArray[Any]
Result = TypeVar("Result")


def _plain(values: ArrayLike) -> Array:
    """The values in C order and the machine's byte order. It copies only if it must."""
    array = np.asarray(values)
    if array.dtype.hasobject:
        raise Error("an array of Python objects cannot be sent")
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def _room(out: Array | None, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Where the library writes a result: `out` itself, if its layout allows."""
    if out is None:
        return np.empty(shape, dtype)
    if not isinstance(out, np.ndarray) or not out.flags.writeable:
        raise Error("the output must be a writable NumPy array")
    if out.shape != shape or out.dtype.newbyteorder("=") != dtype:
        raise Error(f"the output is {out.dtype} of shape {out.shape}, not {dtype} of shape {shape}")
    return out if out.flags.c_contiguous and out.dtype == dtype else np.empty(shape, dtype)


class Request(Generic[Result]):
    """A running operation. Its arrays are netfold's until it has ended."""

    __module__ = "netfold"

    def __init__(
        self, owner: "Communicator", operation: Operation, result: Result, room: Array | None = None
    ) -> None:
        self._owner = owner
        self._operation = operation
        self._result = result
        self._room = None if room is result else room

    def _collect(self) -> Result:
        if self._room is not None and isinstance(self._result, np.ndarray):
            self._result[...] = self._room
            self._room = None
        return self._result

    def _finish(self) -> Result:
        self._owner._job.finish(self._operation)
        return self._collect()

    def wait(self, timeout: float | None = None) -> Result:
        """Returns the result. After a TimeoutError or an interrupt, the operation runs on."""
        if not self._operation.wait(timeout):
            raise TimeoutError(f"the operation has not ended after {timeout:g} s")
        return self._collect()

    def done(self) -> bool:
        """Whether it has ended. If it has failed, this raises its error."""
        ended = self._operation.wait(0)
        if ended:
            self._collect()
        return ended


class Communicator:
    """One rank's part in a job. Every rank must make the same calls in the same order.

    A result goes to a new array, or to `out`, which may be the input. Each collective has a twin
    with an `i`, which returns a `Request` at once. An interrupt in a blocking call fails the
    communicator.
    """

    __module__ = "netfold"

    def __init__(self) -> None:
        """Joins the job that the environment describes."""
        self._adopt(Job.from_environment())

    @classmethod
    def from_exchange(cls, rank: int, size: int, exchange: Exchange) -> "Communicator":
        """Joins through an allgather of bytes, such as mpi4py's `comm.allgather`."""
        return cls.__new__(cls)._adopt(Job.from_exchange(rank, size, exchange))

    def _adopt(self, job: Job) -> "Communicator":
        self._job = job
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

    def split(self, color: int | None, key: int = 0) -> "Communicator | None":
        """The ranks with the same color, ordered by key. With None or a negative color, no part."""
        part = self._job.split(-1 if color is None else color, key)
        return type(self).__new__(type(self))._adopt(part) if part else None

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
        self, collective: str, source: Array, room: Array, out: Array | None, *arguments: int
    ) -> Request[Array]:
        pointers = source.ctypes.data, room.ctypes.data
        operation = self._job.start(collective, *pointers, *arguments, buffers=(source, room))
        return Request(self, operation, room if out is None else out, room)

    def iallreduce(
        self, array: ArrayLike, op: Op = "sum", *, out: Array | None = None
    ) -> Request[Array]:
        with self._job.checking():
            source = _plain(array)
            fold = fold_arguments(source.size, source.dtype.name, op)
            room = _room(out, source.shape, source.dtype)
        return self._start("allreduce", source, room, out, *fold)

    def allreduce(self, array: ArrayLike, op: Op = "sum", *, out: Array | None = None) -> Array:
        """Folds every rank's array, element by element. Every rank gets the same bits."""
        return self.iallreduce(array, op, out=out)._finish()

    def ireduce(
        self, array: ArrayLike, op: Op = "sum", root: int = 0, *, out: Array | None = None
    ) -> Request[Array] | Request[None]:
        with self._job.checking():
            source = _plain(array)
            fold = *fold_arguments(source.size, source.dtype.name, op), to_int("root", root)
            room = _room(out, source.shape, source.dtype) if root == self.rank else None
        if room is not None:
            return self._start("reduce", source, room, out, *fold)
        operation = self._job.start("reduce", source.ctypes.data, 0, *fold, buffers=source)
        return Request(self, operation, None)

    def reduce(
        self, array: ArrayLike, op: Op = "sum", root: int = 0, *, out: Array | None = None
    ) -> Array | None:
        """The same for `root` alone. The other ranks get None."""
        return self.ireduce(array, op, root, out=out)._finish()

    def ireduce_scatter(
        self, array: ArrayLike, op: Op = "sum", *, out: Array | None = None
    ) -> Request[Array]:
        with self._job.checking():
            source = _plain(array)
            if source.shape[:1] != (self.size,):
                raise Error(f"the shape {source.shape} does not start with the size, {self.size}")
            room = _room(out, source.shape[1:], source.dtype)
            fold = fold_arguments(room.size, source.dtype.name, op)
        return self._start("reduce_scatter", source, room, out, *fold)

    def reduce_scatter(
        self, array: ArrayLike, op: Op = "sum", *, out: Array | None = None
    ) -> Array:
        """Folds arrays that have a row for each rank, and gives each rank its row."""
        return self.ireduce_scatter(array, op, out=out)._finish()

    def iallgather(self, array: ArrayLike, *, out: Array | None = None) -> Request[Array]:
        with self._job.checking():
            source = _plain(array)
            room = _room(out, (self.size, *source.shape), source.dtype)
        return self._start("allgather", source, room, out, source.nbytes)

    def allgather(self, array: ArrayLike, *, out: Array | None = None) -> Array:
        """Stacks every rank's array, along a new first axis."""
        return self.iallgather(array, out=out)._finish()

    def ibroadcast(self, array: Array, root: int = 0) -> Request[Array]:
        with self._job.checking():
            room = _plain(array)
            if to_int("root", root) != self.rank:
                room = _room(array, room.shape, room.dtype)
        operation = self._job.start("broadcast", room.ctypes.data, room.nbytes, root, buffers=room)
        return Request(self, operation, array, None if root == self.rank else room)

    def broadcast(self, array: Array, root: int = 0) -> Array:
        """Overwrites every other rank's array with the root's, and returns it."""
        return self.ibroadcast(array, root)._finish()

    def ibarrier(self) -> Request[None]:
        return Request(self, self._job.start("barrier"), None)

    def barrier(self) -> None:
        self.ibarrier()._finish()
