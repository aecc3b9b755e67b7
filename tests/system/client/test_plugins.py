"""Operators from plugins, at the ranks and in the aggregator."""

import os

import pytest

from harness import (
    ACTOR,
    EXAMPLE_PLUGINS,
    INVALID,
    MISMATCH,
    build_plugin,
    netfold,
    succeed,
    values,
)

SCRIPT = "multiply=50000 multiply=1 multiply=0 sum=1000 counter=offloaded_bytes"
BYTES = 50001 * 12


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    return build_plugin(tmp_path_factory.mktemp("plugins"))


def test_the_aggregator_folds_in_rank_order(cluster, plugins):
    aggregator = cluster.aggregator("--plugins", plugins)
    outcomes = cluster.job(5, SCRIPT, [aggregator], NETFOLD_PLUGINS=plugins).expect(0, "ok")
    assert aggregator.folded() == 5 * (BYTES + 4000) and not outcomes[0].log


@pytest.mark.parametrize("has", ["none", "others", "another version"])
def test_the_ranks_fold_what_an_aggregator_lacks_and_say_so(cluster, plugins, tmp_path, has):
    folder = EXAMPLE_PLUGINS if has == "others" else build_plugin(tmp_path / "new", "VERSION=2")
    lacking = cluster.aggregator(*([] if has == "none" else ["--plugins", folder]))
    aggregators = [lacking, cluster.aggregator("--plugins", plugins)]
    settings = {"NETFOLD_PLUGINS": plugins, "NETFOLD_STATS": 1}
    outcomes = cluster.job(3, SCRIPT, aggregators, **settings).expect(0, "offloaded_bytes=4000\n")
    warning = f"the ranks fold multiply themselves: aggregator {lacking.address} lacks version 1"
    assert outcomes[0].log.count(warning) == 1 and not outcomes[1].log
    assert f"{3 * BYTES} folded by the ranks (an aggregator lacks a plugin)" in outcomes[0].log
    assert sum(each.folded() for each in aggregators) == 3 * 4000


@pytest.mark.forks
@pytest.mark.parametrize("aggregators", [0, 1])
@pytest.mark.parametrize("host", ["$R / 2", "$R % 2"])
def test_hosts_with_several_ranks_keep_the_order(lab, plugins, aggregators, host):
    rank = ["sh", "-c", f'R=$RANK; exec ip netns exec h$((1 + {host})) "$@"', "sh", ACTOR]
    flags = ["--per-host", 2, "--aggs", aggregators, "--plugins", plugins]
    done = netfold("lab", "star:hosts=2", *flags, *rank, *SCRIPT.split(), NETFOLD_SHM="on")
    assert done.stdout.count("ok") == 4, done.stdout + done.stderr
    in_network = aggregators and "/" in host
    assert (min(values("offloaded_bytes", done.stdout)) > BYTES) == in_network
    assert ("ranks are not consecutive" in done.stderr) == (aggregators and not in_network)


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("VERSION=7", "they have versions 1 and 7 of multiply"),
        ('OPERATORS={"multiply",255,12,1,multiply}', "multiply commutes on only one"),
        ('OPERATORS={"multiply",255,24,0,multiply}', "rank 2 lacks multiply for custom of 12"),
        (
            'OPERATORS={"multiply",255,12,0,multiply},{"b",4,4,0,multiply}',
            "rank 0 lacks b for int32",
        ),
    ],
)
def test_ranks_must_have_the_same_plugins(cluster, plugins, tmp_path, definition, message):
    odd = {"NETFOLD_PLUGINS": build_plugin(tmp_path / "odd", definition)}
    job = cluster.job(3, "join", [cluster.aggregator()], odd=odd, NETFOLD_PLUGINS=plugins)
    job.expect(MISMATCH, f"ranks 0 and 2 disagree on NETFOLD_PLUGINS: {message}")


def test_a_missing_operator_lists_those_that_there_are(cluster):
    job = cluster.job(1, "multiply=1", [], NETFOLD_PLUGINS=EXAMPLE_PLUGINS)
    job.expect(INVALID, r"no operator 'multiply' for custom of 12 .* meanvar \(custom, 24\)")


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("INTERFACE=2", "it was built for plugin interface 2, and this netfold has 1"),
        ("netfold_plugin=other", "it does not define netfold_plugin"),
        ('OPERATORS={"a b",255,1,0,multiply}', "'a b' is not a name"),
        ('OPERATORS={"Sum",255,1,0,multiply}', "Sum is a built-in operator"),
        ('OPERATORS={"a",255,513,0,multiply}', "a has elements of 513 bytes"),
        ('OPERATORS={"a",NETFOLD_INT32,8,0,multiply}', "a: type 4 does not have 8 bytes"),
        ('OPERATORS={"a",255,1,0,0}', "a has no function"),
    ],
)
def test_a_broken_plugin_is_named(tmp_path, definition, message):
    done = netfold(
        "agg", "--listen", "127.0.0.1:0", "--plugins", build_plugin(tmp_path, definition)
    )
    assert done.returncode == 1 and f"--plugins: {tmp_path}/test.so: {message}" in done.stderr


def test_a_folder_as_people_keep_it(tmp_path):
    def failure():
        done = netfold("run", "-n", 1, ACTOR, "join", NETFOLD_PLUGINS=tmp_path)
        (tmp_path / "bad.so").unlink()
        return done.stdout

    build_plugin(tmp_path, name="Matrices.SO")
    (tmp_path / "link.so").symlink_to("Matrices.SO")
    for name in ("README", "plugin.c", "._Matrices.so", "old.so.bak"):
        (tmp_path / name).write_text("text")
    succeed("run", "-n", 2, "--plugins", tmp_path, ACTOR, "multiply=9")

    build_plugin(tmp_path, name="bad.so")
    assert "multiply for custom is defined twice" in failure()
    (tmp_path / "bad.so").write_text("text")
    assert f"NETFOLD_PLUGINS: {tmp_path}/bad.so" in failure()
    (tmp_path / "bad.so").write_bytes((tmp_path / "link.so").read_bytes()[:5000])
    assert "bad.so is cut off" in failure()
    os.mkfifo(tmp_path / "bad.so")
    assert "bad.so is not a file" in failure()
    done = netfold("run", "-n", 1, "--plugins", tmp_path / "nowhere", "true")
    assert "nowhere: No such file" in done.stderr
