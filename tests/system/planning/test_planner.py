"""The algorithms, the checker, and the simulator on their plans."""

import csv
import json
import sys
from collections import defaultdict
from xml.etree import ElementTree

import pytest

from harness import ROOT, netfold, succeed

pytestmark = pytest.mark.single_threaded
INART = ROOT / "examples" / "topologies" / "inart.yaml"
G = 1e9

# IP takes a's traffic to b over the slow link. Only the relay r makes use of the fast way round.
DETOUR = """
nodes: {a: , b: , "s[1-2]": {role: switch}, r: {role: switch, agg: %s}}
links:
  - {a: a, b: s1, rate: 100G}
  - {a: b, b: s2, rate: 100G}
  - {a: s1, b: s2, rate: 10G, load: 2G}
  - {a: r, b: "s[1-2]", rate: 50G}
"""
# Two jobs share the link between the switches, and the third has a switch to itself.
SHARED = """
nodes: {"h[1-6]": , "s[1-3]": {role: switch}}
links:
  - {a: "h[1-2]", b: s1, rate: 100G}
  - {a: "h[3-4]", b: s2, rate: 100G}
  - {a: "h[5-6]", b: s3, rate: 70G}
  - {a: s1, b: "s[2-3]", rate: 30G}
jobs:
  - {name: "=x,<&\\"", workers: [h1, h3], weight: 2}
  - {name: y, workers: [h2, h4]}
  - {name: z, workers: [h5, h6]}
"""


def save(folder, name, content):
    path = folder / name
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def plan(*arguments):
    return json.loads(succeed("plan", *arguments, "--json"))


def rates(*arguments):
    return [job["rate_bps"] / G for job in plan(*arguments)["jobs"]]


def compare(*arguments):
    seeds = defaultdict(dict)
    for row in csv.DictReader(succeed("plan", *arguments, "--compare", "--csv").splitlines()):
        seeds[row["seed"]][row["algorithm"]] = int(row["rate_bps"]), int(row["bound_bps"])
    return list(seeds.values())


@pytest.mark.parametrize("n", [2, 4, 7, 24])
def test_closed_forms(n):
    forms = {
        "": 100,
        ",agg=none": 100 * n / (2 * (n - 1)),
        f",agg_rate={50 * n}G": 50 + 50 * n / (2 * (n - 1)),
        **{f",spares={k}": 100 * (n * n + k * n - 2 * k) / (2 * n * (n - 1)) for k in (1, 2, n)},
    }
    for keys, form in forms.items():
        job = plan(f"star:hosts={n},rate=100G{keys}")["jobs"][0]
        assert job["rate_bps"] == pytest.approx(form * G, rel=1e-3), keys
        assert form * G <= job["bound_bps"] + 1 < 1.001 * form * G, keys


def test_inarts_example():
    for seed in compare(INART, "--seeds", 5):
        assert seed["best"][0] == pytest.approx(3 * G) and seed["inart"][0] >= 2.5 * G
        assert (seed["atp"][0], seed["lbmm"][0]) == pytest.approx((2 * G, 4 / 3 * G))


@pytest.mark.heavy
@pytest.mark.parametrize("routing", ["static", "ecmp", "free"])
def test_best_is_between_the_others_and_its_bound(routing):
    seeds = compare("random:", "--seeds", 25, "--routing", routing)
    assert len(seeds) == 25 and len({seed["best"] for seed in seeds}) > 20
    for seed in seeds:
        rate, bound = seed["best"]
        assert len(seed) == 5 and 0.95 * bound <= rate <= bound
        assert all(other <= rate * (1 + 1e-6) for other, _ in seed.values())


def test_a_plan_repeats():
    words = ["fattree:k=4,rate=10G-30G,agg_rate=20G,servers=2", "--routing", "free", "--algo"]
    assert plan(*words, "best") == plan(*words, "best")
    assert plan(*words, "inart") == plan(*words, "inart") != plan(*words, "inart", "--seed", 2)


