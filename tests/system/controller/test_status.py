"""How the daemons show what leaders diagnose. Most leaders here are mocks."""

import json
import re
import shutil
import subprocess
import urllib.error
import urllib.request

import pytest

from browser import browse
from harness import HANG_TIMEOUT, NETFOLD, environment, eventually, netfold, succeed, token_of
from mock_leader import LATE, MockLeader, diagnosis

NEEDS_CHROMIUM = pytest.mark.skipif(not shutil.which("chromium"), reason="it is not installed")


def status(cluster, daemon, *flags, key=None):
    return succeed("status", "--agg", daemon.address, *flags, NETFOLD_KEY_FILE=key or cluster.key)


def state(cluster, daemon, *flags, key=None):
    return json.loads(status(cluster, daemon, "--json", *flags, key=key))


def listed(job):
    return [each["rank"] for each in job["rank_summaries"]]


@pytest.fixture(params=["controller", "aggregator"])
def leader(request, cluster):
    """Of jobs at either daemon."""
    return MockLeader(cluster, getattr(cluster, request.param)())


def test_either_daemon_shows_a_jobs_verdict_and_ranks(cluster, leader):
    leader.start(1, 4, "resnet")
    leader.tell(1, *(diagnosis(4, "resnet", second, culprit=3) for second in (1, 2, 3)))
    (job,) = state(cluster, leader.daemon)["jobs"]
    assert job["verdict"].items() >= {"cause": "late_rank", "rank": 3, "text": LATE}.items()
    assert (job["name"], job["ranks"], listed(job)) == ("resnet", 4, [0, 1, 2, 3])
    assert job["counters"]["contributed_bytes"] == 3 * 4 * 10**6
    text = status(cluster, leader.daemon)
    assert f"\nresnet: {LATE}\n" in text
    assert re.findall(r"^\* +(\d) +(\w+) +200 ms", text, re.MULTILINE) == [("3", "node3")]

    leader.end(1)
    after = state(cluster, leader.daemon, "--job", "resnet")
    (job,) = after["ended_jobs"]
    assert after["jobs"] == [] and job["verdict"]["text"] == LATE and len(listed(job)) == 4
    assert [point["rate_bps"] for point in job["history"]] == [job["rate_bps"]] * 3 == [8e6] * 3
    assert re.search(f"ENDED JOB.*\nresnet .*\n  {re.escape(LATE)}", status(cluster, leader.daemon))
    done = netfold(
        "status", "--agg", leader.daemon.address, "--job", "x", NETFOLD_KEY_FILE=cluster.key
    )
    assert done.returncode == 1 and "no job has the name or id 'x'" in done.stderr


def test_history_and_ended_jobs_have_limits(cluster, leader):
    for number in range(1, 23):
        leader.start(number, 1, f"job{number}")
        seconds = range(1, 311 if number == 22 else 2)
        leader.tell(number, *(diagnosis(1, f"job{number}", second) for second in seconds))
        leader.end(number)
    names = [job["name"] for job in state(cluster, leader.daemon)["ended_jobs"]]
    assert names == [f"job{number}" for number in range(22, 2, -1)]
    (job,) = state(cluster, leader.daemon, "--job", "job22")["ended_jobs"]
    assert [point["seconds"] for point in job["history"]] == list(range(11, 311))


def test_a_diagnosis_that_does_not_fit_ends_only_its_job(cluster, leader):
    leader.start(1, 2, "good")
    faults = [{"size": 3}, {"ranks": [{"rank": 2}]}, {"ranks": [{}, {}]}, {"verdict": {"rank": 2}}]
    for number, fault in enumerate(faults, start=2):
        leader.start(number, 2, "bad")
        leader.peer.send(diagnosis(2, "bad", 1), diagnosis(2, "bad", 2) | fault, channel=number)
        assert "does not fit" in leader.peer.refusal(number)
    odd = {"ranks": [{"host": "\x1b[2J", "uplink_loss": 1e300}], "verdict": {"text": "a\nb"}}
    leader.tell(1, diagnosis(2, "good", 1) | odd)
    assert re.search(r"good: a\?b\n.*\n.* \?\[2J .* 100.0%", status(cluster, leader.daemon))


def test_the_series_do_not_grow_with_the_ranks(cluster):
    leader = MockLeader(cluster, cluster.controller())

    def series(number, size):
        leader.start(number, size, f"job{number}")
        leader.tell(number, diagnosis(size, "", 1, culprit=3))
        return {k: v for k, v in leader.daemon.metrics().items() if f'name="job{number}"' in k}

    small, large = series(1, 4), series(2, 1000)
    assert len(large) == 24 and len(small) == len(large) + 3 * 5
    (late,) = (name for name in large if name.startswith("netfold_rank_late_seconds"))
    assert late.endswith('rank="3",host="node3"}') and large[late] == 0.2
    (cause,) = (name for name in large if name.startswith("netfold_job_verdict") and large[name])
    assert cause.endswith('cause="late_rank"}')
    assert [v for k, v in large.items() if k.startswith("netfold_job_blamed_rank")] == [3]
    assert listed(state(cluster, leader.daemon)["jobs"][1]) == list(range(1000))
    for number in range(3, 73):
        leader.start(number, 16, "")
        leader.tell(number, diagnosis(16, "", 1))
    assert sum(name.startswith("netfold_rank_rtt") for name in leader.daemon.metrics()) <= 1024


