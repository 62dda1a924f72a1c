"""What the plug-ins do for a framework, judged by the simulated driver's order checker."""

import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cudapool
import pytest
from cudapool._library import library
from framework_block import Block
from simulator import DEFAULT_STREAM, MIB, PER_THREAD_STREAM, Simulator, Stream

SIZE = 32 * MIB


def written_block(sim: Simulator, device: int, stream: Stream) -> Block:
    block = Block(SIZE, device, stream)
    sim.write(stream, block.ptr, SIZE)
    return block


def record_stream(address: int, stream: Stream) -> None:
    library().bridge_torch_record_stream(ctypes.c_void_p(address), ctypes.c_void_p(stream.ptr))


def test_a_free_is_ordered_on_its_own_devices_default_stream(sim: Simulator) -> None:
    sim.set_device(1)
    block = written_block(sim, 1, DEFAULT_STREAM)
    sim.set_device(0)
    context = sim.handle("cuCtxGetCurrent")
    del block
    assert sim.handle("cuCtxGetCurrent") == context
    sim.set_device(1)
    with cudapool.limit(cudapool.stats().held_bytes):
        written_block(sim, 1, sim.new_stream())


@pytest.mark.parametrize("stream", [DEFAULT_STREAM, PER_THREAD_STREAM])
def test_a_thread_with_no_context_may_free(sim: Simulator, stream: Stream) -> None:
    blocks = [written_block(sim, 0, stream)]
    with ThreadPoolExecutor(1) as thread:
        thread.submit(blocks.clear).result()
        assert thread.submit(sim.handle, "cuCtxGetCurrent").result() == 0
        assert cudapool.stats().active_bytes == 0
        thread.submit(sim.set_device, 0).result()
        with cudapool.limit(cudapool.stats().held_bytes):
            thread.submit(written_block, sim, 0, stream).result()


def test_a_block_outlives_a_stream_that_is_not_lasting(sim: Simulator) -> None:
    stream = sim.new_stream()
    block = Block(SIZE, 0, stream, is_lasting=False)
    sim.write(stream, block.ptr, SIZE)
    sim.call("cuStreamDestroy_v2", ctypes.c_void_p(stream.ptr))
    del block
    assert cudapool.stats().active_bytes == 0
    with cudapool.limit(cudapool.stats().held_bytes):
        written_block(sim, 0, sim.new_stream())


def test_a_block_is_freed_behind_the_default_stream_of_the_context_that_took_it(sim: Simulator) -> None:
    context = sim.handle("cuCtxCreate_v2", 0, 0)
    block = written_block(sim, 0, DEFAULT_STREAM)
    assert sim.handle("cuCtxGetCurrent") == context
    sim.set_device(0)
    del block
    cudapool.trim(0)
    assert cudapool.stats().held_bytes == 0
    sim.call("cuCtxDestroy_v2", ctypes.c_void_p(context))


@pytest.mark.parametrize("is_taken_in_green", [False, True])
def test_a_block_waits_for_the_default_stream_of_the_context_that_drops_it(
    sim: Simulator, is_taken_in_green: bool
) -> None:
    green = sim.new_green_context()
    contexts = [sim.handle("cuCtxGetCurrent"), sim.handle("cuCtxFromGreenCtx", green)]
    taker, dropper = map(ctypes.c_void_p, reversed(contexts) if is_taken_in_green else contexts)
    sim.call("cuCtxSetCurrent", taker)
    block = Block(SIZE, 0, DEFAULT_STREAM)
    sim.call("cuCtxSetCurrent", dropper)
    sim.write(DEFAULT_STREAM, block.ptr, SIZE)
    del block
    assert (sim.handle("cuCtxGetCurrent"), cudapool.stats(0).active_bytes) == (dropper.value, 0)
    sim.call("cuCtxSetCurrent", taker)
    with cudapool.limit(cudapool.stats(0).held_bytes, 0):
        written_block(sim, 0, DEFAULT_STREAM)
    sim.set_device(0)
    sim.call("cuCtxSynchronize")
    sim.call("cuGreenCtxDestroy", green)


def drop_while_another_stream_writes(sim: Simulator) -> None:
    """Leaves a block in the cache that its own stream has finished with."""
    own = sim.new_stream()
    block = Block(SIZE, 0, own)
    sim.write(sim.new_stream(), block.ptr, SIZE)
    del block
    sim.call("cuStreamSynchronize", ctypes.c_void_p(own.ptr))


@pytest.mark.parametrize("is_card_full", [False, True])
def test_emptying_the_cache_waits_for_a_stream_that_was_not_recorded(sim: Simulator, is_card_full: bool) -> None:
    drop_while_another_stream_writes(sim)
    if is_card_full:
        sim.driver.cudapool_sim_fail(b"cuMemAlloc", ctypes.c_uint64(1), 2, ctypes.c_uint64(1))
    library().bridge_empty_cache()
    assert (cudapool.stats().held_bytes, sim.driver.cudapool_sim_clear_faults()) == (0, is_card_full)


