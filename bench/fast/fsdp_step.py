"""Times an FSDP2 training step on a netfold group and on a Gloo group, in alternating rounds.

Usage, as every rank: fsdp_step.py LAYERS WIDTH BATCH ROUNDS
Both train the same model on the same data, by the recipe of docs/pytorch.md. Rank 0 prints each
step's time and loss.
"""

import itertools
import json
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

import netfold.torch

BACKENDS = ("netfold", "gloo")
WARM_UPS = 1


class Training:
    def __init__(self, group: Any, layers: int, width: int) -> None:
        torch.manual_seed(0)
        self.group = group
        mesh = DeviceMesh.from_group(group, "cpu")
        blocks: list[Any] = [
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU())
            for _ in range(layers)
        ]
        for block in blocks:
            fully_shard(block, mesh=mesh)
        self.model = nn.Sequential(*blocks)
        fully_shard(self.model, mesh=mesh).set_unshard_in_current_stream(True)
        for block, following in itertools.pairwise(blocks):
            block.set_modules_to_forward_prefetch([following])
        self.optimiser = torch.optim.SGD(self.model.parameters(), lr=1.0)

    def step(self, batch: Tensor) -> list[float]:
        """Returns the seconds and this rank's loss. It starts after a barrier on a third group."""
        dist.barrier()
        start = time.perf_counter()
        self.optimiser.zero_grad()
        loss = (self.model(batch) - batch).square().mean()
        loss.backward()
        self.optimiser.step()
        return [time.perf_counter() - start, loss.item()]


def main() -> None:
    layers, width, batch_size, rounds = map(int, sys.argv[1:])
    torch.set_num_threads(1)
    dist.init_process_group("netfold")
    trainings = {name: Training(dist.new_group(backend=name), layers, width) for name in BACKENDS}
    torch.manual_seed(1 + dist.get_rank())
    batch = torch.randn(batch_size, width)
    steps = torch.tensor(
        [[each.step(batch) for each in trainings.values()] for _ in range(WARM_UPS + rounds)],
        dtype=torch.float64,
    )
    dist.all_reduce(steps, dist.ReduceOp.MAX)
    report = {
        "seconds": dict(zip(BACKENDS, steps[WARM_UPS:, :, 0].T.tolist(), strict=True)),
        "losses": dict(zip(BACKENDS, steps[:, :, 1].T.tolist(), strict=True)),
        "offloaded_bytes": netfold.torch.counter("offloaded_bytes", trainings["netfold"].group),
    }
    if dist.get_rank() == 0:
        print(json.dumps(report))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
