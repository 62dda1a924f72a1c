"""Those of the GPU tests' programs that need no kernel."""

import pytest
from beside_native import Results

PROGRAMS = [
    "statistics",
    "raw_blocks",
    "caching_off",
    "profiler",
    "history",
    "mem_pool",
    "caches_give_way",
    "observers",
    "checkpoints",
    "recorded_stream",
    "outlives_its_stream",
    "dropped_in_a_host_function",
    "sharing",
    "emptied_while_another_stream_reads",
    "dropped_where_it_was_used",
    "copies_between_devices",
    "recorded_on_another_device",
]


@pytest.fixture(scope="module")
def results():
    return Results([[*PROGRAMS, "graphs_share_a_pool"]])


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_result_is_the_native_allocators(results, name):
    assert results.of("pooled", name) == results.of("native", name)


def test_graphs_that_share_a_pool_take_no_more(results):
    native, pooled = (results.of(side, "graphs_share_a_pool")["grown"] for side in ("native", "pooled"))
    assert 0 < pooled <= 1.1 * native
