"""Makes the backend known to PyTorch, and picks the adapter for each new group."""

import sys
import traceback
from datetime import timedelta
from typing import Any

import torch
import torch._C._distributed_c10d as c10d
import torch.distributed as dist

from netfold._errors import Error
from netfold._options import Options
from netfold.torch._backend import Backend, NamedGroup
from netfold.torch._collectives import NAME
from netfold.torch._group import Group
from netfold.torch._version import VERSION

HAS_BACKENDS = VERSION >= (2, 16)  # Whether netfold can serve only some of a group's devices.


def create(store: c10d.Store, rank: int, size: int, timeout: timedelta) -> Any:
    """PyTorch tells a backend nothing of the group around it, so this looks at its variables."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    asked = next(f for f in frames if f.f_code.co_name == "_new_process_group_helper").f_locals
    backends = asked["backend_config"].get_device_backend_map()
    is_alone = set(backends.values()) == {NAME}
    given = asked["backend_options"]  # They may be meant for another backend.
    options = given if isinstance(given, Options) else None
    if not HAS_BACKENDS:
        if not is_alone:
            raise Error(
                f'"{asked["backend_config"]}" needs PyTorch 2.16, and this is {torch.__version__}. '
                f'"{NAME}" alone serves both the CPU and CUDA'
            )
        return Group(store, rank, size, timeout, options)
    backend = Backend(store, rank, size, timeout, options)
    if not is_alone or c10d.get_debug_level() == c10d.DebugLevel.DETAIL:
        return backend  # PyTorch puts it in a group of its own making, or in a wrapper.
    group = NamedGroup(asked["prefix_store"], backend, list(backends))
    group.bound_device_id = asked["device_id"]
    return group


def register() -> None:
    """Makes the backend known to PyTorch. Importing `netfold.torch` has done so."""
    if NAME not in dist.Backend.backend_list:
        dist.Backend.register_backend(NAME, create, devices=["cpu", "cuda"])
