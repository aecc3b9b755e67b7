"""Ranks that use torch.distributed: torch_cases.py BACKEND CASE..."""

import copy
import gc
import os
import signal
import sys
import threading
import time
import weakref
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import ReduceOp
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel

import netfold.torch

same = torch.testing.assert_close


def everyones(shape, dtype=torch.float32):
    base = torch.arange(torch.Size(shape).numel()).reshape(shape) % 5
    return torch.stack([base + rank for rank in range(size)]).to(dtype)


def folded(tensor, op=ReduceOp.SUM, group=None):
    dist.all_reduce(tensor, op, group)
    return tensor


def values():
    for dtype in [torch.uint8, torch.int64, torch.float16, torch.bfloat16, torch.float64]:
        stack = everyones((7, 300), dtype)
        same(folded(stack[rank].clone()), stack.sum(0, dtype=dtype))
        same(folded(stack[rank].clone(), ReduceOp.MIN), stack.amin(0))
        same(folded(stack[rank].clone(), ReduceOp.PRODUCT), stack.prod(0, dtype=dtype))
    stack = everyones((size, 30000))
    own = stack[rank]
    same(folded(own.clone(), ReduceOp.AVG), stack.mean(0))
    same(folded(own.clone(), dist._make_nccl_premul_sum(0.5)), stack.sum(0) / 2)
    same(folded(own * 1j), stack.sum(0) * 1j)
    assert folded(torch.tensor([rank == 1, False])).tolist() == [True, False]
    assert folded(torch.tensor(1 << rank), ReduceOp.BOR) == 2**size - 1
    assert folded(torch.empty(0)).numel() == 0

    dist.reduce(reduced := own.clone(), 1, ReduceOp.MAX)
    same(reduced, stack.amax(0) if rank == 1 else own)
    dist.broadcast(copied := own.clone(), 1)
    same(copied, stack[1])
    dist.all_gather_single(gathered := torch.empty_like(stack), own)
    same(gathered, stack)
    dist.reduce_scatter_single(row := torch.empty(30000), own)
    same(row, stack.sum(0)[rank])

    dist.all_gather(uneven := [torch.empty(r) for r in range(size)], torch.ones(rank) * rank)
    same(uneven, [torch.ones(r) * r for r in range(size)])
    dist.reduce_scatter(row := torch.empty(rank), uneven)
    same(row, torch.ones(rank) * rank * size)
    dist.all_gather_object(objects := [None] * size, {"rank": rank})
    assert objects == [{"rank": r} for r in range(size)]
    dist.barrier()
    assert netfold.torch.counter("offloaded_bytes") > 3 * own.nbytes

    with pytest.raises(netfold.Error, match="band does not apply to float32"):
        folded(own, ReduceOp.BAND)
    with pytest.raises(netfold.Error, match="elements of torch.float32 are not"):
        dist.all_gather_single(torch.empty(1), own)


def strides():
    stack = everyones((40, 60))
    own = stack[rank].clone()
    folded(own[:, ::2])
    same(own[:, ::2], stack.sum(0)[:, ::2])
    same(own[:, 1::2], stack[rank][:, 1::2])
    same(folded(stack[rank].t().contiguous().t() if rank else stack[0].clone()), stack.sum(0))

    weight = nn.Parameter(stack[rank].clone().t())
    dist.broadcast(weight, 1, async_op=True).wait()
    same(weight.data, stack[1].t())
    with torch.inference_mode():
        gathered = torch.empty(60, size * 40).t()
        dist.all_gather_single(gathered, stack[rank], async_op=True).wait()
    same(gathered, stack.flatten(0, 1))

    saved = torch.ones(2, 3, requires_grad=True).t().exp()
    folded(saved.detach())
    saved.sum().backward()  # which fails if autograd saw the copy


def overlaps():
    stack = everyones((size, 30000))
    own = stack[rank].clone()
    dist.reduce_scatter_single(own[0], own)
    same(own[0], stack.sum(0)[rank])
    own = stack[rank].clone()
    dist.reduce_scatter(own[-1], list(own))
    same(own[-1], stack.sum(0)[rank])
    own = stack[rank].clone()
    dist.all_gather_single(own, own[0])
    same(own, stack[:, 0])


