"""Importing this makes `torch.distributed.init_process_group("netfold")` work."""

from netfold.torch._backend import counter, register
from netfold.torch._hook import HookState, allreduce_hook

__all__ = ["HookState", "allreduce_hook", "counter"]

register()
