"""Jobs that follow a plan, or measure their split."""

import json
import socket

import pytest

from harness import (
    ACTOR,
    INVALID,
    MISMATCH,
    NETFOLD,
    NETWORK,
    ONLY_UDP,
    eventually,
    firewall,
    netfold,
    succeed,
    values,
)

SCRIPT = "sum=1000000 sum=1 burst=12 sparse=2"
IN_LAB = [pytest.mark.usefixtures("lab"), pytest.mark.forks]
RACKS = "leafspine:leaves=2,spines=2,hosts=2"


def in_lab(test):
    for mark in IN_LAB:
        test = mark(test)
    return test


def write_plan(cluster, workers, parents, addresses):
    job = {"name": "j", "workers": workers, "trees": [{"share": 1, "parents": parents}]}
    nodes = {name: {"address": getattr(at, "address", at)} for name, at in addresses.items()}
    path = cluster.folder / "plan.json"
    path.write_text(json.dumps({"version": 1, "jobs": [job], "nodes": nodes}))
    return path


def start(cluster, path, nodes, script, **variables):
    places = [{"NETFOLD_NODE": node} for node in nodes]
    return cluster.job(len(nodes), script, [], each=places, NETFOLD_PLAN=path, **variables)


@pytest.fixture
def tiers(cluster):
    """a and b under `low`, c under a relay, and both of those under `top`."""
    threads = {"top": 3, "low": 2, "relay": 1}
    aggregators = {name: cluster.aggregator("--threads", threads[name]) for name in threads}
    parents = {"a": "low", "b": "low", "c": "relay", "low": "top", "relay": "top"}
    return write_plan(cluster, list("abc"), parents, aggregators), aggregators


@pytest.mark.parametrize(
    ("nodes", "copies"),
    [
        ("abc", [2, 2, 1]),
        ("cbaa", [2, 2, 1]),
        ("ab", [0, 2, 0]),
        ("abx", [2, 2, 0]),
    ],
    ids=["as planned", "two on a worker", "a smaller job", "a stranger"],
)
def test_aggregators_fold_what_the_plan_gives_them(cluster, tiers, nodes, copies):
    outcomes = start(cluster, tiers[0], nodes, "sum=1000000").expect(0, "ok")
    assert [each.folded() / 4e6 for each in tiers[1].values()] == copies
    assert ("1 of 3 ranks match no worker" in outcomes[0].log) == ("x" in nodes)


def test_every_kind_of_operation_crosses_inner_aggregators(cluster, tiers):
    start(cluster, tiers[0], "abc", f"{SCRIPT} every=901").succeed()


def test_ordered_warns_only_when_a_planners_trees_change(cluster, closed_address):
    top = cluster.aggregator()
    parents = {"a": "low", "b": "low", "low": "top"}
    path = write_plan(cluster, list("ab"), parents, {"top": top, "low": closed_address})
    planned = start(cluster, path, "ab", "sum=9", NETFOLD_REPRODUCIBLE="ordered")
    assert "can change the bits of ordered sums" in planned.expect(0, "ok")[0].log
    plain = cluster.job(2, "sum=9", [closed_address, top], NETFOLD_REPRODUCIBLE="ordered")
    log = plain.expect(0, "ok")[0].log
    assert "running without aggregator" in log and "bits" not in log


def test_children_of_a_missing_aggregator_move_up(cluster, closed_address):
    top = cluster.aggregator()
    parents = {"a": "top", "b": "low", "c": "low", "low": "top"}
    path = write_plan(cluster, list("abc"), parents, {"top": top, "low": closed_address})
    outcomes = start(cluster, path, "abc", "sum=1000000").expect(0, "ok")
    assert top.folded() == 12e6 and "running without aggregator" in outcomes[0].log


@pytest.mark.parametrize("by", ["address", "hostname", "nothing"])
def test_a_rank_finds_its_worker(cluster, by):
    aggregator = cluster.aggregator()
    own = f"{socket.gethostname().split('.')[0].upper()}.example" if by == "hostname" else "own"
    addresses = {"agg": aggregator} | ({own: "127.0.0.1"} if by == "address" else {})
    path = write_plan(cluster, ["other", own], {"other": "agg", own: "agg"}, addresses)
    log = start(cluster, path, [None, "other"], "sum=1000000").expect(0, "ok")[0].log
    assert aggregator.folded() == 8e6 and ("match no worker" in log) == (by == "nothing")


def test_a_job_that_matches_no_worker_runs_without_the_plan(cluster, tiers):
    assert "as if it had no plan" in start(cluster, tiers[0], "xy", SCRIPT).expect(0, "ok")[0].log
    assert all(each.folded() > 0 for each in tiers[1].values())


def test_an_aggregator_without_nodes_keeps_no_memory(cluster, tiers):
    job = start(cluster, tiers[0], "ab", "sum=1 pause")
    job.await_pause()
    daemons = tiers[1].values()
    eventually(lambda: [each.metrics()["netfold_jobs"] for each in daemons] == [0, 1, 0])
    job.resume()
    job.succeed()


def test_settings_that_cannot_work(cluster, tiers):
    other = cluster.folder / "other.json"
    other.write_text(tiers[0].read_text().replace('"b": "low"', '"b": "relay"'))
    start(cluster, tiers[0], "abc", "join", odd={"NETFOLD_PLAN": other}).expect(
        MISMATCH, "disagree on NETFOLD_PLAN"
    )
    start(cluster, cluster.key, "a", "join").expect(INVALID, "NETFOLD_PLAN: .*line 1")
    listed = [tiers[1]["top"]]
    cluster.job(2, "join", listed, odd={"NETFOLD_SPLIT": "auto"}).expect(MISMATCH, "NETFOLD_SPLIT")
    cluster.job(1, "join", listed, NETFOLD_SPLIT="even").expect(INVALID, "not one of: auto equal")


