"""Keys, quotas, and what a peer cannot do without the right key."""

import json
import re
import resource
import signal
import socket
from contextlib import ExitStack

import pytest

from harness import ACTOR, INVALID, KEY, eventually, freeze, netfold, succeed, values

ID = "0102030405060708"
AT_RANK_0 = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 19610}


def governed(cluster, lines, aggregators=1):
    policy = cluster.folder / "tenants.conf"
    policy.write_text(f"version 1\n{lines}\n")
    controller = cluster.controller("--tenants", policy)
    return (
        policy,
        controller,
        [cluster.aggregator(controller=controller) for _ in range(aggregators)],
    )


def status(cluster, controller, key):
    return json.loads(succeed("status", "--json", **cluster.towards(controller, key)))


def test_a_tenant_sees_and_spends_only_its_own(cluster):
    lines = "tenant ann memory=8MiB weight=2\ntenant * jobs=1"
    _, controller, aggregators = governed(cluster, lines, aggregators=2)
    keys = {name: cluster.tenant(name) for name in ("ann", "bob")}
    jobs = []
    for name, weight in (("ann", 9), ("ann", 0.5), ("bob", None), ("bob", None)):
        script = "sum=100000 pause counter=offloaded_bytes"
        variables = {"NETFOLD_KEY_FILE": keys[name], "NETFOLD_WEIGHT": weight}
        jobs.append(cluster.job(2, script, controller, NETFOLD_JOB="same", **variables))
        jobs[-1].await_pause()

    def seen(key):
        listed = status(cluster, controller, key)["jobs"]
        return [(job["tenant"], job["weight"], len(job["aggregators"])) for job in listed]

    assert seen(keys["ann"]) == [("ann", 2, 1), ("ann", 0.5, 0)]
    assert seen(keys["bob"]) == [("bob", 1, 2), ("bob", 1, 0)]
    assert seen(cluster.key) == seen(keys["ann"]) + seen(keys["bob"])
    assert "bob" not in succeed("status", "--json", **cluster.towards(controller, keys["ann"]))
    assert "ann has 8MiB of 8MiB" in succeed("status", **cluster.towards(controller, keys["ann"]))
    assert sum(each.folded() for each in aggregators) == 2 * 800_000
    for job, offloaded in zip(jobs, (400_000, 0, 400_000, 0), strict=True):
        job.resume()
        assert values("offloaded_bytes", job.succeed()) == [offloaded] * 2


def test_a_tenant_cannot_go_round_the_controller(cluster):
    _, controller, (aggregator,) = governed(cluster, "")
    ann, bob = cluster.tenant("ann"), cluster.tenant("bob")
    job = cluster.busy(2, controller, NETFOLD_KEY_FILE=ann)
    anns = controller.state()["jobs"][0]["id"]

    def attempt(daemon, *messages):
        return cluster.speak(daemon, *messages, key=bob).refusal()

    announce = {"type": "announce", "location": {"address": "127.0.0.1:9"}, "job_memory": 9}
    assert "only the operator's key" in attempt(controller, announce)
    assert "another key" in attempt(
        controller, {"type": "admit", "job": anns, "size": 1, "hosts": 1}
    )
    for claimed in (anns, ID):
        lease = {"type": "open", "token": ID, "job": claimed, "asked": aggregator.address}
        assert "has not given it" in attempt(aggregator, lease)
    assert aggregator.metrics()["netfold_jobs"] == 1
    result = job.finish()
    assert result["failovers"] == result["replans"] == 0
    assert (
        "operator's key" in netfold("agg", "--listen", "127.0.0.1:0", NETFOLD_KEY_FILE=bob).stderr
    )
    done = netfold("keygen", "--tenant", "eve", cluster.folder / "eve", NETFOLD_KEY_FILE=bob)
    assert done.returncode == 1 and not (cluster.folder / "eve").exists()
    cluster.job(1, "sum=1", [cluster.aggregator()], NETFOLD_KEY_FILE=bob, **AT_RANK_0).expect(
        KEY, "wrong key"
    )


