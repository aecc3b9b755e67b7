"""Writes float32 values that compress nearly as well as real gradients, for `make demo`.

Usage: python3 synthetic.py FILE RANKS MIB

FILE gets MIB mebibytes for each rank, as `netfold bench allreduce --data FILE` reads them. Only
the standard library is needed.

Lossless compression gains from a gradient's zeros and from the narrow range of its exponents.
These values have no zeros and random mantissas, like the float32 gradients of the image models in
make.py, which are the ones that compress least. SPREAD is wide enough that these compress a little
less than those, so the demo does not overstate the gain.
"""

import random
import sys
from array import array
from pathlib import Path

TYPICAL_MAGNITUDE = 1e-3
# Each value is normal, with a log-normal scale. This is the standard deviation of the scale's log.
SPREAD = 1.0


def gradient(elements: int) -> "array[float]":
    normal, scale = random.gauss, random.lognormvariate
    return array("f", (normal(0, TYPICAL_MAGNITUDE * scale(0, SPREAD)) for _ in range(elements)))


def main() -> None:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    path, ranks, elements = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]) * 2**20 // 4
    random.seed(0)
    values = gradient(elements)
    # To save time, each rank gets a rotation of the same values. Compression gains nothing by
    # that, because it sees one packet at a time.
    with Path(path).open("wb") as file:
        for rank in range(ranks):
            start = rank * elements // ranks
            (values[start:] + values[:start]).tofile(file)


if __name__ == "__main__":
    main()
