"""The NCCL plugin's net, driven as NCCL's proxy drives it, and its choice of interfaces."""

import json
import re
import signal

import pytest

from harness import HANG_TIMEOUT, RANKS_BUILD, check_sanitizers, execute, netfold, succeed, values

PROGRAM = RANKS_BUILD / "tests" / "nccl-net"
LOOPBACK = {
    "NCCL_SOCKET_IFNAME": "=lo",
    "NCCL_NET": "netfold",
    "NCCL_SOCKET_NTHREADS": 2,
    "CORES": 4,
}
DECLINED = "exited with status 3"
REMOTE_ERROR = 6
FOREVER = 1000 * HANG_TIMEOUT  # in milliseconds
VERSIONS = pytest.mark.parametrize("version", [8, 11])
THREADS = pytest.mark.parametrize("threads", [0, 2])


def run(case, version=11, **variables):
    done = execute([PROGRAM, version, case], **LOOPBACK | variables)
    assert done.returncode == 0, done.stderr
    return done


def warnings(done):
    return re.findall(r"^WARN netfold: (.*)", done.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    ("version", "threads", "per_thread", "sockets"),
    [(8, 2, None, 3), (11, 2, None, 3), (11, 0, None, 1), (8, 3, 2, 7), (11, 99, 99, 65)],
)
def test_messages_arrive_whole_and_in_order(version, threads, per_thread, sockets):
    done = run("messages", version, NCCL_SOCKET_NTHREADS=threads, NCCL_NSOCKS_PERTHREAD=per_thread)
    assert values("sockets", done.stdout) == [sockets] and not warnings(done)


def test_they_do_in_clear_too():
    assert not warnings(run("messages", NETFOLD_ENCRYPT="off"))


@pytest.mark.parametrize(("cores", "sockets"), [(3, 1), (4, 3)])
def test_threads_are_the_default_only_with_spare_cores(cores, sockets):
    done = run("messages", NCCL_SOCKET_NTHREADS=None, CORES=cores)
    assert values("sockets", done.stdout) == [sockets]


def test_without_spare_cores_the_caller_serves_all_streams():
    assert values("sockets", run("messages", CORES=3).stdout) == [3]
    run("teardown", CORES=3)


@pytest.mark.parametrize(
    "name", ["NCCL_SOCKET_NTHREADS", "NETFOLD_ACCEPT_TIMEOUT", "NETFOLD_ENCRYPT"]
)
def test_a_bad_setting_is_named(name):
    done = execute([PROGRAM, 11, "messages"], **LOOPBACK | {name: "many"})
    assert done.returncode == 1 and name in warnings(done)[0]


@VERSIONS
@THREADS
def test_a_message_that_is_too_long_fails_at_both_ends(version, threads):
    done = run("too-long", version, NCCL_SOCKET_NTHREADS=threads)
    assert "sent 67108864 bytes to a buffer of 1000" in warnings(done)[0]


@VERSIONS
@THREADS
def test_no_buffer_is_touched_once_it_is_deregistered(version, threads):
    run("teardown", version, NCCL_SOCKET_NTHREADS=threads)


def test_what_was_sent_before_closing_arrives():
    assert "it closed the connection" in warnings(run("early-close"))[0]


def test_strangers_neither_fail_nor_stall_accept():
    assert not warnings(run("strangers"))


@VERSIONS
def test_a_sender_that_never_connects_is_an_error_under_a_limit(version):
    (line,) = warnings(run("absent-sender", version, NETFOLD_ACCEPT_TIMEOUT="50ms"))
    assert re.match(r"no rank connected to 127\.0\.0\.1:\d+ within NETFOLD_ACCEPT_TIMEOUT", line)


@pytest.mark.heavy
def test_a_late_sender_is_logged_once_and_accepted():
    (line,) = warnings(run("late-sender", NETFOLD_TIMEOUT=3))
    assert "for 3 s: the sender is dead or late" in line


@pytest.mark.heavy
def test_a_sender_that_dies_half_connected_is_an_error():
    (line,) = warnings(run("half-connected", NETFOLD_TIMEOUT=3, NETFOLD_ENCRYPT="off"))
    assert re.fullmatch(r"cannot accept from 127\.0\.0\.1:\d+: it died .* 1 of 3 sockets", line)


