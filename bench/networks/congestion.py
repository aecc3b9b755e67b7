"""Sums on long paths, through short queues and behind a policer. Each study returns Markdown.

A figure is one or two sums after a warm-up. The lab's loss drops whole GSO batches. On 4 hosts,
Gloo's ring can reach 63.7% of a link and netfold 93.0%, so a gain of over 1.46 means that Gloo
falls short. The round trip is netfold's to the aggregator, and Gloo's to the next host.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from harness.cases import MIB, Workload
from harness.mpis import DEBIANS
from harness.report import table
from harness.runners import NETFOLD, in_lab, run_gloo, time_torch

MBITS = 100
LONG_SUMS = {20: 16 * MIB, 60: 16 * MIB, 150: 32 * MIB}  # by the round trip, in ms
# The lab's `queue` would shorten the hosts' own queues too, and its burst would hide 128 KiB.
SHORT_QUEUES = """
shape() {
    for port in $(tc -n $1 qdisc show | awk '$2 == "tbf" { print $5 }'); do
        tc -n $1 qdisc change dev $port root handle 1: tbf rate 10mbit burst 4kb limit $2
    done
}
if [ "${NETFOLD_RANK:-0}" = 0 ]; then
    for host in $(seq $0); do shape h$host 4mb; done
    shape switch 32kb
fi
exec "$@"
"""


def bench_command(size: int, samples: int = 1) -> list[str]:
    sizes = ["-b", str(size), "-e", str(size)]
    return [
        NETFOLD,
        "bench",
        "allreduce",
        "--json",
        *sizes,
        "-w",
        "1",
        "-n",
        str(samples),
        "-m",
        "1",
    ]


def mbits_of(report: dict[str, Any], size: int) -> float:
    return 8 * size / float(report["results"][0]["in_place"]["time_us"])


def netfold_mbits(load: Workload) -> float:
    return 8 * load.size / time_torch(load, "netfold") / 1e6


def gloo_mbits(load: Workload) -> float:
    return 8 * load.size / run_gloo(load) / 1e6


def long_path(rtt: int, size: int) -> list[str]:
    load = partial(Workload, 4, size, MBITS, samples=1)
    clean = netfold_mbits(load(f",delay={rtt * 500}us"))
    lossy = netfold_mbits(load(f",delay={rtt * 500}us,loss=0.1%"))
    gloo = gloo_mbits(load(f",delay={rtt * 250}us"))
    shares = [f"{rate / MBITS:.1%}" for rate in (clean, lossy, gloo)]
    return [f"{rtt} ms, {size // MIB} MiB", *shares, f"{clean / gloo:.2f}×" if gloo else "stalled"]


def long_paths() -> str:
    rows = [long_path(rtt, size) for rtt, size in LONG_SUMS.items()]
    headings = ["Round trip", "netfold", "… with 0.1% loss", "Gloo", "Over Gloo"]
    return (
        f"**Long paths**, from PyTorch on 4 hosts at {MBITS} Mbit/s, as a share of the link. The "
        f"round trip is netfold's to the aggregator, and Gloo's to the next host:"
        f"\n\n{table(headings, rows)}"
    )


def policer() -> str:
    rows = []
    for title, aggregators in [("On an aggregator", 1), ("Among the ranks", 0)]:
        load = Workload(4, 8 * MIB, 1000, f",police={MBITS}Mbit")
        report = in_lab(load, ["--aggs", str(aggregators), *bench_command(load.size)], {})
        counters = report["counters"]
        copies = 1 if aggregators else 2 * (load.hosts - 1) / load.hosts
        share = copies * mbits_of(report, load.size) / MBITS
        resent = counters["resent_bytes"] / (copies * counters["contributed_bytes"])
        rows.append([title, f"{share:.1%}", f"{resent:.1%}"])
    headings = ["8 MiB on 4 hosts", "Of the policer's rate", "Sent again by the ranks"]
    return f"**Behind a policer** of {MBITS} Mbit/s on each link:\n\n{table(headings, rows)}"


def short_queue(hosts: int) -> list[str]:
    load = Workload(hosts, MIB, 10)
    shaped = ["sh", "-ec", SHORT_QUEUES, str(hosts)]
    ours = mbits_of(in_lab(load, ["--aggs", "0", *shaped, *bench_command(MIB, 2)], {}), MIB)
    ring = [*DEBIANS.launch(hosts), str(DEBIANS.program()), "1", "2", "1", str(MIB)]
    variables = DEBIANS.variables | DEBIANS.algorithms["ring"]
    seconds = in_lab(load, ["--aggs", "0", "--once", *shaped, *ring], variables)["seconds"][0]
    theirs = 8 * MIB / seconds / 1e6
    return [str(hosts), f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}×"]


def short_queues() -> str:
    headings = ["Hosts", "netfold, Mbit/s", "Open MPI's ring", "Over the ring"]
    return "**Switch queues of 32 KiB**, with no aggregator, at 10 Mbit/s and 1 MiB:\n\n" + table(
        headings, [short_queue(hosts) for hosts in (16, 32)]
    )


STUDIES: dict[str, Callable[[], str]] = {
    "long-paths": long_paths,
    "short-queues": short_queues,
    "policer": policer,
}