def asynchronous():
    tensors = [torch.full((50000,), float(step)) for step in range(10)]
    started = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    doubled = started[-1].get_future().then(lambda future: 2 * future.value()[0])
    same(doubled.wait(), torch.full((50000,), 18.0 * size))
    for step, work in enumerate(started):
        assert work.wait() and work.is_completed() and work.result()[0][0] == step * size

    # The others start late, so that the callback is in place before the first sum ends.
    if rank > 0:
        dist.recv(torch.empty(1), 0)
    first, second, third = (dist.all_reduce(torch.ones(1), async_op=True) for _ in range(3))
    future, derived = second.get_future(), third.get_future().then(lambda _: True)
    waited = first.get_future().then(lambda _: second.wait() and derived.wait())
    for other in range(1, size) if rank == 0 else []:
        dist.send(torch.empty(1), other)
    assert second.wait() and future.done() and waited.wait()
    assert second.is_success() and second.exception() is None

    with dist._coalescing_manager(async_ops=True) as manager:
        for tensor in tensors:
            dist.all_reduce(tensor, ReduceOp.MAX)
    manager.wait()
    assert tensors[1][0] == size
    summed = torch.distributed._functional_collectives.all_reduce(
        torch.ones(3), "sum", dist.group.WORLD
    )
    assert summed.tolist() == [size] * 3

    gc.disable()
    alive = weakref.WeakValueDictionary()
    for step in range(10):
        dist.all_reduce(alive.setdefault(step, torch.ones(9)), async_op=True).get_future().wait()
    assert len(alive) <= 2
    gc.enable()


def chained():
    """PyTorch's own PowerSGD hook waits for collectives inside a future's callback."""
    model = DistributedDataParallel(nn.Linear(64, 64, bias=False))
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    for _ in range(4):
        model.zero_grad()
        model(torch.ones(64) * rank).sum().backward()
    same(model.module.weight.grad, torch.full((64, 64), (size - 1) / 2))

    strided = torch.ones(2000, 2000).t()
    dist.all_reduce(strided, async_op=True)
    dist.barrier()
    assert strided[-1, -1] == size


def by_gloo():
    before = netfold.torch.counter("operations")
    received = torch.empty(1)
    sending = dist.isend(torch.tensor([float(rank)]), (rank + 1) % size)
    assert dist.recv(received) == received == (rank - 1) % size and sending.wait()
    sending = dist.isend((torch.eye(3) * rank)[:, 0], (rank + 1) % size)
    column = torch.zeros(3, 3)[:, 1]
    assert dist.recv(column) == column[0] == (rank - 1) % size and sending.wait()
    dist.all_to_all_single(swapped := torch.empty(size), torch.arange(size) + 10.0 * rank)
    same(swapped, torch.arange(size) * 10.0 + rank)
    dist.gather(received, gathered := [torch.empty(1) for _ in range(size)] if rank == 0 else None)
    dist.scatter(swapped[:1], gathered)
    assert swapped[0] == received
    table = torch.arange(2.0 * size).view(2, size).t()
    dist.scatter(column[:2], list(table) if rank == 0 else None)
    same(column[:2], table[rank])
    dist.gather_single(column[:2], whole := torch.zeros(2, size).t(), 1, async_op=True).wait()
    same(whole, table * (rank == 1))
    dist.all_to_all_single(whole[:, 0], table[:, 0])
    same(whole[:, 0], torch.full((size,), float(rank)))
    dist.monitored_barrier()
    assert netfold.torch.counter("operations") == before


def sparse():
    def entries(of, shape, split, dtype):
        random = torch.Generator().manual_seed(of)
        count = 0 if of == 1 else 500
        indices = [torch.randint(along, (count,), generator=random) for along in shape[:split]]
        values = torch.randint(-2, 3, (count, *shape[split:]), generator=random).to(dtype)
        return torch.sparse_coo_tensor(torch.stack(indices), values, shape, check_invariants=True)

    before = netfold.torch.counter("offloaded_bytes")
    for kind in [
        ((5000,), 1, torch.float32),
        ((30, 7, 11), 3, torch.int64),
        ((3, 0), 1, torch.float32),
        ((900, 4, 2), 1, torch.bfloat16),
        ((2**30, 2**30, 3), 2, torch.float64),
    ]:
        expected = sum((entries(of, *kind) for of in range(1, size)), entries(0, *kind)).coalesce()
        summed = folded(entries(rank, *kind))
        assert summed.is_coalesced()
        same((summed.indices(), summed.values()), (expected.indices(), expected.values()))
    assert netfold.torch.counter("offloaded_bytes") > before

    work = dist.all_reduce(own := torch.eye(size)[rank].to_sparse(), ReduceOp.AVG, async_op=True)
    same(work.get_future().wait()[0].to_dense(), torch.ones(size) / size)
    own.add_(torch.ones(size).to_sparse())
    assert folded(torch.zeros(4, 4).to_sparse())._nnz() == 0
    outside = torch.sparse_coo_tensor([[0], [2 * rank]], [1.0], (9, 4), check_invariants=False)
    with pytest.raises(netfold.Error, match="rank 2 passed the index -1, which is out of range"):
        folded(outside)

    # As on Gloo, the shapes of dense tensors may differ, and those of sparse ones may not.
    ones = torch.ones((3, 2) if rank == 2 else (2, 3))
    same(folded(ones.clone()), ones * size)
    with pytest.raises(netfold.Error, match=rf"rank 2 disagree .* shape \({len(ones)}, "):
        folded(ones.to_sparse(), group=dist.new_group())


