"""Importing this makes `torch.distributed.init_process_group("netfold")` work."""

import netfold.torch._version  # noqa: F401 (first, since it refuses an unsupported PyTorch)
from netfold.torch._collectives import counter, verdict
from netfold.torch._hook import HookState, allreduce_hook
from netfold.torch._registry import register

__all__ = ["HookState", "allreduce_hook", "counter", "verdict"]

register()
