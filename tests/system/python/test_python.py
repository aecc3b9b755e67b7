"""The Python package, with NumPy."""

import signal
import sys
from pathlib import Path

import pytest

from harness import (
    BUILD,
    EXAMPLE_PLUGINS,
    PROGRAMS,
    ROOT,
    Job,
    eventually,
    succeed,
)

pytestmark = pytest.mark.heavy
PYTHON = {
    "PYTHONPATH": ROOT / "python",
    "LD_LIBRARY_PATH": BUILD / "lib",
    "NETFOLD_IFACE": "lo",
}
NUMPY = [sys.executable, PROGRAMS / "numpy_cases.py"]


@pytest.mark.parametrize(
    "names",
    [
        "values layouts vectors",
        "operators sparse",
        "requests gil",
        "tasks keys",
        "shapes masks",
        "refusals exchange options shrinks",
        "forks collected closed_by_a_signal",
        "early_interrupt interrupt",
    ],
)
def test_numpy(names):
    flags = ["-n", 3, "--plugins", EXAMPLE_PLUGINS]
    assert succeed("run", *flags, *NUMPY, *names.split(), **PYTHON) == "ok\n" * 3


def test_overlapping_calls_get_a_duplex_plan():
    hosts = {"NETFOLD_SHM": "off", "NETFOLD_SPLIT": "equal"}
    assert succeed("run", "-n", 4, *NUMPY, "overlaps", **PYTHON, **hosts) == "ok\n" * 4


@pytest.mark.parametrize("wire", ["native", "bf16", "fixed32"])
def test_error_bounds(wire):
    modes = {"NETFOLD_WIRE": wire, "NETFOLD_REPRODUCIBLE": "invariant" * (wire == "native")}
    succeed("run", "-n", 3, *NUMPY, "error_bound", **PYTHON, **modes)


def test_ctrl_c_interrupts_the_wait_for_other_ranks(cluster):
    aggregator = cluster.aggregator()
    identity = {"NETFOLD_RANK": 1, "NETFOLD_SIZE": 2, "NETFOLD_AGG": aggregator.address}
    rank = cluster.spawn(NUMPY, **identity, NETFOLD_JOB="j", **PYTHON, NETFOLD_TIMEOUT=1000)
    fds = Path(f"/proc/{rank.pid}/fd")
    eventually(lambda: len(list(fds.iterdir())) > 9)
    rank.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in Job([rank]).outcome(0).log


def test_a_program_may_end_with_operations_in_flight():
    script = "import netfold, numpy; c = netfold.Communicator(); c.iallreduce(numpy.ones(2**23))"
    succeed("run", "-n", 2, sys.executable, "-c", script, **PYTHON)
