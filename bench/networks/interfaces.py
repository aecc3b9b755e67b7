"""What a second interface adds. Each study returns Markdown."""

from collections.abc import Callable

from harness.cases import MIB
from harness.report import table
from harness.runners import NETFOLD, run_lab

HOSTS = 4
MBITS = 100
SIZE = 16 * MIB

# The lab gives a host one link. So this adds two networks, each a bridge in the switch, which are
# shaped as the lab's links are. The aggregator has an address on both.
SCRIPT = f"""
shape="root tbf rate {MBITS}mbit burst 128kb limit 4mb"
for k in 1 2; do
    ip -n switch link add b$k up type bridge
    ip -n switch address add 198.19.$k.254/24 dev b$k
    for i in $(seq {HOSTS}); do
        ip -n switch link add p$k-$i up master b$k type veth peer name r$k netns h$i
        ip -n h$i address add 198.19.$k.$i/24 dev r$k
        ip -n h$i link set r$k up
        tc -n switch qdisc add dev p$k-$i $shape
        tc -n h$i qdisc add dev r$k $shape
    done
done
while ip -n switch -br link | grep -q ' DOWN '; do sleep 0.02; done
ip netns exec switch {NETFOLD} agg 2>/run/agg.log &
until grep -qs listening /run/agg.log; do sleep 0.02; done
export NETFOLD_IFACE=$1 NETFOLD_AGG=$2 NETFOLD_SIZE={HOSTS} MASTER_ADDR=198.19.1.1
bench="{NETFOLD} bench allreduce --json -b {SIZE} -e {SIZE} -w 1 -n 1 -m 1"
for i in $(seq 2 {HOSTS}); do NETFOLD_RANK=$((i - 1)) ip netns exec h$i $bench & done
NETFOLD_RANK=0 $bench
"""


def mbits(interfaces: str, aggregator: str) -> float:
    command = ["--aggs", "0", "--once", "sh", "-ec", SCRIPT, "sh", interfaces, aggregator]
    result = run_lab(f"star:hosts={HOSTS}", command, {})["results"][0]["in_place"]
    return 8 * SIZE / float(result["time_us"])


def two_interfaces() -> str:
    rows = []
    for title, aggregator in [("Among the ranks", ""), ("On an aggregator", "198.19.1.254")]:
        one, two = mbits("r1", aggregator), mbits("r1,r2", aggregator)
        rows.append([title, f"{one:.1f}", f"{two:.1f}", f"{two / one:.2f}×"])
    headings = ["A sum, in Mbit/s", "One interface", "Two", "Gain"]
    return (
        f"**Several interfaces**, on {HOSTS} hosts with links of {MBITS} Mbit/s, "
        f"for {SIZE // MIB} MiB:\n\n{table(headings, rows)}"
    )


STUDIES: dict[str, Callable[[], str]] = {"interfaces": two_interfaces}
