"""Starts the real programs, on loopback or in the lab, and makes sure that they end."""

import http.client
import itertools
import json
import os
import re
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("NETFOLD_BUILD", ROOT / "build")).resolve()
# Ranks may come from another build than the daemons, so ThreadSanitizer's need not be whole.
RANKS_BUILD = Path(os.environ.get("NETFOLD_RANKS_BUILD", BUILD)).resolve()
NETFOLD = str(BUILD / "bin" / "netfold")
ACTOR = str(RANKS_BUILD / "tests" / "actor")
PROGRAMS = ROOT / "tests" / "system" / "programs"
EXAMPLE_PLUGINS = BUILD / "lib" / "netfold" / "plugins"
HANG_TIMEOUT = 180  # seconds; only a hang takes this long
UNCOMPRESSED = {"NETFOLD_COMPRESS": "off"}  # for tests that count the bytes on a link
ONLY_UDP = {"NETFOLD_TRANSPORT": "udp"}  # for tests in which blocked UDP is to be an error

# The values of netfold_status.
INVALID, SYSTEM, NETWORK, KEY, VERSION, MISMATCH, PEER = range(1, 8)

SANITIZER_STATUS = 66
BASE_ENVIRONMENT = {
    "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
    "NETFOLD_SHM": "off",  # ranks on loopback stand for hosts, unless a test says otherwise
    "NETFOLD_SPLIT": "equal",  # so that counters are exact
    "NETFOLD_ONNXRUNTIME": "off",  # so that no test depends on what the machine has installed
    "OPENSSL_CONF": os.devnull,  # a machine's own may prefer curves that are many times as slow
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
        timeout=HANG_TIMEOUT,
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


def token_of(key):
    return succeed("token", NETFOLD_KEY_FILE=key).strip()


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


def freeze(process):
    """Its threads may run on for a while after the signal, so this waits for them all."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


def eventually(condition):
    deadline = time.monotonic() + HANG_TIMEOUT / 3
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

    def stop(self):
        """Ends a step that keeps the ranks busy."""
        self.resume(self.ranks[:1])

    def suspend(self, seconds):
        for rank in self.ranks:
            freeze(rank)
        time.sleep(seconds)
        for rank in self.ranks:
            rank.send_signal(signal.SIGCONT)

    def outcome(self, index):
        output, log = (
            part.decode() for part in self.ranks[index].communicate(timeout=HANG_TIMEOUT)
        )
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

    def finish(self):
        """Stops a busy job, and returns rank 0's counters and log."""
        self.stop()
        leader = self.expect(0, "ok")[0]
        counters = re.findall(r"^(\w+)=(\d+)$", leader.output, re.MULTILINE)
        return {name: int(value) for name, value in counters} | {"log": leader.log}

    def succeed(self):
        return "".join(outcome.output for outcome in self.expect(0, "ok"))


class Daemon:
    """It logs to a file, so that it never waits for a reader."""

    def __init__(self, process, log):
        self.process = process
        self.log = log
        self.credentials = {}  # HTTP headers
        eventually(lambda: self.events("listening") or process.poll() is not None)
        assert self.events("listening"), log.read_text()
        self.http = self.events("listening")[0]["http"]
        self.address = self.events("listening")[0]["address"]
        self.port = int(self.address.rsplit(":", 1)[1])

    def entries(self):
        lines = self.log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith("{")]

    def events(self, message):
        return [entry for entry in self.entries() if entry["msg"] == message]

    def get(self, path, **headers):
        connection = http.client.HTTPConnection(self.http, timeout=HANG_TIMEOUT)
        connection.request("GET", path, headers=self.credentials | headers)
        response = connection.getresponse()
        answer = response.status, response.read().decode()
        connection.close()
        return answer

    def metrics(self):
        lines = self.get("/metrics")[1].split("\n")[:-1]
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in pairs}

    def folded(self):
        return self.metrics()["netfold_folded_bytes_total"]

    def state(self):
        return json.loads(self.get("/state.json")[1])

    def connections(self):
        query = ["ss", "-Htn", "state", "established", f"sport = :{self.port}"]
        return execute(query).stdout.count("\n")

    def await_folding(self):
        before = self.folded()
        eventually(lambda: self.folded() > before + 2_000_000)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Peer:
    """One end of a control connection, through `openssl`. See docs/protocol.md."""

    VERSION = b'{"netfold":2}\n'

    def __init__(self, process):
        self.process = process
        assert self.VERSION in process.stdout
        process.stdin.write(self.VERSION)

    def send(self, *messages, channel=1):
        """A message may be bytes, which stand for its JSON."""
        for message in messages:
            text = message if isinstance(message, bytes) else json.dumps(message).encode()
            self.process.stdin.write(b"%d 0 %s\n" % (channel, text))

    def frames(self):
        """Yields each frame's channel and message. The message is None at a channel's end."""
        for line in self.process.stdout:
            if frame := re.fullmatch(rb"(\d+) (\d+) (.*)\n", line):
                self.process.stdout.read(int(frame[2]))
                yield int(frame[1]), json.loads(frame[3] or "null")

    def receive(self, channel=1):
        """Returns the channel's next message, but for weights, which may come at any time."""
        messages = (message for number, message in self.frames() if number == channel)
        return next(each for each in messages if not each or each["type"] != "weight")

    def refusal(self, channel=1):
        """Returns the reason for which the channel is refused, once it has ended."""
        last = None
        while message := self.receive(channel):
            last = message
        assert last and last["type"] == "refusal", last
        return last["error"]["message"]


