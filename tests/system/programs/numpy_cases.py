"""Ranks that use the NumPy API: numpy_cases.py CASE..."""

import collections
import gc
import math
import os
import signal
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import netfold
from netfold._library import fold_arguments


def share(rank, shape, dtype):
    return (np.arange(np.prod(shape, dtype=int)).reshape(shape) % 5 + rank).astype(dtype)


def everyones(comm, shape, dtype):
    return np.stack([share(rank, shape, dtype) for rank in range(comm.size)])


def same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


def values(comm):
    folds = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
    for dtype in ["i1", "u2", "i4", "u8", "f2", "f4", "f8", "?"]:
        for shape in [(), (0,), (3, 1001)]:
            stack = everyones(comm, shape, dtype)
            for op, fold in folds.items():
                same(comm.allreduce(stack[comm.rank], op), fold.reduce(stack, dtype=dtype))
    for kind in (np.int8, np.uint32, np.int64):
        extremes = np.array([np.iinfo(kind).max, np.iinfo(kind).min], kind)
        same(comm.allreduce(extremes, "avg"), extremes)
        same(comm.sparse_allreduce([3, 5], extremes, 9, "avg")[1], extremes)
    same(comm.allreduce([-comm.size - (comm.rank == 0)], "avg"), np.array([-comm.size]))
    same(comm.allreduce([1j * comm.rank], "avg"), np.array([0.5j * (comm.size - 1)]))

    stack = everyones(comm, (comm.size, 70, 1000), "f4")
    own = stack[comm.rank]
    same(comm.allgather(own), stack)
    same(comm.reduce_scatter(own), stack.sum(0)[comm.rank])
    same(comm.broadcast(own.copy(), root=1), stack[1])
    reduced = comm.reduce(own, "max", root=1)
    same(reduced, stack.max(0)) if comm.rank == 1 else same(reduced, None)
    same(comm.allgather(f"rank {comm.rank}"), np.array([f"rank {r}" for r in range(comm.size)]))
    comm.barrier()
    assert comm.counter("offloaded_bytes") == comm.counter("contributed_bytes") > own.nbytes


def layouts(comm):
    stack = everyones(comm, (40, 60), "i4")
    total = stack.sum(0, dtype="i4")
    own = stack[comm.rank].copy()
    assert comm.allreduce(own, out=own) is own
    same(own, total)

    own = stack[comm.rank].copy()
    comm.allreduce(own[:, ::2], out=own[:, ::2])
    same(own[:, ::2], total[:, ::2])
    same(own[:, 1::2], stack[comm.rank][:, 1::2])

    odd = [np.asfortranarray(stack[0]), stack[1].astype(">i4"), *stack[2:]][comm.rank]
    same(comm.allreduce(odd), total)
    same(comm.broadcast(odd, root=1).astype("i4"), stack[1])


def vectors(comm):
    """The extension makes blocking calls on plain vectors itself, and must agree with Python."""
    for dtype in "?bBhHiIlLqQefdFD":
        own, rows = share(comm.rank, 7, dtype), share(comm.rank, (comm.size, 7), dtype)
        own[0] = np.array(-comm.rank).astype(dtype)
        for op in ["sum"] if dtype in "FD" else ["sum", "min"]:
            same(comm.allreduce(own, op), comm.iallreduce(own, op).wait())
            same(comm.reduce(own, op, 2), comm.ireduce(own, op, 2).wait())
            same(comm.reduce_scatter(rows, op), comm.ireduce_scatter(rows, op).wait())
        same(comm.allgather(own), comm.iallgather(own).wait())
        same(comm.broadcast(rows, 1), share(1, rows.shape, dtype))

    own, total = share(comm.rank, 7, "f4"), everyones(comm, 7, "f4").sum(0)
    own.flags.writeable = False
    for out in [np.zeros(7, "f4"), np.zeros(14, "f4")[::2], np.zeros(7, ">f4")]:
        assert comm.allreduce(own, out=out) is out and out.tolist() == total.tolist()
    for out in [own, np.zeros(7, "i4"), np.zeros(7), np.zeros(6, "f4"), np.zeros((7, 1), "f4")]:
        with pytest.raises(netfold.Error, match="the output"):
            comm.allreduce(own, out=out)
    with pytest.raises(netfold.Error, match="does not start with the size"):
        comm.reduce_scatter(np.zeros((comm.size - 1, 7)))
    with pytest.raises(netfold.Error, match=r"passed rows of float64 of shape \(\d,\)"):
        comm.split(0).reduce_scatter(np.zeros((comm.size, 1 + comm.rank)))

    out = np.zeros(7, "f4")
    references = sys.getrefcount(own), sys.getrefcount(out)
    comm.allreduce(own, out=out)
    assert (sys.getrefcount(own), sys.getrefcount(out)) == references


