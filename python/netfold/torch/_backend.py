"""The process group backend. The names and arguments of its methods are PyTorch's."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch._C._distributed_c10d as c10d
import torch.distributed as dist
from torch import Tensor

from netfold._errors import Error
from netfold._job import Job
from netfold.torch._batch import Batch, apart, check_sizes, overwrite
from netfold.torch._gloo import Gloo
from netfold.torch._meeting import Meeting
from netfold.torch._patches import patch_pytorch
from netfold.torch._work import Outcome, Work, Worker

NAME = "netfold"

_FINISHED = Outcome()
_FINISHED.set_result(None)

# PyTorch holds only the C++ half of a backend, which would lose its methods.
_backends: set["Backend"] = set()


def _only(items: list[Any]) -> Any:
    if len(items) != 1:
        raise Error(f"netfold takes one tensor from each rank, not {len(items)}")
    return items[0]


def _by_gloo(method: str) -> Callable[..., Any]:
    def call(self: "Backend", *arguments: Any) -> Any:
        return self._gloo.collective(getattr(self._gloo.group, method), *arguments)

    return call


class Backend(c10d.Backend):
    def __init__(self, store: c10d.Store, rank: int, size: int, timeout: timedelta) -> None:
        try:
            super().__init__(rank, size)
        except TypeError as error:
            version = torch.__version__
            raise Error(f"PyTorch {version} is too old for backends in Python: use 2.16") from error
        self._timeout = timeout.total_seconds()
        self._calls = 0
        world = _backend_of(dist.group.WORLD) if dist.group.WORLD else None
        meeting = Meeting(store, rank, size, self._timeout, world.attempt if world else "")
        self.job = Job.from_exchange(rank, size, meeting.exchange)
        self.attempt: str = meeting.attempt
        try:
            meeting.clear()
            self._gloo = Gloo(self.job, c10d.PrefixStore(meeting.attempt, store), timeout)
        except BaseException:
            self.job.close()
            raise
        patch_pytorch()
        self._worker = Worker(self.job)
        _backends.add(self)

    def getBackendName(self) -> str:
        return NAME

    @property
    def options(self) -> c10d.Backend.Options:
        return c10d.Backend.Options(NAME, timedelta(seconds=self._timeout))

    @property
    def supports_splitting(self) -> bool:
        return True

    def split(self, store: c10d.Store, ranks: list[int], opts: Any) -> "Backend | None":
        if self.job.rank not in ranks:
            return None
        return Backend(store, ranks.index(self.job.rank), len(ranks), opts._timeout)

    def perform_nocolor_split(self, device: torch.device) -> None:
        """Ranks outside a new group have no part in making it."""

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()
        self._gloo.group.set_timeout(timeout)

    def abort(self) -> None:
        self.job.abort("its process group was aborted")
        self._gloo.abandon()
        self.shutdown()

    def shutdown(self) -> None:
        self._worker.close()
        self._gloo.close()
        _backends.discard(self)

    def _get_sequence_number_for_group(self) -> int:
        return self._calls

    def _timeout_of(self, opts: Any) -> float:
        own: float = opts.timeout.total_seconds()
        return own if own > 0 else self._timeout

    def _run(self, task: Callable[[], None], results: list[Tensor], later: bool) -> dist.Work:
        self._calls += 1
        if later and not self._worker.is_current:
            return Work(self._worker.submit(task), results, self._worker)
        task()
        return Work(_FINISHED, results)

    def _submit(self, batch: Batch, results: list[Tensor], opts: Any) -> dist.Work:
        """A caller who would only wait drives the sockets itself, which saves two wake-ups."""
        return self._run(partial(batch.finish, self._timeout_of(opts)), results, opts.asyncOp)

    def _single(self, tensors: list[Tensor]) -> Any:
        with self.job.checking():
            return _only(tensors)

    def allreduce(self, tensors: list[Tensor], opts: Any) -> Any:
        return self.allreduce_coalesced([self._single(tensors)], opts)

    allreduce_sparse = allreduce

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Any) -> dist.Work:
        batch = Batch(self.job)
        for tensor in tensors:
            batch.allreduce(tensor, opts.reduceOp)
        return self._submit(batch, tensors, opts)

    def reduce(self, tensors: list[Tensor], opts: Any) -> dist.Work:
        batch = Batch(self.job)
        batch.reduce(self._single(tensors), tensors[0], opts.reduceOp, opts.rootRank)
        return self._submit(batch, tensors, opts)

    def broadcast(self, tensors: list[Tensor], opts: Any) -> dist.Work:
        batch = Batch(self.job)
        batch.broadcast(self._single(tensors), opts.rootRank)
        return self._submit(batch, tensors, opts)

    def barrier(self, opts: Any) -> dist.Work:
        """As in Gloo, all earlier work is over when it ends. So it queues behind the worker's."""
        batch = Batch(self.job)
        batch.barrier()
        earlier, timeout = self._gloo.running(), self._timeout_of(opts)

        def finish() -> None:
            batch.finish(timeout)
            for work in earlier:
                work.wait()

        return self._run(finish, [], later=True)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> dist.Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any
    ) -> dist.Work:
        batch = Batch(self.job)
        for output, input in zip(outputs, inputs, strict=True):
            batch.allgather(output, input)
        return self._submit(batch, outputs, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> dist.Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Any
    ) -> dist.Work:
        batch = Batch(self.job)
        for output, input in zip(outputs, inputs, strict=True):
            batch.reduce_scatter(output, input, opts.reduceOp)
        return self._submit(batch, outputs, opts)

    # The two that take lists are an operation for each rank: the tensors may differ in size, and
    # need no flat copy.

    def _check_list(self, tensors: list[Tensor], own: Tensor) -> None:
        if len(tensors) != self.job.size:
            raise Error(f"the list has {len(tensors)} tensors for {self.job.size} ranks")
        check_sizes(tensors[self.job.rank], own, 1)

    def allgather(self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Any) -> dist.Work:
        with self.job.checking():
            self._check_list(_only(outputs), _only(inputs))
            own = outputs[0][self.job.rank]
            overwrite(own, inputs[0].detach().reshape(own.shape))
        batch = Batch(self.job)
        for root, output in enumerate(outputs[0]):
            batch.broadcast(output, root)
        return self._submit(batch, outputs[0], opts)

    def reduce_scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Any
    ) -> dist.Work:
        with self.job.checking():
            self._check_list(_only(inputs), _only(outputs))
            sources = [
                input if root == self.job.rank else apart(input, outputs[0])
                for root, input in enumerate(inputs[0])
            ]
        batch = Batch(self.job)
        for root, input in enumerate(sources):
            batch.reduce(outputs[0], input, opts.reduceOp, root)
        return self._submit(batch, outputs, opts)

    def send(self, tensors: list[Tensor], rank: int, tag: int) -> Any:
        return self._gloo.send(tensors, rank, tag)

    def recv(self, tensors: list[Tensor], rank: int, tag: int) -> Any:
        return self._gloo.receive("recv", tensors, rank, tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Any:
        return self._gloo.receive("recv_anysource", tensors, tag)

    alltoall = _by_gloo("alltoall")
    all_to_all_single = _by_gloo("all_to_all_single")
    gather = _by_gloo("gather")
    scatter = _by_gloo("scatter")
    allgather_coalesced = _by_gloo("allgather_coalesced")

    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Any:
        """Gloo has only the form with a list."""
        is_root = opts.rootRank == self.job.rank
        if is_root:
            check_sizes(output, input, self.job.size)

        def start(room: Tensor, source: Tensor) -> Any:
            rows = [list(room.data.view(self.job.size, *source.shape))] if is_root else []
            return self._gloo.group.gather(rows, [source], opts)

        return self._gloo.collective(start, output, input)

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool) -> None:
        self._gloo.group.monitored_barrier(opts.timeout, wait_all_ranks)


def register() -> None:
    """Makes the backend known to PyTorch. Importing `netfold.torch` has done so."""
    if NAME not in dist.Backend.backend_list:
        dist.Backend.register_backend(NAME, Backend, devices=["cpu", "cuda"])


def _backend_of(group: dist.ProcessGroup) -> Backend | None:
    backends = (group._get_backend(device) for device in group._device_types)
    # Each has a wrapper under TORCH_DISTRIBUTED_DEBUG=DETAIL.
    unwrapped = (getattr(backend, "wrapped_pg", backend) for backend in backends)
    return next((backend for backend in unwrapped if isinstance(backend, Backend)), None)


def counter(name: str, group: dist.ProcessGroup | None = None) -> int:
    """One of this rank's counters in a process group, such as "offloaded_bytes"."""
    backend = _backend_of(group or dist.distributed_c10d._get_default_group())
    if backend is None:
        raise Error("the process group's backend is not netfold")
    return backend.job.counter(name)
