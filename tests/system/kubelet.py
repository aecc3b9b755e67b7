"""Runs the pods of packaging/kubernetes on the lab's hosts, for want of a real cluster.

A pod gets its manifest's command, variables, volumes and user, a read-only root, and its own PID
namespace. Services are names in a DNS server. There is no image, scheduler, proxy or cgroup.
"""

import http.client
import json
import os
import re
import shutil
import socket
import struct
import subprocess
import threading
import uuid
from pathlib import Path

import yaml

from harness import ACTOR, BUILD, HANG_TIMEOUT, NETFOLD, ROOT, Daemon, Job, eventually, succeed

MANIFESTS = sorted((ROOT / "packaging" / "kubernetes").glob("*.yaml"))
OBJECTS = {
    (each["kind"], each["metadata"]["name"]): each
    for path in MANIFESTS
    for each in yaml.safe_load_all(path.read_text())
}
HOSTS = 11
DOMAIN = "svc.cluster.local"
IMAGE = "/run/image"


def answer(query, records):
    """The reply to a DNS query. `records` has each name's IPv4 addresses."""
    labels, end = [], 12
    while length := query[end]:
        labels.append(query[end + 1 : end + 1 + length].decode())
        end += 1 + length
    name, wants_ipv4 = ".".join(labels), query[end + 1 : end + 3] == b"\0\1"
    addresses = records.get(name, []) if wants_ipv4 else []
    flags = 0x8580 if name in records else 0x8583  # The latter says that there is no such name.
    header = query[:2] + struct.pack("!5H", flags, 1, len(addresses), 0, 0)
    record = struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4)
    return header + query[12 : end + 5] + b"".join(record + socket.inet_aton(a) for a in addresses)


def expand(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], text)


def variables_of(container, fields):
    variables = {}
    for each in container["env"]:
        if "value" in each:
            variables[each["name"]] = expand(each["value"], variables)
        else:
            variables[each["name"]] = fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
    return variables


def as_user(context):
    """The start of a command line. Leaving root drops all capabilities."""
    groups = f"--groups={context['fsGroup']}" if "fsGroup" in context else "--clear-groups"
    user = [f"--reuid={context['runAsUser']}", f"--regid={context['runAsGroup']}", groups]
    return ["setpriv", *user, "--no-new-privs"]


class Pod(Daemon):
    """A daemon's pod. It has passed its probes by the time that this returns."""

    def __init__(self, process, log, template, ip):
        super().__init__(process, log)
        self.ip = ip
        self.labels = template["metadata"]["labels"]
        (container,) = template["spec"]["containers"]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        assert self.port == ports["control"]
        self.http = f"{ip}:{ports['http']}"
        for kind in ("readinessProbe", "livenessProbe"):
            probe = container[kind]["httpGet"]
            connection = http.client.HTTPConnection(ip, ports[probe["port"]], HANG_TIMEOUT)
            connection.request("GET", probe["path"])
            assert connection.getresponse().status == 200, kind
            connection.close()

    def signal(self, number):
        """Sends it to the container's process 1, and returns the exit status."""
        os.kill(self.process.first_pid, number)
        return self.process.wait(HANG_TIMEOUT)


