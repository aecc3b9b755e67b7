"""Puts netfold where PyTorch would put Gloo."""

import torch.distributed as dist

from netfold.torch._backend import Backend


def replace_gloo() -> None:
    dist.Backend._plugins["GLOO"] = dist.Backend._BackendPlugin(Backend, False)
