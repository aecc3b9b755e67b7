"""The CUDA path, on a GPU. scripts/gpu.sh runs these, and they need nothing but PyTorch."""

import contextlib
import copy
import statistics
import time
import types

import device_checks
import torch
import torch.distributed as dist
from common import folded, rank, same, size
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import netfold.torch

DEVICE = torch.device("cuda", torch.cuda.device_count() - 1)
torch.cuda.set_device(DEVICE)


@contextlib.contextmanager
def stall():
    torch.cuda._sleep(2_000_000_000)  # In cycles, so about a second.
    end = torch.cuda.current_stream().record_event()
    yield lambda: not end.query()


def get(tensor):
    """On another stream, which has waited for nothing."""
    with torch.cuda.stream(torch.cuda.Stream()):
        return tensor.cpu()


gpu = types.SimpleNamespace(put=lambda tensor: tensor.to(DEVICE, copy=True), get=get, stall=stall)


def checks():
    for check in device_checks.ALL:
        check(gpu)
        torch.cuda.synchronize()


def futures_sparse_and_gloo():
    ones = torch.ones(1 << 22, device=DEVICE)
    future = dist.all_reduce(ones, async_op=True).get_future()
    assert future.then(lambda ended: 2 * ended.value()[0]).wait().min() == 2 * size

    same(
        folded(torch.eye(size, device=DEVICE)[rank].to_sparse()).to_dense().cpu(), torch.ones(size)
    )

    own = torch.full((size,), float(rank), device=DEVICE)
    sending = dist.isend(own, (rank + 1) % size)
    dist.recv(received := torch.empty_like(own), (rank - 1) % size)
    assert sending.wait() and received[0] == (rank - 1) % size
    dist.all_to_all_single(received, own)
    same(received.cpu(), torch.arange(float(size)))


def training():
    def train(model, inputs):
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(4):
            optimiser.zero_grad()
            model(inputs[:, step]).square().mean().backward()
            optimiser.step()
        return model(torch.ones_like(inputs[:1, 0])).detach()

    def replicated(model):
        return DistributedDataParallel(model, bucket_cap_mb=1)

    def hooked(model):
        model = replicated(model)
        model.register_comm_hook(netfold.torch.HookState(), netfold.torch.allreduce_hook)
        return model

    def sharded(model):
        mesh = dist.device_mesh.init_device_mesh("cuda", (size,))
        fully_shard(model[0], mesh=mesh)
        return fully_shard(model, mesh=mesh)

    torch.manual_seed(0)
    inputs = torch.randn(size, 4, 8, 2000).to(DEVICE)
    model = nn.Sequential(nn.Linear(2000, 1500), nn.Tanh(), nn.Linear(1500, 500)).to(DEVICE)
    expected = train(copy.deepcopy(model), inputs)
    for wrap in (replicated, hooked, sharded):
        trained = train(wrap(copy.deepcopy(model)), inputs[rank : rank + 1])
        same(trained, expected, rtol=1e-3, atol=1e-4)


def error_feedback():
    """Each rank is a host. Later steps deliver what the first one's rounding has left out."""
    scaler = torch.amp.GradScaler(growth_interval=2)
    model = DistributedDataParallel(nn.Linear(3_000_001, 1, bias=False).to(DEVICE))
    state = netfold.torch.HookState(options=netfold.Options(wire="int4"), scaler=scaler)
    model.register_comm_hook(state, netfold.torch.allreduce_hook)
    weight = nn.init.zeros_(model.module.weight)
    optimiser = torch.optim.SGD([weight], lr=size)
    gradient = torch.randn(weight.shape, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    for factor in (1, torch.inf, 0, 0, 0, 0, 0, 0):
        optimiser.zero_grad()
        scaler.scale(model(gradient * (0 if rank else factor)).sum()).backward()
        scaler.step(optimiser)
        scaler.update()
    same(-weight.detach(), gradient)


def no_other_context():
    """Comes after the others."""
    if DEVICE.index == 0:
        print("skipped: a context on another GPU takes two GPUs to see")
    else:
        assert not torch._C._cuda_hasPrimaryContext(0)


def timings():
    def seconds(tensor):
        dist.barrier()
        start = time.perf_counter()
        dist.all_reduce(tensor)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    for length in (2, 1 << 18, 1 << 24):
        tensors = torch.zeros(length), torch.zeros(length, device=DEVICE)
        samples = [[seconds(tensor) for tensor in tensors] for _ in range(16)][5:]
        host, device = (statistics.median(column) * 1e3 for column in zip(*samples, strict=True))
        if rank == 0:
            times = f"{host:.3f} ms from the host, {device:.3f} ms from the GPU"
            print(f"A sum of {4 * length} bytes: {times}, ratio {device / host:.3f}")
