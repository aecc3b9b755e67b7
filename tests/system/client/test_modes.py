"""Reproducible sums, the wire's forms, sparse vectors and threads, in the real programs."""

import json

import pytest

from harness import ACTOR, INVALID, MISMATCH, NETFOLD, SYSTEM, firewall, succeed, values

MODES = {
    "default": {},
    "off": {"NETFOLD_REPRODUCIBLE": "off"},
    "ordered": {"NETFOLD_REPRODUCIBLE": "ordered"},
    "invariant": {"NETFOLD_REPRODUCIBLE": " Invariant\r"},
    "bf16": {"NETFOLD_WIRE": "BF16", "NETFOLD_REPRODUCIBLE": "ordered"},
    "fixed32": {"NETFOLD_WIRE": "fixed32"},
    "int8": {"NETFOLD_WIRE": "int8"},
    "int4": {"NETFOLD_WIRE": "int4", "NETFOLD_REPRODUCIBLE": "off"},
    "compressed": {"NETFOLD_COMPRESS": "On"},
}


@pytest.mark.parametrize(
    ("mode", "copies"),
    [
        ("ordered", 1),
        ("invariant", 2),
        ("bf16", 0.5),
        ("fixed32", 1),
        ("int8", 0.267),
        ("int4", 0.1415),
    ],
)
@pytest.mark.single_threaded
def test_the_aggregator_folds_each_mode(cluster, mode, copies):
    aggregator = cluster.aggregator()
    cluster.job(3, "sum=500000", [aggregator], **MODES[mode]).succeed()
    assert aggregator.folded() == pytest.approx(3 * 2_000_000 * copies, rel=0.005)
    cluster.job(3, "every=3001 burst=9 sparse=8", [aggregator], **MODES[mode]).succeed()


@pytest.mark.forks
@pytest.mark.single_threaded
def test_invariant_sums_have_the_same_bits_on_any_hosts(lab):
    def hashes(mode):
        plans = [
            ["star:hosts=6"],
            ["star:hosts=6,mtu=9000", "--aggs", 0],
            ["star:hosts=2,mtu=1280", "--per-host", 3, "--aggs", 2],
        ]
        settings = MODES[mode] | {"NETFOLD_SHM": "on"}
        outputs = [succeed("lab", *plan, ACTOR, "inexact=100000", **settings) for plan in plans]
        return [set(values("hash", output)) for output in outputs]

    invariant, ordered = hashes("invariant"), hashes("ordered")
    assert invariant[0] == invariant[1] == invariant[2] and len(invariant[0]) == 1
    assert ordered[0] == ordered[1] != ordered[2]  # the first two have the same hosts


@pytest.mark.forks
@pytest.mark.single_threaded
@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_a_quantized_run_repeats_on_any_network(lab, mode):
    """The ranks of a run agree, and its two calls round with different noise."""
    plans = [
        ["star:hosts=3,loss=1%", "--aggs", 1],
        ["star:hosts=3,mtu=9000", "--aggs", 0],
        ["star:hosts=3,mtu=1280", "--aggs", 2, "--threads", 2],
    ]
    script = ["--per-host", 2, ACTOR, "inexact=1000001", "inexact=1000001"]
    settings = MODES[mode] | {"NETFOLD_SHM": "on", "NETFOLD_SPLIT": "auto"}
    runs = [sorted(values("hash", succeed("lab", *plan, *script, **settings))) for plan in plans]
    assert runs[0] == runs[1] == runs[2] and len(runs[0]) == 12 and len(set(runs[0])) == 2


def test_small_sums_stay_exact_and_large_ones_count_their_saving(cluster):
    aggregator = cluster.aggregator()
    settings = MODES["int8"] | {"NETFOLD_COMPRESS": "off", "NETFOLD_SHM": "off"}
    small = "inexact=4096 counter=saved_bytes"
    assert cluster.job(3, small, [aggregator], **settings).succeed() == (
        cluster.job(3, small, [aggregator], **settings | {"NETFOLD_WIRE": "native"}).succeed()
    )
    script = "inexact=4097 counter=saved_bytes counter=contributed_bytes"
    output = cluster.job(3, script, [aggregator], **settings).succeed()
    saved, sent = values("saved_bytes", output), values("contributed_bytes", output)
    assert saved == [4 * 4097 - sent[0]] * 3 and sent[0] < 4500
    assert aggregator.metrics()["netfold_saved_bytes_total"] == sum(saved)


@pytest.mark.parametrize(
    ("mode", "variable"), [("ordered", "REPRODUCIBLE"), ("fixed32", "WIRE"), ("int8", "WIRE")]
)
def test_ranks_must_agree_on_the_modes(cluster, mode, variable):
    job = cluster.job(3, "join", [cluster.aggregator()], odd=MODES[mode])
    job.expect(MISMATCH, f"disagree on NETFOLD_{variable}: .*{mode}")


