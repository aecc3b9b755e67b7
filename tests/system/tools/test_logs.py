"""Logs for netfold count and sketch: compressed, in JSON Lines, or in ragged columns."""

import bz2
import collections
import gzip
import io
import json
import lzma
import random
import struct
import subprocess
import tarfile
import zlib

import pytest

from captures import FRAMES, pcap
from harness import NETFOLD, execute, netfold, succeed
from tool_harness import passed, ranks, refused, report

pytestmark = pytest.mark.single_threaded
ALONE = {"NETFOLD_IFACE": "lo"}
CHUNK = 128 * 1024  # What netfold reads at a time.

AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko)"
ACCESS = "".join(
    f'192.0.2.{i % 7} - - [10/Oct/2025:13:55:36 +0000] "GET /{i % 5}" 200 {i} "-" "{AGENT}"\n'
    for i in range(50)
)
PYTHON = "2025-10-10 13:55:36,747 INFO started\n2025-10-10 13:55:37,001 ERROR no disk\n"
RAGGED = "  a\tb  c\n\nd  b\n \t\na b  c d e, f\nd\n"
NGINX = "2025/10/10 13:55:36 [error] 7#7: open() failed, client: 192.0.2.1, server: a\n"
SYSLOG = "Oct 10 13:55:36 login sshd[7]: session opened\n"
SHORT = "192.0.2.1 GET\n2001:db8::1 PUT\n1760104536.747 GET\n"


def zstd(contents):
    return subprocess.run(["zstd"], input=contents, capture_output=True, check=True).stdout


def xz(contents):
    return lzma.compress(contents, preset=0)


PACKERS = [gzip.compress, xz, zstd]


def count(folder, contents, flags="", name="in"):
    (folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return netfold("count", "--json", *flags.split(), folder / name, **ALONE)


def counts(done):
    return {entry["key"]: entry["count"] for entry in report(done)["counts"]}


# ---- Compression


@pytest.mark.parametrize("pack", PACKERS)
def test_parts_that_were_packed_apart_on_standard_input(tmp_path, pack):
    draw = random.Random(1)
    keys = [draw.randbytes(20).hex() for _ in range(8000)]
    text = "".join(f"{key[0]} {key}\n" for key in keys).encode()
    (tmp_path / "in").write_bytes(b"".join(map(pack, [b"", text[:999], b"", text[999:]])))
    (tmp_path / "empty").write_bytes(pack(b""))
    done = execute(
        ["sh", "-c", 'cat in | "$0" count --json -c 1 --separator blanks - empty', NETFOLD],
        tmp_path,
        **ALONE,
    )
    assert counts(done) == collections.Counter(key[0] for key in keys)


@pytest.mark.parametrize("pack", PACKERS)
def test_damage_is_refused_and_leaves_the_old_output(tmp_path, pack):
    good = pack(random.Random(1).randbytes(150_000).replace(b"\r", b"\n"))
    flipped = good[:140_000] + bytes([good[140_000] ^ 1]) + good[140_001:]
    (tmp_path / "out").write_text("old")
    for bad in [good[:8], good[:999], good[:-1], good + good[:5], good + b"more text\n", flipped]:
        refused(count(tmp_path, bad, f"-o {tmp_path}/out"), "in is damaged or cut short")
    assert (tmp_path / "out").read_text() == "old"


def member(text, name=b""):
    """It has an extra field, as bgzip's do, and a name."""
    header = b"\x1f\x8b\x08\x0c" + bytes(6) + b"\2\0BC" + name + b"\0"
    return header + gzip.compress(text)[10:-8] + struct.pack("<II", zlib.crc32(text), len(text))


def test_a_read_may_end_anywhere_in_a_gzip_member(tmp_path):
    small = member(b"".join(b"%d\n" % (i * i % 13) for i in range(60)), b"name")
    contents = b""
    for cut in range(len(small)):
        room = -(len(contents) + len(member(b"")) + cut) % CHUNK
        contents += member(b"", b"x" * room) + small
    assert report(count(tmp_path, contents + bytes(99)))["total"] == 60 * len(small)


def test_what_is_packed_may_be_any_input(tmp_path):
    assert counts(count(tmp_path, gzip.compress("é\r\né".encode("utf-16")))) == {"é": 2}
    assert counts(count(tmp_path, xz(pcap(FRAMES))))["192.0.2.1"] == 2
    refused(count(tmp_path, gzip.compress(pcap(FRAMES * 99))[:-1]), "cut short")


def test_other_archives_are_named(tmp_path):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("access.log"))
    refused(count(tmp_path, archive.getvalue()), "in holds a tar archive")
    refused(count(tmp_path, xz(xz(b"a\n"))), "in holds an xz file")
    refused(count(tmp_path, bz2.compress(b"a\n")), "in is a bzip2 file")


