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


def on_two_hosts(mbits: int, command: list[object], **variables: str) -> dict[str, Any]:
    return in_lab(Workload(2, 0, mbits), ["--aggs", "0", *map(str, command)], variables)


def run_net(case: str, size: int, mbits: int, threads: int, encrypt: str) -> dict[str, Any]:
    variables = {"NCCL_SOCKET_NTHREADS": str(threads), "NETFOLD_ENCRYPT": encrypt}
    with tempfile.TemporaryDirectory() as folder:
        command = [PROGRAM, 11, case, folder, size, 1000 * SECONDS]
        return on_two_hosts(mbits, command, NCCL_NET="netfold", **variables)


def iperf_mbits(mbits: int, streams: int) -> float:
    with tempfile.NamedTemporaryFile() as address:
        report = on_two_hosts(mbits, ["sh", "-ec", IPERF, "sh", address.name, SECONDS, streams])
    return float(report["end"]["sum_received"]["bits_per_second"] / 1e6)


def one_round(mbits: int, threads: int) -> list[float]:
    """The rates of the net, encrypted and in clear, and of iperf3."""
    runs = [run_net("stream", MESSAGE_BYTES, mbits, threads, encrypt) for encrypt in ("on", "off")]
    return [*(run["mbits"] for run in runs), iperf_mbits(mbits, max(threads, 1))]


def throughput_cells(mbits: int, threads: int) -> list[str]:
    rounds = [one_round(mbits, threads) for _ in range(ROUNDS)]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    return [
        f"{mbits} Mbit/s" if mbits else "Unshaped",
        str(threads),
        str(max(threads, 1)),
        *(f"{median:,.0f}" for median in medians),
        f"{statistics.median(encrypted / clear for encrypted, clear, _ in rounds):.0%}",
        f"{statistics.median(encrypted / iperf for encrypted, _, iperf in rounds):.0%}",
        f"{medians[0] / mbits:.1%}" if mbits else "",
    ]


def latency_us(threads: int, encrypt: str) -> float:
    runs = [run_net("ping", 8, 0, threads, encrypt) for _ in range(3)]
    return float(statistics.median(run["one_way_us"] for run in runs))


def beside_iperf() -> str:
    rates = ["Encrypted, Mbit/s", "Clear, Mbit/s", "iperf3, Mbit/s"]
    shares = ["Of clear", "Of iperf3", "Of the link"]
    rows = [throughput_cells(*case) for case in CASES]
    return (
        "**The plugin's net between two hosts**, with 8 messages of 512 KiB outstanding. "
        "*Threads* is the setting: on fewer than 4 cores, the caller serves their streams. "
        f"Each figure is the median of {ROUNDS} rounds. The shares are the encrypted rate's.\n\n"
        f"{table(['Link', 'Threads', 'Streams', *rates, *shares], rows)}\n\n"
        f"An encrypted message of 8 bytes takes {latency_us(0, 'on'):.1f} µs one way without "
        f"threads, and {latency_us(2, 'on'):.1f} µs with 2. "
        f"In clear and without threads, it takes {latency_us(0, 'off'):.1f} µs."
    )


STUDIES: dict[str, Callable[[], str]] = {"nccl-net": beside_iperf}

if __name__ == "__main__":
    sys.stdout.write(beside_iperf() + "\n")
