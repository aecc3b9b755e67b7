"""What the ranks must agree on about an array, beyond the count and type that the library has."""

import functools
import hashlib
from typing import NamedTuple


class Shape(NamedTuple):
    text: str  # for messages
    hash: int  # for netfold_comm_set_shape(), to which 0 means none


@functools.lru_cache(maxsize=1024)
def describe(elements: str, dimensions: tuple[int, ...], *, compared: bool = True) -> Shape:
    """Returns a shape. If it is not `compared`, it is used only in error messages."""
    text = f"{elements} of shape {dimensions}"
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return Shape(text, int.from_bytes(digest, "little") if compared else 0)
