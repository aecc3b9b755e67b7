"""Trains a model with DDP once for each seed and mode, and prints what each run measured.

Usage, as every rank: convergence_training.py TASK STEPS SEED,... MODE...

A mode is `gloo`, or a wire for netfold's backend under plain DDP. `WIRE+feedback` uses the hook.
"""

import contextlib
import json
import math
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import netfold.torch
from python.convergence_tasks import TASKS, Task

WARM_UP = 0.1  # The share of the steps in which the learning rate rises.
VALIDATIONS = (0.7, 0.8, 0.85, 0.9, 0.95, 1)  # Each comes after this share of the steps.


def loss_of(logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
    flat = logits.flatten(0, -2), labels.flatten().long()
    return nn.functional.cross_entropy(*flat, reduction=reduction)


@torch.no_grad()
def validate(model: nn.Module, task: Task) -> float:
    """The ranks share the work, and add their losses exactly, on Gloo."""
    inputs, labels = (each[dist.get_rank() :: dist.get_world_size()] for each in task.validation)
    batches = zip(inputs.split(64), labels.split(64), strict=True)
    total = torch.stack([loss_of(model(batch), wanted, "sum") for batch, wanted in batches]).sum()
    dist.all_reduce(total)
    return float(total) / task.validation[1].numel()


def rate_factor(steps: int, step: int) -> float:
    """The learning rate rises in a line, and then falls to zero along a cosine."""
    rising = (step + 1) / (WARM_UP * steps)
    return min(rising, (1 + math.cos(math.pi * step / steps)) / 2)


def sent_bytes() -> int:
    """What this host's link has carried upwards, by the kernel's count."""
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(line.split()[9]) for line in lines if line.split()[0] == "eth0:")


def train(parallel: DistributedDataParallel, task: Task, steps: int) -> dict[str, Any]:
    """The clock stands still during validation."""
    inputs, labels = task.training
    optimiser = task.optimiser(parallel)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, partial(rate_factor, steps))
    batches = torch.randint(len(labels), (steps, dist.get_world_size(), task.batch))
    validations = {round(share * steps) for share in VALIDATIONS}
    losses, times = [validate(parallel.module, task)], [0.0]
    start, before = time.perf_counter(), sent_bytes()
    for step, batch in enumerate(batches[:, dist.get_rank()], 1):
        optimiser.zero_grad()
        loss_of(parallel(inputs[batch]), labels[batch]).backward()
        optimiser.step()
        schedule.step()
        if step in validations:
            times.append(times[-1] + time.perf_counter() - start)
            losses.append(validate(parallel.module, task))
            start = time.perf_counter()
    return {"losses": losses, "seconds": times, "step_bytes": (sent_bytes() - before) / steps}


def run(task: Task, steps: int, seed: int, mode: str) -> dict[str, Any]:
    """A seed gives every mode the same first weights and the same batches."""
    torch.manual_seed(seed)
    wire, _, feedback = mode.partition("+")
    options = netfold.Options(wire=wire)
    with contextlib.ExitStack() as stack:
        group = None
        if mode != "gloo" and not feedback:
            group = dist.new_group(backend="netfold", pg_options=options)
            stack.callback(dist.destroy_process_group, group)
        parallel = DistributedDataParallel(task.build(), process_group=group)
        if feedback:
            state = netfold.torch.HookState(options=options, error_feedback=True)
            stack.callback(state.close)
            parallel.register_comm_hook(state, netfold.torch.allreduce_hook)
        report = train(parallel, task, steps)
    parameters = sum(parameter.numel() for parameter in parallel.parameters())
    return report | {"mode": mode, "parameters": parameters}


def main() -> None:
    name, steps, seeds, *modes = sys.argv[1:]
    warnings.filterwarnings("ignore", ".* without error feedback")
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    task = TASKS[name]()
    runs = [run(task, int(steps), int(seed), mode) for seed in seeds.split(",") for mode in modes]
    if dist.get_rank() == 0:
        print(json.dumps({"runs": runs}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
