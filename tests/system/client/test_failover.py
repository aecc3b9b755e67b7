"""Jobs that lose an aggregator or a rank, and go on. The actor checks every result."""

import signal

import pytest

from harness import ACTOR, PEER, eventually, firewall, freeze, netfold, succeed, values


@pytest.mark.parametrize(
    ("aggregators", "variables"),
    [
        (1, {}),
        (2, {"NETFOLD_SPLIT": "auto"}),
        (1, {"NETFOLD_SHM": "on"}),
        (1, {"NETFOLD_REPRODUCIBLE": "invariant", "step": "steady"}),
        (1, {"NETFOLD_COMPRESS": "on", "step": "steady"}),
    ],
    ids=["one", "two", "shared memory", "invariant", "compressed"],
)
def test_a_killed_aggregator_is_left_and_taken_back(cluster, aggregators, variables):
    daemons = [cluster.aggregator() for _ in range(aggregators)]
    job = cluster.busy(3, daemons, **variables)
    victim = daemons[0]
    for _ in range(2):
        victim.await_folding()
        victim.kill()
        victim = cluster.aggregator(listen=victim.address)
    victim.await_folding()
    result = job.finish()
    assert result["failovers"] >= 2 and result["replans"] >= 2
    assert result["log"].count(f"running without aggregator {victim.address}") == 2
    assert result["log"].count(f"aggregator {victim.address} is back") == 2


@pytest.mark.parametrize(
    ("wire", "step"), [("native", "steady"), ("bf16", "steady"), ("int4", "busy")]
)
def test_sums_keep_their_bits_through_a_failover(cluster, wire, step):
    """Ranks 0, 2, 3 and 5 share a host, and the others each have their own.

    Each call of a quantized wire rounds with other noise, so that one sums exact values.
    """
    aggregator = cluster.aggregator()
    hosts = [{"NETFOLD_SHM": "off" if rank in (1, 4) else "on"} for rank in range(6)]
    job = cluster.busy(6, [aggregator], step=step, each=hosts, NETFOLD_WIRE=wire)
    aggregator.await_folding()
    aggregator.kill()
    cluster.aggregator(listen=aggregator.address).await_folding()
    assert job.finish()["failovers"] == 1


def test_a_job_ends_without_its_aggregator(cluster):
    aggregator = cluster.aggregator()
    script = "sum=1000 pause every=3000 sparse=3 counter=offloaded_bytes"
    job = cluster.job(3, script, [aggregator], NETFOLD_REQUIRE=1)
    job.await_pause()
    aggregator.kill()
    assert b"running without aggregator" in job.ranks[0].stderr.readline()
    job.resume()
    assert all(count < 100_000 for count in values("offloaded_bytes", job.succeed()))


def test_a_frozen_aggregator_is_left_and_taken_back(cluster):
    aggregator = cluster.aggregator()
    job = cluster.busy(3, [aggregator])
    freeze(aggregator.process)
    assert b"running without aggregator" in job.ranks[0].stderr.readline()
    aggregator.process.send_signal(signal.SIGCONT)
    assert b"is back" in job.ranks[0].stderr.readline()
    aggregator.await_folding()
    assert job.finish()["failovers"] == 1


def test_an_aggregator_that_starts_late_is_used(cluster):
    first, late = cluster.aggregator(), cluster.aggregator()
    late.kill()
    job = cluster.busy(2, [first, late])
    cluster.aggregator(listen=late.address).await_folding()
    assert job.finish()["failovers"] == 0


def test_draining_disturbs_no_job(cluster):
    aggregator = cluster.aggregator("--drain-time", "10min")
    busy = cluster.busy(3, [aggregator])
    idle = cluster.job(2, "sum=10 pause sum=10 counter=failovers", [aggregator])
    idle.await_pause()
    aggregator.process.terminate()
    assert aggregator.process.wait(timeout=60) == 0
    cluster.aggregator(listen=aggregator.address).await_folding()
    idle.resume()
    assert values("failovers", idle.succeed()) == [0, 0]
    result = busy.finish()
    assert result["failovers"] == 0 and result["replans"] == 2


def test_draining_shows_and_has_an_end(cluster):
    aggregator = cluster.aggregator("--drain-time", "10min")
    job = cluster.busy(2, [aggregator])
    assert aggregator.get("/healthz") == (200, "ok\n")
    freeze(job.ranks[0])
    aggregator.process.terminate()
    eventually(lambda: aggregator.get("/healthz") == (503, "draining\n"))
    aggregator.process.terminate()
    assert aggregator.process.wait(timeout=60) == 0
    job.ranks[0].send_signal(signal.SIGCONT)
    job.finish()


def test_ranks_meet_again_if_their_meeting_point_dies(cluster):
    first, second = cluster.aggregator(), cluster.aggregator()
    job = cluster.job(2, "1:pause sum=1000", [first, second])
    eventually(lambda: first.connections() > 0)
    first.kill()
    job.resume(job.ranks[1:])
    job.succeed()
    assert second.folded() == 8000


@pytest.mark.forks
@pytest.mark.usefixtures("lab")
def test_one_rank_is_cut_off_from_a_tree_of_aggregators():
    cut = firewall("udp dport 7411 drop", "output")
    script = ["sum=300000", f"2:system={cut}", "sum=300000", "repeat=20", "counter=failovers"]
    output = succeed("lab", "leafspine:leaves=2,spines=2,hosts=2", ACTOR, *script)
    assert min(values("failovers", output)) >= 1


