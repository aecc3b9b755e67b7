"""PyTorch's store, for threads in the background.

While one thread waits in a TCPStore, no other can use that client. So these threads have a client
of their own, and poll it. They share it, since the server looks up the name of each new client,
which can hold up the whole job for seconds.
"""

import threading
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch._C._distributed_c10d as c10d

_lock = threading.Lock()
_clients: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


def background_client(store: Any) -> Any:
    """Returns the client that background threads share. `store` must have no prefix."""
    timeout = store.timeout
    if not isinstance(store, c10d.TCPStore):
        return store
    with _lock:
        if store not in _clients:
            address = store.host, store.port
            _clients[store] = c10d.TCPStore(*address, timeout=timeout, wait_for_workers=False)
        return _clients[store]


class PollingStore(c10d.Store):
    """What Gloo needs of a store to connect. `await_true` polls a condition, or raises."""

    def __init__(self, store: c10d.Store, await_true: Callable[[Callable[[], bool]], None]) -> None:
        super().__init__()
        self._store, self._await_true = store, await_true

    def set(self, key: str, value: Any) -> None:
        self._store.set(key, value)

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        self._await_true(lambda: self._store.check(keys))

    def get(self, key: str) -> bytes:
        self.wait([key])
        return self._store.get(key)
