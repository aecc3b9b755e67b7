"""The kernel's engine under real jobs. tests/unit/agg has it packet by packet."""

import random
import re
import sys

import pytest

from harness import (
    ACTOR,
    BUILD,
    MISMATCH,
    NETFOLD,
    ROOT,
    UNCOMPRESSED,
    execute,
    firewall,
    netfold,
    succeed,
    values,
)

pytestmark = pytest.mark.forks
INT32, INT64 = "type=4", "type=6"
FLOAT32 = "type=10"
COUNT = 2_000_000
TWO_LEVELS = "leafspine:leaves=2,spines=1,hosts=2"
# The daemon gets up to a window from each rank before the kernel knows them all, and another
# whenever it loses its processor with a lane's lock.
MOST = 0.7
CLEAR = {"NETFOLD_ENCRYPT": "off"}
FOR_KERNEL = CLEAR | UNCOMPRESSED  # It leaves encrypted jobs and compressed blocks to the daemon.


@pytest.fixture(scope="module")
def bpf(lab):
    probe = netfold("lab", "star:hosts=1", "--xdp", "true")
    if re.search("BPF is not allowed|refuses a tcx link|built without", probe.stderr):
        pytest.skip(probe.stderr.strip())
    assert probe.returncode == 0, probe.stderr


def scrape(node):
    """A shell command that prints the node's metrics as an actor prints its counters."""
    request = rf'exec 3<>/dev/tcp/{node}/9411; printf "GET /metrics HTTP/1.0\r\n\r\n" >&3'
    return f"""bash -c '{request}; sed -n "s/^netfold_\\(.*\\)_total /\\1=/p" <&3'"""


def play(topology, *script, nodes=("switch",), flags=(), **variables):
    reports = [f"0:system={scrape(node)}" for node in nodes]
    settings = FOR_KERNEL | variables
    return succeed("lab", topology, "--xdp", *flags, ACTOR, *script, *reports, **settings)


def kernel_shares(output):
    """Of the bytes that each node folded."""
    pairs = zip(values("xdp_folded_bytes", output), values("folded_bytes", output), strict=True)
    return [kernel / total for kernel, total in pairs]


@pytest.mark.parametrize(
    "keys", ["gso=on", "ipv6=on", "loss=1%", "mtu=9000", "rate=400Mbit,queue=64KiB"]
)
def test_integers_stay_in_the_kernel(bpf, keys):
    output = play(f"star:hosts=4,{keys}", INT32, f"sum={COUNT}", INT64, "op=3", f"sum={COUNT // 2}")
    assert values("folded_bytes", output) == [4 * 8 * COUNT]
    assert kernel_shares(output)[0] > MOST


@pytest.mark.parametrize("keys", ["gso=on", "ipv6=on,loss=1%"])
def test_two_levels(bpf, keys):
    nodes = ["leaf1", "leaf2", "spine1"]
    output = play(f"{TWO_LEVELS},{keys}", INT32, f"sum={COUNT}", nodes=nodes)
    assert len(kernel_shares(output)) == 3 and min(kernel_shares(output)) > MOST


def test_the_daemon_sends_to_a_child_on_tcp(bpf):
    """A probe may overtake a batch that the daemon has yet to read, so a little is sent again."""
    block = f"1:system={firewall('meta l4proto udp drop')}"
    output = play("star:hosts=3", block, INT32, "sum=300000", "counter=failovers")
    assert output.count("ok\n") == 3 and values("failovers", output) == [0] * 3
    assert values("resent_bytes", output)[0] < 300_000 and 0 < kernel_shares(output)[0] <= 2 / 3


def test_the_daemon_folds_the_blocks_that_compress(bpf):
    """The inputs of a bitwise and are mostly ones, and some of their blocks shrink."""
    output = play("star:hosts=3,loss=1%", INT32, "op=5", "sum=500000", NETFOLD_COMPRESS="on")
    assert 0 < kernel_shares(output)[0] < 0.9


def test_one_job_uses_both_engines(bpf):
    script = ["every=3000", "sparse=4", INT32, "burst=12", FLOAT32, "burst=12", "counter=failovers"]
    output = play(f"{TWO_LEVELS},loss=0.3%", *script, nodes=["leaf1"], flags=["--threads", 2])
    assert 0.1 < kernel_shares(output)[0] < 0.9 and values("failovers", output) == [0] * 4


@pytest.mark.parametrize(
    ("wire", "least", "most"), [("native", 0, 0), ("fixed32", MOST, 1), ("int8", 0, 0)]
)
def test_floats_go_there_only_as_integers(bpf, wire, least, most):
    output = play("star:hosts=3", f"sum={COUNT}", NETFOLD_WIRE=wire)
    assert least <= kernel_shares(output)[0] <= most


def test_ranks_that_disagree_are_told(bpf):
    script = [INT32, "sum=1000", "1:op=4", "sum=1000"]
    lines = netfold("lab", "star:hosts=3", "--xdp", ACTOR, *script, **CLEAR).stdout.splitlines()
    assert [line.split(":")[0] for line in lines] == [f"error {MISMATCH}"] * 3


def test_a_shard_is_repaired_there(bpf, tmp_path):
    (tmp_path / "file").write_bytes(random.Random(1).randbytes(3_000_001))
    succeed("ec", "encode", "-k", 3, "-m", 2, tmp_path / "file", tmp_path / "shards")
    shard = tmp_path / "shards" / "shard.1"
    lost = shard.read_bytes()
    shard.unlink()
    script = f'"$0" ec repair "$1" --lost 1; [ $RANK != 0 ] || {scrape("switch")}'
    repair = ["sh", "-ec", script, NETFOLD, shard.parent]
    output = succeed("lab", "star:hosts=4", "--xdp", *repair, **CLEAR)
    assert shard.read_bytes() == lost and values("xdp_folded_bytes", output)[0] > MOST * 3_000_000


def test_a_topology_may_grant_more_memory_than_a_region_takes(bpf):
    flags = ["--agg-on", "all", "--agg-memory", "1GiB"]
    assert kernel_shares(play("star:hosts=2", INT32, "sum=500000", flags=flags))[0] > MOST


@pytest.mark.single_threaded
@pytest.mark.parametrize(
    "case",
    [
        "failover",
        "another_program",
        "checksums",
        "swapped_words",
        "encrypted",
        "traffic_class",
        "passing_through",
        "refusals",
    ],
)
def test_a_daemon_on_a_router(bpf, tmp_path, case):
    program = [sys.executable, ROOT / "tests" / "system" / "programs" / "xdp_cases.py"]
    lab = [NETFOLD, "lab", "star:hosts=3", "--aggs", 0, "--once", *program, case, tmp_path]
    done = execute(lab, NETFOLD_BUILD=BUILD, PYTHONPATH=ROOT / "tests" / "system")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--xdp", "nowhere0"], "there is no interface 'nowhere0'"),
        (["--xdp", "x" * 200], "there is no interface 'xxx"),
        (["--xdp", "lo"], "lo is no Ethernet interface"),
        (["--xdp", "lo", "--job-memory", "512MiB"], "a --job-memory of up to 256MiB"),
    ],
)
def test_wrong_flags(flags, message):
    done = netfold("agg", "--listen", "127.0.0.1:0", *flags)
    if "built without" in done.stderr:
        pytest.skip(done.stderr.strip())
    assert done.returncode == 1 and message in done.stderr
