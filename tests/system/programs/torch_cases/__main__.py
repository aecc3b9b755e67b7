"""Ranks that use torch.distributed: torch_cases BACKEND FILE.CASE..."""

import faulthandler
import importlib
import signal
import sys

import torch
import torch.distributed as dist

import netfold.torch  # noqa: F401

signal.signal(signal.SIGINT, signal.default_int_handler)
torch.set_num_threads(1)
dist.init_process_group(sys.argv[1])
for file, case in (name.split(".") for name in sys.argv[2:]):
    faulthandler.dump_traceback_later(150, exit=True)  # A case that hangs shows where.
    getattr(importlib.import_module(file), case)()
print("ok")
