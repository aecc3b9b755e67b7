"""A rank of one of the table's teams, as rank.c describes it: rank.py FOLDER INTERFACE

Each interface is imported only by the ranks that use it.
"""

import ctypes
import os
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ORDER = struct.Struct("10Q80s16s")
ANSWER = struct.Struct("3Q")  # the process, and when its sample started and ended

COLLECTIVES = ["allreduce", "reduce", "broadcast", "allgather", "reduce_scatter", "barrier"]
# The values of netfold_type and netfold_op.
TYPES = {
    1: "uint8",
    4: "int32",
    6: "int64",
    8: "float16",
    9: "bfloat16",
    10: "float32",
    11: "float64",
}
OPS = {0: "sum", 4: "max"}

Array = np.ndarray[Any, Any]
Call = Callable[[], object]


class Order(NamedTuple):
    """The fields are those of rank.h."""

    collective: int
    type: int
    op: int
    elements: int
    size: int
    root: int
    root_step: int
    in_place: int
    repeats: int
    communicator: int
    control: bytes
    value: bytes


def buffer_path(name: str, rank: int) -> Path:
    return Path(f"/dev/shm/{name}-{rank}")


class Interface:
    rank: int
    ranks: int
    barrier: Call

    def view(self, buffer: Array, type_name: str) -> Any:
        return buffer.view(type_name)

    def calls(self, source: Any, output: Any, op: str, root: int) -> dict[str, Call]:
        """Each collective but the barrier, on these vectors. They are one object if in place."""
        raise NotImplementedError

    @contextmanager
    def prepared(self, order: Order) -> Iterator[None]:
        yield


class NumPy(Interface):
    def __init__(self) -> None:
        import netfold

        self.comm = netfold.Communicator()
        self.rank, self.ranks, self.barrier = self.comm.rank, self.comm.size, self.comm.barrier

    def calls(self, source: Any, output: Any, op: Any, root: int) -> dict[str, Call]:
        def rows(vector: Array) -> Array:
            return vector if source.size == output.size else vector.reshape(self.ranks, -1)

        comm, is_larger = self.comm, source.size > output.size
        return {
            "allreduce": partial(comm.allreduce, source, op, out=output),
            "reduce": partial(comm.reduce, source, op, root, out=output),
            "broadcast": partial(comm.broadcast, output, root),
            "allgather": partial(comm.allgather, source, out=output if is_larger else rows(output)),
            "reduce_scatter": partial(
                comm.reduce_scatter, rows(source) if is_larger else source, op, out=output
            ),
        }


class Mpi4Py(Interface):
    def __init__(self) -> None:
        import mpi4py

        mpi4py.rc.threads = False  # which spares MPI its locks
        from mpi4py import MPI

        self.mpi, self.comm = MPI, MPI.COMM_WORLD
        self.communicators = {0: self.comm}
        self.rank, self.ranks, self.barrier = self.comm.rank, self.comm.size, self.comm.Barrier
        self.library = ctypes.CDLL(MPI.__file__)
        self.library.MPI_T_init_thread(MPI.THREAD_SINGLE, ctypes.byref(ctypes.c_int()))

    def write_control(self, name: bytes, value: bytes) -> bytes:
        """Returns the previous value. mpi4py has no binding for MPI_T."""
        library, index, handle = self.library, ctypes.c_int(), ctypes.c_void_p()
        count, previous = ctypes.c_int(), ctypes.create_string_buffer(4096)
        if (
            library.MPI_T_cvar_get_index(name, ctypes.byref(index))
            or library.MPI_T_cvar_handle_alloc(index, None, *map(ctypes.byref, (handle, count)))
            or library.MPI_T_cvar_read(handle, previous)
            or library.MPI_T_cvar_write(handle, value)
        ):
            sys.exit("this MPI cannot switch to that algorithm")
        library.MPI_T_cvar_handle_free(ctypes.byref(handle))
        return previous.raw

    @contextmanager
    def prepared(self, order: Order) -> Iterator[None]:
        control = order.control.rstrip(b"\0")
        usual = self.write_control(control, order.value) if control else b""
        if order.communicator not in self.communicators:
            self.communicators[order.communicator] = self.mpi.COMM_WORLD.Dup()
        self.comm = self.communicators[order.communicator]
        yield
        if control:
            self.write_control(control, usual)

    def calls(self, source: Any, output: Any, op: str, root: int) -> dict[str, Call]:
        comm, fold = self.comm, getattr(self.mpi, op.upper())
        own = self.mpi.IN_PLACE if source is output else source
        send, receive = (own, output) if self.rank == root else (source, None)
        return {
            "allreduce": partial(comm.Allreduce, own, output, fold),
            "reduce": partial(comm.Reduce, send, receive, fold, root),
            "broadcast": partial(comm.Bcast, output, root),
            "allgather": partial(comm.Allgather, source, output),
            "reduce_scatter": partial(comm.Reduce_scatter_block, source, output, fold),
        }


