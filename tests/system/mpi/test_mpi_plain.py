"""A program that plain MPI runs to its end does so under the shim too."""

import re
import shutil

import pytest

from harness import BUILD, UNCOMPRESSED, firewall
from mpi_harness import REQUIRE, SHIM, cases, offloaded, passed, preload

pytestmark = pytest.mark.forks
IMPATIENT = {"NETFOLD_TIMEOUT": 2, **REQUIRE}
TAKES_OVER = "warning: MPI takes over"


def test_a_rank_may_run_ahead(mpi):
    log = passed(mpi.run(cases(mpi, "broadcast_runs_ahead")))
    assert "MPI_Bcast: 0 calls offloaded, 0 bytes; left to MPI: 1 (ranks need not wait" in log


def test_what_open_mpi_allows_beyond_the_standard(openmpi):
    passed(openmpi.run(cases(openmpi, "shorter_broadcast reduce_runs_ahead"), ranks=2))


@pytest.mark.parametrize(
    "settings", [{}, REQUIRE, {"NETFOLD_SHM": "on"}], ids=["default", "require", "one host"]
)
def test_bad_arguments_get_mpis_own_answer(mpi, settings):
    plain = mpi.run([mpi.build("mpi_cases"), "bad_arguments"])
    shimmed = mpi.run(cases(mpi, "bad_arguments"), **settings)
    passed(shimmed)
    assert shimmed.stdout == plain.stdout
    assert re.search(r"allreduce: class \d+, 1 errors", plain.stdout)


def test_a_rank_that_waits_for_the_others_waits_in_mpi(openmpi):
    """There it serves one-sided calls at MPI's own speed."""
    spy = openmpi.build("waiting_mpi.c", "-shared", "-fPIC", name="libwaiting.so")
    command = [*preload(spy), openmpi.build("mpi_cases"), "comes_late"]
    log = passed(openmpi.run(command, ranks=2, **REQUIRE))
    assert offloaded(log) == {"Allreduce": 1}


# ---- A rank without the shim ----


def run_apart(mpi, commands, name):
    program = [mpi.build("mpi_cases"), name]
    first, *others = ([*prefix, *program] for prefix in commands)
    words = [word for command in others for word in (":", "-n", 1, *command)]
    return mpi.run([*first, *words], ranks=1, NETFOLD_JOIN_TIMEOUT=3)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("absent", "name"), [(0, "takes_any_message"), (1, "prints_a_sum"), (2, "takes_any_message")]
)
def test_a_rank_without_the_shim_is_named(mpi, absent, name):
    done = run_apart(mpi, [[] if rank == absent else preload() for rank in range(3)], name)
    assert set(re.findall(r"rank (\d) runs without libnetfold-mpi", done.stderr)) == {str(absent)}
    assert done.returncode != 0 and not re.search("a sum of|a message with", done.stderr)


@pytest.mark.heavy
def test_a_rank_without_an_adapter_is_named(openmpi, tmp_path):
    shutil.copytree(BUILD / "lib", tmp_path / "lib", ignore=shutil.ignore_patterns("openmpi-*"))
    commands = [preload(), preload(shim=tmp_path / "lib" / SHIM.name)]
    done = run_apart(openmpi, commands, "prints_a_sum")
    assert done.returncode != 0 and "rank 1 runs without" in done.stderr
    assert "was not built for this MPI" in done.stderr and "a sum of" not in done.stderr


# ---- Silence ----


def test_after_a_pause_mpi_takes_one_call_and_netfold_the_next(mpi):
    log = passed(mpi.run(cases(mpi, "freeze small_sums small_sums"), **IMPATIENT))
    assert log.count(TAKES_OVER) == 1 and "1 (netfold could not carry it)" in log
    assert offloaded(log)["Allreduce"] == 2


@pytest.mark.heavy
def test_invariant_bits_outlast_a_pause(openmpi):
    command = cases(openmpi, "freeze cancellation")
    log = passed(openmpi.run(command, NETFOLD_TIMEOUT=2, NETFOLD_REPRODUCIBLE="invariant"))
    assert TAKES_OVER in log and offloaded(log) == {"Allreduce": 1}


@pytest.mark.parametrize("name", ["requests_across_a_pause", "barrier_across_a_pause"])
def test_requests_outlast_a_pause(mpi, name):
    log = passed(mpi.run(cases(mpi, f"{name} requests collectives"), **IMPATIENT))
    assert f"{TAKES_OVER} an MPI_Iallreduce" in log


@pytest.mark.heavy
@pytest.mark.usefixtures("lab")
@pytest.mark.parametrize(
    ("quota", "name"),
    [("12 mbytes", "bits_in_pieces"), ("2 kbytes", "sums_and_halos"), ("30 kbytes", "requests")],
)
def test_mpi_finishes_a_call_whose_results_stop_reaching_one_rank(openmpi, quota, name):
    """The other ranks have the result by then, and in place it has replaced their input."""
    fault = firewall(f"meta l4proto udp quota over {quota} drop")
    command = cases(openmpi, f"fault {name}")
    settings = IMPATIENT | UNCOMPRESSED
    assert TAKES_OVER in passed(openmpi.run_in_lab("", "true", command, FAULT=fault, **settings))


@pytest.mark.heavy
@pytest.mark.usefixtures("lab")
def test_a_job_outlasts_an_outage(openmpi):
    fault = f"{firewall('drop')}; (sleep 4; nft flush ruleset) &"
    command = cases(openmpi, "fault small_sums small_sums")
    log = passed(openmpi.run_in_lab("", "true", command, FAULT=fault, **IMPATIENT))
    assert TAKES_OVER in log and offloaded(log)["Allreduce"] == 2
