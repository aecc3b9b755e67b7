"""Times torch.distributed's calls on a netfold group and on a Gloo group, in alternating samples.

Usage, as every rank: torch_collectives.py SECONDS CALL:BYTES...
Each case takes about so many seconds. BYTES counts the whole vector, as nccl-tests does, but a
rank's part has at least one element. Rank 0 prints each sample's time for one call.
"""

import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

import netfold.torch

BACKENDS = ("netfold", "gloo")
SAMPLE_SECONDS = 0.01  # so that the ranks' skew after a barrier counts for little
REPEATS_MAX = 200
PAIRS_MIN = 3  # of samples
PAIRS_MAX = 41
CLOSE = 0.85  # of Gloo's time; above it, noise could decide which is quicker
CLOSE_FACTOR = 3  # so such a case gets this many times more samples, which count with the first
ROOT = 1  # rank 0 runs the root of netfold's first tree, which would flatter small calls


class Call(NamedTuple):
    run: Callable[..., object]  # takes the group as `group`
    outputs: list[Tensor]
    expected: Callable[[], Tensor]  # the outputs, end to end


class Vectors:
    """Every rank's vector is whole numbers that depend on the rank, so all sums are exact."""

    def __init__(self, size: int, in_parts: bool) -> None:
        self.rank, self.ranks = dist.get_rank(), dist.get_world_size()
        self.root = ROOT % self.ranks
        self.part = max(size // 4 // self.ranks, 1)
        self.count = self.part * self.ranks if in_parts else size // 4
        self.own = slice(self.rank * self.part, (self.rank + 1) * self.part)

    @cached_property
    def pattern(self) -> Tensor:
        return torch.arange(1.0, 1010).repeat(self.count // 1009 + 1)[: self.count]

    def of(self, rank: int) -> Tensor:
        return self.pattern + rank

    def total(self) -> Tensor:
        return self.pattern * self.ranks + sum(range(self.ranks))

    def parts(self, whole: Tensor) -> list[Tensor]:
        return [part.clone() for part in whole.split(self.part)]

    def column(self, span: slice) -> Tensor:
        """The same span of every rank's vector."""
        return torch.cat([self.pattern[span] + rank for rank in range(self.ranks)])


def all_reduce(vectors: Vectors) -> Call:
    vector = vectors.of(vectors.rank)
    return Call(partial(dist.all_reduce, vector), [vector], vectors.total)


def reduce(vectors: Vectors) -> Call:
    vector = vectors.of(vectors.rank)
    outputs = [vector] if vectors.rank == vectors.root else []
    return Call(partial(dist.reduce, vector, vectors.root), outputs, vectors.total)


def broadcast(vectors: Vectors) -> Call:
    vector = vectors.of(vectors.rank)
    expected = partial(vectors.of, vectors.root)
    return Call(partial(dist.broadcast, vector, vectors.root), [vector], expected)


def barrier(vectors: Vectors) -> Call:
    return Call(dist.barrier, [], vectors.total)


def all_gather(vectors: Vectors) -> Call:
    outputs = vectors.parts(torch.zeros(vectors.count))
    source = vectors.pattern[: vectors.part] + vectors.rank
    expected = partial(vectors.column, slice(vectors.part))
    return Call(partial(dist.all_gather, outputs, source), outputs, expected)


def all_gather_into_tensor(vectors: Vectors) -> Call:
    output = torch.zeros(vectors.count)
    source = vectors.pattern[: vectors.part] + vectors.rank
    expected = partial(vectors.column, slice(vectors.part))
    return Call(partial(dist.all_gather_into_tensor, output, source), [output], expected)


def reduce_scatter(vectors: Vectors) -> Call:
    output = torch.zeros(vectors.part)
    run = partial(dist.reduce_scatter, output, vectors.parts(vectors.of(vectors.rank)))
    return Call(run, [output], lambda: vectors.total()[vectors.own])


def reduce_scatter_tensor(vectors: Vectors) -> Call:
    output = torch.zeros(vectors.part)
    run = partial(dist.reduce_scatter_tensor, output, vectors.of(vectors.rank))
    return Call(run, [output], lambda: vectors.total()[vectors.own])


def all_to_all_single(vectors: Vectors) -> Call:
    output = torch.zeros(vectors.count)
    run = partial(dist.all_to_all_single, output, vectors.of(vectors.rank))
    return Call(run, [output], partial(vectors.column, vectors.own))


def gather(vectors: Vectors) -> Call:
    outputs = vectors.parts(torch.zeros(vectors.count)) if vectors.rank == vectors.root else []
    source = vectors.pattern[: vectors.part] + vectors.rank
    run = partial(dist.gather, source, outputs or None, vectors.root)
    return Call(run, outputs, partial(vectors.column, slice(vectors.part)))


def scatter(vectors: Vectors) -> Call:
    output = torch.zeros(vectors.part)
    sources = vectors.parts(vectors.of(vectors.root)) if vectors.rank == vectors.root else None
    run = partial(dist.scatter, output, sources, vectors.root)
    return Call(run, [output], lambda: vectors.of(vectors.root)[vectors.own])


def send_recv(vectors: Vectors) -> Call:
    """From the first rank to the last, and back."""
    last = vectors.ranks - 1
    source, output = vectors.of(vectors.rank), torch.zeros(vectors.count)

    def run(group: dist.ProcessGroup) -> None:
        if vectors.rank == 0:
            dist.send(source, last, group)
            dist.recv(output, last, group)
        elif vectors.rank == last:
            dist.recv(output, 0, group)
            dist.send(source, 0, group)

    outputs = [output] if vectors.rank in (0, last) else []
    return Call(run, outputs, partial(vectors.of, last - vectors.rank))


WHOLE = [all_reduce, reduce, broadcast, barrier, send_recv]
IN_PARTS = [
    all_gather,
    all_gather_into_tensor,
    reduce_scatter,
    reduce_scatter_tensor,
    all_to_all_single,
    gather,
    scatter,
]
MAKERS = {make.__name__: make for make in WHOLE + IN_PARTS}


class Contest:
    def __init__(self) -> None:
        self.groups: dict[str, Any] = {name: dist.new_group(backend=name) for name in BACKENDS}

    def slowest(self, seconds: list[float]) -> list[float]:
        times = torch.tensor(seconds, dtype=torch.float64)
        dist.all_reduce(times, dist.ReduceOp.MAX)
        return list(times.tolist())

    def sample(self, call: Call, backend: str, repeats: int) -> float:
        """Both start after the same kind of barrier, on a third group."""
        group = self.groups[backend]
        dist.barrier()
        start = time.perf_counter()
        for _ in range(repeats):
            call.run(group=group)
        return (time.perf_counter() - start) / repeats

    def check(self, call: Call, backend: str) -> float:
        seconds = self.sample(call, backend, 1)
        if call.outputs and not torch.equal(torch.cat(call.outputs), call.expected()):
            sys.exit(f"Rank {dist.get_rank()} got a wrong result from {backend}")
        return seconds

    def alternate(self, call: Call, repeats: int, pairs: int) -> dict[str, list[float]]:
        times: dict[str, list[float]] = {backend: [] for backend in BACKENDS}
        for pair in range(pairs):
            for backend in reversed(BACKENDS) if pair % 2 else BACKENDS:
                times[backend].append(self.sample(call, backend, repeats))
        return {backend: self.slowest(times[backend]) for backend in BACKENDS}

    def run(self, name: str, size: int, seconds: float) -> dict[str, list[float]]:
        make = MAKERS[name]
        vectors = Vectors(size, make in IN_PARTS)
        once = self.slowest([self.check(make(vectors), backend) for backend in BACKENDS])
        call = make(vectors)
        if min(once) < SAMPLE_SECONDS:  # a first call can take many times as long as the rest
            once = self.slowest([self.sample(call, backend, 3) for backend in BACKENDS])
        repeats = min(math.ceil(2 * SAMPLE_SECONDS / sum(once)), REPEATS_MAX)
        pairs = int(seconds / repeats / sum(once))
        times = self.alternate(call, repeats, min(max(pairs, PAIRS_MIN), PAIRS_MAX))
        if statistics.median(times["netfold"]) > CLOSE * statistics.median(times["gloo"]):
            more = self.alternate(call, repeats, CLOSE_FACTOR * min(pairs, PAIRS_MAX))
            times = {backend: times[backend] + more[backend] for backend in BACKENDS}
        return times


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("netfold")
    contest = Contest()
    times = {}
    for case in sys.argv[2:]:
        name, size = case.split(":")
        times[case] = contest.run(name, int(size), float(sys.argv[1]))
    offloaded = netfold.torch.counter("offloaded_bytes", contest.groups["netfold"])
    if dist.get_rank() == 0:
        print(json.dumps({"times": times, "offloaded_bytes": offloaded}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
