"""The adapter for PyTorch 2.16, where a backend in Python is one like any other."""

from datetime import timedelta
from typing import Any

import torch
import torch._C._distributed_c10d as c10d

from netfold._options import Options
from netfold.torch._collectives import NAME, Collectives
from netfold.torch._patches import divert, patch_work


class Backend(Collectives, c10d.Backend):  # type: ignore[misc]
    def __init__(
        self, store: c10d.Store, rank: int, size: int, timeout: timedelta, options: Options | None
    ) -> None:
        c10d.Backend.__init__(self, rank, size)
        Collectives.__init__(self, store, rank, size, timeout, options)
        patch_work()
        divert("_create_shrunk_process_group", Backend, "as_shrunk_group")

    def getBackendName(self) -> str:
        """This name selects the flight recorder, and only Gloo's is read by default."""
        return "gloo"

    def split(self, store: c10d.Store, ranks: list[int], opts: Any) -> "Backend | None":
        return self.part(store, ranks, opts._timeout)

    def as_shrunk_group(self, ranks: list[int], metadata: Any, is_default: bool) -> "NamedGroup":
        """PyTorch would register it as a Gloo, and DDP would then read Gloo's fields of it."""
        name = metadata["new_group_name"]
        group = NamedGroup(c10d.PrefixStore(name, metadata["store"]), self, ["cpu", "cuda"])
        group._set_group_name(name)
        group._set_group_desc("shrunk")
        group.bound_device_id = metadata["bound_device_id"]
        return group

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool) -> None:
        self.wait_for_everyone(opts.timeout, wait_all_ranks)


class NamedGroup(c10d.ProcessGroup):
    """A group of this backend alone. PyTorch's own class would call it "custom" in every log."""

    def __init__(self, store: c10d.Store, backend: Backend, devices: list[str]) -> None:
        super().__init__(store, backend.rank(), backend.size())
        self._set_default_backend(self.BackendType.CUSTOM)
        for device in devices:
            self._register_backend(torch.device(device), self.BackendType.CUSTOM, backend)

    def getBackendName(self) -> str:
        return NAME
