"""The lab's links with a delay or a policer. No test has an upper limit on a time."""

import json
import os
import re
import sys

import pytest

from harness import ACTOR, ROOT, netfold, succeed, values

pytestmark = [pytest.mark.usefixtures("lab"), pytest.mark.forks]
PROBE = [sys.executable, ROOT / "tests" / "system" / "programs" / "link_probe.py"]
CARRIES_BATCHES = [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]] >= [6, 2]
UNEVEN = """
nodes:
  h[1-3]: {}
  s: {role: switch}
links:
  - {a: "h[1-2]", b: s}
  - {a: h3, b: s, delay: 40ms}
"""


def probe(topology, source="h1", target="h2", batches=10):
    done = netfold("lab", topology, "--no-plan", "--once", *PROBE, source, target, batches)
    assert done.returncode == 0 and "lost frames" not in done.stderr, done
    return json.loads(done.stdout)


@pytest.mark.parametrize("gso", ["on", "off"])
def test_frames_are_late_whole_and_in_order(gso):
    found = probe(f"star:hosts=2,delay=15ms,gso={gso}")
    assert found["numbers"] == list(range(80)) and found["seconds"] >= 0.03
    assert found["longest"] == (8000 if gso == "on" and CARRIES_BATCHES else 1000)


@pytest.mark.parametrize(("ends", "added"), [(("h1", "h3"), 0), (("h3", "h2"), 10)])
def test_each_link_has_its_own_delay(tmp_path, ends, added):
    path = tmp_path / "uneven.yaml"
    path.write_text(f"{UNEVEN}lab: {{delay: {added}ms}}\n")
    assert probe(path, *ends)["seconds"] >= (40 + 2 * added) / 1000


def test_only_links_with_a_delay_pass_through_the_process(tmp_path):
    path = tmp_path / "uneven.yaml"
    path.write_text(UNEVEN)
    wires = succeed("lab", path, "--no-plan", "--once", "cat", "/proc/1/net/dev")
    assert sorted(re.findall(r"w\d+_\d+", wires)) == ["w2_0", "w3_2"]


def test_a_policer_passes_its_burst_and_queues_nothing():
    """A frame has 1,042 bytes, and the bucket refills at one frame a second."""
    numbers = probe("star:hosts=1,police=8kbit,burst=20KiB", "h1", "switch")["numbers"]
    assert numbers[:18] == list(range(18)) and len(numbers) < 30


def test_delay_goes_with_rate_and_loss():
    keys = "rate=100Mbit,queue=256KiB,delay=2ms,loss=1%,gso=off"
    output = succeed("lab", f"star:hosts=2,{keys}", ACTOR, "sum=300000", "counter=resent_bytes")
    assert sum(values("resent_bytes", output)) > 0
