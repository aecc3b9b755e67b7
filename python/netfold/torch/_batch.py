"""The operations of one call, on tensors of any layout and device."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from netfold._errors import Error
from netfold._job import Job, Operation
from netfold._library import fold_arguments
from netfold._shapes import describe
from netfold._sparse import SparseResult
from netfold.torch._sparse import flat_indices, replace_entries

_OPS = {
    "SUM": "sum",
    "PREMUL_SUM": "sum",
    "AVG": "avg",
    "PRODUCT": "prod",
    "MIN": "min",
    "MAX": "max",
    "BAND": "band",
    "BOR": "bor",
    "BXOR": "bxor",
}


def _op_name(op: ReduceOp) -> str:
    return _OPS.get(op.op.name, op.op.name)


def _type_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def is_plain(tensor: Tensor) -> bool:
    """Whether its memory is just its values, in order, on the host."""
    if tensor.layout != torch.strided or tensor.is_meta:
        raise Error(f"netfold cannot send a {tensor.layout} tensor on {tensor.device}")
    return tensor.is_cpu and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def twin(tensor: Tensor) -> Tensor:
    """A plain tensor of the same shape."""
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=tensor.is_cuda)


def overwrite(tensor: Tensor, values: Tensor) -> None:
    """Unseen by autograd, as when the library writes to a plain tensor."""
    with torch.inference_mode():
        tensor.data.copy_(values)


def apart(input: Tensor, output: Tensor) -> Tensor:
    """The input, or a copy if the output lies over it. Gloo lets the two overlap in any way."""
    gap = output.data_ptr() - input.data_ptr()
    return input.clone() if -output.nbytes < gap < input.nbytes else input


def _is_part(whole: Tensor, part: Tensor, index: int) -> bool:
    return part.data_ptr() == whole.data_ptr() + index * part.nbytes


def check_sizes(whole: Tensor, part: Tensor, parts: int) -> None:
    if whole.dtype != part.dtype or whole.numel() != parts * part.numel():
        raise Error(
            f"{whole.numel()} elements of {whole.dtype} are not "
            f"{parts} times {part.numel()} of {part.dtype}"
        )


@contextlib.contextmanager
def side_stream(tensor: Tensor) -> Iterator[None]:
    """GPU work within does not queue behind the program's, and is over at the end."""
    if not tensor.is_cuda:
        yield
        return
    with torch.cuda.device(tensor.device), torch.cuda.stream(torch.cuda.Stream()):
        yield
        torch.cuda.current_stream().synchronize()


class Batch:
    """Each method starts an operation. A tensor that is not plain goes through a copy."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._operations: list[Operation] = []
        self._deliveries: list[tuple[Tensor, Callable[[], object]]] = []  # each fills its tensor

    def _read(self, tensor: Tensor, op: ReduceOp | None = None) -> Tensor:
        if op is not None and op.op.name == "PREMUL_SUM":
            tensor = (tensor.detach() * op.factor).to(tensor.dtype)
        return tensor if is_plain(tensor) else twin(tensor).copy_(tensor.detach())

    def _write(self, tensor: Tensor, room: Tensor | None = None) -> Tensor:
        """`room` is a copy that the result may overwrite."""
        if is_plain(tensor):
            return tensor
        if tensor.is_cuda:  # its memory may still serve a kernel that was queued before
            torch.cuda.current_stream(tensor.device).synchronize()
        result = twin(tensor) if room is None else room
        self._deliveries.append((tensor, lambda: overwrite(tensor, result)))
        return result

    def _start(self, collective: str, buffers: Sequence[Tensor], *arguments: int) -> None:
        pointers = (buffer.data_ptr() for buffer in buffers)
        self._operations.append(self._job.start(collective, *pointers, *arguments, buffers=buffers))

    def _fold(
        self, collective: str, output: Tensor, input: Tensor, op: ReduceOp, *root: int
    ) -> None:
        parts, own = (self._job.size, self._job.rank) if collective == "reduce_scatter" else (1, 0)
        with self._job.checking():
            check_sizes(input, output, parts)
            fold = fold_arguments(output.numel(), _type_name(input), _op_name(op))
            room = source = self._read(input, op)
            if root in ((), (self._job.rank,)):
                room = self._write(output, source if output is input else None)
            if room is not source and not _is_part(source, room, own):
                source = apart(source, room)
        self._start(collective, (source, room), *fold, *root)

    def allreduce(self, tensor: Tensor, op: ReduceOp) -> None:
        if tensor.is_sparse:
            self._sparse_allreduce(tensor, op)
        else:
            self._fold("allreduce", tensor, tensor, op)

    def _sparse_allreduce(self, tensor: Tensor, op: ReduceOp) -> None:
        split = tensor.sparse_dim()
        with self._job.checking():
            length, width = math.prod(tensor.shape[:split]), math.prod(tensor.shape[split:])
            size = tensor.element_size()
            result = SparseResult(length, width, _type_name(tensor), size, _op_name(op))
            indices, values = self._read(flat_indices(tensor)), self._read(tensor._values(), op)
        pointers = indices.data_ptr(), values.data_ptr()
        # Gloo compares the shapes of sparse tensors. Dense ones it takes as flat, and so must this.
        shape = describe(f"a tensor with sparse_dim {split}", tuple(tensor.shape))
        operation = result.start(self._job, *pointers, len(indices), (indices, values), shape)
        self._operations.append(operation)
        self._deliveries.append((tensor, lambda: replace_entries(tensor, result)))

    def reduce(self, output: Tensor, input: Tensor, op: ReduceOp, root: int) -> None:
        self._fold("reduce", output if root == self._job.rank else input, input, op, root)

    def reduce_scatter(self, output: Tensor, input: Tensor, op: ReduceOp) -> None:
        self._fold("reduce_scatter", output, input, op)

    def allgather(self, output: Tensor, input: Tensor) -> None:
        with self._job.checking():
            check_sizes(output, input, self._job.size)
            source, room = self._read(input), self._write(output)
            if not _is_part(room, source, self._job.rank):
                source = apart(source, room)
        self._start("allgather", (source, room), input.nbytes)

    def broadcast(self, tensor: Tensor, root: int) -> None:
        with self._job.checking():
            buffer = self._read(tensor) if root == self._job.rank else self._write(tensor)
        self._start("broadcast", (buffer, buffer), tensor.nbytes, 0, 0, root)

    def barrier(self) -> None:
        self._start("barrier", ())

    def finish(self, timeout: float) -> None:
        """On any thread. On return, the results are in the tensors, for every stream."""
        errors = []
        for operation in self._operations:  # all of them: the job outlives a bad sparse index
            try:
                self._job.finish(operation, timeout)
            except Error as error:
                errors.append(error)
        if errors:
            raise errors[0]
        for tensor, deliver in self._deliveries:
            with torch.inference_mode(tensor.is_inference()), torch.no_grad(), side_stream(tensor):
                deliver()
