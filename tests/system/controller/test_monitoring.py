"""What an operator sees: the page, the metrics, the logs, and netfold doctor."""

import json
import os
import re
import shutil

import pytest

from browser import browse
from harness import NETFOLD, ONLY_UDP, eventually, firewall, netfold, succeed

NAME = '<img src=x onerror="document.title=1">\n\\ \x1b[2J \x9b\u202e é'
SHOWN = '<img src=x onerror="document.title=1">?\\ ?[2J ?? é'


def test_a_jobs_name_stays_text(cluster):
    controller = cluster.controller()
    job = cluster.job(2, "sum=1 pause", controller, NETFOLD_JOB=NAME)
    job.await_pause()
    assert controller.events("job admitted")[0]["name"] == NAME
    assert controller.state()["jobs"][0]["name"] == NAME
    assert f"\n{SHOWN} " in succeed("status", **cluster.towards(controller))
    report = succeed("status", "--json", **cluster.towards(controller))
    assert json.loads(report)["jobs"][0]["name"] == NAME and report.replace("\n", "").isprintable()
    assert f"name={json.dumps(SHOWN, ensure_ascii=False)}," in controller.get("/metrics")[1]
    sample = r'\w+(\{(\w+="([^"\\\n]|\\["\\n])*",?)+\})? [-+.\de]+'
    lines = controller.get("/metrics")[1].split("\n")[:-1]
    assert all(re.fullmatch(f"# (HELP|TYPE) .*|{sample}", line) for line in lines)
    assert any(line.startswith("netfold_job_ranks{") and line.endswith("} 2") for line in lines)
    assert any(line.startswith("netfold_job_rate_bytes_per_second{") for line in lines)


def test_names_in_japanese(cluster):
    shown = {
        "学習": "学習",
        "学習" * 30: "学習" * 20 + "学...",
        "学習 " + os.fsdecode(b"\xff"): "学習 ?",
    }
    controller = cluster.controller()
    for name in shown:
        cluster.job(1, "sum=1 pause", controller, NETFOLD_JOB=name).await_pause()
    assert [event["name"] for event in controller.events("job admitted")] == list(shown.values())
    assert {job["name"] for job in controller.state()["jobs"]} == set(shown.values())
    status, metrics = (
        succeed("status", **cluster.towards(controller)),
        controller.get("/metrics")[1],
    )
    assert all(f"\n{name} " in status and f'name="{name}"' in metrics for name in shown.values())
    assert "\n学習" + " " * 21 + "-" in status  # They take four of the 24 columns.


def test_a_job_without_a_name_takes_its_launchers_or_its_programs(cluster):
    controller = cluster.controller()
    for run in ("tuning", "none"):
        cluster.job(1, "sum=1", controller, NETFOLD_JOB=None, TORCHELASTIC_RUN_ID=run).succeed()
    assert [event["name"] for event in controller.events("job admitted")] == ["tuning", "actor"]


def test_logfmt_has_a_line_for_each_event(cluster):
    process = cluster.spawn([NETFOLD, "controller", "--listen", "127.0.0.1:0", "--http", "none"])
    address = re.search(r"msg=listening .*address=(\S+)", process.stderr.readline().decode())[1]
    cluster.job(1, "sum=1", [], NETFOLD_CONTROLLER=address, NETFOLD_JOB=NAME).succeed()
    line = process.stderr.readline().decode("ascii")
    fields = re.fullmatch(
        r'time=\S+Z level=info msg="job admitted" id=\w+ name=(".*") tenant.*\n', line
    )
    assert json.loads(fields[1]) == NAME


def test_the_page_is_read_only_and_for_this_host(cluster):
    controller = cluster.controller()
    assert (
        controller.get("/", Host="localhost:1")[0] == controller.get("/", Host="[::1]:1")[0] == 200
    )
    assert controller.get("/state.json", Host="rebound.example")[0] == 400
    assert controller.get("/../cluster.key")[0] == 404
    assert not any(
        re.search("https?:", controller.get(path)[1])
        for path in ("/", "/page.js", "/graphs.js", "/page.css")
    )


