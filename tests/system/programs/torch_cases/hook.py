"""The DDP hook."""

import copy
import threading
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from common import (
    folded,
    rank,
    same,
    size,
)
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from training import embeds_like_one_process, trains_like_one_process

import netfold.torch
from netfold.torch._version import VERSION


def hook():
    """On two hosts, with any backend standing in for NCCL."""
    state = netfold.torch.HookState()

    def wrap(model):
        parallel = DistributedDataParallel(model, bucket_cap_mb=0.1)
        parallel.register_comm_hook(state, netfold.torch.allreduce_hook)
        return parallel

    trains_like_one_process(wrap)
    print(f"crossed={state.counter('offloaded_bytes')}")
    embeds_like_one_process(wrap)


class SumInBackward(torch.autograd.Function):
    """It communicates as SyncBatchNorm does, which runs only on GPUs."""

    @staticmethod
    def forward(context, values, before):
        context.before = before
        return values.clone()

    @staticmethod
    def backward(context, gradient):
        context.before()
        folded(torch.ones(1))
        return gradient, None


class Synchronised(nn.Module):
    def __init__(self, before):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(200, 200) for _ in range(4))
        self.unused = nn.Linear(200, 200)
        self.before = before

    def forward(self, values):
        for layer in self.layers:
            values = SumInBackward.apply(layer(values), self.before)
        return values


def hook_order():
    """NCCL needs one order of all collectives on every rank, which only one thread can give."""
    state, issued, futures, overlapped = netfold.torch.HookState(), [], [], []

    def recording(name):
        def call(*arguments, **keywords):
            issued.append((name, threading.current_thread().name))
            return original(*arguments, **keywords)

        original = getattr(dist.ProcessGroup, name)
        return call

    def hook(state, bucket):
        futures.append(netfold.torch.allreduce_hook(state, bucket))
        return futures[-1]

    def await_buckets():  # which hangs if they need a later call of the hook to finish
        overlapped.extend(torch.futures.wait_all(futures) if futures else [])

    skipping = {"skip_all_reduce_unused_params": True} if VERSION >= (2, 8) else {}
    for options, before in [
        ({"find_unused_parameters": True}, lambda: None),
        ({"find_unused_parameters": True, **skipping} if skipping else {}, await_buckets),
        ({"static_graph": True}, lambda: None),
    ]:
        torch.manual_seed(0)
        inputs, alone = torch.randn(size, 200), Synchronised(before)
        alone.unused.requires_grad_(bool(options))
        parallel = DistributedDataParallel(copy.deepcopy(alone), bucket_cap_mb=0.1, **options)
        parallel.register_comm_hook(state, hook)
        with pytest.MonkeyPatch.context() as patch:
            for name in ("reduce", "broadcast", "allreduce"):
                patch.setattr(dist.ProcessGroup, name, recording(name))
            for _ in range(3):
                futures.clear()
                parallel.zero_grad()
                parallel(inputs[rank]).square().mean().backward()
        alone(inputs).square().mean().backward()
        for ours, expected in zip(parallel.module.layers, alone.layers, strict=True):
            same(ours.weight.grad, expected.weight.grad)

    assert {thread for _, thread in issued} == {"MainThread"} and overlapped
    dist.all_gather_object(orders := [None] * size, (state._world.job.hosts[rank], issued))
    assert all(order == issued for host, order in orders if host == state._world.job.hosts[rank])
    assert not state._within or state._within.job.counter("offloaded_bytes") == 0
    state.close()


def hook_in_a_group():
    """The last rank has no part in the hooks, and must still meet the others in later groups."""
    group = dist.new_group(list(range(size - 1)))
    states = [netfold.torch.HookState(group) for _ in range(2 * (rank < size - 1))]
    assert folded(torch.ones(1), group=dist.new_group(timeout=timedelta(seconds=30))) == size
    for state in states:
        model = DistributedDataParallel(nn.Linear(9, 1), process_group=group)
        model.register_comm_hook(state, netfold.torch.allreduce_hook)
        model(torch.ones(9) * rank).sum().backward()
        same(model.module.weight.grad, torch.full((1, 9), (size - 2) / 2))
        state.close()
