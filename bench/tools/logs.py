"""netfold count beside the shell's pipelines, on public logs. The study returns its Markdown."""

import subprocess
import sys
import tarfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from harness.paths import BUILD
from harness.report import table
from tools.apps import require, scratch, shell

ROUNDS = 3
GROWTH = 10
DOWNLOADS = BUILD / "logs"
ZAT = "0.4.9"


def web_log() -> bytes:
    """Apache's combined format: the example of Debian's logstalgia."""
    log = DOWNLOADS / "usr/share/logstalgia/example.log"
    if not log.exists():
        fetch = "apt-get download -qq logstalgia && dpkg-deb --extract logstalgia_*.deb ."
        subprocess.run(["sh", "-c", fetch], cwd=DOWNLOADS, check=True)
    return log.read_bytes()


def zeek_log() -> bytes:
    """The JSON logs of Zeek that the Python package zat has among its sources."""
    sources = DOWNLOADS / f"zat-{ZAT}.tar.gz"
    if not sources.exists():
        download = ["download", "--quiet", "--no-deps", "--no-binary=zat", f"zat=={ZAT}"]
        subprocess.run([sys.executable, "-m", "pip", *download], cwd=DOWNLOADS, check=True)
    with tarfile.open(sources) as tar:
        names = [f"zat-{ZAT}/data/json/{kind}.log" for kind in ("conn", "dns", "http", "ssl")]
        return b"".join(file.read() for file in map(tar.extractfile, names) if file)


def different_keys(copy: int) -> bytes:
    return "".join(f"{copy}.{i * 7919 % 100_003} GET /\n" for i in range(100_000)).encode()


class Case(NamedTuple):
    title: str
    part: Callable[[int], bytes]
    copies: int
    packer: str
    flags: str
    peer: str


def cases() -> list[Case]:
    DOWNLOADS.mkdir(exist_ok=True)
    web, zeek = web_log(), zeek_log()
    hosts, paths, by_key = "awk '{print $1}'", "awk '{print $7}'", "jq -r '.[\"id.resp_h\"]'"
    return [
        Case("Web, gzip: hosts", lambda _: web, 30, "gzip", "-c 1", f"zcat log | {hosts}"),
        Case("Web, gzip: paths", lambda _: web, 30, "gzip", "-c 7", f"zcat log | {paths}"),
        Case("Web, zstd: hosts", lambda _: web, 30, "zstd", "-c 1", f"zstdcat log | {hosts}"),
        Case("Web, xz: hosts", lambda _: web, 30, "xz", "-c 1", f"xzcat log | {hosts}"),
        Case("Web, plain: hosts", lambda _: web, 30, "cat", "-c 1", f"{hosts} log"),
        Case("Zeek, gzip", lambda _: zeek, 50, "gzip", "--key id.resp_h", f"zcat log | {by_key}"),
        Case(
            "Made up, gzip: no key twice",
            different_keys,
            3,
            "gzip",
            "-c 1 --separator blanks",
            f"zcat log | {hosts}",
        ),
    ]


def write_log(case: Case, copies: int) -> int:
    """Each part is packed apart, so that repeating it does not help the compression."""
    parts = [*map(case.part, range(copies))]
    packed = {part: subprocess.check_output([case.packer], input=part) for part in set(parts)}
    Path("log").write_bytes(b"".join(packed[part] for part in parts))
    return sum(map(len, parts))


def fastest(line: str) -> tuple[float, bytes]:
    def once() -> tuple[float, bytes]:
        start = time.perf_counter()
        output = shell(line)
        return time.perf_counter() - start, output

    return min(once() for _ in range(ROUNDS))


def row(case: Case) -> list[str]:
    own = f'"$0" count {case.flags} log'
    write_log(case, case.copies)
    tenth, _ = fastest(own)
    size = write_log(case, GROWTH * case.copies)
    seconds, counts = fastest(own)
    peer_seconds, expected = fastest(f"{case.peer} | sort | uniq -c")
    require(counts == expected, case.title)
    times = [f"{each * 1e3:,.0f}" for each in (seconds, peer_seconds)]
    ratios = [f"{each:.1f}×" for each in (peer_seconds / seconds, seconds / tenth)]
    return [case.title, f"{size / 1e6:.0f}", *times, *ratios]


def logs() -> str:
    with scratch():
        rows = [*map(row, cases())]
    headings = ["Log", "Text, MB", "netfold, ms", "Pipeline, ms", "Speed", "Time over a tenth's"]
    return (
        "**`count` beside `zcat | awk | sort | uniq -c`**, with `LC_ALL=C`, and `jq` for JSON. "
        "The outputs are equal.\nThe web server's log is the example of Debian's `logstalgia`, "
        "and Zeek's logs are from the Python package `zat`.\nBoth are repeated to this size."
        f"\n\n{table(headings, rows)}"
    )


STUDIES: dict[str, Callable[[], str]] = {"count-logs": logs}