@pytest.mark.heavy
def test_bombs_are_refused_in_little_memory(tmp_path):
    (tmp_path / "out").write_text("old")
    for part, cause in [
        (
            zstd(f"{bytes(range(128)).hex()}\n".encode() * 65536),
            "in expands to over 2000 times its size",
        ),
        (gzip.compress(b"a" * 2**21), "a line is over 1048576 bytes"),
    ]:
        (tmp_path / "in").write_bytes(part * 100)
        limited = 'ulimit -d 100000; exec "$0" count in -o out'
        refused(execute(["sh", "-c", limited, NETFOLD], tmp_path, **ALONE), cause)
    assert (tmp_path / "out").read_text() == "old"


# ---- Columns


@pytest.mark.parametrize(
    ("text", "column"),
    [(ACCESS, 1), (ACCESS, 7), (PYTHON, 1), (PYTHON, 3), (RAGGED, 1), (RAGGED, 3)]
    + [(NGINX, 1), (NGINX, 3), (SYSLOG, 1), (SHORT, 1), ("New York\n", 2)],
    ids=range(11),
)
def test_a_logs_columns_are_those_of_awk(tmp_path, text, column):
    rows = [line.split() for line in text.splitlines()]
    expected = collections.Counter(row[column - 1] for row in rows if len(row) >= column)
    assert counts(count(tmp_path, text, f"-c {column}")) == expected


@pytest.mark.parametrize(
    ("text", "flags", "name", "expected"),
    [
        ("New York\nNew York\n", "-c 1", "cities.csv", {"New York": 2}),
        ('New York\n"New York"\n', "-c 1", "in", {"New York": 2}),
        ("city\nNew York\n", "-c 1 --header", "in", {"New York": 1}),
        ("the city\nNew York\n", "-c the_city", "in", {"New York": 1}),
        ("New York,2025-10-10 13:55:36,747\n", "-c 1", "in", {"New York": 1}),
        ("a,b\nc\nd,e\nd,b,f\n", "-c 3 --separator ,", "in", {"f": 1}),
        (
            "USER  RSS CMD\nme 3 a, b\nme 4 c\n",
            "-c user --sum rss --separator blanks",
            "in",
            {"me": 7},
        ),
        ("a 200 10\na 304 -\na 200 5\nb\n", "-c 1 --sum 3", "in", {"a": 15}),
    ],
)
def test_tables_and_logs_are_told_apart(tmp_path, text, flags, name, expected):
    assert counts(count(tmp_path, text, flags, name)) == expected


@pytest.mark.parametrize(
    "values", [["New York", "New Delhi", "Paris"], ["2025-10-10 13:55:36 UTC"], ["12 High Street"]]
)
def test_a_list_keeps_its_values_whole(tmp_path, values):
    done = count(tmp_path, "\n".join(values), "-c 1")
    assert counts(done) == dict.fromkeys(values, 1) and "--separator blanks" in done.stderr


def test_a_date_in_a_cell_makes_no_log(tmp_path):
    date = "Fri Oct 10 13:55:36 UTC 2025"
    assert counts(count(tmp_path, f"{date},a\n", "-c 1")) == {date: 1}


