"""The Kubernetes manifests, the alert rules and the dashboard.

A function whose name starts with `in_lab` runs inside the lab, where this file is the command.
"""

import contextlib
import http.client
import json
import math
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import urllib.parse
from pathlib import Path

import pytest
import yaml

from harness import HANG_TIMEOUT, ROOT, eventually, execute, netfold, succeed, token_of
from kubelet import HOSTS, MANIFESTS, OBJECTS, Kubelet

pytestmark = pytest.mark.heavy

TOOLS = ROOT / "build" / "deploy"
MONITORING = ROOT / "packaging" / "monitoring"
(GROUP,) = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
RULES = {rule["alert"]: rule for rule in GROUP["rules"]}
PANELS = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
# An alert without its threshold has a value in a healthy cluster too.
QUERIES = [re.fullmatch(r"(.*) (?:>|==) [\d.]+", rule["expr"])[1] for rule in RULES.values()]
QUERIES += [
    target["expr"].replace("$__rate_interval", "1m")
    for panel in PANELS
    for target in panel.get("targets", [])
]


@pytest.fixture(scope="module")
def tools():
    setup = ROOT / "scripts" / "setup.sh"
    subprocess.run(["flock", setup, setup, "deploy"], check=True)  # Several workers may need them.


def run_in_lab(function, folder):
    if os.geteuid() != 0 or not shutil.which("bwrap"):
        pytest.skip("running a pod as its own user needs root and bubblewrap")
    command = [sys.executable, __file__, function.__name__, folder]
    network = [f"star:hosts={HOSTS}", "--aggs", 0, "--once"]
    done = netfold("lab", *network, "--", *command, **inherited())
    logs = "".join(f"\n{path.name}:\n{path.read_text()}" for path in sorted(folder.glob("*.log")))
    assert done.returncode == 0, done.stdout + done.stderr + logs


def inherited():
    build = os.environ.get("NETFOLD_BUILD")
    return {"PYTHONPATH": ROOT / "tests" / "system", "NETFOLD_BUILD": build}


# ---- The manifests ----


def test_what_the_lab_does_not_show_of_the_manifests():
    version = succeed("--version").split()[1]
    for each in OBJECTS.values():
        if pod := each.get("spec", {}).get("template", {}).get("spec"):
            assert pod["enableServiceLinks"] is False
            assert pod["containers"][0]["image"] == f"netfold:{version}"
            assert pod["volumes"][0]["secret"]["defaultMode"] == 0o440
    for name in ("netfold-controller", "netfold-agg"):
        service = OBJECTS["Service", name]["spec"]
        template = OBJECTS["Deployment", name]["spec"]["template"]
        assert service["selector"] == template["metadata"]["labels"]
        offered = [(port["port"], port.get("protocol")) for port in service["ports"]]
        ports = template["spec"]["containers"][0]["ports"]
        assert offered == [(port["containerPort"], port.get("protocol")) for port in ports]
    aggregator = OBJECTS["Deployment", "netfold-agg"]["spec"]["template"]["spec"]
    drain = re.search(r"--drain-time=(\d+)s", " ".join(aggregator["containers"][0]["args"]))
    assert aggregator["terminationGracePeriodSeconds"] > int(drain[1])


@pytest.mark.long
@pytest.mark.parametrize("release", ["1.27", "1.37"])
def test_the_manifests_fit_the_schemas(tools, tmp_path, release):
    def validate(*files):
        program = [sys.executable, TOOLS / "python" / "bin" / "kubernetes-validate"]
        return execute([*program, "--strict", "-k", release, *files], PYTHONPATH=TOOLS / "python")

    done = validate(*MANIFESTS)
    assert done.stdout.count(f"against version {release}\n") == len(OBJECTS), done
    assert done.returncode == 0
    (tmp_path / "wrong.yaml").write_text(MANIFESTS[-1].read_text().replace("fsGroup", "fsgroup"))
    assert "'fsgroup' was unexpected" in validate(tmp_path / "wrong.yaml").stdout


