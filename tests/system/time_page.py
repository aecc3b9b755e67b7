"""time_page.py JOBS RANKS LOADS times a controller's metrics and page, and prints JSON.

It is no test: bench/diagnosis/page.py runs it."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from browser import chromium, page_of
from harness import Cluster
from mock_leader import MockLeader, diagnosis

HISTORY_POINTS = 300
# The milliseconds from navigation until the frame with the ranks has been painted, or null.
AWAIT_RANKS = """new Promise(function check(resolve) {
  if (document.querySelector("#ranks td"))
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
  else if (performance.now() > 20000) resolve(null);
  else setTimeout(check, 5, resolve);
})"""


class Tab:
    """Speaks the DevTools protocol, which Chromium reads on descriptor 3 and writes on 4."""

    def __init__(self, cluster):
        command = [*chromium(cluster), "--remote-debugging-pipe", "--window-size=1150,900"]
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh"]
        self.process = cluster.spawn([*shell, *command], subprocess.DEVNULL, HOME=cluster.folder)
        self.unread = b""
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)

    def receive(self):
        while b"\0" not in self.unread:
            more = self.process.stdout.read(1 << 16)
            assert more, "Chromium has ended"
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        return json.loads(text)

    def call(self, method, **parameters):
        request = {"id": 1, "method": method, "params": parameters} | self.session
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        return next(each for each in iter(self.receive, None) if "id" in each)["result"]

    def time_load(self, address):
        self.call("Page.navigate", url="about:blank")
        self.call("Page.navigate", url=address)
        answer = self.call("Runtime.evaluate", expression=AWAIT_RANKS, awaitPromise=True)
        assert answer["result"]["value"], "the page shows no ranks"
        return answer["result"]["value"] / 1000

    def close(self):
        self.session = {}
        self.call("Browser.close")
        self.process.wait()


def start_jobs(leader, jobs, ranks):
    """The page shows the first."""
    for number in range(1, jobs + 1):
        leader.start(number, ranks, f"job{number}")
        last = diagnosis(ranks, "", HISTORY_POINTS + 1, culprit=3)
        seconds = range(1, HISTORY_POINTS + 1) if number == 1 else []
        earlier = (diagnosis(ranks, "", second, culprit=3) | {"ranks": []} for second in seconds)
        leader.tell(number, *earlier, last)


def measure(cluster, jobs, ranks, loads):
    controller = cluster.controller()
    start_jobs(MockLeader(cluster, controller), jobs, ranks)
    start = time.monotonic()
    controller.get("/metrics")
    scrape = time.monotonic() - start
    with closing(Tab(cluster)) as tab:
        times = [tab.time_load(page_of(controller, cluster.key)) for _ in range(loads)]
    return {"series": len(controller.metrics()), "scrape": scrape, "loads": times}


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        closing(Cluster(Path(folder))) as processes,
    ):
        print(json.dumps(measure(processes, *map(int, sys.argv[1:]))))
