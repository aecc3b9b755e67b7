"""What lasts through the faults of soak.py. The study returns its Markdown."""

from collections import defaultdict
from collections.abc import Callable

from report import table
from runners import play
from service import describe_footprint

SOAK_MINUTES = 30
LASTING = {
    "controller": "Controller",
    "aggregator": "Aggregator",
    "leader": "That job's leader",
    "rank": "Another of its ranks",
}


def soak() -> str:
    saw = play("star:hosts=6,rate=200M", "--aggs 0", 60 * SOAK_MINUTES, 1, script="soak.py")
    text = (
        "**Under random faults** for {minutes} minutes: {rank_kill} ranks and {aggregator_kill}"
        " aggregators killed, {freeze} freezes of a daemon, {loss} spells of loss, and {partition}"
        " partitions.\nOf the short jobs, {right:,} were right, and {told} ended with an error"
        " after a kill or a long partition. {failed} failed otherwise, {wrong} were wrong,"
        " {crashed} crashed and {hung} hung.\nOne job ran throughout, with {operations:,} right"
        " sums and {failovers} failovers."
    ).format_map(defaultdict(int, saw["counts"], minutes=SOAK_MINUTES))
    step = SOAK_MINUTES // len(saw["readings"])
    rows = [
        [f"{step * number} minutes", *(describe_footprint(reading[name]) for name in LASTING)]
        for number, reading in enumerate(saw["readings"], 1)
    ]
    return f"{text}\n\n{table(['After', *LASTING.values()], rows)}"


STUDIES: dict[str, Callable[[], str]] = {"soak": soak}
