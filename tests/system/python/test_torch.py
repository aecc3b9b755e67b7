"""The PyTorch backend and hook. scripts/pytorch.sh runs these on other releases."""

import contextlib
import json
import random
import re
import socket
import sys
import warnings
from importlib import metadata
from pathlib import Path

import pytest

from harness import (
    BUILD,
    PROGRAMS,
    ROOT,
    Job,
    eventually,
    execute,
    netfold,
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
TORCH = [sys.executable, PROGRAMS / "torch_cases"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--local-addr", "127.0.0.1"]


def free_port():
    """PyTorch takes seconds to bind it. So it lies below the ports that the kernel hands out."""
    while True:
        port = random.randrange(10000, 14000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def cases(**files):
    return [f"{file}.{name}" for file, names in files.items() for name in names.split()]


def check(done, ranks):
    """The cases say what an older PyTorch has made them skip."""
    assert (done.returncode, done.stdout.count("ok")) == (0, ranks), done.stderr
    for line in re.findall("^skipped: .*", done.stderr, re.M):
        warnings.warn(line, stacklevel=1)


def run(names, ranks=3, **variables):
    done = netfold("run", "-n", ranks, *TORCH, "netfold", *names, **PYTHON, **variables)
    check(done, ranks)
    return done


def test_the_backend_under_torchrun():
    names = cases(
        by_gloo="connects_late delegated",
        collectives="values strides overlaps sparse short_forms functional",
        ordering="asynchronous dependencies many_in_flight coalescing",
        callbacks="later_futures work_that_is_yet_to_come calls_in_callbacks of_several_groups",
        groups="groups options compression splits loader destroyed_in_the_middle_of_a_start",
        failures="failure_in_backward interrupt pollers refused_on_one_rank timeouts",
    )
    names += cases(groups="unawaited")
    launch = [*TORCHRUN, "--nproc-per-node", 3, "--no-python", *TORCH, "netfold", *names]
    check(netfold("run", "-n", 1, *launch, PET_MASTER_PORT=free_port(), **PYTHON), 3)


def test_training_tools_and_simulated_gpus():
    names = cases(
        training="ddp embeddings fsdp same_loss_as_on_gloo saves_in_the_background",
        callbacks="power_sgd builtin_hook",
        tools="profiler flight_recorder ddp_log",
        simulated_gpu="checks overlaps_in_bounded_memory fails_clearly",
        groups="shrinks_a_live_group",
    )
    run(names, GLOO_SOCKET_IFNAME="lo")


def test_two_ranks_first_need_gloo_after_rank_0_has_left():
    assert "TCPStore" not in run(cases(by_gloo="leaves_early"), 4).stderr


def test_two_forked_ranks_first_need_gloo_after_the_third_has_ended(tmp_path):
    done = execute([sys.executable, PROGRAMS / "torch_forked.py", tmp_path / "store"], **PYTHON)
    assert done.stdout.endswith("ok\n"), done.stderr


def test_shrink_group_after_a_rank_has_died():
    run(cases(groups="shrinks"))


def test_one_rank():
    run(cases(by_gloo="alone"), 1)


# As where pip has installed the package.
WITH_PTH_FILE = f"import site; site.addsitedir({str(ROOT / 'python' / 'startup')!r});"


def test_a_script_needs_neither_an_import_nor_numpy():
    script = WITH_PTH_FILE + (
        "import sys; sys.modules['numpy'] = None; import torch;"
        "assert 'netfold' not in sys.modules;"
        "torch.distributed.init_process_group('netfold');"
        "torch.distributed.all_reduce(torch.ones(1));"
        "print(sys.modules['netfold.torch'].counter('offloaded_bytes'))"
    )
    assert succeed("run", "-n", 2, sys.executable, "-c", script, **PYTHON).count("4") == 2


@pytest.mark.parametrize("version", ["2.5.1+cu124", "2.17.0a0", "3.6.0"])
@pytest.mark.parametrize("script", ["import netfold.torch", "import torch; torch.create()"])
def test_an_unsupported_pytorch_is_named(tmp_path, version, script):
    (tmp_path / "torch.py").write_text(
        f"import sys; __version__ = {version!r}\n"
        "sys.modules['torch.distributed.distributed_c10d'] = sys.modules['torch']\n"
        "class Backend: register_backend = lambda name, create: globals().update(create=create)\n"
    )
    done = execute([sys.executable, "-c", WITH_PTH_FILE + script], tmp_path, **PYTHON)
    assert f"netfold supports PyTorch 2.6 to 2.16, and this is {version}" in done.stderr


def test_a_mix_of_backends():
    script = (
        "import torch, netfold.torch, torch.distributed as dist;"
        "dist.init_process_group('cpu:netfold,cuda:gloo');"
        "dist.all_reduce(torch.ones(1));"
        "print(netfold.torch.counter('offloaded_bytes'))"
    )
    done = netfold("run", "-n", 2, sys.executable, "-c", script, **PYTHON, GLOO_SOCKET_IFNAME="lo")
    if metadata.version("torch").startswith("2.16"):
        assert done.stdout.count("4") == 2, done.stderr
    else:
        assert '"cpu:netfold,cuda:gloo" needs PyTorch 2.16' in done.stderr


@pytest.mark.long
def test_pytorchs_own_debugging_checks():
    debug = {"TORCH_DISTRIBUTED_DEBUG": "DETAIL", "GLOO_SOCKET_IFNAME": "lo"}
    succeed("run", "-n", 2, *TORCH, "netfold", "groups.groups", "training.ddp", **PYTHON, **debug)


@pytest.mark.long
def test_a_hundred_groups_leak_nothing(cluster):
    aggregator = cluster.aggregator()
    rank = ["env", f"NETFOLD_AGG={aggregator.address}", *TORCH, "netfold", "groups.churn"]
    succeed("run", "-n", 2, "--aggs", 0, *rank, NETFOLD_KEY_FILE=cluster.key, **PYTHON)
    assert aggregator.metrics()["netfold_jobs_admitted_total"] == 101
    eventually(lambda: aggregator.metrics()["netfold_memory_bytes"] == 0)


@pytest.mark.long
def test_a_suspended_job_resumes(cluster):
    shared = PYTHON | {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    command = [*TORCH, "netfold", "failures.suspended"]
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


def on_two_hosts(names, uneven, **variables):
    """Each host has two ranks, or if they are `uneven` the second has one."""
    rank = ["sh", "-c", '[ $RANK = 3 ] || WORLD_SIZE=3 exec "$@"', "sh"] if uneven else []
    ranks = [*rank, *TORCH, "gloo", *names]
    done = netfold("lab", "star:hosts=2", "--per-host", 2, *ranks, **IN_LAB, **variables)
    check(done, 4 - uneven)
    return done.stdout


@pytest.mark.usefixtures("lab")
@pytest.mark.parametrize("uneven", [False, True])
def test_the_hook_sends_one_copy_from_each_host(uneven):
    names = cases(hook="hook hook_order hook_in_a_group")
    output = on_two_hosts(names, uneven, NETFOLD_REQUIRE=int(uneven))
    parameters = 302 * 299 + 300 * 5
    assert sum(values("crossed", output)) == 2 * 4 * 4 * parameters  # hosts, steps, bytes


@pytest.mark.usefixtures("lab")
@pytest.mark.parametrize("uneven", [False, True])
def test_lossy_wires_and_error_feedback(uneven):
    names = "survives_rebuilt_buckets survives_overflow survives_uneven_inputs"
    if not uneven:
        names += " asks_for_the_scaler waits_for_unused_parameters the_variable_turns_it_on"
        names += " rounds_a_gpus_tensor_in_pieces int8_sends_fewer_bytes_and_keeps_infinities"
        names += " nothing_is_rounded_on_one_host the_groups_options_turn_it_on"
    on_two_hosts(cases(feedback=names), uneven)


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
