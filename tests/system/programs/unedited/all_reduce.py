"""A script that knows nothing of netfold. Its argument is the backend to ask for, if any."""

import os
import sys

import torch
import torch.distributed as dist

dist.init_process_group(*sys.argv[1:])
ones = torch.ones(100_000)
dist.all_reduce(ones)
assert (ones == dist.get_world_size()).all()
os.write(1, f"{dist.get_backend()}\n".encode())
dist.destroy_process_group()
