"""netfold count and netfold sketch, and the files that both read."""

import collections
import json
import os
import random
from decimal import Decimal

import pytest

from captures import FRAMES, IPV6, pcap, pcapng
from harness import NETFOLD, execute, netfold, succeed
from tool_harness import names, passed, ranks, refused, report

pytestmark = pytest.mark.single_threaded
ALONE = {"NETFOLD_IFACE": "lo"}


def deal(folder, parts):
    for rank, words in enumerate(parts):
        (folder / f"in.{rank}").write_text("".join(f"{word}\n" for word in words))
    return folder / "in.{rank}"


def zipf(seed, count, vocabulary):
    weights = [1 / (number + 1) for number in range(vocabulary)]
    return [
        f"{number * 2654435761 % 2**32:x}"
        for number in random.Random(seed).choices(range(vocabulary), weights, k=count)
    ]


def count(folder, contents, *flags):
    (folder / "in").write_bytes(contents)
    return netfold("count", "--json", *flags, folder / "in", **ALONE)


def counts(done):
    return {entry["key"]: entry["count"] for entry in report(done)["counts"]}


# ---- Exact counts


def test_word_count_is_that_of_sort_and_uniq(tmp_path):
    parts = [
        [*zipf(rank, 20000, 3000), "é", "Z", f"only{rank}", "a" * (rank + 1)] for rank in range(8)
    ]
    pattern = deal(tmp_path, parts)
    expected = execute(["sh", "-c", "cat in.* | sort | uniq -c"], cwd=tmp_path, LC_ALL="C").stdout
    assert passed(ranks(8, "count", "--words", pattern)) == expected
    told = report(ranks(8, "count", "--words", pattern, "--json"))
    gathered = sum(len(word) + 2 for part in parts[1:] for word in set(part))
    assert told["received_bytes"] < gathered / 3
    assert told["offloaded_bytes"] == told["contributed_bytes"] > 0


def test_many_ranks_that_share_little_in_many_batches(tmp_path):
    parts = [[*range(rank * 90, rank * 90 + 100 * (rank % 3)), "x"] * 2 for rank in range(11)]
    expected = collections.Counter(str(word) for part in parts for word in part)
    for slots in (20, 1000):
        assert (
            counts(ranks(11, "count", deal(tmp_path, parts), "--slots", slots, "--json"))
            == expected
        )


def test_the_receiver_merges_runs_of_runs(tmp_path):
    words = zipf(1, 1500, 500)
    assert counts(
        count(tmp_path, " ".join(words).encode(), "-w", "--slots", 3)
    ) == collections.Counter(words)


def test_a_missing_file_fails_every_rank_and_leaves_no_output(tmp_path):
    done = ranks(3, "count", deal(tmp_path, [["a"], ["b"]]), "-o", tmp_path / "out")
    refused(done, f"rank 2 gave up: cannot read {tmp_path}/in.2")
    assert names(tmp_path) == ["in.0", "in.1"]
    refused(ranks(2, "count", tmp_path / "in.{rank}", "-o", tmp_path / "in.1"), "in.1 is an input")
    refused(netfold("count", tmp_path / "in.{rank}"), "this process has no rank")


# ---- Files


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lines_however_they_were_saved(tmp_path, encoding):
    """The lines' ends and the halves of UTF-16 pairs fall on every side of a read's end."""
    text = "a b\r\n\r\n \t\n😀\ré\n" * 40000 + "a b"
    assert counts(count(tmp_path, text.encode(encoding))) == {"a b": 40001, "😀": 40000, "é": 40000}


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ('host,user name,n\nx,"a, ""b""",2\ny,c,3\nz,,9\nx,c,4\n', "-c user_name --sum n"),
        (
            'Report, May\r\n\r\nN ; User Name\r\n2; a, "b"\r\n;\r\n7;"c" ;\r\n',
            "-c user-name --sum n",
        ),
        ('K\nGroup by:,k,\nx,y,z\n\n2024,id,k\n2.0,1,"a, ""b"""\n7,2,c\n,3,c', "-c k --sum 2024"),
        ('1,5;a, "b";2\n1,5;c;7\n', "-c 2 --sum 3"),
        ('sep=;\nuser,name;n\n"a, ""b""";2\n\u00a0c\u00a0;7', "-c 1 --sum 2 --header"),
        ('name,n,\n"a, ""b""",2,\nc,3,late\nc,4,\n', "-c 1 --sum 2 --header"),
        ('name,n\n1,"a, ""b""",2\n2,c,7\n', "-c 2 --sum 3 --header"),
        pytest.param(
            f'"a, ""b""";2;{"x" * 900_000}\nc;7;{"y" * 900_000}\n', "-c 1 --sum 2", id="wide"
        ),
        ('"two\nlines"\t2\ta, "b"\n\t7\tc\n', "-c 3 --sum 2 --separator tab"),
    ],
)
def test_tables(tmp_path, text, flags):
    assert counts(count(tmp_path, text.encode(), *flags.split())) == {'a, "b"': 2, "c": 7}


