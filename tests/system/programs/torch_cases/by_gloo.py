"""The calls that go to Gloo, which connects only when one needs it."""

import os
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from common import await_true, folded, in_turn, rank, same, since, size

import netfold.torch


def delegated():
    before = netfold.torch.counter("operations")
    received = torch.empty(1)
    sending = dist.isend(torch.tensor([float(rank)]), (rank + 1) % size)
    assert dist.recv(received) == received == (rank - 1) % size and sending.wait()
    sending = dist.isend((torch.eye(3) * rank)[:, 0], (rank + 1) % size)
    column = torch.zeros(3, 3)[:, 1]
    assert dist.recv(column) == column[0] == (rank - 1) % size and sending.wait()
    dist.all_to_all_single(swapped := torch.empty(size), torch.arange(size) + 10.0 * rank)
    same(swapped, torch.arange(size) * 10.0 + rank)
    dist.gather(received, gathered := [torch.empty(1) for _ in range(size)] if rank == 0 else None)
    dist.scatter(swapped[:1], gathered)
    assert swapped[0] == received
    table = torch.arange(2.0 * size).view(2, size).t()
    dist.scatter(column[:2], list(table) if rank == 0 else None)
    same(column[:2], table[rank])
    whole = torch.zeros(2, size).t()
    if since(2, 16, "gather_single"):
        dist.gather_single(column[:2], whole, 1, async_op=True).wait()
        same(whole, table * (rank == 1))
    dist.all_to_all_single(whole[:, 0], table[:, 0])
    same(whole[:, 0], torch.full((size,), float(rank)))
    dist.group.WORLD.monitored_barrier(timedelta(seconds=60))
    assert netfold.torch.counter("operations") == before


def connects_late():
    """Two ranks need Gloo, while the others wait in the store."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "none-such")
        group = dist.new_group()
        assert folded(torch.ones(1), group=group) == size
    dist.barrier()
    if rank == 1:
        assert dist.recv(torch.ones(1), group=group) == 0
    with in_turn("sent"):
        if rank == 0:
            dist.send(torch.ones(1), 1, group)


def leaves_early():
    """Comes last. Rank 0, which holds the store, has gone before the others first need Gloo."""
    pair = dist.new_group([1, 2])
    dist.broadcast(first := torch.tensor(os.getpid()), 0)
    if rank in (1, 2):
        stat = Path(f"/proc/{first.item()}/stat")
        await_true(lambda: not stat.exists() or ") Z" in stat.read_text())
        for group in (None, pair):
            message = torch.tensor(rank)
            dist.send(message, 2, group) if rank == 1 else dist.recv(message, group=group)
            assert message == 1


def alone():
    dist.all_to_all_single(swapped := torch.empty(2), folded(torch.ones(2)))
    same(swapped, torch.ones(2))