def embeds_like_one_process(wrap):
    def train(model, words):
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(3):
            optimiser.zero_grad()
            model(words[:, step]).square().mean().backward()
            optimiser.step()
        return list(model.parameters())

    torch.manual_seed(0)
    words = torch.randint(300, (size, 3, 40)) ** 2
    alone = nn.Sequential(nn.Embedding(90000, 16, sparse=True), nn.Linear(16, 2))
    parallel = wrap(copy.deepcopy(alone))
    same(train(parallel, words[rank : rank + 1]), train(alone, words))
    assert parallel.module[0].weight.grad.is_sparse


def embeddings():
    before = []

    def wrap(model):
        parallel = DistributedDataParallel(model)  # which broadcasts the whole table
        before.append(netfold.torch.counter("offloaded_bytes"))
        return parallel

    embeds_like_one_process(wrap)
    assert 3 * 40 * 64 < netfold.torch.counter("offloaded_bytes") - before[0] < 90000


def groups():
    others = dist.new_group(list(range(1, size)))
    if rank > 0:
        assert folded(torch.tensor(rank), group=others) == size * (size - 1) // 2
        dist.broadcast(last := torch.tensor(rank), size - 1, others)
        assert last == size - 1 and netfold.torch.counter("offloaded_bytes", others) > 0
    alone, _ = dist.new_subgroups(1)
    assert folded(torch.tensor(rank), group=alone) == rank


def splits():
    pair = dist.split_group(split_ranks=[[size - 1, 0]], timeout=timedelta(hours=1))
    if rank in (0, size - 1):
        dist.all_gather_single(order := torch.empty(2), torch.tensor([float(rank)]), pair)
        assert order.tolist() == [size - 1, 0]
        assert pair._get_backend(torch.device("cpu")).options._timeout == timedelta(hours=1)
    dist.barrier()
    if rank == 0:  # an abort does not wait for the hour that this would take
        dist.all_to_all_single(order, torch.ones(2), group=pair, async_op=True)
        dist.distributed_c10d._abort_process_group(pair)
    dist.barrier()
    if rank == size - 1:
        dist.destroy_process_group(pair)


def trains_like_one_process(wrap):
    def train(model, inputs):
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(4):
            optimiser.zero_grad()
            model(inputs[:, step]).square().mean().backward()
            optimiser.step()
        return model(inputs[-1:, 0] * 0 + 1).detach()

    torch.manual_seed(0)
    inputs = torch.randn(size, 4, 8, 301)
    alone = nn.Sequential(nn.Linear(301, 299), nn.Tanh(), nn.Linear(299, 5))
    parallel = wrap(copy.deepcopy(alone))
    same(train(parallel, inputs[rank : rank + 1]), train(alone, inputs))


def ddp():
    trains_like_one_process(lambda model: DistributedDataParallel(model, bucket_cap_mb=0.1))
    trains_like_one_process(
        lambda model: DistributedDataParallel(model, find_unused_parameters=True)
    )


def fsdp():
    def second_version(model):
        mesh = dist.init_device_mesh("cpu", (size,))
        fully_shard(model[0], mesh=mesh)
        return fully_shard(model, mesh=mesh)

    before = netfold.torch.counter("offloaded_bytes")
    trains_like_one_process(second_version)
    trains_like_one_process(
        lambda model: FullyShardedDataParallel(model, device_id=torch.device("cpu"))
    )
    assert netfold.torch.counter("offloaded_bytes") - before > 8 * 301 * 299 * 4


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

    for options, before in [
        ({"find_unused_parameters": True}, lambda: None),
        ({"find_unused_parameters": True, "skip_all_reduce_unused_params": True}, await_buckets),
        ({"static_graph": True}, lambda: None),
    ]:
        torch.manual_seed(0)
        inputs, alone = torch.randn(size, 200), Synchronised(before)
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
    dist.all_gather_object(orders := [None] * size, (state._world.hosts[rank], issued))
    assert all(order == issued for host, order in orders if host == state._world.hosts[rank])
    assert not state._within or state._within.counter("offloaded_bytes") == 0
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


def loader():
    pending = dist.all_reduce(ones := torch.ones(1000000), async_op=True)
    for batch in torch.utils.data.DataLoader(range(4), 2, num_workers=2):
        same(folded(batch.clone()), batch * size)
    assert pending.wait() and ones[-1] == size


def timeouts():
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
        pytest.raises(KeyboardInterrupt, folded, torch.ones(9), group=group)
    dist.barrier()
    with pytest.raises(netfold.Error, match="rank 0 gave up: KeyboardInterrupt"):
        dist.barrier(group)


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


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    torch.set_num_threads(1)
    dist.init_process_group(sys.argv[1])
    rank, size = dist.get_rank(), dist.get_world_size()
    for name in sys.argv[2:]:
        globals()[name]()
    print("ok")
