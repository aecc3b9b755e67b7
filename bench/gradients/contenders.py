"""The process groups that the benchmarks compare, and how the ranks time and check a sum."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

import netfold
import netfold.torch

WORDS = {2: torch.int16, 4: torch.int32}


def join() -> None:
    """The default group carries only barriers and reports."""
    torch.set_num_threads(1)
    dist.init_process_group("netfold", pg_options=netfold.Options(aggregators=""))


def new_group(name: str) -> Any:
    """Takes "gloo", or a place and a mode, such as "switch-int8" or "ranks-auto"."""
    if name == "gloo":
        return dist.new_group(backend="gloo")
    place, mode = name.split("-")
    is_wire = mode.startswith("int")
    options = netfold.Options(
        aggregators=None if place == "switch" else "",
        wire=mode if is_wire else None,
        compress=None if is_wire else mode,
    )
    return dist.new_group(backend="netfold", pg_options=options)


def sent_bytes() -> int:
    """What this host's interface has sent."""
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(line.split(":")[1].split()[8]) for line in lines if "eth0:" in line)


def over_ranks(values: list[float], op: Any) -> list[float]:
    vector = torch.tensor(values, dtype=torch.float64)
    dist.all_reduce(vector, op)
    return list(vector.tolist())


def time_on_slowest_rank(run: Callable[[], object]) -> float:
    """No rank returns before all have finished, so its next work takes no processor from them."""
    dist.barrier()
    start = time.perf_counter()
    run()
    return over_ranks([time.perf_counter() - start], dist.ReduceOp.MAX)[0]


class Expected(NamedTuple):
    """This rank's part of the exact result, worked out in float64 without the network."""

    values: torch.Tensor
    is_checked: torch.Tensor  # False where an input is not finite, or a partial sum may overflow.

    @staticmethod
    def sum_of(input_of: Callable[[int], torch.Tensor], divisor: int = 1) -> "Expected":
        ranks = range(dist.get_world_size())
        parts = torch.stack([own_part(input_of(rank)).double() for rank in ranks])
        is_checked = parts.abs().sum(0) < torch.finfo(torch.bfloat16).max
        return Expected(parts.sum(0)[is_checked] / divisor, is_checked)

    def check(self, result: torch.Tensor, limit: float, subject: str) -> float:
        """Returns the relative error. Exits if it is over the limit, or if the ranks differ."""
        checksum = int(result.view(WORDS[result.element_size()]).sum(dtype=torch.int32))
        highest, negated_lowest = over_ranks([checksum, -checksum], dist.ReduceOp.MAX)
        if highest != -negated_lowest:
            sys.exit(f"The ranks got different results from {subject}")
        difference = own_part(result)[self.is_checked].double() - self.values
        squares = [float(vector.square().sum()) for vector in (difference, self.values)]
        error, norm = (total**0.5 for total in over_ranks(squares, dist.ReduceOp.SUM))
        if not error <= limit * norm:
            sys.exit(f"The result of {subject} has a relative error of {error / norm:.3g}")
        return float(error / norm)


def own_part(vector: torch.Tensor) -> torch.Tensor:
    return vector.tensor_split(dist.get_world_size())[dist.get_rank()]


def error_limit(contender: str, dtype: torch.dtype) -> float:
    """Several times the usual relative error, and under that of a missing contribution.

    With int4 the two are about the same.
    """
    exact = 1e-6 if dtype == torch.float32 else 0.02
    return {"int8": 0.06, "int4": 0.5}.get(contender.partition("-")[2], exact)
