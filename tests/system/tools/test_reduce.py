"""netfold reduce."""

import os

import numpy as np
import pytest

from harness import EXAMPLE_PLUGINS, NETFOLD, netfold
from tool_harness import names, on_a_small_disk, passed, ranks, refused

pytestmark = pytest.mark.single_threaded


def draw(rank, shape, dtype):
    return np.random.default_rng(rank).integers(0, 100, shape).astype(dtype)


def fold(folder, arrays, *flags, **more):
    for rank, array in enumerate(arrays):
        np.save(folder / f"in.{rank}.npy", array)
    paths = folder / "in.{rank}.npy", folder / "out.npy"
    return ranks(len(arrays), "reduce", *flags, *paths, **more)


def result(folder, arrays, *flags, **more):
    passed(fold(folder, arrays, *flags, **more))
    return np.load(folder / "out.npy")


def same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


def test_it_is_folded_in_the_network(tmp_path):
    arrays = [draw(rank, (1001, 701), "f4") for rank in range(3)]
    done = fold(tmp_path, arrays, NETFOLD_STATS=1)
    same(np.load(tmp_path / "out.npy"), sum(arrays))
    assert int(done.stderr.split(" bytes offloaded, 0 folded")[0].split()[-1]) > arrays[0].nbytes


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1031, 1100), "i2"),
        ((3, 5, 1, 700, 2), "c16"),
        ((600, 2, 601), "f8"),
        ((0, 3), "u4"),
        ((), "f2"),
    ],
)
def test_each_rank_may_have_its_own_order_of_axes_and_bytes(tmp_path, shape, dtype):
    arrays = [draw(rank, shape, dtype) for rank in range(3)]
    saved = [
        np.asarray(arrays[0], order="F"),
        np.asarray(arrays[1], f">{dtype}", order="F"),
        np.asarray(arrays[2], f">{dtype}"),
    ]
    same(result(tmp_path, saved, TMPDIR=tmp_path), np.sum(arrays, 0))


def test_fortran_order_is_kept_where_all_have_it(tmp_path):
    arrays = [np.asfortranarray(draw(rank, (4, 7), "i8")) for rank in range(2)]
    got = result(tmp_path, arrays, "--op", "MAX", TMPDIR="/absent")
    same(got, np.maximum(*arrays))
    assert got.flags.f_contiguous


@pytest.mark.parametrize(
    ("dtype", "kind", "weight"),
    [
        ("f4", "f4", "1,0,3"),
        ("f2", "f2", "weight.{rank}"),
        ("c8", "c8", "weights"),
        ("u1", "f8", None),
    ],
)
def test_means(tmp_path, dtype, kind, weight):
    """A rank of no weight sends nothing, not even its NaNs."""
    arrays = [draw(rank, 20001, dtype) + 100 for rank in range(3)]
    expected = np.average(
        np.array(arrays, complex if dtype == "c8" else float), 0, weight and [1, 0, 3]
    )
    for rank, text in enumerate(["\ufeff250\r\n", "0", " 7.5e2\n\n"]):
        (tmp_path / f"weight.{rank}").write_text(text)
    (tmp_path / "weights").write_text("0.5\n0\n1.5\n")
    if weight:
        arrays[1][:] = np.nan
    flags = ["--weight", weight if "," in weight else tmp_path / weight] if weight else []
    same(result(tmp_path, arrays, "--op", "avg", *flags), expected.astype(kind))


@pytest.mark.parametrize("mode", ["ordered", "invariant"])
def test_a_rank_that_sends_nothing_suits_the_reproducible_modes(tmp_path, mode):
    arrays = [draw(rank, 5000, "f4") for rank in range(3)]
    got = result(tmp_path, arrays, "-o", "avg", "-w", "0,1,1", NETFOLD_REPRODUCIBLE=mode)
    same(got, (arrays[1] + arrays[2]) / 2)


def test_booleans_and_plugins(tmp_path):
    masks = [draw(rank, 99, "u1") > 50 for rank in range(2)]
    same(result(tmp_path, masks), masks[0] | masks[1])
    arrays = [draw(rank, 99, "f8") for rank in range(2)]
    got = result(tmp_path, arrays, "--op", "logsumexp", flags=["--plugins", EXAMPLE_PLUGINS])
    np.testing.assert_allclose(got, np.logaddexp(*arrays))


@pytest.mark.parametrize(
    ("size", "flags"), [(0, "-o sum"), (1001, "-o bxor"), (12, "-o bxor -d int32")]
)
def test_raw_files(tmp_path, size, flags):
    """The output is also an input."""
    arrays = [draw(rank, size, "u1") for rank in range(2)]
    for rank, array in enumerate(arrays):
        array.tofile(tmp_path / f"{rank}")
    (tmp_path / "0").chmod(0o640)
    passed(ranks(2, "reduce", *flags.split(), tmp_path / "{rank}", tmp_path / "0"))
    assert (tmp_path / "0").read_bytes() == (arrays[0] ^ arrays[1]).tobytes()
    assert (tmp_path / "0").stat().st_mode & 0o777 == 0o640 and names(tmp_path) == ["0", "1"]


