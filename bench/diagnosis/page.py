"""What large jobs cost the controller's metrics and its page. Each study returns Markdown."""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable

from harness.paths import ROOT
from harness.report import table

# It uses the system tests' harness, whose name the benchmarks' own has too.
SCRIPT = ROOT / "tests" / "system" / "time_page.py"
CLUSTERS = [(1, 1000), (50, 1000), (1000, 8)]  # jobs, and the ranks in each
LOADS = 3


def row(jobs: int, ranks: int) -> list[str]:
    command = [sys.executable, str(SCRIPT), str(jobs), str(ranks), str(LOADS)]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return [
        f"{jobs:,}",
        f"{ranks:,}",
        f"{result['series']:,}",
        f"{1000 * result['scrape']:.0f}",
        f"{statistics.median(result['loads']):.2f}",
        f"{max(result['loads']):.2f}",
    ]


def page() -> str:
    headings = ["Jobs", "Ranks in each", "Series", "A scrape, ms"]
    headings += [f"Loading the page: median of {LOADS}, s", "worst, s"]
    return (
        "**The controller's metrics and page**, with mock jobs and no topology. Each blames a rank,"
        " and the one that the page shows has a full history. A load lasts from navigation until"
        " headless Chromium has painted that job's ranks. The first begins as the browser starts:"
        f"\n\n{table(headings, [row(*cluster) for cluster in CLUSTERS])}"
    )


STUDIES: dict[str, Callable[[], str]] = {"page": page}
