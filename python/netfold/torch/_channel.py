"""A communicator of a process group's ranks: a job, its pipeline, and Gloo for the other calls."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch._C._distributed_c10d as c10d
from torch import Tensor
from torch._C._autograd import _profiler_enabled

from netfold._job import Job
from netfold._options import Options
from netfold.torch._call import Call
from netfold.torch._gloo import Gloo
from netfold.torch._gloo_connection import GlooConnection, World
from netfold.torch._pipeline import Pipeline
from netfold.torch._rendezvous import Rendezvous
from netfold.torch._steps import Step
from netfold.torch._version import VERSION
from netfold.torch._work import ENDED, CallWork, Foreign, profile

Planner = Callable[..., list[Step]]

# The work of every blocking call. One that is written in C++ spares three calls into Python.
SUCCESS: Any = c10d.FakeWork() if VERSION >= (2, 16) else CallWork(None, ENDED, [])


class Channel:
    def __init__(
        self,
        store: c10d.Store,
        rank: int,
        size: int,
        timeout: timedelta,
        options: Options | None,
        parent: "Channel | None",
    ) -> None:
        """Only ranks with the same parent, or with none, can join each other."""
        rendezvous = Rendezvous(
            store, rank, size, timeout.total_seconds(), parent.name if parent else ""
        )
        self.job = Job.from_exchange(rank, size, rendezvous.exchange, options)
        self.name: str = rendezvous.attempt
        self.world: World = (
            World(parent.world.name, False) if parent else World(self.name, rank == 0)
        )
        try:
            rendezvous.clear()
            connection = GlooConnection(self.job, store, self.name, timeout, self.world)
        except BaseException:
            self.job.close()
            raise
        self.pipeline = Pipeline(self.job)
        self.gloo = Gloo(self.pipeline, connection, timeout)

    def is_idle(self) -> bool:
        """Whether a blocking call may go around the pipeline."""
        return not (self.pipeline.unfinished or self.gloo.running or _profiler_enabled())

    def call(
        self,
        name: str,
        plan: Planner,
        arguments: tuple[Any, ...],
        results: list[Tensor],
        timeout: float,
        is_async: bool,
        is_awaited: bool,
    ) -> Any:
        """Runs the steps that `plan` gives. It returns after their end if the call `is_awaited`."""
        pipeline = self.pipeline
        try:
            steps = plan(self, *arguments)
            is_simple = (
                not is_async and self.is_idle() and len(steps) == 1 and steps[0].is_on_host()
            )
            call = None if is_simple else self._prepare(steps, timeout)
        except BaseException:
            pipeline.refuse()
            raise
        if not call:
            steps[0].run(self.job, timeout)
            return SUCCESS
        if _profiler_enabled():
            profile(name, call)
        pipeline.submit(call, will_wait=is_awaited)
        if is_awaited:
            pipeline.finish(call)
        return CallWork(pipeline, call, results) if is_async else SUCCESS

    def _prepare(self, steps: list[Step], timeout: float) -> Call:
        call = Call(steps, timeout)
        if self.gloo.running:
            call.after = [Foreign(work) for work in self.gloo.conflicts(call.footprint)]
        self.pipeline.prepare(call)
        return call

    def close(self, *, orderly: bool) -> None:
        self.gloo.close(orderly=orderly)
        self.pipeline.close()
