"""Workers from before and after a restart come to one store: torch_replaced.py DIRECTORY"""

import multiprocessing
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs

import netfold.torch

folder = Path(sys.argv[1])


def environment(restarts, node=None):
    """On one node, or on `node`, which is one of two. Then torchrun's own code completes it."""
    variables = {
        "TORCHELASTIC_RESTART_COUNT": str(restarts),
        "GROUP_WORLD_SIZE": "2" if node else "1",
    }
    if node:
        node.reify({0: variables})
    return variables


def work(rank, variables, store, seconds, group_store):
    os.environ.update(variables)
    timeout = timedelta(seconds=seconds)
    try:
        store = dist.FileStore(str(folder / store))
        dist.init_process_group("netfold", store=store, rank=rank, world_size=2, timeout=timeout)
        dist.barrier()
        if group_store:
            store = dist.FileStore(str(folder / group_store))
            netfold.torch._collectives.Collectives(store, rank, 2, timedelta(seconds=1), None)
    except netfold.Error as error:
        return str(error)
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
    return "met"


def run(*workers):
    with multiprocessing.get_context("fork").Pool(len(workers), maxtasksperchild=1) as pool:
        return pool.starmap(work, workers, chunksize=1)


def meet(name, first, second, seconds=1):
    return run((0, first, name, seconds, None), (1, second, name, seconds, None))


for name, counts in {"old-leader": (0, 1), "old-follower": (1, 0)}.items():
    outcomes = meet(name, *map(environment, counts))
    assert all("timed out" in outcome for outcome in outcomes), outcomes

# A node does not count a restart that another caused, so the counts of live workers may differ.
nodes = [DefaultLogsSpecs(str(folder)) for _ in range(2)]
leader, old, new = environment(0, nodes[0]), environment(0, nodes[1]), environment(1, nodes[1])
outcomes = meet("replaced", leader, old)
assert "timed out" in outcomes[0] and "torchrun has replaced it" in outcomes[1], outcomes
assert meet("replaced", leader, new, 60) == ["met", "met"]

# With equal counts, rank 1 of one world and rank 0 of the next make a group of the same name.
outcomes = run(
    (0, {}, "earlier", 60, None),
    (1, {}, "earlier", 60, "group"),
    (0, {}, "later", 60, "group"),
    (1, {}, "later", 60, None),
)
assert ["timed out" in outcome for outcome in outcomes] == [False, True, True, False], outcomes
print("ok")
