"""A block of device memory that Python owns."""

import ctypes
import threading
import weakref
from typing import Protocol

from ._library import c_size, library

_PER_THREAD_STREAM = 2


class Stream(Protocol):
    @property
    def ptr(self) -> int: ...


def _free(ptr: int, device: int, stream: Stream, thread: threading.Thread) -> None:
    if stream.ptr == _PER_THREAD_STREAM and thread is not threading.current_thread():
        # Another thread's default stream cannot be named from here, so wait for it.
        library().pool_free(ptr)
    else:
        library().bridge_free(ptr, 0, device, stream.ptr)


class Block:
    """Allocated on a stream, and freed on it when the last reference goes."""

    def __init__(self, size: int, device: int, stream: Stream) -> None:
        ptr = ctypes.c_void_p()
        library().bridge_allocate(ptr, c_size(size), device, stream.ptr)
        self.ptr = ptr.value or 0
        # Unlike __del__, this holds the stream from outside, so collecting a cycle cannot destroy the stream first.
        finalizer = weakref.finalize(self, _free, self.ptr, device, stream, threading.current_thread())
        finalizer.atexit = False  # type: ignore[misc]
