"""What the adapter does that has no counterpart on PyTorch's own allocator."""

import pytest
from processes import run

START = """
import ctypes, cudapool, torch
from pytorch_programs import MIB, empty, fits
from simulator import DEFAULT_STREAM, Simulator
cudapool.use_in_pytorch()
torch.cuda.init()
sim = Simulator()
"""


def output_of(program, **variables):
    return run(START + program, **variables)[0]


def test_a_raw_block_may_be_freed_under_the_other_setting_of_caching():
    program = """
cached = torch.cuda.caching_allocator_alloc(64 * MIB)
free = torch.cuda.mem_get_info()[0]
torch.cuda.caching_allocator_enable(False)
uncached = torch.cuda.caching_allocator_alloc(64 * MIB)
torch.cuda.caching_allocator_delete(cached)
print((free - torch.cuda.mem_get_info()[0]) // MIB)
torch.cuda.caching_allocator_enable(True)
torch.cuda.caching_allocator_delete(uncached)
print(free - torch.cuda.mem_get_info()[0], torch.cuda.memory_allocated())
"""
    assert output_of(program) == ["64", "0", "0"]


def test_the_memory_fraction_keeps_a_lower_limit():
    program = """
for fraction in 1.0, 0.5, 256 * MIB / torch.cuda.mem_get_info()[1], 1.0:
    torch.cuda.set_per_process_memory_fraction(fraction)
    print(round(cudapool.get_limit(0) / MIB))
"""
    assert output_of(program, CUDAPOOL_LIMIT="1G") == ["1024", "1024", "256", "1024"]


def test_a_mem_pool_is_the_last_resort_of_its_own_device_while_it_lives():
    program = """
with torch.cuda.device(1):
    elsewhere = torch.cuda.MemPool(use_on_oom=True)
print(fits(128 * MIB))
pools = [torch.cuda.MemPool(use_on_oom=True) for _ in range(2)]
for pool in pools:
    with torch.cuda.use_mem_pool(pool):
        empty(128 * MIB)
del pool
while pools:
    print(fits(128 * MIB))
    pools.pop()
print(fits(128 * MIB))
"""
    assert output_of(program, CUDAPOOL_LIMIT="64M") == ["False", "True", "True", "False"]


def test_a_host_function_may_drop_a_private_tensor_while_the_pool_is_over_its_cap():
    program = """
ordinary, offered, graph = empty(512 * MIB), torch.cuda.MemPool(use_on_oom=True), torch.cuda.CUDAGraph()
with torch.cuda.use_mem_pool(offered):
    private = [empty(4 * MIB)]
with torch.cuda.graph(graph):
    empty(64 * MIB)
del graph
torch.cuda.set_per_process_memory_fraction(256 * MIB / torch.cuda.mem_get_info()[1])
# The native allocator gives back the graph's memory in a request that fails, which changes the pool's share of the cap.
with torch.cuda.device(1):
    elsewhere = torch.cuda.MemPool()
with torch.cuda.use_mem_pool(elsewhere, 1):
    print(fits(1024 * MIB))
drop = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: private.clear())
sim.call("cuLaunchHostFunc", None, drop, None)
torch.cuda.synchronize()
print(torch.cuda.memory_allocated() // MIB, round((cudapool.get_limit(0) + offered.snapshot()[0]["total_size"]) / MIB))
"""
    assert output_of(program) == ["False", "512", "256"]


@pytest.mark.parametrize(("value", "sizes", "warnings"), [("True", ["32"], 1), ("0", ["32", "64"], 0)])
def test_nccl_is_shown_only_segments_that_it_can_register(value, sizes, warnings):
    program = """
import warnings
warnings.simplefilter("always")
ordinary = empty(64 * MIB)
with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
    private = empty(32 * MIB)
torch.cuda.memory_snapshot()
print(*sorted(segment["total_size"] // MIB for segment in torch.cuda.memory_snapshot()))
"""
    output, errors = run(START + program, TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK=value)
    assert (output, errors.count("NCCL cannot register")) == (sizes, warnings)


def test_a_peer_with_no_block_of_the_pool_reaches_its_pages():
    program = """
ordinary = empty(4 * MIB, "cuda:0")
with torch.cuda.device(1), torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
    private = empty(4 * MIB)
# This turns peer access on, for the source's device.
ordinary.copy_(private)
sim.set_device(1)
sim.write(DEFAULT_STREAM, ordinary.data_ptr(), ordinary.nbytes)
print(sim.driver.cudapool_sim_violations())
"""
    assert output_of(program, DEVICES_ARE_PEERS="1") == ["0"]


@pytest.mark.parametrize(("variables", "peer_copies"), [({}, "2"), ({"DEVICES_ARE_PEERS": "1"}, "0")])
def test_a_copy_between_devices_that_are_no_peers_names_both(variables, peer_copies):
    program = """
from pytorch_programs import copies_between_devices
print(*copies_between_devices(), sim.driver.cudapool_sim_calls(b"cuMemcpyPeerAsync"))
"""
    assert output_of(program, **variables) == ["True", "True", peer_copies]


def test_a_tensor_spills_only_once_the_native_cache_has_given_way():
    program = """
torch.cuda.set_per_process_memory_fraction(256 * MIB / torch.cuda.mem_get_info()[1])
with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
    empty(128 * MIB)
del pool
tensors = []
for size in 200, 100:
    tensors.append(empty(size * MIB))
    print(round(cudapool.stats(0).spilled_bytes / MIB / 4), torch.cuda.memory_allocated() // MIB)
"""
    assert output_of(program, CUDAPOOL_SPILL="256M") == ["0", "200", "11", "300"]
