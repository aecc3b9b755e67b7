"""A DDP communication hook, for jobs that keep another backend, such as NCCL, within each host.

NCCL deadlocks unless all ranks issue its collectives in one order, over all their groups. So the
hook issues them only on the thread that calls it, where DDP would issue its own allreduce. All that
has to wait for another rank runs on the worker's thread, and on netfold.
"""

import contextlib
import os
import secrets
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import GradBucket

from netfold._job import Job
from netfold.torch._batch import Batch, side_stream
from netfold.torch._work import Outcome, Worker, torch_future


def _gather(group: dist.ProcessGroup, own: Any) -> list[Any]:
    gathered = [None] * dist.get_world_size(group)
    dist.all_gather_object(gathered, own, group)
    return gathered


def _new_private_group(members: list[int], backend: str, timeout: timedelta, number: int) -> Any:
    """A group that only its members know of. They pass the same `number`, unique to the group.

    PyTorch names a group by the number of groups so far, so that must stay the same on all ranks.
    And where the default group is bound to a device, it would split that, which takes all ranks.
    """
    world = dist.distributed_c10d._world
    default = dist.distributed_c10d._get_default_group()
    before = world.group_count, default.bound_device_id
    world.group_count, default.bound_device_id = number, None
    try:
        return dist.new_group(members, timeout, backend, use_local_synchronization=True)
    finally:
        world.group_count, default.bound_device_id = before


def _split_by_host(world: Job) -> Job | None:
    """The job of this host's ranks, if it has several.

    Under NETFOLD_REQUIRE, even that job would load the host's link to an aggregator.
    """
    host = world.hosts[world.rank]
    required = os.environ.pop("NETFOLD_REQUIRE", None)
    try:
        return world.split(host if world.hosts.count(host) > 1 else -1, world.rank)
    finally:
        if required is not None:
            os.environ["NETFOLD_REQUIRE"] = required


class HookState:
    """What `allreduce_hook` needs. Every rank of `group`, which is DDP's, must make one."""

    def __init__(
        self, group: dist.ProcessGroup | None = None, timeout: timedelta = timedelta(minutes=30)
    ) -> None:
        group = group or dist.distributed_c10d._get_default_group()
        ranks = dist.get_process_group_ranks(group)
        self._timeout = timeout.total_seconds()
        self._host_group: Any = None
        with contextlib.ExitStack() as opened:
            # This job is for sparse gradients, which NCCL cannot reduce within a host.
            world = Job.from_exchange(dist.get_rank(group), len(ranks), partial(_gather, group))
            opened.callback(world.close)
            hosts: list[list[int]] = [[] for _ in set(world.hosts)]
            for rank, host in zip(ranks, world.hosts, strict=True):
                hosts[host].append(rank)
            neighbours = hosts[world.hosts[world.rank]]
            # A bucket has as many parts as the emptiest host has ranks. Each crosses on its own.
            self._carriers = neighbours[: min(map(len, hosts))]
            self._part = neighbours.index(dist.get_rank())
            self._world = world
            self._across = cast(Job, world.split(self._part, world.rank))
            opened.callback(self._across.close)
            number = _gather(group, secrets.randbits(128))[0]
            self._within = _split_by_host(world)
            if self._within:
                opened.callback(self._within.close)
                backend = dist.get_backend(group)
                self._host_group = _new_private_group(neighbours, backend, timeout, number)
                opened.callback(self._destroy_host_group)
                _gather(self._host_group, None)  # NCCL connects now, and not inside backward()
            self._worker = Worker(self._across)
            opened.callback(self._worker.close)
            self._opened = opened.pop_all()

    def counter(self, name: str) -> int:
        """One of this rank's counters for dense buckets, such as "offloaded_bytes"."""
        return self._across.counter(name)

    def close(self) -> None:
        """Leaves the job. So does the program's end."""
        self._opened.close()

    def _destroy_host_group(self) -> None:
        with contextlib.suppress(ValueError):  # it has gone with the default group
            dist.destroy_process_group(self._host_group)

    @contextlib.contextmanager
    def _failing_together(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            for job in filter(None, (self._across, self._within, self._world)):
                job.abort(str(error))
            raise

    def _start(self, gradients: Tensor) -> Outcome:
        """On the caller's thread. It waits for no other rank."""
        with self._failing_together(), torch.no_grad():
            gradients.div_(self._world.size)
            parts = () if gradients.is_sparse else gradients.tensor_split(len(self._carriers))
            awaited: list[Any] = []
            if gradients.is_cuda:
                awaited.append(torch.cuda.current_stream(gradients.device).record_event())
            if self._host_group:
                for part, carrier in zip(parts, self._carriers, strict=False):
                    awaited.append(
                        dist.reduce(part, carrier, group=self._host_group, async_op=True)
                    )
            return self._worker.submit(partial(self._finish, gradients, parts, awaited))

    def _finish(self, gradients: Tensor, parts: tuple[Tensor, ...], awaited: list[Any]) -> None:
        """On the worker's thread."""
        with self._failing_together(), torch.no_grad(), side_stream(gradients):
            for step in awaited:
                step.wait()
            if gradients.is_sparse:
                self._sum(self._world, gradients)
                return
            if self._part < len(parts):
                self._sum(self._across, parts[self._part])
            if self._within:
                batch = Batch(self._within)
                for root, part in enumerate(parts):
                    batch.broadcast(part, root)
                batch.finish(self._timeout)

    def _sum(self, job: Job, tensor: Tensor) -> None:
        batch = Batch(job)
        batch.allreduce(tensor, dist.ReduceOp(dist.ReduceOp.SUM))
        batch.finish(self._timeout)


def allreduce_hook(state: HookState, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    """Averages gradients: `model.register_comm_hook(HookState(), allreduce_hook)`."""
    gradients = bucket.buffer()
    return torch_future(state._start(gradients), gradients, [gradients])
