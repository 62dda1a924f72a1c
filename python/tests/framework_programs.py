"""Programs for test_frameworks.py to run under the preload. Usage: framework_programs.py NAME. Each prints JSON."""

import ctypes
import json
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

MIB = 1 << 20
GIB = 1 << 30


def used_on_card() -> int:
    """By this process, whatever the preload answers. In a container whose process ids differ, by all processes."""
    query = ["nvidia-smi", "--id=0", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    rows = [line.split(",") for line in subprocess.check_output(query, text=True).splitlines()]
    own = [row for row in rows if int(row[0]) == os.getpid()]
    return sum(int(used) for _, used in own or rows) * MIB


def fill(make: Callable[[], Any], refusal: type[Exception]) -> dict[str, int]:
    """Makes arrays until one is refused, or there are far too many. It then frees them, and makes one more."""
    driver = ctypes.CDLL("libcuda.so.1")
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0
    before = used_on_card()
    arrays: list[Any] = []
    try:
        while len(arrays) < 64:
            arrays.append(make())
    except refusal:
        pass
    figures = {"arrays": len(arrays), "taken": used_on_card() - before}
    arrays.clear()
    return {**figures, "sum": int(make().sum())}


def jax_fills() -> dict[str, int]:
    import jax

    return fill(lambda: jax.numpy.ones(32 * MIB, "int32").block_until_ready(), Exception)


def pytorch_fills() -> dict[str, int]:
    import torch

    figures = fill(lambda: torch.ones(32 * MIB, dtype=torch.int32, device="cuda"), torch.OutOfMemoryError)
    return {**figures, "total": torch.cuda.get_device_properties(0).total_memory}


def four_take_turns() -> dict[str, Any]:
    import cudapool
    import cupy
    import jax
    import numpy
    import torch
    from numba import cuda

    cudapool.use_in_pytorch()
    cudapool.use_in_cupy()
    count = GIB // 4

    def in_numba() -> int:
        last = cuda.device_array(count, "int32")[-1:]
        last.copy_to_device(numpy.ones(1, "int32"))
        return int(last.copy_to_host()[0])

    turns: list[Callable[[], int]] = [
        lambda: int(jax.numpy.ones(count, "int32")[-1]),
        in_numba,
        lambda: int(torch.ones(count, dtype=torch.int32, device="cuda")[-1]),
        lambda: int(cupy.ones(count, "int32")[-1]),
    ]
    results = [turn() for _ in range(3) for turn in turns]
    stats = cudapool.stats(0)
    return {"results": results, "pooled": stats.peak_held_bytes, "unpooled": stats.peak_unpooled_bytes}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
