"""Repair, sketches and counts, with every result checked. Each study returns its Markdown.

A repair is timed from the start of rank 0's process to its end, so with joining and with the shard
on the disk. The other ways of repairing use plain TCP, and their helpers check nothing. Bytes on
links are the interfaces' counts. The bytes of gathering are worked out, and have no headers.
"""

import contextlib
import filecmp
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from harness.cases import MIB
from harness.paths import BENCH, BUILD, ROOT
from harness.report import table
from harness.runners import NETFOLD, TORCH_VARIABLES, run_lab
from harness.steal_time import undisturbed

ROUNDS = 5
SHARD = 64 * MIB
LEAF_SPINE = """version: 1
nodes:
  h[1-7]: {role: host}
  leaf[1-4]: {role: switch, agg: {}}
  spine[1-2]: {role: switch, agg: {}}
links:
  - {a: "h[1-2]", b: leaf1, rate: 500Mbit}
  - {a: "h[3-4]", b: leaf2, rate: 500Mbit}
  - {a: "h[5-6]", b: leaf3, rate: 500Mbit}
  - {a: h7, b: leaf4, rate: 500Mbit}
  - {a: "leaf[1-4]", b: spine1, rate: 500Mbit}
  - {a: "leaf[1-4]", b: spine2, rate: 500Mbit}
"""
VOCABULARY = 50000


@contextlib.contextmanager
def scratch() -> Iterator[None]:
    """A working folder on a disk."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, contextlib.chdir(folder):
        yield


def shell(line: str) -> bytes:
    """The script gets netfold as $0."""
    return subprocess.check_output(["sh", "-c", line, NETFOLD], env=os.environ | {"LC_ALL": "C"})


def watch(topology: str, *command: str, **variables: str) -> dict[str, Any]:
    return run_lab(topology, ["--", str(BENCH / "tools/time_and_traffic.sh"), *command], variables)


def require(condition: bool, what: str) -> None:
    if not condition:
        raise RuntimeError(f"wrong result: {what}")


def words(seed: int, count: int) -> list[bytes]:
    """The words have 2 to 12 letters, and Zipf's frequencies."""
    draw = np.random.default_rng(0)
    known = [
        draw.integers(97, 123, draw.integers(2, 13), np.uint8).tobytes() for _ in range(VOCABULARY)
    ]
    shares = 1 / np.arange(1, VOCABULARY + 1)
    return [
        known[i]
        for i in np.random.default_rng(seed).choice(VOCABULARY, count, p=shares / shares.sum())
    ]


def encode(size: int) -> None:
    shell(f'head -c {size} /dev/urandom > file && "$0" ec encode -k 6 -m 3 file shards')
    shell("mv shards/shard.2 lost && sync")


def repair() -> str:
    def once(topology: str, command: list[str], variables: dict[str, str]) -> dict[str, Any]:
        result = watch(topology, *command, **variables)
        require(filecmp.cmp("lost", "shards/shard.2", shallow=False), "the shard")
        shell("rm shards/shard.2 && sync")
        told = Path("out.0").read_text()
        return result | {"streaming": json.loads(told)["seconds"] if told else 0}

    peer = str(BUILD / "bin" / "repair_peers")
    ours = [NETFOLD, "ec", "repair", "shards", "--lost", "2", "--json"]
    ways: dict[str, tuple[list[str], dict[str, str]]] = {
        "Fetching six shards": ([peer, "fetch", "shards", "6", "2"], {}),
        "A pipelined chain": ([peer, "chain", "shards", "6", "2"], {}),
        "netfold": (ours, {}),
        "netfold, with OpenSSL's defaults": (ours, {"OPENSSL_CONF": os.devnull}),
    }
    rows = []
    with scratch():
        Path("leafspine.yaml").write_text(LEAF_SPINE)
        encode(6 * SHARD)
        for network, topology in {
            "Star": "star:hosts=7,rate=500M",
            "Leaf-spine": "leafspine.yaml",
        }.items():
            runs = defaultdict(list)
            for _ in range(ROUNDS):
                for name, way in ways.items():
                    runs[name].append(undisturbed(partial(once, topology, *way)))
            usual = {
                name: {key: statistics.median(run[key] for run in own) for key in own[0]}
                for name, own in runs.items()
            }
            fetching = usual["Fetching six shards"]["seconds"]
            rows += [
                [
                    network,
                    name,
                    f"{result['seconds']:.2f}",
                    f"{fetching / result['seconds']:.2f}×",
                    f"{result['streaming']:.2f}" if result["streaming"] else "",
                    f"{result['arrived'] / SHARD:.2f}",
                    f"{result['carried'] / SHARD:.1f}",
                ]
                for name, result in usual.items()
            ]
    headings = [
        "Network",
        "Way",
        "s",
        "Speed",
        "After joining, s",
        "Shards into rank 0",
        "Shards on all links",
    ]
    return f"**Repairing a 64 MiB shard** of a 6+3 code, at 500 Mbit/s:\n\n{table(headings, rows)}"