@pytest.mark.forks
@pytest.mark.usefixtures("lab")
def test_an_aggregator_is_not_taken_back_while_only_udp_reaches_it():
    """As after a cut, when TCP is still backing off."""
    cuts = [f"0:system={firewall('tcp dport 7411 drop', 'output')}"]
    cuts += [f"1:system={firewall('udp dport 7411 drop', 'output')}"]
    mended = ["1:system=nft flush ruleset", "sleep=2", "sum=1000", "counter=failovers"]
    output = succeed("lab", "star:hosts=2", ACTOR, "sum=1000", *cuts, "sum=300000", *mended)
    assert values("failovers", output) == [1, 1]


@pytest.mark.parametrize(
    ("size", "victims"), [(3, [2]), (3, [0]), (5, [0, 1]), (5, [0, 1, 2, 4]), (2, [1])], ids=str
)
def test_the_survivors_shrink_and_go_on(cluster, size, victims):
    aggregator = cluster.aggregator()
    job = cluster.job(size, "sum=10 pause survive sum=1000 counter=offloaded_bytes", [aggregator])
    job.await_pause()
    for victim in victims:
        job.ranks[victim].kill()
        job.ranks[victim].wait()
    survivors = [rank for rank in range(size) if rank not in victims]
    job.resume([job.ranks[rank] for rank in survivors])
    for new, outcome in enumerate(job.expect(0, f"failed: rank {victims} is dead", survivors)):
        assert f"rank {new} of {len(survivors)}\n" in outcome.output
        assert values("offloaded_bytes", outcome.output) == [4000]


def test_a_frozen_rank_is_left_out_for_good(cluster):
    script = f"sum=10 1:raise={signal.SIGSTOP:d} survive sum=1000"
    job = cluster.job(3, script, [cluster.aggregator()], NETFOLD_TIMEOUT=3)
    job.expect(0, "rank 1 is dead: it has been silent.*\nrank . of 2", [0, 2])
    job.ranks[1].send_signal(signal.SIGCONT)
    job.expect(PEER, "the other ranks go on without this one", [1])


def test_a_survivor_that_never_shrinks_is_named(cluster):
    script = f"sum=10 2:pause 3:raise={signal.SIGKILL:d} survive"
    job = cluster.job(4, script, [cluster.aggregator()], NETFOLD_JOIN_TIMEOUT=5)
    job.expect(PEER, "rank 2 is alive, but did not shrink the job within 5 s", [0, 1])


def test_a_second_frozen_rank_starts_no_job_of_its_own(cluster):
    stop = f"raise={signal.SIGSTOP:d}"
    job = cluster.job(
        4, f"sum=10 1:{stop} 2:{stop} survive sum=10", [cluster.aggregator()], NETFOLD_TIMEOUT=3
    )
    job.expect(0, "rank . of 2", [0, 3])
    for rank in (2, 1):
        job.ranks[rank].send_signal(signal.SIGCONT)
    job.expect(PEER, "(gone|go) on without", [1, 2])


def test_a_tie_goes_to_the_lowest_rank(cluster):
    def freeze_one(frozen):
        script = f"sum=10 {frozen}:raise={signal.SIGSTOP:d} survive sum=10"
        return cluster.job(2, script, [aggregator], NETFOLD_TIMEOUT=2)

    aggregator = cluster.aggregator()
    lower, higher = freeze_one(1), freeze_one(0)
    lower.expect(0, "rank 0 of 1", [0])
    higher.expect(PEER, "no majority: they are 1 of the 2 ranks .* with rank 0", [1])


@pytest.mark.forks
@pytest.mark.usefixtures("lab")
@pytest.mark.parametrize(
    ("cut_off", "going_on"), [([0], 3), ([2, 3], 2)], ids=["rank 0 alone", "halves"]
)
def test_only_one_side_of_a_split_goes_on(cut_off, going_on):
    sides = [cut_off, [rank for rank in range(4) if rank not in cut_off]]
    cuts = [
        f"{rank}:system={firewall(f'ip saddr h{other + 1} meta l4proto tcp drop')}"
        for side, others in (sides, sides[::-1])
        for rank in side
        for other in others
    ]
    script = [ACTOR, "sum=1", *cuts, "survive", "sum=10"]
    output = netfold("lab", "star:hosts=4", *script, NETFOLD_TIMEOUT=1).stdout
    assert output.count(f" of {going_on}\n") == output.count("ok\n") == going_on, output


@pytest.mark.forks
@pytest.mark.usefixtures("lab")
@pytest.mark.parametrize("others", ["still run", "have finished"])
def test_a_rank_that_was_cut_off_does_not_go_on_after_the_split_heals(tmp_path, others):
    """Rank 0 shrinks last, when the others' old job is gone."""

    def wait_for(*names):
        files = " -a ".join(f"-e {tmp_path / name}" for name in names)
        return f"system=until [ {files} ]; do sleep 0.02; done"

    cut = [f"0:system={firewall('meta l4proto tcp drop', hook)}" for hook in ("input", "output")]
    heal = [f"0:{wait_for('1', '2')}", "0:system=nft flush ruleset"]
    if others == "still run":  # A death fails the job, so that only their ports show them alive.
        death = [f"3:raise={signal.SIGKILL:d}", wait_for("3")]
        hosts, before = 4, [*death, *cut, f"0:system=touch {tmp_path}/cut", wait_for("cut")]
        after = [f"system=touch {tmp_path}/$RANK", wait_for("0")]
    else:
        hosts, before, after = 3, cut, []
    wrapper = ["sh", "-c", f'"$@"; touch {tmp_path}/$RANK', "sh", ACTOR]
    script = ["sum=1", *before, *heal, "survive", *after]
    output = succeed("lab", f"star:hosts={hosts}", *wrapper, *script, NETFOLD_TIMEOUT=2)
    assert output.count(" of 2\n") == 2 and output.count("ok\n") == 2, output
