"""A DDP communication hook, for jobs that keep another backend, such as NCCL, within each host.

NCCL deadlocks unless all ranks issue its collectives in one order, over all their groups. So the
hook issues them only on the thread that calls it, where DDP would issue its own allreduce. All that
has to wait for another rank runs in pipelines, and on netfold.
"""

import atexit
import contextlib
import dataclasses
import os
import secrets
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import GradBucket

from netfold._job import Job, Running
from netfold._options import Options, needs_feedback
from netfold.torch._call import Call
from netfold.torch._collectives import find_backend, has_failed
from netfold.torch._feedback import ROUNDED_TYPES, Feedback, RoundedSum, Scaler
from netfold.torch._pipeline import Pipeline
from netfold.torch._plans import summing
from netfold.torch._steps import Step, broadcast
from netfold.torch._work import Foreign, future_of

_SUM = dist.ReduceOp(dist.ReduceOp.SUM)

# Within a host, fewer bytes gain nothing, and an aggregator would only load the host's link.
_WITHIN_A_HOST: dict[str, Any] = {"wire": "native", "compress": "off", "require": False}


def _gather(group: dist.ProcessGroup, own: Any) -> list[Any]:
    gathered = [None] * dist.get_world_size(group)
    dist.all_gather_object(gathered, own, group)
    return gathered


def _new_private_group(
    members: list[int], backend: str, timeout: timedelta, options: Options | None, name: str
) -> Any:
    """A group that only its members know of. They pass the same `name`, unique to the group.

    PyTorch would name it by a count of groups. That must stay the same on all ranks, and in older
    releases it repeats once a group is destroyed, whose keys are still in the store. And where the
    default group is bound to a device, PyTorch would split that, which takes all ranks.
    """
    module: Any = dist.distributed_c10d
    default = module._get_default_group()
    before = module._process_group_name, default.bound_device_id
    module._process_group_name, default.bound_device_id = lambda *_, **__: name, None
    try:
        return dist.new_group(members, timeout, backend, options, use_local_synchronization=True)
    finally:
        module._process_group_name, default.bound_device_id = before


def _job_of(group: dist.ProcessGroup, options: Options | None) -> Job:
    identity = dist.get_rank(group), dist.get_world_size(group)
    return Job.from_exchange(*identity, partial(_gather, group), options)


