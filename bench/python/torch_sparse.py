"""Times torch.distributed.all_reduce on a sparse tensor, and prints the median.

Usage, as every rank: torch_sparse.py BACKEND BYTES DENSITY SAMPLES
"""

import json
import statistics
import sys
import time

import torch
import torch.distributed as dist

import netfold.torch  # noqa: F401


def time_sample(vector: torch.Tensor, total: int) -> float:
    summed = vector.clone()
    dist.barrier()
    start = time.perf_counter()
    dist.all_reduce(summed)
    seconds = time.perf_counter() - start
    dist.barrier()  # so that no rank's checking slows another's call
    if summed._values().sum(dtype=torch.float64) != total:
        sys.exit("The sum is wrong")
    return seconds


def main() -> None:
    length, density, samples = int(sys.argv[2]) // 4, float(sys.argv[3]), int(sys.argv[4])
    torch.set_num_threads(1)
    dist.init_process_group(sys.argv[1])
    torch.manual_seed(dist.get_rank())
    vector = (torch.rand(length) < density).float().to_sparse()
    dist.all_reduce(total := torch.tensor(vector._nnz()))

    times = torch.tensor([time_sample(vector, int(total)) for _ in range(1 + samples)])
    dist.all_reduce(times, dist.ReduceOp.MAX)
    if dist.get_rank() == 0:
        print(json.dumps({"seconds": statistics.median(times.tolist()[1:])}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
