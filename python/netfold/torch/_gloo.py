"""The calls that the backend leaves to Gloo, on tensors of any layout."""

import contextlib
import itertools
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from torch import Tensor

from netfold._errors import Error
from netfold.torch._call import Call, Footprint, conflict
from netfold.torch._gloo_connection import GlooConnection
from netfold.torch._pipeline import Pipeline
from netfold.torch._steps import LocalCopy, Step
from netfold.torch._tensors import host_buffer, is_plain, overwrite, spans
from netfold.torch._work import CallWork, Foreign, Work

# Dropping a group waits for its collectives, which after an abort may never end.
_abandoned: list[Any] = []


class _BufferedReceive(Work):
    """A receive into tensors that Gloo cannot write to. Like Gloo's own, it ends only in wait()."""

    def __init__(self, receive: Callable[[list[Tensor]], Any], tensors: list[Tensor]) -> None:
        super().__init__()
        self._tensors = tensors
        self._buffers = [host_buffer(tensor) for tensor in tensors]
        self._work = receive(self._buffers)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._buffers:
            if not self._work.wait(timeout or timedelta(0)):
                return False
            overwrite(self._tensors, self._buffers)
            self._buffers = []
        return True

    def has_ended(self) -> bool:
        return not self._buffers

    def source_rank(self) -> int:
        return int(self._work._source_rank())

    _source_rank = source_rank


def _leaves(nested: Any) -> list[Tensor]:
    """Flattens a tensor, a list of tensors, or a list of such lists."""
    if type(nested) is not list:
        return [nested]
    return list(itertools.chain(*nested)) if nested and type(nested[0]) is list else nested


def _contiguous(nested: Any) -> Any:
    if isinstance(nested, Tensor):
        return nested if nested.is_contiguous() else nested.detach().contiguous()
    return [_contiguous(item) for item in nested]


class Gloo:
    def __init__(self, pipeline: Pipeline, connection: GlooConnection, timeout: timedelta) -> None:
        self.running: list[tuple[Any, list[Tensor], list[Tensor]]] = []  # With outputs and inputs.
        self._pipeline = pipeline
        self._connection: GlooConnection | None = connection
        self._timeout = timeout
        self._group: Any = None

    @property
    def group(self) -> Any:
        if self._group is None:
            if not self._connection:
                raise Error("the communicator is closed")
            self._group = self._connection.group()
            self.set_timeout(self._timeout)
        return self._group

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout
        if self._group:
            setter = getattr(self._group, "set_timeout", None) or self._group._set_default_timeout
            setter(timeout)

    def close(self, *, orderly: bool) -> None:
        if not orderly and self.conflicts(None):
            _abandoned.append(self._group)
        if self._connection:
            self._connection.close(orderly=orderly)
        self._connection = self._group = None
        self.running = []

    def conflicts(self, footprint: Footprint | None) -> list[Any]:
        """Returns the unfinished collectives that share memory with a call, or with None all."""
        entries, self.running = self.running, []
        for work, outputs, inputs in entries:
            if not work.is_completed():
                self.running.append((work, outputs, inputs))
            elif outputs and outputs[0].is_cuda:
                self._follow_upload(work, outputs)
        return [
            work
            for work, outputs, inputs in self.running
            if not footprint or conflict(footprint, (spans(outputs), spans(inputs)))
        ]

    def _follow_upload(self, work: Any, outputs: list[Tensor]) -> None:
        """Gloo's work has ended once its upload is queued. wait() makes a stream follow that."""
        with contextlib.suppress(RuntimeError):  # The program hears of it from its own wait().
            work.wait()
            with self._pipeline.devices.of(outputs).downloading():
                work.wait()

    def await_users(self, outputs: list[Tensor], inputs: list[Tensor]) -> None:
        """Waits for the earlier calls that share memory with one that is not in the pipeline."""
        if self.running or self._pipeline.unfinished:
            footprint = spans(outputs), spans(inputs)
            for work in self.conflicts(footprint):
                work.wait()
            if call := self._pipeline.last_conflict(footprint):
                CallWork(self._pipeline, call, []).wait()

    def collective(self, start: Callable[..., Any], outputs: Any, inputs: Any, *rest: Any) -> Any:
        """Gloo refuses some tensors that are not contiguous, and in scatter() ignores strides.

        The last argument is the options.
        """
        written, read = _leaves(outputs), _leaves(inputs)
        self.await_users(written, read)
        is_contiguous = all(map(Tensor.is_contiguous, written + read))
        if not is_contiguous:
            outputs, inputs = _contiguous(outputs), _contiguous(inputs)
        work = start(outputs, inputs, *rest)
        if getattr(rest[-1], "asyncOp", True):
            self.running.append((work, written, read))
        if is_contiguous or all(map(Tensor.is_contiguous, written)):
            return work
        copies: list[Step] = list(map(LocalCopy, written, _leaves(outputs)))
        call = Call(copies, self._timeout.total_seconds(), after=[Foreign(work)])
        self._pipeline.prepare(call)
        self._pipeline.submit(call)
        return CallWork(self._pipeline, call, written)

    def send(self, tensors: list[Tensor], *arguments: int) -> Any:
        self.await_users([], tensors)
        plain = [each if is_plain(each) else host_buffer(each).copy_(each.data) for each in tensors]
        return self.group.send(plain, *arguments)

    def receive(self, method: str, tensors: list[Tensor], *arguments: int) -> Any:
        def start(buffers: list[Tensor]) -> Any:
            return getattr(self.group, method)(buffers, *arguments)

        self.await_users(tensors, [])
        return start(tensors) if all(map(is_plain, tensors)) else _BufferedReceive(start, tensors)
