"""The callbacks of futures may wait for anything, and may make calls."""

import random
import threading
import time

import torch
import torch.distributed as dist
from common import in_turn, rank, same, size
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.nn.parallel import DistributedDataParallel


def later_futures():
    """The callback of the first future can only end once those of later ones have run."""
    has_run = threading.Event()
    with in_turn("later futures"):
        works = [dist.all_reduce(torch.ones(1), async_op=True) for _ in range(3)]
        futures = [work.get_future() for work in works]
        futures[2].add_done_callback(lambda _: has_run.set())

        def wait_for_the_others(_):
            return torch.futures.wait_all(futures[1:]) and has_run.wait(60)

        waited = futures[0].then(wait_for_the_others)
    assert waited.wait()


def work_that_is_yet_to_come():
    later = torch.futures.Future()
    with in_turn("yet to come"):
        first = dist.all_reduce(torch.ones(1), async_op=True).get_future()
        waited = first.then(lambda _: later.wait().wait()) if rank == 0 else first
    first.wait()
    later.set_result(dist.all_reduce(torch.ones(1), async_op=True))
    assert waited.wait()


def calls_in_callbacks():
    """All are of one size, so that a wrong order would give wrong sums. Each rank dawdles."""
    chance = random.Random(rank)

    def summed(value):
        time.sleep(chance.choice([0, 0, 0.002, 0.03]))
        return dist.all_reduce(torch.tensor(value), async_op=True).get_future()

    def chain(value):
        once = summed(value).then(lambda ended: summed(ended.value()[0].item() + 1).wait())
        time.sleep(chance.choice([0, 0.01]))
        return once.then(lambda ended: summed(ended.value()[0].item() + 1).wait())

    for value, future in enumerate([chain(value) for value in range(12)]):
        assert future.wait()[0] == ((value * size + 1) * size + 1) * size

    # An earlier callback waits for a later one, and both make calls.
    with in_turn("nested"):
        works = [dist.all_reduce(torch.ones(1), async_op=True) for _ in range(2)]
        second = works[1].get_future().then(lambda _: summed(1).wait()[0])
        first = works[0].get_future().then(lambda _: second.wait() + summed(10).wait()[0])
    assert first.wait() == 11 * size


def power_sgd():
    """PyTorch's own hook makes calls in callbacks, while backward() starts later buckets."""

    def gradients(**buckets):
        torch.manual_seed(0)
        layers = nn.Sequential(*(nn.Linear(64, 64) for _ in range(8)))
        model = DistributedDataParallel(layers, **buckets)
        state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        for _ in range(6):
            model.zero_grad()
            model(torch.ones(64) * rank).sum().backward()
        assert len(state.p_memory_dict) >= 8 or not buckets
        return layers[0].weight.grad

    # The first layer's gradient has rank 1, so compression loses nothing of it.
    same(gradients(bucket_cap_mb=0.01), gradients(), atol=1e-5, rtol=1e-3)


def of_several_groups():
    """One group's callback does not wait for another's, whose ranks come only afterwards."""
    first, second = dist.new_group(), dist.new_group()

    def start(group):
        return dist.all_reduce(torch.ones(1), group=group, async_op=True).get_future()

    early = start(first).then(lambda _: True) if rank == 0 else None
    assert start(second).then(lambda _: start(second).wait()[0]).wait() == size
    assert (early or start(first)).wait()


def builtin_hook():
    model = DistributedDataParallel(nn.Linear(4, 1, bias=False))
    model._register_builtin_comm_hook(dist.BuiltinCommHookType.FP16_COMPRESS)
    model(torch.full((4,), rank + 1 / 3)).sum().backward()
    gradient = model.module.weight.grad
    same(gradient, torch.full((1, 4), (size - 1) / 2 + 1 / 3), atol=0.01, rtol=0)
    assert torch.equal(gradient, gradient.half().float())
