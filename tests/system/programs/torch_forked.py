"""Ranks that multiprocessing forks, and that never destroy their group: torch_forked.py STORE"""

import multiprocessing
import sys

import torch
import torch.distributed as dist

import netfold.torch  # noqa: F401

forking = multiprocessing.get_context("fork")
third_has_ended = forking.Event()


def work(rank):
    dist.init_process_group("netfold", f"file://{sys.argv[1]}", rank=rank, world_size=3)
    if rank < 2:
        third_has_ended.wait()
        message = torch.tensor(rank + 5)
        dist.recv(message, 0) if rank else dist.send(message, 1)
        assert message == 5


ranks = [forking.Process(target=work, args=(rank,)) for rank in range(3)]
for process in ranks:
    process.start()
for process in reversed(ranks):
    process.join()
    third_has_ended.set()
assert [process.exitcode for process in ranks] == [0] * 3
print("ok")
