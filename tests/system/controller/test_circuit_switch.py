"""The driver of the circuit switch, and the controller's changes of circuits under running jobs."""

import json
import signal
from collections import Counter

import pytest

from circuit_switch import PORTS, CircuitSwitch
from harness import ACTOR, NETFOLD, Peer, eventually, netfold, succeed, values

pytestmark = pytest.mark.single_threaded

RACKS = "optical:racks=4,hosts=2,rate=400M,ports=2,circuit=100M,reconfigure=20ms"


@pytest.fixture
def switch():
    with CircuitSwitch() as server:
        yield server
        server.shutdown()


def circuits_of(switch):
    """Rack r has the ports 2r - 1 and 2r."""
    duplex = [
        (port, output - PORTS)
        for port, output in dict(switch.connections).items()
        if port < output - PORTS <= 8 and switch.connections.get(output - PORTS) == port + PORTS
    ]
    return sorted((f"tor{(a + 1) // 2}", f"tor{(b + 1) // 2}") for a, b in duplex)


def listed(state):
    return sorted((circuit["a"], circuit["b"]) for circuit in state.get("circuits", []))


def apply(switch):
    flags = ["--ocs", switch.address, "--ocs-timeout", "300ms" if switch.fault else "60s"]
    return netfold("optics", "apply", RACKS, *flags, "--json")


def test_it_changes_only_what_it_must(switch):
    others = {15: 32, 16: 31}
    switch.connections = others | {1: 18, 2: 17}
    done = apply(switch)
    assert done.returncode == 0, done.stderr
    assert circuits_of(switch) == listed(json.loads(done.stdout))
    assert circuits_of(switch) == listed(json.loads(succeed("plan", RACKS, "--json")))
    assert others.items() <= switch.connections.items()
    assert [verb for verb, _ in switch.changes] == ["sub", "add"]
    assert apply(switch).returncode == 0 and len(switch.changes) == 2


OUTSIDE = [{1: 31, 15: 17}, {1: 31}, {15: 17}]  # Port 1 is tor1's, and port 15 is nobody's.


@pytest.mark.parametrize("theirs", OUTSIDE)
def test_a_port_that_leads_outside_the_topology_is_not_taken(switch, theirs):
    switch.connections = dict(theirs)
    done = apply(switch)
    assert not switch.changes and done.returncode == 1
    assert "'tor1' needs its port 1, which is connected to port 15" in done.stderr


def test_no_switch_is_contacted_unless_it_is_meant(switch):
    output = succeed("optics", "apply", RACKS, "--dry-run", "--ocs", switch.address)
    assert output.startswith(":oxc:swit:conn:add (@") and not switch.changes
    assert "--ocs, or --dry-run" in netfold("optics", "apply", RACKS).stderr


@pytest.mark.parametrize(
    ("fault", "complaint", "lit"),
    [
        ("refuses", "Execution error", 0),
        ("part", "applied only a part: 1 of the 4", 1),
        ("late", "does not answer in time", 4),
    ],
)
def test_after_a_fault_the_state_is_read_back(switch, fault, complaint, lit):
    switch.fault = fault
    done = apply(switch)
    assert done.returncode == 1 and complaint in done.stderr and switch.address in done.stderr
    assert len(listed(json.loads(done.stdout))) == lit == len(circuits_of(switch))


def test_a_mute_switch_is_an_error(switch):
    switch.fault = "mute"
    assert "does not answer in time" in apply(switch).stderr


def start(cluster, *flags):
    controller = cluster.controller(RACKS, *flags)
    for rack in range(1, 5):
        cluster.aggregator(controller=controller, NETFOLD_NODE=f"tor{rack}")
    return controller


def busy_on(cluster, controller, hosts, **variables):
    each = [{"NETFOLD_NODE": f"h{host}"} for host in hosts]
    return cluster.busy(len(hosts), controller, each=each, **variables)


def test_the_controller_plans_on_what_it_reads_back(cluster, switch):
    switch.fault = "part"
    controller = start(cluster, "--ocs", switch.address)
    job = busy_on(cluster, controller, "1234")

    def planned():
        return controller.state()["jobs"][0].get("planned_bps")

    eventually(lambda: controller.events("switch failed") and planned() == 10**8)
    switch.connections.clear()
    switch.fault = None
    eventually(lambda: planned() == 2 * 10**8)
    assert listed(controller.state()) == circuits_of(switch) == 2 * [("tor1", "tor2")]
    assert controller.metrics()["netfold_controller_switch_failures_total"] >= 1
    assert job.finish()["offloaded_bytes"] > 0


