"""Refuses masked arrays, since np.asarray() silently drops a mask and exposes the data under it."""

from array import array
from typing import Any

import numpy as np
from numpy.ma import MaskedArray
from numpy.typing import ArrayLike, NDArray

from netfold._errors import Error

_DEPTH_MAX = 64  # NumPy's limit on axes, which also ends the search of a list that holds itself
_PLAIN = np.ndarray, np.generic, str, bytes, bytearray, memoryview, array, range, dict


def _may_hide_mask(kind: type) -> bool:
    """NumPy converts whatever has __array__, and unpacks any other sequence."""
    if issubclass(kind, _PLAIN):
        return issubclass(kind, MaskedArray)
    return hasattr(kind, "__array__") or (hasattr(kind, "__len__") and hasattr(kind, "__getitem__"))


def refuse_masks(values: Any, depth: int = 0) -> None:
    """Decides by the type alone, so that a program does not fail only on some data."""
    if isinstance(values, MaskedArray):
        raise Error("netfold would ignore the mask of a masked array: pass array.filled(value)")
    if not _may_hide_mask(type(values)):
        return
    if depth > _DEPTH_MAX:
        raise Error(f"the lists are nested more than {_DEPTH_MAX} deep")
    if hasattr(values, "__array__"):
        refuse_masks(np.asanyarray(values))
    elif any(map(_may_hide_mask, set(map(type, values)))):
        for value in values:
            refuse_masks(value, depth + 1)


def as_unmasked(values: ArrayLike) -> NDArray[Any]:
    """Calls the argument's __array__ only once, since that may read or compute much."""
    converted = np.asanyarray(values) if hasattr(values, "__array__") else values
    refuse_masks(converted)
    return np.asarray(converted)
