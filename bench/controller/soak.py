"""Mixed jobs under random faults, inside a lab of six hosts: soak.py SECONDS SEED

One aggregator, the controller and one job must last throughout, so that their growth shows. A short
job may fail, with an error, only if one of its ranks was killed or a long cut fell into its life.
It prints its result as JSON.
"""

import json
import random
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from harness.cluster import FIRST_HOST, SWITCH, Job, await_true, footprint, metric, on
from harness.runners import NETFOLD

HOSTS = [f"h{number}" for number in range(1, 6)]
SPARE, SPARE_ADDRESS = "h6", "198.18.0.6"
AT_ONCE = 3  # short jobs
TIMEOUT = 8  # seconds, for those
HUNG = 180
READINGS = 6
STEPS = ["sum=600000", "every=2000", "burst=12", "sparse=3", "repeat=10"]
SOURCES: list[dict[str, str]] = [
    {"NETFOLD_AGG": SWITCH},
    {"NETFOLD_AGG": f"{SWITCH},{SPARE_ADDRESS}"},
    {"NETFOLD_CONTROLLER": FIRST_HOST},
]
MODES: list[dict[str, str]] = [
    {},
    {"NETFOLD_LANES": "3"},
    {"NETFOLD_REPRODUCIBLE": "off"},
    {"NETFOLD_REPRODUCIBLE": "invariant"},
    {"NETFOLD_WIRE": "bf16"},
    {"NETFOLD_WIRE": "fixed32"},
]


@dataclass
class Short:
    job: Job
    told: str
    began: float = field(default_factory=time.monotonic)
    excused: bool = False


