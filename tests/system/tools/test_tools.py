"""What holds for all the tools."""

import random
import re

import pytest

from harness import BUILD, HANG_TIMEOUT, NETFOLD, execute, succeed
from tool_harness import passed


def test_a_repair_a_sketch_and_a_training_job_share_an_aggregator(cluster, tmp_path):
    def start(name, size, *arguments):
        job = {
            "NETFOLD_AGG": aggregator.address,
            "NETFOLD_JOB": name,
            "NETFOLD_SIZE": size,
            "NETFOLD_REQUIRE": 1,
        }
        return [
            cluster.spawn([NETFOLD, *arguments], NETFOLD_RANK=rank, **job) for rank in range(size)
        ]

    shards, file = tmp_path / "shards", tmp_path / "file"
    file.write_text(random.Random(1).randbytes(3_000_000).hex("\n", 100))
    succeed("ec", "encode", "-k", 2, file, shards)
    lost = (shards / "shard.1").rename(tmp_path / "lost")
    succeed("sketch", "build", file, file, "-o", tmp_path / "whole", NETFOLD_IFACE="lo")
    aggregator = cluster.aggregator()
    training = cluster.busy(2, [aggregator])
    tools = start("repair", 3, "ec", "repair", shards, "--lost", 1)
    tools += start("sketch", 2, "sketch", "build", file, "-o", tmp_path / "merged")
    for rank in tools:
        assert rank.communicate(timeout=HANG_TIMEOUT)[1] == b"" and rank.returncode == 0
    assert training.finish()["offloaded_bytes"] > 0
    assert aggregator.metrics()["netfold_jobs_admitted_total"] == 3
    assert (shards / "shard.1").read_bytes() == lost.read_bytes()
    assert (tmp_path / "merged").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.heavy
def test_the_tools_use_only_the_public_api():
    def symbols(folder, flag):
        library = BUILD / "src" / folder / f"libnf_{folder.split('/')[-1]}.a"
        return set(re.findall(r" (nf_\w+)", passed(execute(["nm", flag, library]))))

    used = symbols("tools/apps", "-u") - symbols("tools/apps", "--defined-only")
    below = [symbols(folder, "--defined-only") for folder in ("base", "util", "reduce")]
    assert used < set().union(*below)
