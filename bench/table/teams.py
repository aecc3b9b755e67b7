"""A team is the ranks of one contender, inside the lab. It stays up from cell to cell, and sleeps
while another is timed. So a sample costs no launch, and the contenders can take turns."""

import ctypes
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from harness.mpis import Algorithm, Mpi, Variables
from harness.paths import BENCH, BUILD
from harness.runners import SHIM
from table import rank
from table.cells import Layout

START_TIMEOUT = 40  # seconds
SAMPLE_TIMEOUT = 15
CLONE_NEWUTS = 0x04000000
CLONE_NEWNET = 0x40000000

_launches = count(1)


class Failure(Exception):
    """A team has died, stalled or given a wrong result."""


class Team:
    def __init__(self, name: str, layout: Layout, variables: Variables) -> None:
        self.name, self.layout, self.variables = name, layout, variables
        self.children: list[int] = []  # none while it is down
        self.rank_processes: list[int] = []  # none until all have joined

    def launch(self) -> None:
        raise NotImplementedError

    def communicator(self, algorithm: Algorithm) -> int:
        return 0

    def spawn(self, run: Callable[[], object], variables: Variables) -> None:
        """Forks a child that works in the team's folder. An empty variable is unset."""
        if process := os.fork():
            self.children.append(process)
            return
        try:
            os.chdir(self.folder)
            log = os.open("log", os.O_WRONLY | os.O_APPEND)
            for stream in (sys.stdout, sys.stderr):
                os.dup2(log, stream.fileno())
            for name, value in (self.variables | variables).items():
                os.environ[name] = value
                if not value:
                    del os.environ[name]
            run()
        except BaseException:
            traceback.print_exc()
        os._exit(1)

    def open_pipe(self, name: str) -> int:
        os.mkfifo(self.folder / name)
        return os.open(self.folder / name, os.O_RDWR)

    def start(self) -> None:
        """Does not wait, so that several teams can start at once."""
        if self.children:
            return
        self.number = next(_launches)
        self.folder = Path(f"/run/team-{self.number}")
        self.folder.mkdir()
        (self.folder / "log").touch()
        self.orders = [self.open_pipe(f"orders-{each}") for each in range(self.layout.ranks)]
        self.answers = self.open_pipe("answers")
        self.launch()

    def join(self) -> None:
        self.start()
        if self.rank_processes:
            return
        self.rank_processes = [answer[0] for answer in self.collect(START_TIMEOUT)]
        hosts = Counter(Path(f"/proc/{each}/ns/net").readlink() for each in self.rank_processes)
        if set(hosts.values()) != {self.layout.per_host}:
            raise self.fail("has put its ranks on the wrong hosts")

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace").strip()

    def fail(self, reason: str) -> Failure:
        """Ends the team, which starts anew when it is next needed."""
        for process in self.rank_processes + self.children:
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        self.children, self.rank_processes = [], []
        return Failure(f"{self.name} {reason}\n{self.log[-600:]}".strip())

    def collect(self, timeout: float) -> list[tuple[int, ...]]:
        deadline = time.monotonic() + timeout
        data, size = b"", rank.ANSWER.size * self.layout.ranks
        while len(data) < size:
            if select.select([self.answers], [], [], 0.2)[0]:
                data += os.read(self.answers, size)
            elif any(os.waitpid(child, os.WNOHANG)[0] for child in self.children):
                raise self.fail("has ended")
            elif time.monotonic() > deadline:
                raise self.fail("has stalled")
        return list(rank.ANSWER.iter_unpack(data))

    def sample(self, order: rank.Order) -> float:
        """Seconds for a call, from the first rank's start to the last one's end."""
        self.join()
        for pipe in self.orders:
            os.write(pipe, rank.ORDER.pack(*order))
        _, starts, ends = zip(*self.collect(SAMPLE_TIMEOUT), strict=True)
        return float(max(ends) - min(starts)) / 1e9 / order.repeats


def enter_host(name: str) -> None:
    library = ctypes.CDLL(None, use_errno=True)
    namespace = os.open(f"/run/netns/{name}", os.O_RDONLY)
    if library.setns(namespace, CLONE_NEWNET) or library.unshare(CLONE_NEWUTS):
        raise OSError(ctypes.get_errno(), f"cannot enter {name}")
    socket.sethostname(name)


class Forked(Team):
    """Ranks with torchrun's variables. `program` is one of the build's with its arguments, or the
    name of an interface of rank.py. Those are forked, so that PyTorch is imported only once."""

    def __init__(self, name: str, layout: Layout, variables: Variables, program: str) -> None:
        super().__init__(name, layout, variables)
        self.program = program

    def run_rank(self) -> None:
        enter_host(f"h{int(os.environ['GROUP_RANK']) + 1}")
        if self.program in rank.INTERFACES:
            rank.serve(str(self.folder), self.program)
        file, *arguments = self.program.split()
        os.execv(BUILD / "bin" / file, [file, str(self.folder), *arguments])

    def launch(self) -> None:
        if self.program in ("torch", "gloo"):
            import torch.distributed  # noqa: F401
        if self.program == "torch":
            import netfold.torch  # noqa: F401
        for number in range(self.layout.ranks):
            variables = {
                "NETFOLD_JOB": self.folder.name,
                "MASTER_PORT": 10000 + 2 * self.number,
                "RANK": number,
                "WORLD_SIZE": self.layout.ranks,
                "GROUP_RANK": number // self.layout.per_host,
                "LOCAL_RANK": number % self.layout.per_host,
                "LOCAL_WORLD_SIZE": self.layout.per_host,
            }
            self.spawn(self.run_rank, {name: str(value) for name, value in variables.items()})


class Launched(Team):
    """Ranks that an MPI starts: of the C program, of that under the shim, or of mpi4py."""

    def __init__(self, layout: Layout, variables: Variables, mpi: Mpi, way: str = "") -> None:
        name = f"{way} on {mpi.name}" if way else mpi.name
        super().__init__(name, layout, mpi.variables_for(layout.hosts, layout.per_host) | variables)
        self.mpi, self.way = mpi, way
        self.communicators: dict[Algorithm, int] = {}

    def communicator(self, algorithm: Algorithm) -> int:
        if not algorithm.control or self.mpi.chooses_at_each_call:
            return 0
        return self.communicators.setdefault(algorithm, len(self.communicators) + 1)

    def launch(self) -> None:
        program = [str(self.mpi.program("table")), str(self.folder)]
        if self.way == "mpi4py":
            program = [f"LD_LIBRARY_PATH={self.mpi.libraries}", sys.executable]
            program += [str(BENCH / "table/rank.py"), str(self.folder), self.way]
        preload = f"LD_PRELOAD={SHIM if self.way == 'the shim' else ''}"
        command = [
            *self.mpi.launch(self.layout.hosts, self.layout.per_host),
            "env",
            preload,
            *program,
        ]
        self.spawn(lambda: os.execvp(command[0], command), {"NETFOLD_JOB": self.folder.name})
