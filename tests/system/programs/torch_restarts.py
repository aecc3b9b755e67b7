"""Ranks as threads meet again and again under the same keys of one store, as after restarts."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import torch
import torch.distributed as dist

from netfold.torch._collectives import Collectives
from netfold.torch._rendezvous import Rendezvous

store = dist.HashStore()


def join(rank, size):
    backend = Collectives(store, rank, size, timedelta(seconds=60), None)
    backend.allreduce([ones := torch.ones(9)], dist.AllreduceOptions()).wait()
    assert ones[0] == size
    return backend


lingering = []
with ThreadPoolExecutor(4) as pool:
    for size in (3, 3, 2, 4):
        # An attempt that died after it had exchanged peer information leaves all its keys behind.
        list(
            pool.map(
                lambda rank, n: Rendezvous(store, rank, n, 60).exchange(bytes([rank]) * 128),
                range(size),
                [size] * size,
            )
        )
        lingering += pool.map(join, reversed(range(size)), [size] * size)
for backend in lingering:
    backend.shutdown()
print("ok")
