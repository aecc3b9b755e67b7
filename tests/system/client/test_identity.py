"""A job is only ever itself: which launcher counts, and which ranks meet."""

import os
import shlex
import signal
import sys
import time

import pytest

from harness import ACTOR, INVALID, MISMATCH, NETFOLD, PEER, Job, eventually, netfold, succeed

OPEN_MPI = "mpirun.openmpi --allow-run-as-root --oversubscribe --mca plm isolated"
OPEN_MPI += " --mca oob_tcp_if_include lo"
MPICH = "mpiexec.mpich -launcher fork -hosts localhost"
RUN = f"{NETFOLD} run"

BATCH = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=9 SLURMD_NODENAME=n1"
TORCHRUN = "RANK={r} WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none MASTER_ADDR=127.0.0.1 MASTER_PORT=9"
BY_HAND = "RANK={r} WORLD_SIZE=2"
ALONE = "RANK=0 WORLD_SIZE=1"
OMPI = "OMPI_COMM_WORLD_RANK={r} OMPI_COMM_WORLD_SIZE=2 PMIX_RANK={r} PMIX_NAMESPACE=n"
PMI = "PMI_RANK={r} PMI_SIZE=2"


def step(rank, size, number=0):
    return f"SLURM_JOB_ID=7 SLURM_STEP_ID={number} SLURM_PROCID={rank} SLURM_STEP_NUM_TASKS={size}"


def parse(variables, rank):
    return dict(word.split("=") for word in variables.format(r=rank).split())


def inside(variables):
    """Stands for a launcher: it stays as the parent of a command that has more variables."""
    return ["sh", "-c", f'{variables} "$@"; exit', "sh"]


@pytest.fixture
def count(cluster):
    """A tool that prints both keys only if it runs as two ranks of one job."""
    for rank, key in enumerate(["apple", "pear"]):
        (cluster.folder / f"keys.{rank}").write_text(f"{key}\n")
    return [NETFOLD, "count", cluster.folder / "keys.{rank}"]


def keys(process):
    outcome = Job([process]).outcome(0)
    assert outcome.status == 0, outcome
    return outcome.output.split()[1::2]


# ---- Which launcher counts ----


@pytest.mark.parametrize(
    "variables",
    [
        TORCHRUN,
        OMPI,
        f"{PMI} NETFOLD_JOB=j",
        step("{r}", 2) + " SLURM_NTASKS=9 PMIX_RANK={r}",
        "FLUX_TASK_RANK={r} FLUX_JOB_SIZE=2 FLUX_JOB_ID=ƒ2a",
        "PALS_RANKID={r} PMI_SIZE=2 PALS_APID=a",
        "PMIX_RANK={r} PMIX_NAMESPACE=n NETFOLD_SIZE=2",
        "JOB_COMPLETION_INDEX={r} NETFOLD_SIZE=2 NETFOLD_JOB=j",
        f"{TORCHRUN} {step(0, 1)}",
        f"{TORCHRUN} {step(0, 1, '{r}')} PMIX_RANK=0 PMIX_NAMESPACE=step{{r}}",
        f"{TORCHRUN} JOB_COMPLETION_INDEX=0",
        f"{BY_HAND} NETFOLD_JOB=j {step(0, 1, '{r}')}",
        f"{OMPI} {BATCH}",
        f"{OMPI} {step(0, 3, '{r}')}",
        f"{OMPI} OMPI_MCA_orte_precondition_transports=k SLURM_JOB_ID={{r}}",
        f"{OMPI} MASTER_ADDR=127.0.0.1{{r}}",
        f"{PMI} {BATCH}",
        f"NETFOLD_RANK={{r}} NETFOLD_SIZE=2 NETFOLD_JOB=j {step(3, 4)}",
    ],
)
def test_launchers_and_their_usual_nestings(cluster, count, variables):
    agg = cluster.aggregator().address
    ranks = [cluster.spawn(count, NETFOLD_AGG=agg, **parse(variables, rank)) for rank in range(2)]
    assert [keys(rank) for rank in ranks] == [["apple", "pear"], []]


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        (f"{ALONE} {OMPI}", "RANK=0 WORLD_SIZE=1, but OMPI_COMM_WORLD_RANK=0 "),
        (f"{ALONE} {step(0, 2)}", "RANK=0 WORLD_SIZE=1, but SLURM_PROCID=0 "),
        (f"{ALONE} TORCHELASTIC_RUN_ID=x {step(0, 2)}", "WORLD_SIZE=1, but SLURM_PROCID=0 "),
        (f"{ALONE} PMIX_RANK=0", "PMIX_RANK"),
        (f"{BY_HAND} {step(1, 2)}", "RANK=0 WORLD_SIZE=2, but SLURM_PROCID=1 "),
        (f"NETFOLD_RANK=0 NETFOLD_SIZE=1 {PMI}", "NETFOLD_SIZE=1, but PMI_RANK=0 PMI_SIZE=2"),
        (f"{OMPI} PMI_RANK=1 PMI_SIZE=3", "OMPI_COMM_WORLD_SIZE=2, but PMI_RANK=1"),
        (f"NETFOLD_SIZE=3 {PMI}", "NETFOLD_SIZE=3 disagrees with PMI_SIZE=2"),
        ("PMIX_RANK=0", "PMIX_RANK gives this process a rank, but nothing gives the job's size"),
        ("PALS_RANKID=0", "set NETFOLD_SIZE"),
        ("JOB_COMPLETION_INDEX=0", "set NETFOLD_SIZE"),
        ("PMI_ID=0 PMI_PORT=n1:9", "set NETFOLD_SIZE"),
        (PMI, "no unique id"),
        (f"{PMI} MPI_LOCALNRANKS=2 {BATCH}", "no unique id"),
        (f"{BY_HAND} TORCHELASTIC_RUN_ID=none MASTER_PORT=29500", "set NETFOLD_JOB"),
        (f"NETFOLD_RANK=0 NETFOLD_SIZE=2 {BATCH}", "set NETFOLD_JOB"),
        (f"NETFOLD_RANK=0 NETFOLD_SIZE=2 {step(2, 4)}", "set NETFOLD_JOB"),
        (f"NETFOLD_RANK=0 NETFOLD_SIZE=2 {step(1, 2)}", "set NETFOLD_JOB"),
        (f"NETFOLD_RANK=0 NETFOLD_SIZE=4 {step(0, 2)}", "set NETFOLD_JOB"),
    ],
)
def test_a_tool_never_runs_alone_by_mistake(closed_address, variables, cause):
    done = netfold("count", "-", NETFOLD_AGG=closed_address, **parse(variables, 0))
    assert done.returncode == 1 and cause in done.stderr


