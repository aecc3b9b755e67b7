"""Making, shrinking and ending groups."""

import os
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from common import all_gather_single, folded, rank, same, since, size, threads

import netfold.torch


def groups():
    others = dist.new_group(list(range(1, size)))
    if rank > 0:
        assert folded(torch.tensor(rank), group=others) == size * (size - 1) // 2
        dist.broadcast(last := torch.tensor(rank), size - 1, others)
        assert last == size - 1 and netfold.torch.counter("offloaded_bytes", others) > 0
    alone, _ = dist.new_subgroups(1)
    assert folded(torch.tensor(rank), group=alone) == rank


def options():
    """A group's options hold for the groups that are split from it too."""
    fine = torch.full((10000,), 1 + 2**-10)
    rounding = dist.new_group(pg_options=netfold.Options(wire="bf16"))
    assert folded(fine.clone(), group=rounding)[0] == size < folded(fine.clone())[0]
    if since(2, 15, "split_group without a GPU"):
        part = dist.split_group(rounding, [list(range(size))])
        assert folded(fine.clone(), group=part)[0] == size


def compression():
    group = dist.new_group(pg_options=netfold.Options(compress="on"))
    values = torch.arange(100_000).remainder(32).bfloat16()
    same(folded(values.clone(), group=group), values * size)
    assert netfold.torch.counter("saved_bytes", group) > 20_000


def splits():
    if not since(2, 15, "split_group without a GPU"):
        return
    pair = dist.split_group(split_ranks=[[size - 1, 0]], timeout=timedelta(hours=1))
    if rank in (0, size - 1):
        all_gather_single(order := torch.empty(2), torch.tensor([float(rank)]), pair)
        assert order.tolist() == [size - 1, 0]
        assert pair._get_backend(torch.device("cpu")).options._timeout == timedelta(hours=1)
    dist.barrier()
    if rank == 0:  # an abort does not wait for the hour that this would take
        dist.all_to_all_single(order, torch.ones(2), group=pair, async_op=True)
        dist.distributed_c10d._abort_process_group(pair)
    dist.barrier()
    if rank == size - 1:
        dist.destroy_process_group(pair)


def loader():
    pending = dist.all_reduce(ones := torch.ones(1000000), async_op=True)
    for batch in torch.utils.data.DataLoader(range(4), 2, num_workers=2):
        same(folded(batch.clone()), batch * size)
    assert pending.wait() and ones[-1] == size


def churn():
    def held():
        return [len(list(Path("/proc/self", kind).iterdir())) for kind in ("fd", "task")]

    def cycle(times):
        for _ in range(times):
            group = dist.new_group()
            assert folded(torch.ones(1), group=group) == size
            dist.destroy_process_group(group)

    cycle(10)
    before = held()
    cycle(90)
    assert all(now <= then + 4 for now, then in zip(held(), before, strict=True)), (held(), before)


def unawaited():
    """Comes last. The others are at their exit before rank 0 starts."""
    time.sleep(1 if rank == 0 else 0)
    work = dist.reduce(torch.ones(2), 0, async_op=True)
    assert rank > 0 or (work.wait() and work.result()[0].tolist() == [size] * 2)


def destroyed_in_the_middle_of_a_start():
    """As by a signal handler, which runs on the thread that holds the job's lock."""
    group = dist.new_group()
    before = threads("netfold-gloo")
    with group._get_backend(torch.device("cpu"))._main.job._lock:
        dist.destroy_process_group(group)
        assert threads("netfold-gloo") < before


def shrinks():
    """Comes last. The last rank dies, and the others go on without it."""
    if not since(2, 10, "shrink_group"):
        return
    dist.barrier()
    if rank == size - 1:
        print("ok", flush=True)
        os._exit(0)
    pytest.raises(netfold.Error, folded, torch.ones(1))
    dist.shrink_group([size - 1], shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
    assert dist.get_world_size() == size - 1 and folded(torch.ones(1)) == size - 1
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    assert model._get_ddp_logging_data()["backend_name"] == "netfold"
    assert netfold.torch.counter("offloaded_bytes") > 0


def shrinks_a_live_group():
    """PyTorch's names for later groups then differ between the ranks, so none may follow."""
    if since(2, 10, "shrink_group"):
        group = dist.new_group()
        if rank != 1:
            smaller = dist.shrink_group([1], group)
            dist.all_gather_object(ranks := [None] * (size - 1), rank, smaller)
            assert ranks == [0, *range(2, size)]
        dist.barrier()
