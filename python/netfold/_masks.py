"""np.asarray() drops a mask without a word, and exposes whatever lies under it."""

from numpy.ma import MaskedArray

from netfold._errors import Error

_DEPTH_MAX = 64  # NumPy's limit on axes, which also ends the search of a list that holds itself


def refuse_masks(values: object, depth: int = 0) -> None:
    """It goes by the type alone, so that a program does not fail only on some data."""
    if isinstance(values, MaskedArray):
        raise Error("netfold would ignore the mask of a masked array: pass array.filled(value)")
    if not isinstance(values, list | tuple):
        return
    if depth > _DEPTH_MAX:
        raise Error(f"the lists are nested more than {_DEPTH_MAX} deep")
    if any(issubclass(kind, MaskedArray | list | tuple) for kind in set(map(type, values))):
        for value in values:
            refuse_masks(value, depth + 1)
