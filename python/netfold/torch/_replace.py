"""For `netfold exec`: puts netfold where PyTorch would put Gloo.

The groups keep the name that the program asked for, since frameworks refuse one that they do not
know.
"""

import functools
import inspect
import sys
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d

from netfold.torch._collectives import NAME
from netfold.torch._registry import HAS_BACKENDS


@functools.cache
def _tell(news: str) -> None:
    print(f"netfold: {news}", file=sys.stderr, flush=True)


@functools.cache
def replace_gloo() -> None:
    make_group = distributed_c10d._new_process_group_helper
    signature = inspect.signature(make_group)

    @functools.wraps(make_group)
    def _new_group(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords)
        name = bound.arguments["backend"]
        config = dist.BackendConfig(name)
        asked = config.get_device_backend_map()
        if "gloo" not in asked.values():
            return make_group(*arguments, **keywords)

        is_first = (
            dist.get_rank() if dist.is_initialized() else bound.arguments["group_rank"]
        ) == 0
        if set(asked.values()) != {"gloo"} and not HAS_BACKENDS:
            if is_first:
                _tell(f'"{config}" stays as it is, since a mix of backends needs PyTorch 2.16')
            return make_group(*arguments, **keywords)

        pairs = (f"{device}:{NAME if own == 'gloo' else own}" for device, own in asked.items())
        bound.arguments["backend"] = ",".join(pairs)
        group, store = make_group(*bound.args, **bound.kwargs)
        world: Any = distributed_c10d._world
        if group in world.pg_map:
            world.pg_map[group] = name, store
            world.pg_backend_config[group] = str(config)
        if is_first:
            _tell("PyTorch's collectives run on netfold, in place of Gloo")
        return group, store

    distributed_c10d._new_process_group_helper = _new_group