def test_the_library_and_the_benchmark_refuse_too(cluster):
    variables = parse(f"{ALONE} {step(1, 2)}", 1)
    Job([cluster.spawn([ACTOR, "sum=1"], **variables)]).expect(INVALID, "launchers disagree")
    assert "launchers disagree" in netfold("bench", "allreduce", **variables).stderr


@pytest.mark.parametrize(
    ("outer", "inner", "alone"),
    [
        (step(3, 4), f"{ALONE} TORCHELASTIC_RUN_ID=x", True),
        (step(3, 4), "NETFOLD_RANK=0 NETFOLD_SIZE=1", True),
        (f"{step(0, 1)} PMIX_RANK=0", ALONE, True),
        (step(3, 4), ALONE, False),
        (step(0, 1), "PMIX_RANK=0", False),
    ],
)
def test_a_job_of_one_rank_inside_another_launcher(cluster, count, outer, inner, alone):
    process = cluster.spawn([*inside(inner), *count], NETFOLD_IFACE="lo", **parse(outer, 0))
    assert Job([process]).outcome(0).output.split() == ["1", "apple"] * alone


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        (ALONE, step("{r}", 2)),
        (step(3, 4), f"{BY_HAND} NETFOLD_JOB=j"),
        ("NETFOLD_RANK=0 NETFOLD_SIZE=1", TORCHRUN),
    ],
)
def test_the_ancestors_show_which_launcher_is_inside(cluster, count, outer, inner):
    shared = parse(outer, 0) | {"NETFOLD_AGG": cluster.aggregator().address}
    ranks = [cluster.spawn([*inside(inner.format(r=rank)), *count], **shared) for rank in range(2)]
    assert [keys(rank) for rank in ranks] == [["apple", "pear"], []]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("variables", "launch"),
    [
        (ALONE, f"{OPEN_MPI} -n 2"),
        (ALONE, f"{MPICH} -n 2"),
        ("RANK=0 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1", f"{MPICH} -n 2"),
        (BATCH, f"{MPICH} -n 2"),
        (step(0, 1), f"{OPEN_MPI} -n 2"),
        (step(3, 4), f"{RUN} -n 2 --"),
        ("", f"{RUN} -n 1 -- {OPEN_MPI} -n 2"),
        ("", f"{MPICH} -n 1 {RUN} -n 2 --"),
    ],
)
def test_real_launchers_inside_others(cluster, count, variables, launch):
    shared = {"NETFOLD_AGG": cluster.aggregator().address, "HOME": cluster.folder}
    process = cluster.spawn([*launch.split(), *count], **shared, **parse(variables, 0))
    assert keys(process) == ["apple", "pear"]


