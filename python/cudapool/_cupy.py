"""The CuPy plug-in."""

import ctypes
import os

from ._interconnect import prepare_for_mpi


def _has_context() -> bool:
    """Whether this thread has a CUDA context. Asking neither loads nor starts the driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    context = ctypes.c_void_p()
    return driver.cuCtxGetCurrent(ctypes.byref(context)) == 0 and context.value is not None


def use_in_cupy() -> None:
    """Makes CuPy allocate from the pool from now on. Arrays that exist stay where they are."""
    import cupy

    from ._cupy_pool import take_over

    prepare_for_mpi()
    pool = cupy.get_default_memory_pool()
    take_over(pool)
    cupy.cuda.set_allocator(pool.malloc)
    # Otherwise this waits for the first allocation, since any call to CuPy's pool starts the driver.
    if _has_context():
        pool._make_room()
