"""What a sum gets over TCP. Each study returns Markdown."""

from collections.abc import Callable

from harness.cases import MIB
from harness.report import table
from harness.runners import NETFOLD, run_lab

HOSTS = 4
LINKS = [(100, 8 * MIB), (500, 32 * MIB)]  # Mbit/s, and the size of the sum

NO_UDP = (
    "nft 'add table inet t; add chain inet t i { type filter hook input priority 0; };"
    " add rule inet t i meta l4proto udp drop'"
)


def share(mbits: int, size: int, aggregators: int) -> float:
    """Of a host's link, in payload."""
    bench = f"{NETFOLD} bench allreduce --json -b {size} -e {size} -w 1 -n 3 -m 1"
    command = ["--aggs", str(aggregators), "sh", "-ec", f"{NO_UDP}; exec {bench}"]
    variables = {"NETFOLD_SPLIT": "equal", "NETFOLD_COMPRESS": "off"}
    report = run_lab(f"star:hosts={HOSTS},rate={mbits}Mbit", command, variables)
    copies = 1 if aggregators else 2 * (HOSTS - 1) / HOSTS
    return copies * 8 * size / float(report["results"][0]["in_place"]["time_us"]) / mbits


def over_tcp() -> str:
    rows = [
        [title, *(f"{share(mbits, size, aggregators):.1%}" for mbits, size in LINKS)]
        for title, aggregators in [("On an aggregator", 1), ("Among the ranks", 0)]
    ]
    headings = ["Payload, as a share of the link", *(f"{each[0]} Mbit/s" for each in LINKS)]
    return f"**Over TCP**, on {HOSTS} hosts that block UDP:\n\n{table(headings, rows)}"


STUDIES: dict[str, Callable[[], str]] = {"tcp": over_tcp}
