"""Which gradients there are, and where make.py keeps them."""

import os
from pathlib import Path
from typing import NamedTuple

from harness.paths import BUILD

DIRECTORY = Path(os.environ.get("GRADIENTS", BUILD / "gradients"))
RANKS = 8
SAMPLE_ELEMENTS = 2**22

# The formats and their parameters were chosen on the first three models alone.
TUNING = ["resnet18", "distilgpt2", "distilbert"]
HELD_OUT = ["resnet50", "dinov2-small", "t5-small"]
MODELS = TUNING + HELD_OUT
PRECISIONS = ["float32", "bfloat16", "autocast"]


class Gradient(NamedTuple):
    model: str
    precision: str

    def __str__(self) -> str:
        return f"{self.model}-{self.precision}"

    @property
    def element_type(self) -> str:
        """Under autocast the parameters, and so their gradients, are float32."""
        return "bfloat16" if self.precision == "bfloat16" else "float32"

    def sample_path(self, rank: int | str) -> Path:
        """The raw elements of a sample of the flat gradient."""
        return DIRECTORY / f"{self}-{rank}.bin"

    def whole_path(self, rank: int) -> Path:
        """The gradient of every parameter, as a list of tensors for torch.load()."""
        return DIRECTORY / f"{self}-{rank}.pt"


GRADIENTS = [Gradient(model, precision) for model in MODELS for precision in PRECISIONS]
KEPT_WHOLE = [Gradient("resnet18", "float32"), Gradient("dinov2-small", "float32")]
