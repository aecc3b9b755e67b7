"""Lossless compression, in the real programs."""

import re
import sys

import pytest

from harness import ACTOR, BUILD, MISMATCH, PROGRAMS, ROOT, eventually, succeed, values

ON = {"NETFOLD_COMPRESS": "on"}
PYTHON = {"PYTHONPATH": ROOT / "python", "LD_LIBRARY_PATH": BUILD / "lib"}


@pytest.mark.heavy
@pytest.mark.forks
@pytest.mark.parametrize("aggregators", [0, 1])
def test_every_collective_keeps_its_bits_and_loads_each_link_less(lab, aggregators):
    def run(mode):
        command = ["star:hosts=3", "--aggs", aggregators, sys.executable]
        output = succeed(
            "lab", *command, PROGRAMS / "compressible.py", NETFOLD_COMPRESS=mode, **PYTHON
        )
        lines = re.findall(r"(\S+) (\w{64}) (\d+)", output)
        return {call: (digest, int(carried)) for call, digest, carried in lines}

    on, off = run("on"), run("off")
    assert len(on) == 3 * 4 * 5
    for call, (digest, carried) in on.items():
        assert digest == off[call][0], call
        assert carried < 0.8 * off[call][1], call


@pytest.mark.parametrize("mode", ["on", "off"])
def test_the_bytes_saved_are_counted(cluster, mode):
    controller = cluster.controller()
    aggregator = cluster.aggregator(controller=controller)
    eventually(lambda: controller.metrics()["netfold_controller_aggregators"] == 1)
    script = "inexact=500000 counter=saved_bytes pause leave"
    job = cluster.job(2, script, controller, NETFOLD_COMPRESS=mode, NETFOLD_STATS=1)
    saved = [values("saved_bytes", first_lines(rank))[0] for rank in job.ranks]
    assert all(count > 200_000 for count in saved) if mode == "on" else saved == [0, 0]
    assert (aggregator.metrics()["netfold_saved_bytes_total"] > 400_000) == (mode == "on")

    def reported():
        metrics = controller.metrics().items()
        return [value for name, value in metrics if name.startswith("netfold_job_saved_bytes")]

    eventually(lambda: reported() == [sum(saved)])
    job.resume()
    assert f" {sum(saved)} saved by compression" in job.outcome(0).log


def first_lines(rank):
    """What the actor prints before it pauses."""
    return b"".join(iter(rank.stdout.readline, b"paused\n")).decode()


def test_ranks_within_a_host_do_not_compress():
    script = [ACTOR, "sum=500000", "counter=saved_bytes"]
    output = succeed("run", "-n", 3, "--aggs", 0, *script, NETFOLD_SHM="on", **ON)
    assert values("saved_bytes", output) == [0, 0, 0]


def test_ranks_must_agree_on_compression(cluster):
    job = cluster.job(3, "join", [cluster.aggregator()], odd=ON)
    job.expect(MISMATCH, "disagree on NETFOLD_COMPRESS: .*on")
