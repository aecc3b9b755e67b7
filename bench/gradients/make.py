"""Makes the gradients of the first step of fine-tuning, for each rank of a data-parallel job.

Usage, in bench/: python -m gradients.make [--ranks N] [--precision P] [MODEL...]

The models come from Hugging Face. Files go to $GRADIENTS, or else to build/gradients, and those
that exist are kept. `netfold bench allreduce --data` reads the samples.

Each rank has its own batch of 8 and its own dropout. Under bfloat16 the model and its gradient have
that type. Under autocast they are float32, and the products are bfloat16. All files together take 3
GB.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from gradients import batches
from gradients.files import (
    DIRECTORY,
    KEPT_WHOLE,
    MODELS,
    PRECISIONS,
    RANKS,
    SAMPLE_ELEMENTS,
    Gradient,
)

PIECES = 64
PIECE_ELEMENTS = SAMPLE_ELEMENTS // PIECES


class Recipe(NamedTuple):
    repository: str
    head: str  # The name of a class of transformers.
    text_batch: Callable[[Any, int], batches.Batch] | None = None  # None stands for images.
    classes: int = 0  # The outputs of a new head, or 0 to keep the pretrained one.


def image_classifier(repository: str) -> Recipe:
    return Recipe(repository, "AutoModelForImageClassification", classes=batches.CLASSES)


RECIPES = {
    "resnet18": image_classifier("microsoft/resnet-18"),
    "distilgpt2": Recipe("distilbert/distilgpt2", "AutoModelForCausalLM", batches.next_tokens),
    "distilbert": Recipe(
        "distilbert/distilbert-base-uncased",
        "AutoModelForSequenceClassification",
        batches.tokens_and_topics,
        len(batches.TOPICS),
    ),
    "resnet50": image_classifier("microsoft/resnet-50"),
    "dinov2-small": image_classifier("facebook/dinov2-small"),
    "t5-small": Recipe("google-t5/t5-small", "AutoModelForSeq2SeqLM", batches.second_halves),
}


class ProductsInFloat32(TorchDispatchMode):
    """Accumulates bfloat16 products in float32 and rounds each result once, as a GPU does.

    PyTorch's own kernels for them are many times as slow on a processor without bfloat16.
    """

    PRODUCTS = ("mm", "bmm", "addmm", "convolution", "convolution_backward")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket.__name__ not in self.PRODUCTS or args[0].dtype != torch.bfloat16:
            return func(*args, **kwargs or {})
        wide = func(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs or {})
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, wide)


def load_model(recipe: Recipe, dtype: torch.dtype) -> Any:
    """A new head has the same weights on every rank, as under DistributedDataParallel."""
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    torch.manual_seed(0)
    head = {"num_labels": recipe.classes, "ignore_mismatched_sizes": True} if recipe.classes else {}
    loader = getattr(transformers, recipe.head)
    model = loader.from_pretrained(recipe.repository, attn_implementation="eager", **head)
    return model.to(dtype).train()


def load_batch(recipe: Recipe, rank: int, dtype: torch.dtype) -> batches.Batch:
    if recipe.text_batch:
        tokenizer = transformers.AutoTokenizer.from_pretrained(recipe.repository)
        return recipe.text_batch(tokenizer, rank)
    batch = batches.images(rank)
    return batch | {"pixel_values": batch["pixel_values"].to(dtype)}


def backward(model: Any, batch: batches.Batch, rank: int, autocast: bool) -> list[torch.Tensor]:
    torch.manual_seed(1 + rank)  # Each rank has its own dropout.
    model.zero_grad()
    with ProductsInFloat32():  # type: ignore[no-untyped-call]
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = model(**batch).loss
        loss.backward()
    return [parameter.grad for parameter in model.parameters() if parameter.grad is not None]


def sample(flat: torch.Tensor) -> torch.Tensor:
    """Takes the middle of each of PIECES equal parts, which keeps long runs and their share."""
    return torch.cat(
        [
            part[(len(part) - PIECE_ELEMENTS) // 2 :][:PIECE_ELEMENTS]
            for part in flat.tensor_split(PIECES)
        ]
    )


def zeros(vector: torch.Tensor) -> str:
    return f"{1 - int(vector.count_nonzero()) / len(vector):.1%}"


def write_atomically(path: Path, vector: torch.Tensor) -> None:
    partial = path.with_suffix(".partial")
    vector.view(torch.uint8).numpy().tofile(partial)
    partial.rename(path)


def save(gradient: Gradient, rank: int, tensors: list[torch.Tensor]) -> None:
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    if not flat.isfinite().all():
        sys.exit(f"{gradient} is not finite on rank {rank}")
    if gradient in KEPT_WHOLE and rank < RANKS:
        torch.save(tensors, gradient.whole_path(rank))
    write_atomically(gradient.sample_path(rank), pieces := sample(flat))
    if rank == 0:
        facts = f"{len(flat):,} elements, {zeros(flat)} zeros, {zeros(pieces)} in the sample"
        print(f"{gradient}: {facts}", file=sys.stderr)


def make(gradient: Gradient, ranks: int = RANKS) -> None:
    missing = [rank for rank in range(ranks) if not gradient.sample_path(rank).exists()]
    if not missing:
        return
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    recipe, dtype = RECIPES[gradient.model], getattr(torch, gradient.element_type)
    model = load_model(recipe, dtype)
    for rank in missing:
        batch = load_batch(recipe, rank, dtype)
        save(gradient, rank, backward(model, batch, rank, gradient.precision == "autocast"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=RANKS)
    parser.add_argument("--precision", choices=PRECISIONS)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS)} (all)")
    arguments = parser.parse_args()
    if not set(arguments.models) <= set(MODELS):
        parser.error(f"the models are {', '.join(MODELS)}")
    for model in arguments.models or MODELS:
        for precision in [arguments.precision] if arguments.precision else PRECISIONS:
            make(Gradient(model, precision), arguments.ranks)


if __name__ == "__main__":
    main()
