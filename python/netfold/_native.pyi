"""The C extension, from python/native. Pointers are addresses, and so is that to a handle."""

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