def operators(comm):
    pair = np.dtype([("value", "f8"), ("index", "i4")], align=True)
    own = np.array([(comm.rank, comm.rank), (5, 9 - comm.rank)], pair)
    assert comm.allreduce(own, "maxloc").tolist() == [(2, 2), (5, 7)]
    assert comm.allreduce(own, "minloc").tolist() == [(0, 0), (5, 7)]

    for dtype in ("f4", "f8"):
        logs = np.random.default_rng(0).normal(0, 300, (comm.size, 5000)).astype(dtype)
        logs[:, :4] = [[-np.inf, np.inf, np.nan, -np.inf]] * 2 + [[-np.inf, np.inf, 0, 1]]
        with np.errstate(invalid="ignore"):
            expected = np.logaddexp.reduce(logs)
        np.testing.assert_allclose(
            comm.allreduce(logs[comm.rank], "logsumexp"), expected, 1e-5, 1e-5
        )

    samples = np.random.default_rng(0).normal(1e9, 1, (30, 2000))
    mine = np.split(samples, [0, 11])[comm.rank]
    moments = np.zeros(2000, [("count", "f8"), ("mean", "f8"), ("variance", "f8")])
    if len(mine):
        moments["count"], moments["mean"], moments["variance"] = (
            len(mine),
            mine.mean(0),
            mine.var(0),
        )
    merged = comm.allreduce(moments, "meanvar")
    np.testing.assert_allclose(merged["mean"], samples.mean(0), 1e-14)
    np.testing.assert_allclose(merged["variance"], samples.var(0), 1e-5)
    assert comm.counter("offloaded_bytes") == comm.counter("contributed_bytes")


def sparse(comm):
    for dtype, shape in [("f4", ()), ("i8", ()), ("f2", (3,)), ("c16", (2, 2))]:
        random = np.random.default_rng(0)
        indices = [random.integers(0, 9000, count) for count in (4000, 0, 700)]
        rows = [random.integers(-2, 3, (len(each), *shape)).astype(dtype) for each in indices]
        expected = np.zeros((9000, *shape), dtype)
        np.add.at(expected, np.concatenate(indices), np.concatenate(rows))
        places, sums = comm.sparse_allreduce(indices[comm.rank], rows[comm.rank], 9000)
        gc.collect()
        same(places, np.unique(np.concatenate(indices)))
        same(sums, expected[places])

    places, sums = comm.isparse_allreduce([2**62], [comm.rank * 1.0], 2**63 - 1, "avg").wait()
    assert places.tolist() == [2**62] and sums.tolist() == [1]
    same(comm.sparse_allreduce([], np.empty((0, 2)), 5)[1], np.empty((0, 2)))
    with pytest.raises(netfold.Error, match="rank 2 passed the index -1, which is out of range"):
        comm.sparse_allreduce([1 - comm.rank], [1.0], 5)
    assert comm.allreduce(1) == comm.size


