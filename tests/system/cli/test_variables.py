"""A NETFOLD_ variable that nothing reads draws one warning."""

import json
import re
import sys

import pytest

from harness import ACTOR, BUILD, NETFOLD, RANKS_BUILD, ROOT, execute, netfold
from mpi_harness import cases, passed

LIST = ROOT / "src" / "base" / "known_variables.c"
SETTINGS = set(re.findall(r'"(NETFOLD_\w+)"', LIST.read_text()))
INTERNAL = {"NETFOLD_EXEC", "NETFOLD_WARNED"}
TYPO = {"NETFOLD_TIMOUT": 5}
ONCE = [("NETFOLD_TIMOUT", "NETFOLD_TIMEOUT")]


def warnings(log):
    return re.findall(r"^netfold: warning: nothing reads (.*); the nearest name is (.*)", log, re.M)


def names_in(folders, files, pattern):
    paths = [path for folder in folders for path in (ROOT / folder).rglob(files) if path != LIST]
    return {name for path in paths for name in re.findall(pattern, path.read_text())}


def test_the_list_is_that_of_the_sources_and_the_manual():
    folders, quoted = ["src", "mpi", "nccl", "python"], r'"(NETFOLD_\w+)"'
    read = names_in(folders, "*.[ch]", quoted) | names_in(folders, "*.py", quoted)
    assert read == SETTINGS | INTERNAL
    page = (ROOT / "docs" / "variables.md").read_text()
    first_column = " ".join(re.findall(r"^\| (`NETFOLD_.*?) \|", page, re.MULTILINE))
    assert set(re.findall(r"NETFOLD_\w+", first_column)) == SETTINGS


def test_no_warning_for_what_others_set_on_purpose():
    own = names_in(["tests", "bench"], "*.py", r'environ(?:\.get\(|\[)f?"(NETFOLD_\w+)')
    assert "NETFOLD_TEST_DATA" in own
    variables = dict.fromkeys(SETTINGS | INTERNAL | own, "1") | {"NETFOLD_RANK": 0}
    for service in ("NETFOLD", "NETFOLD_AGG"):
        variables |= {f"{service}_SERVICE_{end}": 1 for end in ("HOST", "PORT", "PORT_DATA")}
        variables[f"{service}_PORT"] = "tcp://192.0.2.1:7411"
        for protocol in ("TCP", "UDP", "SCTP"):
            ends = ("", "_PROTO", "_PORT", "_ADDR")
            variables |= {f"{service}_PORT_7411_{protocol}{end}": 1 for end in ends}
    done = netfold("token", "--help", NETFOLD_EMPTY="", **variables, **TYPO)
    assert warnings(done.stderr) == ONCE


def test_the_nearest_name():
    nearest = {
        "AGGS": "AGG",
        "AGGREGATOR": "AGG",
        "agg": "AGG",
        "KEY": "KEY_FILE",
        "KEYFILE": "KEY_FILE",
        "INTERFACE": "IFACE",
        "PORT": "PORTS",
        "RNAK": "RANK",
        "JOIN_TIMOUT": "JOIN_TIMEOUT",
    }
    pairs = [(f"NETFOLD_{given}", f"NETFOLD_{meant}") for given, meant in nearest.items()]
    done = netfold("token", "--help", **{given: 7411 for given, _ in pairs})
    assert done.returncode == 0 and warnings(done.stderr) == pairs
    odd = {"NETFOLD_": 1, "NETFOLD_" + "X" * 5000: 1}
    assert len(warnings(netfold("token", "--help", **odd).stderr)) == 2


def test_only_rank_0_warns(cluster):
    job = cluster.job(3, "sum=1", [cluster.aggregator()], **TYPO)
    assert [warnings(outcome.log) for outcome in job.expect(0, "ok")] == [ONCE, [], []]
    for rank, expected in enumerate([ONCE, []]):
        done = netfold("token", "--help", SLURM_PROCID=rank, **TYPO)
        assert warnings(done.stderr) == expected


def test_a_rank_that_cannot_start_warns_too():
    done = execute([ACTOR, "sum=1"], NETFOLD_RNAK=0, NETFOLD_SIZE=2)
    assert done.returncode != 0 and warnings(done.stderr) == [("NETFOLD_RNAK", "NETFOLD_RANK")]


def test_the_commands_children_warn_only_of_what_is_new():
    bench = [NETFOLD, "bench", "allreduce", "-e", 8, "-m", 1]
    done = netfold("run", "-n", 2, "env", "NETFOLD_TIM=1", *bench, **TYPO)
    assert done.returncode == 0
    assert [given for given, _ in warnings(done.stderr)] == ["NETFOLD_TIMOUT", "NETFOLD_TIM"]


@pytest.mark.parametrize("name", ["agg", "controller"])
def test_a_daemon_warns_in_its_logs_format(cluster, name):
    daemon = cluster.daemon(name, **TYPO)
    events = daemon.events("nothing reads a variable")
    assert [(event["name"], event["nearest"]) for event in events] == ONCE
    assert not warnings(daemon.log.read_text())


def test_the_doctor_lists_it_among_its_findings():
    done = netfold("doctor", "--json", **TYPO)
    (found,) = [each for each in json.loads(done.stdout)["checks"] if each["check"] == "variables"]
    assert found["finding"] == "nothing reads NETFOLD_TIMOUT"
    assert found["advice"] == "the nearest name is NETFOLD_TIMEOUT"
    assert not warnings(done.stderr)


def test_the_nccl_plugin_warns_without_a_communicator():
    variables = {"NCCL_SOCKET_IFNAME": "=lo", "NCCL_NET": "netfold", "CORES": 4} | TYPO
    done = execute([RANKS_BUILD / "tests" / "nccl-net", 11, "teardown"], **variables)
    assert done.returncode == 0 and warnings(done.stderr) == ONCE


@pytest.mark.heavy
def test_python_warns_of_what_was_set_after_the_import():
    script = (
        "import netfold, os; os.environ['NETFOLD_TIMOUT'] = '5'; netfold.Communicator().close()"
    )
    variables = {"PYTHONPATH": ROOT / "python", "LD_LIBRARY_PATH": BUILD / "lib"}
    done = netfold("run", "-n", 2, sys.executable, "-c", script, **variables)
    assert done.returncode == 0 and warnings(done.stderr) == ONCE, done.stderr


@pytest.mark.long
def test_the_shim_warns_once(openmpi):
    done = openmpi.run(["env", "NETFOLD_TIMOUT=5", *cases(openmpi, "sums")])
    assert warnings(passed(done)) == ONCE
