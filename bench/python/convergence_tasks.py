"""What the convergence study trains: two small models, each with its data and its optimiser.

Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research. The text is that
of Debian's package `fortunes`.
"""

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

IMAGES = Path("/usr/share/datasets/fashion-mnist")
FORTUNES = Path("/usr/share/games/fortunes")
CHARACTERS = 128
CONTEXT = 16
WIDTH = 64

Examples = tuple[Tensor, Tensor]  # The inputs, and their labels.


@dataclass(frozen=True)
class Task:
    build: Callable[[], nn.Module]
    optimiser: Callable[[nn.Module], torch.optim.Optimizer]
    training: Examples
    validation: Examples
    batch: int  # The examples for each rank and step.


def read_images(part: str) -> Examples:
    def read(name: str, header: int) -> Tensor:
        content = bytearray(gzip.decompress((IMAGES / f"{part}-{name}-ubyte.gz").read_bytes()))
        return torch.frombuffer(content, dtype=torch.uint8, offset=header)

    return read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8).long()


class Cnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, 5, stride=2, padding=2),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * 7 * 7, WIDTH),
            nn.ReLU(),
            nn.Linear(WIDTH, 10),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.layers(pixels / 128 - 0.5)
        return logits


def classify_images() -> Task:
    return Task(
        Cnn,
        lambda model: torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, nesterov=True),
        read_images("train"),
        read_images("t10k"),
        batch=32,
    )


class Transformer(nn.Module):
    """Predicts each next character."""

    def __init__(self) -> None:
        super().__init__()
        self.characters = nn.Embedding(CHARACTERS, WIDTH)
        self.positions = nn.Parameter(torch.randn(CONTEXT, WIDTH))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, CHARACTERS))
        self.mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)

    def forward(self, text: Tensor) -> Tensor:
        states = self.characters(text.long()) + self.positions
        for block in self.blocks:
            states = block(states, self.mask, is_causal=True)
        logits: Tensor = self.head(states)
        return logits


def predict_text() -> Task:
    """Every 50th window of the text is held out."""
    text = b"".join(path.read_bytes() for path in sorted(FORTUNES.glob("*.u8")))
    characters = torch.frombuffer(bytearray(text), dtype=torch.uint8).clamp(max=CHARACTERS - 1)
    windows = characters.unfold(0, CONTEXT + 1, CONTEXT + 1)
    is_held_out = torch.arange(len(windows)) % 50 == 0
    training, validation = windows[~is_held_out], windows[is_held_out]
    return Task(
        Transformer,
        lambda model: torch.optim.AdamW(model.parameters(), 0.01, (0.9, 0.95), fused=True),
        (training[:, :-1], training[:, 1:]),
        (validation[:, :-1], validation[:, 1:]),
        batch=20,
    )


TASKS = {"cnn": classify_images, "transformer": predict_text}
