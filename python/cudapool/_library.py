"""The C interface, through ctypes."""

import ctypes
import functools
import operator
import os
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from ._paths import BRIDGE

_OUT_OF_MEMORY = 2
SIZE_MAX = c_size_t(-1).value
_INT_MAX = 2**31 - 1

_CHECKED_CALLS: dict[str, list[Any]] = {
    "bridge_empty_cache": [],
    "bridge_trim": [c_int],
    "pool_bring_home": [c_int, POINTER(c_size_t)],
    "pool_free": [c_void_p],
    "pool_get_limit": [c_int, c_int, c_int, POINTER(c_size_t)],
    "pool_kind_stats": [c_int, c_int, c_void_p],
    "pool_reset_peaks": [c_int],
    "pool_scope_pop": [],
    "pool_scope_push": [c_char_p],
    "pool_scope_usage": [c_char_p, c_void_p],
    "pool_set_limit": [c_int, c_int, c_int, c_size_t, POINTER(c_size_t)],
    "pool_set_option": [c_char_p, c_char_p],
    "pool_snapshot": [POINTER(c_char_p)],
    "pool_trim": [c_int, c_size_t],
}
_VOID_CALLS: dict[str, list[Any]] = {
    "bridge_torch_set_error": [c_void_p, c_void_p],
    "pool_snapshot_free": [c_char_p],
}


class Error(RuntimeError):
    """A call that the pool refused. `status` is the number that CUDA has for the cause."""

    status: int


class OutOfMemoryError(Error, MemoryError):
    """The device, or a limit, has no room for a block."""

    status = _OUT_OF_MEMORY


def _raise_on_failure(status: Any, *_: object) -> Any:
    if status:
        kind = OutOfMemoryError if status == _OUT_OF_MEMORY else Error
        error = kind(f"cudapool: {library().pool_last_error().decode(errors='replace')}")
        error.status = status
        raise error


@functools.cache
def library() -> ctypes.CDLL:
    """The bridge, and libcudapool through it: if the process already has a copy of that, the loader shares it."""
    loaded = ctypes.CDLL(str(BRIDGE))
    loaded.pool_last_error.restype = c_char_p
    for name, arguments in (_CHECKED_CALLS | _VOID_CALLS).items():
        function = getattr(loaded, name)
        function.argtypes = arguments
        if name in _CHECKED_CALLS:
            function.errcheck = _raise_on_failure
        else:
            function.restype = None
    if os.environ.get("CUDAPOOL_CONTROL", "").strip().lower() in ("", "auto"):
        loaded.pool_set_option(b"CONTROL", b"1")
    return loaded


# ctypes would wrap numbers around and cut text short without a word.


def c_size(value: int) -> int:
    if not 0 <= operator.index(value) <= SIZE_MAX:
        raise ValueError(f"{value} is not a size in bytes")
    return value


def c_device(device: int | None) -> int:
    if device is None:
        return -1
    if not 0 <= operator.index(device) <= _INT_MAX:
        raise ValueError(f"{device} is not a device number")
    return device


def c_text(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"{text!r} is not a str")
    if "\0" in text:
        raise ValueError(f"{text!r} holds a NUL character")
    return text.encode()
