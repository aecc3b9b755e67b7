"""The verdict on what sets a job's pace."""

import ctypes
from typing import NamedTuple

# The values of netfold_cause.
_CAUSES = "idle link_limit latency processor aggregator slow_link loss late_rank stall"


class Verdict(NamedTuple):
    """A cause such as "late_rank", the rank to blame if there is one, and both in plain words."""

    cause: str
    rank: int | None
    text: str

    def __str__(self) -> str:
        return self.text


class RawVerdict(ctypes.Structure):
    """A netfold_verdict."""

    _fields_ = (("cause", ctypes.c_int), ("rank", ctypes.c_int), ("text", ctypes.c_char * 512))

    def read(self) -> Verdict:
        rank = self.rank if self.rank >= 0 else None
        return Verdict(_CAUSES.split()[self.cause], rank, self.text.decode())
