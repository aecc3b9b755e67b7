"""The NCCL plugin's net and iperf3, in turns within one run. Each study returns Markdown."""

import statistics
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from harness.cases import Workload
from harness.paths import BUILD
from harness.report import table
from harness.runners import in_lab

PROGRAM = str(BUILD / "tests" / "nccl-net")
MESSAGE_BYTES = 512 * 1024
SECONDS = 1
ROUNDS = 5
CASES = [(500, 0), (500, 2), (0, 0), (0, 2), (0, 4)]  # Mbit/s and threads

# Rank 1 serves. It writes its address to the file $1 once it listens.
IPERF = """
if [ "$NETFOLD_RANK" = 1 ]; then
    iperf3 --server --one-off > /dev/null &
    until ss -Htln | grep -q :5201; do sleep 0.01; done
    ip -4 -brief address show eth0 | awk '{sub("/.*", "", $3); print $3}' > "$1"
    wait
else
    until [ -s "$1" ]; do sleep 0.01; done
    exec iperf3 --json --client "$(cat "$1")" --time "$2" --parallel "$3"
fi
"""


def on_two_hosts(mbits: int, command: list[object], threads: int = 0) -> dict[str, Any]:
    variables = {"NCCL_NET": "netfold", "NCCL_SOCKET_NTHREADS": str(threads)}
    return in_lab(Workload(2, 0, mbits), ["--aggs", "0", *map(str, command)], variables)


def run_net(case: str, size: int, mbits: int, threads: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return on_two_hosts(mbits, [PROGRAM, 11, case, folder, size, 1000 * SECONDS], threads)


def iperf_mbits(mbits: int, streams: int) -> float:
    with tempfile.NamedTemporaryFile() as address:
        report = on_two_hosts(mbits, ["sh", "-ec", IPERF, "sh", address.name, SECONDS, streams])
    return float(report["end"]["sum_received"]["bits_per_second"] / 1e6)


def throughput_cells(mbits: int, threads: int) -> list[str]:
    streams = max(threads, 1)
    rounds = [
        (run_net("stream", MESSAGE_BYTES, mbits, threads)["mbits"], iperf_mbits(mbits, streams))
        for _ in range(ROUNDS)
    ]
    net, iperf = (statistics.median(column) for column in zip(*rounds, strict=True))
    return [
        f"{mbits} Mbit/s" if mbits else "Unshaped",
        str(threads),
        str(streams),
        f"{net:,.0f}",
        f"{iperf:,.0f}",
        f"{statistics.median(ours / theirs for ours, theirs in rounds):.0%}",
        f"{net / mbits:.1%}" if mbits else "",
    ]


def latency_us(threads: int) -> float:
    return float(statistics.median(run_net("ping", 8, 0, threads)["one_way_us"] for _ in range(3)))


def beside_iperf() -> str:
    rates = ["The net, Mbit/s", "iperf3, Mbit/s", "Of iperf3", "Of the link"]
    rows = [throughput_cells(*case) for case in CASES]
    return (
        "**The plugin's net between two hosts**, with 8 messages of 512 KiB outstanding. "
        "The default is 2 threads, or none on fewer than 4 cores. "
        f"Each figure is the median of {ROUNDS} rounds.\n\n"
        f"{table(['Link', 'Threads', 'Streams', *rates], rows)}\n\n"
        f"A message of 8 bytes takes {latency_us(0):.1f} µs one way without threads, "
        f"and {latency_us(2):.1f} µs with 2."
    )


STUDIES: dict[str, Callable[[], str]] = {"nccl-net": beside_iperf}

if __name__ == "__main__":
    sys.stdout.write(beside_iperf() + "\n")
