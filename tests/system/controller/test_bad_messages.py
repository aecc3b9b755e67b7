"""A bad control message ends its channel with a reason, and harms no other job."""

from harness import eventually

HEARTBEAT = {"type": "heartbeat"}
NODE = {"children": 1, "window": 4, "root": True}
RANKS = {"type": "ranks", "ranks": [{}, {}]}
ANNOUNCE = {"type": "announce", "location": {"address": "127.0.0.1:9"}, "job_memory": 9}

BAD_ANYWHERE = [
    ([b"not json"], "malformed"),
    ([b"[" * 5000], "malformed"),
    ([{"type": "gossip"}], "no control message 'gossip'"),
    ([{"type": "meet", "rank": 5, "size": 2}], "no rank 5"),
    ([{"type": "grant"}], "'grant' came out of turn"),
]


def lease(number):
    return {"type": "open", "token": f"{number:016}", "job": f"{number:016}"}


def install(*nodes, block=64):
    return {"type": "install", "block": block, "nodes": nodes}


def admit(number, **fields):
    return {"type": "admit", "job": f"{number:016}", "size": 2, "hosts": 2} | fields


def check_cases(peer, cases):
    """Each case gets a channel of its own, beside channel 1, which must go on working."""
    for channel, (messages, reason) in enumerate(cases, start=2):
        peer.send(*messages, channel=channel)
        assert reason in peer.refusal(channel), messages
        peer.send(HEARTBEAT)
        assert peer.receive() == HEARTBEAT


def assert_unharmed(job):
    result = job.finish()
    assert result["failovers"] == result["replans"] == 0


def test_at_an_aggregator(cluster):
    aggregator = cluster.aggregator()
    job = cluster.busy(2, [aggregator])
    peer = cluster.speak(aggregator, lease(1))
    assert peer.receive()["type"] == "opened"
    cases = [
        ([lease(2) | {"token": "01"}], "malformed, at 'token'"),
        ([lease(3) | {"token": lease(1)["token"]}], "the token is in use"),
        ([lease(4), lease(4)], "'open' came out of turn"),
        ([lease(5), install(NODE, block=1)], "malformed, at 'block'"),
        ([lease(6), install()], "the plan is malformed"),
        ([lease(7), install(NODE, NODE)], "the plan is malformed"),
        ([lease(8), install(NODE | {"window": 3})], "the plan is malformed"),
        ([lease(9), {"type": "validate", "paths": [{}]}], "malformed"),
        ([lease(10) | {"type": "probe"}, install(NODE)], "'install' came out of turn"),
    ]
    check_cases(peer, BAD_ANYWHERE + cases)
    eventually(lambda: aggregator.metrics()["netfold_jobs"] == 2)
    aggregator.await_folding()
    assert_unharmed(job)


def test_at_a_controller(cluster):
    controller = cluster.controller()
    aggregator = cluster.aggregator(controller=controller)
    job = cluster.busy(2, controller)
    peer = cluster.speak(controller, admit(1), RANKS)
    assert peer.receive()["type"] == "assign"
    cases = [
        ([admit(2, size=0)], "malformed, at 'size'"),
        ([admit(3, hosts=3)], "more hosts than ranks"),
        ([admit(4), b"{"], "malformed"),
        ([admit(5, size=3), RANKS], "has 3 ranks, and lists 2"),
        ([admit(6), RANKS, RANKS], "'ranks' came out of turn"),
        ([admit(7), {"type": "leases"}], "'leases' came out of turn"),
        ([ANNOUNCE | {"job_memory": 0}], "malformed"),
        ([ANNOUNCE, {"type": "report"}], "'report' came out of turn"),
    ]
    check_cases(peer, BAD_ANYWHERE + cases)
    state = controller.state()
    assert len(state["jobs"]) == 2 and len(state["aggregators"]) == 1
    assert "'ranks' came out of turn" in str(controller.events("job gone"))
    aggregator.await_folding()
    assert_unharmed(job)


def test_a_frame_that_is_too_long_or_has_no_channel_ends_its_connection(cluster):
    controller = cluster.controller()
    aggregator = cluster.aggregator(controller=controller)
    job = cluster.busy(2, controller)
    for daemon in (controller, aggregator):
        for frame, reason in [(b"1 65537 {}\n", "over 65536 bytes"), (b"{}\n", "malformed")]:
            peer = cluster.speak(daemon)
            peer.process.stdin.write(frame)
            assert reason in peer.refusal()
            assert list(peer.frames()) == []
    aggregator.await_folding()
    assert_unharmed(job)
