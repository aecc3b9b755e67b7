"""The MPI libraries that netfold is measured beside, and how to start each of them in the lab.

Each has its shared memory within a host, and TCP between hosts.
"""

import os
import re
import struct
import subprocess
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from harness.paths import BENCH, BUILD

PEERS = BUILD / "peers"  # where scripts/setup.sh puts those that are not Debian's
RSH = str(BENCH / "harness/lab-rsh.sh")
PROGRAMS = {
    "allreduce": ["mpi/mpi_allreduce.c"],
    "beside": ["mpi/mpi_beside.c"],
    "table": ["table/rank.c", "table/with_mpi.c"],
}
SEGMENT = "32768"  # bytes; an algorithm that is chosen by name would otherwise not pipeline
MPI_NAMES = {"broadcast": "bcast", "reduce_scatter": "reduce_scatter_block"}

Variables = dict[str, str]


class Algorithm(NamedTuple):
    """A program can switch to it by writing `value` to MPI_T's `control`, or start with it."""

    name: str
    control: str = ""
    value: bytes = b""
    variable: tuple[str, str] | None = None


DEFAULT = Algorithm("default")


@dataclass(frozen=True, eq=False)
class Mpi:
    family: str
    compiler: Path
    launcher: Path
    flags: list[str]  # the hosts follow them
    variables: Variables  # for ranks that outnumber the cores, and so must yield while they poll
    spinning: Variables  # what changes where each rank has a core
    choices: dict[str, list[Algorithm]] = field(default_factory=dict)  # for each collective
    chooses_at_each_call: bool = False  # and not as a communicator is made
    variant: str = ""
    napping: Variables = field(default_factory=dict)  # where its shared memory would never yield
    per_host_flag: str = ""  # where a host's name cannot carry its number of ranks

    @cached_property
    def release(self) -> str:
        text = subprocess.check_output([self.launcher, "--version"], text=True)
        return f"{self.family} {re.findall(r'[0-9]+[.][0-9.]+', text)[0]}"

    @property
    def name(self) -> str:
        return f"{self.release}, {self.variant}" if self.variant else self.release

    @property
    def libraries(self) -> Path:
        return self.compiler.parents[1] / "lib"

    @property
    def algorithms(self) -> dict[str, Variables]:
        """The variables that start a program with each algorithm for allreduce."""
        return {
            each.name: dict([each.variable] if each.variable else [])
            for each in self.algorithms_for("allreduce")
        }

    def algorithms_for(self, collective: str) -> list[Algorithm]:
        return [DEFAULT, *self.choices.get(collective, [])]

    def variables_for(self, hosts: int, per_host: int = 1) -> Variables:
        if hosts * per_host <= len(os.sched_getaffinity(0)):
            return self.variables | self.spinning
        return self.variables | (self.napping if per_host > 1 else {})

    def program(self, name: str = "allreduce") -> Path:
        return BUILD / "bin" / f"{name}-{self.release.lower().replace(' ', '-')}"

    def build(self) -> None:
        """Compiles the programs that are older than their sources."""
        environment = os.environ | self.variables | {"OMPI_CC": "gcc", "MPICH_CC": "gcc"}
        flags = [
            "-O2",
            "-D_GNU_SOURCE",
            f"-I{BENCH.parent}/include",
            f"-Wl,-rpath,{self.libraries}",
        ]
        for name, files in PROGRAMS.items():
            sources, program = [BENCH / file for file in files], self.program(name)
            changed = max(source.stat().st_mtime for source in sources)
            if not program.exists() or program.stat().st_mtime < changed:
                command = [self.compiler, *flags, *sources, "-o", program]
                subprocess.run([*map(str, command)], env=environment, check=True)

    def launch(self, hosts: int, per_host: int = 1) -> list[str]:
        slots, flag = ("", self.per_host_flag) if self.per_host_flag else (f":{per_host}", "")
        names = ",".join(f"h{number + 1}{slots}" for number in range(hosts))
        counts = [*([flag, str(per_host)] if flag else []), "-n", str(hosts * per_host)]
        launcher = ["env", f"LD_PRELOAD={BUILD}/lib/libone_session.so", str(self.launcher)]
        return [*launcher, *self.flags, names, *counts]


def numbered(names: str) -> list[tuple[int, str]]:
    """Names in the order of their numbers, from 1. A dash stands for one that is not tried."""
    return [(number, name) for number, name in enumerate(names.split(), 1) if name != "-"]


# ---- Open MPI, and UCC through it ----

OPEN_MPI_ALGORITHMS = {
    "allreduce": "linear nonoverlapping recursive_doubling ring segmented_ring rabenseifner",
    "reduce": "linear chain pipeline binary binomial - rabenseifner",
    "broadcast": "linear chain pipeline split_binary binary binomial knomial - scatter_ring",
    "allgather": "linear bruck recursive_doubling ring neighbor",
    "reduce_scatter": "linear recursive_doubling recursive_halving butterfly",
    "barrier": "linear - recursive_doubling bruck - tree",
}


def open_mpi_algorithm(collective: str, number: int, name: str) -> Algorithm:
    control = f"coll_tuned_{MPI_NAMES.get(collective, collective)}_algorithm"
    return Algorithm(name, control, struct.pack("i", number), (f"OMPI_MCA_{control}", str(number)))


def mca(**settings: str) -> Variables:
    return {f"OMPI_MCA_{name}": value for name, value in settings.items()}


