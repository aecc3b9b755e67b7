"""Unchanged MPI programs, with libnetfold-mpi.so."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from harness import BUILD, ONLY_UDP, PROGRAMS, build_plugin, eventually, execute, firewall
from mpi_harness import REQUIRE, SHIM, cases, offloaded, passed, preload

pytestmark = pytest.mark.forks
BLOCKING = ["Allreduce", "Reduce", "Reduce_scatter_block", "Bcast", "Barrier", "Allgather"]


@pytest.mark.parametrize(
    ("names", "calls"),
    [
        ("corners", {"Allreduce": 9}),
        ("locations", {"Allreduce": 2, "Reduce_scatter_block": 1}),
        ("collectives", dict.fromkeys(BLOCKING, 2)),
        ("datatypes from_bottom", {"Allgather": 3, "Bcast": 4}),
        ("statuses large_counts", {"Allreduce": 1, "Iallreduce": 3}),
        ("requests never_blocks progress until_finalize", {"Iallreduce": 11, "Barrier": 1}),
        ("pairs", {"Iallgather": 4, "Ireduce_scatter_block": 4}),
        ("threads", dict.fromkeys(BLOCKING, 10) | {"Iallreduce": 9}),
    ],
)
def test_offloaded_calls(mpi, names, calls):
    assert offloaded(passed(mpi.run(cases(mpi, names), **REQUIRE))) == calls


def test_what_netfold_cannot_do_goes_to_mpi(mpi):
    log = passed(mpi.run(cases(mpi, "left_to_mpi"), **REQUIRE))
    reasons = "1 (one rank), 1 (intercommunicator), 1 (operator), 2 (datatype)"
    assert f"MPI_Allreduce: 0 calls offloaded, 0 bytes; left to MPI: {reasons}\n" in log


def test_a_datatypes_name_leads_to_a_plugin(mpi, cluster, tmp_path):
    plugins = build_plugin(tmp_path / "plugins")
    aggregator = cluster.aggregator("--plugins", plugins)
    settings = {"NETFOLD_AGG": aggregator.address, "NETFOLD_KEY_FILE": cluster.key, **REQUIRE}
    log = passed(mpi.run(cases(mpi, "named_datatypes"), NETFOLD_PLUGINS=plugins, **settings))
    assert "1 calls offloaded, 12 bytes; left to MPI: 5 (operator), 1 (no such plugin)" in log
    assert aggregator.folded() >= 3 * 12 and "warning" not in log


def test_a_mode_holds_for_the_smallest_call_and_for_every_rank(openmpi):
    command = cases(openmpi, "cancellation sum_too_early sum_without_joining")
    log = passed(openmpi.run(command, NETFOLD_REPRODUCIBLE="invariant"))
    assert offloaded(log) == {"Allreduce": 1, "Iallreduce": 0, "Barrier": 0}
    assert "do not hold for a call that is left to MPI (communicator little used" in log
    odd = '[ $OMPI_COMM_WORLD_RANK = 1 ] && export NETFOLD_WIRE=bf16; exec "$@"'
    done = openmpi.run(["sh", "-c", odd, "sh", *command])
    assert done.returncode != 0 and "disagree on NETFOLD_WIRE" in done.stderr


@pytest.mark.parametrize(("wire", "fraction"), [("int8", 0.268), ("int4", 0.142)])
def test_quantized_sums_send_fewer_bytes(mpi, cluster, wire, fraction):
    aggregator = cluster.aggregator()
    settings = {"NETFOLD_AGG": aggregator.address, "NETFOLD_KEY_FILE": cluster.key, **REQUIRE}
    log = passed(mpi.run(cases(mpi, "quantized"), NETFOLD_WIRE=wire, **settings))
    assert offloaded(log) == {"Allreduce": 2}
    assert aggregator.folded() / (3 * 2**20) == pytest.approx(fraction, rel=0.02)


def test_quick_calls_do_not_starve_mpi_and_calls_at_exit_work(mpi):
    log = passed(mpi.run(cases(mpi, "progress_in_a_loop"), AT_EXIT=1, **REQUIRE))
    assert offloaded(log)["Bcast"] > 0 and "left to MPI: 1 (netfold is not running)" in log


@pytest.mark.heavy
def test_spawned_ranks_stay_with_mpi(openmpi):
    log = passed(openmpi.run(cases(openmpi, "spawns"), ranks=2, **REQUIRE))
    assert log.count("left to MPI: 1 (ranks from another MPI_COMM_WORLD)") == len(BLOCKING)


@pytest.mark.long
@pytest.mark.heavy
def test_busy_communicators_join_up_to_the_limit(openmpi):
    """Of 33, four join as they are made, 27 at their 257th call, and the last two never."""
    log = passed(openmpi.run(["prlimit", "--nofile=384", *cases(openmpi, "many_at_once")]))
    assert f"{27 * 256 + 2 * 300} (communicator little used or not joined)" in log


def test_waiting_for_all_moves_a_files_request(mpi, tmp_path):
    log = passed(mpi.run(cases(mpi, "beside_a_write"), cwd=tmp_path, **REQUIRE))
    assert offloaded(log)["Iallreduce"] >= 1  # MPICH's write makes one too


def test_ranks_agree_when_timing_decides(mpi):
    names = "collectives datatypes requests progress sums"
    passed(mpi.run(cases(mpi, names)))


def test_on_one_host_shared_memory_carries_the_calls_that_wait_anyway(mpi):
    names = "collectives datatypes from_bottom corners progress sums"
    log = passed(mpi.run(cases(mpi, names), NETFOLD_SHM="on"))
    taken = {name for name, count in offloaded(log).items() if count > 0}
    assert taken == {"Allreduce", "Reduce_scatter_block", "Allgather", "Barrier"}
    assert "netfold: 0 operations" in log


@pytest.mark.usefixtures("lab")
def test_it_is_sparing_with_a_small_dev_shm(openmpi):
    """That has room for two communicators, but only the first may have it."""
    mount = "mount -t tmpfs -o size=4m none /dev/shm"
    command = cases(openmpi, "names_no_file_while_it_waits leaves_mpi_shared_memory")
    log = passed(openmpi.run_in_lab("", mount, command, "h1,h1,h1", NETFOLD_SHM="on"))
    assert offloaded(log)["Barrier"] == 1


def test_gpu_memory_on_one_rank_sends_all_to_mpi(openmpi):
    driver = openmpi.build("device_mpi.c", "-shared", "-fPIC", name="libcuda.so.1")
    command = [*preload(driver), openmpi.build("mpi_cases"), "device", "requests"]
    log = passed(openmpi.run(command, **REQUIRE))
    assert "MPI_Allreduce: 1 calls offloaded, 4 bytes; left to MPI: 1 (GPU memory)" in log
    assert "MPI_Iallreduce: 0 calls offloaded, 0 bytes; left to MPI: 9 (GPU memory)" in log


@pytest.mark.heavy
def test_a_hundred_communicators_leak_nothing(openmpi, cluster):
    aggregator = cluster.aggregator()
    settings = {"NETFOLD_AGG": aggregator.address, "NETFOLD_KEY_FILE": cluster.key, **REQUIRE}
    passed(openmpi.run(cases(openmpi, "churn"), ranks=2, NETFOLD_SHM="on", **settings))
    assert aggregator.metrics()["netfold_jobs_admitted_total"] == 101
    eventually(lambda: aggregator.metrics()["netfold_memory_bytes"] == 0)


@pytest.mark.heavy
@pytest.mark.parametrize("binding", [77, 90, 2008])
def test_fortran(mpi, binding):
    flags = [f"-DBINDING={binding}", "-fallow-argument-mismatch"]
    program = mpi.build("mpi_fortran.F90", *flags, name=f"fortran{binding}")
    log = passed(mpi.run([*preload(), program], **REQUIRE))
    assert offloaded(log) == dict.fromkeys([*BLOCKING, "Iallreduce"], 1)


@pytest.mark.heavy
@pytest.mark.parametrize("source", ["mpi_cases", "mpi_fortran.F90"])
def test_linking_in_place_of_preloading(mpi, source):
    flags = ["-DBINDING=90", "-Wl,--no-as-needed", SHIM, f"-Wl,-rpath,{SHIM.parent}"]
    program = mpi.build(source, *flags, name=f"linked-{source}")
    assert offloaded(passed(mpi.run([program, "corners"], **REQUIRE)))["Allreduce"] > 0


def test_without_the_aggregator_it_warns_once_or_fails(mpi, closed_address):
    log = passed(mpi.run(cases(mpi, "collectives"), NETFOLD_AGG=closed_address))
    assert log.count("warning") == 1 and f"running without aggregator {closed_address}" in log
    done = mpi.run(cases(mpi, "collectives"), NETFOLD_AGG=closed_address, **REQUIRE)
    assert done.returncode != 0 and f"netfold: aggregator {closed_address}: " in done.stderr


@pytest.mark.heavy
@pytest.mark.usefixtures("lab")
def test_with_udp_blocked_it_uses_mpi_or_fails(openmpi):
    block = firewall("meta l4proto udp drop")
    settings = ONLY_UDP | {"NETFOLD_TIMEOUT": 3}
    log = passed(openmpi.run_in_lab("", block, cases(openmpi, "collectives"), **settings))
    assert log.count("leaving the collectives to MPI: UDP is blocked") == 1
    assert set(offloaded(log).values()) == {0}
    done = openmpi.run_in_lab("", block, cases(openmpi, "sums"), **settings, **REQUIRE)
    assert done.returncode != 0 and "netfold: UDP is blocked" in done.stderr


@pytest.mark.heavy
@pytest.mark.usefixtures("lab")
def test_timing_finds_that_mpi_is_faster_where_udp_is_throttled(openmpi):
    log = passed(openmpi.run_in_lab(",rate=2Gbit,flow=2Mbit", "true", cases(openmpi, "sums")))
    assert "MPI_Allreduce: 0 calls offloaded, 0 bytes; left to MPI: 3 (MPI is faster)" in log


@pytest.mark.heavy
@pytest.mark.usefixtures("lab")
def test_timing_finds_that_netfold_is_faster_where_tcp_is_throttled(openmpi):
    throttle = (
        "tc qdisc add dev eth0 root handle 1: htb;"
        "tc class add dev eth0 parent 1: classid 1:1 htb rate 20mbit quantum 1514;"
        "tc filter add dev eth0 parent 1: protocol ip u32 match ip protocol 6 0xff flowid 1:1"
    )
    log = passed(openmpi.run_in_lab("", throttle, cases(openmpi, "sums sum_on_a_copy")))
    assert offloaded(log) == {"Allreduce": 4}


def test_it_does_nothing_to_other_programs():
    done = execute([*preload(), "sh", "-c", "echo hello"], NETFOLD_STATS=1, **REQUIRE)
    assert (done.returncode, done.stdout, done.stderr) == (0, "hello\n", "")


@pytest.mark.heavy
def test_it_passes_calls_on_to_a_stand_in_for_mpi(tmp_path):
    (tmp_path / "serial.c").write_text("int MPI_Barrier(int comm) { return comm; } int MPI_Init;")
    execute(["cc", "-shared", "-fPIC", "serial.c", "-o", "serial.so"], cwd=tmp_path)
    script = "from ctypes import CDLL; CDLL('./serial.so'); print(CDLL(None).MPI_Barrier(7))"
    done = execute([*preload(), sys.executable, "-c", script], cwd=tmp_path, **REQUIRE)
    assert (done.stdout, done.stderr) == ("7\n", "")


@pytest.mark.heavy
def test_a_loaded_stand_in_does_not_hide_a_plugins_mpi(openmpi, tmp_path):
    (tmp_path / "serial.c").write_text("int MPI_Init(void) { return 7; }")
    execute(["cc", "-shared", "-fPIC", "serial.c", "-o", "serial.so"], cwd=tmp_path)
    script = "from ctypes import CDLL; CDLL('./serial.so'); CDLL('libmpi.so.40'); c = CDLL(None)\n"
    script += "assert c.MPI_Init(None, None) == 0 == c.MPI_Finalize(); print('ok')"
    passed(openmpi.run([*preload(), sys.executable, "-c", script], 2, tmp_path, **REQUIRE))


def test_under_another_mpi_it_says_so(openmpi, tmp_path):
    shutil.copytree(BUILD / "lib", tmp_path / "lib", ignore=shutil.ignore_patterns("openmpi-*"))
    command = [*preload(shim=tmp_path / "lib" / SHIM.name), openmpi.build("mpi_cases")]
    assert "was not built for this MPI" in passed(
        openmpi.run([*command, "collectives", "large_counts"])
    )
    done = openmpi.run(command, **REQUIRE)
    assert done.returncode != 0 and "because NETFOLD_REQUIRE is on" in done.stderr


# ---- Debian's own programs ----


def example_for(program, path):
    """Slim images leave out /usr/share/doc."""
    if not shutil.which(program) or not Path(path).exists():
        pytest.skip(f"{program} or {path} is not installed")
    return Path(path)


@pytest.mark.long
@pytest.mark.heavy
def test_lammps_keeps_its_thermodynamics(openmpi, tmp_path):
    def table(log):
        rows = re.findall(r"^ +\d+(?: +-?[\d.]+){5} *$", log, re.MULTILINE)
        return [float(word) for row in rows for word in row.split()]

    command = ["lmp", "-in", example_for("lmp", "/usr/share/lammps/examples/melt/in.melt")]
    expected = table(openmpi.run(command, ranks=4, cwd=tmp_path).stdout)
    done = openmpi.run([*preload(), *command], ranks=4, cwd=tmp_path, **REQUIRE)
    assert len(expected) == 36 and table(done.stdout) == pytest.approx(expected, rel=1e-6)
    assert offloaded(done.stderr)["Allreduce"] > 50


@pytest.mark.long
@pytest.mark.heavy
def test_hpcc_passes_its_checks(openmpi, tmp_path):
    settings = example_for("hpcc", "/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text()
    (tmp_path / "hpccinf.txt").write_text(settings.replace("1000 ", "400 "))
    done = openmpi.run([*preload(), "hpcc"], ranks=4, cwd=tmp_path, **REQUIRE)
    report = (tmp_path / "hpccoutf.txt").read_text()
    assert "\nSuccess=1\n" in report and "FAILED" not in report, done.stderr
    assert offloaded(done.stderr)["Allreduce"] > 50


@pytest.mark.heavy
@pytest.mark.parametrize("python", ["/usr/bin/python3", sys.executable], ids=["debian", "wheel"])
def test_mpi4py(openmpi, python):
    """The wheel is for any version of MPI, and uses each newer call that it finds."""
    if execute([python, "-c", "import mpi4py"]).returncode != 0:
        pytest.skip(f"{python} has no mpi4py")
    command = [*preload(), python, PROGRAMS / "mpi4py_script.py"]
    log = passed(openmpi.run(command, MPI4PY_MPIABI="openmpi", **REQUIRE))
    assert min(offloaded(log)[name] for name in ("Allreduce", "Iallreduce", "Bcast")) > 0
