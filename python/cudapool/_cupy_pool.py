"""Makes CuPy's default memory pool answer for cudapool. Importing this imports CuPy."""

import ctypes
from typing import Any

from cupy import cuda

from ._control import snapshot
from ._cupy_allocator import Allocator
from ._cupy_library import cupy_library
from ._library import SIZE_MAX, library


class DefaultPool(cuda.MemoryPool):  # type: ignore[misc]
    """CuPy's share of cudapool. The base class still has the limit, and the arrays that were made before."""

    # An instance must be laid out as one of the base class is.
    __slots__ = ()

    def used_bytes(self) -> int:
        return super().used_bytes() + cupy_library().cupy_used_bytes(cuda.runtime.getDevice())

    def free_bytes(self) -> int:
        return super().free_bytes() + cupy_library().cupy_free_bytes(cuda.runtime.getDevice())

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def n_free_blocks(self) -> int:
        device = cuda.runtime.getDevice()
        return super().n_free_blocks() + (_idle_blocks(device) if cupy_library().cupy_free_bytes(device) else 0)

    def free_all_blocks(self, stream: Any = None) -> None:
        device = cuda.runtime.getDevice()
        super().free_all_blocks(stream)
        library().bridge_trim(device)
        cupy_library().cupy_reset_peak(device)

    def set_limit(self, size: float | None = None, fraction: float | None = None) -> None:
        super().set_limit(size, fraction)
        self._make_room()
        if 0 < self.get_limit() < self.total_bytes():
            self.free_all_blocks()

    def _make_room(self) -> None:
        """Empties the base class's cache, and lets cudapool have what its arrays leave of the limit."""
        super().free_all_blocks()
        limit = self.get_limit()
        room = max(limit - super().total_bytes(), 0) if limit else SIZE_MAX
        cupy_library().cupy_set_limit(cuda.runtime.getDevice(), room)


def _idle_blocks(device: int) -> int:
    blocks = (block for budget in snapshot()["budgets"] if budget["device"] == device for block in budget["blocks"])
    return sum(block["kind"] == "device" and block["state"] in ("cached", "parked") for block in blocks)


def _change_class(instance: object, subclass: type) -> None:
    """`instance.__class__ = subclass`, which Python refuses for an extension type, however well the two agree."""
    # The type is the last word of the header that all objects have.
    word = ctypes.c_size_t.from_address(id(instance) + object.__basicsize__ - ctypes.sizeof(ctypes.c_size_t))
    base = type(instance)
    if word.value != id(base) or subclass.__base__ is not base or subclass.__basicsize__ != base.__basicsize__:
        raise RuntimeError(f"cudapool: CuPy's default memory pool is a {base.__name__}, which cannot be taken over")
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(subclass))
    word.value = id(subclass)


def take_over(pool: Any) -> None:
    """Changes the pool in place, since the program and its libraries may hold references to it."""
    if not isinstance(pool, DefaultPool):
        DefaultPool.malloc = cupy_library().cupy_make_allocator(Allocator(pool), pool, object.__basicsize__)
        _change_class(pool, DefaultPool)
