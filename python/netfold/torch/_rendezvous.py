"""Exchanges the ranks' peer information through a process group's store.

After an elastic restart the store may still hold an earlier attempt's keys, under the same names.
So rank 0 names each attempt at random, and a rank trusts only a table that holds its own peer
information, which is random too.

A worker from before the restart may also be alive, and must not join the new ones. Each torchrun
counts only the restarts that its own workers caused, so counts compare only within one node.
"""

import os
import secrets
import time
from collections.abc import Callable

from torch._C._distributed_c10d import Store

from netfold._errors import Error, Status
from netfold._job import slices
from netfold._library import check, library

_FIRST_PAUSE = 0.0005
_LAST_PAUSE = 0.05


def _common_restart_count() -> str:
    """Returns the count of restarts if all workers have the same, and otherwise nothing."""
    is_one_node = os.environ.get("GROUP_WORLD_SIZE", "1") == "1"
    return os.environ.get("TORCHELASTIC_RESTART_COUNT", "") if is_one_node else ""


class Rendezvous:
    def __init__(self, store: Store, rank: int, size: int, timeout: float, world: str = "") -> None:
        """`world` is the default group's attempt: a later group is for its ranks alone."""
        self.attempt = ""  # the same on all ranks, once they have met
        self._store = store
        self._rank = rank
        self._size = size
        self._timeout = timeout
        self._latest = f"netfold/latest/{size}/{world or _common_restart_count()}"

    def _await(self, condition: Callable[[], bool], whom: Callable[[], str]) -> None:
        """Polls, since the store's own wait cannot be interrupted, nor watch two keys."""
        pause = _FIRST_PAUSE
        for seconds in slices(self._timeout):
            check(library.netfold_attempt_check())
            if condition():
                return
            time.sleep(min(pause, seconds))
            pause = min(2 * pause, _LAST_PAUSE)
        raise Error(f"timed out after {self._timeout:g} s of waiting for {whom()}", Status.PEER)

    def _fetch(self, key: str) -> bytes:
        return bytes.fromhex(self._store.get(key).decode())

    def _info_keys(self) -> list[str]:
        return [f"{self.attempt}/{rank}" for rank in range(1, self._size)]

    def _lead(self, info: bytes) -> bytes:
        self.attempt = f"netfold/{secrets.token_hex(8)}"
        keys = self._info_keys()

        def first_absent() -> str:
            absent = (rank for rank, key in enumerate(keys, 1) if not self._store.check([key]))
            return f"rank {next(absent, self._size - 1)}"

        self._store.set(self._latest, self.attempt)
        self._await(lambda: not keys or self._store.check(keys), first_absent)
        table = b"".join([info, *(self._fetch(key) for key in keys)])
        self._store.set(self.attempt, table.hex())
        return table

    def _follow(self, info: bytes) -> bytes:
        table = b""

        def has_table() -> bool:
            nonlocal table
            if not self._store.check([self._latest]):
                return False
            latest = self._store.get(self._latest).decode()
            if latest != self.attempt:
                self.attempt = latest
                self._store.set(f"{latest}/{self._rank}", info.hex())
            if self._store.check([latest]):
                table = self._fetch(latest)
            return table.startswith(info, self._rank * len(info))

        self._await(has_table, lambda: "the other ranks")
        return table

    def exchange(self, info: bytes) -> list[bytes]:
        table = self._lead(info) if self._rank == 0 else self._follow(info)
        return [table[start : start + len(info)] for start in range(0, len(table), len(info))]

    def clear(self) -> None:
        """Deletes the keys. Call it once the job has formed, when every rank has read the table."""
        if self._rank == 0:
            for key in [self._latest, self.attempt, *self._info_keys()]:
                self._store.delete_key(key)