def error_bound(comm):
    """For the mode that the environment sets. An infinity spoils no other element."""
    random = np.random.default_rng(0)
    stack = (random.normal(size=(3, 20000)) * 10 ** random.uniform(-3, 3, 20000)).astype("f4")
    stack[1, 7], stack[0, 15000], stack[2, 15000] = np.inf, np.inf, -np.inf
    result = comm.allreduce(stack[comm.rank])
    assert result[7] == np.inf and np.isnan(result[15000])
    stack, result = np.delete(stack, [7, 15000], 1).astype("f8"), np.delete(result, [7, 15000])
    exact = np.array([math.fsum(column) for column in stack.T])
    bound = {
        "bf16": 2 * 2**-8 * 1.01 * abs(stack).sum(0),
        "fixed32": 3 * 2**-29 * abs(stack).max() + 2**-23 * abs(stack).sum(0),
        "native": 3 * 2**-52 * abs(stack).max(0) + 2**-24 * abs(exact),
    }[os.environ["NETFOLD_WIRE"]]
    assert (abs(result - exact) <= bound).all()


def requests(comm):
    started = [comm.iallreduce(np.full(50000, step)) for step in range(20)]
    comm.iallreduce(np.ones(500000))  # dropped at once: its arrays must outlive it
    gc.collect()
    for step, request in reversed(list(enumerate(started))):
        same(request.wait(), np.full(50000, step * comm.size))
        assert request.done()

    side = comm.split(0)
    if comm.rank == 0:
        late = comm.ibarrier()
        with pytest.raises(TimeoutError):
            late.wait(0.05)
        assert not late.done()
    side.barrier()
    late.wait() if comm.rank == 0 else comm.barrier()

    arrays = weakref.WeakValueDictionary()
    for step in range(50):  # nobody waits for the first of each pair
        comm.iallreduce(arrays.setdefault(step, np.ones(9)))
        comm.barrier()
    assert len(arrays) <= 2


def overlaps(comm):
    """The ranks' inputs do not add up exactly, so an allreduce shows the bits of rank order."""
    values = np.random.default_rng(comm.rank).random((comm.size, 40_000), np.float32)
    expected = comm.allreduce(values, "avg")[comm.rank]
    parts = everyones(comm, (40_000,), "f4")

    def bytes_sent_in_pair():
        before = comm.counter("contributed_bytes")
        gathering, reducing = comm.iallgather(parts[comm.rank]), comm.ireduce_scatter(values, "avg")
        same(reducing.wait(), expected)
        assert gathering.done()
        same(gathering.wait(), parts)
        return comm.counter("contributed_bytes") - before

    for _ in range(2000):
        bytes_sent_in_pair()
        if comm.allreduce(comm.counter("replans"), "min"):
            break
    assert bytes_sent_in_pair() / values.nbytes == pytest.approx(1.125, abs=0.02)


def gil(comm):
    """Rank 1 comes to the first barrier only after another thread of rank 0 has run meanwhile."""
    netfold._job._SLICE = 1000  # so that the library is called only once
    side = comm.split(0)
    helper = threading.Timer(0.2 if comm.rank == 0 else 0, side.barrier)
    helper.start()
    if comm.rank != 0:
        helper.join()
    comm.barrier()
    helper.join()


