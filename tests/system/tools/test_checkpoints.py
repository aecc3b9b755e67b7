"""netfold reduce on safetensors files, models' folders and .npz files."""

import io
import json
import re
import struct
import sys
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from harness import NETFOLD, execute, netfold
from tool_harness import names, passed, ranks, refused

pytestmark = pytest.mark.single_threaded
INDEX = "model.safetensors.index.json"


def model(seed):
    """Its values are small whole numbers, so means of 4 are exact in each type."""
    draw = np.random.default_rng(seed).integers
    return {
        "weight": draw(-9, 9, (300, 701)).astype("f4"),
        "ids": np.array([2**63 - 1, -3, 5]),
        "größe": draw(-9, 9, 9001).astype("f2"),
        "empty": np.zeros((0, 3), "f4"),
        "mask": np.array([True, False]),
        "steps": np.array(7 * seed),
        "bias": draw(-9, 9, 3).astype("f8"),
    }


def check_mean(got, weights):
    models = [model(seed) for seed in range(len(weights))]
    assert set(got) == set(models[0])
    for name, first in models[0].items():
        mean = np.average([each[name].astype(float) for each in models], 0, weights)
        expected = first if name in ("ids", "mask") else mean.round() if name == "steps" else mean
        np.testing.assert_array_equal(got[name], expected.astype(first.dtype), name, strict=True)


def packed(header, data):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(begin, end, dtype="U8", shape=None):
    return {"dtype": dtype, "shape": shape or [end - begin], "data_offsets": [begin, end]}


def save_in_order(tensors, path):
    """The library would sort them."""
    codes = {"f4": "F32", "f2": "F16", "f8": "F64", "i8": "I64", "b1": "BOOL"}
    header, data = {}, b""
    for name, array in tensors.items():
        place = entry(len(data), len(data) + array.nbytes, codes[array.dtype.str[1:]])
        header[name] = place | {"shape": array.shape}
        data += array.tobytes()
    path.write_bytes(packed(header, data))


@pytest.mark.parametrize("way", ["a rank each", "two each", "alone"])
def test_the_mean_of_safetensors(tmp_path, way):
    paths = [tmp_path / f"{seed // 2}.{seed % 2}" for seed in range(4)]
    save_file(model(0), paths[0], {"format": "pt", "note": "première"})
    for seed in range(1, 4):
        save_in_order(dict(sorted(model(seed).items(), reverse=seed == 1)), paths[seed])
    out, weights = tmp_path / "mean.safetensors", [1, 1, 1, 1]
    if way == "alone":
        passed(netfold("reduce", "-o", "avg", *paths, out))
    elif way == "two each":
        weights = [0, 0, 1, 3]
        inputs = tmp_path / "{rank}.0", tmp_path / "{rank}.1"
        passed(ranks(2, "reduce", "-o", "avg", "-w", "0,0,1,3", *inputs, out))
    else:
        for seed, path in enumerate(paths):
            path.rename(tmp_path / f"in{seed}")
        done = ranks(4, "reduce", "-o", "avg", tmp_path / "in{rank}", out, NETFOLD_STATS=1)
        passed(done)
        assert int(re.search(r"(\d+) bytes offloaded, 0 folded", done.stderr)[1]) > 300 * 701 * 4
    check_mean(load_file(out), weights)
    assert safe_open(out, "np").metadata() == {"format": "pt", "note": "première"}


def test_npz_files_keep_their_order_and_their_text(tmp_path):
    for seed, save in enumerate([np.savez, np.savez_compressed, np.savez, np.savez_compressed]):
        arrays = model(seed) | {"kind": np.array("résnet")}
        arrays["weight"] = arrays["weight"].astype(">f4", order="FFCC"[seed])
        save(tmp_path / f"{seed}.npz", **dict(reversed(arrays.items())) if seed else arrays)
    out = tmp_path / "mean.npz"
    passed(ranks(4, "reduce", "-o", "avg", tmp_path / "{rank}.npz", out, TMPDIR=tmp_path))
    with np.load(out) as archive:
        got = dict(archive)
    assert list(got) == [*model(0), "kind"] and got.pop("kind") == "résnet"
    check_mean(got, [1, 1, 1, 1])


