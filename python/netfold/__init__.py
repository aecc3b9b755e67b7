"""Collectives on NumPy arrays, folded inside the network. For PyTorch, import `netfold.torch`."""

import importlib
from typing import TYPE_CHECKING

from netfold._errors import Error, Status
from netfold._library import library as _library
from netfold._options import Options
from netfold._verdict import Verdict

__all__ = ["Communicator", "Error", "Model", "Op", "Options", "Request", "Status", "Verdict"]
__version__: str = _library.netfold_version().decode()

if TYPE_CHECKING:
    from netfold._arrays import Communicator, Op, Request
    from netfold._model import Model
else:

    def __getattr__(name: str) -> object:
        """The rest needs NumPy, which a PyTorch program under `netfold exec` may not have."""
        if name not in __all__:
            raise AttributeError(f"module 'netfold' has no attribute {name!r}")
        module = importlib.import_module("netfold._model" if name == "Model" else "netfold._arrays")
        return getattr(module, name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
