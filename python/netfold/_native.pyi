"""The C extension, from python/native. Pointers are addresses, and so is that to a handle."""

from collections.abc import Callable
from typing import Any

class Request:
    """One operation. It must live until it has ended."""

    @property
    def status(self) -> int:
        """A `netfold_status` once it has ended, and -1 before."""

    @property
    def message(self) -> bytes:
        """Why it failed."""

    def start(self, handle: int, shape: int, collective: str, /, *arguments: int) -> bool:
        """Returns False if the library refuses it.

        The arguments are the input, output, count, type, operator and root, as far as needed.
        """

    def start_sparse(self, handle: int, shape: int, /, *arguments: int) -> bool:
        """The same, with the arguments of netfold_isparse_allreduce()."""

    def advance(self, seconds: float, /) -> bool:
        """Waits, on any number of threads. Returns whether it has ended, well or not."""

class Shortcut:
    """Makes the usual blocking calls on NumPy's arrays, without the cost of Python."""

    def __new__(
        cls,
        handle: int,
        acquire: Callable[[bool], bool],
        release: Callable[[], None],
        running: set[Any],
        operation_type: type[Request],
        abort: Callable[[str], None],
        finish: Callable[[Any, str, Any, Any], None],
        array_type: type,
        empty: Callable[[tuple[int, ...], Any], Any],
        ops: dict[str, int],
        /,
    ) -> Shortcut:
        """The first six are a job's. `finish` takes over a call that is slow or has failed.

        It gets the operation, the collective, the array and the operator.
        """

    def call(self, collective: str, array: object, out: object, op: object, root: object, /) -> Any:
        """Returns the result, or NotImplemented if it has left the call alone."""
