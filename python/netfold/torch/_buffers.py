"""Memory for flat copies. Faulting in fresh pages can take as long as the call that fills them."""

import collections
import contextlib
import mmap
import weakref

import torch
from torch import Tensor

_LARGE_BYTES = 1 << 20  # The allocator may return such a buffer to the system after each call.
_KEPT_BYTES_MAX = 32 << 20

_spare: collections.deque[mmap.mmap] = collections.deque(maxlen=1)


def _memory(size: int) -> mmap.mmap:
    with contextlib.suppress(IndexError):
        if len(memory := _spare.pop()) >= size:
            return memory
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # A kernel may be built without huge pages.
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def flat_buffer(like: Tensor, count: int) -> Tensor:
    """Returns an uninitialised flat tensor of `count` elements, with the dtype and device of
    `like`.
    """
    size = count * like.element_size()
    if size < _LARGE_BYTES or not like.is_cpu:
        return like.new_empty(count)
    memory = _memory(size)
    view = memoryview(memory)  # It lives for as long as any tensor on it does.
    if len(memory) <= _KEPT_BYTES_MAX:
        weakref.finalize(view, _spare.append, memory)
    return torch.frombuffer(view, dtype=like.dtype, count=count)