class PyTorch(Interface):
    def __init__(self, backend: str) -> None:
        import torch
        import torch.distributed as dist

        if backend == "netfold":
            import netfold.torch  # noqa: F401

        torch.set_num_threads(1)
        dist.init_process_group(backend)
        self.torch, self.dist = torch, dist
        self.rank, self.ranks, self.barrier = dist.get_rank(), dist.get_world_size(), dist.barrier

    def view(self, buffer: Array, type_name: str) -> Any:
        return self.torch.from_numpy(buffer).view(getattr(self.torch, type_name))

    def calls(self, source: Any, output: Any, op: str, root: int) -> dict[str, Call]:
        dist, fold = self.dist, getattr(self.dist.ReduceOp, op.upper())
        return {
            "allreduce": partial(dist.all_reduce, output, fold),
            "reduce": partial(dist.reduce, output, root, fold),
            "broadcast": partial(dist.broadcast, output, root),
            "allgather": partial(dist.all_gather_single, output, source),
            "reduce_scatter": partial(dist.reduce_scatter_single, output, source, fold),
        }


INTERFACES: dict[str, Callable[[], Interface]] = {
    "numpy": NumPy,
    "mpi4py": Mpi4Py,
    "torch": partial(PyTorch, "netfold"),
    "gloo": partial(PyTorch, "gloo"),
}


def bind(interface: Interface, order: Order, buffers: list[Array]) -> list[Call]:
    """Returns the calls of one turn of the roots."""
    name, ranks = COLLECTIVES[order.collective], interface.ranks
    if name == "barrier":
        return [interface.barrier]
    parts = ranks if name == "reduce_scatter" else 1, ranks if name == "allgather" else 1
    source, output = (
        interface.view(buffer[: order.size * count], TYPES[order.type])
        for buffer, count in zip(buffers, parts, strict=True)
    )
    source = output if order.in_place else source
    roots = [(order.root + turn) % ranks for turn in range(ranks if order.root_step else 1)]
    return [interface.calls(source, output, OPS[order.op], root)[name] for root in roots]


def take_sample(interface: Interface, order: Order, buffers: list[Array]) -> tuple[int, int]:
    with interface.prepared(order):
        calls = list(islice(cycle(bind(interface, order, buffers)), order.repeats))
        interface.barrier()
        start = time.monotonic_ns()
        for call in calls:
            call()
        end = time.monotonic_ns()
        interface.barrier()
    return start, end


def await_order(orders: int, rank: int) -> Order:
    allowed = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [allowed[rank % len(allowed)]])
    order = Order(*ORDER.unpack(os.read(orders, ORDER.size)))
    os.sched_setaffinity(0, allowed)
    return order


def serve(folder: str, interface_name: str) -> None:
    interface = INTERFACES[interface_name]()
    paths = [buffer_path(name, interface.rank) for name in ("input", "output")]
    buffers = [np.asarray(np.memmap(path, mode="r+")) for path in paths]
    orders = os.open(f"{folder}/orders-{interface.rank}", os.O_RDWR)
    answers = os.open(f"{folder}/answers", os.O_RDWR)
    times = 0, 0
    while os.write(answers, ANSWER.pack(os.getpid(), *times)):
        times = take_sample(interface, await_order(orders, interface.rank), buffers)


if __name__ == "__main__":
    serve(*sys.argv[1:])