def refusals(comm):
    frozen = np.zeros(3)
    frozen.flags.writeable = False
    for message, call in {
        "no operator 'mean'.* sum prod avg": lambda: comm.allreduce([1], "mean"),
        "bor does not apply to float64": lambda: comm.allreduce([1.0], "bor"),
        "prod does not apply to complex128": lambda: comm.allreduce([1j], "prod"),
        "minloc takes a dtype such as": lambda: comm.allreduce([1.0], "minloc"),
        "2 indices for values of shape": lambda: comm.sparse_allreduce([0, 1], [1.0], 2),
        "not a list of integers": lambda: comm.sparse_allreduce([0.5], [1.0], 2),
        "the length -1": lambda: comm.sparse_allreduce([0], [1.0], -1),
        "meanvar does not apply to str": lambda: comm.allreduce(["abcdef"], "meanvar"),
        "does not take bool": lambda: comm.sparse_allreduce([0], [True], 1),
        "Python objects": lambda: comm.allgather([None]),
        "writable": lambda: comm.allreduce(frozen, out=frozen),
        r"of shape \(2,\), not": lambda: comm.allreduce(frozen, out=np.zeros(2)),
        "does not start with the size": lambda: comm.reduce_scatter(np.zeros(1)),
        "no root 9": lambda: comm.reduce(frozen, root=9),
        "does not fit 32 bits": lambda: comm.broadcast(np.zeros(1), root=2**32),
        "no counter 'cats'": lambda: comm.counter("cats"),
    }.items():
        with pytest.raises(netfold.Error, match=message) as caught:
            call()
        assert caught.value.status == netfold.Status.INVALID

    with comm.split(0) as part, pytest.raises(netfold.Error, match="earlier call refused"):
        if comm.rank == 0:
            pytest.raises(netfold.Error, part.allreduce, [1], "mean")
        part.allreduce([1])
    with pytest.raises(netfold.Error, match="closed"):
        part.barrier()


def shapes(comm):
    parts = []  # a job that has just failed takes a second to close

    def disagree(call, usual, odd, own_text):
        array = odd if comm.rank == 2 else usual
        parts.append(comm.split(0))
        with pytest.raises(netfold.Error, match="and rank 2 disagree on") as caught:
            call(parts[-1], array)
        assert caught.value.status == netfold.Status.MISMATCH
        assert f"rank {comm.rank} passed" in str(caught.value), caught.value
        assert own_text(array) in str(caught.value), caught.value

    for call in [
        lambda part, array: part.allreduce(array),
        lambda part, array: part.iallreduce(array, out=array).wait(),
        lambda part, array: part.reduce(array, root=1),
        lambda part, array: part.reduce_scatter([array] * part.size),
        lambda part, array: part.sparse_allreduce([0], [array], 5),
    ]:
        for odd in [(3, 2), (6,)]:
            disagree(call, np.ones((2, 3)), np.ones(odd), lambda array: str(array.shape))

    # Copies compare only the byte counts.
    grid = np.arange(6, dtype="f4").reshape(2, 3)
    own = [grid, grid.ravel(), grid.ravel().view("u1")][comm.rank]
    assert comm.allgather(own).tobytes() == grid.tobytes() * 3
    assert comm.broadcast(np.zeros_like(own) if comm.rank else own).tobytes() == grid.tobytes()

    def stream(part, array, op="sum"):
        part.task(array.dtype, op, source=array, sink=print)

    moments = [("count", "f8"), ("mean", "f8"), ("variance", "f8")]
    records = np.ones(6, moments), np.ones(6, moments[::-1])
    for call in [lambda *given: stream(*given, "meanvar"), lambda c, a: c.allreduce(a, "meanvar")]:
        disagree(call, *records, lambda array: f"({array.dtype.names[0]}: float64 at 0")
    disagree(stream, np.ones((2, 3)), np.ones((3, 2)), lambda array: str(array.shape[1:]))

    # A sender may cut its rows anywhere, or pass them flat. Equal dtypes may be spelled apart.
    pieces, rows = [], np.ones((4, 3))
    comm.task("f8", source=[rows, np.split(rows, [1]), rows.ravel()][comm.rank], sink=pieces.append)
    same(np.concatenate(pieces), np.full(12, 3.0))
    comm.allreduce(np.ones(2, np.dtype(moments, align=comm.rank == 2)), "meanvar")

    # Rank 2 calls as a program in C does.
    flat = np.ones(6)
    if comm.rank == 2:
        fold = fold_arguments(6, "float64", "sum")
        comm._job.start("allreduce", flat.ctypes.data, flat.ctypes.data, *fold).wait()
    else:
        comm.allreduce(flat, out=flat)
    same(flat, np.full(6, 3.0))


