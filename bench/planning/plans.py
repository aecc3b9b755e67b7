"""The planner, and its plans in the lab and the simulator. Each study returns its Markdown.

`quality`, `inart` and `scale` report the planner's own rates, which pass its checker. They send
nothing. EMULATION is the setting of InArt's paper.

`inart` gains less over ATP than the paper reports. Its relaxation reaches such rates, but rounding
each flow at random loses up to half of that: a switch holds only about three flows, and the paper
gives no repair step. The ATP here is also a strong one, which picks its best rate and the least
loaded routes.
"""

import json
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from client.modes import ROUNDS, in_turns
from harness.cases import MIB
from harness.paths import ROOT
from harness.report import table
from harness.runners import NETFOLD, run_lab
from harness.steal_time import undisturbed

EMULATION = "fattree:k=6,rate=10M-30M,agg_rate=9M,servers=4,server_rate=20M"
PAPER = {10: 48, 20: 54, 30: 57, 40: 53, 50: 49}  # by workers: percent less time than ATP
EMULATION_SEEDS = 10
RANDOM_SEEDS = 200
LARGE = ["", ",rate=10G-30G", ",agg=leaf", ",agg=spine", ",agg_rate=400G", ",agg=none"]
VECTOR = 16 * MIB
LABS = {
    "Leaf-spine, 5:1 oversubscribed": "leafspine:leaves=4,spines=2,hosts=4,rate=200M,uplink=80M",
    "… only the leaves aggregate": (
        "leafspine:leaves=4,spines=2,hosts=4,rate=200M,uplink=80M,agg=leaf"
    ),
    "Fat-tree, k=4, links of 100 to 300 Mbit/s": "fattree:k=4,rate=100M-300M",
    "… each switch folds at most 300 Mbit/s": "fattree:k=4,rate=100M-300M,agg_rate=300M",
    "6 workers that fold, two parameter servers": "star:hosts=6,spares=2,rate=200M",
    "6 that do not, and two uneven servers": "star:hosts=8,servers=2,agg=none,rate=200M-500M",
}


def ask(*words: object) -> Any:
    return json.loads(subprocess.check_output([NETFOLD, *map(str, words), "--json"]))


def compare(topology: str, seeds: int, *flags: str) -> list[dict[str, dict[str, Any]]]:
    """Each seed's results, by algorithm."""
    results: dict[int, dict[str, dict[str, Any]]] = defaultdict(dict)
    for row in ask("plan", topology, "--compare", "--seeds", seeds, *flags)["results"]:
        results[row["seed"]][row["algorithm"]] = row
    return list(results.values())


def closed_form(workers: int, spares: int) -> float:
    """The result is a share of a link's rate."""
    return (workers**2 + spares * workers - 2 * spares) / (2 * workers * (workers - 1))


