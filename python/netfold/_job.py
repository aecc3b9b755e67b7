"""A communicator and its operations on raw memory, made safe for threads, signals and forks.

A signal handler can run between any two lines, to raise or to close the communicator. So the
library writes its answers into objects that are already in place, and a pointer is
cleared in the object that holds it.
"""

import atexit
import contextlib
import ctypes
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Protocol

from netfold._errors import Error, Status
from netfold._library import OPS, ExchangeFunction, check, error_of, library, plugin_type, to_int
from netfold._native import Request, Shortcut
from netfold._options import Options, to_pointer
from netfold._shapes import Shape
from netfold._verdict import RawVerdict, Verdict

Exchange = Callable[[bytes], Sequence[bytes]]

_SLICE = 0.1  # seconds in the library, between looks at signals
_CHECK_TIMEOUT = 0.01
LONGEST_SLICE = 1.0  # more than this, and the process was suspended: that is no peer's fault

# The barrier that takes the place of a refused call matches only another of its kind.
_REFUSED = Shape("a refused call", 1)

_open_jobs: set["Job"] = set()


def slices(timeout: float | None) -> Iterator[float]:
    """Yields times to wait for, at least one, until they add up to the timeout."""
    left = math.inf if timeout is None else max(timeout, 0)
    while True:
        start = time.monotonic()
        yield min(left, _SLICE)
        left -= min(time.monotonic() - start, LONGEST_SLICE)
        if left <= 0:
            return


class Running(Protocol):
    def advance(self, seconds: float, /) -> bool: ...


class Operation(Request):
    """A running operation. It keeps its buffers alive while the library may touch them."""

    __slots__ = ("_buffers", "_job", "_shape")

    def __init__(self, job: "Job", buffers: object, shape: Shape | None) -> None:
        self._job = job
        self._buffers = buffers
        self._shape = shape

    def check(self) -> None:
        """Raises the error of an operation that has ended, if it failed."""
        self._job.running.discard(self)
        if self.status != 0:
            raise self._job.error(Status(self.status), self.message, self._shape)

    def wait(self, timeout: float | None = None) -> bool:
        """Returns False if the time runs out. Raises the operation's error."""
        if not any(map(self.advance, slices(timeout))):
            return False
        self.check()
        return True


class Checks:
    """Wraps the checks of a call's arguments.

    A barrier takes the place of a refused call. So the job goes on if every rank refused it, and
    otherwise fails on all of them at once.
    """

    __slots__ = ("_job",)

    def __init__(self, job: "Job") -> None:
        self._job = job

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if kind:
            self._job.refuse()


