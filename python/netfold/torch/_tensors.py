"""What the backend needs to know of a tensor's memory."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from netfold._errors import Error

Span = tuple[float, float]  # The first address, and the one after the last.
EVERYWHERE: list[Span] = [(0, math.inf)]


def is_flat(tensor: Tensor) -> bool:
    """Returns whether a tensor's memory holds just its values, in order."""
    if tensor.layout is not torch.strided or tensor.is_meta:
        raise Error(f"netfold cannot send a {tensor.layout} tensor on {tensor.device}")
    return tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def is_plain(tensor: Tensor) -> bool:
    """Returns whether the library can use a tensor's memory as it is."""
    return is_flat(tensor) and tensor.is_cpu


def host_buffer(tensor: Tensor) -> Tensor:
    """A plain tensor of the same shape. PyTorch keeps pinned memory in a pool."""
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=tensor.is_cuda)


def overwrite(tensors: list[Tensor], values: list[Tensor]) -> None:
    """Copies values into tensors, unseen by autograd, as the library's own writes are."""
    with torch.inference_mode():
        for tensor, value in zip(tensors, values, strict=True):
            tensor.data.copy_(value, non_blocking=True)


def _span(tensor: Tensor) -> Span:
    if tensor.layout is not torch.strided:
        return EVERYWHERE[0]
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = sum((length - 1) * stride for length, stride in steps)
    return start, start + (last + 1) * tensor.element_size()


def spans(tensors: Iterable[Tensor]) -> list[Span]:
    """Returns the tensors' address ranges, sorted. Host and GPU share one address space."""
    return sorted(map(_span, tensors))


def overlap(these: list[Span], those: list[Span]) -> bool:
    i = j = 0
    while i < len(these) and j < len(those):
        if these[i][1] <= those[j][0]:
            i += 1
        elif those[j][1] <= these[i][0]:
            j += 1
        else:
            return True
    return False
