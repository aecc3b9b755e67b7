"""Writes float32 values that compress nearly as well as real gradients, for `make demo`.

Usage: python3 synthetic.py FILE RANKS MIB

FILE gets MIB mebibytes for each rank, as `netfold bench allreduce --data FILE` reads them. Only
the standard library is needed.

Lossless compression gains from a gradient's zeros and from the narrow range of its exponents.
These values have no zeros and random mantissas, like the float32 gradients of the image models in
make.py, which are the ones that compress least. On 8 ranks without an aggregator, compression saves
10% fewer bytes here than on those of resnet18 and dinov2-small, so the demo does not overstate it.
"""

import random
import sys
from array import array
from operator import mul
from pathlib import Path

TYPICAL_MAGNITUDE = 1e-3
# Each value is normal, with a log-normal scale. This is the standard deviation of the scale's log.
SPREAD = 1.0


def main() -> None:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    path, ranks, elements = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]) * 2**20 // 4
    random.seed(0)
    # A parameter's gradient has the same scale on every rank, so the sum is as spread out as each.
    scales = [TYPICAL_MAGNITUDE * random.lognormvariate(0, SPREAD) for _ in range(elements)]
    noise = [random.gauss(0, 1) for _ in range(elements)]
    with path.open("wb") as file:
        for rank in range(ranks):
            start = rank * elements // ranks  # Rotating is quicker than drawing again.
            array("f", map(mul, scales, noise[start:] + noise[:start])).tofile(file)


if __name__ == "__main__":
    main()
