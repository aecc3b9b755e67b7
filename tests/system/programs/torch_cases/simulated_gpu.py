"""The CUDA path, on simulated streams.

A stream does one queued copy each time that one of its events is polled, and nothing otherwise. New
memory holds garbage. So a missing wait gives a wrong value, on every run.
"""

import collections
import contextlib
import threading
import types
import weakref
from datetime import timedelta

import device_checks
import pytest
import torch
import torch.distributed as dist
from common import rank, same, size

import netfold
from netfold.torch import _devices, _pipeline

lock = threading.RLock()
local = threading.local()
streams, copies, threads_without_device = [], [], set()
pinned, most_pinned = weakref.WeakValueDictionary(), [0]


class Stream:
    def __init__(self, device=None, priority=0):
        self.queue, self.done = collections.deque(), 0
        streams.append(self)

    def record_event(self):
        with lock:
            position = self.done + len(self.queue)
        return types.SimpleNamespace(query=lambda: self.reaches(position))

    def wait_event(self, event):
        self.queue.append(event.query)

    def reaches(self, position):
        if threading.current_thread().name == "netfold-work" and not hasattr(local, "device"):
            threads_without_device.add(threading.current_thread())
        with lock:
            if self.done < position and self.queue[0]() is not False:
                self.queue.popleft()
                self.done += 1
            return self.done >= position

    def synchronize(self):
        event = self.record_event()
        assert any(event.query() for _ in range(10_000)), "the host waits for a stalled stream"


DEFAULT = Stream()


def current_stream(device=None):
    return getattr(local, "stream", DEFAULT)


@contextlib.contextmanager
def on_stream(stream):
    before, local.stream = current_stream(), stream
    try:
        yield
    finally:
        local.stream = before


def plain(tensor):
    return tensor.as_subclass(torch.Tensor)


def spoilt(tensor):
    torch.Tensor.fill_(plain(tensor), 77)
    return tensor


class OnGpu(torch.Tensor):
    is_cpu, is_cuda = False, True

    def record_stream(self, stream):
        self.__dict__.setdefault("streams", set()).add(stream)

    @classmethod
    def __torch_function__(cls, function, kinds, arguments=(), keywords=None):
        name = function.__name__
        if name == "copy_" and keywords == {"non_blocking": True}:
            target, source = map(plain, arguments)

            def copy():
                with torch.inference_mode():
                    target.copy_(source)
                copies.append(tuple(isinstance(each, OnGpu) for each in arguments))

            current_stream().queue.append(copy)
            return arguments[0]
        if name in ("mul", "copy_", "clone", "contiguous"):
            current_stream().synchronize()
        result = super().__torch_function__(function, kinds, arguments, keywords)
        return spoilt(result) if name == "new_empty" else result


def host_buffer(tensor):
    buffer = spoilt(torch.empty(tensor.shape, dtype=tensor.dtype))
    pinned[id(buffer)] = buffer
    most_pinned[0] = max(most_pinned[0], len(pinned))
    return buffer


@contextlib.contextmanager
def stall():
    is_over = []
    DEFAULT.queue.append(lambda: bool(is_over))
    yield lambda: not is_over
    is_over.append(True)


gpu = types.SimpleNamespace(
    put=lambda tensor: tensor.clone().as_subclass(OnGpu), get=plain, stall=stall
)
cuda = types.SimpleNamespace(
    Stream=Stream,
    current_stream=current_stream,
    stream=on_stream,
    device=lambda device: (setattr(local, "device", device), contextlib.nullcontext())[1],
    set_device=lambda device: setattr(local, "device", device),
    set_stream=lambda stream: setattr(local, "stream", stream),
    is_current_stream_capturing=lambda: False,
)


@contextlib.contextmanager
def simulation():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_devices, "torch", types.SimpleNamespace(cuda=cuda))
        patch.setattr(_devices, "host_buffer", host_buffer)
        patch.setattr(_devices.Gpu, "piece_bytes", 1 << 16)
        patch.setattr(dist.distributed_c10d, "has_torch_function", lambda _: False, raising=False)
        patch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
        yield patch


def checks():
    with simulation():
        for check in device_checks.ALL:
            check(gpu)
    assert len(streams) == 3
    assert not threads_without_device


def overlaps_in_bounded_memory():
    with simulation():
        tensor = gpu.put(torch.ones(40 * _devices.Gpu.piece_bytes // 4))
        copies.clear()
        most_pinned[0] = 0
        dist.all_reduce(tensor)
    download, upload = (False, True), (True, False)
    assert gpu.get(tensor).min() == size and len(tensor.streams) == 2
    assert copies.count(download) == copies.count(upload) == 40
    assert copies[:2] == [download] * 2 and download in copies[copies.index(upload) :]
    assert 1 < most_pinned[0] <= _pipeline.PIECES_MAX + 2


def fails_clearly():
    with simulation() as patch:
        group = dist.new_group()
        group.set_timeout(timedelta(seconds=1 if rank == 0 else 100))
        with stall(), pytest.raises(netfold.Error, match="rank 0 gave up: .* timed out after 1 s"):
            dist.all_reduce(gpu.put(torch.ones(1)), group=group)

        large = torch.ones(_devices.Gpu.piece_bytes // 2)
        with pytest.raises(netfold.Error, match="disagree"):
            dist.all_reduce(gpu.put(large) if rank else large.chunk(2)[0], group=dist.new_group())

        patch.setattr(cuda, "is_current_stream_capturing", lambda: True)
        with pytest.raises(netfold.Error, match="a CUDA graph cannot capture"):
            dist.all_reduce(gpu.put(torch.ones(1)))
    dist.all_reduce(ones := torch.ones(1))
    same(ones, torch.tensor([float(size)]))