def test_a_row_of_another_width_gets_one_warning(tmp_path):
    done = count(tmp_path, "a,1\nb,1\nNew York, NY,1\nc,1\nd\n", "-c 2 --separator ,")
    assert counts(done) == {"1": 3, "NY": 1}
    assert "line 3: it has 3 cells, and the table 2" in done.stderr and "line 5" not in done.stderr


ZEEK = "#separator \\x09\n#path\thttp\n#fields\t{}\n#types\tany\n{}\n#close\t2025\n"
IIS = "#Software: Microsoft IIS\r\n#Version: 1.0\r\n#Fields: {}\r\n{}\r\n"


@pytest.mark.parametrize(("form", "between"), [(ZEEK, "\t"), (IIS, " ")], ids=["Zeek", "IIS"])
def test_logs_that_name_their_fields(tmp_path, form, between):
    """The fields change in the second part, and a quote is only text."""
    parts = [("c-ip agent n", 'a "x;y 2\nb z -'), ("n c-ip agent", "5 a z")]
    text = "".join(form.format(*(half.replace(" ", between) for half in part)) for part in parts)
    assert counts(count(tmp_path, text, "-c c-ip --sum n")) == {"a": 7}
    assert counts(count(tmp_path, text, "-c agent --separator blanks")) == {'"x;y': 1, "z": 2}
    assert counts(count(tmp_path, text, "-c 1")) == {"a": 1, "b": 1, "5": 1}
    assert counts(count(tmp_path, text, "-c 1 --separator blanks"))[text.split()[0]] == 2
    refused(count(tmp_path, text, "-c port"), "line 3 has 'c-ip', 'agent', 'n'")


def test_a_header_in_a_comment_does_not_shift_the_columns(tmp_path):
    done = count(tmp_path, "# time host bytes\n1 a 5\n", "-c host --separator blanks")
    refused(done, "give the columns by number")


def test_many_keys_come_in_the_order_of_their_bytes(tmp_path):
    """They tie for 0 to 200 bytes, and some differ only in the NULs at their ends."""
    draw = random.Random(1)
    keys = [
        b"k" * draw.choice([0, 6, 16, 200]) + bytes(draw.choices(b"\0a\xff", k=draw.randint(1, 12)))
        for _ in range(9000)
    ]
    (tmp_path / "in").write_bytes(b"\n".join([b"a", *keys]))
    succeed("count", tmp_path / "in", "-o", tmp_path / "out", **ALONE)
    expected = sorted(collections.Counter([b"a", *keys]).items())
    assert (tmp_path / "out").read_bytes() == b"".join(b"%7d %s\n" % (n, k) for k, n in expected)


def test_a_doubtful_table_names_the_flag(tmp_path):
    for flags in ("-c 1", "-c 3"):
        refused(count(tmp_path, "a b, c\nd e, f\ng h\n", flags), "--separator blanks splits lines")


@pytest.mark.parametrize(
    ("text", "flags", "total"),
    [
        ("A;25.000\nA;3.000\n", "--decimal ,", 28000),
        ("A;25.000\nA;3.000\n", "--decimal .", 28),
        ("A;25.000\nA;1.000.000\n", "", 1025000),
        ("A;25.000\nA;3,00\n", "", 25003),
        ("A\t25.000\nA\t3.0\n", "", 28),
        ('A,25.000\nA,"3,000"\n', "", 3025),
        ("A;25\u00a0000\nA;3'000\n", "", 28000),
    ],
)
def test_marks_of_thousands(tmp_path, text, flags, total):
    assert counts(count(tmp_path, text, f"-c 1 --sum 2 {flags}")) == {"A": total}


@pytest.mark.parametrize("row", ["A;25.000", "A\t25.000", "A|1.200", "A;25,000"])
def test_an_ambiguous_mark_is_refused(tmp_path, row):
    cause = f"'{row[2:]}' may mark thousands or decimals; write it without, or give --decimal"
    refused(count(tmp_path, row, "-c 1 --sum 2"), cause)


# ---- JSON Lines