@pytest.mark.parametrize(
    ("agg", "routing", "rate"),
    [
        ("off", "static", 8),
        ("off", "free", 58),
        ("{}", "static", 58),
        ("{rate: 40G}", "static", 28),
        ("{memory: 4MB}", "static", 38),
        ("{memory: 8KiB}", "static", 8),
    ],
)
def test_routes_relays_and_limits(tmp_path, agg, routing, rate):
    path = save(tmp_path, "t", DETOUR % agg)
    assert rates(path, "--routing", routing) == pytest.approx([rate])


def test_ecmp_spreads_an_edge():
    topology = "leafspine:leaves=2,spines=4,hosts=1,rate=100G,uplink=10G,agg=none"
    assert rates(topology) + rates(topology, "--routing", "ecmp") == pytest.approx([10, 40])


@pytest.mark.parametrize("algorithm", ["best", "ring"])
def test_jobs_are_max_min_fair(tmp_path, algorithm):
    jobs = plan(save(tmp_path, "t", SHARED), "--algo", algorithm)["jobs"]
    assert [job["rate_bps"] / G for job in jobs] == pytest.approx([20, 10, 70])
    assert [job["bound_bps"] / G for job in jobs] == pytest.approx([20, 10, 70], rel=1e-4)


def test_rates_far_apart(tmp_path):
    text = (
        SHARED.replace("30G", "1kbit").replace("70G", "100T").replace("weight: 2", "weight: 1000")
    )
    path = save(tmp_path, "t", text.replace("name: y", "name: y, weight: 0.01"))
    made = plan(path)
    assert [job["rate_bps"] for job in made["jobs"]] == pytest.approx(
        [999, 0, 1e14], abs=1, rel=1e-6
    )
    assert plan(path, "--check", save(tmp_path, "p", made))["jobs"][2] == made["jobs"][2]


def test_trees_can_be_deployed():
    assert len(plan("star:hosts=12,spares=1", "--trees", 4)["jobs"][0]["trees"]) <= 4
    for tree in plan("star:hosts=100")["jobs"][0]["trees"]:
        parents = list(tree["parents"].values())
        assert max(map(parents.count, parents)) <= 64


@pytest.mark.heavy
@pytest.mark.parametrize(("keys", "least"), [("", 100), (",agg=none", 50), (",agg=leaf", 80)])
def test_1024_workers(keys, least):
    assert rates(f"fattree:k=16{keys}")[0] >= least


def test_says_what_limits_a_job(tmp_path):
    text = succeed("plan", save(tmp_path, "t", DETOUR % "off"))
    assert "the link from s1 to s2 (8 Gbit/s)" in text and "help most on r: 7.25x" in text
    text = succeed("plan", "star:hosts=4")
    assert "1.50x over a ring" in text and "would not help" in text


def test_names_stay_text(tmp_path):
    name = '<b>&amp;\\N"'
    topology = save(tmp_path, "t", SHARED.replace('"s[1-3]"', f"'{name}': , 's[1-3]'"))
    succeed("plan", topology, "--svg", tmp_path / "plan.svg")
    texts = "|".join(ElementTree.parse(tmp_path / "plan.svg").getroot().itertext())
    assert name in texts and '=x,<&": tree 1' in texts and "100%" in texts
    rows = csv.reader(succeed("plan", topology, "--compare", "--csv").splitlines())
    assert list(rows)[1][2] == "'=x,<&\""


def outside(**changes):
    parents = {f"w{i}": "v1" for i in range(1, 7)} | {"v1": "s1"} | changes.pop("parents", {})
    tree = {"share": 1, "parents": {k: v for k, v in parents.items() if v}} | changes.pop(
        "tree", {}
    )
    return {"version": 1, "jobs": [{"name": "push", "trees": [tree]} | changes]}


