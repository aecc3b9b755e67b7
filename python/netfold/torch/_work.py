"""A call in the shapes that PyTorch wants: a Work, a future, and a span in the profiler."""

import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch._C._distributed_c10d as c10d
from torch import Tensor

from netfold._errors import Error, Status
from netfold.torch._call import Call
from netfold.torch._context import track, watch_callbacks
from netfold.torch._pipeline import Pipeline

Value = TypeVar("Value")

ENDED = Call([], 0)
ENDED.has_ended = True


class _Handover(threading.local):
    """Tells _patches.py which Work or future lies inside one of C++'s wrappers."""

    work: "Work | None" = None  # The last one whose is_completed() this thread called.
    future: Any = None  # The last one that get_future() gave it.
    is_wanted = False


handover = _Handover()


def future_of(
    pipeline: Pipeline | None, call: Call, value: Value, tensors: Sequence[Tensor]
) -> Any:
    devices = list({tensor.device for tensor in tensors if tensor.device.type == "cuda"})
    inner: torch.futures.Future[Value] = torch.futures.Future(devices=[*devices])
    # To C++, set_exception() looks like a result. An exception in a callback is a true error.
    outer = inner.then(lambda ended: ended.wait())

    def complete() -> None:
        error: Any = call.error
        inner.set_exception(error) if error else inner.set_result(value)

    def complete_on_own_thread() -> None:
        call.device.adopt_thread()
        complete()

    if pipeline and not pipeline.advance(call, 0):
        call.on_end(lambda _: pipeline.notify(complete_on_own_thread))
        pipeline.wake()
    else:
        complete()
    watch_callbacks()
    track(outer, pipeline)
    return outer


def profile(name: str, call: Call) -> None:
    """The span lasts until the call ends, on whichever thread."""
    call.span = torch.futures.Future()
    with torch.profiler.record_function(f"netfold:{name}") as span:
        span._call_end_callbacks_on_future(call.span)


class Work(c10d.Work):
    """The base of netfold's kinds of work. One counts as a success only once it has ended."""

    def has_ended(self) -> bool:
        raise NotImplementedError

    def is_completed(self) -> bool:
        if handover.is_wanted:
            handover.work = self
        return self.has_ended()

    def is_success(self) -> bool:
        return self.has_ended() and self.exception() is None

    def exception(self) -> Any:
        return None

    def synchronize(self) -> None:
        self.wait()


class CallWork(Work):
    """The work of one call. Its future is complete by the time that it reports its end."""

    _future: Any = None
    _outcome: Any = None

    def __init__(self, pipeline: Pipeline | None, call: Call, tensors: list[Tensor]) -> None:
        """A call that has ended needs no pipeline."""
        c10d.Work.__init__(self)
        self._pipeline, self._call, self._tensors = pipeline, call, tensors

    def wait(self, timeout: timedelta | None = None) -> bool:
        """In PyTorch a timeout of zero means none. After a timeout, the operation runs on."""
        call = self._call
        if self._pipeline and not call.has_ended:
            limit = timeout.total_seconds() if timeout and timeout > timedelta(0) else None
            if not self._pipeline.wait(call, limit):
                raise Error(f"the wait timed out after {limit:g} s", Status.PEER)
        if call.error:
            raise call.error
        if self._future:
            self._future.wait()
        return True

    def block_current_stream(self) -> None:
        self.wait()

    def has_ended(self) -> bool:
        if self._future:
            return bool(self._future.done())
        return not self._pipeline or self._pipeline.advance(self._call, 0)

    def exception(self) -> Any:
        return self._call.error if self.has_ended() else None

    def result(self) -> list[Tensor]:
        return self._tensors

    def get_future(self) -> Any:
        if not self._future:
            self._future = future_of(self._pipeline, self._call, self._tensors, self._tensors)
        if handover.is_wanted:
            handover.future = self._future
        return self._future

    def get_future_result(self) -> Any:
        """The flight recorder learns from this that the call has ended."""
        if not self._outcome:
            outcome: torch.futures.Future[int] = torch.futures.Future()
            failure, success = c10d.WorkResult.COMM_ERROR.value, c10d.WorkResult.SUCCESS.value
            self._call.on_end(lambda call: outcome.set_result(failure if call.error else success))
            self._outcome = outcome
        return self._outcome


class JointWork(Work):
    """The calls that a coalescing manager has gathered."""

    def __init__(self, works: list[Any]) -> None:
        super().__init__()
        self._works = works

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all(work.wait(timeout or timedelta(0)) for work in self._works)

    def has_ended(self) -> bool:
        return all(work.is_completed() for work in self._works)

    def exception(self) -> Any:
        try:
            return None if not self.has_ended() or self.wait() else Error("it was aborted")
        except RuntimeError as error:
            return error

    def get_future(self) -> Any:
        def results(ended: Any) -> list[Tensor]:
            return [tensor for future in ended.wait() for tensor in future.wait()]

        return torch.futures.collect_all([work.get_future() for work in self._works]).then(results)


class Foreign:
    """Another backend's work, for a call that must come after it."""

    def __init__(self, work: Any) -> None:
        self._work = work

    def advance(self, seconds: float, /) -> bool:
        return bool(self._work.is_completed() and self._work.wait())