def masks(comm):
    masked = np.ma.array([1, 2, 3], mask=[0, 1, 0])

    class Wrapper:
        def __array__(self, dtype=None, copy=None):
            return masked

    for call in [
        lambda: comm.allreduce(collections.deque([masked])),
        lambda: comm.allreduce([collections.UserList([masked])]),
        lambda: comm.allreduce(Wrapper()),
        lambda: comm.allreduce([Wrapper()]),
        lambda: comm.allreduce(masked),
        lambda: comm.iallreduce([[masked], [masked]]),
        lambda: comm.allreduce([1, 2, 3], out=masked),
        lambda: comm.reduce(masked),
        lambda: comm.reduce_scatter(masked),
        lambda: comm.allgather(masked),
        lambda: comm.broadcast(masked),
        lambda: comm.sparse_allreduce([0, 1, 2], masked, 5),
        lambda: comm.sparse_allreduce(masked, [0, 1, 2], 5),
        lambda: comm.reduce_by_key({"key": masked[1]}, dtype=float),
        lambda: comm.split(0).task(masked.dtype, source=masked, sink=print),
        lambda: netfold.Model("any", "127.0.0.1:1")(masked),
    ]:
        with pytest.raises(netfold.Error, match="mask"):
            call()
    same(comm.allreduce(masked.filled(0)), np.array([3, 0, 9]))

    # The others hear of it though rank 1 neither makes another call nor leaves.
    with comm.split(0) as part:
        with pytest.raises(netfold.Error, match="mask" if comm.rank == 1 else "rank 1 .* refused"):
            part.iallreduce(masked if comm.rank == 1 else masked.data).wait(30)
        comm.barrier()


def exchange(comm):
    def allgather(info):
        return [row.tobytes() for row in comm.allgather(np.frombuffer(info, "u1"))]

    with netfold.Communicator.from_exchange(comm.rank, comm.size, allgather) as other:
        assert other.allreduce(1) == comm.size
    with pytest.raises(ZeroDivisionError):
        netfold.Communicator.from_exchange(0, 1, lambda info: 1 / 0)
    with pytest.raises(netfold.Error, match="must return 2 strings"):
        netfold.Communicator.from_exchange(0, 2, lambda info: [info])


def options(comm):
    def join(**fields):
        return netfold.Communicator(netfold.Options(**fields))

    fine = np.full(10000, 1 + 2**-10, "f4")
    with join(wire="bf16", compress="on", timeout=30, shared_memory=True) as other:
        assert other.hosts == (0,) * comm.size != comm.hosts
        assert other.allreduce(fine)[0] == comm.size < comm.allreduce(fine)[0]
    for fields, cause in [
        ({"wire": "int3"}, "NETFOLD_WIRE.*int3"),
        ({"compress": "zip"}, "NETFOLD_COMPRESS.*zip"),
        ({"compress": "on" if comm.rank else "off"}, "NETFOLD_COMPRESS"),
        ({"compress": True}, "compress must be text, not True"),
    ]:
        with pytest.raises(netfold.Error, match=cause):
            join(**fields)


def shrinks(comm):
    part = comm.split(0)
    part.barrier()
    if comm.rank == 0:
        part.close()
    else:
        pytest.raises(netfold.Error, part.barrier)
        survivors = part.shrink()
        assert (survivors.rank, survivors.allreduce(1)) == (comm.rank - 1, comm.size - 1)


def forks(comm):
    if os.fork() == 0:
        pytest.raises(netfold.Error, comm.barrier)
        sys.exit(0)
    assert os.wait()[1] == 0 and comm.allreduce(1) == comm.size


def collected(comm):
    """The first leaves a spare data engine, which communicators that live on would outgrow."""
    threads = set()
    for _ in range(10):
        assert comm.split(comm.rank % 2).allreduce(1) > 0
        threads.add(len(list(Path("/proc/self/task").iterdir())))
    assert len(threads) == 1


