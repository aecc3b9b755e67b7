"""Which calls have one order on all ranks, and may therefore share a communicator.

A program's own calls do. But a checkpoint that is saved in the background, and a future's callback
such as PowerSGD's, make their calls at no fixed moment. Each kind has a communicator of its own.

A group's callbacks then need an order among themselves. It is the one in which they were attached,
which is the one in which they run on NCCL.
"""

import functools
import itertools
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import Any

import torch

from netfold._errors import Error, Status
from netfold._job import slices

Place = tuple[int, ...]  # In the order of callbacks.

_numbers = itertools.count()
_changed = threading.Condition()
_unfinished: set["_Callback"] = set()

# netfold's futures, and those that then() has made of them. Each has the pipeline that it stems
# from, and the place of the callback that completes it.
_tracked: "weakref.WeakKeyDictionary[Any, tuple[object, Place]]" = weakref.WeakKeyDictionary()


def _is_saving_a_checkpoint() -> bool:
    """Whether this is the thread of torch.distributed.checkpoint.async_save()."""
    modules = [
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    ]
    return any(
        caller == "concurrent.futures.thread" and called.startswith("torch.distributed.checkpoint")
        for called, caller in itertools.pairwise(modules)
    )


class _Context(threading.local):
    def __init__(self) -> None:
        self.purpose = "checkpoints" if _is_saving_a_checkpoint() else ""
        self.callback: _Callback | None = None  # The one that is running.


context = _Context()


class _Callback:
    def __init__(self, function: Callable[[Any], Any], origin: object) -> None:
        self._function = function
        self.origin = origin
        with _changed:
            self.place: Place = (next(_numbers),)
            _unfinished.add(self)

    def __call__(self, future: Any) -> Any:
        outer, context.callback = context.callback, self
        try:
            return self._function(future)
        finally:
            context.callback = outer
            with _changed:
                _unfinished.discard(self)
                _changed.notify_all()

    def await_turn(self, timeout: float) -> None:
        def is_first() -> bool:
            return all(
                self.place <= each.place for each in _unfinished if each.origin is self.origin
            )

        with _changed:
            if not any(_changed.wait_for(is_first, seconds) for seconds in slices(timeout)):
                reason = "an earlier callback has not ended, so this one cannot make its call"
                raise Error(f"after {timeout:g} s, {reason}", Status.PEER)

    def follow(self, origin: object, place: Place) -> None:
        """Moves this callback behind the one at `place`, which it is about to wait for.

        Its new place sorts right after that one, and before the next that was attached.
        """
        with _changed:
            if origin is self.origin and place > self.place:
                self.place = (*place, *self.place)
                _changed.notify_all()


def track(future: Any, origin: object) -> None:
    _tracked[future] = origin, ()


def _attaching(attach: Callable[..., Any]) -> Callable[..., Any]:
    def call(future: Any, function: Callable[[Any], Any]) -> Any:
        if future not in _tracked or (context.callback and future.done()):
            return attach(future, function)
        callback = _Callback(function, _tracked[future][0])
        entry = callback.origin, callback.place
        derived = attach(future, callback)
        if derived is not None:
            _tracked[derived] = entry
        return derived

    return call


@functools.cache
def watch_callbacks() -> None:
    """PyTorch's futures cannot be subclassed where C++ makes them. Others work as before."""
    futures: Any = torch._C.Future
    plain_wait = futures.wait

    def wait(future: Any) -> Any:
        if context.callback and future in _tracked:
            context.callback.follow(*_tracked[future])
        return plain_wait(future)

    futures.then = _attaching(futures.then)
    futures.add_done_callback = _attaching(futures.add_done_callback)
    futures.wait = wait