def quality() -> str:
    forms = []
    for n in (2, 4, 8, 16, 32, 64):
        star = f"star:hosts={n},rate=1G"
        forms += [(star, 1.0), (f"{star},agg=none", closed_form(n, 0))]
        forms += [(f"{star},agg_rate={n * 500}M", 0.5 + n / (4 * (n - 1)))]
        forms += [(f"{star},spares={k}", closed_form(n, k)) for k in {1, 2, n // 2, n}]
    off = max(
        abs(ask("plan", star)["jobs"][0]["rate_bps"] / 1e9 / form - 1) for star, form in forms
    )
    example = compare(str(ROOT / "examples" / "topologies" / "inart.yaml"), 100)
    seeds = compare("random:", RANDOM_SEEDS)

    def cells(name: str) -> list[str]:
        of_bound = [seed[name]["rate_bps"] / seed[name]["bound_bps"] for seed in seeds]
        ahead = sum(seed[name]["rate_bps"] > seed["best"]["rate_bps"] for seed in seeds)
        least = min(seed[name]["rate_bps"] for seed in example) / 1e9
        shares = (statistics.mean(of_bound), min(of_bound), max(of_bound))
        return [name, f"{least:.3f}", *(f"{share:.2%}" for share in shares), str(ahead)]

    headings = [
        "Algorithm",
        "InArt's example",
        "Of the bound: mean",
        "Least",
        "Most",
        "Over `best`",
    ]
    return (
        f"**The algorithms**, by the planner's model. On {len(forms)} stars of 2 to 64 workers, "
        f"`best` is within {off:.3%} of the closed forms. InArt's example shows the worst of 100 "
        f"seeds, and the other columns {len(seeds)} random topologies:\n\n"
        + table(headings, [*map(cells, seeds[0])])
    )


def inart() -> str:
    def cells(workers: int) -> list[str]:
        seeds = compare(f"{EMULATION},workers={workers}", EMULATION_SEEDS, "--routing", "free")
        times = {
            name: statistics.mean(1 / seed[name]["rate_bps"] for seed in seeds) for name in seeds[0]
        }
        rates = [f"{1e-6 / times[name]:.2f}" for name in ("lbmm", "atp", "inart", "best")]
        gains = [f"{1 - times[name] / times['atp']:.0%}" for name in ("inart", "best")]
        return [str(workers), *rates, f"{PAPER[workers]}%", *gains]

    headings = ["Workers", "lbmm, Mbit/s", "atp", "inart", "best"]
    headings += ["Less time than ATP: the paper", "inart", "best"]
    title = f"**InArt's emulation**, by the planner's model, over {EMULATION_SEEDS} seeds:"
    return f"{title}\n\n{table(headings, [*map(cells, PAPER)])}"


def cost(*words: str) -> tuple[float, float]:
    """A command's seconds, and its peak MiB. A child of this process would inherit its peak."""
    start = time.monotonic()
    command = ["/usr/bin/time", "-f", "%M", str(NETFOLD), *words]
    done = subprocess.run(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(f"netfold {' '.join(words)} failed: {done.stderr}")
    return time.monotonic() - start, int(done.stderr.split()[-1]) / 1024


def median_cost(*words: str) -> tuple[float, float]:
    return sorted(undisturbed(partial(cost, *words)) for _ in range(ROUNDS))[ROUNDS // 2]


def scale() -> str:
    def cells(topology: str) -> list[str]:
        seconds, memory = median_cost("plan", topology)
        job = ask("plan", topology)["jobs"][0]
        share = job["rate_bps"] / job["bound_bps"]
        figures = [f"{seconds:.2f}", f"{memory:.0f}", f"{share:.1%}", str(len(job["trees"]))]
        return [f"`{topology}`", f"{len(job['workers']):,}", *figures]

    rows = [cells(f"fattree:k={k}{keys}") for k in (16, 32) for keys in LARGE]
    seconds, memory = median_cost("sim", "fattree:k=16", "--bytes", "4M")
    return (
        "**Planning time**, with the check, the ring and the advice:\n\n"
        + table(["Topology", "Workers", "Seconds", "MiB", "Of the bound", "Trees"], rows)
        + f"\n\n`netfold sim fattree:k=16` runs 1,024 ranks of 4 MiB in {seconds:.0f} s and "
        f"{memory / 1024:.1f} GiB."
    )


def lab_rate(topology: str, *flags: str, samples: int = 3) -> float:
    """From the second large operation on: the first is the benchmark's check."""
    size = str(VECTOR)
    bench = [NETFOLD, "bench", "allreduce", "--json", "-b", size, "-e", size, "-m", "1", "-w", "0"]
    report = run_lab(topology, [*flags, *bench, "-n", str(samples)], {})
    return float(report["results"][0]["out_of_place"]["algbw_GBps"] * 8e9)


def planned() -> str:
    rates = in_turns({title: partial(lab_rate, LABS[title], samples=1) for title in LABS})

    def cells(title: str) -> list[str]:
        job = ask("plan", LABS[title])["jobs"][0]
        simulated = ask("sim", LABS[title], "--bytes", VECTOR)["rate_bps"]
        shares = [f"{rates[title] / job['rate_bps']:.1%}", f"{simulated / rates[title] - 1:+.1%}"]
        return [title, str(len(job["trees"])), f"{job['rate_bps'] / 1e6:.1f}", *shares]

    headings = [
        "Topology",
        "Trees",
        "Planned, Mbit/s",
        "The lab, of that",
        "Simulated, from the lab",
    ]
    return f"**Plans that run**, with 16 MiB:\n\n{table(headings, [*map(cells, LABS)])}"


def split() -> str:
    stars = {spares: f"star:hosts=6,spares={spares},rate=200M" for spares in (1, 2, 6)}
    ways = {"auto": ["--no-plan"], "equal": ["--no-plan", "env", "NETFOLD_SPLIT=equal"]}
    ways["none"] = ["--aggs", "0"]
    rates = in_turns(
        {
            (spares, way): partial(lab_rate, stars[spares], *ways[way], samples=1)
            for spares in stars
            for way in ways
        }
    )

    def cells(spares: int) -> list[str]:
        form = 200e6 * closed_form(6, spares)
        shares = (f"{rates[spares, way] / form:.1%}" for way in ways)
        return [str(spares), f"{form / 1e6:.1f}", *shares]

    headings = ["Spare hosts", "Closed form, Mbit/s", "Measured split", "Equal", "No aggregator"]
    title = "**No topology**: the second 16 MiB sum of 6 workers, as a share of the closed form:"
    return f"{title}\n\n{table(headings, [*map(cells, stars)])}"


STUDIES: dict[str, Callable[[], str]] = {
    study.__name__: study for study in (quality, inart, scale, planned, split)
}
