"""Error feedback: what rounding takes from a gradient is added to the parameter's next gradient.

A rank adds its residuals to its own bucket, before the host's ranks reduce it. So a residual need
not move when DDP rebuilds its buckets, and another rank comes to send that parameter.

A step that overflows is skipped, so the residuals that went into it never reach the weights. They
are therefore kept until the results of all the step's buckets are known to be finite.
"""

import dataclasses
import math
import warnings
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch._C._distributed_c10d import GradBucket
from torch.futures import Future
from torch.utils.weak import WeakIdKeyDictionary

from netfold._job import Job
from netfold._library import fold_arguments
from netfold.torch._steps import Step, type_name

ROUNDED_TYPES = (torch.float32, torch.bfloat16, torch.float16)


class Scaler(Protocol):
    """What the hook needs of a torch.amp.GradScaler."""

    def scale(self, outputs: Tensor, /) -> Tensor: ...


class RoundedSum(Step):
    """A sum in place, which first rounds its input to the wire and keeps the difference."""

    __slots__ = ("_unwritten", "residual", "start_in_bucket")

    def __init__(self, part: Tensor, start_in_bucket: int) -> None:
        parts, arguments = [part], fold_arguments(1, type_name(part.dtype), "sum")
        super().__init__("allreduce", parts, parts, part.numel(), (*arguments, 0))
        self.start_in_bucket = start_in_bucket
        self.residual = self._unwritten = torch.empty(
            part.numel(), dtype=torch.float32, device="cpu", pin_memory=part.device.type == "cuda"
        )

    def before_sending(self, job: Job, sent: Tensor) -> None:
        count = sent.numel()
        residual, self._unwritten = self._unwritten[:count].zero_(), self._unwritten[count:]
        job.quantize(sent.data_ptr(), residual.data_ptr(), count, self.arguments[1])


class _Residual(NamedTuple):
    start: int  # The index of its first element within the parameter.
    values: Tensor
    loss_scale: Tensor  # That of the values. It stays on the device, since reading it would wait.


@dataclasses.dataclass
class _Pass:
    """One backward pass."""

    loss_scale: Tensor
    has_overflowed: bool = False


class _History(NamedTuple):
    """A parameter's residuals before and after the last pass that reduced its gradient."""

    last_pass: _Pass
    before: list[_Residual]
    after: list[_Residual]


class Feedback:
    """One rank's residuals. For each bucket, begin() comes first and watch() last."""

    def __init__(self, scaler: Scaler | None) -> None:
        self._scaler = scaler
        self._histories = WeakIdKeyDictionary()  # By parameter.
        self._pass = _Pass(torch.ones(()))
        self._next_bucket = math.inf  # A bucket with a lower index begins another pass.

    def begin(self, bucket: GradBucket) -> None:
        """DDP reduces its buckets in order, but may leave out any, even the first or the last."""
        if bucket.index() < self._next_bucket:
            if self._pass.has_overflowed and not self._scaler:
                warnings.warn(
                    "a gradient was not finite. If the loss is scaled, pass the scaler to "
                    "netfold.torch.HookState, so that error feedback follows the scale",
                    stacklevel=1,
                )
            one = torch.ones((), dtype=torch.float32, device=bucket.buffer().device)
            self._pass = _Pass(self._scaler.scale(one) if self._scaler else one)
        self._next_bucket = math.inf if bucket.is_last() else bucket.index() + 1

    def add(self, bucket: GradBucket, own_sum: RoundedSum | None) -> None:
        """Adds the earlier residuals to the bucket. `own_sum` will leave the next ones."""
        start = 0
        for parameter, gradient in zip(bucket.parameters(), bucket.gradients(), strict=True):
            before = self._residuals_of(parameter)
            after = self._add_to(gradient.view(-1), before, is_used=parameter.grad is not None)
            stop = start + gradient.numel()
            if own_sum:
                after += self._slice(own_sum, start, stop)
            self._histories[parameter] = _History(self._pass, before, after)
            start = stop

    def watch(self, reduced: Future[Tensor]) -> Future[Tensor]:
        """Every rank gets the same results, so all of them see an overflow on any one."""
        this_pass = self._pass

        def check(ended: Future[Tensor]) -> Tensor:
            result = ended.wait()
            values = result._values() if result.is_sparse else result
            if not values.sum(dtype=torch.promote_types(values.dtype, torch.float32)).isfinite():
                this_pass.has_overflowed = True
            return result

        return reduced.then(check)

    def _residuals_of(self, parameter: Tensor) -> list[_Residual]:
        history: _History | None = self._histories.get(parameter)
        if history is None:
            return []
        return history.before if history.last_pass.has_overflowed else history.after

    def _add_to(
        self, gradient: Tensor, residuals: list[_Residual], is_used: bool
    ) -> list[_Residual]:
        """Returns the residuals that it has held back.

        DDP drops the result for a parameter that no rank has used, so this rank's residual waits.
        A second one shows that the host's other ranks do use the parameter.
        """
        if not is_used:
            residuals = [each for each in residuals if each.values.any()]
            if len(residuals) < 2:  # A copy frees the rest of the bucket's residual.
                return [each._replace(values=each.values.clone()) for each in residuals]
        for start, values, loss_scale in residuals:
            uploaded = values.to(gradient.device, non_blocking=True)
            factor = self._pass.loss_scale / loss_scale
            gradient[start : start + len(values)].addcmul_(uploaded, factor)
        return []

    def _slice(self, own_sum: RoundedSum, start: int, stop: int) -> list[_Residual]:
        """Returns the sum's residual, if any, for the parameter at that range of the bucket."""
        offset = own_sum.start_in_bucket
        first = max(start, offset)
        values = own_sum.residual[first - offset : max(stop - offset, 0)]
        return [_Residual(first - start, values, self._pass.loss_scale)] if len(values) else []
