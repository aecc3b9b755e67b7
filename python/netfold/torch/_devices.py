"""How a tensor's values reach host memory and return. On the host, they are there already."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from netfold._errors import Error
from netfold.torch._tensors import host_buffer, overwrite


class Mark:
    """A point in a stream. It is polled, since a blocking wait could not time out."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.event = stream.record_event()

    def advance(self, seconds: float, /) -> bool:
        return bool(self.event.query())


class Device:
    """The CPU as a device, on which nothing needs copying."""

    def adopt_thread(self) -> None:
        """Makes this the device of one of netfold's own threads."""

    def mark(self) -> Mark | None:
        """Marks the end of what this thread's current stream has been given so far."""
        return None

    def downloading(
        self, tensors: Iterable[Tensor] = (), after: Mark | None = None
    ) -> contextlib.AbstractContextManager[None]:
        """Work in this context may read the tensors, and runs once the mark has been reached."""
        return contextlib.nullcontext()

    def uploading(self, tensors: Iterable[Tensor] = ()) -> contextlib.AbstractContextManager[None]:
        """Work in this context may write the tensors."""
        return contextlib.nullcontext()

    def download(self, source: Tensor) -> Tensor:
        return source

    def landing(self, target: Tensor, sent: Tensor | None) -> Tensor:
        """Returns the host buffer in which the library writes the result for `target`."""
        return target

    def upload(self, target: Tensor, landed: Tensor) -> None:
        pass


class Gpu(Device):
    """A GPU, with a copy stream for each direction, so that copies do not queue behind kernels.

    Its methods only queue copies. A mark tells when they have ended.
    """

    # The first piece's download and the last one's upload overlap with nothing, so pieces are
    # small. But each costs an operation and a few calls into CUDA.
    piece_bytes = 4 << 20

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # PyTorch's pools of streams go round, and that of high priority has fewer other users.
        self._downloads = torch.cuda.Stream(device, priority=-1)
        self._uploads = torch.cuda.Stream(device, priority=-1)

    def adopt_thread(self) -> None:
        """A thread's first call into CUDA would otherwise make a context on GPU 0."""
        torch.cuda.set_device(self._device)
        torch.cuda.set_stream(self._uploads)

    def mark(self) -> Mark:
        if torch.cuda.is_current_stream_capturing():
            raise Error("a CUDA graph cannot capture netfold's collectives, which run on the host")
        return Mark(torch.cuda.current_stream(self._device))

    @contextlib.contextmanager
    def _on(self, stream: Any, tensors: Iterable[Tensor], after: Mark | None) -> Iterator[None]:
        with torch.cuda.device(self._device), torch.cuda.stream(stream):
            if after:
                stream.wait_event(after.event)
            for tensor in tensors:
                tensor.record_stream(stream)  # After a failure, it may be freed before its copy.
            yield

    def downloading(
        self, tensors: Iterable[Tensor] = (), after: Mark | None = None
    ) -> contextlib.AbstractContextManager[None]:
        return self._on(self._downloads, tensors, after)

    def uploading(self, tensors: Iterable[Tensor] = ()) -> contextlib.AbstractContextManager[None]:
        return self._on(self._uploads, tensors, None)

    def download(self, source: Tensor) -> Tensor:
        overwrite([copy := host_buffer(source)], [source])
        return copy

    def landing(self, target: Tensor, sent: Tensor | None) -> Tensor:
        return sent if sent is not None and sent.shape == target.shape else host_buffer(target)

    def upload(self, target: Tensor, landed: Tensor) -> None:
        overwrite([target], [landed])


HOST = Device()


class Devices:
    """One pipeline's devices. Sharing streams would tie its order to another pipeline's."""

    def __init__(self) -> None:
        self._gpu = functools.cache(Gpu)

    def of(self, tensors: list[Tensor]) -> Device:
        if all(tensor.is_cpu for tensor in tensors):
            return HOST
        devices = {tensor.device for tensor in tensors}
        if len(devices) > 1 or not tensors[0].is_cuda:
            names = " and ".join(sorted(map(str, devices)))
            raise Error(f"a call's tensors must be on the CPU or on one CUDA device, not {names}")
        return self._gpu(devices.pop())
