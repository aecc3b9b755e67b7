"""Settings for one communicator, and their form in C."""

import ctypes
import dataclasses
import os
from typing import Any

from netfold._errors import Error

_TEXTS = ("aggregators", "controller", "key_file", "interface", "reproducible", "wire", "compress")
_SWITCHES = ("require", "shared_memory")
_SWITCH_NUMBERS = {None: 0, False: 1, True: 2}  # The values of netfold_switch.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """A field that is not None takes the place of its variable. Empty text unsets the variable."""

    __module__ = "netfold"

    aggregators: str | None = None  # NETFOLD_AGG
    controller: str | None = None  # NETFOLD_CONTROLLER
    key_file: str | os.PathLike[str] | None = None  # NETFOLD_KEY_FILE
    interface: str | None = None  # NETFOLD_IFACE
    reproducible: str | None = None  # NETFOLD_REPRODUCIBLE
    wire: str | None = None  # NETFOLD_WIRE
    compress: str | None = None  # NETFOLD_COMPRESS
    timeout: float | None = None  # NETFOLD_TIMEOUT, in seconds
    require: bool | None = None  # NETFOLD_REQUIRE
    shared_memory: bool | None = None  # NETFOLD_SHM

    def __post_init__(self) -> None:
        """Checks the types. The library checks the values, when the ranks join."""
        kinds: dict[str, tuple[Any, str]] = {
            **dict.fromkeys(_TEXTS, (str | os.PathLike, "text")),
            **dict.fromkeys(_SWITCHES, (bool, "True or False")),
            "timeout": (int | float, "a number"),
        }
        for name, (kind, description) in kinds.items():
            if not isinstance(value := getattr(self, name), kind | None):
                raise Error(f"the option {name} must be {description}, not {value!r}")


class _Struct(ctypes.Structure):
    """netfold_options."""

    _fields_ = (
        ("size", ctypes.c_size_t),
        *((name, ctypes.c_char_p) for name in _TEXTS),
        ("timeout", ctypes.c_double),
        *((name, ctypes.c_int) for name in _SWITCHES),
    )


def to_pointer(options: Options | None) -> Any:
    """Returns a `const netfold_options *`, which keeps its struct and texts alive."""
    if options is None:
        return None
    if not isinstance(options, Options):
        raise Error(f"the options must be a netfold.Options, not {options!r}")
    struct = _Struct(size=ctypes.sizeof(_Struct), timeout=options.timeout or 0)
    for name in _TEXTS:
        if (text := getattr(options, name)) is not None:
            setattr(struct, name, os.fsencode(text))
    for name in _SWITCHES:
        setattr(struct, name, _SWITCH_NUMBERS[getattr(options, name)])
    return ctypes.byref(struct)


def needs_feedback(options: Options | None) -> bool:
    """Returns whether the wire is so coarse that training on it should use error feedback."""
    given = options.wire if options else None
    wire = os.environ.get("NETFOLD_WIRE", "") if given is None else given
    return wire.strip().lower() == "int4"
