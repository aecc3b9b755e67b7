"""Reading, converting and refusing topologies."""

import json
import os
from pathlib import Path

import pytest

from harness import ROOT, netfold, succeed
from topology_texts import GRAPHML, IBNETDISCOVER, SLURM, YAML

pytestmark = pytest.mark.single_threaded

SAMPLES = {"yaml": YAML, "slurm": SLURM, "ibnetdiscover": IBNETDISCOVER, "graphml": GRAPHML}


def convert(folder, text, *flags):
    path = folder / "topology"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return netfold("topo", path, "--yaml", *flags)


def counts(*arguments):
    summary = json.loads(succeed("topo", *arguments, "--json"))
    return summary["hosts"], summary["switches"], summary["links"]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("yaml", ['"h[1-4]": {role: host}', "load: 200Mbit", "weight: 2.5", "reconfigure: 25ms"]),
        ("slurm", ['{a: "a[08-11]", b: s0}', "r2n3: {role: host}", '"top", rate: 40Gbit}']),
        ("ibnetdiscover", ["n1, b: leaf1, rate: 400Gbit, cables: 2", "H-0c, b: leaf1, rate: 50G"]),
        ("graphml", ['{a: New-York, b: "2", rate: 8Gbit}', '{a: "R&D", b: "2"}']),
    ],
)
def test_each_format_reads_right_and_converts_without_loss(tmp_path, name, lines):
    first = convert(tmp_path, SAMPLES[name])
    assert all(line in first.stdout for line in lines), first
    assert convert(tmp_path, first.stdout).stdout == first.stdout


@pytest.mark.parametrize("name", SAMPLES)
def test_files_as_people_save_them(tmp_path, name):
    text = SAMPLES[name]
    clean = convert(tmp_path, text).stdout
    keys = text.replace("role", "Role").replace("SwitchName=", "switchname = ")
    crlf = text.replace("\n", "\r\n")
    for saved in (crlf.encode("utf-8-sig"), crlf.encode("utf-16"), f"\n\n{keys.strip()}"):
        assert convert(tmp_path, saved).stdout == clean != ""


@pytest.mark.parametrize("rate", ["10G", "10 Gbps", "10gbit", "1.25GB/s", "10GBPS", "10GbE"])
def test_rates_as_people_type_them(tmp_path, rate):
    assert "b: tor1, rate: 10Gbit}" in convert(tmp_path, YAML.replace("500Mbit", rate)).stdout


@pytest.mark.parametrize("nodes", ['"a[08-11] login"', "a[08-09,10,11],a09,login,login"])
def test_slurms_lists_are_sets_that_spaces_part_too(tmp_path, nodes):
    want = convert(tmp_path, SLURM).stdout
    assert convert(tmp_path, SLURM.replace("a[08-11],login", nodes)).stdout == want


def test_slurms_includes(tmp_path):
    want, lines = convert(tmp_path, SLURM).stdout, SLURM.splitlines(keepends=True)
    (tmp_path / "racks").mkdir()
    (tmp_path / "racks" / "first").write_text(f"{lines[1]}include racks/second # more\n")
    (tmp_path / "racks" / "second").write_text("".join(lines[2:4]))
    (tmp_path / "top").write_text(lines[4])
    assert convert(tmp_path, f"Include racks/first\nInclude\t{tmp_path}/top\n").stdout == want


def test_anchors_and_merges(tmp_path):
    text = "nodes: {a: &fast {agg: {rate: 9G}}, b: {<<: *fast, role: switch}}"
    assert '"b": {role: switch, agg: {rate: 9Gbit}}' in convert(tmp_path, text).stdout


