"""Models learn what one process would."""

import copy
import shutil
import tempfile

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from common import (
    folded,
    rank,
    same,
    size,
)
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel

import netfold.torch

# Older releases' FSDP2 expects these of the CPU's streams too, with any backend.
for method in ("record_event", "wait_event"):
    if not hasattr(torch.cpu.Stream, method):
        setattr(torch.cpu.Stream, method, lambda *_: None)


def embeds_like_one_process(wrap):
    def train(model, words):
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(3):
            optimiser.zero_grad()
            model(words[:, step]).square().mean().backward()
            optimiser.step()
        return list(model.parameters())

    torch.manual_seed(0)
    words = torch.randint(300, (size, 3, 40)) ** 2
    alone = nn.Sequential(nn.Embedding(90000, 16, sparse=True), nn.Linear(16, 2))
    parallel = wrap(copy.deepcopy(alone))
    same(train(parallel, words[rank : rank + 1]), train(alone, words))
    assert parallel.module[0].weight.grad.is_sparse


def embeddings():
    before = []

    def wrap(model):
        parallel = DistributedDataParallel(model)  # which broadcasts the whole table
        before.append(netfold.torch.counter("offloaded_bytes"))
        return parallel

    embeds_like_one_process(wrap)
    assert 3 * 40 * 64 < netfold.torch.counter("offloaded_bytes") - before[0] < 90000


def trains_like_one_process(wrap):
    def train(model, inputs):
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(4):
            optimiser.zero_grad()
            model(inputs[:, step]).square().mean().backward()
            optimiser.step()
        return model(inputs[-1:, 0] * 0 + 1).detach()

    torch.manual_seed(0)
    inputs = torch.randn(size, 4, 8, 301)
    alone = nn.Sequential(nn.Linear(301, 299), nn.Tanh(), nn.Linear(299, 5))
    parallel = wrap(copy.deepcopy(alone))
    same(train(parallel, inputs[rank : rank + 1]), train(alone, inputs))


def ddp():
    trains_like_one_process(lambda model: DistributedDataParallel(model, bucket_cap_mb=0.1))
    trains_like_one_process(
        lambda model: DistributedDataParallel(model, find_unused_parameters=True)
    )


def fsdp():
    def second_version(model):
        mesh = dist.device_mesh.init_device_mesh("cpu", (size,))
        fully_shard(model[0], mesh=mesh)
        return fully_shard(model, mesh=mesh)

    before = netfold.torch.counter("offloaded_bytes")
    trains_like_one_process(second_version)
    trains_like_one_process(
        lambda model: FullyShardedDataParallel(model, device_id=torch.device("cpu"))
    )
    assert netfold.torch.counter("offloaded_bytes") - before > 8 * 301 * 299 * 4


def same_loss_as_on_gloo():
    def losses(wrap, backend):
        torch.manual_seed(0)
        inputs = torch.randn(size, 12, 8, 31)[rank]
        model = nn.Sequential(nn.Linear(31, 64), nn.Tanh(), nn.Linear(64, 31))
        model = wrap(model, dist.new_group(backend=backend))
        optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
        for batch in inputs:
            optimiser.zero_grad()
            (loss := (model(batch) - batch).square().mean()).backward()
            optimiser.step()
            yield loss.item()

    def replicated(model, group):
        return DistributedDataParallel(model, process_group=group)

    def sharded(model, group):
        model = fully_shard(model, mesh=dist.device_mesh.DeviceMesh.from_group(group, "cpu"))
        return model

    expected = list(losses(replicated, "gloo"))
    assert expected[-1] < 0.8 * expected[0]
    for wrap in (replicated, sharded):
        assert list(losses(wrap, "netfold")) == pytest.approx(expected, rel=1e-5)


def saves_in_the_background():
    """The checkpoint's thread uses the same group as the training does."""
    dist.broadcast_object_list(folder := [tempfile.mkdtemp() if rank == 0 else None])
    model = DistributedDataParallel(nn.Linear(50, 50))
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    for number in range(3):
        expected = copy.deepcopy(model.state_dict())
        saved = dcp.async_save(copy.deepcopy(expected), checkpoint_id=f"{folder[0]}/{number}")
        while folded(torch.tensor(not saved.done())):
            optimiser.zero_grad()
            model(torch.ones(50)).sum().backward()
            optimiser.step()
        saved.result()
        dcp.load(loaded := copy.deepcopy(model.state_dict()), checkpoint_id=f"{folder[0]}/{number}")
        same(loaded, expected)
    dist.barrier()
    if rank == 0:
        shutil.rmtree(folder[0])
