"""A rank that rests, and then computes beside small sums. Rank 0 prints what it has measured.

The last rank comes late to every sum, so the others wait for it while they could compute.
"""

import json
import statistics
import time

import numpy as np

import netfold

REST_SECONDS = 1.0
STEPS = 25
ROUNDS = 9
WORK = 160_000  # additions in Python, which take about a millisecond


def share_of_a_core(comm: netfold.Communicator, waits: bool) -> float:
    """While the job has nothing to do, or while all ranks wait for the last."""
    comm.barrier()
    start = time.process_time()
    if not waits or comm.rank == comm.size - 1:
        time.sleep(REST_SECONDS)
    if waits:
        comm.barrier()
    return (time.process_time() - start) / REST_SECONDS


def time_steps(comm: netfold.Communicator, sums: bool) -> float:
    """Only the last rank computes, on the same core on which the others wait for its sums."""
    loss = np.zeros(4, np.float32)
    comm.barrier()
    spent = 0.0
    for _ in range(STEPS):
        start = time.perf_counter()
        sum(range(WORK * (comm.rank == comm.size - 1)))
        spent += time.perf_counter() - start
        if sums:
            comm.allreduce(loss)
    return spent


def main() -> None:
    with netfold.Communicator() as comm:
        report = {"idle": share_of_a_core(comm, False), "waiting": share_of_a_core(comm, True)}
        slowdowns = [time_steps(comm, True) / time_steps(comm, False) for _ in range(ROUNDS)]
        slowdown = np.array([statistics.median(slowdowns) * (comm.rank == comm.size - 1)])
        comm.allreduce(slowdown, out=slowdown)
        if comm.rank == 0:
            print(json.dumps(report | {"slowdown": float(slowdown[0])}))


if __name__ == "__main__":
    main()
