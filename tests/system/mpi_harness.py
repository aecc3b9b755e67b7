"""Builds and starts MPI programs with the shim, on loopback or in the lab."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass

import pytest

from harness import BUILD, PROGRAMS, ROOT, execute

SHIM = BUILD / "lib" / "libnetfold-mpi.so"
REQUIRE = {"NETFOLD_REQUIRE": 1}

OPEN_MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_rmaps_base_oversubscribe": 1,
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",  # Open MPI 5's name for it
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": 1,
    "OMPI_MCA_pml": "ob1",
}
ON_LOOPBACK = {
    "OMPI_MCA_btl": "tcp,self",  # where a message moves only while MPI is called
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "UCX_TLS": "self,sm",
    "NETFOLD_IFACE": "lo",
}
IN_LAB = {
    "OMPI_MCA_btl": "tcp,self",
    "OMPI_MCA_plm_rsh_agent": ROOT / "bench" / "harness" / "lab-rsh.sh",
    "OMPI_MCA_plm_rsh_no_tree_spawn": 1,
    "OMPI_MCA_orte_tmpdir_base": "/run",
    "OMPI_MCA_rtc": "^hwloc",
    "PRTE_MCA_plm_ssh_agent": ROOT / "bench" / "harness" / "lab-rsh.sh",  # Open MPI 5's names
    "PRTE_MCA_plm_ssh_no_tree_spawn": 1,
    "PRTE_MCA_prte_tmpdir_base": "/run",
}


def preload(*more, shim=SHIM):
    """The command prefix. A sanitizer's runtime must come first, and MPI itself leaks."""
    needs = subprocess.check_output(["ldd", shim], text=True)
    libraries = [*re.findall(r"=> (\S*libasan\S*)", needs), shim, *more]
    options = "ASAN_OPTIONS=detect_leaks=0"
    return ["env", options, f"LD_PRELOAD={':'.join(map(str, libraries))}"]


def offloaded(log):
    """How many calls of each kind NETFOLD_STATS reports as offloaded."""
    return {name: int(count) for name, count in re.findall(r"MPI_(\w+): (\d+) calls offl", log)}


def cases(mpi, names):
    return [*preload(), mpi.build("mpi_cases"), *names.split()]


def passed(done):
    assert done.returncode == 0 and done.stdout.endswith("ok\n"), done.stdout + done.stderr
    return done.stderr


@dataclass
class Mpi:
    name: str  # Debian's suffix for its programs
    folder: object

    def __post_init__(self):
        if not shutil.which(self.tool("mpicc")):
            pytest.skip(f"{self.tool('mpicc')} is not installed")

    def tool(self, program):
        """Debian's, unless NETFOLD_TEST_OPENMPI or NETFOLD_TEST_MPICH names another's folder."""
        folder = os.environ.get(f"NETFOLD_TEST_{self.name.upper()}")
        return f"{folder}/{program}" if folder else f"{program}.{self.name}"

    def build(self, source, *flags, name=None):
        """The source is a file, or a folder of C files."""
        program = self.folder / (name or source.split(".")[0])
        compiler = "mpifort" if source.endswith(".F90") else "mpicc"
        files = sorted((PROGRAMS / source).glob("*.c")) or [PROGRAMS / source]
        if not program.exists():
            command = [self.tool(compiler), "-D_GNU_SOURCE", *files, "-o", program, *flags, "-lm"]
            built = execute(command, cwd=self.folder, HOME=self.folder)  # Open MPI 5 needs one
            assert built.returncode == 0, built.stderr
        return program

    def run(self, command, ranks=3, cwd=None, **variables):
        """Beside an aggregator of its own, unless the variables name one."""
        launcher = [self.tool("mpirun"), "-n", ranks]
        if "NETFOLD_AGG" not in variables:
            launcher = [BUILD / "bin" / "netfold", "run", "-n", 1, *launcher]
        settings = OPEN_MPI_SETTINGS | ON_LOOPBACK | {"NETFOLD_STATS": 1} | variables
        return execute([*launcher, *command], cwd=cwd, HOME=self.folder, **settings)

    def run_in_lab(self, topology, script, command, slots="h1,h2,h3", lab=(), **variables):
        """On three hosts, which take the ranks in turn, after a shell script on the first."""
        launcher = [self.tool("mpirun"), "--host", slots, "--map-by", "node"]
        lab = [BUILD / "bin" / "netfold", "lab", f"star:hosts=3{topology}", *lab, "--once"]
        settings = OPEN_MPI_SETTINGS | IN_LAB | {"NETFOLD_STATS": 1} | variables
        shell = ["sh", "-ec", f'{script}; exec "$@"', "sh"]
        return execute([*lab, *shell, *launcher, *command], HOME=self.folder, **settings)