LAUGHS = "".join(f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 20))
ENTITIES = "".join(f'<!ENTITY a{i} "{f"&a{i - 1};" * 9}">' for i in range(1, 20))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (YAML.replace("load:", "lode:"), 8, "unknown key 'lode'"),
        (YAML.replace("a: ps1", "a: ps2"), 8, "unknown node 'ps2'"),
        (YAML.replace("  ps1:", "  H2:"), 4, "duplicate node 'H2', first on line 3"),
        (YAML.replace("a: ps1", "a: h1"), 8, "duplicate link"),
        (YAML.replace("name: push", "name: train"), 12, "duplicate job"),
        (YAML + "ocs: {}", 13, "duplicate key 'ocs'"),
        (YAML.replace("500Mbit", "500"), 7, "with its unit"),
        (YAML.replace("500Mbit", "-5G"), 7, "'-5G' is not a rate"),
        (YAML.replace("200Mbit", "2G"), 8, "leaves nothing"),
        (YAML.replace('a: "h[1-4]"', 'a: "h[2-4]"'), 3, "worker 'h1' of job 'train' has no path"),
        (YAML.replace('a: "h[1-4]"', "a: h[1-4]"), 7, "needs quotes"),
        (YAML.replace("version: 1", "version: 2"), 1, "reads version 1"),
        (YAML[: YAML.index("Gbit, load")], 8, "cut off"),
        (YAML.replace("  h[1-4]", "  h[1-99999]x[1-99999999999]"), 3, "too large a range"),
        ("nodes: " + "[" * 100_000, 1, "nested too deeply"),
        ("version: 1\na0: &a0 [x]\n" + LAUGHS, 2, "unknown key 'a0'"),
        ("", 1, "no nodes"),
        (SLURM.replace("s[0-1]", "s[0-2]"), 5, "unknown node 's2'"),
        (SLURM.replace("Name=s1", "Name=s0"), 3, "duplicate node 's0'"),
        (SLURM.replace("Nodes=a", "Nodez=a"), 2, "unknown key 'Nodez'"),
        (SLURM.replace("40G", "-40G"), 5, "'-40G' is not a rate"),
        (SLURM + "Include absent.conf", 6, "absent.conf: No such file"),
        ("# again\nInclude topology", 2, "or itself"),
        ('BlockName="b1 Nodes=n1"\n', 1, "stray quote"),
        ("".join(f"SwitchName=s{i} Nodes=n[1-90000]\n" for i in range(99)), 5, "400000 links"),
        ("nodes: {a: &a {<<: *a}}", 1, "nested too deeply"),
        ("<graphml " + " ".join(f'a{i}=""' for i in range(9999)) + "/>", 1, "1000 attributes"),
        (SLURM[: SLURM.index("11]")], 2, "bad range"),
        (IBNETDISCOVER[: IBNETDISCOVER.rindex("Ca")], 6, 'unknown node "H-0c"; is the file cut'),
        (GRAPHML.replace('source="1"', 'source="9"'), 9, "unknown node '9'"),
        (GRAPHML.replace("10 Gbps", "10"), 8, "with its unit"),
        (GRAPHML[:-30], 9, "cut off"),
        ("<graphml>" + "<a>" * 100_000, 1, "depth"),
        (f'<!DOCTYPE g [<!ENTITY a0 "x">{ENTITIES}]><graphml>&a19;</graphml>', 1, "ntit"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else None,
)
def test_names_the_line_and_the_cause(tmp_path, text, line, cause):
    done = convert(tmp_path, text)
    assert done.returncode == 1 and done.stdout == ""
    assert f"topology, line {line}: " in done.stderr and cause in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("generator", "expected"),
    [
        ("Star: Hosts = 8; rate=500 Mbit, loss=1%, mtu=9000,", (8, 1, 8)),
        ("leaf-spine:leaves=4,spines=3,hosts=5,spares=2", (22, 7, 34)),
        ("fattree:k=6", (54, 45, 162)),
        ("bcube:n=3,k=2", (27, 27, 81)),
    ],
)
def test_generators(generator, expected):
    assert counts(generator) == expected


@pytest.mark.parametrize(
    ("generator", "cause"),
    [
        ("ring:hosts=2", "not a topology"),
        ("star", "needs hosts="),
        ("star:hosts=2,hosts=3", "given twice"),
        ("star:hosts=2,speed=1G", "'speed'"),
        ("star:hosts=2,loss=5", "fraction"),
        ("star:hosts=2,queue=64K", "need a rate="),
        ("random:agg_rate=1G", "needs agg or spares"),
        ("fattree:k=5", "even"),
        ("fattree:k=10000", "more than 100000 nodes"),
    ],
)
def test_bad_generators(generator, cause):
    done = netfold("topo", generator)
    assert done.returncode == 2 and cause in done.stderr


def test_options_supply_rates_and_aggregators(tmp_path):
    flags = ["--default-rate", "25G", "--agg-on", "leaf", "--agg-rate", "100G"]
    text = convert(tmp_path, SLURM, *flags).stdout
    assert '"s[0-1]": {role: switch, agg: {rate: 100Gbit}}' in text
    assert '"top": {role: switch}' in text and "b: s0, rate: 25Gbit}" in text
    assert "line 2: the link between" in netfold("plan", tmp_path / "topology").stderr


def test_no_limit_of_an_aggregator_is_lost(tmp_path):
    text = succeed("topo", "star:hosts=2,spares=1,agg=all,agg_rate=1G", "--yaml")
    assert text.count("agg: {rate: 1Gbit}") == 2
    text = convert(tmp_path, text, "--agg-on", "all", "--agg-memory", "1MiB").stdout
    assert "agg: {rate: 1Gbit, memory: 1MiB}" in text
    for null in ("null", "~", ""):
        done = convert(tmp_path, text.replace("{rate: 1Gbit}", null))
        assert done.returncode == 1 and "agg has no value" in done.stderr


@pytest.mark.heavy
def test_a_long_name_counts_as_one_node(tmp_path):
    name = "n" * 240
    links = "".join(f"  - {{a: {name}{i}, b: {name}s}}\n" for i in range(40000))
    nodes = f'  "{name}[0-39999]": {{}}\n  {name}s: {{role: switch}}\n'
    (tmp_path / "long").write_text(f"version: 1\nnodes:\n{nodes}links:\n{links}")
    assert json.loads(succeed("topo", tmp_path / "long", "--json"))["links"] == 40000


def test_the_simulator_has_the_links_delay():
    for delay, least in (("0", 0), ("10ms", 0.02)):
        words = [f"star:hosts=2,rate=1G,delay={delay}", "-b", "1K", "--json"]
        assert least < json.loads(succeed("sim", *words))["seconds"] < least + 0.001


@pytest.mark.parametrize("path", sorted((ROOT / "examples" / "topologies").iterdir()))
def test_the_examples_plan(path):
    assert "bottleneck" in succeed("plan", path)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Abilene.graphml", (11, 0, 14)),
        ("Geant2012.graphml", (40, 0, 61)),
        ("ibnetdiscover.txt", (193, 40, 1074)),
        ("slurm-tree.conf", (96, 19, 114)),
        ("slurm-block.conf", (96, 13, 108)),
        ("slurm-site.conf", (10, 5, 14)),
    ],
)
def test_public_files(name, expected):
    path = Path(os.environ.get("NETFOLD_TEST_DATA", "/absent")) / "topologies" / name
    if not path.exists():
        pytest.skip("NETFOLD_TEST_DATA does not name the folder of public test files")
    assert counts(path) == expected
