"""Compression on real gradients, beside Gloo. Each study returns its Markdown.

The variable MBITS sets the links' rate.

Where the cores are the limit, samples that follow each other differ by up to a quarter. That can
mislead one of `auto`'s trials, and it then compresses until the next. All hosts share the cores, so
hosts with cores of their own should compress on faster links than these do.
"""

import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence

from gradients.files import (
    GRADIENTS,
    HELD_OUT,
    KEPT_WHOLE,
    MODELS,
    PRECISIONS,
    RANKS,
    TUNING,
    Gradient,
)
from harness.cases import Workload
from harness.paths import BENCH
from harness.report import milliseconds, table
from harness.runners import NETFOLD, TORCH_VARIABLES, in_lab, with_harness

MBITS = int(os.environ.get("MBITS", "300"))
SAMPLES = 3
CLOSE_SAMPLES = 15  # for differences of a few percent
SWEEP_SAMPLES = 5
SWEEP_MBITS = [300, 600, 1000, 1500, 2500, 0]
SWEEP_GRADIENT = Gradient("resnet18", "autocast")
MANY_RANKS = 32
MANY_RANKS_MODELS = ["resnet18", "distilgpt2"]
PLACES = {"switch": "aggregator", "ranks": "no aggregator"}
DEFAULTS = {"NETFOLD_COMPRESS": ""}  # Empty text is no setting, and overrides the harness's.
# Where processors bind, each group would measure another split, which hides a few percent.
SAME_SPLIT = DEFAULTS | {"NETFOLD_SPLIT": "equal"}

Samples = list[dict[str, float]]
Contest = dict[str, Samples]  # by contender


def make_gradients(gradients: Sequence[Gradient], ranks: int = RANKS) -> None:
    for gradient in gradients:
        if not gradient.sample_path(ranks - 1).exists():
            flags = ["--ranks", str(ranks), "--precision", gradient.precision, gradient.model]
            command = [sys.executable, "-m", "gradients.make", *flags]
            subprocess.run(command, env=os.environ | with_harness({}), check=True)


def run(
    script: str,
    mbits: int,
    samples: int,
    cases: dict[str, list[str]],
    settings: dict[str, str] = DEFAULTS,
) -> dict[str, Contest]:
    """Runs one job, which compares each input's contenders."""
    words = [f"{name}:{','.join(contenders)}" for name, contenders in cases.items()]
    program = [sys.executable, str(BENCH / "gradients" / script), str(samples), *words]
    variables = with_harness(TORCH_VARIABLES | settings)
    return in_lab(Workload(RANKS, 0, mbits), ["--aggs", "1", *program], variables, time_limit=3600)


def in_both_places(*modes: str) -> list[str]:
    return [f"{place}-{mode}" for mode in modes for place in PLACES]


def median(samples: Samples, figure: str = "seconds") -> float:
    return statistics.median(sample[figure] for sample in samples)


def total(samples: Samples, figure: str = "seconds") -> float:
    return sum(sample[figure] for sample in samples)


def link_name(mbits: int) -> str:
    return f"{mbits:,} Mbit/s" if mbits else "unshaped"


# ---- Beside Gloo ----


def speed(contest: Contest, contender: str) -> float:
    return median(contest["gloo"]) / median(contest[contender])


def mean_speed(contests: Sequence[Contest], contender: str) -> str:
    return f"{statistics.geometric_mean(speed(each, contender) for each in contests):.2f}×"


def summary_table(contests: dict[Gradient, Contest]) -> str:
    def row(title: str, mode: str, precisions: list[str]) -> list[str]:
        chosen = [contests[Gradient(model, each)] for model in MODELS for each in precisions]
        names = in_both_places(mode)
        error = max(median(contest[name], "error") for contest in chosen for name in names)
        speeds = [mean_speed(chosen, name) for name in names]
        return [title, *speeds, "" if mode == "auto" else f"{error:.2%}"]

    rows = [row(f"Lossless, {precision}", "auto", [precision]) for precision in PRECISIONS]
    rows.append(row("Lossless, all three", "auto", PRECISIONS))
    rows += [row(f"`{wire}`, float32", wire, ["float32"]) for wire in ("int8", "int4")]
    headings = ["Aggregating switch", "No aggregator", "Largest relative error"]
    return table([f"At {link_name(MBITS)}", *headings], rows)


