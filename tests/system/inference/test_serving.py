"""Queries to aggregators."""

import contextlib
import json
import random
import select
import signal
import socket
import struct
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

from harness import (
    BUILD,
    HANG_TIMEOUT,
    NETFOLD,
    ROOT,
    eventually,
    execute,
    freeze,
    netfold,
    succeed,
)
from models import attempt, build, infer, mlp, node, normal, save
from tool_harness import passed, refused

SMALL, X = mlp(784, 30, 10), normal(1, 784)
QUERIES = 'netfold_model_queries_total{model="m"}'
KIND_OFFSET, QUERY_KIND, ANSWER_KIND, PIECE_SIZE = 29, 8, 11, 1096
DROPPED = "netfold_query_datagrams_dropped_total"
# The thread that answers has a low priority, so on a busy machine it gets little time.
UNHURRIED = ["--timeout", HANG_TIMEOUT - 10]
PYTHON = {"PYTHONPATH": ROOT / "python", "LD_LIBRARY_PATH": BUILD / "lib"}


def serve(cluster, model, *flags, **more):
    path = save(cluster.folder / "served.onnx", model)
    return cluster.aggregator("--model", f"m={path}", *flags, **more)


def query(cluster, via, x, *flags, name="m", **variables):
    flags = ["--via", getattr(via, "address", via), "--name", name, "--json", *flags]
    return attempt(cluster.folder, x, *flags, **{"NETFOLD_KEY_FILE": cluster.key} | variables)


def answered(cluster, via, x, *flags, **more):
    """Returns the answer and the report."""
    done, y = query(cluster, via, x, *UNHURRIED, *flags, **more)
    return y, json.loads(passed(done))


class Crowd:
    """Clients that each send their own rows, one at a time."""

    def __init__(self, cluster, via, inputs):
        self.paths = [cluster.folder / f"crowd-{i}.npy" for i in range(len(inputs))]
        self.clients = []
        for path, x in zip(self.paths, inputs, strict=True):
            np.save(path, x)
            flags = ["--via", via.address, "--name", "m", "--batch", 1, *UNHURRIED]
            self.clients.append(cluster.spawn([NETFOLD, "infer", *flags, path, path]))

    def answers(self):
        for client in self.clients:
            assert client.wait() == 0, client.stderr.read()
        return [np.load(path) for path in self.paths]


@contextlib.contextmanager
def relay(target, tamper):
    """A path to the daemon. `tamper` turns each datagram into a list of them."""
    with socket.socket(type=socket.SOCK_DGRAM) as middle:
        middle.bind(("127.0.0.1", 0))
        server, ending = ("127.0.0.1", target.port), threading.Event()

        def carry():
            client = None
            while not ending.is_set():
                if select.select([middle], [], [], 0.02)[0]:
                    datagram, source = middle.recvfrom(2048)
                    client = client if source == server else source
                    for each in tamper(datagram, source != server):
                        middle.sendto(each, client if source == server else server)

        thread = threading.Thread(target=carry)
        thread.start()
        try:
            yield f"127.0.0.1:{middle.getsockname()[1]}"
        finally:
            ending.set()
            thread.join()


def test_a_served_answer_has_the_bits_of_a_local_one_beside_a_job(cluster):
    aggregator = serve(cluster, SMALL, "--threads", 2)
    job = cluster.busy(2, [aggregator])
    x = normal(500, 784)
    y, report = answered(cluster, aggregator, x)
    assert y.tobytes() == infer(cluster.folder, SMALL, x).tobytes()
    assert (report["answers"], report["passed_on"], report["modelled"]) == (1, 0, False)
    assert job.finish()["offloaded_bytes"] > 0 and aggregator.metrics()[QUERIES] == 1


