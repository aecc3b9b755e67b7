"""Starts the real programs, on loopback or in the lab, and makes sure that they end."""

import http.client
import itertools
import os
import re
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("NETFOLD_BUILD", ROOT / "build")).resolve()
NETFOLD = str(BUILD / "bin" / "netfold")
ACTOR = str(BUILD / "tests" / "actor")
PROGRAMS = ROOT / "tests" / "system" / "programs"
EXAMPLE_PLUGINS = BUILD / "lib" / "netfold" / "plugins"
PATIENCE = 180  # seconds; only a hang takes this long

# The values of netfold_status.
INVALID, SYSTEM, NETWORK, KEY, VERSION, MISMATCH, PEER = range(1, 8)

SANITIZER_STATUS = 66
BASE_ENVIRONMENT = {
    "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
    "NETFOLD_SHM": "off",  # ranks on loopback stand for hosts, unless a test says otherwise
    "NETFOLD_SPLIT": "equal",  # so that counters are exact
    "ASAN_OPTIONS": f"exitcode={SANITIZER_STATUS}",
    "UBSAN_OPTIONS": f"exitcode={SANITIZER_STATUS}",
    "TSAN_OPTIONS": f"exitcode={SANITIZER_STATUS}:halt_on_error=1:atexit_sleep_ms=0",
}


def environment(variables):
    given = {name: str(value) for name, value in variables.items() if value is not None}
    return BASE_ENVIRONMENT | given


def check_sanitizers(text):
    assert "Sanitizer" not in text and "runtime error" not in text, text


def execute(command, cwd=None, **variables):
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=environment(variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    check_sanitizers(done.stderr)
    return done


def netfold(*arguments, **variables):
    return execute([NETFOLD, *arguments], **variables)


def succeed(*arguments, **variables):
    done = netfold(*arguments, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_plugin(folder, *definitions, name="test.so"):
    """Returns the folder."""
    folder.mkdir(exist_ok=True)
    flags = ["-shared", "-fPIC", f"-I{ROOT / 'include'}", *(f"-D{each}" for each in definitions)]
    built = execute(["cc", *flags, PROGRAMS / "plugin.c", "-o", folder / name])
    assert built.returncode == 0, built.stderr
    return folder


def values(name, output):
    """The counters of that name that actors printed."""
    return [int(value) for value in re.findall(rf"^{name}=(\d+)$", output, re.MULTILINE)]


def firewall(rule, hook="input"):
    chain = f"add table inet t; add chain inet t {hook} {{ type filter hook {hook} priority 0; }}"
    return f"nft '{chain}; add rule inet t {hook} {rule}'"


def eventually(condition):
    deadline = time.monotonic() + PATIENCE / 3
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@dataclass
class Outcome:
    status: int  # netfold's, or -1 for a wrong result, or None if the process was killed
    output: str
    log: str


class Job:
    def __init__(self, ranks):
        self.ranks = ranks

    def await_pause(self, ranks=None):
        for rank in ranks or self.ranks:
            line = rank.stdout.readline()
            assert line == b"paused\n", line

    def resume(self, ranks=None):
        for rank in self.ranks if ranks is None else ranks:
            rank.stdin.write(b"\n")

    def suspend(self, seconds):
        for rank in self.ranks:
            rank.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        for rank in self.ranks:
            rank.send_signal(signal.SIGCONT)

    def outcome(self, index):
        output, log = (part.decode() for part in self.ranks[index].communicate(timeout=PATIENCE))
        check_sanitizers(log)
        error = re.search(r"^error (-?\d+):", output, re.MULTILINE)
        if error:
            return Outcome(int(error[1]), output, log)
        return Outcome(0 if self.ranks[index].returncode == 0 else None, output, log)

    def expect(self, status, pattern="", indices=None):
        outcomes = [self.outcome(index) for index in indices or range(len(self.ranks))]
        for outcome in outcomes:
            assert outcome.status == status and re.search(pattern, outcome.output), outcomes
        return outcomes

    def succeed(self):
        return "".join(outcome.output for outcome in self.expect(0, "ok"))


class Aggregator:
    def __init__(self, process):
        self.process = process
        self.http = process.stderr.readline().decode().split("/")[2]
        self.address = re.search(r"listening on (\S+)", process.stderr.readline().decode())[1]
        self.port = int(self.address.rsplit(":", 1)[1])

    def metrics(self):
        connection = http.client.HTTPConnection(self.http, timeout=PATIENCE)
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
        connection.close()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in pairs}

    def folded(self):
        return self.metrics()["netfold_folded_bytes_total"]


class Cluster:
    """Processes on loopback that share a key."""

    def __init__(self, folder):
        self.folder = folder
        self.key = folder / "cluster.key"
        self.processes = []
        self.aggregators = []
        self.job_numbers = itertools.count()
        succeed("keygen", self.key)

    def spawn(self, command, **variables):
        process = subprocess.Popen(
            [str(word) for word in command],
            env=environment({"NETFOLD_KEY_FILE": self.key} | variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
        )
        self.processes.append(process)
        return process

    def aggregator(self, *flags, listen="127.0.0.1:0", **variables):
        command = [NETFOLD, "agg", "--listen", listen, "--http", "127.0.0.1:0", *flags]
        self.aggregators.append(Aggregator(self.spawn(command, **variables)))
        return self.aggregators[-1]

    def job(self, size, script, aggregators, claims=None, odd=None, each=(), **variables):
        """`claims` lists the ranks to start. `each` has more variables for each process, and
        `odd` for the last."""
        shared = {
            "NETFOLD_SIZE": size,
            "NETFOLD_JOB": f"job-{next(self.job_numbers)}",
            "NETFOLD_AGG": ",".join(getattr(one, "address", one) for one in aggregators),
        } | variables
        settings = [{"NETFOLD_RANK": rank} | shared for rank in claims or range(size)]
        for own, more in zip(settings, each, strict=False):
            own |= more
        settings[-1] |= odd or {}
        return Job([self.spawn([ACTOR, *script.split()], **own) for own in settings])

    def close(self):
        running = [each.process for each in self.aggregators if each.process.poll() is None]
        for process in self.processes:
            process.terminate() if process in running else process.kill()
        for process in self.processes:
            process.wait(timeout=PATIENCE)
        logs = [process.stderr.read().decode() for process in running]
        for process in self.processes:
            for pipe in (process.stdin, process.stdout, process.stderr):
                pipe.close()
        assert all(process.returncode == 0 for process in running), logs
