"""What netfold exec switches in. test_cli.py has its exit status, and test_frameworks.py the
libraries that are built on PyTorch."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from harness import BASE_ENVIRONMENT, BUILD, NETFOLD, PROGRAMS, ROOT, execute, netfold, succeed
from mpi_harness import IN_LAB, ON_LOOPBACK, OPEN_MPI_SETTINGS, REQUIRE, SHIM, offloaded, passed

pytestmark = pytest.mark.heavy

EXEC = [NETFOLD, "exec", "--"]
HOOK = BUILD / "lib" / "netfold" / "startup"
GLOO_SCRIPT = [sys.executable, PROGRAMS / "unedited" / "all_reduce.py"]
GLOO_SCRIPT_BYTES = 400_000
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
TORCHRUN += ["--local-addr", "127.0.0.1", "--nproc-per-node", 2]


def outcome(done):
    return done.returncode, done.stdout, done.stderr


def variables_under(*command, **variables):
    done = execute([*command, "env"], **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return dict(line.split("=", 1) for line in done.stdout.splitlines())


def install(folder):
    """Returns the command `netfold exec --` of a prefix that has been moved to the folder."""
    first = folder.with_name("first")
    assert execute(["cmake", "--install", BUILD, "--prefix", first]).returncode == 0
    return [first.rename(folder) / "bin" / "netfold", "exec", "--"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return install(tmp_path_factory.mktemp("exec") / "moved")


# ---- Any program ----


def test_the_users_lists_keep_their_order():
    given = {"LD_PRELOAD": "libm.so.6 libc.so.6", "PYTHONPATH": "b::/not-netfold/startup"}
    found = variables_under(*EXEC, **given)
    assert found["LD_PRELOAD"] == f"libm.so.6:libc.so.6:{SHIM}"
    assert found["PYTHONPATH"] == f"{HOOK}:b::/not-netfold/startup"


def test_nccls_variables_are_set_unless_the_user_has_chosen(tmp_path):
    def nccls(**given):
        found = variables_under(*EXEC, **given)
        return found.get("NCCL_NET_PLUGIN"), found.get("NCCL_COLLNET_ENABLE")

    def advice(**given):
        checks = json.loads(netfold("doctor", "--json", **given).stdout)["checks"]
        return next(check.get("advice") for check in checks if check["check"] == "nccl")

    plugin = str(SHIM.with_name("libnccl-net-netfold.so"))
    assert nccls() == nccls(NCCL_NET_PLUGIN="netfold") == (plugin, "1")
    assert variables_under(*EXEC)["NCCL_NET_PLUGIN_REF_COUNT"] == "1"
    assert nccls(NCCL_COLLNET_ENABLE=0) == (plugin, "0")
    assert nccls(NCCL_NET_PLUGIN="none") == ("none", None)
    (tmp_path / "libnccl-net.so").symlink_to(SHIM.with_name("libnetfold.so"))
    assert nccls(LD_LIBRARY_PATH=tmp_path) == (None, None)

    (tmp_path / ".nccl.conf").write_text("# Ours\r\nNCCL_COLLNET_ENABLE=0\r\n")
    (tmp_path / "other.conf").write_text("NCCL_NET_PLUGIN=ofi\n")
    assert nccls(HOME=tmp_path) == (plugin, None)
    assert nccls(HOME=tmp_path, NCCL_CONF_FILE=tmp_path / "other.conf") == (None, None)

    assert advice(NCCL_SOCKET_IFNAME="lo", NCCL_NET="netfold") is None
    assert advice(HOME=tmp_path) == "unset NCCL_COLLNET_ENABLE"
    assert "no interface" in advice(NCCL_SOCKET_IFNAME="absent", NCCL_NET="netfold")
    assert "NCCL_NET_PLUGIN=netfold" in advice(LD_LIBRARY_PATH=tmp_path)


def test_the_innermost_exec_counts(installed):
    assert variables_under(*EXEC, *EXEC) == variables_under(*EXEC)
    assert variables_under(*installed, *EXEC) == variables_under(*EXEC)
    by_name = {"LD_PRELOAD": SHIM.name, "LD_LIBRARY_PATH": SHIM.parent}
    assert variables_under(*EXEC, **by_name)["LD_PRELOAD"] == str(SHIM)


def test_a_link_to_the_program_finds_the_prefix_and_a_copy_does_not(tmp_path):
    (tmp_path / "link").symlink_to(NETFOLD)
    assert variables_under(tmp_path / "link", "exec") == variables_under(*EXEC)
    done = execute([shutil.copy(NETFOLD, tmp_path), "exec", "true"])
    assert done.returncode == 1 and "exec needs libnetfold-mpi.so" in done.stderr


def test_a_program_with_address_sanitizer_starts(tmp_path):
    (tmp_path / "empty.c").write_text("int main(void) { return 0; }\n")
    assert execute(["cc", "-fsanitize=address", "empty.c"], tmp_path).returncode == 0
    # GCC 12's sanitizers crash at start where the kernel randomises many bits of an address.
    fixed = ["setarch", "-R"] if execute(["setarch", "-R", "true"]).returncode == 0 else []
    assert outcome(execute([*fixed, *EXEC, tmp_path / "a.out"])) == (0, "", "")


# ---- Python without PyTorch ----

LOOKS_AROUND = """
import sys
print(sys.path, getattr(sys.modules.get("sitecustomize"), "__file__", None))
print(sorted(name for name in sys.modules if name != "_netfold_import_hook"))
"""


def pythons():
    """Those of pyenv too, which may go back to Python 2."""
    return [sys.executable, *sorted(Path.home().glob(".pyenv/versions/*/bin/python"))]


@pytest.mark.parametrize("own", [None, "print('mine')", "import missing"])
def test_python_starts_as_it_does_without_exec(tmp_path, own):
    if own:
        (tmp_path / "sitecustomize.py").write_text(own)
    for python in pythons():
        command = [python, "-B", "-c", LOOKS_AROUND]
        plain = execute(command, PYTHONPATH=f"/b:{tmp_path}:/a")
        assert plain.returncode == 0 and ("mine" in plain.stdout) == (own == "print('mine')")
        assert outcome(execute([*EXEC, *command], PYTHONPATH=f"/b:{tmp_path}:/a")) == outcome(plain)


def test_the_prefixs_package_and_library_win(installed, tmp_path):
    (tmp_path / "netfold.py").write_text("raise SystemExit('the other netfold')")
    script = "import netfold; print(netfold.__file__, open('/proc/self/maps').read())"
    others = {"PYTHONPATH": tmp_path, "LD_LIBRARY_PATH": BUILD / "lib"}
    done = execute([*installed, sys.executable, "-c", script], **others)
    files = re.findall(r"/\S*(?:netfold/__init__\.py|libnetfold\.so)", done.stdout)
    assert len(files) > 1, done.stderr
    assert all(Path(file).is_relative_to(installed[0].parents[1]) for file in files)


# ---- PyTorch ----


def sum_with_pytorch(cluster, *command):
    """As two ranks, whose sum must go through the aggregator."""
    aggregator = cluster.aggregator()
    variables = {"NETFOLD_AGG": aggregator.address, "NETFOLD_KEY_FILE": cluster.key}
    done = execute(command, **variables, **ON_LOOPBACK)
    assert done.returncode == 0, done.stderr
    assert aggregator.folded() >= 2 * GLOO_SCRIPT_BYTES
    assert done.stderr.count("netfold: ") == 1 and "in place of Gloo" in done.stderr
    return done


def test_exec_around_torchrun(cluster):
    done = sum_with_pytorch(cluster, *EXEC, *TORCHRUN, "--no-python", *GLOO_SCRIPT, "gloo")
    assert done.stdout == "gloo\n" * 2


def test_exec_inside_torchrun_from_another_prefix_with_no_backend(cluster, installed):
    sum_with_pytorch(cluster, *EXEC, *TORCHRUN, "--no-python", *installed, *GLOO_SCRIPT)


def test_netfold_by_name_without_an_import():
    done = netfold("run", "-n", 1, *EXEC, *GLOO_SCRIPT, "netfold", **ON_LOOPBACK)
    assert (done.returncode, done.stdout) == (0, "netfold\n"), done.stderr


def test_a_script_that_imports_netfold_first():
    script = (
        "import importlib.util; importlib.util.find_spec('torch');"
        "import netfold.torch, torch, torch.distributed as dist;"
        "assert type(torch.__loader__) is type(dist.__loader__) is type(torch.__spec__.loader);"
        "assert not dist.is_mpi_available();"
        "dist.init_process_group('gloo'); dist.all_reduce(torch.ones(1000));"
        "print(netfold.torch.counter('offloaded_bytes'))"
    )
    output = succeed("run", "-n", 2, *EXEC, sys.executable, "-uc", script, **ON_LOOPBACK)
    assert output.count("4000") == 2


def test_if_netfold_cannot_load_only_making_a_group_fails(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['netfold._job'] = None")
    script = "import torch; print(int(torch.ones(3).sum())); torch.distributed.init_process_group()"
    done = netfold("run", "-n", 1, *EXEC, sys.executable, "-c", script, PYTHONPATH=tmp_path)
    assert (done.returncode, done.stdout) == (1, "3\n")
    assert "cannot put netfold in Gloo's place: import of netfold._job halted" in done.stderr


# ---- MPI ----


def test_exec_behind_mpirun(mpi):
    program = [mpi.build("mpi_cases"), "sums"]
    log = passed(mpi.run([*EXEC, *program], **REQUIRE))
    assert offloaded(log) == {"Allreduce": 3}
    assert log.count("netfold: switched in for MPI's collectives, on 3 ranks\n") == 1


def test_a_process_that_starts_mpi_alone_says_nothing(openmpi):
    """As each of Lightning's ranks does, to look for a launcher."""
    script = [sys.executable, "-c", "from mpi4py import MPI"]
    done = execute([*EXEC, *script], HOME=openmpi.folder, **OPEN_MPI_SETTINGS | ON_LOOPBACK)
    assert outcome(done) == (0, "", "")


