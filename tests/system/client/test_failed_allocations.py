"""One allocation fails in one rank. The job must end, with right results or with errors."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PROGRAMS, execute, values
from mpi_harness import Mpi, preload

pytestmark = pytest.mark.heavy
SCRIPT = "sum=70000 sparse=1 burst=3 leave"
SETTINGS = {"NETFOLD_TIMEOUT": 2, "NETFOLD_JOIN_TIMEOUT": 2}


@pytest.fixture
def failing_malloc(tmp_path):
    library = tmp_path / "failing_malloc.so"
    built = execute(
        ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", PROGRAMS / "failing_malloc.c", "-o", library]
    )
    assert built.returncode == 0, built.stderr
    return library


@pytest.mark.parametrize("stride", [37, pytest.param(1, marks=pytest.mark.long)])
@pytest.mark.parametrize(("shared_memory", "threads"), [("off", 1), ("on", 2)])
def test_each_allocation_may_fail(cluster, failing_malloc, shared_memory, threads, stride):
    aggregator = cluster.aggregator()
    settings = SETTINGS | {"NETFOLD_SHM": shared_memory, "NETFOLD_THREADS": threads}

    def run(rank, number):
        each = [{"LD_PRELOAD": failing_malloc, "FAIL": number} if r == rank else {} for r in (0, 1)]
        job = cluster.job(2, SCRIPT, [aggregator], each=each, **settings)
        return [job.outcome(index) for index in (0, 1)]

    counts = [values("allocations", run(rank, 0)[rank].output)[0] for rank in (0, 1)]
    cases = [(rank, number) for rank in (0, 1) for number in range(1, counts[rank], stride)]
    with ThreadPoolExecutor(8 * os.cpu_count()) as pool:
        outcomes = [each for both in pool.map(run, *zip(*cases, strict=True)) for each in both]
    assert [each for each in outcomes if each.status is None or each.status < 0] == []
    assert sum("denied to" in each.log for each in outcomes) > 0.8 * len(cases)
    assert any("out of memory" in each.output for each in outcomes)


@pytest.mark.forks
def test_an_mpi_program_goes_on_if_a_rank_has_no_memory_to_join(failing_malloc, tmp_path):
    """The first allocations are those before the ranks exchange peer information."""
    mpi = Mpi("openmpi", tmp_path)
    program = [mpi.build("mpi_cases"), "collectives"]
    for number in range(1, 5):
        starved = [*preload(failing_malloc), f"FAIL={number}", *program]
        done = mpi.run([*preload(), *program, ":", "-n", 1, *starved], ranks=2, **SETTINGS)
        assert done.returncode == 0 and done.stdout.endswith("ok\n"), done.stdout + done.stderr
        assert "denied to" in done.stderr
