"""What the verdict's accounting costs, beside a build from before it: cost.py OTHER_BUILD"""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from harness.paths import BUILD
from harness.report import table

ROUNDS = 40
SMALL = "-b 16 -e 16 -n 5 -m 2000"
CASES = {
    "16 bytes, 2 ranks on one host": ("run -n 2 --aggs 0", SMALL),
    "16 bytes, 2 hosts": ("lab star:hosts=2 --aggs 0", SMALL),
    "8 MiB, a host and an aggregator, unshaped": ("lab star:hosts=1", "-b 8M -e 8M -n 15 -m 1"),
}


def microseconds(build: Path, launcher: str, sizes: str) -> float:
    program = str(build / "bin" / "netfold")
    command = [program, *launcher.split(), "--", program, "bench", "allreduce", "--json"]
    variables = {"NETFOLD_COMPRESS": "off", "NETFOLD_SPLIT": "equal"}
    if "--aggs 0" not in launcher:
        variables["NETFOLD_REQUIRE"] = "1"
    output = subprocess.check_output([*command, *sizes.split()], env=os.environ | variables)
    return float(json.loads(output)["results"][0]["in_place"]["time_us"])


def main() -> None:
    rows = []
    for title, case in CASES.items():
        pairs = []
        for number in range(ROUNDS):
            order = -1 if number % 2 else 1
            builds = [Path(sys.argv[1]), BUILD][::order]
            pairs.append([microseconds(build, *case) for build in builds][::order])
        without, with_it = map(statistics.median, zip(*pairs, strict=True))
        ratio = statistics.median(after / before for before, after in pairs)
        rows.append([title, f"{without:.5g}", f"{with_it:.5g}", f"{ratio:.3f}"])
    print(table(["A sum, in µs", "Without", "With", "Median ratio"], rows))


if __name__ == "__main__":
    main()
