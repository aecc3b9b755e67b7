"""The controller: admission, regions, plans, and its own death."""

import json
import signal

import pytest

from harness import ACTOR, NETFOLD, SYSTEM, eventually, netfold, succeed, values

RACKS = """version: 1
nodes:
  h[1-4]: {role: host}
  tor[1-2]: {role: switch, agg: {}}
  spine: {role: switch}
links:
  - {a: "h[1-2]", b: tor1, rate: 1Gbit}
  - {a: "h[3-4]", b: tor2, rate: 1Gbit}
  - {a: "tor[1-2]", b: spine, rate: 1Gbit}
"""
ON_RACKS = [{"NETFOLD_NODE": f"H{number}"} for number in range(1, 5)]


def only_job(controller):
    return (controller.state()["jobs"] or [{}])[0]


def racks(cluster):
    path = cluster.folder / "racks.yaml"
    path.write_text(RACKS)
    controller = cluster.controller(path)
    tors = [cluster.aggregator(controller=controller, NETFOLD_NODE=f"tor{i}") for i in (1, 2)]
    return path, controller, tors


def test_jobs_get_regions_and_give_them_back(cluster):
    controller = cluster.controller()
    aggregators = [cluster.aggregator(controller=controller) for _ in range(2)]
    jobs = [cluster.job(2, "join pause repeat=10", controller) for _ in range(3)]
    for job in jobs:
        job.await_pause()
    state = json.loads(succeed("status", "--json", **cluster.towards(controller)))
    assert [each["regions_taken"] for each in state["aggregators"]] == [3, 3]
    assert [each["state"] for each in state["jobs"]] == ["offloaded"] * 3
    for job in jobs:
        job.resume()
        job.succeed()
    assert sum(each.folded() for each in aggregators) == 3 * 2 * 10 * 80_000
    eventually(lambda: not any(each["regions_taken"] for each in controller.state()["aggregators"]))
    assert controller.metrics()["netfold_controller_jobs"] == 0
    assert controller.get("/healthz") == (200, "ok\n")


def test_a_job_waits_for_memory_on_its_own_ranks(cluster):
    controller = cluster.controller()
    aggregator = cluster.aggregator("--memory", "8MiB", controller=controller)
    first = cluster.busy(2, controller)
    second = cluster.busy(2, controller)
    assert "unaided: the aggregators' memory is taken" in succeed(
        "status", **cluster.towards(controller)
    )
    cluster.job(2, "sum=1", controller, NETFOLD_REQUIRE=1).expect(SYSTEM, "memory is taken")
    assert first.finish()["replans"] == 0
    aggregator.await_folding()
    result = second.finish()
    assert result["offloaded_bytes"] > 0 and result["replans"] == 1 and result["log"] == ""


def test_an_upgrade_disturbs_no_job(cluster):
    controller = cluster.controller()
    old = cluster.aggregator(controller=controller)
    job = cluster.busy(3, controller)
    new = cluster.aggregator(controller=controller)
    old.process.terminate()
    assert old.process.wait(timeout=60) == 0
    new.await_folding()
    assert job.finish()["failovers"] == 0


def test_the_advertised_address_is_handed_to_the_ranks(cluster):
    controller = cluster.controller()
    aggregator = cluster.aggregator(
        "--advertise", "127.0.0.9", listen="0.0.0.0:0", controller=controller
    )
    job = cluster.busy(2, controller)
    assert only_job(controller)["aggregators"] == [f"127.0.0.9:{aggregator.port}"]
    assert job.finish()["offloaded_bytes"] > 0


def test_jobs_outlive_the_controller_and_a_new_one_learns_of_them(cluster):
    path, controller, tors = racks(cluster)
    job = cluster.busy(4, controller, each=ON_RACKS, NETFOLD_JOB="long")
    eventually(lambda: only_job(controller)["counters"].get("offloaded_bytes"))
    before = only_job(controller)
    controller.kill()
    tors[0].await_folding()
    again = cluster.controller(path, listen=controller.address)
    eventually(lambda: only_job(again).get("trees") and only_job(again)["counters"])
    after = only_job(again)
    assert all(after[key] == before[key] for key in ("id", "name", "aggregators", "trees"))
    assert [each["regions_taken"] for each in again.state()["aggregators"]] == [1, 1]
    assert job.finish()["replans"] == before["counters"]["replans"]


def test_without_its_controller_a_job_takes_its_own_list(cluster, closed_address):
    aggregator = cluster.aggregator()
    outcomes = cluster.job(2, "sum=1000", [aggregator], NETFOLD_CONTROLLER=closed_address).expect(0)
    assert f"running without controller {closed_address}" in outcomes[0].log
    assert aggregator.folded() == 8000


