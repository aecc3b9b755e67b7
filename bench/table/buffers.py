"""The ranks' vectors. Every team maps the same files, so one piece of code fills and checks all."""

import os
from functools import cache

import numpy as np

from table.cells import Cell
from table.rank import Array, buffer_path

PERIOD = 4099  # elements; a prime, so that a block in the wrong place does not match
VALUES = 8  # so that sums of up to 32 ranks are exact in every type
UNWRITTEN = 0x7B


def encode(values: Array, type_name: str) -> Array:
    """Returns the bits, as unsigned integers."""
    if type_name == "bfloat16":
        return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    typed = values.astype(type_name)
    return typed.view(f"u{typed.itemsize}")


@cache
def patterns(ranks: int, type_name: str, op: str) -> tuple[list[Array], Array]:
    """One period of each rank's input, and of their fold."""
    inputs = np.random.default_rng(ranks).integers(VALUES, size=(ranks, PERIOD))
    folded = inputs.sum(axis=0) if op == "sum" else inputs.max(axis=0)
    return [encode(row, type_name) for row in inputs], encode(folded, type_name)


def periods(buffer: Array, pattern: Array, start: int, count: int) -> list[tuple[Array, Array]]:
    """Pairs `count` elements of the buffer, from `start`, with the repetitions of a pattern."""
    vector = buffer.view(pattern.dtype)[start : start + count]
    whole = count - count % PERIOD
    return [
        (vector[:whole].reshape(-1, PERIOD), pattern),
        (vector[whole:], pattern[: count - whole]),
    ]


class Buffers:
    def __init__(self, ranks: int, size: int) -> None:
        self.ranks = ranks
        self.inputs = [self.create("input", rank, size) for rank in range(ranks)]
        self.outputs = [self.create("output", rank, size) for rank in range(ranks)]

    @staticmethod
    def create(name: str, rank: int, size: int) -> Array:
        pages = size // os.sysconf("SC_PAGESIZE") + 1
        shape = pages * os.sysconf("SC_PAGESIZE")
        return np.asarray(np.memmap(buffer_path(name, rank), mode="w+", shape=shape))

    def fill(self, cell: Cell) -> None:
        inputs, _ = patterns(self.ranks, cell.type, cell.op)
        count = cell.count(self.ranks) * (self.ranks if cell.collective == "reduce_scatter" else 1)
        in_place = cell.in_place or cell.collective == "broadcast"
        for rank in range(self.ranks):
            if not in_place:
                self.outputs[rank][: cell.size] = UNWRITTEN
            buffer = (self.outputs if in_place else self.inputs)[rank]
            for vector, values in periods(buffer, inputs[rank], 0, count):
                vector[:] = values

    def expected(self, cell: Cell, rank: int) -> list[Array]:
        """The pattern of each part of a rank's output."""
        inputs, folded = patterns(self.ranks, cell.type, cell.op)
        return {
            "allreduce": [folded],
            "reduce": [folded] if rank == cell.root else [],
            "broadcast": [inputs[cell.root]],
            "allgather": inputs,
            "reduce_scatter": [np.roll(folded, -rank * cell.count(self.ranks))],
            "barrier": [],
        }[cell.collective]

    def hold_results(self, cell: Cell) -> bool:
        """Whether every rank has what one call should have made of the filled vectors."""
        count = cell.count(self.ranks)
        return all(
            (vector == values).all()
            for rank, output in enumerate(self.outputs)
            for part, pattern in enumerate(self.expected(cell, rank))
            for vector, values in periods(output, pattern, part * count, count)
        )
