"""The wires int8 and int4, and the DDP hook's error feedback. The ranks are on two hosts.

Feedback conserves gradients: what a step does not deliver, later ones do. So these cases end with
steps whose gradients are zero, and compare the total of all steps that were taken with the truth.
Only one host has gradients at a time. The sum is then its rounded values, and is not rounded again.
"""

import warnings
from pathlib import Path

import pytest
import simulated_gpu
import torch
import torch.distributed as dist
from common import folded, rank, same, since, size
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import netfold.torch
from netfold.torch._feedback import RoundedSum

LENGTHS = (20011, 9001, 30029, 12007)
INT4 = netfold.Options(wire="int4")
HOST = rank // 2
FLUSHES = 5  # Each leaves at most a 14th of the residual.
CONSERVED, LOST = 1e-5, 1e-2  # Relative errors.


class Weights(nn.Module):
    """The input is the gradient that each parameter gets, or None for one that is not used."""

    def __init__(self, dtype):
        super().__init__()
        self.weights = nn.ParameterList(torch.zeros(length, dtype=dtype) for length in LENGTHS)
        self.table = nn.Embedding(1, 1, sparse=True)

    def forward(self, gradients, sparse):
        loss = self.table(torch.tensor([0])).sum() * sparse
        for index in (2, 0, 3, 1):  # DDP's first buckets expect another order.
            if gradients[index] is not None:
                loss = loss + (self.weights[index] * gradients[index]).sum()
        return loss


class Training:
    """Descends with a rate of 1 from zero, so the weights are minus the gradients' total."""

    def __init__(self, state, scaler=None, dtype=torch.float32, **options):
        self.state, self.dtype, self.layouts = state, dtype, []
        self.scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
        self.model = DistributedDataParallel(Weights(dtype), bucket_cap_mb=0.04, **options)
        self.model.register_comm_hook(state, self.hook)
        self.optimiser = torch.optim.SGD(self.model.parameters(), lr=1)
        self.random = torch.Generator().manual_seed(rank)
        self.total = torch.zeros(sum(LENGTHS), dtype=torch.float64)

    def hook(self, state, bucket):
        self.layouts[-1].append([len(parameter) for parameter in bucket.parameters()])
        return netfold.torch.allreduce_hook(state, bucket)

    def step(self, host=None, unused=(), infinite=None):
        """`infinite` is the index of a parameter that overflows on the last rank."""
        flat = torch.randn(sum(LENGTHS), generator=self.random).to(self.dtype) * (host == HOST)
        gradients = list(flat.split(LENGTHS))
        for index in unused:
            gradients[index].zero_()
            gradients[index] = None
        if infinite is None:
            self.total += flat
        elif rank == size - 1 and infinite != "sparse":
            gradients[infinite][-1] = torch.inf
        sparse = torch.inf if infinite == "sparse" and rank == size - 1 else 0
        self.layouts.append([])
        self.optimiser.zero_grad()
        self.scaler.scale(self.model(gradients, sparse)).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()

    def error(self):
        for _ in range(FLUSHES):
            self.step()
        self.state.close()
        expected = folded(self.total) / size
        weights = torch.cat(list(self.model.module.weights)).detach()
        same(folded(weights.clone(), dist.ReduceOp.MAX), weights, rtol=0, atol=0)
        return float((weights + expected).norm() / expected.norm())


def int4(**keywords):
    return netfold.torch.HookState(options=INT4, **keywords)


def survives_rebuilt_buckets():
    def error(state, host, **options):
        training = Training(state, **options)
        for _ in range(3):
            training.step(host)
        assert training.layouts[0] != training.layouts[-1] and len(training.layouts[-1]) > 2
        return training.error()

    assert error(int4(), 0) < CONSERVED
    assert error(int4(), 1, gradient_as_bucket_view=True) < CONSERVED
    assert error(int4(), 0, static_graph=True) < CONSERVED
    assert error(int4(), 1, dtype=torch.bfloat16) < 0.01  # The weights' own rounding.
    assert error(int4(error_feedback=False), 0) > 10 * LOST


def survives_overflow():
    """The first overflow is in the step that rebuilds the buckets. The scale falls and grows."""
    scaler = torch.amp.GradScaler("cpu", growth_interval=2)
    training, scales = Training(int4(scaler=scaler), scaler), []
    for infinite in (None, 0, None, 1, None, 2, 3, None, "sparse", None, None, None):
        training.step(0, infinite=infinite)
        scales.append(scaler.get_scale())
    assert [2**16 / scale for scale in scales] == [1, 2, 2, 4, 4, 8, 16, 16, 32, 32, 16, 16]
    assert training.error() < CONSERVED