def test_shards_may_be_cut_differently(tmp_path):
    for seed, shards in enumerate([3, 2]):
        (folder := tmp_path / f"run{seed}").mkdir()
        tensors = model(seed)
        places = {name: f"part{i % shards}.safetensors" for i, name in enumerate(tensors)}
        for shard in set(places.values()):
            save_file({k: v for k, v in tensors.items() if places[k] == shard}, folder / shard)
        (folder / INDEX).write_text(json.dumps({"weight_map": places}), "utf-8-sig")
        (folder / "config.json").write_text(str(seed))
        (folder / "optimizer.pt").touch()
    out = tmp_path / "mean"
    command = "reduce", "-o", "avg", tmp_path / "run0", tmp_path / "run1" / INDEX, out
    passed(netfold(*command))
    shards = [f"part{i}.safetensors" for i in range(3)]
    assert names(out) == ["config.json", INDEX, *shards]
    assert (out / "config.json").read_text() == "0"
    check_mean({k: v for shard in shards for k, v in load_file(out / shard).items()}, [1, 1])
    (out / "model.safetensors").touch()
    refused(netfold(*command), "model.safetensors would stay beside the result")
    (tmp_path / "run1" / INDEX).write_text('{"weight_map": {"w": "../run0/part0.safetensors"}}')
    refused(netfold(*command), "is in no file beside it")


def test_a_folder_reaches_no_file_outside(tmp_path):
    (folder := tmp_path / "model" / "snapshots" / "main").mkdir(parents=True)
    (blobs := tmp_path / "model" / "blobs").mkdir()
    (outside := folder.with_name("main2")).mkdir()
    files = {
        INDEX: b'{"weight_map": {"w": "s.safetensors"}}',
        "s.safetensors": packed(U8, b"1234"),
        "config.json": b"{}",
    }
    for name, contents in files.items():
        (blobs / name).write_bytes(contents)
        (outside / name).write_bytes(contents)
        (folder / name).symlink_to(f"../../blobs/{name}")
    out = tmp_path / "mean"
    command = "reduce", "-o", "avg", folder, folder
    for name in files:
        (folder / name).rename(tmp_path / "link")
        (folder / name).symlink_to(outside / name)
        refused(netfold(*command, out), f"{name} is a link that leads out of its folder")
        assert not out.exists()
        (tmp_path / "link").rename(folder / name)
    passed(netfold(*command, out))
    assert {name: (out / name).read_bytes() for name in names(out)} == files
    refused(netfold(*command, folder), "is a link to a file that may be shared")


def test_a_shard_is_not_copied_as_settings_over_its_mean(tmp_path):
    (tmp_path / INDEX).write_text('{"weight_map": {"w": "w.model"}}')
    (tmp_path / "w.model").write_bytes(packed(U8, b"1234"))
    done = netfold("reduce", tmp_path, tmp_path, tmp_path / "sum")
    refused(done, "w.model is a shard, so its name must end in .safetensors")


@pytest.mark.parametrize(
    ("code", "kind"),
    [("F8_E4M3", "float8_e4m3fn"), ("F8_E5M2", "float8_e5m2"), ("BF16", "bfloat16")],
)
def test_every_pair_of_small_floats(tmp_path, code, kind):
    values = np.arange(256, dtype="u1").view(kind if code != "BF16" else "i1")
    pair = [each.astype(getattr(ml_dtypes, kind)) for each in np.meshgrid(values, values)]
    for name, array in zip("ab", pair, strict=True):
        header = {"w": entry(0, array.nbytes, code, array.shape)}
        (tmp_path / name).write_bytes(packed(header, array.tobytes()))
    passed(netfold("reduce", "-o", "avg", "--round", *(tmp_path / name for name in "abc")))
    got = np.frombuffer((tmp_path / "c").read_bytes()[-array.nbytes :], array.dtype)
    with np.errstate(invalid="ignore"):
        mean = ((pair[0].astype("f4") + pair[1].astype("f4")) / 2).astype(array.dtype)
    np.testing.assert_array_equal(got.astype("f4"), mean.astype("f4").ravel())


def refuses(folder, cause, op="avg"):
    """The files a and b must fail, and leave the old output."""
    (folder / "out").write_text("old")
    done = netfold("reduce", "-o", op, folder / "a", folder / "b", folder / "out")
    refused(done, cause.replace("@", f"{folder}/"))
    assert (folder / "out").read_text() == "old" and names(folder) == ["a", "b", "out"]


U8 = {"w": entry(0, 4)}
BAD_SAFETENSORS = {
    "tensor 'w' of @b is missing, but @a has it": packed({"v": entry(0, 4)}, b"1234"),
    "tensor 'v' of @b is there, but @a lacks it": packed(U8 | {"v": entry(4, 5)}, b"12345"),
    "tensor 'w' of @b is int8 of shape (4,), but": packed({"w": entry(0, 4, "I8")}, b"1234"),
    "'w' of @b is uint8 of shape (2, 2), but": packed({"w": entry(0, 4, "U8", [2, 2])}, b"1234"),
    "the inputs differ in it. A mean would ruin": packed(U8, b"1235"),
    "tensor 'w' of @b is cut off": packed(U8, b"123"),
    "@b is cut off in its header": packed(U8, b"")[:20],
    "tensors 'w' and 'v' of @b overlap": packed(U8 | {"v": entry(2, 6)}, b"123456"),
    "tensor 'w' of @b has a gap": packed({"w": entry(1, 5)}, b"12345"),
    "has 4 bytes for 4 elements of float32": packed({"w": entry(0, 4, "F32")}, b"1234"),
    "no valid dtype, shape": packed({"w": entry(0, 0, "U8", [2**32, 2**32])}, b""),
    "more than 500000 values": packed(b'{"w":[' + b"{}," * 300000 + b"0]}", b""),
    "@b is a pointer of Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "never unpickles. Convert it: python": b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20",
}