@pytest.mark.heavy
def test_a_live_sender_may_pause_between_its_sockets():
    assert not warnings(run("slow-sender", NETFOLD_TIMEOUT=3, NETFOLD_ENCRYPT="off"))


def test_bad_handles_are_errors():
    foreign, stale = warnings(run("bad-handles"))
    assert "a different net" in foreign
    assert re.fullmatch(r"cannot connect to 127\.0\.0\.1:\d+: Connection refused", stale)


@pytest.mark.parametrize(("cores", "workers"), [(3, 0), (6, 6)])
def test_hundreds_of_connections_share_few_threads(cores, workers):
    (threads,) = values("threads", run("many", NCCL_SOCKET_NTHREADS=4, CORES=cores).stdout)
    assert threads - workers in (1, 2)  # main's, and perhaps a sanitizer's


@pytest.mark.forks
@THREADS
@pytest.mark.parametrize("victim", [0, 1], ids=["sender", "receiver"])
def test_a_killed_peer_is_an_error(cluster, tmp_path, victim, threads):
    command = [PROGRAM, 8, "stream", tmp_path, 2**19, FOREVER, victim, "kill -9 $PPID"]
    variables = LOOPBACK | {"NCCL_SOCKET_NTHREADS": threads}
    ranks = [cluster.spawn(command, NETFOLD_RANK=rank, **variables) for rank in range(2)]
    output, log = (part.decode() for part in ranks[1 - victim].communicate(timeout=HANG_TIMEOUT))
    check_sanitizers(log)
    assert ranks[victim].wait() == -signal.SIGKILL and ranks[1 - victim].returncode == 0
    assert output == f"rank {1 - victim}: error {REMOTE_ERROR}\n" and "127.0.0.1" in log


@pytest.mark.forks
@pytest.mark.usefixtures("lab")
class TestBetweenHosts:
    @staticmethod
    def stream(folder, milliseconds, *action, keys=""):
        command = [PROGRAM, 11, "stream", folder, 2**19, milliseconds, *action]
        lab = ["lab", f"star:hosts=2{keys}", "--aggs", 0]
        return succeed(
            *lab, *command, NETFOLD_TIMEOUT=3, NCCL_NET="netfold", NCCL_SOCKET_NTHREADS=2
        )

    def test_ipv6(self, tmp_path):
        assert json.loads(self.stream(tmp_path, 50, keys=",ipv6=on"))["mbits"] > 0

    @pytest.mark.heavy
    def test_a_host_that_vanishes_is_an_error_at_both_ends(self, tmp_path):
        output = self.stream(tmp_path, FOREVER, 1, "ip address flush dev eth0")
        assert sorted(output.splitlines()) == [f"rank {n}: error {REMOTE_ERROR}" for n in (0, 1)]

    @pytest.mark.heavy
    def test_a_live_receiver_may_be_later_than_the_timeout(self, tmp_path):
        assert "error" not in self.stream(tmp_path, 1000, 1, "sleep 5")

    @pytest.mark.long
    @pytest.mark.heavy
    @pytest.mark.parametrize("late", [0, 1], ids=["sender", "receiver"])
    def test_a_live_peer_may_be_much_later(self, tmp_path, late):
        """By then, probes of a closed window are further apart than the timeout."""
        assert "error" not in self.stream(tmp_path, 1000, late, "sleep 20")


ADDRESSES = {
    "eth1": "192.0.2.1/28",
    "eth10": "192.0.2.17/28",
    "ib0": "192.0.2.33/28",
    "docker0": "192.0.2.49/28",
    "virbr0": "192.0.2.65/28",
    "six0": "2001:db8::1/64",
    "local0": "fe80::1/64",
}
USUAL = "eth1 eth10 docker0 virbr0 six0"
ADAPTER = """
mkdir -p /sys/class/infiniband_verbs/uverbs0 /sys/class/infiniband/mlx5_0/ports/1
echo mlx5_0 > /sys/class/infiniband_verbs/uverbs0/ibdev
echo "$STATE" > /sys/class/infiniband/mlx5_0/ports/1/state
mount -t tmpfs none /dev
mkdir /dev/infiniband
touch /dev/infiniband/"$NODE"
"""


