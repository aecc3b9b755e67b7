"""Circuits in plans, and schedules over time. test_circuit_switch.py has the live part."""

import json
import os
import random
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import NETFOLD, ROOT, execute, netfold, succeed

pytestmark = pytest.mark.single_threaded

RACKS = "optical:racks=4,hosts=2,rate=400G,ports=2,circuit=100G,reconfigure=25ms"
YAML = """version: 1
nodes:
  "h[1-8]": {role: host}
  "tor[1-4]": {role: switch, agg: {%s}, optical: {ports: %d, rate: 100Gbit}}
links:
  - {a: "h[1-2]", b: tor1, rate: 400Gbit}
  - {a: "h[3-4]", b: tor2, rate: 400Gbit}
  - {a: "h[5-6]", b: tor3, rate: 400Gbit}
  - {a: "h[7-8]", b: tor4, rate: 400Gbit}
ocs: {reconfigure: 25ms}
"""
HEADER = "name,arrival,workers,size,compute,iterations\n"
JOBS = HEADER + "a,0,h[1-4],1GB,50ms,3\nb,0.025,h[3-5],2GB,100ms,2\nc,0.05,h[1-8],500MB,25ms,3\n"
G, MS = 10**9, 10**6


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file


def ask(*words):
    return json.loads(succeed(*words, "--json"))


def results(topology, jobs, *flags):
    report = ask("optics", "schedule", topology, jobs, *flags)
    return {result["policy"]: result for result in report["results"]}, report["lower_bound"]


def completions(topology, jobs, policy="interleaved"):
    return results(topology, jobs, "--policy", policy)[0][policy]["completion_seconds"]


def refusal(*words):
    done = netfold(*words)
    assert done.returncode in (1, 2), done.stdout
    return done.stderr


# ---- Plans


def pairs(plan):
    return sorted((circuit["a"], circuit["b"]) for circuit in plan["circuits"])


def test_one_job_over_four_racks_gets_four_thirds_of_a_circuit(tmp_path):
    plan = ask("plan", RACKS, "--svg", tmp_path / "plan.svg")
    assert plan["jobs"][0]["rate_bps"] == pytest.approx(400 * G / 3, rel=1e-3)
    assert sorted(rack for pair in pairs(plan) for rack in pair) == sorted(
        2 * ["tor1", "tor2", "tor3", "tor4"]
    )
    assert "circuit" in (tmp_path / "plan.svg").read_text()


def test_two_jobs_on_two_racks_each_get_both_ports(write):
    jobs = 'jobs: [{name: a, workers: "h[1-4]"}, {name: b, workers: "h[5-8]"}]'
    plan = ask("plan", write("two.yaml", YAML % ("", 2) + jobs))
    assert [job["rate_bps"] for job in plan["jobs"]] == pytest.approx([200 * G] * 2, rel=1e-3)
    assert pairs(plan) == 2 * [("tor1", "tor2")] + 2 * [("tor3", "tor4")]


def test_a_job_that_can_never_be_connected_is_named(write):
    topology = write("one.yaml", YAML % ("", 1))
    jobs = write("jobs.csv", HEADER + "fine,0,h[1-4],1GB,0,1\nwide,0,h[1-8],1GB,0,1\n")
    reason = "can never be connected: joining its 4 racks at once takes 6 optical ports"
    assert f"line 3: job 'wide' {reason}" in refusal("optics", "schedule", topology, jobs)
    assert reason in refusal("plan", topology)


# ---- Policies


def test_a_lone_job_has_its_closed_form(write):
    jobs = write("jobs.csv", HEADER + "a,1,h[1-4],1GB,50ms,1000000\n")
    found, bound = results(RACKS, jobs, "--compare")
    assert bound["mean_completion_seconds"] == pytest.approx(90000)
    assert found["best"]["mean_completion_seconds"] == pytest.approx(90000, rel=1e-6)
    assert found["best"]["mean_communication_seconds"] == pytest.approx(40000, rel=1e-6)
    assert found["static"]["mean_communication_seconds"] >= 39999
    assert found["static"]["reconfigurations"] == 0


def test_aggregators_memory_limits_the_rate(write):
    jobs = write("jobs.csv", HEADER + "a,0,h[1-4],1GB,0,1\n")
    slower = YAML.replace("400Gbit", "200Gbit")  # so that workers cannot make up for it
    roomy, tight = (write(f"{m}.yaml", slower % (f"memory: {m}", 2)) for m in ("1GiB", "64KiB"))
    assert completions(tight, jobs)["a"] > 1.2 * completions(roomy, jobs)["a"]


