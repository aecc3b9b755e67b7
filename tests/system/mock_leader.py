"""Stands for the leaders of jobs that have no ranks, and says what the test wants."""

LATE = "rank 3 (node3) arrives 200 ms late in 95% of the calls"
LINK_LIMIT, LATE_RANK = 1, 7  # Values of netfold_cause.
NO_RANK = 2**32 - 1


def diagnosis(size, name, seconds, culprit=None):
    """Each rank has contributed a megabyte a second."""
    ranks = [
        {"rank": rank, "host": f"node{rank}", "rate": 8 * 10**6, "rtt": 10**5}
        | {"late": 2 * 10**8 if rank == culprit else 0}
        for rank in range(size)
    ]
    verdict = {"cause": LINK_LIMIT, "rank": NO_RANK, "text": "at the link's limit"}
    if culprit is not None:
        verdict = {"cause": LATE_RANK, "rank": culprit, "text": LATE}
    job = {"type": "diagnosis", "name": name, "size": size, "hosts": size}
    totals = {"contributed_bytes": seconds * size * 10**6}
    return job | {"elapsed": seconds * 10**9, "totals": totals, "verdict": verdict, "ranks": ranks}


class MockLeader:
    """A job's number is also that of its channel. Each call returns once the daemon has acted."""

    def __init__(self, cluster, daemon):
        self.daemon = daemon
        self.peer = cluster.speak(daemon)

    def start(self, number, size, name):
        job = {"job": f"{number:016}"}
        if self.daemon.events("listening")[0]["daemon"] == "agg":
            self.tell(number, job | {"type": "open", "token": job["job"]})
        else:
            self.tell(number, job | {"type": "admit", "name": name, "size": size, "hosts": size})
            self.tell(number, {"type": "ranks", "ranks": [{}] * size})

    def tell(self, number, *messages):
        self.peer.send(*messages, {"type": "heartbeat"}, channel=number)
        while (answer := self.peer.receive(number))["type"] != "heartbeat":
            assert answer["type"] != "refusal", answer

    def end(self, number):
        self.peer.send({"type": "close"}, channel=number)
        while self.peer.receive(number):
            pass
