"""Unedited scripts for the frameworks that are built on PyTorch, as docs/pytorch.md starts them.

Each trains once on Gloo and once under netfold exec, with the interpreter that runs the tests.
"""

import json
import os
import re
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from test_torch import free_port

from harness import BASE_ENVIRONMENT, NETFOLD, PROGRAMS, execute
from mpi_harness import ON_LOOPBACK, OPEN_MPI_SETTINGS

pytestmark = pytest.mark.heavy

PYTHON = shlex.quote(sys.executable)
TORCHRUN = f"{PYTHON} -m torch.distributed.run --standalone --local-addr 127.0.0.1"
TORCHRUN += " --nproc-per-node 2"
ACCELERATE = f"{PYTHON} -m accelerate.commands.launch --cpu --num_processes 2"
ACCELERATE += " --mpirun_hostfile hosts --main_process_port {port}"
DEEPSPEED = f"{PYTHON} -m deepspeed.launcher.runner --num_accelerators 2 --master_port {{port}}"


def needs(package):
    return pytest.mark.skipif(not find_spec(package), reason=f"{package} is not installed")


def case(package, launcher, script, *marks):
    name = script.replace(" --strategy ", "-")
    return pytest.param(launcher, script, marks=[needs(package), *marks], id=name)


def train(folder, command, script, **variables):
    name, *flags = script.split()
    report = folder / "report.json"
    report.unlink(missing_ok=True)
    run_folder = folder.parents[1] if "PYTEST_XDIST_WORKER" in os.environ else folder.parent
    settings = {
        "PATH": f"{Path(sys.executable).parent}:{BASE_ENVIRONMENT['PATH']}",
        "HOME": folder,
        "HF_HUB_OFFLINE": 1,
        "OMP_NUM_THREADS": 1,
        "TORCH_EXTENSIONS_DIR": run_folder / "extensions",  # DeepSpeed compiles one, slowly.
    }
    path = PROGRAMS / "unedited" / f"with_{name}.py"
    done = execute([*command, path, report, *flags], folder, **settings, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(report.read_text()) | {"log": done.stderr}


def check(gloo, netfold, folded):
    assert gloo["ranks"] == netfold["ranks"] == 2 and len(gloo["losses"]) == 4
    assert netfold["losses"] == pytest.approx(gloo["losses"], rel=1e-6)
    assert folded >= 2 * 4 * netfold["gradient_bytes"]


@pytest.mark.parametrize(
    ("launcher", "script"),
    [
        case("torch", TORCHRUN, "ddp", pytest.mark.long),
        case("transformers", TORCHRUN, "trainer"),
        case("accelerate", ACCELERATE, "accelerate", pytest.mark.long),
        case("lightning", PYTHON, "lightning --strategy ddp", pytest.mark.long),
        case("lightning", PYTHON, "lightning --strategy ddp_spawn", pytest.mark.long),
        case("deepspeed", DEEPSPEED, "deepspeed --strategy 0", pytest.mark.long),
        case("deepspeed", DEEPSPEED, "deepspeed --strategy 1", pytest.mark.long),
        case("deepspeed", DEEPSPEED, "deepspeed --strategy 2", pytest.mark.long),
        case("deepspeed", DEEPSPEED, "deepspeed --strategy 3", pytest.mark.long),
    ],
)
def test_under_its_own_launcher(cluster, launcher, script):
    aggregator = cluster.aggregator()
    (cluster.folder / "hosts").write_text("localhost slots=2\n")
    variables = OPEN_MPI_SETTINGS | ON_LOOPBACK | {"GLOO_SOCKET_IFNAME": "lo"}
    variables |= {"NETFOLD_AGG": aggregator.address, "NETFOLD_KEY_FILE": cluster.key}

    def train_behind(*prefix):
        command = [*prefix, *shlex.split(launcher.format(port=free_port()))]
        return train(cluster.folder, command, script, **variables)

    gloo = train_behind()
    assert aggregator.folded() == 0
    check(gloo, train_behind(NETFOLD, "exec", "--"), aggregator.folded())


@needs("lightning")
@pytest.mark.usefixtures("lab")
def test_lightning_on_the_labs_hosts(tmp_path):
    def train_behind(*prefix):
        command = [NETFOLD, "lab", "star:hosts=2", "--", *prefix, sys.executable]
        script = "lightning --strategy ddp --hosts 2"
        return train(tmp_path, command, script, NETFOLD_STATS=1, GLOO_SOCKET_IFNAME="eth0")

    netfold = train_behind(NETFOLD, "exec", "--")
    offloaded = int(re.search(r"(\d+) bytes offloaded", netfold["log"])[1])
    check(train_behind(), netfold, offloaded)
