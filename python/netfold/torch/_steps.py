"""A call's steps. Each is one of the library's collectives, on tensors of any layout and device."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from netfold._errors import Error
from netfold._job import Job, Operation, Running
from netfold._library import fold_arguments
from netfold._shapes import describe
from netfold.torch._buffers import flat_buffer
from netfold.torch._devices import HOST, Device, Gpu, Mark
from netfold.torch._tensors import is_flat, is_plain, overlap, overwrite, spans

# A piece yields what to wait for, three times: the download of its input, its operation, and the
# upload of its result. The pipeline resumes it once each is over.
Piece = Iterator[Running | None]

_OPS = {"PREMUL_SUM": "sum", "PRODUCT": "prod"}


def op_name(kind: Any) -> str:
    return _OPS.get(kind.name, kind.name.lower())


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def factor_of(op: ReduceOp) -> Any:
    """Returns the factor of PREMUL_SUM. Older releases expose it in no other way."""
    return op.__getstate__()[1]  # type: ignore[index]


@functools.cache
def _folding(dtype: torch.dtype, kind: Any) -> tuple[int, int, int, bool]:
    """Returns the library's elements in one of PyTorch's, the type, op, and whether to scale."""
    return *fold_arguments(1, type_name(dtype), op_name(kind)), kind.name == "PREMUL_SUM"


_SUM = ReduceOp.SUM.value
_PLAIN_SUMS = {
    dtype: _folding(dtype, ReduceOp.SUM)[1:3]
    for dtype in (
        torch.float32,
        torch.float64,
        torch.bfloat16,
        torch.float16,
        torch.int32,
        torch.int64,
    )
}


def _rows(flat: Tensor, tensors: list[Tensor]) -> list[Tensor]:
    """Splits a flat buffer into views with the shapes of the tensors."""
    shape = tensors[0].shape
    rows = zip(flat.view(len(tensors), *shape).unbind(), tensors, strict=True)
    return [row if tensor.shape == shape else row.view(tensor.shape) for row, tensor in rows]


class Step:
    """`inputs` and `outputs` each stand for one flat vector, and are empty where a rank has none.

    A vector is `count` elements, or a row of so many for each rank. A step is direct if the library
    can work on the tensors themselves.
    """

    __slots__ = ("arguments", "collective", "count", "factor", "inputs", "is_direct", "outputs")

    def __init__(
        self,
        collective: str,
        outputs: list[Tensor],
        inputs: list[Tensor],
        count: int,
        arguments: tuple[int, int, int, int],
        factor: Any = None,
        own_row: int = 0,
    ) -> None:
        """`arguments` are the library's elements in one of PyTorch's, type, operator and root."""
        self.collective, self.count, self.arguments = collective, count, arguments
        self.outputs, self.inputs, self.factor = outputs, inputs, factor
        tensors = inputs if inputs is outputs else inputs + outputs
        self.is_direct = all([*map(is_plain, tensors), factor is None])
        if len(tensors) > 1 and self.is_direct:
            self.is_direct = len(inputs) == len(outputs) == 1 and (
                self._is_in_place(own_row) or not self._overlaps()
            )

    def _is_in_place(self, own_row: int) -> bool:
        row, whole = sorted((self.inputs[0], self.outputs[0]), key=Tensor.numel)
        return row.data_ptr() == whole.data_ptr() + own_row * row.nbytes

    def _overlaps(self) -> bool:
        """Gloo lets the input and the output overlap in any way."""
        return self.inputs is not self.outputs and overlap(spans(self.inputs), spans(self.outputs))

    def before_sending(self, job: Job, sent: Tensor) -> None:
        """A subclass may change the input here, in host memory. The pieces come in order."""

    def start(self, job: Job) -> Operation:
        """Starts a direct step."""
        inputs, outputs = self.inputs, self.outputs
        if inputs:
            self.before_sending(job, inputs[0])
        source = inputs[0].data_ptr() if inputs else 0
        target = outputs[0].data_ptr() if outputs else 0
        scale, dtype, op, root = self.arguments
        arguments = source, target, self.count * scale, dtype, op, root
        return job.start(self.collective, *arguments, buffers=self)

    def is_on_host(self) -> bool:
        return self.is_direct or all(tensor.is_cpu for tensor in self.inputs + self.outputs)

    def run(self, job: Job, timeout: float) -> None:
        """Takes a step on the host from start to end, without a pipeline."""
        if self.is_direct:
            return job.finish(self.start(job), timeout)
        try:
            for piece in self.pieces(job, HOST, None):
                for awaited in piece:
                    if isinstance(awaited, Operation):
                        job.finish(awaited, timeout)
        except Error:
            raise
        except BaseException as error:  # The other ranks may be waiting for this one.
            job.abort(type(error).__name__)
            raise

    def directly(self, job: Job) -> Piece:
        yield None
        yield (operation := self.start(job))
        operation.check()
        yield None

    def pieces(self, job: Job, device: Device, ready: Mark | None) -> Iterator[Piece]:
        """Nothing here reads a tensor before the first piece is asked for."""
        if self.is_direct:
            yield self.directly(job)
            return
        with device.downloading(self.inputs, after=ready):
            source = self._source()
        with device.uploading(self.outputs):
            is_copy = len(self.outputs) > 1 or not all(map(is_flat, self.outputs))
            target = self._target(source if device is HOST else None, is_copy)
        if not isinstance(device, Gpu):
            yield self._piece(job, device, source, target, target if is_copy else None)
            return
        column = max(v.nbytes // max(self.count, 1) for v in (source, target) if v is not None)
        width = max(device.piece_bytes // max(column, 1), 1)
        starts = range(0, max(self.count, 1), width)
        for start in starts:
            parts = [v if v is None else v[:, start : start + width] for v in (source, target)]
            whole = target if is_copy and start == starts[-1] else None
            yield self._piece(job, device, parts[0], parts[1], whole)

    def _as_rows(self, flat: Tensor) -> Tensor:
        return flat.view(flat.numel() // self.count if self.count else 1, self.count)

    def _source(self) -> Tensor | None:
        if not self.inputs:
            return None
        first = self.inputs[0].data
        if len(self.inputs) == 1 and is_flat(first) and not self._overlaps():
            flat = first
        else:
            flat = flat_buffer(first, len(self.inputs) * first.numel())
            overwrite(_rows(flat, self.inputs), self.inputs)
        if self.factor is not None:
            flat = (flat * self.factor).to(flat.dtype)
        return self._as_rows(flat)

    def _target(self, source: Tensor | None, is_copy: bool) -> Tensor | None:
        if not self.outputs:
            return None
        first = self.outputs[0].data
        if not is_copy:
            return self._as_rows(first)
        if source is not None and self.inputs is self.outputs:
            return source  # It is a copy too.
        return self._as_rows(flat_buffer(first, len(self.outputs) * first.numel()))

    def _piece(
        self,
        job: Job,
        device: Device,
        source: Tensor | None,
        target: Tensor | None,
        whole: Tensor | None,
    ) -> Piece:
        """`whole` is a finished copy of the outputs, if this is its last piece."""
        with device.downloading():
            sent = None if source is None else device.download(source)
            downloaded = device.mark()
        yield downloaded

        if sent is not None:
            self.before_sending(job, sent)
        landed = None if target is None else device.landing(target, sent)
        pointers = [0 if buffer is None else buffer.data_ptr() for buffer in (sent, landed)]
        count = next(buffer.shape[1] for buffer in (sent, landed) if buffer is not None)
        # A piece must not pass for a whole tensor of its size on another rank.
        shape = describe("a piece of a GPU's tensor", (self.count,)) if count < self.count else None
        scale, *rest = self.arguments
        arguments = *pointers, count * scale, *rest
        operation = job.start(self.collective, *arguments, buffers=(sent, landed), shape=shape)
        yield operation
        operation.check()

        with device.uploading():
            if target is not None and landed is not None:
                device.upload(target, landed)
            if whole is not None:
                overwrite(self.outputs, _rows(whole, self.outputs))
            uploaded = device.mark()
        yield uploaded


class LocalCopy(Step):
    """Fills a tensor from another on the same rank, at its call's place in the order."""

    __slots__ = ()

    def __init__(self, output: Tensor, input: Tensor) -> None:
        self.outputs, self.inputs, self.is_direct = [output], [input], False

    def pieces(self, job: Job, device: Device, ready: Mark | None) -> Iterator[Piece]:
        yield self._whole(device, ready)

    def _whole(self, device: Device, ready: Mark | None) -> Piece:
        with device.downloading(after=ready):
            reached = device.mark()
        yield reached
        yield None
        with device.uploading(self.outputs + self.inputs):
            overwrite(self.outputs, self.inputs)
            copied = device.mark()
        yield copied


