"""Runs the tools as ranks."""

import json

from harness import NETFOLD, netfold


def ranks(size, *arguments, flags=(), **variables):
    return netfold("run", "-n", size, *flags, NETFOLD, *arguments, **variables)


def passed(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def report(done):
    return json.loads(passed(done))


def refused(done, cause):
    assert done.returncode == 1 and cause in done.stderr, done.stderr


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def on_a_small_disk(folder, size, script):
    """In the lab's private mounts. The script gets netfold as $0, and then lists the folder."""
    folder.mkdir()
    mount = f"mount -t tmpfs -o size={size} none {folder}"
    line = f"{mount} && {{ {script}; s=$?; ls -A {folder}; exit $s; }}"
    return netfold("lab", "star:hosts=1", "sh", "-c", line, NETFOLD)
