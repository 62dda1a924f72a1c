"""What the native allocator leaves to Python: refusals and memory hooks. Importing this imports CuPy."""

import gc
from typing import Any

from cupy import cuda

from ._control import stats
from ._cupy_library import cupy_library
from ._library import Error, OutOfMemoryError, library

_UNIT = 512
_OVER_LIMIT = -1


class CupyOutOfMemoryError(OutOfMemoryError, cuda.memory.OutOfMemoryError):  # type: ignore[misc]
    """Caught by code that expects either library's error."""

    def __init__(self, message: str) -> None:
        # CuPy's constructor takes sizes and would write a message of its own.
        self.args = (message,)

    def __reduce__(self) -> tuple[Any, ...]:
        return OutOfMemoryError, self.args


def _rounded(size: int) -> int:
    return -(-size // _UNIT) * _UNIT


def _call_hooks(method: str, **arguments: int) -> None:
    for hook in list(cuda.memory_hook.get_memory_hooks().values()):
        getattr(hook, method)(**arguments)


class Allocator:
    """The native allocator looks up each public member by name."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool
        self.get_device = cuda.runtime.getDevice
        self.get_stream = cuda.get_current_stream
        self.may_have_hooks = cuda.memory_hook._has_memory_hooks
        self.get_hooks = cuda.memory_hook.get_memory_hooks
        self.stream_type = cuda.Stream
        self.base_memory_type = cuda.BaseMemory
        self.pointer_type = cuda.MemoryPointer

    def recover(self, size: int, refusal: int) -> Any:
        """Makes room and tries again, as CuPy's own pool does. Only the last try may spill.

        Returns a `MemoryPointer`, or raises.
        """
        for collects in (False, True):
            if refusal not in (_OVER_LIMIT, OutOfMemoryError.status):
                break
            if collects:
                # Arrays in reference cycles may be holding the memory.
                gc.collect()
            self._pool._make_room()
            result = cupy_library().cupy_take(size, collects)
            if not isinstance(result, int):
                return result
            refusal = result
        raise self._error(size, refusal)

    def allocate_with_hooks(self, size: int) -> Any:
        """Allocates between this thread's `malloc_` hooks."""
        request = {"device_id": self.get_device(), "mem_size": _rounded(size)}
        _call_hooks("malloc_preprocess", size=size, **request)
        misses = stats(request["device_id"]).misses
        address = identity = 0
        try:
            result = cupy_library().cupy_take(size, False)
            pointer = self.recover(size, result) if isinstance(result, int) else result
            address, identity = pointer.ptr, id(pointer.mem)
            # Only now is it known that the cache could not serve the request.
            if address and stats(request["device_id"]).misses != misses:
                _call_hooks("alloc_preprocess", **request)
                _call_hooks("alloc_postprocess", mem_ptr=address, **request)
            return pointer
        finally:
            _call_hooks("malloc_postprocess", size=size, mem_ptr=address, pmem_id=identity, **request)

    def call_free_hooks(self, method: str, device: int, size: int, address: int, identity: int) -> None:
        _call_hooks(method, device_id=device, mem_size=size, mem_ptr=address, pmem_id=identity)

    def _error(self, size: int, refusal: int) -> Error:
        if refusal == _OVER_LIMIT:
            in_cupys_words = cuda.memory.OutOfMemoryError(
                _rounded(size), self._pool.used_bytes(), self._pool.get_limit()
            )
            return CupyOutOfMemoryError(f"cudapool: {in_cupys_words}")
        kind = CupyOutOfMemoryError if refusal == OutOfMemoryError.status else Error
        error = kind(f"cudapool: {library().pool_last_error().decode(errors='replace')}")
        error.status = refusal
        return error
