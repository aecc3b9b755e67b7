"""A worker under torchrun. It sums until there are two ranks, and then ends.

Given a path, rank 1 dies at that point unless the file is there, and makes it.
"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

import netfold.torch

dist.init_process_group("netfold")
while True:
    dist.all_reduce(ones := torch.ones(1000))
    assert ones[-1] == dist.get_world_size() and netfold.torch.counter("offloaded_bytes") > 0
    print(f"size={dist.get_world_size()}", flush=True)
    if dist.get_world_size() == 2:
        break
    time.sleep(0.5)
if dist.get_rank() == 1 and sys.argv[1:] and not Path(sys.argv[1]).exists():
    Path(sys.argv[1]).touch()
    os._exit(1)
dist.barrier()
print("ok")
