"""Ranks that reach only the daemons. The actor checks every result."""

import json
import re
import signal

import pytest

from harness import (
    ACTOR,
    INVALID,
    NETFOLD,
    NETWORK,
    UNCOMPRESSED,
    build_plugin,
    eventually,
    netfold,
    values,
)

ISOLATED = "warning: the job cannot run without an aggregator"
COUNT = "sum=100000 counter=offloaded_bytes"
BESIDE = {"listen": "127.0.0.2:0"}  # An aggregator on loopback is sought at rank 0's address.


def hidden(size):
    """Each rank listens on 127.0.0.1 alone, and advertises an address that refuses."""
    each = [{"NETFOLD_ADVERTISE": f"127.0.0.{2 + rank}"} for rank in range(size)]
    return {"each": each, "NETFOLD_IFACE": "lo"}


# ---- Joining ----


def test_a_job_and_its_parts_run_on_the_aggregator(cluster):
    aggregator = cluster.aggregator(**BESIDE)
    script = f"{COUNT} every=901 sparse=3 cycle=3"
    outcomes = cluster.job(3, script, [aggregator], NETFOLD_SPLIT="auto", **hidden(3)).expect(
        0, "offloaded_bytes=400000\n"
    )
    assert outcomes[0].log.count(ISOLATED) == 1 and not outcomes[1].log


def test_a_hosts_ranks_need_not_reach_its_advertised_address(cluster):
    settings = {"NETFOLD_IFACE": "lo", "NETFOLD_ADVERTISE": "127.0.0.2", "NETFOLD_SHM": "on"}
    outcomes = cluster.job(3, COUNT, [cluster.aggregator(**BESIDE)], **settings).expect(0, "ok")
    assert not outcomes[0].log


@pytest.mark.parametrize("text", ["127.0.0.1:7000", "0.0.0.0"])
def test_what_cannot_be_advertised(cluster, text):
    job = cluster.job(1, "join", [], NETFOLD_ADVERTISE=text)
    job.expect(INVALID, "NETFOLD_ADVERTISE: .* is not a host without a port")


# ---- Failures ----


@pytest.mark.parametrize(
    "variables", [{}, {"NETFOLD_TRANSPORT": "tcp"}, {"NETFOLD_ENCRYPT": "off", "step": "steady"}]
)
def test_a_job_fails_over_and_then_waits(cluster, variables):
    first, second = cluster.aggregator(**BESIDE), cluster.aggregator(**BESIDE)
    job = cluster.busy(3, [first, second], **hidden(3), **variables)
    first.await_folding()
    first.kill()
    second.await_folding()
    second.kill()
    cluster.aggregator(listen=first.address).await_folding()
    assert job.finish()["failovers"] >= 2


def test_shared_memory_serves_a_stand_in(cluster):
    aggregator = cluster.aggregator(**BESIDE)
    settings = hidden(4)
    for own in settings["each"][1:]:
        own["NETFOLD_SHM"] = "on"
    job = cluster.busy(4, [aggregator], **settings)
    aggregator.await_folding()
    aggregator.kill()
    cluster.aggregator(listen=aggregator.address).await_folding()
    assert job.finish()["failovers"] == 1


def test_a_job_fails_if_no_aggregator_returns(cluster):
    aggregator = cluster.aggregator(**BESIDE)
    job = cluster.busy(2, [aggregator], NETFOLD_TIMEOUT=2, **hidden(2))
    aggregator.kill()
    job.expect(NETWORK, "none has come back within 2 s|no UDP data has got through")


def test_the_survivors_of_a_killed_rank_go_on(cluster):
    job = cluster.job(
        3, f"sum=10 pause survive {COUNT}", [cluster.aggregator(**BESIDE)], **hidden(3)
    )
    job.await_pause()
    job.ranks[1].kill()
    job.resume(job.ranks[::2])
    job.expect(0, r"rank 1 is dead: the connection ended\nrank . of 2\n.*=400000\n", [0, 2])


def test_a_plugin_that_the_aggregator_lacks(cluster, tmp_path):
    settings = {"NETFOLD_PLUGINS": build_plugin(tmp_path / "plugins")} | hidden(2)
    lacking = cluster.aggregator(**BESIDE)
    having = cluster.aggregator("--plugins", settings["NETFOLD_PLUGINS"], **BESIDE)
    jobs = [
        cluster.job(2, "sum=10 multiply=10", aggregators, **settings)
        for aggregators in ([lacking], [lacking, having])
    ]
    jobs[0].expect(NETWORK, "cannot reach each other to fold multiply themselves")
    jobs[1].succeed()


# ---- Tenants ----


def test_a_tenant_is_relayed_within_its_quota(cluster):
    policy = cluster.folder / "tenants.conf"
    policy.write_text("version 1\ntenant ann jobs=1\n")
    controller = cluster.controller("--tenants", policy)
    aggregator = cluster.aggregator(controller=controller, **BESIDE)
    settings = {"NETFOLD_KEY_FILE": cluster.tenant("ann")} | hidden(2)
    job = cluster.job(2, f"sum=9 pause {COUNT}", controller, NETFOLD_REQUIRE=1, **settings)
    job.await_pause()
    second = cluster.job(2, "sum=1", controller, NETFOLD_TIMEOUT=2, **settings)
    second.expect(NETWORK, "the controller gives it none: .*quota")
    eventually(lambda: aggregator.connections() >= 2)  # It relays too.
    controller.process.send_signal(signal.SIGKILL)
    controller.process.wait()
    job.resume()
    assert values("offloaded_bytes", job.succeed()) == [400036] * 2