@pytest.mark.usefixtures("lab")
def test_the_readmes_mpi_line_as_typed(openmpi, tmp_path):
    """In a checkout after `make`, on three hosts, of which two inherit no variable of exec's."""
    line = re.search(r"^\| MPI \| `(.*?)`", (ROOT / "README.md").read_text(), re.MULTILINE)[1]
    (tmp_path / "build").symlink_to(BUILD)
    (tmp_path / "mpirun").symlink_to(shutil.which(openmpi.tool("mpirun")))
    (tmp_path / "hosts").write_text("h1 slots=1\nh2 slots=1\nh3 slots=1\n")
    (tmp_path / "program").write_text(f"#!/bin/sh\nexec {openmpi.build('mpi_cases')} sums\n")
    (tmp_path / "program").chmod(0o755)
    settings = OPEN_MPI_SETTINGS | IN_LAB | REQUIRE | {"NETFOLD_STATS": 1, "HOME": tmp_path}
    settings["PATH"] = f"{tmp_path}:{BASE_ENVIRONMENT['PATH']}"
    for name in ("OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"):
        settings[name] = tmp_path / "hosts"
    lab = [NETFOLD, "lab", "star:hosts=3", "--once"]
    log = passed(execute([*lab, "sh", "-c", line], tmp_path, **settings))
    assert offloaded(log) == {"Allreduce": 3}
    assert re.search(r" [1-9]\d* bytes offloaded, 0 folded by the ranks.* on 3 hosts", log)


