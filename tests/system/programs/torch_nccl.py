"""PyTorch's nccl backend under `netfold exec`, with each rank as a host of its own on one GPU.

scripts/gpu.sh runs it. A group with CollNet must give what NCCL's ring gives.
Usage, as every rank: torch_nccl.py FOLDER_FOR_LOGS
"""

import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
TYPES = torch.uint8, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32
OPS = dist.ReduceOp.SUM, dist.ReduceOp.MAX, dist.ReduceOp.MIN, dist.ReduceOp.PRODUCT


def seconds(tensor):
    dist.barrier()
    torch.cuda.synchronize()
    start = time.perf_counter()
    dist.all_reduce(tensor)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def work(name):
    """The values are small whole numbers, so that the order of a sum changes no bit."""
    torch.cuda.set_device(0)
    store = folder / f"{name}.store"
    size = int(os.environ["WORLD_SIZE"])
    dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=size)
    draw, results = torch.Generator().manual_seed(rank), []
    for length in (1, 70_001, 3_000_001):
        values = torch.randint(1, 4, (length,), generator=draw).cuda()
        for dtype in TYPES:
            for op in OPS:
                dist.all_reduce(result := values.to(dtype, copy=True), op)
                results.append(result.cpu())
        dist.all_reduce(result := values.float(), dist.ReduceOp.AVG)
        dist.all_gather_into_tensor(whole := values.new_empty(size * length), values)
        results += [result.cpu(), whole.cpu()]
    large = torch.zeros(8 << 20, device="cuda")
    median = statistics.median([seconds(large) for _ in range(7)][2:])
    torch.save((results, median), folder / f"{name}.{rank}.results")
    dist.destroy_process_group()


def run(name, **variables):
    """NCCL reads its variables once, so each contender is a process of its own."""
    log = folder / f"{name}.{rank}.log"
    variables |= {"NCCL_HOSTID": f"host{rank}", "NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1"}
    variables |= {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET,TUNING,COLL"}
    environment = os.environ | variables | {"NCCL_DEBUG_FILE": str(log), "NETFOLD_STATS": "1"}
    command = [sys.executable, *sys.argv, name]
    done = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return *torch.load(folder / f"{name}.{rank}.results"), log.read_text() + done.stderr


def compare():
    expected, ring, _ = run(
        "ring", NCCL_NET_PLUGIN="none", NCCL_COLLNET_ENABLE="0", NCCL_ALGO="Ring"
    )
    # Between two hosts the tuner leaves the choice to NCCL, so there it is forced.
    size = int(os.environ["WORLD_SIZE"])
    if size == 2 and torch.cuda.nccl.version() < (2, 24):
        return print("skipped: two hosts need NCCL 2.24, to name an algorithm for one collective")
    forced = {"NCCL_ALGO": "allreduce:collnetchain"} if size == 2 else {}
    results, collnet, log = run("collnet", **forced)
    assert "netfold: CollNet has joined" in log, log
    # NCCL 2.21 does not log an algorithm that a tuner has named, so netfold's own count is proof.
    assert rank > 0 or re.search(r"[1-9]\d{6,} bytes offloaded", log), log
    torch.testing.assert_close(results, expected, rtol=0, atol=0)
    if rank == 0:
        times = f"{collnet * 1e3:.1f} ms with CollNet, {ring * 1e3:.1f} ms on NCCL's ring"
        print(f"{size} hosts: NCCL chose CollNet, and the results are equal. 32 MiB takes {times}")


work(sys.argv[2]) if len(sys.argv) > 2 else compare()
