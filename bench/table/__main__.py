"""Prints every row of a slice of the table. In the folder bench, after `make bench CASES=table`:

    ../.venv/bin/python -m table layout=1x2,4x1+agg@500 interface=c,mpi collective=reduce size=small

layout      hosts x ranks on each, then +agg for an aggregator, and @ with the links' Mbit/s
interface   c, mpi, numpy, torch or nccl
collective  allreduce, reduce, broadcast, allgather, reduce_scatter or barrier
size        small, medium, large, or bytes
type        such as float32
seed        draws other cells (1)
seconds     for each cell and interface
"""

import sys

from table.cells import Slice
from table.study import CELL_SECONDS, measure, write


def main() -> None:
    words = dict(word.partition("=")[::2] for word in sys.argv[1:])
    try:
        seconds = float(words.pop("seconds", CELL_SECONDS))
        part = Slice([f"{key}={value}" for key, value in words.items()])
        rows = measure(part, seconds)
    except ValueError as error:
        sys.exit(f"{error}\n\n{__doc__}")
    print(write(part, rows, len(rows)))


main()
