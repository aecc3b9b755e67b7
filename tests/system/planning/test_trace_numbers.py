"""Marks of thousands and decimals in a trace."""

import json

import pytest

from harness import netfold

pytestmark = pytest.mark.single_threaded
RACKS = "optical:racks=2,hosts=2,rate=100G"


def schedule(folder, separator, *jobs):
    """A job is its compute time and its iterations."""
    rows = [["arrival", "workers", "size", "compute_ms", "iterations"]]
    rows += [["0", "1", "1MB", *job] for job in jobs]
    (folder / "jobs").write_text("".join(separator.join(row) + "\n" for row in rows))
    return netfold(
        "optics", "schedule", RACKS, folder / "jobs", "--policy", "interleaved", "--json"
    )


@pytest.mark.parametrize(
    ("separator", "jobs", "seconds"),
    [
        (",", [("25.000", "1")], 0.025),
        (",", [('"25,000"', "1")], 25),
        (";", [("25.000", "1"), ("0,5", "1")], 25),
        (";", [("25,000", "1"), ("1.000,5", "1")], 0.025),
        ("\t", [("25.000", "1"), ("0.125", "1")], 0.025),
        (";", [("1\u202f500,0", "2.000")], 3000),
        (",", [("1", "1.200")], 1.2),
    ],
)
def test_the_column_shows_its_decimal_mark(tmp_path, separator, jobs, seconds):
    (result,) = json.loads(schedule(tmp_path, separator, *jobs).stdout)["results"]
    assert result["completion_seconds"]["job1"] == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("separator", "jobs", "cause"),
    [
        (";", [("25.000", "1")], "compute: the point in '25.000' may mark thousands or decimals"),
        ("\t", [("25,000", "1")], "compute: the comma in '25,000' may mark"),
        (";", [("25.000", "1"), ("0,5", "1"), ("0.5", "1")], "the point in '25.000' may mark"),
        (",", [("1", "25.000")], "iterations: the point in '25.000' may mark"),
        (";", [("1,2.5", "1")], "is not a time"),
        (";", [("1 2", "1")], "is not a time"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, separator, jobs, cause):
    done = schedule(tmp_path, separator, *jobs)
    assert done.returncode == 1 and "line 2" in done.stderr and cause in done.stderr