class Cluster:
    """Processes on loopback that share a key."""

    def __init__(self, folder):
        self.folder = folder
        self.key = folder / "cluster.key"
        self.processes = []
        self.daemons = []
        self.job_numbers = itertools.count()
        succeed("keygen", self.key)

    def spawn(self, command, log=subprocess.PIPE, **variables):
        process = subprocess.Popen(
            [str(word) for word in command],
            env=environment({"NETFOLD_KEY_FILE": self.key} | variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            bufsize=0,
        )
        self.processes.append(process)
        return process

    def daemon(self, name, *flags, listen="127.0.0.1:0", **variables):
        path = self.folder / f"daemon-{len(self.processes)}.log"
        usual = ["--listen", listen, "--http", "127.0.0.1:0", "--log-format", "json"]
        with path.open("w") as log:
            process = self.spawn([NETFOLD, name, *usual, *flags], log, **variables)
        self.daemons.append(Daemon(process, path))
        return self.daemons[-1]

    def aggregator(self, *flags, controller=None, **more):
        """With a controller, it has registered by the time that this returns."""
        if not controller:
            return self.daemon("agg", *flags, **more)
        before = len(controller.events("aggregator registered"))
        aggregator = self.daemon("agg", "--controller", controller.address, *flags, **more)
        eventually(lambda: len(controller.events("aggregator registered")) > before)
        eventually(lambda: aggregator.events("registered"))
        return aggregator

    def controller(self, *flags, **more):
        controller = self.daemon("controller", *flags, **more)
        if key := more.get("NETFOLD_KEY_FILE", self.key):
            controller.credentials = {"Authorization": f"Bearer {token_of(key)}"}
        return controller

    def busy(self, size, aggregators, step="busy", count=30000, **variables):
        """A job that sums until it is stopped, and then prints its counters."""
        script = f"{step}={count} counter=failovers counter=replans counter=offloaded_bytes"
        job = self.job(size, script, aggregators, **variables)
        job.await_pause()
        return job

    def towards(self, controller, key=None):
        """The variables of a command that talks to it."""
        return {"NETFOLD_CONTROLLER": controller.address, "NETFOLD_KEY_FILE": key or self.key}

    def speak(self, daemon, *messages, key=None):
        """Connects a peer of the test's own, which sends these messages on channel 1."""
        peer = Peer(self.openssl("s_client", "-quiet", "-connect", daemon.address, key=key))
        peer.send(*messages)
        return peer

    def openssl(self, role, *flags, key=None):
        fields = dict(line.split(": ") for line in (key or self.key).read_text().splitlines()[1:])
        psk = ["-tls1_3", "-psk", fields["secret"], "-psk_identity", fields["name"]]
        return self.spawn(["openssl", role, *psk, *flags])

    def tenant(self, name):
        """Returns a new key's file."""
        path = self.folder / f"{name}-{next(self.job_numbers)}.key"
        succeed("keygen", "--tenant", name, path, NETFOLD_KEY_FILE=self.key)
        return path

    def job(self, size, script, aggregators, claims=None, odd=None, each=(), **variables):
        """`aggregators` may be a controller. `claims` lists the ranks to start. `each` has more
        variables for each process, and `odd` for the last."""
        if isinstance(aggregators, Daemon):
            variables, aggregators = {"NETFOLD_CONTROLLER": aggregators.address} | variables, []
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
        running = [each.process for each in self.daemons if each.process.poll() is None]
        for process in self.processes:
            # A test may have stopped it. Sent later, this could undo LeakSanitizer's own stop.
            process.send_signal(signal.SIGCONT)
            process.send_signal(signal.SIGINT if process in running else signal.SIGKILL)
        for process in self.processes:
            process.wait(timeout=HANG_TIMEOUT)
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                pipe.close()
        logs = "".join(each.log.read_text() for each in self.daemons)
        check_sanitizers(logs)
        assert all(process.returncode == 0 for process in running), logs