def test_emptying_the_cache_spares_a_capture(sim: Simulator) -> None:
    drop_while_another_stream_writes(sim)
    with sim.capture(sim.new_stream()):
        library().bridge_empty_cache()
    assert cudapool.stats().held_bytes == 0


@pytest.mark.parametrize("is_per_thread", [False, True])
def test_a_capture_on_a_stream_that_is_not_lasting_reuses_its_scratch(sim: Simulator, is_per_thread: bool) -> None:
    stream = PER_THREAD_STREAM if is_per_thread else sim.new_stream()
    for _ in range(2):
        addresses = set()
        with sim.capture(stream):
            for _ in range(20):
                block = Block(SIZE, 0, stream, is_lasting=False)
                sim.write(stream, block.ptr, SIZE)
                addresses.add(block.ptr)
                del block
        assert len(addresses) == 1


def test_a_captured_block_outlives_its_stream_into_the_next_capture(sim: Simulator) -> None:
    first, second = sim.new_stream(), sim.new_stream()
    with sim.capture(first):
        blocks = [Block(SIZE, 0, first, is_lasting=False) for _ in range(2)]
    sim.call("cuStreamDestroy_v2", ctypes.c_void_p(first.ptr))
    blocks.pop()
    with sim.capture(second):
        Block(SIZE, 0, second, is_lasting=False)
        blocks.pop()
    assert cudapool.stats().active_bytes == 0


@pytest.mark.parametrize("offset", [0, 4096])
def test_a_recorded_stream_holds_the_block_back(sim: Simulator, offset: int) -> None:
    side = sim.new_stream()
    block = Block(SIZE, 0, DEFAULT_STREAM)
    sim.write(side, block.ptr, SIZE)
    record_stream(block.ptr + offset, side)
    del block
    written_block(sim, 0, DEFAULT_STREAM)


def test_recording_ignores_memory_that_is_not_the_pools(sim: Simulator) -> None:
    before = cudapool.stats()
    for address in (0, sim.handle("cuMemAlloc_v2", ctypes.c_size_t(MIB))):
        record_stream(address, sim.new_stream())
    assert cudapool.stats() == before


def test_devices_reach_each_others_blocks(sim: Simulator) -> None:
    blocks = [Block(SIZE, device, DEFAULT_STREAM) for device in (0, 1)]
    for device in (0, 1):
        sim.set_device(device)
        sim.write(DEFAULT_STREAM, blocks[1 - device].ptr, SIZE)
        sim.call("cuCtxSynchronize")


def test_pytorchs_controls_reach_the_pool(sim: Simulator) -> None:
    written_block(sim, 0, DEFAULT_STREAM)
    assert cudapool.stats().held_bytes > 0
    library().bridge_torch_empty_cache()
    assert cudapool.stats().held_bytes == 0

    total = ctypes.c_size_t()
    sim.call("cuDeviceTotalMem_v2", ctypes.byref(total), 0)
    library().bridge_torch_set_memory_fraction(ctypes.c_double(0.25), 0)
    assert cudapool.set_limit(None) == total.value // 4


@pytest.mark.usefixtures("sim")
def test_the_lower_of_the_fraction_and_the_users_limit_holds() -> None:
    def limit_with(fraction: float) -> int | None:
        library().bridge_torch_set_memory_fraction(ctypes.c_double(fraction), 0)
        return cudapool.get_limit(0)

    half, users = limit_with(0.5), 1024 * MIB
    with cudapool.limit(users, 0):
        assert [limit_with(0.25), limit_with(1)] == [users, users]
        assert limit_with(0.001) < users
        assert limit_with(1) == users
    assert [cudapool.get_limit(0), limit_with(1)] == [half, None]


@pytest.mark.usefixtures("sim")
def test_pytorch_gets_an_exception_and_never_null(tmp_path: Path) -> None:
    program, libraries = tmp_path / "caller", cudapool.LIBRARY_DIR
    link = f"-L{libraries}", "-lcudapool_bridge", f"-Wl,-rpath,{libraries}"
    subprocess.run(["c++", Path(__file__).with_name("pytorch_caller.cpp"), "-o", program, *link], check=True)
    plain, typed, destroyed, other = subprocess.check_output([program], text=True).split("\n--\n")[:4]
    assert plain.startswith("runtime_error: CUDA out of memory. cudapool: ")
    assert typed.startswith("OutOfMemoryError: CUDA out of memory. cudapool: ")
    assert destroyed == "destroyed 1"
    assert other.startswith("runtime_error: cudapool: ")
