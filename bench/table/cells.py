"""The space that the table covers, and the few cells that are drawn from it."""

import math
import random
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from harness.cases import MIB, Workload
from table.rank import COLLECTIVES

KIB = 1024
LARGEST = 256 * MIB
ELEMENT_SIZES = {
    "uint8": 1,
    "float16": 2,
    "bfloat16": 2,
    "int32": 4,
    "float32": 4,
    "int64": 8,
    "float64": 8,
}
HALVES = ["float16", "bfloat16"]  # MPI has no such types
COMMON_TYPES = ["float32", "float32", "float64", "int32", "int64", "uint8"]  # with their weights
INTERFACES = ["c", "mpi", "numpy", "torch", "nccl"]
IN_PARTS = ["allgather", "reduce_scatter"]
ROOTED = ["reduce", "broadcast"]


class Layout(NamedTuple):
    """Its name is such as 5x1+agg@1000: hosts, ranks on each, an aggregator, and Mbit/s."""

    hosts: int
    per_host: int
    aggregators: int = 0
    mbits: int = 0

    @staticmethod
    def parse(name: str) -> "Layout":
        match = re.fullmatch(r"(\d+)x(\d+)(\+agg)?(?:@(\d+))?", name)
        if not match or int(match[1]) * int(match[2]) < 2:
            raise ValueError(f"{name} is not a layout of 2 or more ranks, such as 5x1+agg@1000")
        return Layout(int(match[1]), int(match[2]), int(bool(match[3])), int(match[4] or 0))

    def __str__(self) -> str:
        rate = f"@{self.mbits}" if self.mbits else ""
        return f"{self.hosts}x{self.per_host}{'+agg' * self.aggregators}{rate}"

    @property
    def ranks(self) -> int:
        return self.hosts * self.per_host

    @property
    def topology(self) -> str:
        return Workload(self.hosts, 0, self.mbits).topology

    def size_taking(self, milliseconds: float) -> int:
        """Roughly the vector that a sum carries in this time, where all ranks share few cores."""
        bytes_a_second = self.mbits * 1e6 / 8 if self.mbits else 2e9 / self.ranks
        return int(bytes_a_second * milliseconds / 1e3)


LAYOUTS = ["1x2", "1x5", "2x1", "3x2", "6x1+agg", "3x1@1000", "5x1+agg@1000"]