def start_daemon(node: str, *words: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(on(node, NETFOLD, *words), stderr=subprocess.DEVNULL)


def start_aggregator(node: str, address: str) -> subprocess.Popen[bytes]:
    return start_daemon(
        node, "agg", "--listen", address, "--http", address, "--controller", FIRST_HOST
    )


class Soak:
    def __init__(self, seed: int) -> None:
        self.draw = random.Random(seed)
        self.counts = Counter[str]()
        self.surprises = list[str]()
        self.jobs = list[Short]()
        self.controller = start_daemon("h1", "controller", "--http", FIRST_HOST)
        self.aggregator = start_aggregator("switch", SWITCH)
        self.spare = start_aggregator(SPARE, SPARE_ADDRESS)
        await_true(lambda: metric(FIRST_HOST, 9410, "netfold_controller_aggregators") == 2)
        script = "busy=100000 counter=operations counter=failovers"
        self.long = Job(HOSTS, script, NETFOLD_TIMEOUT=120, **SOURCES[1])
        self.long.await_pause()

    # ---- Jobs

    def start_job(self) -> Short:
        hosts = self.draw.choices(HOSTS, k=self.draw.randint(2, 6))
        script = " ".join(self.draw.choices(STEPS, k=4)) + self.draw.choice(["", " leave"])
        variables = self.draw.choice(SOURCES) | self.draw.choice(MODES)
        job = Job(hosts, script, NETFOLD_TIMEOUT=TIMEOUT, NETFOLD_JOIN_TIMEOUT=20, **variables)
        return Short(job, f"{hosts} {script} {variables}")

    def judge(self, short: Short) -> None:
        statuses = [rank.wait() for rank in short.job.ranks]
        outputs = "".join(map(short.job.output, range(len(statuses))))
        if time.monotonic() > short.began + HUNG:
            verdict = "hung"
        elif "error -1" in outputs:
            verdict = "wrong"
        elif set(statuses) - {0, 1, -signal.SIGKILL}:
            verdict = "crashed"
        elif not any(statuses):
            verdict = "right"
        else:
            errors = len(re.findall("^error", outputs, re.MULTILINE))
            verdict = "told" if short.excused and errors == statuses.count(1) else "failed"
        self.counts[verdict] += 1
        if verdict not in ("right", "told"):
            self.surprises.append(f"{verdict}: {short.told}\n{outputs}")

    def tend(self, seconds: float, at_once: int = AT_ONCE, excusing: bool = False) -> None:
        end = time.monotonic() + seconds
        while self.long.check() and time.monotonic() < end:
            self.jobs += [self.start_job() for _ in range(at_once - len(self.jobs))]
            for short in list(self.jobs):
                short.excused |= excusing
                for rank in short.job.ranks if time.monotonic() > short.began + HUNG else []:
                    rank.kill()
                if all(rank.poll() is not None for rank in short.job.ranks):
                    self.jobs.remove(short)
                    self.judge(short)
            time.sleep(0.05)

    def settle(self) -> dict[str, list[int]]:
        """Lets the short jobs end, and returns the footprints of the long-lived processes."""
        while self.jobs:
            self.tend(0.1, at_once=0)
        await_true(lambda: metric(SWITCH, 9411, "netfold_jobs") == 1)
        await_true(lambda: metric(SPARE_ADDRESS, 9411, "netfold_folded_bytes_total"))
        self.tend(5, at_once=0)
        long_lived = {"controller": self.controller, "aggregator": self.aggregator}
        long_lived |= {"leader": self.long.ranks[0], "rank": self.long.ranks[1]}
        return {name: footprint(process.pid) for name, process in long_lived.items()}

    # ---- Faults

    def drop(self, node: str, match: str, seconds: float, excusing: bool) -> None:
        chain = "add chain inet f {0} {{ type filter hook {0} priority 0; }}; add rule inet f {0}"
        hooks = self.draw.choice([["input"], ["output"], ["input", "output"]])
        rules = [f"{chain.format(hook)} {match} drop" for hook in hooks]
        subprocess.run(on(node, "nft", "; ".join(["add table inet f", *rules])), check=True)
        self.tend(seconds, excusing=excusing)
        subprocess.run(on(node, "nft", "delete table inet f"), check=True)

    def loss(self) -> None:
        match = f"meta l4proto udp numgen random mod 100 < {self.draw.randint(1, 20)}"
        self.drop(self.draw.choice([*HOSTS, "switch"]), match, self.draw.uniform(1, 4), False)

    def partition(self) -> None:
        node = self.draw.choice([*HOSTS, SPARE, "switch"])
        match = self.draw.choice(["", "meta l4proto udp", "ip saddr 198.18.0.2"])
        seconds = self.draw.choice([0.3, 1, 1.5 * TIMEOUT]) * self.draw.uniform(0.3, 1)
        self.drop(node, match, seconds, seconds > 1)

    def rank_kill(self) -> None:
        for short in self.jobs[-1:]:
            short.excused = True
            self.draw.choice(short.job.ranks).kill()

    def aggregator_kill(self) -> None:
        self.spare.kill()
        self.spare.wait()
        self.tend(self.draw.uniform(0, 2))
        self.spare = start_aggregator(SPARE, SPARE_ADDRESS)

    def freeze(self) -> None:
        daemon = self.draw.choice([self.controller, self.aggregator, self.spare])
        daemon.send_signal(signal.SIGSTOP)
        self.tend(self.draw.uniform(0.1, 4))
        daemon.send_signal(signal.SIGCONT)

    def inject_faults(self, seconds: float) -> None:
        faults: list[Callable[[], None]] = [self.loss, self.partition, self.freeze]
        faults += [self.rank_kill, self.aggregator_kill]
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.tend(self.draw.uniform(0.1, 2))
            fault = self.draw.choice(faults)
            self.counts[fault.__name__] += 1
            fault()


def main(seconds: int, seed: int) -> None:
    soak = Soak(seed)
    readings = []
    for _ in range(READINGS):
        soak.inject_faults(seconds / READINGS)
        readings.append(soak.settle())
    soak.long.stop()
    for name in ("operations", "failovers"):
        soak.counts[name] = soak.long.values(name)[0]
    print(*soak.surprises, sep="\n", file=sys.stderr)
    print(json.dumps({"result": {"counts": soak.counts, "readings": readings}}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