def test_a_tenant_sees_only_its_own_at_both_daemons(cluster):
    controller = cluster.controller()
    aggregator = cluster.aggregator(controller=controller)
    keys = {name: cluster.tenant(name) for name in ("ann", "bob")}
    for name, key in keys.items():
        own = {"NETFOLD_KEY_FILE": key, "NETFOLD_REQUIRE": 1}
        cluster.job(2, "sum=9", controller, NETFOLD_JOB=f"over-{name}", **own).succeed()
        cluster.job(2, "sum=9 pause", controller, NETFOLD_JOB=f"on-{name}", **own).await_pause()
    for daemon in (controller, aggregator):
        eventually(lambda d=daemon: all(job["verdict"] for job in state(cluster, d)["jobs"]))
        assert "on-bob" in status(cluster, daemon) and "over-bob" in status(cluster, daemon)
        seen = status(cluster, daemon, "--json", key=keys["ann"])
        assert "on-ann" in seen and "bob" not in seen and '"processor":' not in seen
        assert ("over-ann" in seen) == (daemon is controller)
    assert state(cluster, aggregator, key=cluster.tenant("ann"))["jobs"] == []
    assert not re.search("ann|bob", aggregator.get("/metrics")[1])
    ann = {"Authorization": f"Bearer {token_of(keys['ann'])}"}
    everything = controller.state()
    for job in everything["jobs"] + everything["ended_jobs"]:
        for query in (job["id"], job["name"]):
            answer = controller.get(f"/state.json?job={query}", **ann)[1]
            assert (job["name"] in answer) == ("history" in answer) == (job["tenant"] == "ann")
    assert not any("bob" in controller.get(path, **ann)[1] for path in ("/state.json", "/metrics"))


def test_bare_aggregators_show_a_real_job_once(cluster, closed_address):
    aggregators = [cluster.aggregator() for _ in range(2)]
    addresses = [each.address for each in aggregators]
    variables = {"NETFOLD_AGG": ",".join(addresses), "NETFOLD_KEY_FILE": cluster.key}
    job = cluster.busy(2, aggregators, NETFOLD_JOB="real")

    def now():
        return json.loads(succeed("status", "--json", **variables))

    eventually(lambda: all(each["processor"] > 0 for each in now()["aggregators"]))
    eventually(lambda: now()["jobs"][0]["verdict"])
    (shown,) = now()["jobs"]
    assert (shown["name"], shown["aggregators"], listed(shown)) == ("real", addresses, [0, 1])
    assert [each["memory_bytes"] for each in now()["aggregators"]] == [8 << 20] * 2
    assert aggregators[0].metrics()['netfold_thread_cpu_seconds_total{thread="0"}'] > 0
    job.finish()
    done = netfold("status", "--agg", f"{closed_address},{addresses[0]}", **variables)
    assert done.returncode == 1 and closed_address in done.stderr and "\nreal " in done.stdout
    done = netfold("doctor", NETFOLD_CONTROLLER=addresses[0], NETFOLD_KEY_FILE=cluster.key)
    assert "it is an aggregator" in done.stdout


@pytest.mark.heavy
@NEEDS_CHROMIUM
def test_the_page_has_graphs_ranks_and_ended_jobs(cluster):
    leader = MockLeader(cluster, cluster.controller())
    markup = {"verdict": {"cause": 7, "rank": 700, "text": "<img src=x> is late"}}
    for number, name in ((1, "running"), (2, "finished")):
        leader.start(number, 1000, name)
        leader.tell(number, *(diagnosis(1000, name, t, culprit=700) | markup for t in (1, 2)))
    leader.end(2)
    page = browse(cluster, leader.daemon, cluster.key)
    ranks, ended = (re.search(f'id="{name}".*?</table>', page)[0] for name in ("ranks", "ended"))
    assert ranks.count("<tr") == 1001 and ranks.count('class="culprit"') == 1
    assert '</tr><tr class="culprit"><td>700 · to blame</td><td>node700</td>' in ranks
    assert "finished" in ended and "running" not in ended
    assert page.count('class="curve"') == 3 and ">&lt;img src=x&gt; is late</p>" in page
    assert "undefined" not in page and "NaN" not in page


@pytest.mark.forks
@pytest.mark.usefixtures("lab")
@pytest.mark.parametrize("own_key", [False, True])
def test_the_labs_page_opens_outside_it(cluster, own_key):
    command = [NETFOLD, "lab", "star:hosts=1", "--aggs", "0", "--controller", "cat"]
    variables = environment({"NETFOLD_KEY_FILE": cluster.key if own_key else None})
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=variables, text=True, **pipes) as lab:
        line = lab.stderr.readline()
        token, address = re.search(r"http://(?:lab:(\S+)@)?(127\.0\.0\.1:\d+)/", line).groups()
        assert (token is None) == own_key
        web = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
            web.open(f"http://{address}/", timeout=HANG_TIMEOUT)
        refusal.value.close()
        web.addheaders = [("Authorization", f"Bearer {token or token_of(cluster.key)}")]
        with web.open(f"http://{address}/state.json", timeout=HANG_TIMEOUT) as response:
            assert json.load(response)["daemon"] == "controller"
    assert lab.returncode == 0
