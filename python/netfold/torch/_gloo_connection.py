"""Connects a group's Gloo when a call first needs it.

Connecting takes every rank and the store, but a send takes only two ranks. So a rank that needs
Gloo says so in the store, where a thread of each rank looks now and then. And Gloo is connected
before a rank leaves two others behind, or before the rank that may hold the store leaves at all.
"""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from datetime import timedelta
from typing import Any, NamedTuple

import torch._C._distributed_c10d as c10d

from netfold._errors import Error, Status
from netfold._job import Job
from netfold.torch._store import PollingStore, background_client

_NEVER, _CONNECT = "never", "connect"  # What the ranks can decide.

# In seconds. Large groups look less often, so that the store's load does not grow with them.
_FIRST_PAUSE, _LAST_PAUSE, _PAUSE_FOR_EACH_RANK = 0.001, 0.1, 0.002
_GRACE = 0.2  # A leaving rank waits so long for the others to leave too.
_PROGRESS_TIMEOUT = 5  # It then waits so long for any of them to make progress,
_CONNECT_TIMEOUT = 60  # and so long for Gloo.


class World(NamedTuple):
    """The default group, or a group of netfold's under another backend's."""

    name: str
    holds_store: bool  # Whether the store may end once this rank has left this very group.


def _new_group(job: Job, store: c10d.Store, timeout: timedelta) -> Any:
    """Uses the job's address. By default Gloo takes the hostname's, which on Debian is loopback."""
    group: Any = c10d.ProcessGroupGloo
    if os.environ.get("GLOO_SOCKET_IFNAME"):
        return group(store, job.rank, job.size, timeout=timeout)
    options = group._Options()
    options._devices = [group.create_device(hostname=job.address)]
    options._timeout = timeout
    return group(store, job.rank, job.size, options)


class GlooConnection:
    # A process that has just left one group ahead of the others gives them no grace in the next.
    _left_alone_at = -math.inf

    def __init__(
        self, job: Job, store: c10d.Store, name: str, timeout: timedelta, world: World
    ) -> None:
        """`name` is unique to the group."""
        self._job, self._name, self._timeout, self._world = job, name, timeout, world
        self._store: Any = getattr(store, "_underlying_non_prefix_store", store)
        self._undecided_key, self._closing_key = f"{world.name}/undecided", f"{world.name}/closing"
        self._gloos_store: Any = None
        self._group: Future[Any] = Future()
        self._proposal: str | None = None
        self._is_leaving = self._is_closed = False
        self._doorbell = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="netfold-gloo", daemon=True)
        if job.size > 1:
            self._store.add(self._undecided_key, 1)
            self._thread.start()

    def group(self) -> Any:
        if self._job.size == 1:
            return _new_group(self._job, c10d.HashStore(), self._timeout)
        self._proposal = _CONNECT
        self._doorbell.set()
        return self._group.result()

    def close(self, *, orderly: bool) -> None:
        """A rank that has failed does not stay for the others to connect."""
        if self._job.size == 1:
            return
        self._proposal = self._proposal if orderly else _NEVER
        self._is_leaving = True
        self._doorbell.set()
        self._thread.join(_CONNECT_TIMEOUT if orderly else _GRACE)
        self._is_closed = True
        if self._world.holds_store:
            with contextlib.suppress(RuntimeError):  # The job or the store has failed.
                self._outlast_others(_CONNECT if orderly else _NEVER)
        self._store = self._gloos_store = None

    def _outlast_others(self, decision: str) -> None:
        """Waits until no rank's thread needs the store, for any group."""
        left, start = 0, time.monotonic()
        progress, is_told = start, False
        while time.monotonic() < progress + _PROGRESS_TIMEOUT:
            self._job.check()
            before, left = left, self._store.add(self._undecided_key, 0)
            if left == 0:
                return
            progress = progress if left == before else time.monotonic()
            if not is_told and time.monotonic() > start + _GRACE:
                self._store.set(self._closing_key, decision)
                is_told = True
            time.sleep(_FIRST_PAUSE)

    # ---- On its own thread ----

    def _serve(self) -> None:
        try:
            root = background_client(self._store)
            store = c10d.PrefixStore(f"{self._name}/gloo", root)
            group = self._connect(store) if self._decide(root, store) == _CONNECT else None
            root.add(self._undecided_key, -1)
        except Exception as error:
            self._group.set_exception(error)
            return
        if group:
            self._group.set_result(group)
        else:
            self._group.set_exception(Error("another rank has left the group", Status.PEER))

    def _await(self, condition: Callable[[], bool], timeout: float | None = None) -> bool:
        """Polls the condition. Raises once the job has failed, or this rank has given up."""
        pause, longest = _FIRST_PAUSE, max(_LAST_PAUSE, _PAUSE_FOR_EACH_RANK * self._job.size)
        deadline = time.monotonic() + (timeout or math.inf)
        while time.monotonic() < deadline:
            self._job.check()
            if self._is_closed:
                raise Error("the communicator is closed")
            if condition():
                return True
            is_rung = self._doorbell.wait(pause)
            self._doorbell.clear()
            pause = _FIRST_PAUSE if is_rung else min(2 * pause, longest)
        return False

    def _decide(self, root: c10d.Store, store: c10d.Store) -> str:
        """Agrees on whether to connect. The first proposal that reaches the store wins."""

        def is_due() -> bool:
            if not self._proposal and root.check([self._closing_key]):
                self._proposal = root.get(self._closing_key).decode()
            return bool(self._proposal or store.check(["decision"]))

        self._await(lambda: self._is_leaving or is_due())
        if not is_due():
            if store.add("leaving", 1) >= self._job.size - 1:
                self._proposal = _NEVER
            is_hurried = time.monotonic() < GlooConnection._left_alone_at + _PROGRESS_TIMEOUT
            if not is_hurried and not self._await(is_due, _GRACE):
                GlooConnection._left_alone_at = time.monotonic()
        return store.compare_set("decision", "", self._proposal or _CONNECT).decode()

    def _connect(self, store: c10d.Store) -> Any:
        self._gloos_store = PollingStore(store, self._await_others)  # C++ holds only its own half.
        group = _new_group(self._job, self._gloos_store, self._timeout)
        store.add("connected", 1)  # A rank that left now would break the others' connecting.
        self._await_others(lambda: store.add("connected", 0) == self._job.size)
        return group

    def _await_others(self, condition: Callable[[], bool]) -> None:
        seconds = self._timeout.total_seconds()
        if not self._await(condition, seconds):
            raise Error(f"some rank has not connected to Gloo after {seconds:g} s", Status.PEER)