@pytest.mark.heavy
@pytest.mark.long
def test_a_change_hides_behind_computing_and_milp_proves_it(write):
    """Rack 1 has one port, and two jobs that need it in turns."""
    topology = write("one.yaml", YAML % ("", 1))
    jobs = write("jobs.csv", HEADER + 'a,0,h[1-4],625MB,150ms,2\nb,0.1,"h2,h5",625MB,150ms,2')
    found, bound = results(topology, jobs, "--policy", "best,milp", "--slot", "25ms")
    for result in found.values():
        assert result["mean_completion_seconds"] == pytest.approx(0.4, rel=1e-3)
        assert result["reconfigurations"] >= 3
    assert bound["mean_completion_seconds"] == pytest.approx(0.4)
    assert found["milp"]["gap"] < 1e-3


def open_times(window):
    start, end = window["from_ns"], window["until_ns"]
    for at in range(start, end, window.get("every_ns") or end - start):
        yield at, min(at + (window.get("length_ns") or end), end)


def replay(schedule, name, arrival, bits, compute, iterations):
    """The plain way, which shares nothing with netfold's."""
    sends = [send for send in schedule["sends"] if send["job"] == name]
    ready, left = arrival + compute, bits
    for send in sorted(sends, key=lambda send: send["from_ns"]):
        rate = sum(tree["rate_bps"] for tree in send["trees"]) / G
        for start, end in open_times(send):
            while (now := max(ready, start)) + left / rate <= end + 1e-3:
                ready, left, iterations = now + left / rate + compute, bits, iterations - 1
                if iterations == 0:
                    return (ready - compute - arrival) / G
            left -= max(end - max(ready, start), 0) * rate
    return None


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(3))
def test_random_schedules_replay_to_their_scores_and_best_is_best(write, seed):
    draw = random.Random(seed)
    jobs = {
        f"j{i}": (draw.randrange(50) * MS, draw.randrange(1, 9) * G, draw.randrange(80) * MS, 3)
        for i in range(3)
    }
    rows = [
        f'{name},{at}ns,"h{",h".join(draw.sample("12345678", draw.randrange(3, 7)))}",'
        f"{bits // 8},{compute}ns,{iterations}\n"
        for name, (at, bits, compute, iterations) in jobs.items()
    ]
    path, out = write("jobs.csv", HEADER + "".join(rows)), write("out.json", "")
    means = {}
    for policy in ("static", "no-agg", "largest-first", "interleaved", "best"):
        found, bound = results(RACKS, path, "--policy", policy, "-o", out)
        schedule = json.loads(out.read_text())
        replayed = {name: replay(schedule, name, *job) for name, job in jobs.items()}
        assert found[policy]["completion_seconds"] == pytest.approx(replayed, rel=1e-5)
        means[policy] = found[policy]["mean_completion_seconds"]
    checked = ask("optics", "check", RACKS, path, out)["results"][0]
    assert (
        bound["mean_completion_seconds"]
        <= checked["mean_completion_seconds"]
        == min(means.values())
    )


def test_names_stay_text_in_the_chart(write):
    chart = write("gantt.svg", "")
    jobs = write("jobs.csv", JOBS.replace("\nb,", "\n<b>&,"))
    succeed("optics", "schedule", RACKS, jobs, "--policy", "interleaved", "--svg", chart)
    assert "<b>&" in "".join(ElementTree.parse(chart).getroot().itertext())


# ---- The checker


def by_hand():
    tree = {"rate_bps": 100 * G, "root": "tor1", "parents": {"tor2": "tor1"}}
    window = {"from_ns": 50 * MS, "until_ns": 130 * MS}
    return {
        "version": 1,
        "circuits": [{"a": "tor1", "b": "tor2", "from_ns": 25 * MS, "until_ns": 130 * MS}],
        "sends": [{"job": "a", "trees": [tree | {"aggregators": ["tor1", "tor2"]}]} | window],
    }


def check(write, schedule):
    jobs = write("jobs.csv", HEADER + "a,0,h[1-4],1GB,50ms,1\n")
    return "optics", "check", RACKS, jobs, write("schedule.json", json.dumps(schedule))


def test_the_checker_scores_a_schedule_from_elsewhere(write):
    result = ask(*check(write, by_hand()))["results"][0]
    assert result["completion_seconds"] == {"a": pytest.approx(0.13)}
    assert result["mean_communication_seconds"] == pytest.approx(0.08)
    assert result["reconfigurations"] == 1


@pytest.mark.parametrize(
    ("part", "change", "complaint"),
    [
        ("circuit", {"from_ns": 25 * MS + 1}, "more than the lit circuits"),
        ("circuit", {"until_ns": 129 * MS}, "more than the lit circuits"),
        ("circuit", {"b": "tor9"}, "tor9"),
        ("tree", {"rate_bps": 101 * G}, "more than the lit circuits"),
        ("tree", {"parents": {}, "aggregators": ["tor1"]}, "leaves out a rack"),
        ("send", {"until_ns": 129 * MS}, "job 'a'"),
        ("all", {"circuits": 3 * by_hand()["circuits"]}, "has 3 circuits, and 2 ports"),
        ("all", {"version": 2}, 'schedules of "version" 1'),
    ],
)
def test_the_checker_refuses(write, part, change, complaint):
    schedule = by_hand()
    send = schedule["sends"][0]
    parts = {"circuit": schedule["circuits"][0], "tree": send["trees"][0], "send": send}
    parts.get(part, schedule).update(change)
    assert complaint in refusal(*check(write, schedule))


