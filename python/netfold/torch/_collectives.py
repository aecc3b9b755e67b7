"""A process group's methods, for every release of PyTorch. Their names and arguments are PyTorch's.

_backend.py and _group.py fit this class to the two interfaces that releases offer.
"""

import atexit
import functools
import multiprocessing.util
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch._C._distributed_c10d as c10d
import torch.distributed as dist
from torch import Tensor

from netfold._errors import Error
from netfold._options import Options, needs_feedback
from netfold._verdict import Verdict
from netfold.torch import _plans as plans
from netfold.torch._channel import SUCCESS, Channel, Planner
from netfold.torch._context import context
from netfold.torch._patches import patch_builtin_hooks, warn_of_missing_feedback
from netfold.torch._steps import check_sizes, plain_sum
from netfold.torch._work import JointWork

NAME = "netfold"
Self = TypeVar("Self", bound="Collectives")

# C++ holds only its own half of each, which would lose its methods. They are in order of age.
_open: dict["Collectives", None] = {}


def _by_gloo(method: str) -> Callable[..., Any]:
    def call(self: "Collectives", *arguments: Any) -> Any:
        gloo = self._channel().gloo
        return self._issued(gloo.collective(getattr(gloo.group, method), *arguments))

    return call


class Collectives:
    def __init__(
        self, store: c10d.Store, rank: int, size: int, timeout: timedelta, options: Options | None
    ) -> None:
        self._store, self._timeout, self.given_options = store, timeout, options
        self._seconds = timeout.total_seconds()
        self._calls = 0
        self._coalesced: list[Any] | None = None
        self._pid = os.getpid()
        world = find_backend(dist.group.WORLD) if dist.group.WORLD else None
        parent = world._main if world else None
        self._main: Channel = Channel(store, rank, size, timeout, options, parent)
        self._channels = {"": self._main}  # By purpose, as _context.py tells them apart.
        _open[self] = None
        _close_with_child(self._pid)
        patch_builtin_hooks(find_backend)
        self.needs_feedback = needs_feedback(options)
        if self.needs_feedback:
            warn_of_missing_feedback(_needs_feedback)

    def _channel(self) -> Channel:
        """Returns the channel for this thread's calls.

        A callback of another group uses the program's channel, since its ranks may differ.
        """
        purpose = context.purpose
        if callback := context.callback:
            callback.await_turn(self._seconds)
            purpose = "callbacks" if callback.origin is self._main.pipeline else purpose
        if purpose not in self._channels:
            job, store = self._main.job, c10d.PrefixStore(purpose, self._store)
            job.check()
            self._channels[purpose] = Channel(
                store, job.rank, job.size, self._timeout, self.given_options, self._main
            )
        return self._channels[purpose]

    def counter(self, name: str) -> int:
        return sum(channel.job.counter(name) for channel in list(self._channels.values()))

    def verdict(self) -> Verdict:
        return self._main.job.verdict()

    # ---- The group's life ----

    @property
    def options(self) -> Any:
        """Returns Gloo's options, since only those can be made from Python on every release."""
        options = c10d.ProcessGroupGloo._Options()  # type: ignore[attr-defined]
        options._timeout = self._timeout
        return options

    @property
    def supports_splitting(self) -> bool:
        return True

    @property
    def supports_shrinking(self) -> bool:
        return True

    def part(self: Self, store: c10d.Store, ranks: list[int], timeout: timedelta) -> Self | None:
        """Returns a new group of those ranks. The other ranks take no part in making it."""
        rank = self._main.job.rank
        if rank not in ranks:
            return None
        return type(self)(store, ranks.index(rank), len(ranks), timeout, self.given_options)

    def perform_nocolor_split(self, device: torch.device) -> None:
        pass

    def eager_connect_single_device(self, device: torch.device) -> None:
        pass

    def shrink(self: Self, ranks_to_exclude: list[int], flags: int = 0, opts: Any = None) -> Any:
        ranks = [rank for rank in range(self._main.job.size) if rank not in ranks_to_exclude]
        store = c10d.PrefixStore(f"without {ranks_to_exclude}", self._store)
        return self.part(store, ranks, opts._timeout if opts else self._timeout)

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout, self._seconds = timeout, timeout.total_seconds()
        for channel in list(self._channels.values()):
            channel.gloo.set_timeout(timeout)

    def _get_sequence_number_for_group(self) -> int:
        return self._calls

    def abort(self) -> None:
        for channel in list(self._channels.values()):
            channel.job.abort("its process group was aborted")
        self._close(orderly=False)

    def shutdown(self) -> None:
        """Lets the work end first, since other ranks may need it."""
        self._close(orderly=True)

    def _close(self, *, orderly: bool) -> None:
        if self in _open and os.getpid() == self._pid:
            if orderly:
                self._main.pipeline.drain()
            del _open[self]
            for channel in reversed(list(self._channels.values())):
                if orderly:
                    channel.pipeline.drain()
                channel.close(orderly=orderly)

    # ---- On netfold ----

    def _call(self, name: str, opts: Any, results: list[Tensor], plan: Planner, *rest: Any) -> Any:
        """Issues a call. In a callback it waits for the end, so that callbacks keep their order."""
        self._calls += 1
        is_async = getattr(opts, "asyncOp", True)  # Before 2.8, most options do not say.
        is_awaited = not is_async or context.callback is not None
        timeout = self._timeout_of(opts)
        work = self._channel().call(name, plan, rest, results, timeout, is_async, is_awaited)
        return self._issued(work)

    def _timeout_of(self, opts: Any) -> float:
        own: float = opts.timeout.total_seconds()
        return own if own > 0 else self._seconds

    def _issued(self, work: Any) -> Any:
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    def start_coalescing(self, device: torch.device | None = None) -> None:
        self._coalesced = []

    def end_coalescing(self, device: torch.device | None = None) -> Any:
        works, self._coalesced = self._coalesced, None
        return JointWork(works or [])

    def allreduce(self, tensors: list[Tensor], opts: Any) -> Any:
        """The most common call of all, a blocking sum of a plain tensor, needs no plan."""
        op, channel = opts.reduceOp, self._main
        if not (getattr(opts, "asyncOp", True) or context.callback or context.purpose):
            arguments = channel.is_idle() and plain_sum(tensors, op)
            if arguments:
                self._calls += 1
                operation = channel.job.start(*arguments, buffers=tensors)
                channel.job.finish(operation, self._timeout_of(opts))
                return SUCCESS
        return self._call("all_reduce", opts, tensors, plans.allreduce, tensors, op)

    allreduce_sparse = allreduce

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any) -> Any:
        plan = plans.allreduce_coalesced
        return self._call("all_reduce", opts, tensors, plan, tensors, opts.reduceOp)

    def reduce(self, tensors: list[Tensor], opts: Any) -> Any:
        arguments = tensors, opts.reduceOp, opts.rootRank
        return self._call("reduce", opts, tensors, plans.reduce, *arguments)

    def broadcast(self, tensors: list[Tensor], opts: Any) -> Any:
        return self._call("broadcast", opts, tensors, plans.broadcast, tensors, opts.rootRank)

    def barrier(self, opts: Any) -> Any:
        """As in Gloo, all earlier work is over when it ends."""
        return self._call("barrier", opts, [], plans.barrier)

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> Any:
        results = [tensor for tensors in outputs for tensor in tensors]
        return self._call("all_gather", opts, results, plans.all_gather, outputs, inputs)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Any:
        return self._call("all_gather", opts, [output], plans.all_gather_single, [output], [input])

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any
    ) -> Any:
        return self._call("all_gather", opts, outputs, plans.all_gather_single, outputs, inputs)

    def reduce_scatter(self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> Any:
        arguments = outputs, inputs, opts.reduceOp
        return self._call("reduce_scatter", opts, outputs, plans.reduce_scatter, *arguments)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Any:
        arguments = [output], [input], opts.reduceOp
        return self._call("reduce_scatter", opts, [output], plans.reduce_scatter_single, *arguments)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any
    ) -> Any:
        arguments = outputs, inputs, opts.reduceOp
        return self._call("reduce_scatter", opts, outputs, plans.reduce_scatter_single, *arguments)

    # ---- On Gloo. A message has a tag, and needs no channel for its thread ----

    def send(self, tensors: list[Tensor], rank: int, tag: int) -> Any:
        return self._issued(self._main.gloo.send(tensors, rank, tag))

    def recv(self, tensors: list[Tensor], rank: int, tag: int) -> Any:
        return self._issued(self._main.gloo.receive("recv", tensors, rank, tag))

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Any:
        return self._issued(self._main.gloo.receive("recv_anysource", tensors, tag))

    alltoall = _by_gloo("alltoall")
    all_to_all_single = _by_gloo("alltoall_base")
    gather = _by_gloo("gather")
    scatter = _by_gloo("scatter")
    allgather_coalesced = _by_gloo("allgather_coalesced")

    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Any:
        """Gloo has only the form with a list."""
        gloo, job = self._channel().gloo, self._main.job
        is_root = opts.rootRank == job.rank
        if is_root:
            check_sizes(output, input, job.size)

        def start(whole: Tensor, own: Tensor, opts: Any) -> Any:
            rows = [list(whole.data.view(job.size, *own.shape))] if is_root else []
            return gloo.group.gather(rows, [own], opts)

        return self._issued(gloo.collective(start, output, input, opts))

    def wait_for_everyone(self, timeout: timedelta, wait_all_ranks: bool) -> None:
        self._channel().gloo.group.monitored_barrier(timeout, wait_all_ranks)


