"""What the training scripts share. Nothing in this folder knows of netfold."""

import argparse
import json
import statistics
import time
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn

BATCH = 32  # for each rank
INPUTS = 784
CLASSES = 10


def parse_arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("report", type=Path)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--strategy", help="Lightning's, or DeepSpeed's stage of ZeRO")
    parser.add_argument("--hosts", type=int, default=1, help="for Lightning")
    parser.add_argument("--local_rank", help="from DeepSpeed's launcher")
    return parser.parse_args()


def make_model(width):
    torch.manual_seed(0)
    layers = [nn.Linear(INPUTS, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(width, CLASSES))


def make_samples(count):
    inputs = torch.randn(count, INPUTS, generator=torch.Generator().manual_seed(1))
    return torch.utils.data.TensorDataset(inputs, inputs[:, :CLASSES].argmax(1))


class Report:
    def __init__(self, model):
        self.gradient_bytes = sum(4 * parameter.numel() for parameter in model.parameters())
        self.losses = []
        self.times = []

    def add_step(self, loss):
        self.losses.append(loss)
        self.times.append(time.perf_counter())

    def write(self, path):
        # Gloo's threads need the GIL to free the last call's tensors. If the group or the
        # interpreter ends first, PyTorch deadlocks or aborts.
        time.sleep(0.5)
        if torch.distributed.get_rank() == 0:
            report = {
                "gradient_bytes": self.gradient_bytes,
                "losses": self.losses,
                "seconds": statistics.median(end - start for start, end in pairwise(self.times)),
                "ranks": torch.distributed.get_world_size(),
            }
            path.write_text(json.dumps(report))