@pytest.mark.parametrize(
    ("op", "dtype", "values", "expected"),
    [
        ("sum", "u1", [200, 200, 0], 400),
        ("prod", "i1", [-128, -128, -128], -(2**21)),
        ("sum", "i8", [2**62, 2**62 + 1, -(2**62)], 2**62 + 1),
        ("sum", "i8", [2**62, 2**62, 0], "the sum overflows int64"),
        ("prod", "u4", [2**31, 2**31, 4], "the product overflows uint64"),
    ],
)
def test_integers_never_wrap(tmp_path, op, dtype, values, expected):
    arrays = [np.array([1, value], dtype) for value in values]
    if isinstance(expected, str):
        refused(fold(tmp_path, arrays, "--op", op), expected)
    else:
        same(result(tmp_path, arrays, "--op", op)[1], np.array(expected, f"{dtype[0]}8"))


def test_raw_integers_keep_their_type_or_fail(tmp_path):
    (path := tmp_path / "in").write_bytes(bytes([1, 200]))
    refused(netfold("reduce", "-d", "uint8", path, path, tmp_path / "out"), "overflows uint8")
    passed(netfold("reduce", "-d", "int8", path, path, tmp_path / "out"))
    assert (tmp_path / "out").read_bytes() == bytes([2, 256 - 112])


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [("in", b"\x1f\x8b\x08\0", "is a gzip file"), ("in.csv", b"1,2\n", "is text")],
)
def test_other_formats_are_raw_only_on_request(tmp_path, name, contents, cause):
    (path := tmp_path / name).write_bytes(contents)
    paths = path, path, path, tmp_path / "out"
    refused(netfold("reduce", "-o", "max", "-d", "int32", *paths), cause)
    for flags in ["-o max -d int32 --raw", "-o bxor"]:
        passed(netfold("reduce", *flags.split(), *paths))
        assert (tmp_path / "out").read_bytes() == contents


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to any group")
def test_a_replaced_file_keeps_its_group(tmp_path):
    """Otherwise its permissions would open it to another group."""
    (path := tmp_path / "shared").write_bytes(b"ab")
    os.chown(path, -1, 4321)
    passed(ranks(1, "reduce", "-o", "bxor", path, path))
    assert path.stat().st_gid == 4321


@pytest.mark.parametrize(
    ("other", "flags", "cause"),
    [
        (
            np.ones((3, 2)),
            "",
            "in.1.npy is float64 of shape (3, 2), but rank 0 has float64 of shape (2, 3)",
        ),
        (np.ones((2, 3), "i8"), "", "is int64 of shape (2, 3), but"),
        (np.array(["a"]), "", "in.1.npy holds '<U1', and not"),
        (np.ones((2, 3)), "-o bxor", "bxor does not apply to float64"),
        (np.ones((2, 3)), "-o avg -w 0", "the weights add up to 0"),
        (np.ones((2, 3)), "-o avg -w 1,-1", "'1,-1' is not a number from 0 up"),
    ],
)
def test_bad_input_leaves_the_old_output(tmp_path, other, flags, cause):
    (tmp_path / "out.npy").write_text("old")
    refused(fold(tmp_path, [np.ones((2, 3)), other], *flags.split()), cause)
    assert (tmp_path / "out.npy").read_text() == "old" and len(names(tmp_path)) == 3


def test_headers(tmp_path):
    def alone(contents, name="in.npy"):
        (tmp_path / name).write_bytes(contents)
        identity = {"NETFOLD_RANK": 0, "NETFOLD_SIZE": 1, "NETFOLD_IFACE": "lo"}
        return netfold("reduce", tmp_path / name, tmp_path / "out.npy", **identity)

    def npy(fields, version=b"\1\0", size=2):
        return b"\x93NUMPY" + version + len(fields).to_bytes(size, "little") + fields + b"\1\2"

    usual = b"{'descr': '|u1', 'fortran_order': False, 'shape': (2,), }"
    old = b'{"shape":(2L ,1L),"descr":"u1","fortran_order":True}'
    for contents, shape in [(npy(usual, b"\3\0", 4), (2,)), (npy(old), (2, 1))]:
        passed(alone(contents))
        same(np.load(tmp_path / "out.npy"), np.array([1, 2], "u8").reshape(shape))
    refused(alone(npy(usual)[:-1]), "has 68 bytes, but its header makes it 69")
    refused(alone(npy(usual)[:20]), "cut off in its header")
    refused(alone(npy(usual.replace(b"(2,)", b"(4294967296, 4294967296)"))), "broken .npy header")
    refused(alone(b"1,2\n"), "does not start as a .npy file does")
    refused(alone(b"1,2\n", "raw"), "--datatype must say")


@pytest.mark.forks
def test_a_full_disk(lab, tmp_path):
    np.save(tmp_path / "in.npy", np.ones(100000))
    done = on_a_small_disk(
        tmp_path / "disk", "64k", f'"$0" reduce {tmp_path}/in.npy {tmp_path}/disk/out.npy'
    )
    refused(done, "out.npy: No space left on device")
    assert done.stdout == ""


def test_a_kill_leaves_nothing(cluster, tmp_path):
    """Rank 0 has written the first piece by the time that the aggregator has folded a few."""
    aggregator = cluster.aggregator()
    folder = tmp_path / "files"
    folder.mkdir()
    with (folder / "in").open("wb") as file:
        file.truncate(1 << 30)
    command = [NETFOLD, "reduce", "--op", "bor", folder / "in", folder / "out"]
    job = {"NETFOLD_AGG": aggregator.address, "NETFOLD_SIZE": 2, "NETFOLD_JOB": "j"}
    writer, other = (cluster.spawn(command, NETFOLD_RANK=rank, **job) for rank in range(2))
    aggregator.await_folding()
    writer.kill()
    assert b"rank 0" in other.communicate(timeout=60)[1] and other.returncode == 1
    assert names(folder) == ["in"]
