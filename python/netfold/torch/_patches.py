"""Three methods that PyTorch lets no backend in Python override.

For the work of other backends, and on other threads than netfold's, they do what they did before.
"""

import functools
from typing import Any

import torch
import torch.distributed as dist

from netfold.torch._work import this_thread

_is_success = dist.Work.is_success
_exception = dist.Work.exception
_future_wait = torch._C.Future.wait


def _error_of(work: dist.Work) -> BaseException | None:
    """The program holds an opaque wrapper of netfold's Work, which passes is_completed() on."""
    this_thread.polled = None
    work.is_completed()
    outcome, this_thread.polled = this_thread.polled, None
    return outcome.exception() if outcome and outcome.done() else None


def is_success(self: dist.Work) -> bool:
    return _is_success(self) and _error_of(self) is None


def exception(self: dist.Work) -> Any:
    return _exception(self) or _error_of(self)


def wait(self: "torch._C.Future[Any]") -> Any:
    """In a callback, the future may need a task that is queued for this very thread."""
    if this_thread.worker:
        this_thread.worker.reach(self.done)
    return _future_wait(self)


@functools.cache
def patch_pytorch() -> None:
    dist.Work.is_success = is_success  # type: ignore[method-assign]
    dist.Work.exception = exception  # type: ignore[method-assign]
    torch._C.Future.wait = wait  # type: ignore[method-assign]