@pytest.mark.parametrize("cause", BAD_SAFETENSORS)
def test_bad_safetensors(tmp_path, cause):
    (tmp_path / "a").write_bytes(packed(U8, b"1234"))
    (tmp_path / "b").write_bytes(BAD_SAFETENSORS[cause])
    refuses(tmp_path, cause)


def test_a_checkpoint_keeps_its_types_or_fails(tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(packed(U8, b"123\x80"))
    refuses(tmp_path, "tensor 'w' of @a: the sum overflows uint8", "sum")


def test_bad_npz_files(tmp_path):
    def saved(array):
        with (tmp_path / "a").open("wb") as file:
            np.savez(file, w=array)
        return (tmp_path / "a").read_bytes()

    objects, good = saved(np.array([{}])), saved(np.full(99, 7, "u1"))
    size = good.rindex(b"PK\1\2") + 24  # of the member, in the directory
    huge = struct.pack("<I", 2**31)
    bomb = good[:22] + huge + good[26:size] + huge + good[size + 4 :]
    for contents, cause in [
        (good[:-30], "@b is cut off"),
        (good.replace(b"\7\7\7\7", b"\7\7\7\6"), "cannot read 'w.npy' in @b"),
        (good.replace(b"w.npy", b"\x85.npy"), "@b has a member whose name is not UTF-8"),
        (objects, "tensor 'w' of @b holds Python objects"),
        (bomb, "@b expands to more than 100 times its size"),
    ]:
        (tmp_path / "b").write_bytes(contents)
        refuses(tmp_path, cause)
    with zipfile.ZipFile(tmp_path / "b", "w") as archive:
        archive.writestr("model/data.pkl", "")
    refuses(tmp_path, "@b is PyTorch's")


def test_overlapping_members(tmp_path):
    def zipped(**arrays):
        np.savez(file := io.BytesIO(), **arrays)
        return file.getvalue()

    inner = zipped(v=np.ones(3))
    good = zipped(w=np.frombuffer(inner, "u1"), v=np.ones(3))
    (tmp_path / "a").write_bytes(good)
    place = good.rindex(b"PK\1\2") + 42  # of v, in the directory
    for start, cause in [
        (good.index(inner), "'v.npy' in @b overlaps the member before it"),
        (0, "@b lists 2 members, but has 1: some overlap"),
    ]:
        (tmp_path / "b").write_bytes(good[:place] + struct.pack("<I", start) + good[place + 4 :])
        refuses(tmp_path, cause)


@pytest.mark.heavy
@pytest.mark.long
def test_large_claims_are_refused_in_little_memory(tmp_path):
    np.savez_compressed(tmp_path / "zeros.npz", w=np.zeros(300 << 20, "u1"))
    (tmp_path / "values").write_bytes(packed(b'{"w":[' + b"{}," * 10**7 + b"0]}", b""))
    (tmp_path / "header").write_bytes(struct.pack("<Q", 2**32 - 1) + b'{"w":')
    for name, cause in [
        ("zeros.npz", "expands to more than"),
        ("values", "more than 500000 values"),
        ("header", "its header has more than 32 MiB"),
    ]:
        limits = "prlimit", f"--data={100 << 20}", "--fsize=0"
        refused(execute([*limits, NETFOLD, "reduce", name, name, "out"], tmp_path), cause)


def test_a_forgotten_output_replaces_no_input(tmp_path):
    paths = [tmp_path / f"step{step}.npz" for step in (80, 90, 100)]
    for path in paths:
        np.savez(path, w=np.ones(1))
    done = netfold("reduce", *paths)
    assert done.returncode == 2 and "step100.npz looks like one more input" in done.stderr


@pytest.mark.heavy
@pytest.mark.long
def test_the_line_converts_a_pytorch_file_with_tied_tensors(tmp_path):
    save = "import torch; w = torch.ones(2, 3).T; torch.save({'model': {'a': w, 'b': w}}, 'IN')"
    passed(execute([sys.executable, "-c", save], tmp_path))
    line = netfold("reduce", "IN", "IN", "out", cwd=tmp_path).stderr.split("Convert it: python")[1]
    passed(execute(["sh", "-c", sys.executable + line], tmp_path))
    assert load_file(tmp_path / "OUT.safetensors")["b"].shape == (3, 2)
