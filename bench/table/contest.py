"""Times cells inside one lab. It reads a pickled Plan from a file, and prints the rows as JSON."""

import json
import math
import os
import pickle
import sys
import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harness.mpis import DEBIANS, DEFAULT, NEWER, Algorithm, Mpi, Variables, installed
from table.buffers import Buffers
from table.cells import ELEMENT_SIZES, Cell, Layout
from table.rank import COLLECTIVES, OPS, TYPES, Order
from table.teams import Failure, Forked, Launched, Team

HEAT_SAMPLE_SECONDS = 0.001
SAMPLE_SECONDS = 0.005
SHAPED_FACTOR = 3  # A shaped link's first bytes go in a burst, so its samples are longer.
HEAT_MILLISECONDS = 2  # algorithms are compared on a vector that takes no longer than this
CONTENTION = 1.3  # a peer stays in while it is within this factor of the fastest
ROUNDS_MIN = 3
CLOSE = (0.8, 1.1)  # ratios that noise could put on either side of 0.95
CLOSE_FACTOR = 3  # they get this many times the seconds
WARM_UP = Cell("allreduce", 2**20, in_place=True)
WARM_UP_CALLS = 12

TYPE_NUMBERS = {name: number for number, name in TYPES.items()}
OP_NUMBERS = {name: number for number, name in OPS.items()}


class Plan(NamedTuple):
    layout: Layout
    cells: list[Cell]
    interfaces: list[str]
    seconds: float  # for each cell and interface, unless ROUNDS_MIN take longer
    modes: dict[str, Variables]  # netfold runs in each of these


class Row(NamedTuple):
    layout: str
    interface: str
    cell: str
    mode: str
    ratio: float  # the peer's time over netfold's, as the median of the rounds; 0 if either failed
    seconds: float
    peer_seconds: float
    peer: str
    over_udp: bool  # which tells the shim's calls on netfold from those on MPI's messages


@dataclass
class Entrant:
    team: Team
    algorithm: Algorithm = DEFAULT
    samples: list[float] = field(default_factory=list)
    estimate: float = math.inf  # seconds for a call; infinite once it has failed
    over_udp: bool = False

    @property
    def seconds(self) -> float:
        return median(self.samples) if self.samples and self.estimate < math.inf else self.estimate

    def __str__(self) -> str:
        return self.team.name + (f", {self.algorithm.name}" if self.algorithm.control else "")


def say(text: object) -> None:
    print(text, file=sys.stderr, flush=True)


def udp_datagrams() -> int:
    """Those that the first host has received."""
    lines = Path("/proc/net/snmp").read_text().splitlines()
    return int([line for line in lines if line.startswith("Udp:")][1].split()[1])


def contending(entrants: list[Entrant], factor: float = CONTENTION) -> list[Entrant]:
    """The fastest first. One quick sample keeps an entrant in, since noise only slows it."""
    ranked = sorted(entrants, key=lambda entrant: entrant.seconds)
    limit = factor * ranked[0].seconds
    rest = [each for each in ranked[1:] if each.estimate < math.inf]
    return ranked[:1] + [each for each in rest if min(each.samples or [each.estimate]) <= limit]


