"""How ranks find each other, and what they say when they cannot."""

import os
import re
import socket
import subprocess

import pytest

from harness import (
    ACTOR,
    INVALID,
    KEY,
    MISMATCH,
    NETWORK,
    PEER,
    SYSTEM,
    VERSION,
    Job,
    eventually,
    netfold,
    succeed,
    values,
)


@pytest.mark.heavy
def test_under_a_real_mpirun(cluster):
    aggregator = cluster.aggregator()
    mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", 3]
    variables = {"NETFOLD_AGG": aggregator.address, "HOME": cluster.folder}
    local = {"OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_MCA_plm": "isolated"}
    jobs = [cluster.spawn([*mpirun, ACTOR, "sum=1000"], **variables, **local) for _ in range(2)]
    assert Job(jobs).succeed().count("ok") == 6
    assert aggregator.folded() == 6 * 4000


def test_a_batch_script_is_no_rank(tmp_path):
    batch = {"SLURM_JOB_ID": 7, "SLURM_PROCID": 0, "SLURM_NTASKS": 4, "SLURMD_NODENAME": "n1"}
    (tmp_path / "keys").write_text("a\na\n")
    assert succeed("count", tmp_path / "keys", **batch).split() == ["2", "a"]
    assert "has no rank" in netfold("bench", "allreduce", **batch).stderr
    assert "nowhere to meet" in netfold("bench", "allreduce", **batch, SLURM_STEP_ID=0).stderr


def test_the_systems_settings_of_openssl(cluster):
    def configure(*lines):
        path = cluster.folder / "openssl.cnf"
        sections = ["openssl_conf=a", "[a]", "ssl_conf=b", "[b]", "system_default=c", "[c]"]
        path.write_text("\n".join([*sections, *lines, ""]))
        return {"OPENSSL_CONF": path}

    older = configure("MaxProtocol=TLSv1.2", "Protocol=-TLSv1.3", "VerifyMode=Require")
    cluster.job(2, "sum=1", [aggregator := cluster.aggregator(**older)], **older).succeed()
    strict = configure("CipherString=DEFAULT@SECLEVEL=4")
    cluster.job(2, "sum=1", [aggregator], **strict).expect(SYSTEM, "security level above 3")


def test_two_jobs_with_one_launcher_id(cluster):
    aggregator = cluster.aggregator()
    first = cluster.job(3, "join pause repeat=50", [aggregator], NETFOLD_JOB="same")
    first.await_pause()
    second = cluster.job(3, "type=4 join pause repeat=50", [aggregator], NETFOLD_JOB="same")
    other_size = cluster.job(2, "repeat=50", [aggregator], NETFOLD_JOB="same")
    second.await_pause()
    first.resume()
    second.resume()
    for job in (first, second, other_size):
        job.succeed()


def test_a_job_name_is_only_text(cluster):
    name = 'a "job"\n%s\\ ' + os.fsdecode(b"\xff")
    cluster.job(2, "sum=1", [cluster.aggregator()], NETFOLD_JOB=name).succeed()


def test_without_a_key_on_loopback(cluster):
    aggregator = cluster.aggregator(NETFOLD_KEY_FILE=None)
    cluster.job(2, "sum=1000", [f"localhost:{aggregator.port}"], NETFOLD_KEY_FILE=None).succeed()
    assert aggregator.folded() == 8000


def test_one_rank_needs_nothing(cluster):
    cluster.job(1, "sum=1000", [], NETFOLD_KEY_FILE=None, NETFOLD_IFACE="lo").succeed()


def test_every_port_is_within_the_range(cluster):
    job = cluster.job(3, "join pause sum=10", [cluster.aggregator()], NETFOLD_PORTS="19000-19199")
    job.await_pause()
    sockets = subprocess.check_output(["ss", "-Htuanp"], text=True).splitlines()
    for rank in job.ranks:
        own = [line.split()[4] for line in sockets if f"pid={rank.pid}," in line]
        assert len(own) >= 4
        assert all(19000 <= int(address.rsplit(":", 1)[1]) <= 19199 for address in own)
    job.resume()
    job.succeed()


@pytest.mark.parametrize("claims", [[1, 0, 1], [0, 0, 0], [1, 1, 0, 2]], ids=str)
def test_two_processes_with_one_rank(cluster, claims):
    aggregator = cluster.aggregator()
    job = cluster.job(3, "pause sum=1", [aggregator], claims=claims, NETFOLD_JOB="again")
    job.await_pause()
    job.resume(job.ranks[:3] if len(claims) == 3 else job.ranks[:2])
    job.expect(MISMATCH, "two processes claim rank ., from 127.0.0.1", indices=[0])
    job.resume(job.ranks[2:] if len(claims) == 4 else [])
    job.expect(MISMATCH, "two processes claim", indices=range(1, len(claims)))
    cluster.job(3, "sum=1", [aggregator], NETFOLD_JOB="again").succeed()