def test_a_plan_follows_the_aggregators_and_the_topology(cluster):
    path, controller, tors = racks(cluster)
    job = cluster.busy(4, controller, each=ON_RACKS)
    eventually(lambda: only_job(controller)["planned_bps"] == 10**9)
    assert all(tree["parents"]["h3"] == "tor2" for tree in only_job(controller)["trees"])
    tors[1].await_folding()
    tors[1].kill()
    eventually(lambda: only_job(controller)["aggregators"] == [tors[0].address])
    assert only_job(controller)["planned_bps"] < 0.8e9
    tors[0].await_folding()
    cluster.aggregator(controller=controller, NETFOLD_NODE="tor2").await_folding()

    path.write_text("version: 1\nnodes: [")
    controller.process.send_signal(signal.SIGHUP)
    eventually(lambda: "racks.yaml, line" in str(controller.events("not reloaded")))
    path.write_text(RACKS.replace("tor[1-2]: {role: switch, agg: {}}", "tor[1-2]: {role: switch}"))
    controller.process.send_signal(signal.SIGHUP)
    eventually(lambda: only_job(controller)["aggregators"] == [])
    eventually(lambda: tors[0].metrics()["netfold_jobs"] == 0)
    assert job.finish()["failovers"] >= 1


def test_ranks_that_the_topology_lacks_still_get_aggregators(cluster):
    _, controller, tors = racks(cluster)
    cluster.job(2, "sum=100000", controller, NETFOLD_NODE="elsewhere").succeed()
    assert sum(tor.folded() for tor in tors) == 800_000


def test_an_ordered_job_keeps_its_trees_and_its_bits(cluster):
    controller = cluster.controller()
    first = cluster.aggregator(controller=controller)
    job = cluster.busy(3, controller, step="steady", NETFOLD_REPRODUCIBLE="ordered")
    second = cluster.aggregator(controller=controller)
    first.await_folding()
    assert only_job(controller)["aggregators"] == [first.address]
    assert job.finish()["replans"] == 0 and second.folded() == 0


def test_an_ordered_job_takes_its_aggregator_back(cluster):
    controller = cluster.controller()
    first = cluster.aggregator(controller=controller)
    job = cluster.busy(3, controller, NETFOLD_REPRODUCIBLE="ordered")
    first.kill()
    eventually(lambda: only_job(controller)["state"] == "unaided")
    cluster.aggregator(controller=controller, listen=first.address).await_folding()
    job.finish()


def test_a_new_controller_does_not_move_an_ordered_job(cluster):
    controller = cluster.controller()
    job = cluster.busy(3, controller, NETFOLD_REPRODUCIBLE="ordered")
    aggregator = cluster.aggregator(controller=controller)
    controller.kill()
    again = cluster.controller(listen=controller.address)
    eventually(lambda: again.state()["aggregators"] and only_job(again).get("state") == "unaided")
    assert job.finish()["replans"] == 0 and aggregator.folded() == 0


@pytest.mark.forks
@pytest.mark.usefixtures("lab")
def test_in_the_lab_nodes_are_matched_by_address_and_links_are_measured():
    headers = f"{{'Authorization': 'Bearer $({NETFOLD} token)'}}"
    request = f"u.Request('http://198.18.0.1:9410/state.json', None, {headers})"
    page = f"import urllib.request as u; print(u.urlopen({request}).read().decode())"
    script = ["sleep=1.5", "sum=100000", "counter=offloaded_bytes", f'0:system=python3 -c "{page}"']
    shape = "leafspine:leaves=2,spines=1,hosts=2,rate=1G"
    output = succeed("lab", shape, "--controller", ACTOR, *script, "sum=1", NETFOLD_REQUIRE=1)
    state = json.loads(next(line for line in output.splitlines() if line.startswith("{")))
    assert values("offloaded_bytes", output) == [400_000] * 4
    assert state["jobs"][0]["planned_bps"] == 10**9
    assert all(link["measured"] for link in state["topology"]["links"])


@pytest.mark.single_threaded
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["star:hosts=2"], "has no rate"),
        (["star:hosts=2,rate=1G", "--routing", "free"], "IP routes"),
    ],
)
def test_a_topology_that_cannot_be_planned_on_is_refused(flags, cause):
    done = netfold("controller", "--listen", "127.0.0.1:0", "--http", "none", *flags)
    assert done.returncode == 1 and cause in done.stderr
