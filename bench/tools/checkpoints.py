"""Averages real checkpoints beside PyTorch, and a large one on a shaped link."""

import filecmp
import json
import os
import struct
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from harness.report import table
from harness.runners import NETFOLD
from tools.apps import require, scratch, watch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ["Packets cross a switch.", "A sum is folded.", "Links have a rate.", "Ranks send blocks."]
RATES = 1000, 2000  # Mbit/s
RANKS = 3
TENSORS = 150
SIDE = 4096


def real_checkpoints() -> str:
    """Four clients each take a step of training from one published model."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    clients = [f"client{number}" for number in range(len(TEXTS))]
    states = []
    rows = []
    with scratch():
        for client, text in zip(clients, TEXTS, strict=True):
            model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
            tokens = tokenizer(text, return_tensors="pt").input_ids
            model(tokens, labels=tokens).loss.backward()
            torch.optim.SGD(model.parameters(), 0.01).step()
            model.zero_grad()
            model.bfloat16().save_pretrained(client, max_shard_size="100MB")
            states.append(model.state_dict())
        ways = {
            "Alone": [NETFOLD, "reduce", *clients],
            "As 4 ranks": [NETFOLD, "run", "-n", "4", NETFOLD, "reduce", "client{rank}"],
        }
        for way, command in ways.items():
            subprocess.run([*command, way, "--op", "avg"], check=True)
            got = dict(AutoModelForCausalLM.from_pretrained(way, dtype="auto").named_parameters())
            differing = moved = 0
            for name, value in got.items():
                mean = torch.stack([state[name] for state in states]).float().mean(0).bfloat16()
                require(torch.allclose(value, mean, 2**-7, 1e-7), name)
                differing += int((value != mean).sum())
                moved += int((value != states[0][name]).sum())
            counts = sum(map(torch.numel, got.values())), moved, differing
            rows.append([way, *(f"{count:,}" for count in counts)])
    return (
        "**The mean of four fine-tuned copies of SmolLM2-135M**, in shards of bfloat16, as "
        "transformers loads it:\n\n"
        + table(["`reduce`", "Values", "Unlike the first input's", "Unlike PyTorch's mean"], rows)
    )


def large_checkpoint(mbits: int) -> str:
    """All ranks read one file, so the mean must be that file."""
    floats = np.random.default_rng(0).standard_normal(SIDE * SIDE, np.float32)
    tensor = (floats.view(np.uint32) >> 16).astype(np.uint16).tobytes()
    header = {
        f"layer.{i}": {
            "dtype": "BF16",
            "shape": [SIDE, SIDE],
            "data_offsets": [i * len(tensor), (i + 1) * len(tensor)],
        }
        for i in range(TENSORS)
    }
    text = json.dumps(header).encode()
    with scratch():
        with Path("in").open("wb") as file:
            file.writelines([struct.pack("<Q", len(text)), text, *[tensor] * TENSORS])
        os.sync()  # Otherwise the disk writes the input while the clock runs.
        timed = ["/usr/bin/time", "-a", "-o", "peaks", "-f", "%M", NETFOLD]
        topology = f"star:hosts={RANKS},rate={mbits}M"
        seconds = watch(topology, *timed, "reduce", "--op", "avg", "in", "mean")["seconds"]
        peak = max(map(int, Path("peaks").read_text().split())) * 1024
        require(filecmp.cmp("in", "mean", shallow=False), "the mean")
    size = TENSORS * len(tensor)
    return (
        f"**The mean of {size / 1e9:.1f} GB of bfloat16** from each of {RANKS} ranks took "
        f"{seconds:.1f} s from start to exit, without compression. That is\n"
        f"{size * 8 / seconds / (mbits * 1e6):.0%} of a link of {mbits:,} Mbit/s. The largest rank "
        f"had {peak / 1e6:.0f} MB of memory."
    )


STUDIES: dict[str, Callable[[], str]] = {
    "real-checkpoints": real_checkpoints,
    **{f"large-checkpoint-{mbits}": partial(large_checkpoint, mbits) for mbits in RATES},
}
