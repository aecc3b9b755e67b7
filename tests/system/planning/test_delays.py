"""Links' delays in files and generators, in plans, and in the simulator."""

import json

import pytest

from harness import netfold, succeed
from topology_texts import GRAPHML

pytestmark = pytest.mark.single_threaded
M = 1e6
BYTES_FOR_A_BIT_IN_FLIGHT = 32 / 3 / 8

# Either spare server can fold everything. `far` comes first, and so would win a tie.
NEAR_AND_FAR = """
nodes: {"h[1-4]": , far: {agg: true}, near: {agg: %s}, s: {role: switch}}
links:
  - {a: "h[1-4]", b: s, rate: 100M, delay: 1ms}
  - {a: far, b: s, rate: 1G, delay: 30ms}
  - {a: near, b: s, rate: 1G, delay: 2ms}
jobs: [{name: job, workers: "h[1-4]", workers_fold: false}]
"""
# Each site folds its own hosts, since the lines carry only one copy. The middle site is the centre.
THREE_SITES = """
nodes: {"h[1-9]": , "s[1-3]": {role: switch, agg: true}}
links:
  - {a: "h[1-3]", b: s1, rate: 1G}
  - {a: "h[4-6]", b: s2, rate: 1G}
  - {a: "h[7-9]", b: s3, rate: 1G}
  - {a: s1, b: s2, rate: 100M, delay: 40ms}
  - {a: s2, b: s3, rate: 100M, delay: 10ms}
"""
# Static routes lead from a to b by x, and back by y.
TWO_WAYS = """
nodes: {b: , a: , "s[1-2]": {role: switch}, x: {role: switch}, y: {role: switch}}
links:
  - {a: a, b: s1, rate: 1G}
  - {a: b, b: s2, rate: 1G}
  - {a: x, b: "s[1-2]", rate: 1G, delay: 1ms}
  - {a: y, b: "s[1-2]", rate: 1G, delay: 10ms}
jobs: [{name: job, workers: [a, b], collective: %s, servers: [b]}]
"""


def save(folder, content, name="topology"):
    path = folder / name
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def job_of(*arguments):
    return json.loads(succeed("plan", *arguments, "--json"))["jobs"][0]


def round_trips(job):
    return {tree["root"]: tree["round_trip_seconds"] for tree in job["trees"]}


def plan_of(*trees, **keys):
    return {"version": 1, "jobs": [{"name": "job", "trees": trees} | keys]}


def star_at(root, share):
    return {"share": share, "parents": {f"h{i}": root for i in range(1, 5)}}


def with_delays(*texts, key="delay"):
    """The sample's first two edges are the two directions of one link."""
    graph = GRAPHML.replace("<graph ", f'<key id="d" attr.name="{key}" for="edge"/><graph ')
    for rate, text in zip(("10 Gbps", "8G"), texts, strict=False):
        graph = graph.replace(f"{rate}</data>", f'{rate}</data><data key="d">{text}</data>')
    return graph


@pytest.mark.parametrize(
    "generator",
    [
        "fattree:k=4,rate=1G,delay=1us-3us,uplink_delay=2ms,police=50M,burst=32KiB",
        "optical:racks=2,delay=1us,uplink_delay=20us",
    ],
)
def test_delays_survive_a_conversion(tmp_path, generator):
    text = succeed("topo", generator, "--yaml")
    assert succeed("topo", save(tmp_path, text), "--yaml") == text
    assert "delay: 2ms}" in text or "ocs: {reconfigure: 25ms, delay: 20us}" in text


def test_delays_change_nothing_else_of_a_seed():
    plain, delayed = (
        succeed("topo", f"random:{keys}", "--yaml") for keys in ("", "delay=1e-3s,uplink_delay=0")
    )
    assert plain != delayed and delayed.replace(", delay: 1ms", "") == plain


def test_the_summary_has_the_delays(tmp_path):
    path = save(tmp_path, NEAR_AND_FAR % "true")
    assert "delays       1 ms to 30 ms" in succeed("topo", path)
    assert json.loads(succeed("topo", path, "--json"))["longest_delay_seconds"] == 0.03


@pytest.mark.parametrize(
    "graph",
    [
        with_delays("2 ms", "2500us"),
        with_delays("2.5ms", "1ms", key="Latency"),
        with_delays("2.5", key="delay_ms"),
    ],
    ids=["delay", "latency", "delay_ms"],
)
def test_graphml_has_delays(tmp_path, graph):
    assert "rate: 8Gbit, delay: 2500us}" in succeed("topo", save(tmp_path, graph), "--yaml")


def test_graphml_guesses_no_unit(tmp_path):
    done = netfold("topo", save(tmp_path, with_delays("2.5", "3")), "--yaml")
    assert done.returncode == 0 and "delay" not in done.stdout
    assert done.stderr.count("line 8: delays without a unit") == 1


