"""A rank that runs every collective on data that compresses. For each call it prints a hash of the
result, and the bytes that crossed its host's link."""

import hashlib
from pathlib import Path

import numpy as np

import netfold

ROW = 60_000


def link_bytes():
    (line,) = (line for line in Path("/proc/net/dev").read_text().splitlines() if "eth0" in line)
    fields = line.split(":")[1].split()
    return int(fields[0]) + int(fields[8])


def gradient(comm, dtype):
    """Normal values and a run of zeros. Rank 0 has a NaN with a payload, -0 and a subnormal."""
    rows = np.random.default_rng(comm.rank).normal(size=(comm.size, ROW)).astype(dtype)
    rows[:, : ROW // 4] = 0
    if comm.rank == 0 and rows.dtype.kind == "f":
        bits = rows.view(f"u{rows.itemsize}")
        top = np.iinfo(bits.dtype).max
        bits[:, -3:] = np.array([top - 5, top // 2 + 1, 3], bits.dtype)
    return rows


def main():
    comm = netfold.Communicator()
    for dtype in ["f2", "f4", "f8", "i4"]:
        for call in ["allreduce", "reduce", "reduce_scatter", "allgather", "broadcast"]:
            data = gradient(comm, dtype)
            before = link_bytes()
            comm.barrier()
            result = getattr(comm, call)(data)
            comm.barrier()
            digest = hashlib.sha256(b"" if result is None else result.tobytes()).hexdigest()
            print(f"{call}.{dtype}.{comm.rank} {digest} {link_bytes() - before}", flush=True)
            comm.barrier()


main()
