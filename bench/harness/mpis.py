"""The MPI libraries that netfold is measured beside, and how to start each of them in the lab."""

import re
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.paths import BENCH, BUILD

CONDA = BUILD / "peers"  # where scripts/setup.sh puts conda-forge's builds
RSH = str(BENCH / "harness/lab-rsh.sh")

Variables = dict[str, str]


@dataclass(frozen=True, eq=False)
class Mpi:
    family: str
    compiler: Path
    launcher: Path
    flags: list[str]  # the hosts follow them
    variables: Variables
    algorithms: dict[str, Variables]

    @cached_property
    def name(self) -> str:
        text = subprocess.check_output([self.launcher, "--version"], text=True)
        return f"{self.family} {re.findall(r'[0-9]+[.][0-9.]+', text)[0]}"

    def program(self, name: str = "allreduce") -> Path:
        return BUILD / "bin" / f"{name}-{self.name.lower().replace(' ', '-')}"

    def build(self) -> None:
        compiler = ["env", "OMPI_CC=gcc", "MPICH_CC=gcc", str(self.compiler), "-O2"]
        libraries = f"-Wl,-rpath,{self.compiler.parents[1] / 'lib'}"
        for name in ("allreduce", "beside"):
            source = ["-D_GNU_SOURCE", str(BENCH / f"mpi/mpi_{name}.c")]
            subprocess.run([*compiler, *source, libraries, "-o", self.program(name)], check=True)

    def launch(self, hosts: int, per_host: int = 1) -> list[str]:
        names = ",".join(f"h{number + 1}:{per_host}" for number in range(hosts))
        launcher = ["env", f"LD_PRELOAD={BUILD}/lib/libone_session.so", str(self.launcher)]
        return [*launcher, *self.flags, names, "-n", str(hosts * per_host)]


def open_mpi(compiler: Path, launcher: Path, starting: Variables) -> Mpi:
    settings = {
        "pml": "ob1",
        "btl": "tcp,self",
        "btl_tcp_if_include": "eth0",
        "mpi_yield_when_idle": "1",  # the hosts share the machine's cores
        "coll_tuned_use_dynamic_rules": "1",
    }
    numbered = [
        "default",
        "linear",
        "nonoverlapping",
        "recursive doubling",
        "ring",
        "segmented ring",
        "Rabenseifner",
    ]
    return Mpi(
        "Open MPI",
        compiler,
        launcher,
        ["--allow-run-as-root", "--bind-to", "none", "--host"],
        starting | {f"OMPI_MCA_{name}": value for name, value in settings.items()},
        {
            name: {"OMPI_MCA_coll_tuned_allreduce_algorithm": str(number)}
            for number, name in enumerate(numbered)
        },
    )


DEBIANS = open_mpi(
    Path("/usr/bin/mpicc.openmpi"),
    Path("/usr/bin/mpirun.openmpi"),
    {
        "OMPI_MCA_plm_rsh_agent": RSH,
        "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
        "OMPI_MCA_orte_tmpdir_base": "/run",
        "OMPI_MCA_rtc": "^hwloc",
    },
)

NEWER = [
    open_mpi(
        CONDA / "openmpi/bin/mpicc",
        CONDA / "openmpi/bin/mpirun",
        {
            "PRTE_MCA_plm_ssh_agent": RSH,
            "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
            "PRTE_MCA_prte_tmpdir_base": "/run",
        },
    ),
    Mpi(
        "MPICH",
        CONDA / "mpich/bin/mpicc",
        CONDA / "mpich/bin/mpiexec",
        ["-launcher", "rsh", "-launcher-exec", RSH, "-iface", "eth0", "-hosts"],
        {
            "UCX_TLS": "tcp,self",
            "UCX_NET_DEVICES": "eth0",
            "FI_PROVIDER": "tcp",
            "FI_TCP_IFACE": "eth0",
        },
        {
            f"{name}, {network.upper()}": {
                "MPIR_CVAR_CH4_NETMOD": network,
                "MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM": algorithm,
            }
            for network in ("ucx", "ofi")
            for name, algorithm in {
                "default": "auto",
                "ring": "ring",
                "recursive doubling": "recursive_doubling",
                "Rabenseifner": "reduce_scatter_allgather",
                "tree": "tree",
                "recursive exchange": "recexch",
            }.items()
        },
    ),
]


def installed(libraries: list[Mpi]) -> list[Mpi]:
    return [library for library in libraries if library.launcher.exists()]
