"""CuPy's own calls keep their meaning: each test must pass on CuPy's own pool, too."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import cudapool
import pytest
from cupy_contenders import OWN, PLUGGED_IN
from simulator import MIB

pytest_plugins = ["cupy_fixtures"]

pytestmark = [
    pytest.mark.parametrize("contender", [OWN, *PLUGGED_IN]),
    pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning", "ignore:ExternalStream"),
]

SIZE = 64 * MIB
HOOKS = [f"{call}_{moment}process" for call in ("malloc", "alloc", "free") for moment in ("pre", "post")]


@pytest.fixture
def cuda(any_cupy: Any, pool: Any) -> Any:
    return any_cupy.cuda


def figures(pool: Any) -> tuple[int, int, int]:
    return pool.used_bytes(), pool.free_bytes(), pool.total_bytes()


def recorder(cuda: Any, calls: list[tuple[str, dict[str, int]]]) -> Any:
    methods = {name: lambda _, name=name, **arguments: calls.append((name, arguments)) for name in HOOKS}
    return type("Recorder", (cuda.MemoryHook,), methods)()


@pytest.mark.parametrize(("size", "rounded"), [(400, 512), (SIZE, SIZE)])
def test_the_figures_follow_a_block(cuda: Any, pool: Any, size: int, rounded: int) -> None:
    assert figures(pool) == (0, 0, 0)
    pointer = cuda.alloc(size)
    assert (figures(pool), pool.n_free_blocks()) == ((rounded, 0, rounded), 0)
    assert (pointer.mem.size, pointer.device_id) == (rounded, 0)
    del pointer
    assert figures(pool) == (0, rounded, rounded) and pool.n_free_blocks() > 0
    pool.free_all_blocks()
    assert (figures(pool), pool.n_free_blocks()) == ((0, 0, 0), 0)


def test_odd_requests(cuda: Any, pool: Any) -> None:
    assert cuda.alloc(0).ptr == 0 and figures(pool) == (0, 0, 0)
    assert pool.malloc(size=1).mem.size == 512
    for arguments, error in ((-1,), OverflowError), (("1",), TypeError), ((), TypeError), ((1, 2), TypeError):
        with pytest.raises(error):
            pool.malloc(*arguments)
    with pytest.raises(cuda.memory.OutOfMemoryError):
        cuda.alloc(1 << 50)
    assert pool.used_bytes() == 0


def test_a_memory_object_names_its_kind_and_may_be_freed_early(cuda: Any, pool: Any) -> None:
    memory = cuda.alloc(SIZE).mem
    assert memory.identity == "Memory"
    with pytest.raises(TypeError):
        memory.free(1)
    for _ in range(2):
        assert (memory.free(), memory.ptr, pool.used_bytes()) == (None, 0, 0)
    successor = cuda.alloc(SIZE)
    del memory
    assert pool.used_bytes() == successor.mem.size


def test_a_stream_that_holds_its_own_block_is_collected(cuda: Any, pool: Any) -> None:
    seen = []

    class Owner:
        def __del__(self) -> None:
            seen.append(pool.used_bytes())

    with cuda.Stream() as stream:
        stream.block = cuda.alloc(SIZE)
    stream.owner = Owner()
    watched = weakref.ref(stream)
    del stream
    gc.collect()
    # The cycle's finalizers may still use the block.
    assert (seen, watched(), pool.used_bytes()) == ([SIZE], None, 0)


def test_the_allocator_leads_to_its_pool(cuda: Any, pool: Any) -> None:
    assert cuda.get_allocator() == pool.malloc and cuda.get_allocator().__self__ is pool
    assert isinstance(pool, cuda.MemoryPool)


def test_a_limit_refuses_until_it_is_lifted(cuda: Any, pool: Any) -> None:
    pool.set_limit(size=2 * SIZE)
    assert pool.get_limit() == 2 * SIZE
    kept = [cuda.alloc(SIZE), cuda.alloc(SIZE)]
    with pytest.raises(cuda.memory.OutOfMemoryError, match=f"allocating 512 bytes .* limit set to: {2 * SIZE:,} bytes"):
        cuda.alloc(1)
    kept.clear()
    kept.append(cuda.alloc(2 * SIZE))
    assert figures(pool) == (2 * SIZE, 0, 2 * SIZE)
    pool.set_limit(size=0)
    assert pool.get_limit() == 0 and cuda.alloc(SIZE).ptr


def test_a_limit_may_be_a_share_of_the_card(cuda: Any, pool: Any) -> None:
    pool.set_limit(fraction=0.5)
    assert pool.get_limit() == cuda.runtime.memGetInfo()[1] // 2
    with pytest.raises(cuda.memory.OutOfMemoryError):
        cuda.alloc(pool.get_limit() + 1)


def test_cycles_are_collected_before_a_refusal(cuda: Any, pool: Any) -> None:
    pool.set_limit(size=SIZE)
    gc.disable()
    try:
        cycle = [cuda.alloc(SIZE)]
        cycle.append(cycle)
        del cycle
        assert cuda.alloc(SIZE).ptr
    finally:
        gc.enable()


def test_an_array_spills_only_once_cycles_are_collected(cuda: Any, pool: Any, contender: str) -> None:
    if contender == "own":
        pytest.skip("CuPy's own pool cannot spill")
    size = 32 << 20
    cudapool.set_spill(2 * size)
    gc.disable()
    try:
        with cudapool.limit(cudapool.stats(0).held_bytes + size, 0):
            cycle = [cuda.alloc(size)]
            cycle.append(cycle)
            del cycle
            kept = [cuda.alloc(size)]
            assert cudapool.stats(0).spilled_bytes == 0
            kept.append(cuda.alloc(size))
            assert cudapool.stats(0).spilled_bytes > size / 2
    finally:
        gc.enable()
        cudapool.set_spill(None)


def test_hooks_see_a_miss_a_free_and_a_hit(cuda: Any) -> None:
    calls: list[tuple[str, dict[str, int]]] = []
    request = {"device_id": 0, "mem_size": SIZE}
    for is_miss in (True, False):
        calls.clear()
        with recorder(cuda, calls):
            pointer = cuda.alloc(SIZE - 1)
            block = request | {"mem_ptr": pointer.ptr, "pmem_id": id(pointer.mem)}
            del pointer
        growth = [("alloc_preprocess", request), ("alloc_postprocess", request | {"mem_ptr": block["mem_ptr"]})]
        assert calls == [
            ("malloc_preprocess", request | {"size": SIZE - 1}),
            *(growth if is_miss else []),
            ("malloc_postprocess", block | {"size": SIZE - 1}),
            ("free_preprocess", block),
            ("free_postprocess", block),
        ]


def test_hooks_see_a_refusal_and_the_free_of_an_older_block(cuda: Any, pool: Any) -> None:
    calls: list[tuple[str, dict[str, int]]] = []
    pool.set_limit(size=SIZE)
    older = cuda.alloc(SIZE)
    with recorder(cuda, calls):
        with pytest.raises(cuda.memory.OutOfMemoryError):
            cuda.alloc(512)
        assert calls[-1][1] == {"device_id": 0, "size": 512, "mem_size": 512, "mem_ptr": 0, "pmem_id": 0}
        del older
    cuda.alloc(512)
    assert [name for name, _ in calls] == HOOKS[:2] + HOOKS[4:]


def test_a_free_leaves_an_exception_on_its_way(cuda: Any, pool: Any) -> None:
    with recorder(cuda, []), pytest.raises(ZeroDivisionError):
        print(cuda.alloc(SIZE), 1 // 0)
    assert pool.used_bytes() == 0


def test_threads_free_each_others_blocks(cuda: Any, pool: Any) -> None:
    handed_over = [pool.malloc(512) for _ in range(4)]

    def churn(_: int) -> None:
        with cuda.Stream():
            for size in range(1, 200):
                handed_over.append(pool.malloc(size * 1000))
                handed_over.pop(0)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(churn, range(4)))
    assert pool.used_bytes() == sum(pointer.mem.size for pointer in handed_over)


def test_a_host_function_may_drop_the_last_block_of_a_stream(cuda: Any, pool: Any) -> None:
    gate = threading.Event()
    with cuda.Stream() as stream:
        stream.launch_host_func(lambda _: gate.wait(60), cuda.alloc(SIZE))
    watched = weakref.ref(stream)
    del stream
    gate.set()
    cuda.runtime.deviceSynchronize()
    assert pool.used_bytes() == 0
    assert cuda.alloc(SIZE).ptr and watched() is None


@pytest.mark.parametrize("wrapper", ["ExternalStream", "from_external"])
def test_a_block_may_outlive_a_borrowed_stream(cuda: Any, pool: Any, wrapper: str) -> None:
    handle = cuda.runtime.streamCreate()
    lender = SimpleNamespace(__cuda_stream__=lambda: (0, handle))
    with cuda.ExternalStream(handle) if wrapper == "ExternalStream" else cuda.Stream.from_external(lender):
        pointer = cuda.alloc(SIZE)
    cuda.runtime.streamDestroy(handle)
    del pointer
    assert pool.used_bytes() == 0
    pool.free_all_blocks()
    assert pool.total_bytes() == 0