class Job:
    def __init__(self, handle: ctypes.c_void_p) -> None:
        self.rank: int = library.netfold_comm_rank(handle)
        self.size: int = library.netfold_comm_size(handle)
        self.hosts = tuple[int, ...](library.netfold_comm_host(handle, r) for r in range(self.size))
        self.address: str = library.netfold_comm_address(handle).decode()
        self.running: set[Running] = set()
        self._sweep_at = 0
        self._stand_ins: list[Operation] = []  # for refused calls; close() does not wait for them
        self._borrower: Running | None = None
        self._handle = handle
        self._lock = threading.RLock()
        self._pid = os.getpid()
        _open_jobs.add(self)

    @classmethod
    def from_environment(cls, options: Options | None = None) -> "Job":
        """Another thread waits for the other ranks, so that this one can be interrupted."""
        outcome: Future[Job] = Future()
        arguments = to_pointer(options), 0, 0, ExchangeFunction(), None

        def join() -> None:
            handle = ctypes.c_void_p()
            status = library.netfold_comm_create_from(*arguments, ctypes.byref(handle))
            if not outcome.set_running_or_notify_cancel():
                library.netfold_comm_destroy(handle)
            elif status != 0:
                outcome.set_exception(error_of(status))
            else:
                outcome.set_result(cls(handle))

        thread = threading.Thread(target=join, name="netfold-join", daemon=True)
        thread.start()
        try:
            thread.join()
        except BaseException:
            outcome.cancel()
            raise
        return outcome.result()

    @classmethod
    def from_exchange(
        cls, rank: int, size: int, exchange: Exchange, options: Options | None = None
    ) -> "Job":
        raised: list[BaseException] = []

        def call(_context: int, mine: int, everyones: int, length: int) -> int:
            try:
                infos = exchange(ctypes.string_at(mine, length))
                if [len(info) for info in infos] != [length] * size:
                    raise Error(f"the exchange must return {size} strings of {length} bytes")
                ctypes.memmove(everyones, b"".join(infos), size * length)
            except BaseException as error:
                raised.append(error)
            return len(raised)

        handle = ctypes.c_void_p()
        identity = to_int("rank", rank), to_int("size", size)
        arguments = to_pointer(options), *identity, ExchangeFunction(call), None
        status = library.netfold_comm_create_from(*arguments, ctypes.byref(handle))
        if raised:
            raise raised[0]
        check(status)
        return cls(handle)

    def _held(self) -> contextlib.AbstractContextManager[object]:
        """Returns the lock. It refuses in a forked child, where the lock's owner may not exist."""
        if os.getpid() != self._pid:
            raise Error("the communicator belongs to the process that forked this one")
        return self._lock

    def _open_handle(self) -> ctypes.c_void_p:
        if not self._handle:
            raise Error("the communicator is closed")
        return self._handle

    def _sweep(self) -> None:
        """Drops the ended operations that nobody waited for. It runs when their number doubles."""
        self.running -= {operation for operation in list(self.running) if operation.advance(0)}
        self._sweep_at = 2 * len(self.running)

    def _handle_for_call(self) -> ctypes.c_void_p:
        """Refuses during a task, where a call would pair with one of the task's operations."""
        if self._borrower in self.running:
            raise Error("the communicator is in the middle of a task, and can start nothing else")
        return self._open_handle()

    def error(self, status: Status, message: bytes, shape: Shape | None) -> Error:
        """Builds the exception. The library knows only a shape's hash, so this adds its text."""
        text = message.decode(errors="replace")
        if status == Status.MISMATCH and shape:
            text += f"; in this call, rank {self.rank} passed {shape.text}"
        return Error(text, status)

    def _launch(
        self, start: Callable[..., bool], arguments: Any, buffers: object, shape: Shape | None
    ) -> Operation:
        operation = Operation(self, buffers, shape)
        with self._held():
            if not self.running:
                self._sweep_at = 0
            elif len(self.running) > self._sweep_at:
                self._sweep()
            handle = ctypes.addressof(self._handle_for_call())
            self.running.add(operation)
            if not start(operation, handle, shape.hash if shape else 0, *arguments):
                operation.check()
        return operation

    def start(
        self, *arguments: str | int, buffers: object = None, shape: Shape | None = None
    ) -> Operation:
        """Takes the collective's name and its arguments, as Request.start() does."""
        return self._launch(Request.start, arguments, buffers, shape)

    def shortcut(self, *for_arrays: Any) -> Shortcut:
        """It starts operations by the same rules as _launch(). The arguments are its last four."""
        handle, lock = ctypes.addressof(self._handle), self._lock
        return Shortcut(
            handle, lock.acquire, lock.release, self.running, Operation, self.abort, *for_arrays
        )

    def take_over(self, operation: Operation, shape: Shape | None) -> None:
        """Finishes an operation of the shortcut's, which has set only its buffers."""
        operation._job, operation._shape = self, shape
        self.finish(operation)

    def start_sparse(self, *arguments: int, buffers: object, shape: Shape) -> Operation:
        return self._launch(Request.start_sparse, arguments, buffers, shape)

    @contextlib.contextmanager
    def lending(self, borrower: Running) -> Iterator[ctypes.c_void_p]:
        """Lends the handle to a call on another thread, which close() then waits for."""
        with self._held():
            handle = self._handle_for_call()
            self._borrower = borrower
            self.running.add(borrower)
            yield handle

    def checking(self) -> Checks:
        return Checks(self)

    def refuse(self) -> None:
        with self._held(), contextlib.suppress(Error):
            started = [*self._stand_ins, self.start("barrier", shape=_REFUSED)]
            self.running.discard(started[-1])
            self._stand_ins = [each for each in started if not each.advance(0)]

    def finish(self, operation: Operation, timeout: float | None = None) -> None:
        """Waits for the operation. However this ends, the library has let go of the buffers."""
        try:
            # The first slice stands apart because most operations end within it.
            ended = operation.advance(_SLICE) or any(map(operation.advance, slices(timeout)))
        except BaseException as interruption:
            self.abort(type(interruption).__name__)
            raise
        if not ended:
            self.abort(f"an operation timed out after {timeout:g} s")
            operation.advance(math.inf)
        operation.check()

    def split(self, color: int, key: int) -> "Job | None":
        with self.checking():
            arguments = to_int("color", color), to_int("key", key)
        self.finish(self.start("barrier"))  # the wait for late ranks, where it can be interrupted
        part = ctypes.c_void_p()
        with self._held():
            check(library.netfold_comm_split(self._open_handle(), *arguments, ctypes.byref(part)))
        return Job(part) if part else None

    def shrink(self) -> "Job":
        survivors = ctypes.c_void_p()
        with self._held():
            check(library.netfold_comm_shrink(self._open_handle(), ctypes.byref(survivors)))
        return Job(survivors)

    def counter(self, name: str) -> int:
        value = ctypes.c_uint64()
        with self._held():
            handle = self._open_handle()
            check(library.netfold_comm_counter(handle, name.encode(), ctypes.byref(value)))
        return value.value

    def verdict(self) -> Verdict:
        raw = RawVerdict()
        with self._held():
            check(library.netfold_comm_verdict(self._open_handle(), ctypes.byref(raw)))
        return raw.read()

    def quantize(self, values: int, residual: int, count: int, dtype: int) -> None:
        """Rounds the values at an address to the wire, as netfold_quantize() does."""
        with self._held():
            check(library.netfold_quantize(self._open_handle(), values, residual, count, dtype))

    def plugin(self, name: str, dtype: str, itemsize: int) -> tuple[int, int]:
        """Returns the numbers of the type and the operator, for a plugin's operator."""
        number, op = plugin_type(dtype, name), ctypes.c_int()
        arguments = str(name).encode(errors="replace"), number, itemsize, ctypes.byref(op)
        with self._held():
            status = library.netfold_comm_operator(self._open_handle(), *arguments)
        if status != 0:
            raise Error(f"{error_of(status)}; built in are {OPS}")
        return number, op.value

    def check(self) -> None:
        """Raises the error with which the job has failed, unless another thread is using it.

        That thread may be in a signal handler that waits for this one.
        """
        if self._lock.acquire(timeout=_CHECK_TIMEOUT):
            try:
                check(library.netfold_comm_check(self._open_handle()))
            finally:
                self._lock.release()

    def abort(self, reason: str) -> None:
        with self._held():
            library.netfold_comm_abort(self._handle, reason.encode(errors="replace"))

    def close(self) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            for operation in list(self.running):
                if not operation.advance(0):
                    self.abort("it closed the communicator in the middle of an operation")
                operation.advance(math.inf)
            self.running.clear()
            handle, self._handle.value = self._handle.value, None
            library.netfold_comm_destroy(handle)
        _open_jobs.discard(self)


@atexit.register
def _close_all() -> None:
    """The library's own exit handler would run after Python has freed the buffers."""
    for job in list(_open_jobs):
        job.close()
