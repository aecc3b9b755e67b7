"""Each rank's batch of real images or text, from Debian's dataset-fashion-mnist and fortunes."""

import functools
import gzip
import random
from pathlib import Path
from typing import Any

import torch

FASHION = Path("/usr/share/datasets/fashion-mnist")
FORTUNES = Path("/usr/share/games/fortunes")
TOPICS = ["art", "computers", "law", "literature", "people", "politics", "science", "work"]
CLASSES = 10
BATCH = 8
PIXELS = 224
TOKENS = 64

Batch = dict[str, torch.Tensor]


def read_idx(name: str, header: int) -> torch.Tensor:
    content = gzip.decompress((FASHION / name).read_bytes())
    return torch.frombuffer(bytearray(content[header:]), dtype=torch.uint8)


def images(rank: int) -> Batch:
    """Scales the images up to the size, and to about the range, of ImageNet's."""
    own = slice(rank * BATCH, (rank + 1) * BATCH)
    grey = read_idx("t10k-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)[own] / 255
    large = torch.nn.functional.interpolate(grey, PIXELS, mode="bilinear")
    return {
        "pixel_values": (large.repeat(1, 3, 1, 1) - 0.45) / 0.225,
        "labels": read_idx("t10k-labels-idx1-ubyte.gz", 8)[own].long(),
    }


@functools.cache
def quotations() -> list[tuple[str, int]]:
    """Returns texts with their topics, shuffled. Each has enough words to need no padding."""
    found = [
        (" ".join(text.split()), topic)
        for topic, name in enumerate(TOPICS)
        for text in (FORTUNES / name).read_text().split("\n%\n")
        if len(text.split()) >= TOKENS
    ]
    random.Random(0).shuffle(found)
    return found


def tokens_and_topics(tokenizer: Any, rank: int) -> Batch:
    texts, topics = zip(*quotations()[rank * BATCH : (rank + 1) * BATCH], strict=True)
    tokens = tokenizer(list(texts), truncation=True, max_length=TOKENS, return_tensors="pt")
    return {"input_ids": tokens["input_ids"], "labels": torch.tensor(topics)}


def next_tokens(tokenizer: Any, rank: int) -> Batch:
    tokens = tokens_and_topics(tokenizer, rank)["input_ids"]
    return {"input_ids": tokens, "labels": tokens}


def second_halves(tokenizer: Any, rank: int) -> Batch:
    first, second = tokens_and_topics(tokenizer, rank)["input_ids"].chunk(2, dim=1)
    return {"input_ids": first.contiguous(), "labels": second.contiguous()}
