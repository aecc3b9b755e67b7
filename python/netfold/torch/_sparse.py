"""Sparse COO tensors, as rows of one long vector."""

from collections.abc import Sized

import torch
from torch import Tensor

from netfold._sparse import SparseResult


def flat_indices(tensor: Tensor) -> Tensor:
    """An entry outside the shape gets -1, so that every rank hears of it."""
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


def replace_entries(tensor: Tensor, result: SparseResult) -> None:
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