class HookState:
    """What `allreduce_hook` needs. Every rank of `group`, which is DDP's, must make one."""

    def __init__(
        self,
        group: dist.ProcessGroup | None = None,
        timeout: timedelta = timedelta(minutes=30),
        *,
        options: Options | None = None,
        error_feedback: bool | None = None,
        scaler: Scaler | None = None,
    ) -> None:
        """By default, error feedback is on for the wire int4. It follows the `scaler`'s scale."""
        group = group or dist.distributed_c10d._get_default_group()
        if options is None and (backend := find_backend(group)):
            options = backend.given_options
        self._timeout = timeout.total_seconds()
        self._host_group: Any = None
        self._pid = os.getpid()
        self._pipelines: list[Pipeline] = []
        try:
            self._join(group, timeout, options)
        except BaseException:
            self._close(orderly=False)
            raise
        if error_feedback is None:
            error_feedback = needs_feedback(options)
        has_other_hosts = len(set(self._world.job.hosts)) > 1
        self._feedback = Feedback(scaler) if error_feedback and has_other_hosts else None
        atexit.register(self._at_exit)

    def _open(self, job: Job) -> Pipeline:
        self._pipelines.append(Pipeline(job))
        return self._pipelines[-1]

    def _join(self, group: dist.ProcessGroup, timeout: timedelta, options: Options | None) -> None:
        ranks = dist.get_process_group_ranks(group)
        world = _job_of(group, options)
        self._world = self._open(world)  # For sparse gradients, which NCCL cannot reduce.
        hosts: list[list[int]] = [[] for _ in set(world.hosts)]
        for rank, host in zip(ranks, world.hosts, strict=True):
            hosts[host].append(rank)
        neighbours = hosts[world.hosts[world.rank]]
        # A bucket has as many parts as the emptiest host has ranks. Each crosses on its own.
        self._carriers = neighbours[: min(map(len, hosts))]
        self._part = neighbours.index(dist.get_rank())
        local = dataclasses.replace(options or Options(), **_WITHIN_A_HOST)
        if len(hosts) > 1:
            self._across = self._open(cast(Job, world.split(self._part, world.rank)))
        else:  # A split would keep the wire, and round what never leaves the host.
            self._across = self._open(Job.from_exchange(0, 1, lambda own: [own], local))
        name = _gather(group, secrets.token_hex(16))[world.hosts.index(world.hosts[world.rank])]
        self._within: Pipeline | None = None
        if len(neighbours) > 1:
            backend = dist.get_backend(group)
            given = local if find_backend(group) and "nccl" not in backend else None
            self._host_group = _new_private_group(neighbours, backend, timeout, given, name)
            # This also has NCCL connect now, and not inside backward().
            self._within = self._open(_job_of(self._host_group, local))

    def counter(self, name: str) -> int:
        """One of this rank's counters for dense buckets, such as "offloaded_bytes"."""
        return self._across.job.counter(name)

    def close(self) -> None:
        """Leaves the job. So does the program's end."""
        atexit.unregister(self._at_exit)
        self._close(orderly=True)

    def _at_exit(self) -> None:
        self._host_group = None  # PyTorch ends it.
        self._close(orderly=not has_failed())

    def _close(self, *, orderly: bool) -> None:
        if os.getpid() != self._pid:
            return
        for pipeline in self._pipelines if orderly else []:
            pipeline.drain()
        if self._host_group:
            with contextlib.suppress(ValueError):  # It has gone with the default group.
                dist.destroy_process_group(self._host_group)
        while self._pipelines:
            self._pipelines.pop().close()

    def _abort(self, error: BaseException | None) -> None:
        for pipeline in list(self._pipelines) if error else []:
            pipeline.job.abort(str(error))

    def _submit(self, pipeline: Pipeline, steps: list[Step], after: list[Running]) -> Call:
        call = Call(steps, self._timeout, after)
        pipeline.prepare(call)
        pipeline.submit(call)
        call.on_end(lambda ended: self._abort(ended.error))
        return call

    def _own_sum(self, bucket: GradBucket, parts: Sequence[Tensor]) -> Step | None:
        """Adds any residuals to the bucket. Returns the sum of the part that this rank sends."""
        part = parts[self._part] if self._part < len(parts) else None
        if not self._feedback or parts[0].dtype not in ROUNDED_TYPES:
            return None if part is None else summing(part, _SUM)
        own_sum = None if part is None else RoundedSum(part, sum(map(len, parts[: self._part])))
        self._feedback.add(bucket, own_sum)
        return own_sum

    def _start(self, bucket: GradBucket) -> tuple[Pipeline, Call]:
        """Waits for no other rank. Each stage takes the next bucket as soon as it is free."""
        if self._feedback:
            self._feedback.begin(bucket)
        gradients = bucket.buffer().div_(self._world.job.size)
        if gradients.is_sparse:
            return self._world, self._submit(self._world, [summing(gradients, _SUM)], [])
        parts = gradients.tensor_split(len(self._carriers))
        own_sum = self._own_sum(bucket, parts)
        after: list[Running] = []
        for part, carrier in zip(parts, self._carriers, strict=True) if self._host_group else []:
            after.append(Foreign(dist.reduce(part, carrier, group=self._host_group, async_op=True)))
        if own_sum:
            crossing = self._submit(self._across, [own_sum], after)
            if not self._within:
                return self._across, crossing
            after = [crossing]
        within = cast(Pipeline, self._within)
        steps = [broadcast(within.job, part, root) for root, part in enumerate(parts)]
        return within, self._submit(within, steps, after)


def allreduce_hook(state: HookState, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    """Averages gradients: `model.register_comm_hook(HookState(), allreduce_hook)`."""
    gradients = bucket.buffer()
    try:
        with torch.no_grad():
            pipeline, call = state._start(bucket)
    except Exception as error:
        state._abort(error)
        raise
    reduced: torch.futures.Future[Tensor] = future_of(pipeline, call, gradients, [gradients])
    return state._feedback.watch(reduced) if state._feedback else reduced
