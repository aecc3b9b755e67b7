"""Kernels and paths that accept a feature and then break it."""

import json
import re

import pytest

from harness import (
    ACTOR,
    INVALID,
    NETFOLD,
    SYSTEM,
    UNCOMPRESSED,
    firewall,
    netfold,
    values,
)

SUM = "sum=1000000 counter=resent_bytes"
SUM_BYTES = 4_000_000
PLANS = pytest.mark.parametrize("aggregators", [0, 1])
PATH_WARNING = "a path of the job drops UDP batches"


def findings(output):
    return {each["check"]: each for each in json.loads(output)["checks"]}


def lost_little(output):
    return max(values("resent_bytes", output)) < SUM_BYTES / 10


@pytest.mark.heavy
class TestKernels:
    @pytest.mark.parametrize("fault", ["refuses-batches", "drops-batches", "merges-batches"])
    def test_broken_batches_show_before_any_is_sent(self, cluster, faulty_kernel, fault):
        aggregator = cluster.aggregator(**faulty_kernel(fault))
        job = cluster.job(2, SUM, [aggregator], **faulty_kernel(fault), **UNCOMPRESSED)
        leader = job.expect(0, "ok")[0]
        assert lost_little(leader.output) and PATH_WARNING not in leader.log
        assert aggregator.folded() == 2 * SUM_BYTES and aggregator.events("sending single packets")

    def test_a_batch_that_a_driver_refuses_is_not_lost(self, cluster, faulty_kernel):
        kernel = faulty_kernel("driver refuses-batches")
        aggregator = cluster.aggregator(**kernel)
        leader = cluster.job(2, SUM, [aggregator], **kernel, **UNCOMPRESSED).expect(0, "ok")[0]
        assert lost_little(leader.output) and PATH_WARNING not in leader.log
        assert aggregator.metrics()["netfold_packets_unsent_total"] == 0

    @pytest.mark.parametrize("culprit", ["rank", "aggregator"])
    def test_a_driver_that_drops_batches_shows_on_the_path(self, cluster, faulty_kernel, culprit):
        kernel = {"rank": {}, "aggregator": {}} | {culprit: faulty_kernel("driver drops-batches")}
        aggregator = cluster.aggregator(**kernel["aggregator"])
        job = cluster.job(3, SUM, [aggregator], odd=kernel["rank"], **UNCOMPRESSED)
        outcomes = job.expect(0, "ok")
        assert all(lost_little(each.output) for each in outcomes)
        assert PATH_WARNING in outcomes[0].log
        assert aggregator.metrics()["netfold_resent_bytes_total"] < SUM_BYTES / 10

    @pytest.mark.parametrize("verb", ["ignores", "refuses"])
    def test_an_aggregator_without_the_filter(self, cluster, faulty_kernel, verb):
        aggregator = cluster.aggregator("--threads", 4, **faulty_kernel(f"{verb}-filter"))
        cluster.job(4, SUM, [aggregator], NETFOLD_LANES=4, **UNCOMPRESSED).succeed()
        assert aggregator.folded() == 4 * SUM_BYTES
        assert verb in aggregator.events("folding on one socket and one thread")[0]["reason"]

    @pytest.mark.parametrize("call", ["memfd_create", "mmap", "descriptor"])
    def test_refused_shared_memory_leaves_sockets(self, cluster, faulty_kernel, call):
        aggregator = cluster.aggregator()
        each = [faulty_kernel(call)]
        job = cluster.job(3, SUM, [aggregator], each=each, NETFOLD_SHM="on", **UNCOMPRESSED)
        assert f"{call} is refused" in job.expect(0, "ok")[0].log
        assert aggregator.folded() == 2 * SUM_BYTES  # The other two still share theirs.

    def test_a_sandbox_that_hides_the_interfaces(self, cluster, faulty_kernel):
        kernel, aggregators = faulty_kernel("getifaddrs"), [cluster.aggregator()]
        cluster.job(2, "sum=9", aggregators, NCCL_SOCKET_IFNAME="lo", **kernel).succeed()
        job = cluster.job(2, "sum=9", aggregators, NETFOLD_IFACE="lo", **kernel)
        job.expect(SYSTEM, "cannot list interfaces")

    def test_the_doctor_tries_each(self, faulty_kernel):
        checks = ["offloads", "steering", "memory"]
        broken = faulty_kernel("drops-batches ignores-filter memfd_create")
        for kernel, result in [({}, "ok"), (broken, "warning")]:
            found = findings(netfold("doctor", "--json", NETFOLD_SHM="on", **kernel).stdout)
            assert [found[check]["result"] for check in checks] == [result] * len(checks)


