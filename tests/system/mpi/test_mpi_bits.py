"""Under the shim, a float result has the same bits whether netfold or MPI carries it."""

import re

import pytest

from mpi_harness import REQUIRE, cases, offloaded, passed

pytestmark = pytest.mark.forks
FOLDS = ["Allreduce", "Reduce_scatter_block"]
ON_ONE_HOST = {"NETFOLD_SHM": "on"}


@pytest.mark.parametrize(
    "ranks", [2, 3, *(pytest.param(n, marks=pytest.mark.heavy) for n in (5, 6, 7, 11))]
)
def test_mpi_carries_sums_in_netfolds_order(openmpi, ranks):
    log = passed(openmpi.run(cases(openmpi, "on_a_copy bits rounds_upward"), ranks, **ON_ONE_HOST))
    assert [offloaded(log)[name] for name in FOLDS] == [0, 0]


@pytest.mark.heavy
@pytest.mark.parametrize("settings", [ON_ONE_HOST, REQUIRE], ids=["by_mpi", "by_netfold"])
def test_a_vector_in_pieces(mpi, settings):
    log = passed(mpi.run(cases(mpi, "on_a_copy bits_in_pieces"), **settings))
    assert offloaded(log)["Allreduce"] == (settings is REQUIRE)


@pytest.mark.heavy
@pytest.mark.usefixtures("lab")
@pytest.mark.parametrize(("slots", "ranks"), [("h1:3,h2:1,h3:2", 6), ("h1:2,h2:2", 4)])
def test_both_carriers_agree_where_hosts_have_several_ranks(openmpi, slots, ranks):
    def run(topology, **settings):
        command = cases(openmpi, "bits signs")
        settings |= {"NETFOLD_SHM": "on"}
        return passed(openmpi.run_in_lab(topology, "true", command, slots, **settings))

    by_mpi, by_netfold = run(",rate=2Gbit,flow=2Mbit"), run("", **REQUIRE)
    assert offloaded(by_mpi)["Allreduce"] < offloaded(by_netfold)["Allreduce"] == 14
    signs = re.findall(r"signs (\w+)", by_mpi + by_netfold)
    assert len(signs) == 2 * ranks and len(set(signs)) == 1


@pytest.mark.parametrize("ranks", [2, 5])
def test_shared_memory_gives_the_same_bits(openmpi, ranks):
    log = passed(openmpi.run(cases(openmpi, "bits rounds_upward"), ranks, **ON_ONE_HOST))
    assert offloaded(log)["Allreduce"] == 7 and offloaded(log)["Reduce_scatter_block"] >= 5


def test_compression_keeps_the_bits(openmpi):
    log = passed(openmpi.run(cases(openmpi, "bits"), NETFOLD_COMPRESS="on", **REQUIRE))
    assert offloaded(log)["Allreduce"] > 0
    assert int(re.search(r"(\d+) saved by compression", log)[1]) > 0


def test_threads_fold_on_two_communicators_at_once(openmpi):
    passed(openmpi.run(cases(openmpi, "threads"), **ON_ONE_HOST))


def test_off_leaves_the_order_to_mpi(openmpi):
    """So the check of the order can fail."""
    done = openmpi.run(
        cases(openmpi, "on_a_copy bits"), 5, NETFOLD_REPRODUCIBLE="off", **ON_ONE_HOST
    )
    assert done.returncode != 0 and "same(output, sums" in done.stderr


@pytest.mark.heavy
@pytest.mark.usefixtures("lab")
def test_under_a_plan_size_chooses(openmpi):
    command = cases(openmpi, "small_sums sums")
    log = passed(openmpi.run_in_lab(",rate=500Mbit", "true", command, lab=["--algo", "best"]))
    assert offloaded(log)["Allreduce"] == 3 and "left to MPI: 1 (to keep the same bits)" in log
