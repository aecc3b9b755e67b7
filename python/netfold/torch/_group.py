"""The adapter for PyTorch 2.6 to 2.15, where Python can subclass only the process group.

That hides what PyTorch's class offers around its backends, so this one offers it again.
"""

import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch._C._distributed_c10d as c10d
from torch import Tensor
from torch.distributed import distributed_c10d

from netfold._errors import Error
from netfold._options import Options
from netfold.torch._collectives import NAME, Collectives
from netfold.torch._patches import divert
from netfold.torch._version import VERSION
from netfold.torch._work import Work

_TRACING = torch._C._TorchDispatchModeKey.PROXY
_OPTIONS = {int: "rootRank", timedelta: "timeout"}  # Any other argument is the operator.


def _nested(value: Any, depth: int | None) -> Any:
    """Wraps a value in lists until its tensors lie at that depth."""
    own, inner = 0, value
    while isinstance(inner, list | tuple) and inner:
        own, inner = own + 1, inner[0]
    is_short = depth is not None and isinstance(inner, Tensor) and own < depth
    return _nested([value], depth) if is_short else value


def _as_dispatched(value: Any) -> Any:
    """Unwraps tensors as PyTorch's dispatcher would, since a group in Python bypasses it."""
    if type(value) is list:
        return list(map(_as_dispatched, value))
    if not isinstance(value, Tensor) or type(value).__torch_dispatch__ is Tensor.__torch_dispatch__:
        return value
    if hasattr(value, "trigger_wait"):  # It is the result of a functional collective.
        return value.trigger_wait()
    raise Error(f"before PyTorch 2.16, netfold's calls do not take a {type(value).__name__}")


def _checked(method: Callable[..., Any]) -> Any:
    def call(self: "Group", *arguments: Any) -> Any:
        if torch._C._get_dispatch_mode(_TRACING):  # The trace would lack the call.
            raise Error("before PyTorch 2.16, make_fx can trace only functional collectives")
        return method(self, *map(_as_dispatched, arguments))

    return call


def _overloaded(method: Callable[..., Any], options: Any, *depths: int | None) -> Any:
    """Lets a method take PyTorch's short forms too, such as `broadcast(tensor, root)`.

    The method takes an argument for each of `depths`, and then the options.
    """

    checked = _checked(method)

    def expand(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        def order(name: str) -> tuple[bool, ...]:
            is_option = name in ("opts", "op", "root", "timeout")
            return is_option, "split" in name, not name.startswith("output")

        values = [*arguments, *(keywords[name] for name in sorted(keywords, key=order))]
        opts = options()
        for value in values[len(depths) :]:
            if isinstance(value, options):
                opts = value
            elif value is not None:
                setattr(opts, _OPTIONS.get(type(value), "reduceOp"), value)
        return [*map(_nested, values, depths), opts]

    def call(self: "Group", *arguments: Any, **keywords: Any) -> Any:
        is_full = len(arguments) > len(depths) and type(arguments[-1]) is options
        work = checked(self, *(arguments if is_full else expand(arguments, keywords)))
        return work if VERSION > (2, 6) else _for_any_caller(work)

    return call


def _for_any_caller(work: Any) -> Any:
    """In 2.6, a Work that only C++ holds loses its Python half. So DDP gets one made by C++."""
    caller = sys._getframe(1).f_back
    if not isinstance(work, Work) or (caller and caller.f_globals is vars(distributed_c10d)):
        return work
    return c10d._create_work_from_future(work.get_future())


class Group(Collectives, c10d.ProcessGroup):
    _name = _description = ""

    def __init__(
        self, store: c10d.Store, rank: int, size: int, timeout: timedelta, options: Options | None
    ) -> None:
        c10d.ProcessGroup.__init__(self, rank, size)
        Collectives.__init__(self, store, rank, size, timeout, options)
        divert("_shutdown_backend", Group, "shutdown")  # Only 2.6 has that function.
        divert("_maybe_attach_flight_recorder", Group, "stay_unrecorded")  # Only 2.15 has this.
        divert("_create_shrunk_process_group", Group, "as_shrunk_group")

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> c10d.Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), torch.device("cuda")]

    def _get_backend(self, device: torch.device) -> Any:
        return self

    get_backend = _get_backend

    @property
    def supports_coalescing(self) -> bool:
        return False

    def _set_sequence_number_for_group(self) -> None:
        pass

    def split_group(
        self,
        ranks: list[int],
        timeout: timedelta | None = None,
        opts: Any = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: Any = None,
    ) -> "Group | None":
        name = group_name or f"{self._name}:{ranks}"
        group = self.part(c10d.PrefixStore(name, self._store), ranks, timeout or self._timeout)
        if group:
            group._name, group._description = name, group_desc or f"{self._description}:split"
        return group

    def stay_unrecorded(self, *_: Any) -> None:
        """The flight recorder hooks into the dispatcher, which this group's calls never reach."""

    def as_shrunk_group(self, ranks: list[int], metadata: Any, is_default: bool) -> "Group":
        self._name, self._description = metadata["new_group_name"], "shrunk"
        return self

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        self.wait_for_everyone(timeout or self._timeout, wait_all_ranks)

    allreduce = _overloaded(Collectives.allreduce, c10d.AllreduceOptions, 1)
    allreduce_coalesced = _overloaded(
        Collectives.allreduce_coalesced, c10d.AllreduceCoalescedOptions, 1
    )
    reduce = _overloaded(Collectives.reduce, c10d.ReduceOptions, 1)
    broadcast = _overloaded(Collectives.broadcast, c10d.BroadcastOptions, 1)
    barrier = _overloaded(Collectives.barrier, c10d.BarrierOptions)
    allgather = _overloaded(Collectives.allgather, c10d.AllgatherOptions, 2, 1)
    allgather_coalesced = _overloaded(Collectives.allgather_coalesced, c10d.AllgatherOptions, 2, 1)
    reduce_scatter = _overloaded(Collectives.reduce_scatter, c10d.ReduceScatterOptions, 1, 2)
    gather = _overloaded(Collectives.gather, c10d.GatherOptions, 2, 1)
    scatter = _overloaded(Collectives.scatter, c10d.ScatterOptions, 1, 2)
    alltoall = _overloaded(Collectives.alltoall, c10d.AllToAllOptions, 1, 1)

    send, recv = _checked(Collectives.send), _checked(Collectives.recv)
    recv_anysource = _checked(Collectives.recv_anysource)

    # Releases before 2.13 know these by their second names.
    all_gather_single = _allgather_base = _overloaded(
        Collectives.all_gather_single, c10d.AllgatherOptions, 0, 0
    )
    all_gather_single_coalesced = allgather_into_tensor_coalesced = _overloaded(
        Collectives.all_gather_single_coalesced, c10d.AllgatherOptions, 1, 1
    )
    reduce_scatter_single = _reduce_scatter_base = _overloaded(
        Collectives.reduce_scatter_single, c10d.ReduceScatterOptions, 0, 0
    )
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced = _overloaded(
        Collectives.reduce_scatter_single_coalesced, c10d.ReduceScatterOptions, 1, 1
    )
    all_to_all_single = alltoall_base = _overloaded(
        Collectives.all_to_all_single, c10d.AllToAllOptions, 0, 0, None, None
    )
    gather_single = gather_into_tensor = _overloaded(
        Collectives.gather_single, c10d.GatherOptions, 0, 0
    )
    _start_coalescing = Collectives.start_coalescing
    _end_coalescing = Collectives.end_coalescing