OBJECTS = r"""
{"a": {"b": "x"}, "n": 2, "list": [1, {"k": "y"}]}
 { "n" : 3.0 , "a.b" : "x" }

{"a": {"b": "gone"}, "c": {"a": {"b": "no"}}, "a": {}, "n": 100}
{"\u0061": {"b": "\u00e9\ud83d\ude00\ud83d\/\"\n"}, "n": "4"}
{"a": {"b": -1.50}, "n": 1e1, "f": NaN}
{"a": {"b": [true, {"k": " \" "}]}, "n": 5}
{"a": {"b": null}, "ab": "no", "list": [[], {"k": false}]}
"""


def test_json_lines_by_key(tmp_path):
    sums = {"x": 5, 'é😀\ufffd/"\n': 4, "-1.50": 10, r'[true,{"k":" \" "}]': 5}
    done = count(tmp_path, OBJECTS, "--key .a.b --sum n")
    assert counts(done) == sums and "2 of the lines had no such key" in done.stderr
    assert counts(count(tmp_path, OBJECTS, "--column a.b")) == dict.fromkeys(sums, 1) | {"x": 2}
    assert counts(count(tmp_path, OBJECTS, "--key list[1].k")) == {"y": 1, "false": 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": 1}\n{"a": 1, "b": "cut', "in, line 2: it ends within an object"),
        ('{\n  "a": 1\n}', "in, line 1: it ends within an object"),
        ('{"a": 1}\nTraceback', "line 2: it is not a JSON object, from byte 1 on: 'Traceback'"),
        ('{"a": 1}{"a": 2}', "from byte 9 on"),
        ('{"a": 1, "b": [1,]}', "from byte 18 on"),
        (r'{"a": "\x41"}', "from byte 8 on"),
        ('{"a": ' + "[" * 99999, "it nests more than 256 deep"),
        ('[{"a": 1}]', "jq -c '.[]' turns an array into lines"),
    ],
    ids=range(8),
)
def test_bad_json(tmp_path, text, cause):
    refused(count(tmp_path, text, "--key a"), cause)


# ---- Saved sketches


def test_merged_sketches_are_the_sketch_of_all_their_keys(tmp_path):
    """One key is heavy on its own day only, and one on the whole."""
    days = [["x"] * 2, [*range(3000), *["y"] * 9], [*range(2000, 4000), "y"]]
    small = ["--capacity", 9999]
    for day, keys in enumerate(days):
        (tmp_path / f"in.{day}").write_text("".join(f"{key}\n" for key in keys))
        succeed(
            "sketch",
            "build",
            *small,
            tmp_path / f"in.{day}",
            "-o",
            tmp_path / f"day.{day}",
            **ALONE,
        )
    whole, merged = tmp_path / "whole", tmp_path / "merged"
    shown = succeed("sketch", "build", *small, *tmp_path.glob("in.*"), "-o", whole, **ALONE)
    assert passed(ranks(3, "sketch", "merge", tmp_path / "day.{rank}", "-o", merged)) == shown
    total = tmp_path / "day.0"
    told = succeed("sketch", "merge", *tmp_path.glob("day.*"), "-o", total, "--json", **ALONE)
    assert [entry["key"] for entry in json.loads(told)["heavy_hitters"]] == ["y"]
    assert whole.read_bytes() == merged.read_bytes() == total.read_bytes()

    succeed("sketch", "build", *small, "--seed", 1, tmp_path / "in.0", "-o", merged, **ALONE)
    refused(netfold("sketch", "merge", total, merged, "-o", total, **ALONE), "and seed 1, but")
    assert total.read_bytes() == whole.read_bytes()


def test_a_merged_total_cannot_overflow(tmp_path):
    (tmp_path / "in").write_text(f"a,{2**62}\n")
    sketch = tmp_path / "sketch"
    succeed("sketch", "build", "-c", 1, "--sum", 2, tmp_path / "in", "-o", sketch, **ALONE)
    refused(netfold("sketch", "merge", sketch, sketch, **ALONE), "totals may add up to 2^63")