def test_exec_in_front_of_mpirun_on_one_host(mpi):
    launch = [NETFOLD, "run", "-n", 1, *EXEC, mpi.tool("mpirun"), "-n", 2]
    settings = OPEN_MPI_SETTINGS | ON_LOOPBACK | REQUIRE | {"NETFOLD_STATS": 1}
    done = execute([*launch, mpi.build("mpi_cases"), "sums"], HOME=mpi.folder, **settings)
    assert offloaded(passed(done)) == {"Allreduce": 3}


def test_mpi4py_finds_its_mpi_behind_the_shim(openmpi):
    """Its wheel probes for an MPI's symbols."""
    done = openmpi.run([*EXEC, sys.executable, PROGRAMS / "mpi4py_script.py"], **REQUIRE)
    assert offloaded(passed(done))["Allreduce"] > 0


def test_a_prefix_with_a_space_or_a_colon(openmpi, tmp_path):
    command = install(tmp_path / "my tools")
    assert variables_under(*command, *command) == variables_under(*command)
    done = openmpi.run([*command, openmpi.build("mpi_cases"), "sums"], **REQUIRE)
    assert offloaded(passed(done)) == {"Allreduce": 3}
    assert outcome(execute([*command, sys.executable, "-c", "import netfold"])) == (0, "", "")

    moved = (tmp_path / "my tools").rename(tmp_path / "a:b")
    done = execute([moved / "bin" / "netfold", "exec", "true"])
    assert done.returncode == 1 and "cannot hold a colon" in done.stderr
