"""Slurm's files, islands, encodings, and Gavel's traces."""

import json
from xml.etree import ElementTree

import pytest

from harness import ROOT, netfold, succeed

pytestmark = pytest.mark.single_threaded

SAMPLES = ROOT / "tests" / "system" / "samples"
RATE = ["--default-rate", "100G"]
RACKS = "optical:racks=4,hosts=2,rate=400G"
TREE = """SwitchName=top Switches=rack[1-2]
SwitchName=rack1 Nodes=n[1-3]
SwitchName=rack2 Nodes=n[4-6]
"""
ISLANDS = "SwitchName=aside Nodes=spare[1-2]\n" + TREE
BLOCKS = "BlockName=b1 Nodes=n[1-2]\nBlockName=b2 Nodes=n[3-4]\nBlockSizes=2,4\n"
RINGS = "RingName=r1 Nodes=n[1-2],n4,n3\nRingName=r2 Nodes=n[5-6]\nRingName=r3 Nodes=n7\n"
SEVERAL = """---
- topology: nvlink
  block:
    block_sizes: [2, 4]
    blocks:
      - {block: b1, nodes: "n[1-2]"}
      - {block: b2, nodes: "n[3-4]"}
- cluster_default: true
  topology: fabric
  tree:
    switches:
      - switch: top
        children: rack[1-2]
      - switch: rack1
        nodes: n[1-3]
      - switch: rack2
        nodes: n[4-6]
- topology: loops
  ring:
    rings:
      - {ring: r1, nodes: "n[1-2],n4,n3"}
      - {ring: r2, nodes: "n[5-6]"}
      - {ring: r3, nodes: n7}
- {topology: plain, flat: {alpha_step_rank: true}}
- {topology: cube, torus3d: {toruses: []}}
"""


@pytest.fixture
def save(tmp_path):
    def save_file(content, name="file"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save_file


def refusal(*words):
    done = netfold(*words)
    assert done.returncode == 1 and done.stdout == "", done
    return done.stderr


def workers(*words):
    return json.loads(succeed("plan", *words, *RATE, "--json"))["jobs"][0]["workers"]


def as_windows_saves(text):
    crlf = text.replace("\n", "\r\n")
    return [crlf.encode("utf-8-sig"), crlf.encode("utf-16")]


# ---- Slurm


@pytest.mark.parametrize(("name", "conf"), [("fabric", TREE), ("nvlink", BLOCKS), ("loops", RINGS)])
def test_slurms_two_files_make_the_same_network(save, name, conf):
    want = succeed("topo", save(conf), "--yaml")
    for saved in (SEVERAL, *as_windows_saves(SEVERAL)):
        assert succeed("topo", save(saved), "--topology", name, "--yaml") == want


def test_a_ring_links_each_host_to_the_next(save):
    links = succeed("topo", save(RINGS), "--yaml").partition("links:\n")[2].splitlines()
    assert links == [f"  - {{a: n{a}, b: n{b}}}" for a, b in ("12", "24", "43", "31", "56")]
    assert workers(save(RINGS), "--workers", "largest") == ["n1", "n2", "n4", "n3"]


def test_the_default_topology_is_slurms_unless_that_is_flat(save):
    done = netfold("topo", save(SEVERAL))
    assert "topology     fabric" in done.stdout and "among: nvlink, fabric, loops" in done.stderr
    flat = SEVERAL.replace("default: true", "default: false")
    flat = flat.replace("plain,", "plain, cluster_default: true,")
    assert "topology     nvlink" in succeed("topo", save(flat))


def test_a_flat_topology_has_the_workers_on_one_switch(save):
    assert workers(save("- topology: t\n  flat: true\n"), "--workers", "a,b") == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (SEVERAL, "--topology plain", "line 24: topology 'plain' is flat, and names no hosts"),
        (SEVERAL, "--topology cube", "line 25: topology 'cube' is a torus"),
        (SEVERAL, "--topology absent", "no topology 'absent', only: nvlink, fabric"),
        (SEVERAL.replace("rack[1-2]", "rack[1-3]"), "", "line 12: unknown node 'rack3'"),
        (SEVERAL.replace("nodes: n[1-3]", "node: n1"), "", "line 15: unknown key 'node'"),
        (SEVERAL.replace("n[1-3]", "[n1, n2]"), "", "line 15: nodes takes one text"),
        (SEVERAL.replace("switch: top", "switch:"), "", "line 12: a switch needs a name"),
        (SEVERAL.replace("plain,", "plain, ring: {},"), "", "line 24: topology 'plain' needs one"),
        (SEVERAL + SEVERAL, "", "line 27: a second document"),
        ("[]", "", "its list of topologies is empty"),
        (TREE, "--topology fabric", "--topology is for Slurm's topology.yaml"),
        (ISLANDS, "--workers n[1-7]", "unknown node 'n7'; --workers takes a host list"),
        (ISLANDS, "--workers n1,top", "'top' is a switch"),
        (ISLANDS, "--workers n[1-2],n1", "'n1' is named twice"),
        (ISLANDS, "--workers ,", "no host is chosen"),
        (ISLANDS, "--workers n1,spare1", "'spare1' of job 'allreduce' has no path to 'n1'"),
    ],
    ids=lambda value: value[:24],
)
def test_names_the_cause(save, text, flags, cause):
    assert cause in refusal("topo", save(text), *flags.split())


