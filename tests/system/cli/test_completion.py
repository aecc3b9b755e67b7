"""Completion, by pressing Tab in real shells on a pseudo-terminal."""

import os
import pty
import re
import select
import shutil
import subprocess

import pytest

from harness import BASE_ENVIRONMENT, BUILD, HANG_TIMEOUT, environment, netfold, succeed

# Control-T prints the line as it stands, between marks, and clears it.
BASH = r"""
source <(netfold completion bash)
bind -x '"\C-t": printf "<%s>%s<%s>\n" line "$READLINE_LINE" end; READLINE_LINE='
"""
ZSH = r"""
show() { printf '<%s>%s<%s>\n' line "$BUFFER" end; BUFFER= }
zle -N show; bindkey -e; bindkey '^T' show
autoload -Uz compinit
"""
SHELLS = {
    "bash": (["bash", "--norc", "-i"], BASH),
    "zsh": (["zsh", "-fi"], ZSH + "compinit -uD; source <(netfold completion zsh)"),
    "zsh-fpath": (
        ["zsh", "-fi"],
        ZSH + "netfold completion zsh >plugins/_netfold; fpath+=($PWD/plugins); compinit -uD",
    ),
}

# What is typed, and what Tab adds to it.
LINES = {
    "netfold doc": "tor",
    "netfold --v": "ersion",
    "netfold ec rep": "air",
    "netfold agg --drain": "-time",
    "netfold bench -b 1K ": "allreduce",
    "netfold infer sw": "eep",
    "netfold infer sweep --ph": "otons",
    "netfold infer --model m sw": "itches.yaml",
    "netfold topo sw": "itches.yaml",
    "netfold agg --also-key sw": "itches.yaml",
    "netfold agg --also-key=sw": "itches.yaml",
    "netfold agg --plugins pl": "ugins/",
    "netfold agg --memory sw": "",
    "netfold doctor sw": "",
    "netfold absent --h": "",
    "netfold lab star:hosts=2,rate=1G --per": "-host",
    "netfold lab star:hosts=2 --once netfol": "d",
    "netfold run -n 2 -- netfol": "d",
    "netfold run -n 2 absent --ran": "",
    "netfold run -n 2 absent sw": "itches.yaml",
}


def read_until(terminal, pattern):
    seen = b""
    while not (found := re.search(pattern, seen)):
        assert select.select([terminal], [], [], HANG_TIMEOUT)[0], seen
        seen += os.read(terminal, 4096)
    return found


@pytest.fixture(params=["bash", *(pytest.param(z, marks=pytest.mark.long) for z in [*SHELLS][1:])])
def press_tab(request, tmp_path):
    command, setup = SHELLS[request.param]
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    (tmp_path / "plugins").mkdir()
    for name, text in {
        "setup": f"{setup}\nPS1='<ready>'\n",
        "switches.yaml": "",
        "plan": "",
    }.items():
        (tmp_path / name).write_text(text)
    variables = {"PATH": f"{BUILD / 'bin'}:{BASE_ENVIRONMENT['PATH']}", "HOME": tmp_path}
    terminal, device = pty.openpty()
    shell = subprocess.Popen(
        ["setsid", "--ctty", *command],
        cwd=tmp_path,
        env=environment(variables | {"TERM": "vt100", "INPUTRC": os.devnull}),
        stdin=device,
        stdout=device,
        stderr=device,
    )
    os.close(device)

    def press(typed):
        os.write(terminal, f"{typed}\t\x14".encode())
        return read_until(terminal, rb"<line>(.*)<end>")[1].decode().rstrip()

    try:
        os.write(terminal, b". ./setup\n")
        read_until(terminal, b"<ready>")
        yield press
    finally:
        shell.kill()
        shell.wait()
        os.close(terminal)


@pytest.mark.heavy
def test_tab(press_tab):
    assert [press_tab(typed) for typed in LINES] == [
        typed + added for typed, added in LINES.items()
    ]


def offered(*words):
    kind, *candidates = succeed("completion", "--next", "--", *words).splitlines()
    assert kind == "words"
    return [candidate.partition(":")[0] for candidate in candidates]


def check_against_help(*words):
    about, _, parts = succeed(*words, "--help").partition("\nCommands:\n")
    if not parts:
        assert offered(*words, "-") == re.findall(r"^  (?:-\w,|   ) (--[\w-]+)", about, re.M)
        return
    assert offered(*words, "") == re.findall(r"^  (\w+)", parts.partition("\n\n")[0], re.M)
    for part in offered(*words, ""):
        check_against_help(*words, part)


@pytest.mark.heavy
def test_every_command_and_option_is_offered():
    check_against_help()


def test_other_shells_are_refused():
    done = netfold("completion", "fish")
    assert done.returncode == 2 and "bash or zsh" in done.stderr and not done.stdout