@pytest.mark.parametrize(
    ("contents", "flags", "cause"),
    [
        (b"title\na,b\n1,2\n", "-c c", "does not have one column 'c'; line 2 has 'a', 'b'"),
        (b"time,level\n1,info\n2,ERROR\n", "-c error", "line 1 has 'time', 'level'"),
        (b"a,n,n\n1,2,3\n", "-c a --sum n", "does not have one column 'n'"),
        (b"Report\nParis,1\n", "-c 1", "in, line 1: it has 1 cells"),
        (b"a,b\r\n1,2\r\n\r\n1,2,3\r\n", "-c a", "in, line 4: it has 3 cells, and the table 2"),
        (b"a,b\n1,2\n1\n", "-c a", "in, line 3: it has 1 cells"),
        (b'a,b\n1,"2\n3,4\n', "-c a", "in, line 2: a quote is not closed"),
        (b"a,b\n1,2.5\n", "-c a --sum b", "in, line 2: column b: '2.5' is not a whole number"),
        (b"a,9223372036854775807\na,1\n", "-c 1 --sum 2", "values may add up to 2^63"),
        (b"a\n" + bytes(2**20 + 1), "", "in, line 2: a line is over 1048576 bytes"),
        (pcap(FRAMES), "--key host", "--key: 'host' is not one of: src"),
        (b"a\n", "--key src", "is no pcap file"),
    ],
    ids=range(12),
)
def test_bad_files(tmp_path, contents, flags, cause):
    refused(count(tmp_path, contents, *flags.split()), cause)


def test_whole_numbers_are_read_exactly_however_they_are_written(tmp_path):
    wholes = ["12", "12.00", "3E+00", "1e+05", "1.2e7", "3.000000000000000000e+01", "0.0"]
    wholes += ["9.007199254740993e+15"]  # which a double cannot hold
    rows = "".join(f"{text},{text}\n" for text in wholes) + "0.0,1\n"
    expected = {text: int(Decimal(text)) for text in wholes} | {"0.0": 1}
    assert counts(count(tmp_path, rows.encode(), "-c", "1", "--sum", "2")) == expected


@pytest.mark.parametrize("text", ["1.25e1", "1e-1", "1e19", "9.3e18", "1e", "e1", ".", "1.0.0"])
def test_other_numbers_are_not_summed(tmp_path, text):
    done = count(tmp_path, f"a,{text}\n".encode(), "-c", "1", "--sum", "2")
    refused(done, "is not a whole number")


def test_keys_stay_text(tmp_path):
    contents = b'k\n"a\nb"\n\x1b[2J\n\xff\n'
    assert list(counts(count(tmp_path, contents, "-c", "k"))) == ["\x1b[2J", "a\nb", "\\xff"]
    (tmp_path / "in").write_bytes(contents[:-2])
    shown = succeed("sketch", "build", "-c", "k", tmp_path / "in", **ALONE)
    assert shown.endswith("  \\x1b[2J\n           1            1  a\\nb\n")
    (tmp_path / "in").write_bytes("é\x9b".encode() + b"\xff\n")
    assert succeed("sketch", "build", tmp_path / "in", **ALONE).endswith(" é\\xc2\\x9b\\xff\n")


def test_captures(tmp_path):
    done = count(tmp_path, pcap(FRAMES))
    assert counts(done) == {"192.0.2.1": 2, "192.0.2.2": 1, "2001:db8::1": 1}
    assert "1 of the packets had no such key" in done.stderr
    assert counts(count(tmp_path, pcapng(FRAMES), "--key", "flow", "--sum", "bytes")) == {
        "tcp 192.0.2.1:5000 192.0.2.9:80": 2000,
        "udp 192.0.2.2 192.0.2.9": 1000,
        "udp [2001:db8::1]:53 [2001:db8::2]:9": 1000,
    }
    assert counts(count(tmp_path, pcap(FRAMES, order=">"), "--key", "dport")) == {
        "tcp/80": 2,
        "udp/9": 1,
    }
    cut = [IPV6[:size] for size in range(len(IPV6))]
    assert counts(count(tmp_path, pcap(cut, link=101), "--key", "pair")) == {
        "2001:db8::1 2001:db8::2": 12
    }
    refused(count(tmp_path, pcap(FRAMES)[:-1]), "in: packet 5: truncated")
    refused(count(tmp_path, pcap(FRAMES, link=105)), "link type 105")