def asks_for_the_scaler():
    training = Training(int4(), torch.amp.GradScaler("cpu"))
    training.step(0)
    training.step(0, infinite=0)
    with pytest.warns(UserWarning, match="pass the scaler"):
        training.step(0)
    assert LOST < training.error() < 0.2


def waits_for_unused_parameters():
    """First no rank uses some of the parameters, and then only rank 0 does."""
    training = Training(int4(), find_unused_parameters=True)
    for unused in [(), (0, 2), (0,), (), (1, 3), *[range(4 * (rank > 0))] * 9]:
        training.step(0, unused)
    assert all(len(each.after) <= 2 for each in training.state._feedback._histories.values())
    assert training.error() < CONSERVED

    if since(2, 8, "skip_all_reduce_unused_params"):
        scaler = torch.amp.GradScaler("cpu")
        options = {"find_unused_parameters": True, "skip_all_reduce_unused_params": True}
        training = Training(int4(scaler=scaler), scaler, **options)
        for unused, infinite in [((), None), ((0, 1), None), ((0, 1), 2), ((2, 3), None)]:
            training.step(0, unused, infinite)
        assert len(training.layouts[1]) < len(training.layouts[0])
        assert training.error() < CONSERVED


def survives_uneven_inputs():
    training = Training(int4())
    with training.model.join():
        for _ in range(2 if rank == 1 else 4):
            training.step(0)
    assert training.error() < CONSERVED


def rounds_a_gpus_tensor_in_pieces():
    state = int4()
    values = torch.randn(50001, generator=torch.Generator().manual_seed(0))
    sent = values * (HOST == 0)
    with simulated_gpu.simulation():
        step = RoundedSum(part := simulated_gpu.gpu.put(sent), 0)
        state._across.finish(state._submit(state._across, [step], []))
    if rank == 0:
        same(simulated_gpu.gpu.get(part) + step.residual, values)
        assert step.residual.norm() > LOST * values.norm()
    state.close()


def the_variable_turns_it_on():
    """The hook's sums within a host must stay exact, although DDP's own group rounds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NETFOLD_WIRE", "int4")
        group = dist.new_group(backend="netfold")
        training = Training(netfold.torch.HookState(group), process_group=group)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        training.step(0)
    assert training.error() < CONSERVED
    with pytest.warns(UserWarning, match="int4 without error feedback"):
        DistributedDataParallel(nn.Linear(1, 1), process_group=group)(torch.ones(1))


def the_groups_options_turn_it_on():
    group = dist.new_group(backend="netfold", pg_options=INT4)
    training = Training(netfold.torch.HookState(group), process_group=group)
    training.step(0)
    assert 0 < training.state.counter("contributed_bytes") < sum(LENGTHS)
    assert training.error() < CONSERVED


def nothing_is_rounded_on_one_host():
    """The groups have the ranks of one host, and then a single rank."""
    for ranks in (2, 1):
        group, _ = dist.new_subgroups(ranks)
        state = int4(group=group)
        model = DistributedDataParallel(nn.Linear(20000, 1, bias=False), process_group=group)
        model.register_comm_hook(state, netfold.torch.allreduce_hook)
        values = torch.randn(1, 20000, generator=torch.Generator().manual_seed(0))
        model(values).backward()
        same(model.module.weight.grad, values, rtol=0, atol=0)
        state.close()


def int8_sends_fewer_bytes_and_keeps_infinities():
    def link_bytes():
        dist.barrier()
        lines = Path("/proc/net/dev").read_text().splitlines()
        return next(int(line.split()[9]) for line in lines if "eth0:" in line)

    stack = torch.randn(size, 1 << 20, generator=torch.Generator().manual_seed(0))
    stack[0, [5, 900]], stack[1, 70], stack[-1, 900] = torch.inf, torch.nan, -torch.inf
    expected, sent = stack.sum(0), {}
    for wire, limit in [("native", 1e-6), ("int8", 0.025)]:
        options = netfold.Options(wire=wire, compress="off")
        group = dist.new_group(backend="netfold", pg_options=options)
        before = link_bytes()
        result = folded(stack[rank].clone(), group=group)
        sent[wire] = link_bytes() - before
        assert result[5] == torch.inf and result[[70, 900]].isnan().all()
        assert result.isfinite().sum() == len(result) - 3
        assert (result - expected)[1000:].norm() < limit * expected[1000:].norm()
        assert folded(torch.tensor(1 + 2**-20), group=group) == size * (1 + 2**-20)
    assert sent["int8"] < sent["native"] / 2