# ---- Islands


@pytest.mark.parametrize("command", ["plan", "sim"])
def test_the_refusal_of_islands_names_the_option(save, command):
    assert "give --workers" in refusal(command, save(ISLANDS), *RATE)
    succeed(command, save(ISLANDS), *RATE, "--agg-on", "leaf", "--workers", "largest")


def test_workers_are_chosen_and_kept(save):
    assert workers(save(ISLANDS), "--workers", "largest") == [f"n{i}" for i in range(1, 7)]
    converted = save(succeed("topo", save(ISLANDS), "--yaml"), "converted")
    converted = save(succeed("topo", converted, "--workers", "n[2-4]", "--yaml"), "converted")
    assert workers(converted) == ["n2", "n3", "n4"]
    assert workers(converted, "--workers", "spare[1-2]") == ["spare1", "spare2"]


def test_a_traces_jobs_are_placed_on_the_workers(save, tmp_path):
    jobs = save("name,arrival,workers,size,compute,iterations\na,0,3,1MB,1ms,1\n", "jobs")
    words = ["optics", "schedule", save(ISLANDS), jobs, *RATE, "--policy", "static"]
    assert "--workers chooses" in refusal(
        *words[:3], save(jobs.read_text().replace(",3,", ",7,"), "wide"), *words[4:]
    )
    succeed(*words, "--workers", "n[3-5]", "-o", tmp_path / "out")
    assert json.loads((tmp_path / "out").read_text())["workers"]["a"] == ["n3", "n4", "n5"]


# ---- Names


def graphml(declared, names=("Zürich", "Zärich")):
    nodes = "".join(f'<node id="{name}"/>' for name in names)
    return f'<?xml version="1.0" encoding="{declared}"?>\n<graphml><graph>{nodes}</graph></graphml>'


@pytest.mark.parametrize(
    ("declared", "actual"),
    [
        ("ISO-8859-1", "latin-1"),
        ("windows-1252", "cp1252"),
        ("macintosh", "mac-roman"),
        ("UTF-16", "utf-16"),
        ("UTF-8", "utf-16"),
        ("ISO-8859-1", "utf-8-sig"),
    ],
)
def test_graphml_keeps_its_names(save, declared, actual):
    done = netfold("topo", save(graphml(declared).encode(actual)), "--yaml")
    assert '"Zürich": ' in done.stdout and '"Zärich": ' in done.stdout and done.stderr == ""


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n" + graphml("UTF-8"), "line 3: this XML is cut off, malformed or not in its declared"),
        (graphml("utf-16", ["a"]), "not in its declared encoding"),
        (graphml("UTF-7", ["a"]), "does not read 'UTF-7'; save it as UTF-8"),
        ("# ü\nSwitchName=s Nodes=Zürich,Zärich", "line 2: the name 'Z?rich' is not UTF-8"),
        ("# ü\r\nnodes: {Zürich: {}} # ü", "line 2: this line is not UTF-8"),
        ("nodes: {'it''s #ü': {}}", "line 1: this line is not UTF-8"),
        ('nodes: {"a\\0b": {}}', "line 1: a text holds a NUL"),
        ('Ca 1 "H-1" # "Zürich mlx5_0"\n[1] "H-1"[1]', "line 1: the name 'Z?rich' is not UTF-8"),
    ],
)
def test_a_name_that_cannot_be_read_is_refused(save, text, cause):
    assert cause in refusal("topo", save(text.encode("latin-1")))


