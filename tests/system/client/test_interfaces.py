"""Hosts as they are: names that are loopback, bridges that lead nowhere, and several interfaces."""

import json
import re

import pytest

from harness import ACTOR, NETFOLD, UNCOMPRESSED, netfold, values

pytestmark = [pytest.mark.usefixtures("lab"), pytest.mark.forks]

# As on Debian, host i knows its own name, node<i>, as 127.0.1.1.
PRELUDE = rf"""
netfold={NETFOLD}
unset NETFOLD_IFACE MASTER_ADDR
for i in 1 2 3; do
    for j in 1 2 3; do
        [ $i = $j ] && echo 127.0.1.1 node$j || echo 198.18.0.$j node$j
    done > /run/hosts$i
done
on() {{ # HOST COMMAND...
    ip netns exec h$1 sh -ec 'mount --bind /run/hosts$1 /etc/hosts; shift; exec "$@"' sh "$@"
}}
await() {{ # TEXT FILE
    until grep -qs "$1" $2; do sleep 0.02; done
}}
job() {{ # HOST...
    rank=0 pids=
    for host; do
        on $host env NETFOLD_RANK=$rank NETFOLD_SIZE=$# {ACTOR} $steps &
        rank=$((rank + 1)) pids="$pids $!"
    done
    for pid in $pids; do wait $pid; done
}}
steps="sum=1000 counter=offloaded_bytes"
"""


def in_lab(script, **variables):
    lab = ["lab", "star:hosts=3", "--aggs", 0, "--once"]
    done = netfold(*lab, "sh", "-ec", PRELUDE + script, **UNCOMPRESSED, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


# ---- A host's own name ----


@pytest.mark.parametrize(
    ("before", "flags"),
    [
        ("", ""),
        ("", "--listen node1"),
        ("", "--advertise node1"),
        ("unset NETFOLD_KEY_FILE", "--insecure"),
    ],
    ids=["plain", "listen", "advertise", "no key"],
)
def test_an_aggregator_under_its_hosts_name(before, flags):
    script = f"""
        {before}
        on 1 $netfold agg {flags} 2>/run/agg &
        await listening /run/agg
        export NETFOLD_AGG=node1
        job 1 2 3
        job 2 1 3
    """
    assert values("offloaded_bytes", in_lab(script, NETFOLD_REQUIRE=1).stdout) == [4000] * 6


def test_rank_0_without_a_key_under_its_hosts_name():
    script = "unset NETFOLD_KEY_FILE; export MASTER_ADDR=node1; job 1 2 3"
    assert in_lab(script, NETFOLD_INSECURE=1).stdout.count("ok\n") == 3


def test_an_aggregators_parent_under_its_hosts_name(tmp_path):
    parents = {"a": "node1", "b": "node2", "c": "node2", "node2": "node1"}
    job = {"name": "j", "workers": list("abc"), "trees": [{"share": 1, "parents": parents}]}
    nodes = {name: {"address": f"198.18.0.{i}"} for i, name in enumerate("abc", 1)}
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps({"version": 1, "jobs": [job], "nodes": nodes}))
    script = f"""
        for i in 1 2; do on $i $netfold agg 2>/run/agg$i & await listening /run/agg$i; done
        export NETFOLD_PLAN={plan}
        job 1 2 3
    """
    assert values("offloaded_bytes", in_lab(script, NETFOLD_REQUIRE=1).stdout) == [4000] * 3


KNOWN_BY_ADDRESS = """
nodes:
  a: {address: 198.18.0.1, agg: true}
  b: {address: 198.18.0.2}
  c: {address: 198.18.0.3}
  s: {role: switch}
links:
  - {a: "a,b,c", b: s, rate: 1Gbit}
"""


def under_a_controller(topology=""):
    """Returns the ranks' output, and the aggregator's entry in another host's status."""
    script = f"""
        on 1 $netfold controller {topology} --listen node1 2>/run/controller &
        await listening /run/controller
        export NETFOLD_CONTROLLER=node1
        on 1 $netfold agg 2>/run/agg &
        await registered /run/agg
        job 1 2 3 >&2
        job 2 1 3 >&2
        on 2 $netfold status --json
    """
    done = in_lab(script)
    return done.stderr, json.loads(done.stdout)["aggregators"][0]


def test_a_controller_under_its_hosts_name():
    output, aggregator = under_a_controller()
    assert values("offloaded_bytes", output) == [4000] * 6
    assert aggregator["address"] == "198.18.0.1:7411"


def test_a_controller_finds_its_own_host_in_a_topology(tmp_path):
    topology = tmp_path / "topology.yaml"
    topology.write_text("version: 1" + KNOWN_BY_ADDRESS)
    output, aggregator = under_a_controller(topology)
    assert aggregator["node"] == "a" and "match no worker" not in output