class Track:
    """Where entrants run one cell."""

    def __init__(self, buffers: Buffers, cell: Cell, sample_seconds: float) -> None:
        self.buffers, self.cell, self.sample_seconds = buffers, cell, sample_seconds

    def order(self, entrant: Entrant, repeats: int) -> Order:
        cell, count = self.cell, self.cell.count(self.buffers.ranks)
        return Order(
            COLLECTIVES.index(cell.collective),
            TYPE_NUMBERS[cell.type],
            OP_NUMBERS[cell.op],
            count,
            count * ELEMENT_SIZES[cell.type],
            cell.root,
            cell.root_step,
            cell.in_place or cell.collective == "broadcast",
            repeats,
            entrant.team.communicator(entrant.algorithm),
            entrant.algorithm.control.encode(),
            entrant.algorithm.value,
        )

    def time(self, entrant: Entrant, repeats: int) -> None:
        before = udp_datagrams()
        try:
            entrant.estimate = entrant.team.sample(self.order(entrant, repeats))
            entrant.over_udp = udp_datagrams() - before > repeats
        except Failure as failure:
            say(f"{self.cell}, {entrant.algorithm.name}: {failure}")
            entrant.estimate = math.inf

    def enter(self, team: Team, algorithm: Algorithm = DEFAULT) -> Entrant:
        """Checks the result of a first call, which also warms the entrant up."""
        entrant = Entrant(team, algorithm)
        self.buffers.fill(self.cell)
        self.time(entrant, 1)
        if entrant.estimate < math.inf and not self.buffers.hold_results(self.cell):
            say(f"{self.cell}: {entrant} gave a wrong result")
            entrant.estimate = math.inf
        return entrant

    def sample(self, entrant: Entrant) -> None:
        """A sample that was far too short only corrects the number of calls for the next."""
        while entrant.estimate < math.inf:
            repeats = math.ceil(self.sample_seconds / entrant.estimate)
            self.time(entrant, repeats)
            if repeats * entrant.estimate > self.sample_seconds / 3:
                entrant.samples.append(entrant.estimate)
                return

    def screen(self, entrants: list[Entrant]) -> list[Entrant]:
        """Drops those whose first call was hopeless. A short first call says nothing."""
        limit = max(3 * min(each.estimate for each in entrants), 10 * self.sample_seconds)
        return [each for each in entrants if each.estimate <= limit]

    def heat(self, entrants: list[Entrant], rounds: int) -> list[Entrant]:
        """Returns those that are still in contention, the fastest first."""
        for _ in range(rounds):
            for entrant in entrants:
                self.sample(entrant)
            entrants = contending(entrants)
            if len(entrants) == 1:
                break
        return entrants

    def final(self, ours: list[Entrant], peers: list[Entrant], seconds: float) -> Entrant:
        """All take turns, in alternating order. Returns the fastest peer."""
        start, rounds = time.monotonic(), 0
        while True:
            for entrant in (ours + peers)[:: 1 if rounds % 2 else -1]:
                self.sample(entrant)
            rounds, peers = rounds + 1, contending(peers)
            close = any(CLOSE[0] < ratio(each, peers[0]) < CLOSE[1] for each in ours)
            budget = seconds * (CLOSE_FACTOR if close else 1)
            if rounds >= ROUNDS_MIN and time.monotonic() - start > budget:
                return peers[0]


def ratio(ours: Entrant, peer: Entrant) -> float:
    if math.inf in (ours.estimate, peer.estimate):
        return 0
    return median(theirs / own for theirs, own in zip(peer.samples, ours.samples, strict=True))


