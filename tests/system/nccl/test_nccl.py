"""The NCCL plugin's CollNet and tuner, under programs that stand in for NCCL."""

import re
import tempfile

import pytest

from harness import BUILD, NETFOLD, ONLY_UDP, RANKS_BUILD, Job, execute, firewall, succeed, values

COLLNET = RANKS_BUILD / "tests" / "nccl-collnet"
TUNER = BUILD / "tests" / "nccl-tuner"
LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo"}
KIB = 1024
RANKS = 3
SYSTEM_ERROR, REMOTE_ERROR = 2, 6  # values of ncclResult_t
VERSIONS = pytest.mark.parametrize("version", [8, 11])


def start(cluster, script, aggregator, version=11, odd=None, **variables):
    """`odd` has more variables for the last rank."""
    command = [COLLNET, version, tempfile.mkdtemp(dir=cluster.folder), *script.split()]
    shared = LOOPBACK | {"NETFOLD_AGG": getattr(aggregator, "address", aggregator)} | variables
    settings = [shared | {"NETFOLD_RANK": rank, "NETFOLD_SIZE": RANKS} for rank in range(RANKS)]
    settings[-1] |= odd or {}
    return Job([cluster.spawn(command, **own) for own in settings])


def warnings(log):
    return re.findall(r"^WARN (.*)", log, re.MULTILINE)


def finish(job, calls):
    """Every rank must have checked so many results. Returns their logs."""
    logs = [outcome.log for outcome in job.expect(0)]
    assert [values("checked", log) for log in logs] == [[calls]] * RANKS, logs
    return logs


@VERSIONS
def test_the_aggregator_folds_calls_of_each_size(cluster, version):
    aggregator = cluster.aggregator()
    sizes = [4, 32 * KIB, 64 * KIB, 256 * KIB, 512 * KIB]
    script = " ".join(f"bytes={size} sum=10" for size in sizes)
    logs = finish(start(cluster, f"{script} drain", aggregator, version), 10 * len(sizes))
    assert not warnings("".join(logs))
    assert aggregator.folded() == RANKS * 10 * sum(sizes)


def test_calls_are_compressed(cluster):
    aggregator = cluster.aggregator()
    script = f"bytes={256 * KIB} sum=10 drain"
    finish(start(cluster, script, aggregator, NETFOLD_COMPRESS="on"), 10)
    assert aggregator.metrics()["netfold_saved_bytes_total"] > 0.1 * aggregator.folded() > 0


@VERSIONS
def test_every_type_and_operator_is_folded_or_refused(cluster, version):
    aggregator = cluster.aggregator()
    supported, asked = 10 * 4, 12 * 5
    job = start(cluster, f"bytes={32 * KIB} folds drain", aggregator, version)
    for log in finish(job, supported):
        assert len(warnings(log)) == log.count("has no operator") == asked - supported
    assert aggregator.folded() == RANKS * supported * 32 * KIB