def run_benchmark(kubelet, aggregators):
    """Returns what the ranks logged."""
    outcomes = kubelet.job().expect(0)
    assert "Out of bounds values : 0 OK" in outcomes[0].output
    assert all(each.folded() > 0 for each in aggregators), outcomes
    return "".join(outcome.log for outcome in outcomes)


def in_lab_run_the_job(kubelet):
    controller, aggregators = kubelet.daemons()
    assert run_benchmark(kubelet, aggregators) == ""
    assert controller.events("job admitted")[0]["name"].startswith("netfold-bench-")
    for pod in [*aggregators, controller]:
        assert pod.signal(signal.SIGTERM) == 0
        assert len(pod.entries()) == pod.log.read_text().count("\n")
        assert not pod.events("not registered")


def in_lab_run_the_job_on_the_headless_service_alone(kubelet):
    assert "controller" in run_benchmark(kubelet, kubelet.aggregators())


def in_lab_replace_every_pod_under_a_job(kubelet):
    controller, aggregators = kubelet.daemons()
    job = kubelet.busy_job()
    for old in aggregators:
        old.await_folding()
        new = kubelet.aggregator()
        eventually(lambda new=new: new.events("registered"))
        assert old.signal(signal.SIGTERM) == 0
        assert (old.events("draining")[0]["jobs"], old.events("stopped")[0]["jobs"]) == (1, 0)
        new.await_folding()
    assert controller.signal(signal.SIGTERM) == 0
    controller = kubelet.controller()
    eventually(lambda: [each["state"] for each in controller.state()["jobs"]] == ["offloaded"])
    new.await_folding()
    assert job.finish()["failovers"] == 0


@pytest.mark.long
@pytest.mark.parametrize(
    "function",
    [
        in_lab_run_the_job,
        in_lab_run_the_job_on_the_headless_service_alone,
        in_lab_replace_every_pod_under_a_job,
    ],
)
def test_the_pods_run(lab, tmp_path, function):
    run_in_lab(function, tmp_path)


# ---- Monitoring ----


def test_the_queries_name_only_real_metrics(cluster):
    controller = cluster.controller()
    pages = "".join(daemon.get("/metrics")[1] for daemon in (controller, cluster.aggregator()))
    named = set(re.findall(r"\b(?:netfold|process)_\w+", " ".join(QUERIES)))
    assert named and not named - set(re.findall(r"^# TYPE (\w+)", pages, re.MULTILINE))


AGG = '{job="netfold-agg", instance="a"}'
# For each alert, its series: in a healthy cluster, and then in one that it is to report. A value
# with a plus in front is a counter's growth in a minute.
CASES = {
    "NetfoldDaemonDown": {f"up{AGG}": ("1", "0")},
    "NetfoldNoAggregator": {"netfold_controller_aggregators": ("1", "0")},
    "NetfoldAggregatorNotRegistered": {
        f"up{AGG}": ("1", "1"),
        "netfold_controller_aggregators": ("1", "0"),
    },
    "NetfoldRegionsLow": {
        "netfold_aggregator_regions": ("128", "128"),
        "netfold_aggregator_regions_taken": ("110", "120"),
    },
    "NetfoldAggregatorBusy": {
        f"process_cpu_seconds_total{AGG}": ("+100", "+115"),
        f'netfold_thread_folded_bytes_total{AGG[:-1]}, thread="0"}}': ("+1", "+1"),
        f'netfold_thread_folded_bytes_total{AGG[:-1]}, thread="1"}}': ("+1", "+1"),
    },
    "NetfoldPacketLoss": {
        "netfold_result_bytes_total": ("+100", "+100"),
        "netfold_resent_bytes_total": ("+1", "+3"),
    },
    "NetfoldJobFailedOver": {"netfold_job_failovers_total": ("1", "+1")},
    "NetfoldJobNotOffloaded": {  # An idle job is no cause for alarm.
        "netfold_job_contributed_bytes_total": ("100", "+100"),
        "netfold_job_offloaded_bytes_total": ("0", "0"),
    },
    "NetfoldJobSlowed": {
        'netfold_job_verdict{cause="link_limit"}': ("1", "0"),
        'netfold_job_verdict{cause="late_rank"}': ("0", "1"),
    },
    "NetfoldJobStalled": {
        'netfold_job_verdict{cause="idle"}': ("1", "0"),
        'netfold_job_verdict{cause="stall"}': ("0", "1"),
    },
}


