"""netfold ec."""

import functools
import itertools
import json
import random
import shutil

import numpy as np
import pytest

from harness import netfold, succeed
from tool_harness import names, on_a_small_disk, passed, ranks, refused, report

pytestmark = pytest.mark.single_threaded


class Coded:
    def __init__(self, folder, size, k=3, m=2):
        self.contents = random.Random(size).randbytes(size)
        self.file, self.folder, self.copy = folder / "file", folder / "shards", folder / "copy"
        self.file.write_bytes(self.contents)
        succeed("ec", "encode", "-k", k, "-m", m, self.file, self.folder)
        self.shards = [self.shard(number).read_bytes() for number in range(k + m)]

    def shard(self, number):
        return self.folder / f"shard.{number}"

    def corrupt(self, number):
        self.shard(number).write_bytes(
            self.shards[number][:-1] + bytes([self.shards[number][-1] ^ 1])
        )

    def decode(self):
        return netfold("ec", "decode", self.folder, self.copy)

    def repair(self, size, lost):
        return ranks(size, "ec", "repair", self.folder, "--lost", lost, "--json")

    def is_whole(self):
        return all(self.shard(i).read_bytes() == shard for i, shard in enumerate(self.shards))


def times(a, b):
    """In GF(256), modulo x^8 + x^4 + x^3 + x^2 + 1."""
    product = 0
    for bit in range(8):
        product ^= a * (b >> bit & 1)
        a = a << 1 ^ 0x11D * (a >> 7)
    return product


def test_the_shards_are_the_file_and_cauchy_parity(tmp_path):
    coded = Coded(tmp_path, 1000, 6, 3)
    assert b"".join(coded.shards[:6]) == coded.contents + b"\0\0"
    for row in range(6, 9):
        factors = [
            next(f for f in range(256) if times(f, row ^ column) == 1) for column in range(6)
        ]
        parts = [
            [times(f, byte) for byte in shard]
            for f, shard in zip(factors, coded.shards, strict=False)
        ]
        assert bytes(functools.reduce(np.bitwise_xor, parts).tolist()) == coded.shards[row]


@pytest.mark.parametrize("size", [0, 1, 400_001])
def test_any_k_shards_restore_the_file(tmp_path, size):
    coded = Coded(tmp_path, size)
    for lost in list(itertools.combinations(range(5), 2))[: 10 if size > 1 else 1]:
        for number in lost:
            coded.shard(number).unlink()
        passed(coded.decode())
        assert coded.copy.read_bytes() == coded.contents
        for number in lost:
            coded.shard(number).write_bytes(coded.shards[number])
    coded.shard(0).unlink()
    passed(coded.repair(4, 0))
    assert coded.is_whole()


def test_decoding_names_bad_shards_and_takes_spares(tmp_path):
    coded = Coded(tmp_path, 5000)
    coded.corrupt(0)
    coded.shard(1).write_bytes(b"short")
    done = coded.decode()
    assert "shard.0 is corrupt" in done.stderr and "shard.1 is too short" in done.stderr
    assert coded.copy.read_bytes() == coded.contents
    states = json.loads(netfold("ec", "verify", coded.folder, "--json").stdout)["shards"]
    assert states == ["corrupt", "too short", "good", "good", "good"]
    refused(netfold("ec", "decode", coded.folder, coded.shard(2)), "is a part of what is to be")
    coded.corrupt(4)
    coded.copy.unlink()
    refused(coded.decode(), "too few shards: it takes 3")
    assert names(tmp_path) == ["file", "shards"]


def test_a_manifest_is_sealed_and_reads_however_it_was_saved(tmp_path):
    coded = Coded(tmp_path, 5000)
    manifest = coded.folder / "manifest.json"
    text = manifest.read_text()
    manifest.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    passed(coded.decode())
    for old, new, cause in [
        ("5000", "4999", "do not match its seal"),
        (": 1,", ": 2,", "has version 2"),
        ("]", "", "manifest.json, line 14:"),
    ]:
        manifest.write_text(text.replace(old, new, 1))
        refused(coded.decode(), cause)


def test_encoding_completes_its_own_folder_and_touches_no_other(tmp_path):
    coded = Coded(tmp_path, 5000)
    encode = ["ec", "encode", "-k", 3, "-m", 2, coded.file, coded.folder]
    coded.shard(1).unlink()
    succeed(*encode)
    coded.file.write_bytes(coded.contents[::-1])
    refused(netfold(*encode), "manifest.json exists and is not of this file")
    (coded.folder / "manifest.json").unlink()
    refused(netfold(*encode), "shard.0 exists and is not of this file")
    assert coded.is_whole() and len(names(coded.folder)) == 5


def test_rank_0_receives_one_shard(tmp_path):
    coded = Coded(tmp_path, 6 * 700_001, 6, 3)
    coded.shard(2).unlink()
    told = report(coded.repair(7, 2))
    assert coded.is_whole() and told["repaired"] == [2]
    assert 700_001 < told["received_bytes"] < 715_000 and told["contributed_bytes"] < 10_000


