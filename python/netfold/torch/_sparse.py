"""Sparse COO tensors, as rows of one long vector."""

import math
from collections.abc import Iterator, Sized

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from netfold._job import Job
from netfold._shapes import describe
from netfold._sparse import SparseResult
from netfold.torch._devices import Device, Mark
from netfold.torch._steps import Piece, Step, factor_of, op_name, type_name


def _flat_indices(tensor: Tensor) -> Tensor:
    """Returns one index for each entry. One outside the shape gets -1, so that every rank fails."""
    indices = tensor._indices()
    if len(indices) == 1:
        return indices[0]
    flat = indices.new_zeros(indices.shape[1])
    outside = torch.zeros_like(flat, dtype=torch.bool)
    for along, size in zip(indices, tensor.shape, strict=False):
        flat = flat * size + along
        outside |= (along < 0) | (along >= size)
    return flat.masked_fill(outside, -1)


def _wrap(buffer: Sized, dtype: torch.dtype) -> Tensor:
    return torch.frombuffer(buffer, dtype=dtype) if len(buffer) else torch.empty(0, dtype=dtype)


def _unravel(flat: Tensor, shape: torch.Size) -> Tensor:
    if len(shape) == 1:
        return flat[None]
    indices = flat.new_empty(len(shape), len(flat))
    for axis in reversed(range(len(shape))):
        indices[axis], flat = flat % shape[axis], flat // shape[axis]
    return indices


def _replace_entries(tensor: Tensor, result: SparseResult) -> None:
    split, count = tensor.sparse_dim(), result.count
    flat = _wrap(result.indices(), torch.int64)
    values = _wrap(result.values(), tensor.dtype).view(count, *tensor.shape[split:])
    summed = torch.sparse_coo_tensor(
        _unravel(flat, tensor.shape[:split]),
        values,
        tensor.shape,
        is_coalesced=True,
        check_invariants=False,
    )
    if tensor.is_cpu:
        tensor.data = summed  # without a copy
    else:
        tensor.copy_(summed.to(tensor.device))


class SparseStep(Step):
    """A sparse allreduce. Afterwards its tensor has other entries, in other memory."""

    __slots__ = ("_result",)

    def __init__(self, tensor: Tensor, op: ReduceOp) -> None:
        self.inputs = self.outputs = [tensor]
        self.is_direct = False
        self.factor = factor_of(op) if op.op.name == "PREMUL_SUM" else None
        split = tensor.sparse_dim()
        length, width = math.prod(tensor.shape[:split]), math.prod(tensor.shape[split:])
        dtype, size = type_name(tensor.dtype), tensor.element_size()
        self._result = SparseResult(length, width, dtype, size, op_name(op.op))

    def pieces(self, job: Job, device: Device, ready: Mark | None) -> Iterator[Piece]:
        yield self._whole(job, device, ready)

    def _whole(self, job: Job, device: Device, ready: Mark | None) -> Piece:
        tensor = self.inputs[0]
        with device.downloading((tensor._indices(), tensor._values()), after=ready):
            values = tensor._values().data.resolve_conj().resolve_neg()
            if self.factor is not None:
                values = (values * self.factor).to(values.dtype)
            sent = [device.download(each.contiguous()) for each in (_flat_indices(tensor), values)]
            downloaded = device.mark()
        yield downloaded

        # Gloo compares the shapes of sparse tensors. Dense ones it takes as flat, and so must this.
        shape = describe(f"a tensor with sparse_dim {tensor.sparse_dim()}", tuple(tensor.shape))
        pointers = sent[0].data_ptr(), sent[1].data_ptr()
        yield (operation := self._result.start(job, *pointers, len(sent[0]), sent, shape))
        operation.check()

        with device.uploading(), torch.inference_mode(tensor.is_inference()), torch.no_grad():
            _replace_entries(tensor, self._result)
            uploaded = device.mark()
        if ready:  # They were allocated for another stream than the one that will use them.
            tensor._indices().record_stream(ready.stream)
            tensor._values().record_stream(ready.stream)
        yield uploaded
