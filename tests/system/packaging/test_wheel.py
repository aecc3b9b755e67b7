"""The portable wheel: what it holds, and how it runs on an old system that has nothing else."""

import ctypes
import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from captures import FRAMES, pcap
from harness import BUILD, NETFOLD, PROGRAMS, ROOT, execute
from models import mlp, normal, reference, save
from mpi_harness import ON_LOOPBACK, OPEN_MPI_SETTINGS, REQUIRE, offloaded, passed

# The first test waits while the whole wheel is built.
pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

WORK = ROOT / "build" / "wheel"
TOOLS = WORK / "tools"
SYSROOT = TOOLS / "x86_64-conda-linux-gnu" / "sysroot"
PACKAGES = sysconfig.get_path("purelib")  # with NumPy, PyTorch and mpi4py
CLUSTER = ROOT / "examples" / "topologies" / "cluster.yaml"
BENCH = ["bench", "allreduce", "-e", "1K", "-m", 1]
OFFLOADED = "Offloaded            : 100.0%"


def output(*command, **variables):
    done = execute(command, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def from_conda(prefix, *packages):
    create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
    subprocess.run([*create, "--prefix", prefix, *packages], check=True)
    return prefix


@dataclass
class OldSystem:
    """RHEL 8's glibc, a libstdc++ of that time, and a Python on OpenSSL 1.1. It has a network of
    its own, and sees no other file of this machine's system."""

    folder: Path

    def execute(self, command, cwd, binds=(), **variables):
        python = self.folder / "python"
        sandbox = ["bwrap", "--unshare-all", "--die-with-parent", "--proc", "/proc"]
        sandbox += ["--dev", "/dev", "--ro-bind", "/sys", "/sys"]
        sandbox += ["--tmpfs", "/tmp", "--tmpfs", "/var/tmp"]
        sandbox += ["--ro-bind", SYSROOT / "lib64", "/lib64", "--hostname", "localhost"]
        for name in ("libstdc++.so.6", "libgcc_s.so.1", "libz.so.1"):  # manylinux counts on them
            sandbox += ["--ro-bind", self.folder / "runtime" / "lib" / name, f"/usr/lib64/{name}"]
        for path in ("/etc/hosts", "/etc/passwd", python, PACKAGES, PROGRAMS, *binds):
            sandbox += ["--ro-bind", path, path]
        for path in (self.folder / "venv", cwd):
            sandbox += ["--bind", path, path]
        path = ":".join(f"{prefix}/bin" for prefix in (self.folder / "venv", *binds))
        sandbox += ["--setenv", "PATH", path, "--chdir", cwd]
        return execute([*sandbox, *command], HOME=cwd, GLOO_SOCKET_IFNAME="lo", **variables)

    def output(self, *command, **keywords):
        done = self.execute(command, **keywords)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """Has one of the workers fill a folder, for all of them."""
    own = tmp_path_factory.getbasetemp()

    def provide(name, fill):
        folder = (own if worker_id == "master" else own.parent) / name
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.with_suffix(".done").exists():
                shutil.rmtree(folder, ignore_errors=True)
                fill(folder)
                folder.with_suffix(".done").touch()
        return folder

    return provide


@pytest.fixture(scope="session")
def wheel(once):
    if not shutil.which("micromamba") or os.uname().machine != "x86_64":
        pytest.skip("the portable wheel needs micromamba, on x86-64")

    def build(folder):
        subprocess.run([ROOT / "scripts" / "wheel.sh"], check=True)
        shutil.copytree(ROOT / "build" / "dist", folder)

    (path,) = once("dist", build).glob("netfold-*-cp310-abi3-manylinux_2_28_x86_64.whl")
    return path


@pytest.fixture(scope="session")
def target(once, wheel):
    """An installation for this machine, in a folder whose name looks like a pattern."""
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target"]
    return once("{a,b}[c]", lambda folder: output(*pip, folder, wheel))


@pytest.fixture(scope="session")
def old_system(once, wheel):
    if not shutil.which("bwrap") or execute(["bwrap", "--bind", "/", "/", "true"]).returncode:
        pytest.skip("bubblewrap is not installed, or may not make namespaces")
    if sys.version_info[:2] != (3, 11):
        pytest.skip("the old system shares the tests' packages, and has Python 3.11")

    def install(folder):
        python = from_conda(folder / "python", "python=3.11", "openssl=1.1.1") / "bin" / "python"
        from_conda(folder / "runtime", "libstdcxx-ng=8", "libgcc-ng=8", "zlib=1.2.11")
        (folder / "venv").mkdir()
        inside = {"cwd": folder / "venv", "binds": [wheel]}
        OldSystem(folder).output(python, "-m", "venv", "--without-pip", ".", **inside)
        (folder / "venv/lib/python3.11/site-packages/tests.pth").write_text(PACKAGES)
        OldSystem(folder).output("python", "-m", "pip", "install", "--no-index", wheel, **inside)

    return OldSystem(once("old-system", install))


# ---- On the old system ----


def test_the_old_system_lacks_the_libraries_of_a_build(old_system, tmp_path):
    done = old_system.execute([NETFOLD, "--version"], tmp_path, binds=[BUILD])
    assert "cannot open shared object file" in done.stderr
    script = "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))"
    assert old_system.output("python", "-c", script, cwd=tmp_path) == "glibc 2.28\n"
    required = ["ssl.so.3", "gcrypt.so.20", "gpg-error.so.0", "jansson.so.4", "event-2.1.so.7"]
    for name in (*required, "yaml-0.so.2", "Clp.so.1"):
        script = f"import ctypes; ctypes.CDLL('lib{name}')"
        assert "cannot open" in old_system.execute(["python", "-c", script], tmp_path).stderr


def test_a_job_with_a_key(old_system, tmp_path):
    old_system.output("netfold", "keygen", "key", cwd=tmp_path)
    inside = {"cwd": tmp_path, "NETFOLD_KEY_FILE": "key"}
    run = ["netfold", "run", "-n"]
    assert OFFLOADED in old_system.output(*run, 2, "netfold", *BENCH, **inside)
    doctor = old_system.output(*run, 1, "netfold", "doctor", **inside)
    assert "aggregator" in doctor and "site-packages/netfold/lib loads" in doctor


def test_the_commands_that_use_bundled_libraries(old_system, tmp_path):
    def netfold(*arguments):
        return old_system.output("netfold", *arguments, cwd=tmp_path, binds=[CLUSTER])

    assert "left out" not in netfold("--help")
    assert "100.0% of the proven bound" in netfold("plan", CLUSTER)
    (tmp_path / "frames").write_bytes(pcap(FRAMES))
    assert netfold("count", "frames") == output(NETFOLD, "count", tmp_path / "frames")
    model, rows = mlp(4, 8, 2), normal(3, 4)
    np.save(tmp_path / "rows.npy", rows)
    netfold("infer", "--model", save(tmp_path / "model.onnx", model), "rows.npy", "answers.npy")
    assert np.allclose(np.load(tmp_path / "answers.npy"), reference(model, rows), atol=1e-5)


def test_a_missing_library_is_named_with_its_package(old_system, tmp_path):
    (tmp_path / "network.graphml").write_text("<graphml/>")
    done = old_system.execute(["netfold", "topo", "network.graphml"], tmp_path)
    assert done.returncode == 1 and "this needs the package libxml2 " in done.stderr


def test_numpy_and_pytorch(old_system, tmp_path):
    script = (
        "import torch, numpy, os, importlib.metadata as m, importlib.resources as r;"
        "assert 'netfold' in torch.distributed.Backend.backend_list;"  # by netfold.pth
        "torch.distributed.init_process_group('netfold');"
        "torch.distributed.all_reduce(ones := torch.ones(1));"
        "import netfold;"
        "assert netfold.__version__ == m.version('netfold');"
        "assert (r.files('netfold') / 'py.typed').is_file();"
        "twos = netfold.Communicator().allreduce(numpy.full(1, 2));"
        "os.write(1, b'%d %d %d;' % (ones, twos[0], netfold.torch.counter('offloaded_bytes')))"
    )
    run = ["netfold", "run", "-n", 2]
    assert old_system.output(*run, "python", "-c", script, cwd=tmp_path) == "2 4 4;" * 2


def test_a_gloo_script_under_exec(old_system, tmp_path):
    """Its Python has not installed netfold."""
    script = [old_system.folder / "python/bin/python", PROGRAMS / "unedited/all_reduce.py", "gloo"]
    command = ["netfold", "run", "-n", 2, "netfold", "exec", *script]
    done = old_system.execute(command, tmp_path, PYTHONPATH=PACKAGES, NETFOLD_STATS=1)
    assert (done.returncode, done.stdout) == (0, "gloo\n" * 2), done.stderr
    assert "800000 bytes offloaded, 0 folded by the ranks" in done.stderr


def run_mpi(old_system, mpi, program, cwd):
    command = ["netfold", "run", "-n", 1, "mpirun", "-n", 3, "netfold", "exec", *program]
    settings = OPEN_MPI_SETTINGS | ON_LOOPBACK | REQUIRE
    settings |= {"OMPI_MCA_plm": "^rsh", "PMIX_MCA_gds": "hash"}  # what they need in the sandbox
    settings |= {"NETFOLD_STATS": 1, "MPI4PY_LIBMPI": mpi / "lib" / "libmpi.so"}
    return old_system.execute(command, cwd, binds=[mpi], **settings)


@pytest.mark.parametrize(
    "package, wrapper",
    [
        (None, "mpicc"),  # the build's own Open MPI 4.1
        pytest.param("openmpi=4.0", "mpicc", marks=pytest.mark.long),
        pytest.param("openmpi=5", "mpicc", marks=pytest.mark.long),
        pytest.param("mpich=3.4", "mpicc", marks=pytest.mark.long),
        pytest.param("mpich=5", "mpicc", marks=pytest.mark.long),
        pytest.param("mpich=5", "mpicc_abi", marks=pytest.mark.long),
    ],
)
def test_an_mpi_program_under_exec(old_system, tmp_path, package, wrapper):
    mpi = from_conda(tmp_path / "mpi", package) if package else WORK / "openmpi"
    compiler = TOOLS / "bin" / "x86_64-conda-linux-gnu-gcc"
    sources = sorted(PROGRAMS.glob("mpi_cases/*.c"))
    flags = ["-D_GNU_SOURCE", "-pthread", "-lm", "-ldl", f"-Wl,-rpath,{mpi}/lib"]
    flags += ["-DMPI_Op_c2f=MPI_Op_toint"] if wrapper == "mpicc_abi" else []
    settings = {"OMPI_CC": compiler, "MPICH_CC": compiler, "HOME": tmp_path}
    output(mpi / "bin" / wrapper, *sources, *flags, "-o", tmp_path / "cases", **settings)
    done = run_mpi(old_system, mpi, ["./cases", "sums", "datatypes", "from_bottom"], tmp_path)
    assert offloaded(passed(done)) == {"Allreduce": 3, "Allgather": 3, "Bcast": 4}


def test_mpi4py_and_the_package_share_one_library(old_system, tmp_path):
    script = (
        f"import runpy; runpy.run_path('{PROGRAMS}/mpi4py_script.py'); import netfold;"
        "maps = [line.split()[-1] for line in open('/proc/self/maps') if 'libnetfold.so' in line];"
        "assert len(set(maps)) == 1, maps"
    )
    mpi = WORK / "openmpi"
    program = ["python", "-c", script]
    assert offloaded(passed(run_mpi(old_system, mpi, program, tmp_path)))["Allreduce"] > 0


# ---- On this machine, beside its libraries ----


def test_no_binary_looks_outside_the_wheel(target):
    binaries = [*target.glob("**/*.so*"), *target.glob("**/bin/netfold")]
    assert len(binaries) > 15
    for binary in binaries:
        headers = output("readelf", "--dynamic", "--sections", binary)
        assert "RUNPATH" not in headers  # LD_LIBRARY_PATH would go before it
        for folders in re.findall(r"RPATH.*\[(.*)\]", headers):
            assert all(folder.startswith("$ORIGIN") for folder in folders.split(":"))
        assert ".debug_info" not in headers


def test_each_bundled_library_has_a_licence_and_none_is_the_gpl(target):
    (licences,) = target.glob("*.dist-info/licenses")
    notice = (licences / "BUNDLED").read_text()
    listed = re.findall(r"^(lib\w+)\S*: (\S+) (\S+), (.*)", notice, re.M)
    bundled = {path.name.split("-")[0] for path in target.glob("netfold.libs/*")}
    assert {name for name, *_ in listed} > bundled | {"libssl", "libgcrypt"}
    for name, package, version, licence in listed:
        text = (licences / f"LICENSE.{package}").read_bytes()
        assert text and not re.search("(?<!L)GPL", licence)
        if "LGPL" in licence:  # It must be replaceable, and its source must be named.
            assert name in bundled and f"-{version}.tar" in notice
            assert b"GNU LESSER GENERAL PUBLIC LICENSE" in text


def test_it_encrypts_beside_the_systems_libgcrypt(target):
    """The aggregator has the wheel's libgcrypt, and the ranks are bound to the system's."""
    netfold = target / "bin" / "netfold"
    ranks = ["env", "LD_PRELOAD=libgcrypt.so.20", netfold, *BENCH]
    assert OFFLOADED in output(netfold, "run", "-n", 2, *ranks)


def test_its_openssl_is_private(target, tmp_path):
    """The configuration would leave the system's OpenSSL with no algorithm."""
    (tmp_path / "openssl.cnf").write_text(
        "openssl_conf = main\n[main]\nproviders = providers\n"
        "[providers]\nnull = null\n[null]\nactivate = 1\n"
    )
    settings = {"OPENSSL_CONF": tmp_path / "openssl.cnf", "PYTHONPATH": target}
    assert execute([NETFOLD, "run", "-n", 2, NETFOLD, *BENCH], **settings).returncode != 0

    script = "import netfold, numpy; assert netfold.Communicator().allreduce(numpy.ones(1)) == 2"
    run = [target / "bin" / "netfold", "run", "-n", 2, sys.executable, "-c", script]
    output(*run, LD_PRELOAD="libssl.so.3", **settings)
    for name in "libnetfold.so.0", "libnccl-net-netfold.so":
        assert not re.search("SSL|EVP", output("nm", "-D", target / "netfold/lib" / name))


def test_it_is_not_mixed_with_another_installation(target, openmpi):
    beside = {"PYTHONPATH": target, "LD_LIBRARY_PATH": BUILD / "lib"}
    script = "import netfold; print(open('/proc/self/maps').read())"
    assert str(BUILD) not in output(sys.executable, "-c", script, **beside)

    program = [target / "bin" / "netfold", "exec", openmpi.build("mpi_cases"), "sums"]
    log = passed(openmpi.run(["env", "LD_DEBUG=libs", *program], ranks=2, **beside, **REQUIRE))
    assert offloaded(log) == {"Allreduce": 3}
    assert f"calling init: {BUILD}" not in log and f"calling init: {target}" in log

    done = execute([sys.executable, "-c", script], LD_PRELOAD="libnetfold.so.0", **beside)
    assert "ImportError: this process has loaded another copy" in done.stderr


def test_the_command_leaves_a_process_as_it_found_it(target, tmp_path):
    (tmp_path / "link").symlink_to(target / "bin" / "netfold")
    command = [tmp_path / "link", "exec"]
    signals = ["grep", "^Sig[BI]", "/proc/self/status"]
    assert output(*command, *signals) == output(*signals)
    assert "LC_" not in output(*command, "env")
    assert execute([*command, "sh", "-c", "exit 7"]).returncode == 7
    assert execute([*command, "sh", "-c", "kill $$"]).returncode == -signal.SIGTERM

    done = execute([shutil.copy(target / "bin" / "netfold", tmp_path), "--version"])
    assert done.returncode == 127 and "Link to this command instead of copying it" in done.stderr


def test_the_lab_plans_a_yaml_topology(target, lab):
    netfold = target / "bin" / "netfold"
    assert "Offloaded" in output(netfold, "lab", CLUSTER, "--", netfold, *BENCH)


def test_clps_lapack_solves_a_system(target):
    lapack = ctypes.CDLL(str(target / "netfold/lib/netfold/load-Clp.so"))
    random = np.random.default_rng(1)
    matrix, solution = random.normal(size=(100, 100)), random.normal(size=100)
    factors, vector = np.asfortranarray(matrix), matrix @ solution
    pivots, status = np.zeros(100, np.int32), np.ones(1, np.int32)
    order, one = ctypes.byref(ctypes.c_int(100)), ctypes.byref(ctypes.c_int(1))
    lapack.dgetrf_(order, order, factors.ctypes, order, pivots.ctypes, status.ctypes)
    lapack.dgetrs_(
        b"N", order, one, factors.ctypes, order, pivots.ctypes, vector.ctypes, order, status.ctypes
    )
    assert status == 0 and np.allclose(vector, solution)
