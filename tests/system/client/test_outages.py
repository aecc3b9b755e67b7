"""Jobs that must go on: through outages, resets and a falling MTU, and while daemons restart."""

import random
import signal
import socket

import pytest

from harness import ACTOR, eventually, firewall, freeze, succeed, values

SUMS = ["sum=100000"] * 8  # Half a second, on these links.
# A new plan is validated first, and begins at a later operation.
REPLANNED = [*SUMS[:2], "sleep=2", *SUMS]
LINKS = "star:hosts=4,rate=50Mbit"
PLANS = pytest.mark.parametrize("aggregators", [0, 1])
in_the_lab = [pytest.mark.forks, pytest.mark.usefixtures("lab")]


def outage(seconds):
    """The kernel ends it, by the timeout of a set's elements, so it is never longer than asked."""
    elements = ", ".join(f"{each} timeout {round(1000 * seconds)}ms" for each in ("tcp", "udp"))
    rules = ["add table inet t", "add set inet t cut { type inet_proto; flags timeout; }"]
    for hook in ("input", "output"):
        rules += [f"add chain inet t {hook} {{ type filter hook {hook} priority 0; }}"]
        rules += [f"add rule inet t {hook} meta l4proto @cut drop"]
    return f"nft '{'; '.join(rules)}; add element inet t cut {{ {elements} }}'"


def run_through(fault, victim, aggregators, delay=0.1, then=SUMS[:2], **variables):
    """The victim's host has the fault, while the job sums. Returns the ranks' output."""
    background = f"{victim}:system=(sleep {delay}; {fault}; touch $DONE) &"
    waiting = f"{victim}:system=until [ -e $DONE ]; do sleep 0.01; done"
    script = ["sum=1", background, *SUMS, waiting, *then, "counter=replans"]
    wrapper = ["sh", "-c", 'export DONE=$(mktemp -u); "$@"; s=$?; rm -f $DONE; exit $s', "sh"]
    lab = ["lab", LINKS, "--aggs", aggregators, *wrapper, ACTOR, *script]
    output = succeed(*lab, **variables)
    assert output.count("ok\n") == 4, output
    return output


class TestInTheLab:
    pytestmark = in_the_lab

    @pytest.mark.heavy
    @pytest.mark.parametrize(("victim", "aggregators"), [(0, 1), (2, 0)])
    def test_an_outage_shorter_than_the_timeout(self, victim, aggregators):
        run_through(outage(4), victim, aggregators, NETFOLD_TIMEOUT=6)

    @pytest.mark.heavy
    @pytest.mark.long
    @pytest.mark.parametrize("seed", range(50))
    def test_an_outage_of_90_percent_of_the_timeout_at_a_random_moment(self, seed):
        draw = random.Random(seed)
        victim, aggregators = draw.randrange(4), draw.randrange(2)
        run_through(outage(4.5), victim, aggregators, draw.uniform(0, 1), NETFOLD_TIMEOUT=5)

    @pytest.mark.parametrize("victim", [0, 2])
    def test_every_connection_of_a_host_is_reset(self, victim):
        """The rule counts what it resets. Connections that are made later pass."""
        ports = '{sub(/.*:/, "", $3); sub(/.*:/, "", $4); print $4 " . " $3 ","}'
        pairs = f"$(ss -Htn state established | awk '{ports}')"
        chain = "add table inet t; add chain inet t i { type filter hook input priority 0; }"
        rule = (
            f"add rule inet t i tcp sport . tcp dport {{ {pairs} }} counter reject with tcp reset"
        )
        seen = "nft list ruleset | grep -q 'packets [1-9]'"
        fault = f'nft "{chain}; $(echo {rule})"; until {seen}; do sleep 0.05; done'
        run_through(fault, victim, 1, NETFOLD_TIMEOUT=4)

    @pytest.mark.heavy
    @PLANS
    def test_the_mtu_falls_without_a_word(self, aggregators):
        fault = firewall("meta l4proto udp meta length gt 1400 drop")
        output = run_through(
            fault, 2, aggregators, then=REPLANNED, NETFOLD_GSO="off", NETFOLD_TIMEOUT=4
        )
        assert min(values("replans", output)) >= 1

    @pytest.mark.heavy
    def test_a_path_begins_to_drop_ect(self):
        run_through(firewall("ip ecn ect0 drop"), 2, 1, then=SUMS, NETFOLD_TIMEOUT=4)

    @pytest.mark.heavy
    def test_a_host_lowers_its_own_mtu(self):
        output = run_through("ip link set eth0 mtu 1300", 1, 1, then=REPLANNED, NETFOLD_TIMEOUT=4)
        assert min(values("replans", output)) >= 1


def is_meeting_at_rank_0(master):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", master["MASTER_PORT"] + 1)) == 0


@pytest.mark.parametrize("fault", ["down", "frozen"])
def test_a_daemon_comes_back_while_the_job_gathers(cluster, master, fault):
    """Two ranks have gone on to rank 0's server by then, and the others never do."""
    aggregator = cluster.aggregator()
    aggregator.kill() if fault == "down" else freeze(aggregator.process)
    job = cluster.job(4, "2:pause 3:pause sum=1000", [aggregator], **master)
    job.await_pause(job.ranks[2:])
    eventually(lambda: is_meeting_at_rank_0(master))
    if fault == "down":
        cluster.aggregator(listen=aggregator.address)
    else:
        aggregator.process.send_signal(signal.SIGCONT)
    job.resume(job.ranks[2:])
    job.succeed()


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_a_daemon_goes_while_the_job_gathers(cluster, master, fault):
    aggregator = cluster.aggregator()
    job = cluster.job(3, "2:pause sum=1000", [aggregator], NETFOLD_TIMEOUT=8, **master)
    job.await_pause(job.ranks[2:])
    eventually(lambda: aggregator.connections() == 2)
    aggregator.kill() if fault == "killed" else freeze(aggregator.process)
    job.resume(job.ranks[2:])
    assert f"running without aggregator {aggregator.address}" in job.expect(0, "ok")[0].log


def test_a_frozen_first_daemon_is_not_waited_for(cluster):
    """With this timeout, waiting for it would outlast the test."""
    frozen, working = cluster.aggregator(), cluster.aggregator()
    freeze(frozen.process)
    cluster.job(2, "sum=1000", [frozen, working], NETFOLD_TIMEOUT=3000).succeed()
    assert working.folded() == 8000