@pytest.mark.parametrize("text", ["SwitchName=s Nodes=Zürich", "nodes: {'Zürich': {}}"])
def test_a_comment_may_have_any_encoding(save, text):
    saved = b"# J\xfcrgen's\n" + text.encode() + b" # caf\xe9"
    assert '"Zürich": ' in succeed("topo", save(saved), "--yaml")


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (graphml("UTF-8", ["a-b", "a b"]), "line 2: 'a b' is read as 'a-b_1'"),
        ("SwitchName=s Nodes=n1,N1", "line 1: 'N1' is read as 'n1'"),
    ],
)
def test_a_changed_name_gets_a_warning(save, text, warning):
    done = netfold("topo", save(text))
    assert done.returncode == 0 and warning in done.stderr


def test_any_name_survives_conversion(save):
    first = succeed("topo", save('nodes: {"a\\x85\\x9f\\u2028\\uffff\\"\\\\😀": {}}'), "--yaml")
    assert "\\u0085" in first and succeed("topo", save(first), "--yaml") == first


def test_what_xml_forbids_reaches_no_drawing(save, tmp_path):
    name, shown = '"a\\x01\\ufffe\\uffff&#1;😀"', "a \ufffd\ufffd&#1;😀"
    topology = f"{succeed('topo', RACKS, '--yaml')}jobs: [{{name: {name}, workers: 'h[1-4]'}}]"
    jobs = f"- {{name: {name}, workers: 4, size: 1MB, compute: 1ms, iterations: 1}}"
    for words in (["plan", save(topology)], ["optics", "schedule", RACKS, save(jobs, "jobs")]):
        succeed(*words, "--svg", tmp_path / "svg")
        assert shown in "".join(ElementTree.parse(tmp_path / "svg").getroot().itertext())


# ---- Traces, plans and schedules


def completions(trace):
    report = json.loads(succeed("optics", "schedule", RACKS, trace, "--policy=static", "--json"))
    return report["results"][0]["completion_seconds"], report["results"][0]["makespan_seconds"]


@pytest.mark.parametrize(
    "layout",
    [
        "{model}|run|--steps|{steps}|{arrival}|{gpus}",
        "{model}|run|-n|1|{steps}|{arrival}|{gpus}",
        "{model}|run a,b|-step|1|{steps}|{gpus}|1|-1.000000|{arrival}",
        "{model}|run|folder|--steps|0|{steps}|{gpus}|1|-1.000000|{arrival}",
        "{model}|run|folder|--steps|0|{steps}|{gpus}|static|1|-1.000000|77|{arrival}",
    ],
)
def test_gavels_traces_need_no_header(save, layout):
    jobs = [
        {"model": "ResNet-18 (batch size 32)", "steps": 30, "gpus": 4, "arrival": "0.000000"},
        {"model": "CycleGAN", "steps": 20, "gpus": 3, "arrival": "11.000000"},
    ]
    rows = "".join("{model},{steps},{gpus},{arrival}\n".format(**job) for job in jobs)
    want = completions(save(f"model,steps,gpus,arrival\n{rows}"))
    trace = "".join(layout.format(**job) + "\n" for job in jobs).replace("|", "\t")
    for saved in (trace, *as_windows_saves(trace)):
        assert completions(save(saved)) == want


@pytest.mark.parametrize(("other", "meant"), [("0,5", "25000"), ("0.5", "25"), ("1", None)])
def test_its_column_shows_what_a_point_means_or_the_trace_is_refused(save, other, meant):
    table = "name;arrival;workers;size;compute;iterations\na;{};4;1MB;0;2.000\nb;{};4;1MB;0;1\n"
    trace = save(table.format("25.000", other))
    if meant:
        clean = table.format(meant, "500ms").replace("2.000", "2000").replace(";", ",")
        assert completions(trace) == completions(save(clean, "clean"))
    else:
        said = refusal("optics", "schedule", RACKS, trace)
        assert "line 2: " in said and "'25.000'" in said


def test_plans_and_schedules_as_windows_saves_them(save):
    topology, jobs = SAMPLES / "topology-1.yaml", SAMPLES / "jobs-1.yaml"
    for words, sample in (
        (["plan", topology, "--check"], SAMPLES / "plan-1.json"),
        (["optics", "check", topology, jobs], SAMPLES / "schedule-1.json"),
    ):
        want = succeed(*words, sample)
        for saved in as_windows_saves(sample.read_text()):
            assert succeed(*words, save(saved)) == want
