"""What the CuPy plug-in does beyond what CuPy's own pool does."""

import ctypes
import sys
from typing import Any

import cudapool
import pytest
from cupy_contenders import run_python
from simulator import MIB, Simulator

pytest_plugins = ["cupy_fixtures"]

SIZE = 64 * MIB


def test_no_code_of_the_package_runs_on_the_path(any_cupy: Any, pool: Any) -> None:
    modules: list[str] = []
    with any_cupy.cuda.Stream():
        pool.malloc(SIZE)
        sys.setprofile(lambda frame, *_: modules.append(frame.f_globals["__name__"]))
        try:
            pool.malloc(SIZE)
        finally:
            sys.setprofile(None)
    assert __name__ in modules and not [name for name in modules if name.startswith("cudapool")]


def test_free_all_blocks_reaches_the_driver(pool: Any) -> None:
    before = cudapool.stats()
    pool.malloc(SIZE)
    assert cudapool.stats().held_bytes >= before.held_bytes + SIZE // 2
    pool.free_all_blocks()
    assert (cudapool.stats().held_bytes, cudapool.stats().active_bytes) == (before.held_bytes, before.active_bytes)


@pytest.mark.parametrize("contender", ["simulated"])
def test_free_all_blocks_waits_for_other_streams(any_cupy: Any, pool: Any, sim: Simulator) -> None:
    with any_cupy.cuda.Stream() as own:
        pointer = pool.malloc(SIZE)
    sim.write(sim.new_stream(), pointer.ptr, SIZE)
    del pointer
    sim.call("cuStreamSynchronize", ctypes.c_void_p(own.ptr))
    pool.free_all_blocks()
    assert cudapool.stats().held_bytes == 0


def test_streams_that_take_turns_share_a_large_block(any_cupy: Any, pool: Any) -> None:
    streams = [any_cupy.cuda.Stream() for _ in range(6)]
    for stream in streams:
        with stream:
            # Only a stream that has freed often takes the path that keeps the GIL.
            for _ in range(1000):
                pool.malloc(1024)
            pool.malloc(4 * SIZE)
        stream.synchronize()
    assert cudapool.stats().held_bytes <= 5 * SIZE


def test_cupys_limit_and_the_pools_are_apart(any_cupy: Any, pool: Any) -> None:
    pool.set_limit(size=SIZE)
    assert cudapool.get_limit() is None
    with cudapool.limit(cudapool.stats().held_bytes), pytest.raises(cudapool.OutOfMemoryError) as refusal:
        pool.malloc(SIZE)
    assert isinstance(refusal.value, any_cupy.cuda.memory.OutOfMemoryError) and refusal.value.status == 2
    assert pool.used_bytes() == 0 and pool.malloc(SIZE).ptr


@pytest.mark.parametrize("contender", ["simulated"])
def test_each_device_has_its_own_figures_and_limit(any_cupy: Any, pool: Any) -> None:
    pool.set_limit(size=SIZE)
    first = pool.malloc(SIZE)
    any_cupy.cuda.runtime.setDevice(1)
    second = pool.malloc(2 * SIZE)
    assert (first.device_id, second.device_id, pool.used_bytes()) == (0, 1, 2 * SIZE)
    any_cupy.cuda.runtime.setDevice(0)
    del second
    assert (pool.used_bytes(), cudapool.stats(1).active_bytes) == (SIZE, 0)


@pytest.mark.usefixtures("any_cupy")
def test_choosing_it_starts_no_driver_and_may_be_repeated() -> None:
    program = """
import ctypes, os, cudapool, cupy
pool = cupy.get_default_memory_pool()
cudapool.use_in_cupy()
cudapool.use_in_cupy()
print(ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p())), flush=True)
if os.fork():
    os.wait()
else:
    pointer = cupy.cuda.alloc(512)
    print(pool.used_bytes(), cudapool.stats().active_bytes, pool is cupy.get_default_memory_pool())
"""
    not_initialised = 3
    assert run_python(program) == f"{not_initialised}\n512 512 True\n"


@pytest.mark.usefixtures("any_cupy")
def test_a_python_host_function_runs_while_the_pool_waits_for_it() -> None:
    program = """
import time, cudapool, cupy
cudapool.use_in_cupy()
with cupy.cuda.Stream() as stream:
    pointer = cupy.cuda.alloc(64 << 20)
    stream.launch_host_func(time.sleep, 0.2)
    del pointer
# The new block needs the room of the old one, which cannot go back to the driver until the function has run.
cudapool.set_option("BACKING", "segments")
cudapool.set_limit(cudapool.stats().held_bytes + (64 << 20))
print(cupy.cuda.alloc(96 << 20).mem.size >> 20)
"""
    assert run_python(program) == "96\n"


@pytest.mark.usefixtures("any_cupy")
def test_python_may_end_with_live_blocks_and_a_busy_daemon() -> None:
    program = """
import threading, cudapool, cupy
cudapool.use_in_cupy()
kept, started = cupy.cuda.alloc(512), threading.Event()
def churn():
    while cupy.cuda.alloc(512):
        started.set()
threading.Thread(target=churn, daemon=True).start()
print(started.wait())
"""
    assert run_python(program) == "True\n"


@pytest.mark.usefixtures("any_cupy")
def test_the_limit_in_the_environment_holds() -> None:
    program = """
import cudapool, cupy
cudapool.use_in_cupy()
kept = []
try:
    while len(kept) < 9:
        kept.append(cupy.cuda.alloc(1024))
except cupy.cuda.memory.OutOfMemoryError:
    print(len(kept), cupy.get_default_memory_pool().get_limit())
"""
    assert run_python(program, CUPY_GPU_MEMORY_LIMIT="4096") == "4 4096\n"


@pytest.mark.parametrize("contender", [pytest.param("cudapool", marks=pytest.mark.gpu)])
@pytest.mark.usefixtures("any_cupy")
def test_older_arrays_count_and_the_older_cache_is_emptied() -> None:
    program = """
import cudapool, cupy
pool = cupy.get_default_memory_pool()
pool.set_limit(size=4096)
older = cupy.cuda.alloc(1024)
cupy.cuda.alloc(2048)
cudapool.use_in_cupy()
print(pool.total_bytes())
newer = cupy.cuda.alloc(3072)
try:
    cupy.cuda.alloc(1024)
except cupy.cuda.memory.OutOfMemoryError:
    print(pool.used_bytes())
del older
print(cupy.cuda.alloc(1024).mem.size, cudapool.stats().peak_active_bytes)
"""
    assert run_python(program) == "1024\n4096\n1024 4096\n"
