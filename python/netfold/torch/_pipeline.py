"""Runs a job's calls in order, and overlaps their copies with the network.

A call is cut into pieces, which pass through three stages in order: downloading, running in the
library, and uploading. A call begins only when no earlier one that shares memory with it is left.

Whoever waits for a call drives the pipeline, which saves two wake-ups. The pipeline's own thread
drives it for calls that nobody waits for.
"""

import collections
import contextlib
import itertools
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from netfold._errors import Error, Status
from netfold._job import LONGEST_SLICE, Job, Running, slices
from netfold.torch._call import Call, Footprint, conflict, take
from netfold.torch._devices import HOST, Device, Devices
from netfold.torch._notifier import Notifier
from netfold.torch._steps import Piece

DIRECT_CALLS_MAX = 32  # Each new call is compared with those in flight.
PIECES_MAX = 8  # This bounds the pinned memory.

# In seconds. While calls keep coming, the thread polls this often, which spares each a wake-up.
_IDLE_POLL = 0.02
_FIRST_POLL, _LAST_POLL = 50e-6, 1e-3


class _Item(NamedTuple):
    call: Call
    piece: Piece | None = None  # None marks the call's end.
    awaited: Running | None = None


class Pipeline:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.unfinished: collections.deque[Call] = collections.deque()
        self._notifier = Notifier()
        self.devices = Devices()
        self._device: Device = HOST  # The last GPU that a call used, if any.
        self._adopted: Device = HOST  # The device of the pipeline's thread.
        # The calls of which some operation has not started.
        self._unstarted: collections.deque[Call] = collections.deque()
        self._waiting: collections.deque[Call] = collections.deque()  # Some piece has not begun.
        self._downloading: collections.deque[_Item] = collections.deque()
        self._running: collections.deque[_Item] = collections.deque()
        self._uploading: collections.deque[_Item] = collections.deque()
        self._ended: collections.deque[Call] = collections.deque()  # Their listeners have not run.
        # Both are reentrant, for signal handlers that make calls.
        self._admitting = threading.RLock()
        self._driving = threading.RLock()
        self._changed = threading.Condition()
        self._sleepers = 0  # The threads that wait on `_changed`.
        self._poll = _FIRST_POLL
        self._oldest: Call | None = None  # The call whose timeout is running.
        self._time_left = math.inf
        self._doorbell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="netfold-work", daemon=True)
        self._is_asleep = True  # The thread does not poll until the doorbell rings.
        self._has_had_calls = False  # Since the thread last polled.
        self._is_closed = False
        self._thread.start()

    # ---- For the program's threads ----

    def prepare(self, call: Call) -> None:
        """Call this on the caller's thread, before submit(). It may refuse the call."""
        if not call.is_direct:
            tensors = [tensor for step in call.steps for tensor in step.inputs + step.outputs]
            call.device = self.devices.of(tensors)
            call.ready = call.device.mark()

    def submit(self, call: Call, *, will_wait: bool = False) -> None:
        """Starts or queues a call, without waiting."""
        with self._admitting:
            if self._is_closed:
                raise Error("the communicator is closed")
            self._has_had_calls = True
            is_queued = not self._can_start_directly(call)
            if is_queued:
                self._device = self._device if call.device is HOST else call.device
                for calls in (self.unfinished, self._unstarted, self._waiting):
                    calls.append(call)
            else:
                self._start_directly(call)
        if self._is_asleep or (is_queued and not will_wait):
            self.wake()

    def _can_start_directly(self, call: Call) -> bool:
        return (
            not (self._unstarted or call.after)
            and call.is_direct
            and len(self.unfinished) < DIRECT_CALLS_MAX
            and not (self.unfinished and self.last_conflict(call.footprint))
        )

    def _start_directly(self, call: Call) -> None:
        items = []
        for step in call.steps:
            piece = step.directly(self.job)
            next(piece)
            items.append(_Item(call, piece, next(piece)))
        self.unfinished.append(call)
        self._running.extend([*items, _Item(call)])

    def last_conflict(self, footprint: Footprint, before: Call | None = None) -> Call | None:
        # Another thread may change the queue while an iterator over it exists, but not in list().
        calls = list(self.unfinished)
        earlier = list(itertools.takewhile(lambda call: call is not before, calls))
        return next((call for call in earlier[::-1] if conflict(footprint, call.footprint)), None)

    def refuse(self) -> None:
        """Tells the other ranks of a refused call, in that call's place in the order."""
        for call in list(self._unstarted)[-1:]:
            self.wait(call)
        self.job.refuse()

    def wake(self) -> None:
        """Wakes the pipeline's thread, to drive it now."""
        self._is_asleep = False
        self._doorbell.put(None)

    def notify(self, task: Callable[[], None]) -> None:
        """Has another thread complete a future, whose callbacks may take any time."""
        self._notifier.put(task)
        if self._is_asleep:
            self.wake()

    def advance(self, call: Call, seconds: float) -> bool:
        """Returns whether the call has ended, successfully or not."""
        deadline = time.monotonic() + seconds
        while not call.has_ended:
            if not self._drive(seconds, lock_timeout=0) and seconds > 0:
                self._sleep(call, seconds)
            seconds = deadline - time.monotonic()
            if seconds <= 0:
                break
        return call.has_ended

    def _sleep(self, call: Call, seconds: float) -> None:
        self.wake()  # The thread that is driving the pipeline may stop before this call ends.
        with self._changed:
            self._sleepers += 1
            try:
                self._changed.wait_for(lambda: call.has_ended, seconds)
            finally:
                self._sleepers -= 1

    def wait(self, call: Call, timeout: float | None = None) -> bool:
        return any(self.advance(call, seconds) for seconds in slices(timeout))

    def finish(self, call: Call) -> None:
        """Waits for the call. However this ends, the library has let go of the tensors."""
        try:
            self.wait(call)
        except BaseException as interruption:
            self.job.abort(type(interruption).__name__)
            self.wait(call)
            raise
        if call.error:
            raise call.error

    def drain(self) -> None:
        """Waits for every call, and for the callbacks of their futures."""
        for call in list(self.unfinished):
            self.wait(call)
        self._notifier.drain()

    def close(self) -> None:
        """Leaves the job. Calls that have not ended fail."""
        self._is_closed = True
        self.job.close()
        for call in list(self.unfinished):
            self.wait(call)
        self.wake()
        if threading.current_thread() is not self._thread:
            self._thread.join()
        self._notifier.close()

    # ---- Driving ----

    def _serve(self) -> None:
        while self.unfinished or self._notifier.has_backlog or not self._is_closed:
            if not self.unfinished:
                self._rest()
            if self.unfinished:
                self._drive(_IDLE_POLL, lock_timeout=_IDLE_POLL)
            self._notifier.relieve()

    def _adopt_device(self) -> None:
        """A call for a GPU may be submitted at any moment, even while the thread is driving."""
        if self._adopted is not self._device and threading.current_thread() is self._thread:
            self._adopted = self._device
            self._adopted.adopt_thread()

    def _rest(self) -> None:
        self._is_asleep, self._has_had_calls = not self._has_had_calls, False
        is_idle = self._is_asleep and not (self.unfinished or self._notifier.has_backlog)
        with contextlib.suppress(queue.Empty):
            self._doorbell.get(timeout=None if is_idle and not self._is_closed else _IDLE_POLL)
            while True:
                self._doorbell.get_nowait()

    def _drive(self, seconds: float, lock_timeout: float) -> bool:
        """Advances the stages, or else waits. Returns False if another thread is driving them."""
        try:
            if not self._driving.acquire(timeout=lock_timeout):
                return False
            if not self._move():
                self._wait_for_progress(seconds)
                self._move()
            return True
        finally:
            has_news = bool(self._ended)
            try:  # noqa: SIM105 (an interrupt may come at any point, and suppress() is slower)
                self._driving.release()
            except RuntimeError:
                pass
            if has_news and self._sleepers:
                with self._changed:
                    self._changed.notify_all()
            while call := take(self._ended):
                call.tell_listeners()

    def _move(self) -> bool:
        """Returns whether anything moved. Any error but an operation's own fails the job."""
        try:
            self._adopt_device()
            has_moved = bool(self._waiting) and self._begin_pieces()
            has_moved |= bool(self._downloading) and self._pass(self._downloading, self._running)
            has_moved |= self._pass(self._running, self._uploading)
            has_moved |= self._pass(self._uploading, None)
        except BaseException as error:
            self._fail(f"{type(error).__name__}: {error}".removesuffix(": "))
            if not isinstance(error, Exception):
                raise
            return True
        if has_moved:
            self._poll = _FIRST_POLL
        return has_moved

    def _begin_pieces(self) -> bool:
        has_moved = False
        while self._waiting and self._has_room():
            call = self._waiting[0]
            self._adopt_device()
            call.pieces = call.pieces or self._begin(call)
            if not call.pieces:
                break
            piece = next(call.pieces, None)
            self._downloading.append(_Item(call, piece, next(piece) if piece else None))
            if not piece:
                self._waiting.popleft()
            has_moved = True
        return has_moved

    def _has_room(self) -> bool:
        stages = self._downloading, self._running, self._uploading
        return sum(bool(item.piece) for stage in stages for item in list(stage)) < PIECES_MAX

    def _begin(self, call: Call) -> Iterator[Piece] | None:
        """Returns the call's pieces, or None while something that it must follow is unfinished."""
        if self.unfinished[0] is not call and self.last_conflict(call.footprint, before=call):
            return None
        if call.after:
            with call.device.downloading():  # Waiting for NCCL's work makes this stream wait.
                if not all(awaited.advance(0) for awaited in call.after):
                    return None
        job, device, ready = self.job, call.device, call.ready
        return (piece for step in call.steps for piece in step.pieces(job, device, ready))

    def _pass(
        self, stage: collections.deque[_Item], following: collections.deque[_Item] | None
    ) -> bool:
        """Moves the items at the head of a stage that have nothing left to wait for."""
        has_moved = False
        while stage and (stage[0].awaited is None or stage[0].awaited.advance(0)):
            call, piece, _ = stage[0]
            if following is not None:
                following.append(_Item(call, piece, self._resume(call, piece)))
            if not piece and following is self._running:
                self._unstarted.popleft()
            elif not piece and following is None:
                self._end(call)
            stage.popleft()
            has_moved = True
        return has_moved

    def _resume(self, call: Call, piece: Piece | None) -> Running | None:
        try:
            return next(piece, None) if piece else None
        except Error as error:
            call.error = call.error or error
            return None

    def _end(self, call: Call) -> None:
        call.steps, call.pieces, call.after = [], None, ()
        if call.span:  # A program may stop the profiler as soon as it sees the end.
            call.span.set_result(None)
        call.has_ended = True
        self.unfinished.remove(call)
        self._ended.append(call)

    def _wait_for_progress(self, seconds: float) -> None:
        if not self.unfinished:
            return
        if self._oldest is not self.unfinished[0]:
            self._oldest = self.unfinished[0]
            self._time_left = self._oldest.timeout
        follows_other_work = self._waiting and self._waiting[0].after
        if self._device is not HOST or follows_other_work or not self._running:
            seconds = min(seconds, self._poll)
            self._poll = min(2 * self._poll, _LAST_POLL)
        start = time.monotonic()
        if self._running and self._running[0].awaited:
            self._running[0].awaited.advance(seconds)
        elif self._uploading or self._is_job_alive():
            time.sleep(seconds)
        self._time_left -= min(time.monotonic() - start, LONGEST_SLICE)
        if self._time_left <= 0 and not self._oldest.has_ended:
            self._fail(f"an operation timed out after {self._oldest.timeout:g} s")

    def _is_job_alive(self) -> bool:
        """With no operation running, nothing else would notice a failure."""
        try:
            self.job.check()
        except Error as error:
            self._fail(str(error))
            return False
        return True

    def _fail(self, reason: str) -> None:
        """Fails the job, if nothing else has, and ends every call."""
        error = Error(reason, Status.ABORTED)
        try:
            self.job.abort(reason)
            self.job.check()
        except Error as cause:
            error = cause
        with self._admitting:
            for stage in (self._downloading, self._running, self._uploading):
                stage.clear()
            self._waiting.clear()
            self._unstarted.clear()
            for call in list(self.unfinished):
                call.error = call.error or error
                self._end(call)
