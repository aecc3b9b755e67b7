"""The codecs on one core. The study returns its Markdown."""

import json
import statistics
import subprocess
from collections.abc import Callable

from gradients.files import GRADIENTS, PRECISIONS, Gradient
from gradients.studies import make_gradients
from harness.paths import BUILD
from harness.report import table

Figures = dict[str, dict[str, float]]  # by instruction set


def output_of(program: str, *arguments: str) -> str:
    return subprocess.check_output([BUILD / "bin" / program, *arguments], text=True).strip()


def lossless_table() -> str:
    def cells(kernels: str, precision: str) -> list[str]:
        runs = [figures[each][kernels] for each in GRADIENTS if each.precision == precision]
        columns = ([run[way] for run in runs] for way in ("encode", "decode"))
        return [f"{statistics.geometric_mean(rates):.0f} ({min(rates):.0f})" for rates in columns]

    make_gradients(GRADIENTS)
    figures: dict[Gradient, Figures] = {
        each: json.loads(output_of("lossless_codec", each.element_type, str(each.sample_path(0))))
        for each in GRADIENTS
    }
    headings = [text for precision in PRECISIONS for text in (f"{precision}: encode", "Decode")]
    rows = [
        [kernels, *(cell for precision in PRECISIONS for cell in cells(kernels, precision))]
        for kernels in reversed(figures[GRADIENTS[0]])
    ]
    return table(["Kernels", *headings], rows)


def rates() -> str:
    return (
        "**The lossless codec on one core**, in Gbit/s of input: the mean over the models, and in "
        f"brackets the slowest.\n\n{lossless_table()}\n\n"
        f"**The lossy wires on one core**, in Gbit/s of input:\n\n{output_of('quantized_rates')}"
    )


STUDIES: dict[str, Callable[[], str]] = {"codecs": rates}