def test_a_mismatch_is_named_in_the_callers_terms(cluster):
    job = cluster.job(2, "1:type=11 sum=9", [cluster.aggregator()], **MODES["invariant"])
    job.expect(MISMATCH, r"the count, type, operator or root \(rank \d passed 9, float(32|64), sum")


def test_invariant_refuses_a_lossy_wire(cluster):
    job = cluster.job(1, "join", [], **MODES["invariant"], NETFOLD_WIRE="bf16")
    job.expect(INVALID, "invariant cannot go with NETFOLD_WIRE=bf16")


@pytest.mark.single_threaded
def test_the_aggregator_folds_sparse_pairs(cluster):
    def bench(density):
        aggregator = cluster.aggregator()
        settings = f"NETFOLD_AGG={aggregator.address} NETFOLD_REPRODUCIBLE=off"
        command = f"{settings} exec $0 bench allreduce --json"
        flags = f"-b 4M -e 4M -n 1 -w 0 --density {density}"
        rank = ["sh", "-c", f"{command} {flags}", NETFOLD]
        output = succeed("run", "-n", 4, "--aggs", 0, *rank, NETFOLD_KEY_FILE=cluster.key)
        assert json.loads(output)["results"][0]["out_of_place"]["wrong"] == 0
        return aggregator.metrics()

    entries = 2 * 4 * 2**20  # at full density, in two calls on four ranks
    thin, thick = bench("2%"), bench("50%")
    assert 6 < thin["netfold_folded_bytes_total"] / (0.02 * entries) < 8.2  # bytes in a pair
    assert thin["netfold_spilled_pairs_total"] > 0 == thin["netfold_dense_blocks_total"]
    assert thick["netfold_dense_blocks_total"] > 0
    assert thick["netfold_result_bytes_total"] < 1.1 * entries * 4


@pytest.mark.forks
@pytest.mark.parametrize("mode", MODES)
def test_every_mode_under_loss_on_deep_trees(lab, mode):
    script = ["sum=300000", "sparse=6", "counter=resent_bytes"]
    flags = ["--per-host", 2, "--threads", 2]
    rule = "meta l4proto udp numgen random mod 100 lt 5 drop"
    lossy = f"{firewall(rule)}; {firewall(rule, 'output')}"
    rank = ["sh", "-ec", f'[ $LOCAL_RANK = 1 ] || {{ {lossy}; }}; exec "$@"', "sh", ACTOR]
    settings = MODES[mode] | {"NETFOLD_SHM": "on"}
    output = succeed("lab", "star:hosts=3,gso=off", *flags, *rank, *script, **settings)
    assert sum(values("resent_bytes", output)) > 0


@pytest.mark.parametrize(("threads", "buffer"), [(2, None), (3, "64KiB")])
def test_a_job_spreads_over_the_aggregators_threads(cluster, threads, buffer):
    aggregator = cluster.aggregator("--threads", threads, NETFOLD_SOCKET_BUFFER=buffer)
    cluster.job(4, "sum=3000000", [aggregator]).succeed()
    metrics = aggregator.metrics()
    shares = [value for name, value in metrics.items() if "thread_folded_bytes" in name]
    assert shares == pytest.approx([4 * 12e6 / threads] * threads, rel=0.01)
    jobs = [cluster.job(size, "burst=9 sparse=4", [aggregator]) for size in (1, 2, 3)]
    for job in jobs:
        job.succeed()
    assert aggregator.metrics()['netfold_packets_dropped_total{reason="malformed"}'] == 0


def test_little_memory_gives_fewer_threads_or_a_clear_error(cluster):
    aggregator = cluster.aggregator("--threads", 4, "--job-memory", "64KiB")
    cluster.job(4, "sum=100000", [aggregator]).succeed()
    job = cluster.job(4, "join", [aggregator], NETFOLD_LANES=4, NETFOLD_REQUIRE=1)
    job.expect(SYSTEM, "its --job-memory is too little for 4 lanes")
    outcomes = cluster.job(4, "sum=100000", [aggregator], NETFOLD_LANES=4).expect(0)
    assert "too little for 4 lanes" in outcomes[0].log


@pytest.mark.forks
@pytest.mark.single_threaded
def test_sums_keep_their_bits_with_any_aggregators_and_lanes(lab):
    def hashes(*flags, **settings):
        script = ["inexact=300000", "repeat=3"]
        command = ["lab", "star:hosts=3", "--per-host", 3, *flags, ACTOR, *script]
        return set(values("hash", succeed(*command, NETFOLD_SHM="on", **settings)))

    alone = hashes("--aggs", 0)
    assert len(alone) == 1
    assert alone == hashes("--aggs", 1, NETFOLD_SPLIT="auto")
    assert alone == hashes("--aggs", 2, "--threads", 2, NETFOLD_SPLIT="equal")
