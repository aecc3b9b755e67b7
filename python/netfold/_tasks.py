"""The library's calls that block and call back: tasks, and the reduce by key.

Another thread makes the call, so that the caller's can be interrupted. That thread only swaps bytes
with the caller's, so the program's own code still runs there, and never sees the library's memory.
"""

import ctypes
import math
import operator
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netfold._errors import Error, Status
from netfold._job import Job
from netfold._library import SinkFunction, SourceFunction, library
from netfold._masks import refuse_masks
from netfold._shapes import Shape, describe

Array = NDArray[Any]


class Call:
    def __init__(self, job: Job, shape: Shape | None = None) -> None:
        self._job = job
        self._shape = shape
        self._handle = ctypes.c_void_p()
        self._questions: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._error: Error | None = None
        self._escaped: BaseException | None = None

    def ask(self, question: Callable[[], Any]) -> Any:
        """Lets a callback run a function on the caller's thread, and returns its result."""
        self._questions.put(question)
        answer = self._answers.get()
        if answer is self:
            raise Error("the call was given up")
        return answer

    def compare(self, shape: Shape) -> None:
        """Sets the shape that the library compares next. Only the calling thread may use it."""
        self._shape = shape
        library.netfold_comm_set_shape(self._handle, shape.hash)

    def guard(self, callback: Callable[..., None]) -> Callable[..., int]:
        def call(_context: int, *arguments: Any) -> int:
            try:
                callback(*arguments)
            except BaseException as error:
                self._escaped = error
            return int(self._escaped is not None)

        return call

    def advance(self, seconds: float) -> bool:
        """Returns whether the call has ended. Only an aborted job may wait without a limit."""
        if self._thread and self._thread.ident and seconds == math.inf:
            self._answers.put(self)
            self._thread.join()
        return not (self._thread and self._thread.is_alive())

    def run(self, name: str, *arguments: Any) -> None:
        def call() -> None:
            if self._shape:
                self.compare(self._shape)
            status = getattr(library, f"netfold_{name}")(self._handle, *arguments)
            if status != 0:
                message = library.netfold_last_error()
                self._error = self._job.error(Status(status), message, self._shape)
            self._questions.put(None)

        self._thread = threading.Thread(target=call, name=f"netfold-{name}", daemon=True)
        try:
            with self._job.lending(self) as self._handle:
                self._thread.start()
            for question in iter(self._questions.get, None):
                self._answers.put(question())
        except BaseException as error:
            self._job.abort(f"{type(error).__name__}: {error}".removesuffix(": "))
            raise
        finally:
            self.advance(math.inf)
            self._job.running.discard(self)
        if self._error:
            raise self._error from self._escaped


def source_of(call: Call, arrays: Iterator[Array], itemsize: int) -> Any:
    """The arrays are contiguous. Senders may cut them anywhere, but if the first has rows, their
    shape must be that of every other sender whose first array has rows."""
    rest: Array | None = np.empty(0, np.uint8)
    is_first = True

    def fill(address: int, count: Any) -> None:
        nonlocal rest, is_first
        while rest is not None and rest.size == 0:
            array = call.ask(lambda: next(arrays, None))
            if is_first and array is not None and array.ndim > 1:
                call.compare(describe("rows", array.shape[1:]))
            is_first = False
            rest = None if array is None else array.reshape(-1).view(np.uint8)
        size = 0 if rest is None else min(rest.size, count[0] * itemsize)
        if rest is not None:
            ctypes.memmove(address, rest.ctypes.data, size)
            rest = rest[size:]
        count[0] = size // itemsize

    return SourceFunction(call.guard(fill))


def sink_of(call: Call, take: Callable[[Array], object], dtype: np.dtype[Any]) -> Any:
    def empty(address: int, count: int) -> None:
        piece = np.empty(count, dtype)
        ctypes.memmove(piece.ctypes.data, address, piece.nbytes)
        call.ask(lambda: take(piece))

    return SinkFunction(call.guard(empty))


class Pairs:
    """An array of netfold_pair, and the keys that it points to."""

    def __init__(self, items: Iterable[tuple[str | bytes, Any]], dtype: np.dtype[Any]) -> None:
        listed = list(items)
        keys = [
            key.encode(errors="surrogateescape") if isinstance(key, str) else key
            for key, _ in listed
        ]
        if not all(isinstance(key, bytes) for key in keys):
            raise Error("a key must be str or bytes")
        self._keys = np.frombuffer(b"".join(keys), np.uint8)
        self.array = np.empty(len(keys), [("key", np.uintp), ("size", np.uintp), ("value", dtype)])
        self.array["size"] = [len(key) for key in keys]
        self.array["key"] = (
            self._keys.ctypes.data + self.array["size"].cumsum() - self.array["size"]
        )
        refuse_masks([value for _, value in listed])
        convert = operator.index if dtype.kind == "i" else float
        try:
            self.array["value"] = np.array([convert(value) for _, value in listed], dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise Error(f"a value is no {dtype}: {error}") from error
        self.result: dict[bytes, Any] = {}

    def keep(self, address: int, count: int) -> None:
        pairs = np.frombuffer(
            ctypes.string_at(address, count * self.array.itemsize), self.array.dtype
        )
        self.result = {ctypes.string_at(key, size): value for key, size, value in pairs.tolist()}
