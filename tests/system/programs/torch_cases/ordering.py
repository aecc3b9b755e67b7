"""Asynchronous calls, and what they see of earlier ones."""

import gc
import random
import weakref

import torch
import torch.distributed as dist
from common import (
    all_gather_single,
    await_true,
    everyones,
    in_turn,
    rank,
    reduce_scatter_single,
    same,
    size,
)
from torch.distributed import ReduceOp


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

    gc.disable()
    alive = weakref.WeakValueDictionary()
    for step in range(10):
        dist.all_reduce(alive.setdefault(step, torch.ones(9)), async_op=True).get_future().wait()
    assert len(alive) <= 2
    gc.enable()


def random_program(on_device=lambda tensor: tensor, length=60_000, seed=0):
    """Calls on overlapping parts of one tensor give what they would if each were waited for."""
    chance = random.Random(seed)
    model = everyones((2 * size * length,), torch.int64)  # Every rank's tensor.
    own = on_device(model[rank].clone())

    def part(count):
        stride = chance.choice([1, 1, 2])
        start = chance.randrange(model.shape[1] - stride * count + 1)
        return slice(start, start + stride * count, stride)

    works = []
    with in_turn(f"program {seed}"):
        for _ in range(40):
            count = chance.choice([1, 300, length])
            row, whole, root = part(count), part(size * count), chance.randrange(size)
            match chance.randrange(5):
                case 0:
                    works.append(dist.all_reduce(own[whole], async_op=True))
                    model[:, whole] = model[:, whole].sum(0)
                case 1:
                    works.append(dist.broadcast(own[row], root, async_op=True))
                    model[:, row] = model[root, row].clone()
                case 2:
                    works.append(all_gather_single(own[whole], own[row], async_op=True))
                    model[:, whole] = model[:, row].flatten().clone()
                case 3:
                    works.append(reduce_scatter_single(own[row], own[whole], async_op=True))
                    model[:, row] = model[:, whole].sum(0).view(size, count)
                case 4:
                    rows = list(own[whole].view(size, count))
                    works.append(dist.all_gather(rows, own[row], async_op=True))
                    model[:, whole] = model[:, row].flatten().clone()
    assert all(work.wait() for work in chance.sample(works, len(works)))
    return own, model[rank]


def dependencies():
    for seed in range(3):
        same(*random_program(seed=seed))

    with in_turn("sparse"):
        entries = torch.ones(3).to_sparse()
        works = [dist.all_reduce(entries, async_op=True) for _ in range(2)]
    assert works[-1].wait() and entries.to_dense()[0] == size**2

    # From netfold to Gloo, and back.
    first, second = torch.full((size * 100_000,), rank + 1.0), torch.zeros(size * 100_000)
    dist.all_reduce(first, async_op=True)
    dist.all_to_all_single(second, first, async_op=True)
    dist.all_reduce(second, async_op=True).wait()
    same(second, torch.full_like(second, size * size * (size + 1) / 2))

    strided = torch.ones(2000, 2000).t()
    dist.all_reduce(strided, async_op=True)
    dist.barrier()
    assert strided[-1, -1] == size


def many_in_flight():
    values = torch.ones(3000)
    with in_turn("many"):
        works = [dist.all_reduce(value, async_op=True) for value in values]
    await_true(lambda: values[-1] == size)  # Nobody has waited or polled.
    assert all(work.wait() for work in works) and values.sum() == 3000 * size


def coalescing():
    cpu, ring = torch.device("cpu"), torch.zeros(1)
    for later in (False, True):
        tensors = [torch.ones(9), torch.ones(5, 5).t(), torch.full((3,), float(rank))]
        with dist._coalescing_manager(device=cpu, async_ops=later) as manager:
            dist.all_reduce(tensors[0])
            dist.all_reduce(tensors[1])
            dist.broadcast(tensors[2], 1, async_op=True)
        manager.wait()
        assert [tensor.max() for tensor in tensors] == [size, size, 1]
    sending = dist.P2POp(dist.isend, ring + rank, (rank + 1) % size)
    receiving = dist.P2POp(dist.irecv, ring, (rank - 1) % size)
    assert all(work.wait() for work in dist.batch_isend_irecv([sending, receiving]))
    assert ring == (rank - 1) % size
