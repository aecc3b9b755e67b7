"""Repeats a run during which a virtual machine's host took the processors away."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

STOLEN_MAX = 0.03  # of the processors' time
TRIES = 4

Outcome = TypeVar("Outcome")


def ticks() -> tuple[int, int]:
    """The stolen and the total time of all processors."""
    fields = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
    return fields[-1], sum(fields)


def undisturbed(run: Callable[[], Outcome]) -> Outcome:
    """Returns the first undisturbed try, or else the least disturbed, whatever its outcome."""
    tries: list[tuple[float, Outcome]] = []
    while len(tries) < TRIES and not (tries and tries[-1][0] <= STOLEN_MAX):
        before = ticks()
        outcome = run()
        after = ticks()
        tries.append(((after[0] - before[0]) / max(after[1] - before[1], 1), outcome))
    return min(tries, key=lambda each: each[0])[1]
