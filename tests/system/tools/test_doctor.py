"""netfold doctor under a launcher. No test depends on how high a rate is."""

import json
import re

import pytest

from harness import NETFOLD, ONLY_UDP, firewall, netfold, succeed

QUICK = ["doctor", "--time", "5ms"]
DOCTOR = f"{NETFOLD} {' '.join(QUICK)}"


def in_lab(test):
    return pytest.mark.long(pytest.mark.forks(pytest.mark.usefixtures("lab")(test)))


def start(cluster, ranks, size, *flags, odd=None, **variables):
    """`odd` has more variables for the last."""
    shared = {"NETFOLD_SIZE": size, "NETFOLD_JOB": "check"} | variables
    settings = [shared | {"NETFOLD_RANK": rank} for rank in ranks]
    settings[-1] |= odd or {}
    return [cluster.spawn([NETFOLD, *QUICK, *flags], **own) for own in settings]


def finish(processes):
    """Returns rank 0's status and output. The others must succeed, and print nothing."""
    outputs = [process.communicate(timeout=180) for process in processes]
    assert [process.returncode for process in processes[1:]] == [0] * len(outputs[1:]), outputs
    assert not any(output for output, _ in outputs[1:])
    return processes[0].returncode, outputs[0][0].decode()


def ends(job, ring):
    return {(path["from"], path["to"]) for path in job["paths"] if path["ring"] == ring}


def test_it_tests_every_path_of_a_controllers_plan_and_folds_none_of_that(cluster):
    controller = cluster.controller()
    aggregator = cluster.aggregator(controller=controller)
    variables = cluster.towards(controller, cluster.tenant("ann")) | {"NETFOLD_SPLIT": "auto"}
    status, output = finish(start(cluster, range(3), 3, "--json", **variables))
    job = json.loads(output)["job"]
    peers = [0, 1, 2, f"aggregator {aggregator.address}"]
    assert status == 0 and ends(job, ring=True) == {(0, 1), (1, 2), (2, 0)}
    assert ends(job, ring=False) == {(a, b) for a in range(3) for b in peers if a != b}
    assert all(path["rate_bps"] and path["rtt_seconds"] and path["mtu"] for path in job["paths"])
    assert job["gain"] == pytest.approx(job["predicted_bps"] / job["ring_bps"])
    assert aggregator.folded() < 100_000


def test_one_report_has_every_ranks_findings(cluster, closed_address):
    variables = {"NETFOLD_AGG": f"{cluster.aggregator().address},{closed_address}", "NETFOLD_X": 1}
    status, output = finish(start(cluster, range(3), 3, odd={"NETFOLD_GSO": 0}, **variables))
    assert status == 1 and f"job       the job leaves out aggregator {closed_address}" in output
    assert re.search(r"warning +offloads +rank 2 \(.*\): UDP is sent a packet at a time", output)
    assert output.count("variables nothing reads NETFOLD_X") == output.count("nothing reads") == 1
    assert re.search(r"allreduce should reach .* times a ring's", output), output


@pytest.mark.parametrize("rank", [0, 1])
def test_alone_with_a_ranks_variables_it_checks_its_host_and_names_the_missing(cluster, rank):
    variables = {"NETFOLD_AGG": cluster.aggregator().address, "NETFOLD_JOIN_TIMEOUT": "100ms"}
    status, output = finish(start(cluster, [rank], 2, **variables))
    assert status == 0 and "answers on TCP and UDP" in output, output
    assert re.search(f"warning +job .*rank {1 - rank} of 2 did not arrive", output), output
    status, output = finish(start(cluster, [rank], 2, "--local", **variables))
    assert status == 0 and "answers on TCP and UDP" in output and "arrive" not in output


def test_it_never_joins_the_job_whose_variables_it_has(cluster):
    aggregator = cluster.aggregator()
    first = cluster.job(2, "sum=9", [aggregator], claims=[0], NETFOLD_JOB="check")
    variables = {"NETFOLD_AGG": aggregator.address, "NETFOLD_JOIN_TIMEOUT": "300ms"}
    status, output = finish(start(cluster, [1], 2, **variables))
    assert status == 0 and "did not arrive" in output, output
    cluster.job(2, "sum=9", [aggregator], claims=[1], NETFOLD_JOB="check").succeed()
    first.succeed()


def test_under_slurms_variables(cluster):
    step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2}
    step["NETFOLD_AGG"] = cluster.aggregator().address
    ranks = [cluster.spawn([NETFOLD, *QUICK], SLURM_PROCID=rank, **step) for rank in range(2)]
    status, output = finish(ranks)
    assert status == 0 and "2 ranks on 2 hosts have joined" in output, output


def test_ranks_on_one_host_have_no_path():
    output = succeed("run", "-n", 2, "--aggs", 0, NETFOLD, *QUICK, NETFOLD_SHM="on")
    assert "no path between ranks was tested" in output and "should reach" not in output


def on_rank_1(rule, *flags, **variables):
    script = f'[ "$NETFOLD_RANK" != 1 ] || {firewall(rule)}; exec {DOCTOR}'
    return netfold("lab", "star:hosts=3", *flags, "sh", "-ec", script, **variables)


@in_lab
@pytest.mark.parametrize(
    ("rule", "finding"),
    [
        ("meta l4proto udp drop", r"UDP does not pass from .*rank 1 .* takes TCP"),
        ("meta l4proto udp meta length gt 1300 drop", "MTU of 1500, but only packets of 1276"),
    ],
)
def test_a_path_that_works_badly(rule, finding):
    done = on_rank_1(rule)
    assert done.returncode == 0 and re.search(finding, done.stdout), done.stdout + done.stderr
    assert "should reach" in done.stdout


@in_lab
def test_a_path_that_keeps_the_job_from_starting():
    done = on_rank_1("meta l4proto udp drop", NETFOLD_TIMEOUT=2, **ONLY_UDP)
    assert done.returncode == 1 and "UDP is blocked between" in done.stdout + done.stderr


@in_lab
def test_a_path_that_dies_under_load():
    """The rule drops hellos and echoes, by their kind, once the first 100 KB have passed."""
    done = on_rank_1("meta l4proto udp @th,296,8 { 6, 7 } quota over 100 kbytes drop")
    assert done.returncode == 1 and "no rate is predicted" in done.stdout, done.stdout
    assert re.search(r"problem +reach +no echo comes back on the path from rank 1 ", done.stdout)


@in_lab
def test_an_aggregators_edge_is_tested_by_its_first_child():
    lab = ["lab", "leafspine:leaves=2,spines=1,hosts=2,rate=100M,uplink=50M"]
    job = json.loads(succeed(*lab, NETFOLD, *QUICK, "--json"))["job"]
    peers = [{to for rank, to in ends(job, ring=False) if rank == each} for each in range(4)]
    assert job["predicted_bps"] and (peers[0] != peers[1] or peers[2] != peers[3])