def find_backend(group: dist.ProcessGroup) -> Collectives | None:
    backends = (group._get_backend(device) for device in group._device_types)
    # Each has a wrapper under TORCH_DISTRIBUTED_DEBUG=DETAIL.
    unwrapped = (getattr(backend, "wrapped_pg", backend) for backend in backends)
    return next((backend for backend in unwrapped if isinstance(backend, Collectives)), None)


def _needs_feedback(group: dist.ProcessGroup) -> bool:
    collectives = find_backend(group)
    return collectives is not None and collectives.needs_feedback


def _backend_of(group: dist.ProcessGroup | None) -> Collectives:
    collectives = find_backend(group or dist.distributed_c10d._get_default_group())
    if collectives is None:
        raise Error("the process group's backend is not netfold")
    return collectives


def counter(name: str, group: dist.ProcessGroup | None = None) -> int:
    """One of this rank's counters in a process group, such as "offloaded_bytes"."""
    return _backend_of(group).counter(name)


def verdict(group: dist.ProcessGroup | None = None) -> Verdict:
    """What has set a process group's pace in the last few seconds. It is no collective."""
    return _backend_of(group).verdict()


def has_failed() -> bool:
    """Returns, at the program's exit, whether an exception has ended the program."""
    return hasattr(sys, "last_value") or isinstance(sys.exc_info()[1], Exception)


@atexit.register
def _close_all() -> None:
    for collectives in reversed(list(_open)):
        collectives._close(orderly=not has_failed())


@functools.cache
def _close_with_child(pid: int) -> None:
    """A process that multiprocessing has forked runs no exit handlers, but it does run these."""
    if multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, _close_all, exitpriority=0)