@pytest.mark.heavy
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_tenants_page_in_chromium(cluster):
    controller = cluster.controller("star:hosts=2,rate=1G")
    cluster.aggregator(controller=controller, NETFOLD_NODE="switch")
    keys = {name: cluster.tenant(name) for name in ("ann", "bob")}
    for name, key in keys.items():
        variables = {"NETFOLD_KEY_FILE": key, "NETFOLD_JOB": f"job-of-{name}"}
        cluster.job(2, "sum=1 pause", controller, **variables).await_pause()
    page = browse(cluster, controller, keys["ann"])
    assert "1 job, 1 aggregator" in page and "job-of-ann" in page and "bob" not in page
    assert "undefined" not in page and "NaN" not in page


@pytest.mark.heavy
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_in_chromium(cluster):
    controller = cluster.controller("leafspine:leaves=2,spines=1,hosts=2,rate=1G")
    for node in ("leaf1", "leaf2"):
        cluster.aggregator(controller=controller, NETFOLD_NODE=node)
    nodes = [{"NETFOLD_NODE": f"h{number}"} for number in range(1, 5)]
    job = cluster.job(
        4, "sum=100000 pause", controller, each=nodes, NETFOLD_JOB=NAME, NETFOLD_REQUIRE=1
    )
    job.await_pause()
    eventually(lambda: controller.state()["jobs"][0]["counters"].get("offloaded_bytes"))
    page = browse(cluster, controller, cluster.key)
    assert "1 job, 2 aggregators" in page
    assert "<title>netfold</title>" in page and "<img" not in page and "&lt;img src=x" in page
    assert "?[2J ?? é" in page and not set("\x1b\x9b\u202e") & set(page)
    assert "100.0%" in page and "1 Gbit/s" in page
    drawn = {
        kind: page.count(f'class="{kind}')
        for kind in ("link", "edge", "node serving", "node missing")
    }
    assert drawn == {"link": 6, "edge": 5, "node serving": 2, "node missing": 1}


def findings(done):
    return {(each["check"], each["result"]): each for each in json.loads(done.stdout)["checks"]}


def test_the_doctor_finds_a_sound_cluster_sound(cluster):
    controller = cluster.controller()
    aggregator = cluster.aggregator(controller=controller)
    done = netfold("doctor", "--json", **cluster.towards(controller, cluster.tenant("ann")))
    assert done.returncode == 0 and aggregator.address in findings(done)["mtu", "ok"]["finding"]
    assert aggregator.metrics()["netfold_jobs_admitted_total"] == 0
    assert "no path" not in done.stdout


def test_the_doctor_without_a_daemon_says_that_it_tested_no_path():
    done = netfold("doctor", "--json")
    assert findings(done)["reach", "warning"]["finding"].startswith("no path was tested")
    assert ("reach", "ok") not in findings(done)


def test_the_doctor_says_what_to_change(cluster, closed_address):
    keyless = cluster.aggregator(NETFOLD_KEY_FILE=None)
    cluster.key.chmod(0o644)
    variables = {
        "NETFOLD_AGG": f"{closed_address},{keyless.address}",
        "NETFOLD_KEY_FILE": cluster.key,
    }
    done = netfold("doctor", "--json", NETFOLD_SOCKET_BUFFER="64K", NETFOLD_GSO=0, **variables)
    found = findings(done)
    assert done.returncode == 1 and closed_address in found["reach", "problem"]["finding"]
    assert keyless.address in found["key", "problem"]["finding"]
    assert "chmod" in found["key", "warning"]["advice"]
    assert "net.core.rmem_max" in found["buffers", "warning"]["advice"]
    assert "NETFOLD_GSO" in found["offloads", "warning"]["advice"]
    assert "NETFOLD_TIMEOUT" in netfold("doctor", NETFOLD_TIMEOUT="soon").stdout


@pytest.mark.forks
@pytest.mark.usefixtures("lab")
@pytest.mark.parametrize(
    ("rule", "finding"),
    [
        ("meta l4proto udp drop", "problem  reach .* but not on UDP"),
        (
            "meta l4proto udp meta length gt 1300 drop",
            "MTU of 1500, but .* while those of 1276 bytes",
        ),
    ],
)
def test_the_doctor_on_a_bad_path(rule, finding):
    script = f"{firewall(rule)}; {NETFOLD} doctor"
    done = netfold("lab", "star:hosts=1", "sh", "-c", script, **ONLY_UDP)
    assert re.search(finding, done.stdout), done.stdout