class Kubelet:
    """It runs on h1. The controller always has h2, whose address stands for its cluster IP.

    Its processes end with the lab."""

    def __init__(self, folder):
        self.folder = folder
        self.free_hosts = [f"h{number}" for number in range(3, HOSTS + 1)]
        self.pods = []
        self.key = folder / "cluster.key"
        succeed("keygen", self.key)
        self.image = folder / "image"
        self.image.mkdir()
        self.image.chmod(0o755)
        for file in (NETFOLD, ACTOR, BUILD / "lib" / "libnetfold.so.0"):
            Path(shutil.copy(file, self.image)).chmod(0o755)
        server = socket.socket(type=socket.SOCK_DGRAM)
        server.bind(("h1", 53))
        (folder / "resolv.conf").write_text(
            f"nameserver {server.getsockname()[0]}\n"
            f"search netfold.{DOMAIN} {DOMAIN} cluster.local\noptions ndots:5\n"
        )
        threading.Thread(target=self.serve_names, args=[server], daemon=True).start()

    def addresses_of(self, service):
        if service["spec"].get("clusterIP") != "None":
            return [socket.gethostbyname("h2")]
        selector = service["spec"]["selector"].items()
        running = [pod for pod in self.pods if pod.process.returncode is None]
        return [pod.ip for pod in running if selector <= pod.labels.items()]

    def serve_names(self, server):
        while True:
            query, client = server.recvfrom(512)
            records = {
                f"{name}.{each['metadata']['namespace']}.{DOMAIN}": self.addresses_of(each)
                for (kind, name), each in OBJECTS.items()
                if kind == "Service"
            }
            server.sendto(answer(query, records), client)

    def contain(self, host, command, options=(), variables=None, log=subprocess.PIPE):
        """Starts a container. `options` are bubblewrap's."""
        info, info_writer = os.pipe()
        sandbox = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--tmpfs", "/run"]
        sandbox += ["--perms", "1777", "--tmpfs", "/dev/shm", "--unshare-pid", "--proc", "/proc"]
        sandbox += ["--ro-bind", self.folder / "resolv.conf", Path("/etc/resolv.conf").resolve()]
        sandbox += ["--ro-bind", self.image, IMAGE, "--chdir", "/", "--info-fd", info_writer]
        sandbox += ["--unshare-uts", "--hostname", host]
        paths = {"PATH": f"{IMAGE}:{os.environ['PATH']}", "LD_LIBRARY_PATH": IMAGE}
        process = subprocess.Popen(
            [str(word) for word in ["ip", "netns", "exec", host, *sandbox, *options, *command]],
            env=paths | (variables or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            bufsize=0,
            pass_fds=[info_writer],
        )
        os.close(info_writer)
        with os.fdopen(info) as file:
            process.first_pid = json.load(file)["child-pid"]
        return process

    def fill_volume(self, volume, group, key):
        """As in Kubernetes, root owns the files, and their names are symbolic links."""
        if source := volume.get("secret"):
            files = {"netfold-key": {"key": key.read_text()}}[source["secretName"]]
        else:
            source = volume["configMap"]
            files = OBJECTS["ConfigMap", source["name"]]["data"]
        folder = self.folder / f"volume-{uuid.uuid4()}"
        data = folder / "..data"
        for each in (folder, data):
            each.mkdir()
            each.chmod(0o755)
        for name, text in files.items():
            (data / name).write_text(text)
            os.chown(data / name, 0, group)
            (data / name).chmod(source.get("defaultMode", 0o644))
            (folder / name).symlink_to(Path(data.name, name))
        return folder

    def run_pod(self, spec, host, fields, key, command=None, more=None, log=subprocess.PIPE):
        (container,) = spec["containers"]
        context = spec["securityContext"]
        variables = variables_of(container, fields) | (more or {})
        command = command or container["command"] + container.get("args", [])
        options = [] if spec.get("shareProcessNamespace") else ["--as-pid-1"]
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in container["volumeMounts"]:
            folder = self.fill_volume(volumes[mount["name"]], context.get("fsGroup", 0), key)
            options += ["--dir", mount["mountPath"], "--ro-bind", folder, mount["mountPath"]]
        words = as_user(context) + [expand(word, variables) for word in command]
        return self.contain(host, words, options, variables, log)

    def deploy(self, name, host):
        template = OBJECTS["Deployment", name]["spec"]["template"]
        ip = socket.gethostbyname(host)
        path = self.folder / f"{name}-{len(self.pods)}.log"
        with path.open("w") as log:
            process = self.run_pod(template["spec"], host, {"status.podIP": ip}, self.key, log=log)
        self.pods.append(Pod(process, path, template, ip))
        return self.pods[-1]

    def controller(self):
        pod = self.deploy("netfold-controller", "h2")
        token = succeed("token", NETFOLD_KEY_FILE=self.key).strip()
        pod.credentials = {"Authorization": f"Bearer {token}"}
        return pod

    def aggregator(self):
        return self.deploy("netfold-agg", self.free_hosts.pop())

    def aggregators(self):
        replicas = OBJECTS["Deployment", "netfold-agg"]["spec"]["replicas"]
        return [self.aggregator() for _ in range(replicas)]

    def daemons(self):
        """Returns the controller and the aggregators, once those have registered."""
        controller, aggregators = self.controller(), self.aggregators()
        eventually(lambda: all(each.events("registered") for each in aggregators))
        return controller, aggregators

    def job(self, key=None, command=None, **more):
        """`command` takes the place of the benchmark, as a user's program would."""
        spec = OBJECTS["Job", "netfold-bench"]["spec"]
        assert spec["completionMode"] == "Indexed"
        labels = {"job-name": "netfold-bench", "controller-uid": str(uuid.uuid4())}
        fields = {f"metadata.labels['batch.kubernetes.io/{k}']": v for k, v in labels.items()}
        ranks = []
        for index in range(min(spec["completions"], spec["parallelism"])):
            own = more | {"JOB_COMPLETION_INDEX": str(index)}
            pod, host = spec["template"]["spec"], self.free_hosts.pop()
            ranks.append(self.run_pod(pod, host, fields, key or self.key, command, own))
        return Job(ranks)

    def busy_job(self):
        """A tenant's job that sums, all on aggregators, until it is stopped."""
        key = self.folder / "tenant.key"
        succeed("keygen", "--tenant", "vision", key, NETFOLD_KEY_FILE=self.key)
        script = ["actor", "busy=30000", "counter=failovers", "counter=offloaded_bytes"]
        job = self.job(key, script, NETFOLD_SPLIT="equal")
        job.await_pause()
        return job