def test_a_relay_joins_only_those_who_share_a_tenant_and_a_secret(cluster):
    controller = cluster.controller()
    address = {"secret": "ab" * 16, "session": {"number": 1}}
    listen, connect = {"type": "listen", "address": address}, {"type": "connect"} | address
    tenant = cluster.speak(controller, listen, key=cluster.tenant("ann"))
    assert "only for a tenant's job that it has admitted" in tenant.refusal()

    rank = cluster.speak(controller, listen)
    assert rank.receive()["type"] == "heartbeat"
    other = cluster.speak(controller)
    for peer, request in [(tenant, connect), (other, connect | {"secret": "cd" * 16})]:
        peer.send(request, {"type": "hold"}, channel=2)
        assert "'hold'" in peer.refusal(2)
    rank.send({"type": "heartbeat"})
    assert rank.receive()["type"] == "heartbeat"  # No "incoming" has come before it.

    other.send(connect, channel=3)
    assert rank.receive()["type"] == "incoming"
    rank.send(connect | {"type": "bind"}, channel=2)
    assert other.receive(3)["type"] == "connected"
    other.send({"type": "hold"}, channel=3)
    assert rank.receive(2)["type"] == "hold"


# ---- Real address translation ----

# Each host has a container at 172.17.0.2, behind a masquerading bridge.
CONTAINERS = rf"""
unset NETFOLD_IFACE MASTER_ADDR
for i in 1 2 3; do
    ip netns add c$i
    ip -n h$i link add bridge type veth peer name eth0 netns c$i
    printf '%s\n' "address add 172.17.0.1/16 dev bridge" "link set bridge up" | ip -n h$i -b -
    printf '%s\n' "link set lo up" "address add 172.17.0.2/16 dev eth0" "link set eth0 up" \
        "route add default via 172.17.0.1" | ip -n c$i -b -
    ip netns exec h$i sh -c 'echo 1 > /proc/sys/net/ipv4/ip_forward'
    ip netns exec h$i nft 'add table ip nat
        add chain ip nat out {{ type nat hook postrouting priority 100; }}
        add chain ip nat in {{ type nat hook prerouting priority -100; }}
        add rule ip nat out oifname eth0 masquerade
        add rule ip nat in iifname eth0 meta l4proto {{ tcp, udp }} th dport 20000-20099 \
            dnat to 172.17.0.2'
done
inside() {{ # CONTAINER COMMAND...
    container=$1; shift
    ip netns exec c$container env ${{published:+NETFOLD_ADVERTISE=198.18.0.$container}} "$@"
}}
job() {{
    pids=
    for rank in 0 1 2; do
        inside $((rank + 1)) env NETFOLD_RANK=$rank NETFOLD_SIZE=3 {ACTOR} {COUNT} &
        pids="$pids $!"
    done
    for pid in $pids; do wait $pid; done
}}
"""


def in_containers(script):
    script = f"{CONTAINERS}{script}; job; inside 1 {NETFOLD} doctor --json"
    done = netfold("lab", "star:hosts=3", "--once", "sh", "-ec", script, **UNCOMPRESSED)
    assert done.returncode == 0, done.stdout + done.stderr
    assert values("offloaded_bytes", done.stdout) == [400000] * 3
    checks = json.loads(re.search(r"^\{.*\}", done.stdout, re.MULTILINE | re.DOTALL)[0])["checks"]
    (nat,) = [check for check in checks if check["check"] == "nat"]
    assert "sees 172.17.0.2 as 198.18.0.1" in nat["finding"]
    return done.stderr, nat["result"]


@pytest.mark.usefixtures("lab")
@pytest.mark.forks
class TestContainers:
    # In a small range, a dial meets the caller's own port, and so a wrong key.
    @pytest.mark.parametrize("ports", ["", "30000-30009"])
    def test_behind_bridges(self, ports):
        log, result = in_containers(f"export NETFOLD_PORTS={ports}")
        assert ISOLATED in log and result == "warning"

    def test_with_published_ports(self):
        log, result = in_containers("published=1; export NETFOLD_PORTS=20000-20099")
        assert ISOLATED not in log and result == "ok"


@pytest.mark.long
@pytest.mark.forks
@pytest.mark.usefixtures("lab")
def test_the_doctor_tests_an_isolated_job_and_no_ring():
    doctor = f"NETFOLD_SIZE=3 {NETFOLD} doctor --time 5ms"
    ranks = " ".join(f"inside {i + 1} env NETFOLD_RANK={i} {doctor} &" for i in range(3))
    done = netfold("lab", "star:hosts=3", "--once", "sh", "-ec", f"{CONTAINERS}{ranks} wait")
    assert "the ranks cannot reach each other" in done.stdout, done.stdout + done.stderr
    assert "should reach" in done.stdout and "ring's" not in done.stdout