@pytest.mark.parametrize("hops", [0, 1])
def test_loss_damage_copies_and_reordering_change_no_answer(cluster, hops):
    server = serve(cluster, build([node("Neg", "x", "y")], ("n", "m")))
    first = cluster.aggregator("--upstream", server.address) if hops else server
    draw, late, dropped = random.Random(0), {True: [], False: []}, 0

    def tamper(datagram, upwards):
        fate = draw.random()
        if fate < 0.1:
            return [datagram[:-1] + bytes([datagram[-1] ^ 1])] if fate < 0.05 else []
        if fate < 0.2:
            late[upwards].append(datagram)
            return [datagram] if fate < 0.15 else []
        return [datagram, *([late[upwards].pop()] if late[upwards] else [])]

    with relay(first, tamper) as via:
        for x, flags in (normal(60, 500), ("--batch", 1)), (normal(100, 1000), ()):
            y, report = answered(cluster, via, x, *flags)
            assert (y == -x).all() and report["passed_on"] == hops * report["answers"]
            assert 0 < report["resent_datagrams"] < x.nbytes / PIECE_SIZE
            dropped += report["dropped_datagrams"]
    assert server.metrics()[QUERIES] == 61 and dropped > 0 and first.metrics()[DROPPED] > 0


def recorder(capture):
    """For `relay`. It appends each datagram, and whether it went to the daemon."""

    def record(datagram, upwards):
        capture.append((datagram, upwards))
        return [datagram]

    return record


def test_a_capture_holds_no_payload_in_clear_on_any_hop(cluster):
    negate = save(cluster.folder / "neg.onnx", build([node("Neg", "x", "y")], ("n", "m")))
    server = cluster.aggregator("--model", f"a-secret-name={negate}")
    x, near, far = normal(3, 1000), [], []
    with relay(server, recorder(far)) as upstream:
        first = cluster.aggregator("--upstream", upstream)
        with relay(first, recorder(near)) as via:
            assert (answered(cluster, via, x, "--batch", 1, name="a-secret-name")[0] == -x).all()
    secrets = [b"a-secret-name", *(pair.tobytes() for pair in np.vstack([x, -x]).reshape(-1, 2))]
    for capture in near, far:
        seen = b"".join(datagram for datagram, _ in capture)
        assert len(seen) > 2 * x.nbytes and not any(secret in seen for secret in secrets)
    nonces = [datagram[-32:-20] for datagram, _ in near + far]
    assert len(set(nonces)) == len(nonces)


@pytest.mark.parametrize("hops", [0, 1])
def test_a_copy_from_another_address_draws_no_large_answer(cluster, hops):
    server = serve(cluster, build([node("Expand", "xs", "y")], [1, 1, 4], {"s": [1, 5000, 4]}))
    first = cluster.aggregator("--upstream", server.address) if hops else server
    capture = []
    with relay(first, recorder(capture)) as via:
        assert answered(cluster, via, normal(2, 1, 4), "--batch", 1)[0].shape == (2, 5000, 4)
    requests = [datagram for datagram, upwards in capture if upwards]
    with socket.socket(type=socket.SOCK_DGRAM) as other:
        other.settimeout(HANG_TIMEOUT)
        other.connect(("127.0.0.1", first.port))
        for request in requests:
            other.send(request)
            reply = other.recv(2048)
            assert reply[KIND_OFFSET] != ANSWER_KIND and len(reply) <= len(request)


def test_a_wrong_shape_or_name_gets_an_error_reply(cluster):
    aggregator = serve(cluster, SMALL)
    cause = "is float32 of shape (any, 784), and cannot take float32 of shape (1, 5)"
    refused(query(cluster, aggregator, X[:, :5])[0], f"{aggregator.address}: the input 'x' {cause}")
    for node_ in aggregator, cluster.aggregator():
        refused(
            query(cluster, node_, normal(99, 784), name="other")[0], "there is no model 'other'"
        )
    assert aggregator.metrics()["netfold_queries_failed_total"] == 2
    with socket.socket(type=socket.SOCK_DGRAM) as holder:  # it takes nobody else's datagrams
        holder.bind(("127.0.0.1", 0))
        holder.connect(holder.getsockname())
        via = f"127.0.0.1:{holder.getsockname()[1]}"
        refused(query(cluster, via, X, "--timeout", 600)[0], "Connection refused")