@pytest.mark.parametrize("claim", [0, 1])
def test_two_processes_with_one_rank_and_no_aggregator(claim):
    rank = f"[ $NETFOLD_RANK = 2 ] && NETFOLD_RANK={claim}; [ $RANK = 3 ] && sleep 1"
    done = netfold("run", "-n", 4, "--aggs", 0, "sh", "-c", f"{rank}; exec {ACTOR} sum=1")
    assert done.stdout.count(f"two processes claim rank {claim}") == 4


def test_the_meeting_port_stays_free_for_a_late_rank_0():
    for _ in range(5):
        late = ["run", "-n", 4, "--aggs", 0, ACTOR, "0:sleep=0.1", "sum=1"]
        succeed(*late, NETFOLD_PORTS="19400-19599")


def test_a_rank_that_never_comes(cluster):
    job = cluster.job(4, "sum=1", [cluster.aggregator()], claims=[2], NETFOLD_JOIN_TIMEOUT=1)
    job.expect(PEER, "ranks 0, 1, 3 of 4 did not arrive within 1 s")


@pytest.mark.parametrize("key", ["another", "same name", "none"])
def test_a_wrong_key(cluster, key):
    path = cluster.folder / "wrong.key"
    if key == "another":
        succeed("keygen", path)
    elif key == "same name":
        path.write_text(re.sub(r"secret: \w+", f"secret: {'0' * 64}", cluster.key.read_text()))
    odd = {"NETFOLD_KEY_FILE": None if key == "none" else path}
    aggregator = cluster.aggregator()
    job = cluster.job(2, "0:pause sum=1", [aggregator], odd=odd, NETFOLD_JOIN_TIMEOUT=1)
    job.expect(KEY, f"aggregator {aggregator.address}: wrong key", indices=[1])
    job.resume(job.ranks[:1])
    job.expect(PEER, "rank 1 of 2 did not arrive.*refused for a wrong key", indices=[0])


def test_a_second_aggregator_with_a_wrong_key(cluster):
    aggregators = [cluster.aggregator(), cluster.aggregator(NETFOLD_KEY_FILE=None)]
    cluster.job(3, "sum=1", aggregators).expect(KEY, f"{aggregators[1].address}: wrong key")


def accepting(server):
    return next(line for line in server.stdout if line.startswith(b"ACCEPT")).split()[1].decode()


def test_an_aggregator_of_another_version(cluster):
    server = cluster.openssl("s_server", "-nocert", "-accept", "127.0.0.1:0")
    job = cluster.job(1, "sum=1", [accepting(server)])
    assert b'{"netfold":2}\n' in server.stdout
    server.stdin.write(b'{"netfold":1}\n')
    job.expect(VERSION, "it speaks protocol version 1, and this side version 2")


def test_a_job_goes_on_without_an_aggregator_of_another_version(cluster, master):
    server = cluster.openssl("s_server", "-nocert", "-accept", "127.0.0.1:0")
    job = cluster.job(1, "sum=1", [accepting(server)], **master)
    for _ in ("the rendezvous", "the lease"):
        assert b'{"netfold":2}\n' in server.stdout
        server.stdin.write(b'{"netfold":1}\n')
    (outcome,) = job.expect(0, "ok")
    assert re.search("running without .* version 1, and this side version 2", outcome.log)


def test_a_rank_of_another_version_is_told_ours(cluster):
    aggregator = cluster.aggregator()
    client = cluster.openssl("s_client", "-quiet", "-connect", aggregator.address)
    client.stdin.write(b'{"netfold":1}\n')
    assert client.stdout.read() == b'{"netfold":2}\n'
    eventually(
        lambda: "version 1, and this side version 2" in str(aggregator.events("peer refused"))
    )


def test_a_server_cannot_show_a_certificate_in_place_of_the_key(cluster):
    pem = cluster.folder / "server.pem"
    request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"]
    subprocess.run([*request, "-keyout", pem, "-out", pem], check=True, capture_output=True)
    server = cluster.spawn(["openssl", "s_server", "-cert", pem, "-accept", "127.0.0.1:0"])
    cluster.job(1, "sum=1", [accepting(server)]).expect(KEY, "wrong key")


def test_a_meeting_point_that_is_down_or_mute(cluster, closed_address):
    cluster.job(2, "sum=1", [closed_address]).expect(NETWORK, f"{closed_address}: .*refused")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        cluster.job(1, "sum=1", [address], NETFOLD_TIMEOUT=1).expect(NETWORK, "does not answer")