def test_a_dscp_is_checked(cluster):
    cluster.job(1, "sum=1", [], NETFOLD_DSCP=64).expect(INVALID, "NETFOLD_DSCP.* 0 to 63")
    assert "NETFOLD_DSCP" in netfold("agg", NETFOLD_DSCP="high").stderr


def sum_in_the_lab(setup, topology="star:hosts=2", aggregators=1, **variables):
    """The last host runs the command first. Returns the output, with that host's rules last."""
    script = f'[ $NETFOLD_RANK = 1 ] && {setup}; "$@" && nft list ruleset'
    rank = ["sh", "-c", script, "sh", ACTOR, *SUM.split(), "counter=backoffs"]
    done = netfold("lab", topology, "--aggs", aggregators, *rank, **UNCOMPRESSED | variables)
    assert done.returncode == 0 and done.stdout.count("ok\n") == 2, done.stdout + done.stderr
    return done


def counted_bytes(output):
    return [int(each) for each in re.findall(r"counter packets \d+ bytes (\d+)", output)]


def both_ways(rule):
    return f"{firewall(rule)} && {firewall(rule, 'output')}"


@pytest.mark.forks
@pytest.mark.heavy
@pytest.mark.usefixtures("lab")
class TestPaths:
    @pytest.mark.parametrize(
        ("header", "topology"), [("ip", "star:hosts=2"), ("ip6", "star:hosts=2,ipv6=on")]
    )
    def test_a_sound_path_gets_batches_with_ecn_and_the_dscp(self, header, topology):
        rule = f"meta l4proto udp meta length gt 2000 {header} dscp 26 {header} ecn ect0 counter"
        counts = counted_bytes(sum_in_the_lab(both_ways(rule), topology, NETFOLD_DSCP=26).stdout)
        assert len(counts) == 2 and min(counts) > SUM_BYTES / 2

    @PLANS
    @pytest.mark.parametrize("hook", ["input", "output"])
    def test_a_path_that_drops_ect(self, hook, aggregators):
        rule = firewall("ip ecn ect0 counter drop", hook)
        output = sum_in_the_lab(rule, aggregators=aggregators).stdout
        assert lost_little(output) and 0 < counted_bytes(output)[0] < 20_000

    @pytest.mark.parametrize("victims", ["ip ecn ect0", "meta l4proto udp"])
    def test_a_path_that_marks_everything(self, victims):
        output = sum_in_the_lab(both_ways(f"{victims} ip ecn set ce")).stdout
        assert max(values("backoffs", output)) < 10

    def test_marks_count_on_a_sound_path(self):
        output = sum_in_the_lab(firewall("ip ecn ect0 meta length gt 1000 ip ecn set ce")).stdout
        assert max(values("backoffs", output)) > 30

    @PLANS
    def test_a_path_that_drops_batches(self, aggregators):
        rule = firewall("meta l4proto udp meta length gt 1500 drop")
        done = sum_in_the_lab(rule, aggregators=aggregators)
        assert lost_little(done.stdout) and PATH_WARNING in done.stderr

    def test_a_black_hole_that_drops_batches_too(self):
        rule = firewall("meta l4proto udp meta length gt 1000 drop")
        script = ["sum=2000000", f"1:system={rule}", "sum=2000000"]
        done = netfold("lab", "star:hosts=3", ACTOR, *script, NETFOLD_TIMEOUT=3, **UNCOMPRESSED)
        assert done.stdout.count("ok\n") == 3, done.stdout + done.stderr

    @pytest.mark.parametrize(
        ("rule", "warnings"),
        [
            ("counter", []),
            ("meta l4proto udp meta length gt 1500 drop", ["batches"]),
            ("ip ecn ect0 drop", ["ecn"]),
            ("ip ecn set not-ect ip dscp set 0", ["ecn", "dscp"]),
        ],
    )
    def test_the_doctor_tries_the_path(self, rule, warnings):
        command = f"{firewall(rule, 'output')}; {NETFOLD} doctor --json"
        found = findings(
            netfold("lab", "star:hosts=1", "sh", "-c", command, NETFOLD_DSCP=10).stdout
        )
        checks = ["batches", "ecn", "dscp"]
        assert [check for check in checks if found[check]["result"] != "ok"] == warnings