def check_sizes(whole: Tensor, part: Tensor, parts: int) -> None:
    if whole.dtype != part.dtype or whole.numel() != parts * part.numel():
        raise Error(
            f"{whole.numel()} elements of {whole.dtype} are not "
            f"{parts} times {part.numel()} of {part.dtype}"
        )


def fold(
    collective: str,
    outputs: list[Tensor],
    inputs: list[Tensor],
    op: ReduceOp,
    root: int = 0,
    own_row: int = 0,
) -> Step:
    row = (outputs or inputs)[0]
    scale, dtype, number, is_scaled = _folding(row.dtype, op.op)
    factor = factor_of(op) if is_scaled else None
    arguments = scale, dtype, number, root
    return Step(collective, outputs, inputs, row.numel(), arguments, factor, own_row)


def plain_sum(tensors: list[Tensor], op: ReduceOp) -> tuple[Any, ...] | None:
    """The arguments of Job.start(), if this is a sum of one plain tensor."""
    if len(tensors) != 1 or op.op.value != _SUM:
        return None
    tensor = tensors[0]
    arguments = _PLAIN_SUMS.get(tensor.dtype)
    if not (arguments and tensor.is_cpu and tensor.layout is torch.strided and is_flat(tensor)):
        return None
    address = tensor.data_ptr()
    return "allreduce", address, address, tensor.numel(), *arguments


def copy(
    collective: str, outputs: list[Tensor], inputs: list[Tensor], root: int = 0, own_row: int = 0
) -> Step:
    row = (inputs or outputs)[0]
    arguments = row.element_size(), 0, 0, root
    return Step(collective, outputs, inputs, row.numel(), arguments, None, own_row)


def broadcast(job: Job, tensor: Tensor, root: int) -> Step:
    outputs, inputs = ([], [tensor]) if root == job.rank else ([tensor], [])
    return copy("broadcast", outputs, inputs, root)


def barrier() -> Step:
    return Step("barrier", [], [], 0, (0, 0, 0, 0))