class Contest:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.layout = plan, plan.layout
        self.buffers = Buffers(plan.layout.ranks, max(cell.size for cell in [WARM_UP, *plan.cells]))
        self.teams: dict[object, Team] = {}

    def track(self, cell: Cell, seconds: float = SAMPLE_SECONDS) -> Track:
        return Track(self.buffers, cell, seconds * (SHAPED_FACTOR if self.layout.mbits else 1))

    def forked(self, program: str, mode: str = "", name: str = "netfold") -> Team:
        """A new team first touches its memory and opens its windows, as the MPIs do in heats."""
        if (program, mode) not in self.teams:
            team = Forked(name, self.layout, self.plan.modes.get(mode, {}), program)
            self.teams[program, mode] = team
            self.track(WARM_UP).time(Entrant(team), WARM_UP_CALLS)
        return self.teams[program, mode]

    def launched(self, mpi: Mpi, way: str = "", mode: str = "") -> Team:
        team = Launched(self.layout, self.plan.modes.get(mode, {}), mpi, way)
        return self.teams.setdefault((mpi, way, mode), team)

    @cached_property
    def mpis(self) -> list[Launched]:
        """Starts them all at once, since a launch mostly waits."""
        teams = [Launched(self.layout, {}, mpi) for mpi in installed(NEWER) or [DEBIANS]]
        for team in teams:
            team.start()
        for team in teams:
            team.join()
        return teams

    def heats_of(self, cell: Cell) -> Track:
        size = min(cell.size, max(self.layout.size_taking(HEAT_MILLISECONDS), cell.size // 16))
        return self.track(cell.resized(size, self.layout.ranks), HEAT_SAMPLE_SECONDS)

    def fastest_mpis(self, track: Track) -> list[Entrant]:
        """Each library's best algorithm, as far as it is near the best of all."""
        heats, winners = self.heats_of(track.cell), []
        for team in self.mpis:
            algorithms = team.mpi.algorithms_for(track.cell.collective)
            entrants = [heats.enter(team, algorithm) for algorithm in algorithms]
            winners += heats.heat(heats.screen(entrants), 2)[:1]
        near = contending(winners, CONTENTION if heats.cell == track.cell else 1.5)
        return track.heat([track.enter(each.team, each.algorithm) for each in near[:4]], 2)[:2]

    def shim(self, track: Track, peer: Entrant, mode: str) -> Entrant:
        """The shim runs on the fastest peer, with that one's algorithm if it helps."""
        assert isinstance(peer.team, Launched)
        team = self.launched(peer.team.mpi, "the shim", mode)
        entrants = [track.enter(team, each) for each in dict.fromkeys([peer.algorithm, DEFAULT])]
        return replace(track.heat(entrants, 2)[0], samples=[])

    def enter_ours(self, track: Track, interface: str, mode: str, mpis: list[Entrant]) -> Entrant:
        if interface == "mpi":
            return self.shim(track, mpis[0], mode)
        program = {"c": "table-netfold", "nccl": "table-nccl collnet"}.get(interface, interface)
        return track.enter(self.forked(program, mode))

    def enter_peers(self, track: Track, interface: str, mpis: list[Entrant]) -> list[Entrant]:
        if interface == "torch":
            return [track.enter(self.forked("gloo", name="Gloo"))]
        if interface == "nccl":
            return [track.enter(self.forked("table-nccl ring", name="a ring over the net"))]
        if interface == "numpy":
            assert isinstance(mpis[0].team, Launched)
            return [track.enter(self.launched(mpis[0].team.mpi, "mpi4py"), mpis[0].algorithm)]
        return [replace(each, samples=[]) for each in mpis]

    def compare(self, track: Track, interfaces: list[str], mpis: list[Entrant]) -> list[Row]:
        """The interfaces have the same peers."""
        sides = [(interface, mode) for interface in interfaces for mode in self.plan.modes]
        peers = self.enter_peers(track, interfaces[0], mpis)
        ours = [self.enter_ours(track, *side, mpis) for side in sides]
        peer = track.final(ours, peers, self.plan.seconds * len(interfaces))
        where = str(self.layout)
        return [
            Row(
                where,
                way,
                str(track.cell),
                mode,
                ratio(own, peer),
                own.seconds,
                peer.seconds,
                str(peer),
                own.over_udp,
            )
            for (way, mode), own in zip(sides, ours, strict=True)
        ]

    def run(self, cell: Cell) -> list[Row]:
        wanted = [name for name in cell.interfaces(self.layout) if name in self.plan.interfaces]
        track = self.track(cell)
        mpis = self.fastest_mpis(track) if {"c", "mpi", "numpy"} & set(wanted) else []
        rows = []
        for group in (["c", "mpi"], ["numpy"], ["nccl"], ["torch"]):
            if group == ["torch"] and cell.collective in ("allreduce", "reduce"):
                track = self.track(replace(cell, in_place=True))
            if interfaces := [name for name in group if name in wanted]:
                rows += self.compare(track, interfaces, mpis)
        return rows

    def warnings(self) -> list[str]:
        """What netfold has said, as it does when the shim or an aggregator stays out."""
        lines = (line for team in self.teams.values() for line in team.log.splitlines())
        return sorted({line for line in lines if line.startswith("netfold:")})


def main() -> None:
    contest = Contest(pickle.loads(Path(sys.argv[1]).read_bytes()))
    rows = [row for cell in contest.plan.cells for row in contest.run(cell)]
    for line in contest.warnings():
        say(line)
    print(json.dumps({"rows": rows}), flush=True)
    os._exit(0)  # The teams end with the lab.


if __name__ == "__main__":
    main()