def test_a_client_without_the_key_gets_no_answer(cluster):
    keys = {name: cluster.folder / name for name in ("queries", "stranger")}
    for path in keys.values():
        succeed("keygen", path)
    aggregator = serve(cluster, SMALL, "--query-key", keys["queries"])
    replies = []

    def watch(datagram, upwards):
        replies.extend([] if upwards else [datagram])
        return [datagram]

    with relay(aggregator, watch) as via:
        for key in keys["stranger"], None:
            done = query(cluster, via, X, "--timeout", "200ms", NETFOLD_KEY_FILE=key)[0]
            refused(done, "or has another key")
        eventually(lambda: aggregator.metrics()[DROPPED] >= 6)
        assert not replies
        assert answered(cluster, via, X, NETFOLD_KEY_FILE=keys["queries"])[0].shape == (1, 10)
        assert replies


def test_queries_are_batched_and_never_mixed(cluster):
    """The mean over the first axis would mix rows that were simply stacked."""
    nodes = [node("MatMul", "xw", "p"), node("ReduceMean", "pa", "m"), node("Add", "pm", "y")]
    model = build(nodes, ("n", 64), {"w": normal(64, 64), "a": [0]})
    aggregator = serve(cluster, model)
    freeze(aggregator.process)
    inputs = [normal(20, 64, seed=seed) for seed in range(4)]
    crowd = Crowd(cluster, aggregator, inputs)
    clients = ["ss", "-Hun", f"dport = :{aggregator.port}"]
    eventually(lambda: execute(clients).stdout.count("\n") == 4)
    aggregator.process.send_signal(signal.SIGCONT)
    for x, y in zip(inputs, crowd.answers(), strict=True):
        np.testing.assert_allclose(y, 2 * x @ normal(64, 64), 0, 1e-4)
    metrics = aggregator.metrics()
    assert metrics[QUERIES] == 80 > metrics['netfold_model_batches_total{model="m"}']


def test_a_reload_drops_no_query_and_a_bad_file_changes_nothing(cluster):
    def adding(number):
        nodes = [node("Add", "xn", "s"), node("Add", "sn", "y")]
        return build(nodes, weights={"n": np.float32(number)})

    aggregator = serve(cluster, adding(0))
    seen = set()
    for version in range(1, 4):
        crowd = Crowd(cluster, aggregator, [np.zeros((2000, 4), np.float32)] * 2)
        eventually(lambda e=version: aggregator.metrics()[QUERIES] > 4000 * (e - 1))
        save(cluster.folder / "served.onnx", adding(version))
        aggregator.process.send_signal(signal.SIGHUP)
        eventually(lambda e=version: len(aggregator.events("model reloaded")) == e)
        for y in crowd.answers():
            assert (np.diff(y, axis=0) >= 0).all() and y.min() >= 2 * (version - 1)
            seen |= set(y.ravel())
    assert seen <= {0, 2, 4, 6} and aggregator.metrics()[QUERIES] == 12000
    save(cluster.folder / "served.onnx", build([node("MatMul", "xw", "y")], weights={"w": X}))
    aggregator.process.send_signal(signal.SIGHUP)
    eventually(lambda: aggregator.events("model kept"))
    assert "cannot multiply" in aggregator.events("model kept")[0]["why"]
    assert (answered(cluster, aggregator, np.zeros((1, 4)))[0] == 6).all()