def lossless_table(contests: dict[Gradient, Contest]) -> str:
    def row(title: str, models: list[str]) -> list[str]:
        columns = [
            [contests[Gradient(model, precision)] for model in models for precision in precisions]
            for precisions in [*([precision] for precision in PRECISIONS), PRECISIONS]
        ]
        contenders = in_both_places("auto")
        return [title, *(mean_speed(column, name) for name in contenders for column in columns)]

    headings = [
        heading
        for place in PLACES.values()
        for heading in (f"{place.capitalize()}: {PRECISIONS[0]}", *PRECISIONS[1:], "Mean")
    ]
    means = {"Mean of the tuning set": TUNING, "Mean of those held out": HELD_OUT}
    groups = {model: [model] for model in MODELS} | means | {"**Mean of all**": MODELS}
    return table(["Model", *headings], [row(title, models) for title, models in groups.items()])


def lossy_table(contests: dict[Gradient, Contest]) -> str:
    def row(title: str, models: list[str]) -> list[str]:
        chosen = [contests[Gradient(model, "float32")] for model in models]
        cells = [title]
        for wire in ("int8", "int4"):
            names = in_both_places(wire)
            error = max(median(contest[name], "error") for contest in chosen for name in names)
            cells += [*(mean_speed(chosen, name) for name in names), f"{error:.2%}"]
        return cells

    headings = [
        heading
        for wire in ("int8", "int4")
        for heading in (f"`{wire}`: aggregator", "No aggregator", "Relative error")
    ]
    rows = [row(model, [model]) for model in MODELS]
    return table(["Model", *headings], [*rows, row("**Mean, and the largest error**", MODELS)])


def beside_gloo() -> str:
    def contenders(gradient: Gradient) -> list[str]:
        wires = ["int8", "int4"] if gradient.precision == "float32" else []
        return ["gloo", *in_both_places("auto", *wires)]

    make_gradients(GRADIENTS)
    report = run(
        "time_sums.py", MBITS, SAMPLES, {str(each): contenders(each) for each in GRADIENTS}
    )
    contests = {gradient: report[str(gradient)] for gradient in GRADIENTS}
    if not all(total(contest["switch-auto"], "offloaded_bytes") for contest in contests.values()):
        sys.exit("The aggregator got nothing")
    gloo = statistics.median(median(contests[Gradient(m, "float32")]["gloo"]) for m in MODELS)
    return (
        f"**The speed of `all_reduce` over Gloo's**, on {RANKS} hosts. Gloo takes "
        f"{milliseconds(gloo)} ms for a float32 gradient. Means are geometric.\n\n"
        f"{summary_table(contests)}\n\n"
        f"**With default settings**, by model:\n\n{lossless_table(contests)}\n\n"
        f"**The lossy wires**, on the float32 gradients in the same run:\n\n{lossy_table(contests)}"
    )


def beside_hooks() -> str:
    titles = {
        "gloo": "Gloo",
        "bf16": "Gloo, the bf16 hook",
        "powersgd": "Gloo, PowerSGD of rank 4",
        "ranks-int8": "`int8`, no aggregator",
        "switch-int8": "`int8`, aggregator",
    }

    def cells(contest: Contest, name: str) -> list[str]:
        return [
            milliseconds(median(contest[name])),
            f"{speed(contest, name):.2f}×",
            f"{median(contest[name], 'copies_sent'):.3f}",
            f"{median(contest[name], 'error'):.2%}",
        ]

    make_gradients(KEPT_WHOLE)
    report = run("time_hooks.py", MBITS, SAMPLES, {each.model: [*titles] for each in KEPT_WHOLE})
    rows = [
        [title, *(cell for contest in report.values() for cell in cells(contest, name))]
        for name, title in titles.items()
    ]
    headings = [text for model in report for text in (f"{model}: ms", "Speed", "Sent", "Error")]
    return (
        f"**Beside DDP's hooks**, on whole float32 gradients at {link_name(MBITS)}. *Sent* is a "
        f"host's bytes over the gradient's.\n\n{table(['Averaged by', *headings], rows)}"
    )


