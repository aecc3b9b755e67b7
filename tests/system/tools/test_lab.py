"""The lab itself, and the networks that only it can provide."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from harness import (
    ACTOR,
    HANG_TIMEOUT,
    NETFOLD,
    NETWORK,
    ONLY_UDP,
    UNCOMPRESSED,
    environment,
    eventually,
    firewall,
    netfold,
    succeed,
    values,
)

pytestmark = [pytest.mark.usefixtures("lab"), pytest.mark.forks]
PLANS = pytest.mark.parametrize("aggregators", [0, 1])
NOBODY = 65534


def after(setup, script):
    """A rank that first runs `setup`, a shell command in which $R is its number."""
    return ["sh", "-ec", f'R=$NETFOLD_RANK; {setup}; exec {ACTOR} "$@"', "sh", *script]


@PLANS
@pytest.mark.parametrize("keys", ["gso=on", "gso=off", "ipv6=on"])
def test_heavy_loss(keys, aggregators):
    rule = "meta l4proto udp numgen random mod 100 lt 10 drop"  # TCP would crawl
    lossy = f"{firewall(rule)}; {firewall(rule, 'output')}"
    script = ["sum=1000000", "burst=12", "counter=resent_bytes"]
    output = succeed("lab", f"star:hosts=4,{keys}", "--aggs", aggregators, *after(lossy, script))
    assert sum(values("resent_bytes", output)) > 0


def test_links_lose_what_they_are_told_to():
    script = ["sum=3000000", "counter=resent_bytes"]
    resent = values("resent_bytes", succeed("lab", "star:hosts=2,loss=1%,gso=off", ACTOR, *script))
    assert 0.005 < sum(resent) / 24_000_000 < 0.05


@PLANS
def test_a_link_carries_one_copy_with_an_aggregator(aggregators):
    show = "0:system=echo \"sent=$(awk '/eth0/ {print $10}' /proc/net/dev)\""
    output = succeed(
        "lab", "star:hosts=4", "--aggs", aggregators, ACTOR, "sum=2000000", show, **UNCOMPRESSED
    )
    copies = values("sent", output)[0] / 8_000_000
    assert copies == pytest.approx(1.02 if aggregators else 1.53, abs=0.08)


@pytest.mark.parametrize(
    ("keys", "mbits"), [("rate=40Mbit", 40), ("rate=1Gbit,flow=40Mbit", 40)], ids=["link", "flow"]
)
def test_rates_are_never_exceeded(keys, mbits):
    bench = [NETFOLD, "bench", "allreduce", "-b", "2M", "-e", "2M", "-n", 1, "-w", 0, "--json"]
    result = json.loads(succeed("lab", f"star:hosts=2,{keys}", *bench))["results"][0]["in_place"]
    assert result["algbw_GBps"] * 8000 < 1.05 * mbits and result["wrong"] == 0


@PLANS
@pytest.mark.parametrize(
    ("setup", "block"),
    [
        ("true", 8896),
        ("[ $R != 1 ] || ip link set eth0 mtu 2000", 1904),
        ("[ $R != 1 ] || " + firewall("meta l4proto udp meta length gt 1400 drop"), 1296),
    ],
    ids=["jumbo", "one small host", "black hole"],
)
def test_blocks_fit_the_smallest_mtu(aggregators, setup, block):
    lab = ["lab", "star:hosts=3,mtu=9000,gso=off", "--aggs", aggregators]
    done = netfold(*lab, *after(setup, ["sum=300000"]), NETFOLD_STATS=1)
    assert done.returncode == 0 and f"{block}-byte blocks" in done.stderr, done


@PLANS
def test_hosts_with_several_interfaces(aggregators):
    setup = (
        "unset NETFOLD_IFACE; ip link add a0 index 1000 type veth peer name a1;"
        "ip address add 198.19.0.$((R + 1))/24 dev a0; ip link set a0 up; ip link set a1 up;"
        "ip address add 198.18.1.$((R + 1))/16 dev eth0"
    )
    succeed("lab", "star:hosts=3", "--aggs", aggregators, *after(setup, ["sum=100000"]))


def test_rank_0_knows_its_own_host_by_a_loopback_address():
    setup = "unset NETFOLD_IFACE; [ $R != 0 ] || MASTER_ADDR=127.0.1.1"
    succeed("lab", "star:hosts=3", "--aggs", 0, *after(setup, ["sum=100000"]))


def test_rank_0_knows_the_aggregator_on_its_host_by_a_loopback_address():
    start = f"{NETFOLD} agg --listen 0.0.0.0:7411 >/dev/null 2>&1 & NETFOLD_AGG=127.0.1.1"
    listens = "until ss -Htln | grep -q :7411; do sleep 0.02; done"
    setup = "unset NETFOLD_IFACE; export NETFOLD_AGG=$MASTER_ADDR NETFOLD_REQUIRE=1"
    setup += f"; if [ $R = 0 ]; then {start}; {listens}; fi"
    script = ["sum=1000", "counter=offloaded_bytes"]
    output = succeed("lab", "star:hosts=3", "--aggs", 0, *after(setup, script))
    assert values("offloaded_bytes", output) == [4000] * 3


@PLANS
def test_udp_blocked_from_the_start(aggregators):
    setup = "[ $R != 2 ] || " + firewall("meta l4proto udp drop")
    lab = ["lab", "star:hosts=3", "--aggs", aggregators]
    done = netfold(*lab, *after(setup, ["sum=1"]), NETFOLD_TIMEOUT=3, **ONLY_UDP)
    lines = done.stdout.splitlines()
    assert len(lines) == 3
    for line in lines:
        assert line.startswith(f"error {NETWORK}: UDP is blocked between") and "rank 2" in line


def test_udp_blocked_only_between_ranks():
    setup = "[ $R != 1 ] || " + firewall("udp sport != 7411 drop")
    done = netfold("lab", "star:hosts=2", *after(setup, ["sum=1"]), NETFOLD_TIMEOUT=3, **ONLY_UDP)
    assert done.stdout.count("ok") == 2
    assert re.search("without an aggregator, since UDP is blocked between rank . and", done.stderr)


@PLANS
@pytest.mark.parametrize(
    "fault",
    [
        firewall("meta l4proto udp drop"),
        firewall("udp length gt 200 drop"),
    ],
    ids=["all", "large"],
)
def test_udp_blocked_in_the_middle(aggregators, fault):
    script = ["sum=1", f"2:system={fault}", "sum=100000", "sum=100000"]
    lab = ["lab", "star:hosts=3,gso=off", "--aggs", aggregators]
    lines = netfold(*lab, ACTOR, *script, NETFOLD_TIMEOUT=3).stdout.splitlines()
    assert len(lines) == 3
    for line in lines:
        assert line.startswith(f"error {NETWORK}: ") and "no UDP data has got through" in line
        assert "rank 2" in line


def test_a_rank_that_is_cut_off_as_the_others_leave_says_so():
    script = ["sum=1", f"2:system={firewall('meta l4proto udp drop')}", "sum=1"]
    lines = netfold("lab", "star:hosts=3", ACTOR, *script, NETFOLD_TIMEOUT=4).stdout.splitlines()
    assert sorted(lines)[1:] == ["ok", "ok"] and "no UDP data has got through" in min(lines)


def test_tcp_blocked_between_ranks():
    rule = firewall("tcp dport != 29501 tcp flags syn / syn,ack drop")
    setup = f"MASTER_PORT=29500; [ $R != 0 ] || {rule}"
    lab = ["lab", "star:hosts=2", "--aggs", 0]
    done = netfold(*lab, *after(setup, ["sum=1"]), NETFOLD_TIMEOUT=2)
    assert "rank 1 never connected to rank 0" in done.stdout
    assert re.search("TCP between ranks 1 and 0 is blocked|rank 0 (cannot be|is dead)", done.stdout)


def test_a_name_stands_for_all_its_addresses():
    listed = "echo $NETFOLD_AGG | tr , '\\n' | sed 's/:7411/ pool/' >>/etc/hosts"
    script = f"{listed}; NETFOLD_AGG=pool {ACTOR} sum=100000"
    lab = ["lab", "star:hosts=1,spares=3", "--no-plan", "sh", "-c", script]
    done = netfold(*lab, NETFOLD_STATS=1, NETFOLD_REQUIRE=1)
    assert "400000 bytes offloaded" in done.stderr and " 3 lanes" in done.stderr


def test_a_name_whose_first_address_does_not_answer():
    script = (
        "echo ::1 localhost >> /etc/hosts; unset NETFOLD_KEY_FILE NETFOLD_IFACE;"
        f"{NETFOLD} agg & export NETFOLD_AGG=localhost NETFOLD_SIZE=2;"
        f"NETFOLD_RANK=0 {ACTOR} sum=9 & NETFOLD_RANK=1 {ACTOR} sum=9; wait $!"
    )
    assert succeed("lab", "star:hosts=1", "--once", "sh", "-ec", script) == "ok\nok\n"


def test_hosts_have_names_and_no_route_out():
    look = "hostname; getent hosts switch; ip route; ip -6 route show default; ip -br link | wc -l"
    lines = succeed("lab", "star:hosts=2", "--once", "sh", "-c", look).splitlines()
    assert lines[0] == "h1" and lines[1].split() == ["198.18.255.254", "switch"]
    assert [line.split()[0] for line in lines[2:-1]] == ["198.18.0.0/16"]


def test_ranks_get_torchruns_variables():
    own = "$RANK $ROLE_RANK $LOCAL_RANK $GROUP_RANK $NODE_RANK $(hostname)"
    shared = "$WORLD_SIZE $ROLE_WORLD_SIZE $LOCAL_WORLD_SIZE $GROUP_WORLD_SIZE $ROLE_NAME"
    show = ["sh", "-c", f"echo {own} {shared} $TORCHELASTIC_RUN_ID $TORCHELASTIC_USE_AGENT_STORE"]
    output = succeed("lab", "star:hosts=3", "--per-host", 2, *show, TORCHELASTIC_USE_AGENT_STORE=1)
    assert sorted(output.splitlines()) == [
        f"{r} {r} {r % 2} {r // 2} {r // 2} h{r // 2 + 1} 6 6 2 3 default netfold-run False"
        for r in range(6)
    ]


def processes_with(word):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [path] if word.encode() in path.read_bytes() else []
        except OSError:
            continue
    return found


def test_nothing_is_left_after_kill_9(cluster):
    def traces():
        links = subprocess.check_output(["ip", "-br", "link"], env=environment({}))
        return links, Path("/proc/self/mounts").read_text(), list(Path("/run").glob("netns/*"))

    before = traces()
    word = uuid.uuid4().hex
    stray = f"setsid sh -c 'echo up; sleep 999; : {word}' & wait"
    launcher = cluster.spawn([NETFOLD, "lab", "star:hosts=2,rate=1Gbit", "sh", "-c", stray])
    assert launcher.stdout.readline() == launcher.stdout.readline() == b"up\n"
    assert len(processes_with(word)) >= 7
    launcher.kill()
    eventually(lambda: not processes_with(word))
    assert traces() == before


def test_it_needs_no_root():
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        program = shutil.copy(NETFOLD, folder)
        lab = [program, "lab", "star:hosts=2,rate=1Gbit,loss=1%"]
        done = subprocess.run(
            [*lab, program, "bench", "allreduce", "-e", "1K", "-m", "1"],
            env=environment({"PATH": "/usr/bin:/bin"}),
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=HANG_TIMEOUT,
            check=False,
            **user,
        )
    if "forbids the lab's namespaces" in done.stderr:
        pytest.skip(done.stderr.strip())
    assert done.returncode == 0 and "Offloaded            : 100.0%" in done.stdout, done.stderr


@pytest.mark.parametrize("network", ["star:hosts=2,agg=none", "star:hosts=2 --aggs 0"])
def test_a_model_needs_an_aggregator(network):
    done = netfold("lab", *network.split(), "--model", "a=b", "true")
    assert done.returncode == 2 and "--model needs an aggregator" in done.stderr
