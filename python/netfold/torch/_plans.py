"""Checks the arguments of each of PyTorch's collectives, and turns them into steps."""

from typing import Any

from torch import Tensor
from torch.distributed import ReduceOp

from netfold._errors import Error
from netfold.torch import _steps
from netfold.torch._channel import Channel
from netfold.torch._sparse import SparseStep
from netfold.torch._steps import Step, check_sizes, copy, fold
from netfold.torch._tensors import overwrite


def _only(items: list[Any]) -> Any:
    if len(items) != 1:
        raise Error(f"netfold takes one tensor from each rank, not {len(items)}")
    return items[0]


def summing(tensor: Tensor, op: ReduceOp) -> Step:
    tensors = [tensor]
    return SparseStep(tensor, op) if tensor.is_sparse else fold("allreduce", tensors, tensors, op)


def allreduce(channel: Channel, tensors: list[Tensor], op: ReduceOp) -> list[Step]:
    return [summing(_only(tensors), op)]


def allreduce_coalesced(channel: Channel, tensors: list[Tensor], op: ReduceOp) -> list[Step]:
    return [summing(tensor, op) for tensor in tensors]


def reduce(channel: Channel, tensors: list[Tensor], op: ReduceOp, root: int) -> list[Step]:
    own = [_only(tensors)]
    return [fold("reduce", own if root == channel.job.rank else [], own, op, root)]


def broadcast(channel: Channel, tensors: list[Tensor], root: int) -> list[Step]:
    return [_steps.broadcast(channel.job, _only(tensors), root)]


def barrier(channel: Channel) -> list[Step]:
    return [_steps.barrier()]


def all_gather_single(channel: Channel, outputs: list[Tensor], inputs: list[Tensor]) -> list[Step]:
    steps = []
    for output, input in zip(outputs, inputs, strict=True):
        check_sizes(output, input, channel.job.size)
        steps.append(copy("allgather", [output], [input], own_row=channel.job.rank))
    return steps


def reduce_scatter_single(
    channel: Channel, outputs: list[Tensor], inputs: list[Tensor], op: ReduceOp
) -> list[Step]:
    steps = []
    for output, input in zip(outputs, inputs, strict=True):
        check_sizes(input, output, channel.job.size)
        steps.append(fold("reduce_scatter", [output], [input], op, own_row=channel.job.rank))
    return steps


# The forms with a list are one operation on a flat copy. If the tensors differ in size, they are
# an operation for each rank.


def _is_even(channel: Channel, tensors: list[Tensor], own: Tensor) -> bool:
    if len(tensors) != channel.job.size:
        raise Error(f"the list has {len(tensors)} tensors for {channel.job.size} ranks")
    check_sizes(tensors[channel.job.rank], own, 1)
    kind = own.numel(), own.dtype
    return all((tensor.numel(), tensor.dtype) == kind for tensor in tensors)


def all_gather(channel: Channel, lists: list[list[Tensor]], inputs: list[Tensor]) -> list[Step]:
    outputs, input = _only(lists), _only(inputs)
    if _is_even(channel, outputs, input):
        return [copy("allgather", outputs, [input])]
    own = outputs[channel.job.rank]
    channel.gloo.await_users([own], [input])
    overwrite([own], [input.detach().reshape(own.shape)])
    return [_steps.broadcast(channel.job, output, root) for root, output in enumerate(outputs)]


def reduce_scatter(
    channel: Channel, outputs: list[Tensor], lists: list[list[Tensor]], op: ReduceOp
) -> list[Step]:
    output, inputs = _only(outputs), _only(lists)
    if _is_even(channel, inputs, output):
        return [fold("reduce_scatter", [output], inputs, op)]
    channel.gloo.await_users([], inputs)
    copies = [input.detach().clone() for input in inputs]  # The output may lie over any of them.
    return [
        fold("reduce", [output] if root == channel.job.rank else [], [input], op, root)
        for root, input in enumerate(copies)
    ]