def relative_error(gradient: Gradient, ranks: int) -> str:
    bench = [NETFOLD, "bench", "allreduce", "--json", "-n", "1", "-w", "0"]
    arguments = [*bench, "--data", str(gradient.sample_path("{rank}"))]
    report = in_lab(Workload(ranks, 0), arguments, {"NETFOLD_WIRE": "int8"})
    return f"{report['results'][0]['in_place']['relative_error']:.2%}"


def error_by_ranks() -> str:
    gradients = [Gradient(model, "float32") for model in MANY_RANKS_MODELS]
    make_gradients(gradients, MANY_RANKS)
    sizes = (RANKS, MANY_RANKS)
    rows = [[each.model, *(relative_error(each, ranks) for ranks in sizes)] for each in gradients]
    headings = ["Model", *(f"{ranks} ranks" for ranks in sizes)]
    return f"**`int8`'s relative error in a larger job:**\n\n{table(headings, rows)}"


# ---- What `auto` decides ----


def cost_of_auto() -> str:
    def cells(contest: Contest, place: str) -> list[str]:
        auto, off = contest[f"{place}-auto"], contest[f"{place}-off"]
        pairs = zip(auto, off, strict=True)
        ratio = statistics.median(one["seconds"] / other["seconds"] for one, other in pairs)
        return [milliseconds(median(off)), f"{ratio:.3f}", f"{total(auto) / total(off):.3f}"]

    make_gradients([SWEEP_GRADIENT])
    contenders = [f"{place}-{mode}" for place in PLACES for mode in ("off", "auto")]
    rows = []
    for mbits, inputs in ((MBITS, ["random"]), (0, ["random", str(SWEEP_GRADIENT)])):
        cases = dict.fromkeys(inputs, contenders)
        report = run("time_sums.py", mbits, CLOSE_SAMPLES, cases, SAME_SPLIT)
        for name, contest in report.items():
            title = f"{'Random bits' if name == 'random' else name}, {link_name(mbits)}"
            rows.append([title, *(cell for place in PLACES for cell in cells(contest, place))])
    headings = [
        heading
        for place in PLACES.values()
        for heading in (f"{place.capitalize()}: `off`, ms", "Median", "In all")
    ]
    return (
        f"**The time of `auto` over that of `off`**, where compression cannot help. *In all* "
        f"compares the sums of the samples, so it includes `auto`'s trials.\n\n"
        f"{table(['Data and links', *headings], rows)}"
    )


def sweep_of_rates() -> str:
    def cells(contest: Contest, place: str) -> list[str]:
        off, on, auto = (contest[f"{place}-{mode}"] for mode in ("off", "on", "auto"))
        speeds = [f"{median(off) / median(samples):.2f}×" for samples in (on, auto)]
        share = total(auto, "saved_bytes") / total(on, "saved_bytes")
        return [milliseconds(median(off)), *speeds, f"{share:.0%}"]

    make_gradients([SWEEP_GRADIENT])
    cases = {str(SWEEP_GRADIENT): in_both_places("off", "on", "auto")}
    rows = []
    for mbits in SWEEP_MBITS:
        (contest,) = run("time_sums.py", mbits, SWEEP_SAMPLES, cases, SAME_SPLIT).values()
        rows.append([link_name(mbits), *(c for place in PLACES for c in cells(contest, place))])
    headings = [
        heading
        for place in PLACES.values()
        for heading in (f"{place.capitalize()}: `off`, ms", "`on`", "`auto`", "Compressed")
    ]
    return (
        f"**Where `auto` stops compressing**, on {SWEEP_GRADIENT}. Speeds are over that of `off`. "
        f"*Compressed* is `auto`'s `saved_bytes` over those of `on`.\n\n"
        f"{table(['Links', *headings], rows)}"
    )


STUDIES: dict[str, Callable[[], str]] = {
    "gradients": beside_gloo,
    "hooks": beside_hooks,
    "int8-error": error_by_ranks,
    "auto-cost": cost_of_auto,
    "auto-rates": sweep_of_rates,
}
