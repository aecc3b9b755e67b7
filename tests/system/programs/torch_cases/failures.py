"""A failure reaches every rank, in every way that a program may look for one."""

import os
import signal
import sys
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from common import all_gather_single, await_true, folded, in_turn, rank, size
from torch import nn
from torch.distributed import ReduceOp
from torch.nn.parallel import DistributedDataParallel

import netfold.torch


def timeouts():
    """PyTorch's names for later groups then differ between the ranks, so none may follow."""
    impatient = dist.new_group()
    impatient.set_timeout(timedelta(seconds=1))
    if rank == 0:
        work = dist.all_reduce(torch.ones(9), group=impatient, async_op=True)
        with pytest.raises(netfold.Error, match="the wait timed out after 0.01 s"):
            work.wait(timedelta(milliseconds=10))
        with pytest.raises(RuntimeError, match="an operation timed out after 1 s"):
            work.get_future().wait()
        assert not work.is_success() and "timed out" in str(work.exception())
    dist.barrier()
    with pytest.raises(netfold.Error, match="rank 0 gave up: an operation timed out"):
        folded(torch.ones(9), group=impatient)

    if rank == 0:
        with pytest.raises(netfold.Error, match="after 0.2 s of waiting for rank 1"):
            dist.new_group([0, 1], timedelta(seconds=0.2), use_local_synchronization=True)


def failure_in_backward():
    group = dist.new_group()
    model = DistributedDataParallel(nn.Linear(3, 3), process_group=group)
    loss = model(torch.ones(3)).sum()
    with pytest.raises(RuntimeError, match="disagree on the collective"):
        loss.backward() if rank else dist.barrier(group)


def interrupt():
    group = dist.new_group()
    if rank == 0:
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        pytest.raises(KeyboardInterrupt, dist.broadcast, torch.ones(9), 1, group)
    dist.barrier()
    with pytest.raises(netfold.Error, match="rank 0 gave up: KeyboardInterrupt"):
        dist.barrier(group)


def suspended():
    """The test stops every process while rank 0 waits, for longer than both timeouts."""
    group = dist.new_group()
    dist.barrier()
    group.set_timeout(timedelta(seconds=6))
    work = dist.barrier(group, async_op=True) if rank == 0 else None
    print("paused", flush=True)
    sys.stdin.readline()
    time.sleep(0.3)
    work.wait() if work else dist.barrier(group)


def pollers():
    """Nothing but polling drives these."""
    for tensor in (torch.ones(4), torch.ones(2, 2).t()):
        group = dist.new_group()
        with in_turn(f"poll {tensor.dim()}"):
            work = dist.all_reduce(tensor, group=group, async_op=True)
            assert rank > 0 or not (work.is_completed() or work.is_success())
        await_true(work.is_completed)
        assert work.is_success() and work.exception() is None and tensor.min() == size

        work = dist.all_reduce(tensor, ReduceOp.MAX if rank else ReduceOp.MIN, group, async_op=True)
        await_true(work.is_completed)
        assert not work.is_success() and "disagree" in str(work.exception())
        with pytest.raises(RuntimeError, match="disagree"):
            work.get_future().value()


def refused_on_one_rank():
    """The refusal keeps its place behind a call that is still queued."""
    group = dist.new_group()
    with in_turn("queued"):
        strided = torch.ones(9, 9).t()
        earlier = [dist.all_reduce(strided, group=group, async_op=True) for _ in range(2)]
    with pytest.raises(netfold.Error, match="disagree" if rank else "are not"):
        all_gather_single(torch.empty(size if rank else 1), torch.ones(1), group)
    assert rank > 0 or (earlier[1].wait() and strided.min() == size**2)
