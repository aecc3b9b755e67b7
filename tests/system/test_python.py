"""The Python package: NumPy, and the PyTorch backend and hook."""

import contextlib
import json
import random
import signal
import socket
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
    execute,
    succeed,
    values,
)

pytestmark = pytest.mark.heavy
PYTHON = {
    "PYTHONPATH": ROOT / "python",
    "LD_LIBRARY_PATH": BUILD / "lib",
    "NETFOLD_IFACE": "lo",
}
IN_LAB = PYTHON | {"GLOO_SOCKET_IFNAME": "eth0", "NETFOLD_SHM": "on"}
NUMPY = [sys.executable, PROGRAMS / "numpy_cases.py"]
TORCH = [sys.executable, PROGRAMS / "torch_cases.py"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--local-addr", "127.0.0.1"]


def free_port():
    """PyTorch takes seconds to bind it. So it lies below the ports that the kernel hands out."""
    while True:
        port = random.randrange(10000, 14000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


@pytest.mark.parametrize(
    "names",
    [
        "values layouts",
        "operators sparse",
        "requests gil",
        "tasks keys",
        "shapes masks",
        "refusals exchange shrinks",
        "forks collected closed_by_a_signal",
        "interrupt",
    ],
)
def test_numpy(names):
    flags = ["-n", 3, "--plugins", EXAMPLE_PLUGINS]
    assert succeed("run", *flags, *NUMPY, *names.split(), **PYTHON) == "ok\n" * 3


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


def test_the_backend_under_torchrun():
    names = "values strides overlaps asynchronous chained by_gloo groups sparse ddp embeddings fsdp"
    names += " loader failure_in_backward interrupt splits timeouts unawaited"
    launch = [*TORCHRUN, "--nproc-per-node", 3, "--no-python", *TORCH, "netfold", *names.split()]
    output = succeed("run", "-n", 1, *launch, PET_MASTER_PORT=free_port(), **PYTHON)
    assert output.count("ok") == 3


@pytest.mark.long
def test_pytorchs_own_debugging_checks():
    debug = {"TORCH_DISTRIBUTED_DEBUG": "DETAIL", "GLOO_SOCKET_IFNAME": "lo"}
    succeed("run", "-n", 2, *TORCH, "netfold", "groups", "ddp", **PYTHON, **debug)


@pytest.mark.long
def test_a_hundred_groups_leak_nothing(cluster):
    aggregator = cluster.aggregator()
    rank = ["env", f"NETFOLD_AGG={aggregator.address}", *TORCH, "netfold", "churn"]
    succeed("run", "-n", 2, "--aggs", 0, *rank, NETFOLD_KEY_FILE=cluster.key, **PYTHON)
    assert aggregator.metrics()["netfold_jobs_admitted_total"] == 101
    eventually(lambda: aggregator.metrics()["netfold_memory_bytes"] == 0)


@pytest.mark.long
def test_a_suspended_job_resumes(cluster):
    shared = PYTHON | {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    command = [*TORCH, "netfold", "suspended"]
    job = Job([cluster.spawn(command, RANK=rank, NETFOLD_TIMEOUT=6, **shared) for rank in (0, 1)])
    job.await_pause()
    job.suspend(8)
    job.resume()
    job.succeed()


def test_restarts_on_a_store_with_stale_keys_while_old_ranks_linger():
    done = execute([sys.executable, PROGRAMS / "torch_restarts.py"], **PYTHON)
    assert done.stdout.endswith("ok\n"), done.stderr


def test_a_worker_from_before_a_restart_meets_none_of_its_replacements(tmp_path):
    done = execute([sys.executable, PROGRAMS / "torch_replaced.py", tmp_path], **PYTHON)
    assert done.stdout.endswith("ok\n"), done.stderr


@pytest.mark.long
def test_torchrun_restarts_a_job_on_the_same_store(tmp_path):
    flags = ["--nproc-per-node", 2, "--max-restarts", 1, "--master-port", free_port()]
    command = [*TORCHRUN, *flags, PROGRAMS / "torch_elastic.py", tmp_path / "died"]
    assert succeed("run", "-n", 1, *command, **PYTHON).count("ok") == 2
    assert (tmp_path / "died").exists()


@pytest.mark.long
def test_torchrun_grows_an_elastic_job(cluster):
    flags = ["--nnodes", "1:2", "--rdzv-backend", "c10d", "--rdzv-id", "job", "--max-restarts", 3]
    flags += ["--rdzv-endpoint", f"127.0.0.1:{free_port()}", "--rdzv-conf", "last_call_timeout=1"]
    command = [*TORCHRUN, *flags, PROGRAMS / "torch_elastic.py"]
    settings = PYTHON | {"NETFOLD_AGG": cluster.aggregator().address}
    settings["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = 1  # or torchrun itself hangs when it grows
    first = cluster.spawn(command, **settings)
    assert any(line == b"size=1\n" for line in first.stdout), first.stderr.read()
    Job([first, cluster.spawn(command, **settings)]).expect(0, "size=2")


@pytest.mark.usefixtures("lab")
@pytest.mark.parametrize("uneven", [False, True])
def test_the_hook_sends_one_copy_from_each_host(uneven):
    rank = ["sh", "-c", '[ $RANK = 3 ] || WORLD_SIZE=3 exec "$@"', "sh"] if uneven else []
    ranks = [*rank, *TORCH, "gloo", "hook", "hook_order", "hook_in_a_group"]
    required = {"NETFOLD_REQUIRE": int(uneven)}
    output = succeed("lab", "star:hosts=2", "--per-host", 2, *ranks, **IN_LAB, **required)
    parameters = 302 * 299 + 300 * 5
    assert output.count("ok") == 4 - uneven
    assert sum(values("crossed", output)) == 2 * 4 * 4 * parameters  # hosts, steps, bytes


@pytest.mark.long
def test_the_example_learns_as_it_does_on_gloo():
    if not Path("/usr/share/datasets/fashion-mnist").exists():
        pytest.skip("dataset-fashion-mnist is not installed")

    def train(backend):
        example = [sys.executable, ROOT / "examples" / "fashion_mnist.py", "--backend", backend]
        output = succeed(
            "run", "-n", 2, *example, "--json", "--width", 64, **PYTHON, GLOO_SOCKET_IFNAME="lo"
        )
        return json.loads(output.splitlines()[-1])

    ours, gloos = train("netfold"), train("gloo")
    assert ours["losses"] == pytest.approx(gloos["losses"], abs=1e-4)
    assert ours["accuracy"] > 0.65