def test_ranks_meet_at_rank_0_and_warn_once_without_their_aggregator(cluster, closed_address):
    script = "sum=1000 leave sum=1000 counter=offloaded_bytes"
    rank = ["env", f"NETFOLD_AGG={closed_address}", ACTOR, *script.split()]
    done = netfold("run", "-n", 3, "--aggs", 0, *rank)
    assert done.returncode == 0 and values("offloaded_bytes", done.stdout) == [0, 0, 0]
    assert done.stderr.count("\n") == 1
    assert f"warning: running without aggregator {closed_address}" in done.stderr
    done = netfold("run", "-n", 3, "--aggs", 0, *rank, NETFOLD_REQUIRE=1)
    assert done.stdout.count(f"error {NETWORK}: aggregator {closed_address}: ") == 3


@pytest.mark.parametrize("place", [0, 1])
def test_one_of_two_aggregators_is_down(cluster, closed_address, place):
    aggregators = [cluster.aggregator()]
    aggregators.insert(place, closed_address)
    outcomes = cluster.job(2, "sum=100000 counter=offloaded_bytes", aggregators).expect(0)
    assert f"warning: running without aggregator {closed_address}" in outcomes[0].log
    assert outcomes[1].log == "" and values("offloaded_bytes", outcomes[1].output) == [400000]
    cluster.job(2, "sum=1", aggregators, NETFOLD_REQUIRE=1).expect(NETWORK, closed_address)


def test_the_leaders_list_of_aggregators_counts(cluster):
    one, other = cluster.aggregator(), cluster.aggregator()
    cluster.job(
        2, "sum=1000", [one], odd={"NETFOLD_AGG": f"{one.address},{other.address}"}
    ).succeed()
    assert (one.folded(), other.folded()) == (8000, 0)


def test_an_aggregator_that_is_listed_twice_is_used_once(cluster):
    aggregator = cluster.aggregator(listen="0.0.0.0:0")
    addresses = [f"127.0.0.{host}:{aggregator.port}" for host in (1, 1, 2)]
    outcomes = cluster.job(2, "sum=100000", addresses, NETFOLD_REQUIRE=1).expect(0)
    assert outcomes[0].log == "" and aggregator.folded() == 800_000
    assert aggregator.metrics()["netfold_jobs_admitted_total"] == 1


@pytest.mark.parametrize(
    ("variables", "status", "cause"),
    [
        ({"NETFOLD_RANK": None, "NETFOLD_SIZE": None}, INVALID, "this process has no rank"),
        ({"NETFOLD_RANK": None}, INVALID, "set both"),
        ({"NETFOLD_RANK": 2}, INVALID, "NETFOLD_RANK: '2' is not a whole number from 0 to 1"),
        ({"NETFOLD_AGG": None}, INVALID, "nowhere to meet"),
        ({"NETFOLD_AGG": "127.0.0.1:x"}, INVALID, "NETFOLD_AGG: in '127.0.0.1:x', its port"),
        ({"NETFOLD_TIMEOUT": "-1"}, INVALID, "NETFOLD_TIMEOUT: '-1'"),
        ({"NETFOLD_IFACE": "absent0"}, INVALID, "NETFOLD_IFACE: no interface absent0"),
        ({"NETFOLD_IFACE": "lo,absent0"}, INVALID, "NETFOLD_IFACE: no interface absent0"),
        ({"NETFOLD_IFACE": ","}, INVALID, "NETFOLD_IFACE: it lists no interface"),
        ({"NETFOLD_PORTS": "9-1"}, INVALID, "NETFOLD_PORTS: '9-1'"),
        ({"NETFOLD_PORTS": "19300-19300"}, SYSTEM, "no port from 19300 to 19300 is free"),
        (
            {"NETFOLD_WIRE": "fp8"},
            INVALID,
            "WIRE: 'fp8' is not one of: native bf16 fixed32 int8 int4",
        ),
        ({"NETFOLD_CONTROLLER": "127.0.0.1:0"}, INVALID, "NETFOLD_CONTROLLER: .* has port 0"),
        ({"NETFOLD_CONTROLLER": "::1", "NETFOLD_PLAN": "p"}, INVALID, "not both"),
        ({"NETFOLD_WEIGHT": "0"}, INVALID, "NETFOLD_WEIGHT: '0'"),
        ({"NETFOLD_KEY_FILE": "/absent"}, INVALID, "cannot read /absent"),
    ],
)
def test_bad_settings(cluster, variables, status, cause):
    cluster.job(2, "sum=1", [cluster.aggregator()], claims=[0], **variables).expect(status, cause)
