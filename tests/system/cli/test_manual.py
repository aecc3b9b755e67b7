"""The manual against the program. Its commands are taken from the pages themselves."""

import functools
import gzip
import json
import re
import shlex

import numpy as np
import pytest

import models
from captures import FRAMES, pcap
from harness import BASE_ENVIRONMENT, BUILD, ROOT, execute, succeed
from tool_harness import passed
from topology_texts import IBNETDISCOVER

pytestmark = pytest.mark.heavy

PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
SLOW_PAGES = ["running.md"]

# A command is run if it starts in the first way, and needs no daemon, root or reader's program.
RUNNABLE = r"(build/bin/|(srun|mpirun) (-\w \w+ )*)?netfold |cc |mkdir "
ELSEWHERE = r"netfold (agg|controller|status|doctor)|--(via|ocs|xdp|tenant) |\./program|\.py\b|bash"

# How a command comes to be quick, on one machine.
ADAPTATIONS = {
    r"^(srun|mpirun)( -x \w+)*(?= netfold)": "netfold run -n 2",
    r"^srun -n": "netfold run -n",
    r"bench allreduce": "bench allreduce -e 8 -m 1",
    r"--seeds \d+": "--seeds 1",
    r"--bytes \w+": "--bytes 64K",
    r" /(etc|var)/\w+/": " ",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [re.sub(r"\s+# .*", "", line) for line in lines]


def runnable(page):
    return [c for c in commands(page) if re.match(RUNNABLE, c) and not re.search(ELSEWHERE, c)]


@functools.cache
def help_of(*words):
    return succeed(*words, "--help")


def parts(*words):
    listing = help_of(*words).partition("\nCommands:\n")[2].partition("\n\n")[0]
    return ["sweep"] if words == ("infer",) else re.findall(r"^  (\w+)", listing, re.MULTILINE)


def every_command(*words):
    yield words
    for part in parts(*words):
        yield from every_command(*words, part)


def check_options(line):
    """Of each netfold in the line."""
    for use in re.findall(r"\bnetfold ([a-z].*?)(?= -- | && |$)", line):
        words, command = shlex.split(use), ()
        while words and words[0] in parts(*command):
            command += (words.pop(0),)
        assert "\nOptions:\n" in help_of(*command), line
        known = re.findall(r"^  (?:(-\w),|   ) (--[\w-]+)", help_of(*command), re.MULTILINE)
        for word in words:
            assert not word.startswith("-") or any(word in names for names in known), line


@pytest.fixture
def folder(tmp_path):
    """The files that the pages suppose their reader to have."""
    for name in ("examples", "include"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "build").symlink_to(BUILD)
    texts = {
        "cluster.yaml": (ROOT / "examples" / "topologies" / "cluster.yaml").read_text(),
        "racks.yaml": blocks("optics.md", "yaml")[0],
        "jobs.csv": blocks("optics.md", "csv")[0],
        "norm.c": blocks("plugins.md", "c")[0],
        "topology.conf": "SwitchName=s1 Nodes=h[1-4]\n",
        "topology.yaml": "- {topology: t, tree: {switches: [{switch: s, nodes: 'gpu[01-16]'}]}}",
        "fabric.txt": IBNETDISCOVER,
        "archive.tar": "any bytes",
        "suspects.txt": "192.0.2.1\n",
        "events.jsonl": '{"user": {"name": "a"}, "bytes": 1}\n',
    }
    arrays = {"images": models.normal(3, 4), "labels": np.arange(3)}
    for rank in range(8):
        texts |= {f"{name}.{rank}": f"{rank + 1}\n" for name in ("samples", "disk", "text")}
        arrays |= {f"{name}.{rank}": models.normal(4) for name in ("peaks", "model")}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    (tmp_path / "access.log.gz").write_bytes(gzip.compress(b"a b c d e f g\n"))
    (tmp_path / "today.pcap").write_bytes(pcap(FRAMES))
    models.save(tmp_path / "fashion.onnx", models.mlp(4, 3))
    return tmp_path


def run(command, folder):
    for pattern, replacement in ADAPTATIONS.items():
        command = re.sub(pattern, replacement, command)
    path = f"{BUILD / 'bin'}:{BASE_ENVIRONMENT['PATH']}"
    return passed(execute(["sh", "-xc", command], folder, PATH=path))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.long] if page in SLOW_PAGES else [])
        for page in sorted(filter(runnable, PAGES))
    ],
)
def test_a_pages_commands_run(request, folder, page):
    for command in runnable(page):
        if "netfold lab" in command:
            request.getfixturevalue("lab")
        run(command, folder)


@pytest.mark.long
@pytest.mark.usefixtures("lab")
def test_the_demo():
    """Only the last row, int8's, has an error."""
    done = execute([ROOT / "scripts" / "demo.sh"], NETFOLD_BUILD=BUILD)
    passed(done)
    errors = re.findall(r" [\d.]+x +([\d.]+)%$", done.stdout, re.MULTILINE)
    assert [float(error) > 0 for error in errors] == [False, False, False, True]


def test_the_plan_that_is_shown(folder):
    """Its rate and gain. Other trees may be as good as those on the page."""
    command, *shown = blocks("planning.md", "console")[0].splitlines()
    assert run(command.removeprefix("$ "), folder).splitlines()[:3] == shown[:3]


REPORTS = [
    "topo cluster.yaml",
    "plan star:hosts=2 --compare",
    "sim star:hosts=2 -b 64K",
    "sim --seeds 1",
    "sim --hashes --seeds 1",
    "doctor",
    "run -n 2 netfold doctor --time 1ms",
    "run -n 2 netfold bench allreduce -e 8 -m 1",
    "run -n 2 netfold bench allreduce -b 1K -e 1K -m 1 --density 1%",
    "count text.0",
    "sketch build text.0 -o sketch",
    "sketch query sketch 1",
    "ec encode archive.tar shards && netfold ec verify shards",
    "ec repair shards --lost 1",
    "optics schedule racks.yaml jobs.csv",
    "infer --model fashion.onnx --engine photonic images.npy out.npy",
    "infer sweep --model fashion.onnx --bits 4 --photons 1 images.npy",
]
NOT_IN_REPORTS = {"gap", "slot_seconds", "error", "circuits", "answers", "passed_on"}
NOT_IN_REPORTS |= {"resent_datagrams", "dropped_datagrams"}


def keys_in(value):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield key
            yield from () if key in ("counters", "completion_seconds") else keys_in(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from keys_in(inner)


def test_the_json_keys_are_those_of_the_page(folder):
    def report(command):
        path = f"{BUILD / 'bin'}:{BASE_ENVIRONMENT['PATH']}"
        output = execute(["sh", "-c", f"netfold {command} --json"], folder, PATH=path).stdout
        return json.loads(output[output.index("{") :])

    printed = {key for command in REPORTS for key in keys_in(report(command))}
    text = re.sub(r"`(status|bench|_bps)`", "", PAGES["json.md"])
    assert printed | NOT_IN_REPORTS == set(re.findall(r"`(\w+)`", text))


def test_the_other_commands_have_only_real_options():
    for page in PAGES:
        for command in commands(page):
            check_options(command)


def test_every_command_has_an_example():
    for words in every_command():
        example = help_of(*words).partition("\nExample:\n")[2].strip()
        assert " ".join(["netfold", *words]) in example
        check_options(example)


def anchors_of(path):
    prose = re.sub(r"```.*?```", "", path.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            assert not anchor or anchor in anchors_of(target), (page, name, anchor)