def test_a_false_claim_to_regions_is_not_believed(cluster):
    _, controller, (aggregator,) = governed(cluster, "tenant bob memory=0")
    claim = {"aggregators": [{"address": aggregator.address}]}
    admit = {"type": "admit", "job": ID, "size": 2, "hosts": 2, "running": True}
    ranks = {"type": "ranks", "ranks": [{}, {}], "assigned": True, "assignment": claim}
    leader = cluster.speak(controller, admit, ranks, key=cluster.tenant("bob"))
    assert leader.receive() == {"type": "assign", "why": "its tenant's quota is used up"}


def test_a_tenant_starts_while_the_controller_is_away(cluster, closed_address):
    aggregators = [cluster.aggregator(controller=cluster.controller())]
    own = {"NETFOLD_KEY_FILE": cluster.tenant("ann")}
    cluster.job(2, "sum=9", aggregators, **own).expect(INVALID, "a tenant's ranks meet at")
    assert "set NETFOLD_CONTROLLER\n" in succeed("doctor", **own)
    away = AT_RANK_0 | {"NETFOLD_CONTROLLER": closed_address, "MASTER_PORT": 19612}
    cluster.job(2, "sum=9", aggregators, **away, **own).succeed()


def test_a_tenant_runs_local_ranks_with_their_own_key(cluster):
    script = ["sum=9", "counter=offloaded_bytes"]
    output = succeed("run", "-n", 2, ACTOR, *script, NETFOLD_KEY_FILE=cluster.tenant("ann"))
    assert values("offloaded_bytes", output) == [36, 36]


def test_a_serial_alone_revokes_its_key(cluster):
    lost, fresh = cluster.tenant("ann"), cluster.tenant("ann")
    serial = re.search("/ann/(.*)", lost.read_text())[1]
    controller = governed(cluster, f"revoke {serial}", aggregators=0)[1]
    assert "is revoked" in netfold("status", **cluster.towards(controller, lost)).stderr
    assert status(cluster, controller, fresh)["jobs"] == []


def test_a_quota_holds_across_a_restart(cluster):
    policy, controller, (first,) = governed(cluster, "tenant ann jobs=1")
    own = {"NETFOLD_KEY_FILE": cluster.tenant("ann")}
    cluster.job(2, "sum=9 pause", controller, **own).await_pause()
    controller.kill()
    freeze(first.process)
    again = cluster.controller("--tenants", policy, listen=controller.address)
    cluster.aggregator(controller=again)
    second = cluster.job(2, "sum=9 counter=offloaded_bytes", again, **own)
    eventually(lambda: len(again.state()["jobs"]) == 2)
    early = again.events("job assigned") and again.state()["uptime_seconds"] < 3
    first.process.send_signal(signal.SIGCONT)
    assert not early and second.succeed()


def test_a_tenant_is_the_same_in_any_letter_case(cluster):
    assert "/vision/" in cluster.tenant("ViSion").read_text()


def test_a_planned_job_moves_in_when_its_tenants_quota_frees(cluster):
    policy = cluster.folder / "tenants.conf"
    policy.write_text("version 1\ntenant ann jobs=1")
    controller = cluster.controller("star:hosts=3,rate=1G", "--tenants", policy)
    aggregator = cluster.aggregator(controller=controller, NETFOLD_NODE="switch")
    nodes = [{"NETFOLD_NODE": f"h{number}"} for number in (1, 2, 3)]
    settings = {"each": nodes, "NETFOLD_KEY_FILE": cluster.tenant("ann")}
    first = cluster.job(3, "sum=1 pause", controller, NETFOLD_REQUIRE=1, **settings)
    first.await_pause()
    second = cluster.busy(3, controller, **settings)
    assert aggregator.folded() == 12
    first.ranks[0].kill()
    aggregator.await_folding()
    second.finish()


def test_a_key_renamed_to_another_tenants_is_wrong(cluster):
    controller = cluster.controller()
    key = cluster.tenant("ann")
    key.write_text(key.read_text().replace("/ann/", "/bob/"))
    for wrong in (key, ""):
        done = netfold("status", NETFOLD_CONTROLLER=controller.address, NETFOLD_KEY_FILE=wrong)
        assert done.returncode == 1 and "wrong key" in done.stderr and done.stdout == ""