def test_http_under_the_hosts_name_stays_on_loopback_and_says_so():
    script = "on 1 $netfold agg --http node1 2>/run/agg & await listening /run/agg; cat /run/agg"
    assert re.search(r"loopback here.*--http.*\n.*http=127.0.1.1:9411", in_lab(script).stdout)


# ---- The choice of an interface ----

# The kernel lists h1's interfaces in this order, after lo and eth0. Only docker0 lacks a carrier.
MORE_INTERFACES = """
for each in docker0:3 virbr0:4 ens1:5 ens2:6; do
    name=${each%:*}
    ip link add $name type veth peer name $name-peer
    ip address add 198.19.${each#*:}.1/24 dev $name
    ip link set $name up
    [ $name = docker0 ] || ip link set $name-peer up
done
until [ $(ip -br link show up | grep -c ' UP ') = 7 ]; do sleep 0.02; done
"""
NO_ETH0 = "ip address flush eth0;"
BY_ENS2 = "ip route add default dev ens2 metric 5;"
CHOICES = [
    (NO_ETH0, "ens1 at 198.19.5.1, as the best"),
    (
        "ip route add default dev docker0; ip route add default dev ens1 metric 9;",
        "ens1 .* default",
    ),
    (BY_ENS2, "ens2 at 198.19.6.1, which has the default route"),
    ("MASTER_ADDR=127.0.1.1", "ens2 .* default route"),
    ("MASTER_ADDR=198.19.5.9", "ens1 .* route to 198.19.5.9"),
    ("NCCL_SOCKET_IFNAME=virbr", "virbr0 .* NCCL_SOCKET_IFNAME"),
    ("NCCL_SOCKET_IFNAME=ens", "ens2 .* NCCL_SOCKET_IFNAME"),
    ("NCCL_SOCKET_IFNAME=ens MASTER_ADDR=198.19.5.9", "ens1 .* NCCL_SOCKET_IFNAME"),
    ("NCCL_SOCKET_IFNAME=^=ens2,virbr0", "ens1 .* NCCL_SOCKET_IFNAME"),
    ("NCCL_SOCKET_IFNAME==ens", "ens2 .* default route"),
    ("GLOO_SOCKET_IFNAME=ens NCCL_SOCKET_IFNAME=virbr", "virbr0 .* NCCL_SOCKET_IFNAME"),
    ("GLOO_SOCKET_IFNAME=ens1,ens1 NCCL_SOCKET_IFNAME=virbr", "ens1 at [0-9.]+, by GLOO"),
    ("NETFOLD_IFACE=docker0 GLOO_SOCKET_IFNAME=ens1", "docker0 .* NETFOLD_IFACE"),
]


def test_the_order_of_choice():
    """A change that ends in a semicolon stays for the later rows."""
    lines = [f"{change} $netfold doctor | grep 'ranks here use'" for change, _ in CHOICES]
    found = in_lab(MORE_INTERFACES + "\n".join(lines)).stdout.splitlines()
    for line, (change, expected) in zip(found, CHOICES, strict=True):
        assert re.search(f"use {expected}", line), change


def test_the_doctor_warns_of_what_a_job_would_pass_over():
    script = """
        on 1 $netfold agg 2>/run/agg &
        await listening /run/agg
        NETFOLD_AGG=node1 NCCL_SOCKET_IFNAME=absent on 1 $netfold doctor
        NETFOLD_IFACE=docker0 $netfold doctor || true
    """
    output = in_lab(MORE_INTERFACES + script).stdout
    assert re.search("warning .* node1 is 127.0.1.1 here", output)
    assert re.search("warning .* NCCL_SOCKET_IFNAME=absent", output)
    assert re.search("problem .* docker0 has no carrier", output)


@pytest.mark.parametrize("variable", ["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"])
def test_ranks_on_loopback_stay_there_beside_a_distant_aggregator(variable):
    script = """
        on 2 $netfold agg 2>/run/agg &
        await listening /run/agg
        export NETFOLD_AGG=node2
        job 1 1
    """
    assert in_lab(script, **{variable: "lo"}).stdout.count("ok\n") == 2


# ---- Several interfaces ----