def slow_model(width=4, offset=0):
    """Each of its layers takes milliseconds."""
    names = ["e", *"abcdfghi", "t"]
    nodes = [node("Sigmoid", a, b) for a, b in zip(names, names[1:], strict=False)]
    nodes = [node("Expand", "xs", "e"), *nodes, node("ReduceMax", "tz", "m")]
    nodes += [node("Sub", "xm", "u"), node("Add", "uo", "y")]
    weights = {"s": [200_000 // width, width], "z": [0], "o": np.full(width, offset, np.float32)}
    return build(nodes, (1, width), weights)


def overload(cluster, first, x):
    """Sends crowds until one overlaps enough to be passed on. Returns all their answers."""
    answers = []
    while first.metrics()["netfold_queries_passed_total"] == 0:
        assert len(answers) < 60, "nothing was passed on"
        answers += Crowd(cluster, first, [x] * 3).answers()
    return answers


@pytest.mark.parametrize("upstream_lives", [True, False])
def test_an_overloaded_node_passes_queries_on(cluster, upstream_lives):
    server = serve(cluster, slow_model())
    first = serve(cluster, slow_model(), "--upstream", server.address, "--backlog", "1ms")
    if not upstream_lives:
        freeze(server.process)
    x = normal(8, 4)
    answers = overload(cluster, first, x)
    assert (first.metrics()[QUERIES] == len(answers) * len(x)) != upstream_lives
    want = infer(cluster.folder, slow_model(), x, "--batch", 1)
    assert all((y == want).all() for y in answers)


@pytest.mark.parametrize("cut_off", [False, True])
def test_queries_that_upstream_turns_down_are_taken_back(cluster, cut_off, closed_address):
    lacking = cluster.aggregator(*["--upstream", closed_address] * cut_off)
    first = serve(cluster, slow_model(), "--upstream", lacking.address, "--backlog", "1ms")
    answers = overload(cluster, first, normal(6, 4))
    assert first.metrics()[QUERIES] == len(answers) * 6


def serve_from(cluster, folder, model, *flags):
    """Its larger tensors lie in a file of their own, beside the model's."""
    path = cluster.folder / folder / "m.onnx"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=1000)
    return cluster.aggregator("--model", f"m={path}", *flags)


@pytest.mark.parametrize("difference", ["file", "external data", "engine"])
def test_another_model_of_that_name_never_answers(cluster, difference):
    width = 400 if difference == "external data" else 4
    other = slow_model(width, offset=difference != "engine")
    server = serve_from(cluster, "far", other, *["--engine", "photonic"] * (difference == "engine"))
    flags = ["--upstream", server.address, "--backlog", "1ms"]
    first = serve_from(cluster, "near", slow_model(width), *flags)
    x = normal(6, width)
    want = infer(cluster.folder, slow_model(width), x, "--batch", 1)
    assert all((y == want).all() for y in overload(cluster, first, x))
    assert server.metrics()[QUERIES] == 0


def test_the_same_model_answers_from_beyond_another(cluster):
    server = serve(cluster, slow_model())
    middle = serve(cluster, slow_model(offset=1), "--upstream", server.address)
    first = serve(cluster, slow_model(), "--upstream", middle.address, "--backlog", "1ms")
    overload(cluster, first, normal(6, 4))
    eventually(lambda: server.metrics()[QUERIES] > 0)
    assert middle.metrics()[QUERIES] == 0


def test_a_model_that_is_replaced_during_a_query_does_not_answer_it(cluster):
    """The test holds back the two pieces of a query that was passed on, and reloads in between."""
    server = serve(cluster, slow_model(400))
    pieces = {}

    def hold_back(datagram, _):
        query_id, piece, kind = struct.unpack_from("<16s4xI5xB", datagram)
        if kind == QUERY_KIND:
            pieces.setdefault(query_id, {})[piece] = datagram
        return []

    with relay(server, hold_back) as via:
        first = serve(cluster, slow_model(400), "--upstream", via, "--backlog", "1ms")
        overload(cluster, first, normal(3, 400))
    held = next(each for each in pieces.values() if len(each) == 2)
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.settimeout(HANG_TIMEOUT)
        sender.connect(("127.0.0.1", server.port))
        sender.send(held[1])
        sender.recv(2048)  # It asks for the other piece.
        save(cluster.folder / "served.onnx", slow_model(400, offset=1))
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.events("model reloaded"))
        sender.send(held[0])
        assert sender.recv(2048)[KIND_OFFSET] == ANSWER_KIND
    assert server.metrics()[QUERIES] == 0 and server.metrics()["netfold_queries_failed_total"] == 1


