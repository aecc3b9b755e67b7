"""Times DistributedDataParallel's backward pass on stored gradients, and checks every result.

Usage, as every rank: time_hooks.py SAMPLES MODEL:CONTENDER,CONTENDER... ...

Beside the groups of contenders.py, "bf16" and "powersgd" stand for Gloo with those hooks.

The module computes nothing, and has one bucket. The hosts share the cores, which costs PowerSGD's
matrix products far more than a GPU would, so compare its bytes too. It runs without error feedback,
so its error is that of one step.
"""

import json
import sys
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import GradBucket
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

from gradients import contenders
from gradients.files import Gradient

POWERSGD_RANK = 4
WARM_UPS = 2  # DDP rebuilds its buckets after the first step, and PowerSGD starts after the second.
BUCKET_MIB = 1024  # On Gloo, PowerSGD's collectives have a fixed order only within one bucket.
HOOK_ERROR_LIMITS = {"bf16": 0.02, "powersgd": 1.0}


class StoredGradients(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, gradients: list[torch.Tensor], *_: torch.Tensor) -> torch.Tensor:
        context.gradients = gradients
        return torch.zeros(())

    @staticmethod
    def backward(context: Any, *_: torch.Tensor) -> Any:
        return None, *context.gradients


class StandIn(torch.nn.Module):
    """Has a model's parameters, and a loss that has its gradients but takes no computing."""

    def __init__(self, gradients: list[torch.Tensor]) -> None:
        super().__init__()
        self.gradients = gradients
        self.weights = torch.nn.ParameterList(map(torch.empty_like, gradients))

    def forward(self) -> Any:
        return StoredGradients.apply(self.gradients, *self.weights)


def bf16_hook(group: Any, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
    """DDP refuses this hook by its name where there is no NCCL, though Gloo can run it."""
    return default_hooks.bf16_compress_hook(group, bucket)


def wrap(gradients: list[torch.Tensor], contender: str) -> DistributedDataParallel:
    group = contenders.new_group("gloo" if contender in HOOK_ERROR_LIMITS else contender)
    model = DistributedDataParallel(
        StandIn(gradients),
        process_group=group,
        init_sync=False,
        bucket_cap_mb=BUCKET_MIB,
        gradient_as_bucket_view=True,
    )
    if contender == "bf16":
        model.register_comm_hook(group, bf16_hook)
    elif contender == "powersgd":
        # With feedback, the error of a gradient that never changes would pile up in later steps.
        state = powerSGD_hook.PowerSGDState(
            group, POWERSGD_RANK, start_powerSGD_iter=WARM_UPS, use_error_feedback=False
        )
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return model


def flatten(tensors: list[Any]) -> torch.Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def step(
    model: DistributedDataParallel, contender: str, expected: contenders.Expected
) -> dict[str, float]:
    model.zero_grad()
    loss = model()
    before = contenders.sent_bytes()
    seconds = contenders.time_on_slowest_rank(loss.backward)
    (sent,) = contenders.over_ranks([contenders.sent_bytes() - before], dist.ReduceOp.AVG)
    limit = HOOK_ERROR_LIMITS.get(contender, contenders.error_limit(contender, torch.float32))
    result = flatten([parameter.grad for parameter in model.parameters()])
    return {
        "seconds": seconds,
        "error": expected.check(result, limit, contender),
        "copies_sent": sent / result.nbytes,
    }


def compare(gradient: Gradient, names: list[str], samples: int) -> dict[str, Any]:
    def load(rank: int) -> list[torch.Tensor]:
        return list(torch.load(gradient.whole_path(rank), mmap=True))

    expected = contenders.Expected.sum_of(lambda rank: flatten(load(rank)), dist.get_world_size())
    results = {}
    for name in names:
        model = wrap(load(dist.get_rank()), name)
        results[name] = [step(model, name, expected) for _ in range(WARM_UPS + samples)][WARM_UPS:]
    return results


def main() -> None:
    contenders.join()
    results = {}
    for case in sys.argv[2:]:
        model, names = case.split(":")
        results[model] = compare(Gradient(model, "float32"), names.split(","), int(sys.argv[1]))
    if dist.get_rank() == 0:
        print(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
