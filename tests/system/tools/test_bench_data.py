"""netfold bench --data, and what the benchmark does about compression."""

import numpy as np
import pytest

from harness import NETFOLD, netfold
from tool_harness import passed, ranks, refused, report

pytestmark = pytest.mark.single_threaded

RANKS = 3
COUNT = 20_000


def draw(rank, dtype="float32", count=COUNT):
    """Magnitudes vary widely and a run is zero, as in a gradient."""
    random = np.random.default_rng(rank)
    values = random.normal(size=count) * 10 ** random.uniform(-3, 2, count)
    values[count // 4 : count // 2] = 0
    if dtype == "bfloat16":
        return (values.astype("f4").view("u4") >> 16).astype("u2")
    return values.astype(dtype)


def write(folder, vectors):
    for rank, vector in enumerate(vectors):
        vector.tofile(folder / f"{rank}.bin")
    return folder / "{rank}.bin"


def bench(*flags, **variables):
    return ranks(RANKS, "bench", "allreduce", "-n", 1, "-w", 0, "-m", 2, *flags, **variables)


def results(*flags, **variables):
    return report(bench("--json", *flags, **variables))["results"]


@pytest.mark.parametrize(
    ("dtype", "op"),
    [
        ("float32", "sum"),
        ("float64", "avg"),
        ("float16", "sum"),
        ("bfloat16", "avg"),
        ("int32", "avg"),
    ],
)
def test_each_rank_sums_all_of_its_own_file(tmp_path, dtype, op):
    data = write(tmp_path, [draw(rank, dtype) for rank in range(RANKS)])
    (row,) = results("--data", data, "-d", dtype, "-o", op)
    assert row["count"] == COUNT
    assert row["in_place"]["wrong"] == row["out_of_place"]["wrong"] == 0


def test_the_ranks_split_a_file_that_they_share(tmp_path):
    np.save(tmp_path / "all.npy", draw(0, count=RANKS * 1000 + 2))
    rows = results("--data", tmp_path / "all.npy", "-b", 1000, "-f", 2)
    assert [row["bytes"] for row in rows] == [1000, 2000, 4000]


@pytest.mark.parametrize(
    ("variables", "least", "most"),
    [
        ({"NETFOLD_COMPRESS": "on"}, 0, 0),
        ({"NETFOLD_REPRODUCIBLE": "invariant"}, 1e-9, 1e-7),
        ({"NETFOLD_WIRE": "fixed32"}, 1e-9, 1e-6),
        ({"NETFOLD_WIRE": "bf16"}, 1e-3, 4e-3),
        ({"NETFOLD_WIRE": "int8"}, 5e-3, 0.025),
        ({"NETFOLD_WIRE": "int4"}, 0.1, 0.4),
    ],
)
def test_it_gives_the_relative_error_of_the_mode(tmp_path, variables, least, most):
    vectors = [draw(rank) for rank in range(RANKS)]
    vectors[1][[5, 6]] = np.inf, np.nan
    (row,) = results("--data", write(tmp_path, vectors), **variables)
    assert least <= row["in_place"]["relative_error"] <= most


def test_a_sum_that_only_just_overflows_may_be_rounded_down(tmp_path):
    """Each element's sum is a little over 65,520, from where float16 is infinite."""
    vector = np.random.default_rng(0).uniform(21_850, 22_000, COUNT).astype("f2")
    vector[::32] = 30_000
    (row,) = results(
        "--data", write(tmp_path, [vector] * RANKS), "-d", "float16", NETFOLD_WIRE="int4"
    )
    assert row["in_place"]["wrong"] == 0


def test_the_table_names_the_data_and_the_error(tmp_path):
    data = write(tmp_path, [draw(rank) for rank in range(RANKS)])
    table = passed(bench("--data", data))
    assert f"# The values are from {data}. Compression is auto\n" in table
    assert "# Relative error       : 0\n" in table


@pytest.mark.parametrize("asked", [None, "on"])
def test_made_up_values_are_compressed_only_on_request(asked):
    summary = report(bench("--json", "-b", "1M", "-e", "1M", NETFOLD_COMPRESS=asked))
    assert summary["compress"] == (asked or "off")


@pytest.mark.parametrize("wire", ["int8", "int4"])
@pytest.mark.parametrize(
    "flags", ["-d float32", "-d bfloat16 -o avg", "-d complex64", "-d float16 --density 30%"]
)
def test_made_up_values_have_exact_sums_on_a_quantized_wire(wire, flags):
    rows = results("-b", "8K", "-e", "64K", "-f", 2, *flags.split(), NETFOLD_WIRE=wire)
    assert [row["out_of_place"]["wrong"] for row in rows] == [0] * 4


def test_a_quantized_sparse_average_is_declined():
    refused(bench("--density", "1%", "-o", "avg", NETFOLD_WIRE="int8"), "cannot check avg")


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (None, [], "1.bin: No such file"),
        (b"", [], "1.bin is empty"),
        (bytes(401), [], "1.bin has 401 bytes, which is no whole number"),
        (bytes(404), [], "1.bin is 101 elements, but rank 0 has 100 elements"),
        (bytes(200), ["-e", 400], "1.bin has 200 bytes for a rank, which is too few"),
    ],
)
def test_one_bad_file_stops_every_rank(tmp_path, content, flags, cause):
    data = write(tmp_path, [draw(rank, count=100) for rank in range(RANKS)])
    (tmp_path / "1.bin").unlink()
    if content is not None:
        (tmp_path / "1.bin").write_bytes(content)
    refused(bench("--data", data, *flags), cause)


@pytest.mark.parametrize(
    ("vector", "cause"),
    [
        (np.ones(9, "f8"), "holds float64, but --datatype is float32"),
        (np.ones(2, "f4"), "fewer elements than the 3 ranks"),
    ],
)
def test_a_shared_file_must_fit_the_job(tmp_path, vector, cause):
    np.save(tmp_path / "all.npy", vector)
    refused(bench("--data", tmp_path / "all.npy"), cause)


def test_a_pytorch_archive_does_not_pass_for_raw_elements(tmp_path):
    draw(0).tofile(tmp_path / "all.pt")
    refused(bench("--data", tmp_path / "all.pt"), "takes raw elements or a .npy")


def test_it_runs_on_a_plan(tmp_path):
    data = write(tmp_path, [draw(rank) for rank in range(4)])
    command = [NETFOLD, "bench", "allreduce", "--json", "-n", 1, "-m", 1, "--data", data]
    summary = report(netfold("lab", "leafspine:leaves=2,spines=1,hosts=2", *command))
    assert summary["results"][0]["in_place"]["wrong"] == 0
    assert summary["counters"]["offloaded_bytes"] > 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["-o", "max"], "--data takes sum and avg"), (["--density", "1%"], "do not go together")],
)
def test_options_that_do_not_go_with_data(flags, cause):
    done = netfold("bench", "allreduce", "--data", "any.bin", *flags)
    assert done.returncode == 2 and cause in done.stderr