def rule_test(alert, fires):
    def values(text):
        return f"0{text}x30" if text.startswith("+") else f"{text}+0x30"

    series = [{"series": name, "values": values(two[fires])} for name, two in CASES[alert].items()]
    count = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)'
    check = {"expr": count, "eval_time": "30m", "exp_samples": [{"value": int(fires)}]}
    return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}


@pytest.mark.long
def test_promtool_takes_the_files_and_each_alert_fires_only_when_it_should(tools, tmp_path):
    shutil.copytree(MONITORING, tmp_path, dirs_exist_ok=True)
    (tmp_path / "netfold.token").touch()
    tests = [rule_test(alert, fires) for alert in RULES for fires in (False, True)]
    (tmp_path / "tests.yml").write_text(yaml.dump({"rule_files": ["alerts.yml"], "tests": tests}))
    for words in ("check config prometheus.yml", "test rules tests.yml"):
        done = execute([TOOLS / "prometheus/usr/bin/promtool", *words.split()], tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr


class Prometheus:
    """With the files as they are shipped, but for shorter intervals."""

    def __init__(self, kubelet):
        folder = shutil.copytree(MONITORING, kubelet.folder / "prometheus")
        config = folder / "prometheus.yml"
        config.write_text(config.read_text().replace("interval: 15s", "interval: 1s"))
        (folder / "netfold.token").write_text(f"{token_of(kubelet.key)}\n")
        command = [TOOLS / "prometheus/usr/bin/prometheus", f"--config.file={config}"]
        command += ["--storage.tsdb.path=/run/data", "--web.listen-address=127.0.0.1:9090"]
        with (kubelet.folder / "prometheus.log").open("w") as log:
            kubelet.contain(socket.gethostname(), command, log=log)

    def query(self, expression):
        """Returns the samples, or none while Prometheus starts."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", 9090, HANG_TIMEOUT)) as web:
            try:
                web.request("GET", f"/api/v1/query?query={urllib.parse.quote(expression)}")
            except ConnectionRefusedError:
                return []
            response = web.getresponse()
            body = response.read()
        assert response.status in (200, 503), (expression, body)
        return json.loads(body)["data"]["result"] if response.status == 200 else []

    def has_data(self, expression):
        return any(math.isfinite(float(each["value"][1])) for each in self.query(expression))

    def alerts(self):
        """Those that fire, or whose condition holds and has yet to last."""
        return {each["metric"]["alertname"] for each in self.query("ALERTS")}


def in_lab_scrape(kubelet):
    controller, aggregators = kubelet.daemons()
    prometheus = Prometheus(kubelet)
    job = kubelet.busy_job()
    eventually(lambda: len(prometheus.query("up == 1")) == 1 + len(aggregators))
    with contextlib.suppress(AssertionError):
        eventually(lambda: all(map(prometheus.has_data, QUERIES)))
    assert not (empty := [query for query in QUERIES if not prometheus.has_data(query)]), empty
    assert not prometheus.query('ALERTS{alertstate="firing"}')

    for each in aggregators:
        each.signal(signal.SIGKILL)
    eventually(lambda: prometheus.alerts() >= {"NetfoldJobFailedOver", "NetfoldNoAggregator"})
    job.finish()
    controller.signal(signal.SIGKILL)
    down = 'ALERTS{alertname="NetfoldDaemonDown", job="netfold-controller"}'
    eventually(lambda: prometheus.query(down))


@pytest.mark.long
def test_every_query_has_data_in_a_real_prometheus(lab, tools, tmp_path):
    run_in_lab(in_lab_scrape, tmp_path)


if __name__ == "__main__":
    globals()[sys.argv[1]](Kubelet(Path(sys.argv[2])))
