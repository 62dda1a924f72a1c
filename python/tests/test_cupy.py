"""The CuPy plug-in, alone and beside PyTorch, on a GPU."""

import gc
import io
import pickle
import weakref
from typing import Any

import cudapool
import pytest
from simulator import MIB

pytestmark = pytest.mark.gpu

COUNT = 8 * MIB
SLOW_FILL = """
extern "C" __global__ void slow_fill(int *values, int value) {
  for (long long start = clock64(); clock64() - start < 200000000;) {}
  values[threadIdx.x] = value;
}"""


def full(cupy: Any, value: int) -> Any:
    return cupy.full(COUNT, value, dtype=cupy.int32)


def all_equal(array: Any, value: int) -> bool:
    return bool((array.get() == value).all())


def test_arrays_come_from_the_pool(cupy: Any) -> None:
    gc.collect()
    used = cupy.get_default_memory_pool().used_bytes()
    with cudapool.scope("arrays"):
        array, empty = full(cupy, 1), cupy.empty(0)
    assert cudapool.scope_usage("arrays").bytes == array.nbytes
    assert all_equal(array, 1) and empty.size == 0
    assert cupy.get_default_memory_pool().used_bytes() == used + array.nbytes
    del array
    assert cudapool.scope_usage("arrays").bytes == 0


def test_running_out_raises_cupys_error_with_our_message(cupy: Any) -> None:
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="cudapool: ") as refusal:
        cupy.empty(1 << 40, dtype=cupy.uint8)
    assert isinstance(pickle.loads(pickle.dumps(refusal.value)), cudapool.OutOfMemoryError)
    assert all_equal(full(cupy, 2), 2)


def test_a_block_is_not_reused_on_another_stream_too_early(cupy: Any) -> None:
    with cupy.cuda.Stream(non_blocking=True) as slow:
        victim = full(cupy, 0)
        cupy.RawKernel(SLOW_FILL, "slow_fill")((1,), (32,), (victim, cupy.int32(1)))
    # The array outlives the last name of its stream, and is freed while another one is current.
    stream = weakref.ref(slow)
    del slow
    gc.collect()
    assert stream() is not None
    with cupy.cuda.Stream(non_blocking=True):
        del victim
        fresh = [full(cupy, 2) for _ in range(4)]
    cupy.cuda.runtime.deviceSynchronize()
    assert all(all_equal(array, 2) for array in fresh)


def test_a_graph_keeps_its_scratch_memory(cupy: Any) -> None:
    with cupy.cuda.Stream(non_blocking=True) as stream:
        source = full(cupy, 1)
        result = (source + 1) + (source + 3)
        stream.begin_capture()
        result = (source + 1) + (source + 3)
        graph = stream.end_capture()
        cudapool.trim()
        canaries = [full(cupy, -1) for _ in range(8)]
        source.fill(5)
        graph.launch(stream)
        assert all_equal(result, 14)
        assert all(all_equal(array, -1) for array in canaries)


def test_a_graph_on_a_borrowed_stream_reuses_its_scratch_memory(cupy: Any) -> None:
    with cupy.cuda.Stream.from_external(cupy.cuda.Stream(non_blocking=True)) as stream:
        result = full(cupy, 0)
        cupy.add(result, result + 1, out=result)
        # The second capture is watched by what watched the first.
        for _ in range(2):
            addresses = set()
            stream.begin_capture()
            for _ in range(10):
                scratch = result + 1
                cupy.add(result, scratch, out=result)
                addresses.add(scratch.data.ptr)
                del scratch
            graph = stream.end_capture()
            result.fill(0)
            graph.launch(stream)
            assert all_equal(result, 2**10 - 1) and len(addresses) == 1


def test_what_one_framework_frees_the_other_uses(torch: Any, cupy: Any) -> None:
    size = 4096 * MIB
    torch.cuda.empty_cache()
    with cudapool.limit(cudapool.stats(0).held_bytes + size * 3 // 2, 0):
        torch.empty(size, dtype=torch.uint8, device="cuda")
        grown = cudapool.stats(0).driver_allocations
        for _ in range(3):
            cupy.empty(size, dtype=cupy.uint8)
            torch.empty(size, dtype=torch.uint8, device="cuda")
    assert cudapool.stats(0).driver_allocations == grown


def test_cupys_figures_and_limit_leave_tensors_out(torch: Any, cupy: Any) -> None:
    gc.collect()
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    used = pool.used_bytes()
    pool.set_limit(size=used + 4 * COUNT)
    try:
        tensors = [torch.ones(4 * COUNT, device="cuda") for _ in range(2)]
        tensors.pop()
        assert (pool.used_bytes(), pool.free_bytes()) == (used, 0)
        assert all_equal(full(cupy, 5), 5)
    finally:
        pool.set_limit()


def test_another_allocator_can_be_used_for_a_while(cupy: Any) -> None:
    own = cupy.cuda.MemoryPool()
    with cudapool.scope("elsewhere"), cupy.cuda.using_allocator(own.malloc):
        array = cupy.empty(COUNT, cupy.int32)
    assert (own.used_bytes(), cudapool.scope_usage("elsewhere").bytes) == (array.nbytes, 0)
    assert cupy.cuda.get_allocator() == cupy.get_default_memory_pool().malloc


def test_cupys_line_profiler_reports_as_on_its_own_pool(cupy: Any) -> None:
    from cupy.cuda.memory_hooks import LineProfileHook

    totals = []
    for pool in cupy.cuda.MemoryPool(), cupy.get_default_memory_pool():
        pool.free_all_blocks()
        report = io.StringIO()
        with cupy.cuda.using_allocator(pool.malloc), LineProfileHook() as hook:
            for _ in range(2):
                cupy.empty(COUNT, cupy.int32)
        hook.print_report(file=report)
        totals.append(report.getvalue().splitlines()[0])
    assert totals == ["_root (64.00MB, 32.00MB)"] * 2


def test_a_tensor_may_borrow_part_of_an_array(torch: Any, cupy: Any) -> None:
    tensor = torch.from_dlpack(full(cupy, 3)[1024:])
    tensor.record_stream(torch.cuda.Stream())
    scribble = full(cupy, 4)
    assert bool((tensor == 3).all()) and all_equal(scribble, 4)
