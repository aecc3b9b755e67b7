"""What is built with this machine's libraries, each used from outside the checkout."""

import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

from harness import BUILD, ROOT, execute
from mpi_harness import Mpi, offloaded, passed, preload

pytestmark = pytest.mark.heavy


def output(*command, cwd=None, **variables):
    done = execute(command, cwd, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def sums_to_ten(prefix, program):
    run = [prefix / "bin" / "netfold", "run", "-n", 4, program]
    return output(*run, LD_LIBRARY_PATH=next(prefix.glob("lib*"))).count("the sum is 10\n") == 4


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed in one place and then moved."""
    folder = tmp_path_factory.mktemp("installed")
    output("cmake", "--install", BUILD, "--prefix", folder / "first")
    shutil.copy(ROOT / "examples" / "allreduce.c", folder)
    return (folder / "first").rename(folder / "moved")


def pkg_config(prefix, name):
    path = next(prefix.glob("lib*/pkgconfig"))
    return output("pkg-config", "--cflags", "--libs", name, PKG_CONFIG_PATH=path).split()


def test_pkg_config(prefix, tmp_path):
    output("cc", prefix.parent / "allreduce.c", *pkg_config(prefix, "netfold"), cwd=tmp_path)
    assert sums_to_ten(prefix, tmp_path / "a.out")


def test_find_package(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\n"
        "project(user C)\n"
        "find_package(netfold 0.1 REQUIRED)\n"
        f"add_executable(user {prefix.parent}/allreduce.c)\n"
        "target_link_libraries(user netfold::netfold netfold::mpi)\n"
    )
    output("cmake", ".", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    output("cmake", "--build", tmp_path)
    assert sums_to_ten(prefix, tmp_path / "user")


def test_the_installed_shim_links_into_fortran(prefix, tmp_path):
    mpi = Mpi("openmpi", tmp_path)
    program = mpi.build("mpi_fortran.F90", "-DBINDING=90", *pkg_config(prefix, "netfold-mpi"))
    done = mpi.run([program], NETFOLD_REQUIRE=1, LD_LIBRARY_PATH=next(prefix.glob("lib*")))
    assert done.stdout == "ok\n" and offloaded(done.stderr)["Allreduce"] == 1
    for library in prefix.glob("lib*/**/*.so"):
        assert str(BUILD) not in output("readelf", "--dynamic", library)


def test_a_sites_own_mpi(tmp_path):
    """Its mpicc is nowhere on the path, and neither is its header."""
    Mpi("mpich", tmp_path)
    line = output("mpicc.mpich", "-show")
    shutil.copytree(re.search(r"-I(\S+)", line)[1], tmp_path / "site")
    mpicc = tmp_path / "site" / "wrapper"
    mpicc.write_text("#!/bin/sh\necho " + re.sub(r"-I\S+", f"-I{mpicc.parent}", line))
    mpicc.chmod(0o755)
    configure = ["cmake", "-S", ROOT, "-B", tmp_path / "build"]
    assert "MPI adapters: mpich-12\n" in output(*configure, f"-DNETFOLD_MPICC={mpicc}")
    assert str(mpicc.parent) in (tmp_path / "build" / "compile_commands.json").read_text()
    assert "true -show does not lead to" in execute([*configure, "-DNETFOLD_MPICC=true"]).stderr


def check_completion(prefix, zsh_folder):
    for shell, path in {
        "bash": "bash-completion/completions/netfold",
        "zsh": f"zsh/{zsh_folder}/_netfold",
    }.items():
        script = output(prefix / "bin" / "netfold", "completion", shell)
        assert (prefix / "share" / path).read_text() == script


def test_completion_is_installed(prefix):
    check_completion(prefix, "site-functions")


def test_the_manual_covers_every_function_and_command(prefix):
    manual = prefix / "share" / "man"
    symbols = output("nm", "-D", "--defined-only", next(prefix.glob("lib*/libnetfold.so")))
    functions = re.findall(r" T (\w+)", symbols)
    assert len(functions) > 20
    for function in functions:
        assert (manual / "man3" / f"{function}.3").exists()
        assert re.search(rf"\b{function}\b", (manual / "man3" / "netfold.3").read_text())
    for command in re.findall(
        r"^  (?!netfold)(\w+) ", output(prefix / "bin" / "netfold", "--help"), re.M
    ):
        assert re.search(
            rf'^\.B\w? "?{command}\b', (manual / "man1" / "netfold.1").read_text(), re.M
        )
    for page in manual.glob("*/netfold[.-]*"):
        assert execute(["groff", "-man", "-ww", "-z", page]).stderr == ""


@pytest.mark.long
def test_pip_installs_from_a_git_url(openmpi, tmp_path):
    """The repository holds the working tree's files, committed or not."""
    git = ["git", "--git-dir", tmp_path / "netfold.git", "-c", "user.name=t", "-c", "user.email=t"]
    output(*git, "init", "--bare")
    output(*git, "--work-tree", ROOT, "add", "--all")
    output(*git, "--work-tree", ROOT, "commit", "--message", "All")
    url = f"git+{(tmp_path / 'netfold.git').as_uri()}"
    output(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    programs = tmp_path / "venv" / "bin"
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    unoptimised = "--config-settings=cmake.build-type=None"
    subprocess.run([*pip, "install", "--no-deps", unoptimised, url], check=True)

    settings = {"PYTHONPATH": sysconfig.get_path("purelib"), "GLOO_SOCKET_IFNAME": "lo"}
    netfold = programs / "netfold"
    output(netfold, "keygen", "key", cwd=tmp_path)
    bench = output(netfold, "run", "-n", 2, netfold, "bench", "allreduce", "-e", "1K", "-m", 1)
    assert "Offloaded            : 100.0%" in bench
    script = (
        "import torch, importlib.metadata as m, importlib.resources as r;"
        "torch.distributed.init_process_group('netfold');"  # by the entry point, with no import
        "torch.distributed.all_reduce(ones := torch.ones(1));"
        "import netfold;"
        "assert netfold.__version__ == m.version('netfold');"
        "assert (r.files('netfold') / 'py.typed').is_file();"
        "print(int(ones), netfold.torch.counter('offloaded_bytes'))"
    )
    ranks = [netfold, "run", "-n", 2, programs / "python", "-c", script]
    assert output(*ranks, cwd=tmp_path, **settings) == "2 4\n" * 2

    program = ["env", "LD_DEBUG=libs", netfold, "exec", openmpi.build("mpi_cases"), "sums"]
    log = passed(openmpi.run(program, LD_LIBRARY_PATH=BUILD / "lib", NETFOLD_REQUIRE=1))
    assert offloaded(log) == {"Allreduce": 3} and f"calling init: {BUILD}" not in log


@pytest.fixture(scope="module")
def deb_root(tmp_path_factory):
    if not (shutil.which("dpkg-shlibdeps") and shutil.which("systemd-analyze")):
        pytest.skip("dpkg-dev or systemd-analyze is not installed")
    folder = tmp_path_factory.mktemp("deb")
    output("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    output("dpkg-deb", "--raw-extract", next(folder.glob("netfold_*.deb")), folder / "root")
    return folder / "root"


def test_the_debian_package_and_its_hardened_services(deb_root, tmp_path):
    depends = re.search("Depends: (.*)", (deb_root / "DEBIAN" / "control").read_text())[1]
    assert all(name in depends for name in ("libssl3", "libgcrypt20", "libjansson4"))
    assert "mpi" not in depends
    output(deb_root / "DEBIAN" / "postinst", "configure", DPKG_ROOT=deb_root)
    output(deb_root / "usr" / "bin" / "netfold", "keygen", deb_root / "etc/netfold/cluster.key")

    mpi = Mpi("openmpi", tmp_path)
    shim = preload(shim=next(deb_root.glob("usr/lib*/libnetfold-mpi.so")))
    done = mpi.run([*shim, mpi.build("mpi_cases"), "sums"], NETFOLD_REQUIRE=1)
    assert offloaded(done.stderr) == {"Allreduce": 3}

    check_completion(deb_root / "usr", "vendor-completions")
    doctor = output(deb_root / "usr" / "bin" / "netfold", "doctor")
    assert f"the NCCL plugin in {deb_root}/usr/lib" in doctor

    for daemon in ("agg", "controller"):
        unit = deb_root / f"usr/lib/systemd/system/netfold-{daemon}.service"
        done = execute(["systemd-analyze", "security", "--offline=true", "--threshold=15", unit])
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
