"""Patches the places where PyTorch assumes that a backend is written in C++.

For other backends, the patched functions behave as before.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from netfold.torch._work import Work, handover


@functools.cache
def divert(function: str, kind: type, method: str) -> None:
    """Patches a function to call a method of its first argument, if that is of this kind."""
    plain: Any = getattr(dist.distributed_c10d, function, None)

    def call(first: Any, *rest: Any) -> Any:
        return getattr(first, method)(*rest) if isinstance(first, kind) else plain(first, *rest)

    if plain:
        setattr(dist.distributed_c10d, function, call)


def _ask(method: Callable[[], Any]) -> tuple[Any, Work | None, Any]:
    """Calls the method.

    Returns its result, and any Work and future of netfold's that it reached.
    """
    handover.is_wanted = True
    try:
        return method(), handover.work, handover.future
    finally:
        handover.is_wanted, handover.work, handover.future = False, None, None


def _passed_on(name: str) -> Callable[[dist.Work], Any]:
    plain = getattr(dist.Work, name)

    def call(wrapper: dist.Work) -> Any:
        _, own, _ = _ask(wrapper.is_completed)
        return getattr(own, name)() if own else plain(wrapper)

    return call


@functools.cache
def patch_work() -> None:
    """The program holds C++'s wrapper of netfold's Work, which does not pass everything on."""
    work: Any = dist.Work
    plain_get_future = work.get_future

    def get_future(wrapper: dist.Work) -> Any:
        """It must be the very object that _context.py tracks."""
        plain, _, own = _ask(functools.partial(plain_get_future, wrapper))
        return own or plain

    work.is_success, work.exception = _passed_on("is_success"), _passed_on("exception")
    work.get_future = get_future


@functools.cache
def patch_builtin_hooks(is_netfold: Callable[[dist.ProcessGroup], object]) -> None:
    """DDP's float16 hook in C++ cannot read a future from Python, so Python's own stands in."""
    ddp: Any = torch.nn.parallel.DistributedDataParallel
    plain = ddp._register_builtin_comm_hook

    def register(model: Any, kind: Any) -> None:
        if kind.name == "FP16_COMPRESS" and is_netfold(model.process_group):
            from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

            model.register_comm_hook(model.process_group, default_hooks.fp16_compress_hook)
        else:
            plain(model, kind)

    ddp._register_builtin_comm_hook = register


@functools.cache
def warn_of_missing_feedback(lacks_feedback: Callable[[dist.ProcessGroup], bool]) -> None:
    """Has DDP check at its first forward pass, by when any hook has been registered."""
    ddp: Any = torch.nn.parallel.DistributedDataParallel
    plain = ddp._lazy_init

    def lazy_init(model: Any) -> None:
        if not model._comm_hooks and lacks_feedback(model.process_group):
            warnings.warn(
                "netfold rounds this model's gradients to int4 without error feedback, which can "
                "cost accuracy. Use int8, or call model.register_comm_hook("
                "netfold.torch.HookState(model.process_group), netfold.torch.allreduce_hook)",
                stacklevel=1,
            )
        plain(model)

    ddp._lazy_init = lazy_init