def test_not_even_a_trickle_passes_without_a_circuit(write):
    schedule = by_hand() | {"circuits": []}
    schedule["sends"][0]["until_ns"] = 10**16
    schedule["sends"][0]["trees"][0]["rate_bps"] = 1000
    assert "more than the lit circuits" in refusal(*check(write, schedule))


# ---- Traces


@pytest.mark.heavy
def test_on_the_philly_trace_changing_circuits_beat_fixed_ones():
    trace = Path(os.environ.get("NETFOLD_TEST_DATA", "/absent"), "traces", "philly-gavel.tsv")
    if not trace.exists():
        pytest.skip("NETFOLD_TEST_DATA does not name the folder of public test files")
    racks = "optical:racks=32,hosts=8,rate=400G,circuit=100G"
    static, interleaved = results(racks, trace, "--policy", "static,interleaved")[0].values()
    assert len(interleaved["completion_seconds"]) == 2000
    assert interleaved["mean_communication_seconds"] < 0.7 * static["mean_communication_seconds"]


SAVED = {
    "excel.csv": "\ufeff"
    + JOBS.upper().replace("H[", "h[").replace("MS", "ms").replace("\n", "\r\n\r\n"),
    "german.csv": JOBS.replace(",", ";").replace(".", ","),
    "unicode.txt": JOBS.replace(",", "\t").encode("utf-16"),
    "jobs.yaml": """version: 1
jobs:
  - {name: a, arrival: 0, workers: "h[1-4]", size: 1GB, compute: 50ms, iterations: 3}
  - {name: b, arrival: 25ms, workers: [h3, h4, h5], size: 2GB, compute: 0.1, iterations: 2}
  - {name: c, arrival: 50ms, workers: "h[1-8]", size: 500MB, compute: 25ms, iterations: 3}
""",
}


@pytest.mark.parametrize("name", SAVED)
def test_a_trace_reads_as_people_save_it(write, name):
    clean = completions(RACKS, write("clean.csv", JOBS))
    assert [*completions(RACKS, write(name, SAVED[name])).values()] == [*clean.values()]


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("d,soon,2,1GB,0,1", "soon"),
        ("d,0,h[1-9],1GB,0,1", "'h9'"),
        ("d,0,9,1GB,0,1", "has 9 workers, and the topology 8 hosts"),
        ("d,0,2,1GB,0,1.5", "'1.5' is not a whole number"),
        ("d,0,2,,0,1", "give --size"),
        ("a,0,2,1GB,0,1", "duplicate job 'a', first on line 2"),
    ],
)
def test_a_bad_row_is_reported_with_its_line(write, row, complaint):
    said = refusal("optics", "schedule", RACKS, write("jobs.csv", JOBS + row))
    assert "jobs.csv, line 5: " in said and complaint in said


def test_a_row_may_fill_a_mebibyte(write):
    padded = {size: f"{JOBS}d,0,2,1GB,0,{' ' * size}1\n" for size in (1_000_000, 1_100_000)}
    assert "d" in completions(RACKS, write("jobs.csv", padded[1_000_000]))
    said = refusal("optics", "schedule", RACKS, write("jobs.csv", padded[1_100_000]))
    assert "jobs.csv, line 5: " in said and "1048576" in said


def test_a_job_gets_the_hosts_whose_jobs_have_ended(write, tmp_path):
    ends = enumerate([7, 3, 8, 1, 6, 2, 5, 4], 1)
    rows = "".join(f"j{host},0,h{host},0,1s,{end}\n" for host, end in ends)
    jobs = write("jobs.csv", f"{HEADER}{rows}late,4.5,4,1MB,1s,1\n")
    succeed("optics", "schedule", RACKS, jobs, "--policy", "static", "-o", tmp_path / "out.json")
    workers = json.loads((tmp_path / "out.json").read_text())["workers"]
    assert workers["late"] == ["h2", "h4", "h6", "h8"]


@pytest.mark.heavy
def test_small_files_are_read_in_little_address_space():
    samples = ROOT / "tests" / "system" / "samples"
    files = [samples / name for name in ("topology-1.yaml", "jobs-1.yaml", "schedule-1.json")]
    done = execute(["prlimit", f"--as={100 << 20}", NETFOLD, "optics", "check", *files])
    assert done.returncode == 0, done.stderr