@pytest.mark.heavy
@pytest.mark.long
def test_a_long_layer_holds_up_no_other_model(cluster):
    weights = {"w": normal(1, 1, 30000)}
    path = save(
        cluster.folder / "long.onnx", build([node("Conv", "xw", "y")], [1, 1, "n"], weights)
    )
    first = serve(cluster, SMALL, "--model", f"long={path}")
    np.save(cluster.folder / "long.npy", normal(1, 1, 10_000_000))  # minutes of one product
    flags = ["--via", first.address, "--name", "long", cluster.folder / "long.npy", "/dev/null"]
    client = cluster.spawn([NETFOLD, "infer", *UNHURRIED, *flags])
    eventually(lambda: first.metrics()["process_cpu_seconds_total"] > 1.5)
    passed(query(cluster, first, X, "--timeout", 10)[0])
    assert client.poll() is None
    first.kill()


@pytest.mark.heavy
@pytest.mark.long
def test_answers_wait_for_room(cluster):
    """Together they have 1.2 GiB, and each is a batch of its own."""
    nodes = [node("Expand", "xs", "y")]
    aggregator = serve(cluster, build(nodes, [1, 1, 65536], {"s": [1, 240, 65536]}))
    np.save(cluster.folder / "x.npy", normal(1, 1, 65536))
    flags = ["--via", aggregator.address, "--name", "m", *UNHURRIED]
    command = [NETFOLD, "infer", *flags, cluster.folder / "x.npy", "/dev/null"]
    assert not any(
        client.wait(HANG_TIMEOUT) for client in [cluster.spawn(command) for _ in range(20)]
    )
    status = Path(f"/proc/{aggregator.process.pid}/status").read_text()
    assert int(status.split("VmHWM:")[1].split()[0]) < 600 << 10


@pytest.mark.heavy
def test_the_largest_queries_leave_room_for_answers(cluster):
    """Only the last one's header takes them over the server's 256 MiB."""
    aggregator = serve(cluster, build([node("ReduceMax", "x", "y")], ["n", 64]))
    flags = ["--via", aggregator.address, "--name", "m", *UNHURRIED]
    full, less = cluster.folder / "full.npy", cluster.folder / "less.npy"
    np.save(full, np.zeros((1 << 18, 64), np.float32))
    np.save(less, np.zeros(((1 << 18) - 1, 64), np.float32))
    clients = [
        cluster.spawn([NETFOLD, "infer", *flags, x, "/dev/null"]) for x in (less, full, full, full)
    ]
    for client in clients:
        assert client.wait(HANG_TIMEOUT) == 0, client.stderr.read()


def test_a_silent_upstream_and_a_loop_are_named(cluster):
    server = cluster.aggregator()
    server.kill()
    first = cluster.aggregator("--upstream", server.address)
    refused(
        query(cluster, first, X, "--timeout", 2)[0], f"{server.address}, its upstream, is silent"
    )
    cluster.aggregator("--upstream", first.address, listen=server.address)
    refused(query(cluster, first, X, *UNHURRIED)[0], "do the upstreams form a loop?")


def test_a_client_outlives_a_restart(cluster):
    aggregator = serve(cluster, mlp(4, 2))
    x = normal(20000, 4)
    crowd = Crowd(cluster, aggregator, [x])
    eventually(lambda: aggregator.metrics()[QUERIES] > 1)
    aggregator.kill()
    serve(cluster, mlp(4, 2), listen=aggregator.address)
    assert (crowd.answers()[0] == infer(cluster.folder, mlp(4, 2), x)).all()


def test_photonic_answers_are_labelled_and_seeded(cluster):
    engine = ["--engine", "photonic:photons=50,seed=3"]
    aggregator = serve(cluster, SMALL, *engine)
    x = normal(5, 784)
    y, report = answered(cluster, aggregator, x, "--batch", 2)
    assert report["modelled"] and (y == infer(cluster.folder, SMALL, x, *engine)).all()
    seconds = aggregator.metrics()['netfold_model_modelled_seconds_total{model="m"}']
    assert seconds == pytest.approx(5 * ((2 * 784 + 30) / 1e10 + 2e-7))