# Each network is a bridge in the switch. Host i has 198.19.k.i on its interface r<k>.
RAILS = r"""
rails() { # COUNT
    for k in $(seq $1); do
        printf '%s\n' "link add b$k up type bridge" "address add 198.19.$k.254/24 dev b$k"
        for i in 1 2 3; do
            echo link add p$k$i up master b$k type veth peer name r$k netns h$i
        done
    done | ip -n switch -b -
    for i in 1 2 3; do
        for k in $(seq $1); do
            printf '%s\n' "address add 198.19.$k.$i/24 dev r$k" "link set r$k up"
        done | ip -n h$i -b -
    done
    while ip -n switch -br link | grep -q ' DOWN '; do sleep 0.02; done
}
aggregator() {
    ip netns exec switch $netfold agg "$@" 2>/run/agg &
    await listening /run/agg
}
traffic() { # HOST
    ip netns exec h$1 awk '/ r[0-9]:/ {print "bytes=" $2 "\nbytes=" $10}' /proc/net/dev
}
export MASTER_ADDR=198.19.1.1
steps="sum=3000000 counter=offloaded_bytes"
"""
VECTOR = 12e6  # bytes


def copies(output):
    """Of the vector, received and sent on each interface."""
    return [size / VECTOR for size in values("bytes", output)]


@pytest.mark.parametrize(("rails", "hosts"), [(2, "1 2 3"), (3, "1 2")])
@pytest.mark.parametrize("offloads", [False, True])
def test_interfaces_carry_equal_parts(rails, hosts, offloads):
    names = ",".join(f"r{k + 1}" for k in range(rails))
    start = "aggregator; export NETFOLD_AGG=198.19.2.254" if offloads else ""
    script = f"rails {rails}; {start}\n NETFOLD_IFACE={names} job {hosts}; traffic 1; traffic 2"
    output = in_lab(RAILS + script).stdout
    size = len(hosts.split())
    whole = 1 if offloads else 2 * (size - 1) / size
    assert values("offloaded_bytes", output) == [VECTOR * offloads] * size
    assert copies(output) == pytest.approx([1.05 * whole / rails] * 4 * rails, rel=0.1)


def test_ranks_use_as_many_interfaces_as_all_have():
    script = f"""
        rails 3
        export NETFOLD_SIZE=2
        NETFOLD_RANK=1 GLOO_SOCKET_IFNAME=r1,r2 on 2 {ACTOR} $steps &
        NETFOLD_RANK=0 NETFOLD_IFACE=r1,r2,r3 on 1 {ACTOR} $steps
        wait $!
        traffic 1
    """
    done = in_lab(RAILS + script)
    assert copies(done.stdout) == pytest.approx([0.52] * 4 + [0] * 2, abs=0.05)
    assert "rank 1 lists fewer interfaces than others, so every rank uses only 2" in done.stderr


def test_an_aggregator_with_one_address_gets_all_there():
    script = """
        rails 2
        aggregator --listen 198.19.1.254
        export NETFOLD_AGG=198.19.1.254 NETFOLD_IFACE=r1,r2
        job 1 2
        traffic 1
        $netfold doctor
    """
    output = in_lab(RAILS + script).stdout
    assert values("offloaded_bytes", output) == [VECTOR] * 2
    assert copies(output) == pytest.approx([1.05, 1.05, 0, 0], abs=0.06)
    assert re.search("warning .* offers no address in the subnet of 2 of these 2", output)


def test_a_job_on_two_interfaces_fails_over():
    script = """
        rails 2
        aggregator
        export NETFOLD_AGG=198.19.1.254 NETFOLD_IFACE=r1,r2
        echo "kill -9 $!" > /run/crash
        steps="sum=9 0:system=/run/crash sum=3000000 counter=failovers"
        chmod +x /run/crash
        job 1 2 3
    """
    assert values("failovers", in_lab(RAILS + script).stdout) == [1] * 3


def test_a_shrunk_job_keeps_its_interfaces():
    script = """
        rails 2
        steps="join 2:raise=9 survive sum=3000000"
        NETFOLD_IFACE=r1,r2 job 1 2 3 || true
        traffic 1
    """
    assert copies(in_lab(RAILS + script).stdout) == pytest.approx([0.52] * 4, abs=0.05)


def test_the_doctor_tests_each_interface():
    script = """
        rails 2
        aggregator
        export NETFOLD_AGG=198.19.1.254 NETFOLD_IFACE=r1,r2
        $netfold doctor
        echo shared subnet
        ip address flush r2
        ip address add 198.19.1.101/24 dev r2
        NETFOLD_AGG= $netfold doctor
        echo routed by source
        ip rule add from 198.19.1.101 table 2
        ip route add 198.19.1.0/24 dev r2 table 2
        NETFOLD_AGG= $netfold doctor
    """
    apart, shared, routed = re.split(
        "shared subnet|routed by source", in_lab(RAILS + script).stdout
    )
    assert "use r1 at 198.19.1.1, r2 at 198.19.2.1, by NETFOLD_IFACE" in apart
    assert re.findall(r"ok +mtu .* by (\S+):7411", apart) == ["198.19.1.254", "198.19.2.254"]
    warned = [bool(re.search("warning +interface", each)) for each in (apart, shared, routed)]
    assert warned == [False, True, False] and "from r2's address leave by r1" in shared
