"""What must hold for tensors on a GPU, real or simulated. `gpu` has put(), get() and stall()."""

import torch
import torch.distributed as dist
from common import all_gather_single, rank, reduce_scatter_single, same, size
from ordering import random_program

from netfold.torch._devices import Gpu


def as_on_the_cpu(gpu):
    """The same bits, in one piece and in many."""

    def results(put, get, length):
        values = torch.randn(size, length, generator=torch.Generator().manual_seed(rank))
        halved = dist._make_nccl_premul_sum(0.5)
        dist.all_reduce(summed := put(values))
        dist.all_reduce(strided := put(values).t(), halved)
        dist.all_reduce(short := put(values.bfloat16()), dist.ReduceOp.AVG)
        dist.reduce(reduced := put(values), 1)
        dist.broadcast(copied := put(values), 1)
        all_gather_single(gathered := put(values), gathered[rank])
        reduce_scatter_single(row := put(values[0]), put(values))
        dist.all_gather(rows := [put(values[0]) for _ in range(size)], put(values[0]))
        dist.reduce_scatter(from_list := put(values[0]), list(put(values)))
        return list(
            map(get, [summed, strided, short, reduced, copied, gathered, row, from_list, *rows])
        )

    for length in (0, 5, 3 * Gpu.piece_bytes // 4 + 7):
        expected = results(torch.clone, torch.clone, length)
        same(results(gpu.put, gpu.get, length), expected, rtol=0, atol=0)


def sees_earlier_calls(gpu):
    for seed in (10, 11):
        own, expected = random_program(gpu.put, Gpu.piece_bytes // 16, seed)
        same(gpu.get(own), expected)


def follows_the_stream_without_blocking(gpu):
    """The call returns while the stream is stalled, and takes what the stream writes later."""
    tensor, later = gpu.put(torch.zeros(9)), gpu.put(torch.ones(9))
    with gpu.stall() as is_stalled:
        tensor.copy_(later, non_blocking=True)
        works = [dist.all_reduce(tensor, async_op=True) for _ in range(2)]
        assert not works[0].is_completed() and is_stalled()
    assert works[1].wait()
    same(gpu.get(tensor), torch.full((9,), float(size**2)))


ALL = as_on_the_cpu, sees_earlier_calls, follows_the_stream_without_blocking
