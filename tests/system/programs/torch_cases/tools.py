"""PyTorch's own tools see the calls."""

import pickle

import torch
import torch.distributed as dist
from common import await_true, in_turn, rank, since
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def profiler():
    """An asynchronous call's span lasts until it ends, which is after the marked stretch."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        dist.broadcast(torch.ones(1), 0)
        with in_turn("profiled"):
            work = dist.all_reduce(torch.ones(64), async_op=True)
            with torch.profiler.record_function("meanwhile"):
                pass
        work.wait()
    spans = {event.name: event.time_range for event in profile.events()}
    summing, meanwhile = spans["netfold:all_reduce"], spans["meanwhile"]
    assert "netfold:broadcast" in spans
    assert rank > 0 or summing.start < meanwhile.start <= meanwhile.end < summing.end


def flight_recorder():
    def last():
        entry = pickle.loads(torch._C._distributed_c10d._dump_fr_trace())["entries"][-1]
        return entry["profiling_name"].split(":")[1], entry["input_sizes"], entry["state"]

    if since(2, 16, "the flight recorder"):
        with in_turn("recorded"):
            work = dist.all_reduce(torch.ones(7), async_op=True)
            assert rank > 0 or last() == ("all_reduce", [[7]], "scheduled")
        work.wait()
        await_true(lambda: last() == ("all_reduce", [[7]], "completed"))
        dist.broadcast(torch.ones(5), 0)
        assert last() == ("broadcast", [[5]], "completed")


def ddp_log():
    model = DistributedDataParallel(nn.Linear(2, 2))
    assert model._get_ddp_logging_data()["backend_name"] == "netfold"
