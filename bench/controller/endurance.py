"""Reports the memory and descriptors of long-lived processes under soak.py, as Markdown.

Memory is read when the faults pause. It moves by a few MiB with the pages of its buffers that a
process has touched, which is no leak.
"""

from collections import defaultdict
from collections.abc import Callable

from controller.faults_and_sharing import describe_footprint
from harness.report import table
from harness.runners import run_experiment

SOAK_MINUTES = 30
LONG_LIVED = {
    "controller": "Controller",
    "aggregator": "Aggregator",
    "leader": "That job's leader",
    "rank": "Another of its ranks",
}


def soak() -> str:
    result = run_experiment(
        "star:hosts=6,rate=200M", "--aggs 0", 60 * SOAK_MINUTES, 1, script="controller/soak.py"
    )
    text = (
        "**Under random faults** for {minutes} minutes: {rank_kill} ranks and {aggregator_kill}"
        " aggregators killed, {freeze} freezes of a daemon, {loss} spells of loss, and {partition}"
        " partitions.\nOf the short jobs, {right:,} were right, and {told} ended with an error"
        " after a kill or a long partition. {failed} failed otherwise, {wrong} were wrong,"
        " {crashed} crashed and {hung} hung.\nOne job ran throughout, with {operations:,} right"
        " sums and {failovers} failovers."
    ).format_map(defaultdict(int, result["counts"], minutes=SOAK_MINUTES))
    step = SOAK_MINUTES // len(result["readings"])
    rows = [
        [f"{step * number} minutes", *(describe_footprint(reading[name]) for name in LONG_LIVED)]
        for number, reading in enumerate(result["readings"], 1)
    ]
    return f"{text}\n\n{table(['After', *LONG_LIVED.values()], rows)}"


STUDIES: dict[str, Callable[[], str]] = {"soak": soak}
