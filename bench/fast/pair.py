"""Times an allgather and a reduce-scatter in turn and at once, in alternating rounds.

Usage, as every rank: pair.py BYTES ROUNDS DTYPE...
Each way has a communicator of its own, so that the calls in turn never meet a duplex plan. Rank 0
prints each round's time.
"""

import json
import sys
import time

import numpy as np

import netfold

WARM_UPS = 2


class Pair:
    """Every rank's vector is whole numbers that depend on the rank, so all sums are exact."""

    def __init__(self, world: netfold.Communicator, size: int, dtype: str) -> None:
        ranks = world.size
        pattern = (np.arange(size // 4 // ranks * ranks) % 1009).astype(dtype).reshape(ranks, -1)
        self.rank = world.rank
        self.whole, self.part = pattern + world.rank, pattern[world.rank]
        self.gathered, self.reduced = np.empty_like(pattern), np.empty_like(self.part)
        self.expected = pattern, self.part * ranks + sum(range(ranks))

    def in_turn(self, comm: netfold.Communicator) -> None:
        comm.allgather(self.part, out=self.gathered)
        comm.reduce_scatter(self.whole, out=self.reduced)

    def at_once(self, comm: netfold.Communicator) -> None:
        gathering = comm.iallgather(self.part, out=self.gathered)
        reducing = comm.ireduce_scatter(self.whole, out=self.reduced)
        gathering.wait()
        reducing.wait()

    def time(self, way: str, comm: netfold.Communicator) -> float:
        self.gathered[:], self.reduced[:] = 0, 0
        comm.barrier()
        start = time.perf_counter()
        getattr(self, way)(comm)
        seconds = time.perf_counter() - start
        slowest = float(comm.allreduce(seconds, "max"))
        if not all(map(np.array_equal, (self.gathered, self.reduced), self.expected)):
            sys.exit(f"Rank {self.rank} got a wrong result {way.replace('_', ' ')}")
        return slowest


def main() -> None:
    size, rounds = map(int, sys.argv[1:3])
    with netfold.Communicator() as world:
        second = world.split(0)
        assert second
        ways = {"in_turn": world, "at_once": second}
        pairs = {dtype: Pair(world, size, dtype) for dtype in sys.argv[3:]}
        for _ in range(WARM_UPS):
            pairs[sys.argv[3]].time("at_once", second)
        seconds: dict[str, dict[str, list[float]]] = {
            dtype: {way: [] for way in ways} for dtype in pairs
        }
        for _ in range(rounds):
            for dtype, pair in pairs.items():
                for way, comm in ways.items():
                    seconds[dtype][way].append(pair.time(way, comm))
        if world.rank == 0:
            print(
                json.dumps(
                    {"seconds": seconds, "offloaded_bytes": second.counter("offloaded_bytes")}
                )
            )
        second.close()


if __name__ == "__main__":
    main()