def open_mpi(compiler: Path, launcher: Path, own: Variables) -> Mpi:
    shared = mca(
        pml="ob1",
        btl_tcp_if_include="eth0",
        mpi_yield_when_idle="1",
        coll_tuned_use_dynamic_rules="1",
        coll_tuned_bcast_algorithm_segmentsize=SEGMENT,
        coll_tuned_reduce_algorithm_segmentsize=SEGMENT,
    )
    return Mpi(
        "Open MPI",
        compiler,
        launcher,
        ["--allow-run-as-root", "--bind-to", "none", "--host"],
        shared | own,
        mca(mpi_yield_when_idle="0"),
        {
            collective: [open_mpi_algorithm(collective, *each) for each in numbered(names)]
            for collective, names in OPEN_MPI_ALGORITHMS.items()
        },
    )


DEBIANS = open_mpi(
    Path("/usr/bin/mpicc.openmpi"),
    Path("/usr/bin/mpirun.openmpi"),
    mca(
        btl="vader,tcp,self",
        plm_rsh_agent=RSH,
        plm_rsh_no_tree_spawn="1",
        orte_tmpdir_base="/run",
        rtc="^hwloc",
    ),
)

OPEN_MPI = open_mpi(
    PEERS / "openmpi/bin/mpicc",
    PEERS / "openmpi/bin/mpirun",
    {
        "OMPI_MCA_btl": "sm,tcp,self",
        "PRTE_MCA_plm_ssh_agent": RSH,
        "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
        "PRTE_MCA_prte_tmpdir_base": "/run",
    },
)

UCX = {"UCX_TLS": "sm,tcp,self", "UCX_NET_DEVICES": "eth0"}
OFI = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "eth0"}


def ucc(variant: str, tuning: str) -> Mpi:
    """UCC reads its choice of algorithms only as it starts."""
    settings = mca(
        pml="ucx",
        pml_ucx_tls="any",
        pml_ucx_devices="any",
        btl="self",
        coll_ucc_enable="1",
        coll_ucc_priority="100",
    )
    own = {"UCC_TLS": "ucp,self", "UCC_TL_UCP_TUNE": tuning}
    variables = OPEN_MPI.variables | settings | UCX | own
    return replace(OPEN_MPI, variables=variables, choices={}, variant=variant)


# ---- MPICH ----

MPICH_ALGORITHMS = {
    "allreduce": "- - recursive_doubling recursive_multiplying reduce_scatter_allgather tree "
    "recexch ring",
    "reduce": "binomial - - reduce_scatter_gather",
    "broadcast": "binomial - - - scatter_ring_allgather pipelined_tree",
    "allgather": "brucks k_brucks - - ring recexch_doubling",
    "reduce_scatter": "- recursive_doubling pairwise recursive_halving",
    "barrier": "- - k_dissemination recexch",
}
MPICH_SHARED_MEMORY_ALGORITHMS = {"allgather": "ipc_read"}


def mpich_algorithms(collective: str, layer: str, names: str) -> list[Algorithm]:
    control = f"MPIR_CVAR_{MPI_NAMES.get(collective, collective).upper()}_{layer}_ALGORITHM"
    return [
        Algorithm(name, control, struct.pack("i", number), (control, name))
        for number, name in numbered(names)
    ]


def mpich(network: str) -> Mpi:
    return Mpi(
        "MPICH",
        PEERS / "mpich/bin/mpicc",
        PEERS / "mpich/bin/mpiexec",
        ["-launcher", "rsh", "-launcher-exec", RSH, "-iface", "eth0", "-hosts"],
        UCX
        | OFI
        | {
            "MPIR_CVAR_CH4_NETMOD": network.lower(),
            "MPIR_CVAR_CH4_CMA_ENABLE": "1",
            "MPIR_CVAR_BCAST_TREE_PIPELINE_CHUNK_SIZE": SEGMENT,
            "MPIR_CVAR_POLLS_BEFORE_YIELD": "1",
        },
        {"MPIR_CVAR_POLLS_BEFORE_YIELD": "0"},
        {
            collective: mpich_algorithms(collective, "INTRA", names)
            + mpich_algorithms(
                collective, "POSIX_INTRA", MPICH_SHARED_MEMORY_ALGORITHMS.get(collective, "")
            )
            for collective, names in MPICH_ALGORITHMS.items()
        },
        chooses_at_each_call=True,
        variant=network,
        napping={
            "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
            "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "16",
        },
    )


# ---- Intel MPI ----


def intel(variant: str = "", **presets: int) -> Mpi:
    """Intel MPI too reads its choice of algorithms only as it starts."""
    settings = {
        "I_MPI_ROOT": str(PEERS / "intelmpi"),
        "I_MPI_OFI_LIBRARY": str(PEERS / "libfabric/lib/libfabric.so.1"),
        "I_MPI_FABRICS": "shm:ofi",
        "I_MPI_PIN": "0",
        "I_MPI_THREAD_YIELD": "2",
        "I_MPI_SPIN_COUNT": "1",
    }
    chosen = {f"I_MPI_ADJUST_{name.upper()}": str(number) for name, number in presets.items()}
    return Mpi(
        "Intel MPI",
        PEERS / "intelmpi/bin/mpigcc",
        PEERS / "intelmpi/bin/mpiexec.hydra",
        ["-bootstrap", "rsh", "-bootstrap-exec", RSH, "-iface", "eth0", "-hosts"],
        OFI | settings | chosen,
        {"I_MPI_THREAD_YIELD": "0", "I_MPI_SPIN_COUNT": "1000"},
        variant=variant,
        per_host_flag="-ppn",
    )


NEWER = [
    OPEN_MPI,
    ucc("UCC", ""),
    ucc("UCC's rings and trees", "allreduce:@ring#allgather:@ring#bcast:@dbt#reduce:@dbt"),
    mpich("UCX"),
    mpich("OFI"),
    intel(),
    intel("rings", allreduce=8, reduce=5, bcast=3, allgather=3),
]


def installed(libraries: list[Mpi]) -> list[Mpi]:
    return [library for library in libraries if library.launcher.exists()]
