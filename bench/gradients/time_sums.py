"""Times torch.distributed.all_reduce on several groups in turns, and checks every result.

Usage, as every rank: time_sums.py SAMPLES INPUT:CONTENDER,CONTENDER... ...

An input is a gradient, such as resnet18-float32, or "random" for random bits as float32.
"""

import json
import math
import sys
from collections import defaultdict
from functools import cache, partial
from typing import Any

import torch
import torch.distributed as dist

import netfold.torch
from gradients import contenders
from gradients.files import SAMPLE_ELEMENTS, Gradient

# A sample has enough calls to last this long. The lab's token bucket would flatter a short one.
SAMPLE_SECONDS = 0.25
CALLS_MAX = 5
COUNTERS = ["saved_bytes", "offloaded_bytes"]

group_of = cache(contenders.new_group)


def load(name: str, rank: int) -> torch.Tensor:
    if name == "random":
        generator = torch.Generator().manual_seed(rank)
        bits = torch.randint(2**32, (SAMPLE_ELEMENTS,), generator=generator)
        return bits.to(torch.int32).view(torch.float32)
    gradient = Gradient(*name.rsplit("-", 1))
    content = bytearray(gradient.sample_path(rank).read_bytes())
    return torch.frombuffer(content, dtype=getattr(torch, gradient.element_type))


def read_counters(contender: str) -> list[int]:
    group = group_of(contender)
    return [0 if contender == "gloo" else netfold.torch.counter(name, group) for name in COUNTERS]


class Input:
    def __init__(self, name: str) -> None:
        self.name = name
        self.vector = load(name, dist.get_rank())
        self.expected = contenders.Expected.sum_of(partial(load, name))
        self.copies = self.vector.repeat(CALLS_MAX, 1)

    def sample(self, contender: str, calls: int) -> dict[str, float]:
        """Returns the figures of one call. Each call has its own copy of the input."""
        group, copies = group_of(contender), list(self.copies[:calls].copy_(self.vector))
        before = read_counters(contender)
        seconds = contenders.time_on_slowest_rank(
            lambda: [dist.all_reduce(copy, group=group) for copy in copies]
        )
        rises = [
            (new - old) / calls for new, old in zip(read_counters(contender), before, strict=True)
        ]
        limit = contenders.error_limit(contender, self.vector.dtype)
        errors = [
            self.expected.check(copy, limit, f"{contender} on {self.name}") for copy in copies
        ]
        counters = zip(COUNTERS, contenders.over_ranks(rises, dist.ReduceOp.SUM), strict=True)
        return {"seconds": seconds / calls, "error": max(errors), **dict(counters)}

    def compare(self, names: list[str], samples: int) -> dict[str, Any]:
        """Returns each contender's samples. The order is reversed in every other round."""
        warm_ups = {name: self.sample(name, 1)["seconds"] for name in names}
        results = defaultdict(list)
        for turn in range(samples):
            for name in reversed(names) if turn % 2 else names:
                calls = min(math.ceil(SAMPLE_SECONDS / warm_ups[name]), CALLS_MAX)
                results[name].append(self.sample(name, calls))
        return results


def main() -> None:
    contenders.join()
    results = {}
    for case in sys.argv[2:]:
        name, names = case.split(":")
        results[name] = Input(name).compare(names.split(","), int(sys.argv[1]))
    if dist.get_rank() == 0:
        print(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
