"""A DDP communication hook, for jobs that keep another backend, such as NCCL, within each host."""

from datetime import timedelta
from functools import partial
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import GradBucket

from netfold._job import Job
from netfold.torch._batch import Batch, side_stream
from netfold.torch._work import Worker, torch_future


class HookState:
    """What `allreduce_hook` needs. Every rank of `group`, which is DDP's, must make one."""

    def __init__(
        self, group: dist.ProcessGroup | None = None, timeout: timedelta = timedelta(minutes=30)
    ) -> None:
        group = group or dist.distributed_c10d._get_default_group()
        ranks = dist.get_process_group_ranks(group)

        def exchange(card: bytes) -> list[bytes]:
            cards = [b""] * len(ranks)
            dist.all_gather_object(cards, card, group)
            return cards

        world = Job.from_exchange(dist.get_rank(group), len(ranks), exchange)
        try:
            hosts: list[list[int]] = [[] for _ in set(world.hosts)]
            for rank, host in zip(ranks, world.hosts, strict=True):
                hosts[host].append(rank)
            neighbours = hosts[world.hosts[world.rank]]
            # A bucket has as many parts as the emptiest host has ranks. Each crosses on its own.
            self._carriers = neighbours[: min(map(len, hosts))]
            self._part = neighbours.index(dist.get_rank())
            self._job = cast(Job, world.split(self._part, world.rank))
        except BaseException:
            world.close()
            raise
        self._world = world  # for sparse gradients, which NCCL cannot reduce within a host
        self._size = len(ranks)
        self._timeout = timeout.total_seconds()
        self._worker = Worker(self._job)
        self._host_group: Any = None
        for members in hosts:
            made = dist.new_group(
                members,
                timeout,
                dist.get_backend(group),
                use_local_synchronization=len(ranks) < dist.get_world_size(),
            )
            if members is neighbours and len(members) > 1:
                self._host_group = made
        if self._host_group:  # NCCL connects at its first call, which must not be inside backward()
            dist.all_gather_object([None] * len(neighbours), None, self._host_group)

    def counter(self, name: str) -> int:
        """One of this rank's counters for dense buckets, such as "offloaded_bytes"."""
        return self._job.counter(name)

    def close(self) -> None:
        """Leaves the job. So does the program's end."""
        self._worker.close()
        self._world.close()

    def _within_host(self, collective: Any, parts: tuple[Tensor, ...]) -> None:
        if self._host_group:
            pairs = zip(parts, self._carriers, strict=True)
            started = [collective(*pair, group=self._host_group, async_op=True) for pair in pairs]
            for work in started:
                work.wait()

    def _sum(self, job: Job, tensor: Tensor) -> None:
        batch = Batch(job)
        batch.allreduce(tensor, dist.ReduceOp(dist.ReduceOp.SUM))
        batch.finish(self._timeout)

    def _sum_in_parts(self, gradients: Tensor) -> None:
        parts = gradients.tensor_split(len(self._carriers))
        self._within_host(dist.reduce, parts)
        if self._part < len(parts):
            self._sum(self._job, parts[self._part])
        self._within_host(dist.broadcast, parts)

    def _average(self, gradients: Tensor, ready: "torch.cuda.Event | None") -> None:
        """On the worker's thread alone, so that every rank issues the host's calls in one order."""
        try:
            with torch.no_grad(), side_stream(gradients):
                if ready:
                    ready.wait()
                gradients.div_(self._size)
                if gradients.is_sparse:
                    self._sum(self._world, gradients)
                else:
                    self._sum_in_parts(gradients)
        except Exception as error:
            self._job.abort(str(error))
            self._world.abort(str(error))
            raise


def allreduce_hook(state: HookState, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    """Averages gradients: `model.register_comm_hook(HookState(), allreduce_hook)`."""
    gradients = bucket.buffer()
    ready = (
        torch.cuda.current_stream(gradients.device).record_event() if gradients.is_cuda else None
    )
    outcome = state._worker.submit(partial(state._average, gradients, ready))
    return torch_future(outcome, gradients, [gradients])
