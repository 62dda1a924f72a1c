"""A block that is taken and given back as a framework does it."""

import ctypes

from cudapool._library import _raise_on_failure, library
from simulator import Stream


class Block(ctypes.Structure):
    """A `Lease`, which is given back when the last reference goes."""

    _fields_ = (("ptr", ctypes.c_void_p), ("rest", ctypes.c_uint64 * 3))

    def __init__(self, size: int, device: int, stream: Stream, is_lasting: bool = True) -> None:
        arguments = ctypes.c_size_t(size), device, ctypes.c_void_p(stream.ptr), is_lasting, True
        _raise_on_failure(library().bridge_take(ctypes.byref(self), *arguments))

    def __del__(self) -> None:
        library().bridge_give(ctypes.byref(self))
