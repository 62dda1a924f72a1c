"""The native half of the CuPy plug-in, through ctypes."""

import ctypes
import functools
from ctypes import c_int, c_size_t, py_object
from typing import Any

from ._library import library
from ._paths import LIBRARY_DIR

_CALLS: dict[str, tuple[Any, list[Any]]] = {
    "cupy_free_bytes": (c_size_t, [c_int]),
    "cupy_make_allocator": (py_object, [py_object, py_object, c_size_t]),
    "cupy_reset_peak": (None, [c_int]),
    "cupy_set_limit": (None, [c_int, c_size_t]),
    "cupy_take": (py_object, [c_size_t, c_int]),
    "cupy_used_bytes": (c_size_t, [c_int]),
}


@functools.cache
def cupy_library() -> ctypes.PyDLL:
    """Its calls keep the GIL, and may raise."""
    library()
    loaded = ctypes.PyDLL(str(LIBRARY_DIR / "libcudapool_cupy.so"))
    for name, (result, arguments) in _CALLS.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded
