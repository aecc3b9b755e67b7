"""The benchmark's cases. All are float32 sums, in place.

The socket buffers and the flow cap apply only to netfold, since the peers use TCP. 208 KiB is the
buffer that stock Linux gives a socket. The case of 1 GiB is there for its memory.
"""

from dataclasses import dataclass, field

MIB = 2**20


@dataclass(frozen=True)
class Workload:
    """What netfold and its peers have in common: a lab, and a vector."""

    hosts: int
    size: int
    mbits: int = 0  # of each link; 0 is unshaped
    extra: str = ""  # further keys of the topology
    samples: int = 3
    repeats: int = 1

    @property
    def topology(self) -> str:
        rate = f",rate={self.mbits}Mbit" if self.mbits else ""
        return f"star:hosts={self.hosts}{rate}{self.extra}"


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    workload: Workload
    aggregators: int = 1
    variables: dict[str, str] = field(default_factory=dict)
    peers: bool = True
    newer_peers: bool = False  # the other MPIs too, and not only Debian's Open MPI
    way_in: str = "library"  # or "mpi" for the shim, or "torch" for the backend


def first_case(extra: str = "") -> Workload:
    return Workload(8, 32 * MIB, 500, extra)


def unshaped(extra: str = "") -> Workload:
    return Workload(8, 32 * MIB, 0, extra, samples=11)


OFFLOAD_ALL = {"NETFOLD_SPLIT": "equal"}

CASES = [
    Case("clean", "8 hosts, 500 Mbit/s, 32 MiB", first_case(), newer_peers=True),
    Case("mpi", "… an MPI program, with the shim", first_case(), way_in="mpi"),
    Case("torch", "… torch.distributed.all_reduce", first_case(), way_in="torch"),
    Case("loss", "… 1% loss each way", first_case(",loss=1%")),
    Case("no-aggregator", "… no aggregator", first_case(), aggregators=0),
    Case(
        "small-buffers",
        "… 208 KiB socket buffers",
        first_case(),
        variables={"NETFOLD_SOCKET_BUFFER": "208KiB"},
    ),
    Case("short-queue", "… a 64 KiB link queue", first_case(",queue=64KiB")),
    Case(
        "capped-flows",
        "… UDP flows capped at 125 Mbit/s, 8 lanes",
        first_case(",flow=125Mbit"),
        variables={"NETFOLD_LANES": "8"},
    ),
    Case(
        "packet-loss",
        "8 hosts, 50 Mbit/s, 4 MiB, 1% loss of single packets",
        Workload(8, 4 * MIB, 50, ",loss=1%,gso=off"),
    ),
    Case("wide", "32 hosts, 100 Mbit/s, 8 MiB", Workload(32, 8 * MIB, 100)),
    Case(
        "latency",
        "8 hosts, unshaped, 8 bytes",
        Workload(8, 8, samples=11, repeats=200),
        newer_peers=True,
    ),
    Case("large", "8 hosts, unshaped, 1 GiB", Workload(8, 1024 * MIB, samples=1), peers=False),
]
