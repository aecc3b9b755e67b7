"""Collectives on NumPy arrays, folded inside the network. For PyTorch, import `netfold.torch`."""

from netfold._arrays import Communicator, Op, Request
from netfold._errors import Error, Status
from netfold._library import library as _library

__all__ = ["Communicator", "Error", "Op", "Request", "Status"]
__version__: str = _library.netfold_version().decode()