def test_repair_of_several_with_a_spare_and_few_ranks(tmp_path):
    coded = Coded(tmp_path, 300_000, 3, 4)
    coded.corrupt(0)
    coded.shard(1).unlink()
    coded.corrupt(5)
    before = coded.shard(6).stat()
    done = coded.repair(3, "5,1,6")
    assert "shard.0 is corrupt on rank 0 and 2 more" in done.stderr
    assert (report(done)["repaired"], report(done)["good"]) == ([1, 5], [6])
    assert coded.shard(6).stat().st_ino == before.st_ino
    succeed("ec", "repair", coded.folder, "--lost", 0, NETFOLD_IFACE="lo")
    assert coded.is_whole()


def test_repair_finds_what_is_lost(tmp_path):
    coded = Coded(tmp_path, 300_000, 3, 3)
    repair = ["ec", "repair", coded.folder]
    coded.corrupt(5)
    coded.shard(1).unlink()
    coded.shard(3).write_bytes(b"short")
    assert report(ranks(4, *repair, "--json"))["repaired"] == [1, 3, 5] and coded.is_whole()
    assert succeed(*repair, NETFOLD_IFACE="lo") == "No shard is lost.\n"
    for number in range(4):
        coded.corrupt(number)
    refused(ranks(2, *repair), "too few shards: it takes 3, and the ranks have 2")


def test_a_shard_that_another_host_has_is_not_lost(tmp_path):
    coded = Coded(tmp_path, 5000)
    for rank, numbers in enumerate([[0, 1], [1, 2, 3], [3, 4]], 1):
        (tmp_path / f"host{rank}").mkdir()
        for path in [coded.folder / "manifest.json", *map(coded.shard, numbers)]:
            shutil.copy(path, tmp_path / f"host{rank}")
    for path in ("host1/shard.1", "host2/shard.1", "host2/shard.3", "host3/shard.4"):
        (tmp_path / path).write_bytes(bytes(len(coded.shards[0])))
    assert report(ranks(4, "ec", "repair", tmp_path / "host{rank}", "--json"))["repaired"] == [1, 4]
    assert names(tmp_path / "host0") == ["manifest.json", "shard.1", "shard.4"]
    assert (tmp_path / "host0" / "shard.4").read_bytes() == coded.shards[4]


def test_each_host_has_its_own_folder(tmp_path):
    """Rank 0's is new, and rank 2 has no manifest."""
    coded = Coded(tmp_path, 300_000)
    for rank, number in enumerate([4, 0, 3, 1], 1):
        (tmp_path / f"host{rank}").mkdir()
        shutil.copy(coded.shard(number), tmp_path / f"host{rank}")
        if rank != 2:
            shutil.copy(coded.folder / "manifest.json", tmp_path / f"host{rank}")
    (tmp_path / "host1" / "shard.4").write_bytes(b"short")
    repair = ["ec", "repair", tmp_path / "host{rank}", "--lost", 2]
    refused(ranks(4, *repair), "too few shards: it takes 3, and the ranks have 2")
    assert not (tmp_path / "host0").exists()
    done = ranks(5, *repair)
    assert "is repaired" in passed(done) and "shard.4 is too short on rank 1" in done.stderr
    assert (tmp_path / "host0" / "shard.2").read_bytes() == coded.shards[2]
    assert names(tmp_path / "host0") == ["manifest.json", "shard.2"]


def test_repair_keeps_what_may_be_another_files_shard(tmp_path):
    coded = Coded(tmp_path, 5000)
    coded.folder.rename(tmp_path / "host1")
    (tmp_path / "host0").mkdir()
    (tmp_path / "host0" / "shard.2").write_text("mine")
    repair = ["ec", "repair", tmp_path / "host{rank}", "--lost"]
    for lost in (2, 1):
        refused(ranks(2, *repair, lost), "shard.2 has no manifest beside it")
    refused(ranks(2, *repair, 5), "there is no shard 5: a 3+2 code has 0 to 4")
    assert (tmp_path / "host0" / "shard.2").read_text() == "mine"
    (tmp_path / "host0" / "manifest.json").write_text('{"name": "another program"}')
    refused(ranks(2, *repair, 1), "to repair into that folder, remove it first")
    assert names(tmp_path / "host0") == ["manifest.json", "shard.2"]


def test_repair_follows_a_link_but_not_to_another_shard(tmp_path):
    coded = Coded(tmp_path, 5000)
    for number, target in [(0, "../new-disk"), (2, "shard.3")]:
        coded.shard(number).unlink()
        coded.shard(number).symlink_to(target)
    refused(coded.repair(2, 2), "shard.2 is a link to shard 3")
    coded.shard(2).unlink()
    assert report(coded.repair(2, "0,2,3"))["repaired"] == [0, 2]
    assert coded.is_whole() and (tmp_path / "new-disk").exists()


@pytest.mark.forks
def test_a_full_disk(lab, tmp_path):
    (tmp_path / "file").write_bytes(bytes(600_000))
    done = on_a_small_disk(
        tmp_path / "disk", "512k", f'"$0" ec encode {tmp_path}/file {tmp_path}/disk/shards'
    )
    refused(done, "No space left on device")
    assert done.stdout == ""