@pytest.mark.parametrize(
    ("mode", "wire"),
    [
        ("off", "native"),
        ("invariant", "native"),
        ("ordered", "native"),
        ("default", "bf16"),
        ("default", "fixed32"),
        ("default", "int8"),
    ],
)
@pytest.mark.single_threaded
def test_measuring_changes_no_result(cluster, mode, wire):
    modes = {"NETFOLD_REPRODUCIBLE": mode, "NETFOLD_WIRE": wire}
    aggregators = [cluster.aggregator(), cluster.aggregator()]
    script = "inexact=3000000 burst=12 sparse=2 counter=offloaded_bytes counter=contributed_bytes"
    measured, equal = (
        cluster.job(3, script, aggregators, NETFOLD_SPLIT=how, **modes).succeed()
        for how in ("auto", "equal")
    )
    assert values("offloaded_bytes", measured) != values("contributed_bytes", measured)
    assert mode == "off" or values("hash", measured) == values("hash", equal)


def test_a_mismatch_shows_while_measuring(cluster):
    script = "0:sum=1000000 1:sum=9"
    job = cluster.job(2, script, [cluster.aggregator()], NETFOLD_SPLIT="auto")
    job.expect(MISMATCH, r"disagree on the count \(rank . passed (9|1000000)\)")


@in_lab
@pytest.mark.parametrize(
    "words",
    [
        "fattree:k=4,agg_rate=50G,workers=6",
        f"{RACKS},ipv6=on,agg=leaf --routing ecmp",
        f"{RACKS},loss=1% --per-host 2",
        "bcube:n=2,k=1,agg=none",
        "star:hosts=5,servers=2,agg=none --algo lbmm",
    ],
)
def test_the_lab_runs_any_topology(words):
    output = succeed("lab", *words.split(), ACTOR, *SCRIPT.split(), "counter=offloaded_bytes")
    assert (min(values("offloaded_bytes", output)) > 0) == ("bcube" not in words)


@in_lab
@pytest.mark.parametrize(("relay", "copies"), [("spine1", [1, 0]), ("spine2", [0, 1])])
def test_a_relay_forces_the_route(tmp_path, relay, copies):
    parents = {"h1": "leaf1", "h2": "leaf1", "h3": "leaf2", "h4": "leaf2"}
    tree = {"share": 1, "parents": parents | {"leaf1": relay, relay: "leaf2"}}
    path = tmp_path / "plan.json"
    path.write_text(json.dumps({"version": 1, "jobs": [{"name": "allreduce", "trees": [tree]}]}))
    show = "0:system=ip netns exec leaf1 awk '/spine/ {print \"sent=\" $10}' /proc/net/dev"

    def copies_sent(compress):
        command = ["lab", RACKS, "--plan", path, ACTOR, "sum=2000000", show]
        return [sent / 8e6 for sent in values("sent", succeed(*command, NETFOLD_COMPRESS=compress))]

    assert copies_sent("off") == pytest.approx(copies, abs=0.08)
    assert sum(copies_sent("on")) < 0.8  # aggregators compress what they pass on


@in_lab
@pytest.mark.parametrize(
    ("rule", "outcome"),
    [
        ("udp length gt 1400", "1296-byte blocks"),
        ("meta l4proto udp", "UDP is blocked between agg"),
    ],
)
def test_edges_between_aggregators_are_tested(tmp_path, rule, outcome):
    tree = {"share": 1, "parents": {"h1": "ps1", "h2": "ps2", "ps1": "ps2"}}
    path = tmp_path / "plan.json"
    path.write_text(json.dumps({"version": 1, "jobs": [{"name": "allreduce", "trees": [tree]}]}))
    setup = f"0:system=ip netns exec ps2 {firewall(f'ip saddr ps1 {rule} drop')}"
    lab = ["lab", "star:hosts=2,spares=2", "--plan", path, ACTOR, setup, "sum=100000"]
    timeout = 3 if "blocked" in outcome else None
    done = netfold(*lab, NETFOLD_STATS=1, NETFOLD_REQUIRE=1, NETFOLD_TIMEOUT=timeout, **ONLY_UDP)
    assert outcome in done.stdout + done.stderr
    assert (f"error {NETWORK}" in done.stdout) == ("blocked" in outcome)


@in_lab
def test_the_lab_keeps_to_a_load_and_an_aggregators_rate(tmp_path):
    path = tmp_path / "odd names.yaml"
    for agg, load, mbits in [("{rate: 80M}", "0", 40), ("{}", "960M", 40)]:
        path.write_text(
            f"nodes: {{'a b; $(x)': , h2: , '../s': {{role: switch, agg: {agg}}}}}\n"
            f"links: [{{a: ['a b; $(x)', h2], b: '../s', rate: 1G, load: {load}}}]\n"
            "jobs: [{workers: ['a b; $(x)', h2], workers_fold: no}]"
        )
        bench = [NETFOLD, "bench", "allreduce", "-b", "1M", "-e", "1M", "-n", 1, "-w", 0, "--json"]
        done = netfold("lab", path, *bench)
        assert done.stderr == ""
        assert json.loads(done.stdout)["results"][0]["in_place"]["algbw_GBps"] * 8000 < 1.1 * mbits
