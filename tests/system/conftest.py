import socket

import pytest

from harness import PROGRAMS, Cluster, execute, netfold
from mpi_harness import Mpi


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.close()


@pytest.fixture
def closed_address():
    """A loopback port that refuses connections, and that nothing else can take."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture
def master():
    """MASTER_PORT, such that the port after it is free."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1] - 1}


@pytest.fixture(scope="session")
def faulty_kernel(tmp_path_factory):
    """Gives the variables under which a process has some faults of programs/faulty_kernel.c."""
    library = tmp_path_factory.mktemp("kernel") / "faulty_kernel.so"
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE"]
    built = execute(["cc", *flags, PROGRAMS / "faulty_kernel.c", "-o", library])
    assert built.returncode == 0, built.stderr
    return lambda faults: {"LD_PRELOAD": library, "FAULTS": faults}


@pytest.fixture(scope="session")
def lab():
    probe = netfold("lab", "star:hosts=1", "true")
    if "forbids the lab's namespaces" in probe.stderr:
        pytest.skip(probe.stderr.strip())
    assert probe.returncode == 0, probe.stderr


@pytest.fixture(scope="session")
def openmpi(tmp_path_factory):
    return Mpi("openmpi", tmp_path_factory.mktemp("openmpi"))


@pytest.fixture(scope="session")
def mpich(tmp_path_factory):
    return Mpi("mpich", tmp_path_factory.mktemp("mpich"))


@pytest.fixture(params=["openmpi", pytest.param("mpich", marks=pytest.mark.heavy)])
def mpi(request):
    return request.getfixturevalue(request.param)
