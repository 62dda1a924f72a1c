"""The PyTorch plug-in, on a GPU."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cudapool
import pytest
from cudapool._library import library
from simulator import MIB

pytestmark = pytest.mark.gpu

COUNT = 8 * MIB
# About a tenth of a second.
SLOW_CYCLES = 200_000_000


def full(torch: Any, value: float) -> Any:
    return torch.full((COUNT,), float(value), device="cuda")


def all_equal(tensor: Any, value: float) -> bool:
    return bool((tensor == value).all())


def test_tensors_come_from_the_pool(torch: Any) -> None:
    with cudapool.scope("tensors"):
        tensor = full(torch, 1)
        empty = torch.empty(0, device="cuda")
    assert cudapool.scope_usage("tensors").bytes == tensor.nbytes
    assert all_equal(tensor, 1) and empty.numel() == 0
    del tensor
    assert cudapool.scope_usage("tensors").bytes == 0
    held = cudapool.stats().held_bytes
    torch.cuda.empty_cache()
    assert cudapool.stats().held_bytes < held


def test_training_matches_the_cpu(torch: Any) -> None:
    def losses(device: str) -> list[float]:
        torch.manual_seed(0)
        layers = torch.nn.Conv1d(4, 8, 3), torch.nn.ReLU(), torch.nn.Linear(30, 1)
        model = torch.nn.Sequential(*layers).double().to(device)
        optimizer, results = torch.optim.Adam(model.parameters()), []
        for batch in range(1, 6):
            loss = model(torch.randn(batch * 8, 4, 32).double().to(device)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            results.append(loss.item())
        return results

    assert losses("cuda") == pytest.approx(losses("cpu"))


def test_running_out_raises_pytorchs_error_with_our_message(torch: Any) -> None:
    with pytest.raises(torch.OutOfMemoryError, match=r"CUDA out of memory\. cudapool: "):
        torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
    assert all_equal(full(torch, 2), 2)


def test_the_memory_fraction_is_a_limit(torch: Any) -> None:
    with cudapool.limit(None, 0):
        torch.cuda.set_per_process_memory_fraction(0.25)
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(torch.cuda.mem_get_info()[1] // 3, dtype=torch.uint8, device="cuda")
    torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("recorded", [True, False])
def test_record_stream_protects_a_slow_reader(torch: Any, recorded: bool) -> None:
    side, copy = torch.cuda.Stream(), full(torch, 0)
    # The first launch of a kernel loads it, which may wait for the device.
    torch.cuda._sleep(1)
    copy.copy_(full(torch, 0))
    source = full(torch, 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(SLOW_CYCLES)
        copy.copy_(source)
    if recorded:
        source.record_stream(side)
    del source
    scribbles = [full(torch, 2) for _ in range(4)]
    torch.cuda.synchronize()
    # Without the call the race is lost, which shows that it is a race.
    assert all_equal(copy, 1) == recorded
    assert all(all_equal(tensor, 2) for tensor in scribbles)


def test_a_block_is_not_reused_on_another_stream_too_early(torch: Any) -> None:
    victim = full(torch, 0)
    torch.cuda._sleep(SLOW_CYCLES)
    victim.fill_(1)
    del victim
    with torch.cuda.stream(torch.cuda.Stream()):
        fresh = [full(torch, 2) for _ in range(4)]
    torch.cuda.synchronize()
    assert all(all_equal(tensor, 2) for tensor in fresh)


def capture(torch: Any, work: Callable[[], Any], **options: Any) -> tuple[Any, Any]:
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        result = work()
    return graph, result


def test_a_graph_keeps_its_scratch_memory(torch: Any) -> None:
    source = full(torch, 0)
    stream = torch.cuda.Stream()
    graph, result = capture(torch, lambda: (source + 1) * 2 + (source + 3), stream=stream)
    torch.cuda.empty_cache()
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
    with torch.cuda.stream(stream):
        canaries = [full(torch, -1) for _ in range(8)]
    torch.cuda.synchronize()
    for value in (1, 5):
        source.fill_(value)
        graph.replay()
        assert all_equal(result, 3 * value + 5)
    assert all(all_equal(tensor, -1) for tensor in canaries)


def test_a_graphs_memory_comes_back(torch: Any) -> None:
    def held_after_a_graph() -> int:
        graph, result = capture(torch, lambda: full(torch, 1) + 1)
        graph.replay()
        del graph, result
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    held = [held_after_a_graph() for _ in range(10)]
    # Each graph has two tensors. The driver lets go a little late, so the last graphs may still count.
    assert held[-1] - held[0] <= 4 * COUNT * 4, held


def test_one_graphs_output_is_not_anothers_memory(torch: Any) -> None:
    first, *outputs = capture(torch, lambda: full(torch, 1))
    second = torch.cuda.CUDAGraph()
    with torch.cuda.graph(second):
        outputs.clear()
        result = full(torch, 2)
    second.replay()
    first.replay()
    assert all_equal(result, 2)


def test_graphed_training_matches_eager(torch: Any) -> None:
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)).cuda()
    batch = torch.randn(32, 64, device="cuda")

    def gradients() -> Any:
        return torch.autograd.grad(model(batch).square().mean(), list(model.parameters()))

    graph, results = capture(torch, gradients)
    batch.normal_()
    graph.replay()
    torch.testing.assert_close(results, gradients())


def test_a_capture_survives_a_free_on_another_thread(torch: Any) -> None:
    block = ctypes.c_void_p()
    torch.cuda.synchronize()
    assert library().pool_malloc_async(ctypes.byref(block), ctypes.c_size_t(MIB), None) == 0
    source, graph = full(torch, 1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"), ThreadPoolExecutor(1) as thread:
        result = source + 1
        thread.submit(library().pool_free, block).result()
    graph.replay()
    assert all_equal(result, 2)


def test_a_late_call_is_refused(torch: Any) -> None:
    full(torch, 0)
    cudapool.use_in_pytorch()
    with pytest.raises(RuntimeError, match="before PyTorch first uses the GPU"):
        cudapool.use_in_pytorch.__wrapped__()