def test_an_outside_plan_is_rated_and_simulated(tmp_path):
    path = save(tmp_path, "p", outside())
    filled = plan(INART, "--check", path)
    assert filled["jobs"][0]["rate_bps"] == G and len(filled["jobs"][0]["workers"]) == 6
    assert plan(INART, "--check", save(tmp_path, "filled", filled)) == filled
    report = json.loads(succeed("sim", INART, "--plan", path, "--json"))
    assert report["planned_bps"] == G and 0.75 * G < report["rate_bps"] < G


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (outside(rate_bps=1.01 * G), "overloads the rate of aggregator v1"),
        (outside(bound_bps=1000), "above its bound"),
        (outside(name="pull"), "no job 'push'"),
        (outside(workers=["w1"]), "other workers"),
        (outside(tree={"share": 0.5}), "add up to 0.5"),
        (outside(tree={"routes": {"w5": ["v2"]}}), "IP routes this network"),
        (outside(parents={"w6": None}), "worker 'w6' is missing"),
        (outside(parents={"w6": "w5"}), "'w5' has children, but may not fold"),
        (outside(parents={"w6": "s2"}), "have no parent"),
        (outside(parents={"s1": "v1"}), "cycle"),
        (outside(parents={"v1": None}), "not one of the job's servers"),
        (outside(parents={"v1": "s3"}), "unknown node 's3'"),
        (outside(parents={"v2": "v1"}), "has no children"),
        ({"version": 2}, "reads version 1"),
        ('{"version": 1,\n"jobs": [', "line 2"),
    ],
)
def test_the_checker_refuses(tmp_path, content, cause):
    done = netfold("plan", INART, "--check", save(tmp_path, "p", content))
    assert done.returncode == 1 and cause in done.stderr, done


def test_the_example_program_joins_a_comparison():
    name = f"exec:{sys.executable} {ROOT / 'examples' / 'stars.py'}"
    seeds = compare("star:hosts=6,spares=2,rate=30G", "--algo", name, "--seeds", 2)
    assert [seed[name][0] for seed in seeds] == [10 * G] * 2


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("false", "exited with status 1"),
        ("/absent", "cannot run /absent"),
        ("echo $(true)", "not a plan in JSON"),
        ("sleep 999", "did not finish"),
    ],
)
def test_a_program_that_fails(program, cause):
    limit = 0.2 if "sleep" in program else 60
    done = netfold("plan", "star:hosts=2", "--algo", f"exec:{program}", "--time-limit", limit)
    assert done.returncode == 1 and cause in done.stderr


@pytest.mark.heavy
@pytest.mark.parametrize(
    "words",
    [
        "leafspine:leaves=3,spines=2,hosts=2,rate=200M,uplink=60M,agg=leaf",
        "star:hosts=6,spares=2,rate=200M",
        "fattree:k=4,rate=100M-300M,agg=none,workers=4 --routing free",
    ],
)
def test_the_simulator_meets_the_plan(words):
    report = json.loads(succeed("sim", *words.split(), "-b", "8M", "--operations", 2, "--json"))
    assert 0.88 < report["rate_bps"] / report["planned_bps"] < 0.952
    assert report["link_bytes"] > 2 * report["ranks"] * report["bytes"] and report["dropped"] == 0


def test_the_simulator_says_that_it_caps_no_flow():
    done = netfold("sim", "star:hosts=2,rate=1G,flow=100M", "-b", "64K")
    assert done.returncode == 0 and "flow= has no effect" in done.stderr


@pytest.mark.parametrize(("spares", "form"), [(0, 1), (1, 2 / 3), (2, 11 / 15), (6, 1)])
@pytest.mark.heavy
def test_the_measured_split_meets_the_closed_form(spares, form):
    words = [f"star:hosts=6,rate=200M,spares={spares}", "--no-plan", "--bytes", "8M", "--json"]
    assert json.loads(succeed("sim", *words))["rate_bps"] > 0.9 * form * 200e6


@pytest.mark.parametrize(("second", "least"), [("2M", 120e6), ("400M", 136e6)])
@pytest.mark.heavy
def test_the_measured_split_weighs_uneven_servers(tmp_path, second, least):
    text = succeed("topo", "star:hosts=6,rate=200M,spares=1", "--yaml")
    text = text.replace("links:", "  slow: {agg: true}\nlinks:")
    path = save(tmp_path, "t", f"{text}  - {{a: slow, b: switch, rate: {second}}}\n")
    report = json.loads(succeed("sim", path, "--no-plan", "--bytes", "16M", "--json"))
    assert report["rate_bps"] > least