@pytest.mark.parametrize("theirs", OUTSIDE)
def test_the_controller_uses_the_ports_that_others_leave(cluster, switch, theirs):
    switch.connections = dict(theirs)
    controller = start(cluster, "--ocs", switch.address)
    job = busy_on(cluster, controller, "1234")
    eventually(lambda: controller.state()["jobs"][0].get("planned_bps"))
    assert theirs.items() <= switch.connections.items()
    assert switch.connections[2] == 19 and ("tor1", "tor2") in circuits_of(switch)
    assert controller.events("ports connected outside the topology")[0]["ports"] == 1
    assert not controller.events("switch failed")
    job.finish()


def test_a_rack_whose_ports_all_lead_outside_gets_no_circuit(cluster, switch):
    switch.connections = {1: 31, 2: 32}
    controller = start(cluster, "--ocs", switch.address)
    busy_on(cluster, controller, "1234").finish()
    assert not switch.changes and not controller.events("switch failed")


def test_a_switch_that_has_not_answered_is_not_taken_to_be_empty(cluster, switch):
    switch.fault = "mute"
    switch.connections = {1: 19, 3: 17}
    controller = cluster.controller(RACKS, "--ocs", switch.address, "--ocs-timeout", "500ms")
    eventually(lambda: controller.events("switch failed"))
    assert "circuits" not in controller.state()
    switch.fault = None
    eventually(lambda: listed(controller.state()) == [("tor1", "tor2")])
    assert not switch.changes


def test_a_topology_that_does_not_suit_the_switch_is_not_reloaded(cluster):
    path = cluster.folder / "racks.yaml"
    path.write_text(succeed("topo", RACKS, "--yaml"))
    controller = cluster.controller(path, "--dry-run")
    path.write_text(succeed("topo", "star:hosts=2,rate=1G", "--yaml"))
    controller.process.send_signal(signal.SIGHUP)
    eventually(lambda: controller.events("not reloaded"))
    assert "optical ports" in controller.events("not reloaded")[0]["why"]


def test_a_job_that_holds_starts_no_operation_on_a_new_plan(cluster):
    """The test takes the controller's place."""
    controller, aggregator = cluster.controller(), cluster.aggregator()
    job = cluster.busy(2, controller)
    controller.kill()
    leader = Peer(cluster.openssl("s_server", "-nocert", "-accept", controller.address))
    reports = (Counter(each) for _, each in leader.frames() if each["type"] == "report")
    assert leader.receive()["type"] == "admit"
    leader.send({"type": "clear", "number": 1, "hold": True})
    held = next(each for each in reports if each["cleared"] == 1)
    leader.send({"type": "assign", "aggregators": [{"address": aggregator.address}]})
    next(each for each in reports if each["epoch"] > held["epoch"])
    assert next(reports)["contributed_bytes"] == held["contributed_bytes"]
    leader.send({"type": "clear", "number": 2})
    aggregator.await_folding()
    job.finish()


def test_a_dry_run_prints_its_commands(cluster):
    controller = start(cluster, "--dry-run")
    job = busy_on(cluster, controller, "1234")
    assert controller.process.stdout.readline().startswith(b":oxc:swit:conn:add (@")
    job.finish()


@pytest.mark.forks
@pytest.mark.usefixtures("lab")
def test_in_the_lab_a_running_job_leaves_a_circuit_before_it_goes_dark(tmp_path):
    """Racks 1 to 3 are a triangle. A job between racks 1 and 4 needs a port of it."""
    script = tmp_path / "jobs.sh"
    script.write_text(f"""
        job() {{
            name=$1 hosts=$2 rank=0; shift 2
            for host in $hosts; do
                NETFOLD_JOB=$name NETFOLD_SIZE=$(echo $hosts | wc -w) NETFOLD_RANK=$rank \\
                    ip netns exec h$host {ACTOR} "$@" </dev/null >{tmp_path}/$name.$rank &
                rank=$((rank + 1))
            done
        }}
        state() {{ ip netns exec h1 {NETFOLD} status --json | tr -d '\\n'; echo; }}
        job first "1 2 3 4 5 6" sum=1 "0:system=touch {tmp_path}/up" \\
            $(yes sum=100000 | head -150) counter=failovers counter=offloaded_bytes
        until [ -e {tmp_path}/up ]; do sleep 0.05; done
        state
        job second "1 2 7 8" sum=100000 "0:system=touch {tmp_path}/in" sleep=0.5 sum=1
        until [ -e {tmp_path}/in ]; do sleep 0.05; done
        state
        wait
    """)
    output = succeed("lab", RACKS, "--controller", "--once", "sh", script)
    before, after = (listed(json.loads(line)) for line in output.splitlines())
    assert before == [("tor1", "tor2"), ("tor1", "tor3"), ("tor2", "tor3")]
    assert ("tor1", "tor4") in after and not set(before) <= set(after)
    logs = [path.read_text() for path in sorted(tmp_path.glob("*.[0-9]"))]
    assert len(logs) == 10 and all(log.endswith("ok\n") for log in logs), logs
    assert values("failovers", logs[0]) == [0]
    assert values("offloaded_bytes", logs[0]) == [60_000_004]
