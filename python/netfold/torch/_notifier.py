"""Completes futures in order, on a thread that is replaced when a callback holds it up.

So a callback may wait for anything, a later future included.
"""

import queue
import threading
import time
from collections.abc import Callable

_BLOCKED_AFTER = 0.02  # Seconds for which one task may keep others waiting.


class _Runner(threading.Thread):
    busy_since: float | None = None


class Notifier:
    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._changed = threading.Condition()
        self._unfinished = 0
        self._runner: _Runner | None = None  # The one that takes the next task.

    @property
    def has_backlog(self) -> bool:
        return not self._tasks.empty()

    def put(self, task: Callable[[], None]) -> None:
        with self._changed:
            self._unfinished += 1
            self._tasks.put(task)
            if not self._runner:
                self._replace_runner()

    def relieve(self) -> None:
        """Replaces a blocked thread. Another must call this regularly while there is a backlog."""
        if self.has_backlog:
            with self._changed:
                since = self._runner and self._runner.busy_since
                if since and time.monotonic() > since + _BLOCKED_AFTER:
                    self._replace_runner()

    def _replace_runner(self) -> None:
        self._runner = runner = _Runner(name="netfold-futures", daemon=True)
        runner.run = lambda: self._serve(runner)  # type: ignore[method-assign]
        runner.start()

    def _serve(self, runner: _Runner) -> None:
        is_current = True
        while is_current and (task := self._tasks.get()):
            runner.busy_since = time.monotonic()
            try:
                task()
            finally:
                del task  # It holds tensors.
                with self._changed:
                    runner.busy_since = None
                    is_current = self._runner is runner
                    self._unfinished -= 1
                    self._changed.notify_all()

    def drain(self) -> None:
        """Waits for all tasks.

        In a callback it returns at once, since that would wait for itself.
        """
        if not isinstance(threading.current_thread(), _Runner):
            with self._changed:
                self._changed.wait_for(lambda: self._unfinished == 0)

    def close(self) -> None:
        """Ends the thread. There must be no backlog."""
        with self._changed:
            if self._runner:
                self._tasks.put(None)
