"""One call of a process group, from when the program makes it until it ends."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from torch.futures import Future

from netfold._job import Running
from netfold.torch._devices import HOST, Device, Mark
from netfold.torch._steps import Piece, Step
from netfold.torch._tensors import EVERYWHERE, Span, overlap, spans

Footprint = tuple[list[Span], list[Span]]  # What a call writes, and what it reads.
Item = TypeVar("Item")


def take(items: collections.deque[Item]) -> Item | None:
    """Removes and returns the first item, or None if there is none. It is safe between threads."""
    try:
        return items.popleft() if items else None
    except IndexError:
        return None


def conflict(this: Footprint, that: Footprint) -> bool:
    """Returns whether one of two calls writes memory that the other touches."""
    return overlap(this[0], that[0]) or overlap(this[0], that[1]) or overlap(this[1], that[0])


class Call:
    # These are the defaults, so that a direct call has less to set.
    device: Device = HOST
    ready: Mark | None = None  # The caller's stream has passed it when the tensors may be touched.
    pieces: Iterator[Piece] | None = None  # Those that have not begun, once the first may.
    error: BaseException | None = None
    has_ended = False
    span: "Future[None] | None" = None  # The profiler's, which ends when this is completed.
    _footprint: Footprint | None = None

    def __init__(self, steps: list[Step], timeout: float, after: Sequence[Running] = ()) -> None:
        """The call touches no tensor until everything in `after` has ended."""
        self.steps = steps
        self.is_direct = all([step.is_direct for step in steps])  # noqa: C419 (a list is quicker)
        self.timeout = timeout
        self.after = after
        self._listeners: collections.deque[Callable[[Call], object]] = collections.deque()

    @property
    def footprint(self) -> Footprint:
        """The memory that the call uses. A barrier counts as writing all memory, to come last."""
        if self._footprint is None:
            writes = spans(tensor for step in self.steps for tensor in step.outputs)
            reads = spans(tensor for step in self.steps for tensor in step.inputs)
            self._footprint = (writes, reads) if writes or reads else (EVERYWHERE, [])
        return self._footprint

    def advance(self, seconds: float, /) -> bool:
        """Returns whether the call has ended, for a call that must follow it. It does not wait."""
        if self.has_ended and self.error:
            raise self.error
        return self.has_ended

    def on_end(self, listener: Callable[["Call"], object]) -> None:
        """The listener runs on the thread that sees the end, or at once. It must not block."""
        self._listeners.append(listener)
        if self.has_ended:
            self.tell_listeners()

    def tell_listeners(self) -> None:
        while listener := take(self._listeners):
            listener(self)
