"""Under `netfold exec`: provides the netfold package, and puts it in Gloo's place in PyTorch.

Every Python from 3.6 on loads this as it starts. So it imports nothing more until it is needed.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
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
    """A program that makes no process group does not need netfold, so the error waits for one."""

    def refuse(*arguments: object, **keywords: object) -> None:
        raise RuntimeError(f"netfold exec cannot put netfold in Gloo's place: {cause}") from cause

    vars(sys.modules[_C10D])["_new_process_group_helper"] = refuse


def _replace_gloo() -> None:
    if _C10D not in sys.modules:
        return  # This PyTorch was built without torch.distributed.
    try:
        from netfold.torch._replace import replace_gloo

        replace_gloo()
    except Exception as error:
        _refuse_groups(error)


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
        self._waiting = True

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name == "netfold":
            return _find_package()
        if not self._waiting or name not in ("torch", "netfold.torch"):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
            if spec:
                spec.loader = spec.loader and _NotifyingLoader(spec.loader, self)
                return spec  # type: ignore[no-any-return]
        return None

    def imported(self, name: str) -> None:
        """If it is netfold.torch that imports torch, that must finish first."""
        if self._waiting and (name == "netfold.torch" or "netfold.torch" not in sys.modules):
            self._waiting = False
            _replace_gloo()


def install() -> None:
    finder = _Finder()
    sys.meta_path.insert(0, finder)
    if "torch" in sys.modules:  # A .pth file has imported it.
        finder.imported("torch")
