"""The CuPy plug-in."""

import gc
from typing import Any

from ._block import Block
from ._library import OutOfMemoryError


def use_in_cupy() -> None:
    """Makes CuPy allocate from the pool from now on. Arrays that exist stay where they are."""
    from cupy import cuda, get_default_memory_pool

    class CupyOutOfMemoryError(OutOfMemoryError, cuda.memory.OutOfMemoryError):  # type: ignore[misc]
        """Caught by code that expects either library's error."""

        def __init__(self, message: str) -> None:
            # CuPy's constructor takes sizes and would write a message of its own.
            self.args = (message,)

        def __reduce__(self) -> tuple[Any, ...]:
            return OutOfMemoryError, self.args

    def allocate(size: int) -> Any:
        device, stream = cuda.runtime.getDevice(), cuda.get_current_stream()
        try:
            block = Block(size, device, stream)
        except OutOfMemoryError:
            # As CuPy's own pool does: arrays in reference cycles may be holding the memory.
            gc.collect()
            try:
                block = Block(size, device, stream)
            except OutOfMemoryError as error:
                raise CupyOutOfMemoryError(str(error)) from None
        return cuda.MemoryPointer(cuda.UnownedMemory(block.ptr, size, block, device), 0)

    cuda.set_allocator(allocate)
    get_default_memory_pool().free_all_blocks()