def interrupt(comm):
    side = comm.split(0)
    if comm.rank == 0:
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        pytest.raises(KeyboardInterrupt, comm.allreduce, np.ones(100000))
    side.barrier()
    with pytest.raises(netfold.Error, match="rank 0 gave up: KeyboardInterrupt"):
        comm.allreduce(np.ones(100000))

    class Interrupted:
        def __array__(self, *_, **__):
            raise KeyboardInterrupt

    if comm.rank == 0:
        pytest.raises(KeyboardInterrupt, side.allreduce, Interrupted())
    with pytest.raises(netfold.Error, match="earlier call refused"):
        side.allreduce([1])


def early_interrupt(comm):
    """A signal that comes while the extension waits is raised as soon as Python takes over."""
    side = comm.split(0)
    comm.barrier()
    if comm.rank == 0:
        side._job.take_over = lambda *_: signal.raise_signal(signal.SIGINT)
        pytest.raises(KeyboardInterrupt, side.allreduce, np.ones(9))
        del side._job.take_over
    comm.barrier()
    with pytest.raises(netfold.Error, match="gave up: KeyboardInterrupt"):
        side.allreduce(np.ones(9))
        side.barrier()  # The others may have had the sum before they heard.


def tasks(comm):
    """Rank 0 only receives, and rank 2 does both. The senders cut their streams differently."""
    whole, pieces = share(comm.rank, (700001,), "f8"), []
    source = [None, np.array_split(whole.astype(">f8"), 7), whole][comm.rank]
    comm.task("f8", "avg", source=source, sink=None if comm.rank == 1 else pieces.append)
    if comm.rank != 1:
        same(np.concatenate(pieces), share(0, (700001,), "f8") + 1.5)
    assert (comm.counter("received_bytes") < 10000) == (comm.rank == 1)
    assert (comm.counter("offloaded_bytes") < 10000) == (comm.rank == 0)

    def broken():
        yield np.ones(9)
        raise OSError("the disk is gone")

    side = comm.split(0)
    with pytest.raises(OSError if comm.rank == 1 else netfold.Error, match="the disk is gone"):
        side.task("f8", source=broken() if comm.rank == 1 else None, sink=print)

    side = comm.split(0)
    with pytest.raises(netfold.Error, match="in the middle of a task"):
        side.task("f8", source=np.ones(9), sink=side.allreduce)

    side = comm.split(0)
    if comm.rank == 0:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            side.task("f8", sink=print)
    comm.barrier()


def keys(comm):
    pairs = [("all", comm.rank), ("é", 2**40), (f"only {comm.rank}", -1), (b"all", 1), ("", 0)]
    sums = {"": 0, "all": 6, "only 0": -1, "only 1": -1, "only 2": -1, "é": 3 * 2**40}
    got = comm.reduce_by_key(pairs, root=1)
    assert (list(got.items()) == list(sums.items())) if comm.rank == 1 else got is None
    least = comm.reduce_by_key({b"\xff\0": comm.rank + 0.5}, "min", dtype=float, text=False)
    assert least == (None if comm.rank else {b"\xff\0": 0.5})
    assert comm.reduce_by_key({}) == (None if comm.rank else {})
    for wrong, cause in [
        ({1: 1}, "str or bytes"),
        ({"a": 0.5}, "no int64"),
        ({"a": 2**63}, "no int64"),
    ]:
        with pytest.raises(netfold.Error, match=cause):
            comm.reduce_by_key(wrong)


def closed_by_a_signal(comm):
    side = comm.split(0)
    if comm.rank == 0:
        signal.signal(signal.SIGALRM, lambda *_: side.close())
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(netfold.Error, match="closed"):
            side.allreduce(np.ones(9))
    comm.barrier()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    world = netfold.Communicator()
    for name in sys.argv[1:]:
        globals()[name](world)
    print("ok")