def test_run_wins_over_ranks_that_a_script_sets_inside_it(count):
    renumbered = inside("RANK=$((1 - RANK))")
    tagged = ["sh", "-c", '"$@" | sed "s/^/$NETFOLD_RANK /"', "sh"]
    assert succeed("run", "-n", 2, *renumbered, *tagged, *count).split()[::3] == ["0", "0"]


# ---- Which ranks meet ----


class Meeting:
    """Starts ranks one at a time, so that a test decides the order in which they arrive."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.aggregator = cluster.aggregator()

    def start(self, variables, rank, script="sum=1", **more):
        own = {"NETFOLD_AGG": self.aggregator.address} | parse(variables, rank) | more
        return self.cluster.spawn([ACTOR, *script.split()], **own)

    def waiting(self, *arguments, **more):
        """Returns once the rank has connected."""
        before = self.aggregator.connections()
        process = self.start(*arguments, **more)
        eventually(lambda: self.aggregator.connections() > before)
        return process


@pytest.fixture
def meeting(cluster):
    return Meeting(cluster)


@pytest.mark.parametrize(
    ("shared", "variable", "values"),
    [
        ("NETFOLD_RANK={r} NETFOLD_SIZE=2", "MASTER_ADDR", ["127.0.0.1", "127.0.0.2"]),
        (TORCHRUN, "SLURM_JOB_ID", [7, 8]),
        (f"{TORCHRUN} {step(0, 2)}", "SLURM_STEP_ID", [0, 1]),
        (f"{TORCHRUN} NETFOLD_JOB=j", "TORCHELASTIC_RUN_ID", ["a", "b"]),
        (OMPI, "SLURM_JOB_ID", [7, 8]),
        (PMI, "PALS_APID", ["a", "b"]),
        (PMI, "FLUX_JOB_ID", ["ƒa", "ƒb"]),
        (PMI, "NETFOLD_JOB", [os.fsdecode(b"job\xfe"), os.fsdecode(b"job\xff")]),
        (TORCHRUN, "TORCHELASTIC_RUN_ID", ["x" * 200 + "a", "x" * 200 + "b"]),
    ],
    ids=lambda value: value if str(value).isidentifier() else "",
)
def test_two_jobs_that_differ_in_one_id(meeting, shared, variable, values):
    """If they mixed, their ranks would disagree on the count."""
    scripts = [("sum=1", {variable: values[0]}), ("sum=2", {variable: values[1]})]
    first = [meeting.waiting(shared, job, each, **own) for job, (each, own) in enumerate(scripts)]
    rest = [meeting.start(shared, 1 - job, each, **own) for job, (each, own) in enumerate(scripts)]
    Job(first + rest).succeed()


def in_turns(*ranks):
    """A script in which each rank waits until those before it have reached the aggregator."""
    count = "$(ip netns exec switch ss -Htn state established '( sport = :7411 )' | wc -l)"
    lines = ["unset NETFOLD_JOB"]
    for index, rank in enumerate(ranks):
        lines += [f"{rank} &", f"[ {index} -ge 2 ] || until [ {count} -gt {index} ]; do :; done"]
    return "\n".join([*lines, "wait"])


@pytest.mark.forks
@pytest.mark.usefixtures("lab")
def test_two_jobs_on_the_loopback_of_two_hosts():
    rank = f"MASTER_ADDR=localhost WORLD_SIZE=2 RANK={{}} ip netns exec h{{}} {ACTOR} sum={{}}"
    script = in_turns(*(rank.format(r, host, host) for r, host in [(0, 1), (1, 2), (1, 1), (0, 2)]))
    assert succeed("lab", "star:hosts=2", "--once", "sh", "-c", script) == "ok\n" * 4


@pytest.mark.heavy
def test_two_runs_of_mpichs_mpiexec(cluster):
    aggregator = cluster.aggregator()

    def start(late):
        go = cluster.folder / "go"
        wait = f"[ $PMI_RANK != {late} ] || until [ -e {go} ]; do sleep 0.02; done"
        command = [*MPICH.split(), "-n", 2, "sh", "-c", f"{wait}; {ACTOR} sum={late + 1}"]
        # mpiexec fails if its input ends just after its ranks have.
        command = ["sh", "-c", 'exec "$@" </dev/null', "sh", *command]
        return cluster.spawn(command, NETFOLD_AGG=aggregator.address, **parse(BATCH, 0))

    jobs = Job([start(0), start(1)])
    eventually(lambda: aggregator.connections() == 2)
    (cluster.folder / "go").touch()
    assert jobs.succeed() == "ok\n" * 4


def test_with_a_name_the_master_may_be_spelled_differently(meeting):
    spellings = enumerate(["localhost", "127.0.0.1"])
    Job(
        [meeting.start(BY_HAND, r, NETFOLD_JOB="j", MASTER_ADDR=at) for r, at in spellings]
    ).succeed()


def test_one_job_with_two_ids_fails_before_the_timeout(meeting):
    def start(**more):
        own = [{"SLURM_JOB_ID": 7 + rank, "NETFOLD_TIMEOUT": 1000} | more for rank in range(2)]
        return [meeting.start(TORCHRUN, rank, **own[rank]) for rank in range(2)]

    at_daemon, at_rank_0 = start(), start(NETFOLD_AGG=None, MASTER_PORT=19630)
    ids = "'SLURM_JOB_ID=[78]'"
    Job(at_daemon + at_rank_0).expect(PEER, f"other ranks wait with {ids} where this one has {ids}")


def test_ranks_of_one_name_are_told_which_id_only_some_have(meeting):
    shared = {"NETFOLD_JOB": "j", "NETFOLD_TIMEOUT": 1000}
    ranks = [meeting.start(f"{BY_HAND} SLURM_JOB_ID=9", 0, **shared)]
    ranks.append(meeting.start(BY_HAND, 1, **shared))
    Job(ranks).expect(PEER, "'SLURM_JOB_ID=9', which this one (has|lacks)")


def test_an_unrelated_job_is_not_blamed(meeting):
    meeting.waiting(BY_HAND, 1, NETFOLD_JOB="other")
    own = meeting.start(BY_HAND, 0, NETFOLD_JOB="j", NETFOLD_JOIN_TIMEOUT=0.2)
    output = Job([own]).outcome(0).output
    assert "did not arrive" in output and "other" not in output


@pytest.mark.parametrize(
    ("inherited", "cause"),
    [(BY_HAND, "launchers disagree"), ("NETFOLD_RANK=0 NETFOLD_SIZE=2", "no unique id")],
)
def test_a_refusal_reaches_the_rank_that_matches_its_launcher(meeting, inherited, cause):
    ranks = [meeting.start(f"{inherited} {step(task, 2)}", 0) for task in range(2)]
    Job(ranks).expect(INVALID, cause)


@pytest.mark.parametrize("shared", ["MASTER_ADDR=localhost", step("{r}", 2)])
def test_twin_jobs_fail_though_they_arrive_crosswise(meeting, shared):
    """If they mixed, the first two would succeed. The stopped aggregator takes all four at once."""
    meeting.aggregator.process.send_signal(signal.SIGSTOP)
    ranks = [meeting.waiting(f"{BY_HAND} {shared}", rank) for rank in [0, 1, 1, 0]]
    meeting.aggregator.process.send_signal(signal.SIGCONT)
    Job(ranks).expect(MISMATCH, "two processes claim rank")


def test_without_a_key_the_ranks_of_one_host_meet_on_loopback(cluster):
    shared = f"{TORCHRUN} MASTER_ADDR=198.18.0.1 MASTER_PORT=19634 LOCAL_WORLD_SIZE=2"
    command = ["env", "-u", "NETFOLD_KEY_FILE", ACTOR, "sum=1"]
    Job([cluster.spawn(command, **parse(shared, rank)) for rank in range(2)]).succeed()


def test_a_keyless_rank_0_says_why_nobody_may_have_come(cluster):
    variables = parse(f"{BY_HAND} MASTER_ADDR=127.0.1.1 MASTER_PORT=19636", 0)
    command = ["env", "-u", "NETFOLD_KEY_FILE", ACTOR, "sum=1"]
    rank = cluster.spawn(command, NETFOLD_JOIN_TIMEOUT=0.2, **variables)
    Job([rank]).expect(PEER, "NETFOLD_KEY_FILE.*NETFOLD_INSECURE=1")


@pytest.mark.forks
@pytest.mark.usefixtures("lab")
def test_without_a_key_rank_0_keeps_to_loopback():
    lab = ["lab", "star:hosts=2", "--aggs", 0, "env", "-u", "NETFOLD_KEY_FILE"]
    assert netfold(*lab, ACTOR, "sum=1").stdout.count("or NETFOLD_INSECURE=1") == 2
    assert succeed(*lab, "NETFOLD_INSECURE=1", ACTOR, "sum=1") == "ok\nok\n"


# ---- torchrun's restarts ----

OUTDATED = "is from before torchrun restarted the job"


def worker(restarts, agent):
    return f"{TORCHRUN} TORCHELASTIC_RESTART_COUNT={restarts} GROUP_RANK={agent}"


def test_agents_may_have_counted_different_restarts(meeting):
    Job([meeting.start(worker(restarts=r, agent=r), r) for r in range(2)]).succeed()


@pytest.mark.parametrize(
    ("agent", "restarts", "lead", "variables"),
    [(0, 1, 0, {}), (1, 1, 2.5, {}), (1, 0, 3.5, {"NETFOLD_JOIN_TIMEOUT": 3})],
    ids=["same agent", "another agent", "equal counts"],
)
def test_a_worker_from_before_a_restart_is_refused(meeting, agent, restarts, lead, variables):
    old = Job([meeting.start(worker(0, agent), 1, "pause sum=2", **variables)])
    old.await_pause()
    time.sleep(lead)
    first = meeting.waiting(worker(restarts, 0), 0, **variables)
    old.resume()
    old.expect(MISMATCH, OUTDATED)
    Job([first, meeting.start(worker(restarts, agent), 1, **variables)]).succeed()


def test_a_replacement_takes_the_seat_of_its_predecessor(meeting):
    old = Job([meeting.waiting(worker(0, 1), 1, "sum=2")])
    replacement = meeting.start(worker(1, 1), 1)
    old.expect(MISMATCH, OUTDATED)
    Job([replacement, meeting.start(worker(1, 0), 0)]).succeed()


def test_an_older_worker_with_the_same_count_waits_to_be_replaced(meeting):
    old = Job([meeting.waiting(worker(0, 1), 1, "sum=2")])
    time.sleep(2.2)
    first = meeting.waiting(worker(0, 0), 0)
    Job([first, meeting.start(worker(1, 1), 1)]).succeed()
    old.expect(MISMATCH, OUTDATED)


def begin_attempt(run, restarts):
    """Does what torchrun's agent does, and returns the worker's variables."""
    directory = run / f"attempt_{restarts}"
    if directory.exists():
        directory.rmdir()
    directory.mkdir(parents=True)
    return f"{worker(restarts, 1)} TORCHELASTIC_ERROR_FILE={directory}/0/error.json"


@pytest.mark.parametrize("restarts", [0, 1], ids=["not counted", "counted"])
def test_a_waiting_worker_sees_that_it_is_replaced(meeting, tmp_path, restarts):
    old = Job([meeting.waiting(begin_attempt(tmp_path / "run", 0), 1, "sum=2")])
    time.sleep(0.2)  # Closer dates count as equal.
    variables = begin_attempt(tmp_path / "run", restarts)
    old.expect(MISMATCH, "torchrun has replaced it")
    Job([meeting.start(worker(0, 0), 0), meeting.start(variables, 1)]).succeed()


def test_a_worker_that_is_not_below_the_agent_is_refused(cluster, closed_address):
    """The shell stands for the process that adopts orphans: it is older than the attempt."""
    script = 'sleep 0.2; mkdir attempt_0; env $OWN "$PROGRAM" sum=1; exit'
    own = f"{worker(0, 1).format(r=1)} TORCHELASTIC_ERROR_FILE=./attempt_0/0/error.json"
    variables = {
        "OWN": own,
        "PROGRAM": ACTOR,
        "AT": cluster.folder,
        "NETFOLD_AGG": closed_address,
    }
    shell = cluster.spawn(["sh", "-c", f'cd "$AT"; {script}'], **variables)
    Job([shell]).expect(MISMATCH, "it has ended")


@pytest.mark.heavy
def test_a_real_restart_under_netfold_run(tmp_path):
    """The first attempt's rank 1 leaves a process behind, which waits for a rank 0."""
    left = tmp_path / "left"
    leave = f'setsid {ACTOR} sum=2 > {left} & until [ -n "$({{}})" ]; do sleep 0.02; done; exit 1'
    seated = 'ss -Htn state established "( sport = :${NETFOLD_AGG#*:} )"'
    first = f"[ $RANK = 0 ] && exec sleep 99; {leave.replace('{}', seated)}"
    script = f"[ $TORCHELASTIC_RESTART_COUNT = 1 ] && exec {ACTOR} sum=1; {first}"
    torchrun = f"{sys.executable} -m torch.distributed.run --standalone --local-addr 127.0.0.1"
    launch = shlex.split(f"{torchrun} --nproc-per-node 2 --max-restarts 1 --no-python")
    assert succeed("run", "-n", 1, *launch, "sh", "-c", script).count("ok") == 2
    assert OUTDATED in left.read_text()
