"""Sparse COO tensors, as rows of one long vector."""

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


def _wrap(buffer: object, dtype: torch.dtype, count: int) -> Tensor:
    return torch.frombuffer(buffer, dtype=dtype) if count else torch.empty(0, dtype=dtype)


def replace_entries(tensor: Tensor, result: SparseResult) -> None:
    split, count = tensor.sparse_dim(), result.count
    flat = _wrap(result.indices(), torch.int64, count)
    values = _wrap(result.values(), tensor.dtype, count).view(count, *tensor.shape[split:])
    indices = flat.new_empty(split, count)
    for axis in reversed(range(1, split)):
        indices[axis] = flat % tensor.shape[axis]
        flat = flat // tensor.shape[axis]
    indices[:1] = flat
    # This copies, so the tensor's storage is PyTorch's own, which it may resize.
    tensor.copy_(
        torch.sparse_coo_tensor(
            indices, values, tensor.shape, is_coalesced=True, check_invariants=False
        )
    )
