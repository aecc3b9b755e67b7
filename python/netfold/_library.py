"""libnetfold, through ctypes, which releases the GIL around every call."""

import ctypes
import importlib.util
import os
import sys
from ctypes import c_char_p, c_double, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from netfold._errors import Error, Status

_NAME = "libnetfold.so.0"
_BUNDLED = Path(__file__).parent / "lib" / _NAME

# The values of netfold_type and netfold_op.
TYPES = """int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64
    complex64 complex128
    float32_int32 float64_int32 int32_int32 int64_int32 float64_int64 int64_int64"""
OPS = "sum prod avg min max band bor bxor land lor lxor minloc maxloc"
_CUSTOM = 255
_TYPE_NUMBERS = {name: number for number, name in enumerate(TYPES.split())}
OP_NUMBERS = {name: number for number, name in enumerate(OPS.split())}

_BOOLEAN_OPS = {"sum": "lor", "max": "lor", "prod": "land", "min": "land"}

ExchangeFunction = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_size_t)
SourceFunction = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, ctypes.POINTER(c_uint64))
SinkFunction = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_uint64)

_SIGNATURES: dict[str, list[type]] = {
    "comm_create_from": [c_void_p, c_int, c_int, ExchangeFunction, c_void_p, c_void_p],
    "comm_split": [c_void_p, c_int, c_int, c_void_p],
    "comm_shrink": [c_void_p, c_void_p],
    "comm_abort": [c_void_p, c_char_p],
    "comm_check": [c_void_p],
    "comm_destroy": [c_void_p],
    "comm_rank": [c_void_p],
    "attempt_check": [],
    "comm_size": [c_void_p],
    "comm_host": [c_void_p, c_int],
    "comm_address": [c_void_p],
    "comm_counter": [c_void_p, c_char_p, c_void_p],
    "comm_verdict": [c_void_p, c_void_p],
    "comm_set_shape": [c_void_p, c_uint64],
    "comm_operator": [c_void_p, c_char_p, c_int, c_size_t, c_void_p],
    "quantize": [c_void_p, c_void_p, c_void_p, c_uint64, c_int],
    "sparse_free": [c_void_p],
    "task": [c_void_p, c_int, c_int, c_void_p, c_void_p, c_void_p],
    "reduce_by_key": [c_void_p, c_void_p, c_uint64, c_int, c_int, c_int, c_void_p, c_void_p],
    "model_open": [c_char_p, c_char_p, c_double, c_void_p],
    "model_run": [c_void_p, c_char_p, c_size_t, c_void_p, c_void_p],
    "model_input_names": [c_void_p, c_char_p],
    "model_counter": [c_void_p, c_char_p, c_void_p],
    "model_close": [c_void_p],
}


def _load() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(str(_BUNDLED) if _BUNDLED.exists() else _NAME)
    except OSError as error:
        raise ImportError(f"netfold cannot load its library: {error}") from error
    # Whatever links the library gets the copy that was loaded first.
    if ctypes.CDLL(_NAME)._handle != loaded._handle:
        raise ImportError(
            f"this process has loaded another copy of {_BUNDLED}, perhaps for another "
            "installation's MPI shim. Run the program under `netfold exec` instead"
        )
    for name, arguments in _SIGNATURES.items():
        getattr(loaded, f"netfold_{name}").argtypes = arguments
    for name in ("version", "last_error", "comm_address"):
        getattr(loaded, f"netfold_{name}").restype = c_char_p
    return loaded


def _load_extension() -> None:
    """Loads the extension from beside the library, which a build tree has outside the package."""
    found = (c_char_p * 4)()  # a Dl_info, which begins with the file's name
    ctypes.CDLL(None).dladdr(library.netfold_version, found)
    path = Path(os.fsdecode(found[0] or b"")).with_name("netfold") / "_native.abi3.so"
    if not path.exists():
        raise ImportError(f"{path} is missing: netfold was built without Python's headers")
    spec: Any = importlib.util.spec_from_file_location("netfold._native", path)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)


library = _load()
_load_extension()


def error_of(status: int) -> Error:
    """Returns the exception for a call that has just failed on this thread."""
    return Error(library.netfold_last_error().decode(errors="replace"), Status(status))


def check(status: int) -> None:
    if status != 0:
        raise error_of(status)


def to_int(name: str, value: int) -> int:
    """Checks the range of a C int, since ctypes would silently truncate a large number."""
    if c_int(value).value != value:
        raise Error(f"the {name} {value} does not fit 32 bits")
    return value


def is_built_in(op: str) -> bool:
    return op in OP_NUMBERS


def is_library_type(dtype: str) -> bool:
    return dtype in _TYPE_NUMBERS


def plugin_type(dtype: str, op: str) -> int:
    """Records, which NumPy calls void, are a plugin's own type."""
    if dtype not in _TYPE_NUMBERS and not dtype.startswith("void"):
        raise Error(f"{op} does not apply to {dtype}")
    return _TYPE_NUMBERS.get(dtype, _CUSTOM)


def fold_arguments(count: int, dtype: str, op: str) -> tuple[int, int, int]:
    """Returns the count, type and operator, for a dtype as NumPy and PyTorch name it."""
    if op not in OP_NUMBERS:
        raise Error(f"there is no operator {op!r}; there are {OPS.replace(' ', ', ')}")
    if dtype == "bool" and op != "avg":
        dtype, op = "uint8", _BOOLEAN_OPS.get(op, op)
    elif dtype == "complex32" and op in ("sum", "avg"):
        dtype, count = "float16", 2 * count
    if dtype not in _TYPE_NUMBERS:
        raise Error(f"{op} does not apply to {dtype}")
    return count, _TYPE_NUMBERS[dtype], OP_NUMBERS[op]
