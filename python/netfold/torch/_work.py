"""Work that ends in the background, and the two shapes in which PyTorch wants it."""

import atexit
import concurrent.futures
import os
import queue
import sys
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor

from netfold._errors import Error, Status
from netfold._job import Job, slices

Outcome = concurrent.futures.Future[None]
Value = TypeVar("Value")

_EXIT_PATIENCE = 5  # seconds, for a task that waits in something other than the job


class _ThisThread(threading.local):
    worker: "Worker | None" = None  # that runs on it
    polled: Outcome | None = None  # of the last Work whose is_completed() it called


this_thread = _ThisThread()


def settle(task: Callable[[], None], outcome: Outcome) -> None:
    try:
        task()
    except Exception as error:
        outcome.set_exception(error)
    else:
        outcome.set_result(None)


class Worker:
    """A thread that runs a job's tasks in order. ThreadPoolExecutor would hold up the program's
    exit until they end, which after an error on another thread may be never."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._tasks: queue.SimpleQueue[tuple[Callable[[], None], Outcome] | None] = (
            queue.SimpleQueue()
        )
        self._thread = threading.Thread(target=self._serve, name="netfold-work", daemon=True)
        self._pid = os.getpid()
        self._thread.start()
        atexit.register(self._at_exit)

    def _serve(self) -> None:
        this_thread.worker = self
        while item := self._tasks.get():
            settle(*item)
            del item  # it holds tensors

    def reach(self, is_done: Callable[[], bool]) -> None:
        """A callback that waits for a later task is on this thread, so it has to run the task."""
        while self.is_current and not is_done() and not self._tasks.empty():
            item = self._tasks.get()
            if not item:
                self._tasks.put(None)  # the end is for _serve() to see
                return
            settle(*item)

    @property
    def is_current(self) -> bool:
        """A future's callbacks run on the worker, and may start more work and wait for it."""
        return threading.current_thread() is self._thread

    def submit(self, task: Callable[[], None]) -> Outcome:
        if not self._thread.is_alive():
            raise Error("the communicator is closed")
        outcome = Outcome()
        self._tasks.put((task, outcome))
        return outcome

    def close(self) -> None:
        """Lets the tasks end, and then leaves the job."""
        if os.getpid() == self._pid:
            self._tasks.put(None)
            if not self.is_current:
                self._thread.join()
            self._job.close()
            atexit.unregister(self._at_exit)

    def _at_exit(self) -> None:
        """Other ranks may need this one's last operations, unless the program has failed."""
        if os.getpid() == self._pid:
            self._tasks.put(None)
            if not hasattr(sys, "last_value"):
                self._thread.join()
            self._job.close()
            self._thread.join(_EXIT_PATIENCE)


def torch_future(
    outcome: Outcome, value: Value, tensors: Sequence[Tensor]
) -> "torch.futures.Future[Value]":
    devices = list({tensor.device for tensor in tensors if tensor.is_cuda})
    inner: torch.futures.Future[Value] = torch.futures.Future(devices=[*devices])

    def pass_on(ended: Outcome) -> None:  # naming `outcome` would hold the tensors in a cycle
        error: Any = ended.exception()
        inner.set_exception(error) if error else inner.set_result(value)

    # To C++, set_exception() looks like a result. An exception in a callback is a true error.
    outer = inner.then(lambda ended: ended.wait())
    outcome.add_done_callback(pass_on)
    return outer


class Work(torch.distributed.Work):
    """Its future is complete by the time that it says it has ended."""

    def __init__(
        self, outcome: Outcome, tensors: list[Tensor], worker: Worker | None = None
    ) -> None:
        super().__init__()
        self._outcome = outcome
        self._tensors = tensors
        self._worker = worker
        self._future: torch.futures.Future[list[Tensor]] | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        """A timeout of zero is PyTorch's way to say none. After one, the operation runs on."""
        limit = timeout.total_seconds() if timeout and timeout > timedelta(0) else None
        if self._worker:
            self._worker.reach(self._outcome.done)
        for seconds in slices(limit):
            if self._outcome.done() or concurrent.futures.wait([self._outcome], seconds).done:
                self._outcome.result()
                if self._future:
                    self._future.wait()
                return True
        raise Error(f"the wait timed out after {limit:g} s", Status.PEER)

    def is_completed(self) -> bool:
        this_thread.polled = self._outcome
        return self._future.done() if self._future else self._outcome.done()

    def result(self) -> list[Tensor]:
        return self._tensors

    def get_future(self) -> "torch.futures.Future[list[Tensor]]":
        self._future = self._future or torch_future(self._outcome, self._tensors, self._tensors)
        return self._future
