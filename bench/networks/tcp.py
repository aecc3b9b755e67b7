"""What a sum gets over TCP. Each study returns Markdown."""

from collections.abc import Callable

from harness.cases import MIB
from harness.report import table
from harness.runners import NETFOLD, run_lab

HOSTS = 4
LINKS = [(100, 16 * MIB), (500, 64 * MIB)]  # Mbit/s, and the size of the sum

NO_UDP = (
    "nft 'add table inet t; add chain inet t i { type filter hook input priority 0; };"
    " add rule inet t i meta l4proto udp drop'"
)
WAYS = {"UDP": "true", "TCP, as UDP is blocked": NO_UDP}


def share(mbits: int, size: int, aggregators: int, setup: str) -> float:
    """Of a host's link, in payload."""
    bench = f"{NETFOLD} bench allreduce --json -b {size} -e {size} -w 1 -n 1 -m 1"
    command = ["--aggs", str(aggregators), "sh", "-ec", f"{setup}; exec {bench}"]
    variables = {"NETFOLD_SPLIT": "equal", "NETFOLD_COMPRESS": "off"}
    report = run_lab(f"star:hosts={HOSTS},rate={mbits}Mbit", command, variables)
    copies = 1 if aggregators else 2 * (HOSTS - 1) / HOSTS
    return copies * 8 * size / float(report["results"][0]["in_place"]["time_us"]) / mbits


def over_tcp() -> str:
    rows = [
        [f"{title}, {mbits} Mbit/s"]
        + [f"{share(mbits, size, aggregators, setup):.1%}" for setup in WAYS.values()]
        for title, aggregators in [("On an aggregator", 1), ("Among the ranks", 0)]
        for mbits, size in LINKS
    ]
    headings = ["The link's share that carries payload", *WAYS]
    return f"**Over TCP**, on {HOSTS} hosts:\n\n{table(headings, rows)}"


STUDIES: dict[str, Callable[[], str]] = {"tcp": over_tcp}