def merging() -> str:
    def row(name: str, ranks: int, arrived: int, gathered: int) -> list[str]:
        return [
            name,
            str(ranks),
            f"{gathered / 1e3:,.0f}",
            f"{arrived / 1e3:,.0f}",
            f"{gathered / arrived:.1f}×",
        ]

    def count(name: str, parts: list[bytes]) -> list[str]:
        """A gathered record is the word, a byte for its length, and the count in 7-bit digits."""
        for rank, part in enumerate(parts):
            Path(f"text.{rank}").write_bytes(part)
        result = watch("star:hosts=8,rate=500M", NETFOLD, "count", "--words", "text.{rank}")
        expected = shell("cat text.* | tr -s '[:space:]' '\\n' | grep -a . | sort | uniq -c")
        require(Path("out.0").read_bytes() == expected, name)
        own = (Counter(part.split()).items() for part in parts[1:])
        gathered = sum(
            len(word) + 1 + (times.bit_length() + 6) // 7 for one in own for word, times in one
        )
        return row(name, 8, result["arrived"], gathered)

    with scratch():
        for rank in range(16):
            Path(f"keys.{rank}").write_bytes(b"\n".join(words(rank, 500_000)))
        result = watch(
            "star:hosts=16,rate=500M", NETFOLD, "sketch", "build", "keys.{rank}", "-o", "merged"
        )
        shell('"$0" sketch build keys.* -o whole')
        require(filecmp.cmp("merged", "whole", shallow=False), "the sketch")
        sources = sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py"))
        lines = [line + b"\n" for path in sources for line in path.read_bytes().splitlines()]
        rows = [
            row("All three sketches", 16, result["arrived"], 15 * Path("whole").stat().st_size),
            count(
                "Word count: a million each, of 50,000",
                [b" ".join([*words(rank, 10**6), b"\n"]) for rank in range(8)],
            ),
            count(
                "Word count: Python's library, dealt by lines",
                [b"".join(lines[rank::8]) for rank in range(8)],
            ),
        ]
    headings = ["Merging", "Ranks", "By gathering, kB", "Into rank 0, kB", "Fewer"]
    return table(headings, rows)


def company() -> str:
    """The training starts first, and the tools once it has begun to fold."""
    example = ROOT / "examples" / "fashion_mnist.py"
    train = f"{sys.executable} {example} --json --backend netfold --steps 600"
    script = f"""
        export NETFOLD_REQUIRE=1
        if [ $RANK -lt 2 ]; then WORLD_SIZE=2 exec {train}; fi
        [ "$1" = together ] || exit 0
        PYTHONPATH={BENCH} {sys.executable} -c 'import harness.cluster as c; c.await_folding()'
        export NETFOLD_RANK=$((RANK - 2)) NETFOLD_SIZE=7
        NETFOLD_JOB=sketch "$0" sketch build keys -o merged > /dev/null &
        NETFOLD_JOB=repair "$0" ec repair shards --lost 2 > /dev/null && wait $!
    """
    with scratch():
        encode(6 * SHARD)
        Path("keys").write_bytes(b"\n".join(words(0, 500_000)))
        shell(f'"$0" sketch build {"keys " * 7} -o whole')
        alone, together = (
            run_lab(
                "star:hosts=9,rate=500M", ["--", "sh", "-c", script, NETFOLD, how], TORCH_VARIABLES
            )
            for how in ("alone", "together")
        )
        require(filecmp.cmp("lost", "shards/shard.2", shallow=False), "the shard")
        require(filecmp.cmp("merged", "whole", shallow=False), "the sketch")
    require(alone["losses"] == together["losses"], "the losses")
    return (
        "**On one aggregator**, a repair of 64 MiB and a sketch merge, each of 7 ranks, ran "
        "during a DDP job of 2. The shard and the sketch\nwere right, and the "
        f"{len(alone['losses'])} losses had the same bits as in a run alone."
    )


def memory() -> str:
    def peak(ranks: int, line: str) -> str:
        timed = f'/usr/bin/time -a -o peaks -f %M "$0" {line}'
        shell(f'rm -f peaks; NETFOLD_SHM=off "$0" run -n {ranks} {timed} > /dev/null')
        return f"{max(map(int, Path('peaks').read_text().split())) / 1024:.1f}"

    def column(size: int) -> dict[str, str]:
        side = int((size / 4) ** 0.5)
        for rank, order in enumerate([False, True]):
            np.lib.format.open_memmap(f"array.{rank}.npy", "w+", np.float32, (side, side), order)
        Path("sample").write_bytes(b" ".join([*words(0, 10**6), b"\n"]))
        shell(f"while cat sample; do :; done | head -c {size} > text")
        shell(f"seq -f %032.0f {size // 33} > distinct")
        peaks = {
            "`reduce`, weighted": peak(2, "reduce -o avg -w 1,2 array.0.npy mean.npy"),
            "`reduce`, with two orders of axes": peak(2, "reduce 'array.{rank}.npy' mean.npy"),
            "`ec encode`": peak(1, "ec encode text shards && rm shards/shard.2"),
            "`ec decode`": peak(1, "ec decode shards copy"),
            "`ec repair`": peak(7, "ec repair shards --lost 2"),
            "`sketch build`, all keys different": peak(2, "sketch build distinct"),
            "`count --words`": peak(2, "count --words text"),
            "`count`, all keys different": peak(2, "count distinct"),
        }
        shell("cmp text copy && rm -r shards")
        return peaks

    with scratch():
        small, large = column(100 * MIB), column(1024 * MIB)
    return table(
        ["The largest rank's memory, MiB", "100 MiB of input", "1 GiB"],
        [[name, small[name], large[name]] for name in small],
    )


STUDIES: dict[str, Callable[[], str]] = {
    "repair": repair,
    "merging": merging,
    "company": company,
    "memory": memory,
}