def test_a_revoked_key_loses_its_regions_but_not_its_job(cluster):
    policy, controller, (aggregator,) = governed(cluster, "")
    lost, fresh = cluster.tenant("ann"), cluster.tenant("ann")
    job = cluster.busy(2, controller, NETFOLD_KEY_FILE=lost)
    policy.write_text(f"version 1\nrevoke {re.search('name: (.*)', lost.read_text())[1]}\n")
    controller.process.send_signal(signal.SIGHUP)
    eventually(lambda: aggregator.metrics()["netfold_jobs"] == 0)
    cluster.job(2, "sum=1", controller, NETFOLD_KEY_FILE=lost).expect(KEY, "is revoked")
    cluster.job(2, "sum=1", controller, NETFOLD_KEY_FILE=fresh, NETFOLD_REQUIRE=1).succeed()
    assert "is revoked" in job.finish()["log"]


def test_two_operator_keys_overlap(cluster):
    new = cluster.folder / "new.key"
    succeed("keygen", new)
    controller = cluster.controller("--also-key", new)
    aggregator = cluster.aggregator(
        "--also-key", cluster.key, controller=controller, NETFOLD_KEY_FILE=new
    )
    for key in (cluster.key, new, cluster.tenant("ann")):
        cluster.job(2, "sum=1000", controller, NETFOLD_KEY_FILE=key).succeed()
    assert aggregator.folded() == 3 * 8000


def test_idle_connections_starve_nobody(cluster):
    controller = cluster.controller()
    aggregator = cluster.aggregator(controller=controller)
    resource.prlimit(controller.process.pid, resource.RLIMIT_NOFILE, (64, 64))
    with ExitStack() as idlers:
        for number in range(100):
            idler = idlers.enter_context(socket.create_connection(("127.0.0.1", controller.port)))
            idler.sendall(b"\x16\x03\x01"[: number % 4])
        cluster.job(2, "sum=1000", controller, NETFOLD_REQUIRE=1).succeed()
    assert aggregator.folded() == 8000


@pytest.mark.single_threaded
@pytest.mark.parametrize(
    "saved",
    [
        b"version 1\ntenant ann memory=16MiB jobs=3 weight=2\n",
        b"\xef\xbb\xbf\r\n# quotas\r\nVERSION: 1\r\n\r\n"
        b"Tenant ANN, Memory = 16mib; jobs:3\tweight 2 # !",
        "version 1\rtenant 'ann' memory=16 MiB jobs=3 weight=2.0\r".encode("utf-16"),
    ],
    ids=["plain", "windows", "utf-16"],
)
def test_the_tenants_file_as_people_save_it(cluster, saved):
    (cluster.folder / "tenants").write_bytes(saved)
    controller = cluster.controller("--tenants", cluster.folder / "tenants")
    (ann,) = status(cluster, controller, cluster.tenant("ann"))["tenants"]
    assert (ann["memory_quota_bytes"], ann["jobs_quota"], ann["weight"]) == (16 << 20, 3, 2)


@pytest.mark.single_threaded
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        ("tenant a", "line 1: the file must start with 'version 1'"),
        ("version 2", "it has version 2"),
        ("version 1\n\ntenant a speed=1", "line 3: 'speed' is not one of"),
        ("version 1\ntenant a jobs", "line 2: jobs: ''"),
        ("version 1\ntenant a\ntenant A", "line 3: tenant 'A' comes twice"),
        ("version 1\nrevoke a/0123abcd", "line 2: 'a/0123abcd' is neither"),
        ("version 1\nrevoke cluster/a", "line 2: 'cluster/a' is neither"),
        ("version 1\nrevoke cluster/a/0123abc", "line 2: 'cluster/a/0123abc' is neither"),
        ("version 1\nrevoke cluster-5c1f09e2", "line 2: 'cluster-5c1f09e2' is a cluster key"),
        ("version 1\ntenant a memory=1,5G", "line 2: '5G' is not one of"),
        ("version 1\nrevoke", "line 2: a line is"),
    ],
)
def test_a_bad_tenants_file(tmp_path, text, cause):
    (tmp_path / "tenants").write_text(text)
    flags = ["--listen", "127.0.0.1:0", "--http", "none", "--tenants", tmp_path / "tenants"]
    done = netfold("controller", *flags)
    assert done.returncode == 1 and cause in done.stderr
