"""What users have stored goes on opening, and what they have built goes on running."""

import json
import platform
import shutil

import pytest

from harness import BUILD, EXAMPLE_PLUGINS, ROOT, execute, succeed
from tool_harness import passed

SAMPLES = ROOT / "tests" / "system" / "samples"
TOPOLOGY = SAMPLES / "topology-1.yaml"

pytestmark = pytest.mark.single_threaded


def test_shards_and_sketches(tmp_path):
    shutil.copytree(SAMPLES / "shards-1", tmp_path / "shards")
    succeed("ec", "decode", tmp_path / "shards", tmp_path / "words")
    assert (tmp_path / "words").read_text() == "fold\nthe\nfold\n"
    answers = succeed("sketch", "query", SAMPLES / "sketch-1", "fold", "net").splitlines()
    assert [line.split() for line in answers[1:]] == [
        ["probably", "2", "2", "fold"],
        ["no", "0", "0", "net"],
    ]


def test_topologies_and_plans():
    plan = json.loads(succeed("plan", TOPOLOGY, "--check", SAMPLES / "plan-1.json", "--json"))
    assert plan["jobs"][0]["rate_bps"] == 200e9 and len(plan["circuits"]) == 2


def test_jobs_and_schedules():
    files = [TOPOLOGY, SAMPLES / "jobs-1.yaml", SAMPLES / "schedule-1.json"]
    assert "270 ms" in succeed("optics", "check", *files)


def test_keys_and_tenants(cluster):
    cluster.key.write_text((SAMPLES / "key-1").read_text())
    controller = cluster.controller("--tenants", SAMPLES / "tenants-1.conf")
    for tenant, outcome in [("vision", "ok"), ("interns", "revoked")]:
        job = cluster.job(
            1,
            "sum=1",
            controller,
            NETFOLD_KEY_FILE=cluster.tenant(tenant),
            NETFOLD_REQUIRE=int(tenant == "interns"),
        )
        assert outcome in job.outcome(0).output


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("record", "library"),
    [("library", BUILD / "lib" / "libnetfold.so"), ("plugin", EXAMPLE_PLUGINS / "meanvar.so")],
    ids=["library", "plugin"],
)
def test_the_abi_has_only_grown(tmp_path, record, library):
    if platform.machine() != "x86_64" or not shutil.which("abidiff"):
        pytest.skip("the ABI is compared on x86-64, with abidiff")
    # Records are made so. Given the headers itself, abidiff would pass over their structs.
    flags = ["--headers-dir", ROOT / "include", "--drop-private-types", "--drop-undefined-syms"]
    flags += ["--exported-interfaces-only", "--no-corpus-path", "--no-comp-dir-path"]
    flags += ["--no-show-locs", "--short-locs", "--no-elf-needed"]
    present = passed(execute(["abidw", *flags, library]))
    assert "<data-member" in present

    def compare(text):
        (tmp_path / "abi").write_text(text)
        return execute(
            ["abidiff", "--no-added-syms", SAMPLES / f"{record}-1.abi", tmp_path / "abi"]
        )

    assert compare(present).returncode == 0, compare(present).stdout
    assert compare(present.replace("offset-in-bits='64'", "offset-in-bits='72'")).returncode != 0