@pytest.mark.parametrize("delay", ["5", "-5ms", "5 Mbit", "fast", "nan ms", "2000s", "[1ms]", ""])
def test_a_bad_delay(tmp_path, delay):
    done = netfold("topo", save(tmp_path, THREE_SITES.replace("40ms", delay)))
    assert done.returncode == 1 and "line 7: delay: " in done.stderr and "25ms" in done.stderr


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("delay=5", "delay: '5' is not a time"),
        ("uplink_delay=-1ms", "uplink_delay: '-1ms' is not a time"),
        ("delay=5ms-1ms", "runs downwards"),
        ("burst=64KiB", "needs police="),
    ],
)
def test_bad_generators(keys, cause):
    done = netfold("topo", f"star:hosts=2,{keys}")
    assert done.returncode == 2 and cause in done.stderr


def test_a_bad_delay_in_graphml(tmp_path):
    done = netfold("topo", save(tmp_path, with_delays("1ms", "-2ms")))
    assert done.returncode == 1 and "line 9: delay: '-2ms' is not a time" in done.stderr


def test_the_labs_delay_changes_no_plan(tmp_path):
    text = succeed("topo", "star:hosts=4,rate=10G", "--agg-on", "all", "--agg-memory=2M", "--yaml")
    before = job_of(save(tmp_path, text))
    assert job_of(save(tmp_path, text + "lab: {delay: 5ms}\n")) == before
    assert "round_trip" not in json.dumps(before)


def test_the_nearer_aggregator_wins_a_tie(tmp_path):
    job = job_of(save(tmp_path, NEAR_AND_FAR % "true"))
    assert job["rate_bps"] == pytest.approx(100 * M) and round_trips(job) == {"near": 0.006}


def test_no_rate_is_given_up_and_small_operations_stay_near(tmp_path):
    path = save(tmp_path, NEAR_AND_FAR % "{rate: 100M}")
    job = job_of(path)
    assert job["rate_bps"] == pytest.approx(100 * M)
    assert round_trips(job) == {"near": 0.006, "far": 0.062}
    assert "round trip  62 ms, and 6 ms for small operations" in succeed("plan", path)
    assert 0.006 < json.loads(succeed("sim", path, "-b", "1K", "--json"))["seconds"] < 0.007


@pytest.mark.parametrize("routing", ["static", "free"])
def test_the_root_is_where_the_round_trip_is_shortest(tmp_path, routing):
    for text, best in [(THREE_SITES, 0.08), (THREE_SITES.replace("10ms", "90ms"), 0.18)]:
        job = job_of(save(tmp_path, text), "--routing", routing)
        assert job["rate_bps"] == pytest.approx(100 * M) and round_trips(job) == {"s2": best}


@pytest.mark.parametrize("collective", ["allreduce", "reduce"])
@pytest.mark.parametrize(
    ("routing", "route", "seconds"),
    [("static", None, 0.022), ("ecmp", None, 0.04), ("free", ["s1", "x", "s2"], 0.004)],
)
def test_the_checker_times_the_routes(tmp_path, collective, routing, route, seconds):
    tree = {"share": 1, "root": "b", "parents": {"a": "b"}, "round_trip_seconds": 9}
    plan = save(tmp_path, plan_of(tree | ({"routes": {"a": route}} if route else {})), "plan")
    job = job_of(save(tmp_path, TWO_WAYS % collective), "--routing", routing, "--check", plan)
    assert round_trips(job) == {"b": seconds}


def test_memory_covers_the_round_trip(tmp_path):
    path = save(tmp_path, (NEAR_AND_FAR % "{memory: 400kB}").replace("far: {agg: true}", "far: "))
    rate = 400e3 / BYTES_FOR_A_BIT_IN_FLIGHT / (0.006 + 100e-6)
    job = job_of(path)
    assert (job["rate_bps"], job["bound_bps"]) == pytest.approx((rate, rate), rel=1e-4)
    assert "bottleneck  the memory of aggregator near" in succeed("plan", path)
    greedy = save(tmp_path, plan_of(star_at("near", 1), rate_bps=1.01 * rate), "plan")
    assert (
        "overloads the memory of aggregator near" in netfold("plan", path, "--check", greedy).stderr
    )
    simulated = json.loads(succeed("sim", path, "-b", "2M", "--operations", 2, "--json"))
    assert 0.4 * rate < simulated["rate_bps"] < rate


@pytest.mark.heavy
@pytest.mark.parametrize("routing", ["static", "ecmp", "free"])
def test_the_checker_and_the_bound_agree_with_every_algorithm(routing):
    words = ["random:hosts=8,delay=1ms-20ms", "--agg-on", "all", "--agg-memory", "1GiB"]
    words += ["--routing", routing, "--compare", "--seeds", 5, "--json"]
    results = json.loads(succeed("plan", *words))["results"]
    best = {row["seed"]: row for row in results if row["algorithm"] == "best"}
    for row in results:
        assert row["rate_bps"] <= best[row["seed"]]["rate_bps"] * (1 + 1e-6)
        assert 0.6 * row["bound_bps"] < best[row["seed"]]["rate_bps"] <= row["bound_bps"]


def test_the_simulator_has_each_links_delay(tmp_path):
    path = save(tmp_path, NEAR_AND_FAR % "true")
    plan = save(tmp_path, plan_of(star_at("far", 1)), "plan")
    report = json.loads(succeed("sim", path, "--plan", plan, "-b", "1K", "--json"))
    assert 0.062 < report["seconds"] < 0.063
    assert report["packets"] == 8, "a rank that has measured its path sends no probes"
