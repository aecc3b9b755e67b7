"""xdp_cases.py CASE FOLDER, on h1 of a star of three hosts that has no aggregator yet."""

import re
import sys
from pathlib import Path

from harness import NETFOLD, UNCOMPRESSED, Cluster, eventually, execute

SWITCH = "198.18.255.254"
PORTS = "h1,h2,h3"
HOSTS = [{"NODE": f"h{number}", "NETFOLD_ENCRYPT": "off"} for number in (1, 2, 3)]
IN_KERNEL = "netfold_xdp_folded_bytes_total"
DAMAGED = 'netfold_packets_dropped_total{reason="damaged"}'


class Star(Cluster):
    def spawn(self, command, *log, NODE="switch", **variables):
        return super().spawn(
            ["ip", "netns", "exec", NODE, *command], *log, **UNCOMPRESSED, **variables
        )

    def router(self, ports=PORTS, address=SWITCH, **variables):
        flags = ["--xdp", ports, "--http", f"{SWITCH}:0"]
        return self.aggregator(*flags, listen=f"{address}:7411", **variables)

    def on(self, node, command):
        return execute(
            ["ip", "netns", "exec", node, "sh", "-ec", command], NETFOLD_KEY_FILE=self.key
        )

    def programs(self):
        """The id of the XDP program on each port that has one."""
        links = self.on("switch", "ip -oneline link show").stdout
        return dict(re.findall(r"^\d+: (\w+).* prog/xdp id (\d+)", links, re.MULTILINE))


def failover(star):
    first = star.router()
    start = [(entry["msg"], entry.get("xdp")) for entry in first.entries()]
    assert start == [("attached", "native")] * 3 + [("listening", None)], start
    job = star.busy(3, [first], each=HOSTS, NETFOLD_WIRE="fixed32")
    eventually(lambda: first.metrics()[IN_KERNEL] > 2_000_000)
    assert sorted(star.programs()) == PORTS.split(",")
    first.kill()
    assert not star.programs()
    second = star.router()
    eventually(lambda: second.metrics()[IN_KERNEL] > 2_000_000)
    assert job.finish()["failovers"] == 1
    eventually(lambda: second.metrics()["netfold_memory_bytes"] == 0)


def another_program(star):
    first = star.router("h2")
    before = star.programs()
    assert list(before) == ["h2"]
    done = star.on("switch", f"{NETFOLD} agg --listen {SWITCH}:0 --xdp {PORTS}")
    assert done.returncode == 1 and "h2 has another XDP program, which stays" in done.stderr
    assert star.programs() == before
    job = star.busy(3, [first], each=HOSTS, NETFOLD_WIRE="fixed32")
    eventually(lambda: first.metrics()[IN_KERNEL] > 1_000_000)  # when h2 is not a block's last
    job.finish()
    assert first.metrics()[IN_KERNEL] <= first.folded() / 3


def checksums(star):
    """Without offloads, every checksum is written, and is checked at the other end."""
    for node, ports in [("switch", PORTS.split(",")), *((h["NODE"], ["eth0"]) for h in HOSTS)]:
        for port in ports:
            assert star.on(node, f"ethtool -K {port} rx off tx off").returncode == 0
    router = star.router()
    star.job(3, "type=4 sum=300001 type=1 op=7 sum=1001", [router], each=HOSTS).succeed()
    assert router.metrics()[IN_KERNEL] > router.folded() / 2
    for host in HOSTS:
        counts = star.on(host["NODE"], "nstat -asz UdpInCsumErrors IpInHdrErrors").stdout
        assert [line.split()[1] for line in counts.splitlines()[1:]] == ["0", "0"]


def swapped_words(star):
    """Each host swaps two words of one large datagram in five, which keeps UDP's checksum valid."""
    first, second = "@th,512,16", "@th,544,16"
    swap = f"ip id set {first} {first} set {second} {second} set ip id"  # The id is a spare word.
    rule = f"udp dport 7411 udp length > 1000 numgen inc mod 5 == 4 {swap}"
    table = f"table ip damage {{ chain out {{ type filter hook output priority 0; {rule}; }}; }}"
    for host in HOSTS:
        done = star.on(host["NODE"], f"nft '{table}'")
        assert done.returncode == 0, done.stderr
    router = star.router()
    star.job(3, "type=4 sum=1000000", [router], each=HOSTS, NETFOLD_SPLIT="equal").succeed()
    assert router.metrics()[DAMAGED] > 10
    assert router.metrics()[IN_KERNEL] > router.folded() / 2


def encrypted(star):
    """The threads fold such a job, and the log says why. A clear job gets no such line."""
    router = star.router()
    by_default = [{"NODE": host["NODE"]} for host in HOSTS]
    star.job(3, "type=4 sum=300000", [router], each=by_default).succeed()
    assert router.folded() == 3_600_000 and router.metrics()["netfold_xdp_packets_total"] == 0
    star.job(3, "type=4 sum=300000", [router], each=HOSTS).succeed()
    assert router.metrics()[IN_KERNEL] > 0
    [event] = router.events("a job is folded by the threads")
    assert "NETFOLD_ENCRYPT=off" in event["why"]


def traffic_class(star):
    """The kernel's results have the aggregator's DSCP, and are capable of ECN."""
    rule = "udp sport 7411 ip dscp 26 ip ecn ect0 counter"
    table = f"table ip count {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}"
    assert star.on("h2", f"nft '{table}'").returncode == 0
    router = star.router(NETFOLD_DSCP=26)
    star.job(3, "type=4 sum=1000000", [router], each=HOSTS, NETFOLD_SPLIT="equal").succeed()
    assert router.metrics()[IN_KERNEL] > router.folded() / 2
    assert int(re.search(r"bytes (\d+)", star.on("h2", "nft list ruleset").stdout)[1]) > 4_000_000


def passing_through(star):
    """Another aggregator's packets, and a job's that has none."""
    router = star.router()
    other = star.aggregator("--http", "198.18.0.3:0", listen="198.18.0.3:7411", NODE="h3")
    star.job(2, "type=4 sum=300000", [other], each=HOSTS).succeed()
    star.job(3, "type=4 sum=300000", [], each=HOSTS, MASTER_ADDR="198.18.0.1").succeed()
    assert other.folded() == 2_400_000 and router.metrics()["netfold_xdp_packets_total"] == 0


def refusals(star):
    daemon = f"{NETFOLD} agg --listen {SWITCH}:0 --xdp {PORTS}"
    for lacking, named in [("net_admin", "NET_ADMIN"), ("bpf", "BPF"), ("perfmon", "PERFMON")]:
        done = star.on("switch", f"setpriv --bounding-set -sys_admin,-{lacking} {daemon}")
        assert done.returncode == 1 and f"not allowed without CAP_{named};" in done.stderr, done
    least = "setpriv --bounding-set -all,+net_admin,+bpf,+perfmon"
    modest = star.spawn([*least.split(), *daemon.split()])
    assert any(b"attached" in line for line in modest.stderr)


if __name__ == "__main__":
    cluster = Star(Path(sys.argv[2]))
    try:
        globals()[sys.argv[1]](cluster)
    finally:
        cluster.close()
