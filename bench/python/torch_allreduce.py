"""Times torch.distributed.all_reduce, as `netfold bench` times netfold, and prints the median.

Usage, as every rank: torch_allreduce.py BACKEND BYTES WARM_UPS SAMPLES REPEATS
"""

import json
import statistics
import sys
import time

import torch
import torch.distributed as dist

import netfold.torch  # noqa: F401


def time_sample(vector: torch.Tensor, repeats: int) -> float:
    dist.barrier()
    start = time.perf_counter()
    for _ in range(repeats):
        dist.all_reduce(vector)
    return (time.perf_counter() - start) / repeats


def main() -> None:
    size, warm_ups, samples, repeats = map(int, sys.argv[2:])
    torch.set_num_threads(1)
    dist.init_process_group(sys.argv[1])
    pattern = (torch.arange(size // 4) % 1000).float()
    vector = pattern.clone()
    dist.all_reduce(vector)
    if not torch.equal(vector, pattern * dist.get_world_size()):
        sys.exit("The sum is wrong")

    times = torch.tensor([time_sample(vector, repeats) for _ in range(warm_ups + samples)])
    dist.all_reduce(times, dist.ReduceOp.MAX)
    if dist.get_rank() == 0:
        print(json.dumps({"seconds": statistics.median(times.tolist()[warm_ups:])}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
