"""Each collective gives the right values."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as calls
from common import all_gather_single, everyones, folded, rank, reduce_scatter_single, same, size
from torch import nn
from torch.distributed import ReduceOp
from torch.fx.experimental.proxy_tensor import make_fx

import netfold.torch
from netfold.torch._version import VERSION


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
    all_gather_single(gathered := torch.empty_like(stack), own)
    same(gathered, stack)
    reduce_scatter_single(row := torch.empty(30000), own)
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
        all_gather_single(torch.empty(1), own)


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
        all_gather_single(gathered, stack[rank], async_op=True).wait()
    same(gathered, stack.flatten(0, 1))

    saved = torch.ones(2, 3, requires_grad=True).t().exp()
    folded(saved.detach())
    saved.sum().backward()  # which fails if autograd saw the copy


def overlaps():
    stack = everyones((size, 30000))
    own = stack[rank].clone()
    reduce_scatter_single(own[0], own)
    same(own[0], stack.sum(0)[rank])
    own = stack[rank].clone()
    dist.reduce_scatter(own[-1], list(own))
    same(own[-1], stack.sum(0)[rank])
    own = stack[rank].clone()
    all_gather_single(own, own[0])
    same(own, stack[:, 0])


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


def short_forms():
    """A group's methods have forms without lists and options."""
    group, own = dist.group.WORLD, torch.full((2,), rank + 1.0)
    total = size * (size + 1) / 2
    assert group.allreduce(summed := own.clone()).wait() and summed[0] == total
    assert group.allreduce([most := own.clone()], op=ReduceOp.MAX).wait() and most[0] == size
    assert group.broadcast(root=1, tensor=(copied := own.clone())).wait() and copied[0] == 2
    assert group.reduce(summed := own.clone(), 1).wait() and (rank != 1 or summed[0] == total)
    assert group.allgather(rows := list(torch.empty(size, 2)), own).wait() and rows[-1][0] == size
    assert group.reduce_scatter(summed, [own] * size).wait() and summed[0] == total
    assert group.scatter(copied, rows if rank == 0 else [], 0).wait() and copied[0] == rank + 1
    swapped = torch.empty(size)
    assert group.alltoall_base(swapped, own[0].repeat(size), [], []).wait() and swapped[-1] == size
    assert group.barrier().wait()


def functional():
    """DTensor and torch.compile call the backend from C++."""
    group = dist.group.WORLD
    stack = everyones((size, 5))
    same(calls.all_reduce(stack[rank], "sum", group) + 0, stack.sum(0))
    ops, name = torch.ops._c10d_functional, group.group_name
    same(ops.wait_tensor(ops.all_gather_into_tensor(stack[rank], size, name)), stack.flatten(0, 1))
    row = ops.reduce_scatter_tensor(stack[rank], "sum", size, name)
    same(ops.wait_tensor(row)[0], stack.sum(0)[rank])
    same(calls.all_to_all_single(stack[rank], None, None, group) + 0, stack[:, rank])
    same(calls.broadcast(stack[rank], 1, group) + 0, stack[1])
    same(folded(calls.all_reduce(stack[rank], "sum", group)) + 0, stack.sum(0) * size)

    if VERSION >= (2, 16):
        assert "c10d.allreduce_" in make_fx(lambda own: folded(own))(torch.ones(1)).code
    else:
        with pytest.raises(netfold.Error, match="make_fx can trace only functional collectives"):
            make_fx(lambda own: folded(own))(torch.ones(1))