def test_a_model_that_fails_on_zeros_or_one_element_is_served(cluster):
    divide = build([node("Div", "wx", "y")], weights={"w": np.int64(12)}, kind=7)
    assert answered(cluster, serve(cluster, divide), np.array([[1, 2, 3, 4]]))[0].sum() == 25
    flat = build([node("Reshape", "xs", "y")], ["n"], {"s": [-1, 4]})
    assert answered(cluster, serve(cluster, flat), normal(8))[0].shape == (2, 4)


def test_an_aggregator_does_not_start_with_a_bad_model(tmp_path):
    bad = save(tmp_path / "bad.onnx", build([node("Einsum", "x", "y")]))
    done = netfold("agg", "--listen", "127.0.0.1:0", f"--model=m={bad}")
    refused(done, "(Einsum): this operator is not supported")


@pytest.mark.heavy
def test_python_queries_from_threads_and_forks(cluster):
    aggregator = serve(cluster, build([node("Neg", "x", "y")], ("n", "m")))
    program = ROOT / "tests" / "system" / "programs" / "model_cases.py"
    variables = PYTHON | {"NETFOLD_AGG": aggregator.address, "NETFOLD_KEY_FILE": cluster.key}
    assert passed(execute([sys.executable, program], **variables)) == "ok\n"


@pytest.mark.forks
@pytest.mark.parametrize("conditions", ["delay=5ms,loss=5%", "delay=5ms,ipv6=on,mtu=1280"])
def test_the_labs_switch_answers_over_links_that_take_time(lab, tmp_path, conditions):
    x = normal(20, 784)
    want = infer(tmp_path, SMALL, x)
    files = [tmp_path / "in.npy", tmp_path / "served.npy"]
    client = [NETFOLD, "infer", "--name", "m", "--batch", 1, "--json", *UNHURRIED, *files]
    served = ["--model", f"m={tmp_path / 'model.onnx'}", "--once"]
    report = json.loads(succeed("lab", f"star:hosts=2,{conditions}", *served, *client))
    assert (np.load(files[1]) == want).all() and report["measured"]["median_seconds"] >= 20 * 0.01


@pytest.mark.forks
def test_a_job_runs_over_links_that_take_time(lab):
    bench = [NETFOLD, "bench", "allreduce", "-b", "256K", "-e", "256K", "-n", 1, "-m", 1, "--json"]
    report = json.loads(succeed("lab", "star:hosts=2,delay=2ms", *bench, NETFOLD_REQUIRE=1))
    assert report["results"][0]["in_place"]["time_us"] >= 4000


@pytest.mark.heavy
@pytest.mark.long
def test_the_example_trains_serves_and_sweeps(lab, tmp_path):
    variables = PYTHON | {"PATH": f"{BUILD / 'bin'}:/usr/bin:/bin"}
    program = [sys.executable, ROOT / "examples" / "fashion_inference.py", tmp_path]
    output = passed(execute([*program, "--epochs", 1, "--images", 200], **variables))
    labels, served = (np.load(tmp_path / f"{name}.npy") for name in ("labels", "scores"))
    assert (served.argmax(1) == labels).mean() > 0.7 and "numerical model" in output
    assert "<circle" in (tmp_path / "sweep.svg").read_text()


@pytest.mark.heavy
@pytest.mark.parametrize(
    "faults", ["ignores-filter drops-batches", "driver refuses-batches", "driver drops-batches"]
)
def test_queries_on_a_faulty_kernel(cluster, faulty_kernel, faults):
    model, x = mlp(2000, 4, 3000), normal(10, 2000)
    server = serve(cluster, model, "--threads", 4, **faulty_kernel(faults))
    relay = cluster.aggregator("--upstream", server.address, **faulty_kernel(faults))
    expected, _ = answered(cluster, serve(cluster, model), x)
    for via in (server, relay):
        assert np.array_equal(answered(cluster, via, x, **faulty_kernel(faults))[0], expected)