@dataclass(frozen=True)
class Cell:
    collective: str
    size: int  # of the whole vector, as in nccl-tests
    type: str = "float32"
    op: str = "sum"
    in_place: bool = False  # for allreduce and reduce
    root: int = 0
    root_step: int = 0  # with 1 the ranks take turns, so that no root can run far ahead

    def parts(self, ranks: int) -> int:
        return ranks if self.collective in IN_PARTS else 1

    def count(self, ranks: int) -> int:
        """Elements, of one rank's part where there are parts."""
        return max(self.size // ELEMENT_SIZES[self.type] // self.parts(ranks), 1)

    def resized(self, size: int, ranks: int) -> "Cell":
        """The nearest size below that is whole elements for each rank."""
        count = replace(self, size=size).count(ranks)
        return replace(self, size=count * ELEMENT_SIZES[self.type] * self.parts(ranks))

    def interfaces(self, layout: Layout) -> list[str]:
        has_collnet = layout.aggregators and layout.per_host == 1
        nccl = ["nccl"] if has_collnet and self.collective in ["allreduce", *IN_PARTS] else []
        return [*([] if self.type in HALVES else ["c", "mpi", "numpy"]), "torch", *nccl]

    def __str__(self) -> str:
        if self.collective == "barrier":
            return self.collective
        notes = {
            "max": self.op == "max",
            "in place": self.in_place,
            "roots in turn": self.root_step,
        }
        details = [f"{self.size:,} B", self.type, *(note for note in notes if notes[note])]
        return f"{self.collective}, {', '.join(details)}"


def bands(layout: Layout) -> dict[str, tuple[int, int]]:
    middle = min(layout.size_taking(2), MIB)
    return {
        "small": (8, 4 * KIB),
        "medium": (4 * KIB, middle),
        "large": (middle, layout.size_taking(20)),
    }


def draw_cell(draws: random.Random, layout: Layout, collective: str, span: tuple[int, int]) -> Cell:
    folds = "reduce" in collective
    rooted = collective in ROOTED
    cell = Cell(
        collective,
        0,
        draws.choice(COMMON_TYPES),
        draws.choice(["sum", "sum", "sum", "max"]) if folds else "sum",
        collective in ("allreduce", "reduce") and draws.random() < 0.5,
        draws.randrange(layout.ranks) if rooted else 0,
        draws.randrange(2) if rooted else 0,
    )
    return cell.resized(round(math.exp(draws.uniform(*map(math.log, span)))), layout.ranks)


def draw(layout: Layout, seed: int) -> list[Cell]:
    """Each collective in each band of sizes, a 16-bit type, and on two ranks the extreme sizes."""
    draws = random.Random(f"{layout} {seed}")
    sized = [name for name in COLLECTIVES if name != "barrier"]
    spans = bands(layout)
    cells = [draw_cell(draws, layout, name, span) for name in sized for span in spans.values()]
    half = draw_cell(draws, layout, draws.choice(["allreduce", "reduce_scatter"]), spans["large"])
    cells.append(replace(half, type=draws.choice(HALVES)).resized(half.size, layout.ranks))
    if layout.ranks == 2 and not layout.mbits:
        cells += [Cell("allreduce", size, in_place=True) for size in (8, LARGEST)]
    return [*cells, Cell("barrier", 0)]


class Slice:
    """A part of the table, from words such as collective=reduce,barrier.

    A size is a band, or a number of bytes. Bytes that no drawn cell has make new cells.
    """

    def __init__(self, words: list[str]) -> None:
        known = {"interface": INTERFACES, "collective": COLLECTIVES, "type": [*ELEMENT_SIZES]}
        self.wanted = {"layout": LAYOUTS, "size": [], "seed": ["1"]} | known
        for word in words:
            key, _, text = word.partition("=")
            values = text.split(",")
            if key not in self.wanted:
                raise ValueError(f"{word}: the keys are {', '.join(self.wanted)}")
            if key in known and not set(values) <= set(known[key]):
                raise ValueError(f"{word}: the choices are {', '.join(known[key])}")
            self.wanted[key] = values
        self.layouts = [Layout.parse(name) for name in self.wanted["layout"]]
        self.interfaces = self.wanted["interface"]

    def of_size(self, cells: list[Cell], layout: Layout, size: str) -> list[Cell]:
        if size in bands(layout):
            low, high = bands(layout)[size]
            return [
                cell for cell in cells if low <= cell.size and (cell.size < high or size == "large")
            ]
        if not size.isdigit():
            raise ValueError(f"size={size}: give bytes, or one of {', '.join(bands(layout))}")
        types = self.wanted["type"]
        new = [
            Cell(name, 0, "float32" if "float32" in types else types[0], root=1)
            for name in self.wanted["collective"]
            if name != "barrier"
        ]
        drawn = [cell for cell in cells if cell.size == int(size)]
        return drawn or [cell.resized(int(size), layout.ranks) for cell in new]

    def cells(self, layout: Layout) -> list[Cell]:
        cells = [
            cell
            for seed in self.wanted["seed"]
            for cell in draw(layout, int(seed))
            if cell.collective in self.wanted["collective"] and cell.type in self.wanted["type"]
        ]
        if sizes := self.wanted["size"]:
            cells = [cell for size in sizes for cell in self.of_size(cells, layout, size)]
        return [cell for cell in cells if set(cell.interfaces(layout)) & set(self.interfaces)]