# ---- Sketches


def test_a_merged_sketch_is_the_one_of_all_the_data(tmp_path):
    """The ranks differ in their heavy keys, and one has none at all."""
    parts = [
        [*zipf(rank, 3000, 5000), *[f"local{rank}"] * (rank * 6)] * (rank != 3)
        for rank in range(16)
    ]
    merged, whole = tmp_path / "merged", tmp_path / "whole"
    told = report(
        ranks(
            16,
            "sketch",
            "build",
            deal(tmp_path, parts),
            "-o",
            merged,
            "--json",
            "--top",
            999,
            NETFOLD_SPLIT="auto",
        )
    )
    succeed("sketch", "build", *sorted(tmp_path.glob("in.*")), "-o", whole, **ALONE)
    assert merged.read_bytes() == whole.read_bytes()
    assert told["received_bytes"] < 15 * merged.stat().st_size / 12
    exact = collections.Counter(word for part in parts for word in part)
    heavy = {word for word, times in exact.items() if 1000 * times >= exact.total()}
    assert {entry["key"] for entry in told["heavy_hitters"]} == heavy and "local15" in heavy


def test_the_answers_keep_their_bounds(tmp_path):
    exact = collections.Counter(words := zipf(1, 60000, 40000))
    strangers = [f"stranger{number}" for number in range(10000)]
    deal(tmp_path, [words, [*exact, *strangers]])
    sketch = tmp_path / "sketch"
    shape = ["--error", "1e-3", "--capacity", len(exact), "--false-positives", "2%"]
    built = execute(
        ["sh", "-c", '"$@" < in.0', "sh", NETFOLD, "sketch", "build", "-", "-o", sketch, *shape],
        cwd=tmp_path,
        **ALONE,
    )
    assert passed(built) == succeed("sketch", "query", sketch)
    told = json.loads(succeed("sketch", "query", sketch, "--keys", tmp_path / "in.1", "--json"))
    seen, unseen = told["keys"][: len(exact)], told["keys"][len(exact) :]
    assert all(
        key["present"] and key["at_least"] <= exact[key["key"]] <= key["count"] for key in seen
    )
    assert any(key["count"] > exact[key["key"]] for key in seen)
    assert told["distinct"]["low"] < len(exact) < told["distinct"]["high"] < 1.04 * len(exact)
    assert 0.015 < sum(key["present"] for key in unseen) / len(unseen) < 0.025
    assert 0.018 < told["membership"]["false_positives"] < 0.022


@pytest.mark.parametrize("distinct", [0, 1, 300, 200000])
def test_distinct_counts_at_every_scale(tmp_path, distinct):
    deal(tmp_path, [range(distinct)])
    told = report(
        netfold("sketch", "build", "--kinds", "hll", tmp_path / "in.0", "--json", **ALONE)
    )
    assert (
        told["distinct"]["estimate"] == pytest.approx(distinct, rel=0.025)
        and "count_min" not in told
    )


def test_bad_sketches(tmp_path):
    sketch, pattern = tmp_path / "sketch", deal(tmp_path, [["a"], ["b"]])
    uneven = netfold(
        "run", "-n", 2, "sh", "-c", '"$0" sketch build --seed $RANK "$1"', NETFOLD, pattern
    )
    refused(uneven, "on rank 1, the sketch is one of 7 x 32768 counters")
    succeed("sketch", "build", tmp_path / "in.0", "-o", sketch, **ALONE)
    good = sketch.read_bytes()
    for contents, cause in [
        (good[:999] + b"\1" + good[1000:], "is a damaged sketch"),
        (good[:-1], "but its header makes it"),
        (good[:12] + b"\2" + good[13:], "has version 2"),
        (b"", "is not a sketch"),
    ]:
        sketch.write_bytes(contents)
        refused(netfold("sketch", "query", sketch, "a"), cause)


def test_a_protected_output_stays(tmp_path):
    for name in ("in", "out"):
        (tmp_path / name).write_text("mine\n")
    (tmp_path / "out").chmod(0o444)
    mortal = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    refused(execute([*mortal, NETFOLD, "count", "in", "-o", "out"], tmp_path), "Permission denied")
    assert (tmp_path / "out").read_text() == "mine\n"