def devices(interfaces, setup="", version=11, **variables):
    """Runs on a host that has only those interfaces and lo, and an empty /sys/class."""
    script = ["ip link delete eth0", "mount -t tmpfs none /sys/class"]
    for name in interfaces.split():
        script += [
            f"ip link add {name} type veth peer name x{name}",
            *(f"ip link set {end} addrgenmode none up" for end in (name, f"x{name}")),
            f"ip address add {ADDRESSES[name]} dev {name}",
            f"until ip link show {name} | grep -q 'state UP'; do sleep 0.01; done",
        ]
    script += [setup, f"exec {PROGRAM} {version} devices"]
    shell = ["unshare", "--mount", "sh", "-ec", "\n".join(script)]
    return netfold("lab", "star:hosts=1", "--aggs", 0, *shell, **variables)


def names(done):
    assert done.returncode == 0, done.stderr
    return " ".join(line.split()[0] for line in done.stdout.splitlines())


@pytest.mark.forks
@pytest.mark.usefixtures("lab")
class TestInterfaces:
    @pytest.mark.parametrize(
        ("interfaces", "variables", "chosen"),
        [
            (USUAL, {}, "eth1 eth10 six0"),
            ("eth1 ib0", {}, "ib0"),
            ("virbr0 docker0", {}, "docker0"),
            ("virbr0", {}, "lo"),
            (USUAL, {"NCCL_SOCKET_IFNAME": "docker,eth1"}, "eth1 eth10 docker0"),
            (USUAL, {"NCCL_SOCKET_IFNAME": "=eth1,docker"}, "eth1"),
            (USUAL, {"NCCL_SOCKET_IFNAME": "^eth,virbr"}, "lo docker0 six0"),
            (USUAL, {"NCCL_SOCKET_IFNAME": "^=eth1,lo,six0"}, "eth10 docker0 virbr0"),
            (USUAL, {"NCCL_SOCKET_FAMILY": "AF_INET"}, "eth1 eth10"),
            (USUAL, {"NCCL_SOCKET_FAMILY": "AF_INET6"}, "six0"),
            (USUAL, {"NCCL_COMM_ID": "192.0.2.18:1234"}, "eth10"),
        ],
    )
    def test_they_are_chosen_as_nccl_chooses(self, interfaces, variables, chosen):
        assert names(devices(interfaces, **variables)) == chosen

    @pytest.mark.parametrize("pattern", ["wlan", "local0"])
    def test_without_one_the_plugin_declines(self, pattern):
        done = devices("eth1 local0", NCCL_SOCKET_IFNAME=pattern)
        (line,) = warnings(done)
        assert DECLINED in done.stderr and f"NCCL_SOCKET_IFNAME={pattern}" in line

    @VERSIONS
    def test_speed_and_path_come_from_sysfs(self, version):
        setup = """cd /sys/class; mkdir -p net/eth1 net/eth10 card; ln -s ../../card net/eth1/device
            echo 25000 > net/eth1/speed; echo -1 > net/eth10/speed"""
        output = devices("eth1 eth10", setup, version).stdout
        assert output == "eth1 25000 /sys/class/card\neth10 10000 virtual\n"

    def test_the_plugin_leaves_infiniband_to_nccl(self):
        done = devices("eth1", ADAPTER, STATE="4: ACTIVE", NODE="uverbs0")
        (line,) = warnings(done)
        assert DECLINED in done.stderr and "InfiniBand or RoCE" in line

    @pytest.mark.parametrize(
        "change",
        [{"STATE": "1: DOWN"}, {"NODE": "none"}, {"NCCL_IB_DISABLE": 1}, {"NCCL_NET": "netfold"}],
        ids=str,
    )
    def test_unless_nccl_would_not_use_it(self, change):
        variables = {"STATE": "4: ACTIVE", "NODE": "uverbs0"} | change
        assert names(devices("eth1", ADAPTER, **variables)) == "eth1"
