"""Brings netfold to PyTorch programs that do not import it.

Under `netfold exec`, it provides the netfold package, and puts it in Gloo's place. Where pip has
installed the package, netfold.pth has it offer the backend by name.

Every Python from 3.6 on loads this as it starts. So it imports nothing more until it is needed.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_C10D = "torch.distributed.distributed_c10d"


def _find_package() -> "ModuleSpec | None":
    """The package of this hook's own prefix, with that prefix's library loaded for it."""
    import ctypes
    from importlib.util import spec_from_file_location
    from pathlib import Path

    if sys.hexversion < 0x030A0000:
        raise ImportError(f"netfold needs Python 3.10 or later, not {sys.version.split()[0]}")
    libraries = Path(__file__).parents[2]
    # The prefix holds the package, except in a wheel, where the package holds the prefix.
    for folder in (libraries / "netfold" / "python" / "netfold", *libraries.parents):
        if (folder / "_library.py").exists():
            ctypes.CDLL(str(libraries / "libnetfold.so.0"))
            return spec_from_file_location("netfold", folder / "__init__.py")
    raise ImportError(f"netfold's Python package is missing from {libraries}/netfold/python")


def _refuse_groups(cause: Exception) -> None:
    """A program that makes no group, or only NCCL's, does not need the package."""
    make_group = vars(sys.modules[_C10D]).get("_new_process_group_helper")

    def refuse(*arguments: object, **keywords: object) -> object:
        if make_group and "nccl" in [each for each in arguments if isinstance(each, str)]:
            return make_group(*arguments, **keywords)
        raise RuntimeError(f"netfold exec cannot put netfold in Gloo's place: {cause}") from cause

    vars(sys.modules[_C10D])["_new_process_group_helper"] = refuse


def _replace_gloo() -> None:
    try:
        from netfold.torch._replace import replace_gloo

        replace_gloo()
    except Exception as error:
        _refuse_groups(error)


def _create_group(*arguments: "Any") -> "Any":
    from netfold.torch._registry import create

    return create(*arguments)


def _register_name() -> None:
    """Nothing of netfold's is loaded until a program asks for it."""
    backends = vars(sys.modules[_C10D])["Backend"]
    if not hasattr(backends, "NETFOLD"):
        # Releases that know no devices get as far as the error that names the supported ones.
        devices = {"devices": ["cpu", "cuda"]} if hasattr(backends, "backend_capability") else {}
        backends.register_backend("netfold", _create_group, **devices)


class _NotifyingLoader:
    """Stands in for a module's loader until the module runs, and tells the finder afterwards."""

    def __init__(self, loader: "Any", finder: "_Finder") -> None:
        self._loader = loader
        self._finder = finder

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._finder.imported(module.__name__)


class _Finder:
    """`import torch` imports torch.distributed halfway, so this waits for the whole of torch."""

    def __init__(self) -> None:
        self.provides_package = False
        self.action: Callable[[], None] | None = None  # For when PyTorch has been imported.

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name == "netfold" and self.provides_package:
            return _find_package()
        if not self.action or name not in ("torch", "netfold.torch"):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
            if spec:
                spec.loader = spec.loader and _NotifyingLoader(spec.loader, self)
                return spec  # type: ignore[no-any-return]
        return None

    def imported(self, name: str) -> None:
        """If it is netfold.torch that imports torch, that must finish first."""
        if self.action and (name == "netfold.torch" or "netfold.torch" not in sys.modules):
            action, self.action = self.action, None
            if _C10D in sys.modules:  # PyTorch can be built without torch.distributed.
                action()

    def await_torch(self, action: "Callable[[], None]") -> None:
        self.action = action
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        if "torch" in sys.modules:  # A .pth file has imported it.
            self.imported("torch")


_finder = _Finder()


def offer_backend() -> None:
    """For netfold.pth. It runs before install(), or again if a program adds its folder anew."""
    if not _finder.provides_package:
        _finder.await_torch(_register_name)


def install() -> None:
    """For `netfold exec`."""
    _finder.provides_package = True
    _finder.await_torch(_replace_gloo)