@VERSIONS
@pytest.mark.parametrize(("collective", "passes"), [("allgather", 1), ("reduce_scatter", 2)])
def test_windows_may_cut_across_ranks(cluster, version, collective, passes):
    """The windows are the whole vector, then several parts, one part, and less than one."""
    aggregator = cluster.aggregator()
    part = 40_008
    total = RANKS * part
    windows = [total, 96 * KIB, part, 8 * KIB]
    script = " ".join(f"bytes={window} {collective}={part}" for window in windows)
    calls = passes * sum(-(-total // window) for window in windows)
    finish(start(cluster, f"{script} drain", aggregator, version), calls)
    senders = RANKS - 1 if collective == "reduce_scatter" else 1  # An owner may keep its part.
    assert aggregator.folded() >= passes * len(windows) * senders * total


def test_a_refused_call_leaves_the_group_working(cluster):
    for log in finish(start(cluster, "misuse sum=1 drain", cluster.aggregator()), 1):
        assert len(warnings(log)) == 5 and "does not fit" in log and "only host memory" in log


@VERSIONS
def test_calls_return_while_a_peer_has_not_called(cluster, version):
    """The last rank makes no call until the others are back from all of theirs."""
    early = "sum=5 allgather=1000 reduce_scatter=1000 pending=1000"
    script = " ".join(f"{rank}:{word}" for rank in (0, 1) for word in early.split())
    script += " meet=1 2:sum=5 2:allgather=1000 2:reduce_scatter=1000 drain"
    finish(start(cluster, script, cluster.aggregator(), version), 8)


@VERSIONS
@pytest.mark.parametrize("script", ["sum=20", "reduce_scatter=800000 allgather=800000"])
def test_teardown_in_the_middle_of_operations(cluster, version, script):
    """The buffer is freed under up to 8 calls. A rank that is behind learns of it from test()."""
    aggregator = cluster.aggregator()
    job = start(cluster, f"linger {script}", aggregator, version)
    outcomes = [job.outcome(rank) for rank in range(RANKS)]
    statuses = {outcome.status for outcome in outcomes}
    assert {0} <= statuses <= {0, SYSTEM_ERROR, REMOTE_ERROR}, outcomes
    assert all(values("checked", outcome.log) for outcome in outcomes), outcomes
    assert aggregator.folded() > 0


@VERSIONS
def test_teardown_before_a_peer_makes_the_same_calls(cluster, version):
    """If those calls went through, their results would land in the freed buffers."""
    script = "linger sum=8 drain 0:sum=8 1:sum=8 meet=1"
    script += " 2:await_free=0 2:await_free=1 2:sum=8 2:drain"
    job = start(cluster, script, cluster.aggregator(), version)
    job.expect(0, indices=[0, 1])
    (late,) = job.expect(SYSTEM_ERROR, indices=[2])
    (warning,) = warnings(late.log)
    assert "took back the memory" in warning and values("checked", late.log) == [8], late


def test_a_rank_that_leaves_early_is_an_error_on_the_others(cluster):
    job = start(cluster, "sum=8 drain meet=1 0:sum=1 1:sum=1 drain", cluster.aggregator())
    job.expect(REMOTE_ERROR, indices=[0, 1])
    job.expect(0, indices=[2])


@VERSIONS
def test_a_killed_rank_is_an_error_from_test(cluster, version):
    script = "sum=8 drain 0:sum=8 1:sum=8 meet=1 2:die drain"
    job = start(cluster, script, cluster.aggregator(), version)
    for outcome in job.expect(REMOTE_ERROR, ": test", [0, 1]):
        (warning,) = warnings(outcome.log)
        assert "rank 2" in warning and values("checked", outcome.log) == [8]


def test_results_stay_right_when_the_aggregator_is_killed(cluster):
    aggregator = cluster.aggregator()
    kill = f"0:kill={aggregator.process.pid}"
    script = f"bytes={256 * KIB} sum=16 drain pause sum=12 {kill} sum=20 drain"
    job = start(cluster, script, aggregator, NETFOLD_STATS=1)
    job.await_pause()
    assert aggregator.folded() == RANKS * 16 * 256 * KIB
    job.resume()
    log = finish(job, 48)[0]
    assert re.search(r" [1-9]\d* folded by the ranks", log), log


def test_a_controller_places_the_job(cluster):
    controller = cluster.controller()
    aggregator = cluster.aggregator(controller=controller)
    finish(start(cluster, "sum=10 drain", None, NETFOLD_CONTROLLER=controller.address), 10)
    assert aggregator.folded() == RANKS * 10 * 512 * KIB


def test_statistics_under_netfold_run(tmp_path):
    command = [NETFOLD, "run", "-n", RANKS, COLLNET, 8, tmp_path, "bytes=4000", "sum=10", "drain"]
    done = execute(command, NETFOLD_STATS=1, **LOOPBACK)
    assert done.returncode == 0, done
    assert done.stderr.count("120000 bytes offloaded, 0 folded by the ranks") == 1, done.stderr


@pytest.mark.parametrize(("wire", "fraction"), [("int8", 0.266), ("int4", 0.141)])
def test_quantized_sums_send_fewer_bytes(cluster, wire, fraction):
    aggregator = cluster.aggregator()
    job = start(cluster, "sum=10 drain pause folds drain", aggregator, NETFOLD_WIRE=wire)
    job.await_pause()
    assert aggregator.folded() / (RANKS * 10 * 512 * KIB) == pytest.approx(fraction, rel=0.02)
    job.resume()
    finish(job, 10 + 10 * 4)


def test_fixed_point_does_not_apply(cluster):
    for log in finish(
        start(cluster, "sum=2 drain", cluster.aggregator(), NETFOLD_WIRE="fixed32"), 2
    ):
        (warning,) = warnings(log)
        assert "fixed32 does not apply" in warning


# ---- Falling back. The program itself checks that no descriptor stays open ----


def expect_cause(log, cause):
    line = f"WARN netfold: NCCL goes on without CollNet: .*{cause}.*"
    assert re.fullmatch(f"(INFO netfold: device .*\n)+{line}\nchecked=0\n", log), log


def expect_fallback(job, cause):
    for rank in range(RANKS):
        outcome = job.outcome(rank)
        assert re.fullmatch(r"error \d+: connect\n", outcome.output), outcome
        expect_cause(outcome.log, cause)


@pytest.fixture
def other_key(tmp_path):
    succeed("keygen", tmp_path / "other.key")
    return tmp_path / "other.key"


@VERSIONS
def test_a_wrong_key_on_one_rank(cluster, other_key, version):
    odd = {"NETFOLD_KEY_FILE": other_key}
    expect_fallback(start(cluster, "sum=1", cluster.aggregator(), version, odd), "wrong key")


def test_a_wrong_key_at_the_aggregator(cluster, other_key):
    expect_fallback(
        start(cluster, "sum=1", cluster.aggregator(NETFOLD_KEY_FILE=other_key)), "wrong key"
    )


def test_a_missing_key_file_on_one_rank(cluster):
    odd = {"NETFOLD_KEY_FILE": cluster.folder / "absent.key"}
    expect_fallback(start(cluster, "sum=1", cluster.aggregator(), odd=odd), "cannot read")


def test_no_aggregator(cluster):
    expect_fallback(start(cluster, "sum=1", None), "NETFOLD_AGG")


def test_an_unreachable_aggregator(cluster, closed_address):
    expect_fallback(start(cluster, "sum=1", closed_address), f"{closed_address}.*refused")


def variables_in(text):
    return dict(word.split("=") for word in text.split())


@VERSIONS
@pytest.mark.parametrize(
    "layout",
    [
        "WORLD_SIZE=8 LOCAL_WORLD_SIZE=2 GROUP_WORLD_SIZE=3",
        "OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_SIZE=4 OMPI_MCA_orte_num_nodes=3",
        "OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_SIZE=4 OMPI_MCA_num_nodes=3",
        "WORLD_SIZE=8 LOCAL_SIZE=4 CROSS_SIZE=3",
        "PMI_SIZE=7 MPI_LOCALNRANKS=3",
        "SLURM_STEP_TASKS_PER_NODE=2(x2),4",
    ],
    ids=["torchrun", "Open MPI 4", "Open MPI 5", "DeepSpeed", "MPICH", "Slurm"],
)
def test_unequal_hosts_keep_collnet_out(tmp_path, version, layout):
    place = {"NETFOLD_RANK": 0, "NETFOLD_SIZE": RANKS}
    done = execute([COLLNET, version, tmp_path], **LOOPBACK, **place, **variables_in(layout))
    assert done.returncode != 0 and f"(v{version}->init(" in done.stderr, done
    (warning,) = warnings(done.stderr)
    assert "without CollNet: the hosts run unequal numbers of ranks" in warning


def test_equal_hosts_get_collnet(cluster):
    layout = "WORLD_SIZE=12 LOCAL_WORLD_SIZE=4 GROUP_WORLD_SIZE=3 SLURM_STEP_TASKS_PER_NODE=1(x3)"
    aggregator = cluster.aggregator()
    finish(start(cluster, "sum=1 drain", aggregator, **variables_in(layout)), 1)
    assert aggregator.folded() > 0


@pytest.mark.forks
@pytest.mark.usefixtures("lab")
@pytest.mark.parametrize(
    ("rule", "cause"),
    [("meta l4proto udp drop", "UDP"), ("tcp flags syn reject with tcp reset", "(TCP|refused)")],
    ids=["UDP", "TCP"],
)
def test_one_host_blocks_ports(tmp_path, rule, cause):
    block = f'[ "$NETFOLD_RANK" != 1 ] || {firewall(rule, "output")}'
    script = f'{block}; "$0" 11 "$1" sum=1 2>"$1/log-$NETFOLD_RANK"; true'
    lab = ["lab", f"star:hosts={RANKS}", "sh", "-c", script, COLLNET, tmp_path]
    assert succeed(*lab, NETFOLD_TIMEOUT=1, **ONLY_UDP).count(": connect\n") == RANKS
    for rank in range(RANKS):
        expect_cause((tmp_path / f"log-{rank}").read_text(), cause)


@pytest.mark.forks
@pytest.mark.usefixtures("lab")
def test_hosts_on_lossy_links(tmp_path):
    script = [f"bytes={64 * KIB}", "sum=40", "drain"]
    lab = [NETFOLD, "lab", "star:hosts=4,loss=1%", COLLNET, 11, tmp_path, *script]
    done = execute(lab, NETFOLD_STATS=1)
    assert done.returncode == 0 and values("checked", done.stderr) == [40] * 4, done
    assert f"{4 * 40 * 64 * KIB} bytes offloaded, 0 folded by the ranks" in done.stderr


# ---- The tuner ----

ALLGATHER, ALLREDUCE = 2, 4
TREE, RING, DIRECT, CHAIN, NVLS, NVLS_TREE, PAT = range(7)
SIMPLE = 2  # the last of three protocols
UNAVAILABLE = -1
LEFT_TO_NCCL = [-1, -1]
NO_GAIN = [(2, ALLREDUCE, 1 << 24), (8, ALLGATHER, 1 << 24), (8, ALLREDUCE, 64 * KIB - 1)]


def tune(*arguments, **variables):
    done = execute([TUNER, *arguments], **variables)
    assert done.returncode == 0, done
    return [float(word) for word in done.stdout.split()]


def cost_table(simple_costs):
    table = [50, 40, 30, 25, 20, 10] + [UNAVAILABLE] * 3 * 5  # the ring is the cheapest
    for algorithm, cost in simple_costs.items():
        table[3 * algorithm + SIMPLE] = cost
    return table


@pytest.mark.parametrize(
    ("costs", "winner"),
    [
        ({CHAIN: 90}, CHAIN),
        ({DIRECT: 80, CHAIN: 90}, DIRECT),
        ({DIRECT: 90, CHAIN: 80, NVLS: 70}, NVLS),
        ({NVLS_TREE: 90, PAT: 90}, RING),
        ({}, RING),
    ],
    ids=str,
)
def test_tuner_v3_makes_an_available_collnet_the_cheapest(costs, winner):
    before = cost_table(costs)
    after = tune(3, 3, ALLREDUCE, 64 * KIB, *before)
    assert after.index(min(cost for cost in after if cost >= 0)) == 3 * winner + SIMPLE
    assert [cost < 0 for cost in after] == [cost < 0 for cost in before]


def test_tuner_v2_names_collnet_only_where_nccl_has_it():
    question = [2, 3, ALLREDUCE, 64 * KIB]
    assert tune(*question, 1, 0) == [CHAIN, SIMPLE]
    assert tune(*question, 0, 0) == LEFT_TO_NCCL
    assert tune(*question, 1, 1) == LEFT_TO_NCCL
    assert tune(*question, 1, 0, NCCL_ALGO="Ring") == LEFT_TO_NCCL
    assert tune(*question, 1, 0, NCCL_PROTO="LL") == LEFT_TO_NCCL


@pytest.mark.parametrize("question", NO_GAIN, ids=["two hosts", "allgather", "small"])
def test_the_tuner_leaves_alone_what_collnet_does_not_speed_up(question):
    table = cost_table({CHAIN: 90})
    assert tune(2, *question, 1, 0) == LEFT_TO_NCCL
    assert tune(3, *question, *table) == table
