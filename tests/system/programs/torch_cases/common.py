"""What the cases share. It is imported once the default group exists."""

import contextlib
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

from netfold.torch._version import VERSION

rank, size = dist.get_rank(), dist.get_world_size()
same = torch.testing.assert_close
all_gather_single = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
reduce_scatter_single = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


def since(major, minor, feature):
    if (major, minor) > VERSION and rank == 0:
        print(f"skipped: {feature} needs PyTorch {major}.{minor}", file=sys.stderr)
    return (major, minor) <= VERSION


def everyones(shape, dtype=torch.float32):
    base = torch.arange(torch.Size(shape).numel()).reshape(shape) % 5
    return torch.stack([base + rank for rank in range(size)]).to(dtype)


def folded(tensor, op=ReduceOp.SUM, group=None):
    dist.all_reduce(tensor, op, group)
    return tensor


@contextlib.contextmanager
def in_turn(key, first=0):
    """One rank runs the block before the others do. So none of its calls can end within it."""
    store = dist.distributed_c10d._get_default_store()
    if rank != first:
        store.wait([key])
    yield
    if rank == first:
        store.set(key, "")


def await_true(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def threads(name):
    return sum(thread.name == name for thread in threading.enumerate())
