"""Each program of pytorch_programs.py must give on the pool what it gives on PyTorch's own allocator."""

import pytest
from beside_native import Results

pytestmark = pytest.mark.gpu

GROUPS = [
    [
        "statistics",
        "raw_blocks",
        "caching_off",
        "profiler",
        "history",
        "mem_pool",
        "caches_give_way",
        "observers",
        "checkpoints",
        "graphs_share_a_pool",
        "cudnn_benchmark",
    ],
    ["recorded_stream", "outlives_its_stream", "dropped_in_a_host_function", "sharing", "green_context"],
    ["emptied_while_another_stream_reads", "dropped_where_it_was_used", "dropped_in_a_green_context"],
    ["reduce_overhead"],
    ["transformers_calls"],
    ["lightning_calls"],
]


@pytest.fixture(scope="module")
def results(torch):
    return Results(GROUPS)


@pytest.mark.parametrize("name", [name for group in GROUPS for name in group if name != "graphs_share_a_pool"])
def test_the_result_is_the_native_allocators(results, name):
    assert results.of("pooled", name) == results.of("native", name)


def test_graphs_that_share_a_pool_take_no_more(results):
    native, pooled = (results.of(side, "graphs_share_a_pool") for side in ("native", "pooled"))
    print(f"32 graphs reserve {pooled['grown'] >> 20} MiB on the pool, and {native['grown'] >> 20} MiB natively")
    assert pooled["values"] == native["values"]
    assert 0 < pooled["grown"] <= 1.1 * native["grown"]


@pytest.mark.parametrize("name", ["copies_between_devices", "recorded_on_another_device"])
def test_the_result_on_two_devices_is_the_native_allocators(torch, name):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    results = Results([[name]])
    assert results.of("pooled", name) == results.of("native", name)
